"""What runs on the cluster: rollout workers, the scorer pool, the frontier actor and the learner."""

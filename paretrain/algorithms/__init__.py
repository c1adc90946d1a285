"""The maths: rewards, token weights, losses and the Pareto frontier."""

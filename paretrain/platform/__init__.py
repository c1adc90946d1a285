"""What a user drives: the command line, recipes, the run folder and the launch of Ray."""

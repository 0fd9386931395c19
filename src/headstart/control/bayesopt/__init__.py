"""Local Bayesian optimisation of gains, from one score an episode."""

"""Likelihoods: what kind of number the target is."""

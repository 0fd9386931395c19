"""Exponential weights, their bounds and certificates."""

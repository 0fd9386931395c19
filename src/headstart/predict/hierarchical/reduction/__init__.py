"""Reduce hundreds of columns to a few directions that tasks share."""

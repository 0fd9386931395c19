"""Hundreds or thousands of numeric columns, read through a few directions that tasks share."""

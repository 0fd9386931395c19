"""Keeping a model for years: explain it, check its tables, forget tasks and add columns."""

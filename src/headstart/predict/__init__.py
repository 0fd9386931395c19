"""Learners for tables with a task column."""

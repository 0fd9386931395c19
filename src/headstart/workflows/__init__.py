"""Whole jobs built from the learners: evaluation, reproductions and the demo."""

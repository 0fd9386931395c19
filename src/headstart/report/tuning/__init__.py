"""The report on tuned loops."""

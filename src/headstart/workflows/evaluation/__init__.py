"""Measure what transfer buys on a table."""

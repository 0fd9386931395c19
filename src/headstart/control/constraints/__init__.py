"""Limits on gains, and the projection that enforces them."""

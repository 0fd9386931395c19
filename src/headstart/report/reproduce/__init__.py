"""Reports on the published experiments."""

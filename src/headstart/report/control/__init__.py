"""Reports on controllers."""

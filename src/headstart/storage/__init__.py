"""Model files. Private."""

"""From a user's table to rows of numbers."""

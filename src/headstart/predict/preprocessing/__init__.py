"""From a table to rows of numbers."""

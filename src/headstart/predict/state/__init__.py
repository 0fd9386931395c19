"""What a model remembers of each task."""

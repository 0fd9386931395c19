"""Features that are learned from the tasks."""

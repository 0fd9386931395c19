"""A pool of hierarchical models, for rows whose order within a task does not matter."""

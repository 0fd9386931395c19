"""The forms of prior in the pool, and how each is fitted."""

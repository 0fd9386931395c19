"""The pool of hierarchical models, and how each is fitted."""

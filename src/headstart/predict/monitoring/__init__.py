"""Check tables against a model that has not learned them."""

"""Learn from tables and predict for them, through a model file."""

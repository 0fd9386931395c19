"""What a model has learned, and why it predicts as it does."""

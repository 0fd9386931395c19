"""The forecasting experts, one to a file. `base` says what an expert is."""

"""A model with lags, fitted to logged episodes, and the gains that do best on it."""

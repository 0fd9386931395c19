"""Forecast, score and learn each row, and refit now and then."""

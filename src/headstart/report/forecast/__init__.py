"""Reports on forecasts."""

"""The lagged model: an ARX model of logged episodes, and the gains that do best on it."""

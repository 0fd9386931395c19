from .predict import LifelongClassifier, LifelongRegressor
from .storage.store import load, updating

__all__ = ["LifelongClassifier", "LifelongRegressor", "load", "updating"]

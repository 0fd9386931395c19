from ._loading import load, updating
from .predict import LifelongClassifier, LifelongRegressor

__all__ = ["LifelongClassifier", "LifelongRegressor", "load", "updating"]

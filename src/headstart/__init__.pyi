from ._loading import load
from .predict import LifelongClassifier, LifelongRegressor

__all__ = ["LifelongClassifier", "LifelongRegressor", "load"]

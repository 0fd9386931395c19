from .classifier import LifelongClassifier
from .monitoring.records import TableCheck
from .published.dictionary import DictionaryLearner
from .published.ella import ELLA
from .published.ewa_ll import EWALL
from .published.ewa_tl import EWATL
from .published.hindsight import BestDictionary, best_dictionary
from .published.representations import TaskPredictor
from .published.task_learners import (
    BayesianLinear,
    FiniteHypotheses,
    Hindsight,
    OnlineGradient,
    TaskLearner,
)
from .regressor import LifelongRegressor

__all__ = [
    "ELLA",
    "EWALL",
    "EWATL",
    "BayesianLinear",
    "BestDictionary",
    "DictionaryLearner",
    "FiniteHypotheses",
    "Hindsight",
    "LifelongClassifier",
    "LifelongRegressor",
    "OnlineGradient",
    "TableCheck",
    "TaskLearner",
    "TaskPredictor",
    "best_dictionary",
]

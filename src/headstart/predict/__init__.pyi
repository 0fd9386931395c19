from .classifier import LifelongClassifier
from .forecasting.experts.base import Context, ForecastExpert, Opinion, Training
from .forecasting.experts.registry import register_forecast_expert
from .forecasting.series import Queries, Series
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
    "Context",
    "DictionaryLearner",
    "FiniteHypotheses",
    "ForecastExpert",
    "Hindsight",
    "LifelongClassifier",
    "LifelongRegressor",
    "OnlineGradient",
    "Opinion",
    "Queries",
    "Series",
    "TableCheck",
    "TaskLearner",
    "TaskPredictor",
    "Training",
    "best_dictionary",
    "register_forecast_expert",
]

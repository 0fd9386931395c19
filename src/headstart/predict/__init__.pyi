from .classifier import LifelongClassifier
from .published.bayesian_linear import BayesianLinear
from .published.dictionary import DictionaryLearner
from .published.ella import ELLA
from .published.ewa_ll import EWALL
from .published.ewa_tl import EWATL
from .published.finite_hypotheses import FiniteHypotheses
from .published.hindsight import BestDictionary, best_dictionary
from .published.online_gradient import OnlineGradient
from .published.representations import TaskPredictor
from .published.task_learner import Hindsight, TaskLearner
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
    "TaskLearner",
    "TaskPredictor",
    "best_dictionary",
]

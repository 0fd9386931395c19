"""Learners for tables with a task column."""

from typing import TYPE_CHECKING

from headstart._utils.lazy import lazy_exports

if TYPE_CHECKING:
    from headstart.predict.classifier import LifelongClassifier
    from headstart.predict.published.bayesian_linear import BayesianLinear
    from headstart.predict.published.dictionary import DictionaryLearner
    from headstart.predict.published.ella import ELLA
    from headstart.predict.published.ewa_ll import EWALL
    from headstart.predict.published.ewa_tl import EWATL
    from headstart.predict.published.finite_hypotheses import FiniteHypotheses
    from headstart.predict.published.hindsight import BestDictionary, best_dictionary
    from headstart.predict.published.online_gradient import OnlineGradient
    from headstart.predict.published.representations import TaskPredictor
    from headstart.predict.published.task_learner import Hindsight, TaskLearner
    from headstart.predict.regressor import LifelongRegressor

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

_HOMES = {
    "ELLA": "headstart.predict.published.ella",
    "EWALL": "headstart.predict.published.ewa_ll",
    "EWATL": "headstart.predict.published.ewa_tl",
    "BayesianLinear": "headstart.predict.published.bayesian_linear",
    "BestDictionary": "headstart.predict.published.hindsight",
    "DictionaryLearner": "headstart.predict.published.dictionary",
    "FiniteHypotheses": "headstart.predict.published.finite_hypotheses",
    "Hindsight": "headstart.predict.published.task_learner",
    "LifelongClassifier": "headstart.predict.classifier",
    "LifelongRegressor": "headstart.predict.regressor",
    "OnlineGradient": "headstart.predict.published.online_gradient",
    "TaskLearner": "headstart.predict.published.task_learner",
    "TaskPredictor": "headstart.predict.published.representations",
    "best_dictionary": "headstart.predict.published.hindsight",
}
__getattr__, __dir__ = lazy_exports(__name__, _HOMES)

"""Keep a within-task learner in a model file, or ask for it again where it holds code."""

from typing import Any

import numpy as np

from headstart._utils.settings import choice
from headstart.errors import InputError
from headstart.predict.published.bayesian_linear import BayesianLinear
from headstart.predict.published.finite_hypotheses import FiniteHypotheses
from headstart.predict.published.losses import KINDS
from headstart.predict.published.online_gradient import OnlineGradient
from headstart.predict.published.task_learner import TaskLearner
from headstart.storage.records import to_plain

_BUILT_IN: dict[str, type[TaskLearner]] = {
    "BayesianLinear": BayesianLinear,
    "FiniteHypotheses": FiniteHypotheses,
    "OnlineGradient": OnlineGradient,
}


def read_learner(learner: object) -> TaskLearner:
    if isinstance(learner, type) or not isinstance(learner, TaskLearner):
        raise InputError(f"learner must be a TaskLearner such as BayesianLinear(), got {learner!r}")
    choice(learner.loss, "the learner's loss", KINDS)
    return learner


def store_learner(learner: TaskLearner) -> dict[str, Any]:
    """Return the learner's kind and loss, and its settings unless they hold code."""
    kind = type(learner).__name__
    holds_code = _BUILT_IN.get(kind) is not type(learner) or (
        isinstance(learner, FiniteHypotheses) and not isinstance(learner.hypotheses, np.ndarray)
    )
    settings = None if holds_code else to_plain(learner)
    return {"kind": kind, "loss": learner.loss, "settings": settings}


def restore_learner(state: dict[str, Any], given: object) -> TaskLearner:
    if state["settings"] is not None:
        return _BUILT_IN[state["kind"]](**state["settings"])
    if given is None:
        raise InputError(
            f"this model was built on your own {state['kind']}: call load(path, learner=...)"
        )
    learner = read_learner(given)
    if learner.loss != state["loss"]:
        raise InputError(f"this model learned the {state['loss']} loss, not {learner.loss}")
    return learner

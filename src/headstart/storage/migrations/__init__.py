"""Bring the state in an older file up to the current format, one format at a time.

A step takes the kind and the plain state of one format, and returns the state of the next. It may
change the state that it is given. It works on dicts, lists and arrays alone, and calls none of the
models' code, so that it keeps its meaning when that code changes.
"""

from collections.abc import Callable, Mapping
from typing import Any

from headstart.storage.migrations import control, predictor

FORMAT = 3

Step = Callable[[str, dict[str, Any]], dict[str, Any]]

# Each kind's steps, by the format that they read. A format that left a kind alone has no step.
_STEPS: dict[str, Mapping[int, Step]] = {
    "LifelongClassifier": predictor.STEPS,
    "LifelongRegressor": predictor.STEPS,
    "PolicyLearner": control.STEPS,
    "UnconstrainedLearner": control.STEPS,
}


def migrate(kind: str, version: int, state: dict[str, Any]) -> dict[str, Any]:
    """Return `state`, which a model of this kind stored in format `version`, in `FORMAT`."""
    steps = _STEPS.get(kind, {})
    for older in range(version, FORMAT):
        if older in steps:
            state = steps[older](kind, state)
    return state

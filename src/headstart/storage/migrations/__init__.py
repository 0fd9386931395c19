"""Bring the state in an older file up to the current format, one format at a time.

A step takes the kind and the plain state of one format, and returns the state of the next. It may
change the state that it is given. It works on dicts, lists and arrays alone, and calls none of the
models' code, so that it keeps its meaning when that code changes.
"""

from importlib import import_module
from typing import Any

FORMAT = 3

# The module whose `STEPS` has each kind's steps, by the format that they read. A format that left
# a kind alone has no step. They are imported when needed, as `import headstart` runs this file.
_MODULES = {
    "LifelongClassifier": "predictor",
    "LifelongRegressor": "predictor",
    "PolicyLearner": "control",
    "UnconstrainedLearner": "control",
}


def migrate(kind: str, version: int, state: dict[str, Any]) -> dict[str, Any]:
    """Return `state`, which a model of this kind stored in format `version`, in `FORMAT`."""
    if version == FORMAT or kind not in _MODULES:
        return state
    steps = import_module(f"{__name__}.{_MODULES[kind]}").STEPS
    for older in range(version, FORMAT):
        if older in steps:
            state = steps[older](kind, state)
    return state

"""Migrations of `PolicyLearner` and `UnconstrainedLearner`."""

from collections.abc import Callable
from typing import Any

import numpy as np

_CRITIC_FIELDS = ("surrogate", "settled", "record", "waiting", "reach")


def _from_format_1(kind: str, state: dict[str, Any]) -> dict[str, Any]:
    """Give tasks their scales, make each task's critic its estimator, and add the scaled start."""
    plants = state.pop("plants")
    for task in state["tasks"]:
        del task["unit"]
        task |= {name: state[name] for name in ("feature_scale", "action_scale")}
        task["plant"] = plants.get(task["name"], "")
    for progress in state["method"].get("progress", []):
        progress["estimator"] = {"tag": "critic"} | {k: progress.pop(k) for k in _CRITIC_FIELDS}
        if progress["offers"] is not None:  # the scaled start was not offered: count it as safe
            progress["offers"] = np.vstack([progress["offers"], progress["offers"][:1]])
    if state["method_name"] == "lqr":
        state["method"]["logs"] = [None] * len(state["tasks"])
    if (transfer := state["method"].get("transfer")) is not None:
        transfer["weights"] = np.append(transfer["weights"], 0.0)
    return state | {"feature_names": None, "action_names": None}


STEPS: dict[int, Callable[[str, dict[str, Any]], dict[str, Any]]] = {1: _from_format_1}

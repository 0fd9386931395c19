"""Migrations of the model inside an estimator with a time column."""

from typing import Any

import numpy as np

Plain = dict[str, Any]

_EXPERTS = ["with_trend", "without_trend", "bounded", "autoregression", "theta"]
_EXPERTS += ["last_value", "last_season"]
_FLEXIBLE = {"trees_slopes", "trees", "curve", "trees_full"}


def from_format_2(model: Plain) -> Plain:
    """Keep the settings, the rows and their counts. All else is refitted when the model loads.

    The certificate starts again, as its experts and its loss are no longer the same.
    """
    old = model["dynamic"]
    pool = old["pool"]["state"]
    family = {"tag": pool["family"]["tag"]}
    if family["tag"] == "classes":
        family |= dict.fromkeys(("counts", "fitted"), np.zeros(len(pool["family"]["counts"])))
    has_trees = not _FLEXIBLE.isdisjoint(pool["experts"])
    settings = {
        "kind": old["kind"],
        "time_column": pool["time_column"],
        "season": old["season"],
        "family": None if old["chooses_family"] else family,
        "experts": _EXPERTS + ["lag_trees"] * has_trees,
        "has_exposure": old["has_exposure"],
        "seed": pool["seed"],
    }
    return {
        "tag": "forecaster",
        "settings": settings,
        "encoder": pool["encoder"],
        "shared": None,
        "tasks": {"panel": old["history"], "states": []},
        "last_call": old["last_call"],
        "all_calls": old["all_calls"],
    }

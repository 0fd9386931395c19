"""A planner's measures of a backtest: WAPE and bias, for single forecasts and for their totals."""

from collections.abc import Mapping

import numpy as np

from headstart._results.backtest import Accuracy
from headstart._utils.arrays import Floats, Ints
from headstart.tables.columns import Column, as_labels


def accuracies(
    came: Floats,
    forecasts: Mapping[str, Floats],
    ids: Mapping[str, Column],
    cutoffs: Ints,
    steps: Floats,
) -> list[Accuracy]:
    """Score each method from single steps of single tasks up to the fleet's whole horizon.

    Only the rows that every method forecast are counted.
    """
    forecasts = {name: own for name, own in forecasts.items() if not np.isnan(own).all()}
    kept = ~np.isnan(list(forecasts.values())).any(axis=0)
    codes = {name: as_labels(column)[0] for name, column in ids.items()}
    levels: dict[tuple[str, str], list[Ints | Floats]] = {
        ("each task", "step"): [*codes.values(), steps],
        ("each task", "horizon"): [*codes.values()],
        **{(f"each {name}", "horizon"): [own] for name, own in codes.items() if len(codes) > 1},
        ("all tasks", "step"): [steps],
        ("all tasks", "horizon"): [],
    }
    found, seen = [], set()
    for (tasks, span), keys in levels.items():
        cells = np.unique(np.column_stack([cutoffs, *keys])[kept], axis=0, return_inverse=True)[1]
        totals = np.bincount(cells := cells.ravel(), came[kept])
        if cells.tobytes() not in seen and (size := np.abs(totals).sum()) > 0:
            seen.add(cells.tobytes())
            errors = {name: np.bincount(cells, x[kept]) - totals for name, x in forecasts.items()}
            wape = {name: float(np.abs(own).sum() / size) for name, own in errors.items()}
            bias = {name: float(own.sum() / size) for name, own in errors.items()}
            found.append(Accuracy(tasks=tasks, span=span, wape=wape, bias=bias))
    return found

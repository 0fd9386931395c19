"""What the linear experts learned, in the user's own columns and units."""

from dataclasses import replace
from typing import Any

import numpy as np

from headstart._utils.arrays import Floats, Ints
from headstart.predict.families.likelihood import Observed
from headstart.predict.hierarchical.filter import Units
from headstart.predict.hierarchical.output import ExpertGroup
from headstart.predict.hierarchical.statistics import TaskStatistics

_VALUES_AT_A_TIME = 2**21  # 16 MB


def task_coefficients(
    group: ExpertGroup,
    statistics: TaskStatistics,
    tasks: Ints,
    mapping: Floats | None = None,
    shifts: Floats | None = None,
) -> tuple[Floats, Floats]:
    """Return each task's posterior mean and standard deviation, (n_tasks, n_features).

    A coefficient in the user's units is a linear function of the standard ones, so it is
    forecast as a row would be. With a `mapping`, return `mapping @ coefficients` instead, where
    each task's `shifts` are added to the mapping's first row.
    """
    units = np.pad(_to_user_units(group), ((0, 0), (0, 1)))
    to_user = units if mapping is None else mapping @ units
    d = len(to_user)
    filters = replace(group.filters, units=Units())
    means, variances = [], []
    n_blocks = 1 + len(tasks) * to_user.size // _VALUES_AT_A_TIME
    for places in np.array_split(np.arange(len(tasks)), n_blocks):
        block, rows = tasks[places], np.tile(to_user, (len(places), 1))
        if shifts is not None:
            rows[::d] += shifts[places] @ units
        starts, past = d * np.arange(len(block) + 1), statistics.read(block, group.scaling)
        forecast, _ = filters.run(rows, starts, Observed.nothing(len(rows)), past)
        means.append(forecast.mean.reshape(-1, d))
        variances.append(forecast.variance.reshape(-1, d))
    mean = np.concatenate(means)
    mean[:, 0] += group.scaling.centre[-1]
    return mean, np.sqrt(np.concatenate(variances))


def population(
    group: ExpertGroup, n_directions: int, mapping: Floats | None = None
) -> dict[str, Any]:
    """Return the tasks' mean, their spread, and the directions in which they differ most."""
    prior = group.reference
    to_user = _to_user_units(group)[:, : len(prior.centre)]
    to_user = to_user if mapping is None else mapping @ to_user
    values, axes = np.linalg.eigh(prior.spread)
    steps = (axes * np.sqrt(np.maximum(values, 0)))[:, ::-1]
    steps *= np.sign(steps[np.abs(steps).argmax(axis=0), np.arange(len(steps))])
    directions = to_user @ steps
    mean = to_user @ prior.centre[:, 0]
    mean[0] += group.scaling.centre[-1]
    columns = {"mean": mean, "spread": np.hypot.reduce(np.abs(directions), axis=1)}
    return columns | {f"direction_{k}": v for k, v in enumerate(directions.T[:n_directions], 1)}


def _to_user_units(group: ExpertGroup) -> Floats:
    """Return the matrix that takes standard coefficients to the user's."""
    scaling = group.scaling
    matrix = np.diag(scaling.factor[:-1])
    matrix[0, 1:] = -(scaling.centre * scaling.factor)[1:-1]
    return np.asarray(matrix * scaling.scale[-1])

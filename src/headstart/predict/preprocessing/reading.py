"""Turn a table's columns into checked `Rows`."""

from typing import Any

import numpy as np

from headstart._utils.arrays import Floats
from headstart.errors import InputError
from headstart.predict.preprocessing.encoder import Encoder
from headstart.predict.preprocessing.labels import LabelIndex, enrol_tasks, find_tasks
from headstart.predict.preprocessing.rows import Rows, refuse_rows
from headstart.predict.preprocessing.schema import InputSchema, Roles
from headstart.tables.columns import Column, as_numbers
from headstart.tables.frames import read_column

_LARGEST_FACTOR = 1e30  # of a weight or an exposure, so that its products with data stay finite


def rows_to_predict(
    schema: InputSchema, tasks: LabelIndex, encoder: Encoder, roles: Roles, n_rows: int
) -> Rows:
    rows = Rows.of(encoder.values(roles.features, n_rows), find_tasks(tasks, roles.task, n_rows))
    rows = rows if roles.time is None else rows._replace(time=roles.time)
    return rows if roles.exposure is None else rows._replace(exposure=_exposure(schema, roles))


def rows_to_learn(
    schema: InputSchema,
    tasks: LabelIndex,
    encoder: Encoder,
    roles: Roles,
    targets: Floats,
    sample_weight: Any,
) -> tuple[LabelIndex, Rows]:
    """Return the index with the new tasks, and the rows. One with no exposure has no weight."""
    n_rows = len(targets)
    index, ids = enrol_tasks(tasks, roles.task, n_rows, schema.task_name)
    rows = Rows.of(encoder.values(roles.features, n_rows), ids, targets)._replace(time=roles.time)
    if sample_weight is None and roles.exposure is None:
        return index, rows
    weight = rows.weight if sample_weight is None else read_weights(sample_weight, n_rows)
    exposure = rows.exposure if roles.exposure is None else _exposure(schema, roles)
    reason = "its exposure is 0, so it can only be 0"
    refuse_rows((exposure == 0) & (targets != 0) & (weight > 0), targets, "the target y", reason)
    counts = (weight > 0) & (exposure > 0)
    if not counts.any():
        raise InputError("every row's weight or exposure is zero, so there is nothing to learn")
    if not counts.all():  # a task whose rows all count for nothing is not enrolled
        column = None if roles.task is None else roles.task[counts]
        index, ids[counts] = enrol_tasks(tasks, column, int(counts.sum()), schema.task_name)
        ids[~counts] = -1
    return index, rows._replace(weight=weight * counts, exposure=exposure)


def read_weights(sample_weight: Any, n_rows: int) -> Floats:
    column = read_column(
        np.full(n_rows, sample_weight) if np.isscalar(sample_weight) else sample_weight
    )
    if column.shape != (n_rows,):
        raise InputError(f"X has {n_rows:,} rows, but sample_weight has the shape {column.shape}")
    return _factors(column, "sample_weight", "weight")


def _exposure(schema: InputSchema, roles: Roles) -> Floats:
    assert schema.exposure is not None
    assert roles.exposure is not None
    return _factors(roles.exposure, f"the exposure {schema.names[schema.exposure]!r}", "exposure")


def _factors(column: Column, name: str, role: str) -> Floats:
    factors = np.array(as_numbers(column, name))
    usable = (factors == 0) | ((factors >= 1 / _LARGEST_FACTOR) & (factors <= _LARGEST_FACTOR))
    reason = f"it must be 0, or from {1 / _LARGEST_FACTOR:g} to {_LARGEST_FACTOR:g}"
    refuse_rows(~usable, factors, name, reason, role)
    return factors

"""Carry the flexible summaries of tasks that have left the row sample over to new features.

Such a task has no rows to rebuild its summary from. But new trees and ramps are nearly a linear
function of the old ones, which the sample shows, and a summary can be taken through any linear map.
What the map misses is uncorrelated with what it keeps, so it counts as noise and moves no level.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from headstart._utils.arrays import Floats, Ints
from headstart.predict.hierarchical.features import FeatureMap
from headstart.predict.hierarchical.output import Output
from headstart.predict.hierarchical.statistics import TaskStatistics
from headstart.predict.preprocessing.encoder import Encoder
from headstart.predict.preprocessing.rows import Rows
from headstart.predict.preprocessing.scaler import Scaling

_VALUES_TO_FIT_BY = 2**19  # thousands of rows, for a regression on tens of features
_LEAST_ROWS = 4096
_RIDGE = 1e-3  # in rows: it only settles features that are collinear
_TASKS_AT_A_TIME = 4096


@dataclass(frozen=True)
class Carrier:
    """Old summaries, the units to read them in, and the map from their features to the new ones."""

    statistics: TaskStatistics
    scaling: Scaling
    matrix: Floats

    @classmethod
    def fit(
        cls, old: Output, encoder: Encoder, kept: Rows, scaling: Scaling, features: FeatureMap
    ) -> Self:
        """Start from the `old` flexible summaries, or else from the linear ones."""
        most = max(_VALUES_TO_FIT_BY // encoder.n_features, _LEAST_ROWS)
        rows = kept.take(slice(None, None, 1 + kept.size // most))
        design = encoder.design(rows.values)
        new, before = (each.apply(design)[0] for each in (scaling, old.linear.scaling))
        # One wild cell would decide the regression.
        far = (np.abs(new) > scaling.reach) | (np.abs(before) > old.linear.scaling.reach)
        usual = far.sum(axis=1) == far.sum(axis=1).min()
        tasks, new, before = rows.task[usual], new[usual], before[usual]
        new = features.apply(new, features.folds(tasks))[:, :-1]
        source, linear = (old.statistics, old.linear.scaling), np.arange(encoder.n_features)
        if old.flexible is not None:
            source = old.flexible.statistics, old.flexible.group.scaling
            before = old.flexible.features.apply(before, old.flexible.features.folds(tasks))
            linear[1:] += old.flexible.features.columns.linear.start - 1
        x = before[:, :-1]
        matrix = np.linalg.solve(x.T @ x + _RIDGE * np.eye(x.shape[1]), x.T @ new)
        own = np.append(0, np.arange(new.shape[1])[features.columns.linear])
        matrix[:, own] = 0.0
        matrix[np.ix_(linear, own)] = _restandardising(old.linear.scaling, scaling)
        return cls(*source, np.asarray(matrix, float))

    def into(self, statistics: TaskStatistics, tasks: Ints) -> TaskStatistics:
        """Return new summaries that also have these tasks, which they lack."""
        parts = [statistics]
        for first in range(0, len(tasks), _TASKS_AT_A_TIME):
            some = tasks[first : first + _TASKS_AT_A_TIME]
            past = self.statistics.read(some, self.scaling)
            targets = past.rows[:, -1] * self.scaling.scale[-1]
            rows = np.column_stack([past.rows[:, :-1] @ self.matrix, targets])
            origin = np.append(np.zeros(self.matrix.shape[1]), self.scaling.centre[-1])
            parts.append(TaskStatistics.of_past(some, past._replace(rows=rows), origin))
        return TaskStatistics.joined(parts)


def _restandardising(old: Scaling, new: Scaling) -> Floats:
    """Return the matrix that takes a row of features from one standard unit to another."""
    matrix = np.diag((old.scale * new.factor)[:-1])
    shifts, gaps = ((old.centre - new.centre) * new.factor)[:-1], new.gaps[:-1]
    matrix[0] += shifts
    marked = np.flatnonzero(gaps > 0)
    matrix[gaps[marked], marked] -= shifts[marked]  # a missing number is 0 in any unit
    return matrix

"""What the trees see of a task's recent past.

Targets are given as their distance from the state-space forecast, in its s.d. So tasks of any size
share the same trees, and the trees learn only what the filter misses.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from headstart._utils.arrays import Bools, Floats, Ints
from headstart.predict.forecasting.regressors import Regressors
from headstart.predict.forecasting.series import Queries, Series

_DEPTH = 12  # rows looked back on
_SEASONS_BACK = 3
_MOST_AGE = 24  # rows, past which a task is simply old
_FAR = 1e6  # the horizon of a task with no rows
# In s.d. A task's prior mean leaves that task out, so its last digits give away the task's rows.
_RESOLUTION = 0.1
_MOST_CHANGES = 8  # numbers whose changes are given too


@dataclass(frozen=True)
class LagInputs:
    """The seasons' periods, the columns of the values that are used, and those that are numbers."""

    periods: Floats
    columns: Ints
    numbers: Ints
    with_time: bool

    @classmethod
    def of(cls, regressors: Regressors, periods: Floats, is_text: Bools) -> Self:
        columns = np.union1d(regressors.features[:, 0], regressors.categories)
        numbers = columns[~is_text[columns]][:_MOST_CHANGES]
        return cls(periods, columns, numbers, bool(len(regressors.knots)))

    def of_queries(
        self, series: Series, queries: Queries, base: Floats, unit: Floats, given: list[Floats]
    ) -> Floats:
        """Return (n_queries, n_inputs), with NaN for what a short history lacks."""
        rows, horizon = queries.rows, np.minimum(queries.horizons(series), _FAR)
        firsts, back = series.starts[queries.run], np.arange(_DEPTH)[:, None]
        recent = np.where(back < queries.after, firsts + queries.after - 1 - back, -1)
        targets = np.append(series.rows.target, np.nan)
        lags = (targets[recent] - base) / unit
        sizes = [*given, base / unit, lags[0], lags[1], _mean(lags[:3]), _mean(lags[:6])]
        sizes += [_mean(lags), lags[0] - lags[1], lags[1] - lags[2], lags[0] - lags[3]]
        sizes += [_mean(np.diff(lags, axis=0) ** 2)]
        inputs = [horizon, np.minimum(queries.after, _MOST_AGE), *rows.values[:, self.columns].T]
        for j in self.numbers:
            past = np.append(series.rows.values[:, j], np.nan)[recent]
            inputs += [rows.values[:, j] - past[0], rows.values[:, j] - _mean(past)]
        times = np.append(series.rows.time, np.nan)
        for period in self.periods:
            same = []
            for cycles in np.ceil(horizon / period - 0.01) + np.arange(_SEASONS_BACK)[:, None]:
                wanted = rows.time - period * cycles
                rank = series.rows_before(queries.run, wanted - 0.5)
                row = np.where(rank < queries.after, firsts + rank, -1)
                same.append(np.where(times[row] <= wanted + 0.5, targets[row], np.nan))
            seasonal = (np.array(same) - base) / unit
            sizes += [seasonal[0], _mean(seasonal)]
            inputs += [_phase(rows.local, period)]
        inputs += [np.round(size / _RESOLUTION) for size in sizes]
        return np.column_stack([*inputs, rows.time] if self.with_time else inputs)


def _mean(values: Floats) -> Floats:
    """The mean down each column of the values that are there, or NaN."""
    counts = np.sum(~np.isnan(values), axis=0)
    return np.asarray(np.nansum(values, axis=0) / np.where(counts > 0, counts, np.nan))


def _phase(local: Floats, period: float) -> Floats:
    return np.round(local, 3) % period

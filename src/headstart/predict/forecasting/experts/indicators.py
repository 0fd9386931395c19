"""Features that are not known ahead, as leading indicators.

    (y(t + h) - f(t + h)) / s = sum over columns j and lags k of b(h, j, k) z_j(t - k)

where f and s are the filters' mean and s.d., and z is a column less its recent mean in the task,
over its recent s.d. The fleet shares b.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np

from headstart._utils.arrays import Floats, Ints
from headstart.predict.forecasting.blend import Pooled
from headstart.predict.forecasting.experts.base import Context, ForecastExpert, Opinion, Training
from headstart.predict.forecasting.experts.ridge import ridge
from headstart.predict.forecasting.series import Queries
from headstart.predict.hierarchical.boosting import N_FOLDS

_LAGS, _RECENT, _HORIZONS = 8, 28, 8  # rows, rows and steps
_PENALTIES = np.array([10.0, 100.0, 1000.0, 1e9])  # in cases: each horizon picks its own
_WILD = 4.0  # in s.d.


@dataclass(frozen=True)
class LeadingIndicators(ForecastExpert):
    """`coefficients` is (n_horizons, n_columns n_lags)."""

    tag: ClassVar[str] = "leading_indicators"

    coefficients: Floats

    @classmethod
    def fit(cls, training: Training) -> tuple[Self, Opinion] | None:
        if not len(training.context.design.past):
            return None
        cases, folds = training.replay.queries, training.replay.folds[training.replay.targets]
        *_, base, unit = Pooled.of(training.earlier, training.context.view, 0.0)
        inputs, lines = _inputs(cases, training.context), _lines(cases)
        errors = np.clip((cases.rows.target - base) / unit, -_WILD, _WILD)
        fits = np.zeros((N_FOLDS + 1, _HORIZONS + 1, inputs.shape[1]))
        for line in range(_HORIZONS):
            own = lines == line
            fits[:, line] = ridge(inputs[own], errors[own, None], folds[own], _PENALTIES)[:, :, 0]
        moves = np.einsum("ij,ij->i", inputs, fits[folds, lines])
        return cls(fits[-1]), Opinion(base + unit * moves)

    def forecast(
        self,
        states: Floats | None,
        queries: Queries,
        context: Context,
        earlier: Mapping[str, Opinion],
    ) -> Opinion:
        *_, base, unit = Pooled.of(earlier, context.view, 0.0)
        moves = np.einsum("ij,ij->i", _inputs(queries, context), self.coefficients[_lines(queries)])
        return Opinion(base + unit * moves)


def _lines(queries: Queries) -> Ints:
    """Return each query's horizon from 0. The last line, of zeros, serves all further ones."""
    return np.asarray(np.round(queries.horizons).clip(1, _HORIZONS + 1).astype(np.int64) - 1)


def _inputs(queries: Queries, context: Context) -> Floats:
    parts = []
    for j in context.design.past:
        recent = np.ma.masked_invalid(queries.latest(queries.series.rows.values[:, j], _RECENT))
        parts.append(((recent[:_LAGS] - recent.mean(axis=0)) / recent.std(axis=0)).filled(0.0))
    return np.vstack(parts).T

"""Another model's forecasts, which come in a column of the table."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np

from headstart._utils.arrays import Floats
from headstart.predict.forecasting.experts.base import Context, ForecastExpert, Opinion, Training
from headstart.predict.forecasting.series import Queries


@dataclass(frozen=True)
class Outside(ForecastExpert):
    """A model has one of these for each such `column` of the values. A missing value abstains."""

    tag: ClassVar[str] = "outside"

    column: int

    @classmethod
    def fit(cls, training: Training, column: int = 0) -> tuple[Self, Opinion]:
        expert = cls(column)
        return expert, expert.forecast(None, training.replay.queries, training.context, {})

    def forecast(
        self,
        states: Floats | None,
        queries: Queries,
        context: Context,
        earlier: Mapping[str, Opinion],
    ) -> Opinion:
        rows = queries.rows
        return Opinion(rows.values[:, self.column] / np.maximum(rows.exposure, 1e-100))

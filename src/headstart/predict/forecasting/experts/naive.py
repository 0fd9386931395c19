"""The two baselines of every forecaster. As experts, they are covered by the certificate."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar, Self

from headstart._utils.arrays import Floats
from headstart.predict.forecasting.experts.base import Context, ForecastExpert, Opinion, Training
from headstart.predict.forecasting.series import Queries


@dataclass(frozen=True)
class LastValue(ForecastExpert):
    """y(t + h) = y(t)."""

    tag: ClassVar[str] = "last_value"

    @classmethod
    def fit(cls, training: Training) -> tuple[Self, Opinion]:
        return cls(), cls().forecast(None, training.replay.queries, training.context, {})

    def forecast(
        self,
        states: Floats | None,
        queries: Queries,
        context: Context,
        earlier: Mapping[str, Opinion],
    ) -> Opinion:
        return Opinion(queries.latest(queries.series.rows.target, 1)[0])


@dataclass(frozen=True)
class LastSeason(ForecastExpert):
    """y(t + h) = y(t + h - period * ceil(h / period)), for the fleet's shortest season."""

    tag: ClassVar[str] = "last_season"

    period: float

    @classmethod
    def fit(cls, training: Training) -> tuple[Self, Opinion] | None:
        if not len(periods := training.context.design.seasons.periods):
            return None
        expert = cls(float(periods[0]))
        return expert, expert.forecast(None, training.replay.queries, training.context, {})

    def forecast(
        self,
        states: Floats | None,
        queries: Queries,
        context: Context,
        earlier: Mapping[str, Opinion],
    ) -> Opinion:
        return Opinion(queries.seasons_ago(queries.series.rows.target, self.period, 1)[0])

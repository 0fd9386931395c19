"""What a forecasting expert is, and what it is given."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar, NamedTuple, Protocol, Self

import numpy as np

from headstart._utils.arrays import Floats, Ints
from headstart.predict.forecasting.design import Design
from headstart.predict.forecasting.rates import RateView
from headstart.predict.forecasting.replay import Replay
from headstart.predict.forecasting.series import Queries, Series
from headstart.storage.pickles import public


@public("headstart.predict")
class Opinion(NamedTuple):
    """An expert's forecasts, with one entry for each query.

    Attributes
    ----------
    mean
        NaN where the expert abstains.
    variance, noise
        The variance of the mean, and that of the target around it. Empty if the expert has no
        view of them.
    signals
        Further inputs for the trees, which must not depend on the series' unit.
    """

    mean: Floats
    variance: Floats = np.zeros(0)
    noise: Floats = np.zeros(0)
    signals: tuple[Floats, ...] = ()

    @property
    def deviation(self) -> Floats:
        """The s.d. of the forecast's error."""
        return np.sqrt(self.variance + self.noise)


@public("headstart.predict")
class Context(NamedTuple):
    """How the fleet's rows are read: their seasons and regression columns, and the target."""

    design: Design
    view: RateView


@public("headstart.predict")
@dataclass(frozen=True)
class Training:
    """What an expert is fitted to.

    Attributes
    ----------
    series
        A bounded sample of the fleet, with one run for each task.
    replay
        Forecasts from that sample's past, on which the experts are weighed.
    earlier
        The replayed forecasts of the experts that were fitted before this one, by name.
    n_directions : int
        How many coefficients of its own a task can afford, given the size of the whole fleet.
    """

    series: Series
    replay: Replay
    context: Context
    earlier: Mapping[str, Opinion]
    n_directions: int
    rng: np.random.Generator
    n_threads: int


class ForecastExpert(Protocol):
    """One way to forecast. Write a frozen dataclass, and give it to `register_forecast_expert`.

    Its fields are what the fleet shares, and are saved with the model: numbers, text, arrays, and
    lists, dicts or dataclasses of those. What it keeps of one task is that task's *state*, a row of
    floats. An expert that only reads a task's rows needs none, and can inherit `update`.

    Attributes
    ----------
    tag : str
        The name under which the expert is stored, weighed and shown.
    """

    tag: ClassVar[str]

    @classmethod
    def fit(cls, training: Training) -> tuple[Self, Opinion] | None:
        """Return the expert and its forecasts of the replay's queries, or None to sit out.

        The expert's weight rests on those forecasts, so they should not profit from having seen
        their targets.
        """

    def update(self, states: Floats, series: Series, n_known: Ints, context: Context) -> Floats:
        """Return the (n_runs, width) states after all rows of `series`.

        `states` have learned each run's first `n_known` rows. Where that is 0, they mean nothing.
        """
        return np.zeros((len(series), 0))

    def forecast(
        self,
        states: Floats | None,
        queries: Queries,
        context: Context,
        earlier: Mapping[str, Opinion],
    ) -> Opinion:
        """Forecast each query from its run's first `after` rows.

        If every query comes after all of its run, `states` has each run's state. Else it is None.
        """

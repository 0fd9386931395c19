"""The pool's experts under one link and one scale of the features.

Neither is chosen by a rule. Each variant that the data allow is tried on held-out tasks, and those
that earn a weight are mixed. The first variant, which never rests, has the features as they come.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from headstart._utils.arrays import Floats
from headstart.predict.families.base import Family, Forecast
from headstart.predict.families.count import Count
from headstart.predict.families.links import LogLink
from headstart.predict.families.positive import Positive
from headstart.predict.hierarchical.output import Output, Response
from headstart.predict.preprocessing.encoder import Encoder
from headstart.predict.preprocessing.rows import Rows
from headstart.predict.preprocessing.transforms import Compression

COMPRESSED = "asinh"
NO_SAY = 1e-9  # of its weight, for a row that is counted but is to teach nothing
WHOLE_SHARE = 0.95  # of the targets, for counts to be worth a trial
# Medians. Under the first, whole numbers are too coarse for amounts. Over the second, Poisson's
# noise is under a tenth of them, and counts add nothing to amounts.
_LEAST_AMOUNT, _LARGEST_COUNT = 10.0, 100.0


@dataclass(frozen=True)
class Variant:
    """A family, a scale for the features, and the priors that have been fitted under them.

    Attributes
    ----------
    name : str
        What goes before its experts' names, such as "count/asinh". The first variant's is empty.
    awake : list of str
        Its experts that are not resting. With none, it has no outputs and costs nothing.
    weight_unit : float
        The mean weight of the model's first rows. The loss weighs each row relative to it.
    tried_rows : int
        The model's rows when it was last fitted from nothing.
    factors : (n_awake,) or None
        While a log link leads, what a Gaussian variant's means need for totals to come out right.
        Its priors give little say to the tasks with the largest targets, which are then no errors.
    """

    name: str
    family: Family
    compression: Compression | None
    awake: list[str]
    outputs: list[Output]
    weight_unit: float = 1.0
    tried_rows: int = 0
    factors: Floats | None = None

    def afresh(self, encoder: Encoder, experts: list[str]) -> Self:
        """Return the variant whose `experts` are awake, and know nothing."""
        likelihoods = map(self.family.likelihood, range(self.family.n_outputs))
        outputs = [Output.start(experts, encoder, each.has_noise) for each in likelihoods]
        return replace(self, awake=experts, outputs=outputs)

    def at_rest(self) -> Self:
        return replace(self, compression=None, awake=[], outputs=[], factors=None)

    def shifted(self, n_old: int, n_new: int) -> Self:
        """Return the variant for rows whose first `n_old` columns give way to `n_new` others."""
        if (old := self.compression) is None:
            return self
        own = old.columns >= n_old
        return replace(
            self, compression=Compression(old.columns[own] + n_new - n_old, old.units[own])
        )

    def expert_names(self, experts: list[str]) -> list[str]:
        return [f"{self.name}/{name}".lstrip("/") for name in self.family.expert_names(experts)]

    @cached_property
    def n_awake(self) -> int:
        """How many values it gives for a row."""
        return len(self.family.expert_names(self.awake))

    @cached_property
    def responses(self) -> list[Response]:
        """What each output is fitted to, before the groups' effects."""
        return [Response(self.family, k, self.weight_unit) for k in range(len(self.outputs))]

    def view(self, rows: Rows) -> Rows:
        """Return the rows on this variant's scale. A log link learns nothing from a negative."""
        if self.compression is not None:
            rows = rows._replace(values=self.compression.apply(rows.values))
        if isinstance(self.family, LogLink) and (negative := rows.target < 0).any():
            weight = np.where(negative, NO_SAY * rows.weight, rows.weight)
            rows = rows._replace(target=np.where(negative, 0.0, rows.target), weight=weight)
        return rows

    def forecast(
        self, outputs: list[Forecast], encoder: Encoder, rows: Rows, ceiling: Floats | float
    ) -> Forecast:
        """Join the outputs' forecasts of viewed rows into the experts' values.

        A log link goes on as a line past `ceiling`, a rate, since no row has shown it to hold.
        """
        forecast = self.family.opinions(outputs)
        if self.family.has_intervals:
            for variances in self.outputs[0].linear.unknown_effects(encoder, rows.values).values():
                forecast = forecast._replace(doubt=forecast.doubt + variances)
        if isinstance(self.family, LogLink):
            limit = np.log(ceiling * np.maximum(rows.exposure, 1e-300))
            beyond = np.maximum(forecast.mean - limit, 0)
            forecast = forecast._replace(mean=forecast.mean - beyond + np.log1p(beyond))
        return forecast

    def feature_names(self, encoder: Encoder) -> list[str]:
        compression = self.compression
        return compression.feature_names(encoder) if compression else encoder.feature_names


def candidates(first: Variant, encoder: Encoder, rows: Rows, log_links: bool) -> Iterator[Variant]:
    """Yield, at rest, the other variants that these rows allow."""
    families = {"": type(first.family)() if first.family.has_intervals else first.family}
    if log_links:
        y = rows.target
        are_whole, median = np.mean(y == y.round()) >= WHOLE_SHARE, np.median(y)
        if are_whole and median < _LARGEST_COUNT:
            families[Count.tag] = Count()
        if not are_whole or median >= _LEAST_AMOUNT:
            families[Positive.tag] = Positive()
    compression = Compression.fit(encoder, rows.values)
    for link, family in families.items():
        if link:
            yield Variant(link, family, None, [], [], first.weight_unit)
        if compression is not None:
            name = f"{link}/{COMPRESSED}".lstrip("/")
            yield Variant(name, family, compression, [], [], first.weight_unit)

"""A hierarchical model's two parts: what all tasks share, and each task's own state."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from headstart._utils.arrays import Floats, Ints
from headstart._utils.buffers import PersistentTable
from headstart.aggregation.calibration import Calibration
from headstart.aggregation.hedge import Hedge
from headstart.predict.families.base import Family
from headstart.predict.families.gaussian import Gaussian
from headstart.predict.hierarchical.contexts import N_CONTEXTS, starting_weights
from headstart.predict.hierarchical.experts import EXPERTS
from headstart.predict.hierarchical.output import Summaries
from headstart.predict.hierarchical.random_effects import LevelUsers
from headstart.predict.hierarchical.reservoir import RowSample
from headstart.predict.hierarchical.schedule import Schedule
from headstart.predict.hierarchical.variants import Variant
from headstart.predict.model import Fixed
from headstart.predict.preprocessing.encoder import Encoder
from headstart.predict.preprocessing.scaler import Scaling

ROWS, NEGATIVES, SLIPS, LARGEST = range(4)  # the columns of a task's tally


@dataclass(frozen=True)
class Shared:
    """What refits make, and running totals. It holds no task's id, rows or summary.

    Attributes
    ----------
    variants
        All that have been tried, in that order.
    weights
        Over the outside columns, and then each variant's experts.
    is_auto : bool
        Whether no family was named. Links are then weighed, and experts are mixed as means.
    lead : int
        The variant that gives the predictive distribution its shape, and the views.
    is_floored : bool
        Whether the target has all but never been negative, so that no prediction may be.
    largest : float
        The largest target for a unit of exposure, at the last refit.
    weighed_rows : int
        The rows at the last refit that left no variant untried.
    batch_rows, forgotten_rows, slips : int
        Rows that format 2 learned as a batch, unscored; of forgotten tasks, which the schedule
        no longer counts; and whose wild targets were set aside.
    moments : (2, n_columns) or None
        For classes, the values' plain means and s.d. Their fit weighs rows by nearness to a border.
    """

    encoder: Encoder
    experts: list[str]
    variants: list[Variant]
    weights: Hedge
    calibration: Calibration
    schedule: Schedule
    seed: int
    is_auto: bool
    has_exposure: bool = False
    lead: int = 0
    is_floored: bool = False
    largest: float = 0.0
    weighed_rows: int = 0
    batch_rows: int = 0
    forgotten_rows: int = 0
    slips: int = 0
    fixed: Fixed | None = None
    moments: Floats | None = None

    @classmethod
    def start(
        cls,
        encoder: Encoder,
        experts: list[str],
        family: Family | None,
        seed: int,
        has_exposure: bool,
    ) -> Self:
        """Begin with no rows. With no `family`, the first variant is Gaussian."""
        first = Variant("", family or Gaussian(), None, [], []).afresh(encoder, experts)
        weights, calibration = first_weights(encoder, first), first_calibration()
        is_auto = family is None
        return cls(
            encoder, experts, [first], weights, calibration, Schedule(), seed, is_auto, has_exposure
        )

    @property
    def family(self) -> Family:
        return self.variants[self.lead].family

    @property
    def is_ready(self) -> bool:
        """Whether the target has a scale, without which nothing can be scored."""
        return bool(self.schedule.fitted_rows and self.variants[0].family.loss_scale)

    @property
    def spans(self) -> dict[int, slice]:
        """Where each awake variant's values lie among all those that are weighed."""
        spans, end = {}, len(self.encoder.outside)
        for k, variant in enumerate(self.variants):
            if variant.awake:
                spans[k] = slice(end, end := end + variant.n_awake)
        return spans

    @cached_property
    def scaling(self) -> Scaling:
        """The map from the encoder's values to standard units. Categories' codes stay."""
        scaling, numeric = Scaling.identity(len(self.encoder.sources)), self.encoder.numeric
        for name in ("centre", "scale", "reach"):
            known = getattr(self.variants[0].outputs[0].linear.scaling, name)
            getattr(scaling, name)[numeric] = known[1 : 1 + len(numeric)]
        if self.moments is not None:
            plain = numeric[numeric < self.moments.shape[1]]
            plain = plain[(scaling.scale[plain] > 0) & (self.moments[1, plain] > 0)]
            scaling.centre[plain], scaling.scale[plain] = self.moments[:, plain]
        return scaling

    def advanced(self, **totals: Any) -> Self:
        """Do `replace` for what rows change between refits, quickly and with the same `scaling`."""
        after = object.__new__(type(self))
        vars(after).update(vars(self), **totals)
        return after

    def reweighted(self, variants: list[Variant], weights: dict[int, Floats]) -> Self:
        """Take up variants that may be new or rest otherwise, and restart these contexts."""
        names = [name for variant in variants for name in variant.expert_names(self.experts)]
        awake = {name for variant in variants for name in variant.expert_names(variant.awake)}
        first = len(self.encoder.outside)
        resting = [k for k, name in enumerate(names, first) if name not in awake]
        hedge = self.weights.with_experts(names[len(self.weights.names) - first :])
        return replace(self, variants=variants, weights=hedge.restarted(weights, resting))


@dataclass(frozen=True)
class TaskStates:
    """What each task's own rows have shown. Given the shared part, no task's depends on another's.

    Attributes
    ----------
    tallies
        Each task's rows, negative targets, targets set aside, and largest rate.
    summaries
        For each variant, and each of its outputs.
    sample
        None once a pool of linear experts needs no rows.
    """

    tallies: PersistentTable
    summaries: list[list[Summaries]]
    sample: RowSample | None
    users: LevelUsers = field(default_factory=LevelUsers)

    @classmethod
    def start(cls, shared: Shared) -> Self:
        summaries = [[Summaries.start(x) for x in each.outputs] for each in shared.variants]
        sample = RowSample.empty(len(shared.encoder.sources))
        return cls(PersistentTable.of(np.zeros((0, 4))), summaries, sample)

    def rows_seen(self, tasks: Ints) -> Ints:
        return self.tallies.get(tasks)[:, ROWS].astype(np.int64)

    def capped(self) -> Self:
        """Return the states whose sample is under its ceiling. Within a call it need not be."""
        sample = self.sample and self.sample.capped()
        return self if sample is self.sample else replace(self, sample=sample)

    def packed(self) -> Self:
        """Return the states with nothing in them that is no longer current, to be stored."""
        summaries = [[each.packed() for each in own] for own in self.summaries]
        return replace(self.capped(), tallies=self.tallies.packed(), summaries=summaries)


def first_weights(encoder: Encoder, first: Variant) -> Hedge:
    """Return the weights before any evidence. An outside column starts as one more expert."""
    own = first.expert_names(first.awake)
    outside = [encoder.sources[j].name for j in encoder.outside]
    outside = [f"{x} (column)" if x.rpartition("/")[2] in EXPERTS else x for x in outside]
    priors = starting_weights(first.awake, first.family)
    priors = np.pad(priors, ((0, 0), (len(outside), 0)), constant_values=1 / len(own))
    return Hedge.start([*outside, *own], list(priors))


def first_calibration() -> Calibration:
    """Rows for which an outside column has no prediction are calibrated apart."""
    return Calibration.start(2 * N_CONTEXTS)

"""Everything that a pool of static experts has learned."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np

from headstart._utils.arrays import Floats, Ints
from headstart._utils.buffers import PersistentTable, TaskRuns
from headstart.aggregation.calibration import Calibration
from headstart.aggregation.hedge import Hedge
from headstart.predict.families.base import Family
from headstart.predict.families.choice import first_family
from headstart.predict.families.gaussian import Gaussian
from headstart.predict.hierarchical.contexts import N_ACCOUNTS, starting_weights
from headstart.predict.hierarchical.experts import flexible_experts
from headstart.predict.hierarchical.output import Output, Response
from headstart.predict.hierarchical.random_effects import LevelUsers
from headstart.predict.hierarchical.reservoir import RowSample
from headstart.predict.hierarchical.schedule import Schedule
from headstart.predict.hierarchical.statistics import TaskStatistics
from headstart.predict.preprocessing.encoder import Encoder
from headstart.predict.preprocessing.rows import Rows
from headstart.predict.preprocessing.scaler import Scaling


@dataclass(frozen=True)
class OpenChoice:
    """Marks a family that was chosen from the data, and may still change.

    Attributes
    ----------
    gaussian
        While the family is another, the summaries that a Gaussian one would have. So a negative
        target can be learned at any time, and no row is lost.
    """

    has_exposure: bool
    gaussian: TaskStatistics | None = None

    def after(self, state: "PoolState", design: Floats, runs: TaskRuns, rows: Rows) -> Self:
        """Return the choice after these grouped rows. The design's last column is overwritten."""
        if self.gaussian is None:
            return self
        observed = Response(Gaussian(), 0, state.weight_unit).observe(rows)
        design[:, -1], gaps = (
            observed.target,
            np.append(state.outputs[0].linear.scaling.gaps[:-1], 0),
        )
        before = self.widened(design.shape[1])
        return replace(
            self, gaussian=before.added(runs.tasks, design, runs.starts, observed.weight, gaps)
        )

    def widened(self, width: int) -> TaskStatistics:
        assert self.gaussian is not None
        return self.gaussian if self.gaussian.width == width else self.gaussian.widened(width)


@dataclass(frozen=True)
class PoolState:
    """The state never changes: learning gives a new one.

    Attributes
    ----------
    counts
        The rows that each task has been given.
    sample
        None where the pool has only linear experts, and its family needs no rows.
    weight_unit : float
        The mean weight of the first rows. The loss weighs each row relative to it.
    time_column : int or None
        The column of values that says in which order a task's rows happen.
    batch_rows : int
        Rows that were learned as one batch, and never scored.
    other_family_rows : int
        Rows that came before the present family was chosen.
    forgotten_rows : int
        Rows of forgotten tasks, which the schedule no longer counts.
    """

    encoder: Encoder
    experts: list[str]
    family: Family
    outputs: list[Output]
    counts: PersistentTable
    sample: RowSample | None
    weights: Hedge
    calibration: Calibration
    schedule: Schedule
    seed: int
    choice: OpenChoice | None = None
    weight_unit: float = 1.0
    time_column: int | None = None
    batch_rows: int = 0
    other_family_rows: int = 0
    forgotten_rows: int = 0
    users: LevelUsers = field(default_factory=LevelUsers)

    @classmethod
    def start(
        cls,
        encoder: Encoder,
        experts: list[str],
        family: Family | None,
        seed: int,
        *,
        has_exposure: bool = False,
    ) -> Self:
        """Begin with no rows. With no `family`, one is chosen from the data."""
        choice = OpenChoice(has_exposure) if family is None else None
        keeps_rows = not family or family.needs_rows or flexible_experts(experts) or encoder.pooled
        first = family or Gaussian()
        state = cls(
            encoder,
            experts,
            first,
            new_outputs(experts, encoder, first),
            PersistentTable.of(np.zeros((0, 1), np.int64)),
            RowSample.empty(len(encoder.sources)) if keeps_rows else None,
            _new_weights(experts, first),
            Calibration.start(N_ACCOUNTS),
            Schedule(),
            seed,
            choice,
        )
        return state if family else state.with_family(first_family(has_exposure))

    @property
    def n_rows(self) -> int:
        return self.schedule.n_rows

    @property
    def awake(self) -> list[str]:
        """The experts that are not resting."""
        return [name for k, name in enumerate(self.experts) if k not in self.weights.resting]

    @cached_property
    def responses(self) -> list[Response]:
        """What each output is fitted to, before the groups' effects."""
        return [Response(self.family, k, self.weight_unit) for k in range(len(self.outputs))]

    @cached_property
    def value_scaling(self) -> Scaling:
        """The map from the encoder's values to standard units. Categories' codes stay."""
        scaling, numeric = Scaling.identity(len(self.encoder.sources)), self.encoder.numeric
        for name in ("centre", "scale", "reach"):
            known = getattr(self.outputs[0].linear.scaling, name)
            getattr(scaling, name)[numeric] = known[1 : 1 + len(numeric)]
        return scaling

    def rows_seen(self, tasks: Ints) -> Ints:
        return self.counts.get(tasks)[:, 0]

    def with_encoder(self, encoder: Encoder) -> Self:
        """Take up an encoder that may have more levels, features and groups."""
        return replace(self, encoder=encoder, outputs=[o.widened(encoder) for o in self.outputs])

    def with_family(self, family: Family) -> Self:
        """Begin again under another family, which has a loss of its own. A refit must follow."""
        assert self.choice is not None
        if self.choice.gaussian is None:
            gaussian = self.outputs[0].statistics
        else:
            gaussian = self.choice.widened(self.encoder.n_features + 1)
        outputs = new_outputs(self.experts, self.encoder, family)
        if isinstance(family, Gaussian):
            outputs = [replace(outputs[0], statistics=gaussian)]
        return replace(
            self,
            family=family,
            outputs=outputs,
            weights=_new_weights(self.experts, family),
            calibration=Calibration.start(N_ACCOUNTS),
            choice=replace(
                self.choice, gaussian=None if isinstance(family, Gaussian) else gaussian
            ),
            other_family_rows=self.n_rows if self.weights.n_rounds else self.other_family_rows,
        )

    def capped(self) -> Self:
        """Return the state whose sample is under its ceiling. Within a call it need not be."""
        sample = self.sample and self.sample.capped()
        return self if sample is self.sample else replace(self, sample=sample)

    def packed(self) -> Self:
        """Return the state with nothing in it that is no longer current, to be stored."""
        choice = self.choice
        choice = choice and replace(choice, gaussian=choice.gaussian and choice.gaussian.packed())
        outputs = [output.packed() for output in self.outputs]
        encoder, counts = self.encoder.packed(), self.counts.packed()
        return replace(
            self.capped(), encoder=encoder, outputs=outputs, counts=counts, choice=choice
        )


def new_outputs(experts: list[str], encoder: Encoder, family: Family) -> list[Output]:
    likelihoods = map(family.likelihood, range(family.n_outputs))
    return [Output.start(experts, encoder, likelihood.has_noise) for likelihood in likelihoods]


def _new_weights(experts: list[str], family: Family) -> Hedge:
    return Hedge.start(family.expert_names(experts), starting_weights(experts, family))

"""The default predictor's loop: forecast each row, score it, learn it, and refit now and then.

Between refits the priors are fixed, so an expert's forecasts for a task depend on that task's rows
alone. A stretch of rows is therefore forecast task by task, and then scored in the order given,
with the result that a row at a time would have.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import ClassVar, Self

import numpy as np

from headstart._utils.arrays import Floats, Ints
from headstart._utils.settings import count
from headstart._utils.words import counted
from headstart.aggregation.certificate import Certificate
from headstart.errors import InputError
from headstart.predict.families.base import Family
from headstart.predict.hierarchical import reindex
from headstart.predict.hierarchical.contexts import choose_contexts
from headstart.predict.hierarchical.experts import EXPERTS, linear_experts
from headstart.predict.hierarchical.opinions import (
    AUTO_LOSS,
    Opinions,
    consult,
    judge,
    rows_at_a_time,
)
from headstart.predict.hierarchical.outliers import set_aside, surprised_tasks
from headstart.predict.hierarchical.output import ExpertGroup
from headstart.predict.hierarchical.predictive import Blend, JointBlend
from headstart.predict.hierarchical.reservoir import CEILING, LEAST_CEILING
from headstart.predict.hierarchical.schedule import GROWTH
from headstart.predict.hierarchical.state import Shared, TaskStates
from headstart.predict.hierarchical.statistics import TaskStatistics
from headstart.predict.hierarchical.training import refitted
from headstart.predict.hierarchical.variants import COMPRESSED
from headstart.predict.inspection.coefficients import population, task_coefficients
from headstart.predict.inspection.shapley import shares_of
from headstart.predict.inspection.variance import group_effects, variance_components
from headstart.predict.model import (
    Coefficients,
    Fixed,
    Marginals,
    Piecewise,
    Predictive,
    Shares,
    Table,
)
from headstart.predict.preprocessing.encoder import Encoder
from headstart.predict.preprocessing.rows import Rows
from headstart.predict.preprocessing.scaler import Scaling, has_moved
from headstart.storage.records import refuse_unknown
from headstart.tables.columns import Column

_GOLDEN = 0.6180339887498949  # its multiples spread evenly over [0, 1), like uniform draws


@dataclass
class Feed:
    """A call's rows, and how the model is refitted among them.

    It `is_hasty` once it knows that the call is large, and that nobody reads its forecasts.
    """

    rows: Rows
    is_hasty: bool = field(default=False, init=False)

    def take(self, span: slice) -> Rows:
        return self.rows.take(span)

    def refitted(
        self, shared: Shared, tasks: TaskStates, n_learned: int, n_threads: int
    ) -> tuple[Shared, TaskStates]:
        """Refit after the call's first `n_learned` rows."""
        return refitted(shared, tasks, n_threads, n_unread=self.n_unread(n_learned))

    def n_unread(self, n_learned: int) -> int:
        return self.rows.size - n_learned if self.is_hasty else 0


@dataclass(frozen=True)
class HierarchicalModel:
    """The model for rows whose order within a task does not matter."""

    tag: ClassVar[str] = "hierarchical"

    shared: Shared
    tasks: TaskStates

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
        """Begin with no rows. With no `family`, the links are weighed."""
        shared = Shared.start(encoder, experts, family, seed, has_exposure)
        return cls(shared, TaskStates.start(shared))

    @property
    def encoder(self) -> Encoder:
        return self.shared.encoder

    @property
    def family(self) -> Family:
        return self.shared.family

    @property
    def scaling(self) -> Scaling:
        return self.shared.scaling

    @property
    def time_column(self) -> None:
        return None

    @property
    def feature_names(self) -> list[str]:
        return self.shared.variants[self.shared.lead].feature_names(self.encoder)

    @property
    def n_rows(self) -> int:
        return self.shared.schedule.n_rows

    @property
    def n_tasks(self) -> int:
        return self.shared.schedule.n_tasks

    @property
    def fixed(self) -> Fixed | None:
        return self.shared.fixed

    def meet(self, columns: Sequence[Column]) -> Self:
        encoder = self.encoder.meet(columns)
        if encoder is self.encoder:
            return self
        return type(self)(*reindex.widened(self.shared, self.tasks, encoder))

    def encode(self, columns: Sequence[Column], tasks: Ints) -> Rows:
        return Rows.of(self.encoder.values(columns, len(tasks)), tasks)

    def check(self, rows: Rows) -> None:
        if not self.shared.is_auto:
            self.family.check(rows)

    def learn(
        self, rows: Rows, n_threads: int, *, predicts: bool = False
    ) -> tuple[Self, Marginals | None]:
        return self.learn_from(Feed(rows), n_threads, predicts)

    def learn_from(
        self, feed: Feed, n_threads: int, predicts: bool
    ) -> tuple[Self, Marginals | None]:
        """Do `learn`, in stretches of rows among which no refit falls."""
        n_rows, (shared, tasks) = feed.rows.size, _prepared(self.shared, self.tasks, feed.rows)
        growth = GROWTH if predicts else shared.schedule.growth_for(n_rows, shared.family.n_outputs)
        feed.is_hasty, parts, first = growth > GROWTH, [], 0
        while first < n_rows:
            ahead = feed.take(slice(first, first + rows_at_a_time(shared)))
            size, is_first_move = _next_stretch(shared, ahead, growth)
            shared, tasks, served = _step(shared, tasks, ahead.take(slice(size)), n_threads)
            parts += [(slice(first, first + size), served)] if served and predicts else []
            first += size
            if not shared.fixed and (is_first_move or shared.schedule.has_grown(growth)):
                shared, tasks = feed.refitted(shared, tasks, first, n_threads)
        if not shared.fixed and shared.schedule.is_due_after_call(n_rows):
            shared, tasks = feed.refitted(shared, tasks, first, n_threads)
        after = type(self)(shared, tasks.capped() if shared.family.is_settled else tasks)
        if len(parts) == 1 and parts[0][0] == slice(0, n_rows):
            return after, parts[0][1]
        return after, Piecewise((n_rows, *shared.family.value_shape), parts) if predicts else None

    def predict(self, rows: Rows, n_threads: int) -> Predictive:
        shared, step = self.shared, rows_at_a_time(self.shared)
        if rows.size <= step:
            opinions = consult(shared, self.tasks, rows, n_threads).opinions
        else:
            spans = (rows.take(slice(first, first + step)) for first in range(0, rows.size, step))
            parts = [consult(shared, self.tasks, each, n_threads).opinions for each in spans]
            opinions = Opinions.end_to_end(parts)
        return JointBlend(shared, rows, opinions, opinions.weights(shared), self.tasks)

    def forget(self, tasks: Ints, n_threads: int) -> Self:
        rest = reindex.without(self.shared, self.tasks, tasks)
        return type(self)(*(rest if self.fixed else refitted(*rest, n_threads)))

    def with_columns(self, names: list[str], categorical: bool, n_threads: int) -> Self:
        encoder = self.encoder.with_columns(names, names if categorical else ())
        return type(self)(*refitted(*reindex.relaid(self.shared, self.tasks, encoder), n_threads))

    def with_ceiling(self, n_rows: int | None) -> Self:
        ceiling = CEILING if n_rows is None else count(n_rows, "max_kept_rows", LEAST_CEILING)
        if (sample := self.tasks.sample) is None or sample.ceiling == ceiling or self.fixed:
            return self
        return replace(self, tasks=replace(self.tasks, sample=sample.with_ceiling(ceiling)))

    def packed(self) -> Self:
        variants = [
            replace(each, outputs=[output.packed() for output in each.outputs])
            for each in self.shared.variants
        ]
        shared = replace(self.shared, encoder=self.encoder.packed(), variants=variants)
        return type(self)(shared, self.tasks.packed())

    def restored(self) -> Self:
        refuse_unknown(dict.fromkeys(self.shared.experts), EXPERTS)
        if self.shared.schedule.fitted_rows:
            return self
        return type(self)(*refitted(self.shared, self.tasks, 1))

    def rows_seen(self, tasks: Ints) -> Ints:
        return self.tasks.rows_seen(tasks)

    def expert_weights(self, rows_seen: int) -> dict[str, float]:
        """Return the outside columns' weights, and each form of prior's over all variants."""
        shared, weights = self.shared, self._weights(rows_seen)
        outside = shared.weights.names[: len(self.encoder.outside)]
        found = dict.fromkeys(shared.family.expert_names(shared.experts), 0.0)
        for k, span in shared.spans.items():
            variant = shared.variants[k]
            for name, weight in zip(
                variant.family.expert_names(variant.awake), weights[span].tolist(), strict=True
            ):
                found[name if name in found else name.removeprefix("log_")] += weight
        return found | dict(zip(outside, weights.tolist(), strict=False))

    def variant_weights(self, rows_seen: int) -> dict[str, float]:
        weights, found = self._weights(rows_seen), {}
        for k, span in self.shared.spans.items():
            variant = self.shared.variants[k]
            name = variant.family.tag + (f"/{COMPRESSED}" if variant.compression else "")
            found[name] = float(weights[span].sum())
        return found

    def certificate(self) -> Certificate:
        shared, notes = self.shared, []
        loss_name = AUTO_LOSS if shared.is_auto else shared.family.loss_name
        if shared.fixed:
            return shared.fixed.certificate(loss_name)
        n_ever = self.n_rows + shared.forgotten_rows
        if shared.batch_rows:
            notes.append(f"{shared.batch_rows:,} rows were learned as a batch, and are not covered")
        if n_unscored := n_ever - shared.weights.n_rounds - shared.batch_rows:
            notes.append(
                f"the first {counted(n_unscored, 'row')} came before there was a model to score"
            )
        if shared.forgotten_rows:
            notes.append(f"its sums include {counted(shared.forgotten_rows, 'forgotten row')}")
        if shared.slips:
            notes.append(
                f"{counted(shared.slips, 'wild target')} scored, but set aside and not learned"
            )
        if (unit := shared.variants[0].weight_unit) != 1:
            notes.append(f"each row's loss is multiplied by its weight over {unit:g}")
        return shared.weights.certificate(loss_name, tuple(notes))

    def coefficients(self, tasks: Ints, expert: str | None, output: int) -> Coefficients:
        found = task_coefficients(*self.linear_view(expert, output), tasks)
        return Coefficients(self.feature_names, *found)

    def shared_basis(self, n_directions: int, expert: str | None, output: int) -> Table:
        features = np.array(self.feature_names, object)
        return {"feature": features} | population(self.linear_view(expert, output)[0], n_directions)

    def group_effects(self, group: str | None, output: int) -> Table:
        effects = self.shared.variants[self.shared.lead].outputs[output].effects
        return group_effects(self.encoder, effects, group)

    def variance_components(self, task: str, output: int) -> Table:
        return variance_components(self.shared, self.tasks, output, task)

    def explain(self, rows: Rows, classes: Ints | None, n_threads: int) -> Shares:
        return shares_of(self, rows, classes, n_threads)

    def linear_view(self, expert: str | None, output: int) -> tuple[ExpertGroup, TaskStatistics]:
        """Return one linear expert of the leading variant, and the summaries that it reads.

        By default it is the one with most weight among those that give each task its own slopes.
        """
        shared = self.shared
        group = shared.variants[shared.lead].outputs[output].linear
        known = [x for x in linear_experts(shared.experts) if x in group.priors] or group.serving
        if expert is None:
            weights = self.expert_weights(rows_seen=5)
            expert = max(known, key=lambda x: (EXPERTS[x].has_task_slopes, weights.get(x, 0)))
        if expert not in known:
            raise InputError(f"expert must be one of {', '.join(known)}; got {expert!r}")
        return group.only(expert), self.tasks.summaries[shared.lead][output].linear

    def _weights(self, rows_seen: int) -> Floats:
        contexts = choose_contexts(np.array([max(rows_seen, 0)]))
        return np.asarray(self.shared.weights.weights_for(contexts)[0])


def _prepared(shared: Shared, tasks: TaskStates, rows: Rows) -> tuple[Shared, TaskStates]:
    """Take the unit of weight from a first call, and make room for all of a call's rows at once."""
    if not shared.schedule.n_rows and not shared.fixed:
        first = replace(shared.variants[0], weight_unit=float(rows.weight.mean()))
        shared = replace(shared, variants=[first])
    if rows.size > rows_at_a_time(shared):
        n_new = max(int(rows.task.max()) + 1 - shared.schedule.n_tasks, 0)
        roomy = [
            [replace(each, linear=each.linear.with_room(rows.size, n_new)) for each in own]
            for own in tasks.summaries
        ]
        tasks = replace(tasks, summaries=roomy)
    return shared, tasks


def _next_stretch(shared: Shared, ahead: Rows, growth: int) -> tuple[int, bool]:
    """Return how many rows to learn next, and whether the last ends a run of constant targets.

    Nothing can be scored until the refit that then gives the target a scale.
    """
    if shared.fixed:
        return ahead.size, False
    n_rows = shared.schedule.rows_until_due(ahead.task, growth)
    for variant in shared.variants:
        for output, response in zip(variant.outputs, variant.responses, strict=True):
            if output.linear.scaling.scale[-1] == 0:
                observed = response.observe(variant.view(ahead.take(slice(n_rows))))
                moved = has_moved(observed.target - observed.offset, output.linear.units.centre)
                if (moved := moved & (observed.weight > 0)).any():
                    return int(moved.argmax()) + 1, True
    return n_rows, False


def _step(
    shared: Shared, tasks: TaskStates, rows: Rows, n_threads: int
) -> tuple[Shared, TaskStates, Blend | None]:
    """Score and learn rows among which no refit falls."""
    n_known, schedule = shared.encoder.n_features, shared.schedule
    if (encoder := shared.encoder.grow(rows.values, schedule.n_rows)) is not shared.encoder:
        shared, tasks = reindex.widened(shared, tasks, encoder)
    after = consult(shared, tasks, rows, n_threads, in_turn=True, n_known=n_known)
    weights, calibration, served, opinions = shared.weights, shared.calibration, None, after[0]
    if shared.fixed and shared.is_ready:
        served = Blend(shared, rows, opinions, opinions.weights(shared))
    elif shared.is_ready:
        scorer = judge(shared, opinions.values, opinions.forecasts[shared.lead], rows)
        if (rows.weight != (unit := shared.variants[0].weight_unit)).any():
            scorer = scorer.weighted(rows.weight / unit)
        weights, played = weights.played(scorer, opinions.contexts)
        served = Blend(shared, rows, opinions, played)
    if served and shared.family.has_intervals:
        uniform = (schedule.n_rows + np.arange(rows.size, dtype=np.float64)) * _GOLDEN % 1
        scores = served.normal_scores(uniform)
        calibration = calibration if shared.fixed else calibration.counted(scores, served.contexts)
        suspects = surprised_tasks(shared, rows, opinions, scores)
        if len(suspects) and (mended := set_aside(shared, tasks, rows, suspects, n_threads)):
            shared, tasks, rows = mended
            after = consult(shared, tasks, rows, n_threads, in_turn=True, n_known=n_known)
    tasks = TaskStates(
        tasks.tallies.updated(after.runs.tasks, after.tallies),
        after.summaries,
        tasks.sample and tasks.sample.extended(rows, schedule.n_rows + shared.forgotten_rows),
        tasks.users.after(rows, encoder.pooled),
    )
    schedule = schedule.after(rows.task, after.n_novel)
    shared = shared.advanced(
        variants=after.variants, weights=weights, calibration=calibration, schedule=schedule
    )
    return shared, tasks, served

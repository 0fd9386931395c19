"""The default predictor's loop: forecast each row, score it, learn it, and refit now and then.

Between refits the priors are fixed, so an expert's forecasts for a task depend on that task's rows
alone. A stretch of rows is therefore forecast task by task, and then scored in the order given,
with the result that a row at a time would have.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Self

import numpy as np

from headstart._utils.arrays import Ints
from headstart._utils.settings import count
from headstart._utils.words import counted
from headstart.aggregation.certificate import Certificate
from headstart.errors import InputError
from headstart.predict.families.base import Family, Forecast
from headstart.predict.families.gaussian import Gaussian
from headstart.predict.hierarchical import forgetting
from headstart.predict.hierarchical.contexts import choose_accounts
from headstart.predict.hierarchical.experts import EXPERTS, linear_experts
from headstart.predict.hierarchical.output import Output
from headstart.predict.hierarchical.predictive import Joint, Mixed
from headstart.predict.hierarchical.reindex import relaid
from headstart.predict.hierarchical.renewal import renewed
from headstart.predict.hierarchical.reservoir import CEILING, LEAST_CEILING
from headstart.predict.hierarchical.schedule import GROWTH
from headstart.predict.hierarchical.serving import consult, rows_at_a_time
from headstart.predict.hierarchical.sharing import shared_growth
from headstart.predict.hierarchical.state import PoolState
from headstart.predict.inspection.coefficients import population, task_coefficients
from headstart.predict.inspection.shapley import shares_of
from headstart.predict.inspection.variance import group_effects, variance_components
from headstart.predict.model import Coefficients, Marginals, Piecewise, Predictive, Shares, Table
from headstart.predict.preprocessing.encoder import Encoder
from headstart.predict.preprocessing.rows import Rows
from headstart.predict.preprocessing.scaler import Scaling, has_moved
from headstart.storage.records import refuse_unknown
from headstart.tables.columns import Column

_GOLDEN = 0.6180339887498949  # its multiples spread evenly over [0, 1), like uniform draws


@dataclass
class Feed:
    """A call's rows, and how the pool is refitted among them.

    It `is_hasty` once it knows that the call is large, and that nobody reads its forecasts.
    """

    rows: Rows
    is_hasty: bool = field(default=False, init=False)

    def growth(self, state: PoolState) -> int:
        """Return the growth between refits, where nobody reads the forecasts."""
        return max(state.schedule.growth_for(self.rows.size), shared_growth(state, self.rows.size))

    def take(self, span: slice) -> Rows:
        return self.rows.take(span)

    def renewed(self, state: PoolState, n_learned: int, n_threads: int) -> PoolState:
        """Refit after the call's first `n_learned` rows."""
        unread = self.rows.size - n_learned if self.is_hasty else 0
        return renewed(state, n_threads, n_unread=unread)


@dataclass(frozen=True)
class HierarchicalModel:
    """The model for rows whose order within a task does not matter."""

    tag: ClassVar[str] = "hierarchical"

    state: PoolState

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
        return cls(PoolState.start(encoder, experts, family, seed, has_exposure=has_exposure))

    @property
    def encoder(self) -> Encoder:
        return self.state.encoder

    @property
    def family(self) -> Family:
        return self.state.family

    @property
    def scaling(self) -> Scaling:
        return self.state.value_scaling

    @property
    def time_column(self) -> int | None:
        return self.state.time_column

    @property
    def feature_names(self) -> list[str]:
        return self.encoder.feature_names

    @property
    def n_rows(self) -> int:
        return self.state.n_rows

    @property
    def n_tasks(self) -> int:
        return self.state.schedule.n_tasks

    def meet(self, columns: Sequence[Column]) -> Self:
        encoder = self.encoder.meet(columns)
        return self if encoder is self.encoder else type(self)(self.state.with_encoder(encoder))

    def encode(self, columns: Sequence[Column], tasks: Ints) -> Rows:
        return Rows.of(self.encoder.values(columns, len(tasks)), tasks)

    def check(self, rows: Rows) -> None:
        if self.state.choice is None:
            self.family.check(rows)

    def learn(
        self, rows: Rows, n_threads: int, *, predicts: bool = False
    ) -> tuple[Self, Marginals | None]:
        return self.learn_from(Feed(rows), n_threads, predicts)

    def learn_from(
        self, feed: Feed, n_threads: int, predicts: bool
    ) -> tuple[Self, Marginals | None]:
        rows = feed.rows
        state, parts, first = _prepared(self.state, rows), [], 0
        growth = feed.growth(state) if not predicts else GROWTH
        feed.is_hasty = growth > GROWTH
        while first < rows.size:
            if state.choice is not None and rows.target[first] < 0:
                state = _for_any_number(state, n_threads)
            ahead = feed.take(slice(first, first + rows_at_a_time(state)))
            n_rows, is_first_move = _next_stretch(state, ahead, growth)
            state, served = _step(state, ahead.take(slice(n_rows)), n_threads)
            parts += [(slice(first, first + n_rows), served)] if served and predicts else []
            if is_first_move or state.schedule.has_grown(growth):
                state = feed.renewed(state, first + n_rows, n_threads)
            first += n_rows
        if state.schedule.is_due_after_call(rows.size):
            state = feed.renewed(state, first, n_threads)
        state = state.capped() if state.family.is_settled else state
        shape = (rows.size, *state.family.value_shape)
        return type(self)(state), Piecewise(shape, parts) if predicts else None

    def predict(self, rows: Rows, n_threads: int) -> Predictive:
        state, step = self.state, rows_at_a_time(self.state)
        spans = (slice(first, first + step) for first in range(0, max(rows.size, 1), step))
        parts = [consult(state, rows.take(span), n_threads)[:2] for span in spans]
        opinions, accounts = parts[0]
        if len(parts) > 1:
            opinions = Forecast.end_to_end([part[0] for part in parts])
            accounts = np.concatenate([part[1] for part in parts])
        weights = state.weights.weights_for(accounts)
        return Joint(state.family, state.calibration, rows, opinions, weights, accounts, state)

    def rows_seen(self, tasks: Ints) -> Ints:
        return self.state.rows_seen(tasks)

    def expert_weights(self, rows_seen: int) -> dict[str, float]:
        weights = self.state.weights
        own = weights.weights_for(choose_accounts(np.array([max(rows_seen, 0)])))[0]
        return dict(zip(weights.names, weights.for_all(own).tolist(), strict=True))

    def certificate(self) -> Certificate:
        state, notes = self.state, []
        unscored = state.n_rows + state.forgotten_rows - state.weights.n_rounds - state.batch_rows
        if state.batch_rows:
            notes.append(f"{state.batch_rows:,} rows were learned as a batch, and are not covered")
        if state.other_family_rows:
            notes.append(
                f"the first {counted(unscored, 'row')} came before the {state.family.tag} family "
                "was chosen, and are not covered"
            )
        elif unscored:
            notes.append(
                f"the first {counted(unscored, 'row')} came before there was a model to score"
            )
        if state.forgotten_rows:
            notes.append(f"its sums include {counted(state.forgotten_rows, 'forgotten row')}")
        if state.weight_unit != 1:
            notes.append(f"each row's loss is multiplied by its weight over {state.weight_unit:g}")
        return state.weights.certificate(state.family.loss_name, tuple(notes))

    def forget(self, tasks: Ints, n_threads: int) -> Self:
        return type(self)(renewed(forgetting.without(self.state, tasks), n_threads))

    def with_columns(self, names: list[str], categorical: bool, n_threads: int) -> Self:
        encoder = self.encoder.with_columns(names, names if categorical else ())
        return type(self)(renewed(relaid(self.state, encoder), n_threads))

    def with_ceiling(self, n_rows: int | None) -> Self:
        ceiling = CEILING if n_rows is None else count(n_rows, "max_kept_rows", LEAST_CEILING)
        if (sample := self.state.sample) is None or sample.ceiling == ceiling:
            return self
        return type(self)(replace(self.state, sample=sample.with_ceiling(ceiling)))

    def packed(self) -> Self:
        return type(self)(self.state.packed())

    def restored(self) -> Self:
        refuse_unknown(dict.fromkeys(self.state.experts), EXPERTS)
        return self

    def coefficients(self, tasks: Ints, expert: str | None, output: int) -> Coefficients:
        found = task_coefficients(*self.linear_view(expert, output), tasks)
        return Coefficients(self.feature_names, *found)

    def shared_basis(self, n_directions: int, expert: str | None, output: int) -> Table:
        own, expert = self.linear_view(expert, output)
        features = np.array(self.feature_names, object)
        return {"feature": features} | population(own.linear, expert, n_directions)

    def group_effects(self, group: str | None, output: int) -> Table:
        return group_effects(self.state, output, group)

    def variance_components(self, task: str, output: int) -> Table:
        return variance_components(self.state, output, task)

    def explain(self, rows: Rows, classes: Ints | None, n_threads: int) -> Shares:
        return shares_of(self, rows, classes, n_threads)

    def linear_view(self, expert: str | None, output: int) -> tuple[Output, str]:
        state = self.state
        own = state.outputs[output]
        serving = linear_experts(state.experts) or own.linear.serving
        if expert is None:
            losses = dict(zip(state.weights.names, -state.weights.regrets, strict=True))
            expert = min(serving, key=lambda x: (not EXPERTS[x].has_task_slopes, losses.get(x, 0)))
        if expert not in serving:
            raise InputError(f"expert must be one of {', '.join(serving)}; got {expert!r}")
        return own, expert


def _prepared(state: PoolState, rows: Rows) -> PoolState:
    """Make room for all of a call's rows at once."""
    if not state.schedule.n_rows:
        state = replace(state, weight_unit=float(rows.weight.mean()))
    if rows.size > rows_at_a_time(state):
        n_new = max(int(rows.task.max()) + 1 - state.schedule.n_tasks, 0)
        roomy = [
            replace(o, statistics=o.statistics.with_room(rows.size, n_new)) for o in state.outputs
        ]
        state = replace(state, outputs=roomy)
    return state


def _for_any_number(state: PoolState, n_threads: int) -> PoolState:
    """Settle on the Gaussian family, as a negative target demands."""
    if isinstance(state.family, Gaussian):
        return replace(state, choice=None)
    state = replace(state.with_family(Gaussian()), choice=None)
    return renewed(state, n_threads) if state.schedule.n_rows else state


def _next_stretch(state: PoolState, ahead: Rows, growth: int) -> tuple[int, bool]:
    """Return how many rows to learn next, and whether the last ends a run of constant targets.

    Nothing can be scored until the refit that then gives the target a scale.
    """
    n_rows = state.schedule.rows_until_due(ahead.task, growth)
    if state.choice is not None and (negative := ahead.target[:n_rows] < 0).any():
        n_rows = int(negative.argmax())
    for index, output in enumerate(state.outputs):
        if output.linear.scaling.scale[-1] == 0:
            observed = state.responses[index].observe(ahead.take(slice(n_rows)))
            moved = has_moved(observed.target - observed.offset, output.linear.units.centre)
            if (moved := moved & (observed.weight > 0)).any():
                return int(moved.argmax()) + 1, True
    return n_rows, False


def _step(state: PoolState, rows: Rows, n_threads: int) -> tuple[PoolState, Mixed | None]:
    """Score and learn rows among which no refit falls."""
    n_known, schedule, family = state.encoder.n_features, state.schedule, state.family
    encoder = state.encoder.grow(rows.values, schedule.n_rows)
    if encoder is not state.encoder:
        state = state.with_encoder(encoder)
    opinions, accounts, outputs, runs, design, grouped = consult(state, rows, n_threads, n_known)
    weights, calibration, served = state.weights, state.calibration, None
    if schedule.fitted_rows and family.loss_scale:
        scorer = family.scorer(opinions.mean, rows)
        if (rows.weight != state.weight_unit).any():
            scorer = scorer.weighted(rows.weight / state.weight_unit)
        weights, played = weights.played(scorer, accounts)
        served = Mixed(family, calibration, rows, opinions, played, accounts)
        if family.has_intervals:
            uniform = (schedule.n_rows + np.arange(rows.size, dtype=np.float64)) * _GOLDEN % 1
            scores = family.normal_scores(served.belief, rows, uniform)
            calibration = calibration.counted(scores, accounts)
    counts = state.counts.get(runs.tasks) + (runs.starts[1:] - runs.starts[:-1])[:, None]
    n_ever = schedule.n_rows + state.forgotten_rows
    after: dict[str, Any] = {
        "family": family.counted(rows),
        "outputs": outputs,
        "counts": state.counts.updated(runs.tasks, counts),
        "sample": state.sample and state.sample.extended(rows, n_ever),
        "users": state.users.after(rows, encoder.pooled),
        "weights": weights,
        "calibration": calibration,
        "schedule": schedule.after(rows.task, outputs[0].linear.count_novel(design)),
        "choice": state.choice and state.choice.after(state, design, runs, grouped),
    }
    return replace(state, **after), served

"""The default predictor's loop: forecast each row, score it, learn it, and refit now and then.

Between refits the priors are fixed, so an expert's forecasts for a task depend on that task's rows
alone. A stretch of rows is therefore forecast task by task, and then scored in the order given,
with the result that a row at a time would have.
"""

from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Self

import numpy as np

from headstart._utils.arrays import Floats, Ints
from headstart._utils.words import counted
from headstart.aggregation.certificate import Certificate
from headstart.predict.families.gaussian import Gaussian
from headstart.predict.hierarchical import forgetting, sampling
from headstart.predict.hierarchical.accounts import choose_accounts
from headstart.predict.hierarchical.mixing import mixture
from headstart.predict.hierarchical.relaying import relaid
from headstart.predict.hierarchical.renewal import renewed
from headstart.predict.hierarchical.schedule import GROWTH
from headstart.predict.hierarchical.serving import Served, consult, rows_at_a_time, serve
from headstart.predict.hierarchical.sharing import shared_growth
from headstart.predict.hierarchical.state import PoolState
from headstart.predict.preprocessing.encoder import Encoder
from headstart.predict.preprocessing.rows import Rows
from headstart.predict.preprocessing.scaler import has_moved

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
class Pool:
    """The engine for rows whose order within a task does not matter."""

    tag: ClassVar[str] = "pool"

    state: PoolState

    @property
    def n_rows(self) -> int:
        return self.state.n_rows

    def learn(
        self, rows: Rows, encoder: Encoder, levels: Floats | None, n_threads: int
    ) -> tuple[Self, Served | None]:
        return self.learn_from(Feed(rows), encoder, levels, n_threads)

    def learn_from(
        self, feed: Feed, encoder: Encoder, levels: Floats | None, n_threads: int
    ) -> tuple[Self, Served | None]:
        rows = feed.rows
        state, parts, first = _prepared(self.state, rows, encoder), [], 0
        growth = feed.growth(state) if levels is None else GROWTH
        feed.is_hasty = growth > GROWTH
        while first < rows.size:
            if state.choice is not None and rows.target[first] < 0:
                state = _for_any_number(state, n_threads)
            ahead = feed.take(slice(first, first + rows_at_a_time(state)))
            n_rows, is_first_move = _next_stretch(state, ahead, growth)
            state, served = _step(state, ahead.take(slice(n_rows)), levels, n_threads)
            parts += [served] if served else []
            if is_first_move or state.schedule.has_grown(growth):
                state = feed.renewed(state, first + n_rows, n_threads)
            first += n_rows
        if state.schedule.is_due_after_call(rows.size):
            state = feed.renewed(state, first, n_threads)
        state = state.capped() if state.family.is_settled else state
        return type(self)(state), Served.joined(parts) if parts else None

    def predict(self, rows: Rows, levels: Floats, n_threads: int) -> Served:
        state, parts, step, n_rows = self.state, [], rows_at_a_time(self.state), rows.size
        for first in range(0, n_rows, step):
            some = rows if n_rows <= step else rows.take(slice(first, first + step))
            opinions, accounts = consult(state, some, n_threads)[:2]
            weights = state.weights.weights_for(accounts)
            parts.append(serve(state, some, opinions, weights, accounts, levels))
        return Served.joined(parts)

    def sample(self, rows: Rows, n_draws: int, noise: bool, rng: np.random.Generator) -> Floats:
        return sampling.sample(self.state, rows, n_draws, noise, rng)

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

    def without(self, tasks: Ints, n_threads: int) -> Self:
        return type(self)(renewed(forgetting.without(self.state, tasks), n_threads))

    def with_columns(self, encoder: Encoder, n_threads: int) -> Self:
        return type(self)(renewed(relaid(self.state, encoder), n_threads))

    def packed(self) -> Self:
        return type(self)(self.state.packed())


def _prepared(state: PoolState, rows: Rows, encoder: Encoder) -> PoolState:
    """Take up a call's encoder, and make room for all its rows at once."""
    if encoder is not state.encoder:
        state = state.with_encoder(encoder)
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


def _step(
    state: PoolState, rows: Rows, levels: Floats | None, n_threads: int
) -> tuple[PoolState, Served | None]:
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
        if levels is not None:
            served = serve(state, rows, opinions, played, accounts, levels)
        if family.has_intervals:
            uniform = (schedule.n_rows + np.arange(rows.size, dtype=np.float64)) * _GOLDEN % 1
            belief = mixture(played, opinions, calibration.is_plain)
            scores = family.normal_scores(belief, rows, uniform)
            calibration = calibration.counted(scores, accounts)
    elif levels is not None:
        unknown = np.full(opinions.mean.shape[1:], np.nan)
        served = Served(unknown, np.full((len(levels), rows.size), np.nan))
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

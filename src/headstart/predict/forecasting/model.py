"""The engine for tasks that move in time.

A call's rows are first forecast and scored, all by the model as it stood before the call. Then each
task's filter takes its new rows, and now and then everything is refitted.
"""

import warnings
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from typing import ClassVar, Self

import numpy as np

from headstart._utils.arrays import Ints
from headstart._utils.callers import callers_level
from headstart._utils.words import counted
from headstart.aggregation.certificate import Certificate
from headstart.errors import InputError
from headstart.predict.families.base import Family
from headstart.predict.forecasting import serving
from headstart.predict.forecasting.blend import EXPERTS
from headstart.predict.forecasting.future import FutureTable, future_rows
from headstart.predict.forecasting.history import Arrivals, History, Merge, stamps_of
from headstart.predict.forecasting.horizons import cells_of
from headstart.predict.forecasting.refitting import MOST_GROWTH, is_due, refitted, taught
from headstart.predict.forecasting.seasons import Season, SeasonSetting
from headstart.predict.forecasting.shapes import seasonal_shapes
from headstart.predict.forecasting.state import ForecastState
from headstart.predict.hierarchical.model import HierarchicalModel
from headstart.predict.hierarchical.state import PoolState
from headstart.predict.inspection.shapley import shares_of
from headstart.predict.model import Coefficients, Marginals, Piecewise, Predictive, Shares, Table
from headstart.predict.preprocessing.encoder import Encoder
from headstart.predict.preprocessing.rows import Rows
from headstart.predict.preprocessing.scaler import Scaling
from headstart.predict.preprocessing.times import TimeColumn
from headstart.tables.columns import Column

# A value that was off by this many typical changes may have bent what tasks share, so correcting
# it brings the next refit as near as this many new rows would.
_GROSS_ERROR, _GROSS_ERROR_ROWS = 10.0, 1000


@dataclass(frozen=True)
class Forecaster:
    """State-space experts, trees on the recent past and the static pool, weighted by horizon."""

    tag: ClassVar[str] = "forecaster"

    dynamic: ForecastState

    @property
    def state(self) -> PoolState:
        return self.dynamic.pool.state

    @property
    def n_rows(self) -> int:
        return self.dynamic.history.n_rows

    @classmethod
    def start(
        cls,
        encoder: Encoder,
        experts: list[str],
        family: Family | None,
        seed: int,
        *,
        time: TimeColumn,
        season: Season,
        has_exposure: bool,
    ) -> Self:
        static = PoolState.start(encoder, experts, family, seed, has_exposure=has_exposure)
        position = [source.name for source in encoder.sources].index(time.name)
        pool = HierarchicalModel(replace(static, time_column=position))
        setting = SeasonSetting.parse(season, time.kind)
        return cls(ForecastState.start(pool, time.kind, setting, has_exposure=has_exposure))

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
    def time_column(self) -> int:
        return self.dynamic.time_position

    @property
    def feature_names(self) -> list[str]:
        return self.encoder.feature_names

    @property
    def n_tasks(self) -> int:
        return self.state.schedule.n_tasks

    def meet(self, columns: Sequence[Column]) -> Self:
        pool = replace(self.state, encoder=self.encoder.meet(columns, sort=True))
        return type(self)(replace(self.dynamic, pool=HierarchicalModel(pool)))

    def encode(self, columns: Sequence[Column], tasks: Ints) -> Rows:
        return Rows.of(self.encoder.values(columns, len(tasks)), tasks)

    def check(self, rows: Rows) -> None:
        self.dynamic.pool.check(rows)

    def learn(
        self, rows: Rows, n_threads: int, *, predicts: bool = False
    ) -> tuple[Self, Marginals | None]:
        """If it `predicts`, take the rows in time order, and forecast each before learning it."""
        state, parts = replace(self.dynamic, last_call=Arrivals()), []
        batches: list[Ints | slice] = [*_batches(rows)] if predicts else [slice(None)]
        for batch in batches:
            if predicts and state.fitted is not None and state.pool.family.loss_scale:
                parts.append((batch, type(self)(state).predict(rows.take(batch), n_threads)))
            state = _step(state, rows.take(batch), n_threads, is_last=batch is batches[-1])
        for note in state.last_call.notes(state.window):
            warnings.warn(note, stacklevel=callers_level())
        shape = (rows.size, *self.family.value_shape)
        return type(self)(state), Piecewise(shape, parts) if predicts else None

    def predict(self, rows: Rows, n_threads: int) -> Predictive:
        return serving.Served(self.dynamic, serving.forecasts(self.dynamic, rows, n_threads), rows)

    def future_rows(
        self,
        column: TimeColumn,
        horizon: int,
        given: FutureTable | None,
        names: list[str],
        labels: list[str | None],
    ) -> tuple[Rows, Ints]:
        return future_rows(self.dynamic, column, horizon, given, names, labels)

    def seasonal_shapes(self, column: TimeColumn, n_directions: int, output: int) -> Table:
        return seasonal_shapes(self.dynamic, column, n_directions, output)

    def time_summary(self, column: TimeColumn, names: list[str]) -> Table:
        state, stamps = self.dynamic, self.dynamic.history.time
        ends = column.write(stamps[[stamps[:, 0].argmin(), stamps[:, 0].argmax()]]).tolist()
        first, last = (end if isinstance(end, int | float) else str(end) for end in ends)
        moving = zip(names, state.history.moving(), strict=True)
        return {
            "column": column.name,
            "kind": column.kind,
            "step": str(state.model.clock),
            "regular": state.model.clock.is_regular,
            "seasons": state.model.seasons.periods.tolist(),
            "first": first,
            "last": last,
            "window": state.window,
            "future_columns": [name for name, moves in moving if moves and name != column.name],
            "last_call": asdict(state.last_call),
            "all_calls": asdict(state.all_calls),
        }

    def coefficients(self, tasks: Ints, expert: str | None, output: int) -> Coefficients:
        return self.dynamic.pool.coefficients(tasks, expert, output)

    def shared_basis(self, n_directions: int, expert: str | None, output: int) -> Table:
        return self.dynamic.pool.shared_basis(n_directions, expert, output)

    def group_effects(self, group: str | None, output: int) -> Table:
        return self.dynamic.pool.group_effects(group, output)

    def variance_components(self, task: str, output: int) -> Table:
        return self.dynamic.pool.variance_components(task, output)

    def explain(self, rows: Rows, classes: Ints | None, n_threads: int) -> Shares:
        return shares_of(self, rows, classes, n_threads)

    def with_ceiling(self, n_rows: int | None) -> Self:
        if n_rows is not None:
            raise InputError(
                "a model with a time column is refitted from the rows of every task, so it takes "
                "no ceiling on the rows kept"
            )
        return self

    def restored(self) -> Self:
        return self

    def rows_seen(self, tasks: Ints) -> Ints:
        return self.dynamic.history.rows_seen(tasks)

    def expert_weights(self, rows_seen: int, horizon: float = 1.0) -> dict[str, float]:
        """Return each expert's weight, through the blend and by itself. Classes are averaged."""
        blends = self.dynamic.model.blends
        cell = cells_of(np.array([horizon]), np.array([max(rows_seen, 0)]), blends[0].reach)
        online = self.dynamic.weights.weights(cell)[:, 0]
        weights = online[0] * np.mean([b.weights[cell[0]] for b in blends], axis=0) + online[1:]
        return dict(zip(EXPERTS, weights.tolist(), strict=True))

    def certificate(self) -> Certificate:
        weights, tag = self.dynamic.weights, self.state.family.tag
        notes = [
            "it covers one forecast of each row that came after its task's earlier rows: the one "
            "that the model would have given just before the call that brought the row"
        ]
        if (uncovered := self.n_rows - weights.n_rounds) > 0:
            notes.append(
                f"it does not cover {counted(uncovered, 'row')} that came late, or before a model "
                f"of the {tag} family could forecast them, as a first call's do"
            )
        notes.append("it says nothing of forecasts whose rows have not come yet, nor of intervals")
        if self.state.weight_unit != 1 or np.any(self.dynamic.history.weight != 1):
            notes.append("each row's loss is multiplied by its weight over the mean weight")
        return weights.certificate(self.state.family.loss_name, tuple(notes))

    def forget(self, tasks: Ints, n_threads: int) -> Self:
        """Return the model refitted without these tasks. Only totals of their losses remain."""
        history = self.dynamic.history.without(tasks)
        if not len(history.task):
            raise InputError("these are all of the model's tasks, so nothing would be left")
        encoder = self.state.encoder
        unused = {
            j: np.setdiff1d(np.arange(encoder.sources[j].levels.size), history.values[:, j])
            for j in encoder.level_features
        }
        return self._refitted(history, encoder.without_levels(unused), n_threads)

    def with_columns(self, names: list[str], categorical: bool, n_threads: int) -> Self:
        history = self.dynamic.history
        encoder = self.encoder.with_columns(names, names if categorical else ())
        n_added = len(encoder.sources) - history.values.shape[1]
        values = np.pad(history.values, ((0, 0), (0, n_added)), constant_values=np.nan)
        return self._refitted(replace(history, values=values), encoder, n_threads)

    def _refitted(self, history: History, encoder: Encoder, n_threads: int) -> Self:
        pool = HierarchicalModel(replace(self.state, encoder=encoder))
        return type(self)(refitted(replace(self.dynamic, history=history, pool=pool), n_threads))

    def packed(self) -> Self:
        state = self.dynamic
        filters = state.filters.packed() if len(state.filters.patched) else state.filters
        return type(self)(replace(state, pool=state.pool.packed(), filters=filters))


def _step(state: ForecastState, rows: Rows, n_threads: int, *, is_last: bool) -> ForecastState:
    """Score the new rows and learn all. Refits are rarer within a call than at its end."""
    merge, family = state.history.merged(rows), state.pool.state.family
    fits = state.fitted is not None and not (state.chooses_family and family.impossible(rows).any())
    new = rows.take(merge.is_new)
    if fits and new.size and family.loss_scale:
        state = _scored(state, new, n_threads)
    arrivals = merge.arrivals
    changes = arrivals.new + arrivals.late + arrivals.corrected
    after = replace(
        state,
        history=merge.history,
        pending_rows=state.pending_rows + changes + _GROSS_ERROR_ROWS * _n_gross(state, merge),
        last_call=state.last_call + arrivals,
        all_calls=state.all_calls + arrivals,
    )
    is_flat = not family.loss_scale and np.ptp(after.history.target) > 0
    if not fits or is_flat or (is_due(after) if is_last else is_due(after, MOST_GROWTH)):
        return refitted(after, n_threads)
    new = new.take(np.lexsort((stamps_of(new)[:, 0], new.task)))
    after = replace(after, pool=taught(state.pool, new, n_threads))
    if type(after.pool.state.family) is not type(family):
        return refitted(replace(after, weights=type(state.weights).start()), n_threads)

    filters, appended = state.filters, new.take(~np.isin(new.task, merge.rewritten))
    if appended.size:
        tasks, firsts = np.unique(appended.task, return_index=True)
        starts = np.append(firsts, appended.size)
        states = state.model.advanced(state.filters_of, tasks, starts, appended)
        is_all = filters.size <= len(tasks) == tasks[-1] + 1
        filters = type(filters).of(states) if is_all else filters.updated(tasks, states)
    if len(tasks := merge.rewritten):
        filters = filters.updated(
            tasks, state.model.advanced(None, tasks, *after.history.of_tasks(tasks))
        )
    return replace(after, filters=filters, stale=np.union1d(state.stale, merge.rewritten))


def _scored(state: ForecastState, rows: Rows, n_threads: int) -> ForecastState:
    """Return the state with its weights and intervals told how it forecasts these rows."""
    made, family = serving.forecasts(state, rows, n_threads), state.pool.state.family
    scorer, cells = family.scorer(made.values, rows), made.outlook.cells
    scorer = scorer.weighted(rows.weight / state.history.weight.mean())
    calibration = state.calibration
    if family.has_intervals:
        uniform = np.random.default_rng(state.history.n_rows).random(rows.size)
        scores = serving.normal_scores(state.model, made.value, made.outlook, rows, uniform)
        calibration = calibration.counted(scores, cells)
    return replace(state, weights=state.weights.played(scorer, cells), calibration=calibration)


def _n_gross(state: ForecastState, merge: Merge) -> int:
    if state.fitted is None or not merge.replaced.size:
        return 0
    tasks, run = np.unique(merge.replaced.task, return_inverse=True)
    starts, rows = merge.history.of_tasks(tasks)
    owners = np.repeat(np.arange(len(tasks)), np.diff(starts))
    changes = np.abs(np.diff(rows.target)) * (np.diff(owners) == 0)
    typical = np.bincount(owners[1:], changes, len(tasks)) / np.maximum(np.diff(starts) - 1, 1)
    errors = np.abs(merge.replaced.target - merge.replacements.target)
    return int(np.sum(errors > _GROSS_ERROR * typical[run]))


def _batches(rows: Rows) -> list[Ints]:
    """Split rows into runs of whole times, in time order, in none of which a task has two times."""
    instants = stamps_of(rows)[:, 0]
    order = np.argsort(instants, kind="stable")
    firsts = np.flatnonzero(np.diff(instants[order], prepend=-np.inf))
    cuts, seen = list[int](), set[int]()
    for first, group in zip(firsts.tolist(), np.split(rows.task[order], firsts[1:]), strict=True):
        if not seen.isdisjoint(tasks := group.tolist()):
            cuts.append(first)
            seen.clear()
        seen.update(tasks)
    return np.split(order, cuts)

"""Fit everything again from the rows that are kept, and say when that is due."""

from dataclasses import dataclass, replace

import numpy as np

from headstart._utils.arrays import Floats, Ints
from headstart._utils.buffers import PersistentTable, ranges
from headstart._utils.threads import one_blas_thread
from headstart.aggregation.calibration import Calibration
from headstart.predict.families.base import Family
from headstart.predict.families.classes import Classes
from headstart.predict.families.gaussian import Gaussian
from headstart.predict.forecasting.calendar import Clock
from headstart.predict.forecasting.fleet import FleetModel, FleetSettings, Outlook
from headstart.predict.forecasting.hedging import HorizonWeights
from headstart.predict.forecasting.history import History, stamps_of
from headstart.predict.forecasting.horizons import AGES, N_CELLS
from headstart.predict.forecasting.regressors import ColumnRoles
from headstart.predict.forecasting.serving import normal_scores, static_rates
from headstart.predict.forecasting.state import LEAST_WINDOW, ForecastState
from headstart.predict.hierarchical.experts import flexible_experts
from headstart.predict.hierarchical.model import Feed, HierarchicalModel
from headstart.predict.hierarchical.state import PoolState
from headstart.predict.preprocessing.rows import Rows

_CYCLES_KEPT = 4  # of the longest season that is named, or that the calendar offers
_STATIC_ROWS = 24  # of each task: older ones say little of its present level
_STATIC_TOTAL = 1000  # but a small fleet's pool gets this many in all
_STATIC_GROWTH = 10_000  # between the pool's own refits
# A refit is due when the rows have grown by a share, which rises with the cost of a refit.
_LEAST_GROWTH, MOST_GROWTH, _SMALL_FLEET = 0.1, 0.5, 20_000
_CALIBRATION_ROWS = 1000  # what a cell's replayed cases count for at most, beside real forecasts
_NEIGHBOUR_ROWS = 50  # and what the other horizons' cases count for in it


def is_due(state: ForecastState, least_growth: float = _LEAST_GROWTH) -> bool:
    growth = _LEAST_GROWTH * np.sqrt(state.fitted_rows / _SMALL_FLEET)
    return bool(
        state.pending_rows >= np.clip(growth, least_growth, MOST_GROWTH) * state.fitted_rows
    )


def refitted(state: ForecastState, n_threads: int) -> ForecastState:
    """Return the state that follows from its kept rows, whatever calls they came in."""
    static = state.pool.state
    clock = Clock.fit(state.kind, state.history.task, state.history.time)
    window = max(LEAST_WINDOW, int(_CYCLES_KEPT * max(state.season.periods(clock), default=0)))
    history = state.history.latest(window)
    rng = np.random.default_rng([static.seed, len(history.task)])
    is_text = np.array([bool(source.is_text) for source in static.encoder.sources])
    is_pooled = np.array([source.is_pooled for source in static.encoder.sources])
    roles = ColumnRoles(is_text, is_pooled, state.time_position)
    settings = FleetSettings(state.season, roles, bool(flexible_experts(static.experts)))
    pools = [_empty_pool(state)]

    def try_static(held: Rows) -> tuple[Family, Floats]:
        pools.append(taught(pools[-1], _recent(history, held), n_threads, refit=True))
        rates = static_rates(pools[-1], held, n_threads)
        pools.append(taught(pools[-1], held, n_threads))
        return pools[-1].state.family, rates

    with one_blas_thread():
        model, cases, outlook = FleetModel.fit(
            history, clock, settings, static.family, try_static, rng, n_threads
        )
        tasks = np.unique(history.task)
        states = model.advanced(None, tasks, *history.of_tasks(tasks))
    if tasks[-1] >= len(tasks):  # some ids have no rows
        states, packed = np.zeros((tasks[-1] + 1, states.shape[1])), states
        states[tasks] = packed
    same_loss = type(model.family) is type(static.family)
    return replace(
        state,
        pool=pools[-1],
        stale=tasks[:0],
        history=history,
        fitted=model,
        filters=PersistentTable.of(states),
        weights=state.weights if same_loss else HorizonWeights.start(),
        calibration=_calibrated(model, cases, outlook, rng),
        window=window,
        fitted_rows=len(history.task),
        pending_rows=0,
    )


@dataclass
class _RareRefits(Feed):
    """The static pool begins afresh at each of the forecaster's refits, so it needs few more."""

    at_end: bool

    def growth(self, state: PoolState) -> int:
        return _STATIC_GROWTH

    def renewed(self, state: PoolState, n_learned: int, n_threads: int) -> PoolState:
        is_needless = n_learned == self.rows.size and not self.at_end and state.family.loss_scale
        return state if is_needless else super().renewed(state, n_learned, n_threads)


def taught(
    pool: HierarchicalModel, rows: Rows, n_threads: int, *, refit: bool = False
) -> HierarchicalModel:
    """Return the static pool after these rows, of which there may be none."""
    if not rows.size:
        return pool
    pool = HierarchicalModel(pool.state.with_encoder(pool.encoder))
    return pool.learn_from(_RareRefits(rows, refit), n_threads, False)[0]


def _empty_pool(state: ForecastState) -> HierarchicalModel:
    """Return a pool like the state's, with no rows. A chosen family is where its choice starts."""
    old, signed = state.pool.state, state.history.target.min() < 0
    family: Family = (
        Classes.start(len(old.family.counts))
        if isinstance(old.family, Classes)
        else type(old.family)()
    )
    given = family if not state.chooses_family else Gaussian() if signed else None
    new = PoolState.start(
        old.encoder, old.experts, given, old.seed, has_exposure=state.has_exposure
    )
    if given is None and type(family) is not type(new.family):
        new = new.with_family(family)
    return HierarchicalModel(replace(new, time_column=old.time_column))


def _recent(history: History, held: Rows) -> Rows:
    """Return each task's latest rows before its `held` ones."""
    tasks = np.unique(history.task)
    firsts, stops = history.bounds(tasks)
    stops = stops - np.bincount(tasks.searchsorted(held.task), minlength=len(tasks))
    sizes = np.minimum(stops - firsts, max(_STATIC_ROWS, _STATIC_TOTAL // len(tasks)))
    return history.rows.take(ranges(stops - sizes, sizes))


def _calibrated(
    model: FleetModel, cases: Rows, outlook: Outlook, rng: np.random.Generator
) -> Calibration:
    empty, cells = Calibration.start(N_CELLS), outlook.cells
    if not model.family.has_intervals:
        return empty
    value = model.view.values(outlook.rates[0], cases)
    scores = normal_scores(model, value, outlook, cases, rng.random(cases.size))
    # Cases that share a target say little more than one does.
    each = _distinct(cases, cells) / np.maximum(np.bincount(cells, minlength=N_CELLS), 1)
    counts = empty.counted(scores, cells, each[cells]).counts
    counts *= np.minimum(_CALIBRATION_ROWS / np.maximum(counts.sum(axis=1, keepdims=True), 1), 1)
    alike = (AGES[:, None] == AGES) @ counts
    most = np.minimum(_NEIGHBOUR_ROWS / np.maximum(alike.sum(axis=1, keepdims=True), 1), 0.25)
    return Calibration(counts + most * alike)


def _distinct(cases: Rows, cells: Ints) -> Ints:
    """Return how many different rows each cell's cases have."""
    keys = np.unique(np.column_stack([cells, cases.task, stamps_of(cases)[:, 0]]), axis=0)
    return np.bincount(keys[:, 0].astype(np.int64), minlength=N_CELLS)

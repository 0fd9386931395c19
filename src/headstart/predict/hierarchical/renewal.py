"""A whole refit of a pool: its family, each output, and then its weights and intervals."""

import math
from dataclasses import replace

import numpy as np

from headstart._utils.arrays import Ints
from headstart._utils.threads import one_blas_thread
from headstart.predict.families.base import Family
from headstart.predict.families.choice import choose_family
from headstart.predict.hierarchical import resting, validation
from headstart.predict.hierarchical.contexts import NEW
from headstart.predict.hierarchical.experts import flexible_experts
from headstart.predict.hierarchical.refit import Refit, choose_tasks
from headstart.predict.hierarchical.reservoir import in_turns
from headstart.predict.hierarchical.reweighing import reweighed
from headstart.predict.hierarchical.sharing import refit_outputs
from headstart.predict.hierarchical.state import PoolState
from headstart.predict.preprocessing.rows import Rows

_ROWS_TO_CHOOSE_BY = 4096  # the family is plain by then
_ROWS_OF_A_TASK = 32  # in that choice, so that many tasks have a say
_LEAST_TASKS = 1000  # to fit priors to, where the sample holds fewer


def renewed(
    state: PoolState, n_threads: int, *, afresh: bool = False, n_unread: int = 0
) -> PoolState:
    """Return the state after a refit. `afresh`, all summaries are made from the row sample.

    `n_unread` rows follow whose forecasts nobody reads, and then another refit. If they are many,
    only the experts that lead are refitted.
    """
    schedule = state.schedule
    rng = np.random.default_rng([state.seed, schedule.n_rows])
    kept = None if state.sample is None else state.sample.shuffled()
    is_whole, family = kept is not None and kept.size == state.n_rows, state.family
    with one_blas_thread():
        if state.choice is not None and kept is not None and is_whole:
            family = _best_family(state, kept, state.choice.has_exposure)
        is_new = family is not state.family
        state, is_new = state.with_family(family) if is_new else state, is_new or afresh
        present = np.flatnonzero(state.counts.dense()[:, 0])
        sizes = state.choice.gaussian if is_new and state.choice else None
        absent = present[:0] if state.sample is None else present[~state.sample.holds(present)]
        candidates = _mostly_sampled(present, absent, rng)
        tasks = choose_tasks(sizes or state.outputs[0].statistics, candidates, rng)
        is_routine = 2 * np.count_nonzero(tasks.is_fitted) < min(
            len(present), 2 * schedule.fitted_tasks
        )
        is_light = n_unread > 0 and resting.may_rest(state, state.n_rows + n_unread)
        awake = resting.leaders(state) if is_light else state.experts
        doublings = math.log2(max(state.n_rows, 1) / max(schedule.fitted_rows, 1))
        refit = Refit(
            encoder=state.encoder,
            experts=awake,
            tasks=tasks,
            n_tasks=schedule.n_tasks,
            kept=kept,
            is_whole=is_whole,
            absent=absent,
            is_new=is_new,
            is_routine=bool(is_routine and not is_new),
            effort=1.0 if is_light else max(doublings, 1.0),
            rng=rng,
            n_threads=n_threads,
        )
        refitted = refit_outputs(refit, state, family)
        family = refitted[-1].response.family
        state = _without_needless_rows(replace(state, family=family))
        outputs = [each.output for each in refitted]
        family = family.refitted([output.noise for output in outputs])
        calibration = state.calibration.faded(schedule.fitted_rows / max(state.n_rows, 1))
        if family.is_symmetric and state.family.loss_scale:
            calibration = calibration.for_more_noise(
                family.loss_scale / state.family.loss_scale, NEW
            )
        state = replace(
            state,
            family=family,
            outputs=outputs,
            calibration=calibration,
            schedule=schedule.refitted(),
        )
        state = resting.restarted(state, awake, {})
        is_tried = not is_light and state.n_rows >= validation.LEAST_ROWS
        if is_tried and state.family.loss_scale:
            replayed = validation.replay(refit, refitted, state.time_column)
            state = state if replayed is None else reweighed(state, replayed, rng)
        return replace(state, outputs=[each.serving(state.awake) for each in refitted])


def _mostly_sampled(present: Ints, absent: Ints, rng: np.random.Generator) -> Ints:
    """Return the tasks with rows, which trees and replays need, and others if those are few."""
    if not len(absent):
        return present
    sampled = np.setdiff1d(present, absent, assume_unique=True)
    return np.append(sampled, rng.permutation(absent)[: max(_LEAST_TASKS - len(sampled), 0)])


def _best_family(state: PoolState, kept: Rows, has_exposure: bool) -> Family:
    rng = np.random.default_rng(state.seed)  # its own, so that a named family has the same draws
    rows = kept.take(in_turns(kept.task, _ROWS_OF_A_TASK, _ROWS_TO_CHOOSE_BY, rng))
    features = state.outputs[0].linear.scaling.apply(state.encoder.design(rows.values))[0]
    features = np.clip(features, -state.outputs[0].linear.scaling.reach, None)[:, :-1]
    return choose_family(state.family, rows, features, has_exposure)


def _without_needless_rows(state: PoolState) -> PoolState:
    """Drop the sample of a linear pool, once neither its family nor the choice of it needs rows."""
    is_open = state.choice and (state.n_rows < _ROWS_TO_CHOOSE_BY or not state.family.loss_scale)
    if (
        is_open
        or state.family.needs_rows
        or flexible_experts(state.experts)
        or state.encoder.pooled
    ):
        return state
    return replace(state, sample=None, choice=None)

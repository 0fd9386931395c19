"""A whole refit of a pool: its family, each output, and then its weights and intervals."""

from dataclasses import replace

import numpy as np

from headstart._utils.arrays import Floats, Ints
from headstart._utils.threads import one_blas_thread
from headstart.predict.experts.registry import flexible_experts
from headstart.predict.families.base import Family
from headstart.predict.families.choice import choose_family
from headstart.predict.inputs.rows import Rows
from headstart.predict.online import validation
from headstart.predict.online.accounts import N_ACCOUNTS, UNLIKE, starting_weights
from headstart.predict.online.mixing import mixture
from headstart.predict.online.pool_state import PoolState
from headstart.predict.online.refit import Refit, choose_tasks
from headstart.predict.online.sharing import refit_outputs
from headstart.predict.online.stacking import stack
from headstart.predict.state.row_sample import in_turns

_ROWS_TO_CHOOSE_BY = 4096  # the family is plain by then
_ROWS_OF_A_TASK = 32  # in that choice, so that many tasks have a say
_LEAST_ROWS_AN_ACCOUNT = 32  # with fewer, an account takes its neighbour's weights
_LEAST_TASKS = 1000  # to fit priors to, where the sample holds fewer
_CALIBRATION_ROWS = 1000  # what replayed rows count for at most, beside rows really served


def renewed(state: PoolState, n_threads: int, *, afresh: bool = False) -> PoolState:
    """Return the state after a refit. `afresh`, all summaries are made from the row sample."""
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
        refit = Refit(
            encoder=state.encoder,
            experts=state.experts,
            tasks=tasks,
            n_tasks=schedule.n_tasks,
            kept=kept,
            is_whole=is_whole,
            absent=absent,
            is_new=is_new,
            is_routine=bool(is_routine and not is_new),
            rng=rng,
            n_threads=n_threads,
        )
        refitted = refit_outputs(refit, state, family)
        family = refitted[-1].response.family
        state = _without_needless_rows(replace(state, family=family))
        outputs = [each.output for each in refitted]
        state = replace(
            state,
            family=family.refitted([output.noise for output in outputs]),
            outputs=outputs,
            calibration=state.calibration.faded(),
            schedule=schedule.refitted(),
        )
        if state.n_rows < validation.LEAST_ROWS or not state.family.loss_scale:
            return state
        replayed = validation.replay(refit, refitted, state.time_column)
        return state if replayed is None else _restarted(state, replayed, rng)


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


def _restarted(
    state: PoolState, replayed: validation.Replayed, rng: np.random.Generator
) -> PoolState:
    """Restart the weights from replayed rows, and let real ones calibrate the predictions."""
    rows, family = replayed.rows, state.family if replayed.is_real else replayed.family
    opinions = family.opinions(replayed.forecasts)
    accounts = replayed.accounts(opinions)
    informed = (accounts != UNLIKE) & (replayed.rows_seen > 0)
    if informed.any():
        better = family.calibrated(opinions.mean[:, informed], rows.take(informed))
        family, opinions = (
            better,
            opinions if better is family else better.opinions(replayed.forecasts),
        )

    priors, sizes = starting_weights(state.experts, state.family), np.bincount(accounts)
    found: dict[int, Floats] = {}
    for account in np.flatnonzero(sizes >= _LEAST_ROWS_AN_ACCOUNT).tolist():
        if account != UNLIKE:
            own = rows.take(accounts == account)
            scorer = family.scorer(opinions.mean[:, accounts == account], own)
            scorer = scorer.weighted(own.weight / own.weight.mean())
            found[account] = stack(scorer, priors[account], own.task)
    if not found:
        return state
    nearest = {a: found[min(found, key=lambda b: (abs(b - a), -b))] for a in range(1, N_ACCOUNTS)}
    state = replace(state, weights=state.weights.restarted(nearest))
    if not replayed.is_real or not family.has_intervals:
        return state
    belief = mixture(state.weights.weights_for(accounts), opinions)
    scores = family.normal_scores(belief, rows, rng.random(rows.size))
    each = np.minimum(_CALIBRATION_ROWS / np.maximum(sizes, 1), 1.0)[accounts]
    calibration = state.calibration.counted(scores, accounts, each)
    return replace(state, family=family, calibration=calibration)

"""Weigh the experts and the variants on held-out tasks, and choose those that stay awake.

A variant's experts are stacked under its own loss. The variants' blends are then stacked under the
loss that all share, and the outside columns against what that gives. An expert that adds nothing
rests, and costs nothing until it is tried again.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr

from headstart._utils.arrays import Bools, Floats, Ints
from headstart.aggregation.calibration import Calibration, total_factor
from headstart.aggregation.hedge import Scorer, mix
from headstart.aggregation.stacking import stack
from headstart.predict.families.base import Forecast
from headstart.predict.families.gaussian import Gaussian
from headstart.predict.families.links import LogLink
from headstart.predict.hierarchical.contexts import (
    N_CONTEXTS,
    NEW,
    UNLIKE,
    choose_contexts,
    starting_weights,
)
from headstart.predict.hierarchical.experts import EXPERTS, flexible_experts, linear_experts
from headstart.predict.hierarchical.opinions import (
    Opinions,
    Standing,
    judge,
    outside_values,
    values_of,
)
from headstart.predict.hierarchical.predictive import Blend, mixture, widening
from headstart.predict.hierarchical.state import Shared, first_calibration
from headstart.predict.hierarchical.validation import Replayed
from headstart.predict.hierarchical.variants import WHOLE_SHARE, Variant
from headstart.predict.preprocessing.rows import Rows

RESTING_ROWS = 2**14  # with fewer, every expert is quick and no verdict on one is sure
_MANY_FEATURES = 32
_AFFORDABLE = 0.002  # of the held-out loss, in any context: 0.1% of a root mean squared error
# A variant may do well on most rows and be wildly wrong on a few, so it needs more evidence than
# one more expert does, and a small weight on it is all risk.
_PRIOR_A_STEP, _FIRMNESS, _LEAST_SHARE = 0.25, 4.0, 0.03
_ROWS_TO_NEED, _AFFORDABLE_VARIANT = 4096, 0.01  # the same for a variant, which costs a whole pool
_LEAST_ROWS_A_CONTEXT = 12  # with fewer, a context takes its neighbour's weights
_CALIBRATION_ROWS = 1000  # what replayed rows count for at most, beside rows really served
_WORTH = 0.5  # of a replayed row, since the weights were fitted to it
_ROWS_A_NEW_TASK = 2  # the same for each task, as a new one: its rows share one error
_MOST_NATS = 8.0  # that one row can count against a variant
_MARGIN, _MARGIN_A_ROW = 2.0, 0.01  # nats by which a less plain variant has to win, to lead

Trials = list[tuple[Scorer, Floats]]


class _Stacked(NamedTuple):
    """A variant's forecast of replayed rows, and its experts' (n_contexts, n_experts) weights.

    `trials` has the scorer and the weights of each context that had enough rows.
    """

    variant: Variant
    forecast: Forecast
    weights: Floats
    trials: Trials


def may_rest(experts: list[str]) -> bool:
    return len(experts) > 2 and bool(linear_experts(experts))


def is_dear(n_rows: int, n_features: int) -> bool:
    """Say whether a refit of every expert is slow, as many features make it with fewer rows."""
    return n_rows * max(n_features / _MANY_FEATURES, 1) ** 3 >= RESTING_ROWS


def worth_trying(experts: list[str], n_tasks: int, n_features: int) -> list[str]:
    """Leave out covariances that are both slow to fit and far beyond what so few tasks can show."""
    is_hopeless = n_features > max(2 * _MANY_FEATURES, 4 * n_tasks)
    some = [name for name in experts if not (is_hopeless and EXPERTS[name].correlates_all)]
    return some if len(some) > 1 and some[0] == experts[0] else experts


def leaders(shared: Shared, variant: int) -> list[str]:
    """Return a variant's experts that have done best in some context, and those that never rest."""
    awake, span = shared.variants[variant].awake, shared.spans[variant]
    kept = set(_never_resting(shared.experts))
    for context, hedge in enumerate(shared.weights.contexts):
        if context != UNLIKE and hedge.totals.any():
            kept.add(awake[hedge.totals[span].argmin() % len(awake)])
    return [name for name in shared.experts if name in kept]


def selected(
    shared: Shared, variants: list[Variant], replayed: Replayed, rng: np.random.Generator
) -> Shared:
    """Return the shared part with these variants, weighted as the awake ones did in a replay."""
    rows, contexts = replayed.rows, choose_contexts(replayed.rows_seen)
    _, is_signed, ceiling = standing = Standing.of_new_tasks(shared, replayed.rows_seen)
    awake = [k for k, variant in enumerate(variants) if variant.awake]
    stacked = {
        k: _stack_experts(shared, variants[k], outputs, replayed, ceiling)
        for k, outputs in zip(awake, replayed.forecasts, strict=True)
    }
    lead = _choose_lead(shared, stacked, rows, contexts)
    if shared.is_auto and isinstance(variants[lead].family, LogLink):
        stacked = {k: _with_totals(each, rows, contexts > NEW) for k, each in stacked.items()}
    variants = [stacked[k].variant if k in stacked else each for k, each in enumerate(variants)]
    if not replayed.is_real:
        return shared.reweighted(variants, dict(enumerate(stacked[0].weights)))

    after = replace(shared, variants=variants, lead=lead)
    if lead != shared.lead:
        after = replace(after, calibration=first_calibration())
    forecast = stacked[lead].forecast
    blends = np.array(
        [
            mix(
                x.weights[contexts],
                values_of(after, x.variant, x.forecast, forecast, rows, is_signed),
            )
            for x in stacked.values()
        ]
    )
    blends = np.where(np.isnan(blends), blends[awake.index(lead)], blends)
    prior = np.array([_PRIOR_A_STEP ** _steps(shared, x.variant) for x in stacked.values()])
    shares, trials = _stack_blends(after, blends, forecast, rows, contexts, prior, _FIRMNESS)
    stays = (shares >= _LEAST_SHARE).any(axis=0) | np.isin(awake, [0, lead])
    if trials and shared.schedule.n_rows >= _ROWS_TO_NEED:
        names, kept = list(map(str, awake)), ["0", str(lead)]
        stays &= np.isin(names, _needed(names, trials, kept, _AFFORDABLE_VARIANT))
    if not stays.all():
        shares = _stack_blends(
            after, blends[stays], forecast, rows, contexts, prior[stays], _FIRMNESS
        )[0]
    shares *= shares >= _LEAST_SHARE
    shares /= shares.sum(axis=1, keepdims=True)
    stacked = {k: each for (k, each), own in zip(stacked.items(), stays, strict=True) if own}
    weights = np.hstack([shares[:, [j]] * x.weights for j, x in enumerate(stacked.values())])
    if shared.encoder.outside:
        own = mix(shares[contexts], blends[stays])
        outside = outside_values(after, forecast, rows, is_signed)
        values = np.concatenate([np.where(np.isnan(outside), own, outside), own[None]])
        shares = _stack_blends(after, values, forecast, rows, contexts, np.ones(len(values)))[0]
        weights = np.hstack([shares[:, :-1], shares[:, -1:] * weights])

    variants = [each if k in stacked else each.at_rest() for k, each in enumerate(variants)]
    after = after.reweighted(variants, dict(enumerate(weights)))
    if not after.family.has_intervals:
        return after
    opinions = Opinions.of(after, {k: x.forecast for k, x in stacked.items()}, rows, standing)
    return replace(after, calibration=_calibrated(after, opinions, rows, rng))


def _stack_experts(
    shared: Shared, variant: Variant, outputs: list[Forecast], replayed: Replayed, ceiling: Floats
) -> _Stacked:
    """Weigh a variant's experts, and rest those that add nothing."""
    stacked = _stack(shared, variant, outputs, replayed, ceiling)
    if not stacked.trials or shared.schedule.n_rows < RESTING_ROWS or not may_rest(variant.awake):
        return stacked
    kept, dearest = _never_resting(variant.awake), flexible_experts(variant.awake)
    needed = _needed(variant.awake, stacked.trials, kept, _AFFORDABLE, dearest)
    if needed == variant.awake:
        return stacked
    own = np.flatnonzero(np.isin(variant.awake, needed))
    outputs = [each.of_experts(own) for each in outputs]
    return _stack(shared, replace(variant, awake=needed), outputs, replayed, ceiling)


def _stack(
    shared: Shared, variant: Variant, outputs: list[Forecast], replayed: Replayed, ceiling: Floats
) -> _Stacked:
    rows, family, forecast = replayed.rows, Gaussian(1.0), outputs[0]
    if replayed.is_real:
        rows = variant.view(rows)
        forecast = variant.forecast(outputs, shared.encoder, rows, ceiling)
    contexts = choose_contexts(replayed.rows_seen, forecast)
    if replayed.is_real and (informed := contexts > NEW).any():
        calibrated = variant.family.calibrated(forecast.mean[:, informed], rows.take(informed))
        if calibrated is not variant.family:
            variant = replace(variant, family=calibrated)
            forecast = variant.forecast(outputs, shared.encoder, rows, ceiling)
    scoring = variant.family if replayed.is_real else family
    weights, trials = starting_weights(variant.awake, variant.family), {}
    for context, own in _enough_rows(contexts).items():
        some = rows.take(own)
        scorer = scoring.scorer(forecast.mean[:, own], some)
        scorer = scorer.weighted(some.weight / some.weight.mean())
        trials[context] = scorer, stack(scorer, weights[context], some.task)
    for context in range(NEW, N_CONTEXTS) if trials else ():
        weights[context] = trials[_nearest(context, list(trials))][1]
    return _Stacked(variant, forecast, weights, list(trials.values()))


def _with_totals(stacked: _Stacked, rows: Rows, informed: Bools) -> _Stacked:
    """Scale a Gaussian variant's means to the total of the rows whose tasks had shown some.

    A gap that one large task makes is taken for chance, or all the others would be scaled for it.
    """
    variant, weights = stacked.variant, rows.weight * informed
    if isinstance(variant.family, LogLink):
        return stacked
    means = np.maximum(variant.family.mean(stacked.forecast.mean, rows), 0)
    targets = np.maximum(rows.target, 0) * weights
    factors = [total_factor(own * weights, targets, rows.task) for own in means]
    return stacked._replace(variant=replace(variant, factors=np.array(factors)))


def _stack_blends(
    shared: Shared,
    values: Floats,
    lead: Forecast,
    rows: Rows,
    contexts: Ints,
    prior: Floats,
    firmness: float = 1.0,
) -> tuple[Floats, Trials]:
    """Return (n_contexts, n_blends) weights under the loss that all variants share."""
    prior, found = prior / prior.sum(), {}
    for context, own in _enough_rows(contexts).items() if len(values) > 1 else ():
        some = rows.take(own)
        scorer = judge(shared, values[:, own], lead.take(own), some)
        scorer = scorer.weighted(some.weight / some.weight.mean())
        found[context] = scorer, stack(scorer, prior, some.task, firmness)
    wanted = [NEW + 1 if context == UNLIKE else context for context in range(N_CONTEXTS)]
    weights = [found[_nearest(each, list(found))][1] if found else prior for each in wanted]
    return np.array(weights), list(found.values())


def _choose_lead(shared: Shared, stacked: dict[int, _Stacked], rows: Rows, contexts: Ints) -> int:
    """Return the variant whose own distribution gave the replayed targets the highest chance."""
    if len(stacked) == 1:
        return 0
    scores = np.array([_log_scores(shared, x, rows, contexts) for x in stacked.values()])
    weights = rows.weight / rows.weight.mean()
    if (is_new := contexts == NEW).any():
        n_tasks = len(np.unique(rows.task[is_new]))
        weights[is_new] *= min(_ROWS_A_NEW_TASK * n_tasks / is_new.sum(), 1.0)
    totals = np.maximum(scores - scores.max(axis=0), -_MOST_NATS) @ weights
    steps = np.array([_steps(shared, each.variant) for each in stacked.values()])
    totals -= steps * (_MARGIN + _MARGIN_A_ROW * rows.size)
    totals += _MARGIN / 2 * np.equal(list(stacked), shared.lead)
    return list(stacked)[int(totals.argmax())]


def _steps(shared: Shared, variant: Variant) -> int:
    """Count a variant's departures from the plainest. With an exposure, that has a log link."""
    is_unusual = shared.is_auto and isinstance(variant.family, LogLink) != shared.has_exposure
    return is_unusual + (variant.compression is not None)


def _log_scores(shared: Shared, stacked: _Stacked, rows: Rows, contexts: Ints) -> Floats:
    """Return the log chance of a small range around each target, the same range for any family."""
    family, weights = stacked.variant.family, stacked.weights[contexts]
    if not family.has_intervals:
        scorer = family.scorer(stacked.forecast.mean, rows)
        return -scorer.loss(mix(weights, scorer.values))
    belief, y, ones = mixture(weights, stacked.forecast), rows.target, np.ones(rows.size)
    wider = widening(shared, family, stacked.forecast, rows)
    half = np.minimum(np.abs(y) + y.std() / 10, y.std()) / 100
    half = np.where(np.mean(y == y.round()) >= WHOLE_SHARE, 0.5, half)
    floor = 0.0 if shared.is_floored or not family.is_symmetric else -np.inf

    def normal_scores(ends: Floats) -> Floats:
        scores = family.normal_scores(belief, rows._replace(target=np.maximum(ends, floor)), ones)
        return np.where(ends < floor, -np.inf, scores / wider)

    low, high = normal_scores(y - half), normal_scores(y + half)
    chances = np.where(low > 0, ndtr(-low) - ndtr(-high), ndtr(high) - ndtr(low))
    return np.asarray(np.log(np.maximum(chances, 1e-300)))


def _calibrated(
    shared: Shared, opinions: Opinions, rows: Rows, rng: np.random.Generator
) -> Calibration:
    weights = opinions.weights(shared)
    blend = Blend(shared, rows, opinions, weights)
    contexts, most = blend.contexts, np.full(2 * N_CONTEXTS, float(_CALIBRATION_ROWS))
    most[NEW::N_CONTEXTS] = min(_CALIBRATION_ROWS, _ROWS_A_NEW_TASK * len(np.unique(rows.task)))
    each = np.minimum(most / np.maximum(np.bincount(contexts, minlength=len(most)), 1), _WORTH)
    scores = blend.normal_scores(rng.random(rows.size))
    return shared.calibration.counted(scores, contexts, each[contexts])


def _enough_rows(contexts: Ints) -> dict[int, Ints]:
    """Return the rows of each ordinary context that has enough to weigh experts by."""
    each = {context: np.flatnonzero(contexts == context) for context in range(NEW, N_CONTEXTS)}
    return {context: own for context, own in each.items() if len(own) >= _LEAST_ROWS_A_CONTEXT}


def _nearest(context: int, found: list[int]) -> int:
    return min(found, key=lambda other: (abs(other - context), -other))


def _needed(
    parts: list[str], trials: Trials, kept: list[str], slack: float, first: Sequence[str] = ()
) -> list[str]:
    """Return experts or variants whose loss is within `slack` of all's, in every context.

    Those in `first` go together if they can, and then the others by weight, unless they are `kept`.
    """
    names = np.resize(parts, len(trials[0][1]))
    budgets = [(1 + slack) * _loss(scorer, weights) for scorer, weights in trials]
    alone = [scorer.loss(scorer.values).sum(axis=1) for scorer, _ in trials]

    def suffices(some: list[str]) -> bool:
        stay = np.isin(names, some)
        return all(
            own[stay].min() <= budget or _loss(scorer, weights * stay) <= budget
            for (scorer, weights), own, budget in zip(trials, alone, budgets, strict=True)
        )

    most = np.max([weights for _, weights in trials], axis=0)
    by_weight, awake = sorted(parts, key=lambda name: most[names == name].max()), parts
    for some in [first, *([name] for name in by_weight)]:
        fewer = [name for name in awake if name not in some or name in kept]
        if fewer != awake and suffices(fewer):
            awake = fewer
    return awake


def _never_resting(experts: list[str]) -> list[str]:
    """Return the first expert, which makes the sites, and another, as the weights' bound needs."""
    first, *others = experts
    return [first, *([name for name in others if not EXPERTS[name].may_rest] or others[:1])]


def _loss(scorer: Scorer, weights: Floats) -> float:
    if not weights.any():
        return np.inf
    return float(scorer.loss(weights @ scorer.values / weights.sum()).sum())

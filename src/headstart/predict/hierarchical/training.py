"""A whole refit of the shared part: each variant's priors, and then the weights and intervals."""

import math
from dataclasses import replace

import numpy as np

from headstart._utils.arrays import Ints
from headstart._utils.threads import one_blas_thread
from headstart.predict.families.classes import Classes
from headstart.predict.families.links import LogLink
from headstart.predict.hierarchical.contexts import NEW
from headstart.predict.hierarchical.experts import flexible_experts, linear_experts
from headstart.predict.hierarchical.outliers import outlying_tasks, set_aside
from headstart.predict.hierarchical.output import Response, Summaries
from headstart.predict.hierarchical.refit import Refit, RefitTasks, Refitted, choose_tasks
from headstart.predict.hierarchical.reservoir import LEAST_ROWS_A_TASK, in_turns
from headstart.predict.hierarchical.selection import (
    is_dear,
    leaders,
    may_rest,
    selected,
    worth_trying,
)
from headstart.predict.hierarchical.state import (
    LARGEST,
    NEGATIVES,
    ROWS,
    Shared,
    TaskStates,
    first_calibration,
)
from headstart.predict.hierarchical.validation import replay
from headstart.predict.hierarchical.variants import Variant, candidates
from headstart.predict.preprocessing.rows import Rows

_LEAST_ROWS = 12  # to replay
_TRIAL_ROWS = 4096  # enough to tell links and scales apart
_RETRIAL = 4  # times the rows, before a variant is fitted from nothing again
_ROWS_A_NEGATIVE, _ROWS_FOR_ONE = 200, 50  # in a target that is all but never negative
_LEAST_TASKS = 1000  # to fit priors to, where the sample holds fewer


def refitted(
    shared: Shared, tasks: TaskStates, n_threads: int, *, afresh: bool = False, n_unread: int = 0
) -> tuple[Shared, TaskStates]:
    """Return both parts after a refit. `afresh`, all summaries are made from the row sample.

    `n_unread` rows follow whose forecasts nobody reads, and then another refit. So what that one
    can still do is left to it.
    """
    with one_blas_thread():
        was_unsettled = isinstance(shared.family, Classes) and shared.family.needs_rows
        kept = tasks.sample.shuffled() if tasks.sample else None
        shared, tasks = _refitted(shared, tasks, kept, n_threads, afresh, n_unread)
        if kept and not n_unread and len(suspects := outlying_tasks(shared, kept)):
            mended = set_aside(shared, tasks, kept.take(slice(0)), suspects, n_threads)
            shared, tasks = mended[:2] if mended else (shared, tasks)
            if mended and tasks.sample and kept.size <= _TRIAL_ROWS:  # it may have swayed the fit
                shared = _with_all_due(replace(shared, calibration=first_calibration()))
                shared, tasks = _refitted(
                    shared, tasks, tasks.sample.shuffled(), n_threads, False, 0
                )
    if kept and kept.size and isinstance(shared.family, Classes):
        values = np.ma.masked_invalid(kept.values[:_TRIAL_ROWS])
        moments = np.ma.filled(np.ma.stack([values.mean(axis=0), values.std(axis=0)]), 0.0)
        shared = replace(shared, moments=moments)
    return shared, tasks if was_unsettled or _needs_rows(shared) else replace(tasks, sample=None)


def _refitted(
    shared: Shared,
    tasks: TaskStates,
    kept: Rows | None,
    n_threads: int,
    afresh: bool,
    n_unread: int,
) -> tuple[Shared, TaskStates]:
    schedule, tallies = shared.schedule, tasks.tallies.dense()
    n_rows, rng = schedule.n_rows, np.random.default_rng([shared.seed, schedule.n_rows])
    present = np.flatnonzero(tallies[:, ROWS])
    absent = present[:0] if tasks.sample is None else present[~tasks.sample.holds(present)]
    width, drawn_from = shared.encoder.n_features + 1, _mostly_sampled(present, absent, rng)
    chosen = choose_tasks(np.minimum(tallies[:, ROWS], width), width, drawn_from, rng)
    is_light = n_unread > 0 and may_rest(shared.experts) and is_dear(n_rows + n_unread, width)
    every = worth_trying(shared.experts, len(present), width)
    n_fitted = np.count_nonzero(chosen.is_fitted)
    refit = Refit(
        encoder=shared.encoder,
        experts=shared.experts,
        tasks=chosen,
        n_tasks=schedule.n_tasks,
        kept=kept,
        is_whole=kept is not None and kept.size == n_rows,
        absent=absent,
        is_new=afresh,
        is_routine=bool(2 * n_fitted < min(len(present), 2 * schedule.fitted_tasks)),
        effort=1.0 if is_light else max(math.log2(n_rows / max(schedule.fitted_rows, 1)), 1.0),
        rng=rng,
        n_threads=n_threads,
    )
    most_negatives = n_rows // _ROWS_A_NEGATIVE + (n_rows >= _ROWS_FOR_ONE)
    before, shared = (
        shared,
        replace(
            shared,
            schedule=schedule.refitted(),
            is_floored=bool(shared.is_auto and tallies[:, NEGATIVES].sum() <= most_negatives),
            largest=float(tallies[:, LARGEST].max()),
        ),
    )
    variants, fits = list(shared.variants), {}
    for k in shared.spans:
        if shared.is_auto and not shared.is_floored and isinstance(variants[k].family, LogLink):
            variants[k] = replace(variants[k].at_rest(), tried_rows=0)
    due = _due(shared, refit, variants)
    is_tried = not n_unread or _cannot_wait(shared, tasks, bool(due), is_light, n_unread)
    if not due or is_tried:
        shared = replace(shared, weighed_rows=n_rows)
    new = _enter(shared, refit, variants, due if is_tried else [])
    for k, variant in enumerate(variants):
        if variant.awake:
            is_new = afresh or k in new
            experts = leaders(before, k) if is_light and k in before.spans else every
            own = replace(refit, experts=experts, is_new=is_new)
            variants[k], fit = _fit(own, variant, None if is_new else tasks.summaries[k])
            if not k or (variants[0].family.loss_scale and variants[k].family.loss_scale):
                fits[k] = fit
            else:  # it cannot be scored
                variants[k] = variant.at_rest()

    calibration = shared.calibration.faded(schedule.fitted_rows / n_rows)
    old, lead = before.family, variants[shared.lead]
    if old.is_symmetric and old.loss_scale:
        calibration = calibration.for_more_noise(lead.family.loss_scale / old.loss_scale, NEW)
    shared = replace(shared, calibration=calibration)
    if not lead.awake:
        shared = replace(shared, lead=0, calibration=first_calibration())
    replayed = None
    if is_tried and n_rows >= _LEAST_ROWS and variants[0].family.loss_scale:
        replayed = replay(refit, list(fits.values()))
    if replayed is None:
        shared = shared.reweighted(variants, {})
    else:
        shared = selected(shared, variants, replayed, rng)

    variants, summaries = list(shared.variants), [list[Summaries]() for _ in shared.variants]
    for k in shared.spans:
        outputs, summaries[k] = map(
            list, zip(*(each.serving(variants[k].awake) for each in fits[k][1]), strict=True)
        )
        variants[k] = replace(variants[k], outputs=outputs)
    return replace(shared, variants=variants), replace(tasks, summaries=summaries)


def _fit(
    refit: Refit, variant: Variant, summaries: list[Summaries] | None
) -> tuple[Variant, tuple[Rows | None, list[Refitted]]]:
    """Refit each output of a variant, from nothing if it has no summaries.

    Classes that have had no row yet are alike, and share one refit.
    """
    view, family = refit.kept and variant.view(refit.kept), variant.family
    if summaries is None:
        family = family.started(view) if view else family
        variant = replace(variant, family=family).afresh(refit.encoder, refit.experts)
        summaries = [Summaries.start(output) for output in variant.outputs]
    refit = replace(refit, kept=view, is_routine=refit.is_routine and not refit.is_new)
    is_unseen = family.counts == 0 if isinstance(family, Classes) else np.zeros(family.n_outputs)
    fits, unseen = list[Refitted](), None
    for index, (output, past) in enumerate(zip(variant.outputs, summaries, strict=True)):
        if unseen is None or not is_unseen[index]:
            own = refit.apply(
                output, past, Response(family, index, variant.weight_unit, output.effects)
            )
            family, unseen = own.response.family, own if is_unseen[index] else unseen
        fits.append(unseen if unseen and is_unseen[index] else own)
    outputs = [each.output for each in fits]
    family = family.refitted([output.noise for output in outputs])
    return replace(variant, family=family, awake=refit.experts, outputs=outputs, factors=None), (
        view,
        fits,
    )


def _due(shared: Shared, refit: Refit, variants: list[Variant]) -> list[Variant]:
    """Return the variants to fit from nothing: the untried, and those tried on far fewer rows."""
    kept, n_rows = refit.kept, shared.schedule.n_rows
    if kept is None or len(refit.absent) or n_rows < _LEAST_ROWS or not np.ptp(kept.target):
        return []
    known, due = {variant.name: variant for variant in variants}, []
    for variant in candidates(variants[0], shared.encoder, kept, shared.is_floored):
        old = known.get(variant.name, variant)
        is_current = old.awake and (old.compression is None or not refit.is_whole)
        if not is_current and ((refit.is_new and old.awake) or n_rows >= _RETRIAL * old.tried_rows):
            due.append(replace(variant, tried_rows=n_rows))
    return due


def _cannot_wait(
    shared: Shared, tasks: TaskStates, any_due: bool, is_light: bool, n_unread: int
) -> bool:
    """Say whether to weigh the variants now, though a refit follows after `n_unread` more rows."""
    n_rows = shared.schedule.n_rows
    if is_light and len(shared.spans) > 1 and _TRIAL_ROWS <= n_rows < n_unread:
        return True  # a variant that has lost would double the cost of the rows to come
    # That refit might lack the rows to fit new ones from nothing.
    will_thin = tasks.sample is not None and n_rows + n_unread > tasks.sample.thin_at
    return any_due and will_thin and _RETRIAL * n_rows >= _TRIAL_ROWS


def _enter(shared: Shared, refit: Refit, variants: list[Variant], due: list[Variant]) -> set[int]:
    """Put the due variants among the others, awake if they show promise. Return their places."""
    promising = {variant.name for variant in due}
    if due and refit.kept is not None and refit.kept.size > 2 * _TRIAL_ROWS:
        others = [each for each in variants if each.awake and each.name not in promising]
        promising = _promising(shared, refit, refit.kept, [*others, *due])
    places = set()
    for variant in due:
        names = [each.name for each in variants]
        place = names.index(variant.name) if variant.name in names else len(names)
        is_awake = variant.name in promising
        variants[place : place + 1] = [
            replace(variant, awake=shared.experts) if is_awake else variant.at_rest()
        ]
        places.add(place)
    return places


def _promising(shared: Shared, refit: Refit, kept: Rows, variants: list[Variant]) -> set[str]:
    """Return the variants that earn a weight with two experts, on a few thousand rows."""
    rows = kept.take(in_turns(kept.task, LEAST_ROWS_A_TASK, _TRIAL_ROWS, refit.rng))
    experts = [*linear_experts(shared.experts)[:1], *flexible_experts(shared.experts)[:1]]
    ids = np.unique(rows.task)
    tasks = RefitTasks(ids, np.ones(len(ids), bool))
    small = replace(refit, experts=experts, tasks=tasks, kept=rows, is_whole=True, is_new=True)
    fitted, fits = zip(*(_fit(small, variant, None) for variant in variants), strict=True)
    trial = Shared.start(
        shared.encoder, experts, shared.variants[0].family, shared.seed, shared.has_exposure
    )
    trial = replace(shared, experts=experts, variants=trial.variants, weights=trial.weights, lead=0)
    replayed = replay(small, fits) if all(x.family.loss_scale for x in fitted) else None
    after = selected(trial, list(fitted), replayed, refit.rng).variants if replayed else []
    return {variant.name for variant in after if variant.awake}


def _with_all_due(shared: Shared) -> Shared:
    return replace(shared, variants=[replace(each, tried_rows=0) for each in shared.variants])


def _mostly_sampled(present: Ints, absent: Ints, rng: np.random.Generator) -> Ints:
    """Return the tasks with rows, which trees and replays need, and others if those are few."""
    if not len(absent):
        return present
    sampled = np.setdiff1d(present, absent, assume_unique=True)
    return np.append(sampled, rng.permutation(absent)[: max(_LEAST_TASKS - len(sampled), 0)])


def _needs_rows(shared: Shared) -> bool:
    """A pool of linear experts can do without them, once one variant has won on enough."""
    return bool(
        shared.weighed_rows < _TRIAL_ROWS
        or not shared.is_ready
        or len(shared.spans) > 1
        or shared.family.needs_rows
        or flexible_experts(shared.experts)
        or shared.encoder.pooled
        or shared.encoder.outside
    )

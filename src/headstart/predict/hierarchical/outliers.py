"""Set aside a lone wild target, such as a slip of the decimal point, before it spoils its task.

A target is a slip if it is grossly off, and wild under every awake variant given all of its task's
other rows. So a task that is unlike the rest, a tail that some link explains, or a sudden fall in a
smooth curve is learned as it is. Slips are rare: where they would be many, the data has changed,
and none is set aside.
"""

from dataclasses import replace

import numpy as np

from headstart._utils.arrays import Bools, Floats, Ints
from headstart._utils.buffers import group_rows
from headstart.predict.families.positive import Positive
from headstart.predict.hierarchical.contexts import UNLIKE
from headstart.predict.hierarchical.opinions import WILD, Opinions, consult
from headstart.predict.hierarchical.predictive import Blend
from headstart.predict.hierarchical.state import SLIPS, Shared, TaskStates
from headstart.predict.hierarchical.variants import NO_SAY
from headstart.predict.preprocessing.rows import Rows

_LEAST_ROWS = 24  # that the variants were weighed on, to know what is wild
_ROWS_A_SLIP, _TASKS_ROWS_A_SLIP = 200, 50  # after the first, in all tasks and in one
_GROSS_ERROR, _GROSS_RATIO = 2.5, 3.0  # in s.d. of all targets, or times what was expected
_FIRST_ROWS = 3  # of a task: while it has so few, it may look odd for one of them
_APART = 3.0  # in s.d. of its task's other targets and a usual task's together, to be looked at
_MOST_EXAMINED = 32  # tasks at a refit


def surprised_tasks(shared: Shared, rows: Rows, opinions: Opinions, scores: Floats) -> Ints:
    """Return the tasks whose rows had such normal scores, as they came, that one may be a slip."""
    is_odd = np.abs(scores) > WILD
    if not opinions.contexts.all():
        is_odd |= (opinions.contexts == UNLIKE) & (opinions.standing.rows_seen < _FIRST_ROWS)
    if shared.is_floored:
        is_odd |= (rows.target < 0) & ~opinions.standing.is_signed
    return np.unique(rows.task[is_odd]) if is_odd.any() and _room(shared) else rows.task[:0]


def outlying_tasks(shared: Shared, kept: Rows) -> Ints:
    """Return the tasks of grouped rows in which one target stands farthest from the others."""
    if not _room(shared):
        return kept.task[:0]
    runs, rates = group_rows(kept.task), kept.target / kept.exposure
    firsts, sizes = runs.starts[:-1], np.diff(runs.starts)
    apart = rates - (np.add.reduceat(rates, firsts) / sizes)[runs.owners]
    apart /= np.abs(apart).max() or 1.0
    farthest = np.maximum.reduceat(apart**2, firsts) * sizes / np.maximum(sizes - 1, 1)
    others = np.maximum(np.add.reduceat(apart**2, firsts) - farthest, 0) / np.maximum(sizes - 2, 1)
    ratios = farthest / (others + np.median(others) + 1e-300)
    worst = np.argsort(-ratios)[:_MOST_EXAMINED]
    return np.sort(runs.tasks[worst[ratios[worst] > _APART**2]])


def set_aside(
    shared: Shared, tasks: TaskStates, rows: Rows, suspects: Ints, n_threads: int
) -> tuple[Shared, TaskStates, Rows] | None:
    """Look for a slip in each suspect task, which is about to learn any of `rows` that are its own.

    Its earlier rows are looked at too, if the sample has them all. Returns the states and the rows
    in which each slip has its prediction for a target and no say, or None if there is none.
    """
    places, earlier = _earlier_rows(tasks, suspects, rows)
    fresh = np.flatnonzero(np.isin(rows.task, suspects))
    examined = Rows.joined([earlier, rows.take(fresh)._replace(time=None)])
    if not examined.size:
        return None
    blank = _cleared(tasks, np.unique(earlier.task))
    slips, predictions = _find_slips(shared, blank, examined, n_threads)
    tallies = tasks.tallies.get(examined.task[slips])
    n_rows = (
        blank.rows_seen(examined.task[slips]) + np.bincount(examined.task)[examined.task[slips]]
    )
    is_rare = tallies[:, SLIPS] <= n_rows // _TASKS_ROWS_A_SLIP
    if not 0 < is_rare.sum() <= _room(shared, rows.size):
        return None
    slips, owners = slips[is_rare], examined.task[slips[is_rare]]
    examined.target[slips], examined.weight[slips] = (
        predictions[is_rare],
        NO_SAY * examined.weight[slips],
    )
    target, weight = rows.target.copy(), rows.weight.copy()
    target[fresh], weight[fresh] = examined.target[earlier.size :], examined.weight[earlier.size :]

    counted = tallies[is_rare, SLIPS] + 1
    if len(again := examined.task[slips[slips < earlier.size]]):
        own = np.flatnonzero(np.isin(earlier.task, again))
        tasks = _relearned(shared, tasks, places[own], examined.take(own), n_threads)
    after = tasks.tallies.get(owners)
    after[:, SLIPS] = counted
    tasks = replace(tasks, tallies=tasks.tallies.updated(owners, after))
    shared = replace(shared, slips=shared.slips + len(slips))
    return shared, tasks, rows._replace(target=target, weight=weight)


def _room(shared: Shared, n_coming: int = 0) -> int:
    """Return how many more targets may be set aside."""
    if not shared.is_auto or shared.weighed_rows < _LEAST_ROWS:
        return 0
    n_rows = shared.schedule.n_rows + shared.forgotten_rows + n_coming
    return max(1 + n_rows // _ROWS_A_SLIP - shared.slips, 0)


def _earlier_rows(tasks: TaskStates, suspects: Ints, like: Rows) -> tuple[Ints, Rows]:
    """Return the places and the rows of the suspects whose every row is in the sample."""
    if tasks.sample is None:
        return suspects[:0], like.take(slice(0))._replace(time=None)
    places = tasks.sample.places_of(suspects)
    rows = tasks.sample.take(places)
    is_whole = np.bincount(rows.task)[rows.task] == tasks.rows_seen(rows.task)
    return places[is_whole], rows.take(is_whole)


def _cleared(tasks: TaskStates, gone: Ints) -> TaskStates:
    """Return the states in which these tasks have had no rows, at no cost for the others."""
    summaries = [[each.emptied(gone) for each in own] for own in tasks.summaries]
    tallies = tasks.tallies.updated(gone, 0 * tasks.tallies.get(gone))
    return replace(tasks, tallies=tallies, summaries=summaries)


def _find_slips(
    shared: Shared, tasks: TaskStates, rows: Rows, n_threads: int
) -> tuple[Ints, Floats]:
    """Return the rows that are slips, by ascending task, and what the others predict for them."""
    errors = rows.target - _blend(shared, tasks, rows, n_threads, in_turn=False).mean
    runs = group_rows(rows.task)
    apart = np.empty(rows.size)
    for own in np.split(runs.order, runs.starts[1:-1]):  # what was expected counts as one more row
        apart[own] = np.abs(errors[own] - np.median(np.append(errors[own], 0)))
    order, lasts = np.lexsort((apart, rows.task)), runs.starts[1:] - 1
    blend = _blend(shared, tasks, rows.take(order), n_threads, in_turn=True)
    is_last = np.isin(np.arange(rows.size), lasts)
    targets, is_wild = rows.target[order[lasts]], blend.opinions.standing.rows_seen[lasts] > 0
    expected, spread = blend.mean[lasts], shared.variants[0].outputs[0].linear.units.scale
    smaller, larger = np.sort(np.abs([targets, expected]), axis=0)
    is_far = np.abs(targets - expected) > _GROSS_ERROR * spread * rows.exposure[order[lasts]]
    is_wild &= is_far | (larger > _GROSS_RATIO * smaller)
    for variant in shared.spans:
        is_wild &= _is_wild(blend, variant, is_last, targets)
    return order[lasts[is_wild]], expected[is_wild]


def _is_wild(blend: Blend, variant: int, own: Bools, targets: Floats) -> Bools:
    distribution = blend.distribution(variant, own)
    family, belief, rows = distribution.family, distribution.belief, distribution.rows
    if family.is_symmetric:
        scores = family.normal_scores(belief, rows, targets)
        return np.asarray(np.abs(scores) > WILD * distribution.widening)
    if isinstance(family, Positive) and family.zero_share * _ROWS_A_SLIP < 1:
        family = replace(family, zero_share=0.0, zero_rate=np.inf)  # or a lone 0 explains itself
    rows = rows._replace(target=np.abs(targets))
    scores = family.normal_scores(belief, rows, np.full(len(targets), 0.5))
    return np.asarray((np.abs(scores) > WILD) | (targets < 0))


def _blend(shared: Shared, tasks: TaskStates, rows: Rows, n_threads: int, in_turn: bool) -> Blend:
    opinions = consult(shared, tasks, rows, n_threads, in_turn=in_turn).opinions
    weights = opinions.weights(shared)
    return Blend(shared, rows, opinions, weights)


def _relearned(
    shared: Shared, tasks: TaskStates, places: Ints, rows: Rows, n_threads: int
) -> TaskStates:
    """Return the states in which some tasks have had these rows, at `places` in the sample."""
    assert tasks.sample is not None
    blank, n_known = _cleared(tasks, np.unique(rows.task)), shared.encoder.n_features
    after = consult(shared, blank, rows, n_threads, in_turn=True, n_known=n_known)
    tallies = blank.tallies.updated(after.runs.tasks, after.tallies)
    sample = tasks.sample.corrected(places, rows)
    return replace(tasks, tallies=tallies, summaries=after.summaries, sample=sample)

"""Choose the tasks and the units that a refit works with, so that no task can spoil the rest."""

from dataclasses import dataclass

import numpy as np

from headstart._utils.arrays import Bools, Floats, Ints
from headstart.predict.hierarchical.statistics import Moments, TaskStatistics
from headstart.predict.preprocessing.scaler import Scaling

# Each limit is a multiple of the upper quartile over tasks. Normal data never comes near one.
_FARTHEST_FEATURE = 300.0  # loose, since features such as populations have long tails
_FARTHEST_TARGET = 30.0
_NOISIEST = 4.0
_MOST_LEVERAGE = 4.0

_LEAST_REACH = 12.0  # in s.d.: a line is followed this far, or as far as it has been seen
_REACH_OF_A_TASK = 6.0  # in the task's own s.d., from its mean
_ROUNDING = 1e-14  # of a column's size: less spread than this is not variation
_LEAST_WITHIN = 1e-10  # of a column's variance, for it to vary within tasks
_LEAST_MISFIT = 1e-3  # of the target's s.d.: where the rest fit exactly, this is not odd


@dataclass(frozen=True)
class Screen:
    """What a refit takes from a first look at the tasks.

    Attributes
    ----------
    trust : (n_tasks,)
        The factor on a task's rows: 0 if it lies far from all others, and under 1 if it is far
        noisier than they are.
    varies : (n_features,)
        Whether a feature varies within some task, and so can have a slope for each.
    """

    trust: Floats
    scaling: Scaling
    varies: Bools


def screen(statistics: TaskStatistics, tasks: Ints, gaps: Ints) -> Screen:
    """Screen tasks by their moments, and then by how far they lie from a line through the rest.

    One odd cell can drag a line until its own task seems to fit. So that line gives little say to
    tasks whose features stand out, and such a task is trusted only if it agrees with it.
    """
    moments = statistics.moments(tasks, gaps)
    first = screen_moments(moments, gaps)
    numbers = np.flatnonzero(gaps[:-1] >= 0)
    rows, starts, counts = statistics.read(tasks, first.scaling)
    owners = np.repeat(np.arange(len(tasks)), np.diff(starts))
    means = np.where(moments.weight > 0, moments.mean - first.scaling.centre, 0)
    means *= first.scaling.factor
    within = rows - rows[:, :1] * _plain_means(rows, owners, len(tasks))[owners]

    spreads = np.sqrt(moments.variance[:, numbers])
    modest = _discount(spreads, _MOST_LEVERAGE).min(axis=1, initial=1.0)
    errors = _errors(within, (first.trust * modest)[owners])
    misfit = np.sqrt(np.bincount(owners, errors**2, len(tasks)) / np.maximum(counts - 1, 1))
    agrees = _discount(misfit[:, None], _NOISIEST, _LEAST_MISFIT)[:, 0]
    # With a fixed noise a rare event is a large error, and no sign of a fault.
    trust = np.where((modest < 1) | (gaps[-1] >= 0), agrees, 1.0)

    # Where all tasks have the same features, a rare event's weight alone moves its task's mean.
    least = _quantile(spreads, spreads > 0, 0.75) / 2
    modest = _discount(np.abs(_offsets(moments)[1][:, numbers]), 2 * _MOST_LEVERAGE, least)
    modest = modest.min(axis=1, initial=1.0)
    if modest.min() < 1:
        misfit = np.abs(_errors(means, first.trust * modest))
        agrees = _discount(misfit[:, None], _NOISIEST, _LEAST_MISFIT)[:, 0]
        trust = np.minimum(trust, np.where(modest < 1, agrees, 1.0))
    return first if trust.min() == 1 else screen_moments(moments, gaps, trust)


def screen_moments(moments: Moments, gaps: Ints, most_trust: Floats | float = 1.0) -> Screen:
    """Screen tasks by their moments alone. `gaps` is as in `Scaling`."""
    weight, _, variance = moments
    is_number = gaps >= 0
    middle, offset = _offsets(moments)
    distance = np.sqrt(offset**2 + variance)
    limits = np.append(np.full(len(gaps) - 1, _FARTHEST_FEATURE), _FARTHEST_TARGET)
    far = (distance > limits * _quantile(distance, distance > 0, 0.75)) & is_number
    usual = ~far.any(axis=1)
    trust = usual.astype(float) if usual.any() else np.ones(len(usual))
    if is_number[-1]:
        trust *= _discount(np.sqrt(variance[:, -1:]), _NOISIEST)[:, 0]
    trust = np.minimum(trust, most_trust)

    share = weight * trust[:, None] ** 2
    share /= np.maximum(share.sum(axis=0), 1e-300)
    shift = np.sum(share * offset, axis=0)
    scale = np.sqrt(np.sum(share * ((offset - shift) ** 2 + variance), axis=0))
    scale[scale <= _ROUNDING * np.abs(middle)] = 0.0
    scale[~is_number] = 1.0
    centre = np.where(is_number, middle + shift, 0)
    centre[-1] = middle[-1] + shift[-1]  # a target of fixed scale is still centred
    factor = np.divide(1, scale, out=np.zeros_like(scale), where=scale > 0)

    own = np.minimum(np.sqrt(weight), _REACH_OF_A_TASK) * np.sqrt(variance)
    seen = np.max((np.abs(offset - shift) + own)[trust == trust.max()], axis=0) * factor
    reach = np.where(is_number, np.maximum(seen, _LEAST_REACH), np.inf)
    reach[-1] = np.inf
    within = np.sum(share * variance, axis=0) * factor**2
    return Screen(trust, Scaling(centre, scale, gaps, reach), within[:-1] > _LEAST_WITHIN)


def _offsets(moments: Moments) -> tuple[Floats, Floats]:
    """Return the median task's means, and each task's distance from them."""
    middle = _quantile(moments.mean, moments.weight > 0, 0.5)
    return middle, np.where(moments.weight > 0, moments.mean - middle, 0.0)


def _plain_means(rows: Floats, owners: Ints, n_tasks: int) -> Floats:
    """Return each task's mean row, from summary rows whose first column is the intercept."""
    sums = np.zeros((n_tasks, rows.shape[1]))
    firsts = np.flatnonzero(np.diff(owners, prepend=-1))
    sums[owners[firsts]] = np.add.reduceat(rows * rows[:, :1], firsts)
    return np.asarray(sums / np.maximum(sums[:, :1], 1e-300))


def _errors(rows: Floats, weights: Floats) -> Floats:
    """Return the errors of a ridge fit to rows [x y], in which each is multiplied by its weight."""
    weighted = rows * weights[:, None]
    products = weighted.T @ weighted
    gram = products[:-1, :-1]
    ridge = np.diag(0.01 * gram.diagonal() * len(gram) / max(len(rows), 1) + 1e-6)
    return np.asarray(rows[:, -1] - rows[:, :-1] @ np.linalg.solve(gram + ridge, products[:-1, -1]))


def _discount(sizes: Floats, limit: float, least: Floats | float = 0.0) -> Floats:
    """Return 1, or (most / size)^2 for a size past `limit` times its column's upper quartile."""
    most = limit * np.maximum(_quantile(sizes, sizes > 0, 0.75), least)
    return np.divide(most, sizes, out=np.ones_like(sizes), where=sizes > most) ** 2


def _quantile(values: Floats, counted: Bools, level: float) -> Floats:
    """Return each column's quantile over its counted entries, rounding down; 0 if it has none."""
    ordered = np.sort(np.where(counted, values, np.inf), axis=0)
    n_counted = counted.sum(axis=0)
    chosen = ordered[(level * (n_counted - 1)).astype(int), np.arange(values.shape[1])]
    return np.where(n_counted > 0, chosen, 0.0)

"""The few directions through which the experts read the wide columns.

There are four kinds, in this order: single columns that matter far more than the rest, the axes
along which the rows vary most, the shared ridge fit, and ridge fits to the ways in which tasks
depart from that fit.
"""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
from scipy.special import ndtri

from headstart._utils.arrays import Floats, Ints
from headstart._utils.buffers import group_rows
from headstart.predict.families.base import Family
from headstart.predict.families.classes import Classes
from headstart.predict.families.count import Count
from headstart.predict.families.gaussian import Robust
from headstart.predict.families.links import LogLink
from headstart.predict.hierarchical.reduction.matrices import (
    Matrix,
    Spread,
    dense,
    project,
    standardised,
    tamed,
)
from headstart.predict.hierarchical.reduction.ridge import Precision, Ridge, RidgeFit
from headstart.predict.preprocessing.rows import Rows

_TAIL = 0.005  # past these quantiles, a target may be a typo
_SMALL = 0.1  # the quantile of the amounts above 0, half of which stands in for a 0

_MOST_SINGLE = 24  # columns; more that matter are a job for the ridge
_ROWS_A_SINGLE = 16  # so that a slope without a penalty is well known
_FALSE_ALARMS = 0.01  # columns that stand out by chance, at one fit
_MOST_FITS = 4  # each takes out the columns that hid the next ones
_N_AXES = 6  # for the trees to split on; each costs every task a slope
_LOW_RANK = 24  # columns that span no more than this are kept whole
_UNLIKE_SCALES = 2.0  # between the deciles, for a common scale to be worth a second fit
_RATIOS = 1e-3, 1e3  # of the levels' variance to the noise's
_WORTH_A_FIT = 3.0  # a change in how much tasks' means count
_ROBUST_STEPS, _HUBER = 2, 2.0  # errors are cut to this many times their median: 1.35 s.d.
_MOST_DEPARTURES = 6
_TASKS_COMPARED = 512  # the largest ones
_SHUFFLES, _MARGIN = 3, 1.08  # a departure must beat the best of these by this factor


class WorkingTargets(NamedTuple):
    """(n_rows, n_targets) targets for least squares, and weights whose mean is 1."""

    targets: Floats
    weight: Floats
    has_wild_errors: bool = False


def working_targets(family: Family, rows: Rows) -> WorkingTargets:
    """Return the targets that a ridge can be fitted to.

    Only a fit's direction matters, since the experts fit its length under the true likelihood.
    """
    if isinstance(family, Classes):
        each = [family.observe(rows, k).target for k in range(family.n_outputs)]
        return WorkingTargets(np.column_stack(each), rows.weight / rows.weight.mean())
    target, weight, _ = family.observe(rows, 0)
    if isinstance(family, LogLink) and target.any():
        rate = target / rows.exposure
        small = np.quantile(rate[rate > 0], _SMALL) / 2 if not target.all() else 0.0
        if isinstance(family, Count):  # a count that is expected to be small says little
            expected = rows.exposure * target.sum() / rows.exposure.sum()
            weight = weight * expected / (1 + expected)
        target = np.log(rate + small)
    low, high = np.quantile(target, [_TAIL, 1 - _TAIL], method="nearest")
    if low < high:
        target = np.clip(target, low - (high - low) / 2, high + (high - low) / 2)
    target = target - np.median(target)
    targets = target[:, None] / (np.abs(target).max() or 1.0)
    return WorkingTargets(targets, weight / weight.mean(), isinstance(family, Robust))


@dataclass(frozen=True)
class Directions:
    """A row's features are (x - centre) @ weights, plus its task's shifts.

    Attributes
    ----------
    weights : (n_columns, n_directions)
    singles : (n_singles,)
        The columns that the first features copy. Such a feature is missing where its column is.
    shifts : (n_tasks, n_directions)
        They take out of a task's features what its own mean target put into the weights.
    doubts : (n_columns, n_directions)
        The posterior s.d. of the weights that are fits.
    """

    centre: Floats
    weights: Floats
    singles: Ints
    shifts: Floats
    doubts: Floats

    @classmethod
    def none(cls, n_columns: int) -> Self:
        nothing = np.zeros((n_columns, 0))
        return cls(np.zeros(n_columns), nothing, np.zeros(0, np.int64), nothing[:0], nothing)

    @classmethod
    def fit(
        cls,
        matrix: Matrix,
        others: Floats,
        tasks: Ints,
        working: WorkingTargets,
        rng: np.random.Generator,
    ) -> tuple[Self, Floats]:
        """Fit to rows grouped by task, allowing for the effects of their `others` features.

        Also return those rows' features, each as it would be had its own target been unknown.
        """
        runs, (clean, spread) = group_rows(tasks), tamed(matrix)
        weight = working.weight
        targets = working.targets - np.average(working.targets, axis=0, weights=weight)
        given = Precision(runs, weight, 0.0, _free_columns(others, targets))
        ridge, fit, factor, singles = _shared_fit(clean, spread, given, targets)
        for _ in range(_ROBUST_STEPS if working.has_wild_errors else 0):
            errors = ridge.held_out(fit, 0).errors
            limit = _HUBER * np.median(np.abs(errors))
            fit = ridge.fit(fit.targets - errors + np.clip(errors, -limit, limit))
        rank = len(ridge.values)
        is_low_rank = rank <= min(_LOW_RANK, len(tasks) // 4)
        n_axes = rank if is_low_rank else min(_N_AXES, rank // 4)
        fits, held = [], []
        if rank > n_axes:
            fits, held = [fit], [ridge.held_out(fit, n_axes)]
            if (departures := _departures(ridge, held[0].errors, n_axes, rng)).size:
                fits.append(ridge.fit(departures))
                held.append(ridge.held_out(fits[1], n_axes))

        picked = np.zeros((len(factor), len(singles)))
        picked[singles, np.arange(len(singles))] = 1.0
        plain, rest = np.hstack([picked, ridge.axes[:, :n_axes]]), ridge.axes[:, n_axes:]
        weights = np.hstack([plain, *(rest @ each.slopes[n_axes:] for each in fits)])
        variances = [
            np.outer(rest**2 @ (1 / (ridge.values + f.penalty))[n_axes:], f.noise) for f in fits
        ]
        doubts = np.sqrt(np.hstack([np.zeros_like(plain), *variances]))
        shifts = np.zeros((int(tasks.max()) + 1, weights.shape[1]))
        moved = np.zeros((len(tasks), weights.shape[1]))
        if fits:
            shifts[runs.tasks, plain.shape[1] :] = np.hstack([each.tasks for each in held])
            moved[:, plain.shape[1] :] = np.hstack([each.rows for each in held])
        found = cls(
            spread.centre, weights * factor[:, None], singles, shifts, doubts * factor[:, None]
        )
        return found, found.apply(matrix, tasks) + moved

    @property
    def size(self) -> int:
        return int(self.weights.shape[1])

    def apply(self, matrix: Matrix, tasks: Ints) -> Floats:
        """Return the rows' (n_rows, n_directions) features."""
        features = project(matrix, self.centre, self.weights) + self.shifts_of(tasks)
        if len(self.singles):
            features[:, : len(self.singles)] += 0 * dense(matrix[:, self.singles])
        return features

    def shifts_of(self, tasks: Ints) -> Floats:
        shifts, known = np.zeros((len(tasks), self.size)), (tasks >= 0) & (tasks < len(self.shifts))
        shifts[known] = self.shifts[tasks[known]]
        return shifts


def _free_columns(others: Floats, targets: Floats) -> Floats:
    """Return a constant, and the strongest other features: as many as the rows can bear."""
    clean, spread = tamed(others)
    columns = (clean - spread.centre)[:, spread.scale > 0]
    columns /= np.linalg.norm(columns, axis=0)
    order = np.argsort(-np.linalg.norm(columns.T @ targets, axis=1), kind="stable")
    chosen = columns[:, order[: len(targets) // _ROWS_A_SINGLE]]
    return np.column_stack([np.ones(len(targets)), chosen])


def _shared_fit(
    matrix: Matrix, spread: Spread, given: Precision, targets: Floats
) -> tuple[Ridge, RidgeFit, Floats, Ints]:
    """Return the ridge and its fit, the factor on each column, and the columns that stand out."""
    precision = replace(given, ratio=_level_ratio(given, targets))
    tried = []
    for factor in _factors(spread.scale):
        ridge = Ridge.of(*standardised(matrix, spread.centre, factor), precision)
        tried.append((ridge, ridge.fit(targets), factor))
    ridge, fit, factor = max(tried, key=lambda each: each[1].log_evidence)

    singles, room = np.zeros(0, np.int64), min(_MOST_SINGLE, len(targets) // _ROWS_A_SINGLE)
    threshold = -ndtri(_FALSE_ALARMS / (2 * len(factor) * targets.shape[1]))
    for _ in range(_MOST_FITS - 1):
        surprises = ridge.surprises(fit)
        surprises[singles] = 0.0
        new = np.argsort(-surprises)[: room - len(singles)]
        new = new[surprises[new] > threshold]
        ratio = _next_ratio(ridge, fit)
        if not len(new) and ratio == precision.ratio:
            break
        singles = np.append(singles, new)
        columns = dense(ridge.x[:, singles]) - ridge.centre[singles]
        precision = replace(given, ratio=ratio, free=np.hstack([given.free, columns]))
        ridge = Ridge.of(ridge.x, ridge.centre, precision)
        fit = ridge.fit(targets)
    return ridge, fit, factor, singles


def _factors(scale: Floats) -> list[Floats]:
    """Return each column in its own units and, where that differs, all in common ones."""
    varies = scale > 0
    factors = [np.divide(1, scale, out=np.zeros_like(scale), where=varies)]
    if varies.any():
        low, high = np.quantile(scale[varies], [0.1, 0.9])
        if high > _UNLIKE_SCALES * low:
            factors.append(varies / high)
    return factors


def _level_ratio(precision: Precision, values: Floats) -> float:
    """Return the variance of tasks' levels over the noise's, by the analysis of variance."""
    n_rows, n_tasks, weight = len(values), len(precision.totals), precision.weight[:, None]
    if not 1 < n_tasks < n_rows:
        return _RATIOS[0]
    means = precision.means(values)
    within = np.sum(weight * (values - means) ** 2) / (n_rows - n_tasks)
    between = np.sum(weight * (means - np.average(values, 0, precision.weight)) ** 2)
    total = precision.totals.sum()
    excess = (between - (n_tasks - 1) * within) / (total - np.sum(precision.totals**2) / total)
    return float(np.clip(excess / max(within, 1e-12 * between, 1e-300), *_RATIOS))


def _next_ratio(ridge: Ridge, fit: RidgeFit) -> float:
    """Return a better ratio where tasks' means carry much of the fit, and else the present one.

    It takes one of MacKay's steps, on the tasks' mean errors.
    """
    m = ridge.precision
    if not 1 < len(m.totals) < len(m.weight):
        return m.ratio
    errors = m.members @ m.times(fit.targets - ridge.x @ (ridge.axes @ fit.slopes))
    kept = m.of_means / m.totals
    means = dense(m.sums(ridge.x) @ ridge.axes) - np.outer(m.totals, ridge.centre @ ridge.axes)
    taken = kept**2 * (means**2 @ (1 / (ridge.values + fit.penalty)))
    expected = np.maximum(m.of_means - taken, 1e-12).sum()
    step = np.mean(np.sum(errors**2, axis=0) / fit.noise) / expected
    size = m.totals.mean()
    ratio = float(np.clip(((1 + m.ratio * size) * step - 1) / size, *_RATIOS))
    leverage = np.sum(taken / m.of_means)
    share = leverage / max(np.sum(ridge.values / (ridge.values + fit.penalty)), 1e-300)
    return ratio if max(step, 1 / max(step, 1e-9)) > _WORTH_A_FIT and share > 0.05 else m.ratio


def _departures(ridge: Ridge, errors: Floats, first_axis: int, rng: np.random.Generator) -> Floats:
    """Return (n_rows, k) targets whose fits are the directions in which tasks' slopes differ.

    A task's gradient says which way its slopes would move. Directions that many gradients share
    count if they are stronger than any that errors give when shuffled in their task.
    """
    m = ridge.precision
    sizes = np.diff(m.runs.starts)
    tasks = np.argsort(-sizes, kind="stable")[: min(_TASKS_COMPARED, np.count_nonzero(sizes > 1))]
    if errors.shape[1] > 1 or len(tasks) < 2:
        return errors[:, :0]
    errors = errors - m.means(errors)
    values = ridge.values[first_axis:]
    axes = ridge.axes[:, first_axis:] / np.sqrt(values + values.mean())
    lengths = np.sqrt(m.members @ (m.weight[:, None] * errors) ** 2)[tasks] + 1e-300
    chosen = m.members[tasks]

    def products(each: Floats) -> Floats:
        pulls = (each - m.means(each))[:, 0] * m.weight
        gradients = (chosen * pulls).tocsr() @ ridge.x @ axes / lengths
        return np.asarray(gradients @ gradients.T)

    orders = (np.argsort(m.runs.owners + rng.random(len(errors))) for _ in range(_SHUFFLES))
    chance = max(np.linalg.eigvalsh(products(errors[order]))[-1] for order in orders)
    strengths, loadings = np.linalg.eigh(products(errors))
    found = np.flatnonzero(strengths > _MARGIN * chance)[::-1][:_MOST_DEPARTURES]
    by_task = np.zeros((len(sizes), len(found)))
    by_task[tasks] = loadings[:, found] * math.sqrt(len(tasks))
    return np.asarray(errors * by_task[m.runs.owners])

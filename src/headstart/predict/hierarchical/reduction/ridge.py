"""Ridge regression beside a random level for each task, with scores that did not see their rows.

With M the precision of the rows once levels and free columns are integrated out, the slopes are
(X'MX + penalty)^-1 X'My. One eigendecomposition of X'MX serves every penalty and every target.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from scipy.linalg import orth
from scipy.sparse import csr_array, diags_array

from headstart._utils.arrays import Floats
from headstart._utils.buffers import TaskRuns
from headstart.predict.hierarchical.reduction.matrices import Matrix, dense

_LEAST_EIGENVALUE = 1e-10  # of the largest: the rest is rounding
_PENALTIES = np.geomspace(1e-6, 1e4, 41)  # in mean eigenvalues, a factor of 1.8 apart
# Slopes along an axis have a prior variance in proportion to its eigenvalue to one of these powers.
_TILTS = (0.0, 0.5, 1.0)
_VALUES_AT_A_TIME = 2**22  # 32 MB
_LEAST_FREEDOM = 1e-9  # of a row or a task: with less, nothing else says anything of it


@dataclass(frozen=True)
class Precision:
    """M = R'R for rows grouped by task, whose noise has the precision `weight`.

    Attributes
    ----------
    ratio : float
        The variance of tasks' levels, over the noise's.
    free : (n_rows, n_free)
        Columns whose slopes have no penalty.
    """

    runs: TaskRuns
    weight: Floats
    ratio: float
    free: Floats

    @cached_property
    def members(self) -> Matrix:
        """(n_tasks, n_rows), with a 1 where the task owns the row."""
        n_rows = len(self.weight)
        return csr_array((np.ones(n_rows), np.arange(n_rows), self.runs.starts))

    @cached_property
    def totals(self) -> Floats:
        return np.asarray(self.members @ self.weight)

    @cached_property
    def pull(self) -> Floats:
        """M takes from a row its weight times this much of its task's weighted sum."""
        return self.ratio / (1 + self.ratio * self.totals)

    @cached_property
    def of_means(self) -> Floats:
        """The precision of each task's mean."""
        return self.totals / (1 + self.ratio * self.totals)

    @cached_property
    def spent(self) -> Floats:
        """(n_rows, n_free) columns B, where the free columns take B B' from M."""
        return self._shrunk(self._free_axes, self._shares) * np.sqrt(self.weight)[:, None]

    @cached_property
    def _shares(self) -> Floats:
        return 1 - 1 / np.sqrt(1 + self.ratio * self.totals)

    @cached_property
    def _free_axes(self) -> Floats:
        return np.asarray(orth(self._whitened(self.free)))

    def sums(self, values: Matrix) -> Matrix:
        """Return each task's weighted sum of rows."""
        return (self.members * self.weight).tocsr() @ values

    def means(self, values: Floats) -> Floats:
        """Return, for each row, its task's weighted mean."""
        return np.asarray((self.sums(values) / self.totals[:, None])[self.runs.owners])

    def root(self, values: Floats) -> Floats:
        """Return R values."""
        whitened = self._whitened(values)
        return np.asarray(whitened - self._free_axes @ (self._free_axes.T @ whitened))

    def times(self, values: Floats) -> Floats:
        """Return M values."""
        levels = (self.sums(values) * self.pull[:, None])[self.runs.owners]
        free = self.spent @ (self.spent.T @ values)
        return np.asarray((values - levels) * self.weight[:, None] - free)

    def gram(self, x: Matrix) -> Floats:
        """Return X'MX, without ever making a sparse X dense."""
        rows = x if np.all(self.weight == 1) else diags_array(np.sqrt(self.weight)) @ x
        levels, free = diags_array(np.sqrt(self.pull)) @ self.sums(x), x.T @ self.spent
        return np.asarray(dense(rows.T @ rows) - dense(levels.T @ levels) - free @ free.T)

    def _whitened(self, values: Floats) -> Floats:
        return self._shrunk(values * np.sqrt(self.weight)[:, None], self._shares)

    def _shrunk(self, values: Floats, shares: Floats) -> Floats:
        roots = np.sqrt(self.weight)[:, None]
        along = self.members @ (values * roots) * (shares / self.totals)[:, None]
        return np.asarray(values - roots * along[self.runs.owners])


class RidgeFit(NamedTuple):
    """A fit to (n_rows, n_targets) targets.

    Attributes
    ----------
    penalty : (n_axes,)
    slopes : (n_axes, n_targets)
    noise : (n_targets,)
    log_evidence : float
    """

    targets: Floats
    penalty: Floats
    slopes: Floats
    noise: Floats
    log_evidence: float


class HeldOut(NamedTuple):
    """What takes a fit's own data out of its scores, for each target.

    Attributes
    ----------
    rows : (n_rows, n_targets)
        Added to a row's score, it leaves out how that row's target differs from its task's mean.
    tasks : (n_tasks, n_targets)
        Added to all of a task's scores, it leaves out that task's mean target.
    errors : (n_rows, n_targets)
        The error in that difference, under the fit that left it out.
    """

    rows: Floats
    tasks: Floats
    errors: Floats


@dataclass(frozen=True)
class Ridge:
    """X'MX = axes @ diag(values) @ axes', largest first. `centre` is the mean row of X."""

    x: Matrix
    centre: Floats
    precision: Precision
    values: Floats
    axes: Floats

    @classmethod
    def of(cls, x: Matrix, centre: Floats, precision: Precision) -> Self:
        """Decompose whichever is smaller: the columns' products, or the rows'."""
        rows = precision.root(dense(x)) if x.shape[0] < x.shape[1] else None
        values, axes = np.linalg.eigh(precision.gram(x) if rows is None else rows @ rows.T)
        least = _LEAST_EIGENVALUE * max(values[-1], precision.weight.sum())
        kept = np.flatnonzero(values > least)[::-1]
        values, axes = values[kept], axes[:, kept]
        axes = axes if rows is None else rows.T @ (axes / np.sqrt(values))
        signs = np.sign(axes[np.abs(axes).argmax(axis=0), np.arange(len(kept))])
        return cls(x, centre, precision, values, axes * signs)

    def fit(self, targets: Floats) -> RidgeFit:
        """Fit all targets under the one penalty that makes them most likely."""
        weighed = self.precision.times(targets)
        along, total = self.axes.T @ (self.x.T @ weighed), np.sum(weighed * targets, axis=0)
        mean = self.values.sum() / max(len(self.values), 1)
        penalties = np.concatenate(
            [np.outer(_PENALTIES, mean * (self.values / mean) ** -tilt) for tilt in _TILTS]
        )
        freedom = max(len(targets) - self.precision.spent.shape[1], 1)
        left = total - (1 / (self.values + penalties)) @ along**2
        noises = np.maximum(left, 1e-12 * total + 1e-300) / freedom
        volumes = np.log1p(self.values / penalties).sum(axis=1)
        evidence = -0.5 * (freedom * np.log(noises) + volumes[:, None]).sum(axis=1)
        best = int(evidence.argmax())
        slopes = along / (self.values + penalties[best])[:, None]
        return RidgeFit(targets, penalties[best], slopes, noises[best], float(evidence[best]))

    def surprises(self, fit: RidgeFit) -> Floats:
        """Return each column's largest slope, in the s.d. that the ridge's prior expects of it."""
        variances = self.axes**2 @ (self.values / (self.values + fit.penalty) / fit.penalty)
        slopes = np.abs(self.axes @ fit.slopes) / np.sqrt(fit.noise)
        return np.asarray(
            slopes.max(axis=1) / np.sqrt(variances + 1e-12 * variances.max() + 1e-300)
        )

    def held_out(self, fit: RidgeFit, first_axis: int) -> HeldOut:
        """Return the corrections to the scores X @ axes[:, first_axis:] @ slopes[first_axis:].

        Leaving out the observation v'y moves the slopes by -(X'MX + penalty)^-1 X'Mv v'Py / v'Pv,
        where P is M less what the slopes take. The observations are each task's mean, and each
        row's difference from it. To leave out whole rows would not do: columns that describe a
        task would learn its level from its other rows.
        """
        m, inverse = self.precision, 1 / (self.values + fit.penalty)
        scored = inverse * (np.arange(len(inverse)) >= first_axis)
        errors = m.times(fit.targets - self.x @ (self.axes @ fit.slopes))
        owners, sums = m.runs.owners, m.sums(self.x)
        free, origin = (self.x.T @ m.spent).T @ self.axes, self.centre @ self.axes
        share = m.weight / m.totals[owners]
        task_free, task_errors = m.members @ m.spent, m.members @ errors
        row_free = m.spent - share[:, None] * task_free[owners]
        by_row, by_task = np.empty((2, len(errors))), np.empty((2, len(m.totals)))
        for rows in _blocks(len(errors), len(inverse)):
            tasks = slice(owners[rows][0], owners[rows][-1] + 1)
            means = sums[tasks] @ self.axes / m.totals[tasks, None]
            own = self.x[rows] @ self.axes - means[owners[rows] - tasks.start]
            pulled = own * m.weight[rows, None] - row_free[rows] @ free
            by_row[:, rows] = (own * pulled) @ scored, pulled**2 @ inverse
            pulled = means * m.of_means[tasks, None] - task_free[tasks] @ free
            by_task[:, tasks] = ((means - origin) * pulled) @ scored, pulled**2 @ inverse
        left = m.weight * (1 - share) - np.sum(row_free**2, axis=1) - by_row[1]
        errors = _over(errors - share[:, None] * task_errors[owners], left, m.weight)
        left = m.of_means - np.sum(task_free**2, axis=1) - by_task[1]
        moved, task_errors = -by_row[0][:, None] * errors, _over(task_errors, left, m.of_means)
        return HeldOut(moved - m.means(moved), -by_task[0][:, None] * task_errors, errors)


def _blocks(n_rows: int, width: int) -> list[slice]:
    step = _VALUES_AT_A_TIME // max(width, 1)
    return [slice(first, first + step) for first in range(0, n_rows, step)]


def _over(values: Floats, freedom: Floats, weight: Floats) -> Floats:
    known = freedom > _LEAST_FREEDOM * weight
    return np.asarray(values * (known / np.where(known, freedom, 1.0))[:, None])

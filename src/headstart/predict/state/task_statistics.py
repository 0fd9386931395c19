"""Each task's rows, kept as at most d + 1 rows with the same cross products.

Numbers are stored in the user's units, relative to the task's own first value. So an offset of
1e9 costs no precision, one task's extremes touch no other's, and a new scale is applied on reading.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from headstart._utils.arrays import Floats, Ints
from headstart._utils.compiled import compiled
from headstart.basis.quadratics import Quadratics
from headstart.predict.state.buffers import Groups, reserve

_FARTHEST = 1e30  # in standard units; keeps every product finite
_BLOCK = 128  # rows folded into a summary at a time


@dataclass(frozen=True)
class Scaling:
    """The map from design rows to standard units: (value - centre) / scale, and 0 if missing.

    Each array has one entry for each column of the design, target included.

    Attributes
    ----------
    scale
        0 for a number that has not varied yet, which is then read as 0.
    gaps
        The column that marks this one missing, 0 if none does, or -1 if this is not a number.
    """

    centre: Floats
    scale: Floats
    gaps: Ints

    @classmethod
    def identity(cls, width: int) -> Self:
        return cls(np.zeros(width), np.ones(width), np.full(width, -1))

    @cached_property
    def factor(self) -> Floats:
        return np.divide(1, self.scale, out=np.zeros_like(self.scale), where=self.scale > 0)

    def apply(self, design: Floats) -> Floats:
        return _standardise(design, self.centre, self.factor)


class Moments(NamedTuple):
    """Each task's total weight, mean and variance in each column, (n_tasks, width)."""

    weight: Floats
    mean: Floats
    variance: Floats


@dataclass
class Summaries:
    """The summaries of tasks 0, 1, ..., in one array.

    A changed summary is written after all others and the old one is left, until half the array is
    unused. So a failed call can be undone by restoring `spans`.

    Attributes
    ----------
    rows : (capacity, width)
    spans : (at least n_tasks, 3)
        Each task's first row, number of rows, and the observations that they stand for. The
        first row is not a summary row but the task's origin.
    end, live : int
        How many rows are written, and how many of those are current.
    """

    rows: Floats
    spans: Ints
    end: int = 0
    live: int = 0

    @classmethod
    def empty(cls, width: int) -> Self:
        return cls(np.zeros((0, width)), np.zeros((0, 3), np.int64))

    @property
    def width(self) -> int:
        return int(self.rows.shape[1])

    def counts(self, tasks: Ints) -> Ints:
        """Return how many observations each task has. Any number names a task, perhaps empty."""
        return self._spans(tasks)[:, 2]

    def count_as(self, whole: Self) -> None:
        """Take the counts of `whole`, of whose observations these summaries are a sample."""
        self.spans[:, 2] = whole.counts(np.arange(len(self.spans)))

    def rows_before(self, groups: Groups, learning: bool) -> Ints:
        """Return, for each grouped row, how many rows its task has learned when it comes up."""
        return _rows_before(self.spans, groups.tasks, groups.owners, groups.ranks, learning)

    def sizes(self, tasks: Ints) -> Ints:
        """Return how many rows `read` gives for each task."""
        return np.maximum(self._spans(tasks)[:, 1] - 1, 0)

    def read(self, tasks: Ints, scaling: Scaling) -> tuple[Floats, Ints]:
        """Return the tasks' rows in standard units, and where each task starts."""
        return _read(self.rows, self._spans(tasks), scaling.centre, scaling.factor, scaling.gaps)

    def quadratics(self, tasks: Ints, scaling: Scaling, trust: Floats) -> Quadratics:
        """Return the tasks' quadratics, each one's rows multiplied by its trust."""
        tasks, trust = tasks[trust > 0], trust[trust > 0]
        rows, starts = self.read(tasks, scaling)
        if np.any(trust < 1):
            rows *= np.repeat(trust, np.diff(starts))[:, None]
        return Quadratics(rows, starts, int(self.counts(tasks).sum()))

    def moments(self, tasks: Ints, gaps: Ints) -> Moments:
        return Moments(*_moments(self.rows, self._spans(tasks), gaps))

    def make_room(self, n_rows: int, n_tasks: int) -> None:
        """Grow once for rows of new tasks that are about to come, rather than by doubling."""
        needed = n_tasks + min(n_rows, n_tasks * self.width)
        self.rows = reserve(self.rows, self.end, self.end + needed * 9 // 8)

    def add(self, tasks: Ints, design: Floats, starts: Ints, roots: Floats, gaps: Ints) -> None:
        """Add rows, weighted by `roots` squared, to distinct `tasks`."""
        if self.end > 2 * self.live + 1024:
            self.compact()
        old = self._spans(tasks)
        new, end, freed, n_tasks = _next_spans(old, tasks, starts, self.end, self.width)
        self.rows = reserve(self.rows, self.end, end)
        self.spans = reserve(self.spans, len(self.spans), n_tasks)
        _add(self.rows, old, new, design, starts, roots, gaps)
        self.spans[tasks] = new
        self.live += end - self.end - freed
        self.end = end

    @classmethod
    def merged(cls, parts: Sequence[tuple[Self, Ints, Ints]], gaps: Ints) -> Self:
        """Join summaries. Each part comes with its tasks to take, and the numbers that they get."""
        n_tasks = 1 + max(int(numbers.max(initial=-1)) for _, _, numbers in parts)
        whole, relative = cls.empty(len(gaps)), np.full(len(gaps), -1)
        origins, counts = np.full((n_tasks, len(gaps)), np.nan), np.zeros(n_tasks, np.int64)
        for part, tasks, numbers in (each for each in parts if len(each[1])):
            spans = part.spans[tasks]
            own = part.rows[spans[:, 0]]
            origins[numbers] = np.where(np.isnan(origins[numbers]), own, origins[numbers])
            sizes = spans[:, 1] - 1
            rows = part.rows[_ranges(spans[:, 0] + 1, sizes)]
            present = rows[:, :1] - np.where(gaps > 0, rows[:, gaps], 0)
            rows += present * np.nan_to_num(own - origins[numbers]).repeat(sizes, axis=0)
            whole.add(numbers, rows, np.append(0, sizes.cumsum()), np.ones(len(rows)), relative)
            counts[numbers] += spans[:, 2]
        whole.compact()
        whole.rows[whole.spans[:, 0]], whole.spans[:, 2] = origins, counts
        return whole

    def widen(self, width: int) -> None:
        """Insert indicator columns, which were 0 so far, before the target."""
        self.compact()
        rows = np.zeros((self.end, width))
        rows[:, : self.width - 1] = self.rows[: self.end, :-1]
        rows[:, -1] = self.rows[: self.end, -1]
        self.rows = rows

    def compact(self) -> None:
        """Drop all that is not current."""
        spans = self.spans[: np.flatnonzero(self.spans[:, 1]).max(initial=-1) + 1].copy()
        if self.live < self.end:
            self.rows = self.rows[_ranges(spans[:, 0], spans[:, 1])]
            spans[:, 0] = spans[:, 1].cumsum() - spans[:, 1]
        self.rows, self.spans, self.end = self.rows[: self.live], spans, self.live

    def checkpoint(self, tasks: Ints) -> Callable[[], None]:
        """Return the function that undoes whatever is added to `tasks` from now on."""
        fields, tasks = dict(vars(self)), tasks[tasks < len(self.spans)]
        spans = self.spans[tasks]

        def restore() -> None:
            vars(self).update(fields)
            self.spans[tasks] = spans

        return restore

    def _spans(self, tasks: Ints) -> Ints:
        return _look_up(self.spans, tasks)


def _ranges(firsts: Ints, sizes: Ints) -> Ints:
    """Return the runs of `sizes` numbers from `firsts`, end to end."""
    return np.asarray((firsts - sizes.cumsum() + sizes).repeat(sizes) + np.arange(sizes.sum()))


@compiled
def _look_up(spans: Ints, tasks: Ints) -> Ints:
    out = np.zeros((len(tasks), 3), np.int64)
    for t in range(len(tasks)):
        if 0 <= tasks[t] < len(spans):
            for k in range(3):
                out[t, k] = spans[tasks[t], k]
    return out


@compiled
def _rows_before(spans: Ints, tasks: Ints, owners: Ints, ranks: Ints, learning: bool) -> Ints:
    own, out = _look_up(spans, tasks), np.empty_like(ranks)
    for i in range(len(out)):
        out[i] = own[owners[i], 2] + learning * ranks[i]
    return out


@compiled
def _next_spans(
    old: Ints, tasks: Ints, starts: Ints, end: int, width: int
) -> tuple[Ints, int, int, int]:
    """Return the new spans, where they end, how many rows they free, and the tasks to allow for."""
    new, freed, n_tasks = np.empty_like(old), 0, 0
    for t in range(len(old)):
        n_rows = starts[t + 1] - starts[t]
        new[t, 0], new[t, 2] = end, old[t, 2] + n_rows
        new[t, 1] = min(max(old[t, 1], 1) + n_rows, 1 + width)
        end, freed, n_tasks = end + new[t, 1], freed + old[t, 1], max(n_tasks, tasks[t] + 1)
    return new, end, freed, n_tasks


@compiled
def _standardise(design: Floats, centre: Floats, factor: Floats) -> Floats:
    out = np.empty_like(design)
    for i in range(len(design)):
        for j in range(design.shape[1]):
            value = (design[i, j] - centre[j]) * factor[j]
            out[i, j] = 0.0 if math.isnan(value) else min(max(value, -_FARTHEST), _FARTHEST)
    return out


@compiled
def _read(
    rows: Floats, spans: Ints, centre: Floats, factor: Floats, gaps: Ints
) -> tuple[Floats, Ints]:
    starts = np.zeros(len(spans) + 1, np.int64)
    for t in range(len(spans)):
        starts[t + 1] = starts[t] + max(spans[t, 1] - 1, 0)
    out, shift = np.empty((starts[-1], rows.shape[1])), np.empty(rows.shape[1])
    for t in range(len(spans)):
        if spans[t, 1] == 0:
            continue
        for j in range(len(shift)):
            shift[j] = 0.0 if math.isnan(rows[spans[t, 0], j]) else rows[spans[t, 0], j] - centre[j]
        for k in range(spans[t, 1] - 1):
            i = spans[t, 0] + 1 + k
            for j in range(len(shift)):
                present = rows[i, 0] - rows[i, gaps[j]] if gaps[j] > 0 else rows[i, 0]
                value = (rows[i, j] + present * shift[j]) * factor[j]
                out[starts[t] + k, j] = min(max(value, -_FARTHEST), _FARTHEST)
    return out, starts


@compiled
def _moments(rows: Floats, spans: Ints, gaps: Ints) -> tuple[Floats, Floats, Floats]:
    shape = (len(spans), rows.shape[1])
    weights, means, variances = np.zeros(shape), np.zeros(shape), np.zeros(shape)
    for t in range(len(spans)):
        first, stop = spans[t, 0], spans[t, 0] + spans[t, 1]
        for j in range(rows.shape[1]):
            if math.isnan(rows[first, j]):
                continue
            weight, total, squares = 0.0, 0.0, 0.0
            for i in range(first + 1, stop):
                present = rows[i, 0] - rows[i, gaps[j]] if gaps[j] > 0 else rows[i, 0]
                weight += present * present
                total += present * rows[i, j]
                squares += rows[i, j] * rows[i, j]
            if weight > 0:
                weights[t, j], means[t, j] = weight, rows[first, j] + total / weight
                variances[t, j] = max(squares / weight - (total / weight) ** 2, 0.0)
    return weights, means, variances


@compiled
def _add(
    rows: Floats, old: Ints, new: Ints, design: Floats, starts: Ints, roots: Floats, gaps: Ints
) -> None:
    width = rows.shape[1]
    columns = np.empty((width, width + _BLOCK))
    for t in range(len(old)):
        origin, held = new[t, 0], max(old[t, 1] - 1, 0)
        for j in range(width):
            rows[origin, j] = rows[old[t, 0], j] if old[t, 1] else math.nan if gaps[j] >= 0 else 0.0
            for k in range(held):
                columns[j, k] = rows[old[t, 0] + 1 + k, j]
        for i in range(starts[t], starts[t + 1]):
            for j in range(width):
                if math.isnan(rows[origin, j]):
                    rows[origin, j] = design[i, j]
                value = design[i, j] - rows[origin, j]
                columns[j, held] = 0.0 if math.isnan(value) else value * roots[i]
            held += 1
            if held == width + _BLOCK or (held > width and i == starts[t + 1] - 1):
                _triangulate(columns, held)
                held = width
        for k in range(held):
            for j in range(width):
                rows[origin + 1 + k, j] = columns[j, k]


@compiled
def _triangulate(columns: Floats, n_rows: int) -> None:
    """Replace the matrix columns[:, :n_rows].T by the R of its QR, by Householder reflections."""
    for j in range(len(columns)):
        pivot = columns[j, j:n_rows]
        squares = 0.0
        for i in range(len(pivot)):
            squares += pivot[i] * pivot[i]
        if squares < 1e-290:
            continue
        length = math.copysign(math.sqrt(squares), pivot[0])
        pivot[0] += length
        inverse = 1 / (length * pivot[0])
        for k in range(j + 1, len(columns)):
            other = columns[k, j:n_rows]
            overlap = 0.0
            for i in range(len(pivot)):
                overlap += pivot[i] * other[i]
            overlap *= inverse
            for i in range(len(pivot)):
                other[i] -= overlap * pivot[i]
        for i in range(len(pivot)):
            pivot[i] = 0.0
        pivot[0] = -length

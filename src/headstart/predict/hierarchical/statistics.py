"""Each task's rows, kept as at most d + 1 rows with the same cross products.

Numbers are stored in the user's units, relative to the task's own first value. So an offset of
1e9 costs no precision, one task's extremes touch no other's, and a new scale is applied on reading.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from headstart._utils.arrays import Floats, Ints
from headstart._utils.buffers import GrowingArray, PersistentTable, ranges
from headstart._utils.compiled import compiled, inner
from headstart.basis.quadratics import Quadratics
from headstart.predict.preprocessing.scaler import FARTHEST, Scaling

_BLOCK = 128  # rows folded into a summary at a time; more would leave the cache
_SPARE_ROWS = 1024  # replaced rows that are not worth a copy to be rid of


class Moments(NamedTuple):
    """Each task's total weight, mean and variance in each column, (n_tasks, width)."""

    weight: Floats
    mean: Floats
    variance: Floats


class Past(NamedTuple):
    """Task t's summary is rows[starts[t]:starts[t + 1]], and stands for counts[t] observations."""

    rows: Floats
    starts: Ints
    counts: Ints

    def shift(self, shifts: Floats) -> None:
        """Take `shifts[t]` from each of task t's targets, in place."""
        self.rows[:, -1] -= self.rows[:, 0] * shifts.repeat(np.diff(self.starts))

    def error_sums(self, coefficients: Floats) -> Floats:
        """Return each task's weighted sum of errors from one line."""
        errors = self.rows[:, 0] * (self.rows[:, -1] - self.rows[:, :-1] @ coefficients)
        n_tasks = len(self.counts)
        owners = np.arange(n_tasks).repeat(np.diff(self.starts))
        return np.asarray(np.bincount(owners, errors, n_tasks), float)


@dataclass(frozen=True)
class TaskStatistics:
    """The summaries of all tasks, in one array of rows [x y].

    A changed summary is written after all others. The old one is left, until half the array is
    unused.

    Attributes
    ----------
    spans
        Each task's first row, number of rows, and the observations that they stand for. The
        first row is not a summary row but the task's origin.
    live : int
        How many rows are current.
    """

    store: GrowingArray
    spans: PersistentTable
    live: int = 0

    @classmethod
    def empty(cls, width: int) -> Self:
        return cls._of(np.zeros((0, width)), np.zeros((0, 3), np.int64))

    @classmethod
    def _of(cls, rows: Floats, spans: Ints) -> Self:
        return cls(GrowingArray(rows), PersistentTable.of(spans), len(rows))

    @property
    def width(self) -> int:
        return int(self.store.rows.shape[1])

    def counts(self, tasks: Ints) -> Ints:
        """Return how many observations each task has. Any number names a task, perhaps empty."""
        return self.spans.get(tasks)[:, 2]

    def read(self, tasks: Ints, scaling: Scaling) -> Past:
        """Return the tasks' summaries in standard units."""
        spans = self.spans.get(tasks)
        return Past(*_read(self.store.rows, spans, scaling.centre, scaling.factor, scaling.gaps))

    def quadratics(self, tasks: Ints, scaling: Scaling, trust: Floats) -> Quadratics:
        """Return the tasks' quadratics, each one's rows multiplied by its trust."""
        tasks, trust = tasks[trust > 0], trust[trust > 0]
        rows, starts, counts = self.read(tasks, scaling)
        if np.any(trust < 1):
            rows *= np.repeat(trust, np.diff(starts))[:, None]
        return Quadratics(rows, starts, int(counts.sum()))

    def moments(self, tasks: Ints, gaps: Ints) -> Moments:
        return Moments(*_moments(self.store.rows, self.spans.get(tasks), gaps))

    def with_room(self, n_rows: int, n_tasks: int) -> Self:
        """Grow once for rows of new tasks that are about to come, rather than by doubling."""
        needed = n_tasks + min(n_rows, n_tasks * self.width)
        if needed <= len(self.store.rows):  # copying for each such call would take quadratic time
            return self
        store = GrowingArray(self.store.rows).extended(0, needed * 9 // 8)
        return type(self)(store, self.spans, self.live)

    def added(self, tasks: Ints, design: Floats, starts: Ints, weights: Floats, gaps: Ints) -> Self:
        """Return the summaries with more rows, of `tasks` that are distinct and ascending."""
        before = self.packed() if len(self.store.rows) > 2 * self.live + _SPARE_ROWS else self
        old, end = before.spans.get(tasks), len(before.store.rows)
        new, n_written, n_freed = _next_spans(old, starts, weights, end, self.width)
        store = before.store.extended(n_written)
        _add(store.rows, old, new, design, starts, np.sqrt(weights), gaps)
        return type(self)(store, before.spans.updated(tasks, new), self.live + n_written - n_freed)

    @classmethod
    def of_past(cls, tasks: Ints, past: Past, origin: Floats) -> Self:
        """Return ascending tasks' summaries, from rows that are relative to one `origin`."""
        spans = np.column_stack(
            [past.starts[:-1] + np.arange(len(tasks)), np.diff(past.starts) + 1, past.counts]
        )
        rows = np.insert(past.rows, past.starts[:-1], origin, axis=0)
        table = PersistentTable.of(spans[:0]).updated(tasks, spans)
        return cls(GrowingArray(rows), table, len(rows))

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        """Join summaries, no two of which have a task in common."""
        parts, n_tasks = [part.packed() for part in parts], max(x.spans.size for x in parts)
        spans, first = np.zeros((n_tasks, 3), np.int64), 0
        for part in parts:
            own = np.flatnonzero(part.spans.base[:, 1])
            spans[own], first = part.spans.base[own] + [first, 0, 0], first + part.live
        return cls._of(np.concatenate([part.store.rows for part in parts]), spans)

    def with_rows(self, rows: Floats) -> Self:
        """Return packed summaries with other columns. With fewer, they are made square again."""
        spans = self.spans.dense()
        tall = np.flatnonzero(spans[:, 1] > 1 + rows.shape[1])
        if not len(tall):
            return self._of(rows, spans)
        sizes, relative = spans[tall, 1] - 1, np.full(rows.shape[1], -1)
        own, starts = rows[ranges(spans[tall, 0] + 1, sizes)], np.append(0, sizes.cumsum())
        square = self.empty(rows.shape[1]).added(tall, own, starts, np.ones(len(own)), relative)
        square = square.packed()
        square.store.rows[square.spans.base[tall, 0]] = rows[spans[tall, 0]]
        square.spans.base[tall, 2] = spans[tall, 2]
        return self.joined([self._of(rows, spans).without(tall), square])

    def widened(self, width: int) -> Self:
        """Return the summaries with indicator columns, which were 0 so far, before the target."""
        packed = self.packed()
        rows = np.zeros((self.live, width))
        rows[:, : self.width - 1], rows[:, -1] = packed.store.rows[:, :-1], packed.store.rows[:, -1]
        return self._of(rows, packed.spans.base)

    def without(self, tasks: Ints) -> Self:
        """Return the summaries with no trace of these tasks."""
        spans = self.spans.cleared(tasks)
        return type(self)(self.store, spans, int(spans.base[:, 1].sum())).packed()

    def emptied(self, tasks: Ints) -> Self:
        """Return the summaries in which these ascending tasks have none. Their rows are left."""
        spans = self.spans.get(tasks)
        live = self.live - int(spans[:, 1].sum())
        return type(self)(self.store, self.spans.updated(tasks, 0 * spans), live)

    def shifted(self, shifts: Floats) -> Self:
        """Return the summaries with `shifts[t]` taken from each of task t's targets."""
        packed = self.packed()
        rows, spans = packed.store.rows.copy(), packed.spans.base[: len(shifts)]
        held = np.flatnonzero(spans[:, 1])
        rows[spans[held, 0], -1] -= shifts[held]
        return self._of(rows, packed.spans.base)

    def packed(self) -> Self:
        """Return the summaries without the rows that are no longer current."""
        spans, rows = self.spans.dense(), self.store.rows
        if self.live < len(rows):
            rows = rows[ranges(spans[:, 0], spans[:, 1])]
            spans[:, 0] = spans[:, 1].cumsum() - spans[:, 1]
        return self._of(rows, spans)


@compiled
def _next_spans(
    old: Ints, starts: Ints, weights: Floats, end: int, width: int
) -> tuple[Ints, int, int]:
    """Return the new spans, from row `end` on, and how many rows they take and free."""
    new, n_written, n_freed = np.empty_like(old), 0, 0
    for t in range(len(old)):
        n_rows = 0
        for i in range(starts[t], starts[t + 1]):
            n_rows += weights[i] > 0
        new[t, 0], new[t, 2] = end + n_written, old[t, 2] + n_rows
        new[t, 1] = min(max(old[t, 1], 1) + n_rows, 1 + width)
        n_written, n_freed = n_written + new[t, 1], n_freed + old[t, 1]
    return new, n_written, n_freed


@compiled
def _read(
    rows: Floats, spans: Ints, centre: Floats, factor: Floats, gaps: Ints
) -> tuple[Floats, Ints, Ints]:
    starts, counts = np.zeros(len(spans) + 1, np.int64), np.empty(len(spans), np.int64)
    for t in range(len(spans)):
        counts[t] = spans[t, 2]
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
                out[starts[t] + k, j] = min(max(value, -FARTHEST), FARTHEST)
    return out, starts, counts


@compiled
def _moments(rows: Floats, spans: Ints, gaps: Ints) -> tuple[Floats, Floats, Floats]:
    shape = (len(spans), rows.shape[1])
    weights, means, variances = np.zeros(shape), np.zeros(shape), np.zeros(shape)
    for t in range(len(spans)):
        first, stop = spans[t, 0], spans[t, 0] + spans[t, 1]
        for j in range(rows.shape[1]):
            if first == stop or math.isnan(rows[first, j]):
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
            for j in range(width if roots[i] > 0 else 0):
                if math.isnan(rows[origin, j]):
                    rows[origin, j] = design[i, j]
                value = design[i, j] - rows[origin, j]
                columns[j, held] = 0.0 if math.isnan(value) else value * roots[i]
            held += roots[i] > 0
            if held == width + _BLOCK or (held > width and i == starts[t + 1] - 1):
                _triangulate(columns, held)
                held = width
        for k in range(held):
            for j in range(width):
                rows[origin + 1 + k, j] = columns[j, k]


@inner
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

"""Check a table against the model that has not learned it yet."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from headstart._utils.arrays import Floats, Ints
from headstart._utils.compiled import compiled
from headstart._utils.words import rounded
from headstart.errors import ShiftWarning
from headstart.predict.model import Marginals, Model, rows_behind
from headstart.predict.monitoring import typos
from headstart.predict.monitoring.errors import FAR, LEVEL, ClassErrors, NumberErrors
from headstart.predict.monitoring.faults import Suspect
from headstart.predict.monitoring.records import (
    SurprisingRow,
    SurprisingTask,
    TableCheck,
    TableScore,
)
from headstart.predict.monitoring.shifts import FEWEST_ROWS, SHRUNK, ColumnCounts
from headstart.predict.preprocessing.rows import Rows
from headstart.tables.columns import Column, as_labels
from headstart.tables.names import quoted

_USUAL_TABLES = 20
_FEWEST_LEARNED = 32  # rows: until then a lone target is not called wild
_MOST_LABELS = 512  # of each category, to see whether two have changed places
_MOST_LISTED = 5
_WILD = 4.0  # times a row's forecast, or the noise
_NOTABLE = 3.0  # in s.d.


@dataclass
class Checker:
    """Takes a table in parts, and keeps every `stride`-th row to predict.

    Attributes
    ----------
    model
        The model before the table, or None if it is the first.
    classes
        Empty for numbers.
    place : callable
        Gives the words for a row's number.
    """

    model: Model | None
    history: Sequence[TableScore]
    classes: list[Any]
    expects_typos: bool
    stride: int = 1
    n_threads: int = 1
    place: Callable[[int], str] = "row {}".format
    _n_rows: int = 0
    _counts: ColumnCounts | None = None
    _parts: list[tuple[Rows, Column, Ints]] = field(default_factory=list)
    _labels: dict[str, Column] = field(default_factory=dict)
    _typos: dict[int, ShiftWarning] = field(default_factory=dict)

    def add(
        self, rows: Rows, tasks: Column | None, labels: dict[str, Column], numbers: Ints
    ) -> None:
        """Take rows with their targets, their task and categories as given, and their numbers."""
        ids = np.full(rows.size, None) if tasks is None else tasks
        if not (counted := rows.weight * rows.exposure > 0).all():
            rows, ids, numbers = rows.take(counted), ids[counted], numbers[counted]
        if not self.classes:
            wild = typos.beyond_their_tasks(rows.target / rows.exposure, rows.task)
            self._note_typos(rows.target[wild], ids[wild], numbers[wild])
        kept = slice(-self._n_rows % self.stride, None, self.stride)
        self._n_rows += rows.size
        if self.model is not None and len(numbers[kept]):
            counts = ColumnCounts.of(self.model, rows)
            self._counts = counts if self._counts is None else self._counts + counts
            self._parts.append((rows.take(np.arange(rows.size)[kept]), ids[kept], numbers[kept]))
            self._labels = self._labels or {name: x[:_MOST_LABELS] for name, x in labels.items()}

    def finish(self) -> TableCheck:
        """Return what the rows show."""
        check = TableCheck(n_rows=self._n_rows)
        if self.model and self._parts and self.model.family.loss_scale:
            check = self._compared(self.model, check)
        return check if check.is_far_off else replace(check, notes=list(map(str, self.notes)))

    @property
    def notes(self) -> list[ShiftWarning]:
        """A note on each lone target that looks mistyped."""
        return [] if self.expects_typos else [self._typos[row] for row in sorted(self._typos)]

    def _compared(self, model: Model, check: TableCheck) -> TableCheck:
        parts, ids, numbers = zip(*self._parts, strict=True)
        rows = Rows.joined(parts)
        tasks, places = np.concatenate(ids), np.concatenate(numbers)
        errors = (ClassErrors if self.classes else NumberErrors).of(model, rows, self.n_threads)
        assert self._counts is not None
        shifts, usual = self._counts.shifts(model), max(self._usual("surprise", 1.0), 1.0)
        faults = Suspect(model, rows, errors, shifts, self._labels, usual, self.n_threads).faults()
        if rows_behind(model) >= _FEWEST_LEARNED and isinstance(errors, NumberErrors):
            wild = typos.beyond_intervals(rows.target, errors.limits)
            self._note_typos(rows.target[wild], tasks[wild], places[wild])
        owners, labels = as_labels(tasks)
        sizes = np.bincount(owners)
        by_task = np.bincount(owners, errors.scores) / np.sqrt(sizes)
        return replace(
            check,
            n_checked=rows.size,
            metric="log loss" if self.classes else "RMSE",
            error=errors.error,
            usual_error=self._usual("error", errors.expected),
            bias=errors.bias,
            usual_bias=self._usual("bias", 0.0),
            coverage=errors.coverage,
            usual_coverage=None if self.classes else self._usual("coverage", LEVEL),
            surprise=errors.surprise,
            is_far_off=bool(faults),
            faults=faults,
            problems=[fault.note for fault in faults],
            shifted_columns=shifts,
            surprising_tasks=[
                SurprisingTask(labels[t], int(sizes[t]), float(by_task[t]))
                for t in self._most_surprising(by_task)
            ],
            surprising_rows=[
                SurprisingRow(
                    int(places[i]),
                    self.place(int(places[i])),
                    labels[owners[i]],
                    self._value(rows.target[i]),
                    self._value(errors.prediction[i]),
                    float(errors.scores[i]),
                )
                for i in self._most_surprising(errors.scores)
            ],
        )

    def _usual(self, figure: str, expected: float) -> float:
        ordinary = [x for x in self.history if x.error is not None and not x.is_far_off]
        figures = [getattr(score, figure) for score in ordinary[-_USUAL_TABLES:]]
        return float(np.median(figures)) if figures else expected

    def _most_surprising(self, scores: Floats) -> list[int]:
        sizes = scores if self.classes else np.abs(scores)
        order = np.argsort(-sizes, kind="stable")[:_MOST_LISTED]
        return [i for i in order.tolist() if sizes[i] >= _NOTABLE]

    def _value(self, target: float) -> Any:
        return self.classes[int(target)] if self.classes else float(target)

    def _note_typos(self, targets: Floats, tasks: Column, numbers: Ints) -> None:
        owners, labels = as_labels(tasks)
        for target, owner, number in zip(targets, owners, numbers.tolist(), strict=True):
            whose = (
                "the others" if labels[owner] is None else f"task {quoted(labels[owner])} has had"
            )
            self._typos[number] = ShiftWarning(
                f"the target in {self.place(number)}, {rounded(target, 6)}, is many times larger "
                f"than {whose}: if it is a slip, correct it",
                row=number,
                value=float(target),
            )


def may_be_wrong(model: Model, rows: Rows, expected: Marginals) -> bool:
    """Say quickly whether a few rows are worth a check, given what was expected of them."""
    if len(forecasts := expected.mean) != rows.size:
        return True
    if forecasts.ndim == 1:
        given = np.array(rows.target), forecasts, float(model.family.loss_scale)
        # Errors that are large for the noise may be usual for a new task, which is slower to say.
        if _are_off(*given, np.zeros(rows.size)) and _are_off(*given, expected.cdf(rows.target)):
            return True
    elif rows.size >= 2 * FEWEST_ROWS:
        hits = forecasts.argmax(axis=1) == rows.target
        if 2 * hits.mean() < forecasts.max(axis=1).mean():
            return True
    if rows.size < 2 or rows.values.shape[1] != len((scaling := model.scaling).centre):
        return False
    return _have_moved(np.ascontiguousarray(rows.values), scaling.centre, scaling.scale)


@compiled
def _are_off(targets: Floats, forecasts: Floats, noise: float, chances: Floats) -> bool:
    """Say whether a target is wild, or a third are dwarfed or lie in their `chances`' tails."""
    n_off = 0
    for i in range(len(targets)):
        error, size = abs(targets[i] - forecasts[i]), abs(forecasts[i])
        if error > _WILD * max(size, 2 * noise):
            return True
        is_unlikely = error > min(2 * noise, 0.9 * size) and not 0.025 < chances[i] < 0.975
        n_off += is_unlikely or abs(targets[i]) < 0.1 * size
    return n_off >= max(len(targets) / 3, min(len(targets), FEWEST_ROWS), 2)


@compiled
def _have_moved(values: Floats, centre: Floats, scale: Floats) -> bool:
    """Say whether a column has a value far out, or is all empty or tiny."""
    for j in range(values.shape[1]):
        largest = -1.0
        for i in range(len(values)):
            if centre[j] != 0 and abs(values[i, j] - centre[j]) > FAR * scale[j] > 0:
                return True
            if abs(values[i, j]) > largest:
                largest = abs(values[i, j])
        if SHRUNK / 2 * largest < abs(centre[j]) and largest != 0:
            return True
    return False

"""Check a table against the model that has not learned it yet."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from headstart._utils.arrays import Floats, Ints
from headstart._utils.words import rounded
from headstart.predict.model import Model
from headstart.predict.monitoring import swaps, typos
from headstart.predict.monitoring.errors import LEVEL, ClassErrors, Errors, NumberErrors
from headstart.predict.monitoring.records import (
    ColumnShift,
    SurprisingRow,
    SurprisingTask,
    TableCheck,
    TableScore,
)
from headstart.predict.monitoring.shifts import FEWEST_ROWS, ColumnCounts
from headstart.predict.preprocessing.rows import Rows
from headstart.tables.columns import Column, as_labels
from headstart.tables.names import quoted

_USUAL_TABLES = 20
_FEWEST_LEARNED = 32  # rows: until then a model expects nothing in particular
_FEWEST_STEPS = 10  # of each series
_ROWS_TO_SWAP = 512
_WORTH_A_SEARCH = 1.2  # times the usual surprise
_MOST_LISTED = 5
_NOTABLE = 3.0  # in s.d.
_NEARLY_ALL = 0.9  # of the rows, for an empty column to be a broken export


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
    _typos: dict[int, str] = field(default_factory=dict)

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
            self._labels = self._labels or {name: x[:_ROWS_TO_SWAP] for name, x in labels.items()}

    def finish(self) -> TableCheck:
        """Return what the rows show."""
        check = TableCheck(n_rows=self._n_rows)
        if self.model and self._parts and self.model.family.loss_scale:
            check = self._compared(self.model, check)
        notes = [] if self.expects_typos or check.is_far_off else sorted(self._typos.items())
        return replace(check, notes=[note for _, note in notes])

    def _compared(self, model: Model, check: TableCheck) -> TableCheck:
        parts, ids, numbers = zip(*self._parts, strict=True)
        rows = Rows.joined(parts)
        tasks, places = np.concatenate(ids), np.concatenate(numbers)
        errors = (ClassErrors if self.classes else NumberErrors).of(model, rows, self.n_threads)
        assert self._counts is not None
        shifts, problems = self._counts.shifts(model), []
        if model.n_rows >= _FEWEST_LEARNED:
            problems = self._problems(model, rows, errors, shifts)
            if isinstance(errors, NumberErrors):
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
            is_far_off=bool(problems),
            problems=problems,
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

    def _problems(
        self, model: Model, rows: Rows, errors: Errors, shifts: list[ColumnShift]
    ) -> list[str]:
        """Return the causes that can be named, or else the symptom."""
        if rows.size < FEWEST_ROWS:
            return []
        usual = max(self._usual("surprise", 1.0), 1.0)
        if pair := self._swapped(model, rows, shifts, errors.surprise / usual):
            a, b = (quoted(model.encoder.sources[j].name) for j in pair)
            return [f"columns {a} and {b} seem to have changed places"]
        problems = [
            shift.note
            for shift in shifts
            if shift.kind == "rescaled"
            or (shift.kind == "empty" and shift.n_rows >= _NEARLY_ALL * self._n_rows)
        ]
        if problems:
            return problems
        if (ratio := errors.times_predicted) is not None:
            return [
                f"the targets are {rounded(ratio, 2)} times as large as was predicted: "
                "are they in another unit?"
            ]
        if errors.is_far_off(usual) and not self._is_first_forecast(model):
            error, expected = rounded(errors.error), rounded(self._usual("error", errors.expected))
            return [
                f"the targets were predicted with an error of {error}, where {expected} is usual"
            ]
        return []

    def _is_first_forecast(self, model: Model) -> bool:
        """Say whether series are too short to have shown how far they move, and none was scored."""
        is_short = model.n_rows < _FEWEST_STEPS * model.n_tasks
        is_scored = any(score.error is not None for score in self.history)
        return model.time_column is not None and is_short and not is_scored

    def _swapped(
        self, model: Model, rows: Rows, shifts: list[ColumnShift], excess: float
    ) -> tuple[int, int] | None:
        unseen = {x.column: self._labels[x.column] for x in shifts if x.kind == "unseen"}
        pair = swaps.swapped_labels(model.encoder, unseen)
        pair = pair or swaps.swapped_by_range(model, rows)
        if pair or excess < _WORTH_A_SEARCH:
            return pair
        some = rows.take(np.arange(0, rows.size, 1 + (rows.size - 1) // _ROWS_TO_SWAP))
        errors = (ClassErrors if self.classes else NumberErrors).of(model, some, self.n_threads)
        return swaps.swapped_by_error(model, some, errors, self.n_threads)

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
            self._typos[number] = (
                f"the target in {self.place(number)}, {rounded(target, 6)}, is many times larger "
                f"than {whose}, and will pull predictions with it: if it is a slip, correct it, or "
                "use the robust family"
            )

"""Check tables as a model is given them: on request, as it learns them, or in parts."""

from collections.abc import Callable, Iterable
from copy import copy
from dataclasses import replace
from typing import Any, Protocol

import numpy as np

from headstart._utils.arrays import Floats, Ints
from headstart._utils.callers import warn
from headstart.errors import ShiftWarning
from headstart.predict.families.gaussian import Robust
from headstart.predict.model import Marginals
from headstart.predict.monitoring.checks import Checker
from headstart.predict.monitoring.records import TableCheck
from headstart.predict.monitoring.typos import usual_size_if_dwarfed
from headstart.predict.pipeline import Pipeline
from headstart.predict.preprocessing.rows import read_weights
from headstart.tables.frames import Frame, read_column

_MOST_CHECKED = 100_000  # rows of a table that is checked on request
_MOST_CHECKED_UNASKED = 2048
_TABLE_ROWS = 32  # a shorter call is part of a stream, and is checked only if a target is wild
_WILD = 4.0  # times a row's forecast, or the noise


def warn_of(notes: Iterable[str]) -> None:
    for note in notes:
        warn(ShiftWarning(note))


def check_table(pipeline: Pipeline, frame: Frame, targets: Floats, n_threads: int) -> TableCheck:
    """Compare a table with the model, which does not learn it."""
    checker = _checker(pipeline, len(frame), _MOST_CHECKED, n_threads)
    _show(checker, pipeline, frame, targets)
    return checker.finish()


def learn_checked(
    before: Pipeline,
    frame: Frame,
    targets: Floats,
    sample_weight: Any,
    n_threads: int,
    predicts: bool,
) -> tuple[Pipeline, Marginals | None]:
    """Do `Pipeline.learn`, warn of what looks wrong in the rows, and enter a table's score."""
    if frame.is_checked:
        return before.learn(frame, targets, sample_weight, n_threads, predicts=predicts)
    is_table = len(frame) >= _TABLE_ROWS
    # Without time each row is forecast as it is learned, so a stream's rows cost nothing to screen.
    is_screened = not is_table and before.schema.time is None
    after, expected = before.learn(
        frame, targets, sample_weight, n_threads, predicts=predicts or is_screened
    )
    if not is_screened or (expected and _has_wild(before, targets, expected.mean)):
        checker = _checker(before, len(frame), _MOST_CHECKED_UNASKED, n_threads)
        _show(checker, before if before.model.n_rows else after, frame, targets, sample_weight)
        check = checker.finish()
        warn_of([*check.problems, *check.notes])
        after = after.recorded(check.score()) if is_table else after
    return after, expected


class Estimator(Protocol):
    pipeline: Pipeline

    @property
    def n_threads(self) -> int: ...

    def __sklearn_is_fitted__(self) -> bool: ...


class TableMonitor:
    """Compares every part of a table with the model as it was before the first.

    Attributes
    ----------
    before
        That model, or None if the table is its first.
    """

    def __init__(self, model: Estimator, n_rows: int, place: Callable[[int], str]) -> None:
        self._model, self._n_rows, self._place = model, n_rows, place
        self.before = copy(model) if model.__sklearn_is_fitted__() else None
        self._checker: Checker | None = None

    def add(self, X: Any, y: Any, sample_weight: Floats | None, numbers: Ints | None) -> None:
        """Take a part that the model has just learned, with its rows' numbers."""
        reader = (self.before or self._model).pipeline
        if self._checker is None:
            checker = _checker(reader, self._n_rows, _MOST_CHECKED, self._model.n_threads)
            before = reader.model if self.before else None
            self._checker = replace(checker, model=before, place=self._place)
        targets = reader.targets(read_column(y))
        is_plain = self.before is None and reader.schema.exposure is None
        if is_plain and usual_size_if_dwarfed(targets) is None:
            return  # a first table can only show a typo, so its rows need not be read again
        _show(self._checker, reader, reader.frame(X), targets, sample_weight, numbers)

    def finish(self, name: str) -> TableCheck:
        """Return what the table shows, and enter it in the model's history."""
        found = self._checker.finish() if self._checker else TableCheck(n_rows=0)
        check = replace(found, n_rows=self._n_rows)
        self._model.pipeline = self._model.pipeline.recorded(check.score(name))
        return check


def _checker(pipeline: Pipeline, n_rows: int, most: int, n_threads: int) -> Checker:
    return Checker(
        pipeline.model if pipeline.model.n_rows else None,
        pipeline.history,
        pipeline.classes.values if pipeline.classes else [],
        expects_typos=isinstance(pipeline.model.family, Robust),
        stride=1 + (n_rows - 1) // most,
        n_threads=n_threads,
    )


def _show(
    checker: Checker,
    pipeline: Pipeline,
    frame: Frame,
    targets: Floats,
    sample_weight: Any = None,
    numbers: Ints | None = None,
) -> None:
    """Give the checker some rows, as `pipeline` reads them."""
    rows, roles = pipeline.rows(frame)._replace(target=targets), pipeline.roles(frame)
    if sample_weight is not None:
        rows = rows._replace(weight=read_weights(sample_weight, rows.size))
    texts = {source.name for source in pipeline.model.encoder.sources if source.is_text}
    names = pipeline.schema.feature_names
    labels = {name: roles.features[j] for j, name in enumerate(names) if name in texts}
    checker.add(rows, roles.task, labels, np.arange(rows.size) if numbers is None else numbers)


def _has_wild(pipeline: Pipeline, targets: Floats, forecasts: Floats) -> bool:
    if forecasts.ndim > 1:
        return False
    usual = np.maximum(np.abs(forecasts), 2 * pipeline.model.family.loss_scale)
    return bool((np.abs(targets - forecasts) > _WILD * usual).any())

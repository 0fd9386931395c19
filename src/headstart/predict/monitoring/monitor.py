"""Check a table that a model learns in parts, as a file is learned."""

from collections.abc import Callable
from copy import copy
from dataclasses import replace
from typing import Any

from headstart._utils.arrays import Floats, Ints
from headstart.predict.monitoring.records import TableCheck
from headstart.predict.monitoring.typos import usual_size_if_dwarfed
from headstart.predict.watched import MOST_CHECKED, WatchedEstimator, recorded
from headstart.tables.frames import read_column


class TableMonitor:
    """Compares every part of a table with the model as it was before the first.

    Attributes
    ----------
    before
        That model, or None if the table is its first.
    """

    def __init__(self, model: WatchedEstimator, n_rows: int, place: Callable[[int], str]) -> None:
        self._model, self._n_rows = model, n_rows
        self.before = copy(model) if model.__sklearn_is_fitted__() else None
        self._checker = model._checker(self.before and self.before._fitted(), n_rows, MOST_CHECKED)
        self._checker.place = place

    def add(self, X: Any, y: Any, sample_weight: Floats | None, numbers: Ints | None) -> None:
        """Take a part that the model has just learned, with its rows' numbers."""
        reader = self.before or self._model
        frame, targets = reader._frame(X), reader._targets(read_column(y))
        is_plain = self.before is None and reader._fitted().schema.exposure is None
        if is_plain and usual_size_if_dwarfed(targets) is None:
            return  # a first table can only show a typo, so its rows need not be read again
        reader._show(self._checker, reader._fitted(), frame, targets, sample_weight, numbers)

    def finish(self, name: str) -> TableCheck:
        """Return what the table shows, and enter it in the model's history."""
        check = replace(self._checker.finish(), n_rows=self._n_rows)
        self._model._learned = recorded(self._model._fitted(), check.score(name))
        return check

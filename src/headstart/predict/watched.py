"""What an estimator says of its predictions, and of the tables that it is given."""

from dataclasses import asdict, replace
from typing import Any

import numpy as np

from headstart._utils.arrays import Floats, Ints
from headstart.errors import InputError, LimitError
from headstart.predict.estimator import FittedModel
from headstart.predict.families.gaussian import Robust
from headstart.predict.forecasting.future import FutureTable
from headstart.predict.hierarchical.serving import NO_LEVELS, Served
from headstart.predict.inspection.shapley import shares_of, wide_shares
from headstart.predict.monitoring.checks import Checker
from headstart.predict.monitoring.records import TableCheck, TableScore
from headstart.predict.monitoring.shifts import (
    ColumnCounts,
    future_notes,
    is_unsettling,
    may_have_shifted,
)
from headstart.predict.preprocessing.reading import read_weights
from headstart.predict.preprocessing.remarks import warn_of
from headstart.predict.preprocessing.rows import Rows
from headstart.predict.timed import TimedEstimator
from headstart.tables.columns import Column
from headstart.tables.frames import CheckedColumns, Frame

MOST_CHECKED = 100_000  # rows of a table that is checked on request
_MOST_CHECKED_UNASKED = 2048
_TABLE_ROWS = 32  # a shorter call is part of a stream, and is checked only if a target is wild
_WILD = 4.0  # times a row's forecast, or the noise
_MOST_TABLES = 260  # in the history: five years of weeks
MAX_SHARES = 2**27  # numbers in one explanation: 1 GB
_BASE, _TASK = "base", "task"


class WatchedEstimator(TimedEstimator):
    """Explanations, checks of tables, and the warnings that those checks give."""

    @property
    def history_(self) -> list[dict[str, Any]]:
        return [asdict(score) for score in self._fitted().history]

    def explain(self, X: Any, *, label: Any = None) -> dict[str, Floats]:
        """Split each row's prediction into shares that add up to it.

        Parameters
        ----------
        X : table
        label : optional
            For a classifier, the class whose probability is explained. By default it is the second
            of two classes, or each row's most probable one among more.

        Returns
        -------
        dict of arrays
            `base` is the prediction for a new task with a typical row, at this row's time and
            exposure. `task` is what the task's own past adds to that. Each feature column then has
            its Shapley value against the typical row. All are in the units of the prediction.
        """
        learned = self._fitted()
        rows, engine = self._rows(learned, X), learned.engine
        names = share_names(learned)
        if rows.size * len(names) > MAX_SHARES:
            raise LimitError(
                f"{len(names):,} shares of {rows.size:,} rows are past the limit of {MAX_SHARES:,} "
                "numbers: explain fewer rows at a time"
            )
        chosen = self._classes_to_explain(learned, rows, label)

        def predict(variants: Rows, positions: Ints) -> Floats:
            mean = engine.predict(variants, NO_LEVELS, self._n_threads).mean
            return mean if chosen is None else mean[np.arange(len(mean)), chosen[positions]]

        if learned.wide is None:
            base, task, columns = shares_of(engine.state, rows, predict)
        else:
            matrix = learned.wide.split(learned.schema.split(self._frame(X), self._kind))[1]
            base, task, columns = wide_shares(learned.wide, engine.state, rows, matrix, predict)
        first = [base + task] if learned.schema.task is None else [base, task]
        return dict(zip(names, [*first, *columns], strict=True))

    def importances(self, X: Any, *, label: Any = None) -> dict[str, Any]:
        """Return the mean size of each share in `explain(X)` but the base, largest first.

        The columns are `column` and `importance`, which is in the units of the prediction.
        """
        shares = self.explain(X, label=label)
        return ranked({name: float(np.abs(share).mean()) for name, share in shares.items()})

    def check(self, X: Any, y: Any) -> TableCheck:
        """Say how the model predicts a table that it has not learned, and what looks wrong in it.

        Nothing is learned. `partial_fit` warns of the same `problems` and `notes`.

        Returns
        -------
        TableCheck
            With `is_far_off`, `problems`, `notes`, the `error`, `bias` and `coverage` beside their
            usual values, `shifted_columns`, `surprising_tasks` and `surprising_rows`.
        """
        learned = self._fitted()
        frame, target = self._read(X, y, None, afresh=False)
        checker = self._checker(learned, len(frame), MOST_CHECKED)
        self._show(checker, learned, frame, self._targets(target))
        return checker.finish()

    def summary(self) -> dict[str, Any]:
        """Return the model's size, family, weights, certificate and tables, ready for JSON."""
        with self._turn():
            return super().summary() | {"tables": self.history_}

    def _targets(self, column: Column) -> Floats:
        raise NotImplementedError

    def _class_labels(self) -> list[Any]:
        return []

    def _classes_to_explain(self, learned: FittedModel, rows: Rows, label: Any) -> Ints | None:
        if label is not None:
            raise InputError("label= is for a classifier")
        return None

    def _frame(self, X: Any, afresh: bool = False) -> Frame:
        return X if isinstance(X, Frame) else super()._frame(X, afresh)

    def _rows(self, learned: FittedModel, X: Any) -> Rows:
        rows, state = super()._rows(learned, X), learned.engine.state
        if not isinstance(X, CheckedColumns | Frame) and may_have_shifted(state, rows):
            warn_of(x.note for x in ColumnCounts.of(state, rows).shifts(state) if is_unsettling(x))
        return rows

    def _future_table(self, learned: FittedModel, X: Any) -> tuple[FutureTable, Any]:
        future, tasks = super()._future_table(learned, X)
        if not isinstance(X, CheckedColumns):
            warn_of(future_notes(learned.engine.state, future.rows))
        return future, tasks

    def _learn(
        self,
        learned: FittedModel,
        frame: Frame,
        targets: Floats,
        sample_weight: Any,
        levels: Floats | None,
    ) -> tuple[FittedModel, Served | None]:
        if frame.is_checked:
            return super()._learn(learned, frame, targets, sample_weight, levels)
        is_table = len(frame) >= _TABLE_ROWS
        # A pool forecasts each row as it learns it, so a stream's rows cost nothing to screen.
        is_screened = not is_table and learned.schema.time is None
        asked = NO_LEVELS if is_screened and levels is None else levels
        after, served = super()._learn(learned, frame, targets, sample_weight, asked)
        if not is_screened or (served and _has_wild(learned, targets, served.mean)):
            checker = self._checker(learned, len(frame), _MOST_CHECKED_UNASKED)
            reader = learned if learned.engine.n_rows else after
            self._show(checker, reader, frame, targets, sample_weight)
            check = checker.finish()
            warn_of([*check.problems, *check.notes])
            after = recorded(after, check.score()) if is_table else after
        return after, served

    def _checker(self, learned: FittedModel | None, n_rows: int, most: int) -> Checker:
        engine = learned.engine if learned and learned.engine.n_rows else None
        return Checker(
            engine,
            learned.history if learned else (),
            self._class_labels() if engine else [],
            expects_typos=getattr(self, "family", None) == Robust.tag,
            stride=1 + (n_rows - 1) // most,
            n_threads=self._n_threads,
        )

    def _show(
        self,
        checker: Checker,
        learned: FittedModel,
        frame: Frame,
        targets: Floats,
        sample_weight: Any = None,
        numbers: Ints | None = None,
    ) -> None:
        """Give the checker some rows, as `learned` reads them."""
        rows = self._rows(learned, frame)._replace(target=targets)
        if sample_weight is not None:
            rows = rows._replace(weight=read_weights(sample_weight, rows.size))
        roles = learned.schema.split(frame, self._kind)
        texts = {s.name for s in learned.engine.state.encoder.sources if s.is_text}
        names = learned.schema.feature_names
        labels = {name: roles.features[j] for j, name in enumerate(names) if name in texts}
        checker.add(rows, roles.task, labels, np.arange(rows.size) if numbers is None else numbers)


def share_names(learned: FittedModel) -> list[str]:
    """Return the keys of an explanation. The time's share is part of the base."""
    schema = learned.schema
    names = [name for name in schema.feature_names if not schema.time or name != schema.time.name]
    own = [f"{name} (column)" if name in (_BASE, _TASK) else name for name in names]
    return [_BASE, *own] if schema.task is None else [_BASE, _TASK, *own]


def recorded(learned: FittedModel, score: TableScore) -> FittedModel:
    """Return the model with one more table in its history."""
    return replace(learned, history=(*learned.history, score)[-_MOST_TABLES:])


def ranked(sizes: dict[str, float]) -> dict[str, Any]:
    """Return the mean sizes of an explanation's shares as a table of importances."""
    names = sorted((name for name in sizes if name != _BASE), key=lambda name: -sizes[name])
    return {"column": np.array(names, object), "importance": np.array([sizes[x] for x in names])}


def _has_wild(learned: FittedModel, targets: Floats, forecasts: Floats) -> bool:
    if forecasts.ndim > 1:
        return False
    usual = np.maximum(np.abs(forecasts), 2 * learned.engine.state.family.loss_scale)
    return bool((np.abs(targets - forecasts) > _WILD * usual).any())

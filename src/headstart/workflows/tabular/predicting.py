"""Predict for the rows of a table, from a model file."""

import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import polars as pl

from headstart.errors import HeadstartWarning, InputError, Setting
from headstart.predict import LifelongClassifier
from headstart.predict.inspection.shapley import ranked
from headstart.predict.monitoring.shifts import ColumnCounts, is_unsettling
from headstart.tables.dataset import Dataset
from headstart.tables.frames import CheckedColumns
from headstart.tables.loading import open_for_predicting
from headstart.tables.options import FileOptions
from headstart.workflows.progress import Advance, Watch, unwatched
from headstart.workflows.tabular.models import Estimator, open_model


@dataclass
class Predictions:
    """The table's own columns, then the model's. Rows are computed as they are asked for.

    `n_unknown` counts the rows so far whose task the model has never seen.
    """

    model: Estimator
    data: Dataset
    level: float
    with_rows_seen: bool
    quantiles: Sequence[float] = ()
    with_shares: bool = False
    n_unknown: int = field(default=0, init=False)
    _counts: ColumnCounts | None = field(default=None, init=False)
    _sizes: defaultdict[str, float] = field(default_factory=lambda: defaultdict(float), init=False)

    @property
    def notes(self) -> list[HeadstartWarning | str]:
        """What the user should know about the table, and about the columns of the rows so far."""
        model = self.model.pipeline.model
        notes, unsettling = self.data.notes, list[str]()
        for shift in filter(is_unsettling, self._counts.shifts(model) if self._counts else []):
            cause = next((x for x in notes if x.column == shift.column and x.value), None)
            notes = [note for note in notes if note is not cause]
            unsettling.append(shift.note + (f": {cause}" if cause else ""))
        return [*notes, *unsettling]

    @property
    def importances(self) -> dict[str, float]:
        """The mean size of each share, largest first, once all rows have been given."""
        table = ranked(self._sizes)
        return dict(zip(table["column"], table["importance"].tolist(), strict=True))

    @property
    def headers(self) -> list[str]:
        classes = self.data.schema.classes
        added = ["prediction", *([f"probability_{label}" for label in classes] or ["low", "high"])]
        added += [f"quantile_{level}" for level in self.quantiles]
        added += ["rows_seen"] if self.with_rows_seen else []
        if self.with_shares:
            added += [f"share_{name}" for name in self.model.pipeline.share_names]
        return [
            f"{name} (input)" if name in added else name for name in self.data.grid.header.names
        ] + added

    def rows(
        self, advance: Advance = lambda n_rows: None, *, typed: bool = False
    ) -> Iterator[tuple[object, ...]]:
        """Yield a row under `headers` for each row of the table, in its order.

        With `typed`, a feature that was read as numbers is given as numbers, not as its text.
        """
        for chunk in self.data.chunks():
            x = self.data.x(chunk)
            with self.data.naming_lines(chunk.rows):
                added = self._predicted(x)
            rows_seen = self.model.rows_seen(x)
            self.n_unknown += int(np.count_nonzero(rows_seen == 0))
            added += [rows_seen] if self.with_rows_seen else []
            added += self._shares(x) if self.with_shares else []
            self._count(x)
            own = [column.to_list() for column in chunk.columns]
            for reader in self.data.features if typed else ():
                if reader.kind == "number" and chunk.columns[reader.position].dtype == pl.String:
                    own[reader.position] = reader.read(chunk.columns[reader.position]).to_list()
            yield from zip(*own, *(column.tolist() for column in added), strict=True)
            advance(len(chunk.rows))

    def _shares(self, x: CheckedColumns) -> list[Any]:
        shares = self.model.explain(x)
        for name, share in shares.items():
            self._sizes[name] += float(np.abs(share).sum()) / self.data.n_rows
        return list(shares.values())

    def _count(self, x: CheckedColumns) -> None:
        pipeline = self.model.pipeline
        counts = ColumnCounts.of(pipeline.model, pipeline.rows(pipeline.frame(x)))
        self._counts = counts if self._counts is None else self._counts + counts

    def _predicted(self, x: CheckedColumns) -> list[Any]:
        if isinstance(self.model, LifelongClassifier):
            probabilities = self.model.predict_proba(x)
            return [self.model.classes_[probabilities.argmax(axis=1)], *probabilities.T]
        tail = (1 - self.level) / 2
        quantiles = self.model.predict_quantiles(x, [tail, 1 - tail, *self.quantiles])
        return [self.model.predict(x), *quantiles.T]


def check_levels(level: float, quantiles: Sequence[float] = ()) -> None:
    for name, value in [("level", level), *(("quantiles", q) for q in quantiles)]:
        if not 0 < value < 1:
            raise InputError(
                Setting(name), f" takes probabilities between 0 and 1, such as 0.9, not {value:g}"
            )


@contextmanager
def predict_file(
    table: str | os.PathLike[str],
    path: str | os.PathLike[str],
    options: FileOptions,
    *,
    level: float = 0.9,
    with_rows_seen: bool = False,
    quantiles: Sequence[float] = (),
    with_shares: bool = False,
    watch: Watch = unwatched,
) -> Iterator[Predictions]:
    """Check all of `table`, then yield its predictions from the model at `path`."""
    check_levels(level, quantiles)
    model, schema = open_model(path)
    if quantiles and schema.classes:
        raise InputError(
            Setting("quantiles"), f" is for a target of numbers, and {path} predicts classes"
        )
    with ExitStack() as stack:
        with watch("Checking", None) as advance:
            opening = open_for_predicting(table, options, schema, advance=advance)
            data = stack.enter_context(opening)
        yield Predictions(model, data, level, with_rows_seen, quantiles, with_shares)

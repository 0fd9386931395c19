"""Predict for the rows of a table, from a model file.

This reads the file's pipeline and builds no estimator: importing scikit-learn would take longer
than all the rest.
"""

import os
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import partial
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from headstart._utils.arrays import Floats, Ints
from headstart._utils.threads import n_threads_of
from headstart.errors import HeadstartWarning, InputError, Setting
from headstart.predict.inspection.shapley import ranked
from headstart.predict.monitoring.shifts import ColumnCounts, is_unsettling
from headstart.predict.pipeline import Pipeline
from headstart.storage.files import interpreting, read_model
from headstart.tables.dataset import Dataset
from headstart.tables.frames import CheckedColumns
from headstart.tables.loading import open_for_predicting
from headstart.tables.options import FileOptions
from headstart.tables.readers.grid import Chunk
from headstart.workflows.progress import Advance, Watch, unwatched


class Request(NamedTuple):
    """The columns that are wanted beside the prediction."""

    level: float = 0.9
    quantiles: Sequence[float] = ()
    with_rows_seen: bool = False
    with_shares: bool = False


class Predicted(NamedTuple):
    """Some rows' predictions with their quantiles or probabilities, and what else was found."""

    columns: list[Any]
    rows_seen: Ints
    shares: dict[str, Floats]
    counts: ColumnCounts


def predicted(pipeline: Pipeline, request: Request, n_threads: int, x: CheckedColumns) -> Predicted:
    model, rows = pipeline.model, pipeline.rows(pipeline.frame(x))
    predictive = model.predict(rows, n_threads)
    mean, tail = predictive.mean, (1 - request.level) / 2
    if pipeline.classes:
        columns = [pipeline.classes.array[mean.argmax(axis=1)], *mean.T]
    else:
        columns = [mean, *predictive.quantile(np.array([tail, 1 - tail, *request.quantiles]))]
    shares = pipeline.explain(rows, None, n_threads) if request.with_shares else {}
    return Predicted(columns, model.rows_seen(rows.task), shares, ColumnCounts.of(model, rows))


@dataclass
class Predictions:
    """The table's own columns, then the model's. Rows are computed as they are asked for.

    `predict` is given `n_chunks` chunks at a time. `n_unknown` counts the rows so far whose task
    the model has never seen.
    """

    pipeline: Pipeline
    data: Dataset
    request: Request
    predict: Callable[[CheckedColumns], Predicted]
    n_chunks: int = 1
    n_unknown: int = field(default=0, init=False)
    _counts: ColumnCounts | None = field(default=None, init=False)
    _sizes: defaultdict[str, float] = field(default_factory=lambda: defaultdict(float), init=False)

    @property
    def notes(self) -> list[HeadstartWarning | str]:
        """What the user should know about the table, and about the columns of the rows so far."""
        model = self.pipeline.model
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
        added += [f"quantile_{level}" for level in self.request.quantiles]
        added += ["rows_seen"] if self.request.with_rows_seen else []
        if self.request.with_shares:
            added += [f"share_{name}" for name in self.pipeline.share_names]
        return [
            f"{name} (input)" if name in added else name for name in self.data.grid.header.names
        ] + added

    def rows(
        self, advance: Advance = lambda n_rows: None, *, typed: bool = False
    ) -> Iterator[tuple[object, ...]]:
        """Yield a row under `headers` for each row of the table, in its order.

        With `typed`, a feature that was read as numbers is given as numbers, not as its text.
        """
        for chunk, added in self._predicted():
            own = [column.to_list() for column in chunk.columns]
            for reader in self.data.features if typed else ():
                if reader.kind == "number" and chunk.columns[reader.position].dtype == pl.String:
                    own[reader.position] = reader.read(chunk.columns[reader.position]).to_list()
            yield from zip(*own, *(column.tolist() for column in added), strict=True)
            advance(len(chunk.rows))

    def _predicted(self) -> Iterator[tuple[Chunk, list[Any]]]:
        chunks = self.data.chunks()
        while some := list(islice(chunks, self.n_chunks)):
            parts, first = [self.data.x(chunk) for chunk in some], 0
            x = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
            with self.data.naming_lines(np.concatenate([chunk.rows for chunk in some])):
                added, rows_seen, shares, counts = self.predict(CheckedColumns(x, self.data.schema))
            self.n_unknown += int(np.count_nonzero(rows_seen == 0))
            self._counts = counts if self._counts is None else self._counts + counts
            for name, share in shares.items():
                self._sizes[name] += float(np.abs(share).sum()) / self.data.n_rows
            added += [*[rows_seen] * self.request.with_rows_seen, *shares.values()]
            for chunk in some:
                yield chunk, [column[first : first + len(chunk.rows)] for column in added]
                first += len(chunk.rows)


def check_levels(level: float, quantiles: Sequence[float] = ()) -> None:
    for name, value in [("level", level), *(("quantiles", q) for q in quantiles)]:
        if not 0 < value < 1:
            raise InputError(
                Setting(name), f" takes probabilities between 0 and 1, such as 0.9, not {value:g}"
            )


def open_pipeline(path: str | os.PathLike[str]) -> tuple[Pipeline, int]:
    """Return what a saved regressor or classifier has learned, and the threads that it may use."""
    kind, state = read_model(path)
    if kind not in ("LifelongClassifier", "LifelongRegressor"):
        raise InputError(f"{path} holds a {kind}, which does not work on tables")
    with interpreting(path):
        return Pipeline.from_plain(state["learned"]), n_threads_of(state["settings"].get("n_jobs"))


@contextmanager
def predict_file(
    table: str | os.PathLike[str],
    path: str | os.PathLike[str],
    options: FileOptions,
    request: Request,
    watch: Watch = unwatched,
) -> Iterator[Predictions]:
    """Check all of `table`, then yield its predictions from the model at `path`."""
    check_levels(request.level, request.quantiles)
    pipeline, n_threads = open_pipeline(path)
    if request.quantiles and pipeline.classes:
        raise InputError(
            Setting("quantiles"), f" is for a target of numbers, and {path} predicts classes"
        )
    with ExitStack() as stack:
        with watch("Checking", None) as advance:
            schema, optional = pipeline.file_schema(), pipeline.optional
            opening = open_for_predicting(
                table, options, schema, optional=optional, advance=advance
            )
            data = stack.enter_context(opening)
        yield Predictions(pipeline, data, request, partial(predicted, pipeline, request, n_threads))

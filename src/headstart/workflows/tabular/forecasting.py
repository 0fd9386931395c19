"""Forecast the next steps of a model file's tasks, or retire some."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain, compress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from headstart._utils.words import counted
from headstart.errors import HeadstartWarning, InputError, MissingColumnError, Setting
from headstart.predict.forecasting.future import slip_note
from headstart.predict.model import Table
from headstart.predict.monitoring.shifts import future_notes
from headstart.predict.pipeline import Pipeline
from headstart.storage.store import ModelStore
from headstart.tables.columns import as_labels
from headstart.tables.frames import CheckedColumns
from headstart.tables.loading import open_for_predicting
from headstart.tables.names import Header, listed, quoted
from headstart.tables.options import FileOptions
from headstart.tables.schema import Schema
from headstart.workflows.tabular.models import Estimator, open_model
from headstart.workflows.tabular.predicting import check_levels


@dataclass
class Forecasts:
    """The model's table of forecasts, and remarks on the table of future values.

    The table may go on in `more`. `n_rows` and `notes` are complete once its rows have been read.
    """

    columns: Table
    notes: list[HeadstartWarning | str]
    more: Iterable[Table] = ()
    n_rows: int = field(default=0, init=False)

    def rows(self) -> Iterator[tuple[object, ...]]:
        for table in chain([self.columns], self.more):
            self.n_rows += len(table["time"])
            yield from zip(*(readable_times(x).tolist() for x in table.values()), strict=True)


Lines = Callable[[Estimator, int, CheckedColumns | None, dict[str, Any]], Forecasts]


def forecast_lines(
    model: Estimator, horizon: int, x: CheckedColumns | None, settings: dict[str, Any]
) -> Forecasts:
    return Forecasts(model.forecast(horizon, x, **settings), [*new_task_notes(model.pipeline, x)])


def new_task_notes(pipeline: Pipeline, x: CheckedColumns | None) -> list[HeadstartWarning]:
    tasks = None if x is None else pipeline.schema.tasks_in(x)
    labels = [] if tasks is None else [*filter(None, as_labels(tasks)[1])]
    unknown = sorted(compress(labels, pipeline.tasks.find(labels) < 0))
    text = f"forecast as new tasks, which the model has not seen: {listed(unknown)}"
    return [HeadstartWarning(text)] if unknown else []


def readable_times(times: NDArray[Any]) -> NDArray[Any]:
    """Return a model's times as a table would have them: dates alone, if all are at midnight."""
    if times.dtype.kind == "M" and np.all(times == times.astype("M8[D]")):
        return times.astype("M8[D]")
    return times


def forecast_file(
    path: str | os.PathLike[str],
    horizon: int,
    future: str | os.PathLike[str] | None,
    options: FileOptions,
    *,
    start: str | None = None,
    by: Sequence[str] | None = None,
    every: str | None = None,
    quantiles: Sequence[float] = (),
    level: float = 0.9,
    lines: Lines = forecast_lines,
) -> Forecasts:
    """Forecast `horizon` steps with the model at `path`, and the features in `future`."""
    check_levels(level, quantiles)
    model, schema = open_model(path)
    if schema.time is None:
        raise InputError(f"{path} has no time column: learn a new model with ", Setting("time"))
    needed = model.time_summary()["future_columns"]
    if by is not None:
        header = Header([*schema.task_names, *schema.specs])
        by = [header.names[at[0]] if (at := header.positions(name)) else name for name in by]
    settings: dict[str, Any] = {"by": by, "every": every, "quantiles": quantiles or None}
    if schema.classes and (asked := [name for name, x in settings.items() if x is not None]):
        raise InputError(Setting(asked[0]), f" is for numbers, and {path} predicts classes")
    settings = {"start": start} | ({} if schema.classes else settings | {"level": level})
    pipeline = model.pipeline
    slip = (
        slip_note(pipeline.forecaster[0], pipeline.column_names, pipeline.tasks.labels)
        if needed
        else ""
    )
    if future is not None:
        try:
            return _with_future(model, horizon, future, options, schema, needed, settings, lines)
        except MissingColumnError as error:
            error.args += (slip,)
            raise
    if needed:
        keys = listed([*schema.task_names, *schema.time_names])
        raise InputError(
            f"the forecast needs future values of {listed(needed)}: give ",
            *(Setting("future"), f" a table of them, with {keys}. "),
            *("If they are not known ahead, learn a model with ", Setting("past"), slip),
        )
    return lines(model, horizon, None, settings)


def _with_future(
    model: Estimator,
    horizon: int,
    future: str | os.PathLike[str],
    options: FileOptions,
    schema: Schema,
    needed: list[str],
    settings: dict[str, Any],
    lines: Lines,
) -> Forecasts:
    optional = {column.name for column in schema.columns} - set(needed)
    with open_for_predicting(future, options, schema, optional=optional) as data:
        if not (chunks := list(data.chunks())):
            raise InputError(f"{data.grid.label} has no rows under its header")
        parts = [data.x(chunk) for chunk in chunks]
        x = CheckedColumns({name: np.concatenate([p[name] for p in parts]) for name in parts[0]})
        with data.naming_lines(np.concatenate([chunk.rows for chunk in chunks])):
            given = model.pipeline.future(model.pipeline.frame(x))[0]
            found = lines(model, horizon, x, settings)
    notes: list[HeadstartWarning | str] = [
        f"{quoted(reader.name)} is missing in {counted(reader.n_missing, 'row')} of "
        f"{data.grid.label}, so those forecasts are less sure than their intervals say"
        for reader in data.features
        if reader.n_missing and reader.name in needed
    ]
    found.notes[:0] = *data.notes, *notes, *future_notes(model.pipeline.model, given.rows)
    return found


def retire_tasks(
    path: str | os.PathLike[str], tasks: Sequence[str], *, on_wait: Callable[[], None] | None = None
) -> int:
    """Retire `tasks`, and return how many are still forecast."""
    with ModelStore(path, on_wait=on_wait).transaction():
        model = open_model(path)[0].retire(list(tasks))
        model.save(path)
    return model.n_tasks_ - len(model.pipeline.forecaster[0].tasks.panel.retired)

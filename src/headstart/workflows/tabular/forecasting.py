"""Forecast each task's next steps, from a model file."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from headstart._utils.settings import count
from headstart._utils.words import counted
from headstart.errors import HeadstartWarning, InputError, MissingColumnError
from headstart.predict.forecasting.future import slip_note
from headstart.predict.monitoring.shifts import future_notes
from headstart.tables.frames import CheckedColumns
from headstart.tables.loading import open_for_predicting
from headstart.tables.names import listed, quoted
from headstart.tables.options import FileOptions
from headstart.tables.schema import Schema
from headstart.workflows.tabular.models import Estimator, open_model
from headstart.workflows.tabular.predicting import check_levels


@dataclass(frozen=True)
class Forecasts:
    """The model's table of forecasts, and remarks on the table of future values."""

    columns: dict[str, NDArray[Any]]
    notes: list[HeadstartWarning | str]

    @property
    def n_rows(self) -> int:
        return len(self.columns["time"])

    def rows(self) -> Iterator[tuple[object, ...]]:
        columns = self.columns | {"time": readable_times(self.columns["time"])}
        return zip(*(column.tolist() for column in columns.values()), strict=True)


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
    level: float = 0.9,
) -> Forecasts:
    """Forecast `horizon` steps with the model at `path`, and the features in `future`."""
    check_levels(level)
    count(horizon, "--horizon")
    model, schema = open_model(path)
    if schema.time is None:
        raise InputError(f"{path} has no time column: learn a new model with --time")
    needed = model.time_summary()["future_columns"]
    settings = {} if schema.classes else {"level": level}
    pipeline = model.pipeline
    slip = (
        slip_note(pipeline.forecaster[0], pipeline.column_names, pipeline.tasks.labels)
        if needed
        else ""
    )
    if future is not None:
        try:
            return _with_future(model, horizon, future, options, schema, needed, settings)
        except MissingColumnError as error:
            error.args += (slip,)
            raise
    if needed:
        keys = listed([*schema.task_names, *schema.time_names])
        raise InputError(
            f"the forecast needs future values of {listed(needed)}: give --future a table of "
            f"them, with {keys}. If they are not known ahead, learn a model with --ignore" + slip
        )
    return Forecasts(model.forecast(horizon, **settings), [])


def _with_future(
    model: Estimator,
    horizon: int,
    future: str | os.PathLike[str],
    options: FileOptions,
    schema: Schema,
    needed: list[str],
    settings: dict[str, float],
) -> Forecasts:
    optional = {column.name for column in schema.columns} - set(needed)
    with open_for_predicting(future, options, schema, optional=optional) as data:
        if not (chunks := list(data.chunks())):
            raise InputError(f"{data.grid.label} has no rows under its header")
        parts = [data.x(chunk) for chunk in chunks]
        x = CheckedColumns({name: np.concatenate([p[name] for p in parts]) for name in parts[0]})
        with data.naming_lines(np.concatenate([chunk.rows for chunk in chunks])):
            columns = model.forecast(horizon, x, **settings)
    notes: list[HeadstartWarning | str] = [
        f"{quoted(reader.name)} is missing in {counted(reader.n_missing, 'row')} of "
        f"{data.grid.label}, so those forecasts are less sure than their intervals say"
        for reader in data.features
        if reader.n_missing and reader.name in needed
    ]
    pipeline = model.pipeline
    notes += future_notes(pipeline.model, pipeline.future(pipeline.frame(x))[0].rows)
    if unknown := sorted(set(columns["task"]) - set(schema.known_tasks)):
        notes.append(f"forecast as new tasks, which the model has not seen: {listed(unknown)}")
    return Forecasts(columns, [*data.notes, *notes])

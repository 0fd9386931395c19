"""Predict and forecast with a model in shards. Each row goes to the shard that has its task."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial, reduce
from operator import add
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np

from headstart._utils.arrays import Floats, Ints
from headstart._utils.words import counted
from headstart.errors import (
    HeadstartWarning,
    InputError,
    LimitError,
    OmissionWarning,
    RowError,
    Setting,
)
from headstart.predict.forecast_table import forecast_rows
from headstart.predict.forecasting.future import omission
from headstart.predict.forecasting.totals import drawn_totals, n_draws_for, total_quantiles
from headstart.predict.model import Table
from headstart.predict.pipeline import Pipeline
from headstart.predict.preprocessing.labels import natural_order
from headstart.predict.shards import in_step, row_lots, shards_of
from headstart.storage.folders import Manifest, ShardStore
from headstart.tables.columns import as_labels
from headstart.tables.frames import CheckedColumns
from headstart.tables.options import FileOptions
from headstart.workflows.parallel import Engine
from headstart.workflows.progress import Watch, unwatched
from headstart.workflows.sharded.members import noting, open_member
from headstart.workflows.tabular.forecasting import Forecasts, Lines, forecast_lines, new_task_notes
from headstart.workflows.tabular.models import Estimator
from headstart.workflows.tabular.predicting import (
    Predicted,
    Predictions,
    Request,
    predict_file,
    predicted,
)

_CHUNKS_AT_A_TIME = 10  # for which every shard is opened once
_MOST_NUMBERS = 2**26  # in the draws of all totals: 512 MB


@dataclass(frozen=True)
class ShardedModel:
    """One version of a model in shards, to be read."""

    folder: Path
    manifest: Manifest

    @classmethod
    def open(cls, path: str | os.PathLike[str]) -> Self:
        return cls(ShardStore(path).folder, ShardStore(path).manifest())

    @property
    def shared_file(self) -> Path:
        return self.folder / self.manifest.shared

    def shard(self, number: int) -> Estimator:
        model = open_member(self.folder / self.manifest.shards[number].file)
        shared = open_member(self.shared_file).pipeline
        model.pipeline = in_step(model.pipeline, shared, self.manifest.last_step)
        return model

    def split(self, shared: Pipeline, x: CheckedColumns) -> list[tuple[int, Ints, CheckedColumns]]:
        """Return each shard that has some of these rows, with their places and their columns."""
        tasks = shared.schema.tasks_in(x)
        assert tasks is not None
        shards, schema = shards_of(row_lots(tasks), len(self.manifest.shards)), x.schema
        schema, order = schema and replace(schema, known_labels={}), shards.argsort(kind="stable")
        return [
            (int(shards[own[0]]), own, CheckedColumns({k: v[own] for k, v in x.items()}, schema))
            for own in np.split(order, np.flatnonzero(np.diff(shards[order])) + 1)
        ]


@contextmanager
def predict_in_shards(
    table: str | os.PathLike[str],
    path: str | os.PathLike[str],
    options: FileOptions,
    request: Request,
    engine: Engine,
    watch: Watch = unwatched,
) -> Iterator[Predictions]:
    model = ShardedModel.open(path)
    with predict_file(table, model.shared_file, options, request, watch) as found:
        predict = partial(_predicted_by_all, model, found.pipeline, request, engine)
        yield replace(found, predict=predict, n_chunks=_CHUNKS_AT_A_TIME)


def _predicted_by_all(
    model: ShardedModel, shared: Pipeline, request: Request, engine: Engine, x: CheckedColumns
) -> Predicted:
    parts = model.split(shared, x)
    found: list[Predicted] = list(engine.map(partial(_predicted, model, request), parts))
    order = np.concatenate([places for _, places, _ in parts]).argsort()
    columns, rows_seen, shares, counts = zip(*found, strict=True)
    return Predicted(
        [np.concatenate(each)[order] for each in zip(*columns, strict=True)],
        np.concatenate(rows_seen)[order],
        {name: np.concatenate([each[name] for each in shares])[order] for name in shares[0]},
        reduce(add, counts),
    )


def _predicted(
    model: ShardedModel, request: Request, asked: tuple[int, Ints, CheckedColumns]
) -> Predicted:
    number, places, x = asked
    try:
        shard = model.shard(number)
        return predicted(shard.pipeline, request, shard.n_threads, x)
    except RowError as error:
        error.row = int(places[error.row])
        raise


class _Totals(NamedTuple):
    """One shard's part in some totals, as a mean and (n_lines, n_draws) draws for each line."""

    table: Table
    means: Floats
    draws: Floats
    bounds: tuple[float, float]
    notes: list[HeadstartWarning]


def served(path: str | os.PathLike[str], engine: Engine) -> tuple[Path, Lines]:
    """Return the file and the `lines` with which `forecast_file` forecasts from all shards."""
    model = ShardedModel.open(path)
    return model.shared_file, partial(_forecast, model, engine)


def _forecast(
    model: ShardedModel,
    engine: Engine,
    shared: Estimator,
    horizon: int,
    x: CheckedColumns | None,
    settings: dict[str, Any],
) -> Forecasts:
    """Do `forecast_lines`. Lines of single tasks come shard by shard, as they are asked for."""
    shards, pipeline = model.manifest.shards, shared.pipeline
    asked: list[tuple[int, CheckedColumns | None]]
    if x is None:
        asked = [(k, None) for k, shard in enumerate(shards) if shard.n_active]
    else:
        asked = [(k, own) for k, _, own in model.split(pipeline, x)]
    if not asked:
        raise InputError("the model has no task that is not retired, so nothing to forecast")
    n_omitted = sum(x.n_active for x in shards) - sum(shards[k].n_active for k, _ in asked)
    by, notes = settings.get("by"), _Notes(n_omitted)
    if by is not None and "task" not in by and not {*pipeline.schema.task_names} <= {*by}:
        n_rows = horizon * sum(shard.n_active for shard in shards)
        add_up = partial(_totals, model, horizon, settings, n_rows)
        table = _summed(add_up, asked, engine, shared, settings, notes)
        return Forecasts(table, notes.found)

    def tables() -> Iterator[Table]:
        for own in engine.map(partial(_lines, model, horizon, settings), asked, one_a_worker=True):
            notes.add(own.notes)
            yield own.columns

    more = tables()
    return Forecasts(next(more), notes.found, more)


class _Notes:
    """The shards' notes, each once, with one count of the tasks that a future table leaves out."""

    def __init__(self, n_omitted: int) -> None:
        self.found: list[HeadstartWarning | str] = []
        self._n_omitted = n_omitted

    def add(self, notes: Any) -> None:
        distinct = {str(x): x for x in (*self.found, *notes) if not isinstance(x, OmissionWarning)}
        self._n_omitted += sum(x.value for x in notes if isinstance(x, OmissionWarning))  # type: ignore[misc]
        self.found[:] = [*distinct.values(), *[omission(self._n_omitted)] * bool(self._n_omitted)]


def _lines(
    model: ShardedModel,
    horizon: int,
    settings: dict[str, Any],
    asked: tuple[int, CheckedColumns | None],
) -> Forecasts:
    shard = model.shard(asked[0])
    key = shard.pipeline.schema.task
    if key and "untyped" in key.types:  # or one shard's ids might be numbers, and another's text
        key = replace(key, types=(*("text" if x == "untyped" else x for x in key.types),))
        shard.pipeline = replace(shard.pipeline, schema=replace(shard.pipeline.schema, task=key))
    with noting() as notes:
        found = forecast_lines(shard, horizon, asked[1], settings)
    return Forecasts(found.columns, [*found.notes, *notes])


def _totals(
    model: ShardedModel,
    horizon: int,
    settings: dict[str, Any],
    n_rows: int,
    beyond: float,
    asked: tuple[int, CheckedColumns | None],
) -> _Totals:
    (number, x), shard = asked, model.shard(asked[0])
    pipeline, wanted = shard.pipeline, (settings[name] for name in ("start", "by", "every"))
    with noting() as notes:
        frame = None if x is None else pipeline.frame(x)
        table, rows, cells, bounds = forecast_rows(pipeline, horizon, frame, *wanted, beyond=beyond)
    cells = np.arange(rows.size) if cells is None else cells
    _check_room(len(table["time"]), n_draws_for(n_rows))
    forecaster = pipeline.forecaster[0]
    parts = drawn_totals(forecaster, rows, cells, shard.n_threads, (number, n_rows))
    means, draws = map(np.concatenate, zip(*parts, strict=True))
    return _Totals(table, means, draws, bounds, [*notes, *new_task_notes(pipeline, x)])


def _summed(
    add_up: Any,
    asked: list[tuple[int, CheckedColumns | None]],
    engine: Engine,
    shared: Estimator,
    settings: dict[str, Any],
    notes: _Notes,
    beyond: float = np.inf,
) -> Table:
    """Add the shards' draws of each line, which share their shocks, and take the quantiles."""
    lines: dict[tuple[Any, ...], tuple[Any, float, Floats]] = {}
    bounds, own_notes, is_one_period = set(), [], settings["every"] == "horizon"
    for part in engine.map(partial(add_up, beyond), asked, one_a_worker=True):
        labels = (
            np.array(names, object)[codes] for codes, names in map(as_labels, part.table.values())
        )
        cells = zip(*part.table.values(), strict=True)
        for key, own, mean, draws in zip(
            zip(*labels, strict=True), cells, part.means, part.draws, strict=True
        ):
            key = key[: len(key) - is_one_period]
            first, total, sums = lines.get(key, (own, 0.0, 0.0))
            lines[key] = min(first, own, key=lambda line: line[-1]), total + mean, sums + draws
        bounds.add(part.bounds)
        own_notes += part.notes
        _check_room(len(lines), part.draws.shape[1])
    firsts, ends = zip(*bounds, strict=True)
    if np.ptp(firsts) > 0:
        raise InputError("the tasks end at different times, so totals need a ", Setting("start"))
    if np.ptp(ends) > 0:  # A period that one shard has whole, another may lack a part of.
        return _summed(add_up, asked, engine, shared, settings, notes, min(ends))
    notes.add(own_notes)
    n_ids = len(part.table) - 1
    order = sorted(lines, key=lambda x: (*map(natural_order, x[:n_ids]), lines[x][0][-1]))
    cells, means, draws = zip(*(lines[key] for key in order), strict=True)
    table = {}
    for (name, like), column in zip(part.table.items(), zip(*cells, strict=True), strict=True):
        is_alike = all(type(cell) is type(like[0]) for cell in column)
        table[name] = np.array(column, like.dtype) if is_alike else np.array(column, object)
    tail, quantiles = (1 - settings["level"]) / 2, settings["quantiles"] or ()
    levels = np.array([tail, 1 - tail, *quantiles])
    forecaster, mean = shared.pipeline.forecaster[0], np.array(means)
    found = total_quantiles(forecaster, np.array(draws), mean, levels)
    names = ["prediction", "low", "high", *(f"quantile_{level}" for level in quantiles)]
    return table | dict(zip(names, [mean, *found], strict=True))


def _check_room(n_lines: int, n_draws: int) -> None:
    if n_lines * n_draws > _MOST_NUMBERS:
        raise LimitError(
            f"{counted(n_lines, 'total')} across shards are past the limit of "
            f"{_MOST_NUMBERS // n_draws:,}: add up longer periods with ",
            Setting("every"),
        )

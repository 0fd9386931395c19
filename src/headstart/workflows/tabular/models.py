"""The estimator that goes with a table's schema, and what can be said of it."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from headstart._results.evaluation import Grouping
from headstart._utils.settings import several
from headstart.errors import InputError, Message, Setting
from headstart.predict import LifelongClassifier, LifelongRegressor
from headstart.predict.families.registry import AUTO
from headstart.predict.forecasting.holidays import Holidays
from headstart.storage.store import ModelStore
from headstart.tables.dataset import TableBatch
from headstart.tables.frames import CheckedColumns
from headstart.tables.names import Header, listed, name_order, tidy
from headstart.tables.options import FileOptions, TableOptions
from headstart.tables.readers.formats import open_grid
from headstart.tables.readers.source import open_source
from headstart.tables.roles import too_late
from headstart.tables.schema import Schema

_N_AT_EACH_END = 5

Estimator = LifelongClassifier | LifelongRegressor


def new_model(
    schema: Schema,
    options: TableOptions | None = None,
    *,
    experts: str | Sequence[str] = "all",
    random_state: int | None = 0,
    n_jobs: int | None = None,
) -> Estimator:
    """Return an estimator for tables of this schema that has learned nothing."""
    roles: dict[str, Any] = {"exposure": schema.exposure, "time": as_setting(schema.time_names)}
    roles["groups"] = list(schema.groups)
    settings = _settings(options or TableOptions(), schema)
    if schema.classes:
        settings.pop("absent", None)
    taken = [*schema.groups, *settings.get("outside", ())]
    return (LifelongClassifier if schema.classes else LifelongRegressor)(
        task=as_setting(schema.task_names),
        experts=experts,
        categorical=[name for name in schema.named("category") if name not in taken] or None,
        random_state=random_state,
        n_jobs=n_jobs,
        **{role: columns for role, columns in roles.items() if columns},
        **settings,
    )


def check_unchanged(model: Estimator, options: TableOptions) -> None:
    """Refuse a setting that an existing model was not started with."""
    own = model.get_params()
    for name, value in _settings(options, model.pipeline.schema).items():
        if name == "absent" and value == "unknown" and own.get(name) is None:
            continue
        if name in own and several(own[name]) != several(value):
            raise too_late(name)


def _settings(options: TableOptions, schema: Schema) -> dict[str, Any]:
    given: dict[str, Any] = {"family": options.family, "absent": options.absent}
    given["holidays"], header = _holidays(options), Header(schema.specs)
    for role, entries in ("past", options.past), ("outside", options.outside):
        names = [
            x
            for entry in entries
            for x in ([entry] if header.positions(entry) else entry.split(","))
        ]
        given[role] = [[*schema.specs][header.find(name, "the table")] for name in names]
    settings = {name: value for name, value in given.items() if value}
    words = [word.strip().lower() for entry in options.season for word in entry.split(",")]
    if words in (["auto"], ["none"]):
        settings["season"] = None if words == ["none"] else "auto"
    elif words:
        settings["season"] = [float(w) if w.replace(".", "", 1).isdecimal() else w for w in words]
    return settings


def _holidays(options: TableOptions) -> str | dict[str, str] | None:
    """Return a country's code as it is, or read the file that is named."""
    if options.holidays is None or not (path := Path(options.holidays)).suffix:
        return options.holidays
    with open_source(path) as source:
        grid = open_grid(source, FileOptions(encoding=options.encoding), [])
        chunks = [chunk.columns for chunk in grid.read()]
    columns = {str(j): pl.concat(parts) for j, parts in enumerate(zip(*chunks, strict=True))}
    return Holidays.parse(columns, options.dates).table


def family_sentence(model: LifelongRegressor) -> Message:
    """Say which family a regressor is using, and how it came by it."""
    how = ("chosen from the data; ", Setting("family"), " names another")
    return Message(
        f"The family is {model.family_} (", *(how if model.family == AUTO else ["as asked"]), ")."
    )


def time_sentence(model: Estimator) -> str:
    """Say what a model with a time has found: the step, the seasons, and what forecasts need."""
    found = model.time_summary()
    step = f"A {'step' if found['regular'] else 'typical gap'} is {found['step']}"
    lengths = " and ".join(f"{steps:.4g}" for steps in found["seasons"])
    text = (
        f"{step}, and {f'the season lasts {lengths} steps' if lengths else 'there is no season'}."
    )
    needed = found["future_columns"]
    return text + (f" Forecasts need future values of {listed(needed)}." if needed else "")


def columns_of(schema: Schema, batch: TableBatch) -> CheckedColumns:
    """Return a batch's X in one order, so that a file's own does not touch the last digit."""
    return CheckedColumns({name: batch.x[name] for name in sorted(batch.x, key=name_order)}, schema)


def open_model(path: str | os.PathLike[str]) -> tuple[Estimator, Schema]:
    """Return a saved regressor or classifier, and how its tables are to be read."""
    model = ModelStore(path).open()
    if not isinstance(model, Estimator):
        raise InputError(f"{path} holds a {type(model).__name__}, which does not work on tables")
    return model, model.pipeline.file_schema()


def as_setting(names: Sequence[str]) -> str | list[str] | None:
    """Return columns as an estimator's `task` or `time` names them."""
    return list(names) if len(names) > 1 else next(iter(names), None)


def new_columns(known: Schema, asked: Sequence[str]) -> list[str]:
    """Return those of the `asked` columns that the model does not use yet."""
    target = known.target.name if known.target else None
    roles = Header(filter(None, [*known.task_names, target, *known.time_names, known.weight]))
    used = Header(known.named("number", "date", "category", "empty"))
    ignored, names = known.named("ignored", "distinct"), list[str]()
    for name in used.lacks(asked):
        if roles.positions(name):
            raise InputError(
                Setting("add_columns", name), ": that column has another role", column=name
            )
        if not Header(names).positions(name):
            names.append(next((ignored[at] for at in Header(ignored).positions(name)), tidy(name)))
    return sorted(names, key=name_order)


def add_columns(model: Estimator, schema: Schema, names: Sequence[str], table: str) -> None:
    """Give the model these columns, of the kinds that the `table` has shown them to be."""
    for name in names:
        if name not in schema.named("number", "date", "category"):
            raise InputError(
                Setting("add_columns", name),
                f": {table} has no values in such a column",
                column=name,
            )
    for is_category in (False, True):
        if some := [name for name in names if (name in schema.named("category")) == is_category]:
            model.add_columns(some, categorical=is_category)


def shown_class(model: Estimator) -> Any:
    """Return the `label` for a model's views: of three classes or more, the last."""
    classes = list(getattr(model, "classes_", []))
    return classes[-1] if len(classes) > 2 else None


def grouping_of(model: Estimator) -> Grouping | None:
    """Return each source's variance, and each group's highest and lowest levels."""
    label, effects = shown_class(model), {}
    for group in model.summary()["groups"]:
        table = model.group_effects(group, label=label)
        order = np.argsort(-table["effect"], kind="stable")
        if len(order) > 2 * _N_AT_EACH_END:
            order = np.append(order[:_N_AT_EACH_END], order[-_N_AT_EACH_END:])
        effects[group] = _records({k: v[order] for k, v in table.items() if k != "group"})
    if not effects:
        return None
    return Grouping(variances=_records(model.variance_components(label=label)), effects=effects)


def _records(columns: dict[str, Any]) -> list[dict[str, Any]]:
    rows = zip(*(np.asarray(column).tolist() for column in columns.values()), strict=True)
    return [dict(zip(columns, row, strict=True)) for row in rows]

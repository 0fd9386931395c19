"""The estimator that goes with a table's layout, and what it remembers of its tables."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from headstart._results.evaluation import Grouping
from headstart._utils.settings import several
from headstart.errors import InputError
from headstart.predict import LifelongClassifier, LifelongRegressor
from headstart.predict.erasure import TABLES_KEY
from headstart.predict.families.registry import AUTO
from headstart.storage.files import interpreting
from headstart.storage.records import from_plain, to_plain
from headstart.storage.store import load
from headstart.tables.dataset import TableBatch
from headstart.tables.fingerprints import Fingerprint
from headstart.tables.frames import CheckedColumns
from headstart.tables.names import Header, listed, name_order, quoted, tidy
from headstart.tables.options import TableOptions
from headstart.tables.roles import too_late
from headstart.tables.schema import ColumnSpec, TableSchema


@dataclass(frozen=True)
class History:
    """Kept in the model's metadata, so a field's name is part of the format."""

    layout: TableSchema
    learned: tuple[Fingerprint, ...] = ()


def new_model(
    layout: TableSchema,
    options: TableOptions | None = None,
    *,
    experts: str | Sequence[str] = "all",
    random_state: int | None = 0,
    n_jobs: int | None = None,
) -> Any:
    """Return an estimator for tables of this layout that has learned nothing."""
    roles: dict[str, Any] = {"exposure": layout.exposure, "time": layout.time}
    roles["groups"] = list(layout.groups)
    return (LifelongClassifier if layout.classes else LifelongRegressor)(
        task=layout.task,
        experts=experts,
        categorical=[name for name in layout.named("category") if name not in layout.groups]
        or None,
        random_state=random_state,
        n_jobs=n_jobs,
        **{role: columns for role, columns in roles.items() if columns},
        **_settings(options or TableOptions()),
    )


def check_unchanged(model: Any, options: TableOptions) -> None:
    """Refuse a family or a season that an existing model was not started with."""
    own = model.get_params()
    for name, value in _settings(options).items():
        if name in own and several(own[name]) != several(value):
            raise too_late(f"--{name}")


def _settings(options: TableOptions) -> dict[str, Any]:
    settings: dict[str, Any] = {"family": options.family} if options.family else {}
    words = [word.strip().lower() for entry in options.season for word in entry.split(",")]
    if words in (["auto"], ["none"]):
        settings["season"] = None if words == ["none"] else "auto"
    elif words:
        settings["season"] = [float(w) if w.replace(".", "", 1).isdecimal() else w for w in words]
    return settings


def family_sentence(model: Any) -> str:
    """Say which family a regressor is using, and how it came by it."""
    how = "chosen from the data; --family names another" if model.family == AUTO else "as asked"
    return f"The family is {model.family_} ({how})."


def time_sentence(model: Any) -> str:
    """Say what a model with a time has found: the step, the seasons, and what forecasts need."""
    found = model.time_summary()
    step = f"A {'step' if found['regular'] else 'typical gap'} is {found['step']}"
    lengths = " and ".join(f"{steps:.4g}" for steps in found["seasons"])
    text = (
        f"{step}, and {f'the season lasts {lengths} steps' if lengths else 'there is no season'}."
    )
    needed = found["future_columns"]
    return text + (f" Forecasts need future values of {listed(needed)}." if needed else "")


def learn_batch(model: Any, layout: TableSchema, batch: TableBatch) -> None:
    """Learn a batch of a table, which need not show every class."""
    # In one order, so that a file's order of columns does not touch even the last digit.
    x = CheckedColumns({name: batch.x[name] for name in sorted(batch.x, key=name_order)})
    classes = {"classes": layout.classes} if layout.classes else {}
    model.partial_fit(x, batch.y, sample_weight=batch.weight, **classes)


def open_model(path: str | os.PathLike[str]) -> tuple[Any, History]:
    """Return a saved regressor or classifier, and how its tables are to be read."""
    model = load(path)
    if not isinstance(model, LifelongClassifier | LifelongRegressor):
        raise InputError(f"{path} holds a {type(model).__name__}, which does not work on tables")
    history = History(own := _own_layout(model))
    if TABLES_KEY in model.metadata_:
        with interpreting(path):
            history = from_plain(History, model.metadata_[TABLES_KEY])
    used = set(history.layout.named("number", "date", "category", "empty"))
    added_in_python = [column.name for column in own.columns if column.name not in used]
    layout = history.layout.with_columns(added_in_python, own.named("category"))
    return model, replace(history, layout=replace(layout, known_tasks=(*model.tasks_,)))


def save_model(model: Any, history: History, path: str | os.PathLike[str]) -> None:
    model.metadata_[TABLES_KEY] = to_plain(
        replace(history, layout=replace(history.layout, known_tasks=()))
    )
    model.save(path)


def role_names(model: Any) -> tuple[str | None, tuple[str, ...], str | None]:
    """Return the names of a fitted model's exposure, groups and time, which may be positions."""
    schema, settings = model.pipeline.schema, model.get_params()

    def names(role: str) -> tuple[str, ...]:
        given = [] if settings.get(role) is None else several(settings[role])
        return tuple(schema.names[schema.position(column)] for column in given)

    return next(iter(names("exposure")), None), names("groups"), next(iter(names("time")), None)


def _own_layout(model: Any) -> TableSchema:
    """Return the layout of a model that has only learned in Python."""
    summary, exposure, groups, time = model.summary(), *role_names(model)
    kinds = summary["columns"] | dict.fromkeys(groups, "category")
    kinds |= {exposure: "number"} if exposure else {}
    return TableSchema(
        task=summary["task"],
        target=None,
        columns=tuple(ColumnSpec(name, kind) for name, kind in kinds.items() if name != time),
        exposure=exposure,
        groups=groups,
        time=time,
        classes=tuple(summary.get("classes", ())),
    )


def new_columns(known: TableSchema, asked: Sequence[str]) -> list[str]:
    """Return those of the `asked` columns that the model does not use yet."""
    target = known.target.name if known.target else None
    roles = Header(filter(None, [known.task, target, known.time, known.weight]))
    used = Header(known.named("number", "date", "category", "empty"))
    ignored, names = known.named("ignored"), list[str]()
    for name in used.lacks(asked):
        if roles.positions(name):
            raise InputError(f"--add-column {quoted(name)}: that column has another role")
        if not Header(names).positions(name):
            names.append(next((ignored[at] for at in Header(ignored).positions(name)), tidy(name)))
    return sorted(names, key=name_order)


def add_columns(model: Any, layout: TableSchema, names: Sequence[str], table: str) -> None:
    """Give the model these columns, of the kinds that the `table` has shown them to be."""
    for name in names:
        if name not in layout.named("number", "date", "category"):
            raise InputError(f"--add-column {quoted(name)}: {table} has no values in such a column")
    for is_category in (False, True):
        if some := [name for name in names if (name in layout.named("category")) == is_category]:
            model.add_columns(some, categorical=is_category)


_N_AT_EACH_END = 5


def shown_class(model: Any) -> Any:
    """Return the `label` for a model's views: of three classes or more, the last."""
    classes = list(getattr(model, "classes_", []))
    return classes[-1] if len(classes) > 2 else None


def grouping_of(model: Any) -> Grouping | None:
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

"""Bind a table in memory to a schema: infer one from a first table, and read later ones by it.

Text is typed by the readers that files have, so `pd.read_csv` and `fit` make the same model as
`headstart learn`. A file's rows come here too, already typed, with the schema that they showed.
"""

from collections.abc import Collection, Sequence
from dataclasses import replace
from hashlib import blake2b
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from headstart._utils.arrays import Floats
from headstart._utils.callers import warn
from headstart._utils.settings import several
from headstart.errors import ColumnWarning, InputError, MissingColumnError
from headstart.tables import diagnostics, dtypes
from headstart.tables.columns import Column, as_labels, first_value, holds_text, is_missing
from headstart.tables.frames import Frame, SparseColumns
from headstart.tables.inference import ColumnReader, TaskValueFinder, settle_styles
from headstart.tables.keys import TaskKey, id_type
from headstart.tables.names import Header, listed, name_order, quoted
from headstart.tables.options import FileOptions
from headstart.tables.readers.grid import Chunk, Grid
from headstart.tables.roles import refuse_two_roles
from headstart.tables.schema import LEARNED, ColumnSpec, Schema
from headstart.tables.time_column import TimeColumn

Named = Sequence[str | int] | str | int | None
"""Columns as a setting names them."""

_FEW_LEVELS = 16  # text with so few values may well be labels, whatever some of them spell
_FEWEST_FOR_A_UNIT = 30  # rows: in fewer, 2XL or 4WD is as likely a label as a quantity
_MOST_SEEN = 1000  # of a distinct column's values


class Roles(NamedTuple):
    """A table's columns, by what they are for. The time is in stamps, and is a feature too."""

    task: Column | None
    exposure: Column | None
    features: Sequence[Column]
    time: Floats | None = None


def infer_schema(
    frame: Frame,
    *,
    task: Named = None,
    time: Named = None,
    exposure: Named = None,
    groups: Named = None,
    categorical: Named = None,
    numeric: Named = None,
) -> Schema:
    """Give a first table's columns their roles and their kinds.

    Named features are put in the order of their names, so that the table's own changes nothing.
    """
    names = tuple(frame.names or (f"x{j}" for j in range(len(frame.columns))))
    given = frame.schema or Schema()
    schema = Schema(names=names, is_named=frame.names is not None, **_spellings(given))
    ids, times, exposed, grouped, labelled, measured = (
        tuple(dict.fromkeys(map(schema.name_of, [] if each is None else several(each))))
        for each in (task, time, exposure, groups, categorical, numeric)
    )
    grouped = tuple(name for name in grouped if name not in ids or len(ids) == 1)
    refuse_two_roles(task=ids, time=times, exposure=exposed, groups=grouped)
    refuse_two_roles(time=times, categorical=labelled)
    position = {name: j for j, name in enumerate(names)}
    if ids:
        firsts = (frame.first_value(position[name]) for name in ids)
        key = given.task if given.task_names == ids else TaskKey(ids, (*map(id_type, firsts),))
        schema = replace(schema, task=key)
    if times:
        column = given.time if given.time and {*given.time_names} == {*times} else None
        if column is None or not column.kind:
            column = TimeColumn.named(times)
            column = column.settled([frame.as_given(position[name]) for name in column.names])
        schema = replace(schema, time=replace(column, span=None))
    schema = replace(schema, exposure=next(iter(exposed), None), groups=grouped)
    asked = {*labelled, *grouped, *measured, *exposed}
    specs, open_names = [x for x in given.columns if x.kind == "ignored"], []
    for name in (name for name in names if name not in (*ids, *times)):
        if name in labelled or name in grouped or position[name] in frame.categories:
            specs.append(replace(given.specs.get(name, ColumnSpec(name, "empty")), kind="category"))
        elif name in given.specs:
            specs.append(given.specs[name])
        elif isinstance(frame.columns, SparseColumns):  # to look would make it dense
            specs.append(ColumnSpec(name, "number"))
        else:
            open_names.append(name)
    schema = _typed(
        schema.with_specs(specs), {x: frame.columns[position[x]] for x in open_names}, asked
    )
    if frame.schema is None and schema.task and not isinstance(frame.columns, SparseColumns):
        schema = _with_task_values(schema, dict(zip(names, frame.columns, strict=True)))
    used = {*schema.named(*LEARNED), *(ids if len(ids) > 1 else ())} - {*exposed}
    features = [name for name in names if name in used or name in times[:1]]
    if schema.time is not None:
        features[features.index(times[0])] = schema.time.name
    return replace(schema, feature_names=sorted(features, key=name_order))


def without_giveaways(
    schema: Schema, frame: Frame, y: Any, target: Column, targets: Floats, kept: Collection[str]
) -> Schema:
    """Leave out the features that only number the rows, or that are the target itself.

    `y` is as the user gave it, `target` is its column, and `targets` its numbers or classes' codes.
    """
    if isinstance(frame.columns, SparseColumns):
        return schema
    x, left_out = dict(zip(schema.names, frame.columns, strict=True)), []
    for name in (name for name in schema.feature_names if name in schema.specs):
        is_asked = name in kept or frame.is_checked
        if diagnostics.is_target(name, x[name], y, target, is_named=schema.is_named):
            warn(diagnostics.target_note(name))
        elif not is_asked and diagnostics.numbers_rows(
            name, x[name], lambda: schema.tasks_in(x), targets
        ):
            warn(diagnostics.row_number_note(name, "to learn it from now on, call add_columns"))
        else:
            continue
        left_out.append(name)
    return replace(
        schema.with_specs([ColumnSpec(name, "ignored") for name in left_out]),
        feature_names=[name for name in schema.feature_names if name not in left_out],
    )


def updated(schema: Schema, frame: Frame, targets: Floats) -> tuple[Schema, list[str]]:
    """Return the schema after a table that is to be learned, and the features that it has earned.

    Those are text columns that were all distinct, and now repeat. They come last.
    """
    if frame.schema is not None:
        schema = _merged(schema, frame.schema)
    elif (
        schema.is_named and frame.names and not frame.is_checked and (*frame.names,) != schema.names
    ):
        known = {*schema.names, *schema.specs, schema.target and schema.target.name, schema.weight}
        if new := [name for name in frame.names if name not in known]:
            warn(diagnostics.unused_note(new, "to learn them from now on, call add_columns"))
    if not (waiting := schema.unsettled):
        return schema, []
    x = _by_name(schema, frame)
    if frame.schema is None:
        empty = {spec.name: x[spec.name] for spec in waiting if spec.kind == "empty"}
        schema = _typed(schema, empty, empty)
        if carried := [spec.name for spec in waiting if spec.by_task is not None]:
            schema = _with_task_values(schema, x, carried)
    texts = [spec for spec in waiting if spec.kind == "distinct" and spec.name in x]
    specs = [_watched(spec, x[spec.name], targets) for spec in texts]
    earned = [spec.name for spec in specs if spec.kind == "category"]
    for name in earned:
        warn(ColumnWarning(f"column {quoted(name)} now repeats, so it is learned", column=name))
    if specs != texts:
        schema = replace(schema.with_specs(specs), feature_names=[*schema.feature_names, *earned])
    return schema, earned


def bind(schema: Schema, frame: Frame, owner: str) -> Roles:
    """Return a frame's columns by role, typed as the schema says. `owner` names the model."""
    if not _has_names(schema, frame) and len(frame.columns) != len(schema.names):
        raise InputError(
            f"X has {len(frame.columns)} features, but {owner} is expecting "
            f"{len(schema.names)} features as input"
        )
    if isinstance(frame.columns, SparseColumns) and schema.time is None:
        at = {name: j for j, name in enumerate(schema.names)}
        x = {
            name: frame.columns[at[name]] for name in [*schema.task_names, schema.exposure] if name
        }
        features = frame.columns.chosen([at[name] for name in schema.feature_names])
        return Roles(schema.tasks_in(x), x.get(schema.exposure or ""), features)
    x, stamps = _by_name(schema, frame), None
    tasks = schema.tasks_in(x)
    untyped = [name for name in schema.quantities if x[name].dtype.kind in "OU"]
    if texts := {name: x[name] for name in untyped if str in map(type, x[name].tolist())}:
        x |= _parsed(schema, texts)
    for spec in schema.unsettled:
        if spec.by_task and tasks is not None:
            x[spec.name] = spec.filled(x[spec.name], tasks)
    if (time := schema.time) is not None:
        order = frame.names if _has_names(schema, frame) else schema.names
        assert order is not None
        stamps = time.stamps([frame.as_given(order.index(name)) for name in time.names])
        x[time.name] = time.as_feature(stamps)
    exposure = None if schema.exposure is None else x[schema.exposure]
    return Roles(tasks, exposure, [x[name] for name in schema.feature_names], stamps)


def warn_of_names(schema: Schema, frame: Frame, owner: str) -> None:
    """Say, in scikit-learn's words, that columns go by position although one side names them."""
    names = schema.names if schema.is_named else frame.names
    if _has_names(schema, frame) or names is None or all(map(str.isdecimal, names)):
        return
    if schema.is_named:
        text = f"X does not have valid feature names, but {owner} was fitted with feature names"
    else:
        text = f"X has feature names, but {owner} was fitted without feature names"
    warn(ColumnWarning(text))


def _has_names(schema: Schema, frame: Frame) -> bool:
    return frame.names is not None and (
        schema.is_named or {*frame.names} >= {*schema.task_names, *schema.named(*LEARNED)}
    )


def _by_name(schema: Schema, frame: Frame) -> dict[str, Column]:
    if not _has_names(schema, frame):
        return dict(zip(schema.names, frame.columns, strict=False))
    x = dict(zip(frame.names or (), frame.columns, strict=True))
    if absent := [name for name in schema.required if name not in x]:
        problem = f"X lacks columns that the model was fitted on: {listed(absent, 12)}"
        raise MissingColumnError(problem, column=absent[0])
    return x


def _merged(own: Schema, shown: Schema) -> Schema:
    """Take in what a file has shown. It cannot change which columns are learned."""
    learned = set(own.named(*LEARNED))
    specs = [
        spec
        for spec in shown.columns
        if (spec.name not in own.specs and spec.kind == "ignored")
        or (spec.name in learned and spec.kind in LEARNED)
    ]
    return replace(own.with_specs(specs), **_spellings(shown))


def _spellings(schema: Schema) -> dict[str, Any]:
    names = "target", "weight", "censored", "missing", "separator", "decimal", "dates"
    return {name: getattr(schema, name) for name in names}


def _cells(column: Column) -> pl.Series:
    if column.dtype.kind in "fiub":
        return pl.Series(column, nan_to_null=True)
    codes, labels = as_labels(column)
    return pl.Series(labels, dtype=pl.String).gather(codes)


def _readers(schema: Schema, names: Sequence[str]) -> list[ColumnReader]:
    grid = Grid("X", Header(names), lambda: iter(()), separator=schema.separator, is_file=False)
    options = FileOptions(missing=schema.missing)
    readers = [ColumnReader(grid, j, name, options) for j, name in enumerate(names)]
    for reader in readers:
        if spec := schema.specs.get(reader.name):
            reader.recall(spec, may_be_dates=schema.target is None)
    return readers


def _typed(schema: Schema, x: dict[str, Column], asked: Collection[str]) -> Schema:
    """Return the schema with a kind for each of these columns. Those `asked` for are learned."""
    specs, texts = [], {}
    for name, column in x.items():
        if (is_text := holds_text(column)) and column.dtype == object:
            texts[name] = _cells(column)
        elif is_text is not None or name not in schema.specs:
            is_date = id_type(first_value(column)) == "date"
            kind = (
                "empty"
                if is_text is None
                else "category"
                if is_text
                else "date"
                if is_date
                else "number"
            )
            specs.append(ColumnSpec(name, kind))  # type: ignore[arg-type]
    readers = _readers(schema, list(texts))
    for reader in readers:
        reader.may_be_ids = reader.name not in asked
        _observe(reader, texts[reader.name])
    if readers:
        decimal, dates = settle_styles(readers, readers[0].grid, schema)
        schema = replace(schema, decimal=decimal or schema.decimal, dates=dates or schema.dates)
    specs += [reader.column for reader in readers]
    return schema.with_specs(specs) if specs else schema


def _observe(reader: ColumnReader, cells: pl.Series) -> None:
    """Type text as a file's is typed, but for what a frame's owner may have meant as labels.

    A frame has a type for numbers, so plain numerals are text by choice. And text that only partly
    fits is a category, unless one or two words stand among many numbers or dates.
    """
    levels = reader.present(cells).drop_nulls().unique()
    is_plain = dtypes.as_plain_numbers(cells.drop_nulls().unique()) is not None
    is_measured = levels.str.contains(".", literal=True).sum() > _FEW_LEVELS
    has_word = reader.unit and not dtypes.is_symbol(reader.unit)
    if reader.kind == "number" and (
        (is_plain and not is_measured)
        or not levels.str.contains("[0-9]").any()
        or (has_word and len(cells) < _FEWEST_FOR_A_UNIT)
    ):
        reader.kind, reader.unit = "category", ""
    elif reader.kind in ("number", "date"):
        unfit = reader.unfit(levels)
        are_codes = len(levels) <= _FEW_LEVELS or unfit.str.contains(r"^\w*\d\w*$").all()
        if len(unfit) > 2 or (len(unfit) and are_codes and reader.kind == "number"):
            reader.kind, reader.unit = "category", ""
        else:
            reader.observe(cells, np.arange(len(cells)))


def _parsed(schema: Schema, x: dict[str, Column]) -> dict[str, Column]:
    """Return columns of numbers or dates that hold text, as floats."""
    readers, columns = _readers(schema, list(x)), list(map(_cells, x.values()))
    for reader, cells in zip(readers, columns, strict=True):
        reader.observe(cells, np.arange(len(cells)))
    settle_styles(readers, readers[0].grid, schema)
    return {r.name: r.read(cells).to_numpy() for r, cells in zip(readers, columns, strict=True)}


def _with_task_values(
    schema: Schema, x: dict[str, Column], names: Sequence[str] | None = None
) -> Schema:
    """Take in the values that the table gives once for each task, in these columns or in any."""
    if names is None:
        sparse = schema.named("number", "date", "category")
        names = [name for name in sparse if 3 * is_missing(x[name][:999]).mean() >= 1]
    if not names or (tasks := schema.tasks_in(x)) is None:
        return schema
    readers = _readers(schema, names)
    for reader in readers:
        reader.is_remembered = reader.by_task is not None
    finder, rows = TaskValueFinder(list(readers)), np.arange(len(tasks))
    chunk = Chunk([_cells(x[name]) for name in names], rows)
    finder.observe(chunk, _cells(tasks.astype(object)), pl.repeat(True, len(rows), eager=True))
    if not (found := finder.finish()):
        return schema
    for reader, _ in found:
        reader.observe(chunk.columns[reader.position], rows)
    settle_styles(readers, readers[0].grid, schema)
    for note in finder.carry(found):
        warn(note)
    return schema.with_specs([reader.column for reader, _ in found])


def _watched(spec: ColumnSpec, column: Column, targets: Floats) -> ColumnSpec:
    """Return a distinct column as a category if many of these rows repeat a value.

    A value that comes again with the same target is a row that was sent twice, and no repeat.
    """
    seen, n_repeats, n_rows = dict(spec.seen or {}), 0, 0
    codes, labels = as_labels(column[:_MOST_SEEN])
    for code, target in zip(codes.tolist(), targets.tolist(), strict=False):
        if (text := labels[code]) is not None:
            key, outcome = _hash(text), _hash(f"{text} {target}")
            n_repeats, n_rows = n_repeats + (seen.setdefault(key, outcome) != outcome), n_rows + 1
    if 3 * n_repeats > n_rows:
        return ColumnSpec(spec.name, "category")
    return spec if len(spec.seen or ()) >= _MOST_SEEN else replace(spec, seen=seen)


def _hash(text: str) -> str:
    return blake2b(text.encode(errors="replace"), digest_size=5).hexdigest()

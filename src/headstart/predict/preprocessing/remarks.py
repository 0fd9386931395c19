"""Warn of columns in memory that are probably not what the user meant.

The commands say the same of a file as they read it, so its columns are not looked at again.
"""

import warnings
from collections.abc import Collection, Iterable
from dataclasses import replace

from headstart._utils.arrays import Floats
from headstart._utils.callers import callers_level
from headstart.predict.preprocessing.labels import LabelIndex, enrol_tasks
from headstart.predict.preprocessing.schema import InputSchema
from headstart.tables.columns import Column
from headstart.tables.diagnostics import counts_rows, is_row_number, rounded_ids, row_number_note
from headstart.tables.frames import Frame, SparseColumns
from headstart.tables.names import listed


def warn_of(notes: Iterable[str | None]) -> None:
    """Give a warning for each note, at the user's own line."""
    for note in filter(None, notes):
        warnings.warn(note, stacklevel=callers_level())


def without_row_numbers(
    schema: InputSchema, frame: Frame, targets: Floats, categorical: Collection[str]
) -> InputSchema:
    """Return the schema that leaves out the features that only number the rows."""
    if isinstance(frame.columns, SparseColumns):  # to look at every column would make it dense
        return schema
    features = {*schema.feature_names} - {*categorical, schema.time and schema.time.name}
    counters = [
        j
        for j, (name, column) in enumerate(zip(schema.names, frame.columns, strict=True))
        if name in features and _may_count(column) and counts_rows(column.astype(float))
    ]
    if frame.is_checked or not counters:
        return schema
    column = None if schema.task is None else frame.columns[schema.task]
    tasks = enrol_tasks(LabelIndex.of(), column, len(frame), schema.task_name)[1]
    left_out = [
        j
        for j in counters
        if is_row_number(schema.names[j], frame.columns[j].astype(float), tasks, targets)
    ]
    advice = "drop it from X, or call add_columns to learn it from now on"
    warn_of(row_number_note(schema.names[j], advice) for j in left_out)
    return replace(schema, left_out=tuple(left_out))


def unused_note(schema: InputSchema, frame: Frame) -> str | None:
    """Point out columns that the model was started without."""
    if not schema.named or frame.names is None or frame.names == schema.names:
        return None
    known = set(schema.names)
    if new := [name for name in frame.names if name not in known]:
        return (
            f"not used, as the model started without them: {listed(new)}; "
            "to learn them from now on, call add_columns"
        )
    return None


def rounded_note(
    name: str, column: Column | None, before: LabelIndex, after: LabelIndex
) -> str | None:
    """Point out new task ids that have lost digits."""
    if column is None or after.size == before.size:
        return None
    new = filter(None, after.labels[before.size : after.size])
    return rounded_ids(name, column if column.dtype.kind == "f" else new)


def _may_count(column: Column) -> bool:
    """Rule out most columns without reading them."""
    return column.dtype.kind in "iuf" and bool((column[:8] == column[:8].round()).all())

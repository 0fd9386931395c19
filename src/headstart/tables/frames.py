"""Take the columns out of a dataframe, an array or a dict, and read each as numbers or labels."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import date
from numbers import Number, Real
from typing import Any, TypeAlias

import narwhals.stable.v2 as nw
import numpy as np
from numpy.typing import NDArray

from headstart._arrays import Floats, Ints
from headstart.errors import InputError

Column: TypeAlias = NDArray[Any]
"""One dimension: of a numeric type with NaN for missing, or of objects with None or NaN."""

LARGEST = 1e100  # sums of squares of such numbers stay finite


@dataclass(frozen=True)
class Frame:
    """Columns of one length. An array's have no `names`."""

    names: list[str] | None
    columns: list[Column]

    def __len__(self) -> int:
        return len(self.columns[0])


def read_frame(table: Any, *, kinds_known: bool = False) -> Frame:
    """Return the columns of a dataframe, an Arrow table, a dict of columns or a 2-D array.

    With `kinds_known`, the caller has no use for column types, which are slow to get from pandas.
    """
    names: list[str] | None = None
    if isinstance(table, np.ndarray):
        matrix = _as_matrix(table)
        columns = list(matrix.T if matrix.dtype.kind == "f" else map(read_column, matrix.T))
        return Frame(None, columns)
    if isinstance(table, Mapping) and not hasattr(table, "shape"):  # sparse matrices can be both
        names, columns = list(map(str, table)), list(map(read_column, table.values()))
    elif kinds_known and (cells := _plain_row(table)):
        names = list(map(str, table.columns.tolist()))
        columns = [np.array([cell], object if type(cell) is str else None) for cell in cells]
    elif nw.dependencies.is_into_dataframe(table):
        try:
            frame = nw.from_native(table, eager_only=True)
        except nw.exceptions.DuplicateError as error:
            raise InputError(" ".join(str(error).split())) from None
        names, columns = list(map(str, frame.columns)), list(map(_unwrap, frame.iter_columns()))
    else:
        return read_frame(_as_matrix(table))
    if not columns or not len(columns[0]):
        raise InputError("X is empty: it needs at least one row and one column")
    if any(column.shape != columns[0].shape[:1] for column in columns):
        raise InputError("the columns of X must be flat and of one length")
    return Frame(names, columns)


def _plain_row(table: Any) -> list[Any] | None:
    """Return the cells of a pandas frame of one row, if all are numbers or text."""
    if not nw.dependencies.is_pandas_dataframe(table) or len(table) != 1:
        return None
    cells: list[Any] = table.to_numpy(object)[0].tolist()
    return cells if {float, int, str, bool}.issuperset(map(type, cells)) else None


def _as_matrix(table: Any) -> Column:
    if type(table) is np.ndarray and table.ndim == 2 and table.size and table.dtype.kind in "fiO":
        return table
    from sklearn.utils import check_array

    if isinstance(table, list | tuple):  # NumPy would turn numbers beside text into text
        table = np.array(table, dtype=object)
    try:
        return np.asarray(check_array(table, dtype=None, ensure_all_finite=False))
    except ValueError as error:
        raise InputError(" ".join(str(error).split())) from None


def read_column(values: Any) -> Column:
    """Return a series, list or array as a `Column`. Dates and durations become days."""
    if not isinstance(values, np.ndarray | list) and nw.dependencies.is_into_series(values):
        return _unwrap(nw.from_native(values, series_only=True))
    column = np.asarray(values)
    if column.dtype.kind in "fiO":
        return column
    if column.dtype.kind in "US":
        return np.asarray(values, dtype=object)
    if column.dtype.kind == "M":
        column = column - np.datetime64("1970-01-01")
    return column / np.timedelta64(1, "D") if column.dtype.kind == "m" else column


def _unwrap(series: nw.Series[Any]) -> Column:
    dtype = series.dtype
    if dtype.is_float():
        return np.asarray(series.to_numpy(), float)
    if dtype == nw.Datetime:
        series = series.dt.replace_time_zone(None)
    column = read_column(series.to_numpy())
    if dtype == nw.Categorical or dtype == nw.Enum:  # categories, even where they are numbers
        codes, labels = as_labels(_with_nulls(column.astype(object), series))
        return np.array(labels, dtype=object)[codes]
    return _with_nulls(column, series) if column.dtype == object else column


def _with_nulls(column: Column, series: nw.Series[Any]) -> Column:
    return np.where(series.is_null().to_numpy(), None, column)  # type: ignore[call-overload,no-any-return]


def label(value: object) -> str | None:
    """Return the text that names a task or a category, or None for a missing one.

    19, 19.0 and "19" are one label. Text is never read as a number, so "007" and "7" are two.
    """
    if isinstance(value, str):
        return str(value) or None
    if isinstance(value, (float, np.floating)) and value.is_integer():
        return str(int(value))
    if value is None or type(value).__name__ in ("NAType", "NaTType") or value != value:
        return None
    return str(value)


def as_labels(column: Column) -> tuple[Ints, list[str | None]]:
    """Return each row's position in the column's distinct labels, in order of first appearance."""
    if len(column) == 1:
        return np.zeros(1, np.int64), [label(column.tolist()[0])]
    starts = np.zeros(1, np.int64)
    if column.dtype != object and len(column):  # a run of one number is looked up once
        starts = np.flatnonzero(np.append(True, column[1:] != column[:-1]))
        values = column[starts].tolist()
    else:
        values = column.tolist()
    positions: dict[str | None, int] = {}
    known = {v: positions.setdefault(label(v), len(positions)) for v in dict.fromkeys(values)}
    codes = np.fromiter(map(known.__getitem__, values), np.int64, len(values))
    if len(codes) < len(column):
        codes = np.repeat(codes, np.diff(starts, append=len(column)))
    return codes, list(positions)


def holds_text(column: Column) -> bool | None:
    """Say whether a column is text, or None where it has no values to tell by.

    Text mixed with numbers is not text, so that `as_numbers` names the stray cell.
    """
    if column.dtype != object:
        return None if np.isnan(column[0]) and np.isnan(column).all() else False
    kinds = {type(value) for value in column.tolist() if label(value) is not None}
    return not any(issubclass(k, Number | np.bool_ | date) for k in kinds) if kinds else None


def as_numbers(column: Column, name: str) -> Floats:
    """Return a column as floats with NaN for missing, or name the row that is no number."""
    kind = column.dtype.kind
    if kind == "c":
        raise InputError(f"Complex data not supported, in {name}")
    if kind != "O":
        return np.asarray(column, float)
    return np.array([_number(value, row, name) for row, value in enumerate(column.tolist())])


def _number(value: Any, row: int, name: str) -> float:
    if isinstance(value, Real):
        return float(value)
    if label(value) is None:
        return math.nan
    if isinstance(value, date):
        return float(read_column(np.array([value], "datetime64[us]"))[0])
    try:
        return float(value)
    except ValueError:
        raise InputError(f"{name} holds numbers, but row {row} has {value!r}") from None


def check_size(numbers: Floats, names: list[str]) -> None:
    """Refuse infinities and numbers past `LARGEST` in a matrix with one name a column."""
    highest = np.fmax.reduce(numbers, axis=None, initial=0.0)
    if highest > LARGEST or np.fmin.reduce(numbers, axis=None, initial=0.0) < -LARGEST:
        row, column = np.argwhere(np.abs(numbers) > LARGEST)[0]
        raise InputError(
            f"{names[column]} has {numbers[row, column]} in row {row}: "
            f"infinity and numbers past {LARGEST:g} in size cannot be learned"
        )

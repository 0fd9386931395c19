"""Take the columns out of a dataframe, an array or a dict."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np

from headstart.errors import InputError
from headstart.tables.memory.columns import Column, as_labels

_LARGEST_EXACT = 2**53  # of the whole numbers that a float holds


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
        matrix = _as_matrix(_unmasked(table))
        return Frame(None, list(matrix.T if matrix.dtype.kind in "fU" else map(_read, matrix.T)))
    if isinstance(table, Mapping) and not hasattr(table, "shape"):  # sparse matrices can be both
        names, columns = list(map(str, table)), list(map(_read, table.values()))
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
    if not columns or not columns[0].size:
        raise InputError("X is empty: it needs at least one row and one column")
    if any(column.ndim != 1 or len(column) != columns[0].size for column in columns):
        raise InputError("the columns of X must be flat and of one length")
    return Frame(names, columns)


def read_column(values: Any) -> Column:
    """Return a series, list or array as a `Column`. A categorical series gives its values."""
    if _is_series(values):
        series = nw.from_native(values, series_only=True)
        if not _is_categorical(series):
            return _unwrap(series)
        values = _as_objects(series).tolist()
    return _read(values)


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


def _unmasked(values: Any) -> Any:
    if not isinstance(values, np.ma.MaskedArray):
        return values
    return np.where(values.mask, np.nan if values.dtype.kind == "f" else None, values.data)  # type: ignore[arg-type]


def _is_series(values: Any) -> bool:
    return not isinstance(values, np.ndarray | list) and nw.dependencies.is_into_series(values)


def _is_categorical(series: nw.Series[Any]) -> bool:
    return isinstance(series.dtype, nw.Categorical | nw.Enum)


def _read(values: Any) -> Column:
    if _is_series(values):
        return _unwrap(nw.from_native(values, series_only=True))
    column = np.asarray(_unmasked(values))
    kind = column.dtype.kind
    if kind in "US":
        return np.asarray(values, dtype=object)
    return column.astype(f"{kind}8[us]") if kind in "Mm" else column


def _unwrap(series: nw.Series[Any]) -> Column:
    dtype = series.dtype
    if dtype.is_float():
        return np.asarray(series.to_numpy(), float)
    if dtype.is_nested():
        return _as_objects(series)
    if _is_categorical(series):  # text, even where the categories are numbers
        codes, labels = as_labels(_as_objects(series))
        return np.array(labels, dtype=object)[codes]
    if isinstance(dtype, nw.Datetime) and dtype.time_zone:
        series = series.dt.convert_time_zone("UTC").dt.replace_time_zone(None)
    column = _read(series.to_numpy())
    if column.dtype == object:
        return _with_nulls(column, series)
    # Whole numbers with a gap come as floats, which would merge long ids.
    rounded = dtype.is_integer() and column.dtype.kind == "f"
    return _as_objects(series) if rounded and np.any(abs(column) >= _LARGEST_EXACT) else column


def _as_objects(series: nw.Series[Any]) -> Column:
    return _with_nulls(np.fromiter(series.to_list(), object, len(series)), series)


def _with_nulls(column: Column, series: nw.Series[Any]) -> Column:
    return np.where(series.is_null().to_numpy(), None, column)  # type: ignore[call-overload,no-any-return]

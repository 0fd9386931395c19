"""Take the columns out of a dataframe, a matrix or a dict."""

from collections.abc import Collection, Mapping, Sequence
from copy import copy
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Self

import narwhals.stable.v2 as nw
import numpy as np

from headstart._utils.arrays import Ints
from headstart._utils.callers import warn
from headstart.errors import InputError, MisalignedWarning
from headstart.tables.columns import LARGEST, Column, as_labels, check_size, first_value

if TYPE_CHECKING:
    from headstart.tables.schema import Schema

_LARGEST_EXACT = 2**53  # of the whole numbers that a float holds


class CheckedColumns(dict[str, Column]):
    """Columns of which all that there is to say has been said, with the `schema` of their file."""

    def __init__(self, columns: Mapping[str, Column], schema: "Schema | None" = None) -> None:
        super().__init__(columns)
        self.schema = schema


@dataclass(frozen=True)
class Frame:
    """Columns of one length. An array's have no `names`.

    Attributes
    ----------
    is_checked, schema
        From `CheckedColumns`.
    zoned
        By position, the series whose times have a zone. Their columns are in UTC.
    categories
        By position, the first value of each series whose type is categorical. Its column is text.
    censored
        For each row, whether its target is only a lower limit, as the user wrote that.
    """

    names: list[str] | None
    columns: Sequence[Column]
    is_checked: bool = False
    schema: "Schema | None" = None
    zoned: Mapping[int, Any] = field(default_factory=dict)
    categories: Mapping[int, object] = field(default_factory=dict)
    censored: Any = None

    def __len__(self) -> int:
        return len(self.columns[0])

    def as_given(self, position: int) -> Any:
        """Return a column, or its series if that has a time zone."""
        return self.zoned[position] if position in self.zoned else self.columns[position]

    def zoned_rows(self, position: int, rows: Ints) -> Any:
        """Return these rows of a series that has a time zone."""
        return nw.from_native(self.zoned[position], series_only=True)[rows].to_native()

    def first_value(self, position: int) -> object:
        if position in self.categories:
            return self.categories[position]
        return first_value(self.columns[position])


def read_frame(table: Any, *, kinds_known: bool = False) -> Frame:
    """Return the columns of a dataframe, an Arrow table, a dict, a list of dicts or a matrix.

    In a dict, a lone value stands for every row, so a dict of lone values is one row.

    With `kinds_known`, the caller has no use for column types, which are slow to get from pandas.
    """
    if isinstance(table, Frame):
        return table
    if isinstance(table, list | tuple) and table and isinstance(table[0], Mapping):
        table = _by_column(table)
    if hasattr(type(table), "fetchnumpy"):  # DuckDB's other ways out need pyarrow
        table = table.fetchnumpy()
    if isinstance(table, np.ndarray):
        matrix = _as_matrix(_unmasked(table))
        return Frame(None, list(matrix.T if matrix.dtype.kind in "fU" else map(_read, matrix.T)))
    if hasattr(table, "tocsr"):
        return Frame(None, SparseColumns(table))
    series: dict[int, Any] = {}
    if isinstance(table, Mapping):
        names, columns = list(map(str, table)), []
        for j, values in enumerate(table.values()):
            if _is_series(values):
                series[j] = nw.from_native(values, series_only=True)
            columns.append(_unwrap(series[j]) if j in series else _read(values))
        if any(column.ndim == 0 for column in columns):
            n_rows = max(len(column) if column.ndim else 1 for column in columns)
            columns = [column if column.ndim else column.repeat(n_rows) for column in columns]
    elif kinds_known and (row := _plain_row(table)):
        names, columns = list(map(str, table.columns.tolist())), row
    elif (frame := _as_dataframe(table)) is not None:
        series = dict(enumerate(frame.iter_columns()))
        names, columns = list(map(str, frame.columns)), list(map(_unwrap, series.values()))
    else:
        return read_frame(_as_matrix(table))
    if not columns or not columns[0].size:
        raise InputError("X is empty: it needs at least one row and one column")
    if any(column.ndim != 1 or len(column) != columns[0].size for column in columns):
        raise InputError("the columns of X must be flat and of one length")
    if isinstance(table, CheckedColumns):
        marks = table.get(table.schema.censored or "") if table.schema else None
        return Frame(names, columns, True, table.schema, censored=marks)
    zoned, categories = {}, {}
    for j, each in series.items():
        if columns[j].dtype.kind == "M" and getattr(each.dtype, "time_zone", None):
            zoned[j] = each.to_native()
        elif columns[j].dtype == object and _is_categorical(each):
            categories[j] = next(iter(each.drop_nulls().head(1).to_list()), None)
    return Frame(names, columns, zoned=zoned, categories=categories)


def _as_dataframe(table: Any) -> nw.DataFrame[Any] | None:
    """Return any library's table with its rows at hand. A lazy one's query is run."""
    try:
        frame = nw.from_native(table, pass_through=True)
    except nw.exceptions.DuplicateError as error:
        raise InputError(" ".join(str(error).split())) from None
    if isinstance(frame, nw.LazyFrame):
        return frame.collect()
    return frame if isinstance(frame, nw.DataFrame) else None


def with_index(table: Any, wanted: Collection[object]) -> Any:
    """Return a pandas frame with the `wanted` levels of its index as its last columns."""
    if not nw.dependencies.is_pandas_dataframe(table) or table.index.names == [None]:
        return table
    levels = [x for x in table.index.names if x in wanted and x not in table.columns]
    return table.assign(**{x: table.index.get_level_values(x) for x in levels}) if levels else table


def read_column(values: Any) -> Column:
    """Return a series, list or array as a `Column`. A categorical series gives its values."""
    if _is_series(values):
        series = nw.from_native(values, series_only=True)
        if not _is_categorical(series):
            return _unwrap(series)
        values = _as_objects(series).tolist()
    return np.atleast_1d(_read(values))


def warn_if_misaligned(X: Any, **others: Any) -> None:
    """Warn where pandas indexes show that the rows of X and of `others`, by name, do not pair up.

    Rows are paired by position. An index that was reset, beside other labels, shows nothing.
    """
    if isinstance(X, CheckedColumns):
        return
    parts = {f"X[{key!r}]": part for key, part in X.items()} if isinstance(X, dict) else {"X": X}
    pandas = nw.dependencies.get_pandas()
    kinds = (pandas.DataFrame, pandas.Series) if pandas else ()
    indexes = [(k, v.index) for k, v in (parts | others).items() if isinstance(v, kinds)]
    for name, index in indexes[1:]:
        first_name, first = indexes[0]
        if len(index) != len(first) or index.equals(first):
            continue
        was_reset = any(each.tolist() == list(range(len(each))) for each in (index, first))
        if set(index) == set(first) or not was_reset:
            warn(
                MisalignedWarning(
                    f"{first_name} and {name} have different pandas indexes, and rows are paired "
                    f"by position: after a sort or a filter, use {name}.loc[{first_name}.index]",
                    column=name,
                )
            )
            return


def _by_column(rows: Sequence[Any]) -> dict[Any, list[Any]]:
    """A key that a row lacks is a missing value."""
    for number, row in enumerate(rows):
        if not isinstance(row, Mapping):
            raise InputError(f"X is a list of dicts, but row {number} is a {type(row).__name__}")
    keys = dict.fromkeys(key for row in rows for key in row)
    return {key: [row.get(key) for row in rows] for key in keys}


def _plain_row(table: Any) -> list[Column] | None:
    """Return the columns of a pandas frame of one row of numbers, text and dates with no zone."""
    if not nw.dependencies.is_pandas_dataframe(table) or len(table) != 1:
        return None
    columns = []
    for cell in table.to_numpy(object)[0].tolist():
        if type(cell) in (float, int, str, bool):
            columns.append(np.array([cell], object if type(cell) is str else None))
        elif isinstance(cell, nw.dependencies.get_pandas().Timestamp) and cell.tzinfo is None:
            columns.append(np.array([cell.to_datetime64()], "M8[us]"))
        else:
            return None
    return columns


def _as_matrix(table: Any) -> Column:
    if type(table) is np.ndarray and table.ndim == 2 and table.size and table.dtype.kind in "fiO":
        return table
    if isinstance(table, np.ndarray) and table.dtype.kind == "T":  # NumPy's StringDType
        texts = [cell if isinstance(cell, str) else "" for cell in table.ravel().tolist()]
        table = np.array(texts, str).reshape(table.shape)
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
    if values.dtype.kind in "Mm":
        return values.filled(values.dtype.type("NaT", "us"))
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
    if kind in "UST":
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


class SparseColumns(Sequence[Column]):
    """A SciPy matrix's columns, each made dense when it is asked for. NaN is missing."""

    def __init__(self, matrix: Any) -> None:
        if matrix.ndim != 2 or not all(matrix.shape):
            raise InputError(
                f"X needs at least one row and one column, not the shape {matrix.shape}"
            )
        if matrix.dtype.kind == "c":
            raise InputError("Complex data not supported, in X")
        from scipy.sparse import csr_array  # slow to import

        self._matrix = csr_array(matrix, copy=True)
        self._matrix.sum_duplicates()
        self._kept: Ints = np.arange(matrix.shape[1])
        self._dense: dict[int, Column] = {}

    def __len__(self) -> int:
        return len(self._kept)

    def __getitem__(self, position: Any) -> Any:
        j = int(self._kept[position])
        if j not in self._dense:
            self._dense[j] = self._matrix[:, [j]].toarray()[:, 0]
        return self._dense[j]

    def __iter__(self) -> Any:
        return iter(self._matrix[:, self._kept].toarray().T)

    def chosen(self, positions: Sequence[int]) -> Self:
        some = copy(self)
        some._kept = self._kept[list(positions)]
        return some

    def block(self, positions: Ints, names: list[str]) -> Any:
        """Return these columns as a `csr_array` of floats. Refuse a number that is too large."""
        block = self._matrix[:, self._kept[positions]].astype(float)
        if (large := np.abs(block.data) > LARGEST).any():
            j = int(block.indices[large.argmax()])
            check_size(block[:, [j]].toarray(), [f"column {names[j]!r}"])
        return block

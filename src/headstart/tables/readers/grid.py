"""A table's cells before they have a meaning: what every format is read into."""

import re
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import Any

import numpy as np
import polars as pl

from headstart._utils.arrays import Ints
from headstart._utils.words import counted
from headstart.errors import AmbiguityError, AmbiguousDatesError, InputError, LimitError, Setting
from headstart.tables.dates import DATE_ORDERS
from headstart.tables.dtypes import DECIMAL_MARKS
from headstart.tables.names import Header, quoted
from headstart.tables.time import Refusal

MAX_COLUMNS = 20_000
HEADER_ROWS = 100  # The header is looked for in this many rows.

_CHUNK_ROWS = 100_000
_CHUNK_CELLS = 2_000_000
_CHUNKS_A_READ = 5
_ABOVE_TOTALS = 2  # The fewest rows that a total is the sum of.
_TOTAL = re.compile(r"\s*(grand )?(totals?|totale|totaal|sum|summe|gesamt)\s*:?\s*", re.IGNORECASE)
_MAYBE_THOUSANDS = re.compile(r"-?\d{1,3}\.\d{3}")

Row = tuple[int, list[Any]]
"""A row's number in its file, and its cells: text, or floats where the format types them."""


@dataclass(frozen=True)
class Chunk:
    """Some rows: one series a column, and each row's number in its file."""

    columns: list[pl.Series]
    rows: Ints

    def split(self, n_rows: int) -> tuple["Chunk", "Chunk"]:
        """Return the first `n_rows` rows, and the rest."""
        return (
            Chunk([column[:n_rows] for column in self.columns], self.rows[:n_rows]),
            Chunk([column[n_rows:] for column in self.columns], self.rows[n_rows:]),
        )

    def where(self, kept: pl.Series) -> "Chunk":
        """Return the rows that are `kept`."""
        if kept.all():
            return self
        return Chunk([column.filter(kept) for column in self.columns], self.rows[kept.to_numpy()])


@dataclass
class Grid:
    """An open table. `read` starts again from the first row each time it is called.

    `groups` maps a name that stands for several columns to their positions. The `nested`
    columns hold neither numbers nor text. `faults` has the error for each column that cannot be
    read. `notes` says what was left out or filled in, and is complete after one whole reading.
    Times are in UTC, and `zones` names the zone of each column whose type has one.
    """

    label: str
    header: Header
    read: Callable[[], Iterator[Chunk]]
    row_word: str = "row"
    separator: str | None = None
    groups: dict[str, list[int]] = field(default_factory=dict)
    nested: set[int] = field(default_factory=set)
    faults: dict[int, str] = field(default_factory=dict)
    notes: dict[str, str] = field(default_factory=dict)
    zones: dict[int, str] = field(default_factory=dict)
    is_file: bool = True

    def __post_init__(self) -> None:
        if self.is_file and len(self.header.names) > MAX_COLUMNS:
            raise LimitError(
                f"{self.label} has {len(self.header.names):,} columns, past the limit of "
                f"{MAX_COLUMNS:,}: export only those that you need"
            )

    def usable(self, position: int) -> int:
        """Return `position`, unless that column is nested or cannot be read."""
        if position in self.faults:
            raise InputError(self.faults[position], column=self.header.names[position])
        if position in self.nested:
            name = quoted(self.header.names[position])
            raise InputError(f"{self.label}, column {name}: it must hold numbers, dates or text")
        return position

    def find(self, name: str) -> int:
        """Return the position of the one column that `name` means."""
        return self.usable(self.header.find(name, self.label))

    def fault(
        self,
        row: int,
        position: int,
        *problem: str | Setting,
        value: object = None,
        readings: Sequence[str] = (),
    ) -> InputError:
        """Return the error for one cell, whose `value` is quoted before the problem."""
        name, cell = self.header.names[position], "" if value is None else f"{quoted(value)} "
        where = f"{self.label}, {self.row_word} {row}, column {quoted(name)}: {cell}"
        about: dict[str, Any] = {"column": name, "row": int(row), "value": value}
        if not readings:
            return InputError(where, *problem, **about)
        if not self.is_file:
            problem += (": convert the column, or name it in ", Setting("categorical"))
        elif tuple(readings) == DECIMAL_MARKS:
            problem += (": give ", Setting("decimal", readings[0]), f" or {readings[1]}")
        elif tuple(readings) == DATE_ORDERS:
            problem += (": give ", Setting("dates", readings[0]), f" or {readings[1]}")
        kind = AmbiguityError if tuple(readings) == DECIMAL_MARKS else AmbiguousDatesError
        return kind(where, *problem, readings=readings, **about)

    def refusal(self, position: int, rows: Ints) -> Refusal:
        """Return what names a time in this column by its line, given its position in `rows`."""
        return lambda at, cell, problem, readings: self.fault(
            rows[at], position, problem, value=cell, readings=readings
        )

    def whole(self, names: Sequence[str], most_cells: int) -> Chunk:
        """Return all rows of these columns, which are held in memory."""
        positions, pieces, rows = [self.find(name) for name in names], [], []
        for chunk in self.read():
            pieces.append(
                pl.DataFrame({str(j): chunk.columns[at] for j, at in enumerate(positions)})
            )
            rows.append(chunk.rows)
            if sum(map(len, rows)) * len(positions) > most_cells:
                raise LimitError(
                    f"{self.label} is past the limit of {most_cells:,} cells in the columns that "
                    "are used: export fewer columns, or a shorter time"
                )
        if not sum(map(len, rows)):
            raise InputError(f"{self.label} has no rows under its header")
        return Chunk(pl.concat(pieces, how="vertical_relaxed").get_columns(), np.concatenate(rows))


def chunk_rows(n_columns: int) -> int:
    """Return how many rows are held at a time. It is the same in every format."""
    return min(_CHUNK_ROWS, _CHUNK_CELLS // max(n_columns, 1))


def likeliest(headers: Sequence[Header], required: Sequence[str]) -> Header:
    """Return the candidate to show when none holds all the `required` names."""
    return max(headers, key=lambda h: (-len(h.lacks(required)), sum(map(bool, h.names))))


def chunks_of(rows: Iterable[Row], width: int) -> Iterator[Chunk]:
    """Gather rows of `width` cells, leaving out empty ones."""
    filled = (row for row in rows if str(row[1][0]).strip() or any(str(x).strip() for x in row[1]))
    while True:
        numbers: list[int] = []
        # One flat list: a list for each row would keep the garbage collector busy half of the time.
        cells: list[Any] = []
        for number, row in islice(filled, chunk_rows(width)):
            numbers.append(number)
            cells += row
        if not numbers:
            return
        yield Chunk([_series(cells[at::width]) for at in range(width)], np.array(numbers))


def grid_of(
    label: str,
    table: pl.LazyFrame,
    collect: Callable[[pl.LazyFrame], pl.DataFrame] = pl.LazyFrame.collect,
    **known: Any,
) -> Grid:
    """Return a table whose columns have types. `known` are further attributes of the grid."""
    kinds, n_rows = table.collect_schema(), collect(table.select(pl.len())).item()
    size = chunk_rows(len(kinds))

    def read() -> Iterator[Chunk]:
        # A slice decodes its row groups from their start, so take several chunks at once.
        for start in range(0, n_rows, size * _CHUNKS_A_READ):
            block = collect(table.slice(start, size * _CHUNKS_A_READ))
            for offset in range(0, block.height, size):
                part = block.slice(offset, size)
                rows = start + offset + 1 + np.arange(part.height)
                yield Chunk([column.alias("") for column in part.get_columns()], rows)

    nested = {at for at, kind in enumerate(kinds.values()) if kind.is_nested() or kind == pl.Binary}
    return Grid(label, Header(kinds), read, nested=nested, **known)


def is_total(text: object) -> bool:
    return _TOTAL.fullmatch(str(text)) is not None


def without_totals(grid: Grid, known: Collection[str]) -> Grid:
    """Leave out a last row whose first cell is a word such as Total.

    It stays if that word is one of the `known` ids, or is on any other row.
    """

    def read() -> Iterator[Chunk]:
        chunks, seen = grid.read(), set(known)
        last = next(chunks, None)
        for chunk in chunks:
            assert last is not None
            seen |= _words_for_total(last)
            yield last
            last = chunk
        if last is None:
            return
        rest, end = last.split(len(last.rows) - 1)
        cells = (str(column[0]).strip() for column in end.columns if column[0] is not None)
        word = next(filter(None, cells), "")
        has_parts = len(rest.rows) >= _ABOVE_TOTALS or last.rows[0] > HEADER_ROWS
        if has_parts and is_total(word) and word not in seen | _words_for_total(rest):
            grid.notes["totals"] = f"left out the totals at the end (row {end.rows[0]})"
            last = rest
        if len(last.rows):
            yield last

    return replace(grid, read=read)


def _words_for_total(chunk: Chunk) -> set[str]:
    """Return such words in the first columns, where a label for a row of totals stands."""
    texts = (column for column in chunk.columns[:3] if column.dtype == pl.String)
    words = (text.filter(text.str.contains(f"(?i)^{_TOTAL.pattern}$")) for text in texts)
    return {word.strip() for some in words for word in some.unique()}


def _series(cells: Sequence[Any]) -> pl.Series:
    with suppress(TypeError):
        return pl.Series(cells, dtype=pl.String, strict=True)
    if all(isinstance(cell, float) or cell == "" for cell in cells):
        numbers = pl.Series([None if cell == "" else cell for cell in cells], dtype=pl.Float64)
        # A workbook has only floats, and its user sees 12, not 12.0.
        is_whole = ((numbers == numbers.floor()) & (numbers.abs() <= 2**53)).all()
        return numbers.cast(pl.Int64) if is_whole else numbers
    return pl.Series([_spelled(c) if isinstance(c, float) else c for c in cells], dtype=pl.String)


def _spelled(number: float) -> str:
    """Write a typed number that shares a column with text, so that it has one reading."""
    text = repr(number).removesuffix(".0")
    return f"{text}0" if _MAYBE_THOUSANDS.fullmatch(text) else text


MOST_EXTRA_HEADINGS = 2  # A survey tool adds the questions' wording, and then their codes.

_QUALTRICS_CODE = r"""^\s*\{\s*["']ImportId["']"""


def without_headings(grid: Grid) -> Grid:
    """Leave out a survey's extra header rows, and the headers of files that were joined."""

    def read() -> Iterator[Chunk]:
        repeats: list[int] = []
        for number, chunk in enumerate(grid.read()):
            if not number and (n_extra := _n_survey_headings(chunk)):
                grid.notes["headings"] = (
                    f"left out {counted(n_extra, 'more header row')} of a survey export, "
                    f"from {grid.row_word} {chunk.rows[0]}"
                )
                chunk = chunk.split(n_extra)[1]
            if (is_header := _repeats_header(chunk, grid.header.names)) is not None:
                repeats += chunk.rows[is_header.to_numpy()].tolist()
                chunk = chunk.where(~is_header)
                grid.notes["repeated header"] = (
                    f"left out the header where it comes again: {len(repeats):,}, "
                    f"from {grid.row_word} {repeats[0]}"
                )
            yield chunk

    return replace(grid, read=read)


def _n_survey_headings(chunk: Chunk) -> int:
    top = [c.head(MOST_EXTRA_HEADINGS) for c in chunk.columns if c.dtype == pl.String]
    codes = [column.str.contains(_QUALTRICS_CODE).fill_null(False).to_numpy() for column in top]
    counts = np.sum(codes, axis=0) if codes else np.zeros(1)
    return int(counts.argmax()) + 1 if 2 * counts.max(initial=0) > len(chunk.columns) else 0


def _repeats_header(chunk: Chunk, names: list[str]) -> pl.Series | None:
    named = [(name, column) for name, column in zip(names, chunk.columns, strict=True) if name]
    if len(named) < 2 or any(column.dtype != pl.String for _, column in named):
        return None
    matches = pl.repeat(True, len(chunk.rows), eager=True)
    for name, column in named:
        matches &= (column.str.strip_chars(" \ufeff") == name).fill_null(False)
        if not matches.any():
            return None
    return matches

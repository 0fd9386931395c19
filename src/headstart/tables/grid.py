"""A table's cells before they have a meaning: what every format is read into."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

import numpy as np
import polars as pl

from headstart._arrays import Ints
from headstart.errors import InputError, LimitError
from headstart.tables.names import Header, quoted

MAX_COLUMNS = 20_000
HEADER_ROWS = 100  # The header is looked for in this many rows.

_CHUNK_ROWS = 100_000
_CHUNK_CELLS = 2_000_000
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


@dataclass
class Grid:
    """An open table. `read` starts again from the first row each time it is called.

    `groups` maps a name that stands for several columns to their positions. `notes` says what
    was left out or filled in, and is complete after one whole reading.
    """

    label: str
    header: Header
    read: Callable[[], Iterator[Chunk]]
    row_word: str = "row"
    separator: str | None = None
    groups: dict[str, list[int]] = field(default_factory=dict)
    notes: dict[str, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if len(self.header.names) > MAX_COLUMNS:
            raise LimitError(
                f"{self.label} has {len(self.header.names):,} columns, past the limit of "
                f"{MAX_COLUMNS:,}: export only those that you need"
            )

    def fault(self, row: int, position: int, problem: str) -> InputError:
        """Return the error for one cell."""
        name = quoted(self.header.names[position])
        return InputError(f"{self.label}, {self.row_word} {row}, column {name}: {problem}")


def chunk_rows(n_columns: int) -> int:
    """Return how many rows are held at a time. It is the same in every format."""
    return min(_CHUNK_ROWS, _CHUNK_CELLS // max(n_columns, 1))


def likeliest(headers: Sequence[Header], required: Sequence[str]) -> Header:
    """Return the candidate to show when none holds all the `required` names."""
    return max(headers, key=lambda h: (-len(h.lacks(required)), sum(map(bool, h.names))))


def chunks_of(rows: Iterable[Row], width: int, notes: dict[str, str]) -> Iterator[Chunk]:
    """Gather rows of `width` cells, leaving out empty ones and a last row of totals."""
    filled = (row for row in rows if any(cell != "" and str(cell).strip() for cell in row[1]))
    size = chunk_rows(width)
    batch = list(islice(filled, size))
    while batch:
        # Two rows of lookahead, so that a total always has the rows above it for company.
        ahead = list(islice(filled, 2))
        if len(ahead) < 2:
            batch, ahead = batch + ahead, []
            if _ends_in_totals(batch):
                notes["totals"] = f"left out the row of totals at the end (row {batch.pop()[0]})"
        numbers, cells = zip(*batch, strict=True)
        chunk = Chunk([_series(column) for column in zip(*cells, strict=True)], np.array(numbers))
        del batch, cells
        yield chunk
        batch = ahead + list(islice(filled, size - len(ahead)))


def _ends_in_totals(batch: list[Row]) -> bool:
    position, label = next((i, str(c)) for i, c in enumerate(batch[-1][1]) if str(c).strip())
    return (
        len(batch) > 2
        and _TOTAL.fullmatch(label) is not None
        and all(cells[position] != label for _, cells in batch[:-1])
    )


def _series(cells: Sequence[Any]) -> pl.Series:
    if float not in set(map(type, cells)):
        return pl.Series(cells, dtype=pl.String)
    if all(isinstance(cell, float) or cell == "" for cell in cells):
        return pl.Series([None if cell == "" else cell for cell in cells], dtype=pl.Float64)
    return pl.Series([_spelled(c) if isinstance(c, float) else c for c in cells], dtype=pl.String)


def _spelled(number: float) -> str:
    """Write a typed number that shares a column with text, so that it has one reading."""
    text = repr(number).removesuffix(".0")
    return f"{text}0" if _MAYBE_THOUSANDS.fullmatch(text) else text

"""Wide panels: tables with a column for each period, or for each series.

The model's task, time and target say which it is. Two of them are not in such a table, and are the
names that its headers and its cells get as it is made long.
"""

import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import polars as pl

from headstart.tables.columns import Column, as_numbers, is_missing
from headstart.tables.dates import DATE_ORDERS, to_moment
from headstart.tables.frames import Frame
from headstart.tables.names import Header, listed, quoted
from headstart.tables.readers.grid import Chunk, Grid, chunk_rows, is_total

_NUMBERED = re.compile(r"([^\W\d_]*)[ _]?\d+(?:\.\d+)?")  # 1990, X1990, d_12 or week 3
_SUFFIX = re.compile(r" \[.*\]$")  # as in 1990 [YR1990]


@dataclass(frozen=True)
class WidePanel:
    """The columns at `spread` hold the target. Their headers are the values of the column `key`."""

    key: str
    spread: list[int]
    headers: list[str]
    kept: list[int]

    @classmethod
    def find(
        cls,
        names: Sequence[str],
        task: Sequence[str],
        time: Sequence[str],
        others: Collection[int] = (),
    ) -> Self | None:
        """Return how a table that has no target is wide, if it is. The `others` hold no series."""
        header = Header(names)
        absent = header.lacks([*task, *time])
        if len(absent) != 1 or absent not in (list(task), list(time)) or not time:
            return None
        keys = {at for name in (*task, *time) for at in header.positions(name)}
        free = [at for at, name in enumerate(header.names) if name and at not in {*keys, *others}]
        spread = free = [at for at in free if not is_total(names[at])]
        headers = [header.names[at] for at in free]
        if absent == list(time):
            headers = [_SUFFIX.sub("", name) for name in headers]
            forms = list(map(_form, headers))
            usual = max(filter(None, forms), key=forms.count, default="")
            spread = [at for at, form in zip(free, forms, strict=True) if form == usual]
            headers = [name for name, form in zip(headers, forms, strict=True) if form == usual]
        kept = sorted({*keys, *others, *free} - {*spread})
        return cls(absent[0], spread, headers, kept) if spread else None

    def long_grid(self, grid: Grid, target: str) -> Grid:
        """Return the file with a row for each of its cells."""
        width, size = len(self.spread), chunk_rows(len(self.kept) + 2)

        def read() -> Iterator[Chunk]:
            for whole in grid.read():
                while len(whole.rows):
                    chunk, whole = whole.split(max(size // width, 1))
                    row, column = np.divmod(np.arange(len(chunk.rows) * width), width)
                    cells = [chunk.columns[at].to_frame("") for at in self.spread]
                    values = pl.concat(cells, how="vertical_relaxed").to_series()
                    columns = [chunk.columns[at].gather(row) for at in self.kept]
                    columns += [pl.Series(self.headers).gather(column)]
                    columns += [values.gather(column * len(chunk.rows) + row)]
                    yield Chunk(columns, chunk.rows[row])

        for at in self.spread:
            grid.usable(at)
        grid.notes["wide"] = (
            f"read as a panel, with a column of {quoted(target)} for each {quoted(self.key)}: "
            f"{listed(self.headers, 3)}"
        )
        place = {at: j for j, at in enumerate(self.kept)}
        return replace(
            grid,
            header=Header([*(grid.header.names[at] for at in self.kept), self.key, target]),
            read=read,
            nested={place[at] for at in grid.nested if at in place},
            faults={place[at]: fault for at, fault in grid.faults.items() if at in place},
            zones={place[at]: zone for at, zone in grid.zones.items() if at in place},
        )

    def long_frame(self, frame: Frame) -> tuple[Frame, Column]:
        """Return X and y, with a row for each cell that is filled."""
        names = frame.names or []
        cells = [as_numbers(frame.columns[at], f"column {names[at]!r}") for at in self.spread]
        values = np.column_stack(cells).ravel()
        filled = np.flatnonzero(~is_missing(values))
        row, column = np.divmod(filled, len(self.spread))
        place = {at: j for j, at in enumerate(self.kept)}
        long = Frame(
            [*(names[at] for at in self.kept), self.key],
            [*(frame.columns[at][row] for at in self.kept), np.array(self.headers, object)[column]],
            zoned={place[at]: frame.zoned_rows(at, row) for at in frame.zoned if at in place},
            categories={place[at]: x for at, x in frame.categories.items() if at in place},
        )
        return long, values[filled]


def _form(header: str) -> str | None:
    """Return what a header has in common with those of other periods, or None if it is none."""
    if any(to_moment(header, order) for order in DATE_ORDERS):
        return "dates"
    match = _NUMBERED.fullmatch(header)
    return match and f"{match[1].lower()} and a number"

"""Read a rig's episodes from a table with a row for each step."""

import os
import warnings
from collections.abc import Sequence
from itertools import pairwise

import numpy as np
import polars as pl

from headstart._utils.arrays import Floats, Ints
from headstart.control import Episode
from headstart.errors import InputError, LimitError
from headstart.tables.inference import ColumnReader, settle_styles
from headstart.tables.options import FileOptions
from headstart.tables.readers.formats import open_grid
from headstart.tables.readers.grid import Grid
from headstart.tables.readers.source import open_source

COST, EPISODE = "cost", "episode"
MOST_CELLS = 5_000_000  # in the columns that are used, which are held in memory


def read_episodes(
    table: str | os.PathLike[str],
    features: Sequence[str],
    actions: Sequence[str],
    options: FileOptions,
) -> list[Episode]:
    """Return the table's episodes: one, or one for each run of a label in its column `EPISODE`.

    An episode's last row shows where the last action led, so its actions and cost are not read.
    """
    names = [*features, *actions, COST]
    with open_source(table) as source:
        grid = open_grid(source, options, names)
        readers = [ColumnReader(grid, grid.find(n), n, options, kind="number") for n in names]
        if grid.header.positions(EPISODE):
            readers.append(ColumnReader(grid, grid.find(EPISODE), EPISODE, options, "category"))
        columns, lines = _read(grid, readers)
    for note in grid.notes.values():
        warnings.warn(f"{grid.label}: {note}", stacklevel=2)
    values = np.column_stack([column.to_numpy() for column in columns[: len(names)]])
    ends = [0, len(lines)]
    if len(columns) > len(names):  # a label may stand on its episode's first row alone
        ends = [0, *columns[-1].forward_fill().rle().struct.field("len").cum_sum()]
    return [
        _episode(grid, readers, values[first:last], lines[first:last], len(features))
        for first, last in pairwise(ends)
    ]


def _read(grid: Grid, readers: list[ColumnReader]) -> tuple[list[pl.Series], Ints]:
    pieces, lines, n_cells = [], [], 0
    for chunk in grid.read():
        if (n_cells := n_cells + len(chunk.rows) * len(readers)) > MOST_CELLS:
            raise LimitError(f"{grid.label} passes the limit of {MOST_CELLS:,} cells: split it")
        pieces.append([chunk.columns[reader.position] for reader in readers])
        lines.append(chunk.rows)
        for reader, cells in zip(readers, pieces[-1], strict=True):
            reader.observe(cells, chunk.rows)
    if not n_cells:
        raise InputError(f"{grid.label} has no rows under its header")
    settle_styles(readers, grid, None)
    columns = [pl.concat([r.read(piece[j]) for piece in pieces]) for j, r in enumerate(readers)]
    return columns, np.concatenate(lines)


def _episode(
    grid: Grid, readers: list[ColumnReader], values: Floats, lines: Ints, n_features: int
) -> Episode:
    if len(values) < 2:
        raise InputError(
            f"{grid.label}, {grid.row_word} {lines[0]}: an episode needs two rows or more"
        )
    empty = np.isnan(values)
    empty[-1, n_features:] = False
    if empty.any():
        row, column = np.argwhere(empty)[0]
        raise grid.fault(lines[row], readers[column].position, "a step needs a number here")
    return Episode(values[:, :n_features], values[:-1, n_features:-1], values[:-1, -1])

"""Rows that belong to the header although they stand below it."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import polars as pl

from headstart._utils.words import counted
from headstart.tables.formats.grid import Chunk, Grid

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

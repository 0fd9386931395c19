"""Read MATLAB files that keep one cell for each task, as multi-task benchmarks are published."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import polars as pl
import scipy
from numpy.typing import NDArray

from headstart.errors import InputError
from headstart.tables.names import Header, listed
from headstart.tables.readers.grid import Chunk, Grid, chunk_rows
from headstart.tables.readers.source import TableSource

Cells = list[NDArray[Any]]


def open_matlab(source: TableSource, task: str, required: Sequence[str]) -> Grid:
    """Lay the file's cell arrays side by side, under a column `task` of cell numbers from 1.

    A variable X of several columns gives X_1, X_2 and so on. The first variable among the
    `required` names sets each task's number of rows; a variable that nearly fits is a fault, and
    the others are left out.
    """
    variables = _cell_arrays(source)
    names = Header(variables)
    named = [
        at
        for name in required
        for stem in (name, name.rpartition("_")[0])
        for at in names.positions(stem)
    ]
    if not named:
        raise InputError(
            f"{source.label} has no cell array {listed([n for n in required if n != task])} with "
            f"a numeric matrix for each task; it has {listed(names.names) or 'none'}"
        )
    leading = list(variables.values())[named[0]]
    if len({cell.shape[-1] for cell in leading if cell.size}) > 1 or all(
        len(c) <= 1 for c in leading
    ):
        leading = [cell.T for cell in leading]
    lengths = [len(cell) if cell.size else 0 for cell in leading]

    header, groups, faults = [task], {}, {}
    matrices = {name: _stacked(cells, lengths) for name, cells in variables.items()}
    has_features = any(m is not None and at not in named for at, m in enumerate(matrices.values()))
    columns = [np.repeat(np.arange(1, len(lengths) + 1), lengths)]
    for position, (name, cells) in enumerate(variables.items()):
        if (matrix := matrices[name]) is None:
            n_fitting, problem = _misfit(cells, lengths, name, names.names[named[0]])
            if position in named:
                raise InputError(f"{source.label}: {problem}")
            if 2 * n_fitting < len(lengths) and (has_features or len(named) > 1):
                continue
            faults[len(header)] = f"{source.label}: {problem}"
            matrix = np.full((sum(lengths), 1), np.nan)
        width = matrix.shape[1]
        groups[name] = list(range(len(header), len(header) + width))
        header += [name] if width == 1 else [f"{name}_{i + 1}" for i in range(width)]
        columns += list(matrix.T)

    def read() -> Iterator[Chunk]:
        size = chunk_rows(len(columns))
        for start in range(0, sum(lengths), size):
            part = [pl.Series(column[start : start + size]) for column in columns]
            yield Chunk(part, start + 1 + np.arange(len(part[0])))

    return Grid(source.label, Header(header), read, groups=groups, faults=faults)


def _cell_arrays(source: TableSource) -> dict[str, Cells]:
    with source.open() as stream:
        try:
            contents = scipy.io.loadmat(stream)
        except NotImplementedError as error:
            raise InputError(
                f"{source.label} is a MATLAB 7.3 file: save it again with the option -v7"
            ) from error
        except Exception as error:  # SciPy has no one error for a damaged file.
            raise InputError(f"{source.label} cannot be read as a MATLAB file: {error}") from error
    variables = {}
    for name, value in contents.items():
        if isinstance(value, np.ndarray) and value.dtype == object:
            cells = [
                c.toarray() if scipy.sparse.issparse(c) else np.asarray(c) for c in value.ravel("F")
            ]
            if 2 * sum(map(_is_matrix, cells)) >= len(cells) > 0:
                variables[name] = cells
    return variables


def _stacked(cells: Cells, lengths: list[int]) -> NDArray[np.float64] | None:
    """Stack the cells, which hold a task's examples either all in rows or all in columns."""
    for turned in (cells, [cell.T for cell in cells]) if all(map(_is_matrix, cells)) else ():
        filled = [cell for cell in turned if cell.size]
        if [len(cell) if cell.size else 0 for cell in turned] == lengths and (
            len({cell.shape[1] for cell in filled}) == 1
        ):
            return np.concatenate(filled, dtype=np.float64)
    return None


def _is_matrix(cell: NDArray[Any]) -> bool:
    return cell.ndim == 2 and cell.dtype.kind in "biuf"


def _misfit(cells: Cells, lengths: list[int], name: str, leader: str) -> tuple[int, str]:
    """Return how many cells fit, when they lie the way that suits most, and the first fault."""
    if len(cells) != len(lengths):
        n_fitting = sum(n in cell.shape for cell, n in zip(cells, lengths, strict=False))
        return n_fitting, f"{name!r} has {len(cells)} cells, and {leader!r} has {len(lengths)}"
    ways = []
    for turned in (cells, [cell.T for cell in cells]):
        width = Counter(cell.shape[-1] for cell in turned if cell.size).most_common(1)
        problems = []
        for number, (cell, n_rows) in enumerate(zip(turned, lengths, strict=True), 1):
            where = f"cell {number} of {name!r}"
            if not _is_matrix(cell):
                problems.append(f"{where} is not a matrix of numbers")
            elif (found := len(cell) if cell.size else 0) != n_rows:
                problems.append(f"{where} has {found} rows, and that of {leader!r} has {n_rows}")
            elif cell.size and cell.shape[1] != width[0][0]:
                problems.append(f"{where} has {cell.shape[1]} columns, and most have {width[0][0]}")
        ways.append(problems or [f"{name!r} is empty"])
    problems = min(ways, key=len)
    return len(cells) - len(problems), problems[0]

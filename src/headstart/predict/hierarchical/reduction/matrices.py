"""A block of numeric columns, dense or sparse, in which NaN marks a missing number."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Self, TypeAlias

import numpy as np
from scipy.sparse import csr_array, issparse

from headstart._utils.arrays import Floats, Ints
from headstart.tables.columns import Column, as_numbers, check_size
from headstart.tables.frames import SparseColumns

Matrix: TypeAlias = Any
"""(n_rows, n_columns) floats: an array, or a `csr_array`."""

_ROUNDING = 1e-14  # of a column's size: less spread than this is not variation
_WILD = 20.0  # in a column's scale: one such cell would hide what all the others say


def read_matrix(columns: Sequence[Column], positions: Ints, names: list[str]) -> Matrix:
    """Return the columns at `positions`, or name the cell that is no usable number."""
    if isinstance(columns, SparseColumns):
        return columns.block(positions, names)
    titles = [f"column {name!r}" for name in names]
    pairs = zip(positions.tolist(), titles, strict=True)
    matrix = np.array([as_numbers(columns[j], title) for j, title in pairs]).T
    check_size(matrix, titles)
    return matrix


def dense(matrix: Matrix) -> Floats:
    return np.asarray(matrix.toarray() if issparse(matrix) else matrix)


def project(matrix: Matrix, centre: Floats, weights: Floats) -> Floats:
    """Return (matrix - centre) @ weights, where a missing number is at its centre."""
    if issparse(matrix):
        filled = np.where(np.isnan(matrix.data), centre[matrix.indices], matrix.data)
        return np.asarray(_with_cells(matrix, filled) @ weights - centre @ weights)
    centred = matrix - centre
    centred[np.isnan(centred)] = 0.0
    return np.asarray(centred @ weights)


class Spread(NamedTuple):
    """Each column's centre and scale. A constant column has the scale 0.

    The scale is the s.d. over the root of the share of cells that are not 0. So a rare word is not
    blown up to the size of a common one, and yet no column's units matter.
    """

    centre: Floats
    scale: Floats

    @classmethod
    def of(cls, matrix: Matrix) -> Self:
        missing = _sums(matrix, np.isnan(cells := _cells(matrix)))
        n_known = np.maximum(matrix.shape[0] - missing, 1)
        known = np.nan_to_num(cells) if missing.any() else cells
        centre, n_filled = _sums(matrix, known) / n_known, _sums(matrix, known != 0)
        apart = cells - _by_cell(matrix, centre)
        squares = _sums(matrix, np.nan_to_num(apart**2) if missing.any() else apart**2)
        if issparse(matrix):
            squares += (matrix.shape[0] - _sums(matrix, np.ones(len(cells)))) * centre**2
        scale = np.sqrt(squares / np.maximum(n_filled, 1))
        return cls(centre, np.where(scale > _ROUNDING * np.abs(centre), scale, 0.0))


def tamed(matrix: Matrix) -> tuple[Matrix, Spread]:
    """Return the matrix with its wild and missing cells at their column's centre."""
    spread, cells = Spread.of(matrix), _cells(matrix)
    limits = np.where(spread.scale > 0, _WILD * spread.scale, np.inf)
    usual = np.abs(cells - _by_cell(matrix, spread.centre)) <= _by_cell(matrix, limits)
    if usual.all():
        return matrix, spread
    usual |= cells == 0
    spread = Spread.of(_with_cells(matrix, np.where(usual, cells, np.nan)))
    return _with_cells(matrix, np.where(usual, cells, _by_cell(matrix, spread.centre))), spread


def standardised(matrix: Matrix, centre: Floats, factor: Floats) -> tuple[Matrix, Floats]:
    """Return the scaled matrix and its centre, which is not 0 where it has to stay sparse."""
    if issparse(matrix):
        return _with_cells(matrix, matrix.data * factor[matrix.indices]), centre * factor
    return (matrix - centre) * factor, np.zeros(len(centre))


def _cells(matrix: Matrix) -> Floats:
    return np.asarray(matrix.data if issparse(matrix) else matrix)


def _with_cells(matrix: Matrix, cells: Floats) -> Matrix:
    if issparse(matrix):
        return csr_array((cells, matrix.indices, matrix.indptr), shape=matrix.shape)
    return cells


def _by_cell(matrix: Matrix, by_column: Floats) -> Floats:
    return by_column[matrix.indices] if issparse(matrix) else by_column


def _sums(matrix: Matrix, cells: Any) -> Floats:
    if issparse(matrix):
        return np.bincount(matrix.indices, cells, matrix.shape[1]).astype(float)
    return np.asarray(cells.sum(axis=0), float)

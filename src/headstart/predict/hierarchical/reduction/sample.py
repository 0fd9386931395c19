"""The rows that a wide model keeps, to fit its directions to."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.sparse import csr_array, issparse

from headstart._utils.arrays import Ints
from headstart._utils.buffers import GrowingArray, group_rows
from headstart.predict.hierarchical.reduction.matrices import Matrix, dense
from headstart.predict.hierarchical.reservoir import LEAST_ROWS_A_TASK, MOST_ROWS, RowSample
from headstart.predict.preprocessing.rows import Rows

MOST_VALUES = 2**26  # 512 MB: four rows for each of 4,096 dense columns
_NEVER = 2**62


@dataclass(frozen=True)
class WideSample:
    """A uniform sample of each task's rows: all of them until the budget is spent.

    Attributes
    ----------
    narrow
        The rest of each row. Its first value is the row's place in `cells`.
    cells
        The wide columns: a row for each row or, if `is_sparse`, (row, column, value) for each cell.
    least_size : int
        The sample is not thinned again before it has this many rows.
    """

    narrow: RowSample
    cells: GrowingArray
    n_columns: int
    is_sparse: bool
    least_size: int = 0

    @classmethod
    def empty(cls, n_narrow: int, n_columns: int, is_sparse: bool) -> Self:
        cells = GrowingArray(np.zeros((0, 3 if is_sparse else n_columns)))
        narrow = RowSample(RowSample.empty(1 + n_narrow).store, _NEVER)
        return cls(narrow, cells, n_columns, is_sparse)

    def extended(self, rows: Rows, matrix: Matrix, first_row: int) -> Self:
        """Return the sample with these rows, which are numbered from `first_row`."""
        size = self.narrow.size
        values = np.column_stack([size + np.arange(rows.size), rows.values])
        narrow = self.narrow.extended(rows._replace(values=values), first_row)
        cells = self._appended(self.cells, matrix, size)
        sample = type(self)(narrow, cells, self.n_columns, self.is_sparse, self.least_size)
        budget = min(MOST_ROWS, MOST_VALUES * narrow.size // max(cells.rows.size, 1))
        return sample._thinned(budget) if narrow.size > max(budget, self.least_size) else sample

    def shuffled(self) -> tuple[Rows, Matrix]:
        """Return the rows, grouped by task and in random order within it."""
        rows = self.narrow.shuffled()
        matrix = self._matrix()[rows.values[:, 0].astype(np.int64)]
        return rows._replace(values=rows.values[:, 1:]), matrix

    def without(self, tasks: Ints) -> Self:
        return self._only(self.narrow.without(tasks).store.rows[:, 0], self.least_size)

    def _thinned(self, budget: int) -> Self:
        rows = self.narrow.shuffled()
        ranks = group_rows(rows.task).ranks
        quota = int(np.cumsum(np.bincount(ranks)).searchsorted(budget * 3 // 4, side="right"))
        places = np.sort(rows.values[ranks < max(quota, LEAST_ROWS_A_TASK), 0])
        return self._only(places, len(places) * 4 // 3)

    def _only(self, places: np.typing.NDArray[np.floating], least_size: int) -> Self:
        kept = places.astype(np.int64)
        rows = self.narrow.store.rows[kept]
        rows[:, 0] = np.arange(len(rows))
        cells = self._appended(GrowingArray(self.cells.rows[:0]), self._matrix()[kept], 0)
        narrow = RowSample(GrowingArray(rows), _NEVER)
        return type(self)(narrow, cells, self.n_columns, self.is_sparse, least_size)

    def _matrix(self) -> Matrix:
        if not self.is_sparse:
            return self.cells.rows
        rows, columns, values = self.cells.rows.T
        places = rows.astype(np.int32), columns.astype(np.int32)
        return csr_array((values, places), shape=(self.narrow.size, self.n_columns))

    def _appended(self, cells: GrowingArray, matrix: Matrix, first_place: int) -> GrowingArray:
        if self.is_sparse:
            listed = (matrix if issparse(matrix) else csr_array(matrix)).tocoo()
            matrix = np.column_stack([first_place + listed.row, listed.col, listed.data])
        longer = cells.extended(matrix.shape[0], len(cells.rows) // 4 + 1)
        longer.rows[len(cells.rows) :] = dense(matrix)
        return longer

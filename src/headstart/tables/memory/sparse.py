"""The columns of a SciPy sparse matrix, each made dense only when it is asked for."""

from collections.abc import Collection, Sequence
from copy import copy
from typing import Any, Self

import numpy as np
from scipy.sparse import csr_array

from headstart._utils.arrays import Ints
from headstart.errors import InputError
from headstart.tables.memory.columns import LARGEST, Column, check_size


class SparseColumns(Sequence[Column]):
    """A cell that is not stored is 0, and one that holds NaN is missing."""

    def __init__(self, matrix: Any) -> None:
        if matrix.ndim != 2 or not all(matrix.shape):
            raise InputError(
                f"X needs at least one row and one column, not the shape {matrix.shape}"
            )
        if matrix.dtype.kind == "c":
            raise InputError("Complex data not supported, in X")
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

    def without(self, positions: Collection[int]) -> Self:
        rest = copy(self)
        rest._kept = np.delete(self._kept, list(positions))
        return rest

    def block(self, positions: Ints, names: list[str]) -> Any:
        """Return these columns as a `csr_array` of floats. Refuse a number that is too large."""
        block = self._matrix[:, self._kept[positions]].astype(float)
        if (large := np.abs(block.data) > LARGEST).any():
            j = int(block.indices[large.argmax()])
            check_size(block[:, [j]].toarray(), [f"column {names[j]!r}"])
        return block

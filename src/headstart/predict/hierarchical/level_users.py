"""Which tasks have used each level of a pooled column, as far as forgetting needs to know."""

from dataclasses import dataclass, field
from typing import Self

import numpy as np

from headstart._utils.arrays import Ints
from headstart._utils.buffers import PersistentTable
from headstart.predict.preprocessing.encoder import level_codes
from headstart.predict.preprocessing.rows import Rows

_NOBODY = PersistentTable.of(np.zeros((0, 2), np.int64))


@dataclass(frozen=True)
class LevelUsers:
    """One more than each level's least and greatest task id, by the column's number as text.

    A level that only forgotten tasks used has both among them. So may a rare one that other tasks
    used too, but it is dropped only if the row sample has none of their rows either.
    """

    tables: dict[str, PersistentTable] = field(default_factory=dict)

    def of(self, source: int, codes: Ints) -> Ints:
        """Return (2, n_codes) task ids, which are -1 where the level has had no row."""
        return np.ascontiguousarray(self.tables.get(str(source), _NOBODY).get(codes).T - 1)

    def after(self, rows: Rows, sources: list[int]) -> Self:
        """Return the users after these rows, in the columns `sources`."""
        if not sources:
            return self
        tables = dict(self.tables)
        for source in sources:
            codes, table = level_codes(rows.values[:, source]), tables.get(str(source), _NOBODY)
            levels, places = np.unique(codes[codes >= 0], return_inverse=True)
            ends, tasks = table.get(levels), rows.task[codes >= 0] + 1
            np.maximum.at(ends[:, 1], places, tasks)
            ends[:, 0] = np.where(ends[:, 0], ends[:, 0], ends[:, 1])
            np.minimum.at(ends[:, 0], places, tasks)
            tables[str(source)] = table.updated(levels, ends)
        return type(self)(tables)

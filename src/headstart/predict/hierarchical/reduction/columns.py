"""Which columns are wide, and how the experts come to see directions in their place."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self, TypeVar

import numpy as np

from headstart._utils.arrays import Ints
from headstart.errors import LimitError
from headstart.predict.hierarchical.reduction.directions import Directions
from headstart.predict.hierarchical.reduction.matrices import read_matrix
from headstart.predict.hierarchical.reduction.sample import WideSample
from headstart.predict.preprocessing.encoder import MAX_COLUMNS, EncodedColumn, Encoder
from headstart.predict.preprocessing.labels import LabelIndex
from headstart.predict.preprocessing.rows import Rows
from headstart.tables.columns import Column, holds_text
from headstart.tables.frames import SparseColumns

# Up to here every task has a slope for every column, at a cost that grows with their square.
MOST_NARROW = 200

Item = TypeVar("Item")


@dataclass(frozen=True)
class WideColumns:
    """The numeric columns of a table that has many.

    The encoder knows nothing of them. Its first sources are the directions, and the table's other
    features follow.

    Attributes
    ----------
    positions : (n_columns,)
        Among the table's features.
    """

    positions: Ints
    names: list[str]
    directions: Directions
    sample: WideSample

    @classmethod
    def find(
        cls, names: list[str], columns: Sequence[Column], categorical: Collection[str]
    ) -> Self | None:
        """Return the wide columns of a first table, or None if it is narrow."""
        if len(names) > MAX_COLUMNS:
            raise LimitError(
                f"{len(names):,} feature columns are past the limit of {MAX_COLUMNS:,}: "
                "leave some out, or reduce them first"
            )
        if len(names) <= MOST_NARROW:
            return None
        is_sparse = isinstance(columns, SparseColumns)
        kinds = [
            name in categorical or (not is_sparse and holds_text(columns[j]))
            for j, name in enumerate(names)
        ]
        # An empty column may yet turn out to be text, unless it is one of very many.
        numeric = (False, None) if kinds.count(None) > MOST_NARROW else (False,)
        positions = np.flatnonzero([kind in numeric for kind in kinds])
        if len(positions) <= MOST_NARROW:
            return None
        sample = WideSample.empty(len(names) - len(positions), len(positions), is_sparse)
        return cls(
            positions, [names[j] for j in positions], Directions.none(len(positions)), sample
        )

    def others(self, features: Sequence[Item]) -> list[Item]:
        """Return the features, or their names, that are not wide."""
        return [features[j] for j in range(len(features)) if j not in self._positions]

    def split(self, features: Sequence[Column], n_rows: int) -> list[Column]:
        """Return the encoder's columns, with zeros for the directions."""
        return [np.zeros(n_rows)] * self.directions.size + self.others(features)

    def filled(self, rows: Rows, features: Sequence[Column]) -> Rows:
        """Return rows that were read from `split`, with the wide block and its directions."""
        matrix = read_matrix(features, self.positions, self.names)
        values = np.hstack([self.directions.apply(matrix, rows.task), self.narrow(rows).values])
        return rows._replace(values=values, wide=matrix)

    def narrow(self, rows: Rows) -> Rows:
        return rows._replace(values=rows.values[:, self.directions.size :])

    def redirected(self, directions: Directions, encoder: Encoder) -> tuple[Self, Encoder]:
        """Return these columns and the encoder with new directions in place of the old ones."""
        n_old, n_new = self.directions.size, directions.size
        names = [self.names[j] for j in directions.singles]
        names += [f"direction {k}" for k in range(1, 1 + n_new - len(names))]
        sources = [
            EncodedColumn(
                name,
                False,
                LabelIndex.of(),
                np.zeros(0, np.int64),
                is_derived=k >= len(directions.singles),
            )
            for k, name in enumerate(names)
        ]
        numeric = encoder.numeric[encoder.numeric >= n_old] + n_new - n_old
        indicators = encoder.indicators[encoder.indicators[:, 0] >= n_old]
        indicators[:, 0] += n_new - n_old
        return replace(self, directions=directions), replace(
            encoder,
            sources=sources + encoder.sources[n_old:],
            numeric=np.append(np.arange(n_new), numeric),
            indicators=indicators,
        )

    @cached_property
    def _positions(self) -> frozenset[int]:
        return frozenset(self.positions.tolist())

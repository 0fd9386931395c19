"""Feed a pool wide rows, and renew the directions at its refits.

A row is forecast through directions that were fitted before it came, so the certificate holds. New
directions make every summary meaningless, so all are rebuilt from the kept rows.
"""

from dataclasses import dataclass, replace

import numpy as np

from headstart._utils.arrays import Floats
from headstart._utils.threads import one_blas_thread
from headstart.predict.hierarchical.model import Feed, Pool
from headstart.predict.hierarchical.rebuilding import rebuilt
from headstart.predict.hierarchical.reduction.columns import WideColumns
from headstart.predict.hierarchical.reduction.directions import Directions
from headstart.predict.hierarchical.reduction.matrices import Matrix
from headstart.predict.hierarchical.reduction.targets import working_targets
from headstart.predict.hierarchical.serving import Served
from headstart.predict.hierarchical.state import PoolState
from headstart.predict.preprocessing.encoder import Encoder
from headstart.predict.preprocessing.rows import Rows

_HASTY_GROWTH = 16  # within a table that is all in hand, since each refit starts from nothing


def learn(
    wide: WideColumns,
    pool: Pool,
    rows: Rows,
    matrix: Matrix,
    encoder: Encoder,
    levels: Floats | None,
    n_threads: int,
) -> tuple[WideColumns, Pool, Served | None]:
    """Do `Pool.learn` for rows and a matrix that `wide` has split."""
    feed = _WideFeed(rows, matrix, wide)
    pool, served = pool.learn_from(feed, encoder, levels, n_threads)
    return feed.kept(pool.state, rows.size), pool, served


@dataclass
class _WideFeed(Feed):
    """One call's rows. `wide` follows the pool as it learns them."""

    matrix: Matrix
    wide: WideColumns

    def __post_init__(self) -> None:
        self.rows = self.wide.narrow(self.rows)
        self._n_kept = 0

    def growth(self, state: PoolState) -> int:
        return max(super().growth(state), _HASTY_GROWTH * (self.rows.size > state.n_rows))

    def take(self, span: slice) -> Rows:
        rows = self.rows.take(span)
        features = self.wide.directions.apply(self.matrix[span], rows.task)
        return rows._replace(values=np.hstack([features, rows.values]))

    def renewed(self, state: PoolState, n_learned: int, n_threads: int) -> PoolState:
        self.wide, state = renewed(self.kept(state, n_learned), state, n_threads)
        return state

    def kept(self, state: PoolState, n_learned: int) -> WideColumns:
        """Return the columns whose sample has the call's first `n_learned` rows."""
        span, first_row = slice(self._n_kept, n_learned), state.n_rows - n_learned + self._n_kept
        if n_learned > self._n_kept:
            sample = self.wide.sample.extended(self.rows.take(span), self.matrix[span], first_row)
            self.wide, self._n_kept = replace(self.wide, sample=sample), n_learned
        return self.wide


def renewed(wide: WideColumns, state: PoolState, n_threads: int) -> tuple[WideColumns, PoolState]:
    """Fit new directions to the kept rows, and then the pool to those rows' new features."""
    rows, matrix = wide.sample.shuffled()
    blank = np.zeros((rows.size, wide.directions.size))
    others = state.encoder.design(np.hstack([blank, rows.values]))
    for _ in range(2):  # a family that the refit chooses may want its target on another scale
        family, rng = state.family, np.random.default_rng([state.seed, state.n_rows])
        with one_blas_thread():
            directions, features = Directions.fit(
                matrix, others, rows.task, working_targets(family, rows), rng
            )
        wide, encoder = wide.redirected(directions, state.encoder)
        values = np.hstack([features, rows.values])
        state = rebuilt(state, encoder.with_gaps(values), rows._replace(values=values), n_threads)
        if type(state.family) is type(family):
            break
    return wide, state

"""How the errors of different tasks move together.

A forecast's error has a lasting part, which is its task's path, and a passing part. In each, the
correlation of two tasks is a sum over the *groupings* that they share: the whole fleet, and each
category that is constant within tasks, such as the store. With e the errors and u their s.d.,

    sum of e_i e_j over pairs in grouping g = sum over h of rho_h (sum of u_i u_j in both g and h)

which is solved for rho >= 0. Pairs count by their size, as they do in a total. Pairs at one time
show both parts, and pairs that share only their origin show the lasting one.
"""

from dataclasses import dataclass
from functools import cached_property
from itertools import combinations_with_replacement
from typing import NamedTuple, Self

import numpy as np
import scipy
from numpy.lib.stride_tricks import sliding_window_view

from headstart._utils.arrays import Floats, Ints
from headstart._utils.hashing import row_hashes
from headstart.predict.forecasting.series import Queries, Series

LASTING, PASSING = 0, 1
_WILD = 4.0  # in s.d.
# In times: imaginary independent ones, the most that one batch counts for, and the memory.
_PRIOR_TIMES, _MOST_TIMES, _MEMORY = 1.0, 28, 100
_PAIRS_A_TIME = 10  # with fewer, a time counts for less
_KEPT = 0.75  # about this share of the lasting part is common to two steps of a week
_PRIOR_SHARE = 0.02  # a lasting part as small as this shows little, and is taken to be as the rest
_MOST = 0.98  # of a correlation
_POOL = 2**16  # of shocks: one pair in this many coincides
BLOCK = 7  # steps that are forecast from one origin
_LATEST_ROWS, _FEWEST_ROWS = 250, 3  # of a task that are replayed, and that come before an origin


class Errors(NamedTuple):
    """Forecasts' errors, each with its task, its (n_groupings,) levels, its origin and its time.

    Attributes
    ----------
    slope : float
        The correlation of a target with its normal score, which is under 1 for small counts.
    """

    task: Ints
    levels: Ints
    origin: Floats
    time: Floats
    error: Floats
    variance: Floats
    noise: Floats
    slope: float


@dataclass(frozen=True)
class Shocks:
    """The sums above, for pairs at one time and at two. Each time that was seen counts as 1."""

    products: Floats
    pairs: Floats
    lasting: float

    @classmethod
    def none(cls, n_groupings: int) -> Self:
        return cls(np.zeros((2, n_groupings)), np.zeros((2, n_groupings, n_groupings)), 0.0)

    def counted(self, errors: Errors) -> Self:
        """Return the shocks that have seen these errors too."""
        deviations, n = np.sqrt(errors.variance + errors.noise), errors.levels.shape[1]
        sizes = np.minimum(deviations / np.quantile(deviations, 0.95), 1.0)
        scaled = np.clip(errors.error / deviations, -_WILD, _WILD) * sizes
        if not scaled.any():
            return self
        scaled *= np.linalg.norm(sizes) / np.linalg.norm(scaled) / errors.slope
        products, pairs = np.zeros((2, n)), np.zeros((2, n, n))
        origins, tasks = _codes(errors.origin), _codes(errors.task)
        for k, when in enumerate([_codes(origins, np.round(errors.time)), origins]):
            own = _codes(when, tasks)
            for g, h in combinations_with_replacement(range(n), 2):
                cells = _codes(when, errors.levels[:, g], errors.levels[:, h])
                pairs[k, g, h] = pairs[k, h, g] = _between(sizes, cells, own)
                products[k, g] += _between(scaled, cells, own) if g == h else 0.0
        products[1], pairs[1] = products[1] - products[0], pairs[1] - pairs[0]
        n_times = float(len(np.unique(np.round(errors.time))))
        n_times = min(n_times, _MOST_TIMES, len(sizes) ** 2 / n_times / _PAIRS_A_TIME)
        shares = n_times * (pairs[:, 0, 0] > 1e-9) / np.maximum(pairs[:, 0, 0], 1e-9)
        lasting = np.average(errors.variance / deviations**2, weights=sizes**2)
        kept = np.exp(-n_times * (shares[0] > 0) / _MEMORY)
        return type(self)(
            kept * self.products + shares[:, None] * products,
            kept * self.pairs + shares[:, None, None] * pairs,
            float(kept * self.lasting + n_times * lasting * (shares[0] > 0)),
        )

    @property
    def is_mostly_real(self) -> bool:
        """Whether real forecasts have outweighed the replayed ones, so that a refit keeps them."""
        return bool(self.pairs[0, 0, 0] > 1.5 * _MOST_TIMES)

    @cached_property
    def correlations(self) -> Floats:
        """(2, n_groupings): what each grouping adds, to the lasting part and to the passing one."""
        if (n_times := self.pairs[0, 0, 0]) <= 0:
            return np.zeros(self.products.shape)
        whole, later = (
            _solved(pairs, products) * pairs[0, 0] / (pairs[0, 0] + _PRIOR_TIMES)
            for pairs, products in zip(self.pairs, self.products, strict=True)
        )
        share = float(np.clip(self.lasting / n_times, 1e-3, 1 - 1e-3))
        lasting = (later + _PRIOR_SHARE * whole) / (_KEPT * share + _PRIOR_SHARE)
        lasting = _held(lasting if self.pairs[1, 0, 0] > 0 else whole)
        passing = _held(np.maximum(whole - share * lasting, 0) / (1 - share))
        lasting = _held(np.maximum(lasting, (whole - (1 - share) * passing) / share))
        return np.array([lasting, passing])

    def joined(
        self, part: int, normals: Floats, levels: Ints, times: Floats, pool: Floats
    ) -> Floats:
        """Give independent (n_rows, n_draws) normals a part's correlation at each time.

        A level's shock is a stretch of the `pool`, found by its hash. So rows that are drawn in
        several calls with one pool still move together.
        """
        shares, shocks = self.correlations[part], sliding_window_view(pool, normals.shape[1])
        normals *= np.sqrt(1 - shares.sum())
        for g in np.flatnonzero(shares):
            keys = np.column_stack(
                [levels[:, g], np.round(times), np.full(len(times), 2 * g + part)]
            )
            normals += np.sqrt(shares[g]) * shocks[row_hashes(keys) % np.uint64(len(shocks))]
        return normals


def from_common_origins(series: Series) -> Queries:
    """Ask for the runs' latest rows in blocks of time, each from the rows before its block."""
    stops = series.starts[1:]
    firsts = np.maximum(series.starts[:-1], stops - _LATEST_ROWS)
    series = series.cut(np.arange(len(series)), firsts, stops)
    after = series.rows_before(series.owners, np.round(series.rows.time) // BLOCK * BLOCK - 0.5)
    asked = (after >= _FEWEST_ROWS) & (3 * after >= series.lengths[series.owners] - BLOCK)
    return Queries(series, series.owners[asked], after[asked], series.rows[asked])


def shock_pool(n_rows: int, n_draws: int, rng: np.random.Generator) -> Floats:
    """Return enough normals that the shocks of this many rows seldom coincide."""
    return rng.standard_normal(min(_POOL, 1024 * n_rows) + n_draws)


def _codes(*columns: Ints | Floats) -> Ints:
    return np.unique(row_hashes(np.column_stack(columns).astype(float)), return_inverse=True)[1]


def _between(values: Floats, cells: Ints, own: Ints) -> float:
    """Add up the products of the pairs that share a cell, and not their `own` smaller one."""
    return float(np.sum(np.bincount(cells, values) ** 2) - np.sum(np.bincount(own, values) ** 2))


def _solved(pairs: Floats, products: Floats) -> Floats:
    """Each grouping's equation counts alike, however few pairs it has."""
    sizes = np.maximum(pairs.diagonal(), 1e-12)
    return np.asarray(
        scipy.optimize.nnls(pairs / sizes[:, None] + 1e-6 * np.eye(len(sizes)), products / sizes)[0]
    )


def _held(shares: Floats) -> Floats:
    return np.asarray(shares * min(1.0, _MOST / max(shares.sum(), 1e-12)))

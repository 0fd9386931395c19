"""The regression columns of a row: a trend, a shared curve, the seasons and the features."""

import math
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from headstart._utils.arrays import Bools, Floats, Ints
from headstart._utils.compiled import compiled
from headstart.predict.forecasting.seasonality import Seasons
from headstart.predict.forecasting.series import Points, Series
from headstart.predict.preprocessing.encoder import Encoder, level_codes

_CURVE_PIECES = 6
_MOST_FEATURES = 32  # a row costs the filter the square of its columns
_MOST_CATEGORIES = 4
_MOST_LEVELS = 16  # of a category that changes within tasks, for each to have a column
_STAGGERED_SHARE = 0.25  # of tasks that must be behind the leaders, for a curve to help them
_ROWS_TO_BEND, _MOST_BENT, _BEND_QUANTILES = 300, 4, (0.3, 0.6, 0.85, 0.97)
_FEWEST_FOR_A_CURVE = 6
NUMBER, GAP = -1, -2
TREND = 1  # its column


class ColumnRoles(NamedTuple):
    """Which columns of the values are categories, which of those groups, and which no features."""

    is_text: Bools
    is_group: Bools
    ignored: list[int]
    past: tuple[int, ...] = ()

    @classmethod
    def of(cls, encoder: Encoder, unused: list[int], past: list[int]) -> Self:
        roles = np.array([(bool(each.is_text), each.is_group) for each in encoder.sources]).T
        return cls(roles[0], roles[1], [*unused, *past, *encoder.outside], (*past,))


@dataclass(frozen=True)
class Design:
    """How rows become [1, trend, curve..., harmonics..., bends..., features...].

    Attributes
    ----------
    first, last : float
        The times that were fitted.
    knots : (n_knots,)
        Of a piecewise-linear curve in time, where some tasks have gone ahead of others.
    features : (n_features, 2)
        A column of the values, and the code of a level, -1 for the number or -2 for its gaps.
    limits : (4, n_features)
        Centre, scale, least and greatest.
    bends : (5, n_bends)
        Where tasks are long, each number's effect may bend. A bend is max(z - knot, 0) of a
        standardised feature z, less its line, so that z keeps the mean slope. The rows are the
        feature, the knot, that line's intercept and slope, and the s.d. of what is left.
    categories : (n_categories,)
        Columns that are constant within tasks. Each level has its own prior mean.
    crossed : (n_groups,)
        Groups, and categories of many levels, that change within tasks. Each level has an effect.
    past : (n_past,)
        Columns of numbers that are not known ahead, so that only earlier rows' may be read.
    """

    first: float
    last: float
    knots: Floats
    seasons: Seasons
    features: Ints
    limits: Floats
    bends: Floats
    categories: Ints
    crossed: Ints
    past: Ints = field(default_factory=lambda: np.zeros(0, np.int64))

    @classmethod
    def fit(cls, series: Series, roles: ColumnRoles, seasons: Seasons, *, dated: bool) -> Self:
        rows, owners, (is_text, is_group, ignored, _) = series.rows, series.owners, roles
        past = np.array([j for j in roles.past if not is_text[j]], np.int64)
        is_text = is_text & ~np.isin(np.arange(len(is_text)), ignored)
        codes = np.nan_to_num(rows.values, nan=-1.0)
        constant = (codes == codes[series.starts[owners]]).mean(axis=0) > 0.99
        n_levels = np.array([len(np.unique(c)) for c in codes[series.starts[:-1]].T], int)
        shared = np.flatnonzero(is_text & constant & (n_levels > 1) & (n_levels < len(series)))
        categories = shared[np.lexsort((n_levels[shared], ~is_group[shared]))[:_MOST_CATEGORIES]]
        candidates = [
            (j, kind)
            for j in np.flatnonzero(~is_text)
            if j not in ignored
            for kind in (NUMBER, GAP)
        ]
        crossed = np.zeros(0, np.int64)
        for j in np.flatnonzero(is_text & ~constant):
            levels, counts = np.unique(codes[codes[:, j] >= 0, j], return_counts=True)
            if is_group[j] or len(levels) > _MOST_LEVELS:
                crossed = np.append(crossed, j)
            if not is_group[j]:
                candidates += [(j, int(x)) for x in _telling(series, int(j), levels, counts)]
        features = np.array(candidates, np.int64).reshape(-1, 2)
        raw = _read(rows.values, features)
        varies = np.fmax.reduce(raw, axis=0) > np.fmin.reduce(raw, axis=0)
        features, raw = features[varies], raw[:, varies].copy()
        limits = np.array([_limits(column) for column in raw.T]).reshape(-1, 4).T.copy()
        kept = _strongest(series, _standardised(raw, limits))
        first, last = float(rows.time.min()), float(rows.time.max())
        knots = np.zeros(0) if dated else _knots(series)
        features, limits = features[kept], limits[:, kept].copy()
        bends = _bends(series, _standardised(raw[:, kept].copy(), limits))
        return cls(first, last, knots, seasons, features, limits, bends, categories, crossed, past)

    @property
    def n_fixed(self) -> int:
        """The columns before the harmonics, whose coefficients do not drift."""
        return 2 + len(self.knots)

    @cached_property
    def sources(self) -> Ints:
        """The columns of the values that are features or categories."""
        return np.asarray(np.union1d(self.features[:, 0], self.categories))

    @cached_property
    def numbers(self) -> dict[int, float]:
        """Those that are numbers, with their s.d."""
        is_number = self.features[:, 1] == NUMBER
        columns, scales = self.features[is_number, 0], self.limits[1, is_number]
        return dict(zip(columns.tolist(), scales.tolist(), strict=True))

    @property
    def blocks(self) -> Ints:
        """A number for each column, shared by columns that are alike a priori."""
        fixed = np.minimum(np.arange(self.n_fixed), 2)
        harmonics = 3 + np.tile(np.arange(len(self.seasons.frequencies)), 2)
        features = 3 + len(self.seasons.frequencies) + np.arange(len(self.features))
        bends = features[self.bends[0].astype(np.int64)] + len(features)
        blocks = np.concatenate([fixed, harmonics, bends, features])
        return np.unique(blocks, return_inverse=True)[1]

    def columns(self, rows: Points) -> Floats:
        return _columns(
            (rows.time, rows.local, _read(rows.values, self.features)),
            (self.last, max(self.last - self.first, 1.0), self.knots),
            self.seasons.frequencies,
            self.limits,
            self.bends,
        )

    def levels(self, values: Floats) -> Ints:
        """Return each row's groups: 0 for the fleet, then its level in each category, or -1."""
        levels = np.zeros((len(values), 1 + len(self.categories)), np.int64)
        if len(self.categories):
            levels[:, 1:] = level_codes(values[:, self.categories])
        return levels

    def codes(self, values: Floats) -> Ints:
        """Return each row's level in each crossed group, or -1."""
        return level_codes(values[:, self.crossed])


def level_totals(tables: list[Floats], codes: Ints) -> Floats:
    """Add up the effects of (n_rows, n_tables) levels. A table's last serves unknown ones."""
    total = np.zeros(len(codes))
    for table, level in zip(tables, codes.T, strict=True):
        total += table[np.where(level < len(table), level, -1)]
    return total


@compiled
def _columns(
    rows: tuple[Floats, Floats, Floats],
    course: tuple[float, float, Floats],
    frequencies: Floats,
    limits: Floats,
    bends: Floats,
) -> Floats:
    (times, local, raw), (last, span, knots) = rows, course
    features, n_harmonics, n_bends = _standardised(raw, limits), len(frequencies), bends.shape[1]
    first = 2 + len(knots) + 2 * n_harmonics
    table = np.empty((len(times), first + n_bends + raw.shape[1]))
    for i, row in enumerate(table):
        row[0], row[1] = 1.0, (times[i] - last) / span
        for k, knot in enumerate(knots):
            row[2 + k] = max(knot - times[i], 0.0) / span
        for k, frequency in enumerate(frequencies):
            angle, at = 2 * math.pi * (local[i] * frequency % 1), 2 + len(knots) + k
            row[at], row[at + n_harmonics] = math.cos(angle), math.sin(angle)
        for k in range(n_bends):
            z = features[i, int(bends[0, k])]
            row[first + k] = (max(z - bends[1, k], 0.0) - bends[2, k] - bends[3, k] * z) / bends[
                4, k
            ]
        for j in range(raw.shape[1]):
            row[first + n_bends + j] = features[i, j]
    return table


@compiled
def _read(values: Floats, features: Ints) -> Floats:
    raw = np.empty((len(values), len(features)))
    for i in range(len(values)):
        for j in range(len(features)):
            value, kind = values[i, features[j, 0]], features[j, 1]
            raw[i, j] = (
                value if kind == NUMBER else np.isnan(value) if kind == GAP else value == kind
            )
    return raw


def _limits(column: Floats) -> list[float]:
    """A value may go as far beyond the usual ones as they are apart, and no further."""
    column = column[~np.isnan(column)]
    low, high = np.quantile(column, [0.005, 0.995], method="nearest")
    if low == high:
        low, high = column.min(), column.max()
    low, high = low - (high - low), high + (high - low)
    clipped = np.clip(column, low, high)
    return [clipped.mean(), clipped.std(), low, high]


@compiled
def _standardised(raw: Floats, limits: Floats) -> Floats:
    features = np.zeros(raw.shape)
    for i in range(len(raw)):
        for j in range(raw.shape[1]):
            if not np.isnan(raw[i, j]):
                held = min(max(raw[i, j], limits[2, j]), limits[3, j])
                features[i, j] = (held - limits[0, j]) / limits[1, j]
    return features


def _telling(series: Series, column: int, levels: Floats, counts: Ints) -> Floats:
    """Return the levels that get a column: those at which the target departs most from its past."""
    if len(levels) <= _MOST_LEVELS:
        return levels
    targets, codes = series.rows.target, np.nan_to_num(series.rows.values[:, column], nan=-1.0)
    moves = np.diff(targets, prepend=0.0) * (np.diff(series.owners, prepend=-1) == 0)
    sizes = np.bincount(series.owners, np.abs(moves)) / series.lengths
    moves = (moves / np.maximum(sizes, 1e-300)[series.owners])[codes >= 0]
    strength = np.bincount(levels.searchsorted(codes[codes >= 0]), moves) ** 2 / counts
    # Of any number of levels, chance alone takes fewer than `_MOST_LEVELS` past the bar.
    best = np.argsort(-strength, kind="stable")[:_MOST_FEATURES]
    best = best[strength[best] >= 2 * moves.var() * np.log(len(levels) / _MOST_LEVELS)]
    return np.sort(levels[best])


def _strongest(series: Series, features: Floats) -> Ints:
    """Return the features whose changes go most with the target's."""
    if features.shape[1] <= _MOST_FEATURES:
        return np.arange(features.shape[1])
    within = np.diff(series.owners) == 0
    changes, moves = np.diff(features, axis=0)[within], np.diff(series.rows.target)[within]
    strength = np.abs(np.sign(moves) @ changes) / (np.linalg.norm(changes, axis=0) + 1e-9)
    return np.sort(np.argsort(-strength, kind="stable")[:_MOST_FEATURES])


def _bends(series: Series, features: Floats) -> Floats:
    bends = []
    for j, column in enumerate(features.T if np.median(series.lengths) >= _ROWS_TO_BEND else ()):
        for knot in np.quantile(column, _BEND_QUANTILES):
            hinge = np.maximum(column - knot, 0)
            slope = np.mean(hinge * column)  # the column has mean 0 and variance 1
            size = np.std(hinge - slope * column)
            if size > 0.01 and len(np.unique(column)) > _MOST_LEVELS:
                bends.append([j, knot, hinge.mean(), slope, size])
    return np.array(bends[: _MOST_BENT * len(_BEND_QUANTILES)]).reshape(-1, 5).T.copy()


def _knots(series: Series) -> Floats:
    """Return knots where tasks are at different points of a course that some have completed."""
    ends = series.rows.time[series.starts[1:] - 1]
    gaps = np.diff(series.rows.time, prepend=0.0) * (np.diff(series.owners, prepend=-1) == 0)
    longest = np.maximum.reduceat(gaps, series.starts[:-1])  # a task may just be between visits
    behind = np.mean(np.quantile(ends, 0.85) - ends > np.maximum(longest - 0.5, 0.5))
    if len(series) < _FEWEST_FOR_A_CURVE or behind < _STAGGERED_SHARE:
        return np.zeros(0)
    return np.quantile(np.unique(series.rows.time), np.linspace(0, 1, _CURVE_PIECES + 1)[1:-1])

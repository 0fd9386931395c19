"""Turn a user's columns into features, adding features as new categories and gaps appear.

Rows pass through three forms. *Values* hold one float a column: a number, or a category's code.
The *design* is [1, numbers, indicators..., target] in the user's units. Indicators mark a category
or a missing number, and are only ever added before the target, so old rows stay valid.
A *pooled* column, a group or a category with many levels, has random effects in their place.
"""

import math
import warnings
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from typing import Self

import numpy as np
import polars as pl

from headstart._utils.arrays import Bools, Floats, Ints
from headstart.errors import LimitError
from headstart.predict.preprocessing.labels import LabelIndex, natural_order
from headstart.tables.columns import (
    Column,
    as_labels,
    as_numbers,
    check_size,
    holds_text,
)

MAX_COLUMNS = 4096
MAX_UNREDUCED = 600  # columns that are features as they stand, and not read through directions
MAX_LEVEL_FEATURES = 512  # over all columns; past this or the next, a category is pooled
MAX_COLUMN_LEVEL_FEATURES = 256
MAX_LEVELS = 1_000_000  # of one column

# While a column has few levels for its rows, a new one gets a feature at once, so that its effect
# is not taken for its task's. Past that it has to recur, so an id column earns almost none.
_FEW_LEVELS, _MOST_FEW_LEVELS = 16, 128
_ROWS_A_LEVEL = 32
_SIGHTINGS = 3
_LARGEST_PREDICTION = 1e100
_GAP = -1
_BLOCK = 2048

# Blocks of features, after the intercept's 0. Source j's levels are block CATEGORIES + j.
NUMBERS, GAPS, CATEGORIES = 1, 2, 3


@dataclass(frozen=True)
class EncodedColumn:
    """One of the user's columns.

    Attributes
    ----------
    is_text : bool or None
        None until the column shows a value.
    levels
        A category's code is its id here. The empty text stands for a missing one.
    sightings
        Rows seen of each level that may have a feature, counted until it has one.
    is_group : bool
        Whether it was named as one. A missing id is then no level.
    is_derived : bool
        Whether it is made from other columns, so that the user does not know it.
    is_outside : bool
        Whether it holds another model's predictions. It is then a value, and no feature.
    """

    name: str
    is_text: bool | None
    levels: LabelIndex
    sightings: Ints
    is_pooled: bool = False
    is_group: bool = False
    is_derived: bool = False
    is_outside: bool = False

    def with_levels(self, labels: list[str | None]) -> Self:
        """Return the column that has a code for each of these distinct labels."""
        named = [label or "" for label in labels if label or not self.is_group]
        levels = self.levels.extended(dict.fromkeys(named))
        if levels.size > MAX_LEVELS:
            past = f"column {self.name!r} has more than the limit of {MAX_LEVELS:,} levels"
            if self.is_group:
                raise LimitError(f"{past}: merge some, or leave it out")
            warnings.warn(f"{past}, and later ones have no effect of their own", stacklevel=2)
            levels = self.levels.extended(levels.labels[self.levels.size : MAX_LEVELS])
        if self.is_pooled or levels.size > MAX_COLUMN_LEVEL_FEATURES:
            unchanged = self.is_pooled and levels is self.levels
            return self if unchanged else replace(self, levels=levels, is_pooled=True)
        if levels is self.levels:
            return self
        sightings = np.pad(self.sightings, (0, levels.size - len(self.sightings)))
        return replace(self, levels=levels, sightings=sightings)


@dataclass(frozen=True)
class Encoder:
    """The features that a model has so far.

    Attributes
    ----------
    numeric : (n_numbers,)
        The sources that features 1 to n_numbers copy.
    indicators : (n_indicators, 2)
        For each later feature, its source and its level's code, or -1 for a missing number.
    """

    sources: list[EncodedColumn]
    numeric: Ints
    indicators: Ints

    @classmethod
    def start(
        cls,
        names: list[str],
        columns: Sequence[Column],
        categorical: Collection[str],
        groups: Collection[str] = (),
        outside: Collection[str] = (),
    ) -> Self:
        """Decide from the first rows which columns are text."""
        if len(names) > MAX_UNREDUCED:
            raise LimitError(
                f"{len(names):,} feature columns are past the limit of {MAX_UNREDUCED} for "
                "categories, and for all columns where there is a time column or the method is a "
                "published one: leave some out, or reduce them first"
            )
        categorical = {*categorical, *groups}
        sources = [
            EncodedColumn(
                name,
                name not in outside and (name in categorical or holds_text(column)),
                LabelIndex.of(),
                np.zeros(0, np.int64),
                is_pooled=name in groups,
                is_group=name in groups,
                is_outside=name in outside,
            )
            for name, column in zip(names, columns, strict=True)
        ]
        numeric = [j for j, each in enumerate(sources) if not each.is_text and not each.is_outside]
        return cls(sources, np.array(numeric, np.int64), np.zeros((0, 2), np.int64))

    @property
    def n_features(self) -> int:
        return 1 + len(self.numeric) + len(self.indicators)

    @cached_property
    def feature_names(self) -> list[str]:
        names = ["intercept", *(self.sources[j].name for j in self.numeric)]
        for j, code in self.indicators.tolist():
            source = self.sources[j]
            level = "" if code == _GAP else source.levels.labels[code]
            names.append(f"{source.name}={level}" if level else f"{source.name} is missing")
        return names

    @cached_property
    def blocks(self) -> Ints:
        """Each feature's block."""
        sources, codes = self.indicators.T
        indicators = np.where(codes == _GAP, GAPS, CATEGORIES + sources)
        return np.concatenate([[0], np.full(len(self.numeric), NUMBERS), indicators])

    @cached_property
    def gaps(self) -> Ints:
        """For each number, the feature that marks it missing, or 0 if it never was."""
        features = np.zeros(len(self.sources), np.int64)
        marks = np.flatnonzero(self.indicators[:, 1] == _GAP)
        features[self.indicators[marks, 0]] = 1 + len(self.numeric) + marks
        return features[self.numeric]

    @cached_property
    def level_features(self) -> dict[int, Ints]:
        """For each text source, each code's feature or 0. A last entry serves all other codes."""
        features = {
            j: np.zeros(len(source.sightings) + 1, np.int64)
            for j, source in enumerate(self.sources)
            if source.is_text
        }
        for feature, (j, code) in enumerate(self.indicators.tolist(), 1 + len(self.numeric)):
            if code != _GAP:
                features[j][code] = feature
        return features

    @cached_property
    def places(self) -> dict[str, int]:
        """Each source's position, by its name."""
        return {source.name: j for j, source in enumerate(self.sources)}

    @cached_property
    def pooled(self) -> list[int]:
        return [j for j, source in enumerate(self.sources) if source.is_pooled]

    @cached_property
    def outside(self) -> list[int]:
        return [j for j, source in enumerate(self.sources) if source.is_outside]

    def with_columns(self, names: list[str], categorical: Collection[str]) -> Self:
        """Return the encoder with more columns, which have been missing in all rows so far."""
        new = Encoder.start(names, [np.full(1, np.nan)] * len(names), categorical)
        numbers = len(self.sources) + new.numeric
        gaps = np.column_stack([numbers, np.full(len(numbers), _GAP)])
        numeric, indicators = np.append(self.numeric, numbers), np.vstack([self.indicators, gaps])
        return type(self)(self.sources + new.sources, numeric, indicators)

    def without_levels(self, codes: dict[int, Ints]) -> Self:
        """Return the encoder without the labels and the features of these sources' levels."""
        sources, kept = list(self.sources), np.ones(len(self.indicators), bool)
        for j, gone in codes.items():
            source = sources[j]
            sightings = source.sightings * ~np.isin(np.arange(len(source.sightings)), gone)
            levels = source.levels.without(set(gone.tolist()))
            sources[j] = replace(source, levels=levels, sightings=sightings)
            kept &= (self.indicators[:, 0] != j) | ~np.isin(self.indicators[:, 1], gone)
        return replace(self, sources=sources, indicators=self.indicators[kept])

    def packed(self) -> Self:
        """Return the encoder whose labels are its own."""
        return replace(self, sources=[replace(s, levels=s.levels.packed()) for s in self.sources])

    @cached_property
    def _titles(self) -> list[str]:
        return [f"column {source.name!r}" for source in self.sources]

    @cached_property
    def _may_hold_text(self) -> bool:
        return any(source.is_text is not False for source in self.sources)

    def meet(self, columns: Sequence[Column], *, sort: bool = False) -> Self:
        """Return the encoder with a code for the levels in `columns`, in their order or sorted."""
        if not self._may_hold_text:
            return self
        sources = list(self.sources)
        for j, source in enumerate(sources):
            if source.is_text is None:
                sources[j] = source = replace(source, is_text=holds_text(columns[j]))
            if source.is_text:
                labels = as_labels(columns[j])[1]
                sources[j] = source.with_levels(
                    sorted(labels, key=natural_order) if sort else labels
                )
        unchanged = all(a is b for a, b in zip(sources, self.sources, strict=True))
        return self if unchanged else replace(self, sources=sources)

    def values(self, columns: Sequence[Column], n_rows: int) -> Floats:
        """Return (n_rows, n_sources) values, with NaN for a missing number or an unknown level."""
        read = []
        for source, column, title in zip(self.sources, columns, self._titles, strict=True):
            if source.is_outside:
                read.append(_numbers_or_missing(column))
            elif source.is_text is False:
                read.append(as_numbers(column, title))
            elif source.is_text:
                positions, labels = as_labels(column)
                codes = source.levels.find(label or "" for label in labels)
                read.append(np.where(codes < 0, np.nan, codes)[positions])
            else:
                read.append(np.full(n_rows, np.nan))
        if n_rows <= _BLOCK:
            values = np.array(read).reshape(len(read), n_rows).T
        else:  # a block of a wide array stays in the cache while its columns are copied
            values = np.empty((n_rows, len(read)))
            for first, j in product(range(0, n_rows, _BLOCK), range(len(read))):
                values[first : first + _BLOCK, j] = read[j][first : first + _BLOCK]
        check_size(values, self._titles)
        return values

    def grow(self, values: Floats, n_before: int = 0) -> Self:
        """Return the encoder with the features that these rows earn, after `n_before` others."""
        if not self._may_hold_text and not math.isnan(values.sum()):
            return self
        seen = {}
        for j, features in self.level_features.items():
            if not self.sources[j].is_pooled:
                codes = level_codes(values[:, j])
                seen[j] = np.bincount(codes[codes >= 0], minlength=len(features) - 1)
        return self.admit(np.asarray(np.isnan(self._numbers(values)).any(axis=0)), seen, n_before)

    def with_gaps(self, values: Floats) -> Self:
        """Do `grow` for missing numbers alone, as for rows whose levels have been counted."""
        seen = {j: 0 * features[:-1] for j, features in self.level_features.items()}
        return self.admit(np.asarray(np.isnan(self._numbers(values)).any(axis=0)), seen)

    def admit(self, missing: Bools, seen: dict[int, Ints], n_before: int = 0) -> Self:
        """Do `grow`, given which numbers were `missing` and how often each level was `seen`."""
        sources = list(self.sources)
        added = [(j, _GAP) for j in self.numeric[missing & (self.gaps == 0)]]
        room = MAX_LEVEL_FEATURES - np.count_nonzero(self.indicators[:, 1] != _GAP)
        few, counted = min(max(n_before // _ROWS_A_LEVEL, _FEW_LEVELS), _MOST_FEW_LEVELS), False
        for j, features in self.level_features.items():
            if sources[j].is_pooled:
                continue
            waiting = seen[j] * (features[:-1] == 0)
            if not len(codes := waiting.nonzero()[0]):
                continue
            sightings = sources[j].sightings + waiting
            sources[j], counted = replace(sources[j], sightings=sightings), True
            if np.count_nonzero(sightings) > few:
                codes = codes[sightings[codes] >= _SIGHTINGS]
            if len(codes) > room:
                sources[j] = replace(sources[j], is_pooled=True)
                continue
            added += [(j, code) for code in codes]
            room -= len(codes)
        if not added and not counted:
            return self
        indicators = np.vstack([self.indicators, np.array(added, np.int64).reshape(-1, 2)])
        return replace(self, sources=sources, indicators=indicators)

    def design(self, values: Floats) -> Floats:
        """Return (n_rows, n_features + 1) rows, with NaN for missing numbers and 0 as target."""
        rows = np.zeros((len(values), self.n_features + 1))
        numbers = rows[:, 1 : 1 + len(self.numeric)]
        numbers[:] = self._numbers(values)
        if len(self.indicators):
            marked = np.flatnonzero(self.gaps)
            rows[:, self.gaps[marked]] = np.isnan(numbers[:, marked])
            for j, features in self.level_features.items():
                codes = np.minimum(level_codes(values[:, j]), len(features) - 1)
                rows[np.arange(len(rows)), features[codes]] = 1.0
        rows[:, 0] = 1.0
        return rows

    def _numbers(self, values: Floats) -> Floats:
        if not self.level_features and not self.outside:
            return values
        numbers = values[:, self.numeric]
        # A column that began empty and turned out to be text keeps a number that is always missing.
        numbers[:, [self.sources[j].is_text is True for j in self.numeric]] = np.nan
        return numbers


def level_codes(values: Floats) -> Ints:
    """Return a text source's values as integers, with -1 for a level that has no code."""
    return np.where(np.isnan(values), -1, values).astype(np.int64)


def _numbers_or_missing(column: Column) -> Floats:
    """Read another model's predictions. One that is no usable number is no prediction."""
    if column.dtype.kind not in "biuf":
        positions, labels = as_labels(column)
        column = pl.Series(labels, dtype=pl.String).cast(pl.Float64, strict=False).to_numpy()
        column = column[positions]
    return np.where(np.abs(column.astype(float)) <= _LARGEST_PREDICTION, column, np.nan)

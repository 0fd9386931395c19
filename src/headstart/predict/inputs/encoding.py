"""Turn a user's columns into features, adding features as new categories and gaps appear.

Rows pass through three forms. *Values* hold one float a column: a number, or a category's code.
The *design* is [1, numbers, indicators..., target] in the user's units. Indicators mark a category
or a missing number, and are only ever added before the target, so old rows stay valid.
"""

import math
import warnings
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from typing import Self

import numpy as np

from headstart._utils.arrays import Bools, Floats, Ints
from headstart.errors import LimitError
from headstart.tables.memory.columns import (
    Column,
    as_labels,
    as_numbers,
    check_size,
    holds_text,
    mostly_numerals,
)

MAX_COLUMNS = 600
MAX_LEVEL_FEATURES = 512  # over all columns; further levels share the column's baseline
MAX_COLUMN_LEVEL_FEATURES = 256
MAX_LEVELS = 4096  # remembered for one column

# While a column has few levels for its rows, a new one gets a feature at once, so that its effect
# is not taken for its task's. Past that it has to recur, so an id column earns almost none.
_FEW_LEVELS, _MOST_FEW_LEVELS = 16, 128
_ROWS_A_LEVEL = 32
_SIGHTINGS = 3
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
    levels : list of str
        A category's code is its position here. The empty text stands for a missing one.
    sightings : (n_levels,)
        Rows seen of each level, counted until it has a feature.
    """

    name: str
    is_text: bool | None
    levels: list[str]
    sightings: Ints

    @cached_property
    def codes(self) -> dict[str, int]:
        return {level: code for code, level in enumerate(self.levels)}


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
    def start(cls, names: list[str], columns: list[Column], categorical: set[str]) -> Self:
        """Decide from the first rows which columns are text."""
        if len(names) > MAX_COLUMNS:
            raise LimitError(
                f"{len(names):,} feature columns are past the limit of {MAX_COLUMNS}: "
                "leave some out, or reduce them first"
            )
        sources = [
            EncodedColumn(
                name, name in categorical or holds_text(column), [], np.zeros(0, np.int64)
            )
            for name, column in zip(names, columns, strict=True)
        ]
        for source, column in zip(sources, columns, strict=True):
            if source.is_text and source.name not in categorical:
                _warn_of_numerals(source.name, column)
        numeric = [j for j, source in enumerate(sources) if not source.is_text]
        return cls(sources, np.array(numeric, np.int64), np.zeros((0, 2), np.int64))

    @property
    def n_features(self) -> int:
        return 1 + len(self.numeric) + len(self.indicators)

    @cached_property
    def feature_names(self) -> list[str]:
        names = ["intercept", *(self.sources[j].name for j in self.numeric)]
        for j, code in self.indicators.tolist():
            source = self.sources[j]
            level = "" if code == _GAP else source.levels[code]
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
        """For each text source, each code's feature or 0. A last entry serves unknown levels."""
        features = {
            j: np.zeros(len(source.levels) + 1, np.int64)
            for j, source in enumerate(self.sources)
            if source.is_text
        }
        for feature, (j, code) in enumerate(self.indicators.tolist(), 1 + len(self.numeric)):
            if code != _GAP:
                features[j][code] = feature
        return features

    @cached_property
    def _titles(self) -> list[str]:
        return [f"column {source.name!r}" for source in self.sources]

    @cached_property
    def _may_hold_text(self) -> bool:
        return any(source.is_text is not False for source in self.sources)

    def meet(self, columns: list[Column]) -> Self:
        """Return the encoder that has a code for the levels in `columns`."""
        if not self._may_hold_text:
            return self
        sources = list(self.sources)
        for j, source in enumerate(sources):
            if source.is_text is None:
                sources[j] = source = replace(source, is_text=holds_text(columns[j]))
            if source.is_text and len(source.levels) < MAX_LEVELS:
                labels = (label or "" for label in as_labels(columns[j])[1])
                new = [label for label in labels if label not in source.codes]
                if new := new[: MAX_LEVELS - len(source.levels)]:
                    sightings = np.pad(source.sightings, (0, len(new)))
                    sources[j] = replace(source, levels=source.levels + new, sightings=sightings)
        unchanged = all(a is b for a, b in zip(sources, self.sources, strict=True))
        return self if unchanged else replace(self, sources=sources)

    def values(self, columns: list[Column], n_rows: int) -> Floats:
        """Return (n_rows, n_sources) values, with NaN for a missing number or an unknown level."""
        read = []
        for source, column, title in zip(self.sources, columns, self._titles, strict=True):
            if source.is_text is False:
                read.append(as_numbers(column, title))
            elif source.is_text:
                positions, labels = as_labels(column)
                codes = [source.codes.get(label or "", np.nan) for label in labels]
                read.append(np.array(codes, float)[positions])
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
            codes = level_codes(values[:, j])
            seen[j] = np.bincount(codes[codes >= 0], minlength=len(features) - 1)
        return self.admit(np.asarray(np.isnan(self._numbers(values)).any(axis=0)), seen, n_before)

    def admit(self, missing: Bools, seen: dict[int, Ints], n_before: int = 0) -> Self:
        """Do `grow`, given which numbers were `missing` and how often each level was `seen`."""
        sources = list(self.sources)
        added = [(j, _GAP) for j in self.numeric[missing & (self.gaps == 0)]]
        room = MAX_LEVEL_FEATURES - np.count_nonzero(self.indicators[:, 1] != _GAP)
        few, counted = min(max(n_before // _ROWS_A_LEVEL, _FEW_LEVELS), _MOST_FEW_LEVELS), False
        for j, features in self.level_features.items():
            waiting = seen[j] * (features[:-1] == 0)
            codes = waiting.nonzero()[0]
            spare = min(room, MAX_COLUMN_LEVEL_FEATURES - np.count_nonzero(features))
            if not len(codes) or spare <= 0:
                continue
            sightings = sources[j].sightings + waiting
            sources[j], counted = replace(sources[j], sightings=sightings), True
            if np.count_nonzero(sightings) > few:
                codes = codes[sightings[codes] >= _SIGHTINGS]
            codes = codes[np.argsort(-sightings[codes], kind="stable")[:spare]]
            added += [(j, code) for code in np.sort(codes)]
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
                rows[np.arange(len(rows)), features[level_codes(values[:, j])]] = 1.0
        rows[:, 0] = 1.0
        return rows

    def _numbers(self, values: Floats) -> Floats:
        if not self.level_features:
            return values
        numbers = values[:, self.numeric]
        # A column that began empty and turned out to be text keeps a number that is always missing.
        numbers[:, [self.sources[j].is_text is True for j in self.numeric]] = np.nan
        return numbers


def level_codes(values: Floats) -> Ints:
    """Return a text source's values as integers, with -1 for a level that has no code."""
    return np.where(np.isnan(values), -1, values).astype(np.int64)


def _warn_of_numerals(name: str, column: Column) -> None:
    labels = as_labels(column)[1]
    measured = sum("." in label for label in labels if label) > _FEW_LEVELS
    if measured and mostly_numerals(labels):
        warnings.warn(
            f"column {name!r} is text that looks like numbers, and is read as categories: "
            "convert it to numbers, or name it in categorical=",
            stacklevel=2,
        )

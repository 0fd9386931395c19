"""A scale for features with long tails, on which their large values do not decide a line."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from headstart._utils.arrays import Floats, Ints
from headstart.predict.preprocessing.encoder import Encoder

# These only say when the scale is worth a trial beside the plain one. A normal feature has 0 and 3.
_SKEWNESS, _KURTOSIS = 0.75, 5.0
_MOST_ROWS = 2**14  # to judge a column's shape by


@dataclass(frozen=True)
class Compression:
    """asinh(x / unit) for some columns: a line within the unit, and a logarithm far beyond it.

    A column's unit is the lower quartile of its sizes above 0, so its own units do not matter.
    """

    columns: Ints
    units: Floats

    @classmethod
    def fit(cls, encoder: Encoder, values: Floats) -> Self | None:
        """Find the numeric columns with long tails, or return None if there are none."""
        sources = encoder.sources
        columns = np.array(
            [j for j in encoder.numeric if not (sources[j].is_text or sources[j].is_derived)], int
        )
        x = values[:: 1 + len(values) // _MOST_ROWS, columns]
        known = ~np.isnan(x)
        n_known = np.maximum(known.sum(axis=0), 1)
        z = np.where(known, x - np.nansum(x, axis=0) / n_known, 0.0)
        z /= np.maximum(np.abs(z).max(axis=0), 1e-300)
        second, third, fourth = ((z * z * each).sum(axis=0) / n_known for each in (1, z, z * z))
        is_long = (np.abs(third) > _SKEWNESS * second**1.5) | (fourth > _KURTOSIS * second**2)
        units = {}
        for k in np.flatnonzero(is_long):
            own = x[known[:, k], k]
            if len(np.unique(own)) > 2:
                units[columns[k]] = np.quantile(np.abs(own[own != 0]), 0.25)
        return cls(np.array([*units], np.int64), np.array([*units.values()])) if units else None

    def apply(self, values: Floats) -> Floats:
        compressed = values.copy()
        compressed[:, self.columns] = np.arcsinh(values[:, self.columns] / self.units)
        return compressed

    def feature_names(self, encoder: Encoder) -> list[str]:
        """Return the encoder's features, each named for what it is on this scale."""
        names, numeric = list(encoder.feature_names), encoder.numeric.tolist()
        for column, unit in zip(self.columns.tolist(), self.units.tolist(), strict=True):
            feature = 1 + numeric.index(column)
            names[feature] = f"asinh({names[feature]} / {unit:.6g})"
        return names

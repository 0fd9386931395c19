"""Gaussian-process regression, with its settings chosen by their marginal likelihood."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.spatial.distance import cdist

from headstart._utils.arrays import Floats

# A grid is enough for the few points that there are, and cannot fail to converge.
_LENGTHS = np.array([0.5, 0.8, 1.25, 2.0, 3.0])  # times the square root of the dimension
_NOISES = np.geomspace(1e-4, 10, 11)  # as a share of the signal's variance
# Log-normal priors, as (median, spread), which decide while the points are few.
_USUAL_LENGTH, _USUAL_NOISE = (1.25, 0.5), (0.02, 2.5)


@dataclass(frozen=True)
class GaussianProcess:
    """A constant `level` plus a Matérn 5/2 process of this `variance`, seen through noise."""

    points: Floats
    length: float
    level: float
    variance: float
    noise: float
    weights: Floats
    inverse_root: Floats

    @classmethod
    def fit(cls, points: Floats, values: Floats, level: float) -> Self:
        """Fit `values` at the rows of `points`. Far from them it expects `level`."""
        distances, n = cdist(points, points), len(values)
        best: tuple[float, Self] | None = None
        for share in _LENGTHS:
            length = float(share * np.sqrt(points.shape[1]))
            spectrum, axes = np.linalg.eigh(_matern(distances / length))
            turned, spectra = axes.T @ (values - level), spectrum.clip(0) + _NOISES[:, None]
            variances = np.mean(turned**2 / spectra, axis=1) + 1e-300
            losses = n * np.log(variances) + np.log(spectra).sum(axis=1)
            for setting, (median, spread) in (share, _USUAL_LENGTH), (_NOISES, _USUAL_NOISE):
                losses += (np.log(setting / median) / spread) ** 2
            k = int(np.argmin(losses))
            if best is None or losses[k] < best[0]:
                weights, root = axes @ (turned / spectra[k]), axes / np.sqrt(spectra[k])
                noise = variances[k] * _NOISES[k]
                best = losses[k], cls(points, length, level, variances[k], noise, weights, root)
        assert best is not None
        return best[1]

    def predict(self, points: Floats) -> tuple[Floats, Floats]:
        """Return the mean and the standard deviation of the process, without the noise."""
        links = _matern(cdist(points, self.points) / self.length)
        left = 1 - np.sum((links @ self.inverse_root) ** 2, axis=1)
        return self.level + links @ self.weights, np.sqrt(self.variance * left.clip(0))

    def slope(self, point: Floats) -> Floats:
        """Return the gradient of the mean."""
        offsets = (point - self.points) / self.length
        scaled = np.sqrt(5) * np.linalg.norm(offsets, axis=1)
        return np.asarray(
            -5 / 3 * ((1 + scaled) * np.exp(-scaled) * self.weights) @ offsets / self.length
        )


def _matern(distances: Floats) -> Floats:
    scaled = np.sqrt(5) * distances
    return np.asarray((1 + scaled + scaled**2 / 3) * np.exp(-scaled))

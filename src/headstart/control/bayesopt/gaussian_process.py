"""Gaussian-process regression, with a length scale for each input.

The settings maximise their posterior (Rasmussen and Williams, "Gaussian processes for machine
learning", section 5.4). Their priors decide while the points are few.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.linalg import cho_solve, cholesky
from scipy.optimize import minimize
from scipy.spatial.distance import cdist

from headstart._utils.arrays import Floats

# Log-normal priors, as (median, spread).
_LENGTH = (1.25, 0.5)  # of the lengths' geometric mean, over the square root of the dimension
_NOISE = (0.02, 2.0)  # as a share of the signal's variance
_LENGTH_SPREAD = 0.6  # of one input's length about that mean
_FARTHEST = 5.0  # in the logarithm, from a median. It keeps the kernel matrix definite
_ITERATIONS = 15  # the priors start the search near its end


@dataclass(frozen=True)
class GaussianProcess:
    """A constant `level` plus a Matérn 5/2 process of this `variance`, seen through `noise`."""

    points: Floats
    lengths: Floats
    level: float
    variance: float
    noise: float
    weights: Floats
    inverse: Floats

    @classmethod
    def fit(cls, points: Floats, values: Floats, level: float) -> Self:
        """Fit `values` at the rows of `points`. Far from them it expects `level`."""
        d, centred = points.shape[1], values - level
        medians = np.log(np.append(np.full(d, _LENGTH[0] * np.sqrt(d)), _NOISE[0]))
        covariance = np.pad(_LENGTH[1] ** 2 + _LENGTH_SPREAD**2 * np.eye(d), (0, 1))
        covariance[-1, -1] = _NOISE[1] ** 2
        root, settings = np.linalg.cholesky(covariance), medians

        def objective(standard: Floats) -> tuple[float, Floats]:
            offsets = (root @ standard).clip(-_FARTHEST, _FARTHEST)
            loss, slope = evidence_loss(medians + offsets, points, centred)
            return loss + float(standard @ standard) / 2, slope @ root + standard

        if centred.any():
            options = {"maxiter": _ITERATIONS, "ftol": 1e-4}
            found = minimize(objective, 0 * medians, jac=True, method="L-BFGS-B", options=options)
            settings = medians + (root @ found.x).clip(-_FARTHEST, _FARTHEST)
        lengths, share = np.exp(settings[:-1]), float(np.exp(settings[-1]))
        inverse = _inverse(_matern(cdist(points / lengths, points / lengths)), share)[0]
        variance = float(centred @ inverse @ centred) / len(values)
        return cls(points, lengths, level, variance, share * variance, inverse @ centred, inverse)

    def predict(self, points: Floats) -> tuple[Floats, Floats]:
        """Return the mean and the standard deviation of the process, without the noise."""
        links = _matern(cdist(points / self.lengths, self.points / self.lengths))
        left = 1 - np.sum(links @ self.inverse * links, axis=1)
        return self.level + links @ self.weights, np.sqrt(self.variance * left.clip(0))

    def slope(self, point: Floats) -> Floats:
        """Return the gradient of the mean."""
        offsets = (point - self.points) / self.lengths
        falls = _fall(np.linalg.norm(offsets, axis=1))
        return np.asarray(-(falls * self.weights) @ offsets / self.lengths)


def evidence_loss(settings: Floats, points: Floats, values: Floats) -> tuple[float, Floats]:
    """Return minus the log likelihood, at the best variance and up to a constant, and its slope.

    `settings` holds the logarithms of the lengths, and then of the noise's share.
    """
    scaled, share = points / np.exp(settings[:-1]), np.exp(settings[-1])
    distances = cdist(scaled, scaled)
    inverse, log_determinant = _inverse(_matern(distances), share)
    weights, n = inverse @ values, len(values)
    variance = values @ weights / n
    by_kernel = (inverse - np.outer(weights, weights) / variance) / 2
    pairs = by_kernel * _fall(distances)
    by_length = 2 * (pairs.sum(axis=0) @ scaled**2 - np.sum(pairs @ scaled * scaled, axis=0))
    loss = float(n * np.log(variance) + log_determinant) / 2
    return loss, np.append(by_length, share * by_kernel.trace())


def _inverse(kernel: Floats, share: float) -> tuple[Floats, float]:
    identity = np.eye(len(kernel))
    root = cholesky(kernel + share * identity, lower=True, check_finite=False)
    inverse = cho_solve((root, True), identity, check_finite=False)
    return inverse, 2 * float(np.log(root.diagonal()).sum())


def _matern(distances: Floats) -> Floats:
    scaled = np.sqrt(5) * distances
    return np.asarray((1 + scaled + scaled**2 / 3) * np.exp(-scaled))


def _fall(distances: Floats) -> Floats:
    """Return minus the kernel's derivative, over the distance."""
    scaled = np.sqrt(5) * distances
    return np.asarray(5 / 3 * (1 + scaled) * np.exp(-scaled))

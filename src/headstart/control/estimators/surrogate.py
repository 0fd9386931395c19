"""A task's estimates, summed into one quadratic in its coefficients."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from headstart._utils.arrays import Floats

_EARLY_MEMORY = 0.9  # early rounds judge gains far from the optimum, so their word must fade


@dataclass(frozen=True)
class Estimate:
    """Where an estimator puts a task's best d coefficients.

    Attributes
    ----------
    target : (d,)
    precision : (d, d)
        The inverse covariance of `target`.
    curvature : (d, d)
        The cost's Hessian, scaled so that an error of size 1 is worth a round of learning.
    hessian : (m, m)
        Its factor on the actions, where it has one.
    confidence : float
        The multiple of `curvature` that is about `precision`.
    """

    target: Floats
    precision: Floats
    curvature: Floats
    hessian: Floats
    confidence: float


@dataclass(frozen=True)
class Surrogate:
    """The quadratic a'G a / 2 - v'a, which says where the optimum is, and the cost's shape there.

    Attributes
    ----------
    gram, vector : (d, d) and (d,)
    curvature, hessian : (d, d) and (m, m)
        The estimates', averaged by confidence.
    confidence : float
        Their summed confidence.
    n_rounds : int
    """

    gram: Floats
    vector: Floats
    curvature: Floats
    hessian: Floats
    confidence: float
    n_rounds: int

    @classmethod
    def empty(cls, n: int, m: int) -> Self:
        d = n * m
        return cls(np.zeros((d, d)), np.zeros(d), np.zeros((d, d)), np.zeros((m, m)), 0.0, 0)

    @property
    def usual_memory(self) -> float:
        """It lengthens with age, so the error keeps falling while early critiques still fade."""
        return max(_EARLY_MEMORY, 1 - 2 / (self.n_rounds + 1))

    def extended(self, estimate: Estimate, memory: float) -> Self:
        """Discount the past by `memory` and add `estimate`."""
        confidence = memory * self.confidence + estimate.confidence
        share = estimate.confidence / confidence
        return type(self)(
            memory * self.gram + estimate.precision,
            memory * self.vector + estimate.precision @ estimate.target,
            (1 - share) * self.curvature + share * estimate.curvature,
            (1 - share) * self.hessian + share * estimate.hessian,
            confidence,
            self.n_rounds + 1,
        )


def minimiser(gram: Floats, vector: Floats, near: Floats) -> Floats:
    """Return the a that minimises a'G a / 2 - v'a, staying at `near` wherever G is flat.

    The arguments may be stacks.
    """
    lifted = gram.copy()
    diagonal = np.einsum("...ii->...i", lifted)
    diagonal += np.where(diagonal > 0, 1e-9 * diagonal, 1.0)
    slope = vector[..., None] - gram @ near[..., None]
    return np.asarray(near + np.linalg.solve(lifted, slope)[..., 0])

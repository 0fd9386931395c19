"""A task's critiques, summed into one quadratic in its coefficients."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from headstart._utils.arrays import Floats
from headstart.control.estimators.critic import Critique


@dataclass(frozen=True)
class Surrogate:
    """The quadratic a'G a / 2 - v'a, which says where the optimum is, and the cost's shape there.

    Attributes
    ----------
    gram, vector : (d, d) and (d,)
    curvature, hessian : (d, d) and (m, m)
        The critiques', averaged by confidence.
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
        return max(0.9, 1 - 2 / (self.n_rounds + 1))

    def extended(self, critique: Critique, memory: float) -> Self:
        """Discount the past by `memory` and add `critique`."""
        confidence = memory * self.confidence + critique.confidence
        share = critique.confidence / confidence
        return type(self)(
            memory * self.gram + critique.precision,
            memory * self.vector + critique.precision @ critique.target,
            (1 - share) * self.curvature + share * critique.curvature,
            (1 - share) * self.hessian + share * critique.hessian,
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

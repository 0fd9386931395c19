"""The Gaussian prior that tasks share, and the forms that it may take."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from headstart._utils.arrays import Floats, Ints


@dataclass(frozen=True)
class Prior:
    """Coefficients a = centre @ [1, descriptors] + basis @ s + r, observed through noise.

    Here s ~ N(0, I) and r ~ N(0, residual).

    Attributes
    ----------
    centre : (d, 1 + n_descriptors)
    basis : (d, rank)
    residual : (d, d)
    noise : float
        The variance of one observation, given the coefficients.
    centre_covariance : (centre.size, centre.size)
        The posterior covariance of the centre, with its columns stacked.
    """

    centre: Floats
    basis: Floats
    residual: Floats
    noise: float
    centre_covariance: Floats

    @classmethod
    def around_zero(
        cls,
        variances: Floats,
        *,
        basis: Floats | None = None,
        n_descriptors: int = 0,
        noise: float = 1.0,
    ) -> Self:
        """Return a place to start a fit. A `basis` of zeros would stay zero."""
        d = len(variances)
        centre = np.zeros((d, 1 + n_descriptors))
        basis = np.zeros((d, 0)) if basis is None else basis
        return cls(centre, basis, np.diag(variances), noise, np.zeros((centre.size, centre.size)))

    @property
    def spread(self) -> Floats:
        """The (d, d) covariance of tasks around their mean."""
        return self.basis @ self.basis.T + self.residual

    def for_task(self, descriptors: Floats | None = None) -> tuple[Floats, Floats]:
        """Return a new task's mean and covariance, which includes the doubt about the centre."""
        d, p = self.centre.shape
        inputs = np.ones(1) if descriptors is None else np.append(1.0, descriptors)
        blocks = self.centre_covariance.reshape(p, d, p, d)
        return self.centre @ inputs, self.spread + np.einsum("a,aibj,b->ij", inputs, blocks, inputs)


@dataclass(frozen=True, kw_only=True)
class Structure:
    """What a fit may change in a `Prior`, and what holds it back.

    Attributes
    ----------
    groups : (d,)
        Coefficients of one group share a residual variance. Group -1 has no residual.
    anchor : (d, d)
        The residual covariance that `strength` imaginary tasks show.
    strength : float
    penalty : float or array that broadcasts to (d, 1 + n_descriptors + rank)
        The prior precision of each entry of [centre, basis].
    correlated : bool
        Fit a full residual covariance over all coefficients outside group -1.
    learn_noise : bool
    restricted : bool
        Allow for the tasks that the centre uses up, as REML does for balanced tasks.
    spectrum : (low, high) or None
        Limits on the eigenvalues of basis.T @ basis.
    """

    groups: Ints
    anchor: Floats
    strength: float
    penalty: float | Floats
    correlated: bool = False
    learn_noise: bool = False
    restricted: bool = False
    spectrum: tuple[float, float] | None = None


def covariance_root(covariance: Floats) -> Floats:
    """Return a (d, k) root of a covariance that is definite where its diagonal is not 0."""
    variances = covariance.diagonal()
    active = variances > 0
    if np.count_nonzero(covariance) == np.count_nonzero(active):
        return np.diag(np.sqrt(variances))[:, active]
    # Cholesky is indifferent to scale, so a relative lift covers rounding in every direction.
    lifted = covariance + np.diag(np.where(active, 1e-9 * variances, 1.0))
    try:
        return np.asarray(np.linalg.cholesky(lifted), float)[:, active]
    except np.linalg.LinAlgError:  # exact fits to collinear columns leave errors past the lift
        scales = np.sqrt(variances[active])
        values, axes = np.linalg.eigh(covariance[np.ix_(active, active)] / np.outer(scales, scales))
        root = np.zeros((len(active), len(scales)))
        root[active] = scales[:, None] * axes * np.sqrt(np.maximum(values, 1e-9))
        return root

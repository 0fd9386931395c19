"""Fit the shared basis, as a Gaussian prior on a task's coefficients, to the fleet's surrogates."""

from dataclasses import fields, replace
from functools import reduce
from operator import add

import numpy as np

from headstart._utils.arrays import Floats
from headstart.basis.evidence import Evidence, weigh_evidence
from headstart.basis.fitting import fit_prior
from headstart.basis.prior import Prior, Structure
from headstart.basis.quadratics import Quadratics

# These hold in coordinates where the fleet's coefficients have a mean square of 1.
_ANCHOR = 0.3**2  # the residual variance of one imaginary task
_PENALTY = 8.0  # the prior precision of a slope or a basis entry: about a third is usual
_SPECTRUM = (1e-3, 25.0)  # keeps a column of the basis from vanishing for good, or running away
_FARTHEST = 3.0  # so that one odd task cannot claim a column of the first basis


def fit_fleet_prior(
    grams: Floats, vectors: Floats, optima: Floats, weights: Floats, descriptors: Floats, rank: int
) -> Prior:
    """Fit the centre alone, then add the basis along what it leaves unexplained.

    EM moves slowly between centre and basis, so a basis fitted first would keep what the
    descriptors can explain. Every array has one entry a task; `descriptors` may have no columns.
    """
    (n_tasks, d), p = vectors.shape, descriptors.shape[1]
    rank = min(rank, max(n_tasks - p - 2, 0))
    levels = 2 ** (np.round(4 * np.log2(weights)) / 4)  # tasks of about one weight share a pass
    groups = [
        (level, Quadratics.from_moments(grams[its], vectors[its], descriptors[its]))
        for level in np.unique(levels)
        for its in [levels == level]
    ]

    def weigh(prior: Prior) -> Evidence:
        return reduce(add, (_times(weigh_evidence(group, prior), level) for level, group in groups))

    def structure(n_columns: int) -> Structure:
        return Structure(
            groups=np.zeros(d, np.int64),
            anchor=_ANCHOR * np.eye(d),
            strength=d,
            penalty=np.append(1e-3, np.full(n_columns, _PENALTY)),
            spectrum=_SPECTRUM,
        )

    start = Prior.around_zero(np.full(d, _ANCHOR), n_descriptors=p)
    centre = fit_prior(weigh, start, structure(p), sweeps=1).centre
    errors = optima - centre[:, 0] - descriptors @ centre[:, 1:].T
    _, values, axes = np.linalg.svd(np.clip(errors, -_FARTHEST, _FARTHEST), full_matrices=False)
    start = replace(start, centre=centre, basis=axes[:rank].T * values[:rank] / np.sqrt(n_tasks))
    return fit_prior(weigh, start, structure(p + rank), sweeps=2)


def _times(evidence: Evidence, weight: float) -> Evidence:
    return Evidence(*(weight * getattr(evidence, f.name) for f in fields(evidence)))

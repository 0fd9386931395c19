"""Fit a prior to the tasks by empirical Bayes.

The centre and the basis take EM's step, which is the Kronecker update. The variances take
MacKay's (1992) step, which has EM's fixed points and reaches small variances far sooner.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial, reduce
from operator import add

import numpy as np

from headstart._utils.arrays import Floats
from headstart.basis.evidence import Evidence, weigh_evidence
from headstart.basis.kronecker import clip_spectrum, penalised, solve_basis
from headstart.basis.prior import Prior, Structure, covariance_root
from headstart.basis.quadratics import Quadratics

_LEAST_NOISE = 1e-10  # for targets of spread near 1 that a line fits exactly


def fit_prior(
    tasks: Quadratics | Callable[[Prior], Evidence],
    start: Prior,
    structure: Structure,
    *,
    sweeps: int,
    tolerance: float = 0.0,
) -> Prior:
    """Improve `start` for at most `sweeps` passes over the tasks.

    `tasks` may be a function that sums their evidence, wherever they are kept. The fit ends early
    once a step is worth less than `tolerance` in log likelihood.
    """
    weigh = partial(weigh_evidence, tasks) if isinstance(tasks, Quadratics) else tasks
    prior = start
    for _ in range(sweeps):
        evidence, old = weigh(prior), prior
        prior = _improve(old, evidence, structure)
        if tolerance and _step_size(old, prior, evidence) < tolerance:
            break
    return prior


def priors_without(folds: Sequence[Quadratics], prior: Prior, structure: Structure) -> list[Prior]:
    """Return about what `prior`, fitted to all the folds, would be without each one.

    Evidence adds over tasks, so this one-step jackknife costs a single pass over them.
    """
    parts = [weigh_evidence(fold, prior) for fold in folds]
    rests = (reduce(add, parts[:k] + parts[k + 1 :]) for k in range(len(parts)))
    steps = (_improve(prior, rest, structure) for rest in rests)
    return [replace(step, centre_covariance=prior.centre_covariance) for step in steps]


def _step_size(old: Prior, new: Prior, evidence: Evidence) -> float:
    """Return about what a step gains, by Fisher's information, without another pass."""
    moved = (new.centre - old.centre).ravel(order="F")
    centre = moved @ evidence.system[: len(moved), : len(moved)] @ moved / 2
    change = (new.spread - old.spread) @ evidence.information
    spread = np.sum(change * change.T) / (4 * evidence.n_tasks)
    return float(centre + spread + evidence.n_observations * np.log(new.noise / old.noise) ** 2 / 4)


def _improve(prior: Prior, evidence: Evidence, structure: Structure) -> Prior:
    d, p = prior.centre.shape
    # A ridge in proportion to the data keeps collinear columns solvable when there is no noise.
    penalty = structure.penalty + 1e-12 * np.abs(evidence.system.diagonal()).reshape(-1, d).T
    joint = solve_basis(evidence.system, evidence.target, penalty, d)
    centre, basis = joint[:, :p], joint[:, p:]
    if structure.spectrum is not None and basis.size:
        basis = clip_spectrum(basis, *structure.spectrum)
    system = evidence.system[: d * p, : d * p] if p > 1 else evidence.information
    centre_covariance = np.asarray(np.linalg.inv(penalised(system, penalty[:, :p], d)), float)

    information = evidence.information
    spent = 0.0
    if structure.restricted:
        explained = information @ centre_covariance[:d, :d]
        information = information - explained @ information / evidence.n_tasks
        spent = float(np.trace(explained))
    update = _full_residual if structure.correlated else _grouped_residual
    residual = update(prior.residual, information, evidence.scatter, structure)

    noise = prior.noise
    if structure.learn_noise:
        spread = prior.spread
        squares = max(evidence.distance - float(np.sum(spread * evidence.scatter)), 0.0)
        freedom = evidence.n_observations - float(np.sum(spread * information)) - spent
        # One imaginary observation at the present noise steadies a fit with no freedom left.
        noise = max(noise * (squares + 1) / (max(freedom, 0.0) + 1), _LEAST_NOISE)
    return Prior(centre, basis, residual, noise, centre_covariance)


def _grouped_residual(
    residual: Floats, information: Floats, scatter: Floats, structure: Structure
) -> Floats:
    """Return c <- (c^2 scatter + strength * anchor) / (c information + strength), by group."""
    variances, groups = np.diag(residual), structure.groups + 1
    shown = np.bincount(groups, variances**2 * np.diag(scatter))[groups]
    informed = np.bincount(groups, variances * np.maximum(np.diag(information), 0))[groups]
    strength = structure.strength
    updated = (shown + strength * np.diag(structure.anchor)) / (informed + strength)
    return np.diag(np.where(groups > 0, updated, 0.0))


def _full_residual(
    residual: Floats, information: Floats, scatter: Floats, structure: Structure
) -> Floats:
    """Return the matrix form of `_grouped_residual`, taken where the residual is the identity."""
    root = covariance_root(residual)
    values, axes = np.linalg.eigh(root.T @ information @ root)
    step = root @ (axes / np.sqrt(np.maximum(values, 0) + structure.strength)) @ axes.T
    active = np.flatnonzero(np.diag(residual) > 0)
    anchor = np.linalg.solve(root[active], covariance_root(structure.anchor)[active])
    updated = step @ (root.T @ scatter @ root + structure.strength * anchor @ anchor.T) @ step.T
    return np.asarray((updated + updated.T) / 2)

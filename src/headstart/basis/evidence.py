"""What the tasks say about a prior: the E step, as sums that add over tasks."""

import math
from dataclasses import dataclass, fields
from typing import Self

import numpy as np

from headstart._utils.arrays import Floats
from headstart.basis.kronecker import basis_equations
from headstart.basis.prior import Prior, covariance_root
from headstart.basis.quadratics import Quadratics, task_grams, task_products

_BLOCK_ENTRIES = 2**22  # tasks' (d, d) matrices are formed this many entries at a time


@dataclass(frozen=True)
class Evidence:
    """Sums over tasks, where V is a task's marginal covariance and e its error from the mean.

    Attributes
    ----------
    information : (d, d)
        X'V^-1 X.
    scatter : (d, d)
        g g', with g = X'V^-1 e. The likelihood is stationary where this equals `information`.
    system, target
        The equations for [centre, basis], from `basis_equations`.
    distance : float
        e'V^-1 e.
    log_det : float
        log det V.
    """

    information: Floats
    scatter: Floats
    system: Floats
    target: Floats
    distance: float
    log_det: float
    n_observations: int
    n_tasks: int

    def __add__(self, other: Self) -> Self:
        return type(self)(*(getattr(self, f.name) + getattr(other, f.name) for f in fields(self)))

    @property
    def log_likelihood(self) -> float:
        return -0.5 * (self.distance + self.log_det + self.n_observations * math.log(2 * math.pi))


def weigh_evidence(tasks: Quadratics, prior: Prior) -> Evidence:
    """Return the sums for at least one task under `prior`."""
    rows, log_det = tasks.whitened(covariance_root(prior.residual), prior.noise)
    x, y = rows[:, :-1], rows[:, -1]
    inputs = np.ones((tasks.n_tasks, 1))
    if tasks.descriptors is None:
        errors = y - x @ prior.centre[:, 0]
    else:
        inputs = np.column_stack([inputs, tasks.descriptors])
        means = np.repeat(inputs @ prior.centre.T, np.diff(tasks.starts), axis=0)
        errors = y - np.einsum("ij,ij->i", x, means)
    scores = task_products(rows, errors, tasks.starts)
    products = rows.T @ rows
    information, distance = products[:-1, :-1], float(errors @ errors)
    d, p = prior.centre.shape
    k = prior.basis.shape[1]
    if p + k == 1:  # every task's code is 1, so their quadratics add before the Kronecker product
        system, target = basis_equations(information[None], products[None, -1, :-1], inputs[:1])
    else:
        system, target = np.zeros((d * (p + k), d * (p + k))), np.zeros(d * (p + k))
        vectors = task_products(rows, y.copy(), tasks.starts)
        step = max(1, _BLOCK_ENTRIES // d**2)
        for first in range(0, tasks.n_tasks, step):
            block = slice(first, first + step)
            grams = task_grams(rows, tasks.starts[first : first + step + 1])
            pulled = (grams.reshape(-1, d) @ prior.basis).reshape(len(grams), d, k)
            precisions = np.eye(k) + prior.basis.T @ pulled
            covariances = np.zeros((len(grams), p + k, p + k))
            covariances[:, p:, p:] = np.linalg.inv(precisions)
            along = scores[block] @ prior.basis
            codes = np.einsum("tij,tj->ti", covariances[:, p:, p:], along)
            sums = basis_equations(
                grams, vectors[block], np.hstack([inputs[block], codes]), covariances
            )
            system, target = system + sums[0], target + sums[1]
            # Woodbury's identity moves the basis from the mean into V.
            scores[block] -= np.einsum("tij,tj->ti", pulled, codes)
            information = information - np.tensordot(
                pulled @ covariances[:, p:, p:], pulled, ((0, 2), (0, 2))
            )
            distance -= float(np.sum(along * codes))
            log_det += float(np.linalg.slogdet(precisions)[1].sum())
    return Evidence(
        information,
        scores.T @ scores,
        system,
        target,
        distance,
        log_det,
        tasks.n_observations,
        tasks.n_tasks,
    )

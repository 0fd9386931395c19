"""ELLA's core: a sparse code for each task, and a basis refitted after every task.

Ruvolo and Eaton, "ELLA: an efficient lifelong learning algorithm", ICML 2013. A task arrives as
the coefficients theta that fit it alone and a curvature D, half the Hessian of its mean loss.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
import scipy

from headstart._utils.arrays import Floats, Ints
from headstart.basis.kronecker import basis_equations, solve_basis
from headstart.errors import InputError


def sparse_code(basis: Floats, theta: Floats, curvature: Floats, sparsity: float) -> Floats:
    """Return the s that minimises sparsity * |s|_1 + (theta - basis s)' D (theta - basis s).

    The lasso's dual is a least-distance problem, which non-negative least squares solves exactly
    (Lawson and Hanson, 1974). Coordinate descent crawls when the columns are nearly parallel, as
    they are when tasks are alike.
    """
    values, axes = np.linalg.eigh(curvature)
    root = (axes * np.sqrt(np.where(values > 1e-12 * values[-1], values, 0.0))).T
    design, response = root @ basis, root @ theta
    size, lengths = np.linalg.norm(response), np.linalg.norm(design, axis=0)
    code = np.zeros(basis.shape[1])
    useful = 2 * size * lengths > sparsity  # no other column can pay for its penalty
    if useful.any():
        lengths = np.tile(lengths[useful], 2)
        signed = np.hstack([design[:, useful], -design[:, useful]]) / lengths
        gains = (response @ signed - sparsity / (2 * lengths)) / size
        corner = np.append(np.zeros(len(theta)), 1.0)
        parts, _ = scipy.optimize.nnls(np.vstack([signed, gains]), corner, maxiter=100 * len(gains))
        positive, negative = np.split(parts * size / (lengths * (1 - gains @ parts)), 2)
        code[useful] = positive - negative
    return code


@dataclass
class Ella:
    """The basis L that minimises ridge * |L|^2 + mean_t (theta_t - L s_t)' D_t (theta_t - L s_t).

    Tasks are numbered from 0 in order of arrival. An update recodes its own task alone.

    Attributes
    ----------
    sparsity, ridge : float
        The paper's mu and lambda. `ridge` is positive.
    basis : (d, k)
    system, target : (k * d, k * d) and (k * d,)
        The running sums of `basis_equations`.
    uses : (k,)
        How many tasks' codes use each column. A column that none uses is empty.
    n_tasks : int
    curvatures, vectors, codes : (room, d, d), (room, d) and (room, k)
        Each task's D, D theta and s, kept so that a revisit can take them out of the sums. Rows
        past `n_tasks` are spare.
    """

    sparsity: float
    ridge: float
    basis: Floats
    system: Floats
    target: Floats
    uses: Ints
    n_tasks: int
    curvatures: Floats
    vectors: Floats
    codes: Floats

    @classmethod
    def start(cls, d: int, k: int, *, sparsity: float, ridge: float) -> Self:
        """Begin with no tasks and `k` empty columns of length `d`."""
        sums = np.zeros((k * d, k * d)), np.zeros(k * d), np.zeros(k, np.int64)
        records = np.zeros((1, d, d)), np.zeros((1, d)), np.zeros((1, k))
        return cls(sparsity, ridge, np.zeros((d, k)), *sums, 0, *records)

    def coefficients(self, task: int) -> Floats:
        """Return L s for a task that has been learned, (d,)."""
        return np.asarray(self.basis @ self.codes[task])

    def update(self, task: int, theta: Floats, curvature: Floats) -> None:
        """Learn a new task, numbered `n_tasks`, or replace what an earlier one contributed.

        `theta` is (d,) and `curvature` is (d, d), positive semidefinite. The first empty column,
        if there is one, is refilled with `theta`.
        """
        if not 0 <= task <= self.n_tasks:
            raise IndexError(f"task {task} is neither known nor the next, {self.n_tasks}")
        basis = self.basis.copy()
        basis[:, np.flatnonzero(self.uses == 0)[:1]] = theta[:, None]
        code, vector = sparse_code(basis, theta, curvature, self.sparsity), curvature @ theta

        if task == len(self.codes):
            self.curvatures, self.vectors, self.codes = (
                np.concatenate([kept, np.zeros_like(kept)])
                for kept in (self.curvatures, self.vectors, self.codes)
            )
        # A new task's spare rows are zero, so it takes nothing out.
        old = basis_equations(self.curvatures[[task]], self.vectors[[task]], self.codes[[task]])
        new = basis_equations(curvature[None], vector[None], code[None])
        uses = self.uses - (self.codes[task] != 0) + (code != 0)
        live = np.repeat(uses > 0, len(theta))  # subtraction leaves rounding in an emptied column
        system = (self.system - old[0] + new[0]) * np.outer(live, live)
        target = (self.target - old[1] + new[1]) * live
        n_tasks = max(self.n_tasks, task + 1)

        try:
            self.basis = solve_basis(system, target, n_tasks * self.ridge, len(theta))
        except np.linalg.LinAlgError:
            raise InputError(
                "this task's values are so large that ELLA's ridge is lost in rounding: "
                "scale them down, or leave out the extreme ones"
            ) from None
        self.system, self.target, self.uses, self.n_tasks = system, target, uses, n_tasks
        self.curvatures[task], self.vectors[task], self.codes[task] = curvature, vector, code

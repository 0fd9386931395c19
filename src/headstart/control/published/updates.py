"""The published method's free updates of the basis L, (d, k), and the codes S, (n_tasks, k)."""

import numpy as np

from headstart._utils.arrays import Floats
from headstart.basis.kronecker import basis_equations, solve_basis


def fit_codes(basis: Floats, hessians: Floats, linears: Floats, mu1: float) -> Floats:
    """Solve (2 mu1 I + L'H_t L) s_t = L'h_t for every task."""
    systems = 2 * mu1 * np.eye(basis.shape[1]) + basis.T @ hessians @ basis
    return np.asarray(np.linalg.solve(systems, (linears @ basis)[..., None])[..., 0])


def fit_basis(codes: Floats, hessians: Floats, linears: Floats, mu2: float) -> Floats:
    """Solve (2 mu2 I + sum_t kron(s_t s_t', H_t)) vec(L) = sum_t kron(s_t, h_t)."""
    return solve_basis(*basis_equations(hessians, linears, codes), 2 * mu2, linears.shape[1])


def alternate(
    basis: Floats, hessians: Floats, linears: Floats, mu1: float, mu2: float, alternations: int
) -> tuple[Floats, Floats]:
    """Fit S and L in turn. S goes first: fitted to S = 0, L would be 0 for good."""
    for _ in range(alternations):
        codes = fit_codes(basis, hessians, linears, mu1)
        basis = fit_basis(codes, hessians, linears, mu2)
    return basis, codes


def chain_rule(basis: Floats, code: Floats, gradient: Floats) -> tuple[Floats, Floats]:
    """Return the gradients in L and in s, given the gradient in L s."""
    return np.outer(gradient, code), basis.T @ gradient


def natural_chain_rule(
    basis: Floats, code: Floats, natural_gradient: Floats, fisher: Floats
) -> tuple[Floats, Floats]:
    """Return the natural gradients in L and in s, given that in L s.

    With J the Jacobian of L s, the Fisher matrix J'F J is singular, so it is damped, and
    (J'F J + c I)^-1 J' = J'(F J J' + c I)^-1 keeps the system at the size of F.
    """
    identity = np.eye(len(basis))
    system = fisher @ (code @ code * identity + basis @ basis.T)
    damping = 1e-4 * system.trace() / len(basis) or 1.0
    solved = np.linalg.solve(system + damping * identity, fisher @ natural_gradient)
    return chain_rule(basis, code, np.asarray(solved))

import numpy as np
from numpy.testing import assert_allclose

from headstart.basis.kronecker import basis_equations, clip_spectrum, solve_basis


def test_the_solved_basis_zeroes_the_gradient():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(6, 5, 4))
    grams, vectors = x.transpose(0, 2, 1) @ x, rng.normal(size=(6, 4))
    codes, penalty = rng.normal(size=(6, 2)), rng.uniform(0.1, 2, size=(4, 2))

    basis = solve_basis(*basis_equations(grams, vectors, codes), penalty, 4)

    terms = (np.outer(g @ basis @ s - v, s) for g, v, s in zip(grams, vectors, codes, strict=True))
    assert_allclose(penalty * basis + sum(terms), 0, atol=1e-10)


def test_clipping_moves_singular_values_to_the_limits():
    assert_allclose(clip_spectrum(np.diag([3.0, 0.1]), 0.25, 4.0), np.diag([2.0, 0.5]))

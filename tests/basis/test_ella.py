import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from headstart.basis.ella import Ella, sparse_code
from headstart.errors import InputError
from headstart.storage.records import from_plain, to_plain


def random_task(rng, d=4, n_rows=6):
    x = rng.normal(size=(n_rows, d))
    return rng.normal(size=d), x.T @ x / (2 * n_rows)


@pytest.mark.parametrize("sparsity", [0.0, 1e-5, 0.1, 1.0, 100.0])
@pytest.mark.parametrize("spread", [1.0, 1e-3], ids=["distinct", "nearly parallel"])
def test_the_code_meets_the_lassos_optimality_conditions(sparsity, spread):
    rng = np.random.default_rng(0)
    for _ in range(50):
        theta, curvature = random_task(rng, n_rows=rng.integers(1, 8))
        basis = theta[:, None] + spread * rng.normal(size=(4, rng.integers(1, 7)))

        code = sparse_code(basis, theta, curvature, sparsity)

        pull = 2 * basis.T @ curvature @ (theta - basis @ code)
        assert np.all(np.abs(pull) <= sparsity + 1e-7)
        assert_allclose(pull[code != 0], sparsity * np.sign(code[code != 0]), atol=1e-7)


def test_the_basis_zeroes_the_gradient_over_each_tasks_latest_visit():
    rng = np.random.default_rng(1)
    ella, latest = Ella.start(4, 3, sparsity=0.05, ridge=0.01), {}
    for task in [0, 0, 1, 2, 1, 3, 4, 0, 5, 5]:
        latest[task] = random_task(rng)
        ella.update(task, *latest[task])

        terms = [
            np.outer(curvature @ (ella.coefficients(t) - theta), ella.codes[t])
            for t, (theta, curvature) in latest.items()
        ]
        assert_allclose(0.01 * ella.basis + np.mean(terms, axis=0), 0, atol=1e-10)


def test_empty_columns_are_refilled_one_task_at_a_time():
    ella = Ella.start(3, 3, sparsity=1e-3, ridge=1e-6)
    for task, theta in enumerate(np.eye(3)):
        ella.update(task, theta, np.eye(3))
        assert np.count_nonzero(ella.basis.any(axis=0)) == task + 1
        assert_allclose(ella.coefficients(task), theta, atol=1e-3)


def test_a_stored_state_resumes_exactly():
    rng = np.random.default_rng(2)
    ella = Ella.start(4, 2, sparsity=0.05, ridge=0.01)
    for task in range(4):
        ella.update(task, *random_task(rng))
    resumed, task = from_plain(Ella, to_plain(ella)), random_task(rng)
    ella.update(4, *task)
    resumed.update(4, *task)
    assert_array_equal(resumed.basis, ella.basis)


def test_a_curvature_that_drowns_the_ridge_is_refused():
    ella = Ella.start(2, 1, sparsity=0.1, ridge=1e-3)
    with pytest.raises(InputError, match="ridge is lost in rounding"):
        ella.update(0, np.ones(2), np.full((2, 2), 2.0**100))
    assert ella.n_tasks == 0

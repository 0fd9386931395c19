import numpy as np
import pytest
from numpy.testing import assert_allclose

from headstart.errors import InputError
from headstart.workflows.evaluation.published import METHODS, run_method

RNG = np.random.default_rng(0)
TASKS = RNG.permutation(np.repeat([7, 3, 5, 0, 9, 1], [40, 1, 40, 33, 40, 40]))
X = RNG.normal(size=(len(TASKS), 2))
Y = 3 * X[:, 0] + 0.3 * TASKS + 0.3 * RNG.normal(size=len(TASKS))


def run(method, y=Y, x=X):
    return run_method(method, x, 1.0 * y, TASKS, two_class=y.dtype == bool, seed=0)


@pytest.mark.parametrize("method", METHODS)
def test_a_method_learns_and_never_sees_the_row_that_it_predicts(method):
    result, row = run(method), np.flatnonzero(TASKS[-1] == TASKS)[20]
    changed = run(method, np.where(np.arange(len(Y)) == row, 50.0, Y))

    assert np.mean((result.predictions - Y) ** 2) < 0.7 * Y.var()
    assert changed.predictions[row] == result.predictions[row]
    assert (result.certificate is None) == (method == "ella")


@pytest.mark.parametrize("method", ["ewa-ll", "dictionary", "ewa-tl", "ella"])
def test_two_classes_get_chances(method):
    chances = run(method, Y > 1).predictions
    assert np.all((chances > 0) & (chances < 1))
    assert np.mean((chances > 0.5) == (Y > 1)) > 0.7


@pytest.mark.parametrize("method", ["ewa-ll", "dictionary", "ella"])
def test_the_targets_units_do_not_matter(method):
    shifted = run(method, 1024 * Y + 1e6).predictions
    assert_allclose((shifted[1:] - 1e6) / 1024, run(method).predictions[1:], atol=1e-5)


@pytest.mark.parametrize("method", ["ewa-ll", "dictionary", "ewa-tl", "ella"])
def test_no_features_and_a_constant_target_are_no_trouble(method):
    assert_allclose(run(method, np.full(len(Y), 4.0), X[:, :0]).predictions[1:], 4)


def test_an_unknown_method_lists_the_known_ones():
    with pytest.raises(InputError, match="ewa-ll, "):
        run("boosting")

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit
from sklearn.linear_model import LogisticRegression, Ridge

from headstart.errors import InputError, LimitError
from headstart.predict import ELLA
from headstart.workflows.reproduce.dictionary import Problem

_, X, Y = Problem(60, 60, 10, 2).draw(0)


@pytest.mark.parametrize("loss", ["squared", "logistic"])
def test_the_basis_is_the_papers_for_tasks_that_arrive_in_pieces(loss):
    model = ELLA(n_features=10, n_atoms=2, loss=loss, ridge=0.01, task_ridge=0.5, intercept=False)
    targets = Y if loss == "squared" else Y > 0
    for rows in (slice(0, 7), slice(7, 60)):
        for task in range(5):
            model.learn_task(X[task, rows], targets[task, rows], task=task)

    gradient = 0.01 * model.basis
    for task, (x, y) in enumerate(zip(X[:5], targets[:5], strict=True)):
        if loss == "squared":
            theta, weights = Ridge(0.5, fit_intercept=False).fit(x, y).coef_, 1.0
        else:
            theta = LogisticRegression(fit_intercept=False, tol=1e-10).fit(x, y).coef_[0]
            weights = expit(x @ theta) * expit(-x @ theta)
        code = model.codes[str(task)]
        gradient += np.outer(x.T * weights @ x / 120 @ (model.basis @ code - theta), code) / 5
    assert_allclose(gradient, 0, atol=1e-7)


def test_sharing_beats_fitting_each_task_alone():
    model, shared, alone = ELLA(n_features=10, n_atoms=2), [], []
    for task in range(60):
        model.learn_task(X[task, :12], Y[task, :12], task=task)
    for task, (x, y) in enumerate(zip(X, Y, strict=True)):
        shared.append(model.predict(x[12:], task=task) - y[12:])
        alone.append(Ridge(0.1).fit(x[:12], y[:12]).predict(x[12:]) - y[12:])
    assert np.std(shared) < 0.75 * np.std(alone)


def test_a_task_has_one_name_and_an_unknown_one_takes_the_mean():
    model = ELLA(n_features=10, n_atoms=2)
    for task, name in [(0, 19), (0, "19"), (0, 19.0), (1, "other")]:
        model.learn_task(X[task], Y[task], task=name)
    both = [model.predict(X[2], task=name) for name in (19, "other")]
    assert (model.summary()["n_tasks"], model.summary()["n_rows"]) == (2, 240)
    assert_allclose(model.predict(X[2], task="new"), np.mean(both, axis=0))


def test_a_task_of_one_class_gets_finite_odds():
    model = ELLA(n_features=10, n_atoms=2, loss="logistic", sparsity=1e-4)
    model.learn_task(X[0, :5], np.zeros(5), task="a")
    assert np.all(
        (model.predict(X[0, :5], task="a") < 0) & (model.predict(X[0, :5], task="a") > -20)
    )


def test_bad_input_is_refused():
    model = ELLA(n_features=10, n_atoms=2, loss="logistic")
    with pytest.raises(InputError, match="0 and 1, or -1 and 1"):
        model.learn_task(X[0], Y[0], task="a")
    with pytest.raises(InputError, match="must name a task"):
        model.learn_task(X[0], Y[0] > 0, task=None)
    with pytest.raises(LimitError):
        ELLA(n_features=1000, n_atoms=10)
    assert model.summary()["n_tasks"] == 0

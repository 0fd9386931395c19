"""Each expert wins where its assumptions hold, and the views say what was learned."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit
from sklearn.datasets import load_iris
from sklearn.metrics import log_loss
from statsmodels.formula.api import mixedlm

from headstart import LifelongClassifier, LifelongRegressor
from tests.predict.samples import random_slopes, rmse, rows, staircase


def new_task_error(x, y, n_shown=5, **settings):
    """Return the error on the last quarter of the tasks, after they show a few rows."""
    shown = np.random.default_rng(0).permutation(len(x))
    rank = x.iloc[shown].groupby("task").cumcount().sort_index()
    asked = (x.task >= 0.75 * x.task.max()) & (rank >= n_shown)
    model = LifelongRegressor(task="task", random_state=0, **settings).fit(x[~asked], y[~asked])
    return rmse(model.predict(x[asked]), y[asked])


def test_the_random_slopes_expert_agrees_with_statsmodels():
    x, y = random_slopes(n_tasks=150, rows_a_task=8, n_features=1)
    x["x0"] = 3 * x.x0 + 2  # correlates intercepts with slopes
    reference = mixedlm("y ~ x0", x.assign(y=y), groups="task", re_formula="~x0").fit()
    model = LifelongRegressor(task="task", experts=["full"], random_state=0).fit(x, y)

    shared = model.shared_basis()
    assert_allclose(shared["mean"], reference.fe_params, atol=0.01)
    directions = np.array([shared["direction_1"], shared["direction_2"]])
    assert_allclose(directions.T @ directions, reference.cov_re, rtol=0.03)
    assert model.loss_scale_**2 == pytest.approx(reference.scale, rel=0.01)
    own = model.coefficients()
    expected = [reference.fe_params.to_numpy() + b for b in reference.random_effects.values()]
    assert_allclose(own["coefficient"], np.ravel(expected), atol=0.02)
    errors = [np.sqrt(np.diag(c)) for c in reference.random_effects_cov.values()]
    assert_allclose(own["std_error"], np.ravel(errors), rtol=0.03)


def test_a_shared_direction_is_found_and_pays():
    rng = np.random.default_rng(0)
    task, x = np.repeat(np.arange(200), 12), rng.normal(size=(2400, 9))
    direction = rng.normal(size=9)
    y = rng.normal(size=200)[task] * (x @ direction) + 0.5 * rng.normal(size=2400)
    table = pd.DataFrame(x).assign(task=task)
    errors = [new_task_error(table, y, experts=[name]) for name in ("low_rank", "diagonal")]
    assert errors[0] < 0.6 < 1.5 < errors[1]
    model = LifelongRegressor(task="task", experts="linear", random_state=0).fit(table, y)
    assert abs(np.corrcoef(model.shared_basis()["direction_1"][1:], direction)[0, 1]) > 0.99


def test_trees_learn_a_shared_interaction():
    x, y = random_slopes(n_tasks=100, rows_a_task=30, spread=0.0)
    y = y + 3 * (x.x0 * x.x1 > 0) + x.task % 5
    assert new_task_error(x, y) < 0.8 < 1.5 < new_task_error(x, y, experts="linear")


def test_a_tasks_first_row_borrows_the_weights_of_later_rows():
    x, y = random_slopes(n_tasks=16, rows_a_task=200, spread=0.0)
    assert new_task_error(x, y + 3 * (x.x0 * x.x1 > 0), n_shown=0) < 0.7


def test_the_pool_finds_the_column_that_carries_each_tasks_curve():
    x, y = random_slopes(n_tasks=60, rows_a_task=24, n_features=3, spread=0.0)
    x["time"] = np.tile(np.linspace(0, 3, 24), 60)
    y = y + 3 * np.random.default_rng(1).normal(size=60)[x.task] * np.sin(2 * x.time)
    assert new_task_error(x, y) < 0.8 < 1.1 < new_task_error(x, y, experts="linear")


@pytest.mark.parametrize("tails", ["normal", "heavy"])
@pytest.mark.parametrize("level", [0.5, 0.9])
def test_intervals_hold_their_share(tails, level):
    x, y = random_slopes(n_tasks=2000)
    if tails == "heavy":
        y += np.random.default_rng(1).standard_t(2.5, size=len(y))
    asked = np.arange(len(y)) % 12 >= 8
    model = LifelongRegressor(task="task", experts="linear", random_state=0)
    low, high = model.fit(x[~asked], y[~asked]).predict_interval(x[asked], level)
    assert np.mean((low <= y[asked]) & (y[asked] <= high)) == pytest.approx(level, abs=0.035)


@pytest.mark.parametrize("n_classes", [2, 4])
def test_transfer_helps_with_classes(n_classes):
    x, score = random_slopes(n_tasks=120, rows_a_task=16)
    noisy = score + np.random.default_rng(1).logistic(size=len(score)) / 2
    y = np.digitize(expit(noisy - 1), np.arange(1, n_classes) / n_classes)
    asked = (x.task >= 80) & (np.arange(len(y)) % 16 >= 6)
    losses = {}
    for experts in ("all", "pooled", "no_transfer"):
        model = LifelongClassifier(task="task", experts=experts, random_state=0)
        losses[experts] = log_loss(
            y[asked], model.fit(x[~asked], y[~asked]).predict_proba(x[asked])
        )
    assert losses["all"] < 0.97 * min(losses["pooled"], losses["no_transfer"])


@pytest.mark.parametrize("experts", ["all", "linear", "pooled"])
def test_rows_sorted_by_class_do_not_make_a_classifier_overconfident(experts):
    x, y = load_iris(return_X_y=True)
    x = np.column_stack([np.arange(150) % 7, x])
    model = LifelongClassifier(task=0, experts=experts, random_state=0).fit(x[::2], y[::2])
    assert log_loss(y[1::2], model.predict_proba(x[1::2])) < 0.4


@pytest.mark.parametrize("odd", [0, 23])
def test_one_odd_task_among_alike_ones_is_not_pooled(odd):
    x, y = random_slopes(n_tasks=24, rows_a_task=22, spread=0.0)
    y = y + 5 * (x.task == odd)
    errors = y - LifelongRegressor(task="task", random_state=0).fit(x, y).predict(x)
    assert abs(errors[x.task == odd].mean()) < 0.25


def test_coefficients_come_in_the_users_names_and_units():
    x, y = staircase()
    x = x.assign(x=1000 * x.x + 5000, colour=np.where(np.arange(200) % 2, "red", "blue"))
    model = LifelongRegressor(task="task", experts=["diagonal"], random_state=0).fit(x, y)
    table = pd.DataFrame(model.coefficients([7])).set_index("feature")
    assert table.index.tolist() == ["intercept", "x", "colour=blue", "colour=red"]
    assert table.coefficient["x"] == pytest.approx(1e-3, abs=3 * table.std_error["x"])
    line = table.coefficient @ np.array([1, 4200, 0, 1])
    assert line == pytest.approx(model.predict(rows(7, x=4200.0, colour="red"))[0])


def test_weights_leave_pooling_when_tasks_differ():
    weights = LifelongRegressor(task="task").fit(*staircase()).expert_weights()
    assert sum(weights.values()) == pytest.approx(1)
    assert weights["pooled"] < 1e-6

"""The order of history, and one odd cell, must not decide what other tasks are served."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn.metrics import log_loss

from headstart import LifelongClassifier
from tests.predict.samples import fitted, rmse, rows, shops_and_mean


@pytest.mark.parametrize("experts", ["all", "linear"])
def test_new_stores_are_served_alike_however_history_was_sorted(experts):
    rng = np.random.default_rng(0)
    task, week = np.repeat(np.arange(45), 150), np.tile(np.arange(150), 45)
    prices = rng.normal(size=(150, 8))[week] + 0.3 * rng.normal(size=(len(task), 8))
    slopes = rng.normal(size=8) + 0.1 * rng.normal(size=(45, 8))
    y = rng.normal(size=45)[task] + np.sum(prices * slopes[task], 1) + rng.normal(size=len(task))
    x = pd.DataFrame(prices).add_prefix("price").assign(task=task)
    old, shown, asked = (
        np.flatnonzero(task < 30),
        (task >= 30) & (week < 4),
        (task >= 30) & (week > 3),
    )
    errors = []
    for order in (old, old[np.argsort(week[old], kind="stable")], old[np.argsort(y[old])]):
        model = fitted(x.iloc[order], y[order], experts=experts).partial_fit(x[shown], y[shown])
        errors.append(rmse(model.predict(x[asked]), y[asked]))
    assert max(errors) < 1.03 * min(errors)


def test_a_rare_class_is_served_alike_when_each_task_is_sorted_by_class():
    rng = np.random.default_rng(0)
    task, features = np.repeat(np.arange(30), 400), rng.normal(size=(12_000, 4))
    chance = expit(-3 + 0.5 * rng.normal(size=30)[task] + features @ [1, -0.5, 0.3, 0])
    x, y = pd.DataFrame(features).add_prefix("x").assign(task=task), rng.random(12_000) < chance
    old, shown = np.flatnonzero(task < 20), (task >= 20) & (np.arange(12_000) % 400 < 5)
    asked, losses = (task >= 20) & ~shown, []
    for order in (rng.permutation(old), old[np.lexsort((~y[old], task[old]))]):
        model = LifelongClassifier(task="task", random_state=0).fit(x.iloc[order], y[order])
        model.partial_fit(x[shown], y[shown])
        losses.append(log_loss(y[asked], model.predict_proba(x[asked])))
    assert max(losses) < 1.03 * min(losses)


@pytest.mark.parametrize("experts", ["all", "linear"])
@pytest.mark.parametrize(("row", "times"), [(-1, 100), (0, 100), (5000, 20)])
def test_one_feature_typed_too_large_leaves_other_tasks_as_they_were(row, times, experts):
    x, y, mean = shops_and_mean()
    clean, others = fitted(x, y, experts=experts), x.task != x.task.iloc[row]
    x.iloc[row, 1] *= times
    model = fitted(x, y, experts=experts)
    errors = [rmse(each.predict(x[others]), mean[others]) for each in (model, clean)]
    widths = [np.diff(each.predict_interval(x[others]), axis=0).mean() for each in (model, clean)]
    assert errors[0] == pytest.approx(errors[1], rel=0.05)
    assert widths[0] == pytest.approx(widths[1], rel=0.05)


@pytest.mark.parametrize("family", ["gaussian", "positive"])
@pytest.mark.filterwarnings("ignore::headstart.errors.ShiftWarning")
def test_a_feature_far_outside_its_range_gets_a_restrained_prediction_and_a_wide_interval(family):
    rng = np.random.default_rng(0)
    x = rows(np.repeat(np.arange(50), 10), x=np.where(np.arange(500) == 123, 1e-6, 0.0))
    model = fitted(x, 10 + rng.normal(size=500), family=family)
    asked = rows(["new", "new"], x=[0.0, 500.0])
    low, high = model.predict_interval(asked)
    assert model.predict(asked)[1] == pytest.approx(10, abs=3)
    assert high[1] - low[1] > 3 * (high[0] - low[0])


@pytest.mark.filterwarnings("ignore::headstart.errors.ShiftWarning")
def test_a_task_whose_features_really_lie_far_out_comes_to_know_them():
    x, y, _ = shops_and_mean(100)
    far = np.linspace(100, 140, 12)
    model = fitted(x, y, family="gaussian", strict=False).partial_fit(
        rows("far", far), 50 - 4 * far
    )
    assert model.predict(rows("far", 150.0))[0] == pytest.approx(-550, abs=5)

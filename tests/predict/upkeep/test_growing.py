"""A living model takes new columns, and keeps its raw rows under a ceiling."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from headstart import LifelongClassifier, LifelongRegressor, load
from headstart.errors import InputError
from headstart.predict.hierarchical.refit import _restandardising
from headstart.predict.preprocessing.scaler import Scaling
from tests.predict.samples import rmse, shops


def week(k):
    x, y = shops(40, 4, week=k)
    return x.assign(day=np.arange(len(x)) // 40 + 4 * k), y


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "settings", [{}, {"experts": "linear", "family": "gaussian"}, {"time": "day"}], ids=str
)
@pytest.mark.parametrize("column", ["promo", "shelf"])
def test_an_added_column_is_learned_and_the_past_is_kept(settings, column, tmp_path):
    model, (later, truth) = LifelongRegressor("shop", random_state=0, **settings), week(7)
    for x, y in map(week, range(3)):
        model.partial_fit(x.drop(columns=column), y)
    blind = model.predict(later)
    model.metadata_["mine"] = 1
    model.add_columns(column).save(tmp_path / "model")
    model = load(tmp_path / "model")
    assert (model.feature_names_in_[-1], model.metadata_) == (column, {"mine": 1})
    assert rmse(model.predict(later.assign(**{column: None})), truth) < 1.1 * rmse(blind, truth)
    for x, y in map(week, range(3, 7)):
        model.partial_fit(x, y)
    assert rmse(model.predict(later), truth) < 1.25
    with pytest.raises(InputError, match=f"lacks.*{column}"):
        model.predict(later.drop(columns=column))


def test_a_classifier_on_an_array_takes_a_category_of_numbers():
    rng = np.random.default_rng(0)
    x = np.column_stack(
        [rng.integers(10, size=900), rng.normal(size=900), rng.integers(3, size=900)]
    )
    y = (x[:, 2] == 1) ^ (rng.random(900) < 0.05)
    model = LifelongClassifier(0, experts="linear").fit(x[:300, :2], y[:300])
    model.add_columns("code", categorical=True).partial_fit(x[300:800], y[300:800])
    assert model.score(x[800:], y[800:]) > 0.85
    with pytest.raises(InputError, match="already has 'code'"):
        model.add_columns(["code"])


def test_a_column_that_was_left_out_can_be_added():
    x, y = shops(10, 5)
    x.insert(0, "row", np.arange(50))
    with pytest.warns(UserWarning, match="add_columns"):
        model = LifelongRegressor("shop", experts="linear").fit(x, y)
    model.add_columns("row").set_params(repeats="learn").partial_fit(x, y + 0.1)
    assert list(model.summary()["columns"]) == ["price", "promo", "idle", "shelf", "row"]
    assert model.n_tasks_ == 10


def bent(n_tasks, rows_a_task, seed):
    """Tasks have levels far apart, and share a shape that no line fits."""
    rng, task = np.random.default_rng(seed), np.arange(n_tasks).repeat(rows_a_task)
    a, b = rng.normal(size=(2, len(task)))
    level = np.random.default_rng(0).normal(0, 5, n_tasks)[task]
    y = 1e3 + level + 3 * np.sin(2 * a) + 2 * np.abs(b) + rng.normal(size=len(task))
    return pd.DataFrame({"task": task, "a": 50 + 10 * a, "b": b}), y


def sample_of(model):
    return model.pipeline.model.tasks.sample


def test_tasks_that_leave_the_sample_keep_their_levels_and_the_trees():
    (x, y), (later, truth) = bent(2000, 8, 1), bent(2000, 2, 2)
    model = LifelongRegressor("task", max_kept_rows=4000, random_state=0)
    for part in np.array_split(np.arange(len(x)), 20):
        assert sample_of(model.partial_fit(x.iloc[part], y[part])).size <= 4000
    whole = LifelongRegressor("task", random_state=0).fit(x, y)
    absent = ~sample_of(model).holds(later.task.to_numpy())
    assert absent.mean() > 0.7
    errors = [rmse(each.predict(later[absent]), truth[absent]) for each in (model, whole)]
    assert errors[0] < 1.06 * errors[1] < 1.25
    low, high = model.predict_interval(later[absent])
    assert 0.87 < np.mean((low < truth[absent]) & (truth[absent] < high)) < 0.94


def test_a_lower_ceiling_holds_from_the_next_call():
    x, y = bent(400, 8, 1)
    model = LifelongRegressor("task", random_state=0).fit(x, y)
    model.set_params(max_kept_rows=1000).partial_fit(x[:1], y[:1])
    assert sample_of(model).size <= 1000
    with pytest.raises(InputError, match="at least 1000"):
        model.set_params(max_kept_rows=10).partial_fit(x, y)
    with pytest.raises(InputError, match="time column"):
        LifelongRegressor("task", time="a", max_kept_rows=5000).fit(x, y)


def test_a_change_of_family_keeps_the_tasks_that_left_the_sample():
    (x, y), (later, truth) = bent(400, 8, 1), bent(400, 2, 2)
    y, truth = np.exp((y - 1e3) / 8), np.exp((truth - 1e3) / 8)
    model = LifelongRegressor("task", max_kept_rows=1000, random_state=0).fit(x, y)
    model.set_params(strict=False).partial_fit(later.assign(task=later.task + 400), -truth)
    assert model.family_ == "gaussian"
    absent = ~sample_of(model).holds(later.task.to_numpy())
    assert rmse(model.predict(later[absent]), truth[absent]) < 0.4 * truth.std()


def test_classes_that_shift_keep_the_tasks_that_left_the_sample():
    (x, y), (later, truth) = bent(400, 12, 1), bent(400, 2, 2)
    order = np.argsort(y > 1002, kind="stable")
    model = LifelongClassifier("task", max_kept_rows=1000, random_state=0)
    for part in np.array_split(order, 4):
        model.partial_fit(x.iloc[part], y[part] > 1002, classes=[False, True])
    absent = ~sample_of(model).holds(later.task.to_numpy())
    assert model.score(later[absent], truth[absent] > 1002) > 0.8


def test_restandardising_is_exact_beside_missing_numbers():
    design, gaps = np.array([[1, 3.0, 0, 0], [1, np.nan, 1, 0]]), np.array([-1, 2, -1, 0])
    old, new = (
        Scaling(np.array([0, centre, 0, 0]), np.array([1, scale, 1, 1]), gaps, np.full(4, np.inf))
        for centre, scale in [(1.0, 2.0), (-4.0, 0.5)]
    )
    mapped = old.apply(design)[0][:, :-1] @ _restandardising(old, new)
    assert_allclose(mapped, new.apply(design)[0][:, :-1])

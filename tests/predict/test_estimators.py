"""The scikit-learn contract, and the tables and settings that users bring."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.model_selection import GridSearchCV, KFold, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.utils.estimator_checks import parametrize_with_checks

from headstart import LifelongClassifier, LifelongRegressor, load
from headstart.errors import InputError, LimitError
from headstart.predict.hierarchical.refit import Refit
from tests.predict.samples import messy, random_slopes, rmse, rows, staircase


def regress(x, y, task="task", **settings):
    return LifelongRegressor(task=task, random_state=0, **settings).fit(x, y)


ONLINE = {
    f"check_sample_weight_equivalence_on_{form}_data": "the check shuffles the rows, and an online "
    "learner's weights and refits follow their order and number"
    for form in ("dense", "sparse")
}


@parametrize_with_checks(
    [LifelongRegressor(), LifelongClassifier()], expected_failed_checks=lambda _: ONLINE
)
def test_scikit_learns_checks(estimator, check):
    check(estimator)


def test_the_task_reaches_predict_inside_pipelines_and_searches():
    x, y = staircase()
    folds = KFold(3, shuffle=True, random_state=0)
    pipeline = make_pipeline(FunctionTransformer(), LifelongRegressor(task="task", random_state=0))
    assert rmse(cross_val_predict(pipeline, x, y, cv=folds), y) < 1.3
    grid = {"lifelongregressor__experts": [["pooled"], "linear"]}
    search = GridSearchCV(pipeline, grid, cv=folds).fit(x, y)
    assert search.best_params_ == {"lifelongregressor__experts": "linear"}
    assert search.best_score_ > 0.99


@pytest.mark.parametrize(
    "convert",
    [
        lambda x: pl.DataFrame(x.to_dict("list")).fill_nan(None),
        lambda x: x.to_dict("list"),
        lambda x: x.convert_dtypes(),
        lambda x: x.astype({"colour": "category", "task": "category"}),
        lambda x: x.to_numpy(),
        lambda x: x.to_numpy().tolist(),
    ],
    ids=["polars", "dict", "nullable", "categorical", "array", "lists"],
)
def test_every_kind_of_table_gives_the_same_model(convert):
    x, y = messy()
    model = regress(convert(x), pd.Series(y), task=0, experts="linear")
    assert_array_equal(model.predict(convert(x)), regress(x, y, experts="linear").predict(x))


def test_dates_are_numbers():
    x, y = staircase()
    days = np.round(100 * x.x)
    dated = x.assign(x=pd.Timestamp("2020-01-01") + pd.to_timedelta(days, "D"))
    expected = regress(x.assign(x=days), y).predict(x.assign(x=days))
    assert_allclose(regress(dated, y).predict(dated), expected, atol=1e-6)


def test_codes_can_be_marked_as_categories():
    x, y = staircase()
    x["code"] = np.arange(200) % 3
    model = regress(x, y + 20 * (x.code == 1), categorical=["code"], experts="linear")
    assert_allclose(model.predict(rows([5] * 3, code=[0, 1, 2])), [50, 70, 50], atol=1)


@pytest.mark.parametrize("later", [[2.5, -1.0], ["high", "low"]])
def test_a_column_that_starts_empty_is_learned_later(later):
    x, y = staircase()
    model = regress(x.assign(late=None), y)
    first = np.arange(200) % 2 == 0
    model.partial_fit(x.assign(late=np.where(first, *later)), y + 8 * first)
    assert -np.diff(model.predict(rows([5, 5], late=later)))[0] == pytest.approx(8, abs=1)


def test_an_id_column_earns_almost_no_features():
    x, y = random_slopes(n_tasks=500)
    model = regress(x.assign(note=[f"note {i}" for i in range(len(y))]), y, experts="linear")
    assert model.summary()["n_features"] <= 3 + 16


def test_the_task_column_alone_is_enough():
    x, y = staircase()
    assert regress(x[["task"]], y).predict(rows(4))[0] == pytest.approx(40, abs=1.5)


def test_a_constant_or_exact_target_is_predicted_exactly():
    x, _ = staircase()
    assert_array_equal(regress(x, np.full(200, 0.3)).predict(x), 0.3)
    assert_allclose(regress(x, 2 * x.x + x.task).predict(x), 2 * x.x + x.task, atol=1e-2)


@pytest.mark.filterwarnings("error", "ignore:.* rows, column|the target in row")
@pytest.mark.parametrize("seed", range(24))
def test_degenerate_tables_give_finite_answers(seed):
    rng = np.random.default_rng(seed)
    n = rng.choice([2, 7, 60])

    def column():
        z = rng.normal(size=n)
        return rng.choice([z, 1e60 * z, 1e-60 * z, 0 * z, z + 1e12, z > 1.5, np.exp(20 * z)])

    x = np.column_stack([rng.integers(rng.choice([1, 5, n]), size=n), *(column() for _ in "abc")])
    y = rng.choice([column(), x[:, 1], x[:, 0] + x[:, 1]])
    x = np.column_stack([x, x[:, 1], np.where(rng.uniform(size=n) < 0.8, np.nan, column())])
    model = regress(x, y, task=0)
    assert np.isfinite(model.predict_interval(x)).all()
    assert model.certificate().regret <= model.certificate().bound


def test_threads_change_nothing():
    x, y = random_slopes(n_tasks=100)
    assert_array_equal(regress(x, y, n_jobs=3).predict(x), regress(x, y).predict(x))


def test_refits_grow_ever_rarer(monkeypatch):
    refitted, moments = Refit.apply, []
    monkeypatch.setattr(Refit, "apply", lambda *args: moments.append(1) or refitted(*args))
    x, y = random_slopes(n_tasks=1000, rows_a_task=5)
    model, counts = LifelongRegressor(task="task", experts=["intercept"]), []
    for first in range(0, 5000, 5):
        model.partial_fit(x[first : first + 5], y[first : first + 5])
        counts.append(len(moments))
    assert 3 <= counts[-1] - counts[99] <= 4


@pytest.mark.parametrize("classes", [["no", "yes", "maybe"], [False, True], [-1, 1], [2.0, 5.0]])
def test_classes_keep_their_type_through_a_file(classes, tmp_path):
    x, y = messy(60)
    labels = np.array(classes)[y.astype(int) % len(classes)]
    model = LifelongClassifier(task="task", experts="linear").fit(x, labels)
    model.save(tmp_path / "model")
    assert model.classes_.tolist() == sorted(classes)
    assert_array_equal(load(tmp_path / "model").predict(x), model.predict(x), strict=True)


def test_a_new_class_is_refused_unless_it_was_declared():
    x, _ = staircase(rows_a_task=1)
    model = LifelongClassifier(task="task").partial_fit(x, ["a", "b"] * 10)
    with pytest.raises(InputError, match="new class 'c' in row 1"):
        model.partial_fit(x[:2], ["a", "c"])
    declared = LifelongClassifier(task="task").partial_fit(x, ["a"] * 20, classes=list("abc"))
    assert declared.partial_fit(x[:2], ["a", "c"]).predict_proba(x).shape == (20, 3)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"task": "school"}, "no column 'school'; it has 'task', 'x'"),
        ({"experts": "fast"}, "experts must be"),
        ({"categorical": ["z"]}, "no column 'z'"),
    ],
)
def test_bad_settings_are_named(settings, message):
    with pytest.raises(InputError, match=message):
        regress(*staircase(), **settings)


@pytest.mark.parametrize("settings", [{"time": 0}, {"categorical": range(601)}])
def test_too_many_columns_that_cannot_be_reduced_are_refused(settings):
    with pytest.raises(LimitError, match="601 feature columns"):
        regress(np.zeros((3, 601)), np.zeros(3), task=None, **settings)

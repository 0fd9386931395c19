"""The River adapters."""

import importlib
import sys

import numpy as np
import pytest
from river import checks, compose, datasets, evaluate, linear_model, metrics

import headstart.river
from headstart import LifelongRegressor
from headstart.errors import InputError, MissingExtraError
from headstart.river import RiverClassifier, RiverRegressor
from tests.report.samples import shops, split


def stream(table):
    x, y = split(table)
    return list(zip(x.to_dict("records"), y.tolist(), strict=True))


@pytest.mark.parametrize("adapter", [RiverRegressor, RiverClassifier])
def test_rivers_own_checks_pass(adapter, monkeypatch):
    # Every check runs, on streams a fifth as long as River's.
    take = datasets.base.Dataset.take
    monkeypatch.setattr(datasets.base.Dataset, "take", lambda self, k: take(self, k // 5))
    checks.check_estimator(adapter(experts=["diagonal"]))


def test_progressive_validation_puts_it_ahead_of_a_pooled_line():
    rows = stream(shops(n_tasks=10).sample(frac=1, random_state=0))
    pooled = compose.Discard("shop") | linear_model.LinearRegression()
    own, other = (
        evaluate.progressive_val_score(rows, model, metrics.MAE()).get()
        for model in (RiverRegressor(task="shop", seed=0), pooled)
    )
    assert own < 1.5 < other  # the noise alone makes 0.8


def test_progressive_validation_of_classes_that_appear_one_by_one():
    rows = [(x, "abc"[(y > -2) + (y > 2)]) for x, y in stream(shops("alike", n_tasks=8))]
    model = RiverClassifier(task="shop", experts="linear")
    assert evaluate.progressive_val_score(rows, model, metrics.Accuracy()).get() > 0.6
    assert model.estimator.classes_.tolist() == ["a", "b", "c"]
    assert model.estimator.n_rows_ == len(rows)


def test_it_predicts_as_the_estimator_does_a_row_at_a_time():
    table = shops(n_tasks=3)
    adapter = RiverRegressor(task="shop", experts="linear", seed=0)
    model = LifelongRegressor(task="shop", experts="linear", random_state=0)
    for x, y in stream(table):
        adapter.learn_one(x, y)
        model.partial_fit({name: [x[name]] for name in sorted(x)}, [y])
    predictions = [adapter.predict_one(x) for x, _ in stream(table)]
    np.testing.assert_allclose(predictions, model.predict(table))


@pytest.mark.parametrize(("first_row", "features"), [(10, None), (30, None), (30, ["z"])])
def test_a_late_feature_is_learned(monkeypatch, first_row, features):
    monkeypatch.setattr(headstart.river, "_OPENING_ROWS", 20)
    model = RiverRegressor(experts="linear", features=features)
    for i, (w, z) in enumerate(np.random.default_rng(0).normal(size=(130, 2))):
        model.learn_one(*(({"w": w}, w) if i < first_row else ({"w": w, "z": z}, w + 5 * z)))
    slope = model.predict_one({"w": 0, "z": 1}) - model.predict_one({"w": 0, "z": 0})
    assert slope == pytest.approx(5, abs=0.5)


def weekly(model, weeks, change=lambda x, y: (x, y)):
    """Learn these weeks of eight shops, and return the RMSE of their predictions."""
    errors = []
    for week in weeks:
        rng = np.random.default_rng(week)
        for shop, price in enumerate(rng.uniform(1, 5, 8)):
            x = {"shop": shop, "price": price} | ({"week": week} if model.time else {})
            x, y = change(x, 40 + 3 * shop - 4 * price + rng.normal())
            errors.append(model.predict_one(x) - y)
            model.learn_one(x, y)
    return np.sqrt(np.mean(np.square(errors)))


@pytest.mark.parametrize("time", [None, "week"])
def test_wild_rows_are_discounted(time):
    model = RiverRegressor("shop", time=time, experts="linear", seed=0)
    weekly(model, range(6))
    weekly(model, [6], lambda x, y: (x, y * (100 if x["shop"] == 3 else 1)))
    weekly(model, [7], lambda x, y: (x | {"price": x["price"] * (100 if x["shop"] == 5 else 1)}, y))
    assert weekly(model, [8, 9]) < 2
    weekly(model, [10], lambda x, y: (x, 100 * y))
    assert weekly(model, [11, 12]) < 2.5
    assert model.estimator.n_rows_ == 13 * 8


def test_a_jump_that_lasts_is_believed():
    model, rng = RiverRegressor(time="t", experts="linear", seed=0), np.random.default_rng(0)
    for t in range(50):
        model.learn_one({"t": t}, (10 if t < 25 else 500) + rng.normal())
    assert model.predict_one({"t": 50}) > 400


def test_rows_of_one_day_are_all_kept():
    model = RiverRegressor("shop", time="day", experts="linear")
    for day in range(3):
        for item, y in ("a", 1.0), ("b", 2.0 + day), ("a", 1.0):
            model.learn_one({"shop": "s", "day": day, "item": item}, y)
    assert model.estimator.n_rows_ == 9


def test_a_refused_row_changes_nothing(monkeypatch):
    monkeypatch.setattr(headstart.river, "_OPENING_ROWS", 4)
    model, row = RiverClassifier(task="t", experts="linear"), {"t": 1, "w": 2.0}
    for n_rows, y in enumerate("abab"):
        for bad in ({"w": 1.0}, "a"), (row, None), ({"t": 1, "w": np.inf}, "z"):
            with pytest.raises(InputError):
                model.learn_one(*bad)
        model.learn_one(row, y)
        assert len(model.predict_proba_one(row)) == min(n_rows + 1, 2)
    with pytest.raises(InputError, match="'c'"):
        model.learn_one(row, "c")
    assert model.estimator.n_rows_ == 4


def test_without_river_the_error_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "river", None)
    monkeypatch.delitem(sys.modules, "headstart.river")
    with pytest.raises(MissingExtraError, match=r"\.\[river\]"):
        importlib.import_module("headstart.river")


def test_a_family_an_exposure_groups_and_weights_reach_the_estimator():
    settings = {"family": "count", "exposure": "n", "groups": ["town"], "experts": "linear"}
    adapter = RiverRegressor("shop", seed=0, **settings)
    model, rng = LifelongRegressor("shop", random_state=0, **settings), np.random.default_rng(0)
    for k in range(40):
        x, y, w = {"n": k % 5, "shop": k % 8, "town": k % 2}, rng.poisson(k % 5), k % 3
        adapter.learn_one(x, y, w)
        if w and x["n"]:
            model.partial_fit(x, [y], sample_weight=[w])
    assert adapter.predict_one(x) == pytest.approx(model.predict(x)[0])
    with pytest.raises(InputError, match="whole numbers"):
        adapter.learn_one(x, 0.5)


def test_a_stream_in_time_follows_its_trend():
    model, rng = RiverRegressor("shop", time="week", seed=0), np.random.default_rng(0)
    for week in range(12):
        for shop in range(3):
            model.learn_one({"shop": shop, "week": week}, 9 + 2 * week + rng.normal(0, 0.1))
    assert model.predict_one({"shop": 0, "week": 12}) == pytest.approx(33, abs=1)

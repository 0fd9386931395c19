"""Learning call by call: repeats, corrections, late rows, files and the certificate."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import headstart
from headstart.errors import HeadstartWarning, InputError
from tests.predict.forecasting.panels import fitted, regressor, rmse, shops, xy

TABLE = shops(20, 64)
PAST, FUTURE = TABLE[TABLE.t < 60], TABLE[TABLE.t >= 60]
ASKED = xy(FUTURE)[0]


def test_days_that_come_twice_count_once():
    days = shops(10, 31)
    model = fitted(days[days.t.between(1, 20)])
    with pytest.warns(UserWarning, match="100 rows had been learned already, and counted once"):
        model.partial_fit(*xy(days[days.t.between(11, 30)]))
    once = fitted(days[days.t.between(1, 20)]).partial_fit(*xy(days[days.t > 20]))
    assert model.n_rows_ == 300
    assert_array_equal(model.forecast(3)["prediction"], once.forecast(3)["prediction"])
    assert model.certificate() == once.certificate()


@pytest.mark.filterwarnings("ignore:.*many times larger")
@pytest.mark.parametrize("error", [4, 5000])
def test_a_changed_value_corrects_the_earlier_one(error):
    wrong = (PAST.shop == "s2") & (PAST.t == 58)
    model = fitted(PAST.assign(y=PAST.y + error * wrong))
    with pytest.warns(UserWarning, match="1 row had the task and time of an earlier row"):
        model.partial_fit(*xy(PAST[wrong]))
    assert model.n_rows_ == len(PAST)
    assert_allclose(model.predict(ASKED), fitted(PAST).predict(ASKED), atol=0.4)


def test_a_late_row_is_learned_in_its_place():
    late = (PAST.shop == "s2") & PAST.t.between(50, 58)
    model = fitted(PAST[~late]).partial_fit(*xy(PAST[late]))
    assert model.time_summary()["last_call"]["late"] == 9
    own = ASKED[ASKED.shop == "s2"]
    assert_allclose(model.predict(own), fitted(PAST).predict(own), atol=0.4)


def test_a_row_before_the_window_is_refused_with_a_count(monkeypatch):
    monkeypatch.setattr("headstart.predict.forecasting.model.LEAST_WINDOW", 30)
    model = fitted(PAST)
    before = model.predict(ASKED)
    with pytest.raises(InputError, match="40 rows"):
        model.partial_fit(*xy(PAST[PAST.t < 2].assign(y=lambda rows: rows.y + 1)))
    assert_array_equal(model.predict(ASKED), before)
    assert model.n_rows_ == len(PAST)
    assert model.rows_seen(ASKED[:1]) == [60]
    assert model.time_summary()["first"] == 30


def test_week_by_week_with_a_file_between_scores_as_one_fit(tmp_path):
    table, path = shops(40, 64, price=True), tmp_path / "model"
    unbroken = fitted(table[table.t < 40])
    unbroken.save(path)
    for week in range(40, 60):
        rows = xy(table[table.t == week])
        headstart.load(path).partial_fit(*rows).save(path)
        unbroken.partial_fit(*rows)
    model, future = headstart.load(path), table[table.t >= 60]
    assert_array_equal(model.predict(xy(future)[0]), unbroken.predict(xy(future)[0]))
    assert model.summary() == pickle.loads(pickle.dumps(unbroken)).summary()
    assert rmse(model, future) == pytest.approx(rmse(fitted(table[table.t < 60]), future), rel=0.02)


def test_tasks_may_start_and_stop():
    stopped, started = TABLE.shop == "s0", TABLE.shop == "s1"
    model = fitted(TABLE[(TABLE.t < 57) & ~started & ~(stopped & (TABLE.t > 30))])
    model.partial_fit(*xy(TABLE[started & TABLE.t.between(55, 59)]))
    ahead = pd.DataFrame(model.forecast(1)).set_index("task").time
    assert ahead[["s0", "s1", "s2"]].tolist() == [31, 60, 57]
    assert rmse(model, FUTURE[FUTURE.shop == "s1"]) < 2


def test_the_certificate_adds_up_the_forecasts_that_were_served():
    model, loss = fitted(TABLE[TABLE.t < 40], family="gaussian"), 0.0
    for first in range(40, 64, 3):
        rows = TABLE[TABLE.t.between(first, first + 2)]
        served = model._predict(xy(rows)[0])
        errors = np.abs(served.mean - rows.y) / np.sqrt(served.variance)
        loss += np.sum(np.where(errors < 1, errors**2 / 2, errors - 0.5))
        model.partial_fit(*xy(rows))
    certificate = model.certificate()
    assert certificate.n_rounds == 20 * 24
    assert certificate.loss == pytest.approx(loss)
    assert certificate.regret <= certificate.bound
    assert "does not cover 800 rows" in " ".join(certificate.notes)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("seed", range(3))
def test_the_bound_holds_when_the_data_turns_on_the_forecasts(seed):
    rng, model = np.random.default_rng(seed), fitted(shops(6, 60, seed=seed), experts="linear")
    model.set_params(strict=False)
    for step in range(60, 80):
        asked = {"shop": [f"s{k}" for k in range(6)], "t": step}
        away = (-1) ** (step // (seed + 1)) * 10 ** rng.uniform(-1, 3)
        certificate = model.partial_fit(asked, np.abs(model.predict(asked) + away)).certificate()
        assert certificate.regret <= certificate.bound


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("family", ["robust", "count", "positive", "binomial"])
def test_the_bound_holds_in_every_family_on_targets_far_from_the_forecast(family):
    table = shops(6, 100).assign(n=100, y=lambda rows: rows.y.round())
    model = fitted(table[table.t < 94], family=family, exposure="n", experts="linear")
    for step in range(94, 100):
        asked = xy(table[table.t == step])[0]
        model.partial_fit(asked, np.where(model.predict(asked) > 50, 0, 100))
        assert model.certificate().regret <= model.certificate().bound
    assert model.certificate().n_rounds == 36


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_the_classifiers_certificate_adds_up_its_forecasts_when_the_least_likely_class_comes():
    table = shops(6, 100).assign(y=lambda rows: np.digitize(rows.y, [47, 53]))
    model = headstart.LifelongClassifier("shop", time="t", experts="linear", random_state=0)
    model, loss = model.fit(*xy(table[table.t < 94])), 0.0
    for step in range(94, 100):
        asked = xy(table[table.t == step])[0]
        chances = model.predict_proba(asked)
        loss -= np.log(chances.min(axis=1)).sum()
        certificate = model.partial_fit(asked, chances.argmin(axis=1)).certificate()
        assert certificate.regret <= certificate.bound
    assert certificate.loss == pytest.approx(loss)


def test_a_model_can_start_from_one_row_and_a_flat_target():
    model = regressor()
    for step in range(16):
        model.partial_fit({"shop": "a", "t": step}, [max(2.0 * step, 6)])
    assert model.forecast(1)["prediction"] == pytest.approx([32], abs=1)


def test_one_return_leaves_counts_as_they_are_and_many_negative_rows_lift_the_floor():
    counts = PAST.assign(y=np.random.default_rng(0).poisson(1 + PAST.shop.str.len()))
    model = fitted(counts).partial_fit({"shop": "s0", "t": 60}, [-1])
    assert model.family_ == "count"
    assert model.predict_interval(ASKED)[0].min() == 0
    with pytest.warns(HeadstartWarning) as caught:
        model.partial_fit({"shop": [f"s{k}" for k in range(20)], "t": 61}, [1, -1] * 10)
    assert any(getattr(each.message, "row", None) == 1 for each in caught)
    assert model.family_ == "gaussian"
    assert model.predict_interval(ASKED, 0.99)[0].min() < 0

"""Experts by name: those from outside the package, and columns of another model's forecasts."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.signal import lfilter
from statsmodels.tsa.forecasting.theta import ThetaModel

import headstart
from headstart.errors import InputError, ModelFileError
from headstart.predict import ForecastExpert, Opinion, register_forecast_expert
from headstart.predict.forecasting.experts.registry import EXPERTS
from headstart.predict.forecasting.experts.theta import theta
from headstart.predict.forecasting.series import Points, windows
from headstart.storage.records import to_plain
from tests.predict.forecasting.panels import coverage, fitted, rmse, shops, xy


@dataclass(frozen=True)
class Bonus(ForecastExpert):
    """Knows that a shop's first row, which it keeps as its state, comes again at prime times."""

    tag: ClassVar[str] = "bonus"

    times: list[int]

    @classmethod
    def fit(cls, training):
        expert = cls([2, 3, 5, 7, 11, 13, 17, 19, 23, 29, 31, 37, 41, 43])
        return expert, expert.forecast(None, training.replay.queries, training.context, {})

    def update(self, states, series, n_known, context):
        return series.rows.target[series.starts[:-1], None]

    def forecast(self, states, queries, context, earlier):
        series = queries.series
        first = series.rows.target.take(series.starts[:-1], mode="clip")
        first = first if states is None else states[:, 0]
        knows = np.isin(queries.rows.time, self.times) & (queries.after > 8)
        return Opinion(np.where(knows, first[queries.run], np.nan))


def test_an_expert_from_outside_is_weighed_saved_and_asked_for_at_load(tmp_path):
    table = shops(30, 42, season=0.0, wander=1.0)
    comes_again = table.t.isin([11, 13, 17, 19, 23, 29, 31, 37, 41])
    table["y"] = table.y.where(~comes_again, table.groupby("shop").y.transform("first"))
    past, future = table[table.t < 40], table[table.t == 41]
    without = fitted(past, season=None)
    try:
        register_forecast_expert(Bonus)
        model = fitted(past, season=None)
        model.save(tmp_path / "model")
        loaded = headstart.load(tmp_path / "model")
        for each in (model, loaded):
            each.partial_fit(*xy(table[table.t == 40]))
        assert_array_equal(loaded.predict(xy(future)[0]), model.predict(xy(future)[0]))
        assert rmse(loaded, future) < 0.7 * rmse(without, future)
        assert "bonus" in loaded.forecast_weights()
    finally:
        del EXPERTS["bonus"]
    with pytest.raises(ModelFileError, match="register_forecast_expert") as caught:
        headstart.load(tmp_path / "model")
    assert caught.value.value == "bonus"


def test_an_expert_cannot_take_a_name_of_the_package():
    with pytest.raises(InputError):
        register_forecast_expert(dataclass(frozen=True)(type("Other", (Bonus,), {"tag": "theta"})))


def test_the_shared_part_does_not_grow_with_the_tasks():
    def sizes(plain):
        if isinstance(plain, dict | list):
            return [
                n for x in (plain.values() if isinstance(plain, dict) else plain) for n in sizes(x)
            ]
        return list(np.shape(plain))

    model = fitted(shops(53, 19)).pipeline.model
    assert {53, 53 * 19} <= set(sizes(to_plain(model.tasks)))
    assert not {53, 53 * 19} & set(sizes(to_plain(model.shared)))


@pytest.fixture(scope="module")
def planned():
    """A plan that knows of shocks, with an s.d. of 3, which the past cannot show."""
    rng, table = np.random.default_rng(0), shops(20, 44)
    table["y"] += rng.normal(0, 3, len(table))
    return table.assign(erp=table.y + rng.normal(0, 0.5, len(table)))


def test_a_good_outside_forecast_takes_over_and_a_missing_one_is_done_without(planned):
    past, future = planned[planned.t < 40], planned[planned.t >= 40]
    model, plain = fitted(past, outside=["erp"]), fitted(past.drop(columns="erp"))
    assert rmse(model, future) < 0.8
    assert model.forecast_weights()["erp"] > 0.8
    assert_allclose(model.forecast(4, xy(future)[0])["prediction"], model.predict(xy(future)[0]))
    own = rmse(plain, future.drop(columns="erp"))
    assert rmse(model, future.assign(erp=np.nan)) < 1.05 * own
    assert rmse(model, future.assign(erp=1e9)) < 1.05 * own
    assert coverage(model, future) == pytest.approx(0.9, abs=0.08)
    assert coverage(model, future.assign(erp=np.nan)) == pytest.approx(0.9, abs=0.08)
    assert_allclose(
        model.forecast(4)["prediction"], model.predict(xy(future.assign(erp=np.nan))[0])
    )


def test_junk_outside_does_no_harm_and_the_regret_to_it_is_its_own(planned):
    rng = np.random.default_rng(1)
    table = planned.assign(erp=rng.choice([np.nan, 0.0, 55.0, -1e12], len(planned)))
    model = fitted(table[table.t < 36], outside=["erp"])
    plain = fitted(table[table.t < 36].drop(columns="erp"))
    later = table[table.t >= 36]
    assert rmse(model, later) < 1.02 * rmse(plain, later.drop(columns="erp"))
    regret = model.partial_fit(*xy(later)).certificate().regrets["erp"]
    assert regret.n_rounds == later.erp.count()
    assert regret.loss > 1e12
    assert regret.regret <= regret.bound


def test_the_regret_to_an_outside_forecast_that_turns_good_is_bounded(planned):
    table = planned.assign(erp=planned.y.where(planned.t >= 30))
    table.loc[table.t == 35, ["y", "erp"]] += 100  # far past what the other experts allow
    model = fitted(table[table.t < 30], outside=["erp"])
    model.predict_then_learn(*xy(table[table.t >= 30]))
    regrets = model.certificate().regrets
    assert regrets["erp"].loss == pytest.approx(0, abs=1e-6)
    assert {"last_value", "last_season"} <= set(regrets)
    assert all(each.regret <= each.bound for each in regrets.values())


def test_theta_agrees_with_statsmodels_on_a_seasonal_series():
    rng, t = np.random.default_rng(0), np.arange(60)
    y = (100 + t + rng.normal(0, 4, 60).cumsum()) * (1 + 0.3 * np.sin(t * np.pi / 6))
    reference = ThetaModel(y, period=12).fit().forecast(18)
    padded = np.append(np.full(7, np.nan), y)[None]
    assert_allclose(theta(padded, np.zeros(18, int), np.arange(1.0, 19), 12), reference, rtol=0.01)


def test_windows_interpolate_gaps_and_stay_within_their_task():
    tasks, times = np.array([0, 1, 1, 1, 1, 2]), np.array([9.0, 0, 1, 4, 5, 6])
    ones = np.ones(6)
    rows = Points(tasks, times, times, np.zeros((6, 0)), 10 * times, ones, ones)
    found = windows(rows, np.array([1]), np.array([4]), 6, lead=2)
    assert_allclose(found, [[np.nan, 0, 10, 20, 30, 40, 50, np.nan]])


def test_the_autoregression_learns_a_cycle_that_no_calendar_has():
    """Each series has its own phase, which wanders, so no fixed harmonic fits."""
    rng, table = np.random.default_rng(0), shops(20, 120)
    lags = np.array([1, -1.9 * np.cos(2 * np.pi / 9), 0.95**2])
    cycles = lfilter([1], lags, rng.normal(size=(20, 220)))
    table["y"] = (cycles[:, 100:] * rng.lognormal(0, 2, (20, 1))).ravel()
    model, future = (
        fitted(table[table.t < 116], experts="linear", season=None),
        table[table.t >= 116],
    )
    sizes = table.groupby("shop").y.transform("std")[future.index]
    last = future.shop.map(table[table.t == 115].set_index("shop").y)
    own, naive = (((x - future.y) / sizes).std() for x in (model.predict(xy(future)[0]), last))
    assert model.forecast_weights(4)["autoregression"] > 0.8
    assert own < 0.55 * naive


def test_trees_widen_the_intervals_where_errors_are_larger():
    rng, table = np.random.default_rng(0), shops(40, 52, price=True)
    table["y"] += rng.normal(0, 5, len(table)) * (table.price > 4)
    model, future = fitted(table[table.t < 40]), table[table.t >= 40]
    low, high = model.predict_interval(xy(future)[0])
    assert (high - low)[future.price > 4].mean() > 2 * (high - low)[future.price < 4].mean()
    assert coverage(model, future) == pytest.approx(0.9, abs=0.04)

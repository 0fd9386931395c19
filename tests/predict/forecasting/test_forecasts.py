"""What an estimator with a time column predicts."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit

import headstart
from headstart import LifelongClassifier
from headstart.errors import InputError, LimitError
from tests.predict.forecasting.panels import coverage, fitted, regressor, rmse, shops, xy

TABLE = shops(30, 60)
PAST, FUTURE = TABLE[TABLE.t < 48], TABLE[TABLE.t >= 48]


@pytest.fixture(scope="module")
def model():
    return fitted(PAST)


def test_forecasts_are_near_the_noise_and_far_ahead_of_a_static_model(model):
    assert rmse(model, FUTURE) < 1.5
    assert rmse(fitted(PAST, time=None), FUTURE) > 2.5
    assert model.time_summary()["seasons"] == [12]


def test_a_new_task_knows_its_season_after_five_rows():
    is_new = TABLE.shop.isin([f"s{k}" for k in range(10)])
    model = fitted(TABLE[(TABLE.t < 48) & (~is_new | (TABLE.t >= 43))])
    assert rmse(model, TABLE[is_new & (TABLE.t >= 48)]) < 2  # the season alone has an s.d. of 2.8


def one_walk(seed, n_tasks, n_steps, own):
    """Tasks that all follow one random walk with no drift, beside noise of their `own`."""
    rng = np.random.default_rng(seed)
    y = 100 + rng.normal(size=n_steps).cumsum() + own * rng.normal(size=(n_tasks, n_steps))
    shop, t = np.indices(y.shape).reshape(2, -1)
    return pd.DataFrame({"shop": shop, "t": t, "y": y.ravel()})


def test_near_copies_do_not_vouch_for_each_other():
    tables = [one_walk(seed, 12, 40, own=0.1) for seed in range(8)]
    held = [coverage(fitted(x[x.t < 35], season=None), x[x.t >= 35]) for x in tables]
    assert np.mean(held) > 0.7  # each table is one draw, whatever its tasks


def test_a_trend_earns_no_weight_from_the_shocks_that_it_was_fitted_to():
    models = (
        fitted(one_walk(seed, 20, 24, 0.5), season=None, experts="linear") for seed in range(8)
    )
    assert np.mean([model.forecast_weights(4)["with_trend"] for model in models]) < 0.25


def test_the_intervals_of_exact_lines_hold_them():
    shop, t = np.indices((12, 34)).reshape(2, -1)
    table = pd.DataFrame({"shop": shop, "t": t, "y": 1.0 + shop + 12 * t})
    assert coverage(fitted(table[t < 29]), table[t >= 29]) > 0.9


def test_forecast_is_predict_at_the_next_steps(model):
    table = pd.DataFrame(model.forecast(12))
    assert list(table) == ["task", "time", "prediction", "low", "high"]
    assert_array_equal(table[["task", "time"]], FUTURE[["shop", "t"]])
    assert_allclose(table.prediction, model.predict(xy(FUTURE)[0]))
    assert_allclose(table[["low", "high"]], model.predict_quantiles(xy(FUTURE)[0], [0.05, 0.95]))


def test_intervals_widen_with_the_horizon_and_cover_at_each():
    table = shops(150, 40, wander=1.0, season=0.0)
    model = fitted(table[table.t < 32])
    for horizon in (1, 4, 8):
        assert coverage(model, table[table.t == 31 + horizon]) == pytest.approx(0.9, abs=0.06)
    ahead = pd.DataFrame(model.forecast(8)).eval("width = high - low").groupby("time").width.mean()
    assert ahead.iloc[-1] > 1.5 * ahead.iloc[0]


def test_paths_give_a_total_its_spread():
    table = shops(150, 40, wander=1.0, season=0.0)
    model, future = fitted(table[table.t < 32]), table[table.t >= 32]
    totals = model.sample(xy(future)[0], 400, random_state=0).reshape(400, 150, 8).sum(axis=2)
    low, high = np.quantile(totals, [0.05, 0.95], axis=0)
    truth = future.y.to_numpy().reshape(150, 8).sum(axis=1)
    assert np.mean((low <= truth) & (truth <= high)) == pytest.approx(0.9, abs=0.06)


def test_paths_have_the_served_quantiles(model):
    asked = pd.DataFrame({"shop": ["s1", "s1", "s1", "unknown"], "t": [20, 48, 60, 50]})
    draws = model.sample(asked, 20_000, random_state=0)
    served = model.predict_quantiles(asked, [0.1, 0.9]).T
    assert_allclose(np.mean(draws <= served[:, None], axis=1).T, [[0.1, 0.9]] * 4, atol=0.015)
    means = model.sample(asked, 20_000, noise=False, random_state=0)
    assert_allclose(means.mean(axis=0), model.predict(asked), atol=0.2)
    assert np.all(means.std(axis=0) < draws.std(axis=0))


def test_no_prediction_uses_a_later_row_of_any_task():
    table = shops(8, 30, price=True).sample(frac=1, random_state=0)
    changed = table.assign(y=np.where(table.t >= 22, 3 * table.y + 100, table.y))
    first, second = (np.array(regressor().predict_then_learn(*xy(t))) for t in (table, changed))
    assert_array_equal(first[:, table.t <= 22], second[:, table.t <= 22])
    assert np.all(first[0, table.t > 24] < second[0, table.t > 24])
    assert np.sqrt(np.mean((first[0] - table.y)[table.t > 24] ** 2)) < 3


def test_a_past_time_is_predicted_from_the_rows_before_it(model):
    asked = xy(FUTURE[FUTURE.t == 48])[0]
    row = FUTURE[FUTURE.t == 48]
    first, second = (
        fitted(PAST).partial_fit(asked, row.y + shift).predict(asked) for shift in (0, 5)
    )
    assert_allclose(first, second, atol=0.05)
    assert_allclose(first, model.predict(asked), atol=0.5)


def test_far_ahead_and_long_before_stay_finite_and_wide(model):
    asked = {"shop": ["s1"] * 3, "t": [48, 100_000, -100_000]}
    low, high = model.predict_interval(asked)
    assert np.all(np.isfinite(model.predict(asked)))
    assert np.all(high[1:] - low[1:] > 3 * (high[0] - low[0]))


def test_uneven_visits_and_ties_need_no_preparation():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"shop": np.arange(40).repeat(15), "t": rng.uniform(0, 300, 600).round()})
    table = pd.concat([table, table[::7]])
    table["y"] = rng.normal(0, 5, 40)[table.shop] + 0.1 * table.t + rng.normal(size=len(table))
    model = fitted(table[table.t < 240])
    assert not model.time_summary()["regular"]
    assert model.n_rows_ == np.sum(table.t < 240)
    assert rmse(model, table[table.t >= 240]) < 1.4


def test_a_step_in_the_level_is_followed_within_four_rows():
    table = shops(30, 57, wander=0.0, season=0.0)
    before = table[table.shop == "s3"].y.mean()
    table.loc[(table.shop == "s3") & (table.t >= 52), "y"] += 5
    model = fitted(table[table.t < 52])
    for week in range(52, 56):
        model.partial_fit(*xy(table[table.t == week]))
    for each in (model, fitted(table[table.t < 56])):
        assert each.predict({"shop": "s3", "t": 56})[0] == pytest.approx(before + 5, abs=1)


@pytest.mark.parametrize("family", ["gaussian", "robust", "count", "positive", "binomial"])
def test_every_family_follows_a_season_with_exposure_and_weights(family):
    rng, table = np.random.default_rng(0), shops(20, 48)
    table["n"] = rng.integers(40, 120, len(table))
    rate = expit(rng.normal(-1.5, 0.4, 20).repeat(48) + 0.7 * np.sin(2 * np.pi * table.t / 12))
    table["y"] = rng.binomial(table.n, rate)
    past, future = table[table.t < 42], table[table.t >= 42]
    model = regressor(family=family, exposure="n")
    model.fit(*xy(past), sample_weight=rng.uniform(0.5, 1.5, len(past)))
    mean = (rate * table.n)[table.t >= 42]
    assert model.family_ == family
    assert np.mean(np.abs(model.predict(xy(future)[0]) / mean - 1)) < 0.12
    assert 0.82 < coverage(model, future) < 0.98
    ahead = model.forecast(6, xy(future)[0])
    assert_allclose(ahead["prediction"], model.predict(xy(future)[0]))
    assert family in ("gaussian", "robust") or ahead["low"].min() >= 0
    totals = model.sample(xy(future)[0], 200, random_state=0).sum(axis=1)
    assert totals.mean() == pytest.approx(ahead["prediction"].sum(), rel=0.05)


def test_a_task_whose_rows_have_no_weight_is_as_if_left_out():
    table = shops(4, 24)[::-1]
    counts = (table.shop != "s3").to_numpy()
    weighted = regressor().fit(*xy(table), sample_weight=counts)
    assert_allclose(weighted.predict(xy(FUTURE)[0]), fitted(table[counts]).predict(xy(FUTURE)[0]))


def test_a_row_of_little_weight_has_little_say():
    wild = (PAST.t == 47) & (PAST.shop == "s0")
    table, asked = PAST.assign(y=PAST.y + 30 * wild), {"shop": "s0", "t": 48}
    light = regressor().fit(*xy(table), sample_weight=np.where(wild, 1e-4, 1))
    assert light.predict(asked) == pytest.approx(fitted(PAST[~wild]).predict(asked), abs=0.4)


def test_the_robust_family_ignores_a_typo(model):
    typo = (PAST.t == 46) & (PAST.shop == "s0")
    robust = fitted(PAST.assign(y=PAST.y * np.where(typo, 1000, 1)), family="robust")
    own = FUTURE[FUTURE.shop == "s0"]
    assert rmse(robust, own) < rmse(model, own) + 0.4
    assert rmse(robust, FUTURE) < 1.1 * rmse(model, FUTURE)


@pytest.mark.parametrize("edges", [[50], [47, 53]], ids=["two classes", "three"])
def test_the_classifier_follows_time(edges, tmp_path):
    table = TABLE.assign(y=np.array(["low", "mid", "top"])[np.digitize(TABLE.y, edges)])
    past, future = table[table.t < 54], table[table.t >= 54]
    timed, static = (
        LifelongClassifier("shop", time=time, random_state=0).fit(*xy(past)) for time in ("t", None)
    )
    assert timed.score(*xy(future)) > static.score(*xy(future)) + 0.03
    timed.save(tmp_path / "model")
    ahead = pd.DataFrame(headstart.load(tmp_path / "model").forecast(6))
    assert_array_equal(ahead.prediction, timed.predict(xy(future)[0]))
    assert_allclose(ahead.filter(like="probability_"), timed.predict_proba(xy(future)[0]))
    drawn = timed.sample(xy(future)[0], 400, random_state=0)
    assert np.abs((drawn == "low").mean(axis=0) - ahead.probability_low).mean() < 0.04


def test_future_features_are_used_and_asked_for():
    table = shops(price=True).assign(region=lambda t: np.where(t.shop < "s3", "north", "south"))
    model, future = fitted(table[table.t < 44]), table[table.t >= 44]
    assert model.time_summary()["future_columns"] == ["price"]
    ahead = model.forecast(4, future[["shop", "t", "price"]])
    assert_allclose(ahead["prediction"], model.predict(xy(future)[0]))
    assert rmse(model, future) < 1.4
    with pytest.raises(InputError, match="needs future values of 'price'"):
        model.forecast(4)
    with pytest.raises(InputError, match=r"no row for task 's0' at 48 .* needs its 'price'"):
        model.forecast(5, xy(future)[0])
    with pytest.warns(UserWarning, match="no rows for 19 tasks"):
        assert set(model.forecast(4, xy(future)[0][:4])["task"]) == {"s0"}


def test_weights_depend_on_the_horizon_and_the_shapes_show_the_season(model):
    near, far = model.forecast_weights(1), model.forecast_weights(12)
    assert sum(near.values()) == pytest.approx(1)
    assert near != far
    shapes = model.seasonal_shapes()
    assert np.corrcoef(shapes["mean"], np.sin(2 * np.pi * shapes["time"] / 12))[0, 1] > 0.98


@pytest.mark.parametrize("n_rows", [1, 2, 3, 9])
@pytest.mark.parametrize("slope", [0, 1])
def test_one_short_series_is_enough(n_rows, slope):
    y = 7.0 + slope * np.arange(n_rows)
    ahead = regressor(task=None).fit({"t": np.arange(n_rows)}, y).forecast(2)
    assert ahead["time"].tolist() == [n_rows, n_rows + 1]
    assert np.all((ahead["prediction"] >= 7 - 1e-3) & (ahead["prediction"] <= y[-1] + 2.5))
    assert np.all(ahead["low"] <= ahead["high"])


@pytest.mark.parametrize(
    ("settings", "named"),
    [
        ({"time": "shop"}, "'shop'"),
        ({"time": "when"}, "'when'"),
        ({"categorical": ["t"]}, "categorical"),
        ({"season": -1}, "-1"),
        ({"season": "week"}, "'week'"),
        ({"season": 12, "time": None}, "season=12"),
    ],
)
def test_bad_settings_are_named(settings, named):
    with pytest.raises(InputError, match=named):
        fitted(PAST, **settings)


def test_bad_requests_are_named(model):
    with pytest.raises(InputError, match="has no time column"):
        fitted(PAST[:50], time=None).forecast(1)
    with pytest.raises(InputError, match="horizon"):
        model.forecast(0)
    with pytest.raises(LimitError):
        model.forecast(10**9)
    with pytest.raises(InputError, match="'t' is missing in row 1"):
        model.predict({"shop": ["s1", "s1"], "t": [50, None]})
    with pytest.raises(InputError, match="holds dates, but the model learned numbers"):
        model.predict({"shop": "s1", "t": "2024-01-01"})


def monthly(n_months, pattern, n_shops=30):
    rng = np.random.default_rng(0)
    shop, month = np.divmod(np.arange(n_shops * n_months), n_months)
    y = rng.normal(50, 5, n_shops)[shop] + pattern(month) + rng.normal(size=len(shop))
    dates = pd.date_range("2017-01-01", periods=n_months, freq="MS")[month]
    return pd.DataFrame({"shop": shop, "t": dates, "y": y}), month


def test_a_lockdown_is_not_forecast_to_come_again():
    table, month = monthly(84, lambda month: -20.0 * ((month > 32) & (month < 40)))
    assert rmse(fitted(table[month < 80]), table[month >= 80]) < 2  # by heart, it is near 10


@pytest.mark.parametrize("pattern", [lambda m: m / 2, lambda m: 6.0 * (m % 12) ** 4 / 11**4])
def test_one_year_leaves_room_for_growth_and_for_a_season(pattern):
    table, month = monthly(14, pattern)
    assert coverage(fitted(table[month < 12]), table[month >= 12]) > 0.7

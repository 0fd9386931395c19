"""Every series on its own scale, and within its limits."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from tests.predict.forecasting.panels import fitted, rmse, shops, xy

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def panel(values, times=None):
    n_tasks, n_steps = values.shape
    times = np.arange(n_steps) if times is None else times
    return pd.DataFrame(
        {
            "shop": np.arange(n_tasks).repeat(n_steps),
            "t": np.tile(times, n_tasks),
            "y": values.ravel(),
        }
    )


def ahead(table, horizon):
    """Return (3, n_tasks, horizon) predictions, lower limits and upper ones."""
    made = fitted(table).forecast(horizon)
    return np.reshape([made[key] for key in ("prediction", "low", "high")], (3, -1, horizon))


def test_a_small_flat_shop_is_not_given_the_growth_of_large_ones():
    rng = np.random.default_rng(0)
    sales = rng.lognormal(np.log(10_000), 0.2, (41, 1)) * 1.04 ** np.arange(8)
    sales[0] = 10
    made = ahead(panel(sales * rng.normal(1, 0.02, sales.shape)), 4)[0]
    assert_allclose(made[0], 10, rtol=0.2)
    assert_allclose(made[1:, -1], sales[1:, -1] * 1.04**4, rtol=0.06)


def test_each_running_total_keeps_its_own_rate():
    rates = np.linspace(5, 20, 6)
    totals = np.random.default_rng(0).poisson(rates[:, None], (6, 60)).cumsum(axis=1)
    made = ahead(panel(totals), 28)[0]
    assert_allclose((made[:, -1] - totals[:, -1]) / 28, totals[:, -1] / 60, rtol=0.2)


def test_amounts_that_fall_are_never_forecast_below_0():
    rng = np.random.default_rng(0)
    values = np.maximum(rng.normal(np.linspace(500, 40, 36), 30, (20, 36)), 10) * rng.lognormal(
        size=(20, 1)
    )
    model = fitted(panel(values))
    made, asked = model.forecast(18, level=0.99), {"shop": [0, 1, "new"], "t": 60}
    assert min(made["prediction"].min(), made["low"].min()) >= 0
    assert min(model.sample(asked, noise=noise).min() for noise in (True, False)) >= 0


@pytest.mark.parametrize("whole", [True, False], ids=["counts", "amounts"])
def test_products_that_stopped_selling_are_forecast_to_sell_nothing(whole):
    rng = np.random.default_rng(0)
    sales = rng.normal(1, 0.1, (20, 104)) * rng.uniform(40, 120, (20, 1))
    sales *= 1 + 0.2 * np.sin(2 * np.pi * np.arange(104) / 52)
    sales[:4, -33:] = 0
    weeks = pd.date_range("2022-01-03", periods=104, freq="7D")
    made = ahead(panel(sales.round() if whole else sales, weeks), 13)
    assert made.min() >= 0
    assert made[0, :4].max() < 0.1
    assert made[0, 4:].min() > 30


@pytest.mark.parametrize("ceiling", [1, 100])
def test_shares_that_level_off_stay_under_their_ceiling(ceiling):
    rng = np.random.default_rng(0)
    curve = 0.96 / (1 + np.exp(-(np.arange(48) - rng.uniform(12, 24, (15, 1))) / 5))
    made = ahead(panel(ceiling * np.clip(rng.normal(curve, 0.008), 0, 1)), 24) / ceiling
    assert made.max() <= 1
    assert_allclose(made[0, :, -1], 0.96, atol=0.04)


def test_amounts_that_are_nearing_100_may_pass_it():
    rng = np.random.default_rng(0)
    values = rng.normal(rng.uniform(40, 48, (15, 1)) + np.arange(48), 1)
    assert values.max() < 100
    assert ahead(panel(values), 24)[0, :, -1].min() > 105


@pytest.mark.parametrize(
    ("seed", "factor", "centre"), [(0, 1e3, 0), (1, 1e-3, 0), (2, 1e3, 50), (3, 1e-3, 50)]
)
def test_scaling_one_series_scales_its_forecast_and_leaves_the_others(seed, factor, centre):
    table = shops(30, 48, seed=seed).assign(y=lambda rows: rows.y - centre)
    before = ahead(table, 6)
    after = ahead(table.assign(y=table.y * np.where(table.shop == "s0", factor, 1)), 6)
    after[:, 0] /= factor
    moves = np.abs(after - before) / (before[2] - before[1])  # in widths of the 90% interval
    assert moves[0, 0].max() < 0.15
    assert moves[1:, 0].max() < 0.3
    assert moves[:, 1:].mean() < 0.05


def test_most_of_a_year_of_hourly_load_is_kept_with_its_response_to_heat():
    rng, hours = np.random.default_rng(0), np.arange(24 * 306)
    weather = np.convolve(rng.normal(size=len(hours)), 0.97 ** np.arange(200), "same") * 0.8
    heat = 16 + 7 * np.cos(2 * np.pi * hours / 8766) + 4 * np.sin(2 * np.pi * hours / 24) + weather
    heat[-24:] += 10  # as hot as it has not been since the summer
    load = 40 + 5 * np.cos(2 * np.pi * hours / 24) - 4 * (hours // 24 % 7 > 4)
    load += 1.5 * np.maximum(heat - 22, 0) + 0.5 * np.maximum(14 - heat, 0)
    table = panel(
        rng.normal(load, 0.5)[None], pd.date_range("2023-01-02", periods=len(hours), freq="h")
    )
    table["heat"] = heat
    model = fitted(table[:-24], experts="linear")
    assert model.time_summary()["seasons"] == [24, 168]
    assert model.time_summary()["first"].startswith("2023-01-02")
    assert rmse(model, table[-24:]) < 1.2
    assert model.partial_fit(*xy(table[-24:])).n_rows_ == len(table)


@pytest.mark.parametrize("when", [0, 6, 12])
def test_one_target_100_times_too_large_harms_no_forecast(when):
    table = shops(40, 16, season=0.0)
    past, future = table[table.t <= 12], table[table.t > 12]
    past = past.assign(y=past.y * np.where((past.shop == "s3") & (past.t == when), 100, 1))
    model = fitted(past[past.t < 12]).partial_fit(*xy(past[past.t == 12]))
    assert rmse(model, future) < 1.4
    assert rmse(model, future[future.shop == "s3"]) < 2


def test_a_new_level_and_a_spike_that_all_share_are_no_slips():
    table = shops(20, 30, season=0.0).assign(sale=lambda rows: 1.0 * (rows.t == 20))
    moved = fitted(table.assign(y=table.y * np.where((table.shop == "s3") & (table.t > 21), 20, 1)))
    spiked = fitted(table.assign(y=table.y * (1 + 19 * table.sale)))
    usual = 20 * table.y[table.shop == "s3"].mean()
    for model, sale in (moved, 0.0), (spiked, 1.0):
        assert model.predict({"shop": "s3", "t": 30, "sale": sale}) == pytest.approx(usual, rel=0.2)

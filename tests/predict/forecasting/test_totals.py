"""Where forecasts start, and totals across tasks and periods."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from headstart import LifelongRegressor, load
from headstart.errors import InputError
from headstart.predict.forecasting import totals
from tests.predict.forecasting.panels import fitted, on_days, shops, xy

KEYS = ["store", "item", "t"]


def futures(n_days, shared, n_futures=1, seed=0):
    """Counts in 8 stores by 5 items, under a daily shock to all and one to each store."""
    levels, rng = np.random.default_rng(9).uniform(20, 60, (8, 5, 1)), np.random.default_rng(seed)
    shocks = sum(rng.normal(size=(n_futures, n, 1, n_days)) for n in (1, 8))
    return rng.poisson(levels * np.exp(shared * shocks))


def chain(n_days, shared=0.1):
    days = pd.date_range("2024-01-01", periods=n_days)
    table = pd.MultiIndex.from_product([range(8), list("abcde"), days], names=KEYS).to_frame(False)
    return table.assign(y=futures(n_days, shared).ravel())


def planner(table):
    return LifelongRegressor(KEYS[:2], time="t", random_state=0).fit(table[KEYS], table["y"])


@pytest.fixture(scope="module")
def model():
    return planner(chain(140))


@pytest.mark.parametrize("shared", [0.1, 0.0])
def test_ranges_hold_the_totals_at_each_level(model, shared):
    fleet, came = model if shared else planner(chain(140, 0.0)), futures(7, shared, 500, seed=1)
    held = {}
    for by in ["store", "item"], ["store"], ["item"], []:
        for every in "day", "week":
            found = fleet.forecast(7, by=by, every=every)
            kept = [*by, *["day"] * (every == "day")]
            axes = [k for k, name in enumerate(["store", "item", "day"], 1) if name not in kept]
            sums = came.sum(axis=(*axes,)).reshape(len(came), -1)
            held[*by, every] = np.mean((found["low"] <= sums) & (sums <= found["high"]))
    assert all(0.85 <= share <= 0.95 for share in held.values()), held


def test_totals_add_up_under_their_own_ids(model):
    single = pd.DataFrame(model.forecast(28))
    assert list(single) == ["store", "item", "time", "prediction", "low", "high"]
    assert single["store"].dtype == np.int64
    single["time"] = single["time"].dt.to_period("W").dt.start_time
    for by in [], ["store"], ["item", "store"]:
        found = pd.DataFrame(model.forecast(28, by=by, every="week", quantiles=[0.95, 0.99]))
        summed = single.groupby([*by, "time"], as_index=False)["prediction"].sum()
        pd.testing.assert_frame_equal(found[list(summed)], summed, check_dtype=False)
        assert list(found)[-2:] == ["quantile_0.95", "quantile_0.99"]
        assert (np.diff(found[["low", "prediction", "high", "quantile_0.99"]]) > 0).all()


def test_the_quantiles_of_a_total_are_those_of_summed_draws_in_chunks_of_any_size(
    model, monkeypatch
):
    rows = pd.DataFrame(model.forecast(7)).rename(columns={"time": "t"})
    drawn = model.sample(rows[KEYS], 2000, random_state=0).sum(axis=1)
    monkeypatch.setattr(totals, "_NUMBERS_AT_A_TIME", 50_000)
    found = model.forecast(7, by=[], every="horizon")
    assert found["high"] - found["low"] == pytest.approx(
        np.ptp(np.quantile(drawn, [0.05, 0.95])), 0.1
    )


def test_only_whole_weeks_and_months_are_given(model):
    weeks = model.forecast(16, start="2024-05-22", by=[], every="week")
    assert list(pd.DatetimeIndex(weeks["time"])) == [pd.Timestamp("2024-05-27")]
    months = model.forecast(60, by=[], every="month")
    assert list(pd.DatetimeIndex(months["time"])) == [pd.Timestamp("2024-06-01")]
    assert months["prediction"] == pytest.approx(weeks["prediction"] * 30 / 7, 0.03)


@pytest.mark.parametrize(
    ("asked", "setting"),
    [
        ({"every": "month"}, "start"),
        ({"start": "2024-05-19"}, "start"),
        ({"by": ["t"]}, "by"),
        ({"by": "region"}, "by"),
    ],
)
def test_what_cannot_be_forecast_is_refused(model, asked, setting):
    with pytest.raises(InputError) as caught:
        model.forecast(7, **asked)
    assert setting in caught.value.settings


def test_on_a_calendar_forecasts_start_after_the_fleets_last_row():
    table = on_days(4, 215).assign(price=np.random.default_rng(0).random(860))
    past = table[table["t"] < np.where(table["shop"] == "s0", "2024-05-01", "2024-08-01")]
    weights = ~((past["shop"] != "s0") & (past["t"] > "2024-07-29"))
    model = LifelongRegressor("shop", time="t", experts="linear").fit(*xy(past), 1.0 * weights)
    ahead = model.forecast(2, xy(table)[0])
    assert list(pd.DatetimeIndex(ahead["time"])) == 4 * [*pd.date_range("2024-08-01", periods=2)]


def test_on_their_own_clocks_tasks_go_on_from_their_own_last_rows():
    table = shops(3, 20, season=0)
    model = fitted(table[table["t"] < np.where(table["shop"] == "s0", 12, 20)], experts="linear")
    assert model.forecast(1)["time"].tolist() == [12, 20, 20]
    with pytest.raises(InputError) as caught:
        model.forecast(1, by=[])
    assert "start" in caught.value.settings
    assert model.forecast(2, by=[], start=25)["time"].tolist() == [25, 26]


def test_a_retired_task_is_kept_and_comes_back_with_a_row(tmp_path):
    table = on_days(3, 31)
    model = fitted(table[table["t"] < "2024-01-31"], experts="linear")
    before = model.forecast(2)
    model.retire("s1").save(tmp_path / "m")
    after = (model := load(tmp_path / "m")).forecast(2)
    assert (model.n_tasks_, list(after["task"])) == (3, ["s0", "s0", "s2", "s2"])
    assert_allclose(after["prediction"], before["prediction"][[0, 1, 4, 5]])
    assert "s1" in model.partial_fit(*xy(table[table["t"] == "2024-01-31"])).forecast(1)["task"]
    with pytest.raises(InputError) as caught:
        model.retire(["s0", "nobody"])
    assert caught.value.value == "nobody"

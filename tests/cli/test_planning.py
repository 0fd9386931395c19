"""From a till's export to an order list, as a planner runs it."""

import io
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from headstart import LifelongRegressor, load
from headstart.errors import InputError
from headstart.report import plot_forecast
from headstart.workflows import evaluate
from tests.predict.forecasting.panels import on_days, regressor, shops, xy

NEW = "--task store,item --target units --time date"
FAIRS = ["2024-01-20", "2024-02-10", "2024-03-16"]


def read(printed):
    return pd.read_csv(io.StringIO(printed.out))


@pytest.fixture
def export(command):
    """Ten weeks of 2 stores by 3 items, which sell 2 a day and 12 on a day of the fair."""
    days = pd.date_range("2024-01-01", periods=70)
    table = pd.MultiIndex.from_product([[1, 2], list("abc"), days]).to_frame(False)
    table.columns = ["store", "item", "date"]
    table["units"] = np.random.default_rng(0).poisson(
        2 + 10 * table["date"].isin(map(pd.Timestamp, FAIRS))
    )
    table[table["units"] > 0].to_csv("till.csv", index=False)
    pd.DataFrame({"day": FAIRS, "name": "fair"}).to_csv("fairs.csv", index=False)
    return table


def test_an_export_becomes_an_order_list(command, export):
    for verb in "learn --model m", "evaluate":
        assert "--absent zero" in command(f"{verb} till.csv {NEW}", 1).err
    command(f"learn till.csv {NEW} --model m --absent zero --holidays fairs.csv")
    days = read(command("forecast --model m --horizon 14"))
    assert list(days) == ["store", "item", "time", "prediction", "low", "high"]
    by_day = days.groupby("time")["prediction"].mean()
    assert by_day["2024-03-16"] > 9 > 2.6 > by_day["2024-03-23"]
    orders = read(
        command("forecast --model m --horizon 14 --by item --every week --quantiles 0.95")
    )
    assert orders["time"].tolist() == ["2024-03-11", "2024-03-18"] * 3
    assert_allclose(
        orders.groupby("item")["prediction"].sum(), days.groupby("item")["prediction"].sum()
    )
    assert (orders["quantile_0.95"] > orders["prediction"]).all()
    command("retire 1,a 2,a --model m")
    later = read(command("forecast --model m --horizon 1 --start 2024-03-23 --by all"))
    kept = days[(days["time"] == "2024-03-23") & (days["item"] != "a")]
    assert_allclose(later["prediction"], kept["prediction"].sum())
    assert "--absent" in command("learn till.csv --model m --absent unknown", 1).err


def test_a_backtest_of_a_ledger_counts_its_absent_days(command, export):
    line = f"evaluate till.csv {NEW} --absent zero --horizon 7 --experts linear"
    found = json.loads(command(f"{line} --out rows.csv --report r.html --plot 2,b --json").out)
    rows = pd.read_csv("rows.csv", parse_dates=["time"])
    joined = rows.merge(export, left_on=["store", "item", "time"], right_on=list(export)[:3])
    assert len(joined) == len(rows) == 6 * 7 * len(found["cutoffs"])
    assert (joined["came"] == joined["units"]).all()
    old = rows[~rows["is_new"]].assign(error=lambda x: x["prediction"] - x["came"])
    by_level = {(x["tasks"], x["span"]): x for x in found["accuracy"]}
    for level, keys in [
        (("each task", "step"), ["store", "item", "time"]),
        (("each store", "horizon"), ["store"]),
        (("all tasks", "horizon"), []),
    ]:
        errors = old.groupby(["cutoff", *keys])["error"].sum() / old["came"].sum()
        assert by_level[level]["wape"]["headstart"] == pytest.approx(errors.abs().sum())
        assert by_level[level]["bias"]["headstart"] == pytest.approx(errors.sum())
    assert found["examples"][0]["task"] == "2,b"
    assert "WAPE" in Path("r.html").read_text()


def test_the_flags_make_the_model_that_python_does(command):
    table, rng = on_days(4, 40).round({"y": 1}), np.random.default_rng(0)
    table = table.assign(erp=table["y"].round(-1), visits=rng.integers(9, size=160))
    is_out = rng.random(160) < 0.2
    table.assign(Out=np.where(is_out, "yes", "")).to_csv("a.csv", index=False)
    command(
        "learn a.csv --model m --task shop --target y --time t --holidays DE --past visits "
        "--outside erp --censored out"
    )
    own = regressor(holidays="DE", past=["visits"], outside=["erp"]).fit(
        *xy(table), censored=is_out
    )
    asked = table[["shop", "t", "erp"]][::40].assign(t="2024-02-12")
    asked.to_csv("b.csv", index=False)
    assert_allclose(
        read(command("predict b.csv --model m"))["prediction"], own.predict(asked), 1e-3
    )
    assert_allclose(load("m").predict(asked), own.predict(asked), 1e-3)
    table.assign(Out="perhaps", t=table["t"] + pd.Timedelta("40D")).to_csv("c.csv", index=False)
    assert "perhaps" in command("learn c.csv --model m", 1).err


@pytest.mark.parametrize("time", ["t", None])
def test_evaluate_sets_headstart_beside_each_outside_column(time):
    table, rng = shops(6, 12, season=0), np.random.default_rng(0)
    table["erp"] = np.where(rng.random(72) < 0.2, np.nan, table["y"] + 30)
    model = LifelongRegressor("shop", time=time, outside=["erp"], experts="linear", random_state=0)
    found = evaluate(model, *xy(table))
    assert found.outside["erp"].errors["erp"] == pytest.approx(30)
    assert found.outside["erp"].saved["erp"] > 0.7
    if time:
        assert found.accuracy[0].bias["erp"] > 0.4
        assert_allclose(np.nanmean(found.forecasts["erp"] - found.forecasts["came"]), 30)
        with pytest.raises(InputError) as caught:
            plot_forecast(found, task="nobody")
        assert caught.value.value == "nobody"

"""Sales that are not demand: a till's export, stock-outs, and what is not known ahead."""

from copy import copy

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from headstart import load
from headstart.errors import AmbiguityError, ColumnWarning, InputError, RepeatError, RepeatWarning
from tests.predict.forecasting.panels import fitted, on_days, regressor, rmse, xy


def sales(n_items=20, n_days=140, rate=0.3):
    table = on_days(n_items, n_days)
    return table.assign(y=np.random.default_rng(0).poisson(rate, len(table)))


def till(table):
    """A line for each unit, at some moment of its day."""
    lines = table.loc[table.index.repeat(table["y"])].assign(y=1).reset_index(drop=True)
    seconds = np.random.default_rng(0).integers(8 * 3600, 18 * 3600, len(lines))
    return lines.assign(t=lines["t"] + pd.to_timedelta(seconds, "s"))


@pytest.fixture(scope="module")
def ledger():
    return fitted(till(sales()), absent="zero", experts="linear")


def test_a_ledger_is_forecast_as_its_table_with_zeros_is(ledger):
    table = sales()
    ahead, whole = ledger.forecast(28), table[table.groupby("shop")["y"].cumsum() > 0]
    assert ahead["prediction"].sum() / 20 == pytest.approx(8.4, 0.1)
    assert_allclose(ahead["prediction"], fitted(whole, experts="linear").forecast(28)["prediction"])
    assert ledger.n_rows_ == np.count_nonzero(table["y"])


@pytest.mark.parametrize("as_lines", [False, True])
@pytest.mark.parametrize("rate", [0.3, 2.0])
def test_what_looks_like_a_ledger_is_refused_with_both_readings(rate, as_lines):
    table = sales(rate=rate)
    with pytest.raises(AmbiguityError) as caught:
        fitted(till(table) if as_lines else table[table["y"] > 0])
    assert (caught.value.readings, [*caught.value.settings]) == (("zero", "unknown"), ["absent"])


@pytest.mark.parametrize("kind", ["ratings", "lognormal", "large counts", "counts"])
def test_gaps_in_other_tables_need_no_setting(kind):
    table, rng = on_days(10, 30), np.random.default_rng(0)
    table["y"] = {
        "ratings": rng.integers(1, 6, 300),
        "lognormal": rng.lognormal(size=300),
        "large counts": rng.poisson(rng.gamma(4, 10, 300)),
        "counts": rng.poisson(1, 300),
    }[kind]
    assert fitted(table[rng.random(300) < 0.6], experts="linear").n_tasks_ == 10


def test_days_come_one_at_a_time_and_an_item_that_stops_selling_fades(tmp_path):
    table = sales(12, 100, 2.0)
    table.loc[(table["shop"] == "s0") & (table["t"] >= "2024-03-01"), "y"] = 0
    lines = till(table)
    model = fitted(lines[lines["t"] < "2024-04-03"], absent="zero", experts="linear")
    model.save(tmp_path / "m")
    model, later = load(tmp_path / "m"), lines[lines["t"] >= "2024-04-03"]
    for _, half_day in later.groupby(later["t"].dt.floor("12h")):
        model.partial_fit(*xy(half_day))
    ahead = model.forecast(1)
    assert set(ahead["time"]) == {np.datetime64("2024-04-10", "us")}
    assert ahead["prediction"][0] < 0.4
    assert ahead["prediction"][1:].mean() == pytest.approx(2, 0.15)
    assert model.pipeline.model.tasks.panel.target.sum() == len(lines)


def test_an_export_sent_again_counts_once_and_other_lines_have_two_readings(ledger):
    model, last = copy(ledger), till(sales()).query("t >= '2024-05-01'")
    with pytest.warns(RepeatWarning):
        model.partial_fit(*xy(last))
    assert_allclose(model.forecast(3)["prediction"], ledger.forecast(3)["prediction"])
    with pytest.raises(RepeatError):
        model.partial_fit(*xy(last[::3]))
    model.set_params(repeats="learn").partial_fit(*xy(last[::3]))
    assert model.forecast(3)["prediction"].sum() > ledger.forecast(3)["prediction"].sum()


def test_a_return_cancels_the_sale_before_it(ledger):
    slip = pd.DataFrame({"shop": "s3", "t": pd.to_datetime(["2024-05-10", "2024-05-13"])})
    lines = pd.concat([till(sales()), slip.assign(y=[500, -500])])
    ahead = fitted(lines, absent="zero", family="count", experts="linear").forecast(28)
    assert ahead["low"].min() == 0
    assert ahead["prediction"][ahead["task"] == "s3"].sum() == pytest.approx(8.4, 0.4)


def test_a_column_that_only_lines_have_is_not_used():
    lines = till(sales(6, 60))
    with pytest.warns(ColumnWarning) as caught:
        model = fitted(lines.assign(price=np.arange(len(lines)) % 7), absent="zero")
    assert caught[0].message.column == "price"
    assert model.forecast(7)["prediction"].mean() == pytest.approx(0.3, 0.3)


@pytest.mark.parametrize("family", ["count", "positive", "gaussian"])
def test_with_half_of_all_days_sold_out_demand_is_found(family):
    table, rng = on_days(12, 170), np.random.default_rng(0)
    mean = table.groupby("shop")["y"].transform("mean") / 8 * (1 + table["t"].dt.day_of_week / 12)
    demand = {
        "count": rng.poisson(mean * rng.gamma(30, 1 / 30, len(mean))),
        "positive": rng.gamma(8, mean / 8),
        "gaussian": rng.normal(mean, 3),
    }[family]
    stock, is_past = mean.round(), table["t"] < "2024-05-22"
    past = table.assign(y=np.minimum(demand, stock))[is_past]
    model = regressor(family=family).fit(*xy(past), censored=(demand >= stock)[is_past])
    asked = xy(table[~is_past])[0]
    assert model.predict(asked).sum() == pytest.approx(mean[~is_past].sum(), 0.04)
    orders, ahead = model.predict_quantiles(asked, [0.95])[:, 0], mean[~is_past]
    truth = {
        "count": stats.nbinom(30, 30 / (30 + ahead)),
        "positive": stats.gamma(8, scale=ahead / 8),
        "gaussian": stats.norm(ahead, 3),
    }[family]
    assert 0.92 < truth.cdf(orders).mean() < 0.985


def test_a_past_feature_leads_the_target_and_is_never_read_ahead():
    table, rng = on_days(8, 130), np.random.default_rng(1)
    table["footfall"] = rng.normal(size=len(table))
    table["y"] += 10 * table["footfall"].shift(fill_value=0) + 10 * table["footfall"]
    model = fitted(table[table["t"] < "2024-04-10"], past=["footfall"])
    assert model.time_summary()["future_columns"] == []
    later = table[table["t"] >= "2024-04-10"]
    assert_allclose(model.predict(xy(later)[0]), model.predict(later[["shop", "t"]]))
    own = rmse(model.partial_fit(*xy(later)), later)
    assert own < 0.93 * rmse(fitted(table.drop(columns="footfall")), later)


def test_a_price_that_never_moved_within_an_item_has_no_effect_and_widens_the_interval():
    table = on_days(20, 60)
    table["y"] *= (size := np.linspace(1, 5, 20).repeat(60))
    model, asked = fitted(table.assign(price=2 * size)), table[-1:].assign(price=10.0)
    asked = xy(asked.assign(t=pd.Timestamp("2024-03-01")))[0]
    dearer = asked.assign(price=12.0)
    assert model.predict(dearer) == pytest.approx(model.predict(asked))
    assert np.ptp(model.predict_interval(dearer)) > 3 * np.ptp(model.predict_interval(asked))
    assert rmse(model, table.assign(price=2 * size, shop="new", t="2024-03-01")[::60]) < 60


@pytest.mark.parametrize(
    ("settings", "censored", "named"),
    [
        ({"time": None}, [1, 0, 0], "censored"),
        ({"family": "binomial"}, [1, 0, 0], "censored"),
        ({"time": None, "absent": "zero"}, None, "absent"),
        ({"time": None, "past": "x"}, None, "past"),
        ({"past": "shop"}, None, "past"),
        ({"absent": "zero", "exposure": "x"}, None, "exposure"),
        ({"holidays": "DE"}, None, "holidays"),
    ],
)
def test_settings_that_cannot_apply_are_refused_by_name(settings, censored, named):
    with pytest.raises(InputError) as caught:
        regressor(**settings).fit({"shop": "a", "t": [1, 5, 7], "x": 2}, [1, 0, 1], None, censored)
    assert named in caught.value.settings

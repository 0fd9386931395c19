"""The views of a model with a time describe what predicts."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from tests.predict.forecasting.panels import fitted, shops, xy


@pytest.fixture(scope="module")
def table():
    """Each shop has its own slope on the price, a region, a clerk each day, and grows by 0.1."""
    rng, table = np.random.default_rng(0), shops(40, 60, price=True, wander=0.1)
    shop = table.shop.str[1:].astype(int)
    table = table.assign(region=shop % 8, clerk=rng.integers(20, size=len(table)))
    table["slope"] = rng.normal(-4, 0.5, 40)[shop]
    table["bonus"] = rng.normal(0, 2, 20)[table.clerk]
    table["y"] += (table.slope + 4) * table.price + table.bonus + 0.1 * table.t + 6 * table.region
    return table


@pytest.fixture(scope="module")
def model(table):
    return fitted(table.drop(columns=["slope", "bonus"]), groups=["region", "clerk"])


def test_coefficients_recover_each_price_slope_within_their_errors(model, table):
    found = pd.DataFrame(model.coefficients()).set_index(["feature", "task"])
    misses = found.coefficient["price"] - table.groupby("shop").slope.first()
    assert abs(misses.mean()) < 0.05
    assert (misses / found.std_error["price"]).std() == pytest.approx(1, abs=0.35)
    assert found.coefficient["t"].mean() == pytest.approx(0.1, abs=0.03)


@pytest.mark.filterwarnings("ignore:.*never seen")
def test_a_tasks_line_gives_its_forecasts_but_for_the_season(model):
    line = pd.DataFrame(model.coefficients(["s3"])).set_index("feature").coefficient
    asked = pd.DataFrame(
        {"shop": "s3", "t": range(60, 72), "price": 2.0, "region": 3, "clerk": None}
    )
    on_line = line["intercept"] + line["t"] * asked.t.mean() + 2 * line["price"]
    assert on_line == pytest.approx(model.predict(asked).mean(), abs=0.6)


def test_a_count_has_its_slope_on_the_log_scale():
    rng, table = np.random.default_rng(0), shops(20, 40, price=True)
    table["y"] = rng.poisson(np.exp(2 - 0.4 * table.price))
    found = pd.DataFrame(fitted(table).coefficients()).query("feature == 'price'")
    assert found.coefficient.mean() == pytest.approx(-0.4, abs=0.05)


def test_the_shared_basis_has_the_mean_and_spread_of_the_slopes(model, table):
    price = pd.DataFrame(model.shared_basis()).set_index("feature").loc["price"]
    slopes = table.groupby("shop").slope.first()
    assert_allclose(price[["mean", "spread"]], [slopes.mean(), slopes.std()], atol=0.08)


def test_group_effects_count_every_row_and_find_the_clerks(model, table):
    found = pd.DataFrame(model.group_effects()).astype({"level": int}).set_index(["group", "level"])
    for group in ("region", "clerk"):
        assert found.n_rows[group].to_dict() == table[group].value_counts().to_dict()
    bonus = table.groupby("clerk").bonus.first()
    assert_allclose(found.effect["clerk"].sort_index(), bonus - bonus.mean(), atol=0.5)
    assert np.polyfit(range(8), found.effect["region"].sort_index(), 1)[0] == pytest.approx(
        6, abs=1.5
    )


def test_variance_components_are_those_that_made_the_rows(model, table):
    found = pd.DataFrame(model.variance_components()).set_index("source")
    truth = {"shop": 64, "region": 36 * 6, "clerk": table.bonus.var(), "noise": 1}
    assert found.variance.to_dict() == pytest.approx(truth, rel=0.45)
    assert found.nested_in["shop"] == "region"


def test_explain_adds_up_and_gives_the_price_its_share(model, table):
    rows = table[table.t == 59].assign(t=60)
    asked = xy(rows.drop(columns=["slope", "bonus"]))[0]
    shares = model.explain(asked)
    assert_allclose(sum(shares.values()), model.predict(asked))
    assert_allclose(shares["price"], rows.slope * (rows.price - table.price.mean()), atol=1)

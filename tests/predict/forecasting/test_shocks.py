"""Real and made-up series that turn suddenly."""

from importlib.resources import files

import numpy as np
import pandas as pd
import pytest

from headstart import LifelongClassifier
from tests.predict.forecasting.panels import fitted, regressor, shops, xy


def test_gapminder_is_covered_and_ahead_of_the_last_value_at_each_horizon():
    table = pd.read_csv(files("headstart") / "data/gapminder.csv").rename(columns={"lifeExp": "y"})
    model, made = regressor(task="country", time="year"), []
    model.fit(*xy(table[table.year < 1972]))
    for cut in (1972, 1977, 1982, 1987):
        now, ahead = table[table.year == cut], table[table.year.between(cut + 5, cut + 20)]
        low, high = model.partial_fit(*xy(now)).predict_interval(xy(ahead)[0])
        errors = {
            "own": model.predict(xy(ahead)[0]) - ahead.y,
            "last": ahead.country.map(now.set_index("country").y) - ahead.y,
        }
        assert errors["own"].abs().max() < 35  # Cambodia loses 9 years in 1977, and then gains 25
        squares = pd.DataFrame(errors) ** 2
        made.append(squares.assign(held=ahead.y.between(low, high), horizon=ahead.year - cut))
    means = pd.concat(made).groupby("horizon").mean()
    assert means.held.tolist() == pytest.approx([0.9] * 4, abs=0.05)
    assert np.all(means.own < 0.85**2 * means["last"])


def test_one_sudden_fall_is_not_taken_for_a_new_slope():
    rng, table = np.random.default_rng(0), shops(30, 12)
    slopes = 1 + rng.normal(0, 0.2, (30, 12)).cumsum(axis=1)
    table["y"] = 50 + slopes.cumsum(axis=1).ravel()
    table.loc[11, "y"] -= 20
    assert fitted(table).predict({"shop": "s0", "t": 15})[0] > table.y[11] - 5


@pytest.mark.parametrize(("chance", "spread", "tolerance"), [(0.1, 1.5, 0.25), (1.0, 1.2, 0.05)])
def test_rare_and_skewed_amounts_keep_their_total(chance, spread, tolerance):
    rng, table = np.random.default_rng(0), shops(150, 40)
    table["y"] = (rng.random(len(table)) < chance) * rng.lognormal(0, spread, len(table))
    ratio = fitted(table).forecast(4)["prediction"].mean() / table.y[table.t >= 25].mean()
    assert ratio == pytest.approx(1, abs=tolerance)


def test_no_pattern_is_invented_in_rare_sales():
    rng, table = np.random.default_rng(0), shops(150, 44)
    table["y"] = (rng.random(len(table)) < 0.03) * (1 + rng.poisson(4, len(table)))
    assert fitted(table[table.t < 40]).forecast(4)["prediction"].std() < 0.25 * table.y.mean()


def test_a_rare_class_keeps_its_share():
    rng, table = np.random.default_rng(0), shops(100, 40)
    table["y"] = rng.random(len(table)) < 0.03
    ahead = LifelongClassifier("shop", time="t", random_state=0).fit(*xy(table)).forecast(4)
    assert ahead["probability_True"].mean() == pytest.approx(table.y.mean(), rel=0.2)

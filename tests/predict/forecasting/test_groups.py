"""Further groups together with time."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import headstart
from tests.predict.forecasting.panels import coverage, fitted, rmse, shops, xy

pytestmark = pytest.mark.filterwarnings("ignore:.*never seen")


def with_clerks(n_clerks):
    """Each row is served by any clerk, whose effect has an s.d. of 3."""
    rng, table = np.random.default_rng(0), shops(40, 52)
    table["clerk"] = rng.integers(n_clerks, size=len(table))
    table["y"] += rng.normal(0, 3, n_clerks)[table.clerk]
    return table[table.t < 48], table[table.t >= 48]


@pytest.mark.parametrize(("n_clerks", "most"), [(12, 1.4), (600, 1.7)])
def test_a_crossed_group_is_learned_and_a_new_level_is_doubted(n_clerks, most, tmp_path):
    past, future = with_clerks(n_clerks)
    model = fitted(past, groups="clerk")
    assert rmse(model, future) < most
    assert coverage(model, future) == pytest.approx(0.9, abs=0.06)
    assert coverage(model, future.assign(clerk=future.clerk + 1000)) > 0.8
    model.save(tmp_path / "model")
    ahead = headstart.load(tmp_path / "model").forecast(4, xy(future)[0])
    assert_array_equal(ahead["prediction"], model.predict(xy(future)[0]))


def test_a_category_of_many_levels_needs_no_naming():
    past, future = (part.astype({"clerk": str}) for part in with_clerks(100))
    assert rmse(fitted(past, categorical=["clerk"]), future) < 1.45


def test_a_crossed_group_multiplies_counts():
    rng, table = np.random.default_rng(0), shops(30, 40)
    table["clerk"] = rng.integers(30, size=len(table))
    mean = np.exp(rng.normal(0, 0.5, 30)[table.shop.str[1:].astype(int)])
    mean *= np.exp(rng.normal(0, 0.8, 30)[table.clerk])
    table["y"], later = rng.poisson(mean), table.t >= 36
    model = fitted(table[~later], groups="clerk", family="count")
    assert np.corrcoef(np.log([model.predict(xy(table[later])[0]), mean[later]]))[0, 1] > 0.9


def test_a_task_with_no_rows_gets_its_groups_level_and_season():
    rng, table = np.random.default_rng(0), shops(120, 40, season=0.0)
    shop = table.shop.str[1:].astype(int)
    table["region"] = shop % 20
    level, swing = rng.normal([[50], [0]], [[8], [3]], (2, 20))[:, table.region]
    table["y"] = rng.normal(
        level + rng.normal(size=120)[shop] + swing * np.sin(table.t * np.pi / 6)
    )
    model = fitted(table[(shop < 100) & (table.t < 36)], groups="region")
    unknown = table[(shop >= 100) & (table.t >= 36)]
    assert rmse(model, unknown) < 1.8
    assert coverage(model, unknown) > 0.8

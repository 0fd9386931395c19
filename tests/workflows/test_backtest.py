"""A backtest's figures, recomputed from outside."""

from dataclasses import asdict

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_equal

from headstart import LifelongClassifier, LifelongRegressor
from headstart.report import write_report
from headstart.report.verdicts.forecast import answer, remarks
from headstart.workflows import evaluate
from tests.predict.forecasting.panels import regressor, shops, xy


def root_mean_square(errors):
    return np.sqrt(np.mean(np.square(errors)))


def test_errors_are_those_of_forecasts_from_each_cutoff():
    table = shops(4, 36)  # too few tasks for any to be kept back
    found, wide = evaluate(regressor(), *xy(table), horizon=3), table.pivot_table("y", "t", "shop")
    model, before, errors, held = regressor(), -1, [], []
    for cutoff in map(int, found.cutoffs):
        model.partial_fit(*xy(table[table["t"].between(before + 1, cutoff)]))
        made, before = pd.DataFrame(model.forecast(3)).query("time == @cutoff + 3"), cutoff
        truth = wide.loc[cutoff + 3].to_numpy()
        guesses = made["prediction"], wide.loc[cutoff], wide.loc[cutoff + 3 - 12]
        errors.append([np.asarray(guess) - truth for guess in guesses])
        held.append((made["low"] <= truth) & (truth <= made["high"]))
    expected = list(map(root_mean_square, np.swapaxes(errors, 0, 1)))
    assert_allclose(list(found.old.by_horizon[3].errors.values()), expected, rtol=1e-6)
    assert found.old.coverage_by_horizon[3] == pytest.approx(np.mean(held))
    assert (found.cutoffs[0], found.cutoffs[-1], found.season, found.new) == ("17", "32", 12, None)


def test_a_new_task_shows_the_model_only_its_latest_rows():
    table = shops(10, 30)
    found = evaluate(regressor(season=12), *xy(table), horizon=2)
    (new,) = (example for example in found.examples if example.kind == "new")
    unseen = (table["shop"] == new.task) & (table["t"] <= int(found.cutoffs[0]) - found.n_given)
    table.loc[unseen, "y"] += 100
    again = evaluate(regressor(season=12), *xy(table.sample(frac=1, random_state=0)), horizon=2)
    assert_equal(asdict(again.new), asdict(found.new))
    assert_equal(asdict(again.old), asdict(found.old))
    assert (found.old.overall.n_tasks, found.new.overall.n_tasks, found.n_given) == (8, 2, 5)
    assert answer(found).headline == "The forecasts beat the last value and the last season."


def test_one_series_bears_out_a_gain_over_its_cutoffs():
    found = evaluate(regressor(season=12), *xy(shops(1, 60, season=10)), horizon=2)
    assert found.beats("last_value")
    assert found.old.overall.n_tasks == 1


def test_a_random_walk_is_not_claimed_as_a_win():
    table = shops(10, 24, season=0, wander=30)
    found = evaluate(regressor(), *xy(table), horizon=1)
    assert not found.beats("last_value")
    assert found.season is None
    assert "The forecasts do not" in answer(found).headline


def test_the_calendars_season_is_a_baseline_even_if_the_model_has_none(tmp_path):
    table = shops(4, 40, price=True)
    table["t"] = pd.date_range("2020", periods=40, freq="MS", tz="CET")[table["t"]]
    found = evaluate(regressor(season=None), *xy(table), horizon=2)
    assert found.season == pytest.approx(12)
    assert "true future values of price" in " ".join(remarks(found))
    write_report(found, tmp_path / "r.html")
    assert "A typical forecast" in (tmp_path / "r.html").read_text("utf-8")


def test_the_last_value_follows_the_exposure_and_weights_count():
    table = shops(3, 12, season=0, wander=0)
    table["people"] = np.random.default_rng(0).integers(1, 9, len(table))
    rates, table["y"] = table["y"], table["y"] * table["people"]
    weight = 1.0 + table["t"]
    model = regressor(family="gaussian", exposure="people")
    found = evaluate(model, *xy(table), sample_weight=weight, horizon=1)
    scored = table["t"] > int(found.cutoffs[0])
    squares = (rates.diff() * table["people"])[scored] ** 2
    expected = np.sqrt(np.average(squares, weights=weight[scored]))
    assert found.old.overall.errors["last_value"] == pytest.approx(expected)


def test_classes_are_scored_by_brier_and_one_series_needs_no_task(tmp_path):
    x, y = xy(shops(1, 30).drop(columns="shop"))
    found = evaluate(LifelongClassifier(time="t"), x, y > y.median(), horizon=1)
    is_high = (y > y.median()).to_numpy()
    cutoffs = np.array(found.cutoffs, int)
    later = pd.Series(is_high[cutoffs + 1], dtype=float)
    errors = later - later.groupby(is_high[cutoffs]).transform("mean")
    assert found.old.overall.errors["last_value"] == pytest.approx(2 * np.mean(errors**2))
    write_report(found, tmp_path / "r.html")
    assert "Brier" in (tmp_path / "r.html").read_text("utf-8")


def test_arrays_go_by_position_and_a_short_table_claims_nothing(tmp_path):
    x = np.array([[0, 1], [0, 2], [1, 1], [1, 2]])
    found = evaluate(LifelongRegressor(task=0, time=1), x, [1.0, 2, 4, 3])
    assert "nothing to compare" in answer(found).headline
    write_report(found, tmp_path / "r.html")

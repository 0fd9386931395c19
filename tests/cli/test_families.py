"""The flags for families, exposures, weights and groups."""

import io
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from headstart import LifelongRegressor, load

NEW = "--task clinic --target cases --experts linear --model m"


def clinics(n_tasks=20, n_rows=10, seed=0):
    rng = np.random.default_rng(seed)
    task = np.arange(n_tasks).repeat(n_rows)
    table = pd.DataFrame({"clinic": [f"c{t}" for t in task], "dose": rng.normal(size=len(task))})
    table["people"] = rng.integers(10, 500, len(task))
    rate = np.exp(rng.normal(-4, 0.7, n_tasks)[task] + 0.3 * table["dose"])
    return table.assign(cases=rng.poisson(rate * table["people"]))


def read(printed):
    return pd.read_csv(io.StringIO(printed.out))


def test_a_count_with_an_exposure_is_the_model_that_python_fits(command):
    table = clinics()
    table.to_csv("a.csv", index=False)
    shown = command(f"learn a.csv {NEW} --family count --exposure people --features dose").out
    assert "count (as" in shown
    assert "people  exposure" in shown
    found = read(command("predict a.csv --model m --quantiles 0.25,0.5"))
    settings = {"family": "count", "exposure": "people", "experts": "linear", "random_state": 0}
    model = LifelongRegressor("clinic", **settings).fit(table.drop(columns="cases"), table["cases"])
    assert_allclose(found["prediction"], model.predict(table))
    quantiles = found[["low", "quantile_0.25", "quantile_0.5", "high"]]
    assert_allclose(quantiles, model.predict_quantiles(table, [0.05, 0.25, 0.5, 0.95]))
    model.save("from_python")
    assert_allclose(read(command("predict a.csv --model from_python"))["high"], found["high"])


def test_learn_says_which_family_it_chose(command):
    clinics().to_csv("a.csv", index=False)
    assert "--family" in command(f"learn a.csv {NEW}").out
    assert json.loads(command("inspect m --json").out)["family"] == "count"
    clinics(seed=1).to_csv("b.csv", index=False)
    assert "--family differs" in command("learn b.csv --model m --family robust", 1).err
    assert json.loads(command("learn b.csv --model m --json").out)["family"] == "count"


@pytest.mark.parametrize("flag", ["--family count", "--family auto", "--exposure people"])
def test_a_rare_count_does_not_turn_into_classes(command, flag):
    table = clinics()
    table.assign(cases=np.minimum(table["cases"] // 5, 1)).to_csv("a.csv", index=False)
    command(f"learn a.csv {NEW} {flag}")
    assert isinstance(load("m"), LifelongRegressor)


@pytest.mark.parametrize(
    ("flags", "column", "value", "words"),
    [
        ("--family count", "cases", -1, "the target is -1: the count family needs whole numbers"),
        ("--family count", "cases", 2.5, "the target is 2.5"),
        ("--family positive", "cases", -1, "the positive family needs numbers from 0"),
        ("--family binomial --exposure people", "cases", 501, "whole numbers of successes"),
        ("--exposure people", "people", np.nan, "the exposure is missing"),
        ("--weight people", "people", -3, "the weight is -3"),
    ],
)
def test_an_impossible_value_is_refused_by_its_line(command, flags, column, value, words):
    clinics().to_csv("a.csv", index=False)
    command(f"learn a.csv {NEW} {flags}")
    before, table = Path("m").read_bytes(), clinics(seed=1).astype({column: float})
    table.loc[3, "cases"] = np.nan  # a dropped row must not shift the line
    table.loc[140, column] = value
    table.to_csv("b.csv", index=False)
    evaluate = f"evaluate b.csv --task clinic --target cases --experts linear {flags}"
    for line in ("learn b.csv --model m --order-by dose", evaluate, f"{evaluate} --seeds 1"):
        message = command(line, 1).err
        assert f"b.csv, line 142, column '{column}'" in message
        assert words in message
    assert Path("m").read_bytes() == before


def test_weights_are_remembered_and_are_no_feature(command):
    table = clinics()
    table.to_csv("a.csv", index=False)
    command(f"learn a.csv {NEW} --family gaussian --weight people")
    x = table[["clinic", "dose"]]
    x.to_csv("next.csv", index=False)
    model = LifelongRegressor("clinic", family="gaussian", experts="linear", random_state=0)
    model.fit(x, table["cases"], sample_weight=table["people"])
    assert_allclose(read(command("predict next.csv --model m"))["prediction"], model.predict(x))
    clinics(seed=1).drop(columns="people").to_csv("b.csv", index=False)
    assert "'people'" in command("learn b.csv --model m", 1).err


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--exposure people --weight people", "--exposure and --weight name the same column"),
        ("--group clinic", "--task and --group name the same column"),
        ("--exposure people --ignore people", "--exposure and --ignore name the same column"),
        ("--family count --kind classification", "for a target of numbers"),
        ("--exposure people --category people", "--exposure 'people' must hold numbers"),
        ("--season 12", "--season needs --time"),
        ("--weight nobody", "no column 'nobody'"),
    ],
)
def test_flags_that_cannot_be_met_are_named(command, flags, words):
    clinics().to_csv("a.csv", index=False)
    assert words in command(f"learn a.csv {NEW} {flags}", 1).err


@pytest.mark.parametrize("levels", ["10,90", "median", "0.5,"])
def test_quantiles_are_probabilities(command, levels):
    assert "--quantiles" in command(f"predict a.csv --model m --quantiles {levels}", 1).err


def test_groups_are_learned_shown_and_reported(command):
    rng = np.random.default_rng(0)
    task = np.arange(60).repeat(6)
    table = pd.DataFrame({"clinic": task, "town": task // 5, "nurse": rng.integers(8, size=360)})
    towns, nurses = 6 * rng.normal(size=12), np.append(np.zeros(7), 4)
    table["cases"] = rng.normal(size=360) + rng.normal(size=60)[task]
    table["cases"] += towns[table["town"]] + nurses[table["nurse"]]
    table.to_csv("a.csv", index=False)
    assert "nurse   group" in command(f"learn a.csv {NEW} --group town,nurse --report r.html").out
    found = json.loads(command("inspect m --json").out)
    sources = {source["source"]: source for source in found["variances"]}
    assert sources["clinic"]["nested_in"] == "town"
    assert sources["town"]["variance"] == pytest.approx(towns.var(ddof=1), rel=0.3)
    assert found["extreme_effects"]["nurse"][0]["level"] == "7"
    assert "std_error" in command("inspect m").out
    page = Path("r.html").read_text("utf-8")
    assert "Each clinic lies within one town" in page
    assert "The highest and lowest levels of nurse" in page
    Path("new.csv").write_text(f"clinic,town,nurse\n99,{towns.argmax()},0\n")
    start = read(command("predict new.csv --model m"))["prediction"][0]
    assert start == pytest.approx(towns.max(), abs=1.5)
    assert "--group differs" in command("learn a.csv --model m --group town", 1).err

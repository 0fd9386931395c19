"""Each `learn` says how the table was predicted, and `predict` says what looks wrong."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from headstart import load
from tests.cli.weeks import START, teach, week

FAULTS = {
    ("unit",): lambda t: t.assign(sales=100 * t.sales),
    ("swap", "idle", "promo"): lambda t: t.rename(columns={"promo": "idle", "idle": "promo"}),
    ("unit", "price"): lambda t: t.assign(price=100 * t.price),
}


@pytest.mark.parametrize("flags", ["--ignore day", "--time day --experts linear"])
def test_a_bad_week_is_refused_and_changes_nothing(command, flags):
    teach(command, flags)
    before = Path("m").read_bytes()
    for cause, fault in FAULTS.items():
        printed = command(f"learn {week(4, change=fault)} --model m --json", 1)
        assert all(word in printed.err for word in ["week4.csv", "--no-strict", *cause[1:]])
        result = json.loads(printed.out)
        assert [(x["kind"], *x["columns"]) for x in result["check"]["faults"]] == [cause]
        assert (result["refused"], result["n_learned"], result["n_rows"]) == (True, 0, 320)
        assert Path("m").read_bytes() == before
    printed = command(f"learn {week(4)} --model m --strict --report r.html")
    assert "Note" not in printed.err
    assert "is not far off" in Path("r.html").read_text()


def test_without_strict_a_bad_week_is_learned_shown_and_can_be_undone(command):
    teach(command, "--ignore day --experts linear")
    bad = week(4, change=FAULTS["unit",])
    command(f"learn {bad} --model m --report refused.html", 1)
    assert "is far off" in Path("refused.html").read_text()
    assert bad in command(f"learn {bad} --model m --no-strict").err
    assert command("inspect m").out.splitlines()[-1].split()[::6] == ["week4.csv", "off"]
    assert load("m").strict
    command("undo --model m")
    tables = json.loads(command("inspect m --json").out)["tables"]
    assert [table["name"] for table in tables] == [f"week{k}.csv" for k in range(4)]


def slip(table):
    table.loc[5, "sales"] *= 1000
    return table


def test_the_figures_are_those_of_the_model_before_the_whole_table(command, monkeypatch):
    teach(command, "--ignore day --experts linear")
    monkeypatch.setattr("headstart.tables.readers.grid._CHUNK_ROWS", 30)
    table = pd.read_csv(week(4, change=slip))
    errors = table.sales - load("m").predict(table)
    result = json.loads(command("learn week4.csv --model m --json").out)
    check = result["check"]
    assert [check["error"], check["bias"]] == pytest.approx(
        [np.mean(errors**2) ** 0.5, errors.mean()]
    )
    assert (check["surprising_rows"][0]["place"], check["is_far_off"]) == ("line 7", False)
    assert check["surprising_tasks"][0]["task"] == "shop-00005"
    assert ["line 7" in note for note in result["notes"]] == [True]


def test_a_batch_is_checked_as_one_table(command):
    teach(command, "--ignore day --experts linear")
    week(4, "part1.csv"), week(5, "part2.csv", slip)
    result = json.loads(command("learn part*.csv --model m --json").out)
    row = result["check"]["surprising_rows"][0]
    assert (row["row"], row["place"]) == (7, "line 7 of part2.csv")
    assert load("m").history_[-1]["name"] == "part1.csv and 1 more"
    command("undo --model m")
    for k in (1, 2):
        week(3 + k, f"part{k}.csv", FAULTS["unit", "price"])
    assert "'price'" in command("learn part*.csv --model m", 1).err
    assert load("m").n_rows_ == 320


def test_classes_are_checked_by_log_loss(command):
    def classes(names):
        return lambda t: t.assign(sales=np.where(t.sales > 38, *names))

    teach(command, "--ignore day --experts linear", change=classes(["high", "low"]))
    printed = command(
        f"learn {week(4, change=classes(['low', 'high']))} --model m --report r.html", 1
    )
    assert "log loss" in printed.out
    assert "is far off" in Path("r.html").read_text()


@pytest.mark.parametrize(
    "change",
    [{"shelf": "Top"}, {"shelf": "floor"}, {"promo": np.nan}, {"price": np.linspace(100, 500, 80)}],
)
def test_predict_names_a_shifted_column_and_counts_its_rows(command, monkeypatch, change):
    command(f"learn {week(0)} {START} --ignore day --experts linear")
    monkeypatch.setattr("headstart.tables.readers.grid._CHUNK_ROWS", 30)
    assert not command(f"predict {week(1)} --model m").err
    [line] = command(
        f"predict {week(1, change=lambda t: t.assign(**change))} --model m"
    ).err.splitlines()
    assert all(word in line for word in ["80 of 80", *change])


def test_forecast_names_a_future_column_in_another_unit(command):
    teach(command, "--time day --experts linear")
    future = week(4, change=FAULTS["unit", "price"])
    printed = command(f"forecast --model m --horizon 2 --future {future} --json")
    assert "'price'" in json.loads(printed.out)["notes"][0]
    assert not command(f"forecast --model m --horizon 2 --future {week(4)}").err


def test_a_task_that_is_spelled_another_way_gets_a_note_once(command):
    def named(name):
        return lambda t: t.replace({"shop-00001": name})

    teach(command, "--ignore day --experts linear", n_weeks=2, change=named("Mary's"))
    curly = named("Mary\u2019s")
    assert "Mary" in command(f"learn {week(2, change=curly)} --model m").err
    assert not command(f"learn {week(3, change=curly)} --model m").err


def test_a_first_table_gets_the_note_on_a_slip(command):
    printed = command(f"learn {week(0, change=slip)} {START} --ignore day --experts linear")
    assert "line 7" in printed.err

"""`learn --time` and `forecast`, as a user runs them."""

import io
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from headstart import load
from headstart.tables.readers import grid
from tests.predict.forecasting.panels import fitted, shops

NEW = "--task shop --target y --time t --model m"
MONTHS = "Jan Feb Mar Apr May Jun Jul Aug Sep Oct Nov Dec".split()  # noqa: SIM905


def read(printed):
    return pd.read_csv(io.StringIO(printed.out))


def trend(times):
    """Four shops that rise by 2 a period, to 138 in the last."""
    n = len(times)
    noise = np.random.default_rng(0).normal(0, 0.1, 4 * n)
    y = np.tile(140 - 2 * np.arange(n, 0, -1), 4) + noise
    return pd.DataFrame({"shop": np.repeat(list("abcd"), n), "t": list(times) * 4, "y": y.round(2)})


def days(form, step="D", start="2024-01-01", zone=None):
    return pd.date_range(start, periods=20, freq=step, tz=zone).strftime(form)


@pytest.mark.parametrize(
    ("times", "following"),
    [
        ([f"{2015 + k // 4} Q{k % 4 + 1}" for k in range(20)], "2020-01-01"),
        ([f"{2015 + k // 4}q{k % 4 + 1}" for k in range(20)], "2020-01-01"),
        ([f"{2015 + k // 12} {MONTHS[k % 12]}" for k in range(20)], "2016-09-01"),
        ([f"{2015 + k // 12}m{k % 12 + 1}" for k in range(20)], "2016-09-01"),
        (days("%d/%m/%Y"), "2024-01-21"),
        (days("%Y%m", "MS"), "202509"),
        (days("%Y-%m-%d %H:%M", "h"), "2024-01-01 20:00:00"),
        (days("%Y-%m-%dT%H:%M%z", "h", "2024-03-30 12:00", "CET"), "2024-03-31 09:00:00+02:00"),
        ([f"week {k}" for k in range(1, 21)], "21"),
        ([f"V{k}" for k in range(1, 21)], "21"),
        ([f"{k:02}:30" for k in range(20)], "20:30:00"),
        ([f"{k}:00:00" for k in range(20)], "20:00:00"),
    ],
    ids=lambda value: value if isinstance(value, str) else value[0],
)
def test_times_as_people_write_them_continue_their_trend(command, times, following):
    trend(times).sample(frac=1, random_state=0).to_csv("a.csv", index=False)
    command(f"learn a.csv {NEW}")
    found = read(command("forecast --model m --horizon 1"))
    assert list(found) == ["task", "time", "prediction", "low", "high"]
    assert found["time"].astype(str).tolist() == [following] * 4
    assert_allclose(found["prediction"], 140, atol=0.5)
    found.rename(columns={"task": "shop", "time": "t"})[["shop", "t"]].to_csv("b.csv", index=False)
    assert_allclose(read(command("predict b.csv --model m"))["prediction"], found["prediction"])


def test_overlapping_files_count_each_day_once_and_correct_a_changed_value(command):
    table = shops(6, 30)
    table[table["t"] < 20].to_csv("a.csv", index=False)
    later = table[table["t"] >= 10].copy()
    later.loc[later.index[0], "y"] += 3
    later.to_csv("b.csv", index=False)
    command(f"learn a.csv {NEW}")
    printed = command("learn b.csv --model m")
    assert "59 rows" in printed.out
    assert "180 rows" in printed.out
    counts = load("m").time_summary()["last_call"]
    assert (counts["new"], counts["repeated"], counts["corrected"]) == (60, 59, 1)


def test_rows_of_one_time_are_not_taken_for_corrections_in_a_large_file(command, monkeypatch):
    monkeypatch.setattr(grid, "_CHUNK_ROWS", 7)
    pd.concat([shops(2, 6, seed=seed) for seed in range(5)]).to_csv("a.csv", index=False)
    command(f"learn a.csv {NEW} --experts linear")
    assert load("m").time_summary()["all_calls"]["new"] == 60


def test_an_export_that_grows_needs_no_flag(command):
    table = shops(6, 30).sort_values("t", kind="stable")
    table[:120].to_csv("a.csv", index=False)
    command(f"learn a.csv {NEW}")
    table.to_csv("a.csv", index=False)
    result = json.loads(command("learn a.csv --model m --json").out)
    assert (result["n_skipped"], result["n_learned"], result["n_rows"]) == (120, 60, 180)


def test_a_step_in_level_is_followed_within_four_rows(command):
    table = shops(20, 44, season=0, wander=0.1)
    is_raised = (table["shop"] == "s3") & (table["t"] >= 40)
    table["y"] += 5 * is_raised
    table[table["t"] < 40].to_csv("a.csv", index=False)
    table[table["t"] >= 40].to_csv("b.csv", index=False)
    command(f"learn a.csv {NEW}")
    command("learn b.csv --model m")
    found = read(command("forecast --model m --horizon 1")).set_index("task")["prediction"]
    assert found["s3"] == pytest.approx(table["y"][is_raised].mean(), abs=1.5)


@pytest.mark.filterwarnings("default:the future table has no rows")
def test_future_features_are_asked_for_and_used(command):
    table = shops(8, 39, price=True).assign(town=lambda rows: rows["shop"].str[-1] < "4")
    past, future = table[table["t"] < 36], table[table["t"] >= 36][["shop", "t", "price"]]
    past.to_csv("a.csv", index=False)
    future.to_excel("future.xlsx", index=False, engine="xlsxwriter")
    future[1:].to_csv("short.csv", index=False)
    future[["shop", "t"]].to_csv("bare.csv", index=False)
    shown = command(f"learn a.csv {NEW} --season 12").out
    assert all(found in shown for found in ["12 steps", "'price'"])
    line = "forecast --model m --horizon 3"
    assert "--future" in command(line, 1).err
    assert "'s0'" in command(f"{line} --future short.csv", 1).err
    assert "no column 'price'" in command(f"{line} --future bare.csv", 1).err
    future.replace({"s1": "S1", future["price"].iloc[0]: np.nan}).to_csv("odd.csv", index=False)
    notes = command(f"{line} --future odd.csv").err
    assert "'price'" in notes
    assert "'S1'" in notes
    command(f"{line} --future future.xlsx --level 0.5 --out next.csv")
    found, expected = pd.read_csv("next.csv"), load("m").forecast(3, future, level=0.5)
    assert_allclose(found["high"], expected["high"])
    assert np.sqrt(np.mean((found["prediction"] - table["y"][future.index].to_numpy()) ** 2)) < 2


def test_a_model_from_python_forecasts_and_continues(command):
    table = shops(6, 26).assign(
        t=lambda rows: pd.Timestamp("2024") + rows["t"] * pd.Timedelta("7D")
    )
    model = fitted(table[table["t"] < "2024-06-01"])
    model.save("m")
    found = json.loads(command("forecast --model m --horizon 2 --json").out)["forecasts"]
    assert_allclose([row["prediction"] for row in found], model.forecast(2)["prediction"])
    table[table["t"] >= "2024-06-01"].to_csv("b.csv", index=False)
    assert "156 rows" in command("learn b.csv --model m --target y").out


def test_one_series_needs_no_task(command):
    trend(range(20))[:20].drop(columns="shop").to_csv("a.csv", index=False)
    command("learn a.csv --target y --time t --model m")
    assert_allclose(read(command("forecast --model m --horizon 2"))["prediction"], [140, 142], 0.01)


def test_classes_are_forecast_as_probabilities(command):
    table = shops(6, 24)
    table.assign(y=np.where(table["y"] > 50, "busy", "calm")).to_csv("a.csv", index=False)
    command(f"learn a.csv {NEW}")
    found = read(command("forecast --model m --horizon 2"))
    assert_allclose(found["probability_busy"] + found["probability_calm"], np.ones(12))


@pytest.mark.parametrize(
    ("cell", "words"),
    [("", "line 7, column 't': --time needs a value"), ("soon", "line 7, column 't': 'soon'")],
)
def test_a_cell_that_is_no_time_is_named(command, cell, words):
    table = trend(days("%Y-%m-%d"))
    table.loc[5, "t"] = cell
    table.to_csv("a.csv", index=False)
    assert words in command(f"learn a.csv {NEW}", 1).err


def test_dates_that_could_be_either_way_round_take_the_flag(command):
    trend(days("%d/%m/%Y", "MS")).to_csv("a.csv", index=False)
    assert "--dates day-first" in command(f"learn a.csv {NEW}", 1).err
    assert "1 month" in command(f"learn a.csv {NEW} --dates day-first").out


@pytest.mark.parametrize(
    ("name", "times", "is_noted"),
    [
        ("t", days("%Y-%m-%d"), True),
        ("weekNumber", range(20), True),
        ("dose", range(20), False),
        ("day", [1, 2] * 10, False),
    ],
)
def test_an_unnamed_time_column_gets_a_note(command, name, times, is_noted):
    trend(times).rename(columns={"t": name}).to_csv("a.csv", index=False)
    printed = command("learn a.csv --task shop --target y --experts linear --model m")
    assert ("name it with --time" in printed.err) == is_noted
    assert "--time" in command("forecast --model m --horizon 1", 1).err


def test_evaluate_sets_forecasts_beside_the_last_value_and_season(command):
    shops(10, 36).replace("s1", "<s1>").to_csv("a.csv", index=False)
    line = "evaluate a.csv --task shop --target y --time t"
    found = json.loads(command(f"{line} --season 12 --horizon 2 --json --report r.html").out)
    assert found["beats"] == {"last_value": True, "last_season": True}
    assert list(found["old"]["by_horizon"]) == list(found["new"]["by_horizon"]) == ["1", "2"]
    page = Path("r.html").read_text("utf-8")
    for words in (found["answer"], "The shared season of 12 steps", "A typical new task"):
        assert words in page
    assert "<s1>" not in page
    assert "drop one" in command(f"{line} --seeds 2", 1).err
    assert "--time" in command(f"{line} --method ella", 1).err


def test_learn_reports_a_backtest_of_a_new_model_only(command):
    shops(3, 12).to_csv("a.csv", index=False)
    command(f"learn a.csv {NEW} --report r.html")
    assert "the last value" in Path("r.html").read_text("utf-8")
    assert "nothing to report" in command("learn a.csv --model m --report r.html").err

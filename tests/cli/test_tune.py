"""`headstart tune` on files as historians export them."""

import json
from dataclasses import replace
from datetime import datetime, timedelta
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose

import headstart.control
from headstart.errors import InputError
from headstart.workflows.fleets.tuning_plant import sticking
from tests.control.pid.loops import KINDS, advised, by_hand, logged, operated, true_sensitivity

FLAGS = "--loop tag --time time --measurement PV --output OP --setpoint SP"
ONE = FLAGS.removeprefix("--loop tag ")
N, SECONDS, START = 360, 10, datetime(2025, 3, 14, 23, 30)
PLANT = {"TIC-1": "first order", "TIC-2": "negative gain"}
GAINS = ("kp", "ki", "kd")


@cache
def log_of(tag, seed=0):
    return logged(*KINDS[PLANT[tag]], seed, n=N, steps=(1, 0), load=0)


def table(tag="TIC-1", seed=0, start=START):
    log = log_of(tag, seed)
    signals = {"SP": 80 + log.setpoint, "PV": 80 + log.measurement, "OP": 40 + log.output}
    times = [start + timedelta(seconds=SECONDS * t) for t in log.time]
    return pl.DataFrame({"tag": tag, "time": times, **signals}).with_columns(
        pl.col("SP", "PV", "OP").round(5)
    )


@cache
def expected(tag="TIC-1"):
    return advised(log_of(tag)).after.settings.rescaled(SECONDS).law()[:3]


@pytest.fixture
def tune(command):
    """Tune from a table, and return each loop's row and the messages."""

    def run(frame, flags=FLAGS, code=0, **writing):
        frame.write_csv("log.csv", **writing)
        printed = command(f"tune log.csv {flags} --json", code)
        rows = {} if code else {row["loop"]: row for row in json.loads(printed.out)["loops"]}
        return rows, printed.err

    return run


def assert_as_clean(row, tag="TIC-1", rtol=0.03):
    kp, ki, kd = expected(tag)
    assert_allclose([row["kp"], row["ki"]], [kp, ki], rtol=rtol)
    assert row["kd"] == pytest.approx(kd, rel=0.15)  # The cost hardly changes with it.


def stamped(frame, form):
    return frame.with_columns(pl.col("time").dt.strftime(form))


def with_cells(frame, column, text, where):
    cells = pl.when(where).then(pl.lit(text, pl.String)).otherwise(pl.col(column).cast(pl.String))
    return frame.with_columns(cells.alias(column))


ROW = pl.int_range(pl.len())


def test_a_long_table_gives_settings_predictions_a_file_and_a_report(command):
    pl.concat(map(table, PLANT)).sort("time").write_csv("log.csv")
    printed = command(f"tune log.csv {FLAGS} --out gains.csv --report r.html")
    assert all(tag in printed.out for tag in PLANT)
    for row in pl.read_csv("gains.csv").iter_rows(named=True):
        assert_as_clean(row, row["loop"])
        present = KINDS[PLANT[row["loop"]]][1]
        found = [row["kp_before"], row["ki_before"] * SECONDS]
        assert_allclose(found, [present.kp, present.ki], rtol=0.01)
        standard = [row["kp"], row["kp"] / row["ki"], row["kd"] / row["kp"]]
        assert_allclose([row["Kp"], row["Ti"], row["Td"]], standard, rtol=1e-4)
        assert row["error_after"] < 0.5 * row["error_before"]
        assert row["max_sensitivity"] <= row["worst_sensitivity"] <= 2.01
    html = Path("r.html").read_text("utf-8")
    assert html.count("<svg") == 2 * len(PLANT)


def test_a_wide_table_has_a_loop_for_each_measurement(tune):
    one, other = (table(tag).drop("tag") for tag in PLANT)
    flags = f"{ONE} --measurement PV_2 --output OP_2 --setpoint SP_2"
    rows, _ = tune(one.join(other, on="time", suffix="_2"), flags)
    assert_as_clean(rows["PV"])
    assert_as_clean(rows["PV_2"], "TIC-2")


def each_tag_on_its_own_row(frame):
    return pl.concat(
        [frame.select("tag", "time", name) for name in ("SP", "PV", "OP")], how="diagonal"
    ).sort("time")


SAME = {
    "day first": lambda f: stamped(f, "%d/%m/%Y %H:%M:%S"),
    "twelve hours": lambda f: stamped(f, "%-m/%-d/%Y %-I:%M:%S %p"),
    "named month": lambda f: stamped(f, "%d-%b-%y %H:%M:%S"),
    "zone": lambda f: stamped(f, "%Y-%m-%dT%H:%M:%S%.3f+05:30"),
    "clock past midnight": lambda f: stamped(f, "%H:%M:%S"),
    "seconds since 1970": lambda f: f.with_columns(pl.col("time").dt.epoch("s")),
    "newest first": lambda f: f.reverse(),
    "shuffled": lambda f: f.sample(fraction=1, shuffle=True, seed=0),
    "overlapping exports": lambda f: pl.concat([f[:250], f[150:]]),
    "a row for each tag": each_tag_on_its_own_row,
    "set point only when it changes": lambda f: with_cells(f, "SP", None, pl.col("SP").diff() == 0),
    "units in cells": lambda f: f.with_columns(pl.format("{} °C", "PV"), pl.format("{}%", "OP")),
    "a row of units": lambda f: pl.concat(
        [pl.DataFrame([[None, None, "°C", "°C", "%"]], f.columns, orient="row"), f.cast(pl.String)],
        how="vertical_relaxed",
    ),
}


@pytest.mark.parametrize("form", SAME)
def test_the_form_of_an_export_does_not_change_the_settings(tune, form):
    assert_as_clean(tune(SAME[form](table()))[0]["TIC-1"])


def test_the_hour_that_repeats_in_autumn_is_not_taken_for_another_loop(tune):
    hours = [table(seed=seed, start=datetime(2025, 10, 26, 2)) for seed in range(2)]
    assert_as_clean(tune(pl.concat(hours), ONE)[0]["PV"], rtol=0.1)


def test_a_spreadsheets_day_numbers_get_a_note(tune):
    rows, messages = tune(table().with_columns(time=45_730 + ROW * SECONDS / 86_400))
    assert "'time'" in messages
    assert rows["TIC-1"]["ki"] == pytest.approx(86_400 * expected()[1], rel=0.03)


def test_decimal_commas_are_read(tune):
    assert_as_clean(tune(table(), separator=";", decimal_comma=True)[0]["TIC-1"])


@pytest.mark.parametrize("column", ["PV", "OP", "time"])
@pytest.mark.parametrize("text", ["I/O Timeout", "-9999"])
def test_a_few_failed_readings_are_left_out_with_a_note(tune, column, text):
    rows, messages = tune(with_cells(table(), column, text, ROW.is_in([100, 101, 300])))
    assert_as_clean(rows["TIC-1"], rtol=0.1)
    assert all(part in messages for part in ("'TIC-1'", f"'{column}'", " 3 "))


BAD = {
    "text": ("PV", lambda f: with_cells(f, "PV", "Bad Input", ROW > 50)),
    "empty": ("OP", lambda f: with_cells(f, "OP", None, ROW >= 0)),
    "infinite": ("PV", lambda f: with_cells(f, "PV", "inf", ROW >= 0)),
    "no times": ("time", lambda f: with_cells(f, "time", "unknown", ROW >= 0)),
    "one time": ("time", lambda f: f.with_columns(pl.col("time").first())),
    "no seconds": ("time", lambda f: f.with_columns(pl.col("time").dt.truncate("1m"))),
    "one row": ("PV", lambda f: f[:1]),
}


@pytest.mark.parametrize("fault", BAD)
def test_a_bad_log_gets_one_line_and_the_other_loop_is_tuned(tune, fault):
    column, spoil = BAD[fault]
    rows, messages = tune(pl.concat(f.cast(pl.String) for f in (spoil(table("TIC-2")), table())))
    [line] = messages.splitlines()
    assert all(part in line for part in ("'TIC-2'", f"'{column}'"))
    assert [rows["TIC-2"][key] for key in ("verdict", *GAINS)] == ["bad log", None, None, None]
    assert_as_clean(rows["TIC-1"])


def test_a_log_that_says_too_little_gets_the_step_test(command):
    table()[:38].write_csv("log.csv")
    command(f"tune log.csv {FLAGS} --out gains.csv --report r.html")
    assert pl.read_csv("gains.csv").select("verdict", *GAINS).row(0) == ("test", None, None, None)


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (ONE, "--loop"),
        (FLAGS.replace("PV", "pvv"), "'pvv'"),
        (FLAGS.replace("OP", "PV"), "'PV'"),
        (f"{FLAGS} --output SP", "--output"),
        (f"{FLAGS} --max-sensitivity 0.9", "--max-sensitivity"),
        (f"{FLAGS} --limits 100 0", "--limits"),
        (f"{FLAGS} --span 5 5", "--span"),
        (f"{FLAGS} --tag tag", "--value"),
        (f"{ONE} --tag tag --value PV", "'PV'"),
        (f"{FLAGS} --from 12", "--from"),
        (f"{FLAGS} --to 2020-01-01", "--to"),
        (f"{FLAGS} --out log.csv", "log.csv"),
    ],
)
def test_wrong_flags_are_refused_in_one_line(tune, flags, words):
    _, messages = tune(pl.concat(map(table, PLANT)), flags, code=1)
    assert words in messages
    assert len(messages.splitlines()) == 1


def test_the_flags_reach_the_design(tune):
    row = tune(table(), f"{FLAGS} --pi --max-sensitivity 1.3 --filter 5")[0]["TIC-1"]
    assert (row["kd"], row["filter"]) == (0, 5)
    assert 1.2 < row["max_sensitivity"] < 1.305


def test_a_model_file_keeps_what_each_log_showed(tune, command):
    flags, later = f"{FLAGS} --model m", START + timedelta(weeks=1)
    first = tune(table(), flags)[0]["TIC-1"]
    assert tune(table(), flags)[0]["TIC-1"] == first
    second, _ = tune(pl.concat([table(seed=1, start=later), table("TIC-2")]), flags)
    assert second["TIC-1"]["doubt"] < 0.85 * first["doubt"]
    held = json.loads(command("inspect m --json").out)
    assert {name: loop["rows"] for name, loop in held["loops"].items()} == {
        "TIC-1": 2 * N,
        "TIC-2": N,
    }
    assert "TIC-2" in command("inspect m").out

    before = Path("m").read_bytes()
    tune(table().with_columns(time=ROW), flags, code=1)
    assert "'TIC-3'" in command("forget TIC-2 TIC-3 --model m", 1).err
    assert Path("m").read_bytes() == before
    command("forget TIC-2 --model m")
    assert list(json.loads(command("inspect m --json").out)["loops"]) == ["TIC-1"]


def test_a_loops_name_stays_text(command):
    name = "=<script>$x^$[red]\x1b[2J"
    table().with_columns(tag=pl.lit(name)).write_csv("log.csv")
    printed = command(f"tune log.csv {FLAGS} --out gains.csv --report r.html")
    assert "[red]" in printed.out
    assert "\x1b" not in printed.out
    assert "<script>" not in Path("r.html").read_text("utf-8")
    assert not pl.read_csv("gains.csv")["loop"][0].startswith("=")


LOOP, PRESENT = KINDS["first order"]


def framed(log, tag="TIC-1"):
    signals = {"SP": log.setpoint, "PV": log.measurement, "OP": log.output}
    return pl.DataFrame({"tag": tag, "time": log.time, **signals}).fill_nan(None)


def assert_sound(row, loop=LOOP):
    settings = replace(PRESENT, **{key: row[key] for key in (*GAINS, "filter")})
    assert 1.3 < true_sensitivity(loop, settings) < 1.8
    assert not row["diagnosis"]


def test_sick_loops_come_first_with_their_evidence_and_pictures(command):
    worn = operated(replace(LOOP, valve=sticking(0.2)), PRESENT, (0,), n=1200, load=0.1)
    frames = (
        framed(log_of("TIC-1")),
        framed(worn, "FIC-9"),
        framed(worn, "PIC-5").with_columns(PV=1.0),
    )
    pl.concat(frames).write_csv("log.csv")
    printed = command(f"tune log.csv {FLAGS} --out gains.csv --report r.html").out
    rows = pl.read_csv("gains.csv")
    assert rows["diagnosis"].fill_null("").to_list() == ["", "stiction", "sensor"]
    assert rows["kp"].is_null().to_list() == [False, True, True]
    html = Path("r.html").read_text("utf-8")
    for page in printed, html:
        assert page.index("PIC-5") < page.index("FIC-9") < page.index("TIC-1")
        assert all(rows[column][1][1:] in page for column in ("evidence", "remedy"))
    assert html.count("<svg") == 2 + 3 + 2


@pytest.mark.parametrize("order", ["time", "signal"])
@pytest.mark.parametrize("has_loops", [True, False])
def test_a_row_for_each_tag_and_time_is_read(tune, order, has_loops):
    long = pl.concat(map(table, PLANT)).unpivot(index=["tag", "time"], variable_name="signal")
    flags = FLAGS
    if not has_loops:
        long = long.with_columns(signal=pl.format("{}.{}", "tag", "signal")).drop("tag")
        flags = "--time time " + " ".join(
            f"--measurement {tag}.PV --output {tag}.OP --setpoint {tag}.SP" for tag in PLANT
        )
    rows, _ = tune(long.sort(order, maintain_order=True), f"{flags} --tag signal --value value")
    for tag, row in zip(PLANT, rows.values(), strict=True):
        assert_as_clean(row, tag)


STEPS = np.repeat([0.0, 1, 0], [250, 150, 150])


def test_an_output_may_be_on_or_off(tune):
    frame = framed(by_hand(LOOP, STEPS)).with_columns(OP=pl.Series(np.where(STEPS, "ON", "off")))
    assert_sound(tune(frame)[0]["TIC-1"])


@pytest.mark.parametrize("names", ["OP", "PV", "PV OP"])
def test_any_column_may_be_logged_only_when_it_changes(tune, names):
    frame = framed(by_hand(LOOP, STEPS, noise=0.001)).with_columns(pl.col("PV").round(2))
    for name in names.split():
        frame = with_cells(frame, name, None, pl.col(name).diff() == 0)
    assert_sound(
        tune(frame.filter(pl.any_horizontal(pl.col("PV", "OP").is_not_null())))[0]["TIC-1"]
    )


def test_a_step_test_may_begin_with_two_rows_at_time_0(tune):
    log = by_hand(LOOP, np.repeat([0.0, 1], [1, 200]))
    assert_sound(tune(framed(replace(log, time=np.maximum(log.time - 1, 0))))[0]["TIC-1"])


@pytest.mark.parametrize("words", [("MAN", "Cascade"), ("0", "1")])
def test_the_set_point_counts_only_in_automatic(tune, words):
    manual = np.where(np.arange(600) < 300, np.repeat([0.0, 0.5, 0, 0], 150), np.nan)
    log = operated(LOOP, PRESENT, (9, 9, 1, 1), manual=manual)
    frame = framed(log).with_columns(mode=pl.Series(np.where(np.isnan(manual), *words[::-1])))
    row = tune(frame, f"{FLAGS} --mode mode")[0]["TIC-1"]
    assert_sound(row)
    assert row["kp_before"] == pytest.approx(PRESENT.kp, rel=0.01)


def test_a_time_window_leaves_out_a_fault(tune):
    good = table(start=START + timedelta(hours=2))
    frame = pl.concat(
        [table(start=START + timedelta(hours=h)).with_columns(PV=0.0) for h in (0, 4)]
    )
    zoned = stamped(pl.concat([frame, good]).sort("time"), "%Y-%m-%dT%H:%M:%S+02:00")
    rows, _ = tune(zoned, f"{FLAGS} --from 2025-03-15T01:00 --to 2025-03-15T03:00")
    assert_as_clean(rows["TIC-1"])


def test_the_flags_for_loads_goals_and_spans_reach_the_tuner(tune):
    load = np.repeat([0, 1, -0.5, 0.8, 0, -1, 0.4, 0], 75)
    frame = framed(operated(LOOP, PRESENT, load=load, feedforward=-0.8 * load))
    frame = frame.with_columns(FF=pl.Series(-0.8 * load), feed=pl.Series(load))
    flags = f"{FLAGS} --feedforward FF --disturbance feed --goal load --span -100 300"
    row = tune(frame, flags)[0]["TIC-1"]
    assert_sound(row)
    assert row["Kp_span"] == pytest.approx(4 * row["kp"], rel=1e-4)
    assert row["ki"] > 1.2 * SECONDS * expected()[1]
    warm_up = framed(by_hand(LOOP, np.ones(200))).with_columns(OP=1.0)
    assert_sound(tune(warm_up, f"{FLAGS} --open-loop")[0]["TIC-1"])


COLUMNS = {"loop": "tag", "time": "time", "measurement": "PV", "output": "OP", "setpoint": "SP"}


@pytest.mark.parametrize("library", [pl, pd])
def test_a_frame_gives_what_its_file_gives(tune, library):
    frame = pl.concat([table(), table("TIC-2").with_columns(OP=None)], how="vertical_relaxed")
    found = headstart.control.tune(library.DataFrame(frame.to_dict(as_series=False)), **COLUMNS)
    rows = list(tune(frame)[0].values())
    assert isinstance(found, library.DataFrame)
    assert list(found.columns) == list(rows[0])
    assert list(found["verdict"]) == [row["verdict"] for row in rows] == ["retune", "bad log"]
    assert found["kp"][0] == pytest.approx(rows[0]["kp"], rel=1e-3)


def test_python_names_its_own_arguments_in_errors():
    with pytest.raises(InputError) as caught:
        headstart.control.tune(table(), **COLUMNS, goal="speed")
    assert list(caught.value.settings) == ["goal"]

"""Files that overlap, correct or repeat earlier ones, and the counts that `learn` reports."""

import json
import shutil
from pathlib import Path

import pandas as pd
import pytest

from headstart import load, updating
from tests.cli.weeks import START, teach, week
from tests.storage.released import STORED

PLAIN, TIMED = "--ignore day --experts linear", "--time day --experts linear"
GONE = "shop-00007"


def export(*weeks, name="export.csv", change=lambda table: table):
    table = pd.concat(pd.read_csv(week(k, "one.tmp")) for k in weeks)
    change(table).to_csv(name, index=False)
    return name


def counts(command, line):
    result = json.loads(command(f"learn {line} --model m --json").out)
    return [result[f"n_{key}"] for key in ("learned", "corrected", "skipped", "left_out", "rows")]


def test_a_rolling_export_counts_once_in_chunks_and_after_python(command, monkeypatch):
    teach(command, PLAIN, n_weeks=1)
    with updating("m") as model:
        table = pd.read_csv(week(1))
        model.partial_fit(table.drop(columns=["sales", "day"]), table.sales)
    monkeypatch.setattr("headstart.tables.readers.grid._CHUNK_ROWS", 30)
    assert "--repeats skip" in command(f"learn {export(1, 2)} --model m", 1).err
    assert counts(command, "export.csv --repeats skip") == [80, 0, 80, 0, 240]
    assert counts(command, "export.csv --repeats skip") == [0, 0, 160, 0, 240]
    assert counts(command, "export.csv --repeats learn") == [160, 0, 0, 0, 400]


@pytest.mark.parametrize("flags", [PLAIN, TIMED])
def test_files_of_one_batch_that_overlap_count_once(command, flags):
    export(0, 1, name="part1.csv"), export(1, 2, name="part2.csv")
    assert "part2.csv" in command(f"learn part*.csv {START} {flags}", 1).err
    command(f"learn part*.csv {START} {flags} --repeats skip")
    assert load("m").n_rows_ == 240


def test_a_batch_that_workers_add_up_is_known_later(command):
    week(0, "part1.csv"), week(1, "part2.csv")
    command(f"learn part*.csv {START} {PLAIN}")
    assert counts(command, f"{export(1, 2)} --repeats skip") == [80, 0, 80, 0, 240]


def test_a_file_of_one_row_that_is_sent_twice_is_refused(command):
    teach(command, PLAIN, n_weeks=1)
    command(f"learn {week(1, change=lambda table: table[:1].round(1))} --model m")
    command("learn week1.csv --model m", 1)


def test_a_new_version_of_a_file_does_not_count_beside_the_old(command):
    teach(command, PLAIN, n_weeks=1)
    command(f"learn {week(1, change=lambda table: table[:40])} --model m")
    mended = week(1, change=lambda table: table[:40].assign(sales=table.sales + 1))
    assert "undo" in command(f"learn {mended} --model m", 1).err
    command("undo --model m")
    assert counts(command, mended) == [40, 0, 0, 0, 120]


@pytest.mark.parametrize("flags", [PLAIN, TIMED])
def test_a_grown_export_after_an_erasure_counts_everyone_else_once(command, flags):
    command(f"learn {export(0, 1)} {START} {flags}")
    command(f"forget {GONE} --model m")
    assert GONE in command(f"learn {export(0, 1, 2)} --model m", 1).err
    assert counts(command, "export.csv --repeats skip") == [78, 0, 156, 6, 234]
    assert GONE.encode() not in Path("m").read_bytes()
    export(0, 1, 2, 3, change=lambda table: table[table.shop != GONE])
    assert counts(command, "export.csv --repeats skip") == [78, 0, 234, 0, 312]


def test_another_channel_is_refused_or_kept_and_the_right_table_corrects_a_wrong_one(command):
    def store(table):
        return table.assign(channel="store")

    teach(command, TIMED, n_weeks=2, change=store)
    wrong = week(1, "wrong.csv", lambda table: store(table).assign(sales=table.sales + 5))
    assert counts(command, wrong) == counts(command, "week1.csv") == [80, 80, 0, 0, 160]
    web = week(1, "web.csv", lambda table: table.assign(channel="web", sales=table.sales / 2))
    assert "--repeats learn" in command(f"learn {web} --model m", 1).err
    assert counts(command, f"{web} --repeats learn") == [80, 0, 0, 0, 240]


def test_rows_from_before_the_window_are_never_reported_as_learned(command, monkeypatch):
    monkeypatch.setattr("headstart.predict.forecasting.model.LEAST_WINDOW", 4)
    command(f"learn {export(5, 6, 7)} {START} {TIMED} --season none")
    assert "160 rows" in command(f"learn {export(0, 1, 8)} --model m", 1).err
    assert counts(command, "export.csv --repeats skip") == [80, 0, 0, 160, 320]


def test_a_released_model_knows_the_rows_that_it_kept_and_forgets_its_fingerprints(command):
    shutil.copy(STORED / "d3ce1d6" / "learned.headstart", "m")
    [gone, *_], digests = load("m").tasks_, [x.digest for x in load("m").pipeline.fingerprints]
    command(f"forget {gone} --model m")
    assert [digest.encode() in Path("m").read_bytes() for digest in digests] == [False, False]
    table = pd.read_csv(STORED / "d3ce1d6" / "learned_second.csv", dtype=str)
    table[table.shop != gone].to_csv("again.csv", index=False)
    assert counts(command, "again.csv --repeats skip")[:3] == [0, 0, sum(table.shop != gone)]

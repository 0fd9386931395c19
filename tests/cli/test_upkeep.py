"""`forget`, `predict --explain`, `--add-column` and `--max-kept-rows`."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from headstart import load, updating
from tests.cli.weeks import START, teach, week
from tests.predict.samples import rmse
from tests.storage.released import FOLDER

GONE = "shop-00007"
LINEAR = "--ignore day --experts linear"


def kept_bytes():
    files = [path for path in Path().rglob("*") if path.is_file() and path.suffix != ".csv"]
    return b"".join(path.read_bytes() for path in files)


def with_own_labels(table):
    is_gone = table.shop == GONE
    return table.assign(
        shelf=table.shelf.mask(is_gone, "gold-shelf"),
        chain=("chain-" + table.shop.str[-1]).mask(is_gone, "chain-of-one"),
    )


@pytest.mark.parametrize(
    "flags", ["--ignore day", "--time day", "--ignore day --group chain"], ids=str
)
def test_forget_leaves_no_byte_of_a_task_in_any_file(command, flags):
    teach(command, flags, n_weeks=2, change=with_own_labels)
    own = week(2, f"{GONE}.csv", lambda t: with_own_labels(t)[t.shop == GONE])
    command(f"learn {own} --model m")
    shutil.copy("m", ".m.0a1b2c3d.unfinished")  # as a writer that was killed leaves it
    rows = pd.concat(pd.read_csv(name, dtype=str) for name in Path().glob("*.csv"))
    numbers = rows[rows.shop == GONE][["price", "promo", "idle", "sales"]].to_numpy(float).ravel()
    traces = [GONE.encode(), b"gold-shelf", b"chain-of-one", *(x.tobytes() for x in numbers)]
    assert all(trace in kept_bytes() for trace in traces)

    done = json.loads(command(f"forget {GONE} --model m --json").out)
    assert list(done.values()) == ["m", 1, 6, 39, 156]
    assert [table["name"] for table in load("m").history_] == ["week0.csv", "week1.csv"]
    content = kept_bytes()
    assert [trace for trace in traces if trace in content] == []
    command("undo --model m", 1)
    assert json.loads(command(f"learn {own} --model m --json").out)["n_learned"] == 2


def test_forget_takes_values_given_once_for_a_task_even_with_no_target_yet(command):
    lines = ["patient,arm,visit,score", "waiting-1,placebo,,"]
    for k in range(6):
        lines.append(f"patient-{k},{'drug' if k % 2 else 'placebo'},,")
        lines += [f"patient-{k},,{v * v},{k + v}.5" for v in range(3)]
    Path("study.csv").write_text("\n".join(lines))
    command("learn study.csv --task patient --target score --model m --experts linear")
    assert b"waiting-1" in kept_bytes()
    command("forget waiting-1 patient-2 --model m")
    assert b"waiting-1" not in kept_bytes()
    assert b"patient-2" not in kept_bytes()
    Path("later.csv").write_text("patient,arm,visit\npatient-1,,9\npatient-1,drug,9")
    command("predict later.csv --model m --out told.csv")
    carried, given = pd.read_csv("told.csv")["prediction"]
    assert carried == given


def test_a_mistaken_forget_changes_nothing(command):
    teach(command, LINEAR, n_weeks=2)
    before = kept_bytes()
    assert "'shop-7'" in command(f"forget {GONE} shop-7 --model m", 1).err
    command("forget --model m", 2)
    assert kept_bytes() == before
    shutil.copy(FOLDER.parent / "format1" / "published_ella.headstart", "ella")
    assert "ELLA" in command("forget 1 --model ella", 1).err


def test_forget_works_on_a_model_that_the_released_command_wrote(command):
    shutil.copy(FOLDER / "regressor_table.headstart", "m")
    first, *others = load("m").tasks_
    assert json.loads(command(f"forget {first} --model m --json").out)["n_tasks"] == len(others)
    assert f'"{first}"'.encode() not in kept_bytes()


@pytest.mark.parametrize(
    ("task", "name", "stays"),
    [
        ("ZELDA", "zelda_visits.csv", False),
        ("Zoë Fitz", "visits-zoe.csv", False),
        ("AB-12", "export_ab12.csv", False),
        ("7", "7.csv", False),
        ("7", "week-7.csv", True),
        (GONE, "shops.csv", True),
    ],
)
def test_forget_takes_a_files_name_that_tells_of_the_task(command, task, name, stays):
    command(f"learn {week(0, name, lambda t: t.replace({GONE: task}))} {START} {LINEAR}")
    load("m").forget(task).save("m")
    assert (name.encode() in kept_bytes()) == stays


def test_explain_adds_shares_that_add_up(command, monkeypatch):
    teach(command, n_weeks=2)
    monkeypatch.setattr("headstart.tables.readers.grid._CHUNK_ROWS", 30)
    printed = command(f"predict {week(2)} --model m --explain --out out.csv").out
    table = pd.read_csv("out.csv")
    shares = table.filter(like="share_").rename(columns=lambda name: name.removeprefix("share_"))
    assert list(shares) == ["base", "task", "idle", "price", "promo", "shelf"]
    assert_allclose(shares.sum(axis=1), table.prediction, rtol=0, atol=1e-9)
    found = json.loads(command("predict week2.csv --model m --explain --json").out)["importances"]
    assert found == pytest.approx(shares.drop(columns="base").abs().mean().to_dict())
    assert [line.split()[0] for line in printed.splitlines()[3:]] == list(found)


@pytest.mark.parametrize("pattern", ["week{}.csv", "week{}*.csv"], ids=["file", "batch"])
def test_a_column_is_added_by_a_flag(command, pattern):
    teach(command, LINEAR, n_weeks=2, change=lambda t: t.drop(columns=["promo", "shelf"]))
    assert "--add-column" in command(f"learn {week(2)} --model m").err
    adding = "--model m --add-column Promo --add-column shelf"
    assert "undo" in command(f"learn {pattern.format(2)} {adding}", 1).err
    command("undo --model m")
    for k in range(2, 6):
        week(k)
        assert "not used" not in command(f"learn {pattern.format(k)} {adding}").err
    assert load("m").summary()["columns"].items() >= {("Promo", "number"), ("shelf", "category")}
    command(f"predict {week(6)} --model m --out out.csv")
    table = pd.read_csv("out.csv")
    assert rmse(table.prediction, table.sales) < 1.35


def test_an_ignored_column_can_be_added_and_a_wrong_one_cannot(command):
    teach(command, f"{LINEAR} --ignore promo", n_weeks=2)
    assert "rain" in command(f"learn {week(2)} --model m --add-column rain", 1).err
    assert "sales" in command("learn week2.csv --model m --add-column sales", 1).err
    command("learn week2.csv --model m --add-column promo --report r.html")
    assert "promo" in load("m").summary()["columns"]


def test_the_commands_read_a_column_that_python_added(command):
    teach(command, LINEAR, n_weeks=2, change=lambda t: t.drop(columns="promo"))
    with updating("m") as model:
        model.add_columns("promo")
    assert "not used" not in command(f"learn {week(2)} --model m").err
    assert np.abs(load("m").explain(pd.read_csv("week2.csv"))["promo"]).mean() > 1


def test_a_ceiling_holds_until_another_is_given(command):
    teach(command, "--ignore day --max-kept-rows 1000", n_weeks=2, n_tasks=400)
    assert 0 < load("m").pipeline.model.tasks.sample.size <= 1000
    assert "--max-kept-rows" in command(f"learn {week(2)} --model m --max-kept-rows 0", 1).err
    assert (
        "time column" in command(f"learn week2.csv {START}2 --time day --max-kept-rows 5000", 1).err
    )


def test_forget_takes_a_controllers_file_and_ids_that_look_like_flags(command):
    shutil.copy(FOLDER / "control_alone.headstart", "fleet")
    n_tasks = load("fleet").summary()["n_tasks"]
    assert json.loads(command("forget 1 --model fleet --json").out)["n_tasks"] == n_tasks - 1
    teach(command, LINEAR, n_weeks=1, change=lambda t: t.replace({GONE: "--json"}))
    command("forget --model m -- --json")
    assert load("m").n_tasks_ == 39

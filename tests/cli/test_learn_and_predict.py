"""`learn`, `predict` and `inspect`, as a user runs them."""

import csv
import io
import json
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from headstart import LifelongRegressor, load
from headstart.cli import main
from headstart.predict import ELLA
from headstart.storage import files
from headstart.tables.options import TableOptions
from headstart.tables.readers import grid
from headstart.workflows.tabular import learning

STORED = Path(__file__).parents[1] / "stored" / "format1"
NEW = "--task shop --target sales --experts linear"


def shops(seed=0, n_rows=60):
    rng = np.random.default_rng(seed)
    shop, price = np.arange(n_rows) % 3, rng.uniform(1, 9, n_rows).round(2)
    return pd.DataFrame(
        {
            "shop": np.array(["007", "7", "Köln"])[shop],
            "day": pd.Timestamp("2024-01-13") + pd.to_timedelta(np.arange(n_rows), "D"),
            "price": price,
            "region": rng.choice(["north", "south"], n_rows),
            "sales": (100 * shop + price + rng.normal(size=n_rows)).round(2),
        }
    )


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Run a command in a folder that holds a.csv and b.csv; return what it printed."""
    monkeypatch.chdir(tmp_path)
    shops(0).to_csv("a.csv", index=False)
    shops(1).to_csv("b.csv", index=False)

    def run(command, code=0):
        returned = main(command.split())
        printed = capsys.readouterr()
        assert returned == code, printed.err
        return printed

    return run


def predictions(run, table="b.csv", model="m", flags=""):
    text = run(f"predict {table} --model {model} {flags}").out
    return pd.read_csv(io.StringIO(text), dtype={"shop": str})


def test_learn_creates_then_continues_and_predict_needs_no_target(run):
    shown = run(f"learn a.csv {NEW} --model m").out
    assert "region  category" in shown
    assert "60 rows" in shown
    result = json.loads(run("learn b.csv --model m --json").out)
    assert (result["created"], result["n_learned"], result["n_rows"]) == (False, 60, 120)

    shops(2).drop(columns="sales").to_csv("new.csv", index=False)
    table = predictions(run, "new.csv")
    assert list(table) == ["shop", "day", "price", "region", "prediction", "low", "high"]
    assert_allclose(table.prediction, shops(2).sales, atol=6)
    assert (table.low < table.prediction).all()
    assert (table.high < predictions(run, "new.csv", flags="--level 0.99").high).all()
    summary = json.loads(run("inspect m --json").out)
    assert (summary["n_tasks"], summary["n_rows"]) == (3, 120)
    assert "LifelongRegressor" in run("inspect m").out


def test_a_messy_export_gives_the_predictions_of_the_clean_file(run):
    messy = shops(0).iloc[:, ::-1].rename(columns=str.upper)
    text = messy.to_csv(sep=";", decimal=",", date_format="%d/%m/%Y", lineterminator="\r\n")
    Path("messy.txt").write_bytes(f"\ufeffSales report\r\n\r\n{text};;;;;\r\n".encode())
    run("learn a.csv --task shop --target sales --model m")
    run("learn messy.txt --task shop --target sales --model messy")
    assert predictions(run).equals(predictions(run, model="messy"))


def test_yes_and_no_give_the_probabilities_of_one_and_zero(run):
    table = shops(0).assign(sales=lambda t: (t.price > 5).astype(int))
    table.to_csv("a.csv", index=False)
    table.assign(sales=np.where(table.sales, "yes", "no")).to_csv("b.csv", index=False)
    run(f"learn a.csv {NEW} --model digits")
    run(f"learn b.csv {NEW} --model m")
    words = predictions(run)
    assert words.probability_yes.equals(predictions(run, model="digits").probability_1)
    assert (words.prediction == words.sales).mean() > 0.9


def test_models_pass_between_python_and_the_command_line(run):
    table = shops(0).assign(open=lambda t: t.price > 3)
    table.to_csv("a.csv", index=False)
    x = table.drop(columns="sales")
    model = LifelongRegressor("shop", experts="linear").fit(x, table.sales)
    model.save("python")
    run(f"learn a.csv {NEW} --model m")

    assert_allclose(predictions(run, "a.csv", "python").prediction, model.predict(x))
    assert_allclose(predictions(run, "a.csv").prediction, load("m").predict(x))
    assert "--target" in run("learn a.csv --model python", 1).err
    run("learn a.csv --target sales --model python", 1)  # which Python has taught it
    run("learn a.csv --target sales --model python --repeats learn")
    assert load("python").n_rows_ == 120


def test_chunks_are_all_learned_and_rows_with_no_target_are_counted(run, monkeypatch):
    monkeypatch.setattr(grid, "_CHUNK_ROWS", 16)
    shops(0).assign(sales=lambda t: t.sales.mask(t.index < 17)).to_csv("a.csv", index=False)
    assert "17 rows" in run(f"learn a.csv {NEW} --model m").out
    assert load("m").n_rows_ == 43
    assert len(predictions(run, "a.csv")) == 60


def test_rows_are_not_learned_twice_unless_asked_for(run, monkeypatch):
    monkeypatch.setattr(grid, "_CHUNK_ROWS", 25)
    run(f"learn a.csv {NEW} --model m")
    shops(0).iloc[::-1, ::-1].to_csv("copy.tsv.gz", sep="\t")
    pd.concat([shops(0), shops(1)]).to_csv("grown.csv", index=False)

    assert "copy.tsv.gz" in run("learn copy.tsv.gz --model m", 1).err
    assert "--repeats skip" in run("learn grown.csv --model m", 1).err
    assert "60 rows" in run("learn grown.csv --model m --repeats skip").out
    assert " 0 rows" in run("learn grown.csv --model m --repeats skip").out
    assert load("m").n_rows_ == 120
    assert "180 rows" in run("learn a.csv --model m --repeats learn").out


def test_unknown_tasks_are_counted_and_can_be_marked(run):
    run(f"learn a.csv {NEW} --model m")
    shops(1, 2).assign(shop=["7", "07"], low=1).to_csv("b.csv", index=False)
    assert "1 row" in run("predict b.csv --model m").err
    result = json.loads(run("predict b.csv --model m --rows-seen --json").out)
    assert result["n_unknown"] == 1
    assert [(p["rows_seen"], p["low (input)"]) for p in result["predictions"]] == [
        (20, "1"),
        (0, "1"),
    ]


def test_users_text_stays_text(run):
    name = "[red]\x1b[2J[/x]"
    shops(0).assign(shop="=1+1").rename(columns={"region": name}).to_csv("a.csv", index=False)
    for command in (f"learn a.csv {NEW} --model m", "inspect m"):
        assert "[red]\\x1b[2J[/x]" in run(command).out
    run("predict a.csv --model m --out out.csv")
    with Path("out.csv").open(newline="") as file:
        assert {row["shop"] for row in csv.DictReader(file)} == {"'=1+1"}


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("learn absent.csv --model m", "absent.csv: No such file"),
        ("learn . --model m", "*.csv"),
        ("learn stray.csv --model m", "line 61, column 'price': 'free'"),
        ("learn b.csv --model m --experts linear", "drop --experts"),
        ("learn b.csv --model m --jobs 0", "--jobs"),
        ("learn b.csv --model m --encoding nope", "--encoding"),
        ("learn b.csv --model new --target sales", "--task"),
        ("learn b.csv --model new --task shop --target shop", "same column"),
        ("learn b.csv --model new --task shop --target sales --experts wise", "wise"),
        (f"learn b.csv --model a.csv {NEW}", "a.csv is not a headstart model"),
        ("learn b.csv --model flipped", "flipped is damaged"),
        ("predict b.csv --model flipped", "flipped is damaged"),
        ("predict b.csv --model ella", "does not work on tables"),
        ("predict stray.csv --model m --out b.csv", "'free'"),
        ("predict b.csv --model m --out m", "would overwrite m"),
        ("predict b.csv --model m --out absent/out.csv", "absent/out.csv: No such file"),
        ("predict b.csv --model m --level 90", "--level"),
        ("inspect a.csv", "not a headstart model"),
    ],
)
def test_bad_input_gets_one_line_and_changes_nothing(run, command, message):
    shutil.copy(STORED / "from_table_regressor.headstart", "m")
    content = bytearray(Path("m").read_bytes())
    content[300] ^= 1
    Path("flipped").write_bytes(content)
    ELLA(n_features=2, n_atoms=1).save("ella")
    shops(1).assign(price=[*range(59), "free"]).to_csv("stray.csv", index=False)

    def files_here():
        return {path: path.read_bytes() for path in Path().iterdir() if path.suffix != ".lock"}

    before = files_here()
    printed = run(command, 1)
    assert (printed.out, printed.err.count("\n"), files_here()) == ("", 1, before)
    assert message in printed.err


def test_bad_usage_gets_one_line(run):
    printed = run("learn a.csv", 2)
    assert printed.err.count("\n") == 1
    assert "--model" in printed.err


def test_a_table_too_large_for_a_model_is_refused_before_it_is_learned(run, monkeypatch):
    for module in (files, learning):
        monkeypatch.setattr(module, "MAX_MODEL_BYTES", 300)
    assert "GiB" in run(f"learn a.csv {NEW} --model m", 1).err


def test_a_wide_table_is_not_charged_a_copy_for_each_class(run, monkeypatch):
    x = np.random.default_rng(0).normal(size=(120, 210))
    pd.DataFrame(x).add_prefix("x").assign(t=[1, 2] * 60, y=list("abcd") * 30).to_csv("wide.csv")
    for module in (files, learning):
        monkeypatch.setattr(module, "MAX_MODEL_BYTES", 3.8 * x.nbytes)
    assert "120 rows" in run("learn wide.csv --task t --target y --experts linear --model m").out


def test_the_rows_of_writers_that_run_at_once_all_count(run):
    shops(2).to_csv("c.csv", index=False)
    options = TableOptions(task="shop", target="sales")
    with ThreadPoolExecutor(3) as pool:
        writers = [
            pool.submit(
                learning.learn_file,
                f"{name}.csv",
                "m",
                options,
                learning.LearnSettings(experts="linear"),
            )
            for name in "abc"
        ]
    assert sorted(writer.result().model.n_rows_ for writer in writers) == [60, 120, 180]
    assert load("m").n_rows_ == 180


def test_help_loads_no_heavy_library():
    code = (
        "import sys; from headstart.cli import main; main(['learn', '--help']); print(*sys.modules)"
    )
    words = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True
    ).stdout.split()
    assert "--order-by" in words
    assert not {"numpy", "numba", "sklearn", "polars"} & set(words)

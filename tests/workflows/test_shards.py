import io
import json
import os
import shutil
import signal
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose
from polars.testing import assert_frame_equal

from headstart import load
from headstart.cli import main
from headstart.errors import InputError, ModelFileError, RepeatError
from headstart.predict import shards as sharding
from headstart.storage.folders import ShardStore
from headstart.tables.options import TableOptions
from headstart.workflows.parallel import InProcess, OnDask
from headstart.workflows.sharded.learning import learn_shards

ROLES = "--task shop --target y"
TIMED = f"{ROLES} --time day"


def sales(days, n_shops=60):
    """Every shop feels the same shock on a day, and each town another."""
    rng, own = np.random.default_rng(days[0]), np.random.default_rng(99).normal(size=n_shops)
    day, shop = np.divmod(np.arange(len(days) * n_shops), n_shops)
    x, shocks = rng.normal(size=len(day)), rng.normal(size=(len(days), 5))
    y = 20 + 3 * own[shop] + x + (shocks[day, 4] + shocks[day, shop % 4]) / 2
    return pl.DataFrame(
        {
            "shop": [f"shop-{k}-zz" for k in shop],
            "town": [f"town {k % 4}" if k else "Hyrule" for k in shop],
            "day": np.datetime64("2024-01-01") + np.array(days, "m8[D]")[day],
            "x": x,
            "y": y + rng.normal(size=len(day)) / 2,
        }
    )


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Write tables under their keywords' names, run a command, and return what it printed."""
    monkeypatch.chdir(tmp_path)

    def run(line, code=0, **tables):
        for name, table in tables.items():
            table.write_csv(f"{name}.csv")
        returned, printed = main(line.split()), capsys.readouterr()
        assert returned == code, printed.err
        return printed.out if code == 0 else printed.err

    return run


def table(text):
    return pl.read_csv(io.StringIO(text))


def contents(folder):
    return {path.name: path.read_bytes() for path in Path(folder).iterdir()}


def size(run):
    summary = json.loads(run("inspect fleet --json"))
    return summary["n_tasks"], summary["n_rows"]


KINDS = {
    "auto": ("", pl.col("y")),
    "count": ("--family count --group town", (pl.col("y") / 4 - 3).exp().round()),
    "positive": ("--family positive", (pl.col("y") / 8).exp()),
    "robust": ("--family robust --weight n", pl.col("y")),
    "binomial": ("--family binomial --exposure n", pl.col("y").round().clip(0, 40)),
    "classes": ("", pl.format("c{}", (pl.col("y") // 4).clip(4, 6).cast(int))),
    "timed": ("--time day", pl.col("y")),
    "timed classes": ("--time day", (pl.col("y") > 20).cast(int)),
}


@pytest.mark.parametrize("kind", KINDS)
def test_shards_predict_as_one_file_does_before_and_after_a_refit(run, kind):
    (flags, target), new = KINDS[kind], "--experts linear " + ROLES
    first, second, later = (
        sales(days).with_columns(y=target, n=40).drop([] if "time" in flags else "day")
        for days in (range(8), range(8, 14), range(14, 18))
    )
    run(f"learn a.csv --model fleet --shards 3 {new} {flags}", a=first, b=second, c=later)
    run(f"learn a.csv --model file {new} {flags}")
    for _ in range(2):
        errors = []
        for model in "fleet", "file":
            found = table(run(f"predict c.csv --model {model} --rows-seen"))
            assert found["shop"].equals(later["shop"])
            assert found["rows_seen"].min() == size(run)[1] // 60
            if "classes" in kind:
                chances = found.select("^probability_.*$").to_numpy()
                truth = np.unique(later["y"].to_numpy(), return_inverse=True)[1]
                errors.append(np.mean((chances - np.eye(chances.shape[1])[truth]) ** 2) ** 0.5)
            else:
                errors.append(((found["prediction"] - found["y"]) ** 2).mean() ** 0.5)
            assert model == "fleet" or run("learn b.csv --model file --repeats skip")
        assert errors[0] < 1.05 * errors[1]
        run("learn b.csv --model fleet --repeats skip")
    assert ShardStore("fleet").manifest().fitted_rows == size(run)[1] == 840
    if "time" in flags:
        assert len(table(run("forecast --model fleet --horizon 2 --future c.csv"))) == 120


def test_a_sample_fits_the_shared_part_and_shards_change_no_forecast(run, monkeypatch):
    monkeypatch.setattr(sharding, "_SAMPLE_ROWS", 100)
    found = []
    for n in 1, 4:
        run(f"learn a.csv --model m{n} --shards {n} {TIMED}", a=sales(range(20), 120).drop("x"))
        found.append(table(run(f"forecast --model m{n} --horizon 2")).sort("task", "time"))
    assert json.loads(run("inspect m4 --json"))["fitted_to_rows"] < 50 * 20
    assert len(found[0]) == 240
    assert_frame_equal(*found, rel_tol=1e-9)


@pytest.mark.parametrize("asked", ["--by all", "--by town --every week", "--every horizon"])
def test_totals_across_shards_are_those_of_one_file(run, asked):
    run(f"learn a.csv --model fleet --shards 4 {TIMED}", a=sales(range(28)), f=sales(range(28, 37)))
    run(f"learn a.csv --model file {TIMED}")
    line = f"forecast --horizon 9 --future f.csv {asked} --quantiles 0.7 --model "
    found, expected = (table(run(line + model)) for model in ("fleet", "file"))
    if "by" not in asked:
        found, expected = found.sort("task"), expected.sort("task")
    assert_frame_equal(found[:, :-4], expected[:, :-4])
    assert_allclose(found["prediction"], expected["prediction"], rtol=1e-6)
    widths = [(x["high"] - x["low"]).mean() for x in (found, expected)]
    assert_allclose(*widths, rtol=0.1)


def test_a_ledger_s_shards_keep_in_step(run):
    first = sales(range(30)).filter(pl.col("x") > -0.3).drop("x")
    last = sales([30]).filter(shop="shop-7-zz").drop("x")
    found = []
    for model in "fleet --shards 3", "file":
        run(f"learn a.csv --model {model} {TIMED} --absent zero", a=first, b=last)
        run(f"learn b.csv --model {model}")
        run(f"retire shop-9-zz --model {model.split()[0]}")
        found.append(table(run(f"forecast --model {model.split()[0]} --horizon 1")).sort("task"))
    assert_frame_equal(found[0][:, :2], found[1][:, :2])
    assert_allclose(found[0]["prediction"].mean(), found[1]["prediction"].mean(), rtol=0.05)


def test_several_id_columns_and_stock_outs_pass_through_every_command(run):
    first, second = (
        sales(days).drop("x").with_columns(out=pl.col("y") > 25, y=pl.col("y").clip(0, 25))
        for days in (range(10), [10])
    )
    roles = "--task town,shop --target y --time day --censored out --experts linear"
    run(f"learn a.csv --model fleet --shards 2 {roles}", a=first)
    run("learn b.csv --model fleet", b=second.sort("y").head(2))
    run("forget Hyrule,shop-0-zz --model fleet")
    assert len(table(run("forecast --model fleet --horizon 1 --by town"))) == 4


def test_rows_that_the_shared_part_cannot_follow_bring_a_refit(run, monkeypatch):
    monkeypatch.setattr(sharding, "_SAMPLE_ROWS", 100)
    sinking = pl.when(shop="shop-5-zz").then(pl.col("y") - 60).otherwise("y")
    run(f"learn a.csv --model fleet --shards 2 {TIMED}", a=sales(range(30)).drop("x"))
    run("learn b.csv --model fleet", b=sales(range(30, 42)).with_columns(y=sinking).drop("x"))
    found = table(run("forecast --model fleet --horizon 1"))
    assert found.filter(task="shop-5-zz")["prediction"].item() < -10


@pytest.mark.parametrize("roles", [f"{ROLES} --ignore day", TIMED])
def test_a_batch_counts_whole_or_not_at_all_and_can_be_undone(run, roles):
    run(f"learn a.csv --model fleet --shards 8 {roles}", a=sales(range(10)))
    before, week = contents("fleet"), sales([10])[:16]
    assert "far off" in run("learn b.csv --model fleet", 1, b=week.with_columns(y=week["y"] * 100))
    run("learn a.csv --model fleet", 0 if "time" in roles else 1)
    bad = week.with_columns(pl.col("y").cast(str)).with_columns(y=pl.lit("much"))
    run("learn [bc].csv --model fleet", 1, b=week, c=bad)
    assert contents("fleet") == before

    grown = pl.concat([sales(range(10)), week])
    done = json.loads(run("learn b.csv --model fleet --repeats skip --json", b=grown))
    assert (done["n_learned"], done["n_skipped"], done["n_rows"]) == (16, 600, 616)
    assert done["check"]["n_checked"] == 16
    assert json.loads(run("undo --model fleet --json"))["n_undone"] == 16
    assert contents("fleet") == before
    run("undo --model fleet", 1)


def test_a_file_is_known_again_however_few_of_its_rows_a_shard_has(run):
    votes = sales([0]).select("shop", y=(pl.col("x") > 0).cast(int))
    run(f"learn a.csv --model fleet --shards 20 {ROLES} --experts linear", a=votes)
    run("learn a.csv --model fleet", 1)
    run("learn a.csv --model fleet --repeats skip")
    assert size(run) == (60, 60)


def test_a_refused_row_is_named_by_its_file_and_line(run):
    first, second = (sales([k]).with_columns(pl.col("y").round()) for k in range(2))
    run(f"learn a.csv --model fleet --shards 2 {ROLES} --family count", a=first, b=second)
    second[5, "y"] = -1
    assert "c.csv, line 7" in run("learn [bc].csv --model fleet --repeats learn", 1, c=second)


@pytest.mark.parametrize("roles", [f"{ROLES} --ignore day", TIMED])
def test_nothing_of_a_forgotten_task_is_left(run, roles):
    run(f"learn a.csv --model fleet --shards 3 {roles}", a=sales(range(10)))
    Path("fleet/manifest.json").chmod(0o640)
    own = sales([10]).filter(town="Hyrule")
    own.write_csv("shop-0-zz.csv")
    run("learn shop-0-zz.csv --model fleet")
    Path("fleet/.unfinished-killed").mkdir()
    shutil.copy("a.csv", "fleet/.unfinished-killed")
    before = size(run)
    run("forget shop-0-zz nobody --model fleet", 1)
    assert size(run) == before
    run("forget shop-0-zz --model fleet")
    assert size(run) == (59, 590)
    held = b"".join(contents("fleet").values())
    assert b"shop-1-zz" in held
    for secret in b"shop-0-zz", b"Hyrule", own["y"].to_numpy().tobytes():
        assert secret not in held
    assert {path.stat().st_mode & 0o777 for path in Path("fleet").iterdir()} == {0o640}
    run("undo --model fleet", 1)
    run("learn a.csv --model fleet --repeats skip")
    assert size(run) == (59, 590)
    run("share --model fleet --out shared")
    assert b"-zz" not in Path("shared").read_bytes()


def test_a_failure_just_before_the_manifest_leaves_the_old_model(run, monkeypatch):
    run(f"learn a.csv --model fleet --shards 2 {ROLES}", a=sales([0, 1, 2]), b=sales([3]))
    before = contents("fleet")
    with monkeypatch.context() as patch:
        patch.setattr(ShardStore, "_write", lambda *_: Path("no/where").touch())
        patch.setattr(ShardStore, "_sweep", lambda _: None)
        run("learn b.csv --model fleet", 1)
    assert size(run) == (60, 180)
    run("undo --model fleet", 1)
    assert contents("fleet") == before


@pytest.mark.parametrize(
    ("line", "named"),
    [
        ("learn a.csv --model new --shards 2 --target y --time day", "--task"),
        (f"learn a.csv --model new --shards 0 {ROLES}", "--shards"),
        (f"learn a.csv --model new --shards 2 {ROLES} --max-kept-rows 5000", "--max-kept-rows"),
        (f"learn a.csv --model new --shards 2 {ROLES} --order-by day", "--order-by"),
        (f"learn wide.csv --model new --shards 2 {ROLES}", "--features"),
        (f"learn a.csv --model . --shards 2 {ROLES}", "other files"),
        (f"learn a.csv --model a.csv --shards 2 {ROLES}", "--shards"),
        ("predict a.csv --model a.csv --workers 2", "--workers"),
    ],
)
def test_what_cannot_be_sharded_is_refused_by_name(run, line, named):
    wide = pl.DataFrame(np.random.default_rng(0).normal(size=(60, 201))).hstack(sales([0]))
    assert named in run(line, 1, a=sales([0]), wide=wide)
    assert set(contents(".")) == {"a.csv", "wide.csv"}


def die_once(mark, function, item):
    found = function(item)
    if not mark.exists():
        mark.touch()
        os.kill(os.getpid(), signal.SIGKILL)
    return found


def test_a_worker_that_is_killed_changes_nothing(run, cluster, tmp_path):
    Path("parts").mkdir()
    for k in range(3):
        sales(range(5 * k, 5 * k + 5)).drop("x").write_parquet(f"parts/{k}.parquet")
    mark, options = tmp_path / "killed", TableOptions(task="shop", target="y", time="day")

    class Unlucky(OnDask):
        def map(self, function, items, **settings):
            if function.func.__name__ == "_learn":
                function = partial(die_once, mark, function)
            return super().map(function, items, **settings)

    learn_shards("parts", "fleet", options, Unlucky(cluster.client), n_shards=4)
    learn_shards("parts", "calm", options, InProcess(), n_shards=4)
    assert mark.exists()
    assert len(contents("fleet")) == len(contents("calm")) == 6
    line = "forecast --horizon 2 --by town --model "
    assert run(f"{line} fleet --scheduler {cluster.address}") == run(f"{line} calm")
    shutil.copy("parts/1.parquet", "parts/again.parquet")
    with pytest.raises(RepeatError):
        learn_shards("parts", "twice", options, cluster, n_shards=2)
    assert not Path("twice").exists()
    with pytest.raises(ModelFileError):
        load("fleet")
    with pytest.raises(InputError) as refusal:
        learn_shards("parts", "fleet", options, InProcess(), n_shards=3)
    assert "shards" in refusal.value.settings

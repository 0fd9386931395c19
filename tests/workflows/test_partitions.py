import json
import os
from dataclasses import replace
from itertools import pairwise

import numpy as np
import polars as pl
import psutil
import pytest
from numpy.testing import assert_allclose

from headstart import load
from headstart.cli import main
from headstart.errors import InputError, RepeatError
from headstart.tables.options import TableOptions
from headstart.workflows.parallel import InProcess
from headstart.workflows.tabular.learning import LearnSettings, learn_file
from headstart.workflows.tabular.partitions import learn_partitions
from tests.predict.samples import messy

OPTIONS = TableOptions(task="task", target="y")
X, Y = messy(900)
X = X.assign(task=X.task + 10 * (np.arange(900) // 300), x=X.x + 1e6)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Five partitions that tasks span, one of them empty, and the same rows in one file."""
    folder = tmp_path_factory.mktemp("table")
    table = pl.DataFrame(X.assign(y=Y).to_dict("list"))
    table.write_parquet(folder / "whole.parquet")
    for k, (first, size) in enumerate([(0, 0), (0, 5), (5, 395), (400, 300), (700, 200)]):
        table.slice(first, size).write_parquet(folder / f"part{k}.parquet")
    return folder


@pytest.fixture(scope="module")
def in_one_process(folder):
    return learn_file(folder / "whole.parquet", folder / "one", OPTIONS).model


def assert_same(model, expected):
    assert (model.n_rows_, model.n_tasks_) == (900, 27)
    assert_allclose(model.predict(X), expected.predict(X), atol=1e-6)
    assert_allclose(model.predict_interval(X), expected.predict_interval(X), atol=1e-6)


def test_a_pattern_on_two_workers_gives_the_model_of_one_file(
    cluster, folder, in_one_process, tmp_path
):
    address, model = cluster.client.scheduler.address, str(tmp_path / "model")
    arguments = ["--task", "task", "--target", "y", "--model", model, "--scheduler", address]
    assert main(["learn", str(folder / "part*.parquet"), *arguments]) == 0
    assert_same(load(model), in_one_process)


def test_evaluate_spreads_its_seeds(cluster, folder, capsys):
    command = ["evaluate", str(folder / "part2.parquet"), "--task", "task", "--target", "y"]
    command += ["--seeds", "2", "--experts", "linear", "--json"]
    results = []
    for engine in ([], ["--scheduler", cluster.client.scheduler.address]):
        assert main(command + engine) == 0
        results.append(json.loads(capsys.readouterr().out, parse_float=lambda s: f"{float(s):.5g}"))
    assert results[0] == results[1]


def test_a_local_cluster_listens_on_loopback_alone(cluster):
    own = [os.getpid(), *cluster.client.run(os.getpid).values()]
    sockets = [s for pid in own for s in psutil.Process(pid).net_connections()]
    assert {s.laddr.ip for s in sockets if s.status == psutil.CONN_LISTEN} == {"127.0.0.1"}


@pytest.mark.parametrize(
    ("pattern", "settings", "message"),
    [
        ("none*.parquet", {}, "no file matches"),
        ("part0.parquet", {}, "none of the files has a row"),
    ],
)
def test_what_cannot_be_a_batch_is_refused(folder, tmp_path, pattern, settings, message):
    with pytest.raises(InputError, match=message):
        learn_partitions(
            folder / pattern, tmp_path / "model", OPTIONS, InProcess(), LearnSettings(**settings)
        )
    assert not (tmp_path / "model").exists()


def test_a_partition_given_twice_is_noticed(folder, tmp_path):
    for name in ("a.parquet", "b.parquet"):
        (tmp_path / name).write_bytes((folder / "part2.parquet").read_bytes())
    arguments = tmp_path / "*.parquet", tmp_path / "model", OPTIONS, InProcess()
    with pytest.raises(RepeatError, match=r"b\.parquet"):
        learn_partitions(*arguments)
    assert learn_partitions(*arguments, LearnSettings(repeats="skip")).n_learned == 395


def split(table, folder, cuts):
    """Write the table whole, and in files that start at these rows."""
    table.write_csv(folder / "whole.csv")
    for k, (first, stop) in enumerate(pairwise([0, *cuts, len(table)])):
        table[first:stop].write_csv(folder / f"part{k}.csv")
    return folder / "whole.csv", folder / "part*.csv"


def panel():
    rng = np.random.default_rng(0)
    task, x = np.arange(360) // 30, rng.normal(size=360)
    count = rng.poisson(np.exp(1 + x / 2 + np.sin(task)))
    columns = {"task": task, "week": np.arange(360) % 30, "x": x, "n": count + 3, "y": count}
    return pl.DataFrame(columns | {"item": rng.choice(list("abcd"), 360)})


CLASSES = pl.col("y").clip(1, 4).replace_strict({1: "low", 2: "mid", 3: "mid", 4: "top"})
KINDS = {
    "count": (panel(), {"family": "count", "weight": "n", "group": ("item",)}),
    "binomial": (panel(), {"family": "binomial", "exposure": "n"}),
    "positive": (panel(), {"family": "positive"}),
    "robust": (panel(), {"family": "robust"}),
    "time": (panel().sort("week", descending=True), {"time": "week"}),
    "classes, one in the first file": (panel().sort("y").with_columns(CLASSES), {}),
    "0 and 1": (panel().sort("y").with_columns(pl.col("y").clip(0, 1)), {}),
    "counts that start as 0 and 1": (panel().sort("y"), {"family": None, "weight": "n"}),
}


@pytest.mark.parametrize("kind", KINDS)
def test_any_batch_gives_what_one_file_does(cluster, tmp_path, kind):
    table, flags = KINDS[kind]
    (whole, parts), options = split(table, tmp_path, [8, 8, 200]), replace(OPTIONS, **flags)
    expected = learn_file(whole, tmp_path / "one", options, LearnSettings(experts="linear")).model
    engine = cluster if kind in ("time", "classes, one in the first file") else InProcess()
    found = learn_partitions(
        parts, tmp_path / "many", options, engine, LearnSettings(experts="linear")
    ).model
    method = "predict_proba" if hasattr(expected, "classes_") else "predict"
    assert_allclose(getattr(found, method)(table), getattr(expected, method)(table), atol=1e-9)


def test_a_batch_continues_a_model_and_knows_the_files_that_it_has_learned(tmp_path):
    whole, parts = split(panel(), tmp_path, [100, 200])
    path, start = tmp_path / "model", tmp_path / "start.csv"
    panel()[:60].write_csv(start)
    learn_file(start, path, OPTIONS)
    with pytest.raises(RepeatError, match="part0"):
        learn_partitions(parts, path, TableOptions(), InProcess())
    learned = learn_partitions(
        parts, path, TableOptions(), InProcess(), LearnSettings(repeats="skip")
    )
    assert (learned.before is None, learned.n_learned, learned.n_skipped) == (False, 300, 60)
    before = path.read_bytes()
    assert (
        learn_partitions(parts, path, OPTIONS, InProcess(), LearnSettings(repeats="skip")).n_learned
        == 0
    )
    assert path.read_bytes() == before
    learn_file(start, tmp_path / "twin", OPTIONS)
    twin = learn_file(whole, tmp_path / "twin", OPTIONS, LearnSettings(repeats="skip")).model
    assert_allclose(load(path).predict(panel()), twin.predict(panel()))


def test_a_refused_row_is_named_by_its_own_file_and_line(tmp_path):
    table = panel()
    table[205, "y"] = -1
    parts, options = split(table, tmp_path, [100, 200])[1], replace(OPTIONS, family="count")
    with pytest.raises(InputError, match=r"part2\.csv, (line|row) 7"):
        learn_partitions(parts, tmp_path / "model", options, InProcess())
    assert not (tmp_path / "model").exists()

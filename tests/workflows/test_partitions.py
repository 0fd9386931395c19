import json
import os
import signal

import numpy as np
import polars as pl
import psutil
import pytest
from numpy.testing import assert_allclose

from headstart import LifelongRegressor, load
from headstart.basis.evidence import weigh_evidence
from headstart.cli import main
from headstart.errors import InputError
from headstart.tables.options import TableOptions
from headstart.workflows.parallel import InProcess, OnDask, open_engine
from headstart.workflows.tabular.partitions import learn_partitions
from tests.predict.samples import messy, rmse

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
    return learn_partitions(folder / "whole.parquet", folder / "one", OPTIONS, InProcess()).model


@pytest.fixture(scope="module")
def cluster():
    with open_engine(None, 2) as engine:
        yield engine


def assert_same(model, expected):
    assert (model.n_rows_, model.n_tasks_) == (900, 27)
    assert_allclose(model.predict(X), expected.predict(X), atol=1e-6)
    assert_allclose(model.predict_interval(X), expected.predict_interval(X), atol=1e-6)


def test_a_batch_is_close_to_the_stream_and_goes_on_learning(in_one_process, folder):
    stream = LifelongRegressor(task="task", experts="linear", random_state=0).fit(X, Y)
    assert rmse(in_one_process.predict(X), stream.predict(X)) < 0.1
    model = load(folder / "one").partial_fit(X[:4].assign(task="new"), Y[:4] + 5)
    certificate = model.certificate()
    assert certificate.n_rounds == 4
    assert certificate.notes == ("900 rows were learned as a batch, and are not covered",)
    assert model.rows_seen(X[:1].assign(task="new")) == 4


def test_two_workers_match_one_process(cluster, folder, in_one_process, tmp_path):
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


def test_a_worker_killed_midway_changes_nothing(cluster, folder, in_one_process, tmp_path):
    killed = []

    class Unlucky(OnDask):
        def submit(self, function, /, *arguments):
            if function is weigh_evidence and not killed:
                holder = self.client.scheduler_info()["workers"]
                holder = max(holder, key=lambda address: len(self.client.has_what()[address]))
                killed.append(self.client.run(os.getpid)[holder])
                os.kill(killed[0], signal.SIGKILL)
            return super().submit(function, *arguments)

    pattern = folder / "part*.parquet"
    learned = learn_partitions(pattern, tmp_path / "model", OPTIONS, Unlucky(cluster.client))
    assert killed[0] not in cluster.client.run(os.getpid).values()
    assert_same(learned.model, in_one_process)


@pytest.mark.parametrize(
    ("pattern", "settings", "message"),
    [
        ("none*.parquet", {}, "no file matches"),
        ("part*.parquet", {"experts": "all"}, "only the linear experts"),
        ("part0.parquet", {}, "none of the files has a row"),
    ],
)
def test_what_cannot_be_a_batch_is_refused(folder, tmp_path, pattern, settings, message):
    with pytest.raises(InputError, match=message):
        learn_partitions(folder / pattern, tmp_path / "model", OPTIONS, InProcess(), **settings)
    assert not (tmp_path / "model").exists()


def test_a_partition_given_twice_is_noticed(folder, tmp_path):
    for name in ("a.parquet", "b.parquet"):
        (tmp_path / name).write_bytes((folder / "part2.parquet").read_bytes())
    arguments = tmp_path / "*.parquet", tmp_path / "model", OPTIONS, InProcess()
    with pytest.raises(InputError, match="holds the same rows"):
        learn_partitions(*arguments)
    assert learn_partitions(*arguments, repeats="skip").n_learned == 395

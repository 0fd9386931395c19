"""A fleet in shards, and a shared part: time, memory and error.

    python benchmarks/shards.py fleet --series 300000
    python benchmarks/shards.py shared --tasks 100000

`fleet` runs the commands as a user would, with each process's data capped at 2 GB. It needs the
dask extra, and Linux.
"""

import os
import resource
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import polars as pl
import psutil
from cyclopts import App

from headstart import LifelongRegressor

N_ROWS, HORIZON, CAP = 60, 6, 2 * 2**30
SERIES_A_FILE = SERIES_A_SHARD = 5000
ROLES = "--task series --time month --target y"

app = App()


def write_fleet(folder, n_series):
    """Write monthly series with a level that wanders and a season, and return their futures."""
    futures, n_steps = [], N_ROWS + 1 + HORIZON
    months = (np.datetime64("2019-01") + np.arange(n_steps).astype("m8[M]")).astype("M8[D]")
    for name in "past", "next":
        (folder / name).mkdir()
    for first in range(0, n_series, SERIES_A_FILE):
        rng, n = np.random.default_rng(first), min(SERIES_A_FILE, n_series - first)
        logs = rng.normal(4, 1, (n, 1)) + rng.normal(0, 0.03, (n, n_steps)).cumsum(axis=1)
        logs += rng.normal(0.2, 0.05, (n, 1)) * np.sin(np.arange(n_steps) * np.pi / 6)
        y = np.exp(logs + rng.normal(0, 0.1, logs.shape)).ravel()
        table = pl.DataFrame({"month": np.tile(months, n), "y": y}).with_columns(
            series=pl.format("s{}", first + pl.int_range(len(y)) // n_steps)
        )
        step = np.tile(np.arange(n_steps), n)
        table.filter(step < N_ROWS).write_parquet(folder / "past" / f"{first:09}.parquet")
        table.filter(step == N_ROWS).write_parquet(folder / "next" / f"{first:09}.parquet")
        futures.append(table.filter(step > N_ROWS))
    return pl.concat(futures)


def command(folder, line, kills=False):
    """Run a command. If it `kills`, one of its own workers dies once a shard has been written."""
    child = psutil.Popen(
        [sys.executable, "-c", "from headstart.cli import main; exit(main())", *line.split()],
        cwd=folder,
        env=os.environ | {"POLARS_MAX_THREADS": "1", "OMP_NUM_THREADS": "1"},
        stdout=subprocess.DEVNULL,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_DATA, (CAP, CAP)),
    )
    peak = 0
    while child.poll() is None:
        with suppress(psutil.NoSuchProcess, FileNotFoundError):
            own = sorted(child.children(), key=lambda process: process.memory_info().rss)
            peak = max(peak, *(process.memory_info().rss for process in (child, *own)))
            if kills and any(folder.glob("*/.unfinished-*/shard-*")):
                own[-1].kill()
                kills = False
        time.sleep(0.1)
    assert child.returncode == 0, line
    assert not kills, "the command ended before a worker could be killed"
    return peak


def run(folder, name, n_shards, n_workers, kills=False):
    """Learn, learn one more step, and forecast. Print the cost, and return the forecasts."""
    flags = f"--model {name}" + f" --workers {n_workers}" * bool(n_shards)
    shards = f"--shards {n_shards}" * bool(n_shards)
    start, cpu = time.perf_counter(), sum(os.times()[2:4])
    peak = max(
        command(folder, f"learn past {ROLES} {flags} {shards}", kills),
        command(folder, f"learn next {flags}"),
        command(folder, f"forecast {flags} --horizon {HORIZON} --out {name}.csv"),
    )
    wall, cpu = time.perf_counter() - start, sum(os.times()[2:4]) - cpu
    print(f"{name:>8}: {wall:6.1f} s, {cpu:6.1f} CPU s, largest process {peak / 2**20:,.0f} MB")
    return pl.read_csv(folder / f"{name}.csv", try_parse_dates=True), wall


def error(forecasts, futures):
    both = futures.join(forecasts, left_on=["series", "month"], right_on=["task", "time"])
    assert len(both) == len(futures)
    return (both["prediction"] - both["y"]).abs().sum() / both["y"].sum()


@app.command
def fleet(*, series: int = 300_000, small: int = 20_000):
    """Time `series` on one worker and two, and compare `small` ones with a model in one file."""
    with tempfile.TemporaryDirectory() as name:
        futures, n_shards = write_fleet(Path(name), series), max(series // SERIES_A_SHARD, 4)
        print(f"{series:,} series of {N_ROWS} rows, in {n_shards} shards")
        two, fast = run(Path(name), "two", n_shards, 2)
        one, slow = run(Path(name), "one", n_shards, 1)
        print(f"two workers are {slow / fast:.2f} times as fast; same result: {two.equals(one)}")
        print(f"absolute error over the total: {error(two, futures):.4f}")
    with tempfile.TemporaryDirectory() as name:
        futures = write_fleet(Path(name), small)
        print(f"{small:,} series")
        calm, killed = (run(Path(name), x, 8, 2, x == "killed")[0] for x in ("calm", "killed"))
        whole = run(Path(name), "file", 0, 0)[0]
        print(f"with a worker killed, same result: {calm.equals(killed)}")
        print(f"error in shards {error(calm, futures):.4f}, in one {error(whole, futures):.4f}")


def customers(n_tasks, name, seed):
    """Six rows of each task, which has its own level and slope."""
    rng, task = np.random.default_rng(seed), np.arange(6 * n_tasks) // 6
    x, own = rng.normal(size=(3, len(task))), rng.normal(size=(2, n_tasks))[:, task]
    y = 50 + own[0] + (1 + own[1] / 2) * x[0] + np.abs(x[1]) + rng.normal(size=len(task))
    ids = pl.select(pl.format(name + "-{}", pl.Series(task))).to_series()
    return pl.DataFrame({"id": ids, "a": x[0], "b": x[1], "c": x[2]}), y


@app.command
def shared(*, tasks: int = 100_000):
    """Measure a shared part, search its bytes, and try it on 2,000 new tasks."""
    X, y = customers(tasks, "customer", 0)
    whole = LifelongRegressor(task="id", random_state=0).fit(X, y)
    part, targets = whole.shared(), pl.Series(y.view("u8"))
    with tempfile.TemporaryDirectory() as name:
        for model, file in (whole, Path(name, "whole")), (part, Path(name, "shared")):
            model.save(file)
            held = file.read_bytes()
            words = [np.frombuffer(held, "u8", (len(held) - k) // 8, k) for k in range(8)]
            n_targets = sum(pl.Series(each).is_in(targets.implode()).sum() for each in words)
            found = f"{held.count(b'customer'):,} ids, {n_targets:,} targets"
            print(f"{file.name:>6}: {len(held) / 1e6:7.2f} MB, {found}")
    X, y = customers(2000, "newcomer", 1)
    first = np.arange(len(y)) % 6 < 3
    for n_seen in 0, 3:
        errors = [
            np.sqrt(np.mean((model.predict(X.filter(~first)) - y[~first]) ** 2))
            for model in (whole, part)
        ]
        print(f"RMSE after {n_seen} rows: whole {errors[0]:.4f}, shared {errors[1]:.4f}")
        for model in (whole, part) if not n_seen else ():
            model.partial_fit(X.filter(first), y[first])


if __name__ == "__main__":
    app()

"""Speed and memory beside today's tools, all in one run.

    uv run --group peers python benchmarks/speed.py [SECTION ...]

Each case runs on one thread in a process of its own, after its loops are compiled. Times are CPU
time, and methods that are compared take turns. A task's intercept and slopes are a shared standard
normal vector plus normal noise of s.d. 0.5. Features and noise are standard normal, and a task has
20 rows.
"""

import argparse
import multiprocessing
import os
import resource
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
from timing import in_turns

ROWS_A_TASK = 20
COMMAND = [str(Path(sys.executable).with_name("headstart"))]


def problem(n_tasks, n_features=10, seed=0):
    """Return (X, y) to learn and (X, y) to test on, with the task in column 0."""
    shared = np.random.default_rng(0).normal(size=n_features + 1)
    rng = np.random.default_rng([1, seed])
    coefficients = shared + 0.5 * rng.normal(size=(n_tasks, n_features + 1))

    def draw(n_rows):
        task = np.repeat(np.arange(n_tasks), n_rows)
        x = rng.normal(size=(len(task), n_features + 1))
        x[:, 0] = 1
        y = np.einsum("ij,ij->i", x, coefficients[task]) + rng.normal(size=len(task))
        x[:, 0] = task + seed * n_tasks
        return x, y

    return draw(ROWS_A_TASK), draw(2)


def split(x):
    """Return the tasks, and the features after an intercept."""
    return x[:, 0].astype(int), np.column_stack([np.ones(len(x)), x[:, 1:]])


def fit_headstart(experts, x, y):
    from headstart import LifelongRegressor

    return LifelongRegressor(task=0, experts=experts, random_state=0).fit(x, y).predict


def fit_mixedlm_rs(_, x, y):
    from mixedlm_rs import MixedLM

    task, design = split(x)
    fit = MixedLM(y, design, task, design).fit()

    def predict(x):
        task, design = split(x)
        effects = np.array([np.asarray(b) for _, b in sorted(fit.random_effects.items())])
        return np.einsum("ij,ij->i", design, np.asarray(fit.fe_params) + effects[task])

    return predict


def fit_gpboost(_, x, y):
    from gpboost import GPModel

    task, design = split(x)
    model = GPModel(
        group_data=task,
        group_rand_coef_data=design[:, 1:],
        ind_effect_group_rand_coef=[1] * (design.shape[1] - 1),
        cluster_ids=task,  # the same model, in time that is linear in the tasks
        matrix_inversion_method="cholesky",
        num_parallel_threads=1,
    )
    model.fit(y, design)

    def predict(x):
        task, design = split(x)
        where = {"group_data_pred": task, "cluster_ids_pred": task, "X_pred": design}
        return model.predict(group_rand_coef_data_pred=design[:, 1:], **where)["mu"]

    return predict


def fit_case(fit, experts, n_tasks):
    """Fit once, so that the process's peak memory is that of one fit."""
    fit(experts, *problem(100)[0])  # compiles
    (x, y), (asked, truth) = problem(n_tasks)
    start = time.process_time()
    predict = fit(experts, x, y)
    seconds = time.process_time() - start
    return {"seconds": seconds, "RMSE": np.sqrt(np.mean((predict(asked) - truth) ** 2))}


def beside_mixedlm_rs():
    (x, y), _ = problem(10_000)
    fits = (fit_mixedlm_rs, None), (fit_headstart, "all"), (fit_headstart, "linear")
    (theirs, default, linear), _ = in_turns(*(partial(*fit, x, y) for fit in fits))
    return {"its seconds": theirs, "default's speed": theirs / default, "linear": theirs / linear}


def stream_case():
    """Rows a second. The peers learn one model for all tasks, from fewer of the rows."""
    from river.linear_model import BayesianLinearRegression
    from vowpalwabbit import Workspace

    (x, y), _ = problem(50_000, 20)
    sizes = {"linear": len(y), "default": len(y), "Vowpal Wabbit": 400_000, "River": 40_000}
    table = np.column_stack([y, x[:, 1:]])
    rows = [(dict(enumerate(row[1:])), row[0]) for row in table[: sizes["River"]].tolist()]
    river, features = BayesianLinearRegression(), " ".join(f"x{j}:%.6g" for j in range(20))
    with tempfile.TemporaryDirectory() as folder:
        path = f"{folder}/rows"
        np.savetxt(path, table[: sizes["Vowpal Wabbit"]], fmt=f"%.6g | {features}")
        seconds, _ = in_turns(
            partial(fit_headstart, "linear", x, y),
            partial(fit_headstart, "all", x, y),
            lambda: Workspace(data=path, quiet=True).finish(),
            lambda: [river.learn_one(*row) for row in rows],
            n_turns=3,
        )
    return {name: size / own for (name, size), own in zip(sizes.items(), seconds, strict=True)}


def one_row_case(n_tasks):
    import lightgbm

    (x, y), (asked, _) = problem(n_tasks)
    booster = lightgbm.train({"verbose": -1, "num_threads": 1}, lightgbm.Dataset(x, y))
    rows, predicts = np.split(asked[:1000], 1000), (fit_headstart("all", x, y), booster.predict)
    (ours, theirs), _ = in_turns(*(lambda p=p: list(map(p, rows)) for p in predicts), n_turns=15)
    return {"µs": 1000 * ours, "LightGBM's": 1000 * theirs, "ratio": ours / theirs}


def update_case(experts):
    """Double a model's tasks, a call for each, so that the mean includes a refit."""
    import pandas as pd

    from headstart import LifelongRegressor

    model = LifelongRegressor(task=0, experts=experts, random_state=0).fit(*problem(10_000)[0])
    (x, y), (rows, targets) = problem(10_000, seed=1)
    start = time.process_time()
    for task in zip(np.split(x, 10_000), np.split(y, 10_000), strict=True):
        model.partial_fit(*task)
    figures = {"ms a task": (time.process_time() - start) / 10}
    for name, table in (("array", rows), ("pandas", pd.DataFrame(rows))):
        pairs = [(table[i : i + 1], targets[i : i + 1]) for i in range(2000)]
        start = time.process_time()
        for row, target in pairs:
            model.predict(row)
            model.partial_fit(row, target)
        figures[f"ms a row ({name})"] = (time.process_time() - start) / 2
    return figures


def crossed_case(n_rows):
    """One task in 20 rows and one item in 50, each with a level of s.d. 0.5, and 5 features."""
    from headstart import LifelongRegressor

    def fit(n):
        rng = np.random.default_rng(0)
        task, item = np.arange(n) // ROWS_A_TASK, rng.integers(n // 50, size=n)
        x, (own, theirs, noise) = rng.normal(size=(n, 5)), rng.normal(size=(3, n))
        y = x.sum(axis=1) + (own[task] + theirs[item]) / 2 + noise
        model = LifelongRegressor(task=0, groups=[1], random_state=0)
        model.fit(np.column_stack([task, item, x]), y)

    (small, large), _ = in_turns(partial(fit, n_rows // 10), partial(fit, n_rows), n_turns=2)
    return {"seconds": large, "times a tenth's": large / small}


def write_million(path):
    import polars as pl

    def part(seed):
        (x, y), _ = problem(50_000, seed=seed)
        features = {f"x{j}": x[:, j] for j in range(1, 11)}
        table = pl.DataFrame({"task": x[:, 0].astype(int), **features, "y": y})
        table.write_parquet(f"{path}.{seed}")
        return pl.scan_parquet(f"{path}.{seed}")

    pl.concat([part(seed) for seed in range(20)]).sink_parquet(path)
    return {}


def command_case(arguments, repeats=1):
    run = [*COMMAND, *arguments]
    for _ in range(repeats):
        subprocess.run(run, check=True, capture_output=True)
    return {"seconds": sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) / repeats}


def with_memory(case, *arguments):
    figures = case(*arguments)
    usage = (resource.getrusage(who) for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    unit = 1 if sys.platform == "darwin" else 1024
    return figures | {"peak GB": max(each.ru_maxrss for each in usage) * unit / 1e9}


def run(name, case, *arguments):
    with ProcessPoolExecutor(1, mp_context=multiprocessing.get_context("spawn")) as pool:
        figures = pool.submit(with_memory, case, *arguments).result()
    shown = (f"{k} {v:,.0f}" if v >= 1e4 else f"{k} {v:.4g}" for k, v in figures.items())
    print(f"  {name:34}{', '.join(shown)}", flush=True)


def mixed_models():
    run("mixedlm-rs", fit_case, fit_mixedlm_rs, None, 10_000)
    run("GPBoost with slopes", fit_case, fit_gpboost, None, 10_000)
    for experts in ("all", "linear"):
        run(f"experts={experts}", fit_case, fit_headstart, experts, 10_000)
    run("in turns with mixedlm-rs", beside_mixedlm_rs)


def updates():
    for experts in ("all", "linear"):
        run(f"experts={experts}", update_case, experts)
    for n_tasks in (10_000, 500):
        run(f"predicting a row, {n_tasks:,} tasks", one_row_case, n_tasks)


def streaming():
    run("rows a second", stream_case)


def scaling():
    for n_tasks in (1000, 10_000, 100_000):
        run(f"{n_tasks:,} tasks", fit_case, fit_headstart, "all", n_tasks)
    run("a million crossed rows", crossed_case, 1_000_000)


def million():
    with tempfile.TemporaryDirectory() as folder:
        table, model = f"{folder}/table.parquet", f"{folder}/model"
        run("writing the table", write_million, table)
        flags = ["--task", "task", "--target", "y", "--experts", "linear", "--model", model]
        run("a million tasks from Parquet", command_case, ["learn", table, *flags])


def start_up():
    run("headstart --help", command_case, ["--help"], 5)


def control():
    subprocess.run([sys.executable, Path(__file__).with_name("control_speed.py")], check=True)


SECTIONS = {
    f.__name__: f for f in (mixed_models, updates, streaming, scaling, million, start_up, control)
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("sections", nargs="*", help=f"from {', '.join(SECTIONS)}; default: all")
    for library in ("OMP", "OPENBLAS", "RAYON"):
        os.environ[f"{library}_NUM_THREADS"] = "1"
    for section in parser.parse_args().sections or SECTIONS:
        print(f"\n{section}", flush=True)
        SECTIONS[section]()

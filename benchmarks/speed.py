"""Speed and memory beside today's tools, all in one run.

    uv run --group peers python benchmarks/speed.py [SECTION ...]

Each case runs on one thread in a process of its own, after its loops are compiled. A task's
intercept and slopes are a shared standard normal vector plus normal noise of s.d. 0.5. Features
and noise are standard normal, and a task has 20 rows.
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
from pathlib import Path

import numpy as np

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


def timed(work, repeats=1):
    """Return the least wall time of `work`, and its last result."""
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        result = work()
        times.append(time.perf_counter() - start)
    return min(times), result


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


def fit_case(fit, experts, n_tasks, repeats=3):
    fit(experts, *problem(100)[0])
    (x, y), (asked, truth) = problem(n_tasks)
    seconds, predict = timed(lambda: fit(experts, x, y), repeats)
    error = np.sqrt(np.mean((predict(asked) - truth) ** 2))
    return {"seconds": seconds, "RMSE": error}


def beside_river(work, n_rows):
    """Time `work` and River's Bayesian regression in turns, so a drift in speed affects both."""
    from river.linear_model import BayesianLinearRegression

    (x, y), _ = problem(2500, 20)
    rows = [(dict(enumerate(row)), v) for row, v in zip(x[:, 1:].tolist(), y.tolist(), strict=True)]
    model = BayesianLinearRegression()
    turns = (work, lambda: [model.learn_one(*row) for row in rows])
    work()  # compiles
    ours, river = np.mean([[timed(turn)[0] for turn in turns] for _ in range(12)], axis=0)
    return {"rows a second": n_rows / ours, "River's": len(rows) / river}


def stream_case(experts):
    (x, y), _ = problem(50_000, 20)
    return beside_river(lambda: fit_headstart(experts, x, y), len(y))


def filter_case():
    """One expert's compiled loop under a fixed prior, which is all that River's learner does."""
    from headstart.predict.families.likelihood import Observed
    from headstart.predict.state.filtering import Filters

    (x, y), _ = problem(50_000, 20)
    rows, starts = np.column_stack([split(x)[1], y]), np.arange(0, len(y) + 1, ROWS_A_TASK)
    filters = Filters.stack([np.zeros(21)], [np.eye(21) + 0.1], [1.0])
    observed = Observed(y, np.ones(len(y)), np.zeros(len(y)))
    return beside_river(lambda: filters.run(rows, starts, observed), len(y))


def vowpal_wabbit_case():
    from vowpalwabbit import Workspace

    (x, y), _ = problem(20_000, 20)
    with tempfile.TemporaryDirectory() as folder:
        path, features = Path(folder, "rows"), " ".join(f"x{j}:%.6g" for j in range(20))
        np.savetxt(path, np.column_stack([y, x[:, 1:]]), fmt=f"%.6g | {features}")
        return beside_river(lambda: Workspace(data=str(path), quiet=True).finish(), len(y))


def update_case(experts):
    """Double a model's tasks, a call for each, so that the mean includes a refit."""
    import pandas as pd

    from headstart import LifelongRegressor

    model = LifelongRegressor(task=0, experts=experts, random_state=0).fit(*problem(10_000)[0])
    (x, y), (rows, targets) = problem(10_000, seed=1)
    tasks = list(zip(np.split(x, 10_000), np.split(y, 10_000), strict=True))
    figures = {"ms a task": timed(lambda: [model.partial_fit(*task) for task in tasks])[0] / 10}
    for name, table in (("array", rows), ("pandas", pd.DataFrame(rows))):
        pairs = [(table[i : i + 1], targets[i : i + 1]) for i in range(2000)]
        seconds, _ = timed(
            lambda p=pairs: [(model.predict(r), model.partial_fit(r, v)) for r, v in p]
        )
        figures[f"ms a row ({name})"] = seconds / 2
    return figures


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
    seconds, _ = timed(lambda: subprocess.run(run, check=True, capture_output=True), repeats)
    return {"seconds": seconds}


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
    return figures


def compare(name, ratio):
    print(f"{name}: {ratio:,.1f}", flush=True)


def mixed_models():
    fastest = run("mixedlm-rs", fit_case, fit_mixedlm_rs, None, 10_000)["seconds"]
    gpboost = run("GPBoost with slopes", fit_case, fit_gpboost, None, 10_000, 2)["seconds"]
    for experts in ("all", "linear"):
        ours = run(f"experts={experts}", fit_case, fit_headstart, experts, 10_000)["seconds"]
        added = run(f"experts={experts}, updates", update_case, experts)["ms a task"]
        compare(f"experts={experts}, times faster than GPBoost", gpboost / ours)
        compare(f"experts={experts}, times faster than mixedlm-rs", fastest / ours)
        compare(f"experts={experts}, new tasks for one mixedlm-rs refit", 1000 * fastest / added)


def streaming():
    cases = {
        "Vowpal Wabbit, from a file": (vowpal_wabbit_case,),
        "experts=linear": (stream_case, "linear"),
        "experts=full": (stream_case, "full"),
        "experts=intercept": (stream_case, "intercept"),
        "one full expert's loop": (filter_case,),
    }
    for name, case in cases.items():
        rates = run(name, *case)
        compare(f"{name}, times River's rows a second", rates["rows a second"] / rates["River's"])


def scaling():
    for experts in ("all", "linear"):
        small, middle, large = (
            run(f"experts={experts}, {n:,} tasks", fit_case, fit_headstart, experts, n, 2)
            for n in (1000, 10_000, 100_000)
        )
        compare("Time from 1,000 to 10,000 tasks", middle["seconds"] / small["seconds"])
        compare("Time from 10,000 to 100,000 tasks", large["seconds"] / middle["seconds"])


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


SECTIONS = {f.__name__: f for f in (mixed_models, streaming, scaling, million, start_up, control)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("sections", nargs="*", help=f"from {', '.join(SECTIONS)}; default: all")
    for library in ("OMP", "OPENBLAS", "RAYON"):
        os.environ[f"{library}_NUM_THREADS"] = "1"
    for section in parser.parse_args().sections or SECTIONS:
        print(f"\n{section}", flush=True)
        SECTIONS[section]()

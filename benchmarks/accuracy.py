"""Accuracy on new tasks, for each CSV table in a folder.

    uv run --group peers python benchmarks/accuracy.py FOLDER [--no-peers]

A table has a `task` column, a target `y`, and features. 70% of the tasks are history. Each other
task shows 5 random rows and is scored on the rest: by RMSE, or log loss for a 0/1 target, as a mean
over three seeds. Peers are fitted to the history and the shown rows together.
"""

import argparse
import math
import time
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.linalg import qr
from sklearn.metrics import log_loss, root_mean_squared_error
from threadpoolctl import threadpool_limits

from headstart import LifelongClassifier, LifelongRegressor

SEEDS = range(3)
ROWS_SHOWN = 5
MOST_SLOPES = 30  # past this, a mixed model with slopes takes many minutes


def split(table, seed):
    """Return the history, the rows that new tasks show, and the rows that they are scored on."""
    rng, tasks = np.random.default_rng(seed), [rows for _, rows in table.groupby("task")]
    tasks = [tasks[t] for t in rng.permutation(len(tasks))]
    n_old = math.ceil(0.7 * len(tasks))
    new = [rows.iloc[rng.permutation(len(rows))] for rows in tasks[n_old:]]
    new = [rows for rows in new if len(rows) > ROWS_SHOWN]
    shown, scored = ([rows[part] for rows in new] for part in np.s_[:ROWS_SHOWN, ROWS_SHOWN:])
    return pd.concat(tasks[:n_old]), pd.concat(shown), pd.concat(scored)


def lifelong(experts, history, shown, asked, binary, seed):
    kind = LifelongClassifier if binary else LifelongRegressor
    model = kind(task="task", experts=experts, random_state=seed)
    for rows in history, shown:
        model.partial_fit(rows.drop(columns="y"), rows.y)
    if binary:
        return model.predict_proba(asked)[:, 1], np.nan
    low, high = model.predict_interval(asked, level=0.9)
    return model.predict(asked), asked.y.between(low, high).mean()


def matrices(seen, asked):
    """Return task codes and standardised, linearly independent features, for each of the two."""
    both, n = pd.concat([seen, asked]), len(seen)
    x = pd.get_dummies(both.drop(columns=["task", "y"])).astype(float)
    x = ((x - x[:n].mean()) / x[:n].std()).replace([np.inf, -np.inf], 0).fillna(0).to_numpy()
    triangle, order = qr(x[:n], mode="r", pivoting=True)
    pivots = np.abs(triangle.diagonal())
    x, task = x[:, np.sort(order[pivots > 0.01 * pivots[0]])], pd.factorize(both.task)[0]
    return (task[:n], x[:n]), (task[n:], x[n:])


def mixed_model(with_slopes, history, shown, asked, binary, seed):
    from gpboost import GPModel

    seen = pd.concat([history, shown])
    (task, x), (asked_task, asked_x) = matrices(seen, asked)
    varies = (pd.DataFrame(x).groupby(task).std().max() > 1e-9).to_numpy()
    settings, where = {}, {}
    if with_slopes:
        if not 0 < varies.sum() <= MOST_SLOPES:
            return None, np.nan
        settings = {"group_rand_coef_data": x[:, varies], "cluster_ids": task}
        settings["ind_effect_group_rand_coef"] = [1] * varies.sum()
        where = {"group_rand_coef_data_pred": asked_x[:, varies], "cluster_ids_pred": asked_task}
    model = GPModel(
        likelihood="bernoulli_logit" if binary else "gaussian",
        group_data=task,
        matrix_inversion_method="cholesky",
        num_parallel_threads=1,
        **settings,
    )
    model.fit(seen.y.to_numpy(float), np.insert(x, 0, 1, axis=1))
    design = np.insert(asked_x, 0, 1, axis=1)
    return model.predict(X_pred=design, group_data_pred=asked_task, **where)["mu"], np.nan


def boosted_trees(history, shown, asked, binary, seed):
    """LightGBM with the task as a category, tuned by the same protocol inside the history."""
    import lightgbm

    def datasets(seen, asked):
        for rows, (task, x) in zip((seen, asked), matrices(seen, asked), strict=True):
            yield np.column_stack([task, x]), rows.y.to_numpy(float)

    def train(leaves, x, y, rounds, **options):
        settings = {"objective": "binary" if binary else "l2", "num_leaves": leaves, "seed": seed}
        settings |= {"num_threads": 1, "verbose": -1, "min_data_in_leaf": 10, "min_data_in_bin": 1}
        settings |= {"min_data_per_group": ROWS_SHOWN, "cat_smooth": 3, "cat_l2": 3}
        settings["max_bin_by_feature"] = [int(x[:, 0].max()) + 3] + [255] * (x.shape[1] - 1)
        rows = lightgbm.Dataset(x, y, categorical_feature=[0], params=settings)
        held = [rows.create_valid(*options.pop("held"))] if options else None
        stop = [lightgbm.early_stopping(20, verbose=False)] if held else None
        return lightgbm.train(settings, rows, rounds, valid_sets=held, callbacks=stop)

    *inner, held = split(history, seed)
    inner, held = datasets(pd.concat(inner), held)
    trials = {leaves: train(leaves, *inner, 1000, held=held) for leaves in (4, 16, 64)}
    leaves = min(trials, key=lambda n: min(trials[n].best_score["valid_0"].values()))
    seen, (x, _) = datasets(pd.concat([history, shown]), asked)
    return train(leaves, *seen, trials[leaves].best_iteration).predict(x), np.nan


OURS = {"headstart": partial(lifelong, "all"), "linear experts": partial(lifelong, "linear")}
PEERS = {
    "random intercept": partial(mixed_model, False),
    "random slopes": partial(mixed_model, True),
    "LightGBM": boosted_trees,
}


def score(method, table):
    """Return the mean error, coverage and seconds over the seeds."""
    binary, runs = table.y.isin([0, 1]).all(), []
    for seed in SEEDS:
        history, shown, asked = split(table, seed)
        start = time.process_time()
        prediction, coverage = method(history, shown, asked, binary, seed)
        measure = log_loss if binary else root_mean_squared_error
        error = np.nan if prediction is None else measure(asked.y, prediction)
        runs.append((error, coverage, time.process_time() - start))
    return np.mean(runs, axis=0)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--no-peers", action="store_true")
    arguments = parser.parse_args()
    methods, ratios = OURS if arguments.no_peers else OURS | PEERS, []
    print("| Table |", " | ".join(methods), "| Ratio to best peer | 90% coverage | Seconds |")
    for path in sorted(arguments.folder.glob("*.csv")):
        table = pd.read_csv(path, dtype={"task": str})
        with threadpool_limits(1):
            scores = {name: score(method, table) for name, method in methods.items()}
        error, coverage, seconds = scores["headstart"]
        best = pd.Series([scores[name][0] for name in PEERS if name in scores], dtype=float).min()
        ratios.append(error / best)
        cells = [f"{each[0]:.4g}" for each in scores.values()]
        cells += [f"{ratios[-1]:.3f}", f"{coverage:.3f}", f"{seconds:.1f}"]
        print(f"| {path.stem} |", " | ".join(cells).replace("nan", "-"), "|", flush=True)
    if not arguments.no_peers:
        print(f"Geometric mean {np.exp(np.log(ratios).mean()):.3f}, worst {max(ratios):.3f}")


if __name__ == "__main__":
    main()

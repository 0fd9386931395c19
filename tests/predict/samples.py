"""Small tables with known answers."""

import numpy as np
import pandas as pd

from headstart import LifelongRegressor


def staircase(rows_a_task=10, seed=0, n_tasks=20):
    """y = 10 * task + x + N(0, 1)."""
    rng = np.random.default_rng(seed)
    task = np.repeat(np.arange(n_tasks), rows_a_task)
    x = rng.normal(size=len(task))
    return pd.DataFrame({"task": task, "x": x}), 10 * task + x + rng.normal(size=len(task))


def random_slopes(n_tasks=40, rows_a_task=12, n_features=2, spread=0.7, seed=0):
    """Each task's intercept and slopes are 1 + spread * N(0, 1); the noise has s.d. 0.5."""
    rng = np.random.default_rng(seed)
    task = np.repeat(np.arange(n_tasks), rows_a_task)
    x = rng.normal(size=(len(task), n_features))
    coefficients = 1 + spread * rng.normal(size=(n_tasks, n_features + 1))
    y = coefficients[task, 0] + np.sum(x * coefficients[task, 1:], axis=1)
    table = pd.DataFrame(x, columns=[f"x{j}" for j in range(n_features)]).assign(task=task)
    return table, y + 0.5 * rng.normal(size=len(y))


def shops_and_mean(n_tasks=600, rows_a_task=20, seed=0):
    """y = N(50, 8) for the task - 4x + N(0, 1), with x from 1 to 5. Also return its mean."""
    rng = np.random.default_rng(seed)
    task = np.repeat(np.arange(n_tasks), rows_a_task)
    x = rng.uniform(1, 5, len(task))
    mean = rng.normal(50, 8, n_tasks)[task] - 4 * x
    return pd.DataFrame({"task": task, "x": x}), mean + rng.normal(size=len(task)), mean


def messy(n_rows=150, seed=0):
    """Interleaved tasks, with a category and a feature that is sometimes missing."""
    rng = np.random.default_rng(seed)
    task, x = rng.integers(9, size=n_rows), rng.normal(size=n_rows)
    colour = rng.choice(["red", "green", "blue"], size=n_rows, p=[0.6, 0.35, 0.05])
    y = task + np.sin(2 * x) + (colour == "red") + 0.3 * rng.normal(size=n_rows)
    x[rng.uniform(size=n_rows) < 0.08] = np.nan
    return pd.DataFrame({"task": task, "x": x, "colour": colour}), y


def rows(task, x=0.0, **others):
    task, x = np.broadcast_arrays(np.array(task, dtype=object, ndmin=1), x)
    return pd.DataFrame({"task": task, "x": x, **others})


def fitted(x, y, sample_weight=None, **settings):
    return LifelongRegressor(task="task", random_state=0, **settings).fit(x, y, sample_weight)


def coverage(model, x, y, level=0.9):
    low, high = model.predict_interval(x, level)
    return np.mean((low <= y) & (y <= high))


def rmse(a, b):
    return float(np.sqrt(np.mean((np.asarray(a) - b) ** 2)))


def shops(n_tasks=60, rows_a_task=20, seed=0, week=0):
    """y = N(50, 8) for the shop - 4 price + 2 promo + the shelf's number + N(0, 1)."""
    levels = np.random.default_rng(seed).normal(50, 8, n_tasks)
    rng = np.random.default_rng([seed, week])
    shop = np.tile(np.arange(n_tasks), rows_a_task)
    price, promo, idle = rng.uniform(1, 5, len(shop)), *rng.normal(size=(2, len(shop)))
    shelf = rng.integers(3, size=len(shop))
    table = {
        "shop": [f"shop-{k:05}" for k in shop],
        "price": price,
        "promo": promo,
        "idle": idle,
        "shelf": np.array(["low", "middle", "top"])[shelf],
    }
    y = levels[shop] - 4 * price + 2 * promo + shelf + rng.normal(size=len(shop))
    return pd.DataFrame(table), y

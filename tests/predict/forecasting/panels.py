"""Made-up fleets in time."""

import numpy as np
import pandas as pd

from headstart import LifelongRegressor


def shops(n_tasks=20, n_steps=48, *, seed=0, wander=0.3, season=4.0, price=False):
    """Levels that wander around 50, a season of 12 steps, and noise of s.d. 1."""
    rng = np.random.default_rng(seed)
    time = np.arange(n_steps)
    level = rng.normal(50, 8, (n_tasks, 1)) + rng.normal(0, wander, (n_tasks, n_steps)).cumsum(1)
    mean = level + season * rng.normal(1, 0.2, (n_tasks, 1)) * np.sin(2 * np.pi * time / 12)
    table = pd.DataFrame(
        {"shop": np.repeat([f"s{k}" for k in range(n_tasks)], n_steps), "t": np.tile(time, n_tasks)}
    )
    table["y"] = (mean + rng.normal(size=mean.shape)).ravel()
    if price:
        table["price"] = rng.uniform(1, 5, len(table))
        table["y"] -= 4 * table["price"]
    return table


def xy(table):
    return table.drop(columns="y"), table["y"]


def regressor(**settings):
    return LifelongRegressor(**{"task": "shop", "time": "t", "random_state": 0} | settings)


def fitted(table, **settings):
    return regressor(**settings).fit(*xy(table))


def rmse(model, table):
    return float(np.sqrt(np.mean((model.predict(xy(table)[0]) - table["y"]) ** 2)))


def coverage(model, table):
    low, high = model.predict_interval(xy(table)[0])
    return float(np.mean((low <= table["y"]) & (table["y"] <= high)))


def on_days(n_tasks, n_steps, *, start="2024-01-01", step="D", seed=0):
    """Steady levels around 100, with noise of s.d. 3, on dates."""
    rng = np.random.default_rng(seed)
    shop = np.repeat([f"s{k}" for k in range(n_tasks)], n_steps)
    times = np.tile(pd.date_range(start, periods=n_steps, freq=step), n_tasks)
    y = rng.uniform(80, 120, n_tasks).repeat(n_steps) + rng.normal(0, 3, len(shop))
    return pd.DataFrame({"shop": shop, "t": times, "y": y})

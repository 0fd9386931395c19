"""Small tables in which it is known whether transfer can help, and a small fleet."""

from dataclasses import replace

import numpy as np
import pandas as pd

from headstart.workflows.fleets.simulation import built_in_fleet, run_fleet


def shops(kind="related", n_tasks=24, n_rows=22, seed=0):
    """Tasks that share slopes and differ in level, are all alike, or share nothing."""
    rng = np.random.default_rng(seed)
    task, x = np.arange(n_tasks).repeat(n_rows), rng.normal(size=(n_tasks * n_rows, 4))
    levels, slopes = 5 * rng.normal(size=n_tasks), np.tile([3.0, -2, 1, 2], (n_tasks, 1))
    if kind == "alike":
        levels[:] = 0
    if kind == "unrelated":
        levels, slopes = 100 * levels, 0 * slopes
    table = pd.DataFrame(x, columns=["price", "rain", "staff", "ads"])
    table.insert(0, "shop", [f"s{t}" for t in task])
    table["sales"] = levels[task] + np.sum(slopes[task] * x, axis=1) + rng.normal(size=len(x))
    return table


def split(table):
    return table.drop(columns="sales"), table["sales"]


def fleet_run(n_tasks=5, names=None, baselines=("alone",), episodes=8):
    fleet = built_in_fleet("spring-mass", n_tasks, 0)
    if names:
        fleet.tasks[:] = [replace(t, name=name) for t, name in zip(fleet.tasks, names, strict=True)]
    return run_fleet(fleet, fleet.learner(0), episodes=episodes, seed=0, baselines=baselines)

"""Measured regret on ten plants visited in turn, and the exponent of its growth.

python benchmarks/control_regret.py [--workers N] [PLOT.svg]
"""

from itertools import product

import numpy as np
from matplotlib.figure import Figure
from spreading import parser, spread

from headstart.control.plants.families import FAMILIES
from headstart.workflows.fleets.simulation import (
    EPISODES_PER_ROUND,
    built_in_fleet,
    introduce,
    play_round,
)

N_TASKS, N_SEEDS, N_ROUNDS = 10, 5, 1000
METHODS = ("default", "published")
FITTED = np.geomspace(100, N_ROUNDS, 20).astype(int)


def run_seed(family, method, seed):
    """Return the noise-free gap of the policy that played each round."""
    fleet, gaps = built_in_fleet(family, N_TASKS, seed), []
    learner = fleet.learner(seed, method=method)
    for task in fleet.tasks:
        introduce(learner, task)
    for task in fleet.tasks * (N_ROUNDS // N_TASKS):
        gaps.append(task.gap(learner.policy(task.name).gains))
        play_round(learner, task, EPISODES_PER_ROUND, seed)
    return gaps


def measure(flags):
    """Return the gaps of each family and method, (seeds, rounds)."""
    pairs = list(product(FAMILIES, METHODS))
    jobs = [(*pair, seed) for pair in pairs for seed in range(N_SEEDS)]
    gaps = np.array(spread(run_seed, jobs, flags))
    return dict(zip(pairs, gaps.reshape(len(pairs), N_SEEDS, N_ROUNDS), strict=True))


def regret(gaps, cap=np.inf):
    """Return the median seed's summed gap. One unstable policy can outweigh all the others, which
    flatters the exponent, so it is also taken with each gap capped."""
    return np.median(np.minimum(gaps, cap).cumsum(axis=1), axis=0)


def exponent(curve):
    return np.polyfit(np.log(FITTED), np.log(curve[FITTED - 1]), 1)[0]


def plot(results, path):
    figure = Figure(figsize=(9, 3.6), layout="constrained")
    rounds = np.unique(np.geomspace(1, N_ROUNDS, 60).astype(int))
    for axis, family in zip(figure.subplots(1, len(FAMILIES)), FAMILIES, strict=True):
        for method in METHODS:
            curve = regret(results[family, method], cap=1)
            axis.loglog(rounds, curve[rounds - 1], label=f"{method}, slope {exponent(curve):.2f}")
        axis.set(title=family, xlabel="round")
        axis.legend(loc="upper center", bbox_to_anchor=(0.5, -0.3), frameon=False)
    figure.supylabel("summed gap, each capped at 1", size="medium")
    figure.savefig(path, metadata={"Date": None})


if __name__ == "__main__":
    arguments = parser(__doc__)
    arguments.add_argument("plot", nargs="?", default="control-regret.svg")
    flags = arguments.parse_args()
    results = measure(flags)
    print("| family | method | regret | exponent | capped regret | capped exponent |")
    print("|" + " --- |" * 6)
    for (family, method), gaps in results.items():
        cells = [f"{c[-1]:.3g} | {exponent(c):.2f}" for c in (regret(gaps), regret(gaps, cap=1))]
        print(f"| {family} | {method} | {cells[0]} | {cells[1]} |")
    plot(results, flags.plot)

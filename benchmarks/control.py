"""What transfer buys on the built-in families, and whether any policy breaks its limits.

python benchmarks/control.py [--workers N]
"""

from dataclasses import replace
from itertools import product

import numpy as np
from spreading import parser, spread

from headstart.control.plants.families import FAMILIES
from headstart.workflows.fleets.simulation import built_in_fleet, least_margin, train_in_turn

N_TASKS, N_SEEDS, N_EPISODES, FIRST_SCORED = 30, 5, 80, 10
SETUPS = [
    ("default", "exact"),
    ("default", "inexact"),
    ("default", "random"),
    ("default", "none"),
    ("warm_start", "none"),
    ("alone", "none"),
    ("lqr", "none"),
    ("published", "none"),
]


def described(fleet, kind, seed):
    """Inexact descriptors carry noise of s.d. 0.3, against their own 0.58."""
    rng = np.random.default_rng([seed, 1])
    change = {
        "exact": lambda z: z,
        "inexact": lambda z: z + rng.normal(0, 0.3, len(z)),
        "random": lambda z: rng.uniform(-1, 1, len(z)),
        "none": lambda z: None,
    }[kind]
    tasks = [replace(task, descriptors=change(task.descriptors)) for task in fleet.tasks]
    return replace(fleet, tasks=tasks)


def run_seed(family, seed):
    """Return each setup's figures on one fleet."""
    fleet, figures = built_in_fleet(family, N_TASKS, seed), {}
    for method, descriptors in SETUPS:
        learner, runs, margins = fleet.learner(seed, method=method), [], []
        told = described(fleet, descriptors, seed)
        for run in train_in_turn(told, learner, episodes=N_EPISODES, seed=seed):
            runs.append(run)
            margins += list(run.margins)
            margins += [
                least_margin(t, learner.policy(t.name).gains) for t in fleet.tasks[: len(runs)]
            ]
        figures[method, descriptors] = {
            "episodes": [run.episodes_until(0.05) for run in runs[FIRST_SCORED:]],
            "final": [run.gaps[-1] for run in runs],
            "diverged": np.concatenate([run.diverged for run in runs]),
            "margins": margins,
        }
    return figures


def measure(flags):
    """Return a row for each family and setup."""
    jobs = list(product(FAMILIES, range(N_SEEDS)))
    results = dict(zip(jobs, spread(run_seed, jobs, flags), strict=True))
    rows = []
    for family, setup in product(FAMILIES, SETUPS):
        seeds = [results[family, seed][setup] for seed in range(N_SEEDS)]
        episodes, final, diverged, margins = (
            np.concatenate([each[key] for each in seeds]) for key in seeds[0]
        )
        rows.append(
            {
                "family": family,
                "method": setup[0],
                "descriptors": setup[1],
                "episodes to 5%": f"{episodes.mean():.2f} ± "
                f"{episodes.std(ddof=1) / np.sqrt(len(episodes)):.2f}",
                "median final gap": f"{np.median(final):.2%}",
                "end within 5%": f"{np.mean(final <= 0.05):.1%}",
                "diverged": f"{diverged.sum()} ({diverged.mean():.2%})",
                "policies outside limits": f"{np.sum(margins < -1e-9)} of {len(margins):,}",
            }
        )
    return rows


if __name__ == "__main__":
    table = measure(parser(__doc__).parse_args())
    for cells in table[0], ["---"] * len(table[0]), *(row.values() for row in table):
        print("|", " | ".join(cells), "|")

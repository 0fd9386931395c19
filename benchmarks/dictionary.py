"""The dictionary samplers' accuracy and speed: python benchmarks/dictionary.py"""

import json
import time
from dataclasses import replace

import numpy as np
from threadpoolctl import threadpool_limits

from headstart.predict.published.descent import Rows, replay
from headstart.predict.published.samplers import unit_columns
from headstart.workflows.reproduce.dictionary import PROBLEMS, STEP, reproduce_dictionary

PUBLISHED = PROBLEMS["published"]
N_PARTICLES = 128


def seconds(work, repeats=1):
    """Return the least processor time that `work` takes."""
    times = []
    for _ in range(repeats):
        start = time.process_time()
        work()
        times.append(time.process_time() - start)
    return min(times)


def learning_seconds(n_tasks, seed):
    problem = replace(PUBLISHED, n_tasks=n_tasks)
    _, x, y = problem.draw(seed)
    return seconds(lambda: list(map(problem.learner(seed).learn_task, x, y)))


def growth(n_seeds=5):
    """Time the particle sampler on the published problem, and on ten times its tasks."""
    learning_seconds(5, 0)  # compile
    times = np.array([[learning_seconds(n, seed) for n in (150, 1500)] for seed in range(n_seeds)])
    return {
        "seconds_150_tasks": times[:, 0].mean(),
        "seconds_1500_tasks": times[:, 1].mean(),
        "ratio": times[:, 1].sum() / times[:, 0].sum(),
        "worst_ratio": (times[:, 1] / times[:, 0]).max(),
    }


def numpy_loop(x, y, dictionaries):
    """Score (d, k, n) dictionaries with a Python loop over rows, and NumPy across dictionaries."""
    total = np.zeros(dictionaries.shape[2])
    for rows, targets in zip(x, y, strict=True):
        codes = np.zeros(dictionaries.shape[1:])
        for features, target in zip(np.tensordot(rows, dictionaries, 1), targets, strict=True):
            errors = (codes * features).sum(axis=0) - target
            total += errors**2 / len(targets)
            codes -= 2 * STEP * errors * features
    return total


def scoring_speed():
    """Return particle-rows a second: compiled, and by NumPy loops over rows."""
    _, x, y = PUBLISHED.draw(0)
    shape = (PUBLISHED.n_features, PUBLISHED.n_atoms, N_PARTICLES)
    dictionaries = unit_columns(np.random.default_rng(0).normal(size=shape))
    rows = Rows.join([Rows.of_task(*task, STEP) for task in zip(x, y, strict=True)])
    totals = replay(rows, dictionaries, "squared", None)[0]
    np.testing.assert_allclose(totals, numpy_loop(x, y, dictionaries))

    compiled = (
        y.size * N_PARTICLES / seconds(lambda: replay(rows, dictionaries, "squared", None), 9)
    )
    single = y.size / seconds(lambda: numpy_loop(x, y, dictionaries[:, :, :1]), 3)
    across = y.size * N_PARTICLES / seconds(lambda: numpy_loop(x, y, dictionaries), 3)
    return {
        "compiled": compiled,
        "numpy_one_particle_at_a_time": single,
        "numpy_across_particles": across,
        "speedup": compiled / single,
        "speedup_over_numpy_across_particles": compiled / across,
    }


def measure():
    """Return every figure, on one core."""
    with threadpool_limits(1):
        return {
            "scoring_speed": scoring_speed(),
            "growth": growth(),
            "published": reproduce_dictionary("published", n_runs=20).figures(),
            "transfer": reproduce_dictionary("transfer", n_runs=5).figures(),
        }


if __name__ == "__main__":
    print(json.dumps(measure(), indent=2))

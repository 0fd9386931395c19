"""The dictionary experiment of Alquier, Mai and Pontil (2017), and one where transfer pays."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from headstart._results.reproductions import NO_TRANSFER, ORACLE, DictionaryExperiment, ProblemSize
from headstart._utils.arrays import Floats
from headstart._utils.settings import choice
from headstart.predict import DictionaryLearner, OnlineGradient
from headstart.predict.published.samplers import unit_columns
from headstart.workflows.parallel import Mapper, over_seeds
from headstart.workflows.progress import Watch, unwatched

STEP, NOISE = 0.1, 0.1


@dataclass(frozen=True)
class Problem(ProblemSize):
    """Tasks y = x @ D @ code + noise, with the entries of x and of codes uniform on [-1, 1]."""

    def draw(self, seed: int) -> tuple[Floats, Floats, Floats]:
        """Return D, (n_features, n_atoms), and the tasks' x and y, stacked along a first axis."""
        rng = np.random.default_rng(seed)
        dictionary = unit_columns(rng.normal(size=(self.n_features, self.n_atoms)))
        codes = rng.uniform(-1, 1, (self.n_tasks, self.n_atoms))
        x = rng.uniform(-1, 1, (self.n_tasks, self.n_rows, self.n_features))
        y = np.einsum("tik,tk->ti", x @ dictionary, codes)
        return dictionary, x, y + NOISE * rng.normal(size=y.shape)

    def learner(self, seed: int, **settings: Any) -> DictionaryLearner:
        return DictionaryLearner(
            n_features=self.n_features,
            n_atoms=self.n_atoms,
            step=STEP,
            horizon=self.n_tasks,
            random_state=seed,
            **settings,
        )


PROBLEMS = {"published": Problem(150, 100, 5, 2), "transfer": Problem(300, 30, 20, 3)}

# The paper states neither its rate nor its proposal. These match the curves in its figure.
LEARNERS: dict[str, dict[str, Any]] = {
    "chain, 10 moves, rate 50": {"sampler": "metropolis", "n_moves": 10, "rate": 50},
    "chain, 1 move, rate 50": {"sampler": "metropolis", "n_moves": 1, "rate": 50},
    "chain, 10 moves, theory's rate": {"sampler": "metropolis", "n_moves": 10, "rate": "theory"},
    "particles, self-tuned rate": {},
}


def run_once(problem: Problem, seed: int) -> dict[str, Floats]:
    """Return each method's summed loss on each task of one draw of the problem."""
    dictionary, x, y = problem.draw(seed)
    alone, curves = OnlineGradient(step=STEP), {}
    for method, features in ((ORACLE, x @ dictionary), (NO_TRANSFER, x)):
        predictions = np.array(list(map(alone.predict_online, features, y)))
        curves[method] = np.sum((predictions - y) ** 2, axis=1)
    for method, settings in LEARNERS.items():
        learner = problem.learner(seed, **settings)
        curves[method] = np.sum(list(map(learner.learn_task, x, y)), axis=1)
    return curves


def reproduce_dictionary(
    name: str, *, n_runs: int = 20, seed: int = 0, mapper: Mapper = map, watch: Watch = unwatched
) -> DictionaryExperiment:
    """Run every method on `n_runs` draws of one of `PROBLEMS`, with seeds from `seed` on."""
    problem = PROBLEMS[choice(name, "problem", PROBLEMS)]
    runs = over_seeds(partial(run_once, problem), seed, n_runs, mapper, watch)
    curves = {method: np.array([run[method] for run in runs]) for method in runs[0]}
    return DictionaryExperiment(name, problem, curves)

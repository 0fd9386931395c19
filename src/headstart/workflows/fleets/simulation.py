"""Run a learner over a fleet of simulated plants, and record what happened."""

import hashlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Protocol

import numpy as np

from headstart._results.fleets import FleetResult, TaskRun, Trajectories
from headstart._utils.arrays import Floats
from headstart._utils.settings import count
from headstart.control import Episode, Policy, PolicyLearner, Polytope
from headstart.control.learner import Learner
from headstart.control.plants.families import draw_family
from headstart.control.task import Terms

EPISODES_PER_ROUND = 4


class Simulator(Protocol):
    def __call__(self, policy: Policy, n_episodes: int, *, seed: int) -> list[Episode]:
        """Return episodes of `policy`."""


@dataclass(frozen=True, kw_only=True)
class FleetTask:
    """A plant: what the learner is told, how to run it and, where known, its exact gap.

    `options` holds any other arguments of `add_task`. `plant` is a text that changes if it does.
    """

    name: str
    simulate: Simulator
    safe_gains: Floats
    constraint: Polytope | None = None
    descriptors: Floats | None = None
    options: Terms = field(default_factory=Terms)
    gap: Callable[[Floats], float] | None = None
    plant: str = ""


@dataclass(frozen=True, kw_only=True)
class Fleet:
    """Plants of one shape. `options` holds arguments of the learner, such as `noise`."""

    name: str
    tasks: list[FleetTask]
    options: dict[str, Any] = field(default_factory=dict)
    method: str | None = None

    @property
    def shape(self) -> tuple[int, ...]:
        """(n_actions, n_features)."""
        return self.tasks[0].safe_gains.shape

    def learner(
        self, seed: int, kind: Callable[..., Learner] = PolicyLearner, **options: object
    ) -> Learner:
        n_actions, n_features = self.shape
        return kind(n_features, n_actions, random_state=seed, **self.options, **options)


def built_in_fleet(family: str, n_tasks: int, seed: int) -> Fleet:
    """Return plants drawn from "spring-mass", "cart-pole" or "quadrotor"."""
    members = draw_family(family, count(n_tasks, "tasks"), count(seed, "seed", least=0))
    tasks = [
        FleetTask(
            name=f"{family}-{number}",
            simulate=member.plant.rollout,
            safe_gains=member.safe_gains,
            constraint=member.constraint,
            descriptors=member.descriptors,
            gap=member.scorer.gap,
        )
        for number, member in enumerate(members, 1)
    ]
    return Fleet(name=family, tasks=tasks)


def run_fleet(
    fleet: Fleet,
    learner: Learner,
    *,
    episodes: int,
    seed: int,
    batch: int = EPISODES_PER_ROUND,
    baselines: Sequence[str] = (),
    on_round: Callable[[int], None] = lambda _: None,
) -> FleetResult:
    """Bring each task in turn up to `episodes`, then run each of `baselines` from nothing.

    `baselines` are methods of `PolicyLearner`. `on_round` hears each round's number of episodes.
    """
    train = partial(
        train_in_turn, fleet, episodes=episodes, seed=seed, batch=batch, on_round=on_round
    )
    others = {method: fleet.learner(seed, method=method) for method in baselines}
    runs = list(train(learner))
    last = fleet.tasks[-1]
    before, after = (
        last.simulate(Policy(gains, np.zeros(len(gains))), 1, seed=seed)[0].features
        for gains in (last.safe_gains, runs[-1].gains[-1])
    )
    return FleetResult(
        fleet=fleet.name,
        summary=learner.summary(),
        runs=runs,
        baselines={name: list(train(other)) for name, other in others.items()},
        trajectories=Trajectories(task=last.name, before=before, after=after),
    )


def train_in_turn(
    fleet: Fleet,
    learner: Learner,
    *,
    episodes: int,
    seed: int,
    batch: int = EPISODES_PER_ROUND,
    on_round: Callable[[int], None] = lambda _: None,
) -> Iterator[TaskRun]:
    """Yield each task's run as it ends. A learner that stopped midway goes on where it was."""
    episodes, batch = count(episodes, "episodes", least=0), count(batch, "batch")
    known = set(learner.tasks)
    for task in fleet.tasks:
        if task.name not in known:
            introduce(learner, task)
        counts, gains = [learner.n_episodes(task.name)], [learner.policy(task.name).gains]
        costs, diverged = [], []
        while counts[-1] < episodes:
            played = play_round(learner, task, min(batch, episodes - counts[-1]), seed)
            costs += [episode.costs.sum() for episode in played]
            diverged += [episode.diverged for episode in played]
            counts.append(counts[-1] + len(played))
            gains.append(learner.policy(task.name).gains)
            on_round(len(played))
        yield TaskRun(
            name=task.name,
            costs=np.array(costs),
            diverged=np.array(diverged, bool),
            episodes_before=np.array(counts),
            gains=np.array(gains),
            margins=np.array([least_margin(task, each) for each in gains]),
            gaps=None if task.gap is None else np.array([task.gap(each) for each in gains]),
        )


def introduce(learner: Learner, task: FleetTask) -> None:
    terms = Terms(
        constraint=task.constraint, safe_gains=task.safe_gains, descriptors=task.descriptors
    )
    learner.add_task(task.name, **terms | task.options)
    learner._find(task.name).plant = task.plant


def play_round(learner: Learner, task: FleetTask, n_episodes: int, seed: int) -> list[Episode]:
    """Run what the task asks for, tell the learner, and return the episodes."""
    # The plant's draws depend on nothing but the place in the run, so a resumed run repeats them.
    place = hashlib.sha256(f"{seed} {learner.n_episodes(task.name)} {task.name}".encode()).digest()
    episodes = task.simulate(learner.ask(task.name), n_episodes, seed=int.from_bytes(place[:4]))
    learner.update(task.name, episodes)
    return episodes


def least_margin(task: FleetTask, gains: Floats) -> float:
    if task.constraint is None:
        return np.inf
    return float(task.constraint.margins(gains).min(initial=np.inf))

"""CPU time of rollouts, projections and rounds, each beside its usual alternative.

python benchmarks/control_speed.py    (needs the cvxpy extra)
"""

import time
from itertools import product

import cvxpy as cp
import gymnasium
import numpy as np
from threadpoolctl import threadpool_limits
from timing import in_turns

from headstart.control import Policy, Polytope
from headstart.control.constraints.projection import project, repair
from headstart.control.plants.families import draw_family
from headstart.workflows.fleets.simulation import EPISODES_PER_ROUND, built_in_fleet, introduce

ENVIRONMENTS = {"spring-mass": "SpringMass", "cart-pole": "CartPole", "quadrotor": "Quadrotor"}


def seconds_each(ours, repeats, theirs):
    """Our call is too quick to time once, so it is repeated in each turn."""
    times, _ = in_turns(lambda: [ours() for _ in range(repeats)], theirs, n_turns=40)
    return times / [repeats, 1]


def rollout_speed(family, n_episodes):
    """Both sides run the same plant and noisy policy, for `n_episodes` of 100 steps at once."""
    name = f"headstart/{ENVIRONMENTS[family]}-v0"
    vector = gymnasium.make_vec(name, n_episodes, vectorization_mode="sync")
    plant, gains = gymnasium.make(name).unwrapped, draw_family(family, 1, 0)[0].safe_gains
    policy = Policy(gains, np.full(len(gains), 0.3))

    def step_through():
        observations, _ = vector.reset(seed=0)
        for _ in range(100):
            observations = vector.step(policy.act(observations))[0]

    def roll_out():
        return sum(len(episode.costs) for episode in plant.rollout(policy, n_episodes))

    fast, slow = seconds_each(roll_out, 100, step_through)
    ours, theirs = roll_out() / fast, 100 * n_episodes / slow
    return {"steps a second": ours, "SyncVectorEnv": theirs, "ratio": ours / theirs}


def projection_speed():
    """Project 18 gains on 192 rows, the quadrotor's actuator limit, in a new metric each time."""
    rng = np.random.default_rng(0)
    rows = np.kron(np.eye(3), np.array(list(product([-1.0, 1.0], repeat=6))))
    constraint = Polytope(rows, np.full(len(rows), 2.0))
    roots = rng.normal(size=(20, 40, 18))
    problems = list(zip(rng.normal(size=(20, 18)), roots.mT @ roots, strict=True))

    def ours():
        return [repair(constraint, project(constraint, *problem)) for problem in problems]

    def by_cvxpy():
        points = []
        for target, metric in problems:
            x = cp.Variable(18)
            distance = cp.quad_form(x - target, cp.psd_wrap(metric))
            cp.Problem(cp.Minimize(distance), [rows @ x <= constraint.b]).solve(solver="CLARABEL")
            points.append(x.value)
        return points

    fast, slow = seconds_each(ours, 50, by_cvxpy) / len(problems)
    return {
        "ms": 1e3 * fast,
        "cvxpy ms": 1e3 * slow,
        "ratio": slow / fast,
        "largest difference": float(np.abs(np.subtract(ours(), by_cvxpy())).max()),
    }


def round_speed(n_tasks, rounds_a_task):
    """Time quadrotors arriving in turn: adding, asking, rollouts, updates and refits."""
    fleet = built_in_fleet("quadrotor", n_tasks, 0)
    learner, simulating = fleet.learner(0), 0.0
    start = time.process_time()
    for number, task in enumerate(fleet.tasks):
        introduce(learner, task)
        for seed in range(number * rounds_a_task, (number + 1) * rounds_a_task):
            policy = learner.policy(task.name)
            simulating -= time.process_time()
            episodes = task.simulate(policy, EPISODES_PER_ROUND, seed=seed)
            simulating += time.process_time()
            learner.update(task.name, episodes)
    per_round = 1e3 / (n_tasks * rounds_a_task)
    return {"ms": per_round * (time.process_time() - start), "in rollouts": per_round * simulating}


def measure():
    """Return every figure, by the name of its case."""
    with threadpool_limits(1):
        figures = {
            f"rollouts, {family}, {n_episodes} at once": rollout_speed(family, n_episodes)
            for family, n_episodes in product(ENVIRONMENTS, (4, 64))
        }
        figures["projection"] = projection_speed()
        round_speed(3, 3)  # compiles
        for n_tasks, n_runs in (10, 20), (1000, 1):
            runs = [round_speed(n_tasks, 20) for _ in range(n_runs)]
            means = {name: np.mean([run[name] for run in runs]) for name in runs[0]}
            figures[f"round, {n_tasks} tasks"] = means
    return figures


if __name__ == "__main__":
    for case, figures in measure().items():
        print(f"{case}:", ", ".join(f"{name} {value:.3g}" for name, value in figures.items()))

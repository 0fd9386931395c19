"""Episodes that `method="scores"` needs, beside augmented random search, on varied plants.

python benchmarks/control_scores.py [--workers N] [ENVIRONMENT ...]    (needs the mujoco extra)
"""

import warnings
from itertools import product

import gymnasium
import mujoco
import numpy as np
from spreading import parser, spread

from headstart.control import PolicyLearner

N_PLANTS, FIRST_SCORED, N_SEEDS, N_EPISODES, EVERY = 5, 2, 3, 120, 8
# The episodes that judge a policy, and then the search's step and exploration: the best of a grid.
ENVIRONMENTS = {
    "Pendulum-v1": (16, 0.1, 0.3),
    "Reacher-v5": (16, 0.003, 0.01),
    "Swimmer-v5": (1, 0.1, 0.1),
}
DIRECTIONS, BEST_DIRECTIONS = 4, 2


def make_plant(name, descriptor):
    """Scale every mass by 2^descriptor."""
    if name == "Pendulum-v1":
        env = gymnasium.make(name, disable_env_checker=True)
        env.unwrapped.m *= 2**descriptor
        return env
    env = gymnasium.make(name, disable_env_checker=True)
    model = env.unwrapped.model
    model.body_mass[:] *= 2**descriptor
    model.body_inertia[:] *= 2**descriptor
    mujoco.mj_setConst(model, env.unwrapped.data)
    return env


def play(env, gains, seed=None, offset=0.0):
    """Return an episode's return and its observations."""
    seen, total, done = [env.reset(seed=seed)[0]], 0.0, False
    low, high = env.action_space.low, env.action_space.high
    while not done:
        observation, reward, *ends, _ = env.step((gains @ (seen[-1] - offset)).clip(low, high))
        seen.append(observation)
        total, done = total + reward, any(ends)
    return total, seen


def by_scores(learner, task, env):
    """Yield the policy after every `EVERY` episodes."""
    for episode in range(N_EPISODES + 1):
        if not episode % EVERY:
            yield learner.policy(task).gains, 0.0
        if episode < N_EPISODES:
            gains = learner.ask(task).gains
            learner.tell(task, gains, -play(env, gains)[0])


def by_random_search(env, rng, step, exploration, start=None):
    """ARS V2-t (Mania, Guy and Recht, 2018), which also sees and standardises the observations."""
    shape = env.action_space.shape + env.observation_space.shape
    weights, sums = start or (np.zeros(shape), np.zeros((3, shape[1])))
    for episode in range(0, N_EPISODES + 1, 2 * DIRECTIONS):
        mean, square = sums[1:] / sums[0].clip(1)
        scale = np.sqrt(np.where(square - mean**2 > 1e-8, square - mean**2, 1.0))
        yield weights / scale, mean, (weights, sums)
        if episode == N_EPISODES:
            return
        directions, returns = rng.standard_normal((DIRECTIONS, *shape)), np.zeros((DIRECTIONS, 2))
        for k, side in product(range(DIRECTIONS), (0, 1)):
            tried = weights + (1 - 2 * side) * exploration * directions[k]
            returns[k, side], seen = play(env, tried / scale, offset=mean)
            sums = sums + [np.sum(np.power(seen, power), axis=0) for power in range(3)]
        best = np.argsort(-returns.max(axis=1))[:BEST_DIRECTIONS]
        slope = np.tensordot(returns[best, 0] - returns[best, 1], directions[best], 1)
        weights = weights + step * slope / (BEST_DIRECTIONS * returns[best].std() + 1e-12)


def run_seed(name, method, seed):
    """Return each plant's return after every `EVERY` episodes, on episodes that nobody learned."""
    warnings.simplefilter("ignore", UserWarning)  # of trials that went badly
    n_judging, *settings = ENVIRONMENTS[name]
    rng, learner, start, curves = np.random.default_rng(seed), None, None, []
    for task, descriptor in enumerate(rng.uniform(-1, 1, N_PLANTS)):
        if method == "search" and task < FIRST_SCORED:
            continue
        with make_plant(name, descriptor) as env, make_plant(name, descriptor) as judge:
            env.reset(seed=1000 + seed * N_PLANTS + task)
            if method == "scores":
                sizes = env.observation_space.shape + env.action_space.shape
                learner = learner or PolicyLearner(*sizes, method="scores", random_state=seed)
                learner.add_task(task, descriptors=[descriptor])
                policies = list(by_scores(learner, task, env))
            else:
                policies = list(by_random_search(env, rng, *settings, start))
                start = policies[-1][2] if method == "warm search" else None
            if task >= FIRST_SCORED:
                curves.append(
                    [
                        np.mean([play(judge, gains, i, offset)[0] for i in range(n_judging)])
                        for gains, offset, *_ in policies
                    ]
                )
    return curves


def episodes_until(curves, goals):
    """Return when each curve first reaches its goal. Never counts as `N_EPISODES` + `EVERY`."""
    reached = np.column_stack([curves >= goals[:, None], np.ones(len(curves), bool)])
    return EVERY * reached.argmax(axis=1)


if __name__ == "__main__":
    arguments = parser(__doc__)
    arguments.add_argument("environments", nargs="*", default=list(ENVIRONMENTS))
    flags, methods = arguments.parse_args(), ("scores", "search", "warm search")
    print("| environment | method | first return | last return | episodes to the goal | never |")
    print("|" + " --- |" * 6)
    for name in flags.environments:
        jobs = list(product([name], methods, range(N_SEEDS)))
        results = np.reshape(spread(run_seed, jobs, flags), (3, -1, N_EPISODES // EVERY + 1))
        for method, curves in zip(methods, results, strict=True):
            needed = episodes_until(curves, results[1, :, -1])
            print(
                f"| {name} | {method} | {curves[:, 0].mean():.4g} | {curves[:, -1].mean():.4g} "
                f"| {needed.mean():.0f} | {np.sum(needed > N_EPISODES)} of {len(needed)} |",
                flush=True,
            )

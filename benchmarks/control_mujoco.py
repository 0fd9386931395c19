"""Transfer on Gymnasium's InvertedPendulum, with varied masses and its own reward.

python benchmarks/control_mujoco.py [--workers N]    (needs the mujoco extra)
"""

from itertools import product

import gymnasium
import mujoco
import numpy as np
from spreading import parser, spread

from headstart.control import PolicyLearner, run_episodes

N_TASKS, N_SEEDS, FIRST_SCORED, MOST_EPISODES, BATCH = 8, 5, 4, 300, 4
METHODS = ("alone", "warm_start", "default")


def pendulum(descriptors):
    """Scale the cart's and the pole's mass by 2^descriptor."""
    env = gymnasium.make("InvertedPendulum-v5")
    model = env.unwrapped.model
    for body, factor in zip(("cart", "pole"), 2**descriptors, strict=True):
        model.body(body).mass *= factor
        model.body(body).inertia *= factor
    mujoco.mj_setConst(model, env.unwrapped.data)
    return env


def run_seed(method, seed):
    """Return how many episodes each later task had before a round in which none fell.

    Tasks start from zero gains, which fall. A task ends at that round, or at `MOST_EPISODES`.
    """
    learner = PolicyLearner(4, 1, method=method, random_state=seed)
    needed = []
    for task, descriptors in enumerate(np.random.default_rng(seed).uniform(-1, 1, (N_TASKS, 2))):
        if method == "alone" and task < FIRST_SCORED:
            continue
        learner.add_task(task, descriptors=descriptors)
        with pendulum(descriptors) as env:
            env.reset(seed=seed * N_TASKS + task)
            spent = 0
            while spent < MOST_EPISODES:
                episodes = run_episodes(env, learner.policy(task), BATCH)
                learner.update(task, episodes)
                if not any(episode.terminated for episode in episodes):
                    break
                spent += BATCH
        if task >= FIRST_SCORED:
            needed.append(spent)
    return needed


def measure(flags):
    """Return each method's episodes needed, over seeds and later tasks."""
    jobs = list(product(METHODS, range(N_SEEDS)))
    needed = np.array(spread(run_seed, jobs, flags))
    return dict(zip(METHODS, needed.reshape(len(METHODS), -1), strict=True))


if __name__ == "__main__":
    results = measure(parser(__doc__).parse_args())
    print("| method | mean episodes | median | never balanced |\n" + "| --- " * 4 + "|")
    for method, needed in results.items():
        error = needed.std(ddof=1) / np.sqrt(len(needed))
        print(
            f"| {method} | {needed.mean():.1f} ± {error:.1f} | {np.median(needed):g} "
            f"| {np.sum(needed == MOST_EPISODES)} of {len(needed)} |"
        )

"""Whether the guard lets a gait be: Gymnasium's HalfCheetah under three gravities, in turn.

python benchmarks/control_gaits.py [--workers N]    (needs the mujoco extra)
"""

import time
import warnings

import gymnasium
import numpy as np
from spreading import parser, spread

from headstart.control import PolicyLearner, run_episodes
from headstart.errors import LearningWarning

GRAVITIES, N_SEEDS, N_ROUNDS, BATCH = (9.81, 7.0, 12.0), 4, 16, 4


def run_seed(seed):
    """Return a row for each task. A return is rising if it beats that of the round before."""
    warnings.simplefilter("ignore", LearningWarning)
    learner, rows = PolicyLearner(17, 6, random_state=seed), []
    for gravity in GRAVITIES:
        learner.add_task(gravity, descriptors=[gravity])
        returns, retreats, seconds = [], [0], []
        with gymnasium.make("HalfCheetah-v5", disable_env_checker=True) as env:
            env.unwrapped.model.opt.gravity[2] = -gravity
            for number in range(N_ROUNDS):
                episodes = run_episodes(env, learner.ask(gravity), BATCH, seed=1000 * seed + number)
                began = time.process_time()
                learner.update(gravity, episodes)
                seconds.append(time.process_time() - began)
                returns.append(-np.mean([episode.costs.sum() for episode in episodes]))
                retreats.append(learner.status(gravity).n_retreats)
        while_rising = np.diff(retreats)[1:] @ (np.diff(returns) > 0)
        figures = seed, gravity, round(returns[0]), round(returns[-1]), retreats[-1], while_rising
        rows.append([*figures, learner.status(gravity).estimator, f"{max(seconds):.2f}"])
    return rows


if __name__ == "__main__":
    results = spread(run_seed, [(seed,) for seed in range(N_SEEDS)], parser(__doc__).parse_args())
    print(
        "| seed | gravity | first return | last return | sent back | while rising | estimator "
        "| slowest update, s |\n" + "| --- " * 8 + "|"
    )
    for rows in results:
        for row in rows:
            print("|", " | ".join(map(str, row)), "|")

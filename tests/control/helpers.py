"""Small plants and loops that the control tests share."""

import numpy as np

from headstart.control import Episode, PolicyLearner
from headstart.control.plants.families import draw_family


def train(learner, name, plant, rounds, *, seed=0, n_episodes=4, edit=None, horizon=100):
    """Run `rounds` rounds, passing each episode through `edit`; return the final gains."""
    for number in range(rounds):
        episodes = plant.rollout(
            learner.policy(name), n_episodes, horizon=horizon, seed=1000 * seed + number
        )
        learner.update(name, episodes if edit is None else map(edit, episodes))
    return learner.policy(name).gains


def add(learner, name, member, **options):
    told = {"constraint": member.constraint, "safe_gains": member.safe_gains}
    learner.add_task(name, **told | {"descriptors": member.descriptors} | options)


def one_task(family="spring-mass", seed=0, **options):
    """Return a learner with one task, named 0, and that task."""
    [member] = draw_family(family, 1, seed)
    learner = PolicyLearner(*member.safe_gains.T.shape, random_state=0, **options)
    add(learner, 0, member)
    return learner, member


def tuned(loop, n_episodes, learner=None, name=0, *, method="default", **terms):
    """Run what `ask` hands out on a simulated PID loop. Return the learner and those gains."""
    learner, ran = learner or PolicyLearner(3, 1, method=method, random_state=0), []
    if str(name) not in learner.tasks:
        learner.add_task(name, **loop.terms() | terms)
    for _ in range(n_episodes):
        trial = learner.ask(name)
        ran.append(trial.gains)
        learner.update(name, loop.run(trial.gains, trial.noise[0]))
    return learner, ran


def noise_episode(rng, n_features, n_actions, n_steps=60, **flags):
    """Return an episode that no plant produced."""
    return Episode(
        rng.normal(size=(n_steps + 1, n_features)),
        rng.normal(size=(n_steps, n_actions)),
        rng.normal(size=n_steps),
        **flags,
    )


def saved_bytes(learner, folder):
    learner.save(folder / "state.headstart")
    return (folder / "state.headstart").read_bytes()


def spectral_radius(matrix):
    return np.abs(np.linalg.eigvals(matrix)).max()

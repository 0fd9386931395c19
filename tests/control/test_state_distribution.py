"""Limits that bind hard, such as a missing sensor, on a plant of three coupled heat stores."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import minimize

from headstart.control import Episode, PolicyLearner, Polytope
from headstart.control.critic.state_distribution import StateDistribution, TransitionMoments
from headstart.control.episodes import EpisodeBatch

CONDUCTION = np.array([[-0.6, 0.5, 0], [0.5, -1.1, 0.5], [0, 0.5, -0.6]])
HEATERS = np.array([[2.0, 0], [0, 0], [0, 2]])


def plant(rng):
    rates = 0.1 * 3 ** rng.uniform(-1, 1, (3, 1))
    return np.eye(3) + rates * CONDUCTION, rates * HEATERS


def run(a, b, gains, rng, n_episodes=4, horizon=64):
    x = [rng.uniform(-1, 1, (n_episodes, 3))]
    u = 0.3 * rng.normal(size=(horizon, n_episodes, 2))
    for t in range(horizon):
        u[t] += x[t] @ gains.T
        x.append(x[t] @ a.T + u[t] @ b.T + 0.01 * rng.normal(size=(n_episodes, 3)))
    x, u = np.swapaxes(x, 0, 1), u.swapaxes(0, 1)
    return x, u, np.sum(x[:, :-1] ** 2, axis=2) + 0.1 * np.sum(u**2, axis=2)


def exact_moments(a, b, gains, horizon=64):
    loop, moments = a + b @ gains, [np.eye(3) / 3]
    for _ in range(horizon - 1):
        moments.append(loop @ moments[-1] @ loop.T + 1e-4 * np.eye(3))
    return np.mean(moments, axis=0)


def test_the_moments_of_gains_that_never_ran():
    rng = np.random.default_rng(0)
    a, b = plant(rng)
    x, u, costs = run(a, b, np.zeros((2, 3)), rng, n_episodes=3000)
    steps = (each.reshape(costs.size, -1) for each in (x[:, :-1], x[:, 1:], u))
    batch = EpisodeBatch(*steps, costs.ravel(), np.full(3000, 64), None, None, None)
    record, gains = TransitionMoments.empty(3, 2).extended(batch, 1.0), -0.3 * np.eye(2, 3)

    expected = exact_moments(a, b, gains) + 0.01 * batch.features.T @ batch.features / costs.size
    assert_allclose(
        StateDistribution(record, gains).moments(), expected, atol=0.04 * expected.max()
    )
    assert StateDistribution(record, np.ones((2, 3))).moments() is None


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    "widths",
    [[0, 9, 9, 9, 9, 0], [0, 9, 0, 0, 9, 0], [0.2, 3, 3, 3, 3, 0.2]],
    ids=["far sensors", "one sensor", "weak own gains"],
)
def test_a_hard_limit_is_approached_without_instability(widths, seed):
    rng, widths = np.random.default_rng(seed), np.reshape(widths, (2, 3))
    a, b = plant(rng)

    def cost(gains):
        gains = gains.reshape(2, 3)
        return np.vdot(np.eye(3) + 0.1 * gains.T @ gains, exact_moments(a, b, gains))

    learner, costs = PolicyLearner(3, 2, random_state=0), []
    learner.add_task(0, constraint=Polytope.box(-widths, widths))
    for _ in range(30):
        gains = learner.policy(0).gains
        costs.append(cost(gains))
        learner.update(0, map(Episode, *run(a, b, gains, rng)))

    bounds = np.column_stack([-widths.ravel(), widths.ravel()])
    least = np.exp(minimize(lambda k: np.log(cost(k)), np.zeros(6), bounds=bounds).fun)
    assert max(costs[1:]) < 1.1 * costs[0]
    assert np.median(costs[-8:]) < 1.05 * least

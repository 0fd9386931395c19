import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from headstart.aggregation.adahedge import AdaHedge, _weigh


def slow_weights(losses):
    totals, gap, played = np.zeros(losses.shape[1]), 0.0, []
    for loss in losses:
        if gap == 0:
            weights = (totals == totals.min()) / np.sum(totals == totals.min())
            mix = (totals + loss).min() - totals.min()
        else:
            rate = np.log(len(totals)) / gap
            weights = np.exp(-rate * totals) / np.exp(-rate * totals).sum()
            mix = -np.log(weights @ np.exp(-rate * loss)) / rate
        gap += weights @ loss - mix
        totals = totals + loss
        played.append(weights)
    return played


def test_weights_follow_the_published_recursion_in_any_units():
    losses = np.random.default_rng(0).uniform(size=(60, 4))
    assert_allclose(AdaHedge.start(4).play(losses), slow_weights(losses), atol=1e-10)
    assert_allclose(AdaHedge.start(4).play(1000 * losses), slow_weights(losses), atol=1e-10)


@pytest.mark.parametrize("uniform", [True, False])
def test_regret_stays_under_the_bound_when_the_leader_is_punished(uniform):
    rng, closest = np.random.default_rng(2), 0.0
    for _ in range(300):
        n_experts = rng.integers(2, 7)
        prior = None if uniform else rng.dirichlet(np.ones(n_experts))
        hedge, regrets = AdaHedge.start(n_experts, prior=prior), np.zeros(n_experts)
        hostility, growth = rng.uniform(), rng.choice([1.0, 1.3])
        for i in range(40):
            losses = rng.uniform(size=n_experts)
            if rng.uniform() < hostility:
                losses = np.eye(n_experts)[hedge.weights().argmax()]
            losses *= growth**i
            regrets += hedge.play(losses[None])[0] @ losses - losses
            closest = max(closest, np.max(regrets / hedge.bounds()))
    assert 0.5 < closest <= 1


@pytest.mark.parametrize("n_experts", [4, 9, 13, 30])
def test_weights_do_not_depend_on_where_the_arrays_lie(n_experts):
    rng, memory = np.random.default_rng(0), np.empty((200, n_experts))
    totals, near, far = memory[0], memory[1], memory[-1]
    for _ in range(50):
        totals[:], log_prior = rng.exponential(size=n_experts), -rng.exponential(size=n_experts)
        assert _weigh(totals, log_prior, 0.7, near) == _weigh(totals, log_prior, 0.7, far)
        assert_array_equal(near, far)

import numpy as np
import pytest
from scipy.special import logsumexp

from headstart.aggregation import finite_bound, finite_rate, general_bound
from headstart.aggregation.adahedge import AdaHedge, mixability_gap
from headstart.aggregation.fixed_rate import FixedRate


def hostile_run(rule, n_rounds, rng):
    """Return the losses and the regret to each expert, where the favourites are punished."""
    losses, total, noise = [], 0.0, rng.choice([0.0, 0.2, 1.0])
    for _ in range(n_rounds):
        weights = rule.weights()
        row = (weights >= np.median(weights) + 1e-12 * rng.normal(size=len(weights))) * 1.0
        losses.append(rng.random(len(weights)) if rng.random() < noise else row)
        total += rule.play(losses[-1][None])[0] @ losses[-1]
    return np.array(losses), total - np.sum(losses, axis=0)


def test_a_task_does_not_enter_its_own_weights():
    rule = FixedRate.start(np.array([0.5, 0.5]), 1.0)
    played = rule.play(np.array([[0.0, 1.0], [0.5, 0.0]]))
    assert [*played[:, 0], rule.weights()[0]] == pytest.approx([0.5, 0.731059, 0.622459], abs=1e-6)


@pytest.mark.parametrize("decays", [False, True])
def test_the_running_bound_holds_on_hostile_losses(decays):
    rng, closest = np.random.default_rng(0), 0.0
    for _ in range(60):
        prior, rate = rng.dirichlet(np.ones(rng.integers(2, 6))), 10 ** rng.uniform(-1.5, 1)
        rule = FixedRate.start(prior, rate, decays=decays)
        closest = max(closest, np.max(hostile_run(rule, 40, rng)[1] / rule.bounds()))
    assert 0.5 < closest <= 1


def test_the_general_bound_holds_against_any_mixture():
    rng = np.random.default_rng(1)
    for _ in range(60):
        prior, rho = rng.dirichlet(np.ones(4), size=2)
        rate = 10 ** rng.uniform(-1.5, 1)
        losses, regrets = hostile_run(FixedRate.start(prior, rate), 40, rng)
        totals, divergence = losses.sum(axis=0), rho @ np.log(rho / prior)

        mix_loss = -logsumexp(-rate * totals, b=prior) / rate
        assert regrets[0] + totals[0] <= mix_loss + rate * 40 / 8
        assert rho @ regrets / 40 <= general_bound(rate=rate, divergence=divergence, n_tasks=40)


def test_the_finite_bound_holds_and_is_nearly_reached():
    rng, closest = np.random.default_rng(2), 0.0
    for _ in range(100):
        size = {"n_representations": int(rng.integers(2, 9)), "n_tasks": int(rng.integers(1, 40))}
        uniform = np.full(size["n_representations"], 1 / size["n_representations"])
        hostile = hostile_run(FixedRate.start(uniform, finite_rate(**size)), size["n_tasks"], rng)
        closest = max(closest, hostile[1].max() / size["n_tasks"] / finite_bound(**size))
    assert 0.8 < closest <= 1


def test_one_rounds_gap_is_what_adahedge_adds():
    rule = AdaHedge.start(3)
    for losses in np.random.default_rng(3).random((5, 3)):
        expected = rule.gap + mixability_gap(losses, rule.weights(), rule.rate())
        rule.play(losses[None])
        assert rule.gap == pytest.approx(expected)

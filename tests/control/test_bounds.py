"""What the published analysis does and does not give."""

import numpy as np
import pytest

from headstart.basis.kronecker import clip_spectrum
from headstart.control import (
    Episode,
    FrozenBasis,
    PolicyLearner,
    Polytope,
    gain_bound,
    norm_bounds,
)
from headstart.control.episodes import EpisodeBatch
from headstart.control.published.policy_gradient import Likelihood
from headstart.control.published.safe_search import chain_rule
from headstart.errors import InputError

LIMITS = {"max_gains": 2, "max_action": 1.5, "max_features": 3, "noise": 0.4, "horizon": 20}


def of_length(length, *shape, rng):
    directions = rng.normal(size=shape)
    return length * directions / np.linalg.norm(directions, axis=-1, keepdims=True)


def loss_of(features, actions):
    policy = np.zeros((1, 1, features.shape[1])), np.full((1, 1), 0.4)
    batch = EpisodeBatch(features, features, actions, np.zeros(20), np.array([20]), None, *policy)
    return Likelihood.cost_weighted(batch)


def test_measured_gradients_stay_under_the_bounds_and_can_reach_them():
    rng, bounds = np.random.default_rng(0), norm_bounds(**LIMITS, p=0.5, q=4, rank=2, n_tasks=1)
    for _ in range(200):
        basis = clip_spectrum(rng.normal(size=(3, 2)), 0.5, 4)
        code = rng.normal(size=2)
        code *= 2 / np.linalg.norm(basis @ code)
        policy, theta = basis @ code, np.append(basis, code)
        hostile = loss_of(np.tile(1.5 * policy, (20, 1)), np.full((20, 1), -1.5))
        assert np.linalg.norm(hostile.gradient(policy)) == pytest.approx(bounds.policy_gradient)
        assert hostile.value(policy) == pytest.approx(bounds.loss)
        assert np.linalg.norm(code) <= bounds.code + 1e-12
        assert np.linalg.norm(theta) <= bounds.theta
        for loss in hostile, loss_of(of_length(3, 20, 3, rng=rng), of_length(1.5, 20, 1, rng=rng)):
            gradient = np.append(*chain_rule(basis, code, loss.gradient(policy)))
            linearised = np.append(gradient, loss.value(policy) - gradient @ theta)
            assert np.linalg.norm(gradient) <= bounds.gradient * (1 + 1e-12)
            assert np.linalg.norm(linearised) <= bounds.linearised_loss


def test_theta_can_pass_the_printed_bound():
    bounds = norm_bounds(**LIMITS | {"max_gains": 100}, p=4, q=4, rank=1, n_tasks=1)
    assert bounds.theta == pytest.approx(np.hypot(2, 50)) == pytest.approx(50.04, abs=0.005)


def test_the_gain_bound_needs_full_column_rank():
    flat = Polytope(np.diag([1, 0]), [1, 0])
    assert flat.contains([0, 1000])
    with pytest.raises(InputError):
        gain_bound(flat, c_max=1)
    assert gain_bound(Polytope(np.diag([1, 0.5]), [0, -1]), c_max=1) == pytest.approx(4)  # (0, -4)


def test_the_joint_problem_has_a_saddle_with_linear_regret():
    def regret(basis, rounds=400):
        code, total, step = np.zeros(1), 0.0, 1 / np.sqrt(rounds)
        for _ in range(rounds):
            error = basis @ code - [0, 1]
            total += error @ error / 2
            slopes = chain_rule(basis, code, error)
            basis, code = clip_spectrum(basis - step * slopes[0], 1, 4), code - step * slopes[1]
        return total

    assert regret(np.array([[1.0], [0]])) == 200
    assert regret(np.array([[1.0], [0.01]])) < 100


def test_the_spectrum_limits_are_not_convex_so_regret_is_linear():
    free, total, rounds = np.array([[0.025]]), 0.0, 400
    for slope in [1, -1] * (rounds // 2):
        total += slope * clip_spectrum(free, 1, 4).item()
        free = free - slope / np.sqrt(rounds)
    assert total == pytest.approx(rounds)  # every fixed L pays 0


def frozen_run(action_at, rounds=100, gradient_bound=3):
    method = FrozenBasis(basis=[[1.0]], rounds=100, distance=1, gradient_bound=gradient_bound)
    learner, played = PolicyLearner(1, 1, noise=1, method=method), []
    learner.add_task(0, constraint=Polytope.box([-1], [1]))
    for number in range(rounds):
        gain = learner.policy(0).gains.item()
        played.append((gain, action_at(number, gain)))
        learner.update(0, [Episode([1, 1], [played[-1][1]], [0])])
    return learner, *np.transpose(played)


@pytest.mark.parametrize(
    "action_at",
    [lambda j, k: 2, lambda j, k: -2 if k > 0 else 2, lambda j, k: 2 if j < 50 else -2],
    ids=["steady", "contrary", "switching"],
)
def test_frozen_basis_regret_is_exact_and_under_its_bound(action_at):
    learner, gains, actions = frozen_run(action_at)
    certificate, best = learner.certificate(0), np.clip(actions.mean(), -1, 1)

    regret = np.sum((actions - gains) ** 2 - (actions - best) ** 2) / 2
    assert certificate.regret == pytest.approx(regret, abs=1e-6)
    assert certificate.regret <= certificate.bound == 30


def test_no_bound_is_claimed_once_an_assumption_breaks():
    assert frozen_run(lambda j, k: 2, gradient_bound=1)[0].certificate(0).bound is None
    assert frozen_run(lambda j, k: 2, rounds=101)[0].certificate(0).bound is None
    learner, *_ = frozen_run(lambda j, k: 2, rounds=5)
    learner.update(0, [Episode([1, 1], [0], [0], diverged=True)])
    assert learner.certificate(0).bound is None

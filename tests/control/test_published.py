"""The published method, against its equations and the values that its corrections give."""

from dataclasses import replace

import cvxpy as cp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import approx_fprime

from headstart.basis.kronecker import clip_spectrum
from headstart.control import PolicyLearner, Polytope, Published, UnconstrainedLearner
from headstart.control.episodes import EpisodeBatch
from headstart.control.plants.families import draw_family
from headstart.control.published.policy_gradient import Likelihood, cost_gradient
from headstart.control.published.safe_search import (
    alternate,
    chain_rule,
    fit_basis,
    fit_codes,
    natural_chain_rule,
    safe_code,
)
from headstart.errors import InputError
from tests.control.helpers import noise_episode, one_task, train


def one_step_batch(gain, rng, n=100_000):
    """Return episodes of one step, with feature 1, noise 0.5 and cost (u - 2)^2."""
    ones, actions = np.ones((n, 1)), gain + 0.5 * rng.normal(size=(n, 1))
    policy = np.full((n, 1, 1), gain), 0.5 * ones
    return EpisodeBatch(
        ones, ones, actions, (actions[:, 0] - 2) ** 2, np.ones(n, int), ones[:, 0] < 0, *policy
    )


def test_weighting_by_cost_learns_and_the_printed_loss_does_not():
    def refits(loss_of):
        rng, gains = np.random.default_rng(0), [0.0]
        for _ in range(30):
            loss = loss_of(one_step_batch(gains[-1], rng, 30_000))
            gains.append(loss.linear[0] / loss.hessian[0, 0])
        return gains

    weighted = refits(lambda batch: Likelihood.cost_weighted(batch, temperature=1))
    assert weighted[1] == pytest.approx(2 / 3, abs=0.02)
    assert weighted[30] == pytest.approx(2, abs=0.02)
    assert refits(lambda batch: Likelihood.of(batch, np.ones(30_000)))[30] == pytest.approx(
        0, abs=0.05
    )


@pytest.mark.parametrize(("base_learner", "expected"), [("ereinforce", -4), ("enac", -1)])
def test_gradients_on_the_one_step_problem(base_learner, expected):
    batch = one_step_batch(0.0, np.random.default_rng(0))
    assert cost_gradient(batch, base_learner) == pytest.approx([expected], rel=0.02)


def test_each_closed_form_solve_zeroes_its_gradient():
    rng, mu1, mu2 = np.random.default_rng(0), 0.3, 0.7
    roots, linears, basis = (
        rng.normal(size=(3, 6, 4)),
        rng.normal(size=(3, 4)),
        rng.normal(size=(4, 2)),
    )
    hessians = roots.mT @ roots

    def objective(basis, codes):
        policies = codes.reshape(3, 2) @ basis.reshape(4, 2).T
        fit = sum(
            a @ h @ a / 2 - v @ a for a, h, v in zip(policies, hessians, linears, strict=True)
        )
        return fit + mu1 * np.sum(codes**2) + mu2 * np.sum(basis**2)

    def slope(function, point):
        steps = 1e-4 * np.eye(point.size)
        return [(function(point.ravel() + e) - function(point.ravel() - e)) / 2e-4 for e in steps]

    codes = fit_codes(basis, hessians, linears, mu1)
    assert_allclose(slope(lambda s: objective(basis, s), codes), 0, atol=1e-6)
    fitted = fit_basis(codes, hessians, linears, mu2)
    assert_allclose(slope(lambda b: objective(b, codes), fitted), 0, atol=1e-6)
    # The printed order fits L to S = 0 first.
    assert not fit_basis(0 * codes, hessians, linears, mu2).any()
    assert objective(*alternate(basis, hessians, linears, mu1, mu2, 10)) < objective(fitted, codes)


def test_chain_rules_follow_the_jacobian():
    rng = np.random.default_rng(0)
    basis, code, gradient, root = (rng.normal(size=s) for s in [(4, 2), 2, 4, (9, 4)])
    jacobian = approx_fprime(np.append(basis, code), lambda t: t[:8].reshape(4, 2) @ t[8:])

    assert_allclose(np.append(*chain_rule(basis, code, gradient)), gradient @ jacobian, atol=1e-6)
    natural = np.append(*natural_chain_rule(basis, code, gradient, root.T @ root))
    assert_allclose(natural, np.linalg.pinv(jacobian) @ gradient, atol=2e-3)


def test_the_linearised_update_is_the_lazy_gradient_step():
    settings = Published(update="linearised", mu1=20, mu2=70, rounds=16, p=1e-6, q=1e6)
    learner = PolicyLearner(2, 1, noise=0.5, method=settings, rank=1, random_state=0)
    learner.add_task(0, safe_gains=[1, -2])
    basis, code = learner._method.basis, learner._method.columns[0].code
    episode = noise_episode(np.random.default_rng(0), 2, 1)
    learner.update(0, [episode])

    x = episode.features[:-1]
    gradient = (x @ basis @ code - episode.actions[:, 0]) @ x / 0.5**2 / np.sqrt(16)
    expected = (basis - np.outer(gradient, code) / 140) @ (code - gradient @ basis / 40)
    assert_allclose(learner.policy(0).gains[0], expected)


def record(constraint, safe_gains):
    learner = PolicyLearner(len(safe_gains), 1)
    learner.add_task(0, constraint=constraint, safe_gains=safe_gains)
    return learner._tasks[0]


def test_clipping_alone_is_unsafe_and_the_program_mends_it():
    assert_allclose(clip_spectrum(np.diag([3, 0.1]), 0.25, 4), np.diag([2, 0.5]))
    free_basis, task = np.array([[0.5], [0]]), record(Polytope([[1, 0]], [1]), [0, 0])
    basis = clip_spectrum(free_basis, 1, 4)

    assert (basis @ [2])[0] == pytest.approx(2)
    assert safe_code(task, basis, free_basis @ [2]) == pytest.approx([1])
    assert safe_code(task, basis, basis @ [2]) == pytest.approx([1])


def test_the_slack_limit_solves_the_cone_program():
    rng = np.random.default_rng(1)
    rows, basis, wanted = rng.normal(size=(3, 4)), rng.normal(size=(4, 3)), 5 * rng.normal(size=4)
    task, code = record(Polytope(rows, np.ones(3)), np.zeros(4)), cp.Variable(3)
    slack = 1 - rows @ basis @ code
    limits = [slack >= 0, cp.norm(slack) <= 0.8]
    cp.Problem(cp.Minimize(cp.sum_squares(basis @ code - wanted)), limits).solve("CLARABEL")

    assert np.linalg.norm(task.limits.margins(basis @ safe_code(task, basis, wanted))) > 0.8
    assert_allclose(safe_code(task, basis, wanted, c_max=0.8), code.value, atol=1e-3)


def test_a_task_that_the_basis_cannot_serve_is_refused():
    learner, member = one_task(method="published")
    gains = train(learner, 0, member.plant, 2)
    across = 50 * np.array([-gains[0, 1], gains[0, 0]])
    with pytest.raises(InputError, match="rank"):
        learner.add_task(1, constraint=Polytope.box(across, across), safe_gains=across)

    assert learner.tasks == ("0",)
    assert_array_equal(learner.policy(0).gains, gains)


def cost_ratio(learner, edit=None):
    """Return the median task's final cost over its first, after 100 rounds on five springs."""
    members = draw_family("spring-mass", 5, 0)
    for task in range(5):
        learner.add_task(task)
    for visit in range(20):
        finals = [
            train(learner, task, member.plant, 1, seed=5 * visit + task, n_episodes=30, edit=edit)
            for task, member in enumerate(members)
        ]
    return np.median(
        [m.scorer.cost(k) / m.scorer.cost(0 * k) for m, k in zip(members, finals, strict=True)]
    )


def test_the_latest_batch_beats_the_whole_history_which_beats_no_weights():
    def ratio(edit=None, **settings):
        learner = PolicyLearner(2, 1, method=Published(**settings), rank=2, random_state=0)
        result = cost_ratio(learner, edit)
        values = np.linalg.eigvalsh(learner._method.basis.T @ learner._method.basis)
        assert 0.1 - 1e-9 <= values.min() <= values.max() <= 10 + 1e-9
        return result

    unweighted = ratio(lambda episode: replace(episode, costs=0 * episode.costs), history="all")
    assert ratio() + 0.1 < ratio(history="all") < unweighted - 0.05
    assert unweighted == pytest.approx(1, abs=0.1)


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        (PolicyLearner, {"method": Published(update="gradient", step=0.9)}),
        (
            PolicyLearner,
            {"method": Published(update="gradient", base_learner="ereinforce", step=0.002)},
        ),
        (PolicyLearner, {"method": Published(update="linearised")}),
        (UnconstrainedLearner, {"method": "pg_ella"}),
        (UnconstrainedLearner, {"method": "policy_gradient"}),
    ],
)
def test_gradient_methods_lower_the_cost(kind, options):
    assert cost_ratio(kind(2, 1, rank=2, random_state=0, **options)) < 0.8

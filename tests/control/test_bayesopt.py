"""Learning from one number an episode."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import approx_fprime
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import Matern

from benchmarks.loops import draw_loops
from headstart.control import PolicyLearner, Polytope
from headstart.control.bayesopt.gaussian_process import GaussianProcess, evidence_loss
from headstart.errors import InputError
from tests.control.helpers import saved_bytes, tuned

POINTS = np.random.default_rng(0).normal(size=(20, 3))
VALUES = np.sin(POINTS[:, 0]) + POINTS[:, 1] ** 2


def minimise(cost, n_episodes, n_gains=2, **terms):
    """Return the learner and every trial. A cost of None is a runaway."""
    learner, trials = PolicyLearner(n_gains, 1, method="scores"), []
    learner.add_task(0, **terms)
    for _ in range(n_episodes):
        trials.append(learner.ask(0).gains[0])
        score = cost(trials[-1])
        learner.tell(0, trials[-1], score, diverged=score is None)
    return learner, np.array(trials)


def test_the_process_predicts_as_scikit_learns_does():
    ours, others = GaussianProcess.fit(POINTS, VALUES, 1.0), POINTS + 0.3
    kernel = ours.variance * Matern(ours.lengths, nu=2.5)
    theirs = GaussianProcessRegressor(kernel, alpha=ours.noise, optimizer=None)
    mean, spread = theirs.fit(POINTS, VALUES - 1).predict(others, return_std=True)

    assert_allclose(ours.predict(others), (mean + 1, spread), atol=1e-6)
    slope = approx_fprime(others[0], lambda at: ours.predict(at[None])[0][0], 1e-6)
    assert_allclose(ours.slope(others[0]), slope, atol=1e-4)


def test_the_evidence_has_the_slope_that_it_reports():
    settings = np.array([0.1, 0.5, -0.2, -3])
    slope = approx_fprime(settings, lambda at: evidence_loss(at, POINTS, VALUES)[0])
    assert_allclose(evidence_loss(settings, POINTS, VALUES)[1], slope, atol=1e-4)


@pytest.mark.parametrize(("scale", "offset"), [(1, 1), (1e6, -1e7), (1e-6, 0)])
def test_any_units_of_score_reach_the_least_point_from_zero(scale, offset):
    learner, _ = minimise(lambda gains: scale * abs(gains - [2, -1]).sum() + offset, 40)
    assert_allclose(learner.policy(0).gains[0], [2, -1], atol=0.25)


def test_every_trial_meets_the_constraint():
    limit = Polytope([[1, 1]], [1])
    learner, trials = minimise(lambda gains: np.sum((gains - 2) ** 2), 25, constraint=limit)

    assert all(map(limit.contains, trials))
    assert_allclose(learner.policy(0).gains[0], [0.5, 0.5], atol=0.15)


def test_the_policy_stays_short_of_gains_that_diverged():
    learner, trials = minimise(lambda g: None if g[0] > 3 else 9 - g[0], 30, 1, safe_gains=[1])

    assert 2.4 < learner.policy(0).gains[0, 0] <= 3
    assert np.sum(trials > 3) <= 6


def test_later_loops_need_fewer_scores():
    learner, loops = PolicyLearner(3, 1, method="scores"), draw_loops("two lags", 4, absolute=True)
    for name, loop in enumerate(loops):
        tuned(loop, 16 if name < 3 else 4, learner, name)
    alone, _ = tuned(loop, 4, method="scores")

    assert loop.gap(learner.policy(3).gains) < min(0.2, loop.gap(alone.policy(0).gains) / 2)


@pytest.mark.parametrize(
    ("gains", "score", "named"),
    [
        ([0, 0], np.nan, "score"),
        ([0, 0], None, "score"),
        ([0, 0], [1, 2], "score"),
        ([0], 1, "gains"),
    ],
)
def test_a_bad_report_changes_nothing(gains, score, named, tmp_path):
    learner, _ = minimise(np.sum, 2)
    before = saved_bytes(learner, tmp_path)
    with pytest.raises(InputError, match=named):
        learner.tell(0, gains, score)
    assert saved_bytes(learner, tmp_path) == before


def test_other_methods_say_how_to_report():
    learner = PolicyLearner(2, 1)
    learner.add_task(0)
    with pytest.raises(InputError, match="update"):
        learner.tell(0, [0, 0], 1)


def test_a_lone_loop_with_very_weak_gains_raises_them_together_first():
    [loop] = draw_loops("long delay", 1)
    assert loop.gap(tuned(loop, 12, method="scores")[0].policy(0).gains) < 0.2

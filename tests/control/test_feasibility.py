"""No policy is handed out that breaks its constraint, whatever the learner is told."""

import daqp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from headstart.control import Episode, FrozenBasis, Policy, PolicyLearner, Polytope, Published
from tests.control.helpers import noise_episode, one_task, train

METHODS = [
    "default",
    "warm_start",
    "alone",
    "lqr",
    "published",
    Published(update="gradient"),
    Published(update="gradient", base_learner="ereinforce"),
    Published(update="linearised"),
]


@pytest.mark.filterwarnings("ignore::headstart.errors.LearningWarning")
@pytest.mark.parametrize("method", [*METHODS, "frozen"])
@settings(max_examples=12, deadline=None, derandomize=True, database=None)
@given(seed=st.integers(0, 2**32), order=st.lists(st.integers(0, 4), min_size=8, max_size=20))
def test_every_policy_is_feasible_for_any_polytopes_and_order(method, seed, order):
    rng = np.random.default_rng(seed)
    n, m = rng.integers(1, 4), rng.integers(1, 3)
    d, scale = n * m, 10 ** rng.uniform(-2, 2, n)
    if method == "frozen":
        method = FrozenBasis(basis=rng.normal(size=(d, d)), rounds=9, distance=5, gradient_bound=9)
    learner = PolicyLearner(n, m, method=method, rank=d, feature_scale=scale, random_state=0)
    limits = {}
    for task in order:
        if task not in limits:
            rows, safe = rng.normal(size=(rng.integers(1, 9), d)), rng.normal(size=d)
            room = rng.exponential(0.3, len(rows)) * (rng.random(len(rows)) < 0.8)
            limits[task] = rows, rows @ safe + room
            learner.add_task(
                task,
                constraint=Polytope(*limits[task]),
                safe_gains=safe,
                descriptors=rng.normal(size=2) if task % 3 else None,
                weight=rng.uniform(0.2, 5),
            )
        else:
            flags = [
                {"diverged": rng.random() < 0.1, "terminated": rng.random() < 0.3} for _ in "ab"
            ]
            learner.update(task, [noise_episode(rng, n, m, **each) for each in flags])
        for name, (rows, ends) in limits.items():
            assert (rows @ learner.policy(name).gains.ravel() <= ends + 1e-9).all()


@pytest.mark.filterwarnings("ignore::headstart.errors.LearningWarning")
@pytest.mark.parametrize("method", ["default", "lqr", "published"])
def test_a_solver_that_misses_an_inequality_is_overruled(method, monkeypatch):
    learner, member = one_task(method=method)
    learner.add_task(1, constraint=Polytope.box([-0.05, -0.05], 0.05))
    calls = []

    def careless(hessian, *arguments, **options):
        calls.append(1)
        return np.zeros(len(hessian)), 0.0, 1, {}

    monkeypatch.setattr(daqp, "solve", careless)
    gains = train(learner, 1, member.plant, 10)

    assert calls
    assert np.abs(gains).max() <= 0.05 + 1e-9


def test_a_diverged_episode_halves_the_distance_to_safety_even_if_it_overflowed():
    learner, member = one_task("cart-pole")
    before = train(learner, 0, member.plant, 3)
    overflowed = Episode(
        np.full((3, 4), np.inf), np.full((2, 1), np.nan), np.ones(2), diverged=True
    )
    learner.update(0, [*member.plant.rollout(learner.policy(0), 3), overflowed])

    assert_allclose(learner.policy(0).gains, (before + member.safe_gains) / 2)
    assert learner.summary()["n_retreats"] == 1


def test_slow_growth_triggers_the_guard_without_a_flag():
    learner, member = one_task()
    learner._tasks[0].gains = unstable = np.array([[0, 0.25]])
    assert member.constraint.contains(unstable)
    episodes = member.plant.rollout(learner.policy(0), 4, seed=0)
    learner.update(0, episodes)

    assert not any(episode.diverged for episode in episodes)
    assert_allclose(learner.policy(0).gains, unstable / 2)


def test_editing_what_was_passed_or_handed_out_changes_nothing():
    box, safe, learner = Polytope.box([-1, -1], 0), np.array([[-0.5, -0.5]]), PolicyLearner(2, 1)
    learner.add_task(0, constraint=box, safe_gains=safe)
    box.b[:], safe[:], learner.policy(0).gains[:] = 100, 7, 7

    assert_array_equal(learner.policy(0).gains, [[-0.5, -0.5]])
    assert train(learner, 0, one_task()[1].plant, 5).min() >= -1 - 1e-9


def test_act_clips_and_sample_does_not():
    learner = PolicyLearner(1, 2, noise=[0.1, 2.0], random_state=0)
    learner.add_task("a", action_limits=(-1, [1, 0.5]))
    learner.add_task("b", noise=0.5)
    policy, features = learner.policy("a"), np.zeros((4000, 1))

    assert_allclose(policy.sample(features).std(axis=0), [0.1, 2.0], rtol=0.05)
    assert_allclose(learner.policy("b").act(features).std(axis=0), 0.5, rtol=0.05)
    assert (policy.act(features)[:, 1].min(), policy.act(features)[:, 1].max()) == (-1, 0.5)
    assert_array_equal(Policy(np.array([[2.0]]), np.ones(1)).act([3], explore=False), [6])


@pytest.mark.filterwarnings("ignore::headstart.errors.LearningWarning")
@pytest.mark.parametrize("method", ["default", "scores"])
@pytest.mark.parametrize("seed", range(4))
def test_trials_without_noise_are_feasible_whatever_is_reported(method, seed):
    rng = np.random.default_rng(seed)
    n, m = rng.integers(1, 4), rng.integers(1, 3)
    learner, limits = PolicyLearner(n, m, noise=0, method=method), []
    for name in range(3):
        safe, rows = (
            rng.normal(size=n * m) * rng.integers(2, size=n * m),
            rng.normal(size=(3, n * m)),
        )
        limits.append(Polytope(rows, rows @ safe + rng.choice([0, 0.1, 5], 3)))
        learner.add_task(name, constraint=limits[-1], safe_gains=safe, action_limits=(-2, 2))
    for name in rng.integers(3, size=16):
        trial, n_steps = learner.ask(name), rng.choice([1, 3, 60])
        assert limits[name].contains(trial.gains)
        assert limits[name].contains(learner.policy(name).gains)
        features = rng.normal(size=(n_steps + 1, n)) * rng.choice([0, 1, 1, 1, 1e6], n)
        for t in range(n_steps):
            features[t + 1, 0] += 0.5 * features[t, 0] + trial.act(features[t])[0]
        costs = rng.choice([0, 1, 1, -1]) * features[:-1, 0] ** 2
        flags = {"diverged": rng.random() < 0.1, "terminated": rng.random() < 0.1}
        learner.update(name, Episode(features, trial.sample(features[:-1]), costs, **flags))
        assert str(learner.status(name))

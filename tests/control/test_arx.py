"""The lagged model, against loops whose equations are known."""

from dataclasses import replace

import gymnasium
import numpy as np
import pytest
from numpy.testing import assert_allclose

from benchmarks.loops import draw_loops
from headstart.control import Episode, Policy, PolicyLearner, run_episodes
from headstart.control.arx.costs import CostFormula, with_hidden_limits
from headstart.control.arx.identification import derived_rules, fit_arx, set_point_changes
from headstart.control.arx.log import held_integrals
from headstart.control.arx.model import applied_actions, sensitivity, stated_limits
from tests.control.helpers import one_task, train, tuned


def logged(loop, n_episodes=6):
    """Return a task's log of dithered episodes, and its stated limits."""
    learner = PolicyLearner(3, 1, noise=0)
    learner.add_task(0, **loop.terms())
    learner.update(0, [loop.run(6 * loop.safe_gains, 0.5) for _ in range(n_episodes)])
    limits = stated_limits(learner._find(0).action_limits, 1)
    return learner._method.progress[0].estimator.log, limits


@pytest.fixture(scope="module")
def fitted():
    [loop] = draw_loops("two lags", 1)
    log, limits = logged(loop)
    return loop, log, fit_arx(log, limits, np.random.default_rng(0)).model


def test_replaying_the_gains_that_ran_gives_the_log_back(fitted):
    loop, log, model = fitted
    quiet = [loop.run(6 * loop.safe_gains) for _ in range(2)]
    ends = [np.vstack([episode.actions[:, None], [0]]) for episode in quiet]
    features = np.vstack([episode.features for episode in quiet])
    log = replace(log.latest(0, 2), features=features, commands=np.vstack(ends))

    replayed, _ = model.replay(quiet[0].gains, log, model.drive(log))
    assert_allclose(replayed, features, atol=1e-7)


@pytest.mark.parametrize("size", [1, 4, 6, 20, 40])
def test_the_model_has_the_loops_stability_and_peak_sensitivity(size, fitted):
    loop, _, model = fitted
    gains = size * loop.safe_gains[None]

    assert model.is_stable(gains) == loop.is_stable(gains) == (size < 10)
    if size < 10:
        distance = 1 / sensitivity(gains, model.response, np.ones(1)).max()
        assert distance == pytest.approx(1 / loop.peak_sensitivity(gains), abs=0.06)


@pytest.mark.parametrize("options", [{}, {"decimals": 3}], ids=str)
def test_changes_of_set_point_are_read_from_the_slope(options):
    [loop] = draw_loops("one lag", 1, wandering=True, sensor=0.002, **options)
    log, limits = logged(loop, 3)
    rules, error = derived_rules(log, applied_actions(log, limits)), 0
    found = np.diff(log.split(set_point_changes(log, rules)[:, error]))

    assert np.flatnonzero(~rules.any(axis=1)).tolist() == [error]
    jumps = np.diff(log.split(log.features[:, error])) * np.isin(range(300), [99, 199])
    assert_allclose(found, jumps, atol=0.12)


def test_an_integral_is_held_and_a_slow_position_is_not():
    [loop] = draw_loops("one lag", 1, rest=50.0)
    log, _ = logged(loop, 2)
    assert log.held.any(axis=0).tolist() == [False, True, False]
    assert_allclose(log.rest, 50, atol=0.5)

    speed = np.random.default_rng(0).normal(0, 0.1, 101)
    states = np.column_stack([5 + speed.cumsum(), speed])
    ends = np.array([0]), np.array([100])
    assert not held_integrals(states, speed[:, None], states[:, 0] ** 2, *ends).any()


def test_a_valves_ends_are_found_behind_a_velocity_form():
    log, limits = logged(draw_loops("one lag", 1, velocity=True)[0], 3)
    assert_allclose(with_hidden_limits(log, limits, None)[:, 0], [-np.inf, np.inf, -3, 3], 0.01)


@pytest.mark.parametrize(
    "cost",
    [lambda z: z[:, 0] ** 2 + 0.1 * abs(z[:, 3]) + 2, lambda z: (z[:, 0] - z[:, 2] - 1) ** 2],
    ids=["squares and absolute values", "a full quadratic"],
)
def test_a_costs_formula_carries_over_to_other_steps(cost):
    seen, other = np.random.default_rng(0).normal(0, [[[1]], [[3]]], (2, 400, 6))
    assert CostFormula.fit(seen, cost(seen), 2).mean(other) == pytest.approx(cost(other).mean())


@pytest.mark.parametrize(
    ("process", "options"),
    [
        ("reverse acting", {}),
        ("long delay", {}),
        ("inverse response", {}),
        ("integrating", {}),
        ("unstable", {}),
        ("one lag", {"velocity": True}),
        ("one lag", {"absolute": True}),
        ("one lag", {"rest": 50.0}),
    ],
    ids=str,
)
def test_a_loop_nears_its_best_pid_without_dither_or_harm(process, options):
    [loop] = draw_loops(process, 1, **options)
    learner, ran = tuned(loop, 8, noise=0)

    assert loop.gap(learner.policy(0).gains) < 0.1 * loop.gap(loop.safe_gains) + 0.03
    assert all(loop.is_stable(gains) and loop.constraint.contains(gains) for gains in ran)


def test_the_data_choose_between_the_critic_and_the_lagged_model():
    [loop] = draw_loops("one lag", 1)
    delayed, _ = tuned(loop, 4, noise=0.3)
    observed, member = one_task()
    train(observed, 0, member.plant, 4)

    assert (delayed.status(0).estimator, observed.status(0).estimator) == ("lagged model", "critic")
    assert loop.gap(delayed.policy(0).gains) < 0.1


@pytest.mark.parametrize("seed", range(3))
def test_contacts_are_not_taken_for_memory(seed):
    pytest.importorskip("mujoco")
    rng, learner = np.random.default_rng(seed), PolicyLearner(17, 6)
    policy = Policy(0.05 * rng.normal(size=(6, 17)), np.full(6, 0.3), rng=rng)
    learner.add_task(0)
    learner.update(0, run_episodes(gymnasium.make("HalfCheetah-v5"), policy, 1, seed=seed))
    assert learner.status(0).estimator == "critic"


def test_several_actions_learn_without_noise():
    learner, member = one_task("quadrotor", noise=0)
    for seed in range(8):
        learner.update(0, member.plant.rollout(learner.ask(0), 1, seed=seed))
    assert member.scorer.gap(learner.policy(0).gains) < 0.1 * member.scorer.gap(member.safe_gains)


def test_a_log_that_names_no_gains_and_holds_the_valves_position_teaches_as_well():
    [loop] = draw_loops("one lag", 1)
    runs = [loop.run(size * loop.safe_gains + [0, 0, 4]) for size in (1, 4, 8, 8)]
    bare = [Episode(run.features, run.actions.clip(-3, 3), run.costs) for run in runs]
    found = []
    for episodes in runs, bare:
        learner = PolicyLearner(3, 1, noise=0)
        learner.add_task(0, **loop.terms())
        learner.update(0, episodes)
        found.append(learner.policy(0).gains)

    assert abs(runs[-1].actions).max() > 3
    assert_allclose(*found, rtol=1e-4, atol=1e-9)
    assert loop.gap(found[0]) < 0.1


def test_later_loops_start_ahead_whatever_their_sign():
    learner = PolicyLearner(3, 1, noise=0)
    for name, loop in enumerate(draw_loops("one lag", 3)):
        tuned(loop, 6, learner, name)
    [loop] = draw_loops("reverse acting", 1, seed=1)
    learner.add_task("new", **loop.terms())

    assert loop.gap(learner.policy("new").gains) < 0.3 * loop.gap(loop.safe_gains)
    assert_allclose(learner.ask("new").gains[0], loop.safe_gains)


def run_column(policy, rng):
    """Wood and Berry's distillation column under PI control, sampled once a minute."""
    gains, lags = np.array([[12.8, -18.9], [6.6, -19.4]]), np.array([[16.7, 21], [10.9, 14.4]])
    delays, kept = np.array([[1, 3], [7, 3]]), np.exp(-1 / lags)
    target, paths, integral = rng.uniform(-1, 1, 2), np.zeros((2, 2)), np.zeros(2)
    features, actions = np.zeros((151, 4)), np.zeros((158, 2))
    for t in range(151):
        error = target - paths.sum(axis=1) + rng.normal(0, 0.01, 2)
        features[t], integral = np.append(error, integral), integral + error
        actions[t + 7] = policy.gains @ features[t]
        paths = kept * paths + (1 - kept) * gains * actions[t + 7 - delays, [0, 1]]
    costs = np.sum(features[:-1, :2] ** 2 + np.diff(actions[6:-1], axis=0) ** 2, axis=1)
    return Episode(features, actions[7:-1], costs)


def test_two_loops_that_fight_are_tuned_together():
    rng, learner = np.random.default_rng(0), PolicyLearner(4, 2, noise=0)
    learner.add_task(0, safe_gains=[[0.1, 0, 0.005, 0], [0, -0.02, 0, -0.002]])
    safe = learner.policy(0)

    def cost(policy):
        return sum(run_column(policy, np.random.default_rng(i)).costs.sum() for i in range(6))

    costs = [cost(learner.policy(0))]
    for _ in range(8):
        costs.append(cost(learner.ask(0)))
        learner.update(0, run_column(learner.ask(0), rng))
    replayed = [
        sum(run_column(policy, again).costs.sum() for _ in range(8))
        for policy in (learner.policy(0), safe)
        for again in [np.random.default_rng(0)]
    ]

    assert max(costs) == costs[0]
    assert cost(learner.policy(0)) < 0.5 * costs[0]
    assert learner.status(0).predicted_saving == pytest.approx(1 - np.divide(*replayed), abs=0.1)

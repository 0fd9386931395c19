"""Margins, limits on features, the guard and what `status` says."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose

from benchmarks.loops import draw_loops
from headstart.control import Episode, PolicyLearner
from headstart.control.safety import DIVERGED, FINE, EpisodeHistory, is_cycling
from headstart.errors import InputError
from tests.control.helpers import tuned

INF = np.inf


@pytest.fixture
def loop():
    return draw_loops("one lag", 1)[0]


def overshoot(loop, gains):
    errors = loop.errors(gains)[0][:, :120]  # before the load
    return (-errors / errors[:, :1]).max()


def test_a_tighter_margin_is_kept_on_the_true_loop(loop):
    usual, careful = (tuned(loop, 8, noise=0, max_sensitivity=most)[0] for most in (2.5, 1.4))
    peaks = [loop.peak_sensitivity(each.policy(0).gains) for each in (usual, careful)]

    assert 1.3 < peaks[1] < 1.5 < peaks[0] < 2.7
    assert careful.status(0).peak_sensitivity == pytest.approx(peaks[1], abs=0.1)


def test_an_overshoot_limit_is_kept_on_the_true_loop(loop):
    free, held = (tuned(loop, 8, noise=0, overshoot=[most, INF, INF])[0] for most in (INF, 0.02))

    assert overshoot(loop, held.policy(0).gains) < 0.04 < overshoot(loop, free.policy(0).gains)
    assert loop.gap(held.policy(0).gains) < 0.2


def test_a_ceiling_on_a_feature_is_kept_on_the_true_loop(loop):
    def steepest(**terms):
        gains = tuned(loop, 8, noise=0, **terms)[0].policy(0).gains
        return max(abs(loop.run(gains).features[:, 2]).max() for _ in range(4))

    assert (
        0.06 < steepest(feature_limits=([-INF, -INF, -0.09], [INF, INF, 0.09])) < 0.1 < steepest()
    )


def test_methods_without_a_model_refuse_limits_that_they_cannot_check():
    with pytest.raises(InputError, match="overshoot"):
        PolicyLearner(3, 1, method="scores").add_task(0, overshoot=0.1)


@pytest.mark.parametrize("options", [{"noise": 0}, {"method": "scores"}], ids=str)
def test_steps_are_bounded(options, loop):
    ran = np.array(tuned(loop, 10, **options)[1])[:, 0, :2]
    assert (ran[1:] <= 3.5 * np.maximum.accumulate(ran)[:-1]).all()


@pytest.mark.parametrize("velocity", [False, True])
def test_a_limit_cycle_sends_the_task_back(velocity):
    [loop] = draw_loops("one lag", 1, velocity=velocity)
    learner, _ = tuned(loop, 7, noise=0)
    changed, before = replace(loop, delay=3 * loop.delay), learner.policy(0).gains
    learner.update(0, replace(changed.run(learner.ask(0).gains), diverged=False))

    assert not changed.is_stable(before)
    assert learner.status(0).state == "oscillating"
    assert learner.status(0).n_retreats == 1
    for _ in range(6):
        learner.update(0, changed.run(learner.ask(0).gains))
    assert changed.cost(learner.policy(0).gains) < changed.cost(loop.safe_gains)


def test_a_measured_cost_above_the_safe_gains_sends_the_task_back(loop):
    learner, _ = tuned(loop, 6, noise=0)
    for _ in range(5):
        episode = loop.run(learner.ask(0).gains)
        learner.update(0, replace(episode, costs=episode.costs + 5))
        if learner.status(0).n_retreats:
            break

    assert learner.status(0).state == "worse than the start"
    assert_allclose(learner.policy(0).gains[0], loop.safe_gains)


@pytest.mark.parametrize("options", [{"noise": 0}, {"method": "scores"}], ids=str)
def test_a_start_from_unlike_tasks_does_no_lasting_harm(options):
    learner = PolicyLearner(3, 1, random_state=0, **options)
    for name, loop in enumerate(draw_loops("one lag", 3)):
        tuned(loop, 8, learner, name)
    odd = replace(loop, safe_gains=7 * loop.safe_gains)
    learner.add_task("odd", **odd.terms())
    start = learner.policy("odd").gains
    _, ran = tuned(odd, 8, learner, "odd")

    assert not odd.is_stable(start)
    assert sum(not odd.is_stable(gains) for gains in ran) <= 1
    assert odd.cost(learner.policy("odd").gains) <= odd.cost(odd.safe_gains)


def test_only_a_sustained_swing_is_a_limit_cycle():
    t, noise = np.arange(300.0), np.random.default_rng(0).normal(size=300)
    swing = np.sin(t / 5)
    signals = swing.clip(-0.5, 0.5), swing * np.exp(-t / 100), noise, noise.cumsum(), t > 200
    assert is_cycling(np.column_stack(signals)).tolist() == [True] + [False] * 4


def test_a_solvers_rounding_does_not_bar_a_gain_that_never_moved():
    safe, failed = np.array([1.0, 0]), np.array([5, 1e-17])
    outcomes = np.array([FINE, DIVERGED])
    rows, ends = EpisodeHistory(
        np.array([safe, failed]), np.ones(2), 0 * outcomes, outcomes
    ).barriers(safe)
    assert [bool(rows @ point <= ends) for point in ([3.9, 2], [4.1, -2])] == [True, False]


def test_status_follows_a_loop_from_untried_to_settled(loop):
    learner = PolicyLearner(3, 1, noise=0)
    learner.add_task(0, **loop.terms())
    states = [learner.status(0).state]
    for _ in range(8):
        states.append(tuned(loop, 1, learner)[0].status(0).state)
    status = learner.status(0)
    saving = 1 - loop.cost(learner.policy(0).gains) / loop.cost(loop.safe_gains)

    assert list(dict.fromkeys(states)) == [
        "untried",
        "too little excitation",
        "improving",
        "settled",
    ]
    assert status.predicted_saving == pytest.approx(saving, abs=0.05)
    assert status.latest_cost < status.first_cost / 2
    assert str(status) == f"settled: {status.reason}"
    assert learner.summary()["tasks_by_state"] == {"settled": 1}


def report(learner, costs, *, swinging=False, name=0):
    """Yield an episode for each cost under the policy. It may swing throughout."""
    rng = np.random.default_rng(learner.n_episodes(name))
    gains = learner.policy(name).gains
    for cost in costs:
        features = rng.normal(0, 0.1, 101) + swinging * np.sin(np.arange(101) / 2)
        actions = gains[0] * features[:-1] + rng.normal(0, 0.3, 100)
        steps = (actions - 40 * features[:-1]) ** 2
        yield Episode(
            features, actions, steps - steps.mean() + cost / 100, terminated=True, gains=gains
        )


def after_rounds(rounds, learner=None, name=0):
    """Report rounds of (costs, swinging), and return the status after each."""
    learner, statuses = learner or PolicyLearner(1, 1), []
    learner.add_task(name)
    for costs, swinging in rounds:
        learner.update(name, list(report(learner, costs, swinging=swinging, name=name)))
        statuses.append(learner.status(name))
    return statuses


@pytest.mark.parametrize("offset", [0, 200], ids=["rewards", "costs"])
@pytest.mark.parametrize(
    ("swinging_cost", "is_fault"),
    [(-170, False), (-110, True), (0, True)],
    ids=["the cheapest yet", "beats only the safe gains", "no better"],
)
def test_a_cycle_is_a_fault_only_where_the_cost_is_no_better(swinging_cost, is_fault, offset):
    rounds = [(0, False), (-130, False), (-135, False), (swinging_cost, True)]
    last = after_rounds([(offset + cost + np.arange(4), swings) for cost, swings in rounds])[-1]
    assert (last.state == "oscillating", last.n_retreats) == (is_fault, is_fault)


def test_a_gait_is_seen_from_one_episode_a_round():
    rounds = [([-10 * k], k > 9) for k in range(14)]
    assert after_rounds(rounds)[-1].n_retreats == 0


@pytest.mark.parametrize("fleet_walks", [True, False])
def test_a_start_that_swings_stands_only_if_the_fleet_gains_by_swinging(fleet_walks):
    learner = PolicyLearner(1, 1)
    after_rounds([(np.arange(4) - 50 * k, fleet_walks and k > 1) for k in range(4)], learner)
    [first] = after_rounds([(np.arange(4) - 150, True)], learner, "next")
    assert first.n_retreats == (not fleet_walks)


@pytest.mark.filterwarnings("ignore::headstart.errors.LearningWarning")
@pytest.mark.parametrize(
    ("returns", "improving"),
    [
        ([30], False),
        ([30, 30, 30], False),
        ([30, 60, 90], True),
        ([30, 200, 200, 48, 48, 48], False),
    ],
    ids=["one round", "level", "rising", "risen and fallen"],
)
def test_improving_means_that_the_measured_cost_is_falling(returns, improving):
    statuses = after_rounds([(np.arange(4) - value, False) for value in returns])
    assert (statuses[-1].state == "improving") == improving


@pytest.mark.filterwarnings("ignore::headstart.errors.LearningWarning")
def test_a_cycle_is_borne_while_the_cost_falls_and_no_longer():
    spread = np.array([-30, 30, -30, 30])
    rounds = [(0, False), (-10, True), (5, True)]
    statuses = after_rounds([(spread + cost, swings) for cost, swings in rounds])
    assert [status.n_retreats for status in statuses] == [0, 0, 1]

"""The default method learns, and transfers, from the episodes that users have."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.linalg import solve_discrete_lyapunov

from headstart.control import Episode, Policy, PolicyLearner
from headstart.control.critic.lstd import fit_critic
from headstart.control.episodes import EpisodeBatch
from headstart.control.plants.envs import SpringMass
from headstart.control.plants.families import ExactCost, draw_family
from headstart.control.transfer import Transfer
from headstart.errors import LearningWarning
from tests.control.helpers import add, one_task, train


@pytest.mark.parametrize("offset", [0.0, 0.2], ids=["on-policy", "off-policy"])
def test_the_critic_finds_the_policy_iteration_step(offset):
    rng = np.random.default_rng(0)
    a, b = 0.8 * np.eye(3) + 0.05 * rng.normal(size=(3, 3)), 0.3 * rng.normal(size=(3, 2))
    gains, r = 0.1 * rng.normal(size=(2, 3)), np.array([[1, 0.4], [0.4, 0.5]])
    x, u = [np.zeros(3)], []
    for _ in range(20000):
        u.append((gains + offset) @ x[-1] + 0.3 * rng.normal(size=2))
        x.append(a @ x[-1] + b @ u[-1])
    x, u = np.array(x), np.array(u)
    costs = np.sum(x[:-1] ** 2, axis=1) + np.sum(u @ r * u, axis=1)
    batch = EpisodeBatch(x[:-1], x[1:], u, costs, np.array([len(u)]), np.array([False]), None, None)

    loop = np.sqrt(0.995) * (a + b @ gains)
    value = 0.995 * solve_discrete_lyapunov(loop.T, np.eye(3) + gains.T @ r @ gains)
    expected = -np.linalg.solve(r + b.T @ value @ b, b.T @ value @ a)
    assert_allclose(fit_critic(batch, gains, np.full(2, 0.3)).target, expected.ravel(), atol=1e-4)


@pytest.mark.parametrize("family", ["spring-mass", "cart-pole", "quadrotor"])
@pytest.mark.parametrize("method", ["default", "lqr"])
def test_one_task_reaches_its_constrained_optimum(family, method):
    learner, member = one_task(family, method=method)
    gap = member.scorer.gap(train(learner, 0, member.plant, 20))

    assert member.scorer.gap(member.safe_gains) > 0.2
    assert -1e-6 < gap < 0.05


@pytest.mark.filterwarnings("ignore::headstart.errors.LearningWarning")
@pytest.mark.parametrize(
    "options",
    [
        {"rounds": 60, "horizon": 5},
        {"rounds": 30, "n_episodes": 1},
        {"rounds": 30, "edit": lambda e: replace(e, terminated=True)},
        {"rounds": 30, "edit": lambda e: replace(e, costs=np.log1p(e.costs) - 7)},
    ],
    ids=["short", "single", "terminated", "not-quadratic"],
)
def test_awkward_episodes_still_teach(options):
    learner, member = one_task()

    assert member.scorer.gap(member.safe_gains) > 1
    assert member.scorer.gap(train(learner, 0, member.plant, **options)) < 0.1


def test_logged_episodes_of_the_safe_gains_reach_the_optimum():
    learner, member = one_task()
    logger = Policy(member.safe_gains, np.array([0.5]), rng=np.random.default_rng(0))
    for seed in range(12):
        learner.update(0, member.plant.rollout(logger, 4, seed=seed))

    assert member.scorer.gap(learner.policy(0).gains) < 0.03


@pytest.mark.parametrize(
    ("flaw", "cause"), [("constant cost", "too little excitation"), ("no exploration",) * 2]
)
def test_episodes_that_say_nothing_change_nothing(flaw, cause, recwarn):
    learner, member = one_task()
    policy = Policy(member.safe_gains, np.array([0.3 * (flaw == "constant cost")]))
    episodes = member.plant.rollout(policy, 4, seed=0)
    costs = [np.ones(100) if flaw == "constant cost" else e.costs for e in episodes]
    learner.update(
        0, [Episode(e.features, e.actions, c) for e, c in zip(episodes, costs, strict=True)]
    )

    assert_allclose(learner.policy(0).gains, member.safe_gains)
    assert [w.message.cause for w in recwarn] == [cause]


def test_a_late_runaway_counts_once_and_only_against_gains_like_its_own():
    learner, member = one_task()
    gains = train(learner, 0, member.plant, 10)
    [episode] = member.plant.rollout(learner.policy(0), 1, seed=0)
    learner.update(0, replace(episode, diverged=True, gains=np.ones((1, 2))))
    assert_allclose(learner.policy(0).gains, gains)

    for _ in range(3):
        learner.update(0, replace(episode, diverged=True, gains=1.05 * gains))
    assert_allclose(learner.policy(0).gains, (gains + member.safe_gains) / 2)
    assert learner.n_episodes(0) == 44


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda e: replace(e, diverged=True), "diverged"),
        (lambda e: replace(e, features=e.features + np.array([0, 1e5])), "offset"),
    ],
)
def test_a_task_that_cannot_learn_says_why(spoil, cause):
    learner, member = one_task()
    with pytest.warns(LearningWarning) as said:
        train(learner, 0, member.plant, 1, edit=spoil)
    assert [(w.message.value, w.message.cause) for w in said] == [("0", cause)]


def test_raw_readings_beside_a_bias_start_as_well_as_centred_ones():
    def start_gaps(offset):
        learner, gaps = PolicyLearner(3, 1, random_state=0), []
        for task, member in enumerate(draw_family("spring-mass", 6, 1)):
            learner.add_task(task, descriptors=member.descriptors)
            [[*gains, bias]] = learner.policy(task).gains
            gaps.append(abs(offset * sum(gains) + bias))
            for seed in range(6):
                policy = learner.policy(task)
                centred = replace(policy, gains=policy.gains[:, :2])
                for e in member.plant.rollout(centred, 4, seed=seed):
                    raw = np.pad(e.features + offset, ((0, 0), (0, 1)), constant_values=1)
                    learner.update(task, Episode(raw, e.actions, e.costs))
        return max(gaps)

    assert start_gaps(293.0) < 0.1 + start_gaps(0.0)


def test_constant_repeated_and_zero_features_do_no_harm():
    plant, learner = SpringMass(), PolicyLearner(5, 1, random_state=0)
    fold = np.array([[1, 0], [0, 1], [2, 0], [0, 0], [0, 0]])
    for task in range(3):
        learner.add_task(task, descriptors=[task, 1])
        for seed in range(8):
            policy = learner.policy(task)
            episodes = plant.rollout(replace(policy, gains=policy.gains @ fold), 4, seed=seed)
            learner.update(
                task,
                [
                    replace(
                        e, features=e.features @ fold.T + np.eye(5)[4], gains=e.gains @ np.eye(2, 5)
                    )
                    for e in episodes
                ],
            )

    assert ExactCost(plant).gap(learner.policy(2).gains @ fold) < 0.02


def test_units_of_states_actions_costs_and_descriptors_do_not_matter():
    def final_gains(states, action, cost):
        learner, unit = PolicyLearner(2, 1, noise=0.3 * action, random_state=0), action / states
        for task, member in enumerate(draw_family("spring-mass", 5, 0)):
            learner.add_task(task, descriptors=cost * member.descriptors + action)
            for seed in range(4):
                policy = learner.policy(task)
                acting = Policy(policy.gains / unit, policy.noise / action, rng=policy.rng)
                learner.update(
                    task,
                    [
                        Episode(e.features * states, e.actions * action, e.costs * cost)
                        for e in member.plant.rollout(acting, 4, seed=seed)
                    ],
                )
        return learner.policy(4).gains / unit

    plain = final_gains(np.ones(2), 1.0, 1.0)
    assert_allclose(final_gains(np.array([1e4, 1e-3]), 50.0, 1e6), plain, rtol=1e-3)


def first_gaps(method, describe):
    learner, gaps = PolicyLearner(2, 1, method=method, random_state=0), []
    for task, member in enumerate(draw_family("spring-mass", 24, 1)):
        add(learner, task, member, descriptors=describe(member))
        gaps.append(member.scorer.gap(learner.policy(task).gains))
        train(learner, task, member.plant, 5, seed=task)
    return np.mean(gaps[10:]), learner.summary()["start_weights"]


def test_true_descriptors_win_the_weights_and_random_ones_cost_little():
    rng = np.random.default_rng(0)
    warm, _ = first_gaps("warm_start", lambda member: None)
    described, trust = first_gaps("default", lambda member: member.descriptors)
    misled, doubt = first_gaps("default", lambda member: rng.normal(size=6))

    assert described < warm / 3
    assert misled < 1.3 * warm
    assert trust["descriptors"] + trust["log_descriptors"] > 0.9
    assert doubt["descriptors"] + doubt["log_descriptors"] < 0.3


def test_a_heavy_task_pulls_the_next_start_towards_itself():
    def start(weights):
        learner, finals = PolicyLearner(2, 1, random_state=0), []
        for task, (mass, weight) in enumerate(zip([0.2, 5.0], weights, strict=True)):
            learner.add_task(task, weight=weight)
            finals.append(train(learner, task, SpringMass(mass=mass), 8)[0, 1])
        learner.add_task("new")
        return learner.policy("new").gains[0, 1], finals

    (towards_light, (light, heavy)), (towards_heavy, _) = start([50, 1]), start([1, 50])
    assert heavy < light
    assert towards_heavy - towards_light < (heavy - light) / 2


def test_a_task_added_early_starts_from_what_was_learned_since():
    learner, member = one_task()
    add(learner, "twin", member)
    before = learner.policy("twin").gains
    train(learner, 0, member.plant, 12)

    assert member.scorer.gap(learner.policy("twin").gains) < member.scorer.gap(before) / 10


def test_refits_are_geometrically_spaced(monkeypatch):
    fits, fit = [], Transfer.fit
    monkeypatch.setattr(Transfer, "fit", lambda *a: fits.append(1) or fit(*a))
    learner, member = one_task()
    train(learner, 0, member.plant, 130)

    assert len(fits) == 7  # after rounds 1, 3, 7, ..., 127


def test_a_short_memory_follows_a_plant_that_changes():
    def gap(memory):
        learner = PolicyLearner(2, 1, method="alone", memory=memory, random_state=0)
        learner.add_task(0)
        train(learner, 0, SpringMass(mass=0.3), 20)
        return ExactCost(SpringMass(mass=3)).gap(train(learner, 0, SpringMass(mass=3), 12))

    assert gap(0.5) < 0.02 < gap(1.0)

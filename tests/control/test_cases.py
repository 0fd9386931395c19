"""Inputs on which a learner could fail without a word."""

import control
import gymnasium
import numpy as np
import pytest
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from numpy.testing import assert_allclose
from scipy.signal import StateSpace

from headstart.control import Episode, Policy, PolicyLearner, Polytope, certify_stable, run_episodes
from headstart.control.critic import estimator as newton
from headstart.errors import InputError, LearningWarning
from tests.control.helpers import one_task, spectral_radius, train
from tests.control.test_rollouts import POLICY, Counter

A, B = np.array([[1, 0.1], [-0.1, 0.97]]), np.array([[0], [0.4]])


def run_linear(policy, rng, a=A, b=B, sensors=None, delay=0, action_cost=0.1, n_steps=100):
    sensors = np.eye(len(a)) if sensors is None else sensors
    states, actions = [rng.uniform(-1, 1, len(a))], [np.zeros(b.shape[1])] * delay
    for t in range(n_steps):
        actions.append(policy.sample(sensors @ states[-1]))
        states.append(a @ states[-1] + b @ actions[t] + rng.normal(0, 0.01, len(a)))
    states, actions = np.array(states), np.array(actions[delay:])
    costs = np.sum(states[:-1] ** 2, axis=1) + action_cost * np.sum(actions**2, axis=1)
    return Episode(states @ sensors.T, actions, costs, gains=policy.gains)


def quiet_cost(gains, **plant):
    rng, policy = np.random.default_rng(1), Policy(gains, np.zeros(len(gains)))
    return sum(run_linear(policy, rng, **plant).costs.sum() for _ in range(4))


def learn(learner, n_rounds, **plant):
    """Return every policy's gains."""
    rng, gains = np.random.default_rng(0), [learner.policy(0).gains]
    for _ in range(n_rounds):
        learner.update(0, [run_linear(learner.ask(0), rng, **plant) for _ in range(4)])
        gains.append(learner.policy(0).gains)
    return gains


@pytest.mark.parametrize("seed", range(3))
def test_redundant_features_learn_under_an_actuator_limit(seed):
    rng = np.random.default_rng(seed)
    plant = {"a": 0.98 * np.eye(4), "b": 0.2 * np.eye(4), "sensors": rng.normal(size=(16, 4))}
    limit = Polytope.actuator_limit(0.5, -np.ones(16), np.ones(16), n_actions=4)
    learner = PolicyLearner(16, 4, random_state=0)
    learner.add_task(0, constraint=limit)
    gains = learn(learner, 9, **plant)

    assert quiet_cost(gains[-1], **plant) < 0.3 * quiet_cost(gains[0], **plant)
    assert all(map(limit.contains, gains))
    assert limit.margins(gains[-1]).min() < 0.1


def test_a_step_that_the_solver_drops_is_reported(monkeypatch):
    learner, member = one_task()
    learner.change_task(0, constraint=Polytope.box(member.safe_gains - 0.01, member.safe_gains))
    monkeypatch.setattr(newton, "project", lambda *_: None)
    train(learner, 0, member.plant, 2)

    assert learner.status(0).state == "not improving"
    assert_allclose(learner.policy(0).gains, member.safe_gains)


def test_large_actions_are_learned_or_their_scale_is_asked_for():
    plant = {"b": B / 2000, "action_cost": 0.1 / 2000**2}
    learner, scaled = (PolicyLearner(2, 1, action_scale=s, random_state=0) for s in (1, 2000))
    learner.add_task(0)
    scaled.add_task(0)
    with pytest.warns(LearningWarning, match="action_scale"):
        learn(learner, 10, **plant)
    gains = learn(scaled, 5, **plant)

    assert "action_scale" in learner.status(0).reason
    assert quiet_cost(gains[-1], **plant) < 0.4 * quiet_cost(gains[0], **plant)


@pytest.mark.parametrize("noise", [0, 0.003, 0.3])
@pytest.mark.parametrize("named", [True, False], ids=["gains named", "gains left out"])
def test_rounding_is_not_taken_for_exploration(noise, named):
    rng, safe = np.random.default_rng(0), np.array([[-0.33, -0.47]])
    learner = PolicyLearner(2, 1, noise=noise)
    learner.add_task(0, safe_gains=safe)

    def run_rounded():
        for _ in range(8):
            run = run_linear(Policy(safe, np.zeros(1)), rng)
            rounded = (part.round(2) for part in (run.features, run.actions, run.costs))
            learner.update(0, Episode(*rounded, gains=safe if named else None))

    with pytest.warns(LearningWarning) as said:
        run_rounded()
    assert_allclose(learner.policy(0).gains, safe)
    assert learner.status(0).state == "too little excitation"
    assert {w.message.cause for w in said} <= {"too little excitation", "no exploration"}


def test_a_pendulum_that_keeps_falling_is_said_to():
    env, learner = gymnasium.make("Pendulum-v1"), PolicyLearner(3, 1, random_state=0)
    learner.add_task(0)

    def run():
        for seed in range(8):
            learner.update(0, run_episodes(env, learner.policy(0), 4, seed=seed))

    with pytest.warns(LearningWarning, match="task '0'"):
        run()
    assert learner.status(0).state not in ("exploring", "improving", "settled")


@pytest.mark.filterwarnings("ignore::headstart.errors.LearningWarning")
def test_lqr_hands_out_no_gains_that_a_delay_makes_unstable():
    plant = {"delay": 1, "action_cost": 1e-3}
    learner = PolicyLearner(2, 1, method="lqr", random_state=0)
    learner.add_task(0, safe_gains=[[0, -0.2]])

    for gains in learn(learner, 6, **plant):
        assert spectral_radius(np.block([[A, B], [gains, np.zeros((1, 1))]])) < 1
    assert learner.status(0).state == "not improving"


@pytest.mark.parametrize("horizon", [9, 230])
def test_a_vector_keeps_the_time_limit_that_it_was_made_with(horizon):
    env = gymnasium.make_vec("Pendulum-v1", 2, max_episode_steps=horizon)
    episodes = run_episodes(env, Policy(np.zeros((1, 3)), np.zeros(1)), 2)
    assert [len(episode.costs) for episode in episodes] == [horizon] * 2


def test_seeds_in_a_row_give_distinct_starts_and_may_be_numpys():
    env, policy = gymnasium.make_vec("Pendulum-v1", 4), Policy(np.zeros((1, 3)), np.zeros(1))

    def starts(seed):
        return [e.features[0, 0] for e in run_episodes(env, policy, 4, horizon=1, seed=seed)]

    assert len({start for seed in range(3) for start in starts(seed)}) == 12
    assert starts(np.int64(2)) == starts(2)
    assert run_episodes(gymnasium.make("Pendulum-v1"), policy, 1, horizon=1, seed=np.int32(2))


def test_two_vectors_keep_their_own_autoreset_modes():
    modes = AutoresetMode.SAME_STEP, AutoresetMode.NEXT_STEP
    for env in [SyncVectorEnv([lambda: Counter(2)], autoreset_mode=mode) for mode in modes]:
        assert run_episodes(env, POLICY, 1, horizon=5)[0].features[:, 0].tolist() == [0, 1, 2]


@pytest.mark.parametrize("system", [control.ss, StateSpace])
def test_state_space_systems_are_certified_as_their_matrices_are(system):
    parts = A, B, np.eye(2), np.zeros((2, 1))
    assert_allclose(certify_stable([system(*parts, dt=0.1)])[1], certify_stable([(A, B)])[1])
    with pytest.raises(InputError, match="dt"):
        certify_stable([system(*parts)])


@pytest.mark.parametrize("name", ["SpringMass", "CartPole", "Quadrotor"])
def test_a_plant_may_be_made_with_no_render_mode(name):
    assert gymnasium.make(f"headstart/{name}-v0", render_mode=None).render_mode is None

import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from numpy.testing import assert_allclose
from scipy.integrate import solve_ivp
from scipy.optimize import approx_fprime
from scipy.spatial.transform import Rotation

from headstart.control import Policy, run_episodes
from headstart.control.plants.envs import CartPole, Quadrotor, SpringMass
from headstart.control.plants.families import ExactCost, lqr_gains

PLANTS = [SpringMass, CartPole, Quadrotor]


def step(plant, state, action):
    plant._state = np.array(state, float)
    return plant.step(np.array(action, float))[0]


@pytest.mark.filterwarnings("ignore:.*symmetric and normalized")
@pytest.mark.parametrize("kind", PLANTS)
def test_registered_environments_pass_the_checker(kind):
    env = gymnasium.make(f"headstart/{kind.__name__}-v0")
    check_env(env.unwrapped)
    assert env.spec.max_episode_steps == 100


@pytest.mark.parametrize("kind", PLANTS)
def test_the_linear_model_is_the_slope_at_rest(kind):
    plant = kind(process_noise=0)
    n, m = plant.linear_model()[1].shape
    slope = approx_fprime(np.zeros(n + m), lambda z: step(plant, z[:n], z[n:]))
    assert_allclose(slope, np.hstack(plant.linear_model()), atol=2e-4)


def test_the_cart_pole_follows_lagranges_equations():
    def rates(_, x):
        sin, cos = np.sin(x[2]), np.cos(x[2])
        inertia = [[1.2, 0.1 * cos], [0.1 * cos, 4 / 3 * 0.2 * 0.5**2]]
        push, turn = np.linalg.solve(inertia, [4 + 0.1 * x[3] ** 2 * sin, 0.1 * 9.81 * sin])
        return x[1], push, x[3], turn

    start, plant = np.array([0.3, -1, 1.5, 2]), CartPole(process_noise=0)
    expected = solve_ivp(rates, (0, 0.05), start, rtol=1e-10).y[:, -1]
    found = step(plant, start / plant.state_scale, [4 / 5]) * plant.state_scale
    assert_allclose(found, expected, atol=1e-4)


def test_the_quadrotor_is_a_rigid_body():
    inertia, torque = np.array([0.01, 0.02, 0.025]), np.array([0.2 * 0.3, -0.2 * 0.15, 0.05])

    def rates(_, x):
        spin = x[9:]
        turning = np.cross(x[:9].reshape(3, 3), spin)
        return np.append(
            turning, (torque - 0.002 * spin - np.cross(spin, inertia * spin)) / inertia
        )

    start = np.array([2.5, -0.7, 0.4, 1.0, -2.0, 1.5])
    attitude = Rotation.from_euler("xyz", start[:3]).as_matrix()
    end = solve_ivp(rates, (0, 0.05), np.append(attitude, start[3:]), rtol=1e-10).y[:, -1]
    expected = np.append(Rotation.from_matrix(end[:9].reshape(3, 3)).as_euler("xyz"), end[9:])
    plant = Quadrotor(pitch_inertia=0.02, yaw_inertia=0.025, process_noise=0)
    found = step(plant, start / plant.state_scale, [1, -0.5, 1]) * plant.state_scale
    assert_allclose(found, expected, atol=1e-4)


@pytest.mark.parametrize("kind", PLANTS)
def test_compiled_rollouts_match_stepping(kind):
    plant = kind(process_noise=0)
    gains = lqr_gains(plant)
    limits = np.outer([-1.5, 1.5], np.ones(len(gains)))
    policy = Policy(
        gains, np.full(len(gains), 0.3), action_limits=limits, rng=np.random.default_rng(0)
    )
    episode = plant.rollout(policy, 3, horizon=20, seed=0)[1]

    plant._state = episode.features[0].copy()
    stepped = [plant.step(policy.clip(action)) for action in episode.actions]
    assert_allclose([each[0] for each in stepped], episode.features[1:], atol=1e-9)
    assert_allclose([-each[1] for each in stepped], episode.costs)


def test_a_fallen_pole_diverges_in_both_kinds_of_rollout():
    env, policy = gymnasium.make("headstart/CartPole-v0"), Policy(np.zeros((1, 4)), np.ones(1))
    for episode in env.unwrapped.rollout(policy, 2, seed=0) + run_episodes(env, policy, 2, seed=0):
        assert episode.diverged
        assert not episode.terminated
        assert np.abs(episode.features[:-1]).max() < 20 == np.abs(episode.features[-1]).max()


def test_exact_costs_match_simulation_and_a_search_of_the_limits_edge():
    plant, gains = SpringMass(process_noise=0.05), np.array([[-0.5, -0.4]])
    episodes = plant.rollout(Policy(gains, np.zeros(1)), 20000, seed=0)
    scorer = ExactCost(plant, np.array([1.0]))
    edge = [scorer.cost(np.array([[-k, k - 1]])) for k in np.linspace(0, 1, 201)]

    assert scorer.cost(gains) == pytest.approx(np.mean([e.costs.sum() for e in episodes]), rel=0.02)
    assert scorer.least_cost == pytest.approx(min(edge), rel=1e-4)

from functools import partial

import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Box
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from numpy.testing import assert_array_equal

from headstart.control import Policy, PolicyLearner, run_episodes
from headstart.errors import InputError

POLICY = Policy(np.array([[1.0]]), np.zeros(1))


class Counter(gymnasium.Env):
    """Counts steps and pays the action. It terminates after `length`."""

    observation_space, action_space = Box(0, np.inf, (1,)), Box(-2, 2, (1,))

    def __init__(self, length=np.inf, nan_at=None, diverges=False):
        self.length, self.nan_at, self.diverges = length, nan_at, diverges
        self.count = np.zeros(1, np.float32)

    def reset(self, *, seed=None, options=None):
        self.count[:] = 0
        return self.count.copy(), {}

    def step(self, action):
        reward = np.nan if self.count[0] == self.nan_at else float(action[0])
        self.count += 1
        ended = bool(self.count[0] >= self.length)
        return (
            self.count.copy(),
            reward,
            ended,
            False,
            {"diverged": True} if ended and self.diverges else {},
        )


def test_actions_are_recorded_before_clipping_and_costs_are_minus_rewards():
    [episode] = run_episodes(Counter(), POLICY, 1, horizon=5)

    assert_array_equal(episode.features[:, 0], range(6))
    assert_array_equal(episode.actions[:, 0], range(5))
    assert_array_equal(episode.costs, [0, -1, -2, -2, -2])
    assert not episode.terminated


@pytest.mark.parametrize("env", [Counter(), SyncVectorEnv([Counter])], ids=["single", "vector"])
def test_endless_environments_need_a_horizon(env):
    with pytest.raises(InputError, match="horizon"):
        run_episodes(env, POLICY, 1)


@pytest.mark.parametrize("mode", AutoresetMode)
def test_no_transition_spans_a_reset(mode):
    makers = [partial(Counter, 2), partial(Counter, 3, diverges=True), partial(Counter, 50)]
    episodes = run_episodes(SyncVectorEnv(makers, autoreset_mode=mode), POLICY, 5, horizon=8)

    assert [e.features[:, 0].tolist() for e in episodes] == [
        list(range(n + 1)) for n in (2, 3, 8, 2, 3)
    ]
    assert [(e.terminated, e.diverged) for e in episodes[:3]] == [(1, 0), (0, 1), (0, 0)]


def test_termination_can_mean_divergence():
    assert run_episodes(Counter(2), POLICY, 1, horizon=5, termination="diverged")[0].diverged


def test_nan_names_its_episode_and_step():
    env = SyncVectorEnv([Counter, partial(Counter, nan_at=3)])
    with pytest.raises(InputError, match="episode 1") as caught:
        run_episodes(env, POLICY, 2, horizon=5)
    assert (caught.value.column, caught.value.row) == ("reward", 3)


def test_discrete_actions_are_refused():
    with pytest.raises(InputError, match="Discrete"):
        run_episodes(gymnasium.make("CartPole-v1"), POLICY, 1)


def test_a_feature_map_a_time_limit_and_seed_0():
    def run():
        env = gymnasium.make_vec("Pendulum-v1", 2, vectorization_mode="sync")
        return run_episodes(env, POLICY, 3, features=lambda seen: seen[1:2], seed=0)

    first, again = run(), run()
    assert first[2].features.shape == (201, 1)
    assert_array_equal(first[2].features, again[2].features)
    assert not np.array_equal(first[0].features, first[2].features)


def test_a_reward_for_staying_up_teaches_mujocos_pendulum():
    pytest.importorskip("mujoco")
    env, learner = gymnasium.make("InvertedPendulum-v5"), PolicyLearner(4, 1, random_state=0)
    learner.add_task(0)
    lengths = []
    while len(lengths) < 75 and 80 not in lengths:
        episodes = run_episodes(env, learner.policy(0), 4, horizon=80, seed=len(lengths))
        learner.update(0, episodes)
        lengths.append(min(len(episode.costs) for episode in episodes))

    assert lengths[0] < 20
    assert lengths[-1] == 80

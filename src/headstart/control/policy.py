"""The linear-Gaussian policy that a learner hands out, and its rollouts in Gymnasium."""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, SupportsFloat

import gymnasium
import numpy as np
from gymnasium.spaces import Box
from gymnasium.vector import AutoresetMode, SyncVectorEnv, VectorEnv
from numpy.typing import ArrayLike

from headstart._utils import settings as _settings
from headstart._utils.arrays import Floats
from headstart.control._checks import finite
from headstart.control.episodes import Episode
from headstart.errors import InputError
from headstart.storage.pickles import public

Environment = gymnasium.Env[Any, Any] | VectorEnv[Any, Any, Any]
Vector = VectorEnv[Any, Any, Any]
FeatureMap = Callable[[Any], ArrayLike]


@public("headstart.control")
@dataclass(frozen=True, eq=False)
class Policy:
    """Acts by u = gains @ features + noise * N(0, I), in the user's units.

    It is a snapshot: later updates do not change it.

    Attributes
    ----------
    gains : (n_actions, n_features)
    noise : (n_actions,)
        The standard deviation of the exploration.
    action_limits : (2, n_actions) or None
        The lowest and highest value that `act` returns.
    rng : numpy.random.Generator
        The source of the exploration.
    """

    gains: Floats
    noise: Floats
    _: KW_ONLY
    action_limits: Floats | None = None
    rng: np.random.Generator = field(default_factory=np.random.default_rng, repr=False)

    def act(self, features: ArrayLike, *, explore: bool = True) -> Floats:
        """Return the action to apply, clipped to `action_limits`.

        `features` is (n_features,), or has one such row for each action wanted.
        """
        return self.clip(self.sample(features, explore=explore))

    def sample(self, features: ArrayLike, *, explore: bool = True) -> Floats:
        """Return an action before clipping, which is what an `Episode` records."""
        rows = np.atleast_1d(finite(features, "features"))
        if rows.shape[-1] != self.gains.shape[1]:
            raise InputError(f"expected {self.gains.shape[1]} features, got shape {rows.shape}")
        mean = rows @ self.gains.T
        return mean + self.noise * self.rng.standard_normal(mean.shape) if explore else mean

    def clip(self, actions: Floats) -> Floats:
        """Return `actions` within `action_limits`."""
        if self.action_limits is None:
            return actions
        return np.asarray(np.clip(actions, self.action_limits[0], self.action_limits[1]))


def run_episodes(
    env: Environment,
    policy: Policy,
    n_episodes: int,
    *,
    horizon: int | None = None,
    features: FeatureMap | None = None,
    termination: str = "ordinary",
    seed: int | None = None,
) -> list[Episode]:
    """Return `n_episodes` whole episodes of `policy`, whose costs are minus the rewards.

    Actions are clipped to the action space, and recorded before clipping.

    Parameters
    ----------
    env : gymnasium.Env or gymnasium.vector.VectorEnv
        A vector environment may be in any autoreset mode.
    horizon : int, optional
        The most steps in an episode. Required unless the environment's spec has a time limit.
    features : callable, optional
        Maps one observation to the policy's features. The default flattens it.
    termination : {"ordinary", "diverged"}
        What the environment's `terminated` means. A true info["diverged"] always means divergence.
    seed : int, optional
        Seeds the first reset. Different seeds give different starts, in a vector too.
    """
    n_episodes = _settings.count(n_episodes, "n_episodes")
    _settings.choice(termination, "termination", ("ordinary", "diverged"))
    horizon = _settings.count(_time_limit(env) if horizon is None else horizon, "horizon")
    size = box_sizes(env)[1]
    if size != len(policy.gains):
        raise InputError(
            f"the environment takes {size} actions, and the policy {len(policy.gains)}"
        )
    if seed is not None:
        seed = _settings.count(seed, "seed", least=0)
        if _width(env) > 1:  # its copies take seed, seed + 1, ..., which the next seed would repeat
            seed = int(np.random.SeedSequence(seed).generate_state(1)[0])
    episodes: list[Episode] = []
    while len(episodes) < n_episodes:
        numbers = range(len(episodes), min(len(episodes) + _width(env), n_episodes))
        records = [_Recording(number, policy, features or np.ravel) for number in numbers]
        if isinstance(env, VectorEnv):
            _run_together(env, records, horizon, None if episodes else seed)
        else:
            _run_one(env, records[0], horizon, None if episodes else seed)
        episodes += [record.episode(termination == "diverged") for record in records]
    return episodes


def box_sizes(env: Environment) -> tuple[int, int]:
    """Return the number of entries in one observation and in one action."""
    if isinstance(env, VectorEnv):
        seen, done = env.single_observation_space, env.single_action_space
    else:
        seen, done = env.observation_space, env.action_space
    if not (isinstance(seen, Box) and isinstance(done, Box)):
        kinds = f"{type(seen).__name__} and {type(done).__name__}"
        raise InputError(f"observations and actions must be Box spaces, got {kinds}")
    return seen.low.size, done.low.size


def _width(env: Environment) -> int:
    return env.num_envs if isinstance(env, VectorEnv) else 1


def _time_limit(env: Environment) -> int:
    specs, inner = [env.spec], env.unwrapped
    if isinstance(inner, SyncVectorEnv | gymnasium.vector.AsyncVectorEnv):
        specs = list(inner.get_attr("spec"))
    # A vector's own spec keeps the registered limit, and holds the one in force as an argument.
    limits: list[Any] = [s.kwargs.get("max_episode_steps", s.max_episode_steps) for s in specs if s]
    if None in limits or len(limits) < len(specs):
        raise InputError(
            "the environment declares no time limit, so its episodes may never end: "
            "a horizon is required"
        )
    return int(max(limits))


@dataclass
class _Recording:
    """One episode as it runs."""

    number: int
    policy: Policy
    feature_map: FeatureMap
    features: list[Floats] = field(default_factory=list)
    actions: list[Floats] = field(default_factory=list)
    costs: list[float] = field(default_factory=list)
    terminated: bool = False
    diverged: bool = False
    ended: bool = False

    def see(self, observation: ArrayLike) -> None:
        self.features.append(np.array(self.feature_map(observation), float).ravel())
        self._check(self.features[-1], "observation", len(self.features) - 1)

    def act(self) -> Floats:
        self.actions.append(self.policy.sample(self.features[-1]))
        return self.policy.clip(self.actions[-1])

    def note(
        self,
        seen: ArrayLike,
        reward: SupportsFloat,
        terminated: bool,
        truncated: bool,
        diverged: object,
    ) -> None:
        self.terminated, self.diverged = bool(terminated), bool(diverged)
        self.ended = bool(terminated or truncated or diverged)
        self.costs.append(-np.asarray(reward, float).item())
        self._check(self.costs[-1], "reward", len(self.costs) - 1)
        self.see(seen)

    def episode(self, termination_diverges: bool) -> Episode:
        diverged = self.diverged or (self.terminated and termination_diverges)
        return Episode(
            np.array(self.features),
            np.array(self.actions),
            np.array(self.costs),
            diverged=diverged,
            terminated=self.terminated and not diverged,
            gains=self.policy.gains,
            noise=self.policy.noise,
        )

    def _check(self, value: float | Floats, name: str, step: int) -> None:
        if not (self.diverged or np.isfinite(value).all()):
            raise InputError(
                f"episode {self.number}, step {step}: the {name} is NaN or infinite",
                column=name,
                row=step,
            )


def _within(space: gymnasium.Space[Any], actions: Floats) -> Floats:
    assert isinstance(space, Box)
    return np.asarray(np.clip(actions.reshape(space.shape), space.low, space.high), space.dtype)


def _run_one(
    env: gymnasium.Env[Any, Any], record: _Recording, horizon: int, seed: int | None
) -> None:
    record.see(env.reset(seed=seed)[0])
    while not record.ended and len(record.costs) < horizon:
        seen, reward, terminated, truncated, info = env.step(
            _within(env.action_space, record.act())
        )
        record.note(seen, reward, terminated, truncated, info.get("diverged"))


def _run_together(env: Vector, records: list[_Recording], horizon: int, seed: int | None) -> None:
    """Reset every copy and record its first episode alone, so that no step spans a reset.

    Keeping later episodes too would favour short ones.
    """
    mode = AutoresetMode(env.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP))
    for record, observation in zip(records, env.reset(seed=seed)[0], strict=False):
        record.see(observation)
    for _ in range(horizon):
        running = [i for i, record in enumerate(records) if not record.ended]
        if not running:
            return
        actions = np.zeros((env.num_envs, len(records[0].policy.gains)))
        actions[running] = [records[i].act() for i in running]
        seen, rewards, terminated, truncated, info = env.step(_within(env.action_space, actions))
        ended = terminated | truncated
        for i in running:
            replaced = mode == AutoresetMode.SAME_STEP and ended[i]
            flags = (info.get("final_info", {}) if replaced else info).get("diverged")
            last = info["final_obs"][i] if replaced else seen[i]
            diverged = flags is not None and flags[i]
            records[i].note(last, rewards[i], terminated[i], truncated[i], diverged)
        if mode == AutoresetMode.DISABLED and ended.any():
            env.reset(options={"reset_mask": ended})

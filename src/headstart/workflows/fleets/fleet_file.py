"""Read a user's fleet, of Gymnasium environments or of rigs, from a TOML file."""

import json
import tomllib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from pathlib import Path
from typing import Any, cast

import gymnasium
import numpy as np

from headstart._utils import settings as _settings
from headstart.control import Episode, Policy, Polytope, _checks, run_episodes
from headstart.control.constraints.polytope import no_limits
from headstart.control.learner import METHODS
from headstart.control.plants.envs import Plant
from headstart.control.policy import box_sizes
from headstart.control.task import Terms
from headstart.errors import InputError, LimitError
from headstart.workflows.fleets.simulation import Fleet, FleetTask, Simulator

Table = dict[str, Any]  # of TOML, whose values are checked where they are used

_MOST_BYTES = 16 * 2**20
_LEARNER_KEYS = ("noise", "feature_scale", "action_scale")
_NAME_KEYS = {"features": "feature_names", "actions": "action_names"}
_ENVIRONMENT_KEYS = ("environment", "horizon", "termination")
_FILE_KEYS = (*_ENVIRONMENT_KEYS, "method", "defaults", "tasks", *_LEARNER_KEYS, *_NAME_KEYS)
_BEHAVIOUR_KEYS = ("feature_limits", "overshoot", "max_sensitivity")
_ADD_TASK_KEYS = ("noise", "weight", "action_limits", *_BEHAVIOUR_KEYS)
_TASK_KEYS = ("name", "parameters", "safe_gains", "descriptors", "limits", *_ADD_TASK_KEYS)
_LIMITS: dict[tuple[str, ...], Callable[..., Polytope]] = {
    ("A", "b"): Polytope,
    ("low", "high"): Polytope.box,
    ("actuator", "state_low", "state_high"): Polytope.actuator_limit,
}


@contextmanager
def open_fleet(path: Path, *, simulated: bool = True) -> Iterator[Fleet]:
    """Yield the fleet that `path` describes, with every environment made and then closed.

    A fleet that is not `simulated` need name no environment.
    """
    with ExitStack() as environments:
        with _located(str(path)):
            fleet = _fleet(path.stem, _read(path), environments, simulated)
        yield fleet


def _read(path: Path) -> Table:
    if path.stat().st_size > _MOST_BYTES:
        raise LimitError(f"a fleet file may be at most {_MOST_BYTES // 2**20} MiB")
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except UnicodeDecodeError:
        raise InputError("TOML must be saved as UTF-8") from None
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"not valid TOML: {error}") from None


def _fleet(name: str, file: Table, environments: ExitStack, simulated: bool) -> Fleet:
    _table(file, "the file", _FILE_KEYS)
    if (simulated or "environment" in file) and not isinstance(file.get("environment"), str):
        raise InputError('it needs an environment id, as in environment = "Pendulum-v1"')
    if not (isinstance(file.get("tasks"), list) and file["tasks"]):
        raise InputError("it needs at least one [[tasks]] table")
    for key in _NAME_KEYS.keys() & file.keys():
        if not (isinstance(file[key], list) and file[key]):
            raise InputError(f'{key} must be a list of names, as in {key} = ["a", "b"]')
    if "method" in file:
        _settings.choice(file["method"], "method", METHODS)
    defaults = _table(file.get("defaults", {}), "[defaults]", _TASK_KEYS[1:])
    tasks: dict[str, FleetTask] = {}
    for number, own in enumerate(file["tasks"], 1):
        with _located(f"task {number}"):
            entry = {"name": f"task-{number}"} | defaults | _table(own, "a task", _TASK_KEYS)
            for key in "parameters", "limits":
                entry[key] = _table(defaults.get(key, {}), key) | _table(own.get(key, {}), key)
            if "environment" in file:
                env = environments.enter_context(closing(_make(file, entry)))
                task = _simulated_task(entry, env, file)
            else:
                task = _task(entry, _stated_shape(entry, file), _cannot_simulate)
            if task.name in tasks:
                raise InputError(f"the name {task.name!r} is already taken")
            tasks[task.name] = task
    options = {key: file[key] for key in _LEARNER_KEYS if key in file}
    options |= {option: file[key] for key, option in _NAME_KEYS.items() if key in file}
    return Fleet(name=name, tasks=list(tasks.values()), options=options, method=file.get("method"))


def _stated_shape(entry: Table, file: Table) -> tuple[int, int]:
    """Return a rig's numbers of actions and features, from their names or from its safe gains."""
    if "features" not in file and "safe_gains" not in entry:
        raise InputError("without an environment, the file must list features or give safe_gains")
    shape = np.atleast_2d(_checks.numbers(entry.get("safe_gains", 0), "safe_gains")).shape
    return (
        len(file["actions"]) if "actions" in file else shape[0],
        len(file["features"]) if "features" in file else shape[1],
    )


def _cannot_simulate(policy: Policy, n_episodes: int, *, seed: int) -> list[Episode]:
    raise InputError("the fleet file names no environment to run")


def _make(file: Table, entry: Table) -> gymnasium.Env[Any, Any]:
    environment, arguments = file["environment"], dict(entry["parameters"])
    if "horizon" in file:
        arguments["max_episode_steps"] = _settings.count(file["horizon"], "horizon")
    try:
        return gymnasium.make(environment, **arguments)
    except (gymnasium.error.Error, ImportError, TypeError, ValueError) as error:
        raise InputError(f"cannot make {environment}: {' '.join(str(error).split())}") from error


def _simulated_task(entry: Table, env: gymnasium.Env[Any, Any], file: Table) -> FleetTask:
    horizon = env.spec.max_episode_steps if env.spec else None
    if horizon is None:
        raise InputError("the environment has no time limit, so the file must set a horizon")
    termination = file.get("termination", "ordinary")
    _settings.choice(termination, "termination", ("ordinary", "diverged"))
    run = partial(run_episodes, env, termination=termination)
    rollout = env.unwrapped.rollout if isinstance(env.unwrapped, Plant) else run

    def simulate(policy: Policy, n_episodes: int, *, seed: int) -> list[Episode]:
        with _located(f"task {str(entry['name'])!r}"):
            return rollout(policy, n_episodes, horizon=horizon, seed=seed)

    plant = _describe(file["environment"], entry["parameters"])
    return _task(entry, box_sizes(env)[::-1], simulate, plant)


def _task(entry: Table, shape: tuple[int, int], simulate: Simulator, plant: str = "") -> FleetTask:
    return FleetTask(
        name=str(entry["name"]),
        simulate=simulate,
        safe_gains=_checks.gain_matrix(
            entry.get("safe_gains", np.zeros(shape)), shape, "safe_gains"
        ),
        constraint=_constraint(entry["limits"], shape),
        descriptors=entry.get("descriptors"),
        plant=plant,
        options=cast(Terms, {key: entry[key] for key in _ADD_TASK_KEYS if key in entry}),
    )


def _describe(environment: str, parameters: Table) -> str:
    """Return one text for one plant, whatever the order of its keys, and for 2 as for 2.0."""
    plain = json.loads(json.dumps([environment, parameters], default=str), parse_int=float)
    return json.dumps(plain, sort_keys=True)


def _constraint(limits: Table, shape: tuple[int, int]) -> Polytope:
    """Return the intersection of each kind of limit that the table states."""
    _table(limits, "limits", sum(_LIMITS, ()))
    sizes = {"low": shape[0] * shape[1], "high": shape[0] * shape[1], "actuator": shape[0]}
    sizes |= {"state_low": shape[1], "state_high": shape[1]}
    values = {key: _checks.numbers(value, key) for key, value in limits.items()}
    for key in sizes.keys() & values.keys():
        if key in ("low", "high"):
            _checks.same_layout(values[key].shape, shape, key)
        values[key] = _checks.one_each(values[key].ravel(), sizes[key], key)
    constraint = no_limits(shape[0] * shape[1])
    for keys, build in _LIMITS.items():
        if all(key in values for key in keys):
            constraint &= build(*(values[key] for key in keys))
        elif any(key in values for key in keys):
            raise InputError(f"limits needs all of {', '.join(keys)}, or none of them")
    return constraint


def _table(value: object, name: str, keys: tuple[str, ...] | None = None) -> Table:
    """Refuse unknown keys: a misspelt limit must not pass for no limit."""
    if not isinstance(value, dict):
        raise InputError(f"{name} must be a table")
    for key in value:
        if keys is not None and key not in keys:
            raise InputError(
                f"{name} has no key {key!r}; its keys are {', '.join(keys)}", value=key
            )
    return value


@contextmanager
def _located(where: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        error.args = f"{where}: ", *error.args
        raise

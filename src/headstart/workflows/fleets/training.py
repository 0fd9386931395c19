"""Train a fleet's controllers into a model file, and export their gains."""

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from pathlib import Path

from headstart._results.fleets import FleetResult
from headstart._utils.arrays import Floats
from headstart.control import PolicyLearner
from headstart.control.learner import Learner
from headstart.control.plants.families import FAMILIES
from headstart.errors import InputError
from headstart.storage.store import ModelStore, load
from headstart.tables.writers import write_table
from headstart.workflows.fleets.fleet_file import open_fleet
from headstart.workflows.fleets.simulation import Fleet, built_in_fleet, introduce, run_fleet

_SECONDS_BETWEEN_SAVES = 10.0


@contextmanager
def find_fleet(source: str, n_tasks: int, seed: int) -> Iterator[Fleet]:
    """Yield `n_tasks` of the built-in family `source`, or the fleet in that TOML file."""
    if source in FAMILIES:
        yield built_in_fleet(source, n_tasks, seed)
    elif Path(source).is_file():
        with open_fleet(Path(source)) as fleet:
            yield fleet
    else:
        raise InputError(f"{source!r} is neither a file nor one of {', '.join(FAMILIES)}")


def control_fleet(
    fleet: Fleet,
    *,
    model: Path | None,
    method: str | None,
    episodes: int,
    batch: int,
    seed: int,
    baselines: Sequence[str] = (),
    on_round: Callable[[int], None] = lambda _: None,
    on_wait: Callable[[], None] | None = None,
) -> FleetResult:
    """Run the fleet, going on from `model` if it exists, and saving to it as the run proceeds."""
    with nullcontext() if model is None else ModelStore(model, on_wait=on_wait).transaction():
        method = method or fleet.method
        if not _suits_lqr(spare_learner(fleet)):
            baselines = [name for name in baselines if name != "lqr"]
        if model is not None and model.exists():
            learner = _resumed(model, fleet, method)
        else:
            learner = fleet.learner(seed, method=method or "default")
        saved_at = time.monotonic()

        def after_round(n_episodes: int) -> None:
            nonlocal saved_at
            on_round(n_episodes)
            if model is not None and time.monotonic() > saved_at + _SECONDS_BETWEEN_SAVES:
                learner.save(model)
                saved_at = time.monotonic()

        result = run_fleet(
            fleet,
            learner,
            episodes=episodes,
            seed=seed,
            batch=batch,
            baselines=baselines,
            on_round=after_round,
        )
        if model is not None:
            learner.save(model)
        return result


def export_gains(result: FleetResult, path: Path) -> None:
    """Write each task's final gains."""
    names = (result.summary.get(key) for key in ("features", "actions"))
    write_gains(path, {run.name: run.gains[-1] for run in result.runs}, *names)


def write_gains(
    path: Path | None,
    gains: Mapping[str, Floats],
    features: Sequence[str] | None,
    actions: Sequence[str] | None,
) -> None:
    """Write a row for each task and action, with a column for each feature."""
    m, n = next(iter(gains.values())).shape
    rows = (
        [task, action, *row]
        for task, own in gains.items()
        for action, row in zip(actions or range(m), own.tolist(), strict=True)
    )
    write_table(path, ["task", "action", *(features or [f"gain_{j}" for j in range(n)])], rows)


def spare_learner(fleet: Fleet, method: str | None = None) -> Learner:
    """Tell a spare learner of every task, so that a bad one is refused before any runs."""
    learner = fleet.learner(0, method="scores" if method == "scores" else "alone")
    for task in fleet.tasks:
        introduce(learner, task)
    return learner


def open_learner(model: Path) -> PolicyLearner:
    learner = load(model)
    if not isinstance(learner, PolicyLearner):
        raise InputError(f"{model} holds a {type(learner).__name__}, not a PolicyLearner")
    return learner


def layout_difference(learner: Learner, other: Learner) -> str | None:
    """Name a way in which the two learners' gains differ in meaning, if there is one."""
    if (learner.n_features, learner.n_actions) != (other.n_features, other.n_actions):
        return "the number of features or actions"
    names = (learner.feature_names, other.feature_names), (learner.action_names, other.action_names)
    if any(ours and theirs and ours != theirs for ours, theirs in names):
        return "the names or order of the features or actions"
    return None


def take_names(learner: Learner, other: Learner) -> None:
    """Name the features and actions of a model that was begun without names."""
    learner.feature_names = learner.feature_names or other.feature_names
    learner.action_names = learner.action_names or other.action_names


def _resumed(model: Path, fleet: Fleet, method: str | None) -> Learner:
    """Open `model`, unless it knows a task of the fleet on other terms, such as older limits."""
    learner = open_learner(model)
    stored = learner.summary()["method"]
    if method not in (None, stored):
        raise InputError(f"{model} was learned by method {stored!r}, so it cannot go on by another")
    spare = spare_learner(fleet, stored)
    difference = layout_difference(learner, spare) or _task_difference(learner, spare)
    if difference is not None:
        raise InputError(
            f"{model} disagrees with the fleet on {difference}: "
            "give a changed task a new name, or start a new model"
        )
    take_names(learner, spare)
    return learner


def _task_difference(learner: Learner, other: Learner) -> str | None:
    for name in sorted(set(learner.tasks) & set(other.tasks)):
        if difference := learner._find(name).difference_from(other._find(name)):
            return f"the {difference} of task {name!r}"
    return None


def _suits_lqr(learner: Learner) -> bool:
    return all(task.noise.all() and not task.limits_behaviour for task in learner._tasks)

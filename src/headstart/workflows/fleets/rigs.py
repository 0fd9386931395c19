"""Ask and tell through a model file, for a plant that the user runs and logs in tables."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import pairwise
from pathlib import Path

import numpy as np
import polars as pl
from numpy.typing import ArrayLike

from headstart._utils.arrays import Floats, Ints
from headstart._utils.callers import warn
from headstart.control import Episode, Policy, PolicyLearner, Status, _checks
from headstart.errors import HeadstartWarning, InputError, LimitError, Setting
from headstart.storage.store import ModelStore
from headstart.tables.inference import ColumnReader, settle_styles
from headstart.tables.options import FileOptions
from headstart.tables.readers.formats import open_grid
from headstart.tables.readers.grid import Grid
from headstart.tables.readers.source import open_source
from headstart.workflows.fleets.fleet_file import open_fleet
from headstart.workflows.fleets.simulation import Fleet, introduce
from headstart.workflows.fleets.training import (
    layout_difference,
    open_learner,
    spare_learner,
    take_names,
)

OnWait = Callable[[], None] | None

COST, EPISODE = "cost", "episode"
MOST_CELLS = 5_000_000  # in the columns that are used, which are held in memory


@dataclass(frozen=True)
class RigGains:
    """A task's gains and how it is doing. `gains_told` are those that a score was credited to."""

    task: str
    policy: Policy
    status: Status
    feature_names: Sequence[str] | None
    action_names: Sequence[str] | None
    gains_told: Floats | None = None


def ask_gains(
    task: str, model: Path, fleet: Path | None, *, best: bool, on_wait: OnWait = None
) -> RigGains:
    """Return the gains to run next, which the model remembers, or else the best known."""
    with _open_rig_model(task, model, fleet, on_wait) as learner:
        return _answer(learner, task, learner.policy(task) if best else learner.ask(task))


def tell_score(
    task: str,
    model: Path,
    fleet: Path | None,
    score: float | None,
    gains: Sequence[float] | None,
    *,
    diverged: bool,
    on_wait: OnWait = None,
) -> RigGains:
    """Report a score or a runaway of `gains`, which by default are those last asked for."""
    with _open_rig_model(task, model, fleet, on_wait) as learner:
        ran = learner._find(task).asked if gains is None else gains
        if ran is None:
            raise InputError(
                f"task {task!r} has no gains that await a result: run headstart ask first, "
                "or name the gains that ran with ",
                Setting("gains"),
                value=task,
            )
        if score is not None:
            learner._turn_to_scores()
        told = _as_gains(learner, ran)
        if learner.summary()["method"] == "scores":
            learner.tell(task, told, score, diverged=diverged)
        else:
            nothing = told[:0, 0]
            learner.update(task, Episode(0 * told[:1], nothing, diverged=True, gains=told))
        return replace(_answer(learner, task, learner.policy(task)), gains_told=told)


def tell_episodes(
    task: str,
    model: Path,
    fleet: Path | None,
    table: Path,
    options: FileOptions,
    gains: Sequence[float] | None,
    *,
    diverged: bool,
    terminated: bool,
    on_wait: OnWait = None,
) -> RigGains:
    """Report the episodes in `table`. The flags are about the last one."""
    with _open_rig_model(task, model, fleet, on_wait) as learner:
        features = learner.feature_names or [f"feature_{j}" for j in range(learner.n_features)]
        actions = learner.action_names or [f"action_{j}" for j in range(learner.n_actions)]
        names = [name.casefold() for name in (*features, *actions, COST, EPISODE)]
        if twice := [name for name in names if names.count(name) > 1]:
            raise InputError(f"an episode's table would need two columns named {twice[0]!r}")
        ran = None if gains is None else _as_gains(learner, gains)
        episodes = [replace(e, gains=ran) for e in read_episodes(table, features, actions, options)]
        episodes[-1] = replace(episodes[-1], diverged=diverged, terminated=terminated)
        learner.update(task, episodes)
        return _answer(learner, task, learner.policy(task))


def _as_gains(learner: PolicyLearner, given: ArrayLike) -> Floats:
    return _checks.gain_matrix(given, (learner.n_actions, learner.n_features), "the gains")


def _answer(learner: PolicyLearner, task: str, policy: Policy) -> RigGains:
    return RigGains(task, policy, learner.status(task), learner.feature_names, learner.action_names)


@contextmanager
def _open_rig_model(
    task: str, model: Path, fleet: Path | None, on_wait: OnWait
) -> Iterator[PolicyLearner]:
    """Yield the model, brought into line with the fleet file, and save it if all goes well."""
    with ModelStore(model, on_wait=on_wait).transaction():
        learner = open_learner(model) if model.exists() else None
        if fleet is not None:
            with open_fleet(fleet, simulated=False) as rigs:
                learner = _with_fleet(learner, rigs, model)
        if learner is None:
            raise InputError(
                f"{model} does not exist: describe the tasks with ",
                Setting("fleet"),
                " to start it",
            )
        if task not in learner.tasks:
            raise InputError(
                f"{model} has no task {task!r}: add it to the file given to ",
                Setting("fleet"),
                value=task,
            )
        yield learner
        learner.save(model)


def _with_fleet(learner: PolicyLearner | None, fleet: Fleet, model: Path) -> PolicyLearner:
    """Add the fleet's new tasks, and change the terms of those that the model knows."""
    noise = 0.0 if learner is None else learner._noise  # few rigs can add noise to their actions
    fleet = replace(fleet, options={"noise": noise} | fleet.options)
    if learner is None:
        learner = PolicyLearner(
            *fleet.shape[::-1], method=fleet.method or "default", random_state=0, **fleet.options
        )
    elif fleet.method not in (None, stored := learner.summary()["method"]):
        raise InputError(f"{model} was learned by method {stored!r}, so it cannot go on by another")
    wanted = spare_learner(fleet)
    difference = layout_difference(learner, wanted)
    old, given = (np.append(each._feature_scale, each._action_scale) for each in (learner, wanted))
    if not difference and not np.array_equal(old, given):
        difference = "the scales"
    if difference:
        raise InputError(f"{model} disagrees with the fleet on {difference}: start a new model")
    take_names(learner, wanted)
    known = set(learner.tasks)
    for task in fleet.tasks:
        if task.name not in known:
            introduce(learner, task)
        elif changed := learner._find(task.name).difference_from(new := wanted._find(task.name)):
            learner.change_task(task.name, **new.terms())
            learner._find(task.name).plant = task.plant
            warn(
                HeadstartWarning(
                    f"task {task.name!r} follows the fleet file's new {changed}", value=task.name
                )
            )
    return learner


def read_episodes(
    table: str | os.PathLike[str],
    features: Sequence[str],
    actions: Sequence[str],
    options: FileOptions,
) -> list[Episode]:
    """Return the table's episodes: one, or one for each run of a label in its column `EPISODE`.

    An episode's last row shows where the last action led, so its actions and cost are not read.
    """
    names = [*features, *actions, COST]
    with open_source(table) as source:
        grid = open_grid(source, options, names)
        readers = [ColumnReader(grid, grid.find(n), n, options, kind="number") for n in names]
        if grid.header.positions(EPISODE):
            readers.append(ColumnReader(grid, grid.find(EPISODE), EPISODE, options, "category"))
        columns, lines = _read(grid, readers)
    for note in grid.notes.values():
        warn(HeadstartWarning(f"{grid.label}: {note}"))
    values = np.column_stack([column.to_numpy() for column in columns[: len(names)]])
    ends = [0, len(lines)]
    if len(columns) > len(names):  # a label may stand on its episode's first row alone
        ends = [0, *columns[-1].forward_fill().rle().struct.field("len").cum_sum()]
    return [
        _episode(grid, readers, values[first:last], lines[first:last], len(features))
        for first, last in pairwise(ends)
    ]


def _read(grid: Grid, readers: list[ColumnReader]) -> tuple[list[pl.Series], Ints]:
    pieces, lines, n_cells = [], [], 0
    for chunk in grid.read():
        if (n_cells := n_cells + len(chunk.rows) * len(readers)) > MOST_CELLS:
            raise LimitError(f"{grid.label} passes the limit of {MOST_CELLS:,} cells: split it")
        pieces.append([chunk.columns[reader.position] for reader in readers])
        lines.append(chunk.rows)
        for reader, cells in zip(readers, pieces[-1], strict=True):
            reader.observe(cells, chunk.rows)
    if not n_cells:
        raise InputError(f"{grid.label} has no rows under its header")
    settle_styles(readers, grid, None)
    columns = [pl.concat([r.read(piece[j]) for piece in pieces]) for j, r in enumerate(readers)]
    return columns, np.concatenate(lines)


def _episode(
    grid: Grid, readers: list[ColumnReader], values: Floats, lines: Ints, n_features: int
) -> Episode:
    if len(values) < 2:
        raise InputError(
            f"{grid.label}, {grid.row_word} {lines[0]}: an episode needs two rows or more"
        )
    empty = np.isnan(values)
    empty[-1, n_features:] = False
    if empty.any():
        row, column = np.argwhere(empty)[0]
        raise grid.fault(lines[row], readers[column].position, "a step needs a number here")
    return Episode(values[:, :n_features], values[:-1, n_features:-1], values[:-1, -1])

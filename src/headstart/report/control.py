"""A fleet's run as a section of a report: the answer in words, and its plots.

Each plot draws on `ax`, by default pyplot's current axis, and returns it.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator
from numpy.typing import ArrayLike

from headstart._results.evaluation import is_clear
from headstart._results.fleets import FleetResult, TaskRun
from headstart._utils.arrays import Floats
from headstart._utils.words import counted
from headstart.control.constraints.polytope import TOLERANCE
from headstart.errors import InputError
from headstart.report.axes import (
    BLUE,
    COLOURS,
    GREY,
    RED,
    legend_above,
    line_styles,
    literal,
    prepared,
    scale_y,
)
from headstart.report.page import Change, Picture, Section, Tile
from headstart.report.words import Answer, Table, less_or_more, method_name

_MOST_NAMES = 10
_MOST_FEATURES = 3

_FIRST_EPISODES = 4
_ROLES = {
    "alone": "Learning alone starts each plant from its safe gains.",
    "warm_start": "A warm start begins from the earlier plants' mean policy.",
    "lqr": "A fitted LQR is designed on a linear model of each plant.",
}


@dataclass(frozen=True)
class Saving:
    """The share of a baseline's cost that was avoided, and on how many plants any was."""

    saved: float
    clear: bool
    n_cheaper: int
    n_plants: int


def own_name(result: FleetResult) -> str:
    return method_name(result.summary["method"])


def saving(result: FleetResult, baseline: str, n_episodes: int | None = None) -> Saving | None:
    """Compare costs over each plant's first `n_episodes`, or all, where both methods ran them."""
    pairs = []
    for own, other in zip(result.runs, result.baselines[baseline], strict=True):
        first = int(own.episodes_before[0])
        theirs = other.costs[first:n_episodes][: len(own.costs)]
        if len(theirs):
            pairs.append((own.costs[: len(theirs)].sum(), theirs.sum()))
    if not pairs:
        return None
    own_costs, other_costs = np.array(pairs).T
    gains, total = other_costs - own_costs, abs(other_costs.sum())
    saved = float(gains.sum() / total) if total else 0.0
    return Saving(
        saved, is_clear(saved, own_costs, other_costs), int(np.sum(gains > 0)), len(gains)
    )


def limited_margins(result: FleetResult) -> Floats:
    """Return the margin of every policy whose task has limits."""
    margins: Floats = np.concatenate([run.margins for run in result.runs])
    return margins[np.isfinite(margins)]


def n_broken(result: FleetResult) -> int:
    return int(np.sum(limited_margins(result) < -TOLERANCE))


def n_diverged(runs: Sequence[TaskRun]) -> int:
    return sum(int(run.diverged.sum()) for run in runs)


def fleet_answer(result: FleetResult) -> Answer:
    """Say whether the plants cost less than they would alone, and whether the limits held."""
    found = saving(result, "alone") if "alone" in result.baselines else None
    safety = _safety(result)
    if found is None:
        n_episodes = sum(len(run.costs) for run in result.runs)
        return Answer(
            "mixed",
            f"{counted(n_episodes, 'episode')} on {counted(len(result.runs), 'plant')}.",
            f"None ran beside learning alone, so this cannot say whether transfer helps. {safety}",
        )
    figures = (
        f"With {own_name(result)}, the episodes cost {less_or_more(found.saved)} in all than when "
        f"each plant learns alone. It was cheaper on {found.n_cheaper:,} of "
        f"{counted(found.n_plants, 'plant')}. {_rivals(result)}{safety}"
    )
    if not found.clear:
        return Answer("mixed", "Transfer does not clearly help this fleet.", figures)
    if found.saved < 0:
        return Answer("bad", "Transfer does not help this fleet.", figures)
    if n_broken(result):
        return Answer("mixed", "Transfer lowers the cost, but limits were broken.", figures)
    return Answer("good", "Transfer helps this fleet.", figures)


def _rivals(result: FleetResult) -> str:
    """Name the other baselines that were not clearly beaten."""
    names = [
        method_name(baseline)
        for baseline in result.baselines
        if baseline != "alone"
        and (found := saving(result, baseline))
        and not (found.clear and found.saved > 0)
    ]
    return f"It did not clearly beat {' or '.join(names)}. " if names else ""


def _safety(result: FleetResult) -> str:
    n_policies, broken = len(limited_margins(result)), n_broken(result)
    if not n_policies:
        return "The plants have no limits on their gains."
    if broken:
        return f"Of {n_policies:,} policies, {broken:,} broke their limits."
    return "Every policy kept to its limits."


def plot_costs(costs: Mapping[str, Iterable[ArrayLike]], *, ax: Axes | None = None) -> Axes:
    """Draw the median cost over tasks, by episode, for each method.

    `costs` maps a method's name to a sequence for each task, with one cost an episode. Tasks may
    differ in length, and NaN is left out. The first method stands out.
    """
    ax = prepared(ax, "the task's episode", "median cost")
    draw_medians(ax, {method: padded(tasks) for method, tasks in costs.items()}, first_x=1)
    return ax


def plot_margins(margins: Mapping[str, ArrayLike], *, ax: Axes | None = None) -> Axes:
    """Draw each policy's least margin to its limits. Under 0, a limit is broken.

    `margins` maps a task to its policies' `Polytope.margins(gains).min()`, in order.
    """
    named = len(margins) <= _MOST_NAMES
    ax = prepared(ax, "margin to the nearest limit", "" if named else "task, in order")
    table = padded(margins.values())
    known = np.isfinite(table)
    if not known.any():
        raise InputError("there is no margin to draw: no task has limits")
    last = known & (known[:, ::-1].cumsum(axis=1)[:, ::-1] == 1)
    for which, name, style in (
        (last, "last policy", {"color": BLUE, "s": 22, "zorder": 4}),
        (known & ~last, "earlier", {"color": GREY, "s": 10, "alpha": 0.6, "zorder": 3}),
    ):
        ax.scatter(table[which], 1 + which.nonzero()[0], label=name, lw=0, **style)  # type: ignore[arg-type]
    ax.axvline(0, color=RED, lw=1.2, label="the limit")
    if named:
        ax.set_yticks(1 + np.arange(len(margins)), list(map(literal, margins)))
    else:
        ax.yaxis.set_major_locator(MaxNLocator(integer=True))
    ax.set_ylim(len(margins) + 0.6, 0.4)
    legend_above(ax)
    return ax


def plot_trajectories(before: ArrayLike, after: ArrayLike, *, ax: Axes | None = None) -> Axes:
    """Draw the first three features of two episodes, each (n_steps, n_features).

    Dashed lines are `before`, and solid ones `after`.
    """
    episodes = np.asarray(before, float), np.asarray(after, float)
    if any(each.ndim != 2 for each in episodes) or episodes[0].shape[1] != episodes[1].shape[1]:
        raise InputError("before and after must be (n_steps, n_features), with the same features")
    ax = prepared(ax, "step", "value")
    for j, colour in enumerate(COLOURS[: min(episodes[0].shape[1], _MOST_FEATURES)]):
        ax.plot(episodes[0][:, j], color=colour, ls="--", lw=1.2, alpha=0.8)
        ax.plot(episodes[1][:, j], color=colour, lw=2.2, label=f"feature {j + 1}")
    ax.margins(x=0)
    legend_above(ax)
    return ax


def padded(rows: Iterable[ArrayLike]) -> Floats:
    """Return sequences as the rows of a matrix, with NaN after the end of the shorter ones."""
    arrays = [np.asarray(row, float) for row in rows]
    if any(array.ndim != 1 for array in arrays):
        raise InputError("each task needs a flat sequence of numbers")
    matrix = np.full((len(arrays), max(map(len, arrays), default=0)), np.nan)
    for row, array in zip(matrix, arrays, strict=True):
        row[: len(array)] = array
    return matrix


def draw_medians(ax: Axes, tables: Mapping[str, Floats], *, first_x: int) -> None:
    """Draw a line for each table, through the medians of its columns that have a value."""
    for method, style in line_styles(tables):
        columns = np.flatnonzero(~np.isnan(tables[method]).all(axis=0))
        medians = np.nanmedian(tables[method][:, columns], axis=0)
        marker = "o" if len(columns) <= 30 else ""
        ax.plot(first_x + columns, medians, marker=marker, ms=3, label=literal(method), **style)
    ax.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1, steps=[1, 2, 4, 5, 10]))
    scale_y(ax)
    legend_above(ax)


def control_section(result: FleetResult) -> Section:
    methods = {own_name(result): result.runs}
    for baseline in _baselines(result):
        name = method_name(baseline)
        methods[f"{name} (baseline)" if name in methods else name] = result.baselines[baseline]
    key = ["Plants arrive one after another. Costs include exploration."]
    key += [_ROLES[baseline] for baseline in _baselines(result) if baseline in _ROLES]
    if result.baselines:
        key.append("A grey figure is under 2%, or could be chance.")
    notes = [
        "Limits are on a policy's gains, and are checked to within 1e-9. They do not by themselves "
        "make a plant stable.",
        "The costs are measurements. No regret bound covers this run.",
    ]
    if n_earlier := sum(int(run.episodes_before[0]) for run in result.runs):
        notes.append(
            f"The run went on from a saved learner, whose {counted(n_earlier, 'earlier episode')} "
            "on these plants are not shown. Savings compare only episodes of the same number."
        )
    return Section(
        name="Control",
        subject=f"{counted(len(result.runs), 'plant')}, {result.fleet}",
        answer=fleet_answer(result),
        tiles=list(_tiles(result)),
        key=" ".join(key),
        pictures=list(_pictures(result, methods)),
        table=_table(methods),
        notes=notes,
    )


def _baselines(result: FleetResult) -> list[str]:
    """Put learning alone first, as the answer rests on it."""
    return sorted(result.baselines, key=lambda name: name != "alone")


def _tiles(result: FleetResult) -> Iterator[Tile]:
    for title, n_episodes in (
        (f"First {_FIRST_EPISODES} episodes", _FIRST_EPISODES),
        ("All episodes", None),
    ):
        changes = [
            Change.of(found.saved, found.clear, f"cost than {method_name(baseline)}")
            for baseline in _baselines(result)
            if (found := saving(result, baseline, n_episodes))
        ]
        if changes:
            yield Tile(title, changes, "summed over the plants")
    if n_policies := len(limited_margins(result)):
        broken = _counted(n_broken(result), n_policies, "policies broke a limit")
        yield Tile("Limits", [broken], "to within 1e-9")
    if n_episodes := sum(len(run.costs) for run in result.runs):
        others = (
            f"{n_diverged(runs):,} with {method_name(baseline)}"
            for baseline, runs in result.baselines.items()
        )
        diverged = _counted(n_diverged(result.runs), n_episodes, "episodes ran away")
        yield Tile("Stability", [diverged], "; ".join(others))


def _counted(n_bad: int, n_in_all: int, words: str) -> Change:
    return Change(f"{n_bad:,} of {n_in_all:,}", words, "bad" if n_bad else "good")


def _pictures(result: FleetResult, methods: Mapping[str, Sequence[TaskRun]]) -> Iterator[Picture]:
    if any(len(run.costs) for run in result.runs):
        costs = {
            name: [_placed(run.costs, run.episodes_before[0]) for run in runs]
            for name, runs in methods.items()
        }
        yield Picture(
            "Cost by episode",
            "Lower is better. At the left a plant is new, and has only the other plants to go on.",
            partial(plot_costs, costs),
        )
    if all(run.gaps is not None for run in result.runs):
        yield Picture(
            "Distance from the best policy",
            "Each policy's exact cost without noise, above the least that its limits allow.",
            partial(_plot_gaps, methods),
        )
    if len(limited_margins(result)):
        yield Picture(
            "Each policy's margin to its limits",
            "A dot left of the line would break a limit. One on the line uses all that it may.",
            partial(plot_margins, {run.name: run.margins for run in result.runs}),
        )
    paths = result.trajectories
    yield Picture(
        "Before and after",
        f"{paths.task} from one start, under its safe gains (dashed) and its last policy (solid).",
        partial(plot_trajectories, paths.before, paths.after),
    )


def _placed(costs: Floats, n_earlier: int) -> Floats:
    return np.append(np.full(int(n_earlier), np.nan), costs)


def _plot_gaps(methods: Mapping[str, Sequence[TaskRun]], *, ax: Axes) -> None:
    def by_episodes(run: TaskRun) -> Floats:
        assert run.gaps is not None
        gaps = np.full(int(run.episodes_before[-1]) + 1, np.nan)
        gaps[run.episodes_before] = 100 * run.gaps
        return gaps

    prepared(ax, "episodes that the task had had", "median excess cost, %")
    tables = {name: padded(map(by_episodes, runs)) for name, runs in methods.items()}
    draw_medians(ax, tables, first_x=0)


def _table(methods: Mapping[str, Sequence[TaskRun]]) -> Table:
    rows = []
    for name, runs in methods.items():
        costs = np.concatenate([run.costs for run in runs])
        averages = [float(f(costs)) if len(costs) else np.nan for f in (np.mean, np.median)]
        rows.append([name, len(costs), *averages, n_diverged(runs)])
    headers = ["", "episodes", "mean cost", "median cost", "ran away"]
    return Table("Over all plants and episodes of this run.", headers, rows)

"""The part of a report that shows a fleet's run."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial

import numpy as np
from matplotlib.axes import Axes

from headstart._results.fleets import FleetResult, TaskRun
from headstart._utils.arrays import Floats
from headstart._utils.words import counted
from headstart.report.axes import prepared
from headstart.report.control import plots
from headstart.report.control import verdict as fleets
from headstart.report.page import Change, Picture, Section, Table, Tile
from headstart.report.words import method_name

_FIRST_EPISODES = 4
_ROLES = {
    "alone": "Learning alone starts each plant from its safe gains.",
    "warm_start": "A warm start begins from the earlier plants' mean policy.",
    "lqr": "A fitted LQR is designed on a linear model of each plant.",
}


def control_section(result: FleetResult) -> Section:
    methods = {fleets.own_name(result): result.runs}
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
        answer=fleets.fleet_answer(result),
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
            if (found := fleets.saving(result, baseline, n_episodes))
        ]
        if changes:
            yield Tile(title, changes, "summed over the plants")
    if n_policies := len(fleets.limited_margins(result)):
        broken = _counted(fleets.n_broken(result), n_policies, "policies broke a limit")
        yield Tile("Limits", [broken], "to within 1e-9")
    if n_episodes := sum(len(run.costs) for run in result.runs):
        others = (
            f"{fleets.n_diverged(runs):,} with {method_name(baseline)}"
            for baseline, runs in result.baselines.items()
        )
        diverged = _counted(fleets.n_diverged(result.runs), n_episodes, "episodes ran away")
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
            partial(plots.plot_costs, costs),
        )
    if all(run.gaps is not None for run in result.runs):
        yield Picture(
            "Distance from the best policy",
            "Each policy's exact cost without noise, above the least that its limits allow.",
            partial(_plot_gaps, methods),
        )
    if len(fleets.limited_margins(result)):
        yield Picture(
            "Each policy's margin to its limits",
            "A dot left of the line would break a limit. One on the line uses all that it may.",
            partial(plots.plot_margins, {run.name: run.margins for run in result.runs}),
        )
    paths = result.trajectories
    yield Picture(
        "Before and after",
        f"{paths.task} from one start, under its safe gains (dashed) and its last policy (solid).",
        partial(plots.plot_trajectories, paths.before, paths.after),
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
    tables = {name: plots.padded(map(by_episodes, runs)) for name, runs in methods.items()}
    plots.draw_medians(ax, tables, first_x=0)


def _table(methods: Mapping[str, Sequence[TaskRun]]) -> Table:
    rows = []
    for name, runs in methods.items():
        costs = np.concatenate([run.costs for run in runs])
        averages = [float(f(costs)) if len(costs) else np.nan for f in (np.mean, np.median)]
        rows.append([name, len(costs), *averages, fleets.n_diverged(runs)])
    headers = ["", "episodes", "mean cost", "median cost", "ran away"]
    return Table("Over all plants and episodes of this run.", headers, rows)

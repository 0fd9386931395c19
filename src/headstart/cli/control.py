"""`headstart control`"""

from pathlib import Path
from typing import TYPE_CHECKING, Literal

from headstart.cli.flags import Switch
from headstart.cli.reports import check_report, save_fleet
from headstart.cli.terminal import progress, say, show_json, show_table, warn
from headstart.errors import InputError

if TYPE_CHECKING:
    from headstart._results.fleets import FleetResult, TaskRun

_Method = Literal["default", "scores", "published", "warm_start", "alone", "lqr"]
_BASELINES = ("warm_start", "alone", "lqr")


def control(
    fleet: str = "spring-mass",
    *,
    model: Path | None = None,
    export: Path | None = None,
    episodes: int = 40,
    batch: int = 4,
    tasks: int = 12,
    method: _Method | None = None,
    compare: Switch = False,
    seed: int = 0,
    report: Path | None = None,
    json: Switch = False,
) -> None:
    """Tune a controller for each plant of a fleet, within its limits.

    Parameters
    ----------
    fleet
        spring-mass, cart-pole, quadrotor, or a TOML file that describes your own.
    model
        The file to save to. If it exists, the run goes on from it.
    export
        A table for the final gains, with a column for each feature.
    episodes
        How many episodes each task should have had by the end, earlier runs included.
    batch
        Episodes between updates. Without exploration noise, 1 learns fastest.
    tasks
        How many plants to draw from a built-in family.
    method
        How to learn. A saved model keeps its own.
    compare
        Also run the baselines: warm start, each task alone, and LQR on a fitted model.
    seed
        Seeds the plants and the exploration.
    report
        An HTML file to write, with the answer and its pictures. It implies --compare.
    json
        Print the results as JSON.
    """
    from headstart.workflows.fleets.training import control_fleet, export_gains, find_fleet

    if export is not None and export.resolve() in {Path(p).resolve() for p in (model, fleet) if p}:
        raise InputError(f"--export would overwrite {export}, which this run needs")
    check_report(report, model, export, Path(fleet))
    if export is not None and (export.is_dir() or not export.resolve().parent.is_dir()):
        raise InputError(f"--export must name a file in a folder that exists, got {export}")
    baselines = _BASELINES if compare or report else ()
    with (
        find_fleet(fleet, tasks, seed) as plants,
        progress("Episodes", len(plants.tasks) * episodes * (1 + len(baselines))) as advance,
    ):
        result = control_fleet(
            plants,
            model=model,
            method=method,
            episodes=episodes,
            batch=batch,
            seed=seed,
            baselines=baselines,
            on_round=advance,
            on_wait=lambda: warn(f"waiting for another writer of {model}"),
        )
    if export is not None:
        export_gains(result, export)
    if report:
        save_fleet(report, result)
    if json:
        rows = [_figures(run) | {"gains": run.gains[-1]} for run in result.runs]
        show_json(result.summary | {"tasks": rows, "mean_episode_cost": _mean_costs(result)})
    else:
        _show(result)


def _figures(run: "TaskRun") -> dict[str, object]:
    first_round = run.episodes_before[:2].max() - run.episodes_before[0]
    margin, gaps = float(run.margins.min()), run.gaps
    return {
        "task": run.name,
        "episodes": int(run.episodes_before[-1]),
        "diverged": int(run.diverged.sum()),
        "first_cost": float(run.costs[:first_round].mean()) if first_round else None,
        "last_cost": float(run.costs[-first_round:].mean()) if first_round else None,
        "first_gap": None if gaps is None else float(gaps[0]),
        "last_gap": None if gaps is None else float(gaps[-1]),
        "least_margin": round(margin, 9) + 0.0 if margin < float("inf") else None,
    }


def _mean_costs(result: "FleetResult") -> dict[str, float]:
    """Return each method's mean cost over the episodes that it ran."""
    methods = {"this run": result.runs} | result.baselines
    costs = {
        name: [c for run in runs for c in run.costs.tolist()] for name, runs in methods.items()
    }
    return {name: sum(each) / len(each) for name, each in costs.items() if each}


def _show(result: "FleetResult") -> None:
    rows = [_figures(run) for run in result.runs]
    keys = [key for key in rows[0] if any(row[key] is not None for row in rows)]
    show_table(
        f"{result.fleet}, by method {result.summary['method']}",
        [key.replace("_", " ") for key in keys],
        [[_cell(key, row[key]) for key in keys] for row in rows],
    )
    if "last_gap" in keys:
        say("A gap is the noise-free cost above the least that the task's limits allow.")
    if result.baselines:
        show_table("Beside the baselines", ["method", "mean cost"], _mean_costs(result).items())


def _cell(key: str, value: object) -> object:
    if isinstance(value, float) and key.endswith("gap"):
        return f"{value:.1%}" if value < 100 else "unstable"
    return "" if value is None else value

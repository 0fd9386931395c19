"""`headstart reproduce`, with a subcommand for each published experiment."""

from dataclasses import asdict
from pathlib import Path
from statistics import median
from typing import TYPE_CHECKING, Literal

from headstart._utils.words import counted
from headstart.cli.flags import NO_TABLE_FLAGS, Switch, TableFlags, TablePath
from headstart.cli.reports import check_report, save_report, table_name
from headstart.cli.terminal import progress, say, show_json, show_table

if TYPE_CHECKING:
    from headstart._results.reproductions import DictionaryExperiment, SystemComparison


def dictionary(
    *,
    problem: Literal["both", "published", "transfer"] = "both",
    runs: int = 5,
    seed: int = 0,
    report: Path | None = None,
    json: Switch = False,
) -> None:
    """Redo the dictionary experiment of Alquier, Mai and Pontil (2017).

    It adds what the paper leaves out: the same learner with no transfer at all.

    Parameters
    ----------
    problem
        The published one, a wider one with short tasks where transfer pays, or both.
    runs
        How many times to draw each problem.
    seed
        The first run's seed.
    report
        An HTML file to write, with the answer and its pictures.
    json
        Print the figures, and each method's mean loss on each task, as JSON.
    """
    from headstart.report.reproduce import dictionary_section
    from headstart.workflows.reproduce.dictionary import PROBLEMS, reproduce_dictionary

    check_report(report)
    experiments = [
        reproduce_dictionary(name, n_runs=runs, seed=seed, watch=progress)
        for name in (PROBLEMS if problem == "both" else [problem])
    ]
    if report:
        save_report(report, *map(dictionary_section, experiments))
    if json:
        show_json({experiment.name: _as_json(experiment) for experiment in experiments})
        return
    for experiment in experiments:
        _show_problem(experiment, runs)
    say("\nThe oracle knows the true dictionary. 'late' is the loss over the last third of the")
    say("tasks, as a ratio to the oracle's. No regret bound covers a sampler's run.")


def _as_json(experiment: "DictionaryExperiment") -> dict[str, object]:
    curves = {method: curve.mean(axis=0) for method, curve in experiment.curves.items()}
    return {**asdict(experiment.problem), "figures": experiment.figures(), "curves": curves}


def _show_problem(experiment: "DictionaryExperiment", n_runs: int) -> None:
    problem = experiment.problem
    show_table(
        f"The {experiment.name} problem: {problem.n_tasks} tasks of {problem.n_rows} rows, "
        f"{problem.n_features} features, {problem.n_atoms} atoms; {counted(n_runs, 'run')}",
        ["method", "total loss", "sd", "late", "worst late"],
        [[method, *figures.values()] for method, figures in experiment.figures().items()],
    )


def ella(
    table: TablePath,
    /,
    *,
    reading: TableFlags = NO_TABLE_FLAGS,
    runs: int = 10,
    seed: int = 0,
    report: Path | None = None,
    json: Switch = False,
) -> None:
    """Score ELLA as Ruvolo and Eaton (2013) did, beside each task alone and headstart's default.

    Half of each task's rows are learned and the rest are scored. It needs --task and --target.

    Parameters
    ----------
    table
        A table with a numeric or two-class target.
    runs
        How many random splits to score.
    seed
        The first split's seed.
    report
        An HTML file to write, with the answer and its picture.
    json
        Print every split's scores and settings as JSON.
    """
    from headstart.report.reproduce import ella_section
    from headstart.workflows.reproduce.ella import read_table, reproduce_ella

    check_report(report, table)
    result = reproduce_ella(read_table(table, reading), n_runs=runs, seed=seed, watch=progress)
    if report:
        save_report(report, ella_section(result, table_name(table)))
    if json:
        show_json({**asdict(result), "figures": result.figures()})
        return
    show_table(
        f"{counted(result.n_tasks, 'task')}, {counted(result.n_rows, 'row')}, "
        f"{counted(runs, 'split')} in half",
        ["method", f"mean {result.metric} of a task", "sd over splits"],
        [[method, *figures.values()] for method, figures in result.figures().items()],
    )
    if result.n_small_tasks:
        say(f"\nLeft out {counted(result.n_small_tasks, 'task')} with too few rows to split.")


def safe_control(
    *,
    system: Literal["spring-mass", "cart-pole", "quadrotor"] | None = None,
    tasks: int = 10,
    visits: int = 50,
    batch: int = 50,
    seed: int = 0,
    report: Path | None = None,
    json: Switch = False,
) -> None:
    """Compare safe lifelong policy search with PG-ELLA and eNAC (Bou Ammar et al., 2015).

    Parameters
    ----------
    system
        One system, in place of all three.
    tasks
        Plants of each system.
    visits
        Rounds on each plant.
    batch
        Episodes a round.
    seed
        Seeds the plants and the exploration.
    report
        An HTML file to write, with the answer and its pictures.
    json
        Print the whole curves as JSON.
    """
    from headstart.report.reproduce import safe_control_section
    from headstart.workflows.reproduce.safe_control import METHODS, SYSTEMS, reproduce_safe_control

    check_report(report)
    systems = SYSTEMS if system is None else (system,)
    with progress("Methods", len(systems) * len(METHODS)) as advance:
        comparisons = reproduce_safe_control(
            systems, n_tasks=tasks, n_visits=visits, batch=batch, seed=seed, on_method=advance
        )
    if report:
        save_report(report, *map(safe_control_section, comparisons))
    if json:
        show_json([asdict(comparison) for comparison in comparisons])
        return
    for comparison in comparisons:
        _show_system(comparison)
    say("\nCosts are without limits. Under limits, 'safe at' is the first round within them.")
    say("Both are the median task's. 'unsafe' is the share of all policies outside their limits.")


def _show_system(comparison: "SystemComparison") -> None:
    last = comparison.n_visits
    visits = sorted({0, last // 10, last // 3, last})
    rows = []
    for method, curves in comparison.methods.items():
        safe_at = median(curves.observations_until_safe.tolist())
        first = f"{safe_at:g}" if safe_at <= last + 1 else f"over {last + 1}"
        rows.append([method, *curves.costs[visits].tolist(), first, f"{curves.unsafe_share:.0%}"])
    show_table(
        f"{comparison.system}: cost after each number of visits (LQR: {comparison.least_cost:.4g})",
        ["method", *map(str, visits), "safe at", "unsafe"],
        rows,
    )

"""`headstart reproduce ella`."""

from dataclasses import asdict
from pathlib import Path

from headstart._utils.words import counted
from headstart.cli.flags import NO_TABLE_FLAGS, Switch, TableFlags, TablePath
from headstart.cli.reports import check_report, save_ella
from headstart.cli.terminal import progress, say, show_json, show_table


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
    from headstart.workflows.reproduce.ella import read_table, reproduce_ella

    check_report(report, table)
    result = reproduce_ella(read_table(table, reading), n_runs=runs, seed=seed, watch=progress)
    if report:
        save_ella(report, result, table)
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

"""`headstart evaluate`."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from headstart.cli.flags import (
    NO_TABLE_FLAGS,
    Switch,
    TableFlags,
    TablePath,
    expert_names,
    with_flags,
)
from headstart.cli.reports import (
    backtest_json,
    check_out,
    check_report,
    evaluation_json,
    save_evaluation,
    show_backtest,
    show_evaluation,
)
from headstart.cli.terminal import progress, say, show_json
from headstart.errors import InputError


def evaluate(
    table: TablePath,
    /,
    *,
    reading: TableFlags = NO_TABLE_FLAGS,
    report: Path | None = None,
    horizon: int | None = None,
    strict: bool = True,
    out: Path | None = None,
    plot: Annotated[
        tuple[str, ...], Parameter(negative=(), show_default=False, json_list=False)
    ] = (),
    method: str = "default",
    experts: str | None = None,
    seeds: int | None = None,
    seed: int = 0,
    jobs: int | None = None,
    scheduler: str | None = None,
    workers: int | None = None,
    json: Switch = False,
) -> None:
    """Find out whether transfer helps on a table.

    Each row is predicted before it is learned. The error is shown by the rows that its task had
    seen, beside learning each task alone and pooling all tasks. It needs --task and --target.

    With --time it is a rolling backtest: forecasts from several cut-offs, for old and new tasks,
    beside the last value and the last season.

    Parameters
    ----------
    table
        CSV, xlsx, Parquet, JSON, Stata, SPSS, SAS or MATLAB; - for standard input.
    report
        An HTML file to write, with the answer and its pictures.
    horizon
        With --time: the most steps ahead. Default: a quarter of the times, and at most 8.
    strict
        With --time: refuse a lone time far from all others, as a mistyped year.
    out
        With --time: a file for every forecast, as a row beside what came.
    plot
        With --time and --report: a task whose forecast to draw. May be repeated.
    method
        A published method in place of the default: ewa-ll, ewa-ll-randomised, ewa-ll-monte-carlo,
        dictionary, dictionary-metropolis, ewa-tl or ella.
    experts
        The default method's pool: all, linear, or names between commas.
    seeds
        Repeat over this many shuffled orders of the tasks. Default: once, in the table's order.
    seed
        The first run's seed.
    jobs
        How many cores to use; -1 for all.
    scheduler
        The address of a Dask scheduler, whose workers share the --seeds.
    workers
        The same, on this many new processes of this machine.
    json
        Print all figures and curves as JSON.
    """
    from headstart.report.verdicts.forecast import remarks as backtest_remarks
    from headstart.report.verdicts.forecast import task_forecast
    from headstart.report.verdicts.prediction import remarks
    from headstart.tables.writers import write_table
    from headstart.workflows.evaluation.comparison import evaluate_file
    from headstart.workflows.parallel import open_engine
    from headstart.workflows.tabular.forecasting import Forecasts

    check_report(report, table)
    check_out(out, table, report)
    if (out or plot) and reading.time is None:
        raise InputError(f"--{'out' if out else 'plot'} needs --time")
    if plot and report is None:
        raise InputError("--plot needs --report")
    with open_engine(scheduler, workers) as engine:
        found = evaluate_file(
            table,
            reading,
            method=method,
            experts=expert_names(experts) if experts else None,
            seed=seed,
            n_seeds=seeds,
            horizon=horizon,
            strict=strict,
            n_jobs=jobs,
            watch=progress,
            mapper=engine.map,
        )
    found = replace(found, notes=(*map(with_flags, found.notes),))
    if plot:
        found = replace(found, examples=[*(task_forecast(found, x) for x in plot), *found.examples])
    if out is not None:
        write_table(out, list(found.forecasts), Forecasts(found.forecasts, []).rows())
    if json:
        show_json(evaluation_json(found) if reading.time is None else backtest_json(found))
    elif reading.time is not None:
        show_backtest(found)
        say("\n".join(["", *backtest_remarks(found)]))
    else:
        show_evaluation(found)
        say("\n".join(["", *remarks(found)]))
    if report is not None:
        save_evaluation(report, found, table)

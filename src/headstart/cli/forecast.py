"""`headstart forecast`."""

from pathlib import Path
from typing import Annotated, Literal

from cyclopts import Parameter

from headstart.cli.flags import (
    NO_FILE_FLAGS,
    FileFlags,
    Switch,
    TablePath,
    is_sharded,
    quantile_levels,
    with_flags,
)
from headstart.cli.reports import check_out
from headstart.cli.terminal import show_json, warn


def forecast(
    *,
    model: Path,
    horizon: int,
    future: TablePath | None = None,
    start: str | None = None,
    by: Annotated[
        tuple[str, ...], Parameter(negative=(), show_default=False, json_list=False)
    ] = (),
    every: Literal["day", "week", "month", "quarter", "year", "horizon"] | None = None,
    quantiles: str | None = None,
    out: Path | None = None,
    level: float = 0.9,
    scheduler: str | None = None,
    workers: int | None = None,
    json: Switch = False,
    reading: FileFlags = NO_FILE_FLAGS,
) -> None:
    """Forecast the next steps of each task, with a model that was learned with --time.

    The columns are task or the id columns, time, prediction, low and high; for classes, each
    class's probability takes the place of low and high.

    Parameters
    ----------
    model
        The model file, which is not changed.
    horizon
        How many steps to forecast.
    future
        A table with the task, the time and the features that change over time, for each step
        ahead; - for standard input. Only its tasks are forecast.
    start
        The first time to forecast. Default: after the fleet's last row, on a calendar.
    by
        Add up the tasks that agree in these id columns or categories; all for the whole fleet.
    every
        Add up the steps of each such period. Only whole periods are given, and weeks are ISO's.
    quantiles
        Add a column for each of these quantiles, such as 0.95: the stock for that service level.
    out
        The file to write: CSV, .tsv, .xlsx or .parquet. Default: CSV on standard output.
    level
        The probability that the interval from low to high is meant to cover.
    scheduler
        For a model in shards: the address of a Dask scheduler, whose workers do the work.
    workers
        The same, on this many new processes of this machine.
    json
        Print JSON: the number of rows and, without --out, the forecasts.
    """
    from headstart.tables.writers import write_table
    from headstart.workflows.parallel import open_engine
    from headstart.workflows.sharded.serving import served
    from headstart.workflows.tabular.forecasting import forecast_file, forecast_lines

    out = None if str(out) == "-" else out
    check_out(out, model, future)
    names = [name for entry in by for name in entry.split(",") if name not in ("", "all")]
    in_shards = is_sharded(model, scheduler, workers)
    with open_engine(scheduler, workers) as engine:
        file, lines = served(model, engine) if in_shards else (model, forecast_lines)
        result = forecast_file(
            file,
            horizon,
            future,
            reading,
            start=start,
            by=names if by else None,
            every=every,
            quantiles=quantile_levels(quantiles),
            level=level,
            lines=lines,
        )
        headers, listing = list(result.columns), {}
        if json and out is None:
            listing["forecasts"] = [dict(zip(headers, row, strict=True)) for row in result.rows()]
        else:
            write_table(out, headers, result.rows())
    if json:
        show_json({"n_rows": result.n_rows, "notes": result.notes, **listing})
        return
    for note in result.notes:
        warn(f"Note: {with_flags(note)}.")

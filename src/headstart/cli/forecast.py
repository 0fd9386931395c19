"""`headstart forecast`."""

from pathlib import Path

from headstart.cli.flags import NO_FILE_FLAGS, FileFlags, Switch, TablePath, with_flags
from headstart.cli.reports import check_out
from headstart.cli.terminal import show_json, warn


def forecast(
    *,
    model: Path,
    horizon: int,
    future: TablePath | None = None,
    out: Path | None = None,
    level: float = 0.9,
    json: Switch = False,
    reading: FileFlags = NO_FILE_FLAGS,
) -> None:
    """Forecast the next steps of each task, with a model that was learned with --time.

    The columns are task, time, prediction, low and high; for classes, each class's probability
    takes the place of low and high.

    Parameters
    ----------
    model
        The model file, which is not changed.
    horizon
        How many steps after each task's last row.
    future
        A table with the task, the time and the features that change over time, for each step
        ahead; - for standard input. Only its tasks are forecast.
    out
        The file to write: CSV, .tsv, .xlsx or .parquet. Default: CSV on standard output.
    level
        The probability that the interval from low to high is meant to cover.
    json
        Print JSON: the number of rows and, without --out, the forecasts.
    """
    from headstart.tables.writers import write_table
    from headstart.workflows.tabular.forecasting import forecast_file

    out = None if str(out) == "-" else out
    check_out(out, model, future)
    result = forecast_file(model, horizon, future, reading, level=level)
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

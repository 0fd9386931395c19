"""`headstart predict`."""

import sys
from contextlib import ExitStack
from pathlib import Path

from headstart._utils.words import counted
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
from headstart.cli.terminal import progress, show_json, show_table, warn

_MOST_IMPORTANCES = 20


def predict(
    table: TablePath,
    /,
    *,
    model: Path,
    out: Path | None = None,
    level: float = 0.9,
    quantiles: str | None = None,
    rows_seen: Switch = False,
    explain: Switch = False,
    scheduler: str | None = None,
    workers: int | None = None,
    json: Switch = False,
    reading: FileFlags = NO_FILE_FLAGS,
) -> None:
    """Predict for each row of a table, and write the table with its predictions.

    After the table's own columns come prediction, low and high; for classes, prediction and
    each class's probability.

    Parameters
    ----------
    table
        A table with the model's task and feature columns; - for standard input.
    model
        The model file, which is not changed.
    out
        The file to write: CSV, .tsv, .xlsx or .parquet. Default: CSV on standard output.
    level
        The probability that the interval from low to high is meant to cover.
    quantiles
        Add a column for each of these quantiles, such as 0.1,0.5,0.9.
    rows_seen
        Add a column with the number of rows learned of each row's task; 0 for an unknown task.
    explain
        Add share_base, share_task and a share for each feature, which add up to the prediction;
        for classes, to the probability of the second of two, or else of the predicted one.
    scheduler
        For a model in shards: the address of a Dask scheduler, whose workers do the work.
    workers
        The same, on this many new processes of this machine.
    json
        Print JSON: the counts and, without --out, the predictions.
    """
    from headstart.tables.writers import keeps_types, write_table
    from headstart.workflows.progress import unwatched
    from headstart.workflows.tabular.predicting import Request, predict_file

    out = None if str(out) == "-" else out
    check_out(out, model, table)
    request = Request(level, quantile_levels(quantiles), rows_seen, explain)
    with ExitStack() as stack:
        if is_sharded(model, scheduler, workers):
            from headstart.workflows.parallel import open_engine
            from headstart.workflows.sharded.serving import predict_in_shards

            engine = stack.enter_context(open_engine(scheduler, workers))
            opening = predict_in_shards(table, model, reading, request, engine, progress)
        else:
            opening = predict_file(table, model, reading, request, progress)
        result = stack.enter_context(opening)
        # A bar and rows on one screen would overwrite each other.
        watch = unwatched if out is None and sys.stdout.isatty() else progress
        listing: dict[str, object] = {}
        with watch("Predicting", result.data.n_rows) as advance:
            headers, rows = result.headers, result.rows(advance, typed=keeps_types(out))
            if json and out is None:
                listing["predictions"] = [dict(zip(headers, row, strict=True)) for row in rows]
            else:
                write_table(out, headers, rows)
    if json:
        counts = {"n_rows": result.data.n_rows, "n_unknown": result.n_unknown}
        listing |= {"importances": result.importances} if explain else {}
        show_json({**counts, "notes": result.notes, **listing})
        return
    if explain and out is not None:
        largest = list(result.importances.items())[:_MOST_IMPORTANCES]
        show_table("What matters most in this table", ["column", "mean size of share"], largest)
    for note in result.notes:
        warn(f"Note: {with_flags(note)}.")
    if result.n_unknown:
        warn(f"Note: the model has not seen the task of {counted(result.n_unknown, 'row')}.")

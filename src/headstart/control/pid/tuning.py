"""From a table of logged loops to their diagnoses and settings."""

import math
import warnings
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, Literal

import narwhals as nw
import polars as pl

from headstart._utils.threads import one_blas_thread
from headstart.control.pid.advice import Advice, Goal
from headstart.control.pid.exports import Export, LogColumns, read_export
from headstart.control.pid.results import TunedLoop, Tuning
from headstart.control.pid.tuner import LoopTuner, Outcome
from headstart.errors import HeadstartWarning
from headstart.tables.options import FileOptions

_WORDS = ("loop", "verdict", "reason", "notes", "diagnosis", "evidence", "remedy")


def tune(
    table: Any,
    *,
    time: str,
    measurement: str | Sequence[str],
    output: str | Sequence[str],
    setpoint: str | Sequence[str] | None = None,
    loop: str | None = None,
    tag: str | None = None,
    value: str | None = None,
    feedforward: str | Sequence[str] | None = None,
    disturbance: str | Sequence[str] | None = None,
    mode: str | Sequence[str] | None = None,
    open_loop: bool = False,
    since: object = None,
    until: object = None,
    limits: tuple[float, float] | None = None,
    span: tuple[float, float] | None = None,
    goal: Literal["setpoint", "load", "level"] = "setpoint",
    max_sensitivity: float = 1.6,
    pi: bool = False,
    jitter: float | None = None,
    filter: float | None = None,
    dates: Literal["day-first", "month-first"] | None = None,
) -> Any:
    """Diagnose each loop in a log, and give the PID settings that the log supports.

    The arguments are the flags of `headstart tune`, with `since` and `until` for `--from` and
    `--to`. The settings are for u = kp e + ki ∫e dt - kd dy/dt, in the log's units.

    Parameters
    ----------
    table
        A dataframe, a dict of columns, or the path of a file.
    time, measurement, output, setpoint, feedforward, disturbance, mode
        Names of columns. For loops side by side, give a list with a name for each.
    loop
        The column that says which loop a row belongs to.
    tag, value
        The columns of a table with a row for each tag and time. The signals then name tags.
    open_loop
        Whether the whole log is a test in manual.
    since, until
        The first and the last time to use.
    limits, span
        The lowest and the highest value of the output, and of the measurement.
    goal
        To follow the set point, to reject loads, or to let a level absorb them.
    max_sensitivity, pi, jitter, filter
        The limit on Ms, whether to leave out the derivative, the most noise to pass to the output,
        and the time constant of the derivative's filter.
    dates
        The order of day and month, where dates such as 01/02/2024 leave it open.

    Returns
    -------
    DataFrame
        A row for each loop, in the log's order, with the columns of `--out`. It is pandas' if the
        table was, and otherwise polars'.
    """

    def listed(names: str | Sequence[str] | None) -> list[str]:
        return [names] if isinstance(names, str) else list(names or ())

    aim = Goal(
        max_sensitivity=max_sensitivity, pi=pi, jitter=jitter, filter=filter, aim=goal, span=span
    )
    columns = LogColumns(
        time=time,
        measurement=listed(measurement),
        output=listed(output),
        setpoint=listed(setpoint),
        feedforward=listed(feedforward),
        disturbance=listed(disturbance),
        mode=listed(mode),
        loop=loop,
        tag=tag,
        value=value,
        open_loop=open_loop,
        since=since,
        until=until,
        limits=limits,
    )
    export = read_export(table, columns, FileOptions(dates=dates))
    for note in export.notes:
        warnings.warn(HeadstartWarning(note), stacklevel=2)
    rows = [each.row() for each in tune_export(export, LoopTuner(), aim).loops]
    found = pl.DataFrame(
        rows, {name: pl.String if name in _WORDS else pl.Float64 for name in rows[0]}
    )
    if nw.dependencies.is_pandas_dataframe(table):
        return nw.get_native_namespace(table).DataFrame({c.name: c.to_numpy() for c in found})
    return found


def tune_export(
    export: Export, tuner: LoopTuner, goal: Goal, advance: Callable[[int], None] = lambda n: None
) -> Tuning:
    """Tune every loop whose log can be read. `advance` is that of `LoopTuner.tune`."""
    with one_blas_thread():
        outcomes = tuner.tune(export.logs, goal, advance)
    for name, remarks in export.remarks.items():
        outcomes[name] = replace(outcomes[name], notes=(*remarks, *outcomes[name].notes))
    outcomes |= {name: Outcome(Advice("bad log", fault)) for name, fault in export.faults.items()}
    ratio = math.nan if goal.span is None else (goal.span[1] - goal.span[0]) / export.output_span
    loops = tuple(TunedLoop(name, outcomes[name], ratio) for name in export.names)
    return Tuning(loops, goal, export.in_seconds, tuple(export.notes))

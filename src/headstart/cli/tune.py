"""`headstart tune`."""

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from cyclopts import Parameter

from headstart.cli.flags import NO_FILE_FLAGS, FileFlags, Switch, TablePath
from headstart.cli.reports import check_out, check_report, save_report, table_name
from headstart.cli.terminal import progress, say, show_json, show_table, shown, warn

if TYPE_CHECKING:
    from headstart.control.pid.results import Tuning

Columns = Annotated[tuple[str, ...], Parameter(negative=(), show_default=False, json_list=False)]
Range = Annotated[tuple[float, float] | None, Parameter(negative=())]


def tune(
    log: TablePath,
    /,
    *,
    time: str,
    measurement: Columns,
    output: Columns,
    setpoint: Columns = (),
    loop: str | None = None,
    tag: str | None = None,
    value: str | None = None,
    feedforward: Columns = (),
    disturbance: Columns = (),
    mode: Columns = (),
    open_loop: Switch = False,
    since: Annotated[str | None, Parameter(name="--from")] = None,
    until: Annotated[str | None, Parameter(name="--to")] = None,
    goal: Literal["setpoint", "load", "level"] = "setpoint",
    max_sensitivity: float = 1.6,
    pi: Switch = False,
    jitter: float | None = None,
    filter: float | None = None,
    limits: Range = None,
    span: Range = None,
    model: Path | None = None,
    out: Path | None = None,
    report: Path | None = None,
    json: Switch = False,
    reading: FileFlags = NO_FILE_FLAGS,
) -> None:
    """Diagnose each loop in a log, and give the PID settings that it supports.

    The settings are for u = kp e + ki ∫e dt - kd dy/dt, where e is the set point less the
    measurement y, in the log's own units. Times are in seconds if the log has dates.

    Parameters
    ----------
    log
        A table with a row for each time, or for each loop and time; - is standard input.
    time
        The column of dates, durations or numbers.
    measurement
        The column of the process variable (PV). Without --loop, repeat it for each loop.
    output
        The column of the controller's output (OP). Repeat it as --measurement.
    setpoint
        The column of the set point (SP). With it, the present settings are found and compared.
    loop
        The column that says which loop a row belongs to.
    tag
        For a row for each tag and time: the column of tags. --measurement and the others then
        name tags.
    value
        With --tag, the column of values.
    feedforward
        The column of a feedforward term that is part of the output, in the output's units.
    disturbance
        The column of a measured load, such as a feed's flow or temperature.
    mode
        The column that says whether the loop was in manual or in automatic.
    open_loop
        The whole log is a test in manual. An output that never moves was 0 until it began.
    since
        The first time to use.
    until
        The last time to use.
    goal
        To follow the set point, to reject loads, or to let a level absorb them.
    max_sensitivity
        Trades robustness against speed: 1.3 is gentle, and 2 is fast.
    pi
        Give no derivative action.
    jitter
        The most noise to pass to the output, as a standard deviation in its units. Default: 5% of
        the range that it covers in the log, or the present settings' noise if that is more.
    filter
        The time constant of the derivative's filter. Default: three samples.
    limits
        The output's lowest and highest value, if the log shows it before they are applied.
    span
        The measurement's range. It adds Kp in percent of span, and is the room for --goal level.
    model
        A file that keeps what the logs have shown, so that later ones add to it.
    out
        A table to write, with a row for each loop: .csv, .tsv, .xlsx or .parquet.
    report
        An HTML file to write, with each loop's faults, its fit and its response before and after.
    json
        Print the results as JSON.
    """
    from headstart.control.pid.advice import Goal
    from headstart.control.pid.exports import LogColumns
    from headstart.workflows.fleets.tuning import tune_file, write_settings

    aim = Goal(
        max_sensitivity=max_sensitivity, pi=pi, jitter=jitter, filter=filter, aim=goal, span=span
    )
    columns = LogColumns(
        time=time,
        measurement=measurement,
        output=output,
        setpoint=setpoint,
        feedforward=feedforward,
        disturbance=disturbance,
        mode=mode,
        loop=loop,
        tag=tag,
        value=value,
        open_loop=open_loop,
        since=since,
        until=until,
        limits=limits,
    )
    check_out(out, log, model)
    check_report(report, log, model, out)
    result = tune_file(
        log,
        columns,
        aim,
        reading,
        model=model,
        watch=progress,
        on_wait=lambda: warn(f"waiting for another writer of {model}"),
    )
    for note in result.notes:
        warn(f"Note: {note}")
    for each in result.loops:
        if each.advice.verdict == "bad log":
            warn(f"Not tuned: loop '{shown(each.name)}', {shown(each.advice.reason)}")
        for note in each.outcome.notes:
            warn(f"Note: loop '{shown(each.name)}', {shown(note)}")
    if out is not None:
        write_settings(result, out)
    if json:
        show_json(tuning_json(result))
    else:
        show_tuning(result)
    if report is not None:
        from headstart.report.tuning.section import tuning_sections

        save_report(report, *tuning_sections(result, table_name(log)))


def tuning_json(result: "Tuning") -> dict[str, object]:
    from headstart.report.tuning.verdict import answer

    return {
        "answer": answer(result).headline,
        "n_tasks": len(result.loops),
        "time_unit": "s" if result.in_seconds else None,
        "goal": asdict(result.goal),
        "loops": [loop.row() for loop in result.loops],
        "notes": result.notes,
    }


def show_tuning(result: "Tuning") -> None:
    from headstart.report.tuning import verdict

    found = verdict.answer(result)
    say(f"{found.headline}\n{found.explanation}")
    if sick := [loop for loop in result.worst_first if loop.diagnoses]:
        say("\nFaults, worst first")
        for loop in sick:
            for each in loop.diagnoses:
                say(f"{shown(loop.name)}: {each.name}. {verdict.finding(each)}")
    if any(loop.advice.after for loop in result.loops):
        show_table(
            f"Settings. {verdict.units(result)}", *verdict.settings_table(result), left=(0, 1)
        )
        show_table("Predicted, before -> after", *verdict.prediction_table(result))
        say(verdict.KEY)
    for loop in result.worst_first:
        if loop.advice.verdict in ("detune", "no margin", "test"):
            say(f"\n{shown(loop.name)}: {loop.advice.reason}.")

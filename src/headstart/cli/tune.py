"""`headstart tune`."""

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from cyclopts import Parameter

from headstart.cli.flags import NO_FILE_FLAGS, FileFlags, Switch, TablePath
from headstart.cli.reports import check_out, check_report, save_report, table_name
from headstart.cli.terminal import progress, say, show_json, show_table, shown, warn

if TYPE_CHECKING:
    from headstart._results.tuning import Tuning

Columns = Annotated[tuple[str, ...], Parameter(negative=(), show_default=False, json_list=False)]


def tune(
    log: TablePath,
    /,
    *,
    time: str,
    measurement: Columns,
    output: Columns,
    setpoint: Columns = (),
    loop: str | None = None,
    max_sensitivity: float = 1.6,
    pi: Switch = False,
    jitter: float | None = None,
    filter: float | None = None,
    limits: Annotated[tuple[float, float] | None, Parameter(negative=())] = None,
    model: Path | None = None,
    out: Path | None = None,
    report: Path | None = None,
    json: Switch = False,
    reading: FileFlags = NO_FILE_FLAGS,
) -> None:
    """Give PID settings for each loop in a log.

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
    model
        A file that keeps what the logs have shown, so that later ones add to it.
    out
        A table to write, with a row for each loop: .csv, .tsv, .xlsx or .parquet.
    report
        An HTML file to write, with each loop's fit and its response before and after.
    json
        Print the results as JSON.
    """
    from headstart.control.pid.advice import Goal
    from headstart.workflows.fleets.tuning import tune_file, write_settings
    from headstart.workflows.fleets.tuning_logs import LogColumns

    goal = Goal(max_sensitivity=max_sensitivity, pi=pi, jitter=jitter, filter=filter)
    columns = LogColumns(
        time=time,
        measurement=measurement,
        output=output,
        setpoint=setpoint,
        loop=loop,
        limits=limits,
    )
    check_out(out, log, model)
    check_report(report, log, model, out)
    result = tune_file(
        log,
        columns,
        goal,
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
    if any(loop.advice.after for loop in result.loops):
        show_table(
            f"Settings. {verdict.units(result)}", *verdict.settings_table(result), left=(0, 1)
        )
        show_table("Predicted, before -> after", *verdict.prediction_table(result))
        say(verdict.KEY)
    for loop in result.worst_first:
        if loop.advice.verdict in ("detune", "no margin", "test"):
            say(f"\n{shown(loop.name)}: {loop.advice.reason}.")

"""`headstart demo`."""

from dataclasses import replace
from pathlib import Path

from headstart.cli.flags import Switch
from headstart.cli.reports import (
    backtest_json,
    check_report,
    evaluation_json,
    save_report,
    show_backtest,
    show_evaluation,
)
from headstart.cli.terminal import progress, say, show_json
from headstart.cli.tune import show_tuning, tuning_json
from headstart.errors import InputError

_LOOPS_DRAWN = 2  # The rest are in the report of `headstart tune`, and each takes time to draw.


def demo(*, out: Path = Path("headstart-demo"), json: Switch = False) -> None:
    """Run each job on bundled examples, and write a report.

    It fills in and forecasts life expectancy in Gapminder's 142 countries, then tunes a
    simulated plant's PID loops from their log. The first run also compiles the inner loops.

    Parameters
    ----------
    out
        The folder for report.html, and for the loops' log, loops.csv.
    json
        Print the figures as JSON.
    """
    from headstart.report.forecast import forecast_section
    from headstart.report.prediction import prediction_section
    from headstart.report.tuning.section import tuning_sections
    from headstart.workflows.demo import SUBJECT, run_demo

    if out.exists() and not out.is_dir():
        raise InputError(f"--out names a folder, but {out} is a file")
    out.mkdir(parents=True, exist_ok=True)
    report = out / "report.html"
    check_report(report)
    result = run_demo(out / "loops.csv", progress)
    prediction = replace(prediction_section(result.prediction), subject=SUBJECT)
    forecast = replace(forecast_section(result.forecast), subject=SUBJECT)
    control = tuning_sections(result.control, "simulated", _LOOPS_DRAWN)
    if json:
        fleet = tuning_json(result.control)
        found, ahead = evaluation_json(result.prediction), backtest_json(result.forecast)
        show_json({"report": str(report), "prediction": found, "forecast": ahead, "control": fleet})
    else:
        say(f"Prediction: {prediction.subject}\n")
        show_evaluation(result.prediction)
        say(f"\nForecast: the same, in steps of {result.forecast.step} years\n")
        show_backtest(result.forecast)
        say(f"\nControl: {control[0].subject}\n")
        show_tuning(result.control)
        say(f"\n{result.control.notes[0]}\n")
    save_report(report, prediction, forecast, *control)

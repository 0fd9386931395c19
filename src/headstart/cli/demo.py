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
from headstart.errors import InputError


def demo(*, out: Path = Path("headstart-demo"), json: Switch = False) -> None:
    """Run each job on bundled examples, and write a report.

    It fills in and forecasts life expectancy in Gapminder's 142 countries, then controls a small
    fleet of simulated plants. The first run also compiles the inner loops.

    Parameters
    ----------
    out
        The folder for report.html.
    json
        Print the figures as JSON.
    """
    from headstart.report.control.section import control_section
    from headstart.report.forecast.section import forecast_section
    from headstart.report.prediction.section import prediction_section
    from headstart.workflows.demo import SUBJECT, run_demo

    if out.exists() and not out.is_dir():
        raise InputError(f"--out names a folder, but {out} is a file")
    out.mkdir(parents=True, exist_ok=True)
    report = out / "report.html"
    check_report(report)
    result = run_demo(progress)
    prediction = replace(prediction_section(result.prediction), subject=SUBJECT)
    forecast = replace(forecast_section(result.forecast), subject=SUBJECT)
    control = control_section(result.control)
    if json:
        fleet = {"answer": control.answer.headline, **result.control.summary}
        found, ahead = evaluation_json(result.prediction), backtest_json(result.forecast)
        show_json({"report": str(report), "prediction": found, "forecast": ahead, "control": fleet})
    else:
        say(f"Prediction: {prediction.subject}\n")
        show_evaluation(result.prediction)
        say(f"\nForecast: the same, in steps of {result.forecast.step} years\n")
        show_backtest(result.forecast)
        say(f"\nControl: {control.subject}\n")
        say(f"{control.answer.headline}\n{control.answer.explanation}\n")
    save_report(report, prediction, forecast, control)

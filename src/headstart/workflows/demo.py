"""Each job in a few seconds: a real table, and a simulated plant's PID loops."""

from dataclasses import dataclass, replace
from importlib.resources import as_file, files
from pathlib import Path

from joblib.externals.loky import ProcessPoolExecutor

from headstart._results.backtest import Backtest
from headstart._results.evaluation import Evaluation
from headstart.control.pid.results import Tuning
from headstart.tables.options import TableOptions
from headstart.workflows.evaluation.comparison import evaluate_file
from headstart.workflows.fleets.tuning_demo import tune_demo_plant
from headstart.workflows.progress import Watch, unwatched

SUBJECT = "life expectancy (lifeExp) from 1952 to 2007, where each of 142 countries is a task"

_TABLE = files("headstart") / "data" / "gapminder.csv"
_COLUMNS = TableOptions(task="country", target="lifeExp")
_FILLING_IN = (
    "Countries come one after another, so a row's year has been seen in other countries, and its "
    "population and income are known. That is filling in, which is easier than forecasting."
)
_CREDIT = "The data are Gapminder's (gapminder.org), from Jennifer Bryan's R package, under CC0."


@dataclass(frozen=True)
class Demo:
    prediction: Evaluation
    forecast: Backtest
    control: Tuning


def evaluate_gapminder(watch: Watch = unwatched) -> Evaluation:
    with as_file(_TABLE) as path:
        found: Evaluation = evaluate_file(path, _COLUMNS, watch=watch)
    return replace(found, notes=(_FILLING_IN, _CREDIT))


def backtest_gapminder() -> Backtest:
    """Nobody knows a country's future population or income, so forecasts do without them."""
    options = replace(_COLUMNS, time="year", features=("continent",))
    with as_file(_TABLE) as path:
        found: Backtest = evaluate_file(path, options)
    return replace(found, notes=(*found.notes, _CREDIT))


def run_demo(log: Path, watch: Watch = unwatched) -> Demo:
    """Run the jobs, and leave the loops' log at `log`.

    Most of a first run goes on compiling, and half of that is for forecasts. So they have a process
    of their own.
    """
    other = ProcessPoolExecutor(1)
    try:
        forecast = other.submit(backtest_gapminder)
        prediction, control = evaluate_gapminder(watch), tune_demo_plant(log, watch)
        with watch("Forecasting", None):
            return Demo(prediction, forecast.result(), control)
    finally:
        other.shutdown(kill_workers=True)

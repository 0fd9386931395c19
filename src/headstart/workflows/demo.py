"""Each job in a few seconds: a real table, and a small fleet of simulated plants."""

from dataclasses import dataclass, replace
from importlib.resources import as_file, files

from headstart._results.backtest import Backtest
from headstart._results.evaluation import Evaluation
from headstart._results.fleets import FleetResult
from headstart.tables.options import TableOptions
from headstart.workflows.evaluation.comparison import evaluate_file
from headstart.workflows.fleets.simulation import built_in_fleet, run_fleet
from headstart.workflows.progress import Watch, unwatched

SUBJECT = "life expectancy (lifeExp) from 1952 to 2007, where each of 142 countries is a task"

_TABLE = files("headstart") / "data" / "gapminder.csv"
_COLUMNS = TableOptions(task="country", target="lifeExp")
_FILLING_IN = (
    "Countries come one after another, so a row's year has been seen in other countries, and its "
    "population and income are known. That is filling in, which is easier than forecasting."
)
_CREDIT = "The data are Gapminder's (gapminder.org), from Jennifer Bryan's R package, under CC0."
_N_PLANTS, _N_EPISODES = 20, 20
_BASELINES = ("alone", "warm_start")


@dataclass(frozen=True)
class Demo:
    prediction: Evaluation
    forecast: Backtest
    control: FleetResult


def evaluate_gapminder(watch: Watch = unwatched) -> Evaluation:
    with as_file(_TABLE) as path:
        found: Evaluation = evaluate_file(path, _COLUMNS, watch=watch)
    return replace(found, notes=(_FILLING_IN, _CREDIT))


def backtest_gapminder(watch: Watch = unwatched) -> Backtest:
    """Nobody knows a country's future population or income, so forecasts do without them."""
    options = replace(_COLUMNS, time="year", features=("continent",))
    with as_file(_TABLE) as path:
        found: Backtest = evaluate_file(path, options, watch=watch)
    return replace(found, notes=(*found.notes, _CREDIT))


def run_demo(watch: Watch = unwatched) -> Demo:
    prediction, forecast = evaluate_gapminder(watch), backtest_gapminder(watch)
    fleet = built_in_fleet("spring-mass", _N_PLANTS, 0)
    with watch("Controlling", _N_PLANTS * _N_EPISODES * (1 + len(_BASELINES))) as advance:
        control = run_fleet(
            fleet,
            fleet.learner(0),
            episodes=_N_EPISODES,
            seed=0,
            baselines=_BASELINES,
            on_round=advance,
        )
    return Demo(prediction, forecast, control)

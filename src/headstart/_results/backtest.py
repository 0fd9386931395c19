"""What a rolling backtest of forecasts found."""

from dataclasses import dataclass, field
from typing import Any

from numpy.typing import NDArray

from headstart._results.evaluation import Comparison
from headstart._utils.arrays import Floats
from headstart.aggregation.certificate import Certificate
from headstart.storage.pickles import public


@public("headstart.workflows")
@dataclass(frozen=True, kw_only=True)
class HorizonScores:
    """The errors of the forecasts for some tasks.

    Attributes
    ----------
    by_horizon : dict of int to Comparison
        By the steps ahead. Errors are keyed by "headstart", "last_value" and "last_season".
    coverage, coverage_by_horizon
        The share of targets inside their 90% interval. Classes have none.
    """

    n_forecasts: int
    overall: Comparison
    by_horizon: dict[int, Comparison]
    coverage: float | None
    coverage_by_horizon: dict[int, float]


@dataclass(frozen=True, kw_only=True)
class TaskForecast:
    """One task's forecast from the last cut-off, with what came before and after.

    Attributes
    ----------
    kind : str
        Why it is shown: "typical", "good", "worst", "new", or "named" for any other.
    times, values
        The task's latest rows, of which the last `len(prediction)` were forecast.
    n_given : int
        How many of the rows before those the model had been given.
    """

    task: str
    kind: str
    times: NDArray[Any]
    values: Floats
    n_given: int
    prediction: Floats
    low: Floats
    high: Floats


@dataclass(frozen=True, kw_only=True)
class Accuracy:
    """The errors of totals over some `tasks`, such as "each store", and a `span` of time.

    Attributes
    ----------
    span : "step" or "horizon"
    wape, bias : dict of str to float
        By method, the sum of the errors' sizes and of the errors, over the sum of what came.
    """

    tasks: str
    span: str
    wape: dict[str, float]
    bias: dict[str, float]


@dataclass(frozen=True, kw_only=True)
class SeasonShape:
    """One cycle of a season of `period` steps: the tasks' mean effect, and how they differ.

    `scale` says what the effects add to: "plain" for the target, "log" for its logarithm, or "link"
    for the family's link. `directions` is (n_directions, n_times).
    """

    period: float
    scale: str
    times: NDArray[Any]
    mean: Floats
    directions: Floats


@public("headstart.workflows")
@dataclass(frozen=True, kw_only=True)
class Backtest:
    """How forecasts from several cut-offs did. Each used only the rows up to its cut-off.

    Attributes
    ----------
    metric : str
        "RMSE"; "MAE" for the robust family; "Brier score" for classes.
    step : str
        The step of time in words, such as "1 week".
    old : HorizonScores or None
        The tasks whose whole past the model had learned.
    new : HorizonScores or None
        Tasks that were kept from the model, but for the `n_given` rows before a cut-off.
    season : float or None
        How many steps back the "last_season" baseline looks.
    future_columns : list of str
        The features whose true future values the forecasts were given.
    accuracy : list of Accuracy
        Of the old tasks, from single forecasts up to the fleet's totals.
    outside : dict of str to Comparison
        The old tasks' forecasts beside each outside column, in the rows where it has a value.
    forecasts : dict of arrays
        Every forecast beside what `came` and the other methods', ready for a dataframe.
    by_task : dict of str to TaskForecast
        Each task's forecast from the last cut-off.
    """

    metric: str
    target: str
    time: str
    family: str | None
    n_rows: int
    n_tasks: int
    step: str
    horizon: int
    cutoffs: list[str]
    old: HorizonScores | None
    new: HorizonScores | None
    n_given: int
    season: float | None
    future_columns: list[str]
    examples: list[TaskForecast]
    shapes: list[SeasonShape]
    certificate: Certificate | None
    accuracy: list[Accuracy] = field(default_factory=list)
    outside: dict[str, Comparison] = field(default_factory=dict)
    forecasts: dict[str, NDArray[Any]] = field(default_factory=dict, repr=False)
    by_task: dict[str, TaskForecast] = field(default_factory=dict, repr=False)
    notes: tuple[str, ...] = ()

    def beats(self, baseline: str) -> bool:
        """Say whether the forecasts for old tasks are clearly better than a baseline's."""
        if self.old is None or baseline not in self.old.overall.saved:
            return False
        return self.old.overall.clear[baseline] and self.old.overall.saved[baseline] > 0

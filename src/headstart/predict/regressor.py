"""The default predictor for a numeric target."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from sklearn.base import RegressorMixin

from headstart._utils.arrays import Floats
from headstart._utils.settings import fraction, several
from headstart.errors import InputError
from headstart.predict.estimator import LifelongEstimator, RandomState
from headstart.predict.families.base import Family
from headstart.predict.families.registry import named_family
from headstart.predict.forecasting.absence import Absent
from headstart.predict.forecasting.seasonality import Season
from headstart.predict.forecasting.totals import totals
from headstart.predict.intake import Repeats
from headstart.storage.pickles import public
from headstart.tables.binding import Named
from headstart.tables.columns import Column


@public("headstart")
class LifelongRegressor(RegressorMixin, LifelongEstimator):  # type: ignore[misc]
    """Predict a number for many related tasks, each of which may have few rows.

    A pool of hierarchical models is learned as rows arrive, and mixed by exponential weights.
    X is a dataframe, an Arrow table, a dict of columns or an array. It may hold text, missing
    features and any units.

    Parameters
    ----------
    task : str, int or a list of them, optional
        The name or position of the column of X that says which task a row belongs to.
        Without one, all rows are one task. Of several columns, each also serves as a group.
    time : str, int or a list of them, optional
        The column of X that says when a row happened: dates, periods, durations or numbers. Tasks
        may then move in time, and each row is predicted from its task's earlier rows. Several
        columns, such as ["year", "week"], make one time.
    season : "auto", None, a period or a list of periods, default "auto"
        With `time`, the seasons: numbers of steps such as 52, or lengths such as "week". "auto"
        finds them from the calendar and the data.
    holidays : str or table, optional
        With dates as `time`, a country such as "DE" or "US-CA", or your own table of dates and
        names. Each holiday, and each day around it, has an effect that tasks share and adapt.
    absent : "zero" or "unknown", optional
        With `time`, what a step with no row means. Under "zero" the table is a ledger, whose rows
        in one step add up. The default is "unknown", but refuses what looks like a ledger.
    past : list of names or positions, optional
        With `time`, features that are not known ahead. Only their earlier values are used.
    family : "auto", "gaussian", "robust", "count", "positive" or "binomial", default "auto"
        The kind of target. "auto" weighs "gaussian", "count" and "positive" on held-out tasks,
        accepts any number, and sets a lone wild target aside. A family that you name refuses a
        target that it cannot produce.
    exposure : str or int, optional
        The column of X that the target is proportional to, such as a population. For "binomial",
        the trials.
    groups : list of names or positions, optional
        Further id columns, such as a pupil's school or a rating's item. Each level gets a random
        intercept. They may be nested or crossed, which is read from the data.
    outside : list of names or positions, optional
        Columns that hold other models' predictions. Each joins the pool as an expert, so the
        certificate bounds the regret to it. A missing or junk value is no prediction.
    experts : "all", "linear" or a list of experts' names, default "all"
        "linear" leaves out trees and curves.
    categorical : list of names or positions, optional
        Columns of numbers to read as categories. Text is always read so.
    max_kept_rows : int, optional
        The most raw rows to keep for refitting trees and curves. By default, 200,000.
    strict : bool, default True
        Whether to refuse a table that a mistake would explain, such as another unit.
    repeats : "refuse", "skip", "learn" or "replace", default "refuse"
        What to do where a table's rows may be those that were learned: refuse it, learn only the
        others, or learn all as further rows. With `time`, "replace" takes them as corrections.
    random_state : int, optional
    n_jobs : int, optional
        Threads. Results do not depend on their number.

    Attributes
    ----------
    n_rows_, n_tasks_ : int
    tasks_ : list
        Task ids as text, or tuples of several, in order of first appearance.
    family_ : str
        The family that gives the predictive distribution its shape.
    loss_scale_ : float
        What the certificate's loss for the next row is relative to: the noise s.d. for "gaussian"
        and "robust", and the dispersion for "count" and "positive".
    history_ : list of dict
        How each of the last 260 tables was predicted before it was learned.
    metadata_ : dict
        Yours to fill with JSON values. It is saved with the model.

    Examples
    --------
    >>> X = {"shop": ["a", "a", "b", "b", "c", "c"], "price": [1, 2, 1, 2, 1, 2]}
    >>> model = LifelongRegressor(task="shop").fit(X, [9, 8, 19, 18, 29, 28])
    >>> model = model.partial_fit({"shop": ["d"], "price": [1]}, [14])
    >>> model.predict({"shop": ["d"], "price": [2]}).round()
    array([13.])
    """

    _kind = "LifelongRegressor"

    def __init__(
        self,
        task: Named = None,
        *,
        time: Named = None,
        season: Season = "auto",
        holidays: Any = None,
        absent: Absent | None = None,
        past: Named = None,
        family: str = "auto",
        exposure: str | int | None = None,
        groups: Sequence[str | int] | str | int | None = None,
        outside: Sequence[str | int] | str | int | None = None,
        experts: str | Sequence[str] = "all",
        categorical: Sequence[str | int] | None = None,
        max_kept_rows: int | None = None,
        strict: bool = True,
        repeats: Repeats = "refuse",
        random_state: int | np.random.RandomState | None = None,
        n_jobs: int | None = None,
    ) -> None:
        self.task = task
        self.time = time
        self.season = season
        self.holidays = holidays
        self.absent = absent
        self.past = past
        self.family = family
        self.exposure = exposure
        self.groups = groups
        self.outside = outside
        self.experts = experts
        self.categorical = categorical
        self.max_kept_rows = max_kept_rows
        self.strict = strict
        self.repeats = repeats
        self.random_state = random_state
        self.n_jobs = n_jobs

    @property
    def family_(self) -> str:
        return self.pipeline.model.family.tag

    @property
    def loss_scale_(self) -> float:
        return self.pipeline.model.family.loss_scale

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None, censored: Any = None) -> Self:
        """Forget everything, then learn these rows in order.

        A row of weight 2 counts as two rows would, and a row of weight 0 is left out. With no `y`,
        X is a wide panel: it lacks the `time` and has a column for each period, or it lacks the
        `task` and has a column for each series. With `time`, `censored` is true where y is only a
        lower limit, as when stock ran out.
        """
        self._learn(X, y, sample_weight, afresh=True, censored=censored)
        return self

    def partial_fit(
        self, X: Any, y: Any = None, sample_weight: Any = None, censored: Any = None
    ) -> Self:
        """Learn more rows, of new or old tasks, in any order."""
        self._learn(X, y, sample_weight, censored=censored)
        return self

    def predict_then_learn(
        self, X: Any, y: Any, *, level: float = 0.9, sample_weight: Any = None, censored: Any = None
    ) -> tuple[Floats, Floats, Floats]:
        """Do `partial_fit`; return each row's (prediction, low, high) from just before it.

        They are NaN for the model's first rows, until the target has varied, and for rows of
        weight 0.
        """
        tails = _tails(level)
        expected = self._learn(X, y, sample_weight, predicts=True, censored=censored)
        assert expected is not None
        low, high = expected.quantile(tails)
        return expected.mean, low, high

    def predict(self, X: Any) -> Floats:
        """Predict each row's mean. A task never seen gets the population's prediction."""
        return self._predict(X).mean

    def predict_interval(self, X: Any, level: float = 0.9) -> tuple[Floats, Floats]:
        """Return (low, high), meant to hold a share `level` of the targets, with equal tails.

        They are calibrated on the model's own past errors, so they are no guarantee for rows that
        are unlike those. For whole numbers they hold at least that share.
        """
        low, high = self._predict(X).quantile(_tails(level))
        return low, high

    def predict_quantiles(self, X: Any, quantiles: Sequence[float] = (0.1, 0.5, 0.9)) -> Floats:
        """Return the (n_rows, n_quantiles) targets that have these shares at or below them."""
        levels = np.array([fraction(level, "each quantile") for level in several(quantiles)])
        if not len(levels):
            raise InputError("quantiles is empty: give at least one, such as [0.5]")
        return self._predict(X).quantile(levels).T

    def forecast(
        self,
        horizon: int,
        X: Any = None,
        *,
        start: Any = None,
        by: Named = None,
        every: str | None = None,
        quantiles: Sequence[float] = (),
        level: float = 0.9,
    ) -> dict[str, Any]:
        """Forecast each task's next `horizon` steps, or totals of them. This needs `time`.

        Parameters
        ----------
        horizon : int
        X : table, optional
            The columns that change within a task, with the task and the time of each step. Only
            the tasks in `X` are then forecast.
        start : a time, optional
            The first to forecast. By default, forecasts start after the fleet's last row on a
            calendar, and after each task's own where time is a duration or a plain number.
        by : list of names, optional
            Add up the tasks that agree in these id columns or categories. [] is the whole fleet.
        every : "day", "week", "month", "quarter", "year" or "horizon", optional
            Add up the steps of each such period. Only whole periods are given, and weeks are ISO's.
        quantiles : sequence of float
            Each gives a column such as `quantile_0.95`: the stock that meets that service level.
        level : float, default 0.9
            Of the interval from `low` to `high`.

        Returns
        -------
        dict of arrays
            The id columns, `time`, `prediction`, `low`, `high` and the quantiles, ready for a
            dataframe's constructor. A single id column is called `task`, and is text.
        """
        wanted = [
            fraction(each, "each quantile")
            for each in several(() if quantiles is None else quantiles)
        ]
        names, levels = (f"quantile_{each}" for each in wanted), np.append(_tails(level), wanted)
        model, (table, rows, cells, _) = self._forecast(horizon, X, start, by, every)
        if cells is None:
            predictive = model.predict(rows, self.n_threads)
            mean, found = predictive.mean, predictive.quantile(levels)
        else:
            mean, found = totals(model, rows, cells, levels, self.n_threads)
        return table | dict(zip(["prediction", "low", "high", *names], [mean, *found], strict=True))

    def sample(
        self,
        X: Any,
        n_samples: int = 1000,
        *,
        noise: bool = True,
        random_state: RandomState = None,
    ) -> Floats:
        """Return (n_samples, n_rows) draws of the targets or, without `noise`, of their means.

        Within a draw a task's rows move together, and so do tasks through what they share. So
        sums have the right spread.
        """
        return self._sample(X, n_samples, noise, random_state)

    def _likelihood(self, target: Column, classes: Any) -> tuple[Family | None, None]:
        return named_family(self.family), None


def _tails(level: float) -> Floats:
    tail = (1 - fraction(level, "level")) / 2
    return np.array([tail, 1 - tail])

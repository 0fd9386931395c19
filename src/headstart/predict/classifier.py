"""The default predictor for classes."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from sklearn.base import ClassifierMixin

from headstart._utils.arrays import Floats
from headstart.predict.estimator import LifelongEstimator, RandomState
from headstart.predict.families.classes import Classes
from headstart.predict.forecasting.seasonality import Season
from headstart.predict.intake import Repeats
from headstart.predict.preprocessing.targets import ClassLabels
from headstart.storage.pickles import public
from headstart.tables.binding import Named
from headstart.tables.columns import Column
from headstart.tables.frames import read_column


@public("headstart")
class LifelongClassifier(ClassifierMixin, LifelongEstimator):  # type: ignore[misc]
    """Predict a class for many related tasks, each of which may have few rows.

    The settings are those of `LifelongRegressor`, less `family` and `exposure`. So are the
    attributes, with `classes_` in place of `family_` and `loss_scale_`.
    An `outside` column holds the probability of the second of two classes. Three classes or more
    are each learned against the rest.

    Examples
    --------
    >>> X = {"ward": ["a"] * 4 + ["b"] * 4, "dose": [1, 2, 8, 9] * 2}
    >>> model = LifelongClassifier(task="ward").fit(X, ["ill", "ill", "well", "well"] * 2)
    >>> model.predict({"ward": ["c", "c"], "dose": [1, 9]}).tolist()
    ['ill', 'well']
    """

    _kind = "LifelongClassifier"

    def __init__(
        self,
        task: Named = None,
        *,
        time: Named = None,
        season: Season = "auto",
        holidays: Any = None,
        past: Named = None,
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
        self.past = past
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
    def classes_(self) -> Column:
        classes = self.pipeline.classes
        assert classes is not None
        return classes.array

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Forget everything, then learn these rows in order."""
        self._learn(X, y, sample_weight, afresh=True)
        return self

    def partial_fit(self, X: Any, y: Any, classes: Any = None, sample_weight: Any = None) -> Self:
        """Learn more rows, of new or old tasks, in any order.

        The first call fixes the classes: give `classes` if its `y` may not show them all.
        """
        self._learn(X, y, sample_weight, classes=classes)
        return self

    def predict_then_learn(
        self, X: Any, y: Any, *, classes: Any = None, sample_weight: Any = None
    ) -> Floats:
        """Do `partial_fit`; return each row's probabilities from just before it.

        They are NaN for the model's first row, and for rows of weight 0.
        """
        expected = self._learn(X, y, sample_weight, classes=classes, predicts=True)
        assert expected is not None
        return expected.mean

    def predict_proba(self, X: Any) -> Floats:
        """Return (n_rows, n_classes) probabilities, in the order of `classes_`."""
        return self._predict(X).mean

    def predict(self, X: Any) -> Column:
        """Return each row's most probable class."""
        likeliest = self.predict_proba(X).argmax(axis=1)
        return np.asarray(self.classes_[likeliest])

    def sample(
        self, X: Any, n_samples: int = 1000, *, noise: bool = True, random_state: RandomState = None
    ) -> Column:
        """Return (n_samples, n_rows) draws of the classes, joint as the regressor's are.

        Without `noise`, return draws of their probabilities, (n_samples, n_rows, n_classes).
        """
        draws = self._sample(X, n_samples, noise, random_state)
        return np.asarray(self.classes_[draws.astype(np.int64)]) if noise else draws

    def forecast(self, horizon: int, X: Any = None, *, start: Any = None) -> dict[str, Any]:
        """Forecast each task's next `horizon` steps, as the regressor does.

        The columns are `task`, `time`, `prediction`, and `probability_` with each class's name.
        """
        model, (table, rows, *_) = self._forecast(horizon, X, start)
        chances = model.predict(rows, self.n_threads).mean
        names = (f"probability_{label}" for label in self.classes_.tolist())
        table["prediction"] = self.classes_[chances.argmax(axis=1)]
        return table | dict(zip(names, chances.T, strict=True))

    def _likelihood(self, target: Column, classes: Any) -> tuple[Classes, ClassLabels]:
        labels = ClassLabels.of(target if classes is None else read_column(classes))
        return Classes.start(len(labels.values)), labels

"""The default predictor for a numeric target."""

from typing import Any, Self

import numpy as np
from sklearn.base import RegressorMixin

from headstart._utils.arrays import Floats
from headstart._utils.settings import fraction
from headstart.predict.base import LifelongEstimator, refuse_missing_targets
from headstart.predict.online.loop import Served
from headstart.predict.online.mixing import HUBER_THRESHOLD
from headstart.tables.memory.columns import Column, as_numbers, check_size


class LifelongRegressor(RegressorMixin, LifelongEstimator):  # type: ignore[misc]
    """Predict a number for many related tasks, each of which may have few rows.

    A pool of hierarchical models is learned as rows arrive, and mixed by exponential weights.
    X is a dataframe, an Arrow table, a dict of columns or an array. It may hold text, missing
    features and any units.

    Parameters
    ----------
    task : str or int, optional
        The name or position of the column of X that says which task a row belongs to.
        Without one, all rows are one task.
    experts : "all", "linear" or a list of experts' names, default "all"
        "linear" leaves out trees and curves. A regressor then keeps no sample of rows, and a
        classifier keeps one only until its classes have settled.
    categorical : list of names or positions, optional
        Columns of numbers to read as categories. Text is always read so.
    random_state : int, optional
    n_jobs : int, optional
        Threads. Results do not depend on their number.

    Attributes
    ----------
    n_rows_, n_tasks_ : int
    tasks_ : list of str
        Task ids as text, in order of first appearance.
    loss_scale_ : float
        The certificate's loss for the next row is Huber's, of error / `loss_scale_`.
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
    _loss_name = (
        f"Huber loss of error / loss_scale_, with threshold {HUBER_THRESHOLD:g}; "
        "the scale is the noise s.d. at the last refit"
    )

    @property
    def loss_scale_(self) -> float:
        return self._fitted().stream.loss_scale

    def fit(self, X: Any, y: Any) -> Self:
        """Forget everything, then learn these rows in order."""
        self._learn_numbers(X, y, afresh=True)
        return self

    def partial_fit(self, X: Any, y: Any) -> Self:
        """Learn more rows, of new or old tasks, in any order."""
        self._learn_numbers(X, y, afresh=False)
        return self

    def predict_then_learn(
        self, X: Any, y: Any, *, level: float = 0.9
    ) -> tuple[Floats, Floats, Floats]:
        """Do `partial_fit`; return each row's (prediction, low, high) from just before it.

        They are NaN for the model's first rows, until the target has varied.
        """
        prediction, half_width, _ = self._learn_numbers(
            X, y, afresh=False, level=fraction(level, "level")
        )
        return prediction, prediction - half_width, prediction + half_width

    def predict(self, X: Any) -> Floats:
        """Predict each row. A task never seen gets the population's prediction."""
        return self._predict(X).prediction

    def predict_interval(self, X: Any, level: float = 0.9) -> tuple[Floats, Floats]:
        """Return (low, high), meant to hold a share `level` of the targets.

        Widths are calibrated on the model's own past errors, so they are no guarantee for rows
        that are unlike those.
        """
        prediction, half_width, _ = self._predict(X, fraction(level, "level"))
        return prediction - half_width, prediction + half_width

    def _learn_numbers(self, X: Any, y: Any, *, afresh: bool, level: float | None = None) -> Served:
        afresh = afresh or not self.__sklearn_is_fitted__()
        frame, target = self._read(X, y, afresh)
        return self._learn(frame, read_targets(target), afresh=afresh, n_classes=0, level=level)


def read_targets(column: Column) -> Floats:
    targets = np.ascontiguousarray(as_numbers(column, "the target y"))
    refuse_missing_targets(np.isnan(targets))
    check_size(targets[:, None], ["the target y"])
    return targets

"""The default predictor for classes."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from sklearn.base import ClassifierMixin

from headstart._utils.arrays import Floats, Ints
from headstart.errors import InputError, LimitError
from headstart.predict.estimator import FittedModel, refuse_missing_targets
from headstart.predict.families.classes import Classes
from headstart.predict.hierarchical.serving import NO_LEVELS, Served
from headstart.predict.maintained import MaintainedEstimator
from headstart.predict.preprocessing.rows import Rows
from headstart.predict.timed import Season
from headstart.storage.pickles import public
from headstart.tables import columns
from headstart.tables.columns import Column
from headstart.tables.frames import read_column

MAX_CLASSES = 100


@public("headstart")
class LifelongClassifier(ClassifierMixin, MaintainedEstimator):  # type: ignore[misc]
    """Predict a class for many related tasks, each of which may have few rows.

    The settings are those of `LifelongRegressor`, less `family` and `exposure`. So are the
    attributes, with `classes_` in place of `family_` and `loss_scale_`.
    Three classes or more are each learned against the rest.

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
        task: str | int | None = None,
        *,
        time: str | int | None = None,
        season: Season = "auto",
        groups: Sequence[str | int] | str | int | None = None,
        experts: str | Sequence[str] = "all",
        categorical: Sequence[str | int] | None = None,
        max_kept_rows: int | None = None,
        random_state: int | np.random.RandomState | None = None,
        n_jobs: int | None = None,
    ) -> None:
        self.task = task
        self.time = time
        self.season = season
        self.groups = groups
        self.experts = experts
        self.categorical = categorical
        self.max_kept_rows = max_kept_rows
        self.random_state = random_state
        self.n_jobs = n_jobs

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Forget everything, then learn these rows in order."""
        self._learn_classes(X, y, None, sample_weight, afresh=True)
        return self

    def partial_fit(self, X: Any, y: Any, classes: Any = None, sample_weight: Any = None) -> Self:
        """Learn more rows, of new or old tasks, in any order.

        The first call fixes the classes: give `classes` if its `y` may not show them all.
        """
        self._learn_classes(X, y, classes, sample_weight)
        return self

    def predict_then_learn(
        self, X: Any, y: Any, *, classes: Any = None, sample_weight: Any = None
    ) -> Floats:
        """Do `partial_fit`; return each row's probabilities from just before it.

        They are NaN for the model's first row, and for rows of weight 0.
        """
        served = self._learn_classes(X, y, classes, sample_weight, levels=NO_LEVELS)
        assert served is not None
        return served.mean

    def predict_proba(self, X: Any) -> Floats:
        """Return (n_rows, n_classes) probabilities, in the order of `classes_`."""
        return self._predict(X).mean

    def predict(self, X: Any) -> Column:
        """Return each row's most probable class."""
        likeliest = self.predict_proba(X).argmax(axis=1)
        return np.asarray(self.classes_[likeliest])

    def forecast(self, horizon: int, X: Any = None) -> dict[str, Any]:
        """Forecast the `horizon` steps after each task's last row, as the regressor does.

        The columns are `task`, `time`, `prediction`, and `probability_` with each class's name.
        """
        table, (chances, _) = self._forecast(horizon, X, NO_LEVELS)
        names = (f"probability_{label}" for label in self.classes_.tolist())
        table["prediction"] = self.classes_[chances.argmax(axis=1)]
        return table | dict(zip(names, chances.T, strict=True))

    def summary(self) -> dict[str, Any]:
        """Return the model's size, weights, certificate and classes, ready for JSON."""
        return super().summary() | {"classes": self.classes_.tolist()}

    def _learn_classes(
        self,
        X: Any,
        y: Any,
        classes: Any,
        sample_weight: Any,
        *,
        afresh: bool = False,
        levels: Floats | None = None,
    ) -> Served | None:
        with self._turn():
            afresh = afresh or not self.__sklearn_is_fitted__()
            frame, target = self._read(X, y, sample_weight, afresh)
            known, targets = self._number_classes(target, classes, afresh)
            before = (
                self._begin(frame, targets, Classes.start(len(known))) if afresh else self._learned
            )
            learned, served = self._learn(before, frame, targets, sample_weight, levels)
            self.classes_: Column = known
            self._keep(learned, afresh)
            return served

    def _number_classes(self, target: Column, classes: Any, afresh: bool) -> tuple[Column, Floats]:
        """Return the model's classes, and each row's position among them."""
        positions, labels = columns.as_labels(_bools_as_numbers(target))
        refuse_missing_targets(np.array([label is None for label in labels])[positions])
        given = None if classes is None else _distinct(read_column(classes))
        if afresh:
            known = _distinct(target) if given is None else given
        else:
            known = self.classes_
            if given is not None and _labels(given) != _labels(known):
                raise InputError(f"classes were fixed by the first call as {known.tolist()}")
        numbers = {label: float(k) for k, label in enumerate(_labels(known))}
        for position, label in enumerate(labels):
            if label not in numbers:
                raise InputError(
                    f"y has the new class {label!r} in row {np.argmax(positions == position)}; "
                    f"the classes are {known.tolist()}: give them all as classes= in the first call"
                )
        return known, np.array([numbers[label] for label in labels])[positions]

    def _targets(self, column: Column) -> Floats:
        return self._number_classes(column, None, afresh=False)[1]

    def _class_labels(self) -> list[Any]:
        return list(self.classes_.tolist())

    def _classes_to_explain(self, learned: FittedModel, rows: Rows, label: Any) -> Ints:
        if label is not None:
            return np.full(rows.size, self._position_of(label))
        if len(self.classes_) == 2:
            return np.ones(rows.size, np.int64)
        chances = learned.engine.predict(rows, NO_LEVELS, self._n_threads).mean
        return np.asarray(chances.argmax(axis=1))

    def _output_of(self, label: Any) -> int:
        if len(self.classes_) == 2:
            return super()._output_of(label)
        return self._position_of(label)

    def _position_of(self, label: Any) -> int:
        [wanted], known = _labels(np.array([label], object)), _labels(self.classes_)
        if wanted not in known:
            raise InputError(f"label must be one of {self.classes_.tolist()}; got {label!r}")
        return known.index(wanted)

    def _state(self) -> dict[str, Any]:
        state = super()._state()
        return state | {"classes": self.classes_.tolist(), "class_type": self.classes_.dtype.str}

    @classmethod
    def _from_state(cls, state: dict[str, Any]) -> Self:
        rest = dict(state)
        classes = np.array(rest.pop("classes"), dtype=rest.pop("class_type"))
        model = super()._from_state(rest)
        model.classes_ = classes
        return model


def _labels(classes: Column) -> list[str | None]:
    return [columns.label(value) for value in _bools_as_numbers(classes).tolist()]


def _bools_as_numbers(values: Column) -> Column:
    """True is the class 1, as it is to scikit-learn."""
    if values.dtype == object and {*map(type, values.tolist())} <= {bool, np.bool_}:
        values = values.astype(bool)
    return values.view(np.uint8) if values.dtype == bool else values


def _distinct(values: Column) -> Column:
    """Return the sorted classes. A lone 0 or 1, or a lone True or False, implies the other."""
    if values.dtype == object and not columns.holds_text(values):
        values = read_column(values.tolist())
    if values.dtype.kind in "Mm" or (values.dtype == object and not columns.holds_text(values)):
        raise InputError("Unknown label type: classes must be all text or all whole numbers")
    classes = np.unique(values)
    if classes.dtype.kind in "fc" and not np.all(
        np.isfinite(classes) & (classes == classes.round())
    ):
        raise InputError("Unknown label type: y is continuous, which needs LifelongRegressor")
    if len(classes) == 1 and classes[0] in (0, 1):
        return np.array([0, 1], classes.dtype)
    if len(classes) < 2:
        raise InputError(
            f"y has one class, {classes.tolist()}: give them all as classes= to partial_fit"
        )
    if len(classes) > MAX_CLASSES:
        raise LimitError(
            f"{len(classes):,} classes are past the limit of {MAX_CLASSES}: merge some"
        )
    return np.asarray(classes)

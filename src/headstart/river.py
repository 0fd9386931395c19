"""The default predictors as River estimators, which take one row at a time as a dict.

River lets features and classes appear at any time, while the estimators fix classes at their first
call. So the adapters keep a stream's first 1,000 rows, and learn them again whenever one of those
brings something new. After that, a new feature is added as a column.

A stream has no table to refuse, so a value that is many times larger than any before it is
discounted, until its task has shown that it lasts.
"""

import math
from collections.abc import Hashable, Mapping, Sequence
from copy import copy
from numbers import Real
from typing import Any

import numpy as np

from headstart._utils.settings import several
from headstart.errors import InputError, MissingExtraError
from headstart.predict import LifelongClassifier, LifelongRegressor
from headstart.predict.forecasting.absence import Absent
from headstart.predict.forecasting.seasonality import Season
from headstart.tables.columns import Column, label
from headstart.tables.frames import CheckedColumns

try:
    from river import base
except ImportError as error:
    raise MissingExtraError("headstart.river", "river") from error

__all__ = ["RiverClassifier", "RiverRegressor"]

_OPENING_ROWS = 1000
_WILD = 8.0  # times the largest size so far: tens are the nearest units
_FEWEST_ROWS = 20  # before any value is called wild
_PATIENCE = 10  # wild rows of one task in a row, after which they are believed
_TARGET = None  # in place of a key

Row = Mapping[Hashable, Any]
_Series = tuple[str | None, str | None]
_Example = tuple[dict[str, Any], Any, float]


class _Adapter:
    """What the two adapters share."""

    def __init__(
        self,
        task: Hashable | None = None,
        *,
        time: Hashable | None = None,
        season: Season = "auto",
        groups: Sequence[Hashable] | None = None,
        experts: str | Sequence[str] = "all",
        features: Sequence[Hashable] | None = None,
        categorical: Sequence[Hashable] | None = None,
        seed: int | None = None,
    ) -> None:
        self.task = task
        self.time = time
        self.season = season
        self.groups = groups
        self.experts = experts
        self.features = features
        self.categorical = categorical
        self.seed = seed
        self._model: Any = None
        self._opening: list[_Example] | None = []
        # By (task, key), where a task of None stands for all: the largest size that was believed,
        # and how many rows in a row have been wild.
        self._largest: dict[_Series, float] = {}
        self._runs: dict[_Series, int] = {}

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Open a pickle, which an earlier release wrote with fewer settings and no weights."""
        vars(self).update(vars(type(self)()) | state)
        if self._opening:
            self._opening = [(*example, 1.0)[:3] for example in self._opening]
        if self._model is not None:
            self._model.set_params(repeats="learn")

    @property
    def estimator(self) -> Any:
        return self._model

    def _learn(self, x: Row, y: Any, w: float, *, is_new_class: bool = False) -> None:
        row = _named(x)
        if self.task is not None and label(row.get(str(self.task))) is None:
            raise InputError(f"this row has no value for the task, {self.task!r}")
        task = None if self.task is None else label(row[str(self.task)])
        sizes = self._sizes(row, y)
        wild = self._wild(task, sizes)
        row |= {key: None for key in wild if key is not _TARGET}
        if _TARGET in wild and (y := self._tamed(row, given := y)) == given:
            wild.remove(_TARGET)
        unknown = sorted(name for name in row.keys() - set(self._names) if row[name] is not None)
        if self._opening is not None and (self._model is None or unknown or is_new_class):
            self._model = self._relearned([*self._opening, (row, y, w)])
        else:
            model = copy(self._model).add_columns(unknown) if unknown else self._model
            columns = _columns([row], model.feature_names_in_)
            self._model = model.partial_fit(columns, [y], sample_weight=_weights([w]))
        for key, size in sizes.items():
            if key in wild:
                self._runs[task, key] = self._runs.get((task, key), 0) + 1
                continue
            self._runs.pop((task, key), None)
            for owner in (None, task) if key is _TARGET else (None,):
                self._largest[owner, key] = max(self._largest.get((owner, key), 0.0), size)
        if self._opening is not None:
            self._opening.append((row, y, w))
            if len(self._opening) >= _OPENING_ROWS and self.estimator is not None:
                self._opening = None

    def _sizes(self, row: dict[str, Any], y: Any) -> dict[str | None, float]:
        """Return the size of each feature that is a measurement."""
        roles = self.task, self.time, getattr(self, "exposure", None), self.groups, self.categorical
        named = {str(key) for role in roles if role is not None for key in several(role)}
        return {key: abs(x) for key, x in row.items() if key not in named and _is_number(x)}

    def _wild(self, task: str | None, sizes: dict[str | None, float]) -> set[str | None]:
        wild: set[str | None] = set()
        for key, size in sizes.items():
            largest = self._largest.get((task, key)) or self._largest.get((None, key))
            if largest and size > _WILD * largest and self._runs.get((task, key), 0) < _PATIENCE:
                wild.add(key)
        return wild if wild and self.estimator and self._model.n_rows_ >= _FEWEST_ROWS else set()

    def _tamed(self, row: dict[str, Any], y: Any) -> Any:
        raise NotImplementedError

    def _relearned(self, examples: list[_Example]) -> Any:
        """Return a new estimator that has learned `examples`."""
        rows, targets, weights = zip(*examples, strict=True)
        categorical, groups, features = (
            [] if keys is None else list(map(str, several(keys)))
            for keys in (self.categorical, self.groups, self.features)
        )
        names = sorted({*features, *categorical, *groups}.union(*rows))
        names = names or ["nothing"]  # an estimator needs a column, even an empty one
        settings = {
            "task": _name(self.task),
            "time": _name(self.time),
            "season": self.season,
            "groups": groups or None,
            "experts": self.experts,
            "categorical": categorical,
            "repeats": "learn",  # A stream's rows are all further rows, even at one time.
            "random_state": self.seed,
        }
        return self._fit(settings, _columns(rows, names), list(targets), _weights(weights))

    def _fit(self, settings: dict[str, Any], x: dict[str, Column], y: list[Any], w: Any) -> Any:
        raise NotImplementedError

    @property
    def _names(self) -> list[str]:
        return [] if self._model is None else list(self._model.feature_names_in_)

    def _query(self, x: Row) -> dict[str, Column]:
        return _columns([_named(x)], self._names)


class RiverRegressor(_Adapter, base.Regressor):
    """`LifelongRegressor` for River.

    Parameters
    ----------
    task : optional
        The key of `x` that says which task a row belongs to. Without one, all rows are one task.
    time, season, holidays, absent, family, exposure, groups, experts
        As in `LifelongRegressor`, with keys of `x` for its columns.
    features : list of keys, optional
        Features to start with, even if the first rows lack them.
    categorical : list of keys, optional
        Features whose numbers are categories. Text is always read so.
    seed : int, optional

    Attributes
    ----------
    estimator : LifelongRegressor or None
        The model underneath, for its intervals, its certificate and its file.

    Examples
    --------
    >>> model = RiverRegressor(task="shop", seed=0)
    >>> for shop, level in ("a", 10), ("b", 20), ("c", 30):
    ...     for price in 1, 2, 3:
    ...         model.learn_one({"shop": shop, "price": price}, level - price)
    >>> round(model.predict_one({"shop": "b", "price": 2}))
    18
    """

    def __init__(
        self,
        task: Hashable | None = None,
        *,
        time: Hashable | None = None,
        season: Season = "auto",
        holidays: Any = None,
        absent: Absent | None = None,
        family: str = "auto",
        exposure: Hashable | None = None,
        groups: Sequence[Hashable] | None = None,
        experts: str | Sequence[str] = "all",
        features: Sequence[Hashable] | None = None,
        categorical: Sequence[Hashable] | None = None,
        seed: int | None = None,
    ) -> None:
        super().__init__(
            task,
            time=time,
            season=season,
            groups=groups,
            experts=experts,
            features=features,
            categorical=categorical,
            seed=seed,
        )
        self.holidays = holidays
        self.absent = absent
        self.family = family
        self.exposure = exposure

    def learn_one(self, x: Row, y: Any, w: float = 1.0) -> None:
        """Learn one row, which counts as `w` rows. If it is refused, nothing changes."""
        is_unexposed = self.exposure is not None and x.get(self.exposure) == 0 and y == 0
        if w != 0 and not is_unexposed:
            self._learn(x, y, w)

    def predict_one(self, x: Row) -> float:
        """Predict one row. Before any row has been learned, the prediction is 0."""
        if self.estimator is None:
            return 0.0
        return float(self.estimator.predict(self._query(x))[0])

    def _sizes(self, row: dict[str, Any], y: Any) -> dict[str | None, float]:
        return super()._sizes(row, y) | ({_TARGET: abs(y)} if _is_number(y) else {})

    def _tamed(self, row: dict[str, Any], y: Any) -> Any:
        """Return the nearer quartile in place of a target that dwarfs its 99% interval."""
        levels = 0.005, 0.25, 0.75, 0.995
        [quantiles] = self._model.predict_quantiles(_columns([row], self._names), levels)
        return np.clip(y, *quantiles[1:3]) if abs(y) > _WILD / 2 * np.abs(quantiles).max() else y

    def _fit(self, settings: dict[str, Any], x: dict[str, Column], y: list[Any], w: Any) -> Any:
        settings = settings | {"holidays": self.holidays, "absent": self.absent}
        model = LifelongRegressor(family=self.family, exposure=_name(self.exposure), **settings)
        return model.fit(x, y, w)


class RiverClassifier(_Adapter, base.Classifier):
    """`LifelongClassifier` for River.

    The parameters and `estimator` are as in `RiverRegressor`, less `family` and `exposure`.

    Parameters
    ----------
    classes : list, optional
        Classes that may first appear after 1,000 rows. Other such classes are refused.
    """

    def __init__(
        self,
        task: Hashable | None = None,
        *,
        time: Hashable | None = None,
        season: Season = "auto",
        groups: Sequence[Hashable] | None = None,
        experts: str | Sequence[str] = "all",
        features: Sequence[Hashable] | None = None,
        categorical: Sequence[Hashable] | None = None,
        classes: Sequence[Hashable] | None = None,
        seed: int | None = None,
    ) -> None:
        super().__init__(
            task,
            time=time,
            season=season,
            groups=groups,
            experts=experts,
            features=features,
            categorical=categorical,
            seed=seed,
        )
        self.classes = classes
        self._known: list[Any] = []

    @property
    def estimator(self) -> Any:
        return self._model if len(self._known) > 1 else None

    @property
    def _multiclass(self) -> bool:
        return True

    def learn_one(self, x: Row, y: Any, w: float = 1.0) -> None:
        """Learn one row, which counts as `w` rows. If it is refused, nothing changes."""
        if w == 0:
            return
        if label(y) is None or not isinstance(y, str | Real | np.bool_):
            raise InputError(f"a class is a text, a whole number, True or False; got {y!r}")
        is_new = y not in self._known
        if is_new and self._opening is None:
            raise InputError(
                f"the class {y!r} first appears after {_OPENING_ROWS:,} rows: name it in classes="
            )
        self._learn(x, y, w, is_new_class=is_new)
        if is_new:
            self._known = self._classes_with([y])

    def predict_proba_one(self, x: Row, **kwargs: Any) -> dict[Any, float]:
        """Return the probability of each class that is known so far."""
        if self.estimator is None:
            known = self._classes_with([])
            return {name: 1 / len(known) for name in known}
        chances = self._model.predict_proba(self._query(x))[0]
        return dict(zip(self._model.classes_.tolist(), chances.tolist(), strict=True))

    def _classes_with(self, labels: list[Any]) -> list[Any]:
        known = list(dict.fromkeys([*(self.classes or ()), *self._known, *labels]))
        both = [False, True] if known and isinstance(known[0], bool | np.bool_) else []
        return list(dict.fromkeys([*both, *known]))

    def _fit(self, settings: dict[str, Any], x: dict[str, Column], y: list[Any], w: Any) -> Any:
        known = self._classes_with(y)
        if len(known) == 1:  # a stand-in for the second class lets the model check these rows
            known.append(known[0] + ("?" if isinstance(known[0], str) else 1))
        return LifelongClassifier(**settings).partial_fit(x, y, classes=known, sample_weight=w)


def _is_number(value: object) -> bool:
    return isinstance(value, int | float | np.number) and math.isfinite(value)


def _name(key: Hashable | None) -> str | None:
    return None if key is None else str(key)


def _weights(weights: Sequence[float]) -> list[float] | None:
    """Spare the estimator the checks of weights that nobody gave."""
    return None if all(w == 1 for w in weights) else list(weights)


def _named(x: Row) -> dict[str, Any]:
    return {str(key): value for key, value in x.items()}


def _columns(rows: Sequence[dict[str, Any]], names: Sequence[str]) -> dict[str, Column]:
    """A row of a stream is no table, so it gets none of the warnings that a table would."""
    return CheckedColumns(
        {name: np.fromiter((row.get(name) for row in rows), object) for name in names}
    )

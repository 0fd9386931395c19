"""What the regressor and the classifier share: settings, input checks, views and files."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from os import PathLike
from threading import RLock
from typing import Any, ClassVar, Self
from weakref import WeakKeyDictionary

import numpy as np
from joblib import effective_n_jobs
from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError
from sklearn.utils import check_random_state, column_or_1d

from headstart._utils.arrays import Floats
from headstart.aggregation.certificate import Certificate
from headstart.errors import InputError
from headstart.predict.families.base import Family
from headstart.predict.forecasting.model import Forecaster
from headstart.predict.hierarchical.experts.registry import EXPERTS, choose_pool, linear_experts
from headstart.predict.hierarchical.model import Pool
from headstart.predict.hierarchical.output import Output
from headstart.predict.hierarchical.reduction import learning as wide_learning
from headstart.predict.hierarchical.reduction import views as wide_views
from headstart.predict.hierarchical.reduction.columns import WideColumns
from headstart.predict.hierarchical.serving import NO_LEVELS, Served
from headstart.predict.hierarchical.state import PoolState
from headstart.predict.inspection.coefficients import population
from headstart.predict.inspection.variance import group_effects, variance_components
from headstart.predict.model import Engine
from headstart.predict.monitoring.records import TableScore
from headstart.predict.preprocessing.encoder import Encoder
from headstart.predict.preprocessing.labels import LabelIndex, find_tasks
from headstart.predict.preprocessing.ordering import with_sorted_levels, with_sorted_tasks
from headstart.predict.preprocessing.reading import rows_to_learn, rows_to_predict
from headstart.predict.preprocessing.remarks import (
    rounded_note,
    unused_note,
    warn_of,
    without_row_numbers,
)
from headstart.predict.preprocessing.rows import Rows
from headstart.predict.preprocessing.schema import InputSchema
from headstart.storage.pickles import PickledAsState
from headstart.storage.records import from_plain, refuse_unknown, store_by_tag, to_plain
from headstart.storage.store import ModelStore
from headstart.tables.columns import Column
from headstart.tables.frames import Frame, read_column, read_frame, warn_if_misaligned

store_by_tag(Engine, {engine.tag: engine for engine in (Pool, Forecaster)})

# Kept outside the estimators, which have to be copied and pickled.
_LOCKS: WeakKeyDictionary[Any, RLock] = WeakKeyDictionary()


@dataclass(frozen=True)
class FittedModel:
    """All that an estimator has learned.

    It never changes. A call that learns builds another and swaps it in as its last act, so a
    failed call leaves the model as it was, and a reader needs no lock.
    """

    schema: InputSchema
    tasks: LabelIndex
    engine: Engine
    wide: WideColumns | None = None
    history: tuple[TableScore, ...] = ()

    @property
    def feature_names(self) -> list[str]:
        return wide_views.feature_names(self.wide, self.engine.state.encoder)


class LifelongEstimator(PickledAsState, BaseEstimator):  # type: ignore[misc]
    """The base of `LifelongRegressor` and `LifelongClassifier`, which document the settings."""

    _kind: ClassVar[str]

    task: str | int | None
    groups: Sequence[str | int] | str | int | None
    experts: str | Sequence[str]
    categorical: Sequence[str | int] | None
    random_state: int | np.random.RandomState | None
    n_jobs: int | None

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = True
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return "_learned" in vars(self)

    @property
    def n_rows_(self) -> int:
        return self._fitted().engine.n_rows

    @property
    def n_tasks_(self) -> int:
        tasks = self._fitted().tasks
        return tasks.size - tasks.n_dropped

    @property
    def tasks_(self) -> list[str]:
        return self._fitted().tasks.present

    def rows_seen(self, X: Any) -> np.typing.NDArray[np.int64]:
        """Return how many rows each row's task has been given. 0 marks an unknown task."""
        learned, frame = self._fitted(), self._frame(X)
        column = learned.schema.split(frame, self._kind).task
        return learned.engine.rows_seen(find_tasks(learned.tasks, column, len(frame)))

    def certificate(self) -> Certificate:
        """Return the loss incurred so far, the regret to the best expert, and a bound on it."""
        return self._fitted().engine.certificate()

    def expert_weights(self, rows_seen: int = 5) -> dict[str, float]:
        """Return the experts' weights for an ordinary task that has seen this many rows."""
        return self._fitted().engine.expert_weights(rows_seen)

    def coefficients(
        self, tasks: Sequence[Any] | None = None, *, expert: str | None = None, label: Any = None
    ) -> dict[str, Any]:
        """Return tasks' linear coefficients in your columns' units, as a table of columns.

        Parameters
        ----------
        tasks : sequence of task ids, optional
            By default, all. An unknown task has the population's coefficients.
        expert : str, optional
            A linear expert. By default, the one with least loss among those that give each task
            its own slopes. Predictions mix all experts, so they can differ from this line.
        label : optional
            With three classes or more, the class whose log-odds against the rest are wanted.

        Returns
        -------
        dict of arrays
            `task`, `feature`, `coefficient` and `std_error`, ready for a dataframe's constructor.
        """
        learned = self._fitted()
        output, expert = self._linear_view(learned, expert, label)
        ids = np.fromiter(learned.tasks.present if tasks is None else several(tasks), object)
        mean, deviation = wide_views.coefficients(
            learned.wide, output, expert, find_tasks(learned.tasks, ids, len(ids))
        )
        features = np.array(learned.feature_names, dtype=object)
        return {
            "task": ids.repeat(len(features)),
            "feature": np.tile(features, len(ids)),
            "coefficient": mean.ravel(),
            "std_error": deviation.ravel(),
        }

    def shared_basis(
        self, n_directions: int = 3, *, expert: str | None = None, label: Any = None
    ) -> dict[str, Any]:
        """Return what tasks share, in your columns' units, as a table with one row a feature.

        Its columns are `feature`, the coefficient's `mean` and `spread` (s.d.) over tasks, and
        `direction_1` onwards: one s.d. along each direction in which tasks differ most.
        `expert` and `label` are as in `coefficients`.
        """
        learned = self._fitted()
        output, expert = self._linear_view(learned, expert, label)
        features = np.array(learned.feature_names, dtype=object)
        mapping = wide_views.to_columns(learned.wide, output.linear.n_features)
        return {"feature": features} | population(output.linear, expert, n_directions, mapping)

    def group_effects(self, group: str | None = None, *, label: Any = None) -> dict[str, Any]:
        """Return what each level of the further groups adds, on the link's scale.

        The columns are `group`, `level`, `effect`, `std_error` and `n_rows`. Categories with many
        levels count as groups. `label` is as in `coefficients`.
        """
        return group_effects(self._fitted().engine.state, self._output_of(label), group)

    def variance_components(self, *, label: Any = None) -> dict[str, Any]:
        """Return the variance of the tasks' levels, of each group's, and of the noise if any.

        They are those of a random-intercept model, on the link's scale. The columns are `source`,
        `variance`, `n_levels`, and `nested_in`: the finest source that holds each level, or "".
        """
        learned = self._fitted()
        task = learned.schema.task_name or "task"
        return variance_components(learned.engine.state, self._output_of(label), task)

    def summary(self) -> dict[str, Any]:
        """Return the model's size, family, weights and certificate, ready for JSON."""
        with self._turn():
            schema, state = self._fitted().schema, self._fitted().engine.state
            texts = {source.name for source in state.encoder.sources if source.is_text}
            return {
                "kind": self._kind,
                "family": state.family.tag,
                "n_tasks": self.n_tasks_,
                "n_rows": self.n_rows_,
                "n_features": len(self._fitted().feature_names),
                "task": None if schema.task is None else schema.task_name,
                "groups": [source.name for source in state.encoder.sources if source.is_group],
                "columns": {
                    x: "category" if x in texts else "number" for x in schema.feature_names
                },
                "weights": self.expert_weights(),
                "certificate": asdict(self.certificate()),
            }

    def save(self, path: str | PathLike[str]) -> None:
        """Write the model to `path`, atomically. `headstart.load` opens it.

        It raises `ConflictError` if another writer has changed the file since this model loaded or
        saved it. `headstart.updating` takes turns with them.
        """
        with self._turn():
            ModelStore(path).write(self, self._kind, self._state())

    def _state(self) -> dict[str, Any]:
        learned, settings = self._fitted(), self.get_params()
        if isinstance(self.random_state, np.random.RandomState):
            settings["random_state"] = None  # the seed that was drawn from it is in the state
        for name, value in settings.items():
            if np.iterable(value) and not isinstance(value, str):
                settings[name] = list(value)
        stored = replace(learned, tasks=learned.tasks.packed(), engine=learned.engine.packed())
        return {"settings": settings, "learned": to_plain(stored), "metadata": self.metadata_}

    @classmethod
    def _from_state(cls, state: dict[str, Any]) -> Self:
        settings, learned, metadata = state["settings"], state["learned"], state["metadata"]
        refuse_unknown(state, ("settings", "learned", "metadata"))
        refuse_unknown(settings, cls._get_param_names())
        model = cls(**settings)
        model._adopt(from_plain(FittedModel, learned))
        refuse_unknown(dict.fromkeys(model._fitted().engine.state.experts), EXPERTS)
        model.metadata_ = metadata
        return model

    def __copy__(self) -> Self:
        """What has been learned never changes, so a copy shares it."""
        twin = object.__new__(type(self))
        twin.__dict__.update(vars(self))
        return twin

    def _turn(self) -> RLock:
        """Return the lock under which calls that write take turns."""
        return _LOCKS.get(self) or _LOCKS.setdefault(self, RLock())

    def _fitted(self) -> FittedModel:
        if not self.__sklearn_is_fitted__():
            raise NotFittedError(f"this {self._kind} has learned nothing yet: call fit first")
        return self._learned

    def _adopt(self, learned: FittedModel) -> None:
        self.n_features_in_ = len(learned.schema.names)
        self.metadata_: dict[str, Any] = {}
        self.__dict__.pop("feature_names_in_", None)
        if learned.schema.named:
            self.feature_names_in_ = np.array(learned.schema.names, dtype=object)
        self._learned: FittedModel = learned

    def _keep(self, learned: FittedModel, afresh: bool) -> None:
        if afresh:
            self._adopt(learned)
        self._learned = learned

    @property
    def _n_threads(self) -> int:
        return 1 if self.n_jobs is None else int(effective_n_jobs(self.n_jobs))

    def _draw_seed(self) -> int:
        return int(check_random_state(self.random_state).randint(2**31 - 1))

    def _output_of(self, label: Any) -> int:
        if label is not None:
            raise InputError("label= is for a classifier with three classes or more")
        return 0

    def _linear_view(
        self, learned: FittedModel, expert: str | None, label: Any
    ) -> tuple[Output, str]:
        state = learned.engine.state
        output = state.outputs[self._output_of(label)]
        serving = linear_experts(state.experts) or output.linear.serving
        if expert is None:
            losses = dict(zip(state.weights.names, state.weights.expert_excess, strict=True))
            expert = min(serving, key=lambda x: (not EXPERTS[x].has_task_slopes, losses.get(x, 0)))
        if expert not in serving:
            raise InputError(f"expert must be one of {', '.join(serving)}; got {expert!r}")
        return output, expert

    def _frame(self, X: Any, afresh: bool = False) -> Frame:
        return read_frame(X, kinds_known=not afresh)

    def _read(self, X: Any, y: Any, sample_weight: Any, afresh: bool) -> tuple[Frame, Column]:
        if y is None:
            raise InputError(f"{self._kind} requires y to be passed, but the target y is None")
        frame, target = self._frame(X, afresh), read_column(y)
        if target.ndim == 2 and target.shape[1] == 1:
            target = column_or_1d(target, warn=True)
        if target.shape != (len(frame),):
            raise InputError(f"X has {len(frame):,} rows, but y has the shape {target.shape}")
        warn_if_misaligned(X, y=y, sample_weight=sample_weight)
        return frame, target

    def _schema_of(self, frame: Frame) -> InputSchema:
        return InputSchema.of(frame, self.task)

    def _with_time(self, schema: InputSchema, frame: Frame) -> InputSchema:
        return schema

    def _begin(self, frame: Frame, targets: Floats, family: Family | None) -> FittedModel:
        schema = self._with_time(self._schema_of(frame), frame)
        categorical, groups = (
            [schema.names[schema.position(x)] for x in ([] if named is None else several(named))]
            for named in (self.categorical, self.groups)
        )
        for name in groups:
            if name not in schema.feature_names or (schema.time and name == schema.time.name):
                raise InputError(f"column {name!r} already has another role: take it out of groups")
        schema = without_row_numbers(schema, frame, targets, {*categorical, *groups})
        names, features = schema.feature_names, schema.split(frame, "").features
        wide = None if schema.time else WideColumns.find(names, features, {*categorical, *groups})
        if wide is not None:
            names, features = wide.others(names), wide.others(features)
        encoder = Encoder.start(names, features, categorical, groups)
        experts, has_exposure = choose_pool(self.experts), schema.exposure is not None
        state = PoolState.start(
            encoder, experts, family, self._draw_seed(), has_exposure=has_exposure
        )
        return FittedModel(schema, LabelIndex.of(), Pool(state), wide)

    def _learn(
        self,
        learned: FittedModel,
        frame: Frame,
        targets: Floats,
        sample_weight: Any,
        levels: Floats | None,
    ) -> tuple[FittedModel, Served | None]:
        """Return the model after these rows and, given `levels`, what it predicted for them."""
        state, roles = learned.engine.state, learned.schema.split(frame, self._kind)
        wide = learned.wide
        roles, matrix = wide.split(roles) if wide else (roles, None)
        is_timed = roles.time is not None  # the order of the rows then changes nothing
        encoder = with_sorted_levels(state.encoder, roles.features) if is_timed else state.encoder
        encoder = encoder.meet(roles.features)
        tasks, rows = rows_to_learn(
            learned.schema, learned.tasks, encoder, roles, targets, sample_weight
        )
        if is_timed:
            tasks, rows = with_sorted_tasks(learned.tasks, tasks, rows)
        if state.choice is None:
            state.family.check(rows)
        if not frame.is_checked:
            rounded = rounded_note(learned.schema.task_name, roles.task, learned.tasks, tasks)
            warn_of([unused_note(learned.schema, frame), rounded])
        counts = rows.weight > 0
        used, engine = slice(None) if counts.all() else counts, learned.engine
        if wide is None or matrix is None:
            engine, served = engine.learn(rows.take(used), encoder, levels, self._n_threads)
        else:
            wide, engine, served = wide_learning.learn(
                wide, Pool(state), rows.take(used), matrix[used], encoder, levels, self._n_threads
            )
        after = replace(learned, tasks=tasks, engine=engine, wide=wide)
        return after, served and served.spread(counts)

    def _rows(self, learned: FittedModel, X: Any) -> Rows:
        frame = self._frame(X)
        roles, encoder = learned.schema.split(frame, self._kind), learned.engine.state.encoder
        roles, matrix = learned.wide.split(roles) if learned.wide else (roles, None)
        rows = rows_to_predict(learned.schema, learned.tasks, encoder, roles, len(frame))
        return learned.wide.filled(rows, matrix) if learned.wide else rows

    def _predict(self, X: Any, levels: Floats = NO_LEVELS) -> Served:
        learned = self._fitted()
        return learned.engine.predict(self._rows(learned, X), levels, self._n_threads)


def several(values: Any) -> list[Any]:
    """Return a collection as a list, and a lone name or number as a list of one."""
    return list(values) if np.iterable(values) and not isinstance(values, str) else [values]


def refuse_missing_targets(missing: np.typing.NDArray[np.bool_]) -> None:
    if missing.any():
        rows = np.flatnonzero(missing)
        raise InputError(
            f"the target y is missing (NaN) in row {rows[0]} ({len(rows)} in all): "
            "drop such rows first"
        )

"""What the regressor and the classifier share: read the input, call the model, and commit."""

from collections.abc import Sequence
from copy import copy
from dataclasses import asdict, replace
from os import PathLike
from threading import RLock
from typing import Any, ClassVar, Self
from weakref import WeakKeyDictionary

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError
from sklearn.utils import check_random_state, column_or_1d

from headstart._utils.arrays import Floats, Ints
from headstart._utils.callers import warn
from headstart._utils.settings import count, several
from headstart._utils.threads import n_threads_of
from headstart.aggregation.certificate import Certificate
from headstart.errors import InputError, LimitError
from headstart.predict.families.base import Family
from headstart.predict.forecast_table import ForecastRows, forecast_rows
from headstart.predict.forecasting.model import Forecaster
from headstart.predict.forecasting.seasonality import Season
from headstart.predict.hierarchical.model import HierarchicalModel
from headstart.predict.hierarchical.reduction.model import ReducedModel
from headstart.predict.inspection.shapley import ranked
from headstart.predict.intake import Policy, Repeats, check_table, learn_table
from headstart.predict.model import Marginals, Predictive, Table
from headstart.predict.monitoring.records import TableCheck
from headstart.predict.monitoring.shifts import shift_notes
from headstart.predict.pipeline import Pipeline, Settings
from headstart.predict.preprocessing.labels import find_tasks
from headstart.predict.preprocessing.rows import Rows
from headstart.predict.preprocessing.targets import ClassLabels
from headstart.predict.sharing import shared_part
from headstart.storage.pickles import PickledAsState
from headstart.storage.records import refuse_unknown, to_plain
from headstart.storage.store import STAMPS, ModelStore
from headstart.tables.binding import Named
from headstart.tables.columns import Column
from headstart.tables.frames import Frame, read_column, read_frame, warn_if_misaligned, with_index
from headstart.tables.names import listed
from headstart.tables.panels import WidePanel

MAX_DRAWS = 2**27  # numbers in one sample: 1 GB

RandomState = int | np.random.Generator | np.random.RandomState | None

# Kept outside the estimators, which have to be copied and pickled.
_LOCKS: WeakKeyDictionary[Any, RLock] = WeakKeyDictionary()


class LifelongEstimator(PickledAsState, BaseEstimator):  # type: ignore[misc]
    """The base of `LifelongRegressor` and `LifelongClassifier`, which document the settings."""

    _kind: ClassVar[str]

    task: Named
    time: Named
    season: Season
    holidays: Any
    past: Named
    groups: Sequence[str | int] | str | int | None
    outside: Sequence[str | int] | str | int | None
    experts: str | Sequence[str]
    categorical: Sequence[str | int] | None
    max_kept_rows: int | None
    strict: bool
    repeats: Repeats
    random_state: int | np.random.RandomState | None
    n_jobs: int | None

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = True
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return "_pipeline" in vars(self)

    def __copy__(self) -> Self:
        """What has been learned never changes, so a copy shares it."""
        twin = object.__new__(type(self))
        twin.__dict__.update(vars(self))
        return twin

    @property
    def pipeline(self) -> Pipeline:
        """All that has been learned, for the rest of headstart. Its parts may change."""
        if "_pipeline" not in vars(self):
            raise NotFittedError(f"this {self._kind} has learned nothing yet: call fit first")
        return self._pipeline

    @pipeline.setter
    def pipeline(self, pipeline: Pipeline) -> None:
        if (
            "_pipeline" not in vars(self)
            or pipeline.schema.names is not self._pipeline.schema.names
        ):
            self.n_features_in_ = len(pipeline.schema.names)
            self.__dict__.pop("feature_names_in_", None)
            if pipeline.schema.is_named:
                self.feature_names_in_ = np.array(pipeline.schema.names, dtype=object)
            self.metadata_: dict[str, Any] = vars(self).get("metadata_", {})
        self._pipeline: Pipeline = pipeline

    @property
    def n_rows_(self) -> int:
        return self.pipeline.model.n_rows

    @property
    def n_tasks_(self) -> int:
        tasks = self.pipeline.tasks
        return tasks.size - tasks.n_dropped

    @property
    def tasks_(self) -> list[Any]:
        pipeline = self.pipeline
        return list(map(pipeline.task_id, pipeline.tasks.present))

    @property
    def history_(self) -> list[dict[str, Any]]:
        return [{k: v for k, v in vars(x).items() if k != "task"} for x in self.pipeline.history]

    @property
    def n_threads(self) -> int:
        """The threads that `n_jobs` stands for."""
        return n_threads_of(self.n_jobs)

    def rows_seen(self, X: Any) -> Ints:
        """Return how many rows each row's task has been given. 0 marks an unknown task."""
        pipeline = self.pipeline
        frame = pipeline.frame(X)
        tasks = find_tasks(pipeline.tasks, pipeline.roles(frame).task, len(frame))
        return pipeline.model.rows_seen(tasks)

    def certificate(self) -> Certificate:
        """Return the loss incurred so far, the regret to the best expert, and a bound on it."""
        return self.pipeline.model.certificate()

    def expert_weights(self, rows_seen: int = 5) -> dict[str, float]:
        """Return the experts' weights for an ordinary task that has seen this many rows."""
        return self.pipeline.model.expert_weights(rows_seen)

    def variant_weights(self, rows_seen: int = 5) -> dict[str, float]:
        """Return the same weights by link and by scale of the features, for a model with no time.

        A name is a family's, with "/asinh" where features with long tails are compressed.
        """
        if isinstance(model := self.pipeline.model, Forecaster):
            raise InputError("a model with a time has no variants: see forecast_weights")
        assert isinstance(model, HierarchicalModel | ReducedModel)
        return model.variant_weights(rows_seen)

    def coefficients(
        self, tasks: Sequence[Any] | None = None, *, expert: str | None = None, label: Any = None
    ) -> Table:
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
            Several id columns stand in place of `task`.
        """
        pipeline = self.pipeline
        labels = pipeline.tasks.present if tasks is None else pipeline.task_labels(tasks)
        features, mean, std_error = pipeline.model.coefficients(
            pipeline.tasks.find(labels), expert, pipeline.output_of(label)
        )
        key, order = pipeline.schema.task, pipeline.in_table_order(features)
        ids = {"task": np.fromiter(labels if tasks is None else several(tasks), object)}
        if key and len(key.names) > 1:
            ids = key.columns(labels)
        return {name: column.repeat(len(features)) for name, column in ids.items()} | {
            "feature": np.tile(np.array(features, object)[order], len(labels)),
            "coefficient": mean[:, order].ravel(),
            "std_error": std_error[:, order].ravel(),
        }

    def shared_basis(
        self, n_directions: int = 3, *, expert: str | None = None, label: Any = None
    ) -> dict[str, Any]:
        """Return what tasks share, in your columns' units, as a table with one row a feature.

        Its columns are `feature`, the coefficient's `mean` and `spread` (s.d.) over tasks, and
        `direction_1` onwards: one s.d. along each direction in which tasks differ most.
        `expert` and `label` are as in `coefficients`.
        """
        pipeline = self.pipeline
        table = pipeline.model.shared_basis(n_directions, expert, pipeline.output_of(label))
        order = pipeline.in_table_order(table["feature"].tolist())
        return {name: column[order] for name, column in table.items()}

    def group_effects(self, group: str | None = None, *, label: Any = None) -> dict[str, Any]:
        """Return what each level of the further groups adds, on the link's scale.

        The columns are `group`, `level`, `effect`, `std_error` and `n_rows`. Categories with many
        levels count as groups. `label` is as in `coefficients`.
        """
        pipeline = self.pipeline
        return pipeline.model.group_effects(group, pipeline.output_of(label))

    def variance_components(self, *, label: Any = None) -> dict[str, Any]:
        """Return the variance of the tasks' levels, of each group's, and of the noise if any.

        They are those of a random-intercept model, on the link's scale. The columns are `source`,
        `variance`, `n_levels`, and `nested_in`: the finest source that holds each level, or "".
        """
        pipeline = self.pipeline
        task = pipeline.schema.task_name or "task"
        return pipeline.model.variance_components(task, pipeline.output_of(label))

    def explain(self, X: Any, *, label: Any = None) -> dict[str, Floats]:
        """Split each row's prediction into shares that add up to it.

        Parameters
        ----------
        X : table
        label : optional
            For a classifier, the class whose probability is explained. By default it is the second
            of two classes, or each row's most probable one among more.

        Returns
        -------
        dict of arrays
            `base` is the prediction for a new task with a typical row, at this row's time and
            exposure. `task` is what the task's own past adds to that. Each feature column then has
            its Shapley value against the typical row. All are in the units of the prediction.
        """
        pipeline = self.pipeline
        return pipeline.explain(_rows(pipeline, X), label, self.n_threads)

    def importances(self, X: Any, *, label: Any = None) -> dict[str, Any]:
        """Return the mean size of each share in `explain(X)` but the base, largest first.

        The columns are `column` and `importance`, which is in the units of the prediction.
        """
        shares = self.explain(X, label=label)
        return ranked({name: float(np.abs(share).mean()) for name, share in shares.items()})

    def check(self, X: Any, y: Any) -> TableCheck:
        """Say how the model predicts a table that it has not learned, and what looks wrong in it.

        Nothing is learned. `partial_fit` refuses a table that `is_far_off`, and warns of `notes`.

        Returns
        -------
        TableCheck
            With `is_far_off`, `problems`, `notes`, the `error`, `bias` and `coverage` beside their
            usual values, `shifted_columns`, `surprising_tasks` and `surprising_rows`.
        """
        pipeline = self.pipeline
        frame = pipeline.frame(X)
        targets = pipeline.targets(self._target(frame, X, y, None))
        return check_table(pipeline, frame, targets, self.n_threads)

    def forecast_weights(self, horizon: float = 1, rows_seen: int = 100) -> dict[str, float]:
        """Return the experts' weights this many steps ahead, for a task with this many rows."""
        return self.pipeline.forecaster[0].expert_weights(rows_seen, horizon)

    def seasonal_shapes(self, n_directions: int = 2, *, label: Any = None) -> dict[str, Any]:
        """Return one cycle of each season that tasks share, as a table of columns.

        They are `season` (its period in steps), `time`, the effect's `mean` and `spread` (s.d.)
        over tasks, and `direction_1` onwards: one s.d. along each shape in which tasks differ most.
        `scale` says what the effects add to: "plain" for the target, "log" for its logarithm, or
        "link" for the family's link. `label` is as in `coefficients`.
        """
        pipeline = self.pipeline
        (model, time), output = pipeline.forecaster, pipeline.output_of(label)
        return model.seasonal_shapes(time, count(n_directions, "n_directions"), output)

    def time_summary(self) -> dict[str, Any]:
        """Return what the model has found about time, ready for JSON.

        It has the time `column` and its `kind`, the `step` in words, whether times are `regular`,
        the `seasons` in steps, the `first` and `last` times kept, the `window` of rows kept for
        each task, the effects of `events`, the `future_columns` that `forecast` needs, and the
        counts of new, late, repeated, corrected and refused rows in the `last_call` and in
        `all_calls`.
        """
        pipeline = self.pipeline
        model, time = pipeline.forecaster
        return model.time_summary(time, pipeline.column_names)

    def summary(self) -> dict[str, Any]:
        """Return the model's size, family, weights, certificate and tables, ready for JSON."""
        with self._turn():
            pipeline = self.pipeline
            schema, model, classes = pipeline.schema, pipeline.model, pipeline.classes
            texts = {source.name for source in model.encoder.sources if source.is_text}
            names = [schema.feature_names[j] for j in pipeline.in_table_order(schema.feature_names)]
            return {
                "kind": self._kind,
                "family": model.family.tag,
                "n_tasks": self.n_tasks_,
                "n_rows": self.n_rows_,
                "n_features": len(model.feature_names),
                "task": None if schema.task is None else schema.task_name,
                "groups": [source.name for source in model.encoder.sources if source.is_group],
                "columns": {x: "category" if x in texts else "number" for x in names},
                "weights": self.expert_weights(),
                "certificate": asdict(self.certificate()),
                **({"time": self.time_summary()} if schema.time else {}),
                **({"fitted_to_rows": model.fixed.n_rows} if model.fixed else {}),
                "tables": self.history_,
                **({"classes": list(classes.values)} if classes else {}),
            }

    def forget(self, tasks: Any) -> Self:
        """Erase tasks, and refit what is shared without them.

        Their ids, rows and summaries go, with any label that only they used. Their part in a few
        totals stays, such as the certificate's sums. A task may be learned again afterwards, which
        is how its history is corrected. The file loses them at the next `save`.

        Parameters
        ----------
        tasks : a task id, or a sequence of them

        Raises
        ------
        InputError
            If the model does not have one of them, or has no others. Nothing is then forgotten.
        """
        with self._turn():
            pipeline = self.pipeline
            labels = list(dict.fromkeys(pipeline.task_labels(tasks)))
            ids, described = pipeline.tasks.find(labels), pipeline.schema.described_tasks
            absent = [name for name, own in zip(labels, ids, strict=True) if own < 0]
            if unknown := [name for name in absent if name not in described]:
                raise InputError(f"the model has no task {listed(unknown)}: nothing was forgotten")
            if labels:
                self.pipeline = pipeline.forget(list(filter(None, labels)), self.n_threads)
            return self

    def retire(self, tasks: Any) -> Self:
        """Stop forecasting tasks that have ended. This needs `time`.

        Their rows still teach the fleet, and a ledger makes no zeros after their last. A task comes
        back with its next row, and is forecast if a future table asks for it.
        """
        with self._turn():
            pipeline = self.pipeline
            model, labels = pipeline.forecaster[0], pipeline.task_labels(tasks)
            ids = pipeline.tasks.find(labels)
            if unknown := [name for name, own in zip(labels, ids, strict=True) if own < 0]:
                problem = f"the model has no task {listed(unknown)}: nothing was retired"
                raise InputError(problem, value=unknown[0])
            self.pipeline = replace(pipeline, model=model.retired(np.unique(ids)))
            return self

    def shared(self) -> Self:
        """Return a small model with no task in it, which gives new tasks the same head start.

        It learns tasks with `partial_fit`, and never refits what they share. The manual's page on
        scaling says what it still holds.
        """
        twin = copy(self)
        twin.__dict__.pop(STAMPS, None)
        twin.pipeline, twin.metadata_ = shared_part(self.pipeline), {}
        return twin

    def add_columns(self, columns: Any, *, categorical: bool = False) -> Self:
        """Learn more feature columns from now on. They count as missing in all earlier rows.

        Every later table must have them. In an array they come last.

        Parameters
        ----------
        columns : a name, or a sequence of names
        categorical : bool, default False
            Whether their numbers are categories. Text is always read so.
        """
        with self._turn():
            names = list(dict.fromkeys(map(str, several(columns))))
            self.pipeline = self.pipeline.with_columns(names, categorical, self.n_threads)
            return self

    def save(self, path: str | PathLike[str]) -> None:
        """Write the model to `path`, atomically. `headstart.load` opens it.

        It raises `ConflictError` if another writer has changed the file since this model loaded or
        saved it. `headstart.updating` takes turns with them.
        """
        with self._turn():
            ModelStore(path).write(self, self._kind, self._state())

    def prepared(
        self, X: Any, y: Any, sample_weight: Any, classes: Any, *, afresh: bool
    ) -> tuple[Pipeline, Frame, Floats]:
        """Return the pipeline that would learn a table, with its frame and targets.

        Nothing changes. This is for the rest of headstart, which learns files in parts.
        """
        if afresh:
            named = self.task, self.time, self.groups
            frame = read_frame(with_index(X, [x for each in named for x in several(each)]))
        else:
            frame = self.pipeline.frame(X)
        if y is None and frame.names and (panel := self._wide_panel(frame.names)):
            frame, y = panel.long_frame(frame)
        target = self._target(frame, X, y, sample_weight)
        before = self._start(frame, y, target, classes) if afresh else self.pipeline
        if classes is not None and before.classes:
            before.classes.require(read_column(classes))
        if (model := before.model.with_ceiling(self.max_kept_rows)) is not before.model:
            before = replace(before, model=model)
        return before, frame, before.targets(target)

    def _state(self) -> dict[str, Any]:
        pipeline, settings = self.pipeline, self.get_params()
        if isinstance(self.random_state, np.random.RandomState):
            settings["random_state"] = None  # the seed that was drawn from it is in the state
        for name, value in settings.items():
            if name == "holidays" and value is not None:  # as it was read, whatever table held it
                own = pipeline.schema.time and pipeline.forecaster[0].settings.holidays
                settings[name] = own and (own.country or own.table)
            elif np.iterable(value) and not isinstance(value, str):
                settings[name] = list(value)
        learned = to_plain(pipeline.packed())
        return {"settings": settings, "learned": learned, "metadata": self.metadata_}

    @classmethod
    def _from_state(cls, state: dict[str, Any]) -> Self:
        refuse_unknown(state, ("settings", "learned", "metadata"))
        refuse_unknown(state["settings"], cls._get_param_names())
        estimator = cls(**state["settings"])
        estimator.pipeline = Pipeline.from_plain(state["learned"])
        estimator.metadata_ = state["metadata"]
        return estimator

    def _turn(self) -> RLock:
        """Return the lock under which calls that write take turns."""
        return _LOCKS.get(self) or _LOCKS.setdefault(self, RLock())

    def _likelihood(self, target: Column, classes: Any) -> tuple[Family | None, ClassLabels | None]:
        """Return the family, or None to let the data weigh several, and any classes."""
        raise NotImplementedError

    def _start(self, frame: Frame, y: Any, target: Column, classes: Any) -> Pipeline:
        family, labels = self._likelihood(target, classes)
        settings = Settings(
            task=self.task,
            time=self.time,
            season=self.season,
            exposure=getattr(self, "exposure", None),
            groups=self.groups,
            categorical=self.categorical,
            outside=self.outside,
            experts=self.experts,
            family=family,
            seed=int(check_random_state(self.random_state).randint(2**31 - 1)),
            holidays=self.holidays,
            absent=getattr(self, "absent", None),
            past=self.past,
        )
        return Pipeline.start(frame, y, target, labels, settings)

    def _wide_panel(self, names: list[str]) -> WidePanel | None:
        task, time, *others = (
            [] if named is None else list(map(str, several(named)))
            for named in (self.task, self.time, self.groups, self.categorical)
        )
        kept = [j for j, name in enumerate(names) if any(name in each for each in others)]
        return WidePanel.find(names, task, time, kept)

    def _target(self, frame: Frame, X: Any, y: Any, sample_weight: Any) -> Column:
        if y is None:
            raise InputError(f"{self._kind} requires y to be passed, but the target y is None")
        target = read_column(y)
        if target.ndim == 2 and target.shape[1] == 1:
            target = column_or_1d(target, warn=True)
        if target.shape != (len(frame),):
            raise InputError(f"X has {len(frame):,} rows, but y has the shape {target.shape}")
        warn_if_misaligned(X, y=y, sample_weight=sample_weight)
        return target

    def _learn(
        self,
        X: Any,
        y: Any,
        sample_weight: Any,
        *,
        classes: Any = None,
        afresh: bool = False,
        predicts: bool = False,
        censored: Any = None,
    ) -> Marginals | None:
        """Learn a table. If it `predicts`, return what was expected of each row just before."""
        with self._turn():
            afresh = afresh or not self.__sklearn_is_fitted__()
            before, frame, targets = self.prepared(X, y, sample_weight, classes, afresh=afresh)
            if censored is not None:
                warn_if_misaligned(X, censored=censored)
                frame = replace(frame, censored=censored)
            policy = Policy(self.strict, self.repeats, self.n_threads)
            self.pipeline, expected = learn_table(
                before, frame, targets, sample_weight, policy, predicts
            )
            if afresh:
                self.metadata_ = {}
            return expected

    def _predict(self, X: Any) -> Predictive:
        pipeline = self.pipeline
        return pipeline.model.predict(_rows(pipeline, X), self.n_threads)

    def _sample(self, X: Any, n_samples: int, noise: bool, random_state: RandomState) -> Floats:
        pipeline, n_draws = self.pipeline, count(n_samples, "n_samples")
        pipeline = pipeline.meeting(frame := pipeline.frame(X))
        rows = _rows(pipeline, frame)
        if n_draws * rows.size > MAX_DRAWS:
            raise LimitError(
                f"{n_draws:,} draws of {rows.size:,} rows are past the limit of {MAX_DRAWS:,} "
                "numbers: sample a few tasks at a time"
            )
        if isinstance(random_state, np.random.RandomState):
            random_state = random_state.randint(2**31 - 1)
        rng = np.random.default_rng(random_state)
        return pipeline.model.predict(rows, self.n_threads).sample(n_draws, rng, noise=noise)

    def _forecast(
        self, horizon: int, X: Any, start: Any, by: Named = None, every: str | None = None
    ) -> tuple[Forecaster, ForecastRows]:
        pipeline = self.pipeline
        model, frame = pipeline.forecaster[0], None if X is None else pipeline.frame(X)
        return model, forecast_rows(pipeline, count(horizon, "horizon"), frame, start, by, every)


def _rows(pipeline: Pipeline, X: Any) -> Rows:
    """Read rows to predict, and warn of columns that are unlike those that were learned."""
    frame = pipeline.frame(X)
    rows = pipeline.rows(frame)
    for note in () if frame.is_checked else shift_notes(pipeline.model, rows):
        warn(note)
    return rows

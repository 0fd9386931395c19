"""A model together with the way from a user's table to its rows."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from headstart._utils.arrays import Bools, Floats, Ints
from headstart._utils.callers import warn
from headstart._utils.settings import several
from headstart.errors import InputError, LimitError, Setting
from headstart.predict.families import registry  # noqa: F401  # which lets a file name a family
from headstart.predict.families.base import Family
from headstart.predict.forecasting.future import FutureTable
from headstart.predict.forecasting.model import Forecaster
from headstart.predict.forecasting.revision import Revision
from headstart.predict.forecasting.seasonality import Season
from headstart.predict.hierarchical.experts import choose_pool, flexible_experts
from headstart.predict.hierarchical.model import HierarchicalModel
from headstart.predict.hierarchical.reduction.columns import WideColumns
from headstart.predict.hierarchical.reduction.model import ReducedModel
from headstart.predict.ledger import Digest, Entries, Ledger
from headstart.predict.model import Marginals, Model, Piecewise
from headstart.predict.monitoring.records import TableScore, without_names
from headstart.predict.preprocessing.encoder import MAX_UNREDUCED, Encoder
from headstart.predict.preprocessing.labels import (
    LabelIndex,
    enrol_tasks,
    find_tasks,
    with_sorted_tasks,
)
from headstart.predict.preprocessing.rows import (
    Rows,
    read_censored,
    read_factors,
    read_weights,
    refuse_rows,
)
from headstart.predict.preprocessing.targets import ClassLabels, read_targets
from headstart.storage.records import from_plain, store_by_tag
from headstart.tables import binding
from headstart.tables.binding import Named, Roles
from headstart.tables.columns import Column, as_labels
from headstart.tables.diagnostics import rounded_ids
from headstart.tables.fingerprints import Fingerprint
from headstart.tables.frames import Frame, SparseColumns, read_frame, with_index
from headstart.tables.inference import MOST_LABELS
from headstart.tables.keys import TaskKey
from headstart.tables.names import listed
from headstart.tables.schema import Schema
from headstart.tables.time_column import TimeColumn

MAX_SHARES = 2**27  # numbers in one explanation: 1 GB
BASE, TASK = "base", "task"  # the shares of an explanation that belong to no column
_MOST_TABLES = 260  # in the history: five years of weeks

store_by_tag(Model, {kind.tag: kind for kind in (HierarchicalModel, ReducedModel, Forecaster)})


class Settings(NamedTuple):
    """The settings that a first table fixes, as the estimators document them."""

    task: Named
    time: Named
    season: Season
    exposure: str | int | None
    groups: Named
    categorical: Named
    outside: Named
    experts: str | Sequence[str]
    family: Family | None
    seed: int
    holidays: Any = None
    absent: str | None = None
    past: Named = None


@dataclass(frozen=True)
class Pipeline:
    """All that an estimator has learned.

    It never changes. A call that learns builds another and swaps it in as its last act, so a
    failed call leaves the estimator as it was, and a reader needs no lock.

    Attributes
    ----------
    classes
        None for a numeric target.
    history
        How each of the latest tables was predicted before it was learned.
    ledger
        The rows that were learned, as hashes. None with a time, where the model keeps the rows.
    fingerprints
        The files that an earlier format had learned, whose rows the ledger may lack.
    """

    schema: Schema
    tasks: LabelIndex
    model: Model
    classes: ClassLabels | None = None
    history: tuple[TableScore, ...] = ()
    ledger: Ledger | None = None
    fingerprints: tuple[Fingerprint, ...] = ()

    @classmethod
    def start(
        cls, frame: Frame, y: Any, target: Column, classes: ClassLabels | None, settings: Settings
    ) -> Self:
        """Give a first table's columns their roles, and choose the kind of model."""
        season = settings.season
        if settings.time is None and season is not None and not np.array_equal(season, "auto"):
            raise InputError(
                Setting("season", season), " needs a column named as ", Setting("time")
            )
        for name in ("holidays", "absent", "past") if settings.time is None else ():
            if getattr(settings, name) is not None:
                raise InputError(Setting(name), " needs a column named as ", Setting("time"))
        schema = binding.infer_schema(
            frame,
            task=settings.task,
            time=settings.time,
            exposure=settings.exposure,
            groups=settings.groups,
            categorical=settings.categorical,
            numeric=settings.outside,
        )
        labelled, outside, past = (
            [schema.name_of(x) for x in ([] if named is None else several(named))]
            for named in (settings.categorical, settings.outside, settings.past)
        )
        groups = [*schema.groups, *(x for x in schema.task_names if x in schema.feature_names)]
        for role, own, taken in ("outside", outside, past), ("past", past, []):
            taken = [*taken, *groups, schema.exposure]  # type: ignore[list-item]
            if wrong := [x for x in own if x not in schema.specs or x in taken]:
                problem = f"column {wrong[0]!r} already has another role: take it out of "
                raise InputError(problem, Setting(role), column=wrong[0])
        if outside and classes and len(classes.values) > 2:
            raise InputError(
                Setting("outside"),
                " is for numbers and for two classes, where it gives the chance of the second",
            )
        targets = classes.encode(target) if classes else read_targets(target)
        asked = {*labelled, *groups, *outside, *past}
        schema = binding.without_giveaways(schema, frame, y, target, targets, asked)
        names, columns = schema.feature_names, binding.bind(schema, frame, "").features
        categorical = schema.named("category")
        pool, has_exposure = choose_pool(settings.experts), schema.exposure is not None

        def hierarchical(encoder: Encoder) -> HierarchicalModel:
            return HierarchicalModel.start(
                encoder, pool, settings.family, settings.seed, has_exposure=has_exposure
            )

        def encoder_of(names: list[str], columns: Sequence[Column]) -> Encoder:
            return Encoder.start(names, columns, categorical, groups, outside)

        model: Model
        if schema.time is not None:
            model = Forecaster.start(
                encoder_of(names, columns),
                settings.family,
                settings.seed,
                time=schema.time,
                season=settings.season,
                has_exposure=has_exposure,
                trees=bool(flexible_experts(pool)),
                holidays=settings.holidays,
                absent=settings.absent,
                past=[name for name in past if name in names],
            )
        elif wide := WideColumns.find(names, columns, {*categorical, *groups, *outside}):
            narrow = encoder_of(wide.others(names), wide.others(columns))
            model = ReducedModel(wide, hierarchical(narrow))
        else:
            model = hierarchical(encoder_of(names, columns))
        ledger = None if schema.time else Ledger.start(model.encoder)
        return cls(schema, LabelIndex.of(), model, classes, ledger=ledger)

    @classmethod
    def from_plain(cls, plain: dict[str, Any]) -> Self:
        """Rebuild the pipeline that a file holds."""
        pipeline = from_plain(cls, plain)
        return pipeline.restored()

    @property
    def forecaster(self) -> tuple[Forecaster, TimeColumn]:
        """The model and its time column, for what only a model with a time can do."""
        if not isinstance(self.model, Forecaster) or self.schema.time is None:
            raise InputError("this model has no time column: name one as time=, and fit again")
        return self.model, self.schema.time

    @property
    def column_names(self) -> list[str]:
        """The names of the features, and then the exposure's."""
        return [*self.schema.feature_names, self.schema.exposure or ""]

    @property
    def optional(self) -> list[str]:
        """The features that a table to predict may lack."""
        unread = self.model.unread if isinstance(self.model, Forecaster) else []
        return [self.schema.feature_names[j] for j in unread]

    @property
    def share_names(self) -> list[str]:
        """The keys of an explanation. The time's share is part of the base."""
        names = (self._explained[j] for j in self._shares_order)
        own = [f"{name} (column)" if name in (BASE, TASK) else name for name in names]
        return [BASE, *own] if self.schema.task is None else [BASE, TASK, *own]

    @cached_property
    def _explained(self) -> list[str]:
        time = self.schema.time
        return [name for name in self.schema.feature_names if not time or name != time.name]

    @property
    def _shares_order(self) -> list[int]:
        return self.in_table_order(self._explained)

    def frame(self, X: Any) -> Frame:
        """Read any table as one whose columns' kinds are known."""
        if isinstance(X, Frame):
            return X
        frame = read_frame(with_index(X, self.schema.names), kinds_known=True)
        binding.warn_of_names(self.schema, frame, self._owner)
        return frame

    def file_schema(self) -> Schema:
        """Return the schema with all else that a file's reader has to know."""
        texts = [source for source in self.model.encoder.sources if source.is_text]
        return replace(
            self.schema,
            classes=tuple(self.classes.values) if self.classes else (),
            known_tasks=(*self.tasks.present,),
            known_labels={source.name: source.levels.present[:MOST_LABELS] for source in texts},
        )

    def roles(self, frame: Frame) -> Roles:
        return binding.bind(self.schema, frame, self._owner)

    def task_id(self, label: str) -> Any:
        """Return a task as users are shown it: its id as text, or a tuple of several ids."""
        key = self.schema.task
        return label if key is None or len(key.names) == 1 else (*(x[0] for x in key.ids([label])),)

    def task_labels(self, tasks: Any) -> list[str | None]:
        """Return the labels of one task or several, as users name them."""
        key = self.schema.task or TaskKey(("",))
        is_one = isinstance(tasks, tuple) and len(tasks) == len(key.names) > 1
        is_one = is_one and not any(isinstance(each, tuple | list) for each in tasks)
        # An earlier release may have stored a label that is now read as another.
        return [
            task if type(task) is str and self.tasks.find([task])[0] >= 0 else key.label(task)
            for task in ([tasks] if is_one else several(tasks))
        ]

    def in_table_order(self, features: Sequence[str]) -> list[int]:
        """Return the order in which to show features, such as "colour=red": that of X's columns."""
        places = {name: j for j, name in enumerate(self.schema.names)}

        def place(feature: str) -> tuple[bool, int]:
            if feature not in places:
                feature = re.sub(r"^asinh\((.*) / \S+\)$", r"\1", feature)
            if feature in places or feature == features[0] == "intercept":
                return False, places.get(feature, -1)
            ends = (match.start() for match in re.finditer("=| is missing$", feature))
            own = (places[feature[:end]] for end in ends if feature[:end] in places)
            return True, next(own, len(places))

        return sorted(range(len(features)), key=lambda j: place(features[j]))

    def targets(self, column: Column) -> Floats:
        return self.classes.encode(column) if self.classes else read_targets(column)

    def rows(self, frame: Frame) -> Rows:
        """Return rows to predict, whose tasks and levels may be unknown."""
        roles = self.roles(self._completed(frame, self.optional)[0])
        return self._encoded(self.model, roles, find_tasks(self.tasks, roles.task, len(frame)))

    def meeting(self, frame: Frame) -> Self:
        """Return the pipeline that tells a table's new levels apart, and knows no more of them."""
        return replace(self, model=self.model.meet(self.roles(frame).features))

    def output_of(self, label: Any) -> int:
        """Return which of the model's outputs stands for a class."""
        if self.classes and len(self.classes.values) > 2:
            return self.classes.position(label)
        if label is not None:
            raise InputError("label= is for a classifier with three classes or more")
        return 0

    def read(
        self,
        frame: Frame,
        targets: Floats,
        sample_weight: Any,
        *,
        strict: bool = True,
        unwanted: Bools | None = None,
    ) -> "Batch":
        """Return rows to learn. The labels that only `unwanted` rows have are not taken in."""
        schema, earned = binding.updated(self.schema, frame, targets)
        roles = binding.bind(schema, frame, self._owner)
        if schema.time is not None and roles.time is not None:
            schema = replace(schema, time=schema.time.meet(roles.time, strict=strict))
        model = self.model.with_columns(earned, True, 1) if earned else self.model
        is_whole = unwanted is None or isinstance(frame.columns, SparseColumns)
        model = model.meet(roles.features if is_whole else [x[~unwanted] for x in roles.features])  # type: ignore[operator]
        tasks, rows, counted = self._enrolled(model, roles, targets, sample_weight, frame.censored)
        if not frame.is_checked and roles.task is not None and tasks.size > self.tasks.size:
            new = filter(None, tasks.labels[self.tasks.size : tasks.size])
            ids = roles.task if roles.task.dtype.kind == "f" else new
            if note := rounded_ids(schema.task_name, ids, are_tasks=True):
                warn(note)
        ledger, entries = self.ledger, None
        if schema.time is None:
            ledger = ledger or Ledger.start(model.encoder)
            entries = ledger.entries_of(rows, model.encoder, tasks.labels)
        known = Pipeline(
            schema, tasks, model, self.classes, self.history, ledger, self.fingerprints
        )
        return Batch(known, frame, rows, counted, entries)

    def reread(self, batch: "Batch", unwanted: Bools) -> "Batch":
        """Return the batch in which some rows count for nothing, and leave no label behind."""
        weight, frame = batch.rows.weight * ~unwanted, replace(batch.frame, is_checked=True)
        return self.read(frame, batch.rows.target, weight, strict=False, unwanted=unwanted)

    def recorded(self, score: TableScore) -> Self:
        """Return the pipeline with one more table in its history."""
        return replace(self, history=(*self.history, score)[-_MOST_TABLES:])

    def forget(self, labels: list[str], n_threads: int) -> Self:
        """Return the pipeline that holds nothing of these tasks, not even in a file's name."""
        tasks = np.unique(self.tasks.find(labels))
        if len(tasks := tasks[tasks >= 0]) == len(self.tasks.present) and not self.model.fixed:
            raise InputError(
                "these are all of the model's tasks: delete the model, or start it again"
            )
        index = self.tasks.without(gone := set(tasks.tolist()))
        history = tuple(score for score in self.history if score.task not in gone)
        return replace(
            self,
            schema=self.schema.without(set(labels)),
            tasks=index,
            model=self.model.forget(tasks, n_threads),
            history=without_names(history, labels, index.present[:100]),
            ledger=self.ledger and self.ledger.without(labels),
            fingerprints=(),
        )

    def with_columns(self, names: list[str], categorical: bool, n_threads: int) -> Self:
        """Return the pipeline with more features, which count as missing in all earlier rows."""
        schema = self.schema
        if self.model.fixed:
            raise InputError(
                Setting("add_columns"), " needs a refit, and this shared part is fixed"
            )
        if known := [name for name in names if name in schema.required]:
            raise InputError(f"the model already has {listed(known)}")
        if len(self.model.encoder.sources) + len(names) > MAX_UNREDUCED:
            raise LimitError(f"columns can be added only up to the limit of {MAX_UNREDUCED}")
        model = self.model.with_columns(names, categorical, n_threads)
        return replace(self, schema=schema.with_columns(names, categorical), model=model)

    def packed(self) -> Self:
        """Return the pipeline with nothing in it that is no longer current, to be stored."""
        return replace(self, tasks=self.tasks.packed(), model=self.model.packed())

    def restored(self) -> Self:
        """Return a pipeline that was just loaded, with what an earlier format's file lacked."""
        model, ledger = self.model.restored(), self.ledger
        if ledger is None and self.schema.time is None:
            ledger = Ledger.start(model.encoder)
            if isinstance(model, HierarchicalModel) and (sample := model.tasks.sample):
                ledger = ledger.extended(
                    ledger.entries_of(sample.rows, model.encoder, self.tasks.labels)
                )
        return replace(self, model=model, ledger=ledger)

    def explain(self, rows: Rows, label: Any, n_threads: int) -> dict[str, Floats]:
        """Return the shares of each row's prediction, under `share_names`."""
        names, order = self.share_names, self._shares_order
        if rows.size * len(names) > MAX_SHARES:
            raise LimitError(
                f"{len(names):,} shares of {rows.size:,} rows are past the limit of {MAX_SHARES:,} "
                "numbers: explain fewer rows at a time"
            )
        classes = self._classes_to_explain(rows, label, n_threads)
        base, task, columns = self.model.explain(rows, classes, n_threads)
        first = [base + task] if self.schema.task is None else [base, task]
        return dict(zip(names, [*first, *(columns[j] for j in order)], strict=True))

    def future(self, frame: Frame) -> tuple[FutureTable, Column]:
        """Read a table of future values, which may lack columns. Also return each row's task."""
        frame, absent = self._completed(frame, list(self.schema.specs))
        has = np.array([name not in absent for name in self.column_names])
        table, task = FutureTable(self.rows(frame), has), self.roles(frame).task
        if task is None:
            return table, np.full(len(frame), self.tasks.labels[0], object)
        positions, labels = as_labels(task)
        return table, np.array(labels, object)[positions]

    @property
    def _owner(self) -> str:
        return "LifelongClassifier" if self.classes else "LifelongRegressor"

    def _completed(self, frame: Frame, names: list[str]) -> tuple[Frame, list[str]]:
        """Return the frame with empty columns for those that it lacks, and their names."""
        if not (names and self.schema.is_named and frame.names is not None):
            return frame, []
        absent, exposure = [name for name in names if name not in frame.names], self.schema.exposure
        fills = [np.full(len(frame), 1.0 if name == exposure else np.nan) for name in absent]
        return replace(
            frame, names=[*frame.names, *absent], columns=[*frame.columns, *fills]
        ), absent

    def _encoded(self, model: Model, roles: Roles, tasks: Ints) -> Rows:
        rows = model.encode(roles.features, tasks)
        if roles.time is not None:
            rows = rows._replace(time=roles.time)
        if roles.exposure is not None:
            name = f"the exposure {self.column_names[-1]!r}"
            rows = rows._replace(exposure=read_factors(roles.exposure, name, "exposure"))
        return rows

    def _enrolled(
        self, model: Model, roles: Roles, targets: Floats, sample_weight: Any, censored: Any
    ) -> tuple[LabelIndex, Rows, Bools | slice]:
        """Return the index with the new tasks, the rows, and those with weight and exposure."""
        n_rows, name = len(targets), self.schema.task_name
        index, ids = enrol_tasks(self.tasks, roles.task, n_rows, name)
        rows = self._encoded(model, roles, ids)._replace(target=targets)
        if censored is not None and not np.isnan(unmet := read_censored(censored, n_rows)).all():
            if roles.time is None:
                raise InputError(Setting("censored"), " needs a column named as ", Setting("time"))
            rows = rows._replace(unmet=unmet)
        counted: Bools | slice = slice(None)
        if sample_weight is not None:
            rows = rows._replace(weight=read_weights(sample_weight, n_rows))
        if sample_weight is not None or roles.exposure is not None:
            impossible = (rows.exposure == 0) & (targets != 0) & (rows.weight > 0)
            reason = "its exposure is 0, so it can only be 0"
            refuse_rows(impossible, targets, "the target y", reason)
            counts = (rows.weight > 0) & (rows.exposure > 0)
            if not counts.any() and not self.model.n_rows:
                raise InputError(
                    "every row's weight or exposure is zero, so there is nothing to learn"
                )
            if not counts.all():  # a task whose rows all count for nothing is not enrolled
                column = None if roles.task is None else roles.task[counts]
                index = (
                    enrol_tasks(self.tasks, column, int(counts.sum()), name)[0]
                    if counts.any()
                    else self.tasks
                )
                rows = rows._replace(task=np.maximum(find_tasks(index, roles.task, n_rows), -1))
                counted = counts
        model.check(rows)
        if roles.time is not None:  # the order of the rows then changes nothing
            index, rows = with_sorted_tasks(self.tasks, index, rows)
        return index, rows, counted

    def _classes_to_explain(self, rows: Rows, label: Any, n_threads: int) -> Ints | None:
        if self.classes is None:
            if label is not None:
                raise InputError("label= is for a classifier")
            return None
        if label is not None:
            return np.full(rows.size, self.classes.position(label))
        if len(self.classes.values) == 2:
            return np.ones(rows.size, np.int64)
        return np.asarray(self.model.predict(rows, n_threads).mean.argmax(axis=1))


class Batch(NamedTuple):
    """Rows to learn, with the pipeline that knows their tasks and levels and has not learned them.

    The `counted` rows are those that are to be learned. Any other's task is -1 if it is unknown.
    Without a time, `entries` has all the rows as the ledger would.
    """

    pipeline: Pipeline
    frame: Frame
    rows: Rows
    counted: Bools | slice
    entries: Entries | None

    def only(self, is_kept: Bools) -> Self:
        if is_kept.all():
            return self
        return self._replace(
            counted=is_kept if isinstance(self.counted, slice) else is_kept & self.counted
        )

    def digest(self, n_known: int) -> Digest:
        """Return what identifies all the rows. The first `n_known` tasks are not new."""
        encoder, labels = self.pipeline.model.encoder, self.pipeline.tasks.labels
        ledger = self.pipeline.ledger or Ledger.start(encoder)
        return ledger.digest(self.rows, encoder, labels, self.newcomers(n_known))

    def newcomers(self, n_known: int) -> Column:
        """Return the label of each row whose task is new, if any task was ever forgotten."""
        tasks, labels = self.pipeline.tasks, np.full(self.rows.size, None)
        if tasks.n_dropped:
            is_new = self.rows.task >= n_known
            labels[is_new] = np.array(tasks.labels[n_known : tasks.size], object)[
                self.rows.task[is_new] - n_known
            ]
        return labels

    def learned(
        self, n_threads: int, predicts: bool, revision: Revision | None = None
    ) -> tuple[Pipeline, Marginals | None]:
        """Return the pipeline after these rows and, if it `predicts`, what it expected of them."""
        known, rows = self.pipeline, self.rows.take(self.counted)
        model, ledger, expected = known.model, None, None
        if revision is not None:
            corrections = revision.corrections(self.rows)
            model, expected = known.forecaster[0].learn(
                rows, n_threads, predicts=predicts, corrections=corrections
            )
        elif rows.size:
            model, expected = model.learn(rows, n_threads, predicts=predicts)
        if known.ledger and self.entries is not None:
            ledger = known.ledger.extended(self.entries[self.counted])
        if predicts and not isinstance(self.counted, slice):
            parts = [(self.counted, expected)] if expected and rows.size else []
            expected = Piecewise((self.rows.size, *model.family.value_shape), parts)
        fields = known.schema, known.tasks, model, known.classes, known.history
        return Pipeline(*fields, ledger, known.fingerprints), expected

"""Learn a numeric target from the partitions of a table, wherever each one is read.

Linear summaries add up, so a partition is reduced where it lies, the summaries of a task that spans
partitions are merged, and each sweep of a prior's fit is a sum over shards of tasks.
"""

import zlib
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import reduce
from operator import add
from typing import Any, Protocol

import numpy as np
from scipy.special import softmax
from sklearn.utils import check_random_state

from headstart._utils.arrays import Floats, Ints
from headstart._utils.buffers import PersistentTable, group_rows
from headstart._utils.threads import one_blas_thread
from headstart.basis.evidence import Evidence, weigh_evidence
from headstart.basis.prior import Prior
from headstart.basis.quadratics import Quadratics
from headstart.predict.families.gaussian import Gaussian
from headstart.predict.hierarchical.contexts import N_CONTEXTS, NEW
from headstart.predict.hierarchical.experts import Fitter, choose_pool, fit_experts
from headstart.predict.hierarchical.model import HierarchicalModel
from headstart.predict.hierarchical.output import ExpertGroup
from headstart.predict.hierarchical.reduction.columns import MOST_NARROW
from headstart.predict.hierarchical.schedule import Schedule
from headstart.predict.hierarchical.screening import screen_moments
from headstart.predict.hierarchical.state import TaskStates
from headstart.predict.hierarchical.statistics import Moments, TaskStatistics
from headstart.predict.pipeline import Pipeline
from headstart.predict.preprocessing.encoder import MAX_COLUMN_LEVEL_FEATURES, Encoder
from headstart.predict.preprocessing.labels import LabelIndex, enrol_tasks
from headstart.predict.preprocessing.scaler import Scaling
from headstart.predict.preprocessing.targets import read_targets
from headstart.predict.regressor import LifelongRegressor
from headstart.tables.binding import bind, infer_schema
from headstart.tables.columns import Column, as_labels
from headstart.tables.frames import Frame
from headstart.tables.names import name_order
from headstart.tables.schema import Schema

Batches = Iterable[tuple[dict[str, Column], Column]]

_MOST_SHARDS = 16  # each sweep sends a prior to every shard and back
_SWEEPS = 20  # more than a refit's, since no earlier fit gives a start


class Executor(Protocol):
    """What runs the work. An argument may be a handle, or a list of them, from `submit`."""

    def submit(self, function: Callable[..., Any], /, *arguments: Any) -> Any: ...

    def gather(self, handles: list[Any], /) -> list[Any]: ...


@dataclass
class Census:
    """The levels and the gaps in some rows, which decide the features before any is learned."""

    levels: dict[str, Counter[str]] = field(default_factory=dict)
    gaps: set[str] = field(default_factory=set)

    def count(self, features: dict[str, Column]) -> None:
        for name, column in features.items():
            if column.dtype == object:
                codes, labels = as_labels(column)
                counts = zip((x or "" for x in labels), np.bincount(codes).tolist(), strict=True)
                self._add(name, Counter(dict(counts)))
            elif np.isnan(column).any():
                self.gaps.add(name)

    @classmethod
    def of(cls, parts: Iterable["Census"]) -> "Census":
        whole = cls()
        for part in parts:
            whole.gaps |= part.gaps
            for name, counts in part.levels.items():
                whole._add(name, counts)
        return whole

    def adds_up(self, names: list[str]) -> bool:
        """Say whether these columns are features as they stand, so that summaries can be added.

        Wide tables and categories with many levels need something fitted first.
        """
        return len(names) <= MOST_NARROW and not self.encoder(names).pooled

    def encoder(self, names: list[str]) -> Encoder:
        columns = [
            np.array(list(self.levels[name]), object) if name in self.levels else np.zeros(1)
            for name in names
        ]
        encoder = Encoder.start(names, columns, set(self.levels)).meet(columns)
        seen = {
            j: np.array([self.levels[names[j]][x] for x in encoder.sources[j].levels.present])
            for j in encoder.level_features
        }
        return encoder.admit(np.array([names[j] in self.gaps for j in encoder.numeric], bool), seen)

    def _add(self, name: str, counts: Counter[str]) -> None:
        total = self.levels.get(name, Counter()) + counts
        # One level past the limit is enough to show that the column has too many.
        self.levels[name] = Counter(dict(total.most_common(MAX_COLUMN_LEVEL_FEATURES + 1)))


@dataclass(frozen=True)
class _Part:
    """Some tasks' labels and summaries."""

    labels: list[str]
    summaries: TaskStatistics

    @property
    def tasks(self) -> Ints:
        return np.arange(len(self.labels))


def fit_in_batch(
    model: LifelongRegressor,
    shown: Schema,
    census: Census,
    partitions: Sequence[Callable[[], Batches]],
    engine: Executor,
) -> None:
    """Fit a `model` of linear experts to partitions that have `shown` this schema."""
    names = sorted(shown.required, key=name_order)
    schema = infer_schema(Frame(names, [np.zeros(1)] * len(names), True, shown), task=model.task)
    encoder = census.encoder(schema.feature_names)
    seed = int(check_random_state(model.random_state).randint(2**31 - 1))
    empty = HierarchicalModel.start(encoder, choose_pool(model.experts), Gaussian(), seed)
    first = empty.shared.variants[0]
    output = first.outputs[0]
    gaps, n_shards = output.linear.scaling.gaps, min(len(partitions), _MOST_SHARDS)

    parts = [engine.submit(_reduce, read, schema, encoder, gaps) for read in partitions]
    shards = [
        engine.submit(_merge, [engine.submit(_share, p, k, n_shards, gaps) for p in parts], gaps)
        for k in range(n_shards)
    ]
    moments = engine.gather([engine.submit(_moments, shard, gaps) for shard in shards])
    seen = screen_moments(Moments(*map(np.concatenate, zip(*moments, strict=True))), gaps)
    trusts = np.split(seen.trust, np.cumsum([len(each.mean) for each in moments])[:-1])
    quadratics = [
        engine.submit(_quadratics, shard, seen.scaling, trust)
        for shard, trust in zip(shards, trusts, strict=True)
        if trust.any()
    ]

    def weigh(prior: Prior) -> Evidence:
        sums = engine.gather([engine.submit(weigh_evidence, each, prior) for each in quadratics])
        return reduce(add, sums)  # type: ignore[no-any-return]

    whole = _merge(engine.gather(shards), gaps)
    n_tasks, n_rows = len(whole.labels), int(whole.summaries.counts(whole.tasks).sum())
    serving, free = output.linear.serving, seen.varies | (encoder.blocks == 0)
    fitter = Fitter(weigh, n_rows, encoder.blocks, free, output.linear.penalty, True, _SWEEPS)
    with one_blas_thread():
        priors = fit_experts(fitter, serving)
    linear = ExpertGroup(seen.scaling, serving, priors, fitter.penalty)
    output = replace(output, linear=linear)
    first = replace(first, family=first.family.refitted([output.noise]), outputs=[output])
    # No row was scored, so the weights start from Bayes' rule on the experts' evidence.
    weights = softmax([weigh(priors[name]).log_likelihood for name in serving])
    shared = empty.shared.reweighted([first], dict.fromkeys(range(NEW, N_CONTEXTS), weights))
    schedule = Schedule(n_rows, n_tasks).refitted()
    shared = replace(shared, schedule=schedule, batch_rows=n_rows)
    tallies = np.pad(whole.summaries.counts(whole.tasks)[:, None].astype(float), ((0, 0), (0, 3)))
    summaries = replace(empty.tasks.summaries[0][0], linear=whole.summaries)
    states = TaskStates(PersistentTable.of(tallies), [[summaries]], None)
    model.pipeline = Pipeline(
        schema, LabelIndex.of(whole.labels), HierarchicalModel(shared, states)
    )


def _reduce(read: Callable[[], Batches], schema: Schema, encoder: Encoder, gaps: Ints) -> _Part:
    index, summaries = LabelIndex.of(), TaskStatistics.empty(len(gaps))
    for x, y in read():
        roles = bind(schema, Frame(list(x), list(x.values())), "the model")
        index, tasks = enrol_tasks(index, roles.task, len(y), schema.task_name)
        runs, design = group_rows(tasks), encoder.design(encoder.values(roles.features, len(y)))
        design[:, -1] = read_targets(y)
        summaries = summaries.added(
            runs.tasks, design[runs.order], runs.starts, np.ones(len(y)), gaps
        )
    return _Part(index.present, summaries.packed())


def _share(part: _Part, shard: int, n_shards: int, gaps: Ints) -> _Part:
    """Return the tasks that belong to one shard."""
    shards = np.array([zlib.crc32(label.encode()) for label in part.labels]) % n_shards
    tasks = np.flatnonzero(shards == shard)
    summaries = TaskStatistics.merged([(part.summaries, tasks, np.arange(len(tasks)))], gaps)
    return _Part([part.labels[t] for t in tasks], summaries)


def _merge(parts: list[_Part], gaps: Ints) -> _Part:
    index = LabelIndex.of(dict.fromkeys(label for part in parts for label in part.labels))
    pieces = [(part.summaries, part.tasks, index.find(part.labels)) for part in parts]
    return _Part(index.present, TaskStatistics.merged(pieces, gaps))


def _moments(part: _Part, gaps: Ints) -> Moments:
    return part.summaries.moments(part.tasks, gaps)


def _quadratics(part: _Part, scaling: Scaling, trust: Floats) -> Quadratics:
    return part.summaries.quadratics(part.tasks, scaling, trust)

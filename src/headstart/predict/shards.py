"""Tasks in shards: where each belongs, and how its rows pass from one model to another.

Each task draws a *lot* in [0, 1) from its label. The tasks with the smallest lots are a sample that
any process can recognise, whatever rows it holds.
"""

from collections.abc import Sequence
from dataclasses import replace
from hashlib import blake2b
from typing import NamedTuple, Self

import numpy as np

from headstart._utils.arrays import Floats, Ints
from headstart.errors import InputError, Setting
from headstart.predict.families.classes import Classes
from headstart.predict.forecasting.model import Forecaster
from headstart.predict.forecasting.panel import Panel
from headstart.predict.forecasting.tasks import Tasks
from headstart.predict.hierarchical.model import HierarchicalModel
from headstart.predict.model import Model
from headstart.predict.pipeline import Pipeline
from headstart.predict.preprocessing.encoder import Encoder, level_codes
from headstart.predict.preprocessing.labels import LabelIndex, enrol_tasks
from headstart.predict.preprocessing.rows import Rows
from headstart.tables.columns import Column, as_labels

_SAMPLE_ROWS, _FEWEST_TASKS = 150_000, 32  # a little more than one model would refit to
_MOST_TASKS, _MOST_SERIES = 20_000, 4000
_ROWS_A_NOVELTY = 100  # a shard wants a refit once one row in so many has a feature that is new


def lots_of(labels: Sequence[str | None]) -> Floats:
    """Model folders depend on this arithmetic, so it is part of the format."""
    digests = (blake2b((x or "").encode(errors="replace"), digest_size=8).digest() for x in labels)
    return np.asarray((np.frombuffer(b"".join(digests), "<u8") >> np.uint64(11)) / 2**53)


def row_lots(tasks: Column) -> Floats:
    codes, labels = as_labels(tasks)
    return lots_of(labels)[codes]


def shards_of(lots: Floats, n_shards: int) -> Ints:
    """Use the last digits, so that a sample has tasks of every shard."""
    return (lots * 2**53).astype(np.int64) % n_shards


def sample_bound(n_tasks: float, n_rows: float, *, is_timed: bool) -> float:
    """Return the lot under which so many tasks make a bounded sample."""
    share = min(_SAMPLE_ROWS / n_rows, (_MOST_SERIES if is_timed else _MOST_TASKS) / n_tasks)
    return max(share, _FEWEST_TASKS / n_tasks)


def refuse_unshardable(model: Model) -> None:
    if not isinstance(model, Forecaster | HierarchicalModel):
        problem = " cannot reduce hundreds of columns: choose fewer with "
        raise InputError(Setting("shards"), problem, Setting("features"))


def wants_refit(before: Model, after: Model) -> bool:
    """Say whether the rows between two states of a shard have shown its shared part to be wrong."""
    if isinstance(after, HierarchicalModel):
        return _ROWS_A_NOVELTY * after.shared.schedule.novel_rows > after.n_rows
    return bool(before.fixed and after.fixed and after.fixed.misfits != before.fixed.misfits)


class Held(NamedTuple):
    """Rows that a shard holds, with labels in place of its own codes.

    Attributes
    ----------
    tasks, columns
        They stand for the `task` and the `values` of `rows`.
    """

    tasks: Column
    columns: list[Column]
    rows: Rows

    @classmethod
    def of(cls, shard: Pipeline, tasks: Ints | None = None) -> Self:
        """Return the rows of these tasks, by default of all."""
        model, labels = shard.model, np.array(shard.tasks.labels[: shard.tasks.size], object)
        if isinstance(model, Forecaster):
            rows = model.tasks.panel.rows
        else:
            assert isinstance(model, HierarchicalModel)
            assert model.tasks.sample is not None
            rows = model.tasks.sample.rows
        rows = rows if tasks is None else rows.take(np.isin(rows.task, tasks))
        columns = [
            np.array([x or None for x in (*source.levels.labels, None)], object)[level_codes(own)]
            if source.is_text
            else own
            for source, own in zip(model.encoder.sources, rows.values.T, strict=True)
        ]
        return cls(labels[rows.task], columns, rows._replace(values=rows.values[:, :0]))

    @classmethod
    def sample(cls, shard: Pipeline, bound: float) -> Self:
        """Return the tasks with lots under `bound`, and those that the shared part did not fit."""
        model = shard.model
        tasks = np.flatnonzero(lots_of(shard.tasks.labels[: shard.tasks.size]) < bound)
        if isinstance(model, Forecaster) and model.fixed:
            tasks = np.append(tasks, np.array(model.fixed.misfits, np.int64))
            panel = model.tasks.panel
            # In another ledger, a retired task would have zeros up to the last step.
            if panel.steps and len(active := np.setdiff1d(tasks, panel.retired)):
                tasks = active
        return cls.of(shard, tasks)

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        tasks, columns, rows = zip(*parts, strict=True)
        if any(each.unmet is not None for each in rows):
            blanks = (x._replace(unmet=np.full(x.size, np.nan)) for x in rows)
            rows = (*(b if x.unmet is None else x for x, b in zip(rows, blanks, strict=True)),)
        joined = [np.concatenate(each) for each in zip(*columns, strict=True)]
        return cls(np.concatenate(tasks), joined, Rows.joined(rows))

    def read_by(self, model: Model, index: LabelIndex) -> tuple[Model, LabelIndex, Rows]:
        """Return a model and an index that know these rows' labels, and the rows in their codes."""
        model, size = model.meet(self.columns), self.rows.size
        index, tasks = enrol_tasks(index, self.tasks, size, "")
        values = model.encoder.values(self.columns, size)
        return model, index, self.rows._replace(values=values, task=tasks)


def taught(pipeline: Pipeline, held: Held, n_threads: int = 1) -> Pipeline:
    """Return a pipeline that had no rows, after it has learned these."""
    if not held.rows.size:
        return pipeline
    model, index, rows = held.read_by(pipeline.model, pipeline.tasks)
    return replace(pipeline, tasks=index, model=model.learn(rows, n_threads)[0])


def unfitted(shared: Pipeline) -> Pipeline:
    """Return the ordinary model, with no rows yet, that a shared part was taken from."""
    model, old = shared.model, shared.model.encoder
    nothing = np.zeros(0, np.int64)
    sources = [
        replace(x, levels=LabelIndex.of(), sightings=nothing, is_pooled=x.is_group)
        for x in old.sources
    ]
    encoder = Encoder(sources, old.numeric, old.indicators[:0])
    if isinstance(model, Forecaster):
        settings = replace(model.settings, absent=model.settings.absent or "unknown")
        tasks = Tasks(Panel.empty(len(sources)), [])
        return replace(shared, model=Forecaster(settings, encoder, None, tasks))
    assert isinstance(model, HierarchicalModel)
    own, first = model.shared, model.shared.variants[0].family
    family = Classes.start(len(first.counts)) if isinstance(first, Classes) else type(first)()
    start = HierarchicalModel.start(
        encoder,
        own.experts,
        None if own.is_auto else family,
        own.seed,
        has_exposure=own.has_exposure,
    )
    return replace(shared, model=start)


def rebased(shard: Pipeline, shared: Model) -> Pipeline:
    """Return the shard that has learned all its rows again, under another shared part."""
    old, held = shard.model, Held.of(shard)
    if not isinstance(old, Forecaster) or not held.rows.size:
        return taught(replace(shard, model=shared), held)
    model, _, rows = held.read_by(shared, shard.tasks)
    assert isinstance(model, Forecaster)
    assert model.fixed is not None
    assert old.fixed is not None
    panel = replace(old.tasks.panel, values=rows.values)
    if panel.steps and (steps := model.tasks.panel.steps):
        panel = replace(panel, steps=replace(panel.steps, unknown=steps.unknown))
    model = replace(
        old,
        encoder=model.encoder.grow(rows.values),
        shared=model.fleet,
        fixed=replace(model.fixed, misfits=old.fixed.misfits),
    )
    return replace(shard, model=model.holding(panel))


def in_step(shard: Pipeline, shared: Pipeline, last_step: Sequence[float] | None) -> Pipeline:
    """Return the shard whose time has gone as far as any other's. In a ledger, that makes zeros."""
    model, time = shard.model, shard.schema.time
    if not isinstance(model, Forecaster) or time is None or shared.schema.time is None:
        return shard
    panel = model.tasks.panel
    if panel.steps and panel.n_tasks and last_step and last_step[0] > panel.steps.stamps[-1, 0]:
        model = model.holding(replace(panel, steps=panel.steps.through(np.array([last_step]))))
    schema = replace(shard.schema, time=replace(time, span=shared.schema.time.span))
    return replace(shard, schema=schema, model=model)

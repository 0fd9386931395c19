"""A model's shared part, as a model that has no task and goes on learning them.

For a shard, that is all. For someone else's hands, whatever tells of one task goes too: the levels
of id columns, the levels that one task alone has, and the exact values of order statistics.
"""

from collections.abc import Callable
from dataclasses import fields, is_dataclass, replace
from typing import Any, TypeVar

import numpy as np

from headstart._utils.arrays import Bools, Floats, Ints
from headstart._utils.buffers import PersistentTable
from headstart.errors import InputError
from headstart.predict.forecasting.design import Design
from headstart.predict.forecasting.experts.state_space import CrossedEffects, StateSpace
from headstart.predict.forecasting.model import Forecaster
from headstart.predict.forecasting.scales import LogScale, PlainScale
from headstart.predict.hierarchical import reindex
from headstart.predict.hierarchical.features import Curve, FeatureMap
from headstart.predict.hierarchical.model import HierarchicalModel
from headstart.predict.hierarchical.random_effects import GroupEffects
from headstart.predict.hierarchical.reduction.model import ReducedModel
from headstart.predict.hierarchical.schedule import Schedule
from headstart.predict.hierarchical.state import Shared, TaskStates
from headstart.predict.ledger import Ledger
from headstart.predict.model import Fixed, Model
from headstart.predict.pipeline import Pipeline
from headstart.predict.preprocessing.encoder import level_codes
from headstart.predict.preprocessing.labels import LabelIndex
from headstart.predict.preprocessing.rows import Rows
from headstart.predict.preprocessing.scaler import Scaling
from headstart.predict.preprocessing.transforms import Compression

Record = TypeVar("Record")

_EVERY_ROW = 2**40  # the ceiling of a shard's row sample
_FINE, _COARSE = 1 / 256, 1 / 4  # of a value: how far a unit may move, and how far an extreme
_OFF_GRID = 0.4987  # so that no round number is ever stored


def shared_part(pipeline: Pipeline, *, is_shard: bool = False) -> Pipeline:
    """Return the pipeline with no task, whose shared part is fixed."""
    schema, model = pipeline.schema.without(), pipeline.model
    if not is_shard and not model.fixed and len(pipeline.tasks.present) < 2:
        raise InputError("all that this model knows is of one task, so it has nothing to share")
    private = {} if is_shard else _private_levels(pipeline)
    levels = [source.levels.size for source in model.encoder.sources]
    fixed = Fixed(model.fixed.n_rows if model.fixed else model.n_rows, levels, is_shard)
    must_blur = not is_shard and (model.fixed is None or model.fixed.is_shard)
    model = _without_tasks(model, fixed, private).packed()
    schema = schema.with_specs(  # to learn one once it repeats would take a refit
        [replace(spec, kind="ignored") for spec in schema.columns if spec.kind == "distinct"]
    )
    ledger = pipeline.ledger and replace(
        Ledger.start(model.encoder), columns=pipeline.ledger.columns
    )
    return Pipeline(
        replace(schema, time=schema.time and replace(schema.time, span=None)),
        LabelIndex.of(),
        _mapped(model, _blurred) if must_blur else model,
        pipeline.classes,
        ledger=ledger,
    )


def _without_tasks(model: Model, fixed: Fixed, private: dict[int, Ints]) -> Model:
    if isinstance(model, ReducedModel):
        wide, inner = model.wide, _without_tasks(model.inner, fixed, private)
        assert isinstance(inner, HierarchicalModel)
        empty = wide.sample.without(np.unique(wide.sample.narrow.rows.task))
        directions = replace(wide.directions, shifts=wide.directions.shifts[:0])
        return ReducedModel(replace(wide, directions=directions, sample=empty), inner)
    if isinstance(model, Forecaster):
        return _empty_fleet(model, fixed, private)
    assert isinstance(model, HierarchicalModel)
    old = model.shared.schedule
    shared = replace(
        # New tasks reuse the ids of those that the forests were cross-fitted for.
        _mapped(model.shared, lambda x: replace(x, n_folded=0) if type(x) is FeatureMap else x),
        schedule=Schedule(fitted_rows=old.fitted_rows, fitted_tasks=old.fitted_tasks),
        fixed=fixed,
        batch_rows=0,
        forgotten_rows=0,
        slips=0,
    )
    tasks = TaskStates.start(shared)
    assert tasks.sample is not None
    sample = replace(tasks.sample, thin_at=_EVERY_ROW, ceiling=_EVERY_ROW)
    tasks = replace(tasks, sample=sample if fixed.is_shard else None)
    return HierarchicalModel(*reindex.without_levels(shared, tasks, private))


def _empty_fleet(model: Forecaster, fixed: Fixed, private: dict[int, Ints]) -> Forecaster:
    design = model.fleet.design

    def cleared(tables: list[Floats], sources: Ints) -> list[Floats]:
        """Give the private levels the last row, which serves unknown ones."""
        found = []
        for table, source in zip(tables, sources.tolist(), strict=True):
            is_gone = np.isin(np.arange(len(table) - 1), private.get(source, []))
            places = np.where(is_gone, -1, np.arange(len(is_gone)))
            found.append(table[np.append(places[: _length(~is_gone)], -1)])
        return found

    def without_levels(expert: Any) -> Any:
        if not isinstance(expert, StateSpace):
            return expert
        units, (whole, *own) = expert.units, expert.population.effects
        means, variances = expert.crossed.means, expert.crossed.variances
        return replace(
            expert,
            units=units and replace(units, effects=cleared(units.effects, design.categories)),
            population=replace(
                expert.population, effects=[whole, *cleared(own, design.categories)]
            ),
            crossed=CrossedEffects(*(cleared(x, design.crossed) for x in (means, variances))),
        )

    return Forecaster(
        model.settings,
        model.encoder.without_levels(private),
        _mapped(model.fleet, without_levels),
        model.tasks.emptied(),
        fixed=replace(fixed, moving=np.flatnonzero(model.future_columns()).tolist()),
    )


def _private_levels(pipeline: Pipeline) -> dict[int, Ints]:
    """Return, by column, the codes that are ids, or that nothing shows two tasks to have had."""
    model = pipeline.model.inner if isinstance(pipeline.model, ReducedModel) else pipeline.model
    encoder, private, rows = model.encoder, {}, None
    if isinstance(model, Forecaster):
        rows = model.tasks.panel.rows
    elif isinstance(model, HierarchicalModel) and model.tasks.sample:
        rows = model.tasks.sample.rows
    for j in encoder.level_features:
        source = encoder.sources[j]
        is_common = np.zeros(source.levels.size, bool)
        if source.name not in pipeline.schema.task_names:
            is_common[_common_codes(rows, j) if rows else []] = True
            if isinstance(model, HierarchicalModel):
                is_common |= _common_in_summaries(model, j)
            if model.fixed and not model.fixed.is_shard:
                is_common[: model.fixed.n_levels[j]] = True
        private[j] = np.flatnonzero(~is_common)
    return private


def _common_codes(rows: Rows, column: int) -> Ints:
    pairs = np.unique(np.column_stack([level_codes(rows.values[:, column]), rows.task]), axis=0)
    codes, n_tasks = np.unique(pairs[:, 0], return_counts=True)
    return codes[(n_tasks > 1) & (codes >= 0)]


def _common_in_summaries(model: HierarchicalModel, column: int) -> Bools:
    """The row sample may lack tasks, but their summaries and the levels' users are all there."""
    tasks, features = model.tasks, model.encoder.level_features[column]
    first, last = tasks.users.of(column, np.arange(model.encoder.sources[column].levels.size))
    is_common = (first != last) & (tasks.rows_seen(first) > 0) & (tasks.rows_seen(last) > 0)
    linear, codes = tasks.summaries[0][0].linear.packed(), np.flatnonzero(features)
    starts = np.sort(linear.spans.base[linear.spans.base[:, 1] > 0, 0])
    is_used = np.logical_or.reduceat(linear.store.rows[:, features[codes]] != 0, starts)
    is_common[codes] |= is_used.sum(axis=0) > 1
    return np.asarray(is_common)


def _blurred(part: Any) -> Any:
    """Move the fields of a record that are one row's or one task's own value."""
    match part:
        case Shared() | StateSpace():
            return replace(part, largest=float(_above(part.largest)))
        case Scaling():
            return replace(part, reach=_above(part.reach))
        case Compression():
            return replace(part, units=_near(part.units, part.units * _FINE))
        case Curve() if part.n_ramps:
            gaps = np.diff(part.knots)
            room = np.minimum(np.append(gaps, np.inf), np.append(np.inf, gaps))
            return replace(part, knots=_near(part.knots, room / 16))
        case GroupEffects():
            rows = [table.dense() for table in part.levels]
            levels = [PersistentTable.of(x[: _length(x.any(axis=1))]) for x in rows]
            return replace(part, levels=levels)
        case Design():
            centre, scale, low, high = part.limits
            low, high = centre - _above(centre - low), centre + _above(high - centre)
            return replace(part, limits=np.array([centre, scale, low, high]))
        case PlainScale():
            own = {"unit": _near(part.unit, part.unit * _FINE)}
            own["centre"] = _near(part.centre, part.unit * _FINE)
            if isinstance(part, LogScale):
                own |= {"shift": _near(part.shift, part.shift * _FINE), "least": _above(part.least)}
            return replace(part, **{name: float(value) for name, value in own.items()})
    return part


def _near(values: Floats | float, width: Floats | float) -> Floats:
    """Return one point for all values in a cell of about this width. A width of 0 moves none."""
    cell = 2.0 ** np.floor(np.log2(np.maximum(width, 1e-300)))
    with np.errstate(over="ignore"):
        return np.where(np.greater(width, 0), (np.floor(values / cell) + _OFF_GRID) * cell, values)


def _above(values: Floats | float) -> Floats:
    """Round positive values up, on a geometric grid."""
    is_moved = np.greater(values, 0) & np.isfinite(values)
    steps = np.log(np.where(is_moved, values, 1.0)) / np.log1p(_COARSE)
    return np.where(is_moved, (1 + _COARSE) ** (np.ceil(steps - _OFF_GRID) + _OFF_GRID), values)


def _length(is_kept: Any) -> int:
    return int(np.flatnonzero(is_kept).max(initial=-1)) + 1


def _mapped(value: Record, change: Callable[[Any], Any]) -> Record:
    """Return `value` with `change` made to every record in it, from the innermost out."""
    own: Any = value
    if isinstance(own, list):
        own = [_mapped(item, change) for item in own]
    elif isinstance(own, dict):
        own = {key: _mapped(item, change) for key, item in own.items()}
    elif is_dataclass(own) and not isinstance(own, type | LabelIndex):
        parts = {x.name: _mapped(getattr(own, x.name), change) for x in fields(own) if x.init}
        own = change(replace(own, **parts))
    return own  # type: ignore[no-any-return]

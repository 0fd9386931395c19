"""Change which tasks, features and levels a model has.

Priors keep what they knew of the features that stay. A refit must follow `relaid`, if it adds any.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from headstart._utils.arrays import Ints
from headstart.basis.prior import Prior
from headstart.predict.families.classes import Classes
from headstart.predict.hierarchical.experts import STARTS_FROM, linear_experts
from headstart.predict.hierarchical.output import (
    ExpertGroup,
    FlexibleExperts,
    Output,
    Summaries,
    design_gaps,
)
from headstart.predict.hierarchical.state import (
    Shared,
    TaskStates,
    first_calibration,
    first_weights,
)
from headstart.predict.hierarchical.statistics import TaskStatistics
from headstart.predict.preprocessing.encoder import Encoder
from headstart.predict.preprocessing.scaler import Scaling

_NUMBER = -2  # beside the encoder's codes for levels and gaps
_NEW_NUMBER, _NEW_GAP = -1, -2  # in place of an old feature's position
_LARGE_SHARE = 0.05  # of the rows: with more gone, the priors and the intervals start again

Both = tuple[Shared, TaskStates]
_Change = Callable[[Output, Summaries], tuple[Output, Summaries]]


def widened(shared: Shared, tasks: TaskStates, encoder: Encoder) -> Both:
    """Take up an encoder that has more levels, indicators or groups."""

    def widen(output: Output, summaries: Summaries) -> tuple[Output, Summaries]:
        wider = output.widened(encoder)
        return wider, summaries if wider is output else summaries.widened(wider)

    return _each_output(replace(shared, encoder=encoder), tasks, widen)


def relaid(shared: Shared, tasks: TaskStates, encoder: Encoder) -> Both:
    """Take up an encoder with other features. Its new columns were missing in all rows."""
    old = {key: position for position, key in enumerate(_keys(shared.encoder))}
    origins = np.array(
        [old.get(key, _NEW_NUMBER if key[1] == _NUMBER else _NEW_GAP) for key in _keys(encoder)]
    )
    if n_added := len(encoder.sources) - len(shared.encoder.sources):
        tasks = replace(tasks, sample=tasks.sample and tasks.sample.widened(n_added))
    shared = replace(shared, encoder=encoder)
    if np.array_equal(origins, np.arange(len(old))):
        return shared, tasks
    return _each_output(shared, tasks, partial(_output, encoder=encoder, origins=origins))


def without(shared: Shared, tasks: TaskStates, gone: Ints) -> Both:
    """Leave nothing of these tasks but their part in sums, nor any label that only they used."""
    n_rows, schedule = int(tasks.rows_seen(gone).sum()), shared.schedule
    sample, schedule = (
        tasks.sample and tasks.sample.without(gone),
        replace(schedule, n_rows=schedule.n_rows - n_rows),
    )
    shared = replace(shared, schedule=schedule, forgotten_rows=shared.forgotten_rows + n_rows)
    tasks = replace(tasks, tallies=tasks.tallies.cleared(gone), sample=sample)
    shared, tasks = _each_output(shared, tasks, lambda output, own: (output, own.without(gone)))
    if shared.fixed:
        unused, n_own = _unused_levels(shared.encoder, tasks), shared.fixed.n_levels
        return without_levels(shared, tasks, {j: x[x >= n_own[j]] for j, x in unused.items()})
    # A scale's unit may be one of their values.
    variants = [
        replace(each, tried_rows=0) if each.compression else each for each in shared.variants
    ]
    if n_rows > _LARGE_SHARE * schedule.n_rows:
        schedule, variants = (
            replace(schedule, fitted_tasks=0),
            [replace(x, tried_rows=0) for x in variants],
        )
        shared = replace(shared, schedule=schedule, calibration=first_calibration())
    if isinstance(family := shared.family, Classes) and sample and sample.size == schedule.n_rows:
        family = replace(
            family, counts=Classes.start(len(family.counts)).counted(sample.rows).counts
        )
        variants = [replace(each, family=family) for each in variants]
    shared = replace(shared, variants=variants)
    if sample and not sample.size:
        shared, tasks = _without_sample(shared, tasks)
    return without_levels(shared, tasks, _unused_levels(shared.encoder, tasks))


def without_levels(shared: Shared, tasks: TaskStates, unused: dict[int, Ints]) -> Both:
    """Drop the labels, features and effects of some columns' levels, which no task uses."""

    def forget_levels(output: Output, summaries: Summaries) -> tuple[Output, Summaries]:
        return replace(output, effects=output.effects and output.effects.without(unused)), summaries

    return relaid(
        *_each_output(shared, tasks, forget_levels), shared.encoder.without_levels(unused)
    )


def _each_output(shared: Shared, tasks: TaskStates, change: _Change) -> Both:
    variants, summaries = [], []
    for variant, own in zip(shared.variants, tasks.summaries, strict=True):
        pairs = [change(*pair) for pair in zip(variant.outputs, own, strict=True)]
        variants.append(replace(variant, outputs=[output for output, _ in pairs]))
        summaries.append([each for _, each in pairs])
    return replace(shared, variants=variants), replace(tasks, summaries=summaries)


def _without_sample(shared: Shared, tasks: TaskStates) -> Both:
    """Go on with the leading variant's linear experts, since no row is left to try others on."""
    experts, lead = linear_experts(shared.experts) or [STARTS_FROM], shared.variants[shared.lead]
    outputs = [replace(x, n_experts=len(experts), flexible=None) for x in lead.outputs]
    kept = [replace(each, flexible=None) for each in tasks.summaries[shared.lead]]
    first = replace(lead, name="", awake=experts, outputs=outputs, factors=None)
    shared = replace(
        shared,
        experts=experts,
        variants=[first],
        lead=0,
        weights=first_weights(shared.encoder, first),
        is_auto=shared.is_auto and first.family.is_symmetric,
    )
    return shared, replace(tasks, summaries=[kept], sample=None)


def _unused_levels(encoder: Encoder, tasks: TaskStates) -> dict[int, Ints]:
    """Return, for each category, the codes that nothing shows a remaining task to have used."""
    values = tasks.sample.rows.values if tasks.sample else np.zeros((0, len(encoder.sources)))
    is_used, unused = np.asarray(tasks.summaries[0][0].linear.store.rows.any(axis=0)), {}
    for j, features in encoder.level_features.items():
        codes = np.arange(encoder.sources[j].levels.size)
        used = np.isin(codes, values[:, j])
        marked = np.flatnonzero(features)
        used[marked] |= is_used[features[marked]]
        for users in tasks.users.of(j, codes):
            used |= tasks.rows_seen(users) > 0
        unused[j] = codes[~used]
    return unused


def _keys(encoder: Encoder) -> list[tuple[int, ...]]:
    numbers = [(source, _NUMBER) for source in encoder.numeric.tolist()]
    return [(-1, 0), *numbers, *map(tuple, encoder.indicators.tolist())]


def _output(
    output: Output, summaries: Summaries, encoder: Encoder, origins: Ints
) -> tuple[Output, Summaries]:
    further = summaries.flexible
    linear, flexible = _group(output.linear, origins), output.flexible
    scale = np.where(np.append(origins, 0) == _NEW_NUMBER, 0.0, linear.scaling.scale)
    gaps = design_gaps(encoder, output.linear.scaling.gaps[-1])
    linear = replace(linear, scaling=replace(linear.scaling, scale=scale, gaps=gaps))
    if flexible is not None:
        features, shift = flexible.features, flexible.features.columns.linear.start - 1
        own = np.append(np.arange(shift + 1), np.where(origins < 0, origins, origins + shift)[1:])
        known = _known(origins, len(features.centre))
        flexible = FlexibleExperts(
            replace(
                features,
                centre=_taken(features.centre, known),
                inputs=_taken(features.inputs, known),
            ),
            _group(flexible.group, own),
        )
        further = further and _statistics(further, own, 0.0)
    summaries = Summaries(_statistics(summaries.linear, origins, np.nan), further, summaries.homes)
    return replace(output, linear=linear, flexible=flexible), summaries


def _group(group: ExpertGroup, origins: Ints) -> ExpertGroup:
    old, columns = group.scaling, np.append(origins, group.n_features)
    parts = (old.centre, 0.0), (old.scale, 1.0), (old.gaps, -1), (old.reach, np.inf)
    scaling = Scaling(*(_taken(values, columns, fill) for values, fill in parts))
    priors = {name: _prior(prior, origins) for name, prior in group.priors.items()}
    return replace(group, scaling=scaling, priors=priors, penalty=_taken(group.penalty, origins, 1))


def _prior(prior: Prior, origins: Ints) -> Prior:
    known = _known(origins, len(prior.centre))
    residual, doubt = (
        _taken(_taken(square, known).T, known)
        for square in (prior.residual, prior.centre_covariance)
    )
    return Prior(
        _taken(prior.centre, known), _taken(prior.basis, known), residual, prior.noise, doubt
    )


def _statistics(statistics: TaskStatistics, origins: Ints, no_origin: float) -> TaskStatistics:
    """A new gap is 1 in every old row, as the intercept is. A new number has no origin yet."""
    packed, columns = statistics.packed(), np.append(origins, statistics.width - 1)
    rows, spans = packed.store.rows[:, np.maximum(columns, 0)], packed.spans.base
    rows[:, columns == _NEW_NUMBER] = 0.0
    rows[np.ix_(spans[spans[:, 1] > 0, 0], np.flatnonzero(columns == _NEW_NUMBER))] = no_origin
    return packed.with_rows(np.ascontiguousarray(rows))


def _known(origins: Ints, n_old: int) -> Ints:
    """Return the origins as far as a prior goes that has the first `n_old` features."""
    return origins[: 1 + np.flatnonzero((origins >= 0) & (origins < n_old))[-1]]


def _taken(values: NDArray[Any], origins: Ints, fill: float = 0.0) -> NDArray[Any]:
    taken = values[np.maximum(origins, 0)]
    taken[origins < 0] = fill
    return taken

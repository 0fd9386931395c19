"""Lay a pool's features out again, when a column is added or a category's level is dropped.

Priors keep what they knew of the features that stay. A refit must follow.
"""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from headstart._utils.arrays import Ints
from headstart.basis.prior import Prior
from headstart.predict.hierarchical.output import ExpertGroup, FlexibleExperts, Output, design_gaps
from headstart.predict.hierarchical.state import PoolState
from headstart.predict.hierarchical.statistics import TaskStatistics
from headstart.predict.preprocessing.encoder import Encoder
from headstart.predict.preprocessing.scaler import Scaling

_NUMBER = -2  # beside the encoder's codes for levels and gaps
_NEW_NUMBER, _NEW_GAP = -1, -2  # in place of an old feature's position


def relaid(state: PoolState, encoder: Encoder) -> PoolState:
    """Return the state with this encoder's features. Its new columns were missing in all rows."""
    old = {key: position for position, key in enumerate(_keys(state.encoder))}
    origins = np.array(
        [old.get(key, _NEW_NUMBER if key[1] == _NUMBER else _NEW_GAP) for key in _keys(encoder)]
    )
    if n_added := len(encoder.sources) - len(state.encoder.sources):
        state = replace(state, sample=state.sample and state.sample.widened(n_added))
    if np.array_equal(origins, np.arange(len(old))):
        return replace(state, encoder=encoder)
    choice = state.choice
    if choice and choice.gaussian:
        gaussian = _statistics(choice.widened(len(old) + 1), origins, np.nan)
        choice = replace(choice, gaussian=gaussian)
    return replace(
        state,
        encoder=encoder,
        outputs=[_output(output, encoder, origins) for output in state.outputs],
        choice=choice,
    )


def _keys(encoder: Encoder) -> list[tuple[int, ...]]:
    numbers = [(source, _NUMBER) for source in encoder.numeric.tolist()]
    return [(-1, 0), *numbers, *map(tuple, encoder.indicators.tolist())]


def _output(output: Output, encoder: Encoder, origins: Ints) -> Output:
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
            _statistics(flexible.statistics, own, 0.0),
        )
    statistics = _statistics(output.statistics, origins, np.nan)
    return replace(output, linear=linear, statistics=statistics, flexible=flexible)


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

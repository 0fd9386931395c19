"""Choose the tasks and the units that a refit works with, so that no task can spoil the rest."""

from dataclasses import dataclass

import numpy as np

from headstart._utils.arrays import Bools, Floats, Ints
from headstart.predict.state.task_statistics import Moments, Scaling

# Each limit is a multiple of the upper quartile over tasks.
_FARTHEST_FEATURE = 300.0
_FARTHEST_TARGET = 30.0
_NOISIEST = 4.0


@dataclass(frozen=True)
class Screen:
    """What a refit takes from the tasks' moments.

    Attributes
    ----------
    trust : (n_tasks,)
        The factor on a task's rows: 0 if it lies far from all others, and under 1 if its target
        varies far more than theirs.
    varies : (n_features,)
        Whether a feature varies within some task, and so can have a slope for each.
    """

    trust: Floats
    scaling: Scaling
    varies: Bools


def screen(moments: Moments, gaps: Ints) -> Screen:
    """Screen tasks by their moments. `gaps` is as in `Scaling`."""
    weight, mean, variance = moments
    is_number = gaps >= 0
    middle = _quantile(mean, weight > 0, 0.5)
    offset = np.where(weight > 0, mean - middle, 0.0)
    distance = np.sqrt(offset**2 + variance)
    limits = np.append(np.full(len(gaps) - 1, _FARTHEST_FEATURE), _FARTHEST_TARGET)
    far = (distance > limits * _quantile(distance, distance > 0, 0.75)) & is_number
    usual = ~far.any(axis=1)
    trust = usual.astype(float) if usual.any() else np.ones(len(usual))
    if is_number[-1]:
        spread = np.sqrt(variance[:, -1:])
        most = _NOISIEST * _quantile(spread, spread > 0, 0.75)[0]
        noisy = spread[:, 0] > most
        trust[noisy] *= (most / spread[noisy, 0]) ** 2

    weight = weight * trust[:, None] ** 2
    share = weight / np.maximum(weight.sum(axis=0), 1e-300)
    shift = np.sum(share * offset, axis=0)
    scale = np.sqrt(np.sum(share * ((offset - shift) ** 2 + variance), axis=0))
    scale[scale <= 1e-14 * np.abs(middle)] = 0.0  # rounding, not variation
    scaling = Scaling(np.where(is_number, middle + shift, 0), np.where(is_number, scale, 1), gaps)
    within = np.sum(share * variance, axis=0) * scaling.factor**2
    return Screen(trust, scaling, within[:-1] > 1e-10)


def _quantile(values: Floats, counted: Bools, level: float) -> Floats:
    """Return each column's quantile over its counted entries, rounding down; 0 if it has none."""
    ordered = np.sort(np.where(counted, values, np.inf), axis=0)
    n_counted = counted.sum(axis=0)
    chosen = ordered[(level * (n_counted - 1)).astype(int), np.arange(values.shape[1])]
    return np.where(n_counted > 0, chosen, 0.0)

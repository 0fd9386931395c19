"""Mix the experts' forecasts into the one that is served."""

import numpy as np

from headstart._utils.arrays import Floats
from headstart._utils.compiled import compiled
from headstart.predict.families.base import Belief, Forecast

_LARGEST = 1e280  # of a variance, so that sums and reciprocals stay finite


def mixture(weights: Floats, opinions: Forecast, is_plain: bool = False) -> Belief:
    """Return the mixture's mean, and the variances around it.

    Each expert's are scaled by the task's surprise, and count by its weight over their sum. So a
    vague expert with a small weight, which hardly moves the mean, hardly widens the interval.
    If it `is_plain`, they count by the weight alone.
    """
    means, variances, surprises, noises = map(np.ascontiguousarray, opinions[:4])
    out = _moments(weights, means, variances, surprises, noises, is_plain)
    return Belief(out[0], out[1] + opinions.doubt, out[2])


@compiled
def _moments(
    weights: Floats,
    means: Floats,
    variances: Floats,
    surprises: Floats,
    noises: Floats,
    is_plain: bool,
) -> Floats:
    out = np.empty((3, len(weights)))
    for i in range(len(weights)):
        shift = variance = noise = mass = 0.0
        for k in range(len(means)):
            shift += weights[i, k] * (means[k, i] - means[0, i])
        for k in range(len(means)):
            own, own_noise = variances[k, i] * surprises[k, i], noises[k] * surprises[k, i]
            own = min(own + (means[k, i] - means[0, i] - shift) ** 2, _LARGEST)
            total = min(max(own + own_noise, 1 / _LARGEST), _LARGEST)
            say = weights[i, k] if is_plain else weights[i, k] / total
            variance, noise, mass = variance + say * own, noise + say * own_noise, mass + say
        out[0, i], out[1, i] = means[0, i] + shift, variance / mass
        out[2, i] = min(noise / mass, _LARGEST)
    return out

"""Mix the experts' forecasts into the one that is served."""

import numpy as np

from headstart._utils.arrays import Floats
from headstart._utils.compiled import compiled
from headstart.predict.families.base import Belief, Forecast


def mix(weights: Floats, values: Floats) -> Floats:
    """Return the mean of (n_experts, n_rows, ...) values under (n_rows, n_experts) weights."""
    return np.asarray(np.einsum("ik,ki...->i...", weights, values))


def mixture(weights: Floats, opinions: Forecast) -> Belief:
    """Return the mixture's moments, with each expert's variances scaled by the task's surprise."""
    mean, variance, surprise = map(np.ascontiguousarray, opinions[:3])
    value, variance, noise = _moments(weights, mean, variance, surprise, opinions.noise)
    return Belief(value, variance + opinions.doubt, noise)


@compiled
def _moments(
    weights: Floats, means: Floats, variances: Floats, surprises: Floats, noises: Floats
) -> Floats:
    out = np.empty((3, len(weights)))
    for i in range(len(weights)):
        shift = variance = noise = 0.0
        for k in range(len(means)):
            shift += weights[i, k] * (means[k, i] - means[0, i])
        for k in range(len(means)):
            apart = (means[k, i] - means[0, i] - shift) ** 2
            variance += weights[i, k] * (variances[k, i] * surprises[k, i] + apart)
            noise += weights[i, k] * noises[k] * surprises[k, i]
        out[0, i], out[1, i], out[2, i] = (
            means[0, i] + shift,
            min(variance, 1e300),
            min(noise, 1e300),
        )
    return out

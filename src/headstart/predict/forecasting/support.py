"""The family of a model with `time`, where the user named none.

The targets' *support* says which scales the experts may use, and that no forecast is negative.
The shape of the predictive distribution is then the one whose replayed quantiles are best.
"""

from dataclasses import replace

import numpy as np

from headstart._utils.arrays import Floats
from headstart.aggregation.calibration import Calibration
from headstart.predict.families.base import Family, Fitted
from headstart.predict.families.count import Count
from headstart.predict.families.gaussian import Gaussian
from headstart.predict.families.positive import Positive
from headstart.predict.forecasting.rates import view_of
from headstart.predict.preprocessing.rows import Rows

_STRAY_SHARE = 0.005  # of counts that may be negative, as returns are, or fractions
_LARGE = 100  # whole numbers whose median is past this are amounts, such as dollars
_LEVELS = np.array([0.05, 0.25, 0.5, 0.75, 0.95])[:, None]
_MOST_CASES = 3000
# In pinball loss. Amounts are Gaussian and counts are counts, unless the other gains this much.
_CLEAR_GAIN = {Positive: 0.01, Count: -0.05}


def support_of(targets: Floats, has_exposure: bool) -> Family:
    """Return the family that can produce these targets, or nearly all of them."""
    is_count = np.mean((targets < 0) | (targets % 1 > 0)) <= _STRAY_SHARE
    above = targets[targets > 0]
    if is_count and (has_exposure or not len(above) or np.median(above) <= _LARGE):
        return Count()
    return Gaussian() if targets.min() < 0 else Positive()


def tuned(family: Family, rate: Floats, variance: Floats, cases: Rows) -> Family:
    """Return the family with the scale of these replayed forecasts, and their chance of a 0."""
    if isinstance(family, Gaussian):
        varies = cases.target.min() < cases.target.max()
        return replace(family, noise_scale=float(np.sqrt(np.median(variance))) * varies)
    if isinstance(family, Positive | Count):
        scores = np.log(np.maximum(rate * cases.exposure, 1e-100))
        return family.tuned(0, Fitted(cases, scores, np.zeros(cases.size)))
    return family


def best_shape(
    support: Family, rate: Floats, variance: Floats, cases: Rows, rng: np.random.Generator
) -> Family:
    """Return `support` or the Gaussian cut off at 0, by the pinball loss of replayed quantiles."""
    own, gaussian = (tuned(each, rate, variance, cases) for each in (support, Gaussian()))
    if isinstance(support, Gaussian) or not cases.target.any():
        return own
    some = slice(None, None, 1 + cases.size // _MOST_CASES)
    rate, variance, cases = rate[some], variance[some], cases.take(some)

    def loss(family: Family) -> float:
        view, cells = view_of(family), np.zeros(cases.size, np.int64)
        scores = view.normal_scores(rate, variance, cases, rng.random(cases.size))
        scores = (
            Calibration.start(1).counted(scores, cells).scores(_LEVELS, cells, family.is_symmetric)
        )
        misses = cases.target - np.maximum(view.quantiles(rate, variance, cases, scores), 0)
        misses /= np.sqrt(variance) * cases.exposure
        return float(np.sum(np.clip(misses, -10, 10) * (_LEVELS - (misses < 0))))

    return own if loss(own) < (1 - _CLEAR_GAIN[type(support)]) * loss(gaussian) else gaussian

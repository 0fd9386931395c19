"""Choose a family from the data, by Box and Cox's (1964) comparison of scales.

A random-intercept line is fitted to the target, to its square root and to its logarithm. The
likelihoods, with their Jacobians, say on which scale the noise adds.
"""

import numpy as np

from headstart._utils.arrays import Floats, Ints
from headstart.predict.families.base import Family
from headstart.predict.families.count import Count
from headstart.predict.families.gaussian import Gaussian
from headstart.predict.families.positive import Positive
from headstart.predict.preprocessing.rows import Rows

LEAST_ROWS = 24  # with fewer, any family fits
_CLEAR_GAIN = 0.05  # in log likelihood a row: under this, the plain scale predicts as well
_GAIN_OF_A_COUNT = 0.015  # the same for Poisson-like counts, whose skew gives 1 / (12 mean)
_LEAST_EVIDENCE = 4.0  # in log likelihood, to leave the present family
_POISSON_LIKE = (0.7, 1.6)  # a variance over the mean within these marks whole numbers as counts
_WILD = 10.0  # times the 98th percentile: a typo, which should not decide the family
_VARIANCE_RATIOS = (0.1, 1.0, 10.0, 1e3, 1e6)  # of tasks' levels to the noise
_ROOT_SHIFT = 3 / 8  # Anscombe's, which steadies a Poisson count's variance


def first_family(has_exposure: bool) -> Family:
    """Return the family to begin with, before there is data to choose by."""
    return Count() if has_exposure else Gaussian()


def choose_family(present: Family, rows: Rows, features: Floats, has_exposure: bool) -> Family:
    """Return `present` or a better family for grouped rows, none of whose targets is negative.

    `features` are standardised, and the first is 1.
    """
    y = rows.target
    on_log_scale = Positive if Count().impossible(rows).any() else Count
    chosen: type[Family] = type(present) if isinstance(present, Gaussian) else on_log_scale
    if not has_exposure and rows.size >= LEAST_ROWS and y.min() < y.max():
        usual = y <= _WILD * np.quantile(y[y > 0], 0.98, method="lower")
        evidence = _evidence(y[usual], features[usual], rows.task[usual], on_log_scale is Count)
        if abs(evidence) > _LEAST_EVIDENCE:
            chosen = on_log_scale if evidence > 0 else Gaussian
    return present if type(present) is chosen else chosen()


def _evidence(y: Floats, features: Floats, tasks: Ints, are_whole: bool) -> float:
    """Return how much more likely the targets are with noise that grows with the mean."""
    if y.min() == y.max():
        return 0.0
    typical = np.median(y[y > 0])
    shifted = y + (0.5 if are_whole else 0.1 * typical * np.mean(y == 0))
    scales = np.column_stack([y, np.log(shifted), np.sqrt(y + _ROOT_SHIFT)])
    jacobians = [0.0, -np.log(shifted).sum(), -np.log(2 * scales[:, 2]).sum()]
    likelihoods, noises = _fit_lines(scales, features, tasks)
    _, logarithm, root = likelihoods + jacobians - likelihoods[0]
    if are_whole and _POISSON_LIKE[0] < noises[0] / y.mean() < _POISSON_LIKE[1]:
        return float(max(logarithm, root) - _GAIN_OF_A_COUNT * len(y))
    # The root is half of the way to the logarithm, so it has to gain twice as much.
    return float(max(logarithm, root / 2) - _CLEAR_GAIN * len(y))


def _fit_lines(targets: Floats, features: Floats, tasks: Ints) -> tuple[Floats, Floats]:
    """Return the log likelihood and the noise of a random-intercept fit to each target."""
    n, d = features.shape
    units = np.maximum(targets.std(axis=0), 1e-300)
    rows = np.column_stack([features, (targets - targets.mean(axis=0)) / units])
    firsts = np.flatnonzero(np.diff(tasks, prepend=tasks[0] - 1))
    sizes = np.diff(firsts, append=n)
    means = np.add.reduceat(rows, firsts) / sizes[:, None]
    within = rows - means.repeat(sizes, axis=0)
    products, likelihoods, noises = within.T @ within, [], []
    for ratio in _VARIANCE_RATIOS:
        total = products + means.T @ (means * (sizes / (1 + ratio * sizes))[:, None])
        gram = total[:d, :d] + np.diag(1e-8 * total.diagonal()[:d] + 1e-3 / (1 + ratio))
        explained = np.sum(total[:d, d:] * np.linalg.solve(gram, total[:d, d:]), axis=0)
        noises.append(np.maximum(total.diagonal()[d:] - explained, 1e-9 * n) / n)
        likelihoods.append(-0.5 * (n * np.log(noises[-1]) + np.log1p(ratio * sizes).sum()))
    best = np.argmax(likelihoods, axis=0), np.arange(targets.shape[1])
    return np.array(likelihoods)[best] - n * np.log(units), np.array(noises)[best] * units**2

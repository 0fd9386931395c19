"""Search for the dynamics under which a fleet's rows are likeliest.

A *point* holds the logarithms of: the variance of a one-step forecast; the level's, the slope's
and the deviation's variances over the noise's; the drift; and the slope's and the deviation's
rates. With the first apart, the others can move without changing what a scale of 1 means.
"""

import math
from collections.abc import Callable
from functools import lru_cache

import numpy as np
from scipy.special import logsumexp, softmax

from headstart._utils.arrays import Floats
from headstart.predict.forecasting.kalman import Dynamics, FilterRules, first_states, run_filter

Evidence = Callable[[Floats], Floats]
"""A point to each task's log likelihood."""

PLAIN_RULES = FilterRules(
    prior_rows=1.0, prior_scale=1.0, memory=1.0, step=math.inf, wild=math.inf, n_fixed=0
)
N_DYNAMICS = 3  # that an expert keeps, and each task mixes by its own evidence

_START = np.log([1.0, 0.1, 0.005, 0.5, 1e-3, 0.1, 0.5])
_LOW = np.log([1e-3, 1e-5, 1e-7, 1e-2, 1e-6, 0.02, 0.05])
_HIGH = np.log([1e2, 1e2, 1e2, 1e2, 0.1, 0.7, 2.0])
_STRIDES = np.array([0.3, 1.0, 1.3, 1.0, 1.0, 0.5, 0.5])
_PRIOR_STRIDES = 3.0  # the s.d. of a normal prior around the start, which decides for a few rows
_ORDER = (1, 2, 3, 6, 5, 4, 0)  # what matters most is searched first
_SETTLING_STEPS = 24

# How a task may differ from its fleet. The moves that explain the most tasks are kept.
_MOVES = np.array(
    [
        [0, 0, 0, 0, 0, 0, 0],
        [0, 2, 0, 0, 0, 0, 0],  # a level that wanders more
        [0, -2.5, -2.5, 0, 0, 0, 0],  # a steady level
        [0, 0, 2.5, 0, 0, 0, 0],  # a slope that turns
        [0, 2.5, 2.5, 1.5, 0, 0, 0],  # little noise
        [0, -2, -2, -2, 0, 0, 0],  # little but noise
        [0, -1.5, -1.5, 1.5, 0, 0, 0],  # deviations that pass
        [0, 0, 0, 0, 2.5, 0, 0],  # a season that changes
        [1.5, 0, 0, 0, 0, 0, 0],  # nearer the fleet's coefficients
        [-1.5, 0, 0, 0, 0, 0, 0],  # further from them
    ]
)


def first_point(size: float) -> Floats:
    return np.append(math.log(size), _START[1:])


def dynamics_at(point: Floats) -> Dynamics:
    size, level, slope, deviation, *rest = np.exp(point).tolist()
    noise = size / _step_variance(Dynamics(1.0, level, slope, deviation, 0.0, *rest[1:]))
    return Dynamics(noise, noise * level, noise * slope, noise * deviation, *rest)


def climb(evidence: Evidence, point: Floats, pace: float, n_sweeps: int) -> Floats:
    """Move one coordinate at a time, by `pace` strides, for as long as the posterior rises."""
    known: dict[bytes, float] = {}

    def height(at: Floats) -> float:
        if (key := at.round(6).tobytes()) not in known:
            prior = np.sum(((at - _START) / (_PRIOR_STRIDES * _STRIDES))[1:] ** 2) + at[0] ** 2 / 4
            known[key] = float(evidence(at).sum() - prior / 2)
        return known[key]

    for j in _ORDER * n_sweeps:
        for stride in (pace * _STRIDES[j], -pace * _STRIDES[j]):
            while True:
                trial = point.copy()
                trial[j] = np.clip(trial[j] + stride, _LOW[j], _HIGH[j])
                if not height(trial) > height(point) + 1e-6:
                    break
                point = trial
    return point


def choose_mixture(evidence: Evidence, point: Floats) -> tuple[Floats, Floats]:
    """Return (N_DYNAMICS, 7) dynamics around `point`, and the log of each one's share of tasks."""
    points = point + _MOVES
    table, chosen = np.array([evidence(each) for each in points]), [0]
    while len(chosen) < N_DYNAMICS:
        others = [k for k in range(len(points)) if k not in chosen]
        chosen.append(max(others, key=lambda k: logsumexp(table[[*chosen, k]], axis=0).sum()))
    log_shares = np.zeros(N_DYNAMICS)
    for _ in range(5):
        counts = softmax(table[chosen] + log_shares[:, None], axis=0).sum(axis=1) + 1
        log_shares = np.log(counts / counts.sum())
    return np.array([dynamics_at(points[k]) for k in chosen]), log_shares


@lru_cache(maxsize=4096)
def _step_variance(dynamics: Dynamics) -> float:
    """Return the variance of a one-step forecast, once the filter has settled."""
    n, zeros = _SETTLING_STEPS, np.zeros(_SETTLING_STEPS)
    rows = np.array([0, n]), np.arange(n, dtype=float), np.zeros((n, 0)), zeros, zeros, zeros + 1
    query = np.array([0, 1]), np.array([n]), np.array([float(n)]), np.zeros((1, 0))
    answers = run_filter(dynamics, PLAIN_RULES, first_states(dynamics, 1, 0, 0.0), rows, query)[2]
    return dynamics.noise + float(answers[1, 0])

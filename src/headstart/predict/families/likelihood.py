"""What a compiled loop needs to know of a likelihood.

Every expert is a Gaussian model. A row with another likelihood is approximated by a weighted
Gaussian observation, its *site* (as in expectation propagation; Minka, 2001).

Loops call a likelihood's functions by address. So they are compiled once for all families, and a
family's file can change without leaving them stale in numba's cache.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any, NamedTuple, Self

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from headstart._utils.arrays import Bools, Floats, Ints
from headstart._utils.compiled import compiled

Derivatives = Callable[[float, float, float], tuple[float, float, float]]
"""(score, target, shape) to a row's loss, minus the loss's slope, and its curvature."""

SiteRule = Callable[[float, float, float, float, float, float, int], tuple[float, float]]
"""(mean, variance, noise, target, weight, shape, address of the derivatives) to a site's target
and weight. `mean` and `variance` are what was believed of the row's score without it."""

_DERIVATIVES = types.UniTuple(types.float64, 3)(*[types.float64] * 3)
_SITE_RULE = types.UniTuple(types.float64, 2)(*[types.float64] * 6, types.int64)

_NODES, _NODE_WEIGHTS = np.polynomial.hermite_e.hermegauss(7)
_LOG_NODE_WEIGHTS = np.log(_NODE_WEIGHTS) + _NODES**2 / 2
_MOST_NEWTON_STEPS = 200  # enough to cross the range of floats on a log scale
_LONGEST_STEP = 2.0  # on the link's scale; longer ones overshoot an exponential
_FARTHEST_SITE = 50.0  # from the mean; a rare event's curvature is raised to keep it within this
_FARTHEST_SCORE = 1e3  # past the logarithm of any float: only a wild feature's forecast gets there


def _by_address(signature: Any) -> Any:
    """Return the compiled function (address, arguments) that calls a function of `signature`."""

    def typed(_: Any, address: Any, arguments: Any) -> Any:
        def emit(context: Any, builder: Any, _: Any, given: Any) -> Any:
            parameters = [context.get_value_type(each) for each in signature.args]
            kind = ir.FunctionType(context.get_value_type(signature.return_type), parameters)
            values = [builder.extract_value(given[1], i) for i in range(len(parameters))]
            return builder.call(builder.inttoptr(given[0], kind.as_pointer()), values)

        return signature.return_type(types.int64, types.BaseTuple.from_types(signature.args)), emit

    return intrinsic(typed)


call_derivatives = _by_address(_DERIVATIVES)
call_site_rule = _by_address(_SITE_RULE)


@cache
def _address(kernel: Any, signature: Any) -> int:
    return int(types.CompileResultWAP(kernel.get_compile_result(signature)).address)


class Observed(NamedTuple):
    """Rows as one likelihood sees them. `offset` adds to the score, and `weight` may be 0."""

    target: Floats
    weight: Floats
    offset: Floats

    @classmethod
    def nothing(cls, n_rows: int) -> Self:
        zeros = np.zeros(n_rows)
        return cls(zeros, zeros, zeros)

    def take(self, rows: Ints | Bools | slice) -> Self:
        return type(self)(self.target[rows], self.weight[rows], self.offset[rows])

    def halfway_to(self, other: Self) -> Self:
        """Return the mean of two sets of sites, as log-likelihoods, with this one's offsets."""
        total = self.weight + other.weight
        share = np.divide(other.weight, total, out=np.zeros_like(total), where=total > 0)
        target = self.target + share * (other.target - self.target)
        return type(self)(target, total / 2, self.offset)


@compiled
def squared_error(score: float, target: float, shape: float) -> tuple[float, float, float]:
    return 0.5 * (target - score) ** 2, target - score, 1.0


@compiled
def match_mean(
    mean: float,
    variance: float,
    noise: float,
    target: float,
    weight: float,
    shape: float,
    derivatives: int,
) -> tuple[float, float]:
    """Return the site that moves the score's mean as the likelihood does.

    Its weight is the likelihood's mean curvature. Both means are under the posterior, by
    Gauss-Hermite quadrature around the mode.
    """
    mode, spread = mean, 0.0
    for _ in range(_MOST_NEWTON_STEPS):
        _, slope, bend = call_derivatives(derivatives, (mode, target, shape))
        stiffness = 1 + variance * weight * bend
        step, spread = (variance * weight * slope + mean - mode) / stiffness, variance / stiffness
        mode += min(max(step, -_LONGEST_STEP), _LONGEST_STEP)
        if step * step <= 1e-4 * spread:
            break
    at_mode = call_derivatives(derivatives, (mode, target, shape))[0]
    pull, narrowing = (mode - mean) / max(variance, 1e-300), spread / max(variance, 1e-300)
    mass = moved = slopes = bends = 0.0
    for k in range(len(_NODES)):
        away = math.sqrt(spread) * _NODES[k]
        loss, slope, bend = call_derivatives(derivatives, (mode + away, target, shape))
        prior = pull * away + 0.5 * narrowing * _NODES[k] ** 2
        share = math.exp(
            min(max(_LOG_NODE_WEIGHTS[k] - prior - weight * (loss - at_mode), -50), 50)
        )
        mass, moved = mass + share, moved + share * away
        slopes, bends = slopes + share * slope, bends + share * bend
    bends = max(bends, abs(slopes) / _FARTHEST_SITE, 1e-300)
    site = mode + moved / mass + slopes / bends
    return min(max(site, -_FARTHEST_SCORE), _FARTHEST_SCORE), weight * bends / mass


@dataclass(frozen=True)
class Likelihood:
    """How one row's target depends on its score, which is linear in the features.

    Attributes
    ----------
    derivatives, site_rule
        Compiled functions. With no `site_rule`, rows are Gaussian as they stand.
    has_noise : bool
        Whether the score is in the target's own units, with a noise variance to be fitted.
        Otherwise a site's weight is its precision.
    shape : float
        Any parameter of the two functions.
    """

    derivatives: Derivatives = squared_error
    site_rule: SiteRule | None = match_mean
    has_noise: bool = False
    shape: float = 0.0

    @property
    def is_exact(self) -> bool:
        return self.site_rule is None

    @property
    def derivatives_address(self) -> int:
        return _address(self.derivatives, _DERIVATIVES)

    @cached_property
    def site_arguments(self) -> tuple[int, float, int]:
        """The site rule's address, or 0 if it has none, and its last two arguments."""
        if self.site_rule is None:
            return 0, 0.0, 0
        return _address(self.site_rule, _SITE_RULE), float(self.shape), self.derivatives_address

    def sites(self, mean: Floats, variance: Floats, noise: float, observed: Observed) -> Observed:
        """Return the rows' sites, given what is believed of their scores, offsets included."""
        if self.is_exact:
            return observed
        sites = _sites(
            mean, variance, noise, observed.target, observed.weight, *self.site_arguments
        )
        return Observed(sites[0], sites[1], observed.offset)

    def slopes(self, scores: Floats, observed: Observed) -> tuple[Floats, Floats]:
        """Return minus each row's weighted loss's slope at its score, and its curvature."""
        found = _derivatives(scores, observed.target, float(self.shape), self.derivatives_address)
        return observed.weight * found[1], observed.weight * found[2]

    def loss(self, scores: Floats, observed: Observed) -> float:
        found = _derivatives(scores, observed.target, float(self.shape), self.derivatives_address)
        return float(observed.weight @ found[0])

    def flat_score(self, observed: Observed) -> float:
        """Return the one score that fits the rows best, drawn towards 0 if they are all alike."""
        score = 0.0
        for _ in range(_MOST_NEWTON_STEPS):
            slope, bend = (x.sum() for x in self.slopes(score + observed.offset, observed))
            step = slope / max(bend, 1e-300)
            score += min(max(step, -_LONGEST_STEP), _LONGEST_STEP)
            if abs(step) < 0.01 or max(bend, abs(slope)) < 0.5:
                break
        return score


GAUSSIAN = Likelihood(site_rule=None, has_noise=True)


@compiled
def _sites(
    means: Floats,
    variances: Floats,
    noise: float,
    targets: Floats,
    weights: Floats,
    rule: int,
    shape: float,
    derivatives: int,
) -> Floats:
    out = np.zeros((2, len(means)))
    for i in range(len(means)):
        if weights[i] > 0:
            row = means[i], variances[i], noise, targets[i], weights[i], shape, derivatives
            out[0, i], out[1, i] = call_site_rule(rule, row)
    return out


@compiled
def _derivatives(scores: Floats, targets: Floats, shape: float, derivatives: int) -> Floats:
    out = np.empty((3, len(scores)))
    for i in range(len(scores)):
        row = scores[i], targets[i], shape
        out[0, i], out[1, i], out[2, i] = call_derivatives(derivatives, row)
    return out

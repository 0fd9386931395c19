"""The pool: each expert is a form of prior, fitted to the tasks in standard units.

Simpler experts are fitted first, and richer ones are shrunk towards them, so a rich expert with
few tasks behaves like the simple one below it.
"""

import math
from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from headstart._utils.arrays import Bools, Floats, Ints
from headstart.basis.evidence import Evidence
from headstart.basis.fitting import fit_prior
from headstart.basis.prior import Prior, Structure
from headstart.basis.quadratics import Quadratics
from headstart.errors import InputError

# The first expert of each tuple that is in use is the reference for its features.
LINEAR = ("diagonal", "full", "isotropic", "intercept", "low_rank", "pooled", "no_transfer")
FLEXIBLE = ("trees_slopes", "trees", "curve", "trees_full")

_FIXED_AT_ZERO = 1e12
_WEAK_PENALTY = 0.05
_NEGLIGIBLE_A_ROW = 3e-4  # in log likelihood
_LARGEST_SYSTEM = 1500  # unknowns in the Kronecker update


def choose_pool(experts: str | Collection[str]) -> list[str]:
    """Return the names that the `experts` setting stands for, linear ones first."""
    every = [*LINEAR, *FLEXIBLE]
    pools = {"all": every, "linear": list(LINEAR)}
    names = pools.get(experts, [experts]) if isinstance(experts, str) else experts
    if not isinstance(names, Collection) or not len(names) or set(names) - set(every):
        raise InputError(
            f"experts must be 'all', 'linear' or a list from {', '.join(every)}; got {experts!r}"
        )
    return [name for name in every if name in names]


def is_flexible(names: Collection[str]) -> bool:
    """Say whether a pool has trees or curves."""
    return not set(names).isdisjoint(FLEXIBLE)


@dataclass
class Fitter:
    """Fits one prior after another to the same tasks, tuning the centre's ridge as it goes.

    Attributes
    ----------
    families : (d,)
        Features of one family start with one variance and one penalty. The intercept is alone.
    penalty : (d,)
    previous
        The last refit's priors, to start from. They may have fewer features.
    """

    tasks: Quadratics | Callable[[Prior], Evidence]
    n_observations: int
    families: Ints
    penalty: Floats
    logistic: bool
    sweeps: int
    previous: dict[str, Prior]

    def fit(self, name: str, start: Prior, **structure: Any) -> Prior:
        structure.setdefault("penalty", self.penalty[:, None])
        return fit_prior(
            self.tasks,
            self._warm(name, start),
            Structure(learn_noise=not self.logistic, restricted=True, **structure),
            sweeps=self.sweeps,
            tolerance=0.02 + _NEGLIGIBLE_A_ROW * self.n_observations,
        )

    def tune_penalty(self, prior: Prior) -> None:
        """Give each family the evidence's variance, and let a strong feature stand out from it."""
        squares, doubt = prior.centre[:, 0] ** 2, np.diag(prior.centre_covariance)
        known = np.clip(1 - self.penalty * doubt, 0, 1)
        # One imaginary feature of modest effect keeps a family's variance off zero.
        modest = (2.0 if self.logistic else 0.2) / np.maximum(
            np.bincount(self.families, known > 1e-9), 1
        )
        shared = (np.bincount(self.families, squares) + modest) / (
            np.bincount(self.families, known) + 1
        )
        tuned = (known + 2) / (squares + 2 * shared[self.families])
        settled = (self.penalty == _WEAK_PENALTY) | (self.penalty == _FIXED_AT_ZERO)
        self.penalty = np.where(settled, self.penalty, tuned)

    def _warm(self, name: str, start: Prior) -> Prior:
        """Return `start` with the variances that this expert had before, where it had them."""
        old = self.previous.get(name)
        if old is None:
            return start
        shared = np.flatnonzero(np.diag(old.residual) * np.diag(start.residual)[: len(old.centre)])
        residual = start.residual.copy()
        residual[np.ix_(shared, shared)] = old.residual[np.ix_(shared, shared)]
        return replace(start, residual=residual, noise=min(start.noise, old.noise))


def first_penalty(n_features: int) -> Floats:
    """Return the centre's ridge before any tuning."""
    return np.append(_WEAK_PENALTY, np.ones(n_features - 1))


def fit_linear(fitter: Fitter, names: Collection[str], varies: Bools) -> dict[str, Prior]:
    """Return the priors of the linear experts in `names`, and of those that they build on.

    Only a feature that `varies` within tasks can have a slope for each.
    """
    d = len(fitter.families)
    only_intercept = np.arange(d) == 0
    free = varies | only_intercept
    families, singly = np.where(free, fitter.families, -1), np.where(free, np.arange(d), -1)
    priors: dict[str, Prior] = {}

    start = Prior.around_zero(0.5 * only_intercept)
    if old := fitter.previous.get("intercept"):
        centre = np.pad(old.centre, ((0, d - len(old.centre)), (0, 0)))
        start = replace(start, centre=centre, noise=old.noise)
    anchor = np.diag(0.3 * start.noise * only_intercept)
    base = priors["intercept"] = fitter.fit(
        "intercept", start, groups=only_intercept - 1, anchor=anchor, strength=0.1
    )
    fitter.tune_penalty(base)
    slopes = free * 0.3 * base.noise / math.sqrt(np.count_nonzero(free))
    anchor = np.diag(np.where(only_intercept, 0.3 * base.noise, slopes))

    if "pooled" in names:
        start = replace(base, residual=np.zeros((d, d)))
        pooled = fitter.fit("pooled", start, groups=np.full(d, -1), anchor=anchor, strength=1.0)
        # Stand-ins for classes need some doubt: without it, a sure mistake has no curvature.
        doubt = pooled.centre_covariance * fitter.logistic
        priors["pooled"] = replace(pooled, centre_covariance=doubt)
    if "no_transfer" in names:
        wide = np.diag(
            np.where(only_intercept, 4.0 if fitter.logistic else 100.0, free / free.sum())
        )
        start = replace(base, centre=np.zeros((d, 1)), residual=wide)
        alone = fitter.fit(
            "no_transfer",
            start,
            groups=np.minimum(families, 1),
            anchor=wide,
            strength=1.0,
            penalty=_FIXED_AT_ZERO,
        )
        alone.residual[0, 0] = wide[0, 0]  # ridge regression leaves its intercept free
        priors["no_transfer"] = replace(alone, centre_covariance=np.zeros((d, d)))
    if not {"isotropic", "diagonal", "full", "low_rank"} & set(names):
        return priors

    start = replace(base, residual=np.where(only_intercept, base.residual, anchor))
    isotropic = fitter.fit("isotropic", start, groups=families, anchor=anchor, strength=0.1)
    fitter.tune_penalty(isotropic)
    diagonal = fitter.fit(
        "diagonal", isotropic, groups=singly, anchor=isotropic.residual, strength=1.0
    )
    fitter.tune_penalty(diagonal)
    priors |= {"isotropic": isotropic, "diagonal": diagonal}
    if {"full", "low_rank"} & set(names):
        priors["full"] = _fit_correlated(fitter, "full", diagonal, free)
    if "low_rank" in names:
        priors["low_rank"] = _fit_low_rank(fitter, priors["full"], isotropic, families)
    return priors


def _fit_correlated(fitter: Fitter, name: str, diagonal: Prior, free: Bools) -> Prior:
    """Fit a full covariance, shrunk towards `diagonal` by one imaginary task a coefficient."""
    start = replace(diagonal, residual=diagonal.residual * free)
    strength = float(np.count_nonzero(free))
    return fitter.fit(
        name, start, groups=free - 1, anchor=start.residual, strength=strength, correlated=True
    )


def _fit_low_rank(fitter: Fitter, full: Prior, isotropic: Prior, families: Ints) -> Prior:
    """Fit a basis and a residual, starting from the directions in which tasks differ most."""
    d, n_free = len(families), np.count_nonzero(families >= 0)
    rank = max(1, min(int(math.sqrt(n_free)), _LARGEST_SYSTEM // d - 1))
    variances = np.diag(isotropic.residual)
    values, axes = np.linalg.eigh(full.residual)
    basis = axes[:, -rank:] * np.sqrt(0.8 * np.maximum(values[-rank:], 0))
    start = replace(full, basis=basis, residual=0.5 * isotropic.residual)
    loading_penalty = rank / np.maximum(variances, 1 / _FIXED_AT_ZERO)
    return replace(fitter, previous={}).fit(
        "low_rank",
        start,
        groups=families,
        anchor=start.residual,
        strength=0.5,
        penalty=np.column_stack([fitter.penalty, np.tile(loading_penalty[:, None], rank)]),
    )


def flexible_start(linear: Prior, penalty: Floats, n_ramps: int) -> tuple[Prior, Floats]:
    """Return the prior and the ridge to start from on [1, trees, fit, ramps, other features].

    The shared fit has no mean of its own, which would undo the ridge. It is there so that a
    task can follow it more or less steeply.
    """
    ramps = np.ones(n_ramps)
    variances = np.insert(np.diag(linear.residual), 1, [0.01, 0.01, *(0.1 * linear.noise * ramps)])
    centre = np.insert(linear.centre[:, 0], 1, [1.0, 0.0, *(0 * ramps)])
    start = replace(Prior.around_zero(variances, noise=linear.noise), centre=centre[:, None])
    return start, np.insert(penalty, 1, [_WEAK_PENALTY, _FIXED_AT_ZERO, *(ramps / linear.noise)])


def fit_slopes(fitter: Fitter, start: Prior, anchor: Prior, n_ramps: int) -> Prior:
    """Fit the flexible features' reference: independent slopes, and one variance for ramps."""
    groups = np.where(np.diag(anchor.residual) > 0, np.arange(len(fitter.families)), -1)
    groups[3 : 3 + n_ramps] = 3
    prior = fitter.fit("trees_slopes", start, groups=groups, anchor=anchor.residual, strength=0.5)
    fitter.tune_penalty(prior)
    return prior


def fit_flexible(
    fitter: Fitter, names: Collection[str], slopes: Prior, n_ramps: int, curve_feature: int
) -> dict[str, Prior]:
    """Return the priors of the flexible experts in `names`, which build on `slopes`."""
    position, free = np.arange(len(fitter.families)), np.diag(slopes.residual) > 0
    subsets = {
        "trees": position < 3,
        "curve": (position < 3 + n_ramps) | (position == 2 + n_ramps + curve_feature),
        "trees_full": free,
    }
    priors = {"trees_slopes": slopes}
    for name in subsets.keys() & set(names):
        priors[name] = _fit_correlated(fitter, name, slopes, free & subsets[name])
    return {name: priors[name] for name in FLEXIBLE if name in priors}

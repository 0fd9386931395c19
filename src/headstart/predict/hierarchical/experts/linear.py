"""The experts whose features are the table's own columns, in standard units.

Richer experts are shrunk towards simpler ones, so a rich expert with few tasks behaves like the
simple one that it builds on.
"""

import math
from dataclasses import replace

import numpy as np

from headstart._utils.arrays import Bools, Floats, Ints
from headstart.basis.prior import Prior
from headstart.predict.hierarchical.experts.fitting import FIXED_AT_ZERO, Expert, Fitter

_FIRST_LEVEL_VARIANCE = 0.5  # half of the target's, where a first fit starts
_ANCHOR = 0.3  # the variance that an imaginary task shows, as a share of the noise
_LOOSE, _FIRM = 0.1, 1.0  # imaginary tasks, for a variance that many features share; for one's own
_FREE_LEVEL = 100.0  # ten s.d. of the target: learning alone hardly shrinks its level
_FREE_LEVEL_ON_LINK = 4.0  # wider would make one row of a class a certainty
_SHARE_IN_BASIS = 0.8  # of the leading variances, where the low-rank fit starts
_LARGEST_SYSTEM = 1500  # unknowns in the Kronecker update: about a tenth of a second a sweep


def _level(fitter: Fitter) -> Bools:
    return np.asarray(np.arange(len(fitter.free)) == 0)


def _by_block(fitter: Fitter) -> Ints:
    return np.where(fitter.free, fitter.blocks, -1)


def _anchor(fitter: Fitter, noise: float) -> Floats:
    slopes = fitter.free / math.sqrt(np.count_nonzero(fitter.free))
    return np.diag(_ANCHOR * noise * np.where(_level(fitter), 1.0, slopes))


def _fit_intercept(fitter: Fitter) -> Prior:
    level = _level(fitter)
    start = Prior.around_zero(np.where(level, _FIRST_LEVEL_VARIANCE, 0.0))
    if old := fitter.previous.get("intercept"):
        centre = np.pad(old.centre, ((0, len(level) - len(old.centre)), (0, 0)))
        start = replace(start, centre=centre, noise=old.noise)
    anchor = np.diag(_ANCHOR * start.noise * level)
    prior = fitter.fit("intercept", start, groups=level - 1, anchor=anchor, strength=_LOOSE)
    fitter.tune_penalty(prior)
    return prior


def _fit_pooled(fitter: Fitter, intercept: Prior) -> Prior:
    start = replace(intercept, residual=np.zeros_like(intercept.residual))
    nothing = np.full(len(fitter.free), -1)
    prior = fitter.fit("pooled", start, groups=nothing, anchor=start.residual, strength=_FIRM)
    # Sites need some doubt: without it, a sure mistake has no curvature.
    return replace(prior, centre_covariance=prior.centre_covariance * (not fitter.has_noise))


def _fit_alone(fitter: Fitter, intercept: Prior) -> Prior:
    level = _FREE_LEVEL if fitter.has_noise else _FREE_LEVEL_ON_LINK
    wide = np.diag(np.where(_level(fitter), level, fitter.free / fitter.free.sum()))
    prior = fitter.fit(
        "no_transfer",
        replace(intercept, centre=np.zeros_like(intercept.centre), residual=wide),
        groups=np.minimum(_by_block(fitter), 1),
        anchor=wide,
        strength=_FIRM,
        penalty=FIXED_AT_ZERO,
    )
    prior.residual[0, 0] = level  # ridge regression leaves its intercept free
    fitter.fix("no_transfer")
    return replace(prior, centre_covariance=np.zeros_like(wide))


def _fit_isotropic(fitter: Fitter, intercept: Prior) -> Prior:
    anchor = _anchor(fitter, intercept.noise)
    start = replace(intercept, residual=np.where(_level(fitter), intercept.residual, anchor))
    prior = fitter.fit("isotropic", start, groups=_by_block(fitter), anchor=anchor, strength=_LOOSE)
    fitter.tune_penalty(prior)
    return prior


def _fit_diagonal(fitter: Fitter, isotropic: Prior) -> Prior:
    singly = np.where(fitter.free, np.arange(len(fitter.free)), -1)
    anchor = isotropic.residual
    prior = fitter.fit("diagonal", isotropic, groups=singly, anchor=anchor, strength=_FIRM)
    fitter.tune_penalty(prior)
    return prior


def _fit_full(fitter: Fitter, diagonal: Prior) -> Prior:
    return fitter.fit_correlated("full", diagonal, fitter.free)


def _fit_low_rank(fitter: Fitter, full: Prior, isotropic: Prior) -> Prior:
    """Fit a basis and a residual, starting from the directions in which tasks differ most."""
    d, n_free = len(fitter.free), np.count_nonzero(fitter.free)
    rank = max(1, min(int(math.sqrt(n_free)), _LARGEST_SYSTEM // d - 1))
    values, axes = np.linalg.eigh(full.residual)
    basis = axes[:, -rank:] * np.sqrt(_SHARE_IN_BASIS * np.maximum(values[-rank:], 0))
    start = replace(full, basis=basis, residual=isotropic.residual / 2)
    loading_penalty = rank / np.maximum(np.diag(isotropic.residual), 1 / FIXED_AT_ZERO)
    return fitter.fit(
        "low_rank",
        start,
        warm=False,
        groups=_by_block(fitter),
        anchor=start.residual,
        strength=_FIRM / 2,
        penalty=np.column_stack([fitter.penalty, np.tile(loading_penalty[:, None], rank)]),
    )


DIAGONAL = Expert(
    name="diagonal",
    description="a level and slopes for each task, each with its own variance",
    fit=_fit_diagonal,
    builds_on=("isotropic",),
)
INTERCEPT = Expert(
    name="intercept",
    description="a level for each task",
    fit=_fit_intercept,
    has_task_slopes=False,
)
LINEAR = (
    DIAGONAL,
    Expert(
        name="full",
        description="a level and slopes for each task, correlated",
        fit=_fit_full,
        builds_on=("diagonal",),
    ),
    Expert(
        name="isotropic",
        description="a level and slopes for each task, with one variance for each kind of column",
        fit=_fit_isotropic,
        builds_on=("intercept",),
    ),
    INTERCEPT,
    Expert(
        name="low_rank",
        description="tasks differ along a few shared directions, plus a small residual",
        fit=_fit_low_rank,
        builds_on=("full", "isotropic"),
    ),
    Expert(
        name="pooled",
        description="one line for all tasks",
        fit=_fit_pooled,
        builds_on=("intercept",),
        has_task_effects=False,
        has_task_slopes=False,
    ),
    Expert(
        name="no_transfer",
        description="ridge regression for each task alone",
        fit=_fit_alone,
        builds_on=("intercept",),
        prior_weight=0.2,  # learning alone has to earn its weight
        may_rest=False,  # a task unlike all others may come at any time
        has_task_slopes=False,
    ),
)

"""The forms of Gaussian prior in the pool, and how each is fitted.

Linear experts see the table's own columns, in standard units. Flexible ones also see boosted trees,
and a curve for each task. A richer expert is shrunk towards a simpler one, so with few tasks it
behaves like the one that it builds on.
"""

import math
from collections.abc import Callable, Collection
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from headstart._utils.arrays import Bools, Floats, Ints
from headstart.basis.evidence import Evidence
from headstart.basis.fitting import fit_prior, priors_without
from headstart.basis.prior import Prior, Structure
from headstart.basis.quadratics import Quadratics
from headstart.errors import InputError
from headstart.predict.hierarchical.features import FlexibleColumns

FIXED_AT_ZERO = 1e12  # a ridge that no data can overcome
WEAK_PENALTY = 0.05  # on a coefficient that should be free, such as the intercept
_NEGLIGIBLE = 0.02  # a fit stops at a step worth this much log likelihood,
_NEGLIGIBLE_A_ROW = 3e-4  # and this much more for each row: about 0.03% of the error
_MODEST_EFFECT = 0.2  # the variance that one imaginary feature explains, in standard units
_MODEST_EFFECT_ON_LINK = 2.0  # the same in log-odds or logs, which are not standardised
_WORK_A_FIT = 1e9  # multiplications that one expert's fit may spend, beyond its first sweep
_MOST_SWEEPS = 12  # later refits start from these, so the fit goes on converging

_FIRST_LEVEL_VARIANCE = 0.5  # half of the target's, where a first fit starts
_ANCHOR = 0.3  # the variance that an imaginary task shows, as a share of the noise
_LOOSE, _FIRM = 0.1, 1.0  # imaginary tasks, for a variance that many features share; for one's own
_FREE_LEVEL = 100.0  # ten s.d. of the target: learning alone hardly shrinks its level
_FREE_LEVEL_ON_LINK = 4.0  # wider would make one row of a class a certainty
_SHARE_IN_BASIS = 0.8  # of the leading variances, where the low-rank fit starts
_LARGEST_SYSTEM = 1500  # unknowns in the Kronecker update: about a tenth of a second a sweep

_STEEPNESS_VARIANCE = 0.01  # a task follows the shared fit within about 10%, until shown otherwise
_RAMP_VARIANCE = 0.1  # of the noise: a curve starts nearly flat
_STRENGTH = 0.5  # imaginary tasks at the starting variances


@dataclass(frozen=True, kw_only=True)
class Expert:
    """A form of Gaussian prior on a task's coefficients.

    Attributes
    ----------
    fit
        Takes a `Fitter` and the priors that it `builds_on`, and returns its own.
    is_flexible : bool
        Whether it sees the trees and the curve, beside the linear features.
    prior_weight : float
        Its weight before any evidence, relative to the others'.
    may_rest : bool
        Whether it may be left out between two refits, once it has lost.
    has_task_effects, has_task_slopes : bool
        Whether tasks can differ under it at all, and whether each has slopes that draw on others'.
    correlates_all : bool
        Whether it learns how all of a task's coefficients vary together, which takes many tasks.
    """

    name: str
    description: str
    fit: Callable[..., Prior]
    builds_on: tuple[str, ...] = ()
    is_flexible: bool = False
    prior_weight: float = 1.0
    may_rest: bool = True
    has_task_effects: bool = True
    has_task_slopes: bool = True
    correlates_all: bool = False

    @property
    def newcomer_variance(self) -> float:
        """A task's prior variance for a feature that is newer than the prior."""
        return float(self.has_task_effects)


@dataclass
class Fitter:
    """Fits one prior after another to the same tasks, tuning the centre's ridge as it goes.

    Attributes
    ----------
    blocks : (d,)
        Features of one block start with one variance and one penalty. The intercept is alone.
    free : (d,)
        Which features can have a coefficient for each task.
    penalty : (d,)
    has_noise : bool
        Whether the target is standardised, with a noise to fit.
    previous
        The last refit's priors, to start from. They may have fewer features.
    is_routine : bool
        Whether those had as many tasks to draw from, so that one more sweep will do for them.
    columns, start, anchor
        For flexible experts: where their features are, a prior to start from, and one to shrink to.
    priors
        Those fitted so far.
    """

    tasks: Quadratics | Callable[[Prior], Evidence]
    n_observations: int
    blocks: Ints
    free: Bools
    penalty: Floats
    has_noise: bool
    sweeps: int
    previous: dict[str, Prior] = field(default_factory=dict)
    is_routine: bool = False
    columns: FlexibleColumns | None = None
    start: Prior | None = None
    anchor: Prior | None = None
    priors: dict[str, Prior] = field(default_factory=dict)
    _structures: dict[str, Structure] = field(default_factory=dict)

    def fit(self, name: str, start: Prior, *, warm: bool = True, **structure: Any) -> Prior:
        """Improve `start` within a `Structure`, from the variances that `name` had before."""
        structure.setdefault("penalty", self.penalty[:, None])
        self._structures[name] = Structure(learn_noise=self.has_noise, restricted=True, **structure)
        return fit_prior(
            self.tasks,
            self._warm(name, start) if warm else start,
            self._structures[name],
            sweeps=1 if self.is_routine and name in self.previous else self.sweeps,
            tolerance=_NEGLIGIBLE + _NEGLIGIBLE_A_ROW * self.n_observations,
        )

    def fit_correlated(self, name: str, diagonal: Prior, free: Bools) -> Prior:
        """Fit a full covariance, shrunk towards `diagonal` by one imaginary task a coefficient."""
        start = replace(diagonal, residual=diagonal.residual * free)
        strength = float(np.count_nonzero(free))
        return self.fit(
            name, start, groups=free - 1, anchor=start.residual, strength=strength, correlated=True
        )

    def fix(self, name: str) -> None:
        """Have an expert tried with the prior that it serves, which no fit would give again."""
        del self._structures[name]

    def without_each(self, name: str, folds: list[Quadratics]) -> list[Prior]:
        """Return about what a fitted expert's prior would be without each of these folds."""
        if name not in self._structures:
            return [self.priors[name]] * len(folds)
        return priors_without(folds, self.priors[name], self._structures[name])

    def tune_penalty(self, prior: Prior) -> None:
        """Give each block the evidence's variance, and let a strong feature stand out from it."""
        squares, doubt = prior.centre[:, 0] ** 2, np.diag(prior.centre_covariance)
        known = np.clip(1 - self.penalty * doubt, 0, 1)
        # One imaginary feature of modest effect keeps a block's variance off zero.
        modest = _MODEST_EFFECT if self.has_noise else _MODEST_EFFECT_ON_LINK
        each = modest / np.maximum(np.bincount(self.blocks, known > 1e-9), 1)
        shared = (np.bincount(self.blocks, squares) + each) / (np.bincount(self.blocks, known) + 1)
        tuned = (known + 2) / (squares + 2 * shared[self.blocks])
        settled = (self.penalty == WEAK_PENALTY) | (self.penalty == FIXED_AT_ZERO)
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
    return np.append(WEAK_PENALTY, np.ones(n_features - 1))


def affordable_sweeps(tasks: Quadratics, effort: float = 1.0) -> int:
    """Return how many passes over the tasks one expert's fit may make."""
    width = tasks.rows.shape[1]
    work = 3 * len(tasks.rows) * width**2 + 20 * width**3
    return min(1 + int(effort * _WORK_A_FIT / work), _MOST_SWEEPS)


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
        correlates_all=True,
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
        correlates_all=True,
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


TREES_CORRECT = INTERCEPT.name  # the linear expert whose errors the trees are grown on
STARTS_FROM = DIAGONAL.name


def flexible_start(
    linear: Prior, penalty: Floats, blocks: Ints, columns: FlexibleColumns
) -> tuple[Prior, Floats, Ints]:
    """Return the prior, the ridge and the blocks to start from, given the linear features'.

    The shared fit has no mean of its own, which would undo the ridge. It is there so that a
    task can follow it more or less steeply.
    """
    ramps = _RAMP_VARIANCE * linear.noise
    variances = columns.joined(
        np.diag(linear.residual), _STEEPNESS_VARIANCE, _STEEPNESS_VARIANCE, ramps
    )
    centre = columns.joined(linear.centre[:, 0], trees=1.0, fit=0.0, ramps=0.0)
    return (
        replace(Prior.around_zero(variances, noise=linear.noise), centre=centre[:, None]),
        columns.joined(penalty, WEAK_PENALTY, FIXED_AT_ZERO, 1 / linear.noise),
        columns.joined(blocks, *(blocks.max() + 1 + np.arange(3))),
    )


def _fit_slopes(fitter: Fitter) -> Prior:
    assert fitter.columns and fitter.start and fitter.anchor  # noqa: PT018
    groups = np.where(fitter.free, np.arange(len(fitter.free)), -1)
    groups[fitter.columns.ramps] = fitter.columns.ramps.start
    anchor = fitter.anchor.residual
    prior = fitter.fit(
        "trees_slopes", fitter.start, groups=groups, anchor=anchor, strength=_STRENGTH
    )
    fitter.tune_penalty(prior)
    return prior


def _level_and_steepness(fitter: Fitter) -> Bools:
    assert fitter.columns
    chosen = np.zeros(len(fitter.free), bool)
    chosen[[0, fitter.columns.trees, fitter.columns.fit]] = True
    return chosen


def _fit_trees(fitter: Fitter, slopes: Prior) -> Prior:
    return fitter.fit_correlated("trees", slopes, fitter.free & _level_and_steepness(fitter))


def _fit_curve(fitter: Fitter, slopes: Prior) -> Prior:
    assert fitter.columns
    chosen = _level_and_steepness(fitter)
    chosen[fitter.columns.ramps] = chosen[fitter.columns.curve_feature] = True
    return fitter.fit_correlated("curve", slopes, fitter.free & chosen)


def _fit_trees_full(fitter: Fitter, slopes: Prior) -> Prior:
    return fitter.fit_correlated("trees_full", slopes, fitter.free)


SLOPES = Expert(
    name="trees_slopes",
    description="trees, with a level, slopes and a smooth curve for each task, independently",
    fit=_fit_slopes,
    is_flexible=True,
)
FLEXIBLE = (
    SLOPES,
    *(
        Expert(
            name=name,
            description=text,
            fit=fit,
            builds_on=(SLOPES.name,),
            is_flexible=True,
            correlates_all=fit is _fit_trees_full,
        )
        for name, fit, text in [
            ("trees", _fit_trees, "trees, with each task's level and how steeply it follows them"),
            ("curve", _fit_curve, "trees, with a level and a curve whose covariance is learned"),
            (
                "trees_full",
                _fit_trees_full,
                "trees, with a level, slopes and a curve, all correlated",
            ),
        ]
    ),
)


# Of the experts with the same features, the first in a pool is the reference: it makes the sites.
EXPERTS: dict[str, Expert] = {expert.name: expert for expert in (*LINEAR, *FLEXIBLE)}


def choose_pool(experts: str | Collection[str]) -> list[str]:
    """Return the names that the `experts` setting stands for, linear ones first."""
    every = sorted(EXPERTS, key=lambda name: EXPERTS[name].is_flexible)
    pools = {"all": every, "linear": linear_experts(every)}
    names = pools.get(experts, [experts]) if isinstance(experts, str) else experts
    if not isinstance(names, Collection) or not len(names) or set(names) - set(every):
        raise InputError(
            f"experts must be 'all', 'linear' or a list from {', '.join(every)}; got {experts!r}"
        )
    return [name for name in every if name in names]


def linear_experts(names: Collection[str]) -> list[str]:
    return [name for name in names if not EXPERTS[name].is_flexible]


def flexible_experts(names: Collection[str]) -> list[str]:
    return [name for name in names if EXPERTS[name].is_flexible]


def fit_experts(fitter: Fitter, names: Collection[str]) -> dict[str, Prior]:
    """Return the priors of these experts, and of those that they build on."""
    for name in names:
        if name not in fitter.priors:
            expert = EXPERTS[name]
            fit_experts(fitter, expert.builds_on)
            fitter.priors[name] = expert.fit(fitter, *map(fitter.priors.get, expert.builds_on))
    return fitter.priors

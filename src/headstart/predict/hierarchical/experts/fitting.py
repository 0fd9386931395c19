"""What an expert is, and the fitter that it fits its prior with."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from headstart._utils.arrays import Bools, Floats, Ints
from headstart.basis.evidence import Evidence
from headstart.basis.fitting import fit_prior, priors_without
from headstart.basis.prior import Prior, Structure
from headstart.basis.quadratics import Quadratics
from headstart.predict.hierarchical.features import FlexibleColumns

FIXED_AT_ZERO = 1e12  # a ridge that no data can overcome
WEAK_PENALTY = 0.05  # on a coefficient that should be free, such as the intercept
_NEGLIGIBLE = 0.02  # a fit stops at a step worth this much log likelihood,
_NEGLIGIBLE_A_ROW = 3e-4  # and this much more for each row: about 0.03% of the error
_MODEST_EFFECT = 0.2  # the variance that one imaginary feature explains, in standard units
_MODEST_EFFECT_ON_LINK = 2.0  # the same in log-odds or logs, which are not standardised
_WORK_A_FIT = 1e9  # multiplications that one expert's fit may spend, beyond its first sweep
_MOST_SWEEPS = 12  # later refits start from these, so the fit goes on converging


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

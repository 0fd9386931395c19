"""What the tasks learned so far say about the next: ways to start it, and a prior for it."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from headstart._utils.arrays import Floats
from headstart.aggregation.adahedge import AdaHedge
from headstart.basis.prior import Prior
from headstart.control.constraints.projection import project
from headstart.control.estimators.surrogate import Surrogate, minimiser
from headstart.control.methods.priors import fit_fleet_prior
from headstart.control.methods.scaling import Ratios
from headstart.control.task import Task

STARTS = ("safe_gains", "mean", "shifted", "basis", "descriptors", "log_descriptors", "scaled")

_KNEE = 0.5  # the size, in the priors' units, at which arcsinh turns from a line to a logarithm
_FARTHEST = 3.0  # standard deviations: a line through a few tasks says little far outside them
_LOG_RIDGE = 0.5  # tasks' worth of belief that a standardised descriptor has no effect
_LOG_MISFIT = 2.0  # times a straight line's error, past which the logarithmic line is dropped
_CLOSE_ENOUGH = 0.1  # of a round's worth of learning: starts nearer than this count as alike


@dataclass(frozen=True)
class Described:
    """What standardised descriptors predict.

    Attributes
    ----------
    middle, inverse_spread : (p,)
    prior : Prior
        Its mean is linear in them.
    log_fit : (1 + p, d) or None
        A line for the arcsinh of the coefficients. Gains often scale with a plant's size, and a
        straight line through heavy plants then misses light ones, which are the most sensitive.
        None where it fits far worse than that line, as when gains must cancel against a bias.
    """

    middle: Floats
    inverse_spread: Floats
    prior: Prior
    log_fit: Floats | None

    def standardised(self, descriptors: Floats) -> Floats:
        standard = (descriptors - self.middle) * self.inverse_spread
        return np.asarray(np.clip(standard, -_FARTHEST, _FARTHEST))


@dataclass(frozen=True)
class Transfer:
    """One fit to the fleet.

    Attributes
    ----------
    mean, shift : (d,)
        The tasks' mean coefficients, and their mean move from their safe coefficients.
    metric : (d, d)
        Their typical curvature.
    unit : (d,)
        The priors are on coefficients / unit.
    weights : (len(STARTS),)
    caution : float
        How far a start is drawn back towards the safe gains. It follows the share of tasks whose
        start failed, since no quadratic shows where stability ends.
    plain, described : the fits without and with descriptors, or None
    ratios : Ratios or None
        Fitted where most tasks have no critic. Such loops differ widely in units, so a start is
        best measured against the task's own safe gains.
    """

    mean: Floats
    shift: Floats
    metric: Floats
    unit: Floats
    weights: Floats
    caution: float = 0.0
    plain: Prior | None = None
    described: Described | None = None
    ratios: Ratios | None = None

    @classmethod
    def warm_start(cls, tasks: list[Task], surrogates: list[Surrogate]) -> Self:
        """Return the transfer that always starts from the mean."""
        importance = np.array([task.weight for task in tasks])
        share = importance / importance.sum()
        coefficients = np.array([task.coefficients for task in tasks])
        curvatures = np.array([surrogate.curvature for surrogate in surrogates])
        diagonals = np.einsum("tii->ti", curvatures)
        typical = np.median(diagonals, axis=0)
        typical[typical == 0] = 1.0
        metric = np.tensordot(share / np.mean(diagonals / typical, axis=1), curvatures, 1)
        # The floor is one standard deviation of exploration, for fleets whose gains are near 0.
        size = max(np.mean(share @ coefficients**2 * typical), 1 / len(typical))
        mean = share @ coefficients
        shift = mean - share @ np.array([task.safe_coefficients for task in tasks])
        return cls(mean, shift, metric, np.sqrt(size / typical), np.eye(len(STARTS))[1])

    @classmethod
    def fit(
        cls,
        tasks: list[Task],
        surrogates: list[Surrogate],
        offers: list[Floats | None],
        rank: int,
        caution: float,
        relative: bool,
    ) -> Self:
        """Fit the priors, and weigh the starts by what each would have cost.

        `offers` holds the `starts` that each task was offered, before its own episodes.
        """
        warm = cls.warm_start(tasks, surrogates)
        unit, learned = warm.unit, np.array([task.coefficients for task in tasks])
        importance = np.array([task.weight for task in tasks])
        importance /= importance.mean()
        grams = np.array([surrogate.gram for surrogate in surrogates])
        vectors = np.array([surrogate.vector for surrogate in surrogates])
        optima = minimiser(grams, vectors, learned)
        losses = [
            importance[t] * _start_losses(offer, learned[t], optima[t], surrogates[t].curvature)
            for t, offer in enumerate(offers)
            if offer is not None
        ]
        # A critic's gains may have to cancel each other, which ratios taken one by one would undo.
        n_starts = len(STARTS) - (not relative)
        hedge = AdaHedge.start(n_starts)
        hedge.play(np.ascontiguousarray(np.reshape(losses, (-1, len(STARTS)))[:, :n_starts]))
        weights = np.pad(hedge.weights(), (0, len(STARTS) - n_starts))
        if relative and len(losses) < 2:
            weights = np.eye(len(STARTS))[-1]

        fleet = grams * np.outer(unit, unit), vectors * unit, optima / unit, importance
        plain, described = fit_fleet_prior(*fleet, np.zeros((len(tasks), 0)), rank), None
        known = np.flatnonzero([task.descriptors is not None for task in tasks])
        if len(known) > 1:
            descriptors = np.array([tasks[t].descriptors for t in known])
            own, metric = [part[known] for part in fleet], warm.metric * np.outer(unit, unit)
            described = _describe(own, learned[known] / unit, descriptors, rank, metric)
        ratios = Ratios.fit(tasks) if relative else None
        return replace(
            warm, weights=weights, caution=caution, plain=plain, described=described, ratios=ratios
        )

    def starts(self, task: Task) -> Floats:
        """Return a feasible start of each kind in `STARTS`, as rows."""
        safe = task.safe_coefficients
        linear = logarithmic = basis = self.mean
        if self.plain is not None:
            linear = logarithmic = basis = self.plain.centre[:, 0] * self.unit
        if self.described is not None and task.descriptors is not None:
            inputs = np.append(1, self.described.standardised(task.descriptors))
            linear = logarithmic = self.described.prior.centre @ inputs * self.unit
            if self.described.log_fit is not None:
                logarithmic = _KNEE * np.sinh(inputs @ self.described.log_fit) * self.unit
        scaled = safe if self.ratios is None else self.ratios.predict(task)
        wanted = self.mean, safe + self.shift, basis, linear, logarithmic, scaled
        found = [project(task.limits, start, self.metric) for start in wanted]
        return np.array([safe, *(safe if start is None else start for start in found)])

    def pull(self, task: Task) -> tuple[Floats, Floats]:
        """Return the task's prior as a quadratic (G, v): each prior's, times its starts' weight."""
        d = len(self.unit)
        gram, vector = np.zeros((d, d)), np.zeros(d)
        if self.plain is None:
            return gram, vector
        priors = [self.plain.for_task()] * 2
        if self.described is not None and task.descriptors is not None:
            priors[1] = self.described.prior.for_task(self.described.standardised(task.descriptors))
        shares = (
            self.weights[STARTS.index("basis")],
            self.weights[STARTS.index("descriptors") : -1].sum(),
        )
        for share, (mean, covariance) in zip(shares, priors, strict=True):
            precision = share * np.linalg.inv(covariance)
            gram, vector = gram + precision, vector + precision @ mean
        return gram / np.outer(self.unit, self.unit), vector / self.unit


def _describe(
    fleet: list[Floats], learned: Floats, descriptors: Floats, rank: int, metric: Floats
) -> Described:
    grams, vectors, optima, importance = fleet
    middle, spread = descriptors.mean(axis=0), descriptors.std(axis=0)
    inverse_spread = 1 / np.where(spread > 1e-12 * np.abs(middle), spread, np.inf)
    standard = (descriptors - middle) * inverse_spread
    prior = fit_fleet_prior(grams, vectors, optima, importance, standard, rank)
    inputs = np.column_stack([np.ones(len(standard)), standard])
    weighted, ridge = (
        inputs.T * importance,
        np.diag(np.append(0.0, np.full(len(middle), _LOG_RIDGE))),
    )
    regress = np.linalg.solve(weighted @ inputs + ridge, weighted)
    log_fit = regress @ np.arcsinh(learned / _KNEE)
    curved, straight = (
        np.sum(importance @ ((learned - fitted) @ metric * (learned - fitted)))
        for fitted in (_KNEE * np.sinh(inputs @ log_fit), inputs @ (regress @ learned))
    )
    return Described(
        middle, inverse_spread, prior, log_fit if curved <= _LOG_MISFIT * straight else None
    )


def _start_losses(starts: Floats, learned: Floats, optimum: Floats, curvature: Floats) -> Floats:
    """Return the log of each start's excess on the surrogate, as learning cuts it geometrically."""
    errors = np.vstack([starts, learned]) - optimum
    values = np.sum(errors @ curvature * errors, axis=1)
    return np.asarray(np.log(values[:-1] - values.min() + _CLOSE_ENOUGH))

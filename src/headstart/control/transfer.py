"""What the tasks learned so far say about the next: ways to start it, and a prior for it."""

from dataclasses import dataclass, fields, replace
from functools import reduce
from operator import add
from typing import Self

import numpy as np

from headstart._arrays import Floats
from headstart.aggregation.adahedge import AdaHedge
from headstart.basis.evidence import Evidence, weigh_evidence
from headstart.basis.fitting import fit_prior
from headstart.basis.prior import Prior, Structure
from headstart.basis.quadratics import Quadratics
from headstart.control.projection import project
from headstart.control.surrogate import Surrogate, minimiser
from headstart.control.task import Task

STARTS = ("safe_gains", "mean", "shifted", "basis", "descriptors")

# These hold in coordinates where the fleet's coefficients have a mean square of 1.
_ANCHOR = 0.3**2  # the residual variance of one imaginary task
_PENALTY = 8.0
_SPECTRUM = (1e-3, 25.0)


@dataclass(frozen=True)
class Described:
    """A prior whose mean is linear in standardised descriptors."""

    prior: Prior
    middle: Floats
    inverse_spread: Floats

    def for_task(self, descriptors: Floats) -> tuple[Floats, Floats]:
        # A line through a few tasks says little about one far outside them.
        return self.prior.for_task(
            np.clip((descriptors - self.middle) * self.inverse_spread, -3, 3)
        )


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
    plain, described : priors without and with descriptors, or None
    weights : (len(STARTS),)
    """

    mean: Floats
    shift: Floats
    metric: Floats
    unit: Floats
    weights: Floats
    plain: Prior | None = None
    described: Described | None = None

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
    ) -> Self:
        """Fit the priors, and weigh the starts by what each would have cost.

        `offers` holds the `starts` that each task was offered, before its own episodes.
        """
        warm = cls.warm_start(tasks, surrogates)
        unit = warm.unit
        importance = np.array([task.weight for task in tasks])
        importance /= importance.mean()
        grams = np.array([surrogate.gram for surrogate in surrogates])
        vectors = np.array([surrogate.vector for surrogate in surrogates])
        optima = minimiser(grams, vectors, np.array([task.coefficients for task in tasks]))
        hedge = AdaHedge.start(len(STARTS))
        losses = [
            weight * _start_losses(offer, task.coefficients, optimum, surrogate.curvature)
            for task, surrogate, offer, optimum, weight in zip(
                tasks, surrogates, offers, optima, importance, strict=True
            )
            if offer is not None
        ]
        hedge.play(np.reshape(losses, (-1, len(STARTS))))

        fleet = _Fleet(grams * np.outer(unit, unit), vectors * unit, optima / unit, importance)
        plain, described = fleet.fit(rank), None
        known = np.flatnonzero([task.descriptors is not None for task in tasks])
        if len(known) > 1:
            descriptors = np.array([tasks[t].descriptors for t in known])
            middle, spread = descriptors.mean(axis=0), descriptors.std(axis=0)
            inverse = 1 / np.where(spread > 1e-12 * np.abs(middle), spread, np.inf)
            fleet = _Fleet(*(getattr(fleet, f.name)[known] for f in fields(fleet)))
            described = Described(
                fleet.fit(rank, (descriptors - middle) * inverse), middle, inverse
            )
        return replace(warm, weights=hedge.weights()[0], plain=plain, described=described)

    def starts(self, task: Task) -> Floats:
        """Return a feasible start of each kind in `STARTS`, as rows."""
        safe = task.safe_coefficients
        means = [mean * self.unit for mean, _ in self._priors(task)] or [self.mean] * 2
        found = [
            project(task.limits, a, self.metric) for a in (self.mean, safe + self.shift, *means)
        ]
        return np.array([safe, *(safe if start is None else start for start in found)])

    def pull(self, task: Task) -> tuple[Floats, Floats]:
        """Return the task's prior as a quadratic (G, v): each prior's, times its start's weight."""
        d = len(self.unit)
        gram, vector = np.zeros((d, d)), np.zeros(d)
        for weight, (mean, covariance) in zip(self.weights[-2:], self._priors(task), strict=False):
            precision = weight * np.linalg.inv(covariance)
            gram, vector = gram + precision, vector + precision @ mean
        return gram / np.outer(self.unit, self.unit), vector / self.unit

    def _priors(self, task: Task) -> list[tuple[Floats, Floats]]:
        if self.plain is None:
            return []
        plain = self.plain.for_task()
        if self.described is None or task.descriptors is None:
            return [plain, plain]
        return [plain, self.described.for_task(task.descriptors)]


def _start_losses(starts: Floats, learned: Floats, optimum: Floats, curvature: Floats) -> Floats:
    """Return the log of each start's excess on the surrogate, as learning cuts it geometrically."""
    errors = np.vstack([starts, learned]) - optimum
    values = np.sum(errors @ curvature * errors, axis=1)
    return np.asarray(np.log(values[:-1] - values.min() + 0.1))


@dataclass(frozen=True)
class _Fleet:
    """The tasks' quadratics, optima and weights, in the priors' coordinates."""

    grams: Floats
    vectors: Floats
    optima: Floats
    importance: Floats

    def fit(self, rank: int, descriptors: Floats | None = None) -> Prior:
        """Fit the centre alone, then add the basis along what it leaves unexplained.

        EM moves slowly between centre and basis, so a basis fitted first would keep what the
        descriptors can explain.
        """
        n_tasks, d = self.vectors.shape
        inputs = np.zeros((n_tasks, 0)) if descriptors is None else descriptors
        p = inputs.shape[1]
        rank = min(rank, max(n_tasks - p - 2, 0))
        # Tasks of about one weight share a pass.
        levels = 2 ** (np.round(4 * np.log2(self.importance)) / 4)
        groups = [
            (level, Quadratics.from_moments(self.grams[its], self.vectors[its], inputs[its]))
            for level in np.unique(levels)
            for its in [levels == level]
        ]

        def weigh(prior: Prior) -> Evidence:
            return reduce(add, (_times(weigh_evidence(g, prior), level) for level, g in groups))

        def structure(n_columns: int) -> Structure:
            return Structure(
                groups=np.zeros(d, np.int64),
                anchor=_ANCHOR * np.eye(d),
                strength=d,
                penalty=np.append(1e-3, np.full(n_columns, _PENALTY)),
                spectrum=_SPECTRUM,
            )

        start = Prior.around_zero(np.full(d, _ANCHOR), n_descriptors=p)
        prior = fit_prior(weigh, start, structure(p), sweeps=1)
        errors = self.optima - prior.centre[:, 0] - inputs @ prior.centre[:, 1:].T
        _, values, axes = np.linalg.svd(np.clip(errors, -3, 3), full_matrices=False)
        basis = axes[:rank].T * values[:rank] / np.sqrt(n_tasks)
        start = replace(start, centre=prior.centre, basis=basis)
        return fit_prior(weigh, start, structure(p + rank), sweeps=3)


def _times(evidence: Evidence, weight: float) -> Evidence:
    return Evidence(*(weight * getattr(evidence, f.name) for f in fields(evidence)))

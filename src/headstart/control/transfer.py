"""What the tasks learned so far say about the next: ways to start it, and a prior for it."""

from dataclasses import dataclass, fields, replace
from functools import reduce
from operator import add
from typing import Self

import numpy as np

from headstart._utils.arrays import Floats
from headstart.aggregation.adahedge import AdaHedge
from headstart.basis.evidence import Evidence, weigh_evidence
from headstart.basis.fitting import fit_prior
from headstart.basis.prior import Prior, Structure
from headstart.basis.quadratics import Quadratics
from headstart.control.constraints.projection import project
from headstart.control.estimator import Surrogate
from headstart.control.least_squares import minimiser
from headstart.control.task import Task

STARTS = ("safe_gains", "mean", "shifted", "basis", "descriptors", "log_descriptors", "scaled")

_KNEE = 0.5  # the size, in the priors' units, at which arcsinh turns from a line to a logarithm
_FARTHEST = 3.0  # standard deviations: a line through a few tasks says little far outside them
_LOG_RIDGE = 0.5  # tasks' worth of belief that a standardised descriptor has no effect
_LOG_MISFIT = 2.0  # times a straight line's error, past which the logarithmic line is dropped
_CLOSE_ENOUGH = 0.1  # of a round's worth of learning: starts nearer than this count as alike

# These hold in coordinates where the fleet's coefficients have a mean square of 1.
_ANCHOR = 0.3**2  # the residual variance of one imaginary task
_PENALTY = 8.0  # the prior precision of a slope or a basis entry: about a third is usual
_SPECTRUM = (1e-3, 25.0)  # keeps a column of the basis from vanishing for good, or running away
_MOST_RESIDUAL = 3.0  # so that one odd task cannot claim a column of the first basis

_RATIO_KNEE = 0.3  # of a ratio's typical size, below which its logarithm gives way to a line
_RATIO_RIDGE = 2.0  # tasks' worth of belief that a standardised descriptor has no effect


@dataclass(frozen=True)
class DescriptorFit:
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
class GainRatios:
    """Each gain's ratio to its safe value, for plants that differ in size, units or sign.

    They are ridge regressions of arcsinh(gain / reference / knee) on the descriptors.

    A gain's reference is its safe value. Where that is 0, as a PI loop's derivative gain is, it is
    the first safe gain of the same action that is not, or else 1. Each gain has a regression for
    each of those three cases.

    Attributes
    ----------
    middle, inverse_spread : (p,)
    lines : (3, d, 1 + p)
    knees : (3, d)
        A knee is 0 where no task has shown the case.
    """

    middle: Floats
    inverse_spread: Floats
    lines: Floats
    knees: Floats

    @classmethod
    def fit(cls, tasks: list[Task]) -> Self:
        described = np.array([t.descriptors for t in tasks if t.descriptors is not None], ndmin=2)
        middle, inverse_spread = _standardisation(described)
        d, p = tasks[0].gains.size, len(middle)
        fit = cls(middle, inverse_spread, np.zeros((3, d, 1 + p)), np.zeros((3, d)))
        inputs, weights = (
            np.array([fit._inputs(t) for t in tasks]),
            np.array([t.weight for t in tasks]),
        )
        references, cases = (np.array(part) for part in zip(*map(_references, tasks), strict=True))
        ratios = np.array([task.coefficients for task in tasks]) / references
        ridge = np.diag(np.append(0.0, np.full(p, _RATIO_RIDGE)))
        for j in range(d):
            for case in np.unique(cases[:, j]):
                its = cases[:, j] == case
                knee = _RATIO_KNEE * np.abs(ratios[its, j]).mean() + 1e-300
                values, x = np.arcsinh(ratios[its, j] / knee), inputs[its]
                weighted = x.T * weights[its] / weights[its].mean()
                line = np.linalg.solve(weighted @ x + ridge, weighted @ values)
                fit.lines[case, j], fit.knees[case, j] = line, knee
        return fit

    def predict(self, task: Task) -> Floats:
        """Return the task's likely coefficients."""
        references, cases = _references(task)
        at = cases, np.arange(len(cases))
        values, scales = self.lines[at] @ self._inputs(task), self.knees[at] * references
        return np.where(self.knees[at] > 0, scales * np.sinh(values), task.safe_coefficients)

    def _inputs(self, task: Task) -> Floats:
        if task.descriptors is None or not len(self.middle):
            return np.append(1.0, 0 * self.middle)
        standard = (task.descriptors - self.middle) * self.inverse_spread
        return np.append(1.0, standard.clip(-_FARTHEST, _FARTHEST))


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
    ratios : GainRatios or None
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
    described: DescriptorFit | None = None
    ratios: GainRatios | None = None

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
        plain, described = _fit_prior(*fleet, np.zeros((len(tasks), 0)), rank), None
        known = np.flatnonzero([task.descriptors is not None for task in tasks])
        if len(known) > 1:
            descriptors = np.array([tasks[t].descriptors for t in known])
            own, metric = [part[known] for part in fleet], warm.metric * np.outer(unit, unit)
            described = _fit_descriptors(own, learned[known] / unit, descriptors, rank, metric)
        ratios = GainRatios.fit(tasks) if relative else None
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

    def prior(self, task: Task) -> tuple[Floats, Floats]:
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


def _fit_descriptors(
    fleet: list[Floats], learned: Floats, descriptors: Floats, rank: int, metric: Floats
) -> DescriptorFit:
    grams, vectors, optima, importance = fleet
    middle, inverse_spread = _standardisation(descriptors)
    standard = (descriptors - middle) * inverse_spread
    prior = _fit_prior(grams, vectors, optima, importance, standard, rank)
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
    return DescriptorFit(
        middle, inverse_spread, prior, log_fit if curved <= _LOG_MISFIT * straight else None
    )


def _start_losses(starts: Floats, learned: Floats, optimum: Floats, curvature: Floats) -> Floats:
    """Return the log of each start's excess on the surrogate, as learning cuts it geometrically."""
    errors = np.vstack([starts, learned]) - optimum
    values = np.sum(errors @ curvature * errors, axis=1)
    return np.asarray(np.log(values[:-1] - values.min() + _CLOSE_ENOUGH))


def _fit_prior(
    grams: Floats, vectors: Floats, optima: Floats, weights: Floats, descriptors: Floats, rank: int
) -> Prior:
    """Fit a Gaussian prior on coefficients: its centre, then a basis along what that misses.

    EM moves slowly between centre and basis, so a basis fitted first would keep what the
    descriptors can explain. Every array has one entry a task; `descriptors` may have no columns.
    """
    (n_tasks, d), p = vectors.shape, descriptors.shape[1]
    rank = min(rank, max(n_tasks - p - 2, 0))
    levels = 2 ** (np.round(4 * np.log2(weights)) / 4)  # tasks of about one weight share a pass
    groups = [
        (level, Quadratics.from_moments(grams[its], vectors[its], descriptors[its]))
        for level in np.unique(levels)
        for its in [levels == level]
    ]

    def weigh(prior: Prior) -> Evidence:
        return reduce(add, (_times(weigh_evidence(group, prior), level) for level, group in groups))

    def structure(n_columns: int) -> Structure:
        return Structure(
            groups=np.zeros(d, np.int64),
            anchor=_ANCHOR * np.eye(d),
            strength=d,
            penalty=np.append(1e-3, np.full(n_columns, _PENALTY)),
            spectrum=_SPECTRUM,
        )

    start = Prior.around_zero(np.full(d, _ANCHOR), n_descriptors=p)
    centre = fit_prior(weigh, start, structure(p), sweeps=1).centre
    errors = optima - centre[:, 0] - descriptors @ centre[:, 1:].T
    _, values, axes = np.linalg.svd(
        np.clip(errors, -_MOST_RESIDUAL, _MOST_RESIDUAL), full_matrices=False
    )
    start = replace(start, centre=centre, basis=axes[:rank].T * values[:rank] / np.sqrt(n_tasks))
    return fit_prior(weigh, start, structure(p + rank), sweeps=2)


def _times(evidence: Evidence, weight: float) -> Evidence:
    return Evidence(*(weight * getattr(evidence, f.name) for f in fields(evidence)))


def _references(task: Task) -> tuple[Floats, np.typing.NDArray[np.intp]]:
    """Return each coefficient's reference, and which of the three cases gave it."""
    safe = task.safe_coefficients.reshape(task.gains.shape)
    first = safe[np.arange(len(safe)), np.argmax(safe != 0, axis=1)][:, None]
    references = np.where(safe != 0, safe, np.where(first != 0, first, 1.0))
    return references.ravel(), np.where(safe != 0, 0, np.where(first != 0, 1, 2)).ravel()


def _standardisation(descriptors: Floats) -> tuple[Floats, Floats]:
    """Return each column's mean, and one over its spread, which is 0 for a constant."""
    middle, spread = descriptors.mean(axis=0), descriptors.std(axis=0)
    return middle, 1 / np.where(spread > 1e-12 * np.abs(middle), spread, np.inf)

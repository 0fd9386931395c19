"""The pool's predictive distribution.

Its mean mixes every expert. Its shape is that of the leading variant's family, corrected by where
past targets have fallen. Draws go through the same quantiles, joined by a Gaussian copula.
"""

from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.linalg import solve_triangular
from scipy.special import ndtr

from headstart._utils.arrays import Bools, Floats, Ints
from headstart._utils.buffers import group_rows
from headstart._utils.compiled import compiled
from headstart.aggregation.calibration import Calibration
from headstart.aggregation.hedge import mix
from headstart.basis.prior import covariance_root
from headstart.predict.families.base import Belief, Family, Forecast
from headstart.predict.families.classes import Classes
from headstart.predict.families.links import LogLink
from headstart.predict.hierarchical.contexts import N_CONTEXTS
from headstart.predict.hierarchical.opinions import Opinions
from headstart.predict.hierarchical.state import Shared, TaskStates
from headstart.predict.model import Piecewise
from headstart.predict.preprocessing.encoder import level_codes
from headstart.predict.preprocessing.rows import Rows

_LARGEST = 1e280  # of a variance, so that sums and reciprocals stay finite
_STUDENT = 0.89  # t's 95th percentile is the normal's over 1 - this / freedom, to within 1.5%
_LEAST_FREEDOM, _MANY_TASKS = 2.0, 500  # with many, t is within 0.2% of the normal
_LIMITS_HEADROOM = 5.0  # times the means' ceiling: a target may lie further out than a mean
_KNOTS = ndtr(np.linspace(-4.5, 4.5, 37))[:, None]  # levels at which whole draws are exact


class Distribution(NamedTuple):
    """One family's calibrated distribution of each of some rows.

    Attributes
    ----------
    widening : (n_rows,)
        The factor on normal scores, for variances that were estimated from few tasks or rows.
    floor, ceiling : (n_rows,)
        No quantile is under the first. Past the second, they grow by their logarithms.
    """

    family: Family
    belief: Belief
    rows: Rows
    calibration: Calibration
    contexts: Ints
    widening: Floats | float
    floor: Floats | float
    ceiling: Floats | float

    @property
    def mean(self) -> Floats:
        return self.family.mean(self.belief.value, self.rows)

    def quantile(self, levels: Floats) -> Floats:
        """`levels` may also have a column for each row."""
        levels = levels if levels.ndim == 2 else levels[:, None]
        scores = self.calibration.scores(levels, self.contexts, self.family.is_symmetric)
        found = self.family.quantiles(self.belief, self.rows, scores * self.widening)
        if (is_beyond := found > self.ceiling).any():
            ceiling = np.broadcast_to(self.ceiling, found.shape)[is_beyond]
            bent = ceiling * (1 + np.log(found[is_beyond] / ceiling))
            found[is_beyond] = np.ceil(bent) if self.family.is_discrete else bent
        return np.maximum(found, self.floor)

    def cdf(self, targets: Floats) -> Floats:
        scores = self.normal_scores(targets, np.ones(len(targets)))
        chances = self.calibration.levels(scores, self.contexts, self.family.is_symmetric)
        return np.where(targets < self.floor, 0.0, chances)

    def normal_scores(self, targets: Floats, uniform: Floats) -> Floats:
        """Return where the targets fall before calibration, as `Family.normal_scores` does."""
        rows = self.rows._replace(target=np.maximum(targets, self.floor))
        return self.family.normal_scores(self.belief, rows, uniform) / self.widening

    def draws(self, scores: Floats, noise: bool, rng: np.random.Generator) -> Floats:
        """Turn (n_draws, n_rows) normal scores of the rows' values into targets, or means."""
        family, belief = self.family, self.belief
        if not noise:
            return np.maximum(family.mean(family.perturbed(belief, scores), self.rows), self.floor)
        total = belief.variance + family.noise_of(belief, self.rows)
        share = np.divide(belief.variance, total, out=np.zeros(len(total)), where=total > 0)
        scores = np.sqrt(share) * scores + np.sqrt(1 - share) * rng.standard_normal(scores.shape)
        return (self._whole if family.is_discrete else self.quantile)(ndtr(scores))

    def _whole(self, levels: Floats) -> Floats:
        """Do `quantile` for many levels, with a search at a few knots and a line between them."""
        knots = self.quantile(_KNOTS)
        knots = np.sort(np.vstack([knots - 1, knots]), axis=0)
        chances = np.array([self.cdf(each) for each in knots])
        found = [np.interp(levels[:, i], chances[:, i], knots[:, i]) for i in range(self.rows.size)]
        return np.asarray(np.maximum(np.ceil(found).T, knots[1]))


@dataclass
class Blend:
    """The marginals of rows under the experts' opinions and these (n_rows, n_experts) weights."""

    shared: Shared
    rows: Rows
    opinions: Opinions
    weights: Floats
    value: Floats = field(init=False)

    def __post_init__(self) -> None:
        values, first = self.opinions.values, len(self.shared.encoder.outside)
        flat = np.ascontiguousarray(values).reshape(*values.shape[:2], -1)
        self.value = _mixed(np.ascontiguousarray(self.weights), flat, first).reshape(
            values.shape[1:]
        )

    @property
    def mean(self) -> Floats:
        shared = self.shared
        return self.value if shared.is_auto else shared.family.mean(self.value, self.rows)

    def quantile(self, levels: Floats) -> Floats:
        shared = self.shared
        if not shared.is_ready:
            return self._unvaried(self.mean, levels)
        found = Piecewise((self.rows.size,), self.parts).quantile(levels)
        if shared.largest or shared.family.is_symmetric:
            return found
        return np.maximum(found, self._unvaried(np.zeros(self.rows.size), levels))

    def cdf(self, targets: Floats) -> Floats:
        if len(self.parts) == 1:
            return self.parts[0][1].cdf(targets)
        return Piecewise((self.rows.size,), self.parts).cdf(targets)

    @cached_property
    def parts(self) -> list[tuple[Bools | slice, Distribution]]:
        """The leading variant's distribution, and the first's where a log link cannot serve."""
        lead, is_signed = self.shared.lead, self.opinions.standing.is_signed
        if self.shared.is_auto and isinstance(self.shared.family, LogLink) and is_signed.any():
            spans = [(~is_signed, lead), (is_signed, 0)]
            return [(own, self.distribution(k, own)) for own, k in spans if own.any()]
        return [(slice(None), self.distribution(lead))]

    @property
    def contexts(self) -> Ints:
        """Those of the calibration."""
        if not (n_outside := len(self.shared.encoder.outside)):
            return self.opinions.contexts
        is_lacking = np.isnan(self.opinions.values[:n_outside]).any(axis=0)
        return np.asarray(self.opinions.contexts + N_CONTEXTS * is_lacking)

    def normal_scores(self, uniform: Floats) -> Floats:
        scores = np.empty(self.rows.size)
        for own, part in self.parts:
            scores[own] = part.normal_scores(part.rows.target, uniform[own])
        return scores

    def distribution(self, variant: int, own: Bools | slice = slice(None)) -> Distribution:
        """Return one variant's distribution of some of the rows, around the mean that is served."""
        shared, opinions, rows = self.shared, self.opinions, self.rows.take(own)
        family, value = shared.variants[variant].family, self.value[own]
        weights = self.weights[own, shared.spans[variant]]
        belief = mixture(weights, forecast := opinions.forecasts[variant].take(own))
        is_log = isinstance(family, LogLink)
        if shared.is_auto:
            value = family.value_of(np.maximum(value, 0) if is_log else value, rows)
        floor: Floats | float = -np.inf if family.is_symmetric else 0.0
        if family.is_symmetric and shared.is_floored:
            floor = np.where(opinions.standing.is_signed[own], -np.inf, 0.0)
        ceiling: Floats | float = np.inf
        if is_log:
            ceiling = opinions.standing.ceiling[own] * (_LIMITS_HEADROOM * rows.exposure + 1e-300)
        return Distribution(
            family,
            Belief(value, belief.variance, belief.noise),
            rows,
            shared.calibration,
            self.contexts[own],
            widening(shared, family, forecast, rows),
            floor,
            ceiling,
        )

    def _unvaried(self, target: Floats, levels: Floats) -> Floats:
        """After n equal targets, the next differs with chance 1 / (n + 1)."""
        tail = 0.5 / (max(self.shared.schedule.n_rows, self.shared.schedule.fitted_rows) + 1)
        sides = (levels > 1 - tail).astype(float) - (levels < tail)
        found: Floats = target + sides[:, None] * np.where(target, np.abs(target), 1.0)
        return np.where(self.opinions.standing.is_signed, found, np.maximum(found, 0))


@dataclass
class JointBlend(Blend):
    """A blend of rows that were all forecast from the same state, and so can be drawn together."""

    tasks: TaskStates

    def sample(self, n_draws: int, rng: np.random.Generator, *, noise: bool = True) -> Floats:
        family = self.shared.family
        if isinstance(family, Classes):
            lead = self.opinions.forecasts[self.shared.lead]
            weights = self.weights[:, self.shared.spans[self.shared.lead]]
            variance = mix(weights, lead.variance) / weights.sum(axis=1).clip(1e-300)
            scores = [self._normal_scores(k, n_draws, rng) for k in range(family.n_outputs)]
            return family.drawn(self.mean, variance, np.stack(scores, axis=2), noise, rng)
        joint = self._normal_scores(0, n_draws, rng)
        for own, part in self.parts:
            joint[:, own] = part.draws(joint[:, own], noise, rng)
        return joint

    def _normal_scores(self, index: int, n_draws: int, rng: np.random.Generator) -> Floats:
        """Return (n_draws, n_rows) standard normals that are correlated as one output's values.

        Within a task that is the posterior of the expert with most weight. Across tasks it is the
        doubt about what they share: the prior's centre, and the effects of their levels.
        """
        shared, runs = self.shared, group_rows(self.rows.task)
        variant, encoder = shared.variants[shared.lead], shared.encoder
        output, past = variant.outputs[index], self.tasks.summaries[shared.lead][index]
        rows = variant.view(self.rows)
        linear = output.linear.scaling.apply(encoder.design(rows.values))[0]
        parts = [(output.linear, past.linear, linear)]
        if output.flexible is not None and past.flexible is not None:
            features = output.flexible.features
            flexible = features.apply(linear, features.folds(rows.task))
            parts.append((output.flexible.group, past.flexible, flexible))
        choices = [(*part, k) for part in parts for k in range(len(part[0].serving))]
        weights = self.weights[:, shared.spans[shared.lead]]
        leaders = weights.reshape(rows.size, -1, output.n_experts).sum(axis=1).argmax(axis=1)

        draws, variances = np.empty((n_draws, rows.size)), np.empty(rows.size)
        centres: dict[int, tuple[Floats, Floats]] = {}
        for t, own in enumerate(np.split(runs.order, runs.starts[1:-1])):
            leader = int(leaders[own[0]] - output.n_experts)
            group, statistics, x, k = choices[leader]
            root = group.filters.roots[k, :, : group.filters.ranks[k]]
            if leader not in centres:  # the centre's error, in the coordinates of the prior's root
                doubt = np.linalg.pinv(root) @ covariance_root(group.centre_doubt(k))
                centres[leader] = doubt, rng.standard_normal((n_draws, doubt.shape[1]))
            seen = statistics.read(runs.tasks[t : t + 1], group.scaling).rows[:, :-1] @ root
            stacked = np.vstack([np.eye(root.shape[1]), seen / np.sqrt(group.filters.noises[k])])
            precision_root = np.linalg.qr(stacked, mode="r")
            loads = solve_triangular(precision_root, (x[own, :-1] @ root).T, trans="T")
            # The task's error is loads' z, where z has a part that is the centre's error, shrunk.
            doubt, errors = centres[leader]
            common = solve_triangular(precision_root, doubt, trans="T")
            rest = covariance_root(np.eye(len(common)) - common @ common.T)
            z = errors @ common.T + rng.standard_normal((n_draws, rest.shape[1])) @ rest.T
            draws[:, own], variances[own] = z @ loads, np.sum(loads**2, axis=0)

        draws, variances = (
            draws * output.linear.units.scale,
            variances * output.linear.units.scale**2,
        )
        shocks = output.linear.unknown_effects(encoder, rows.values)
        if output.effects is not None:
            placed = output.effects.place(past.homes, rows.take(runs.order), runs, False)
            inverse = np.argsort(runs.order)
            shocks |= dict(zip(output.effects.sources, placed.variances[:, inverse], strict=True))
        for source, variance in shocks.items():
            codes = level_codes(rows.values[:, source])
            codes = np.where(codes < 0, -1 - np.arange(rows.size), codes)
            levels, places = np.unique(codes, return_inverse=True)
            draws += np.sqrt(variance) * rng.standard_normal((n_draws, len(levels)))[:, places]
            variances += variance
        # A row that the expert is sure of moves with its task's other such rows.
        is_sure = ~(variances > 0)
        tasks, places = np.unique(rows.task[is_sure], return_inverse=True)
        draws[:, is_sure] = rng.standard_normal((n_draws, len(tasks)))[:, places]
        return np.asarray(draws / np.sqrt(np.where(is_sure, 1.0, variances)))


def widening(shared: Shared, family: Family, forecast: Forecast, rows: Rows) -> Floats | float:
    """Return how much wider Student's t is than the normal, for each row.

    The first expert's variance of a task's value was estimated from the tasks, and its noise from
    their rows. Each has its own degrees of freedom, and counts by its share.
    """
    n_tasks, n_rows = shared.schedule.fitted_tasks, shared.schedule.fitted_rows
    if n_tasks > _MANY_TASKS:
        return 1.0
    first = Belief(forecast.mean[0], forecast.variance[0], forecast.noise[0])
    share = first.variance / (first.variance + family.noise_of(first, rows) + 1e-300)
    within = max(n_rows - n_tasks - shared.encoder.n_features, n_tasks - 1, _LEAST_FREEDOM)
    between = max(n_tasks - 1, _LEAST_FREEDOM) if n_tasks > 1 else within
    return np.asarray(1 / (1 - _STUDENT * (share / between + (1 - share) / within)))


def mixture(weights: Floats, forecast: Forecast) -> Belief:
    """Return the mean under (n_rows, n_experts) relative weights, and the variances around it.

    Each expert's are scaled by the task's surprise, and count by its weight over their sum. So a
    vague expert with a small weight, which hardly moves the mean, hardly widens the interval.
    """
    out = _moments(*map(np.ascontiguousarray, (weights, *forecast[:4])))
    return Belief(out[0], out[1] + forecast.doubt, out[2])


@compiled
def _mixed(weights: Floats, values: Floats, first: int) -> Floats:
    """Mix differences from the `first` expert, so that experts who agree leave no rounding."""
    out: Floats = np.empty_like(values[first])
    for i in range(len(out)):
        for c in range(out.shape[1]):
            shift = 0.0
            for k in range(len(values)):
                if weights[i, k] > 0:
                    shift += weights[i, k] * (values[k, i, c] - values[first, i, c])
            out[i, c] = values[first, i, c] + shift
    return out


@compiled
def _moments(
    weights: Floats, means: Floats, variances: Floats, surprises: Floats, noises: Floats
) -> Floats:
    out, own_weights = np.empty((3, len(weights))), np.empty(len(means))
    for i in range(len(weights)):
        shift = variance = noise = mass = whole = 0.0
        for k in range(len(means)):
            whole += weights[i, k]
        for k in range(len(means)):
            own_weights[k] = weights[i, k] / whole if whole > 0 else 1 / len(means)
            shift += own_weights[k] * (means[k, i] - means[0, i])
        for k in range(len(means)):
            own, own_noise = variances[k, i] * surprises[k, i], noises[k] * surprises[k, i]
            own = min(own + (means[k, i] - means[0, i] - shift) ** 2, _LARGEST)
            say = own_weights[k] / min(max(own + own_noise, 1 / _LARGEST), _LARGEST)
            variance, noise, mass = variance + say * own, noise + say * own_noise, mass + say
        out[0, i], out[1, i] = means[0, i] + shift, variance / mass
        out[2, i] = min(noise / mass, _LARGEST)
    return out

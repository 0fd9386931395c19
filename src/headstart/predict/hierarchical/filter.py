"""Bayesian linear regression within a task, a row at a time, for several priors at once.

The posterior covariance is kept as a root S S' and updated in Potter's form, which stays positive
whatever the rows hold. With f = S'x, s = f'f + noise and the error e = y - x'mean,

    mean <- mean + S f e / s,    S <- S (I - f f' / (s + sqrt(s * noise))).

A task with few rows keeps these factors in a list and never forms S. Loops take four rows of
a matrix at a time, padded with zeros, because a short loop costs more to start than to run.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
import scipy
from scipy.special import digamma, polygamma

from headstart._utils.arrays import Bools, Floats, Ints
from headstart._utils.compiled import compiled, inner
from headstart._utils.threads import in_threads
from headstart.basis.prior import covariance_root
from headstart.predict.families.base import Forecast
from headstart.predict.families.likelihood import GAUSSIAN, Likelihood, Observed, call_site_rule
from headstart.predict.hierarchical.statistics import Past
from headstart.predict.preprocessing.scaler import FARTHEST

USUAL_ROWS = 8.0  # the most that the prior counts for, so that a task can always stand out
FEWEST_ROWS = 0.05  # tasks whose noise differs a millionfold
_LEAST_FREEDOM = 3.0  # for a task's own variance to mean something
_LEAST_TASKS = 8

_ROWS_WORTH_A_THREAD = 256  # fewer take less time than starting one


@dataclass(frozen=True)
class TaskNoise:
    """An inverse-gamma prior on a task's noise variance, as a multiple of the shared one.

    It counts as `rows` errors of squared size `usual`. With fewer than `USUAL_ROWS`, tasks really
    differ, and an error counts only as far as it is noise: a quiet task's first error shows where
    its level lies, and would swamp all the rest.
    """

    rows: float = USUAL_ROWS
    usual: float = 1.0

    @classmethod
    def fit(cls, variances: Floats, freedom: Floats) -> Self:
        """Match the mean and variance of the logarithms of tasks' own variances (Smyth, 2004)."""
        known = (freedom >= _LEAST_FREEDOM) & (variances > 0)
        if np.count_nonzero(known) < _LEAST_TASKS:
            return cls()
        half = freedom[known] / 2
        logs = np.log(np.clip(variances[known], 1e-12, 1e12)) - digamma(half) + np.log(half)
        excess = logs.var(ddof=1) - polygamma(1, half).mean()
        if excess <= 1.5 * polygamma(1, USUAL_ROWS / 2):
            return cls()
        rows = scipy.optimize.brentq(
            lambda r: polygamma(1, r / 2) - excess, FEWEST_ROWS, USUAL_ROWS, xtol=1e-3
        )
        return cls(rows, math.exp(logs.mean() + digamma(rows / 2) - math.log(rows / 2)))


class Units(NamedTuple):
    """A score is centre + scale * (its standard value) + the row's offset."""

    centre: float = 0.0
    scale: float = 1.0


@dataclass(frozen=True)
class Filters:
    """Gaussian priors on d coefficients: `means` (n_priors, d), `roots` (n_priors, d, d).

    Only the first `ranks[i]` columns of a root are used. As many of its rows are not 0, and
    `varying[i]` lists them first. A root is `diagonal` if each of those rows has one entry.
    """

    means: Floats
    roots: Floats
    ranks: Ints
    varying: Ints
    diagonal: Bools
    noises: Floats
    units: Units
    task_noise: TaskNoise

    @classmethod
    def stack(
        cls,
        means: list[Floats],
        covariances: list[Floats],
        noises: list[float],
        units: Units = Units(),  # noqa: B008
        task_noise: TaskNoise = TaskNoise(),
    ) -> Self:
        d = len(means[0])
        roots, ranks = np.zeros((len(means), d, d)), np.zeros(len(means), np.int64)
        for i, root in enumerate(map(covariance_root, covariances)):
            roots[i, :, : root.shape[1]], ranks[i] = root, root.shape[1]
        varying = np.argsort(~roots.any(axis=2), kind="stable")
        diagonal = np.count_nonzero(roots, axis=(1, 2)) == ranks
        stacked = np.array(means), roots, ranks, varying, diagonal, np.array(noises)
        return cls(*stacked, units, task_noise)

    def run(
        self,
        rows: Floats,
        starts: Ints,
        observed: Observed,
        past: Past | None = None,
        likelihood: Likelihood = GAUSSIAN,
        n_threads: int = 1,
        offset_variance: Floats | None = None,
    ) -> tuple[Forecast, Observed]:
        """Forecast standardised rows, of which task t owns rows[starts[t]:starts[t + 1]].

        Each task first learns its share of `past`, and then each row straight after its forecast.
        A row is learned through its site, which is made under the first prior. Any
        `offset_variance` adds to its forecast's variance, and to its noise as it is learned.

        Returns the forecast, and the sites.
        """
        if past is None:
            past = Past(rows[:0], np.zeros(len(starts), np.int64), np.zeros(len(starts), np.int64))
        out, sites = np.empty((3, len(self.means), len(rows))), np.array(observed)
        rule, shape, derivatives = likelihood.site_arguments
        unsure = np.zeros(len(rows)) if offset_variance is None else offset_variance

        def run(tasks: slice) -> None:
            own = past.rows, past.starts[tasks], past.counts[tasks], rows, starts[tasks]
            arguments = own + self._arguments
            _filter(*arguments, rule, shape, derivatives, unsure, sites, out)

        if n_threads == 1 or len(rows) < _ROWS_WORTH_A_THREAD:
            run(slice(None))
        else:
            step = len(starts) // n_threads + 1
            spans = [slice(first, first + step + 1) for first in range(0, len(starts) - 1, step)]
            in_threads(run, spans, n_threads)
        forecast = Forecast(out[0], out[1], out[2], self._scaled_noises)
        return forecast, Observed(sites[0], sites[1], sites[2])

    @cached_property
    def _arguments(self) -> tuple[Floats, Floats, Ints, Ints, Bools, Floats, Floats]:
        priors = self.means, self.roots, self.ranks, self.varying, self.diagonal, self.noises
        return *priors, np.array([*self.units, self.task_noise.rows, self.task_noise.usual])

    @cached_property
    def _scaled_noises(self) -> Floats:
        return self.noises * self.units.scale**2


@compiled
def _filter(
    past: Floats,
    past_starts: Ints,
    past_counts: Ints,
    rows: Floats,
    starts: Ints,
    means: Floats,
    roots: Floats,
    ranks: Ints,
    varying: Ints,
    diagonal: Bools,
    noises: Floats,
    settings: Floats,
    rule: int,
    shape: float,
    derivatives: int,
    unsure: Floats,
    sites: Floats,
    out: Floats,
) -> None:
    """Fill `out` with each prior's means, variances and surprises. Turn `sites` into sites.

    It is one function because numba counts references to each array that a call is passed.
    """
    centre, scale, usual_rows, usual = settings[0], settings[1], settings[2], settings[3]
    d, factor = means.shape[1], 1 / scale if scale > 0 else 0.0
    for p in range(len(means)):
        rank, noise = ranks[p], noises[p]
        height, width = (d + 3) // 4 * 4, (rank + 3) // 4 * 4
        depth = varying[p, rank - 1] + 1 if rank else 0  # the root's later rows are 0, and stay so
        x, mean, f = np.zeros(height), np.zeros(height), np.zeros(width)
        root, factors = np.zeros(((depth + 3) // 4 * 4, width)), np.zeros((width, width))
        steps, crossings = np.zeros((width, 2)), np.zeros((width, 3))
        untouched = False
        for t in range(len(starts) - 1):
            # Start the task from the prior.
            n_past, n_fresh = past_starts[t + 1] - past_starts[t], starts[t + 1] - starts[t]
            listed = n_past + n_fresh <= width
            if not untouched:
                for j in range(d):
                    mean[j] = means[p, j]
                for j in range(depth):
                    for k in range(rank):
                        root[j, k] = roots[p, j, k]
            untouched = listed
            for j in range(width):
                steps[j, 0] = steps[j, 1] = 0.0
            n_listed, squares, freedom = 0, usual_rows * usual, usual_rows + past_counts[t] - n_past
            for step in range(n_past + n_fresh):
                # Forecast the row: f = S'x, and the variance is f'f.
                is_past = step < n_past
                i = past_starts[t] + step if is_past else starts[t] + step - n_past
                guess = variance = 0.0
                for j in range(d):
                    x[j] = past[i, j] if is_past else rows[i, j]
                for j in range(d):
                    guess += x[j] * mean[j]
                if diagonal[p] and listed:
                    for k in range(rank):
                        feature = np.uint64(varying[p, k])
                        f[k] = x[feature] * root[feature, k]
                else:
                    _project(x, root, f)
                guess += _apply_listed(factors, steps, crossings, n_listed, f)
                for k in range(width):
                    variance += f[k] * f[k]

                # Record the forecast, and make the row's site.
                if is_past:
                    target, row_noise = past[i, d], noise
                else:
                    score = centre + sites[2, i] + scale * guess
                    spread = scale**2 * variance + unsure[i]
                    out[0, p, i], out[1, p, i], out[2, p, i] = score, spread, squares / freedom
                    if p == 0 and rule != 0 and sites[1, i] > 0:
                        row = score, spread, scale**2 * noise, sites[0, i], sites[1, i]
                        sites[0, i], sites[1, i] = call_site_rule(rule, (*row, shape, derivatives))
                    if not sites[1, i] > 0:
                        continue
                    target = (sites[0, i] - sites[2, i] - centre) * factor
                    target = min(max(target, -FARTHEST), FARTHEST)
                    row_noise = min(noise / sites[1, i] + unsure[i] * factor**2, 1e150)

                # Learn it.
                total = variance + row_noise
                move, shrink = (target - guess) / total, 1 / (total + math.sqrt(total * row_noise))
                say = (row_noise / total) ** 2 if usual_rows < USUAL_ROWS else 1.0
                squares, freedom = squares + say * move * (target - guess), freedom + say
                if listed:
                    steps[n_listed, 0], steps[n_listed, 1] = move, shrink
                    _list_factor(factors, steps, crossings, n_listed, f)
                    n_listed += 1
                elif rank:
                    _update_root(mean, root, f, move, shrink)


@inner
def _project(x: Floats, root: Floats, f: Floats) -> None:
    """Set f = root'x."""
    for k in range(len(f)):
        f[k] = 0.0
    for block in range(len(root) // 4):
        j = 4 * block
        a, b, c, d = x[j], x[j + 1], x[j + 2], x[j + 3]
        if a != 0 or b != 0 or c != 0 or d != 0:
            for k in range(len(f)):
                f[k] += (
                    a * root[j, k] + b * root[j + 1, k] + c * root[j + 2, k] + d * root[j + 3, k]
                )


@inner
def _apply_listed(
    factors: Floats, steps: Floats, crossings: Floats, count: int, f: Floats
) -> float:
    """Take f through the first `count` factors; return what their rows add to the mean.

    `steps` holds each one's move and shrink. `crossings` corrects a factor's overlap with f for
    those before it in its block of four.
    """
    added = 0.0
    for block in range((count + 3) // 4):
        j = 4 * block
        a = b = c = d = 0.0
        for k in range(len(f)):
            a, b = a + factors[j, k] * f[k], b + factors[j + 1, k] * f[k]
            c, d = c + factors[j + 2, k] * f[k], d + factors[j + 3, k] * f[k]
        b -= crossings[j + 1, 0] * a
        c -= crossings[j + 2, 0] * a + crossings[j + 2, 1] * b
        d -= crossings[j + 3, 0] * a + crossings[j + 3, 1] * b + crossings[j + 3, 2] * c
        added += a * steps[j, 0] + b * steps[j + 1, 0] + c * steps[j + 2, 0] + d * steps[j + 3, 0]
        a, b, c, d = a * steps[j, 1], b * steps[j + 1, 1], c * steps[j + 2, 1], d * steps[j + 3, 1]
        for k in range(len(f)):
            first = a * factors[j, k] + b * factors[j + 1, k]
            f[k] -= first + c * factors[j + 2, k] + d * factors[j + 3, k]
    return added


@inner
def _list_factor(factors: Floats, steps: Floats, crossings: Floats, place: int, f: Floats) -> None:
    for k in range(len(f)):
        factors[place, k] = f[k]
    for j in range(place // 4 * 4, place):
        overlap = 0.0
        for k in range(len(f)):
            overlap += factors[j, k] * f[k]
        crossings[place, j % 4] = overlap * steps[j, 1]


@inner
def _update_root(mean: Floats, root: Floats, f: Floats, move: float, shrink: float) -> None:
    for block in range(len(root) // 4):
        j = 4 * block
        a = b = c = d = 0.0
        for k in range(len(f)):
            a, b = a + root[j, k] * f[k], b + root[j + 1, k] * f[k]
            c, d = c + root[j + 2, k] * f[k], d + root[j + 3, k] * f[k]
        mean[j], mean[j + 1] = mean[j] + a * move, mean[j + 1] + b * move
        mean[j + 2], mean[j + 3] = mean[j + 2] + c * move, mean[j + 3] + d * move
        for k in range(len(f)):
            along = shrink * f[k]
            root[j, k] -= a * along
            root[j + 1, k] -= b * along
            root[j + 2, k] -= c * along
            root[j + 3, k] -= d * along

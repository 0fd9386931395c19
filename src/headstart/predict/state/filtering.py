"""Bayesian linear regression within a task, a row at a time, for several priors at once.

The posterior covariance is kept as a root S S' and updated in Potter's form, which stays positive
whatever the rows hold. With f = S'x, s = f'f + noise and the error e = y - x'mean,

    mean <- mean + S f e / s,    S <- S (I - f f' / (s + sqrt(s * noise))).

A task with few rows keeps these factors in a list and never forms S. Loops take four rows of
a matrix at a time, padded with zeros, because a short loop costs more to start than to run.
"""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from headstart._utils.arrays import Bools, Floats, Ints
from headstart._utils.compiled import compiled
from headstart._utils.threads import in_threads
from headstart.basis.prior import covariance_root

_SUREST = 1e-4  # the least probability that a row's stand-in is built around
_ROWS_WORTH_A_THREAD = 256


@dataclass(frozen=True, slots=True)
class Forecast:
    """Each prior's view of each row, (n_priors, n_rows), before that row is learned.

    `variance` leaves out the noise. `surprise` sums e^2 / s over the task's earlier rows, which
    adds about 1 a row where the prior is right.
    """

    stacked: Floats

    @property
    def mean(self) -> Floats:
        return self.stacked[0]  # type: ignore[no-any-return]

    @property
    def variance(self) -> Floats:
        return self.stacked[1]  # type: ignore[no-any-return]

    @property
    def surprise(self) -> Floats:
        return self.stacked[2]  # type: ignore[no-any-return]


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

    @classmethod
    def stack(cls, means: list[Floats], covariances: list[Floats], noises: list[float]) -> Self:
        d = len(means[0])
        roots, ranks = np.zeros((len(means), d, d)), np.zeros(len(means), np.int64)
        for i, root in enumerate(map(covariance_root, covariances)):
            roots[i, :, : root.shape[1]], ranks[i] = root, root.shape[1]
        varying = np.argsort(~roots.any(axis=2), kind="stable")
        diagonal = np.count_nonzero(roots, axis=(1, 2)) == ranks
        return cls(np.array(means), roots, ranks, varying, diagonal, np.array(noises))

    def run(
        self,
        rows: Floats,
        starts: Ints,
        past: Floats | None = None,
        past_starts: Ints | None = None,
        *,
        learn: bool = True,
        logistic: bool = False,
        n_threads: int = 1,
    ) -> tuple[Forecast, Floats]:
        """Forecast rows [x y], of which task t owns rows[starts[t]:starts[t + 1]].

        Each task first learns its share of `past`. With `logistic`, y is 0 or 1, and each row is
        learned through a Gaussian stand-in: a target and a weight, from assumed-density
        filtering under the first prior.

        Returns the forecast, and each row's target and square-root weight, (2, n_rows).
        """
        if past is None or past_starts is None:
            past, past_starts = rows[:0], np.zeros(len(starts), np.int64)
        out, sites = np.empty((3, len(self.means), len(rows))), np.empty((2, len(rows)))
        priors = self.means, self.roots, self.ranks, self.varying, self.diagonal, self.noises
        rest = *priors, learn, logistic, sites, out
        if n_threads == 1 or len(rows) < _ROWS_WORTH_A_THREAD:
            _filter_all(past, past_starts, rows, starts, *rest)
        else:
            step = len(starts) // n_threads + 1
            spans = [slice(first, first + step + 1) for first in range(0, len(starts) - 1, step)]
            shares = [(past, past_starts[span], rows, starts[span], *rest) for span in spans]
            in_threads(lambda share: _filter_all(*share), shares, n_threads)
        return Forecast(out), sites


@compiled
def _stand_in(mean: float, variance: float, y: float) -> tuple[float, float]:
    """Return the Gaussian row that moves N(mean, variance) as the logistic likelihood of y does.

    The chance of y = 1 is taken as sigmoid(k * mean), with MacKay's k = (1 + pi variance / 8)^-1/2.
    """
    k = 1 / math.sqrt(1 + math.pi * variance / 8)
    chance = min(max(1 / (1 + math.exp(-k * mean)), _SUREST), 1 - _SUREST)
    curvature = k * k * chance * (1 - chance)
    return mean + k * (y - chance) / curvature, math.sqrt(curvature / (1 - curvature * variance))


def chances(forecast: Forecast) -> Floats:
    """Return the chance of y = 1 that `_stand_in` works with."""
    logits = forecast.mean / np.sqrt(1 + np.pi * forecast.variance / 8)
    return np.asarray(1 / (1 + np.exp(-np.clip(logits, -20, 20))))


@compiled
def _filter_all(
    past: Floats,
    past_starts: Ints,
    rows: Floats,
    starts: Ints,
    means: Floats,
    roots: Floats,
    ranks: Ints,
    varying: Ints,
    diagonal: Bools,
    noises: Floats,
    learn: bool,
    logistic: bool,
    sites: Floats,
    out: Floats,
) -> None:
    for i in range(starts[0], starts[-1]):
        sites[0, i], sites[1, i] = rows[i, -1], 1.0
    for p in range(len(means)):
        prior = means[p], roots[p], varying[p, : ranks[p]], diagonal[p], noises[p]
        forecast = out[0, p], out[1, p], out[2, p]
        tasks = past, past_starts, rows, starts
        _filter(tasks, prior, learn, logistic and p == 0, sites, forecast)


@compiled
def _filter(
    tasks: tuple[Floats, Ints, Floats, Ints],
    prior: tuple[Floats, Floats, Ints, bool, float],
    learn: bool,
    make_sites: bool,
    sites: Floats,
    forecast: tuple[Floats, Floats, Floats],
) -> None:
    past, past_starts, rows, starts = tasks
    prior_mean, prior_root, varying, is_diagonal, noise = prior
    means, variances, surprises = forecast
    d, rank = len(prior_mean), len(varying)
    height, width = (d + 3) // 4 * 4, (rank + 3) // 4 * 4
    depth = varying[-1] + 1 if rank else 0  # the root's later rows are 0, and stay so
    x, mean, f = np.zeros(height), np.zeros(height), np.zeros(width)
    root, factors = np.zeros(((depth + 3) // 4 * 4, width)), np.zeros((width, width))
    steps, crossings = np.zeros((width, 2)), np.zeros((width, 3))
    untouched = False
    for t in range(len(starts) - 1):
        n_past, n_fresh = past_starts[t + 1] - past_starts[t], starts[t + 1] - starts[t]
        listed = n_past + n_fresh <= width
        if not untouched:
            for j in range(d):
                mean[j] = prior_mean[j]
            for j in range(depth):
                for k in range(rank):
                    root[j, k] = prior_root[j, k]
        untouched = listed
        for j in range(width):
            steps[j, 0] = steps[j, 1] = 0.0
        n_listed, surprise = 0, 0.0
        for step in range(n_past + n_fresh):
            is_past = step < n_past
            i = past_starts[t] + step if is_past else starts[t] + step - n_past
            guess, target, row_noise = 0.0, past[i, d] if is_past else rows[i, d], noise
            for j in range(d):
                x[j] = past[i, j] if is_past else rows[i, j]
            for j in range(d):
                guess += x[j] * mean[j]
            if is_diagonal and listed:
                for k in range(rank):
                    feature = np.uint64(varying[k])
                    f[k] = x[feature] * root[feature, k]
            else:
                _project(x, root, f)
            guess += _apply_listed(factors, steps, crossings, n_listed, f)
            variance = 0.0
            for k in range(width):
                variance += f[k] * f[k]

            if not is_past:
                means[i], variances[i], surprises[i] = guess, variance, surprise
                if not learn:
                    continue
                if make_sites:
                    sites[0, i], sites[1, i] = _stand_in(guess, variance, target)
                target, row_noise = sites[0, i], noise / sites[1, i] ** 2
            total = variance + row_noise
            move, shrink = (target - guess) / total, 1 / (total + math.sqrt(total * row_noise))
            surprise += move * (target - guess)
            if listed:
                steps[n_listed, 0], steps[n_listed, 1] = move, shrink
                _list_factor(factors, steps, crossings, n_listed, f)
                n_listed += 1
            elif rank:
                _update_root(mean, root, f, move, shrink)


@compiled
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


@compiled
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


@compiled
def _list_factor(factors: Floats, steps: Floats, crossings: Floats, place: int, f: Floats) -> None:
    for k in range(len(f)):
        factors[place, k] = f[k]
    for j in range(place // 4 * 4, place):
        overlap = 0.0
        for k in range(len(f)):
            overlap += factors[j, k] * f[k]
        crossings[place, j % 4] = overlap * steps[j, 1]


@compiled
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

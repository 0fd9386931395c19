"""Bayesian linear regression within a task, a row at a time, for several priors at once.

The posterior covariance is kept as a root S S' and updated in Potter's form, which stays positive
whatever the rows hold. With f = S'x, s = f'f + noise and the error e = y - x'mean,

    mean <- mean + S f e / s,    S <- S (I - f f' / (s + sqrt(s * noise))).

A task with few rows keeps these factors in a list and never forms S.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from headstart._arrays import Floats, Ints
from headstart._compiled import compiled
from headstart._threads import in_threads
from headstart.basis.prior import covariance_root

_SUREST = 1e-4  # the least probability that a row's stand-in is built around
_ROWS_WORTH_A_THREAD = 256


class Forecast(NamedTuple):
    """Each prior's view of each row, (n_priors, n_rows), before that row is learned.

    `variance` leaves out the noise. `surprise` sums e^2 / s over the task's earlier rows, which
    adds about 1 a row where the prior is right.
    """

    mean: Floats
    variance: Floats
    surprise: Floats


@dataclass(frozen=True)
class Filters:
    """Gaussian priors on d coefficients: `means` (n_priors, d), `roots` (n_priors, d, d).

    Only the first `ranks[i]` columns of a root are used.
    """

    means: Floats
    roots: Floats
    ranks: Ints
    noises: Floats

    @classmethod
    def stack(cls, means: list[Floats], covariances: list[Floats], noises: list[float]) -> Self:
        d = len(means[0])
        roots, ranks = np.zeros((len(means), d, d)), np.zeros(len(means), np.int64)
        for i, root in enumerate(map(covariance_root, covariances)):
            roots[i, :, : root.shape[1]], ranks[i] = root, root.shape[1]
        return cls(np.array(means), roots, ranks, np.array(noises))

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
        out, sites = np.empty((3, len(self.means), len(rows))), np.ones((2, len(rows)))
        sites[0] = rows[:, -1]

        def run_tasks(span: slice) -> None:
            priors = self.means, self.roots, self.ranks, self.noises
            tasks = past, past_starts[span], rows, starts[span]
            _filter_all(*tasks, *priors, learn, logistic, sites, out)

        step = len(starts) // (n_threads if len(rows) > _ROWS_WORTH_A_THREAD else 1) + 1
        spans = [slice(first, first + step + 1) for first in range(0, len(starts) - 1, step)]
        in_threads(run_tasks, spans, n_threads)
        return Forecast(*out), sites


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
    noises: Floats,
    learn: bool,
    logistic: bool,
    sites: Floats,
    out: Floats,
) -> None:
    for p in range(len(means)):
        prior = means[p], roots[p], ranks[p], noises[p]
        forecast = out[0, p], out[1, p], out[2, p]
        tasks = past, past_starts, rows, starts
        _filter(tasks, prior, learn, logistic and p == 0, sites, forecast)


@compiled
def _filter(
    tasks: tuple[Floats, Ints, Floats, Ints],
    prior: tuple[Floats, Floats, int, float],
    learn: bool,
    make_sites: bool,
    sites: Floats,
    forecast: tuple[Floats, Floats, Floats],
) -> None:
    past, past_starts, rows, starts = tasks
    prior_mean, prior_root, rank, noise = prior
    means, variances, surprises = forecast
    d = len(prior_mean)
    # Rows of the root are taken four at a time, because short loops cost more than their sums.
    padded = (d + 3) // 4 * 4
    x, mean = np.zeros(padded), np.zeros(padded)
    root, f = np.zeros((padded, rank)), np.empty(rank)
    factors, shrinks, moves = np.empty((rank, rank)), np.empty(rank), np.empty(rank)
    untouched = False
    for t in range(len(starts) - 1):
        n_past, n_fresh = past_starts[t + 1] - past_starts[t], starts[t + 1] - starts[t]
        listed = n_past + n_fresh <= rank
        if not untouched:
            for j in range(d):
                mean[j] = prior_mean[j]
                for k in range(rank):
                    root[j, k] = prior_root[j, k]
        untouched = listed
        n_listed, surprise = 0, 0.0
        for step in range(n_past + n_fresh):
            is_past = step < n_past
            i = past_starts[t] + step if is_past else starts[t] + step - n_past
            guess, target, row_noise = 0.0, past[i, d] if is_past else rows[i, d], noise
            for j in range(d):
                x[j] = past[i, j] if is_past else rows[i, j]
                guess += x[j] * mean[j]
            for k in range(rank):
                f[k] = 0.0
            for block in range(padded // 4):
                j = 4 * block
                a, b, c, e = x[j], x[j + 1], x[j + 2], x[j + 3]
                if a != 0 or b != 0 or c != 0 or e != 0:
                    for k in range(rank):
                        f[k] += (a * root[j, k] + b * root[j + 1, k]) + (
                            c * root[j + 2, k] + e * root[j + 3, k]
                        )
            for j in range(n_listed):
                overlap = 0.0
                for k in range(rank):
                    overlap += factors[j, k] * f[k]
                guess += moves[j] * overlap
                overlap *= shrinks[j]
                for k in range(rank):
                    f[k] -= overlap * factors[j, k]
            variance = 0.0
            for k in range(rank):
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
                for k in range(rank):
                    factors[n_listed, k] = f[k]
                shrinks[n_listed], moves[n_listed] = shrink, move
                n_listed += 1
                continue
            for block in range(padded // 4 if rank else 0):
                j = 4 * block
                a = b = c = e = 0.0
                for k in range(rank):
                    a, b = a + root[j, k] * f[k], b + root[j + 1, k] * f[k]
                    c, e = c + root[j + 2, k] * f[k], e + root[j + 3, k] * f[k]
                mean[j], mean[j + 1] = mean[j] + a * move, mean[j + 1] + b * move
                mean[j + 2], mean[j + 3] = mean[j + 2] + c * move, mean[j + 3] + e * move
                for k in range(rank):
                    along = shrink * f[k]
                    root[j, k] -= a * along
                    root[j + 1, k] -= b * along
                    root[j + 2, k] -= c * along
                    root[j + 3, k] -= e * along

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
            for i, rank in enumerate(self.ranks):
                _filter(
                    (past, past_starts[span]),
                    (rows, starts[span]),
                    (self.means[i], self.roots[i], rank, self.noises[i]),
                    learn,
                    logistic and i == 0,
                    sites,
                    (out[0, i], out[1, i], out[2, i]),
                )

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
def _filter(
    earlier: tuple[Floats, Ints],
    fresh: tuple[Floats, Ints],
    prior: tuple[Floats, Floats, int, float],
    learn: bool,
    make_sites: bool,
    sites: Floats,
    out: tuple[Floats, Floats, Floats],
) -> None:
    past, past_starts = earlier
    rows, starts = fresh
    prior_mean, prior_root, rank, noise = prior
    means, variances, surprises = out
    d = len(prior_mean)
    mean, root, f = np.empty(d), np.empty((d, rank)), np.empty(rank)
    factors, shrinks, moves = np.empty((2 * rank, rank)), np.empty(2 * rank), np.empty(2 * rank)
    untouched = False
    for t in range(len(starts) - 1):
        n_past, n_fresh = past_starts[t + 1] - past_starts[t], starts[t + 1] - starts[t]
        listed = n_past + n_fresh <= 2 * rank
        if not untouched:
            for j in range(d):
                mean[j] = prior_mean[j]
                for k in range(rank):
                    root[j, k] = prior_root[j, k]
        untouched = listed
        n_listed, surprise = 0, 0.0
        for step in range(n_past + n_fresh):
            is_past = step < n_past
            source = past if is_past else rows
            i = past_starts[t] + step if is_past else starts[t] + step - n_past
            guess = 0.0
            for k in range(rank):
                f[k] = 0.0
            for j in range(d):
                x = source[i, j]
                if x != 0:
                    guess += x * mean[j]
                    for k in range(rank):
                        f[k] += x * root[j, k]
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

            target, row_noise = source[i, d], noise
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
            elif rank:
                for j in range(d):
                    gain = 0.0
                    for k in range(rank):
                        gain += root[j, k] * f[k]
                    mean[j] += gain * move
                    gain *= shrink
                    for k in range(rank):
                        root[j, k] -= gain * f[k]

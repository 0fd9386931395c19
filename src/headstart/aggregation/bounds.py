"""The bounds of Alquier, Mai and Pontil, "Regret bounds for lifelong learning", AISTATS 2017.

Each is an average: per task for the lifelong bounds, per row for the within-task ones. In the
formulas, T is `n_tasks`, m is `n_rows`, and every task's mean loss lies in [0, C = `loss_cap`].
`within_task` is beta, the regret of the learner inside a task.
"""

import math
from collections.abc import Iterator

import numpy as np
from scipy.special import betainc

from headstart._utils.settings import count, fraction, non_negative, positive


def general_bound(
    *, rate: float, divergence: float, n_tasks: int, loss_cap: float = 1.0, within_task: float = 0.0
) -> float:
    """Return beta + rate * C^2 / 8 + KL / (rate * T), EWA-LL's regret on any data.

    It covers the loss averaged over the weights, against any distribution on representations
    whose KL `divergence` from the prior is given. For one representation, KL = -log(its prior).
    """
    price = non_negative(divergence, "divergence") / (
        positive(rate, "rate") * count(n_tasks, "n_tasks")
    )
    slack = rate * positive(loss_cap, "loss_cap") ** 2 / 8
    return non_negative(within_task, "within_task") + slack + price


def finite_rate(*, n_representations: int, n_tasks: int, loss_cap: float = 1.0) -> float:
    """Return (2 / C) sqrt(2 log|G| / T), the rate at which `finite_bound` holds."""
    size = math.log(count(n_representations, "n_representations"))
    return 2 / positive(loss_cap, "loss_cap") * math.sqrt(2 * size / count(n_tasks, "n_tasks"))


def finite_bound(
    *, n_representations: int, n_tasks: int, loss_cap: float = 1.0, within_task: float = 0.0
) -> float:
    """Return beta + C sqrt(log|G| / 2T): a uniform prior on a finite set, at `finite_rate`."""
    rate = finite_rate(n_representations=n_representations, n_tasks=n_tasks, loss_cap=loss_cap)
    return non_negative(within_task, "within_task") + rate * loss_cap**2 / 4


def gradient_bound(
    *, radius: float, lipschitz: float, n_rows: int, step: float | None = None
) -> float:
    """Return B^2 / (2 step m) + step L^2 / 2, the regret of projected online gradient.

    The loss is convex, its gradient is at most L = `lipschitz` long, and comparators lie within
    B = `radius`. The default step, B / (L sqrt(m)), gives B L / sqrt(m).
    """
    radius, lipschitz = positive(radius, "radius"), positive(lipschitz, "lipschitz")
    n_rows = count(n_rows, "n_rows")
    step = radius / (lipschitz * math.sqrt(n_rows)) if step is None else positive(step, "step")
    return radius**2 / (2 * step * n_rows) + step * lipschitz**2 / 2


def dictionary_rate(*, n_features: int, n_atoms: int, n_tasks: int, loss_cap: float = 1.0) -> float:
    """Return (2 / C) sqrt(K d / T), the rate at which `dictionary_bound` holds."""
    size = count(n_atoms, "n_atoms") * count(n_features, "n_features")
    return 2 / positive(loss_cap, "loss_cap") * math.sqrt(size / count(n_tasks, "n_tasks"))


def dictionary_bound(
    *,
    n_features: int,
    n_atoms: int,
    n_tasks: int,
    radius: float,
    slope: float,
    within_task: float,
    eigenvalue: float = 1.0,
    loss_cap: float = 1.0,
) -> float:
    """Return (C / 4) sqrt(K d / T) (log T + 7) + beta + B Phi sqrt(lambda / T).

    This is the regret of the exact posterior, at `dictionary_rate`, against the best d x K
    dictionary with unit columns. Rows have |x| <= 1, codes lie within B = `radius`, and the loss is
    convex with a slope of at most Phi = `slope` in the prediction. lambda = `eigenvalue` is the
    mean over tasks of the top eigenvalue of their mean x x'. It does not cover a sampler.
    """
    rate = dictionary_rate(
        n_features=n_features, n_atoms=n_atoms, n_tasks=n_tasks, loss_cap=loss_cap
    )
    return (
        rate * loss_cap**2 / 8 * (math.log(n_tasks) + 7)
        + non_negative(within_task, "within_task")
        + _reach(radius, slope, eigenvalue) / math.sqrt(n_tasks)
    )


def known_eigenvalue_bound(
    *,
    n_features: int,
    n_atoms: int,
    n_tasks: int,
    n_rows: int,
    radius: float,
    slope: float,
    eigenvalue: float,
    loss_cap: float = 1.0,
) -> float:
    """Return `dictionary_bound` with beta = B Phi sqrt(K lambda / m).

    Here `eigenvalue` is known beforehand to cap every task's top eigenvalue, and online gradient
    takes the step B / (Phi sqrt(m K lambda)).
    """
    lipschitz = slope * math.sqrt(count(n_atoms, "n_atoms") * positive(eigenvalue, "eigenvalue"))
    return dictionary_bound(
        n_features=n_features,
        n_atoms=n_atoms,
        n_tasks=n_tasks,
        radius=radius,
        slope=slope,
        within_task=gradient_bound(radius=radius, lipschitz=lipschitz, n_rows=n_rows),
        eigenvalue=eigenvalue,
        loss_cap=loss_cap,
    )


def sharp_dictionary_bound(
    *,
    rate: float,
    n_features: int,
    n_atoms: int,
    n_tasks: int,
    radius: float,
    slope: float,
    within_task: float,
    eigenvalue: float = 1.0,
    loss_cap: float = 1.0,
) -> float:
    """Return a bound like `dictionary_bound` that holds at any rate, for d >= 2.

    It is `general_bound` against spherical caps of chord c around the best columns, where
    KL = -K log cap(c), plus B Phi c sqrt(lambda (1 + K c^2 / 4)), at the best c in (0, 1].
    """
    n_atoms, n_features = count(n_atoms, "n_atoms"), count(n_features, "n_features", least=2)
    reach = _reach(radius, slope, eigenvalue)
    bounds: Iterator[float] = (
        general_bound(
            rate=rate,
            divergence=-n_atoms * log_cap(chord, n_features),
            n_tasks=n_tasks,
            loss_cap=loss_cap,
            within_task=within_task,
        )
        + reach * chord * math.sqrt(1 + n_atoms * chord**2 / 4)
        for chord in np.geomspace(1e-6, 1, 400).tolist()
    )
    return min(bounds)


def log_cap(chord: float, n_features: int) -> float:
    """Return the log of the share of the unit sphere that lies within `chord` <= 1 of a point."""
    half, squared_sine = (n_features - 1) / 2, chord**2 * (1 - chord**2 / 4)
    share = betainc(half, 0.5, squared_sine) / 2
    if share > 0:
        return math.log(share)
    # The share underflowed. The first term of its series is a lower limit, so bounds stay true.
    scale = math.lgamma(half + 0.5) - math.lgamma(half + 1) - math.log(4 * math.pi) / 2
    return scale + half * math.log(squared_sine)


def _reach(radius: float, slope: float, eigenvalue: float) -> float:
    size = positive(radius, "radius") * positive(slope, "slope")
    return size * math.sqrt(non_negative(eigenvalue, "eigenvalue"))


def monte_carlo_bound(
    *, n_draws: int, n_tasks: int, failure: float, loss_cap: float = 1.0, printed: bool = False
) -> float:
    """Return C sqrt(log(1 / failure) / 2NT), the price of playing N draws a task.

    Add it to a bound on the loss averaged over the weights; the sum fails with probability at most
    `failure` (Azuma's inequality). Draws are fresh and exact, which a chain's are not, and N > 1
    needs a convex loss. `printed` gives the paper's larger C sqrt(log(T / failure) / 2N).
    """
    n_draws, n_tasks = count(n_draws, "n_draws"), count(n_tasks, "n_tasks")
    surprise = -math.log(fraction(failure, "failure"))
    share = surprise + math.log(n_tasks) if printed else surprise / n_tasks
    return non_negative(loss_cap, "loss_cap") * math.sqrt(share / (2 * n_draws))


def learning_to_learn_bound(
    *,
    best_risk: float,
    rate: float,
    divergence: float,
    n_tasks: int,
    within_task: float,
    loss_cap: float = 1.0,
) -> float:
    """Return `best_risk` + `general_bound`, the online-to-batch predictor's expected risk.

    `best_risk` is the comparator's mean, over tasks, of the least risk within the task. Tasks are
    independent draws from one environment, and so are a task's rows. It holds in expectation only.
    """
    return non_negative(best_risk, "best_risk") + general_bound(
        rate=rate,
        divergence=divergence,
        n_tasks=n_tasks,
        loss_cap=loss_cap,
        within_task=within_task,
    )


def vc_penalty(*, dimension: float, n_rows: int, failure: float) -> float:
    """Return 2 sqrt(2 (V (1 + log(2m / V)) + log(4 / failure)) / m), for one representation.

    Except with probability `failure`, training and true 0-1 risks differ by at most this, over a
    whole class of VC `dimension` V.
    """
    n_rows = count(n_rows, "n_rows")
    dimension = min(positive(dimension, "dimension"), 2 * n_rows)  # 2m points are all there is
    growth = dimension * (1 + math.log(2 * n_rows / dimension))
    return 2 * math.sqrt(2 * (growth + math.log(4 / fraction(failure, "failure"))) / n_rows)


def transfer_bound(
    *, rate: float, divergence: float, n_tasks: int, penalty: float, loss_cap: float = 1.0
) -> float:
    """Return 4 * penalty + rate * C^2 / 8 + KL / (rate * T), EWA-TL's excess true risk.

    `penalty` is the comparator's mean penalty, and C caps training risk plus penalty. The bound
    fails only where a penalty does: with `vc_penalty` at failure eps / (T |G|), with probability
    at most eps.
    """
    return general_bound(
        rate=rate,
        divergence=divergence,
        n_tasks=n_tasks,
        loss_cap=loss_cap,
        within_task=4 * non_negative(penalty, "penalty"),
    )

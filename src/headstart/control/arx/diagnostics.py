"""Two questions about a log: were the actions varied, and are the features the whole state?"""

import numpy as np
from scipy.special import fdtri

from headstart._utils.arrays import Floats
from headstart.control.arx.log import EpisodeLog
from headstart.control.arx.model import applied_actions, stated_limits
from headstart.control.episodes import EpisodeBatch
from headstart.control.least_squares import gram_root
from headstart.control.task import Task

PROBATION = 1200  # steps without a sign of memory, after which a plant counts as fully observed

_FEWEST_LEVELS = 8  # a signal with fewer values is a switch or a set point, and is not rounded
_ABOVE_ROUNDING = 3.0  # in variance, so that most of what is seen is not rounding
_LEAST_VARIATION = 1e-6  # of an action's variance: below it lies a logger's last digit
_EXPLORED = 0.2  # of the stated noise: far below what chance leaves of it in a short episode
_ACTION_LAGS = (1, 2, 3, 5, 9, 17, 33, 65)  # the edges of the windows of past actions
_RISK = 1e-4  # of finding memory by chance, for one signal
_MEMORY = 0.05  # of what the present state leaves unexplained
_NEGLIGIBLE = 0.01  # of the variance of a signal's change, so that mild curvature is not memory
_STEPS_PER_COLUMN = 4  # with fewer, the test waits for more episodes
_MOST_SQUARES = 12  # signals whose every product is tried; beyond, only their squares are


def rounding_variance(signals: Floats) -> Floats:
    """Return q^2 / 12 for each column, with q the least gap between its values."""
    gaps = np.diff(np.sort(signals, axis=0), axis=0)
    distinct = gaps > 1e-12 * np.abs(signals).max(axis=0)
    least = np.where(distinct, gaps, np.inf).min(axis=0, initial=np.inf)
    return np.asarray(np.where(distinct.sum(axis=0) >= _FEWEST_LEVELS, least, 0.0) ** 2 / 12)


def is_explored(batch: EpisodeBatch) -> bool:
    """Say whether every action strayed from its policy's mean by about the stated noise."""
    means = np.einsum("tij,tj->ti", batch.by_step(batch.gains), batch.features)
    strays = np.mean((batch.actions - means) ** 2, axis=0)
    noise = batch.noise.mean(axis=0)
    if not (batch.noise.all() and (strays > (_EXPLORED * noise) ** 2).all()):
        return False
    rounding = rounding_variance(np.hstack([batch.features, batch.actions]))
    spill = np.hstack([batch.gains[-1] ** 2, np.eye(len(noise))]) @ rounding
    return bool((strays > _ABOVE_ROUNDING * spill).all())


def varied_actions(log: EpisodeLog) -> np.typing.NDArray[np.bool_]:
    """Flag the actions that no one set of gains explains, even allowing for rounding.

    Under one set of gains an action repeats the features, and its own effect cannot be told apart.
    """
    x, u = log.features[log.steps], log.commands[log.steps]
    gains = np.linalg.lstsq(x, u)[0]
    strays = np.mean((u - x @ gains) ** 2, axis=0)
    rounding = rounding_variance(x) @ gains**2 + rounding_variance(u)
    return np.asarray(
        strays > _ABOVE_ROUNDING * rounding + _LEAST_VARIATION * np.mean(u**2, axis=0)
    )


def shows_memory(task: Task, log: EpisodeLog) -> bool:
    """Say whether the past tells of the next features, or of the cost, more than the present does.

    Dead time, hidden states, steady loads, sensor noise and a cost on moves all show this way. So
    do contacts and other curvature, which a linear model with lags would be slow to fit, and wrong.
    """
    x, steps = log.features, log.steps
    applied = applied_actions(log, stated_limits(task.scaled_action_limits, len(task.gains)))
    signals = np.hstack([x[steps], applied[steps]])
    products = signals**2
    if signals.shape[1] <= _MOST_SQUARES:
        rows, columns = np.triu_indices(signals.shape[1])
        products = signals[:, rows] * signals[:, columns]
    now = np.column_stack([np.ones(len(steps)), x[steps]])
    sums, ages = np.vstack([0 * applied[0], applied.cumsum(axis=0)]), log.ages[steps]
    edges = [
        sums[steps + 1 - np.minimum(lag, ages + 1)] for lag in _ACTION_LAGS if lag <= ages.max()
    ]
    past = np.hstack([log.lagged(x, 1), log.lagged(x, 2), *np.diff(edges, axis=0)])
    # The products stand for curvature, which the past would otherwise predict too.
    present, changes = np.hstack([applied[steps], products]), x[steps + 1] - x[steps]
    memory = _added_share(now, present, past, changes)
    if memory > _MEMORY:
        # Products that were left out may explain as much, one for one, as those that were tried.
        n_left_out = signals.shape[1] * (signals.shape[1] + 1) // 2 - products.shape[1]
        if not n_left_out:
            return True
        curvature = _added_share(now, np.hstack([applied[steps], past]), products, changes)
        return bool(memory > curvature * n_left_out / products.shape[1])
    moves, costs = applied[steps] - log.lagged(applied, 1), log.costs[steps, None]
    state = np.hstack([now, products, x[steps + 1] ** 2])
    return (
        _added_share(state, applied[steps], np.hstack([moves**2, np.abs(moves)]), costs) > _MEMORY
    )


def _added_share(state: Floats, others: Floats, added: Floats, targets: Floats) -> float:
    """Return the most that `added` explains of a target beyond `state` and `others`.

    It is a share of what `state` alone leaves unexplained, and 0 unless it passes an F-test.
    """
    n_steps, k = targets.shape
    widths = np.cumsum([state.shape[1], others.shape[1], added.shape[1]])
    if n_steps < _STEPS_PER_COLUMN * widths[-1]:
        return 0.0
    root = gram_root(np.hstack([state, others, added, targets]))
    by_state, by_both, by_all = np.cumsum(root[-k:, ::-1] ** 2, axis=1)[:, ::-1][:, widths].T
    freedom, gained = n_steps - widths[-1], by_both - by_all
    by_chance = added.shape[1] * by_all / freedom
    significant = gained > by_chance * fdtri(added.shape[1], freedom, 1 - _RISK)
    beside = by_state + _NEGLIGIBLE * n_steps * targets.var(axis=0)
    return float(np.max((gained - by_chance)[significant] / beside[significant], initial=0.0))

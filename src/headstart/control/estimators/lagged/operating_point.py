"""Find the action at which a loop rested before an episode, as its integral term shows it.

A running loop's integral holds its valve open, and is rescaled when the gains change so that the
valve does not jump. Other gains would therefore have begun from the same action, and not from the
same integral.
"""

import numpy as np
from scipy.optimize import nnls

from headstart._utils.arrays import Bools, Floats, Ints

_SUMMED = 0.2  # the most of an integral's change, in root mean square, that other features miss
_KEPT = 0.5  # of its starting value, the least that is left at the end. A regulated state decays
_PRICED = 0.1  # of the cost's spread: a feature that accounts for more is one to regulate


def held_integrals(
    features: Floats, commands: Floats, costs: Floats, firsts: Ints, lasts: Ints
) -> Bools:
    """Flag the features that sum others, begin away from 0, stay there, and cost nothing.

    Episodes lie end to end, and `firsts` and `lasts` are their rows.
    """
    starts, steps = features[firsts], np.delete(np.arange(len(costs)), lasts)
    held = np.sum(starts * features[lasts], axis=0) > _KEPT * np.sum(starts**2, axis=0)
    for j in np.flatnonzero(held):
        others = np.delete(np.hstack([features[steps], features[steps + 1]]), [j, j + len(held)], 1)
        change = features[steps + 1, j] - features[steps, j]
        others, change = others[change != 0], change[change != 0]  # anti-windup may stop it
        missed = change - others @ np.linalg.lstsq(others, change)[0]
        held[j] = np.linalg.norm(missed) < _SUMMED * np.linalg.norm(change)
    if held.any():
        signals, paid = np.abs(np.hstack([features, commands])[steps]), costs[steps]
        design = np.hstack([signals, signals**2])
        design = (design - design.mean(axis=0)) / (design.std(axis=0) + 1e-300)
        shares = nnls(design, paid - paid.mean(), maxiter=100 * design.shape[1])[0]
        held &= shares.reshape(2, -1).sum(axis=0)[: len(held)] <= _PRICED * paid.std()
    return np.asarray(held)

"""Recover the rules by which a controller derives features, such as an integral or a slope."""

import numpy as np

from headstart._utils.arrays import Bools, Floats
from headstart.control.estimators.lagged.diagnosis import rounding_variance
from headstart.control.estimators.lagged.least_squares import regress
from headstart.control.estimators.lagged.log import EpisodeLog
from headstart.control.estimators.lagged.regression import STEPS_PER_COLUMN

_EXACT = 1e-4  # of a feature's typical change; single precision and six digits pass
_ROUNDED = 4.0  # standard deviations of a feature's rounding, which its rule may miss by as well
_ROUGHEST = 0.3  # of its typical change: the most that rounding may excuse
_EXACT_SHARE = 0.9  # of the steps: a set-point change or a reset breaks a rule now and then
_RULE_ROWS = 1500  # far more than a rule's few coefficients need
_PROGRESS = 1.5  # the factor by which each trimming must cut the error, or there is no rule
_SLOPE = 0.05  # of either, the most by which the two coefficients of a difference fail to cancel
_BREAK = 10.0  # times a rule's usual error: a larger one marks a change of set point


def derived_rules(log: EpisodeLog, applied: Floats) -> Floats:
    """Return a row a feature: zeros if it is measured, or else its exact coefficients.

    They are on the next, present and previous features, then on the terms that act at a limit,
    which is how anti-windup is recovered. Of two features that follow from each other, the rougher
    is the derived one.
    """
    x, n = log.features, log.features.shape[1]
    rows = log.steps[log.ages[log.steps] > 0][-_RULE_ROWS:]
    excess = (log.commands - applied)[rows]
    at_limit = [np.column_stack([x[rows], e]) * (e != 0)[:, None] for e in excess.T]
    design = np.hstack([x[rows + 1], x[rows], x[rows - 1], *at_limit])
    rules, changes = np.zeros((n, design.shape[1])), x[rows + 1] - x[rows]
    if len(rows) < STEPS_PER_COLUMN * design.shape[1]:
        return rules
    sizes = np.sqrt(np.mean(changes**2, axis=0))
    tolerances = (_ROUNDED * np.sqrt(rounding_variance(x))).clip(_EXACT * sizes, _ROUGHEST * sizes)
    # Absolute changes, so that a few jumps of the set point do not make an error look rough.
    roughness = np.abs(changes).mean(axis=0) / np.maximum(x[rows].std(axis=0), 1e-300)
    order = np.argsort(-roughness, kind="stable")
    rules[sizes == 0, n : 2 * n] = np.eye(n)[sizes == 0]
    # A jump has such leverage that its residual would not show it.
    jumps = (np.abs(changes) / np.where(sizes > 0, sizes, 1.0)).max(axis=1)
    calm = jumps <= np.quantile(jumps, _EXACT_SHARE)
    # The shortest rule is sought first. A longer one could only add a mode that is not there.
    for first, last in (n, 2 * n), (0, 2 * n), (0, 3 * n):
        for j in order:
            derived = np.count_nonzero(rules, axis=1) > 0
            if derived[j] or np.count_nonzero(~derived) == 1:
                continue
            usable = np.ones(design.shape[1], bool)
            usable[:first] = usable[last : 3 * n] = usable[j] = False
            usable[:n] &= ~derived
            usable[2 * n : 3 * n] &= ~derived
            rule = _exact_rule(design[:, usable], x[rows + 1, j], tolerances[j], calm)
            if rule is not None:
                rules[j, usable] = rule
    return rules


def _exact_rule(design: Floats, target: Floats, tolerance: float, kept: Bools) -> Floats | None:
    """Return coefficients that fit nearly every row within `tolerance`, by trimming `kept`."""
    before = np.inf
    while True:
        rule = regress(design[kept], target[kept])
        rule += regress(design[kept], target[kept] - design[kept] @ rule)  # undoes the ridge
        errors = np.abs(target - design @ rule)
        usual = float(np.quantile(errors, _EXACT_SHARE))
        if usual < tolerance:
            return np.where(np.abs(rule) * np.abs(design).max(axis=0) < tolerance, 0.0, rule)
        if not usual < before / _PROGRESS:
            return None
        kept, before = errors <= usual, usual


def set_point_changes(log: EpisodeLog, rules: Floats) -> Floats:
    """Return, at each row, how far each feature's set point has moved since its episode began.

    A slope taken from the measurement ignores a jump of the error, so its rule breaks there. The
    changes are those that mend the rule. Where there is no such slope they are unseen, and 0.
    """
    x, n = log.features, log.features.shape[1]
    rows, changes = log.steps[log.ages[log.steps] > 0], np.zeros_like(x)
    signals = np.hstack([x[rows + 1], x[rows], x[rows - 1]])
    for j in np.flatnonzero(np.count_nonzero(rules[:, :n], axis=1) == 1):
        [source] = np.flatnonzero(rules[j, :n])
        weight, before = rules[j, source], rules[j, n + source]
        if rules[source].any() or abs(weight + before) > _SLOPE * abs(weight):
            continue
        errors = signals @ rules[j, : 3 * n] - x[rows + 1, j]
        usual = np.quantile(np.abs(errors), _EXACT_SHARE) + _EXACT * x[:, j].std()
        jumps = np.zeros(len(x))
        jumps[rows + 1] = np.where(np.abs(errors) > _BREAK * usual, errors / weight, 0)
        changes[:, source] = np.concatenate([part.cumsum() for part in log.split(jumps)])
    return changes

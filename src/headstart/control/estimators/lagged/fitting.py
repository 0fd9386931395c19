"""Fit a `LagModel` to a log, with draws from its posterior.

Features are of two kinds. A *derived* one, such as an integral or a filtered slope, follows exactly
from the other features, and its rule is recovered. A *measured* one gets an ARX model (Ljung,
"System identification"): a regression on past measured features and past actions.
"""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import solve_triangular

from headstart._utils.arrays import Floats
from headstart.control.estimators.lagged.least_squares import gram_root, regress
from headstart.control.estimators.lagged.log import EpisodeLog
from headstart.control.estimators.lagged.model import LagModel
from headstart.control.estimators.lagged.regression import STEPS_PER_COLUMN, Regression

_N_DRAWS = 12
_EXACT = 1e-5  # of a feature's typical change; single precision passes
_EXACT_SHARE = 0.9  # of the steps: a set-point change or a reset breaks a rule now and then
_RULE_ROWS = 1500
_PRECISION = 1e-3  # of a feature's typical change: no sensor is trusted further


@dataclass(frozen=True)
class LagFit:
    """A model, others that the log allows as well, and the log's drive without loads or noise."""

    model: LagModel
    draws: list[LagModel]
    quiet_drive: Floats


def fit_lags(log: EpisodeLog, limits: Floats, rng: np.random.Generator) -> LagFit | None:
    """Return the fit, or None if the log is too short, or does not show what the actions do."""
    n, steps = log.features.shape[1], log.steps
    applied = log.applied(limits)
    rules = _derived_rules(log, applied)
    measured = np.flatnonzero(~rules.any(axis=1))
    regression = Regression.of(log, applied, measured)
    if regression is None:
        return None
    solution = regression.solve()
    if not solution.shows_effect:
        return None
    coefficients, root, residuals = (
        solution.coefficients,
        solution.root,
        solution.weighted_residuals,
    )
    floor = _PRECISION * np.diff(log.features, axis=0)[steps][:, measured].std(axis=0)
    spread = gram_root(np.vstack([residuals / np.sqrt(len(steps) - len(root)), np.diag(floor)]))
    # A derived feature may use the next value of another, so the rules are solved together.
    solved = np.linalg.inv(np.eye(n) - rules[:, :n])
    horizon = int(log.lengths.max())

    def model(coefficients: Floats) -> LagModel:
        weights = regression.weights(solution.columns, coefficients)
        weights[:, :2, :n] += rules[:, n : 3 * n].reshape(n, 2, n)
        return LagModel(
            np.tensordot(solved, weights, 1), solved @ rules[:, 3 * n :], limits, horizon
        )

    shocks = rng.standard_normal((_N_DRAWS // 2, *coefficients.shape)) @ spread.T
    errors = [solve_triangular(root, shock, lower=True, trans="T") for shock in shocks]
    draws = [model(coefficients + sign * error) for error in errors for sign in (1, -1)]
    best = model(coefficients)
    quiet = best.drive(log)
    quiet[steps + 1] -= solution.residuals @ solved[:, measured].T
    return LagFit(best, draws, quiet)


def _derived_rules(log: EpisodeLog, applied: Floats) -> Floats:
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
    order = np.argsort(-sizes / np.maximum(x[rows].std(axis=0), 1e-300), kind="stable")
    rules[sizes == 0, n : 2 * n] = np.eye(n)[sizes == 0]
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
            rule = _exact_rule(design[:, usable], x[rows + 1, j], _EXACT * sizes[j])
            if rule is not None:
                rules[j, usable] = rule
    return rules


def _exact_rule(design: Floats, target: Floats, tolerance: float) -> Floats | None:
    """Return coefficients that fit nearly every row within `tolerance`, by trimmed fits."""
    kept, before = np.ones(len(target), bool), np.inf
    while True:
        rule = regress(design[kept], target[kept])
        rule += regress(design[kept], target[kept] - design[kept] @ rule)  # undoes the ridge
        errors = np.abs(target - design @ rule)
        usual = float(np.quantile(errors, _EXACT_SHARE))
        if usual < tolerance:
            return np.where(np.abs(rule) * np.abs(design).max(axis=0) < tolerance, 0.0, rule)
        if not usual < before / 1.5:
            return None
        kept, before = errors <= usual, usual

"""Fit a `LagModel` to a log, with draws from its posterior.

Features are of two kinds. A *derived* one, such as an integral or a filtered slope, follows exactly
from the other features, and its rule is recovered. A *measured* one gets an ARX model (Ljung,
"System identification"): a regression on past measured features and past actions.
"""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import solve_triangular

from headstart._utils.arrays import Floats
from headstart.control.estimators.lagged.least_squares import gram_root
from headstart.control.estimators.lagged.log import EpisodeLog
from headstart.control.estimators.lagged.model import LagModel
from headstart.control.estimators.lagged.regression import Regression
from headstart.control.estimators.lagged.rules import derived_rules, set_point_changes

_N_DRAWS = 12  # in opposite pairs. Each is replayed for every step that is vetted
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
    rules = derived_rules(log, applied)
    measured = np.flatnonzero(~rules.any(axis=1))
    regression = Regression.of(log, applied, measured, set_point_changes(log, rules))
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

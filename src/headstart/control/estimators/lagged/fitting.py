"""Fit a `LagModel` to a log, with draws from its posterior.

Features are of two kinds. A *derived* one, such as an integral or a filtered slope, follows exactly
from the other features, and its rule is recovered. A *measured* one gets an ARX model (Ljung,
"System identification"): a regression on past measured features and past actions.
"""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import cho_solve, solve_triangular

from headstart._utils.arrays import Floats
from headstart.control.estimators.lagged.least_squares import gram_root, regress
from headstart.control.estimators.lagged.log import EpisodeLog
from headstart.control.estimators.lagged.model import LagModel

_N_DRAWS = 12
_LONGEST_LAG = 150
_SHARE_OF_EPISODE = 1 / 3  # a longer lag is seen too few times
_KNOT_GROWTH = 1 / 6  # distant lags share coefficients: a delay matters to within about this share
_MOST_COLUMNS = 300
_STEPS_PER_COLUMN = 3
_SPARE_KNOTS = 2  # beyond Akaike's choice, because too few lags miss a delay and too many only blur
_EXACT = 1e-5  # of a feature's typical change; single precision passes
_EXACT_SHARE = 0.9  # of the steps: a set-point change or a reset breaks a rule now and then
_RULE_ROWS = 1500
_OUTLIER = 3.0  # standard deviations, past which a step is weighed down (Huber)
_PRECISION = 1e-3  # of a feature's typical change: no sensor is trusted further


@dataclass(frozen=True)
class LagFit:
    """A model, others that the log allows as well, and the log's drive without loads or noise."""

    model: LagModel
    draws: list[LagModel]
    quiet_drive: Floats


def fit_lags(log: EpisodeLog, limits: Floats, rng: np.random.Generator) -> LagFit | None:
    """Return the fit, or None if the log has too few steps for one lag."""
    n, steps = log.features.shape[1], log.steps
    applied = log.applied(limits)
    rules = _derived_rules(log, applied)
    measured = np.flatnonzero(~rules.any(axis=1))
    regression = Regression.of(log, applied, measured)
    if regression is None:
        return None
    coefficients, root, residuals = regression.solve()
    floor = _PRECISION * np.diff(log.features, axis=0)[steps][:, measured].std(axis=0)
    spread = gram_root(np.vstack([residuals / np.sqrt(len(steps) - len(root)), np.diag(floor)]))
    # A derived feature may use the next value of another, so the rules are solved together.
    solved = np.linalg.inv(np.eye(n) - rules[:, :n])
    horizon = int(log.lengths.max())

    def model(coefficients: Floats) -> LagModel:
        weights = regression.weights(coefficients)
        weights[:, :2, :n] += rules[:, n : 3 * n].reshape(n, 2, n)
        return LagModel(
            np.tensordot(solved, weights, 1), solved @ rules[:, 3 * n :], limits, horizon
        )

    shocks = rng.standard_normal((_N_DRAWS // 2, *coefficients.shape)) @ spread.T
    errors = [solve_triangular(root, shock, lower=True, trans="T") for shock in shocks]
    draws = [model(coefficients + sign * error) for error in errors for sign in (1, -1)]
    best = model(coefficients)
    quiet = best.drive(log)
    quiet[steps + 1] -= (
        regression.targets - regression.design[:, : len(root)] @ coefficients
    ) @ solved[:, measured].T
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
    if len(rows) < _STEPS_PER_COLUMN * design.shape[1]:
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


@dataclass(frozen=True)
class Regression:
    """The ARX regression of the measured features.

    Its first columns are the present features and actions, and the episode's first measurement,
    which stands for its set point. Then each knot adds the lagged measurements, the lagged actions
    and the lagged first measurement, which accounts for what came before the episode.

    Attributes
    ----------
    design : (n_steps, n_columns)
    targets : (n_steps, n_measured)
    hats : (n_knots, span)
        Each knot's share of each lag.
    """

    design: Floats
    targets: Floats
    hats: Floats
    measured: np.typing.NDArray[np.intp]
    n_features: int
    n_actions: int

    @classmethod
    def of(
        cls, log: EpisodeLog, applied: Floats, measured: np.typing.NDArray[np.intp]
    ) -> "Regression | None":
        x, steps, (n, m) = log.features, log.steps, (log.features.shape[1], applied.shape[1])
        columns = min(_MOST_COLUMNS, len(steps) // _STEPS_PER_COLUMN)
        spare = columns - n - m - len(measured)
        if spare < 0:
            return None
        longest = min(_LONGEST_LAG, int(_SHARE_OF_EPISODE * log.lengths.max()))
        hats = _hats(longest, spare // (2 * len(measured) + m))
        first = x[np.arange(len(x)) - log.ages][:, measured]
        # Measurements count from their first value, as if they had rested there before.
        signals = np.hstack([x[:, measured] - first, applied])
        span = hats.shape[1]
        padded = np.zeros((len(x) + span * len(log.lengths), signals.shape[1]))
        places = np.arange(len(x)) + span * np.cumsum(log.ages == 0)
        padded[places] = signals
        windows = np.lib.stride_tricks.sliding_window_view(padded, span, axis=0)
        lags = (windows[places[steps] - span + 1].reshape(-1, span) @ hats[:, ::-1].T).reshape(
            len(steps), signals.shape[1], len(hats)
        )
        opening = np.vstack([hats.T, np.zeros(len(hats))])[np.minimum(log.ages[steps], span)]
        knots = np.concatenate([lags, first[steps, :, None] * opening[:, None]], axis=1)
        design = np.hstack(
            [x[steps], applied[steps], first[steps], knots.mT.reshape(len(steps), -1)]
        )
        return cls(design, x[steps + 1][:, measured], hats, measured, n, m)

    def solve(self) -> tuple[Floats, Floats, Floats]:
        """Choose the lags, and return the coefficients, their Gram root and weighted residuals."""
        design, targets, k = self.design, self.targets, len(self.measured)
        root = gram_root(np.hstack([design, targets]))
        widths = np.arange(self.n_features + self.n_actions + k, design.shape[1] + 1, self._stride)
        left = np.cumsum(root[-k:, ::-1] ** 2, axis=1)[:, ::-1][:, widths]
        akaike = np.log(left).sum(axis=0) + 2 * k * widths / (len(targets) - widths)
        chosen = int(np.argmin(akaike))
        design = design[:, : widths[min(chosen + _SPARE_KNOTS * (chosen > 0), len(widths) - 1)]]
        root, weights = root[: design.shape[1], : design.shape[1]], np.ones((len(targets), 1))
        for again in True, True, False:
            coefficients = cho_solve((root, True), design.T @ (weights**2 * targets))
            residuals = targets - design @ coefficients
            if again:
                sizes = np.sqrt(np.mean((weights * residuals) ** 2, axis=0)) + 1e-300
                distances = np.sqrt(np.mean((residuals / sizes) ** 2, axis=1, keepdims=True))
                weights = _OUTLIER / np.maximum(distances, _OUTLIER)
                root = gram_root(weights * design)
        return coefficients, root, weights * residuals

    def weights(self, coefficients: Floats) -> Floats:
        """Return `coefficients` as `LagModel.weights`, with zeros for the derived features."""
        n, m, k = self.n_features, self.n_actions, len(self.measured)
        knots = coefficients[n + m + k :].reshape(-1, self._stride, k)
        hats = self.hats[: len(knots)]
        span = max(2, 1 + np.flatnonzero(hats.any(axis=0)).max(initial=0))
        own = np.zeros((k, span, n + m))
        own[:, 0] = coefficients[: n + m].T
        signals = np.concatenate([self.measured, n + np.arange(m)])
        own[:, :, signals] += np.einsum("hsi,hl->ils", knots[:, : k + m], hats[:, :span])
        weights = np.zeros((n, span, n + m))
        weights[self.measured] = own
        return weights

    @property
    def _stride(self) -> int:
        return 2 * len(self.measured) + self.n_actions


def _hats(longest: int, most: int) -> Floats:
    """Return at most `most` piecewise-linear functions of the lag, ever wider from lag 1 on."""
    knots = [0, 1]
    while knots[-1] <= longest and len(knots) < most + 2:
        knots.append(knots[-1] + max(1, round(_KNOT_GROWTH * knots[-1])))
    lags = np.arange(max(2, knots[-1]))
    hats = [np.interp(lags, knots, peak) for peak in np.eye(len(knots))[1:-1]]
    return np.reshape(hats, (-1, len(lags)))

"""Fit an `ArxModel` to a log, with draws from its posterior.

Features are of two kinds. A *derived* one, such as an integral or a filtered slope, follows exactly
from the other features, and its rule is recovered. A *measured* one gets a regression on past
measured features and past actions (Ljung, "System identification"), whose lags the data choose.
"""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import cho_solve, solve_triangular

from headstart._utils.arrays import Bools, Floats, Ints
from headstart.control.arx.diagnostics import rounding_variance
from headstart.control.arx.log import EpisodeLog
from headstart.control.arx.model import ArxModel, applied_actions
from headstart.control.least_squares import gram_root, regress

_N_DRAWS = 12  # in opposite pairs. Each is replayed for every step that is tested
_PRECISION = 1e-3  # of a feature's typical change: no sensor is trusted further

_STEPS_PER_COLUMN = 3  # with fewer, the residuals understate the noise
_LONGEST_LAG = 150  # the stability test is cubic in it
_SHARE_OF_EPISODE = 1 / 3  # a longer lag is seen too few times
_KNOT_GROWTH = 1 / 6  # distant lags share coefficients: a delay matters to within about this share
_MOST_COLUMNS = 300  # keeps a fit to a tenth of a second
_SPARE_KNOTS = 2  # beyond Akaike's choice, because too few lags miss a delay and too many only blur
_OUTLIER = 3.0  # standard deviations, past which a step is weighed down (Huber)
_SOME_EVIDENCE, _CLEAR_EVIDENCE = 10.0, 20.0  # twice the logarithm of a Bayes factor
_SMOOTHNESSES = (0.0, 3.0, 30.0)  # the penalty on a change from lag to lag, over that on size
_STRENGTHS = np.geomspace(1e-10, 1e2, 37)  # of the penalty, over the data's strongest direction

_EXACT = 1e-4  # of a feature's typical change; single precision and six digits pass
_ROUNDED = 4.0  # standard deviations of a feature's rounding, which its rule may miss by as well
_ROUGHEST = 0.3  # of its typical change: the most that rounding may excuse
_EXACT_SHARE = 0.9  # of the steps: a set-point change or a reset breaks a rule now and then
_RULE_ROWS = 1500  # far more than a rule's few coefficients need
_PROGRESS = 1.5  # the factor by which each trimming must cut the error, or there is no rule
_SLOPE = 0.05  # of either, the most by which the two coefficients of a difference fail to cancel
_BREAK = 10.0  # times a rule's usual error: a larger one marks a change of set point


@dataclass(frozen=True)
class ArxFit:
    """A model, others that the log allows as well, and the log's drive without loads or noise."""

    model: ArxModel
    draws: list[ArxModel]
    quiet_drive: Floats


def fit_arx(log: EpisodeLog, limits: Floats, rng: np.random.Generator) -> ArxFit | None:
    """Return the fit, or None if the log is too short, or does not show what the actions do."""
    n, steps = log.features.shape[1], log.steps
    applied = applied_actions(log, limits)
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

    def model(coefficients: Floats) -> ArxModel:
        weights = regression.weights(solution.columns, coefficients)
        weights[:, :2, :n] += rules[:, n : 3 * n].reshape(n, 2, n)
        return ArxModel(
            np.tensordot(solved, weights, 1), solved @ rules[:, 3 * n :], limits, horizon
        )

    shocks = rng.standard_normal((_N_DRAWS // 2, *coefficients.shape)) @ spread.T
    errors = [solve_triangular(root, shock, lower=True, trans="T") for shock in shocks]
    draws = [model(coefficients + sign * error) for error in errors for sign in (1, -1)]
    best = model(coefficients)
    quiet = best.drive(log)
    quiet[steps + 1] -= solution.residuals @ solved[:, measured].T
    return ArxFit(best, draws, quiet)


@dataclass(frozen=True)
class Solution:
    """The columns used, their coefficients and Gram root, and the plain and weighted residuals.

    `shows_effect` says whether there is evidence that the actions do anything.
    """

    columns: Ints
    coefficients: Floats
    root: Floats
    residuals: Floats
    weighted_residuals: Floats
    shows_effect: bool


@dataclass(frozen=True)
class Regression:
    """The ARX regression of the measured features.

    Its first columns are the present features and actions, and the set point, which is the
    episode's first measurement plus any later change. Then each knot adds the lagged measurements,
    the lagged actions and the lagged first measurement, which accounts for what came before.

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
        cls, log: EpisodeLog, applied: Floats, measured: np.typing.NDArray[np.intp], moves: Floats
    ) -> "Regression | None":
        """Return None if `log` is too short. `moves` are its set points' changes at each row."""
        x, applied = log.features - log.held, applied - log.rest
        steps, n, m = log.steps, x.shape[1], applied.shape[1]
        columns = min(_MOST_COLUMNS, len(steps) // _STEPS_PER_COLUMN)
        spare = columns - n - m - len(measured)
        if spare < 0:
            return None
        longest = min(_LONGEST_LAG, int(_SHARE_OF_EPISODE * log.lengths.max()))
        hats = _hats(longest, spare // (2 * len(measured) + m))
        first, moves = x[np.arange(len(x)) - log.ages][:, measured], moves[:, measured]
        # Measurements count from their first value, as if they had rested there before.
        signals = np.hstack([x[:, measured] - first - moves, applied])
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
        now = np.hstack([x, applied, first + moves])[steps]
        design = np.hstack([now, knots.mT.reshape(len(steps), -1)])
        targets = (x[1:, measured] - np.diff(moves, axis=0))[steps]
        return cls(design, targets, hats, measured, n, m)

    def solve(self) -> Solution:
        """Choose the lags, and fit by penalised least squares with Huber's weights."""
        columns, penalty, evidence = self._structure()
        design, targets = self.design[:, columns], self.targets
        weights = np.ones((len(targets), 1))
        for again in True, True, False:
            root = gram_root(np.vstack([weights * design, penalty]))
            coefficients = cho_solve((root, True), design.T @ (weights**2 * targets))
            residuals = targets - design @ coefficients
            if again:
                sizes = np.sqrt(np.mean((weights * residuals) ** 2, axis=0)) + 1e-300
                distances = np.sqrt(np.mean((residuals / sizes) ** 2, axis=1, keepdims=True))
                weights = _OUTLIER / np.maximum(distances, _OUTLIER)
        return Solution(
            columns, coefficients, root, residuals, weights * residuals, evidence > _SOME_EVIDENCE
        )

    def _structure(self) -> tuple[Ints, Floats, float]:
        """Return the columns to use, and what `_penalty` gives for them.

        Akaike's criterion chooses the lags. On a short log it can stop before a long delay, so
        the actions keep all their lags unless the log speaks clearly against that.
        """
        (n_steps, width), k = self.design.shape, len(self.measured)
        root = gram_root(np.hstack([self.design, self.targets]))
        widths = np.arange(self.n_features + self.n_actions + k, width + 1, self._stride)
        left = np.cumsum(root[-k:, ::-1] ** 2, axis=1)[:, ::-1][:, widths]
        chosen = int(np.argmin(np.log(left).sum(axis=0) + 2 * k * widths / (n_steps - widths)))
        few = np.arange(widths[min(chosen + _SPARE_KNOTS * (chosen > 0), len(widths) - 1)])
        many = np.union1d(few, self._action_columns)
        short, long = self._penalty(root, few), self._penalty(root, many)
        return (few, *short) if short[1] > long[1] + _CLEAR_EVIDENCE else (many, *long)

    def _penalty(self, whole: Floats, columns: Ints) -> tuple[Floats, float]:
        """Return rows that keep each action's effects small and smooth along the lags.

        In a closed loop, a noisy sensor hides what fast changes of the action do, and least squares
        alone makes their effect huge. The strength and smoothness maximise the marginal likelihood
        (Pillonetto and others, "Kernel methods in system identification", 2014). The evidence that
        the actions have any effect is returned too. `whole` is the Gram root of design and targets.
        """
        n, m, k, width = self.n_features, self.n_actions, len(self.measured), len(columns)
        is_own = np.isin(columns, self._action_columns)
        own, n_knots = np.flatnonzero(is_own), int(is_own.sum()) // m
        root = gram_root(whole[np.r_[columns[~is_own], columns[own], -k:0]].T)
        block, explained = np.vsplit(root[width - len(own) :, width - len(own) : width], [len(own)])
        left = np.sum(root[width:, width:] ** 2, axis=1)
        sizes = np.sqrt(np.mean(self.design[:, n : n + m] ** 2, axis=0))
        changes, least = np.diff(np.eye(n_knots), axis=0), np.inf
        rows = np.zeros((len(own), width))
        for smoothness in _SMOOTHNESSES:
            along = np.linalg.cholesky(np.eye(n_knots) + smoothness * changes.T @ changes)
            shape = np.kron(along, np.diag(np.where(sizes > 0, sizes, 1.0)))
            _, values, axes = np.linalg.svd(solve_triangular(shape, block, lower=True))
            strengths = _STRENGTHS * values[0] ** 2
            shrunk = strengths[:, None] / (strengths[:, None] + values**2)
            squares = left + shrunk @ (axes @ explained.T) ** 2
            losses = len(self.design) * np.log(squares).sum(axis=1) - k * np.log(shrunk).sum(axis=1)
            if losses.min() < least:
                least, rows[:, own] = losses.min(), np.sqrt(strengths[losses.argmin()]) * shape.T
        return rows, len(self.design) * np.log(left + np.sum(explained**2, axis=1)).sum() - least

    def weights(self, columns: Ints, values: Floats) -> Floats:
        """Return the `values` of some `columns` as `ArxModel.weights`. Derived features get 0."""
        n, m, k = self.n_features, self.n_actions, len(self.measured)
        n_knots = (columns[-1] - n - m - k) // self._stride + 1
        coefficients = np.zeros((n + m + k + n_knots * self._stride, k))
        coefficients[columns] = values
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
    def _action_columns(self) -> Ints:
        n, m, k = self.n_features, self.n_actions, len(self.measured)
        firsts = np.append(n, np.arange(n + m + 2 * k, self.design.shape[1], self._stride))
        return np.asarray(firsts[:, None] + np.arange(m)).ravel()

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
    if len(rows) < _STEPS_PER_COLUMN * design.shape[1]:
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

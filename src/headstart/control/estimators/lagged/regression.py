"""The ARX regression, with its lags chosen from the data and a prior on the actions' effects."""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import cho_solve, solve_triangular

from headstart._utils.arrays import Floats, Ints
from headstart.control.estimators.lagged.least_squares import gram_root
from headstart.control.estimators.lagged.log import EpisodeLog

STEPS_PER_COLUMN = 3  # with fewer, the residuals understate the noise
_LONGEST_LAG = 150  # the stability test is cubic in it
_SHARE_OF_EPISODE = 1 / 3  # a longer lag is seen too few times
_KNOT_GROWTH = 1 / 6  # distant lags share coefficients: a delay matters to within about this share
_MOST_COLUMNS = 300  # keeps a fit to a tenth of a second
_SPARE_KNOTS = 2  # beyond Akaike's choice, because too few lags miss a delay and too many only blur
_OUTLIER = 3.0  # standard deviations, past which a step is weighed down (Huber)
_SOME_EVIDENCE, _CLEAR_EVIDENCE = 10.0, 20.0  # twice the logarithm of a Bayes factor
_SMOOTHNESSES = (0.0, 3.0, 30.0)  # the penalty on a change from lag to lag, over that on size
_STRENGTHS = np.geomspace(1e-10, 1e2, 37)  # of the penalty, over the data's strongest direction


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
        columns = min(_MOST_COLUMNS, len(steps) // STEPS_PER_COLUMN)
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
        """Return the `values` of some `columns` as `LagModel.weights`. Derived features get 0."""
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

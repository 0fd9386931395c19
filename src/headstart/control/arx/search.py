"""Evaluate gains on a fitted model, and search for better ones that keep its margins."""

from collections.abc import Callable, Iterator
from functools import cached_property, wraps
from typing import TypeVar, cast

import numpy as np

from headstart._utils.arrays import Floats
from headstart.control.arx.costs import CostFormula, cost_terms
from headstart.control.arx.identification import ArxFit
from headstart.control.arx.log import EpisodeLog
from headstart.control.arx.model import Complexes, applied_actions, sensitivity
from headstart.control.constraints.polytope import Polytope
from headstart.control.constraints.projection import project
from headstart.control.task import Task

Answer = TypeVar("Answer")

_REPLAY_WORK = 3e8  # multiplications in one gradient, which sets how many steps are replayed
_MOST_REPLAYED = 3000  # steps; ten usual episodes already average the loads out
_SMALL_MOVE = 0.1  # of an action's size. A gain that does less counts as near 0
_ITERATIONS = 8  # seldom reached, and the next round goes on from there
_TOLERANCE = 1e-3  # of the cost: a smaller gain ends the search
_DIFFERENCE = 0.01  # of a gain's size; wide, so that it steps over the kinks that limits make
_DAMPING = 1e-3  # of the cost, for a change of a gain by its own size
_N_BANDS = 8  # of frequencies, each with its own peak, so that the constraints are smooth
_DRAWN_PEAK = 1.5  # times the limit on sensitivity, which every posterior draw must meet
_SLACK = 0.02  # of a limit, for what the linearised constraints miss
_OVERSHOOT_WEIGHT = 4.0  # so that the slack is half a percent of the step
_LEAST_LIMIT = 0.1  # of a feature's size: the unit in which a limit near 0 is passed
_CLEAR_START = 0.25  # of the largest start. Beside a smaller one, any motion is a huge overshoot
_RESTORED = (1.0, 0.3, 0.0)  # shares of a breach to mend in one step, where all of it cannot be
_STRIDES = (1, 0.5, 0.25, 0.1)  # of a step, tried in turn until one pays
_PENALTY = 3.0  # times the cost, for passing a limit by its own size: more than any gain from it


def gain_floors(log: EpisodeLog) -> Floats:
    """Return, for each gain, the change that would have moved its action by `_SMALL_MOVE`."""
    parts = log.features - log.held, log.commands - log.rest
    features, actions = (np.sqrt(np.mean(part[log.steps] ** 2, axis=0)) for part in parts)
    actions = np.where(actions > 0, actions, 1.0)  # the action's scale, if it has never moved
    return np.outer(_SMALL_MOVE * actions, 1 / np.where(features > 0, features, np.inf)).ravel()


def _memoised(
    method: Callable[["Evaluator", Floats], Answer],
) -> Callable[["Evaluator", Floats], Answer]:
    """Answer once for each point: choosing a step asks about the same few again and again."""

    @wraps(method)
    def memoised(evaluator: "Evaluator", coefficients: Floats) -> Answer:
        key = method.__name__, coefficients.tobytes()
        if key not in evaluator._answers:
            evaluator._answers[key] = method(evaluator, coefficients)
        return cast(Answer, evaluator._answers[key])

    return memoised


class Evaluator:
    """What a fit predicts of a task under other coefficients."""

    def __init__(self, task: Task, log: EpisodeLog, fit: ArxFit) -> None:
        self.task, self.fit, self._shape = task, fit, task.gains.shape
        applied = applied_actions(log, fit.model.limits)
        terms = cost_terms(log, log.features, applied)
        costs = (
            log.costs[log.steps] if task.cost is None else self._priced(log, log.features, applied)
        )
        self.formula = CostFormula.fit(terms, costs, self._shape[1])
        self._bend = self.formula.curvature(terms)
        self.scale = float(costs.mean() - min(costs.min(), 0)) or 1.0
        sizes = np.sqrt(np.mean(terms**2, axis=0))
        self._feature_sizes = sizes[: self._shape[1]]
        self._action_sizes = np.maximum(sizes[self._shape[1] :][: self._shape[0]], 1e-150)
        self.floors = gain_floors(log)
        affordable = _REPLAY_WORK / (fit.model.weights.size * task.gains.size)
        self._log = log.latest(min(affordable, _MOST_REPLAYED), 1)
        self._models = [fit.model, *fit.draws]
        self._responses = np.array([model.response for model in self._models])
        self._drives = [model.drive(self._log) for model in self._models]
        self._answers: dict[tuple[str, bytes], object] = {}

    @_memoised
    def cost(self, coefficients: Floats) -> float:
        """Return the mean cost of a step, had the latest episodes run under `coefficients`."""
        return self._outcome(coefficients)[0]

    @_memoised
    def drawn_costs(self, coefficients: Floats) -> Floats:
        """Return that cost under each posterior draw."""
        return np.array([self._outcome(coefficients, i)[0] for i in range(1, len(self._models))])

    def peak(self, coefficients: Floats) -> float:
        """Return the peak sensitivity, Ms."""
        gains = coefficients.reshape(self._shape)
        return float(sensitivity(gains, self.fit.model.response, self._action_sizes).max())

    @_memoised
    def is_stable(self, coefficients: Floats) -> bool:
        return self.fit.model.is_stable(coefficients.reshape(self._shape))

    @_memoised
    def breach(self, coefficients: Floats) -> float:
        """Return the most by which a margin or a limit is passed, or 0."""
        return max(0.0, float(self.excess(coefficients).max()) - _SLACK)

    def excess(
        self, coefficients: Floats, features: Floats | None = None, near: Floats | None = None
    ) -> Floats:
        """Return by what share each margin and limit is passed; negative where it is met.

        The first entries are the sensitivity's, and the rest the features'. The former are taken
        where they peak under `near`, if given, which spares a gradient nearly all of its work.
        """
        gains, most = coefficients.reshape(self._shape), self.task.max_sensitivity
        responses, allowances = self._worst_cases(coefficients if near is None else near)
        peaks = sensitivity(gains, responses, self._action_sizes) / allowances
        # The distance to instability, 1 / peak, is nearly linear in the gains.
        parts = [1 - most / peaks + _SLACK]
        if (limits := self.task.scaled_feature_limits) is not None:
            if features is None:
                features = self.fit.model.replay(gains, self._log, self._drives[0])[0]
            beyond = np.array([limits[0] - features.min(axis=0), features.max(axis=0) - limits[1]])
            sizes = np.maximum(
                np.minimum(np.abs(limits), self._feature_sizes),
                _LEAST_LIMIT * self._feature_sizes + 1e-150,
            )
            parts.append((beyond / sizes)[np.isfinite(limits)] + _SLACK)
        if self.task.overshoot is not None:
            limited = np.isfinite(self.task.overshoot)
            parts.append(
                (self.overshoot(gains) - self.task.overshoot)[limited] * _OVERSHOOT_WEIGHT + _SLACK
            )
        return np.concatenate(parts)

    def breaks_limits(self, coefficients: Floats) -> bool:
        """Say whether a limit on features is predicted to be passed."""
        return bool(
            self.breach(coefficients) and (self.excess(coefficients)[_N_BANDS:] > _SLACK).any()
        )

    def overshoot(self, gains: Floats) -> Floats:
        """Return how far each feature swings past 0, as a share of its start, without loads."""
        quiet = self.fit.quiet_drive[-len(self._log.costs) :]
        paths = self._log.split(self.fit.model.replay(gains, self._log, quiet)[0])
        starts = np.abs([path[0] for path in paths])
        swings = np.array([np.max(-np.sign(path[0]) * path, axis=0) for path in paths])
        clear = (starts > 0) & (starts >= _CLEAR_START * starts.max(axis=0))
        return np.asarray(np.max(swings / np.where(clear, starts, np.inf), axis=0))

    def sizes(self, coefficients: Floats) -> Floats:
        """Return each gain's own size or, near 0, its floor."""
        return np.asarray(np.maximum(np.abs(coefficients), self.floors))

    def search(self, start: Floats, region: Polytope) -> tuple[Floats, Floats]:
        """Return the cheapest coefficients in `region` that keep the margins, and the Hessian.

        It is sequential quadratic programming, with the Gauss-Newton Hessian.
        """

        def merit(point: Floats) -> float:
            cost, _, features = self._outcome(point)
            return float(cost + _PENALTY * self.scale * self.excess(point, features).clip(0).sum())

        point, value = start, merit(start)
        for _ in range(_ITERATIONS):
            slope, hessian, excess, rows = self._expand(point)
            target = point - np.linalg.solve(hessian, slope)
            best = None
            for share in _RESTORED:
                ends = rows @ point - np.where(excess > 0, share * excess, excess)
                if (best := project(region & Polytope(rows, ends), target, hessian)) is not None:
                    break
            before = value
            for tried in _halvings(point, point if best is None else best):
                if (then := merit(tried)) < value:
                    point, value = tried, then
                    break
            if not value < before - _TOLERANCE * self.scale:
                break
        return point, hessian

    @_memoised
    def _worst_cases(self, coefficients: Floats) -> tuple[Complexes, Floats]:
        """Return the response that is most sensitive in each band, and its model's allowance."""
        allowances = np.append(1.0, np.full(len(self.fit.draws), _DRAWN_PEAK))
        curves = sensitivity(coefficients.reshape(self._shape), self._responses, self._action_sizes)
        worst = (curves / allowances[:, None]).T.reshape(_N_BANDS, -1).argmax(axis=1)
        flat = worst + np.arange(_N_BANDS) * (curves.size // _N_BANDS)
        frequencies, models = np.divmod(flat, len(curves))
        return self._responses[models, frequencies], allowances[models]

    def _expand(self, point: Floats) -> tuple[Floats, Floats, Floats, Floats]:
        """Return the cost's gradient and Hessian, and `excess` with its Jacobian."""
        cost, terms, features = self._outcome(point)
        excess, sizes = self.excess(point, features), self.sizes(point)
        sizes[sizes == 0] = 1.0
        slope, rows = np.empty(len(point)), np.empty((len(excess), len(point)))
        moves = np.empty((len(point), len(terms), self._bend_root.shape[1]))
        for j, step in enumerate(_DIFFERENCE * sizes):
            moved = point.copy()
            moved[j] += step
            other_cost, other_terms, features = self._outcome(moved)
            slope[j] = (other_cost - cost) / step
            rows[:, j] = (self.excess(moved, features, point) - excess) / step
            moves[j] = (other_terms - terms) @ self._bend_root / step
        flat = moves.reshape(len(point), -1)
        hessian = 2 * flat @ flat.T / len(terms)
        slope -= hessian.diagonal() * _DIFFERENCE * sizes / 2  # a one-sided difference's bias
        hessian += np.diag(_DAMPING * self.scale / sizes**2 + 1e-9 * hessian.diagonal())
        return slope, hessian, excess, rows

    @cached_property
    def _bend_root(self) -> Floats:
        scales = np.sqrt(self._bend.diagonal())
        safe = np.where(scales > 0, scales, 1.0)
        values, axes = np.linalg.eigh(self._bend / np.outer(safe, safe))
        return np.asarray((scales[:, None] * axes * np.sqrt(values.clip(0)))[:, values > 1e-9])

    def _outcome(self, coefficients: Floats, which: int = 0) -> tuple[float, Floats, Floats]:
        gains = coefficients.reshape(self._shape)
        features, actions = self._models[which].replay(gains, self._log, self._drives[which])
        terms = cost_terms(self._log, features, actions)
        if self.task.cost is None:
            return self.formula.mean(terms), terms, features
        with np.errstate(all="ignore"):
            cost = float(self._priced(self._log, features, actions).mean())
        return cost if np.isfinite(cost) else 1e150, terms, features

    def _priced(self, log: EpisodeLog, features: Floats, actions: Floats) -> Floats:
        features, actions = features * self.task.feature_scale, actions * self.task.action_scale
        episodes = zip(log.split(features), log.split(actions), strict=True)
        return np.concatenate([self.task.price(x, u[:-1]) for x, u in episodes])


def _halvings(start: Floats, end: Floats) -> Iterator[Floats]:
    return (start + share * (end - start) for share in _STRIDES)

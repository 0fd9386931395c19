"""The likelihood of a process model, given a loop's samples and allowing for unmeasured loads.

An upset is a step of such a load, or a jump as if the log had been spliced. They are found by
intervention analysis: runs of one-step errors suggest places, and the likelihood decides.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache
from typing import Self

import numpy as np
from scipy.signal import lfilter

from headstart._utils.arrays import Bools, Floats, Ints
from headstart.control.pid import kernels
from headstart.control.pid.controller import automatic
from headstart.control.pid.kernels import AT_REST, LOAD_STEP, RESTART, STEADY
from headstart.control.pid.logs import Series, extent, filled, noise_level, spread
from headstart.control.pid.process import Process

# A point holds these. Times are in samples, and the walks are logarithms of variance ratios.
LEAK, DELAY, INERTIA, ZERO, LAG, LOAD_WALK, DRIFT_WALK, COLOUR = range(8)
NOISE = (LOAD_WALK, DRIFT_WALK, COLOUR)

_PRECISION = 1e-3  # of the measurement's range: no model is held to more
_SETTLED = 0.1  # the gain in deviance below which a search stops
_MOST_ROUNDS = 20
_DAMPINGS = (1e-4, 1e-2, 0.3, 10.0)  # Marquardt's, tried in turn


@dataclass(frozen=True)
class Likelihood:
    """A series in units of its ranges, with `marks` where it restarts or its load steps.

    `rise` is about how many samples the measurement's quickest large change takes. It sets the
    scale of searches and of vague priors, and nothing else. `loads` has a row for each measured
    disturbance. Each acts through the process, at once, as late as the output, and later still,
    with three gains that are profiled out. `prompts` marks the large moves of the output and of the
    set point.
    """

    measurement: Floats
    output: Floats
    earlier: Floats
    marks: kernels.Marks
    n_seen: int
    noise: float
    rise: float
    loads: Floats
    prompts: Bools
    starts: Bools

    @classmethod
    def of(cls, series: Series, earlier: Floats) -> Self:
        y = (series.measurement - np.nanmean(series.measurement)) / extent(series.measurement)
        u, earlier = (np.array([series.output, earlier]) - series.output[0]) / extent(series.output)
        # A flat line, as rounding or a simulator gives, would make any misfit look infinite.
        noise, is_flat = noise_level(y), np.mean(np.diff(y) == 0) > 0.5
        floor = max(_PRECISION, noise * is_flat) if is_flat or noise < 2 * _PRECISION else 0.0
        rise = _rise(y, noise)
        y = y + floor * np.random.default_rng(0).standard_normal(len(y))
        marks = (kernels.RESTART * series.starts).astype(np.int8)
        measured = [x / extent(x) for x in (series.feedforward, series.disturbance) if extent(x)]
        prompts = _is_large(filled(series.setpoint) / extent(series.measurement))
        # Between steps of the set point, a large move in automatic answers a load.
        prompts |= _is_large(u) & ~(automatic(series) & prompts.any())
        loads, n_seen = np.reshape(measured, (-1, len(y))), int((~np.isnan(y)).sum())
        return cls(
            y,
            u,
            earlier,
            marks,
            n_seen,
            max(noise, _PRECISION),
            rise,
            loads,
            prompts,
            series.starts,
        )

    def part(self, first: int, end: int, lead: int = 0) -> Self:
        """Return the likelihood of these samples alone, given the `lead` outputs before them."""
        rows = slice(max(first - lead, 0), end)
        y, marks = self.measurement[rows].copy(), self.marks[rows].copy()
        y[: first - rows.start], marks[0] = np.nan, max(marks[0], RESTART)
        columns = y, self.output[rows], self.earlier[rows], marks
        n_seen = int((~np.isnan(y)).sum())
        rest = self.loads[:, rows], self.prompts[rows], self.starts[rows]
        return type(self)(*columns, n_seen, self.noise, self.rise, *rest)

    @property
    def upsets(self) -> Ints:
        """The samples with a mark that the series itself does not have."""
        return np.flatnonzero((self.marks > 0) & ~self.starts)

    def driven(self, output: Floats) -> Self:
        """Return the likelihood if the process receives this in place of the output."""
        return replace(self, output=output, earlier=self.earlier + output - self.output)

    def marked(self, at: int, mark: int) -> Self:
        marks = self.marks.copy()
        marks[at] = mark
        return replace(self, marks=marks)

    def rested(self, start: int = kernels.STEADY) -> Self:
        """Take each stretch to start at rest."""
        is_start = self.marks >= kernels.RESTART
        return replace(self, marks=np.where(is_start, np.int8(start), self.marks))

    def filtered(self, point: Floats) -> tuple[Floats, float]:
        """Return `kernels.whiten`'s errors, and the geometric mean of their standard deviations.

        What the measured loads explain is taken out of both rows (Frisch and Waugh, 1933).
        """
        errors, total = self._whitened(point, self.output, self.earlier)
        if len(self.loads):
            pushes = np.array([self._whitened(point, x, x)[0][1] for x in self._pushes(point)])
            errors -= _regressed(errors, pushes) @ pushes
        return errors, float(np.exp(total / (2 * self.n_seen)))

    def drive(self, point: Floats) -> Floats:
        """Return the output plus what the measured loads are worth."""
        if not len(self.loads):
            return self.output
        pushes, rate = self._pushes(point), self.rate(point)
        own, driven = self._whitened(point, self.output, self.earlier)[0]
        effects = np.array([self._whitened(point, x, x)[0][1] for x in pushes])
        return np.asarray(self.output + _regressed(own / rate - driven, effects) @ pushes)

    def _pushes(self, point: Floats) -> Floats:
        index, loads = np.arange(len(self.output)), self.loads - self.loads[:, :1]
        early = [np.interp(index + point[DELAY] + point[LAG] + 1, index, x) for x in loads]
        return np.vstack([early, loads, lagged(loads, self.rise)])

    def _whitened(self, point: Floats, output: Floats, earlier: Floats) -> tuple[Floats, float]:
        errors = np.empty((2, len(output)))
        data = self.measurement, output, earlier, self.marks
        return errors, kernels.whiten(*data, *self._model(point), errors)

    def _model(
        self, point: Floats
    ) -> tuple[kernels.Plant, tuple[float, float, float, float], float]:
        values = point.tolist()
        load_walk, drift_walk = map(math.exp, values[LOAD_WALK:COLOUR])
        pace = (abs(values[LEAK]) + 1 / self.rise) ** 2
        variances = load_walk * pace, drift_walk, self.noise**-2, pace * self.noise**-2
        return Process(1.0, *values[:LOAD_WALK]).sampled(), variances, values[COLOUR]

    def with_load_step(self, point: Floats, near: int) -> Callable[[int], float]:
        """Return the deviance as a function of where, in the stretch of `near`, a load steps.

        The filter forgets all at a restart, so each trial runs it over that stretch alone.
        """
        if len(self.loads):
            alone = replace(self.driven(self.drive(point)), loads=self.loads[:0])
            return alone.with_load_step(point, near)
        edges = np.append(np.flatnonzero(self.marks >= kernels.RESTART), len(self.marks))
        first, end = edges[np.searchsorted(edges, near, "right") - 1 :][:2].tolist()
        model, marks = self._model(point), self.marks.copy()

        def sums(rows: slice) -> Floats:
            data = self.measurement[rows], self.output[rows], self.earlier[rows], marks[rows]
            errors = np.empty((2, len(data[0])))
            total, (own, driven) = kernels.whiten(*data, *model, errors), errors
            return np.array([own @ own, own @ driven, driven @ driven + 1e-300, total])

        rest = sums(slice(first)) + sums(slice(end, None))

        @cache
        def deviance(at: int) -> float:
            if not first <= at < end or marks[at]:
                return math.inf
            marks[at] = kernels.LOAD_STEP
            own, shared, driven, total = (rest + sums(slice(first, end))).tolist()
            marks[at] = 0
            return self._deviance(own - shared * shared / driven) + float(total)

        return deviance

    def residuals(self, point: Floats, rate: float | None = None) -> Floats:
        """Return errors whose sum of squares is least where the likelihood is greatest.

        The sensor's variance is profiled out (Ansley, 1979), and so by default is the rate.
        """
        errors, scale = self.filtered(point)
        rate = _best_rate(errors) if rate is None else rate
        return np.asarray(scale * (errors[0] - rate * errors[1]))

    def rate(self, point: Floats) -> float:
        return _best_rate(self.filtered(point)[0])

    def deviance(self, point: Floats) -> float:
        """Return -2 log likelihood, up to a constant."""
        residuals = self.residuals(point)
        return self._deviance(residuals @ residuals)

    def _deviance(self, squares: float | Floats) -> float:
        return self.n_seen * math.log(squares) if 0 < float(squares) < math.inf else math.inf

    def bounds(self) -> tuple[Floats, Floats]:
        n = float(len(self.output))
        low = [-0.5, 0.0, 0.0, -n, 0.0, -16.0, -12.0, 0.0]
        return np.array(low), np.array([20.0, n / 2, n, n, n, 14.0, 8.0, 0.95])

    def sizes(self, point: Floats) -> Floats:
        """Return a change of each parameter that would be large."""
        time = 1 + point[DELAY] + point[INERTIA] + point[LAG]
        return np.array([abs(point[LEAK]) + 0.3 / self.rise, time, time, time, time, 4.0, 4.0, 0.5])

    def maximised(self, start: Floats, free: tuple[int, ...]) -> tuple[Floats, float]:
        """Return a nearby best point and its deviance, by Levenberg and Marquardt's method.

        SciPy's bounded solver spends longer on each step than the filter does.
        """
        low, high = self.bounds()
        point = np.clip(start, low, high)
        residuals = self.residuals(point)
        deviance = self._deviance(residuals @ residuals)
        for _ in range(_MOST_ROUNDS if deviance < np.inf else 0):
            sizes, at = self.sizes(point), np.array(free)
            nudges = 1e-4 * np.diag(sizes)[at]
            slopes = 1e4 * np.array([self.residuals(point + d) - residuals for d in nudges])
            downhill = -slopes @ residuals
            can_move = np.where(downhill < 0, point[at] > low[at], point[at] < high[at])
            at, slopes, downhill = at[can_move], slopes[can_move], downhill[can_move]
            curvature, before = slopes @ slopes.T, deviance
            if not len(at) or not np.isfinite(curvature).all():
                break
            ridge = np.diag(curvature.diagonal() + residuals @ residuals / self.n_seen * 100)
            for damping in _DAMPINGS:
                move = np.linalg.solve(curvature + damping * ridge, downhill)
                trial = point.copy()
                trial[at] += sizes[at] * np.clip(move / max(1, np.abs(move).max() / 3), -1, 1)
                trial = np.clip(trial, low, high)
                errors = self.residuals(trial)
                if (found := self._deviance(errors @ errors)) < deviance:
                    point, residuals, deviance = trial, errors, found
                    break
            if before - deviance < _SETTLED:
                break
        return point, deviance


def lagged(values: Floats, time: float) -> Floats:
    """Return the values after a first-order lag that starts at rest at 0."""
    return np.asarray(lfilter([1 / (1 + time)], [1, -time / (1 + time)], values))


def _regressed(targets: Floats, rows: Floats) -> Floats:
    squares = np.nan_to_num(rows @ rows.T, posinf=0, neginf=0)
    return np.asarray(targets @ rows.T @ np.linalg.pinv(squares, 1e-9, hermitian=True))


def _best_rate(errors: Floats) -> float:
    return float(errors[0] @ errors[1] / (errors[1] @ errors[1] + 1e-300))


def _is_large(values: Floats) -> Bools:
    moves = np.abs(np.diff(values, prepend=values[0]))
    return np.asarray(moves > max(_MOVE, 8 * spread(moves)))


def _rise(y: Floats, noise: float) -> float:
    y, lag = y[~np.isnan(y)], 1
    while lag < len(y) / 4 and np.quantile(np.abs(y[lag:] - y[:-lag]), 0.98) < 0.25 + 3 * noise:
        lag = int(1.5 * lag + 1)
    return float(lag)


_WIDTHS = (1, 2, 4, 8, 16, 32)  # samples, over which errors are summed
_SUSPECT = 3.7  # standard deviations of such a sum
_MOST_SUSPECTS = 14
_MOVE = 0.05  # of the output's range, in one sample
_FOR_TRIAL = 2.0  # of deviance. Until all steps are marked, the load's random walk hides each one
_TO_STAY = 14.0  # about 2 log n, the price of naming one sample among n


def with_upsets(likelihood: Likelihood, point: Floats) -> Likelihood:
    """Mark the upsets that the model at `point` suggests."""
    deviance = likelihood.deviance(point)
    for at, width in _suspects(likelihood.residuals(point)):
        trials = [_placed(likelihood, point, at, width)]
        if width <= 2:
            places = [t for t in (at, at + 1) if t < len(likelihood.marks)]
            restarts = [likelihood.marked(t, RESTART) for t in places]
            trials += [(trial.deviance(point) + _TO_STAY, trial) for trial in restarts]
        found, trial = min(trials, key=lambda pair: pair[0])
        if found < deviance - _FOR_TRIAL:
            likelihood, deviance = trial, trial.deviance(point)
    return likelihood


def pruned(likelihood: Likelihood, plain: Likelihood, point: Floats) -> Likelihood:
    """Drop the marks beyond those of `plain` that earn too little, and adjust the others."""
    deviance = likelihood.deviance(point)
    for at in np.flatnonzero(likelihood.marks).tolist():
        mark, without = likelihood.marks[at], likelihood.marked(at, 0)
        if not plain.marks[at] and (found := without.deviance(point)) < deviance + _TO_STAY:
            likelihood, deviance = without, found
        elif mark == LOAD_STEP:
            deviance, likelihood = _placed(without, point, at, 4)
        else:
            for start in {RESTART, AT_REST, STEADY} - {mark}:
                if (found := (other := likelihood.marked(at, start)).deviance(point)) < deviance:
                    likelihood, deviance = other, found
    return likelihood


def unprompted(likelihood: Likelihood, reach: float) -> Likelihood:
    """Drop the upsets within `reach` samples after a start or a large move.

    A model with the wrong dead time or gain explains the response to each move as an upset.
    """
    causes = np.flatnonzero(likelihood.prompts | (likelihood.marks >= RESTART))
    moves, marks = np.flatnonzero(likelihood.prompts), likelihood.marks.copy()
    for at in likelihood.upsets:
        # A splice is itself a start, and may be a move.
        earlier = causes[causes <= at + 2] if marks[at] == LOAD_STEP else moves[moves < at]
        if len(earlier) and at - earlier[-1] <= reach:
            marks[at] = 0
    return replace(likelihood, marks=marks)


def price_of_upsets(likelihood: Likelihood) -> float:
    """Return what the marks add to the deviance, when models with other marks are compared."""
    return _TO_STAY * int(np.count_nonzero(likelihood.marks))


def _suspects(errors: Floats) -> list[tuple[int, int]]:
    """Return the start and width of each run of errors that stands out, the clearest first."""
    sums = np.append(0, np.cumsum(errors / errors.std()))
    scores = np.zeros((len(_WIDTHS), len(errors)))
    for row, width in zip(scores, _WIDTHS, strict=True):
        runs = np.abs(sums[width:] - sums[:-width]) / np.sqrt(width)
        row[: len(runs)] = runs
    found: list[tuple[int, int]] = []
    while scores.max() > _SUSPECT and len(found) < _MOST_SUSPECTS:
        level, at = divmod(int(scores.argmax()), len(errors))
        found.append((at, _WIDTHS[level]))
        for row, width in zip(scores, _WIDTHS, strict=True):
            row[max(at - width - 2, 0) : at + 2 * _WIDTHS[level] + 2] = 0
    return found


def _placed(likelihood: Likelihood, point: Floats, at: int, width: int) -> tuple[float, Likelihood]:
    """Return the deviance with a load step at the best sample near `at`, by a pattern search."""
    deviance, stride = likelihood.with_load_step(point, at), max(width // 2, 1)
    while stride:
        best = min((at, at - stride, at + stride), key=deviance)
        at, stride = best, stride // 2 if best == at else stride
    return deviance(at), likelihood.marked(at, LOAD_STEP) if deviance(at) < np.inf else likelihood

"""Choose and fit a process model, with no order, dead time or sign assumed."""

from collections.abc import Iterator
from dataclasses import astuple, dataclass, replace
from itertools import product

import numpy as np
from scipy.signal import correlate, fftconvolve

from headstart._utils.arrays import Floats
from headstart.control.pid import kernels
from headstart.control.pid.controller import Settings
from headstart.control.pid.kernels import AT_REST
from headstart.control.pid.likelihood import (
    DELAY,
    INERTIA,
    LAG,
    LEAK,
    NOISE,
    ZERO,
    Likelihood,
    price_of_upsets,
    pruned,
    unprompted,
    with_upsets,
)
from headstart.control.pid.logs import Series, extent
from headstart.control.pid.process import Process

_FIRST_ORDER = (LEAK, DELAY)
_SECOND_ORDER = (*_FIRST_ORDER, INERTIA)
_WITH_ZERO = (*_SECOND_ORDER, ZERO)
_THIRD_ORDER = (*_SECOND_ORDER, LAG)

PER_PARAMETER = 10.0  # of deviance: a little above Schwarz's log n, since errors are never white
_RIVAL = 6.0  # of deviance: odds of 20 to 1
RULED_OUT = 16.0  # of deviance: four standard errors, as real noise is never the model's
_PASSES = _UPSET_ROUNDS = 3
_STIFF = (-3.0, -12.0, 0.0)  # the noise with a load that hardly wanders, and no drift
_ZEROS = (-1.5, -0.4, 0.5, 2.0)  # over the slow lag, from which a search may start
_DELAY_GROWTH = 1.4  # between the dead times from which a search may start


@dataclass(frozen=True)
class Fit:
    """A process in the log's units, and how well the log determines it.

    Attributes
    ----------
    covariance
        Of the process's six fields, with zeros for those that its order leaves out.
    rivals
        Other processes that fit about as well.
    slower
        Processes with more dead time or lag, which fit worse but are not ruled out.
    variants
        The process behind a fault that is only suspected, or at its lowest gain if that varies.
        `process` is then at its highest.
    """

    process: Process
    covariance: Floats
    rivals: tuple[Process, ...]
    slower: tuple[Process, ...]
    variants: tuple[Process, ...] = ()


@dataclass(frozen=True)
class Candidate:
    """A fitted model, in samples and in the ranges of its series. `free` says what was fitted."""

    likelihood: Likelihood
    free: tuple[int, ...]
    point: Floats
    deviance: float

    @property
    def score(self) -> float:
        return self.deviance + PER_PARAMETER * len(self.free) + price_of_upsets(self.likelihood)

    @property
    def process(self) -> Process:
        return Process(self.likelihood.rate(self.point), *self.point[: LAG + 1].tolist())

    @property
    def reach(self) -> float:
        """The samples after a move of the output in which most of its response comes."""
        return 2 * self.likelihood.rise + self.process.apparent_delay

    @property
    def n_upsets(self) -> int:
        return len(self.likelihood.upsets)

    @property
    def inflation(self) -> float:
        """The factor by which correlated errors overstate the evidence in a deviance."""
        residuals = self.likelihood.residuals(self.point)
        sums = np.convolve(residuals, np.ones(8), "valid")
        return max(1.0, float(np.mean(sums**2) / (8 * np.mean(residuals**2))))

    def calmed(self, likelihood: Likelihood) -> "Candidate":
        """Return the same process with far calmer loads, so that its misfit stands out."""
        point = np.clip(self.point - _walks(5, 4), *likelihood.bounds())
        return Candidate(likelihood, self.free, point, likelihood.deviance(point))

    def delayed(self, likelihood: Likelihood, delay: float) -> "Candidate":
        """Return the same lags after another dead time."""
        point = _changed(self.point, {DELAY: delay, ZERO: 0})
        return Candidate(likelihood, self.free, point, likelihood.deviance(point))

    def refitted(self, likelihood: Likelihood, keep_noise: bool = False) -> "Candidate":
        """Return the nearest best model of the same order, for other data."""
        return _fitted(likelihood, self.free, [self.point], noise=() if keep_noise else NOISE)


def identify(series: Series, current: Settings | None) -> list[Candidate]:
    """Return the likely models, the best first, by the prediction-error method.

    A log may begin at the very sample of a set-point step. The `current` settings then say what
    the output was before it.
    """
    kick = 0.0 if current is None else current.kp * current.weight
    error = np.nan_to_num(series.error)
    plain = Likelihood.of(series, series.output - kick * error)
    passes = [_pass(plain, plain), _stiff_pass(plain.rested(), plain)]
    if current is None:
        passes.append(_stiff_pass(plain.rested(AT_REST), plain))
    for _ in range(_PASSES):
        passes.sort(key=lambda ends: ends[0].score)
        best, second = passes[0][0], passes[1][0]
        if second.score < best.score + _RIVAL:  # Two searches agree.
            break
        fresh = unprompted(best.likelihood, best.reach)
        passes.append(_pass(fresh.rested(), plain))
        if passes[-1][0].score > best.score - PER_PARAMETER:
            break
    return _ranked([candidate for ends in passes for candidate in ends])


def first_order(likelihood: Likelihood) -> Candidate:
    """Return a rough model, from no earlier guess."""
    return _fitted(likelihood, _FIRST_ORDER, _coarse_starts(likelihood))


def prompt(likelihood: Likelihood) -> Candidate:
    """Return a guess that needs no fit: a process as quick as the measurement's quickest change."""
    point = np.array([1 / likelihood.rise, 0, 0, 0, 0, -6, -12, 0])
    return Candidate(likelihood, _FIRST_ORDER, point, likelihood.deviance(point))


def polished(rough: Candidate, plain: Likelihood) -> Candidate:
    """Return the best model of any order near a rough one, with upsets beyond those of `plain`."""
    first = _fitted(rough.likelihood, _FIRST_ORDER, _simpler(rough, rough))
    return _with_upsets(_orders(first, rough)[0], plain)


def units(series: Series) -> tuple[float, float]:
    """Return the arguments of `Process.rescaled` that take a candidate's to the log's units."""
    return series.step, extent(series.measurement) / extent(series.output)


def described(found: list[Candidate], series: Series) -> Fit:
    """Return the best of `identify`'s models, with all that the log leaves open."""
    best, unit = found[0], units(series)
    rivals = [other for other in found[1:] if other.score < best.score + _RIVAL]
    # One more parameter can always put a resonance where the log has nothing but noise.
    rivals = [
        x for x in rivals if len(x.free) <= len(best.free) or x.point[INERTIA] * x.point[LEAK] < 1
    ]
    scales = np.array(astuple(Process(*np.ones(6)).rescaled(*unit)))
    return Fit(
        best.process.rescaled(*unit),
        _covariance(best) * np.outer(scales, scales),
        tuple(rival.process.rescaled(*unit) for rival in rivals),
        tuple(other.process.rescaled(*unit) for other in _slower(best)),
    )


def _ranked(candidates: list[Candidate]) -> list[Candidate]:
    return sorted(candidates, key=lambda candidate: candidate.score)


def _slower(best: Candidate) -> Iterator[Candidate]:
    """Yield the models with the most extra dead time, and extra lag, that the log allows.

    A small lag hides easily in noise, and missing it is the error that does most harm.
    """
    free = tuple(j for j in best.free if j not in (DELAY, INERTIA, LAG))
    for share in (1.0, 0.3):
        last, extra = best, 0.3 + 0.1 * best.process.apparent_delay
        while extra < len(best.likelihood.output):
            times = best.point[[DELAY, LAG]] + extra * np.array([share, 1 - share])
            start = _changed(last.point, {DELAY: times[0], LAG: times[1]})
            trial = _fitted(best.likelihood, free, [start])
            if trial.deviance > best.deviance + RULED_OUT:
                break
            last, extra = trial, 1.5 * extra
        if last is not best:
            yield last


def _pass(likelihood: Likelihood, plain: Likelihood) -> list[Candidate]:
    """Search afresh from these marks. Return a model of each order, the best first."""
    first = _fitted(likelihood, _FIRST_ORDER, _coarse_starts(likelihood), n_searches=3)
    found = _orders(first)
    best = _with_upsets(found[0], plain)
    return found if best is found[0] else _reordered(best, first, plain)


def _stiff_pass(likelihood: Likelihood, plain: Likelihood) -> list[Candidate]:
    """Search from a process at rest whose load hardly wanders, so that its steps stand out."""
    starts = [
        _changed(p, dict(zip(NOISE, _STIFF, strict=True))) for p in _coarse_starts(likelihood)
    ]
    first = _fitted(likelihood, _FIRST_ORDER, starts, n_searches=3, noise=())
    second = _fitted(likelihood, _SECOND_ORDER, list(_second_order_starts(first)), noise=())
    return _reordered(_with_upsets(second, plain), first, plain)


def _reordered(best: Candidate, first: Candidate, plain: Likelihood) -> list[Candidate]:
    """Fit every order again, under the marks of `best`."""
    found = _orders(_fitted(best.likelihood, _FIRST_ORDER, _simpler(best, first)), best)
    return found if found[0] is best else [_with_upsets(found[0], plain), *found[1:]]


def _fitted(
    likelihood: Likelihood,
    free: tuple[int, ...],
    starts: list[Floats],
    n_searches: int = 1,
    noise: tuple[int, ...] = NOISE,
) -> Candidate:
    """Search from the best of the `starts`."""
    low, high = likelihood.bounds()
    ranked = sorted((np.clip(start, low, high) for start in starts), key=likelihood.deviance)
    ends = [likelihood.maximised(start, free + noise) for start in ranked[:n_searches]]
    return Candidate(likelihood, free, *min(ends, key=lambda end: end[1]))


def _coarse_starts(likelihood: Likelihood) -> list[Floats]:
    """Return the best first-order model on a grid, for each of many dead times."""
    n, rise = len(likelihood.output), likelihood.rise
    moves = np.diff(likelihood.output), np.nan_to_num(np.diff(likelihood.measurement))
    echo = np.abs(correlate(moves[1], moves[0], method="fft")[n - 2 :][: n // 3])
    delays = _DELAY_GROWTH ** np.arange(np.log(n / 3) / np.log(_DELAY_GROWTH)) - 1
    grid = product((0.05 / rise, 0.4 / rise, 2 / rise), ((-6.0, -6.0), (0.0, -3.0), (4.0, 0.0)))
    shapes = [np.array([leak, echo.argmax(), 0, 0, 0, *walks, 0]) for leak, walks in grid]
    shapes = sorted(shapes, key=likelihood.deviance)[:1]
    walks = shapes[0][list(NOISE)]
    return shapes + [
        min(
            (np.array([leak / rise, delay, 0, 0, 0, *walks]) for leak in (0.15, 1.0)),
            key=likelihood.deviance,
        )
        for delay in delays
    ]


def _changed(point: Floats, changes: dict[int, float]) -> Floats:
    changed = point.copy()
    changed[list(changes)] = list(changes.values())
    return changed


def _simpler(candidate: Candidate, first: Candidate) -> list[Floats]:
    point, process = candidate.point, candidate.process
    delay = (process.delay + process.apparent_delay) / 2
    flat = _changed(point, {DELAY: delay, INERTIA: 0, ZERO: 0, LAG: 0})
    return [flat, _changed(flat, {DELAY: first.point[DELAY], LEAK: first.point[LEAK]})]


def _orders(first: Candidate, known: Candidate | None = None) -> list[Candidate]:
    """Fit each higher order from the one below it, and return them all, the best first."""
    likelihood = first.likelihood

    def fitted(free: tuple[int, ...], starts: list[Floats]) -> Candidate:
        if known is not None and known.free == free:
            return known
        return _fitted(likelihood, free, starts)

    second = fitted(_SECOND_ORDER, list(_second_order_starts(first)))
    point = second.point
    delay, inertia = point[DELAY], point[INERTIA]
    time = 1 + delay + inertia
    zeros = [
        _changed(point, {ZERO: -share * time, DELAY: delay * (1 - share), INERTIA: inertia + more})
        for share, more in product((0.2, 0.5, 0.9), (0.1 * time, 0.4 * time))
    ]
    # A zero of either sign may hide a slow lag, and the simpler fits may have seen only its start.
    for slow, zero in product((2 * time, 4 * likelihood.rise, 12 * likelihood.rise), _ZEROS):
        quick = min(1 / max(first.point[LEAK], 1e-9), slow / 3)
        shape = {INERTIA: slow * quick / (slow + quick), LEAK: 1 / (slow + quick)}
        zeros.append(_changed(first.point, {ZERO: zero * slow, **shape}))
    found = [first, second, fitted(_WITH_ZERO, zeros)]
    if found[2].score > min(first.score, second.score) and first.point[LEAK] > 0:
        # A lead that overshoots looks like a wandering load, until a search starts right at it.
        quick = 1 / first.point[LEAK]
        lead = {INERTIA: 0.8 * quick, LEAK: 1 / (5 * quick), ZERO: 6 * quick}
        start = _changed(first.point, lead) - _walks(2, 0)
        found.append(_fitted(likelihood, _WITH_ZERO, [start]))
    if found[2].score < min(first.score, second.score) and found[2] is not known:
        # A search cannot take the zero through infinity, where the gain changes its sign.
        mirrored = [found[2].point * [1, 1, 1, -share, 1, 1, 1, 1] for share in (1, 0.3, 0.1)]
        found.append(_fitted(likelihood, _WITH_ZERO, mirrored))
    if second.score < first.score or (known is not None and known.free == _THIRD_ORDER):
        lags = [_changed(point, {LAG: s * time, DELAY: delay - s * time}) for s in (0.1, 0.3)]
        found.append(fitted(_THIRD_ORDER, lags))
    return _ranked(found)


def _second_order_starts(first: Candidate) -> Iterator[Floats]:
    delay, rise = first.point[DELAY], first.likelihood.rise
    for share in (0.15, 0.4, 0.8):
        yield _changed(first.point, {DELAY: (1 - share) * delay, INERTIA: share * (delay + 1)})
    for pace, damping, share in product((0.25, 0.5, 1, 2), (0.25, 0.8), (0.3, 0.8)):
        frequency = pace / rise
        shape = {INERTIA: 1 / (2 * damping * frequency), LEAK: frequency / (2 * damping)}
        yield _changed(first.point, {DELAY: share * delay, **shape})


def _with_upsets(best: Candidate, plain: Likelihood) -> Candidate:
    """Alternate between marking upsets and fitting, and keep the result if it scores better."""

    def refitted(likelihood: Likelihood, point: Floats) -> Candidate:
        calmer = [point - _walks(*by) for by in product((0, 3, 8), (0, 4))]
        return _fitted(likelihood, best.free, calmer)

    for _ in range(_UPSET_ROUNDS):
        # Random walks that were fitted to the steps would hide them.
        marked = with_upsets(best.likelihood, best.point - _walks(3, 2))
        trial = best if marked is best.likelihood else refitted(marked, best.point)
        trial = refitted(pruned(trial.likelihood, plain, trial.point), trial.point)
        if trial.score > best.score - 1:
            break
        best = trial
    return best


def _walks(load: float, drift: float) -> Floats:
    return np.array([0, 0, 0, 0, 0, load, drift, 0], float)


def _covariance(best: Candidate) -> Floats:
    """Return Gauss and Newton's covariance, widened where successive errors are correlated."""
    likelihood, point, rate = best.likelihood, best.point, best.process.rate
    residuals, sizes = likelihood.residuals(point, rate), likelihood.sizes(point)
    nudged = [likelihood.residuals(point, rate * (1 + 1e-4))]
    nudged += [likelihood.residuals(point + 1e-4 * np.diag(sizes)[j], rate) for j in best.free]
    slopes = 1e4 * (np.array(nudged) - residuals)
    variance = best.inflation * (residuals @ residuals) / likelihood.n_seen
    # The identity is a vague prior: no parameter is in doubt by more than its own size.
    precisions, axes = np.linalg.eigh(slopes @ slopes.T / variance + np.eye(len(slopes)))
    axes = (axes / np.sqrt(precisions)).T

    def excess(move: Floats) -> float:
        moved = point.copy()
        moved[list(best.free)] += move[1:] * sizes[list(best.free)]
        errors = likelihood.residuals(np.clip(moved, *likelihood.bounds()), rate * (1 + move[0]))
        return float((errors @ errors - residuals @ residuals) / variance)

    # Lags that can trade places lie in a curved valley, which a long straight axis would leave.
    for axis in axes:
        while min(excess(2 * axis), excess(-2 * axis)) > RULED_OUT and axis @ axis > 1e-6:
            axis *= 0.7
    relative = axes.T @ axes
    at, scales = [0, *(j + 1 for j in best.free)], np.append(rate, sizes[list(best.free)])
    covariance = np.zeros((6, 6))
    covariance[np.ix_(at, at)] = relative * np.outer(scales, scales)
    return covariance


_MOST_GROWTH = 4.0  # time constants, after which a runaway's replay is started again


def replayed(process: Process, likelihood: Likelihood, drive: Floats) -> Floats:
    """Return the measurement that a process makes of `drive` alone, in the likelihood's units.

    Each stretch's start and each load step's size are fitted.
    """
    n, marks = len(drive), likelihood.marks
    starts = np.flatnonzero(marks >= kernels.RESTART).tolist()
    if process.leak * n < -_MOST_GROWTH:
        length = max(_MOST_GROWTH / -process.leak, 3 * process.apparent_delay + 10)
        starts = sorted({*starts, *range(0, n, int(length))})
    longest = int(np.diff([*starts, n]).max())
    late, prompt = (_step(p, longest) for p in (process, replace(process, delay=0.0, lag=0.0)))
    modelled = np.full(n, np.nan)
    for first, end in zip(starts, [*starts[1:], n], strict=True):
        y, u, size = likelihood.measurement[first:end], drive[first:end], end - first
        driven = fftconvolve(np.diff(u, prepend=u[0]), late[:size])[:size]
        loads = [0, *np.flatnonzero(marks[first:end] == kernels.LOAD_STEP)]
        steps = [np.append(np.zeros(at), prompt[: size - at]) for at in loads]
        free = np.column_stack([late[:size], np.diff(prompt)[:size], *steps])
        free = np.column_stack([free / (np.abs(free).max(axis=0) + 1e-300), np.ones(size)])
        seen = ~np.isnan(y)
        modelled[first:end] = driven + free @ np.linalg.lstsq(free[seen], (y - driven)[seen])[0]
    return modelled


def _step(process: Process, n: int) -> Floats:
    path = np.empty((2, n + 1))
    kernels.respond(process.sampled(), process.rate, (0.0, 0.0, 0.0, 1.0, 1.0), 0.0, 1.0, path)
    return np.array(path[0])

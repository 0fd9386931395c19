"""Models of a loop's faults, and the search for one that fits better than a linear process.

Each fault is a change of the data, after which the linear model should hold: a valve turns the
output into what the process receives (a Hammerstein model), and a notch takes a cycle out of both
signals. So all are fitted by the same likelihood, and their deviances can be compared. Signals
are in units of their ranges, and times in samples.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache
from itertools import pairwise, product
from typing import Literal, TypeAlias

import numpy as np
from scipy.signal import lfilter

from headstart._utils.arrays import Floats
from headstart.control.pid import kernels
from headstart.control.pid.identification import Candidate, first_order, polished, prompt
from headstart.control.pid.kernels import GLIDES, STEPS, STICKS
from headstart.control.pid.likelihood import Likelihood, lagged, unprompted
from headstart.control.pid.logs import filled
from headstart.control.pid.oscillation import plateaus, sinusoid

Kind: TypeAlias = Literal[
    "backlash", "slip", "limit", "curve", "kink", "direction", "level", "dead", "cycle", "free"
]
Sizes: TypeAlias = tuple[float, ...]

# Of deviance, which a fault must save: four standard errors, and 2 log 100 for the search.
EVIDENCE = 25.0

FEW_UPSETS = 3  # More load steps than this may be a valve's slips.
MOST_BEND = 4.0  # the logarithm of the widest ratio of gains that is sought

_HOPE = 50.0  # of deviance, which refining a rough fault may yet save
_PER_SIZE = 4.0  # of deviance, so that of two faults that fit alike the simpler is named
_PROMISING = 8.0  # of deviance, which a fault must save on a fixed process for that to be refitted
_DELAYS = (1.0, 3.0, 5.0, 8.0, 12.0, 18.0, 27.0)  # samples
_FLAT = 4.5  # standard deviations of the noise, within which a dead sensor's readings stay
_FEWEST_FLAT = 30  # samples


@dataclass(frozen=True)
class Fault:
    """A family of faults. `changed(likelihood, *sizes)` gives the data with one of them undone.

    A search starts from the best of the `grid`, and moves each size by its `stride` or less.
    The `gross` ones mislead a linear fit so far that the process must be sought afresh.
    """

    kind: Kind
    changed: Callable[..., Likelihood]
    grid: Sequence[Sizes]
    strides: Sizes
    gross: Sequence[Sizes] = ()

    @property
    def is_valve(self) -> bool:
        return self.changed is _valve


@dataclass(frozen=True)
class Explanation:
    """A fault of some sizes, and the model of the `data` once that fault is undone."""

    fault: Fault
    sizes: Sizes
    model: Candidate
    data: Likelihood

    @property
    def score(self) -> float:
        return self.model.score + _PER_SIZE * np.count_nonzero(self.fault.strides)


def _valve(data: Likelihood, size: float, slip: float, start: float, form: float) -> Likelihood:
    """The sizes are the band's logarithm, the share that is slipped, the start and the form."""
    band, slack = math.exp(size), math.exp(size) * (1 - min(max(slip, 0.0), 1.0))
    return data.driven(kernels.stem(data.output, band, slack, start * band, int(form)))


def valves(output: Floats, may_be_wide: bool) -> Iterator[Fault]:
    """Yield backlash and slipping: one model, whose two extremes need searches of their own."""
    bands = np.log(np.geomspace(0.02, 1.1, 68)).tolist()
    narrow, strides = bands if may_be_wide else bands[:39], (0.07, 0.2, 0.2, 0.0)
    slack: list[Sizes] = [*product(narrow[3::5], [0], (0, 1, -1), [STICKS])]
    # The path of a valve that slips all the way depends on its band far more finely.
    slips: list[Sizes] = [
        *product(narrow, [1], [0], [STICKS]),
        *product(narrow[3::5], [0.5], [0], [GLIDES]),
    ]
    ends = product(np.quantile(output, [0.03, 0.01, 0.12]), np.quantile(output, [0.97, 0.99, 0.88]))
    relays = [(math.log(b - a), 1, (a - output[0]) / (b - a), STEPS) for a, b in ends if b > a]
    if may_be_wide:  # Where in its band a valve starts then matters.
        slack += product(bands[39::2], [0], (-0.9, -0.6, -0.3, 0.3, 0.6, 0.9), [STICKS])
        slips += relays
    yield Fault("backlash", _valve, slack, strides, [(-1.5, 0, 0, STICKS)])
    yield Fault("slip", _valve, slips, strides, relays[:1])


def limits(output: Floats) -> Fault:
    """The sizes are the lowest and the highest output that has an effect."""

    def changed(data: Likelihood, low: float, high: float) -> Likelihood:
        return data.driven(data.output.clip(low, max(low, high)))

    low, high = float(output.min()), float(output.max())
    places = np.union1d(np.linspace(low, high, 9), np.quantile(output, np.linspace(0, 1, 9)))
    grid = [pair for at in places[1:-1].tolist() for pair in ((low, at), (at, high))]
    middle = float(np.median(output))
    return Fault("limit", changed, grid, (0.04, 0.04), [(low, middle), (middle, high)])


def _curved(data: Likelihood, bend: float) -> Floats:
    """Return an equal-percentage characteristic, whose slope rises by exp(bend) to at most 1."""
    u = data.output
    steepest = u.max() if bend > 0 else u.min()
    return np.asarray(np.expm1(bend * (u - steepest)) / bend) if bend else u


def _kinked(data: Likelihood, bend: float, at: float | Floats) -> Floats:
    """Return a characteristic whose slope rises by exp(bend) where the output passes `at`."""
    below, above = np.exp(np.minimum([-bend, bend], 0))
    return np.asarray(at + (data.output - at) * np.where(data.output < at, below, above))


def _one_sided(data: Likelihood, bend: float, time: float) -> Floats:
    """Return what makes a lag of this `time` quicker by exp(bend) on the way up than down."""
    return _kinked(data, bend, lagged(data.output, time))


def _by_level(data: Likelihood, bend: float, time: float) -> Floats:
    """Return what makes that lag quicker by exp(bend) at the top of the measurement's range."""
    logs = bend * filled(data.measurement)
    settled = lagged(data.output, max(time, 0.0))
    return np.asarray(settled + np.exp(logs - logs.max()) * (data.output - settled))


def characteristics(output: Floats, settling: float) -> Iterator[Fault]:
    """Yield the ways in which a gain may vary. The first size is the logarithm of its ratio."""

    def fault(
        kind: Kind, form: Callable[..., Floats], grid: Iterable[Sizes], *strides: float
    ) -> Fault:
        def changed(data: Likelihood, bend: float, *rest: float) -> Likelihood:
            return data.driven(form(data, min(max(bend, -MOST_BEND), MOST_BEND), *rest))

        return Fault(kind, changed, list(grid), (0.3, *strides))

    bends, places = (-1.6, -0.7, 0.7, 1.6), np.quantile(output, [0.2, 0.35, 0.5, 0.65, 0.8])
    yield fault("curve", _curved, product(bends))
    yield fault("kink", _kinked, product(bends, places.tolist()), 0.05)
    yield fault("direction", _one_sided, product(bends, [settling]), 0.0)
    yield fault("level", _by_level, product(bends, [settling]), settling / 4)


def dead_spell(data: Likelihood) -> Iterator[Fault]:
    """Yield the flat spell in which the output travelled most. The sizes are its two ends."""

    def changed(data: Likelihood, first: float, end: float) -> Likelihood:
        output, spell = data.output.copy(), slice(int(first), int(end))
        output[spell] = output[spell.start]
        marks = data.marks.copy()
        marks[spell] = 0
        marks[[spell.start, spell.stop % len(marks)]] = kernels.RESTART
        return replace(data.driven(output), marks=marks)

    y, spells = filled(data.measurement), []
    for plateau in plateaus(y):
        # A plateau's ends are rough, so the spell is grown again from its middle.
        middle = (plateau.start + plateau.stop) // 2
        off = np.flatnonzero(np.abs(y - np.median(y[plateau])) > _FLAT * data.noise)
        first, end = off[off <= middle].max(initial=-1) + 1, off[off > middle].min(initial=len(y))
        if end - first >= _FEWEST_FLAT:
            spells.append((np.ptp(data.output[first:end]), int(first), int(end)))
    travel, first, end = max(spells, default=(0.0, 0, 0))
    if travel > 0.2:
        yield Fault("dead", changed, [(first, end)], (0.0, 0.0), [(first, end)])


def cycle(frequencies: Sequence[float], n_samples: int) -> Fault:
    """The sizes are the frequency, and the notch's relative width, for a cycle that drifts."""

    def changed(data: Likelihood, frequency: float, width: float) -> Likelihood:
        signals, pole = np.array([filled(data.measurement), data.output]), 1 - width * frequency
        edges = [*np.flatnonzero(data.marks >= kernels.RESTART).tolist(), len(data.output)]
        notch = np.array([1, -2 * math.cos(frequency), 1])
        for first, end in pairwise(edges):
            part = signals[:, first:end]
            part -= sinusoid(part, frequency)
            rest = part[:, :1].copy()
            part[:] = rest + lfilter(notch, notch * pole ** np.arange(3), part - rest)
        y = np.where(np.isnan(data.measurement), np.nan, signals[0])
        marks = np.minimum(data.marks, kernels.RESTART)
        return replace(data.driven(signals[1]), measurement=y, marks=marks)

    grid = list(product(frequencies, (0.0, 0.1, 0.3)))
    return Fault("cycle", changed, grid, (0.5 / n_samples, 0.0), grid[2::3])


def feedforward(free: Floats, delay: float) -> Fault:
    """The sizes are the share of the output's `free` moves that a load cancels, and its lead."""

    def changed(data: Likelihood, share: float, lead: float = 0.0) -> Likelihood:
        index = np.arange(len(free))
        return data.driven(data.output - share * np.interp(index + lead, index, free))

    grid = list(product((0.5, 0.8, 1.0, 1.3), (0.0, delay)))
    return Fault("free", changed, grid, (0.1, 0.5 + delay / 4), [(1.0, 0.0), (1.0, delay)])


def explanations(
    linear: Candidate, plain: Likelihood, faults: Sequence[Fault], sign: float, is_verified: bool
) -> list[Explanation]:
    """Return the best fit of the few faults that promise to beat the `linear` model, best first.

    `plain` is the likelihood with no upsets marked. Unless its process `is_verified`, a linear fit
    may have bent it and its loads to suit the fault, so each search also starts without them.
    The process must have the `sign` of the controller that held it, unless that is 0.
    """
    bare = linear.refitted(plain) if (linear.likelihood.marks != plain.marks).any() else linear
    probes = [linear, linear.calmed(unprompted(linear.likelihood, linear.reach))]
    if not is_verified:
        probes += [prompt(plain), *[bare.calmed(plain)] * (bare is not linear)]
    rough = [each for fault in faults for each in _rough(fault, probes, plain, sign, is_verified)]
    bar = linear.score if is_verified else bare.score
    hopeful = [each for each in _ranked(rough) if each.score < bar + _HOPE]
    best: list[Explanation] = []
    for each in _ranked(map(_climbed, hopeful[: 2 if is_verified else 7])):
        # A real valve sticks unevenly, so its fit is poor until the upsets are marked.
        is_uneven = each.fault.is_valve and not is_verified
        least = min([bar - _PROMISING, *(found.score + 3 * _HOPE for found in best)])
        is_new = not any(_are_alike(each, found) for found in best)
        if is_new and len(best) < 4 and each.score < (bar + _HOPE if is_uneven else least):
            model = polished(each.model, each.fault.changed(plain, *each.sizes))
            data = replace(plain, marks=model.likelihood.marks)
            best.append(_climbed(replace(each, model=model, data=data)))
    return _ranked(each for each in best if sign * each.model.process.rate >= 0)


def _rough(
    fault: Fault, probes: list[Candidate], plain: Likelihood, sign: float, is_verified: bool
) -> list[Explanation]:
    """Return the two best first fits of a fault. The second of the `probes` is the calmed one."""
    trials, calm = [_grown(fault, [model]) for model in probes], probes[1]
    if fault.kind == "backlash":
        trials[1] = _calm_backlash(fault, calm, trials[1]) or trials[1]
    if fault.kind == "slip" and probes[0].n_upsets > FEW_UPSETS:
        # Slips that were taken for loads show the process's lags, but not its dead time.
        trials.append(_grown(fault, [calm.delayed(plain, delay) for delay in _DELAYS]))
    for sizes in fault.gross if fault.kind == "cycle" or not is_verified else ():
        trials.append(Explanation(fault, sizes, first_order(fault.changed(plain, *sizes)), plain))
    return _ranked(each for each in trials if each and sign * each.model.process.rate >= 0)[:2]


def _calm_backlash(fault: Fault, calm: Candidate, guess: Explanation | None) -> Explanation | None:
    """Fit backlash while the load is held calm: a wandering one and a longer lag can mimic it."""
    data = calm.likelihood

    def fitted(sizes: Sizes) -> Explanation:
        model = calm.refitted(fault.changed(data, *sizes), keep_noise=True)
        return Explanation(fault, sizes, model, data)

    starts: list[Sizes] = [(math.log(band), 0, 0, STICKS) for band in (0.037, 0.074, 0.15)]
    best = _ranked(map(fitted, [*starts, guess.sizes] if guess else starts))[0]
    if best.model.score > calm.refitted(data, keep_noise=True).score - _PROMISING:
        return None
    best = _climbed(best, keep_noise=True)
    return replace(best, model=best.model.refitted(best.model.likelihood))


def _are_alike(one: Explanation, other: Explanation) -> bool:
    is_same = one.fault.changed is other.fault.changed
    return is_same and np.allclose(one.sizes, other.sizes, rtol=0, atol=0.1)


def _ranked(found: Iterable[Explanation]) -> list[Explanation]:
    return sorted(found, key=lambda each: each.score)


def _grown(fault: Fault, models: list[Candidate]) -> Explanation | None:
    """Return the best fault on the grid for any of these models of one data set, if it promises."""
    data = models[0].likelihood
    changed = [fault.changed(data, *sizes) for sizes in fault.grid]
    deviances = np.array([[each.deviance(model.point) for model in models] for each in changed])
    at, which = divmod(int(deviances.argmin()), len(models))
    if deviances.min() > models[which].deviance - _PROMISING:
        return None
    return Explanation(fault, fault.grid[at], models[which].refitted(changed[at]), data)


def _climbed(start: Explanation, keep_noise: bool = False) -> Explanation:
    """Fit the fault's sizes and the process in turn, for as long as that gains."""
    best, fault, data = start, start.fault, start.data
    for n_round in range(6):
        point = best.model.point
        deviance = cache(lambda sizes, point=point: fault.changed(data, *sizes).deviance(point))
        sizes = min([best.sizes, *(() if n_round else fault.grid)], key=deviance)
        for scale, j in product((1, 0.3, 0.1), np.flatnonzero(fault.strides).tolist()):
            moves = scale * fault.strides[j] * np.array([0, 1, -1, 2, -2, *[4, -4] * (scale == 1)])
            sizes = min(((*sizes[:j], sizes[j] + x, *sizes[j + 1 :]) for x in moves), key=deviance)
        trial = replace(
            best, sizes=sizes, model=best.model.refitted(fault.changed(data, *sizes), keep_noise)
        )
        gain, best = best.score - trial.score, min(best, trial, key=lambda each: each.score)
        if gain < _PROMISING:
            break
    return best

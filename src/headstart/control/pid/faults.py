"""Models of a loop's faults, and the search for one that fits better than a linear process.

Each fault is a change of the data, after which the linear model should hold: a valve turns the
output into what the process receives (a Hammerstein model), and a notch takes a cycle out of both
signals. So all are fitted by the same likelihood, and their deviances can be compared. Signals
are in units of their ranges, and times in samples.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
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

Kind: TypeAlias = Literal["valve", "limit", "curve", "kink", "direction", "dead", "cycle", "free"]
Sizes: TypeAlias = tuple[float, ...]

# Of deviance, which a fault must save: four standard errors, and 2 log 100 for the search.
EVIDENCE = 25.0

MOST_BEND = 4.0  # the logarithm of the widest ratio of gains that is sought

_HOPE = 50.0  # of deviance, which refining a rough fault may yet save
_PER_SIZE = 4.0  # of deviance, so that of two faults that fit alike the simpler is named
_PROMISING = 8.0  # of deviance, which a fault must save on a fixed process for that to be refitted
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


def stiction(output: Floats, may_be_wide: bool) -> Fault:
    """The sizes are the band's logarithm, the share that is slipped, the start and the form."""

    def changed(
        data: Likelihood, size: float, slip: float, start: float, form: float
    ) -> Likelihood:
        band, slack = math.exp(size), math.exp(size) * (1 - min(max(slip, 0.0), 1.0))
        return data.driven(kernels.stem(data.output, band, slack, start * band, int(form)))

    # The path of a valve that slips all the way depends on its band far more finely.
    bands = np.log(np.geomspace(0.02, 1.1, 68)).tolist()
    narrow = bands if may_be_wide else bands[:39]
    grid: list[Sizes] = [(band, 1, 0, STICKS) for band in narrow]
    forms = (0, 0, STICKS), (0, 1, STICKS), (0, -1, STICKS), (0.5, 0, GLIDES)
    grid += [(band, *form) for band, form in product(narrow[3::5], forms)]
    ends = product(np.quantile(output, [0.03, 0.01, 0.12]), np.quantile(output, [0.97, 0.99, 0.88]))
    relays = [(math.log(b - a), 1, (a - output[0]) / (b - a), STEPS) for a, b in ends if b > a]
    if may_be_wide:  # Where in its band a valve starts then matters.
        starts = product(bands[39::2], (-0.9, -0.6, -0.3, 0.3, 0.6, 0.9))
        grid += [*relays, *((band, 0, start, STICKS) for band, start in starts)]
    return Fault("valve", changed, grid, (0.07, 0.2, 0.2, 0.0), [(-1.5, 0, 0, STICKS), *relays[:1]])


def limits(output: Floats) -> Fault:
    """The sizes are the lowest and the highest output that has an effect."""

    def changed(data: Likelihood, low: float, high: float) -> Likelihood:
        return data.driven(data.output.clip(low, max(low, high)))

    low, high = float(output.min()), float(output.max())
    places = np.union1d(np.linspace(low, high, 9), np.quantile(output, np.linspace(0, 1, 9)))
    grid = [pair for at in places[1:-1].tolist() for pair in ((low, at), (at, high))]
    middle = float(np.median(output))
    return Fault("limit", changed, grid, (0.04, 0.04), [(low, middle), (middle, high)])


def curved(output: Floats, bend: float) -> Floats:
    """Return an equal-percentage characteristic, whose slope rises by exp(bend) to at most 1."""
    steepest = output.max() if bend > 0 else output.min()
    return np.asarray(np.expm1(bend * (output - steepest)) / bend) if bend else output


def kinked(output: Floats, bend: float, at: float) -> Floats:
    """Return a characteristic whose slope rises by exp(bend) where the output passes `at`."""
    slopes = np.exp(np.minimum([-bend, bend], 0))
    return np.asarray((output - at) * np.where(output < at, *slopes))


def one_sided(output: Floats, bend: float, time: float) -> Floats:
    """Return what makes a lag of this `time` quicker by exp(bend) on the way up than down."""
    settled = output[0] + lagged(output - output[0], time)
    return np.asarray(settled + kinked(output - settled, bend, 0.0))


CHARACTERISTICS: dict[Kind, Callable[..., Floats]] = {
    "curve": curved,
    "kink": kinked,
    "direction": one_sided,
}


def characteristics(output: Floats, settling: float) -> Iterator[Fault]:
    """Yield the ways in which a gain may vary. The first size is the logarithm of its ratio."""

    def changed(kind: Kind, data: Likelihood, bend: float, *rest: float) -> Likelihood:
        return data.driven(
            CHARACTERISTICS[kind](data.output, min(max(bend, -MOST_BEND), MOST_BEND), *rest)
        )

    bends, places = (-1.6, -0.7, 0.7, 1.6), np.quantile(output, [0.2, 0.35, 0.5, 0.65, 0.8])
    yield Fault("curve", partial(changed, "curve"), list(product(bends)), (0.3,))
    grid = list(product(bends, places.tolist()))
    yield Fault("kink", partial(changed, "kink"), grid, (0.3, 0.05))
    grid = list(product(bends, [settling]))
    yield Fault("direction", partial(changed, "direction"), grid, (0.3, 0.0))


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

    grid = list(product(frequencies, (0.0, 0.03, 0.1)))
    return Fault("cycle", changed, grid, (0.5 / n_samples, 0.0), grid[1::6])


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
    rough = []
    for fault in faults:
        trials = [_grown(fault, model) for model in probes]
        if fault.kind == "valve" and (rough_valve := trials[1]) is not None:
            # A wandering load can stand in for a band that is a little off, and then hides it.
            calm = _climbed(
                replace(
                    rough_valve,
                    model=probes[1].refitted(rough_valve.model.likelihood, keep_noise=True),
                ),
                keep_noise=True,
            )
            trials[1] = replace(calm, model=calm.model.refitted(calm.model.likelihood))
        for sizes in fault.gross if fault.kind == "cycle" or not is_verified else ():
            trials.append(
                Explanation(fault, sizes, first_order(fault.changed(plain, *sizes)), plain)
            )
        signed = [each for each in trials if each and sign * each.model.process.rate >= 0]
        rough += _ranked(signed)[: 3 if fault.kind == "valve" else 2]
    bar = linear.score if is_verified else bare.score
    hopeful = [each for each in _ranked(rough) if each.score < bar + _HOPE]
    best: list[Explanation] = []
    for each in _ranked(map(_climbed, hopeful[: 2 if is_verified else 7])):
        is_new = all(
            np.abs(np.subtract(each.sizes, x.sizes)).max() > 0.1
            for x in best
            if x.fault is each.fault
        )
        # A real valve sticks unevenly, so its fit is poor until the upsets are marked.
        allowed = _HOPE if each.fault.kind == "valve" and not is_verified else -_PROMISING
        is_rival = not best or each.fault.kind == "valve" or each.score < best[0].score + 3 * _HOPE
        if is_new and is_rival and len(best) < 4 and each.score < bar + allowed:
            model = polished(each.model, each.fault.changed(plain, *each.sizes))
            data = replace(plain, marks=model.likelihood.marks)
            best.append(_climbed(replace(each, model=model, data=data)))
    return _ranked(each for each in best if sign * each.model.process.rate >= 0)


def _ranked(found: Iterable[Explanation]) -> list[Explanation]:
    return sorted(found, key=lambda each: each.score)


def _grown(fault: Fault, model: Candidate) -> Explanation | None:
    """Return the best fault on the grid for this process, if it promises anything."""
    data = model.likelihood
    deviances = [fault.changed(data, *sizes).deviance(model.point) for sizes in fault.grid]
    sizes, deviance = fault.grid[int(np.argmin(deviances))], min(deviances)
    if deviance > model.deviance - _PROMISING:
        return None
    return Explanation(fault, sizes, model.refitted(fault.changed(data, *sizes)), data)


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

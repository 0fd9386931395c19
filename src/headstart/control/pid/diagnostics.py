"""Name what is wrong with a loop, with the evidence and what to do about it.

Some faults show in the signals themselves. The others are those of `faults` that fit the log
clearly better than a linear process, and are large enough to matter.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Literal, TypeAlias

import numpy as np

from headstart._utils.arrays import Floats
from headstart.control.pid import faults
from headstart.control.pid.controller import Settings, nearest_law, recover, unexplained
from headstart.control.pid.excitation import FREE, feedback_sign, is_calm
from headstart.control.pid.faults import Explanation
from headstart.control.pid.identification import PER_PARAMETER, Candidate
from headstart.control.pid.kernels import STEPS
from headstart.control.pid.likelihood import Likelihood, lagged
from headstart.control.pid.logs import (
    LoopLog,
    Series,
    extent,
    filled,
    frozen,
    held,
    noise_level,
    run_lengths,
    runs,
    spread,
)
from headstart.control.pid.oscillation import FEWEST_CYCLES, Cycle, dominant, peaks, plateaus

# The gravest first.
Name: TypeAlias = Literal[
    "sensor",
    "saturation",
    "stiction",
    "outside oscillation",
    "unexplained output",
    "offset",
    "nonlinear",
]

Trust: TypeAlias = Literal["exact", "verified", "open", "refuted"]

_REMEDIES: dict[Name, str] = {
    "sensor": "Check the transmitter, its range and its lines, and run in manual until it reads",
    "saturation": (
        "Check the size of the valve and its supply, or ask for a set point within reach. If the "
        "log has the output before it is limited, give --limits"
    ),
    "stiction": (
        "Have the valve and its positioner serviced: no settings cure this. To confirm it, make "
        "small steps in manual, in both directions"
    ),
    "outside oscillation": (
        "Look for a loop or a machine with the same period. To confirm it, put this loop in "
        "manual: the cycle should go on"
    ),
    "unexplained output": (
        "If a feedforward term adds to the output, log it and give --feedforward. If the moves "
        "were a test, give --open-loop"
    ),
    "offset": "Add integral action, unless the error is meant to stand",
    "nonlinear": (
        "Use settings that are safe at the highest gain. For more speed at the lowest, "
        "characterise the valve or schedule the gain"
    ),
}

_CLEAR = 3.0  # standard deviations of the noise, by which an error stands
_LASTING = 0.1  # of the log
_LEAST_BAND, _WIDE_BAND = 0.02, 0.15  # of the output's range
_FEWEST_STUCK, _TRAVEL = 15, 0.2  # samples, and a share of the output's range
_RATIOS = (1.5, 10.0)  # of gains. The margin covers less, and more is as good as no effect


@dataclass(frozen=True)
class Diagnosis:
    """One fault of a loop.

    Attributes
    ----------
    share
        How much of the log or of a signal's range it takes up, by which like faults are ranked.
    size
        In the log's units: a valve's band, a limit, a period, an error or a ratio of gains.
    is_blocking
        Whether no settings should be given while it lasts.
    """

    name: Name
    evidence: str
    share: float
    size: float = math.nan
    is_blocking: bool = True

    @property
    def remedy(self) -> str:
        return _REMEDIES[self.name]


def signs(logs: Sequence[LoopLog], series: Series, current: Settings | None) -> list[Diagnosis]:
    """Return the faults that show without a model of the process."""
    sensor = frozen_sensor(logs) or _deaf(series, current)
    found = sensor, _resting(series, current), _offset(series, current), _feedforward(series)
    return [each for each in found if each is not None]


def frozen_sensor(logs: Sequence[LoopLog]) -> Diagnosis | None:
    """Return the fault of a measurement that repeats one reading, if it does."""
    y = np.concatenate([log.measurement for log in logs])
    u = np.concatenate([held(log.output) for log in logs])[~np.isnan(y)]
    y = y[~np.isnan(y)]
    if not extent(y):
        return Diagnosis("sensor", f"the measurement is {y[0]:.4g} in every row", 1.0)
    # When the output stands still too, the historian has stalled, or the unit is shut down.
    spells = [spell for spell in runs(frozen(y)) if extent(u[spell][1:]) > 0.05 * extent(u)]
    share = sum(spell.stop - spell.start for spell in spells) / len(y)
    is_still = bool(spells) and spells[-1].stop == len(y)
    if share < _LASTING / 2 and not is_still:
        return None
    longest = max(spells, key=lambda spell: spell.stop - spell.start)
    evidence = (
        f"the measurement is frozen in {share:.0%} of the rows while the output moves, for longest "
        f"at {y[longest.start]:.4g}{', and is so at the end' * is_still}"
    )
    return Diagnosis("sensor", evidence, share, is_blocking=is_still)


def _deaf(series: Series, current: Settings | None) -> Diagnosis | None:
    """Find a measurement that is nothing but noise, while the integral winds the output away."""
    y, noise = series.measurement, noise_level(series.measurement)
    if current is None or not current.ki or np.nanstd(y) > 1.3 * noise:
        return None
    wound = current.ki * series.step * extent(np.nancumsum(series.error))
    if np.nanmedian(np.abs(series.error)) < _CLEAR * noise or wound / current.kp < 100 * noise:
        return None
    travel = extent(series.output)
    evidence = (
        f"the measurement is noise about {np.nanmean(y):.4g} while the output travels {travel:.3g}"
    )
    return Diagnosis("sensor", f"{evidence}, so the sensor is dead, or else the valve is", 1.0)


def _resting(series: Series, current: Settings | None) -> Diagnosis | None:
    """Find an output that its controller holds at a limit, against an error that does not close."""
    u, error, noise = series.output, series.error, noise_level(series.measurement)
    if dominant(filled(error)) is not None:  # An unstable loop swings from one limit to the other.
        return None
    for limit, side in (u.max(), 1), (u.min(), -1):
        n_resting = 0
        for spell in runs((u == limit) & ~np.isnan(error)):
            if (length := spell.stop - spell.start) < max(12, _LASTING / 2 * len(u)):
                continue
            _, middle, late = (float(np.median(x)) for x in np.array_split(error[spell], 3))
            is_standing = abs(late) > max(_CLEAR * noise, 0.7 * abs(middle))
            # An output that is held by hand gets there in one step, from rest.
            is_driven = np.all(run_lengths(u)[max(spell.start - 3, 0) : spell.start] < 4)
            is_pushed = current is not None and is_driven and side * late * current.kp > 0
            is_at_end = limit in (0, 100) and (length == len(u) or series.manual[spell.start] == 0)
            n_resting += length * (is_standing and (is_pushed or is_at_end))
        if (share := n_resting / len(u)) >= _LASTING:
            rests = f"the output rests at {limit:.4g} for {share:.0%} of the log"
            evidence = f"{rests}, against a standing error"
            return Diagnosis("saturation", evidence, share, float(limit))
    return None


def _offset(series: Series, current: Settings | None) -> Diagnosis | None:
    if current is None or current.integral_time < 3 * len(series) * series.step:
        return None
    blocks = np.array_split(series.error[~np.isnan(series.error)], round(1 / _LASTING))
    size = float(np.median([abs(block.mean()) for block in blocks]))
    if size < _CLEAR * noise_level(series.measurement):
        return None
    evidence = f"the controller has no integral action, and the error stands at about {size:.3g}"
    share = size / (size + extent(series.measurement))
    return Diagnosis("offset", evidence, share, size, is_blocking=False)


def _feedforward(series: Series) -> Diagnosis | None:
    """Find moves that are added to the output at a steady set point, and that stay in it.

    Feedback would take a test signal out again. What it leaves in has met a load, and then the log
    shows only the mismatch between the two, which a fit would take for the process.
    """
    y = series.measurement
    if is_guessed := np.isnan(series.setpoint).all():
        series = replace(series, setpoint=np.full(len(y), np.nanmean(y)))
        law = recover(series)
    else:
        law = recover(series) or (nearest_law(series)[0] if feedback_sign(series) else None)
    if law is None or extent(series.setpoint) > 0.1 * extent(y):
        return None
    free, own = unexplained(series, law), series.output - series.feedforward
    if is_guessed:
        moves = np.diff(free, prepend=0) - np.median(np.diff(free))  # A wrong guess adds a ramp.
        # So would a step of the set point, after its kick.
        ramps = np.cumsum(moves * (np.abs(moves) < 0.1 * np.abs(moves).max()))
        free = np.cumsum(moves)
        if extent(ramps) > 0.2 * extent(free) and not is_calm(series):
            return None
    if (share := extent(free) / extent(series.output)) < FREE:
        return None
    slow = [lagged(x - x[0], len(y) / 20) for x in (free, own)]
    if np.polyfit(slow[0], slow[1], 1)[0] < 0.5:
        return None
    evidence = (
        f"the output moves by {extent(free):.3g} beyond what its PID law gives, while the set "
        "point is steady and the measurement keeps returning to it"
    )
    return Diagnosis("unexplained output", evidence, min(share, 1.0), extent(free))


def corners(series: Series) -> list[float]:
    """Return the output's travel at each corner of the parallelogram that a sticking valve draws.

    The measurement stands off its set point while the output ramps, moves quickly to the other
    side, and stands there while the output ramps back over the same ground. A real valve sticks
    too unevenly for one band to fit well, but it still does this. So may a load that turns.
    """
    y, u, error = filled(series.measurement), series.output, np.nan_to_num(series.error)
    noise, stuck = noise_level(series.measurement), []
    for spell in plateaus(y):
        for side in (1, -1):
            at = spell.start + np.flatnonzero(side * (error + y - y[spell].mean())[spell] > noise)
            if len(at) >= _FEWEST_STUCK and np.ptp(ramp := u[at]) > _TRAVEL * extent(u):
                wander = np.std([block.mean() for block in np.array_split(y[at], 5)])
                is_ramp = abs(np.corrcoef(ramp, at)[0, 1]) > 0.8
                stuck += [(at, np.sign(ramp[-1] - ramp[0]), side, wander)] * bool(is_ramp)
    travels = []
    for (one, way, side, wander), (other, *back) in pairwise(sorted(stuck, key=lambda s: s[0][-1])):
        shared = min(u[one].max(), u[other].max()) - max(u[one].min(), u[other].min())
        is_prompt = other[0] - one[-1] < min(len(one), len(other)) / 2
        is_apart = abs(y[one].mean() - y[other].mean()) > max(
            _CLEAR * noise, 10 * max(wander, back[2])
        )
        if (
            back[:2] == [-way, -side]
            and is_prompt
            and is_apart
            and shared > _TRAVEL * extent(u) / 2
        ):
            travels.append(float(max(np.ptp(u[one]), np.ptp(u[other]))))
    return travels


def hysteresis(series: Series) -> Diagnosis | None:
    """Return the fault of a valve that draws several `corners`. One or two may be a load's."""
    if len(travels := corners(series)) < 3:
        return None
    travel = float(np.median(travels))
    evidence = (
        f"{len(travels)} times, the measurement stands off its set point while the output travels "
        f"about {travel:.2g}, slips past it, and stands again while the output comes back"
    )
    return Diagnosis("stiction", evidence, travel / extent(series.output), travel)


def explain(
    linear: Candidate, series: Series, current: Settings | None, trust: Trust
) -> tuple[list[Explanation], list[Explanation]]:
    """Return the faults that together fit the series best, if any beat the `linear` model.

    Also return those at the input that beat it by too little to be named.

    An exact model leaves nothing for a fault at the input to explain. A valve that sticks widely
    needs less evidence if the model is refuted, and need only fit as well as it if the log has
    the shape that such a valve makes.
    """
    plain, is_verified = Likelihood.of(series, series.output), trust in ("exact", "verified")
    deviation = filled(series.measurement if current is None else series.error)
    inputs = [] if trust == "exact" else [*_at_input(linear, plain, series, current, is_verified)]
    waves = _waves(linear, plain, deviation)
    if not inputs + waves:
        return [], []
    sign = feedback_sign(series) if current is None else current.kp
    price = linear.inflation * faults.EVIDENCE
    valve_price = PER_PARAMETER if trust == "refuted" else price
    cycle = dominant(deviation)
    if not is_verified and ((cycle and cycle.is_angular) or corners(series)):
        valve_price = -PER_PARAMETER

    def tried(model: Candidate, data: Likelihood, among: list[faults.Fault]) -> list[Explanation]:
        found = faults.explanations(model, data, among, sign, is_verified)
        return [each for each in found if _matters(each, data)]

    def is_shown(found: Explanation) -> bool:
        is_wide = found.fault.is_valve and found.sizes[0] > math.log(_WIDE_BAND)
        return found.score < linear.score - (valve_price if is_wide else price)

    rivals = tried(linear, plain, inputs + waves)
    best = next(filter(is_shown, rivals), None)
    at_input = next((each for each in rivals if each.fault.kind != "cycle"), None)
    if best is not None and at_input is not None and waves:
        changed = at_input.fault.changed(plain, *at_input.sizes)
        for wave in tried(at_input.model, changed, waves)[:1]:
            # A valve's own cycle is left over wherever the model of that valve is a little off.
            is_its_own = cycle is not None and abs(wave.sizes[0] / cycle.frequency - 1) < 0.2
            if wave.score < min(best.score, at_input.score) - price and not is_its_own:
                return [at_input, wave], []
    if best is not None:
        return [best], []
    return [], [at_input] if at_input and at_input.score < linear.score - PER_PARAMETER else []


def _at_input(
    linear: Candidate,
    plain: Likelihood,
    series: Series,
    current: Settings | None,
    is_verified: bool,
) -> Iterator[faults.Fault]:
    yield from faults.valves(plain.output, may_be_wide=not is_verified)
    yield faults.limits(plain.output)
    yield from faults.characteristics(plain.output, 1 / max(linear.process.leak, 1 / len(series)))
    yield from faults.dead_spell(plain)
    if current is not None:
        free = unexplained(series, current) / extent(series.output)
        if extent(free) > FREE:
            yield faults.feedforward(free, linear.process.delay)


def _waves(linear: Candidate, plain: Likelihood, deviation: Floats) -> list[faults.Fault]:
    process, n = linear.process, len(deviation)
    found = [*peaks(deviation), *peaks(plain.residuals(linear.calmed(plain).point))]
    if process.inertia * process.leak > 1:  # A resonance can pose as the cycle.
        found.append(math.sqrt(process.leak / process.inertia))
    found = [each for each in found if 2 * math.pi * FEWEST_CYCLES / n <= each < math.pi / 2]
    return [faults.cycle(found, n)] if found else []


def _matters(found: Explanation, data: Likelihood) -> bool:
    kind, size = found.fault.kind, found.sizes[0]
    if kind == "cycle":
        return _amplitude(found, data) > data.noise
    if kind in ("dead", "limit"):
        return True
    if found.fault.is_valve:
        return size >= math.log(_LEAST_BAND)
    return size >= 0.5 if kind == "free" else abs(size) > math.log(_RATIOS[0])


def _amplitude(found: Explanation, data: Likelihood) -> float:
    removed = filled(data.measurement - found.model.likelihood.measurement)
    return spread(removed - np.median(removed))


def named(found: Explanation, series: Series) -> Diagnosis:
    """Return the diagnosis of one of `explain`'s faults, in the log's units."""
    kind, sizes, whole = found.fault.kind, found.sizes, extent(series.output)
    plain = Likelihood.of(series, series.output)
    match kind:
        case "backlash" | "slip":
            slip = 1.0 if sizes[3] == STEPS else min(max(sizes[1], 0.0), 1.0)
            return _sticking(math.exp(sizes[0]) * whole, slip, whole)
        case "limit":
            return _limited(series.output, *sizes)
        case "kink" if abs(sizes[0]) > math.log(_RATIOS[1]):
            ends = (sizes[1], math.inf) if sizes[0] > 0 else (-math.inf, sizes[1])
            return _limited(series.output, *ends)
        case "dead":
            y = series.measurement[int(sizes[0]) : int(sizes[1])]
            stays = f"the measurement stays at {np.nanmean(y):.4g}"
            evidence = (
                f"{stays} for {len(y) / len(series):.0%} of the log, whatever the output does"
            )
            return Diagnosis("sensor", evidence, len(y) / len(series))
        case "cycle":
            cycle = Cycle(sizes[0], _amplitude(found, plain) * extent(series.measurement))
            return outside(cycle, series, "which the response to the output does not explain")
        case "free":
            size = extent(plain.output - found.fault.changed(plain, 1.0).output) * whole
            evidence = f"the output moves by {size:.3g} beyond its PID law, to little effect"
            return Diagnosis("unexplained output", evidence, min(size / whole, 1.0), size, False)
        case "kink":
            at = series.output[0] + whole * sizes[1]
            return _varying(
                sizes[0], f"below an output of {at:.3g}", f"above an output of {at:.3g}"
            )
        case "curve":
            return _varying(
                sizes[0], "at the lowest output in the log", "at the highest output in the log"
            )
        case "level":
            return _varying(sizes[0], "at the lowest measurement", "at the highest measurement")
        case "direction":
            return _varying(sizes[0], "when the output falls", "when the output rises")


def _sticking(band: float, slip: float, whole: float) -> Diagnosis:
    reversal = band * (2 - slip)
    evidence = (
        "the log is best explained by a valve that stands still until the output has turned back "
        f"by {reversal:.2g}"
    )
    if slip > 0.2:
        evidence += f", and then jumps by {band * slip:.2g}"
    return Diagnosis("stiction", evidence, min(reversal / whole, 1.0), reversal)


def _limited(u: Floats, *ends: float) -> Diagnosis:
    low, high = u[0] + extent(u) * np.array(ends)
    is_high = np.sum((u - high).clip(0)) >= np.sum((low - u).clip(0))
    limit, share = float(high if is_high else low), float(np.mean((u < low) | (u > high)))
    evidence = (
        f"the output has no effect {'above' if is_high else 'below'} {limit:.3g}, and is out of "
        f"range for {share:.0%} of the log"
    )
    return Diagnosis("saturation", evidence, share, limit)


def _varying(bend: float, one: str, other: str) -> Diagnosis:
    """`bend` is the logarithm of the gain in the `other` place over that in the `one`."""
    ratio, (low, high) = (
        math.exp(min(abs(bend), faults.MOST_BEND)),
        (one, other)[:: 1 if bend > 0 else -1],
    )
    evidence = f"the process's gain is {ratio:.1f} times as high {high} as {low}"
    return Diagnosis("nonlinear", evidence, 1 - 1 / ratio, ratio, is_blocking=False)


def outside(cycle: Cycle, series: Series, because: str) -> Diagnosis:
    period = cycle.period * series.step
    evidence = (
        f"the measurement swings by ±{cycle.amplitude:.2g} with a period of {period:.4g}, {because}"
    )
    share = min(2 * cycle.amplitude / extent(series.measurement), 1.0)
    return Diagnosis("outside oscillation", evidence, share, period)


def corrected(found: Explanation, series: Series, current: Settings | None) -> Series:
    """Return the series on which a fault that blocks no settings leaves a linear process.

    With a varying gain, that is the process at its highest.
    """
    if found.fault.kind == "free":
        assert current is not None
        return replace(series, feedforward=series.feedforward + unexplained(series, current))
    received = found.fault.changed(Likelihood.of(series, series.output), *found.sizes).output
    return replace(series, output=series.output[0] + extent(series.output) * received)

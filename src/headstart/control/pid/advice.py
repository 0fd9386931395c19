"""Turn a loop's model into settings, predictions and a verdict."""

import math
from dataclasses import dataclass, replace
from typing import Literal, TypeAlias, get_args

import numpy as np

from headstart._utils.arrays import Floats
from headstart.control.pid import uncertainty
from headstart.control.pid.controller import FILTER_SAMPLES, Settings
from headstart.control.pid.design import SETPOINT_SHARE, SLACK, Limits, cost, design
from headstart.control.pid.excitation import feedback_sign
from headstart.control.pid.identification import Fit
from headstart.control.pid.logs import Series, extent, noise_level
from headstart.control.pid.margins import Margins, StepTests, margins
from headstart.control.pid.process import Process
from headstart.control.pid.uncertainty import MOST_DOUBT
from headstart.control.pid.validation import MOST_ERROR, Validation
from headstart.errors import InputError, Setting

Verdict: TypeAlias = Literal[
    "repair", "detune", "retune", "set", "keep", "no margin", "test", "bad log"
]
Aim: TypeAlias = Literal["setpoint", "load", "level"]

STEPS = {"setpoint": "set-point and load steps", "load": "load steps", "level": "load steps"}

_ABSORBED = 0.3  # a model's error at the crossover, which takes Ms from 1.6 to about 2
_LEAST_RISE = 2.0  # the factor by which any model may raise the gain: its gain margin is more
_PEAKS = (1.1, 4.0)  # Under the first there is hardly any control, and over the second no margin.
_JITTER = 0.05  # of the range that the output covered
_WORTH_IT = 0.9  # of the present cost: a smaller gain is within the model's error
_TOLERATED = 1.15  # of the limit on the peak, for settings that are already in use
_ROUNDED = 1.02  # of the limit on a plausible model: settings that were given just now pass it
_UNWEIGHTED = 0.85  # a set point's weight above which it is put down to error in the log
_UNRESOLVED = 1.5  # samples, under which a log cannot tell a lag from dead time
_SETTLED = 0.02  # of a step
_TEST_SIZE = 20  # standard deviations of the noise


@dataclass(frozen=True, kw_only=True)
class Goal:
    """What the user asks of every loop. `jitter`, `filter` and `span` are in the log's units."""

    max_sensitivity: float = 1.6
    pi: bool = False
    jitter: float | None = None
    filter: float | None = None
    aim: Aim = "setpoint"
    span: tuple[float, float] | None = None

    @property
    def share(self) -> float:
        """The set point's share of the cost."""
        return SETPOINT_SHARE if self.aim == "setpoint" else 0.0

    def __post_init__(self) -> None:
        if not _PEAKS[0] <= self.max_sensitivity <= _PEAKS[1]:
            low, high = _PEAKS
            got = self.max_sensitivity
            raise InputError(
                Setting("max_sensitivity"), f" must be from {low:g} to {high:g}, got {got:g}"
            )
        if self.jitter is not None and not 0 < self.jitter < math.inf:
            raise InputError(Setting("jitter"), f" must be above 0, got {self.jitter:g}")
        if self.filter is not None and not 0 <= self.filter < math.inf:
            raise InputError(Setting("filter"), f" must be 0 or more, got {self.filter:g}")
        if self.aim not in get_args(Aim):
            raise InputError(Setting("goal"), f" must be setpoint, load or level, got {self.aim!r}")
        if self.span is not None and not -math.inf < self.span[0] < self.span[1] < math.inf:
            order = " takes the measurement's lowest value, and then its highest"
            raise InputError(Setting("span"), order)


@dataclass(frozen=True)
class Prediction:
    """What the model says of some settings, in the log's units.

    Attributes
    ----------
    error, load_error
        ∫|e| dt after a unit step of the set point, and of a load that adds to the output.
    overshoot
        As a share of the set point's step.
    cost
        `design.cost` of those two, for the goal.
    jitter
        The standard deviation that the sensor's noise gives the output.
    time, response
        The measurement after the set point's step.
    """

    settings: Settings
    margins: Margins
    error: float
    load_error: float
    overshoot: float
    cost: float
    jitter: float
    time: Floats
    response: Floats

    @property
    def settling_time(self) -> float:
        return float(self.time[np.abs(self.response - 1) > _SETTLED].max(initial=0.0))


@dataclass(frozen=True)
class Advice:
    """`after` is None where no settings are given, and `before` where the log shows none.

    `worst` is the largest Ms of `after` on any model that the log leaves plausible. Settings
    that are `held_back` would have more gain if the model were better verified.
    """

    verdict: Verdict
    reason: str
    process: Process | None = None
    doubt: float = math.nan
    before: Prediction | None = None
    after: Prediction | None = None
    worst: float = math.nan
    held_back: bool = False


def predict(
    process: Process, settings: Settings, step: float, noise: float, share: float = SETPOINT_SHARE
) -> Prediction:
    plant, law = process.rescaled(1 / step), settings.rescaled(1 / step)
    found = margins(plant, law)
    tests = StepTests(plant, max(found.crossover, 0.003 / (1 + plant.apparent_delay)))
    load_error, error = tests.error(law, 0.0, 1.0), tests.error(law, 1.0, 0.0)
    response, overshoot = tests.path[0], max(float(tests.path[0].max()) - 1, 0.0)
    if math.isinf(found.peak):
        error = load_error = overshoot = math.inf
    return Prediction(
        settings,
        replace(found, crossover=found.crossover / step),
        step * error,
        step * load_error,
        overshoot,
        step * cost(error, load_error, share),
        noise * law.noise_gain(),
        step * tests.stride * np.arange(len(response), dtype=float),
        response,
    )


def setpoint_weight(current: Settings | None) -> float:
    """Return the weight to design for. A controller that has one will keep it under new gains."""
    return 1.0 if current is None or current.weight > _UNWEIGHTED else max(current.weight, 0.0)


def advise(
    fit: Fit, checked: Validation, series: Series, step: float, current: Settings | None, goal: Goal
) -> Advice:
    """Design for a controller that runs every `step`, and weigh the result against `current`."""
    if cause := _distrust(fit, checked, series, current):
        return needs_test(cause, series)
    noise = max(noise_level(series.measurement), 1e-3 * extent(series.measurement))
    others = [*uncertainty.plausible(fit), *fit.slower, *checked.parts, *fit.variants]
    others.append(fit.process.rescaled(1.0, 1 + 2 * checked.error))
    late = 0.0 if current is None else current.delay
    process, *others = (replace(p, delay=p.delay + late) for p in (fit.process, *others))
    plant, others = process.rescaled(1 / step), [other.rescaled(1 / step) for other in others]
    before = None if current is None else predict(process, current, step, noise, goal.share)
    jitter = goal.jitter or max(_JITTER * extent(series.output), before.jitter if before else 0.0)
    law = None if current is None else current.rescaled(1 / step)
    limits = _limits(plant, series, law, step, goal, jitter / noise)
    trusted = math.inf if law is None else _trusted(plant, law, checked)
    found = design(plant, others, replace(limits, noise_gain=min(limits.noise_gain, trusted)))
    frequency = margins(plant, found).crossover if found else 0.5 / (1 + plant.apparent_delay)
    doubt = uncertainty.doubt(fit, frequency / step, step)
    if not doubt <= MOST_DOUBT:
        amount = f"{doubt:.0%}" if doubt < 1 else "over 100%"
        return needs_test(f"the log leaves the process's response in doubt by {amount}", series)
    if any(other.rate * process.rate <= 0 for other in others):
        return needs_test("the log leaves open which way the measurement settles", series)
    if found is None:
        wider = "a larger --max-sensitivity or --jitter" + ", or drop --pi" * goal.pi
        reason = f"no settings were found that keep the margin on this process: try {wider}"
        return Advice("no margin", reason, fit.process, doubt, before)

    def worst(settings: Settings) -> float:
        return max(margins(each, settings, 2).sensitivity for each in (plant, *others))

    after = predict(process, found.rescaled(step), step, noise, goal.share)
    if before is None or law is None:
        has_setpoint = not np.isnan(series.error).all()
        why = "the log shows no PID" if has_setpoint else "without a set point the log shows no"
        verdict: Verdict = "set"
        reason = f"{why} settings to compare these with"
    else:
        excess = law.noise_gain() / limits.noise_gain
        verdict, reason = _weighed(before, after, goal, worst(law), excess)
        after, found = (before, law) if verdict == "keep" else (after, found)
    is_held_back = verdict != "keep" and found.noise_gain() > 0.98 * trusted
    at_worst = max(after.margins.sensitivity, worst(found))
    return Advice(verdict, reason, fit.process, doubt, before, after, at_worst, is_held_back)


def _distrust(fit: Fit, checked: Validation, series: Series, current: Settings | None) -> str:
    """Return why nothing should be designed on this model, or "" if it may be."""
    if not fit.process.rate:
        return "the measurement does not respond to the output"
    if (feedback_sign(series) if current is None else current.kp) * fit.process.rate < 0:
        return "the best model would have run away under the logged control"
    if not checked.error <= MOST_ERROR:
        amount = f"{checked.error:.0%}" if checked.error < 1 else "over 100%"
        where = " in a part of the log that it was not fitted to" * bool(checked.parts)
        return f"the best model misses the response to the output by {amount}{where}"
    return ""


def _limits(
    plant: Process, series: Series, law: Settings | None, step: float, goal: Goal, most_gain: float
) -> Limits:
    """Return what the goal and the controller's form allow. Time is in samples."""
    if plant.leak * (_UNRESOLVED - plant.lag) > 1 and plant.leak > 0:
        # Dead time would pass all frequencies, and the controller may be faster than the log.
        most_gain = min(most_gain, (1 - 1 / (SLACK * goal.max_sensitivity)) / abs(plant.gain))
    if goal.aim == "level":
        most_gain = min(most_gain, _averaging_gain(series, goal.span))
    own_filter = law.filter if law is not None and law.kd else FILTER_SAMPLES
    return Limits(
        goal.max_sensitivity,
        most_gain,
        own_filter if goal.filter is None else goal.filter / step,
        not goal.pi and goal.aim != "level",
        setpoint_weight(law),
        goal.share,
    )


def _averaging_gain(series: Series, span: tuple[float, float] | None) -> float:
    """Return the least kp that meets a load as large as the output's range in the log, in time.

    The level may go half the way from where it is held to the nearer end of its span.
    """
    y = series.measurement[~np.isnan(series.measurement)]
    is_percent = y.min() >= 0 and y.max() <= 100
    low, high = span or ((0, 100) if is_percent else (y.min() - extent(y), y.max() + extent(y)))
    room = min(float(np.median(y)) - low, high - float(np.median(y))) / 2
    return extent(series.output) / room if room > 0 else math.inf


def _trusted(plant: Process, law: Settings, checked: Validation) -> float:
    """Return the most gain at high frequencies that the model has earned.

    With k times the gain, the loop's crossover moves to where the logged response was k times
    smaller, and the model's error counts about k times as much. An error that was not measured on
    a held-out part counts twice.
    """
    error = checked.error * (1 if checked.parts else 2)
    present = math.hypot(law.noise_gain(), law.ki * plant.apparent_delay)
    return present * max(_LEAST_RISE, _ABSORBED / (error + 1e-300))


def _weighed(
    before: Prediction, after: Prediction, goal: Goal, worst: float, gain: float
) -> tuple[Verdict, str]:
    """`worst` is the present settings' highest Ms, and `gain` their noise gain over its limit."""
    peak, change = before.margins.peak, after.cost / before.cost
    if math.isinf(peak):
        return "detune", "the loop oscillates: on the model its present settings are unstable"
    if peak > _TOLERATED * goal.max_sensitivity:
        was = f"a sensitivity peak of {peak:.2f}, against a limit of {goal.max_sensitivity:g}"
        return "detune", f"its present settings have {was}"
    if change < _WORTH_IT and not (goal.aim == "level" and gain > _TOLERATED):
        saved = min(1 - change, 0.99) if math.isfinite(before.cost) else 0.99
        return "retune", f"the predicted error after {STEPS[goal.aim]} falls by {saved:.0%}"
    if worst > _ROUNDED * SLACK * goal.max_sensitivity:
        has = "are unstable" if math.isinf(worst) else f"have a sensitivity peak of {worst:.2f}"
        return "detune", f"its present settings {has} on a model that the log leaves plausible"
    if gain > _TOLERATED:
        asked = "a level needs" if goal.aim == "level" else "--jitter and the log's rate allow"
        return "detune", f"its present settings move the output more than {asked}"
    if goal.pi and before.settings.kd:
        return "detune", "its present settings have derivative action, which --pi rules out"
    return "keep", "no settings within the limits are clearly better than its present ones"


def needs_test(cause: str, series: Series) -> Advice:
    """Return no settings, and the step test that would give them."""
    size = _TEST_SIZE * noise_level(series.measurement)
    how_far = f" (by {size:.2g} at least)" if size else ""
    test = (
        f"Step test: in manual, wait until the measurement is steady, then step the output far "
        f"enough to move the measurement well beyond its usual wander{how_far}. Hold it "
        "until the measurement settles or ramps evenly, step back, and hold as long again. Log "
        "from before the first step"
    )
    return Advice("test", f"{cause}. {test}")

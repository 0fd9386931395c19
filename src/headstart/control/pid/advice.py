"""Turn a loop's model into settings, predictions and a verdict."""

import math
from dataclasses import dataclass, replace
from typing import Literal, TypeAlias

import numpy as np

from headstart._utils.arrays import Floats
from headstart.control.pid import uncertainty
from headstart.control.pid.controller import FILTER_SAMPLES, Settings
from headstart.control.pid.design import SLACK, Limits, cost, design
from headstart.control.pid.excitation import feedback_sign
from headstart.control.pid.identification import Fit
from headstart.control.pid.logs import Series, extent, noise_level
from headstart.control.pid.margins import Margins, StepTests, margins
from headstart.control.pid.process import Process
from headstart.errors import InputError

Verdict: TypeAlias = Literal["detune", "retune", "set", "keep", "no margin", "test", "bad log"]

MOST_DOUBT = 0.2  # the response's relative standard error at the crossover, for settings to go out

_PEAKS = (1.1, 4.0)  # Under the first there is hardly any control, and over the second no margin.
_JITTER = 0.05  # of the range that the output covered
_WORTH_IT = 0.9  # of the present cost: a smaller gain is within the model's error
_TOLERATED = 1.15  # of the limit on the peak, for settings that are already in use
_UNWEIGHTED = 0.85  # a set point's weight above which it is put down to error in the log
_UNRESOLVED = 1.5  # samples, under which a log cannot tell a lag from dead time
_SETTLED = 0.02  # of a step
_TEST_SIZE = 20  # standard deviations of the noise


@dataclass(frozen=True, kw_only=True)
class Goal:
    """What the user asks of every loop. `jitter` and `filter` are in the log's units."""

    max_sensitivity: float = 1.6
    pi: bool = False
    jitter: float | None = None
    filter: float | None = None

    def __post_init__(self) -> None:
        if not _PEAKS[0] <= self.max_sensitivity <= _PEAKS[1]:
            low, high = _PEAKS
            got = self.max_sensitivity
            raise InputError(f"--max-sensitivity must be from {low:g} to {high:g}, got {got:g}")
        if self.jitter is not None and not 0 < self.jitter < math.inf:
            raise InputError(f"--jitter must be above 0, got {self.jitter:g}")
        if self.filter is not None and not 0 <= self.filter < math.inf:
            raise InputError(f"--filter must be 0 or more, got {self.filter:g}")


@dataclass(frozen=True)
class Prediction:
    """What the model says of some settings, in the log's units.

    Attributes
    ----------
    error, load_error
        ∫|e| dt after a unit step of the set point, and of a load that adds to the output.
    overshoot
        As a share of the set point's step.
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
    jitter: float
    time: Floats
    response: Floats

    @property
    def cost(self) -> float:
        return cost(self.error, self.load_error)

    @property
    def settling_time(self) -> float:
        return float(self.time[np.abs(self.response - 1) > _SETTLED].max(initial=0.0))


@dataclass(frozen=True)
class Advice:
    """`after` is None where no settings are given, and `before` where the log shows none.

    `worst` is the largest Ms of `after` on any model that the log leaves plausible.
    """

    verdict: Verdict
    reason: str
    process: Process | None = None
    doubt: float = math.nan
    before: Prediction | None = None
    after: Prediction | None = None
    worst: float = math.nan


def predict(process: Process, settings: Settings, step: float, noise: float) -> Prediction:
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
        noise * law.noise_gain(),
        step * tests.stride * np.arange(len(response), dtype=float),
        response,
    )


def setpoint_weight(current: Settings | None) -> float:
    """Return the weight to design for. A controller that has one will keep it under new gains."""
    return 1.0 if current is None or current.weight > _UNWEIGHTED else max(current.weight, 0.0)


def advise(fit: Fit, series: Series, step: float, current: Settings | None, goal: Goal) -> Advice:
    """Design for a controller that runs every `step`, and weigh the result against `current`."""
    process, y = fit.process, series.measurement
    noise = max(noise_level(y), 1e-3 * extent(y))
    if not process.rate:
        return needs_test("the measurement does not respond to the output", series)
    before = None if current is None else predict(process, current, step, noise)
    if (feedback_sign(series) if current is None else current.kp) * process.rate < 0:
        return needs_test("the best model would have run away under the logged control", series)
    jitter = goal.jitter or max(_JITTER * extent(series.output), before.jitter if before else 0.0)
    filter_samples = FILTER_SAMPLES if goal.filter is None else goal.filter / step
    weight, most_gain = setpoint_weight(current), jitter / noise
    if process.leak * (_UNRESOLVED * step - process.lag) > 1 and process.leak > 0:
        # Dead time would pass all frequencies, and the controller may be faster than the log.
        most_gain = min(most_gain, (1 - 1 / (SLACK * goal.max_sensitivity)) / abs(process.gain))
    limits = Limits(goal.max_sensitivity, most_gain, filter_samples, not goal.pi, weight)
    plant, others = process.rescaled(1 / step), [*uncertainty.plausible(fit), *fit.slower]
    others = [other.rescaled(1 / step) for other in others]
    found = design(plant, others, limits)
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
        return Advice("no margin", reason, process, doubt, before)
    after = predict(process, found.rescaled(step), step, noise)
    verdict, reason = _weighed(before, after, goal, jitter, bool(np.isnan(series.setpoint).all()))
    after = before if before is not None and verdict == "keep" else after
    law = after.settings.rescaled(1 / step)
    worst = max([after.margins.sensitivity, *(margins(o, law, 2).sensitivity for o in others)])
    return Advice(verdict, reason, process, doubt, before, after, worst)


def _weighed(
    before: Prediction | None, after: Prediction, goal: Goal, jitter: float, lacks_setpoint: bool
) -> tuple[Verdict, str]:
    if before is None:
        why = "without a set point the log shows no" if lacks_setpoint else "the log shows no PID"
        return "set", f"{why} settings to compare these with"
    peak, change = before.margins.peak, after.cost / before.cost
    if math.isinf(peak):
        return "detune", "the loop oscillates: on the model its present settings are unstable"
    if peak > _TOLERATED * goal.max_sensitivity:
        was = f"a sensitivity peak of {peak:.2f}, against a limit of {goal.max_sensitivity:g}"
        return "detune", f"its present settings have {was}"
    if change < _WORTH_IT:
        saved = min(1 - change, 0.99)
        return "retune", f"the predicted error after set-point and load steps falls by {saved:.0%}"
    if before.jitter > _TOLERATED * jitter:
        return "detune", "its present settings pass more noise to the output than --jitter allows"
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

"""What `tune` found for a plant's loops."""

import math
from dataclasses import dataclass
from typing import get_args

import numpy as np

from headstart.control.pid.advice import Advice, Goal, Prediction, Verdict
from headstart.control.pid.diagnostics import Diagnosis, Name
from headstart.control.pid.tuner import Outcome

_DIGITS = 6


@dataclass(frozen=True)
class TunedLoop:
    name: str
    outcome: Outcome
    span_ratio: float = math.nan  # the measurement's span over the output's

    @property
    def advice(self) -> Advice:
        return self.outcome.advice

    @property
    def saved(self) -> float | None:
        """The share of the predicted cost that the new settings save."""
        before, after = self.advice.before, self.advice.after
        return None if before is None or after is None else 1 - after.cost / before.cost

    @property
    def fit(self) -> float | None:
        """The share of the measurement's variance that the model reproduces."""
        series, modelled = self.outcome.series, self.outcome.modelled
        if series is None or modelled is None:
            return None
        left = np.nanmean((series.measurement - modelled) ** 2)
        return float(1 - left / np.nanvar(series.measurement))

    @property
    def diagnoses(self) -> list[Diagnosis]:
        """The gravest first."""
        return sorted(self.outcome.diagnoses, key=lambda each: get_args(Name).index(each.name))

    @property
    def diagnosis(self) -> str:
        return ", ".join(dict.fromkeys(each.name for each in self.diagnoses))

    @property
    def urgency(self) -> tuple[int, int, float]:
        """A key that sorts the worst loops first: those with a fault, and then by verdict."""
        for gravest in self.diagnoses:
            return not gravest.is_blocking, get_args(Name).index(gravest.name), -gravest.share
        before = self.advice.before
        is_fragile = self.advice.verdict == "detune" and before is not None
        badness = before.margins.peak if before and is_fragile else self.saved or 0.0
        return 2, get_args(Verdict).index(self.advice.verdict), -badness

    def row(self) -> dict[str, str | float | None]:
        """Return the columns of --out and --json."""
        advice, process = self.advice, self.advice.process
        new, old = _figures(advice.after), _figures(advice.before)
        numbers = {key: new.get(key) for key in ("kp", "ki", "kd", "Kp", "Ti", "Td", "filter")}
        for key in ("error", "load_error", "overshoot"):
            numbers |= {f"{key}_before": old.get(key), f"{key}_after": new.get(key)}
        margins = ("max_sensitivity", "gain_margin", "phase_margin", "jitter")
        numbers |= {key: new.get(key) for key in margins}
        numbers["worst_sensitivity"] = advice.worst
        numbers |= {f"{key}_before": old.get(key) for key in ("kp", "ki", "kd", *margins)}
        for key in ("gain", "rate", "leak", "delay", "inertia", "zero", "lag"):
            numbers[f"process_{key}"] = getattr(process, key, None)
        numbers |= {"fit": self.fit, "doubt": advice.doubt, "misfit": self.outcome.error}
        numbers["period"] = self.outcome.period
        numbers["fault_size"] = self.diagnoses[0].size if self.diagnoses else None
        numbers["Kp_span"] = abs(new.get("kp", math.nan)) * self.span_ratio
        rounded = {
            key: None if value is None or math.isnan(value) else float(f"{value:.{_DIGITS}g}") + 0.0
            for key, value in numbers.items()
        }
        words = {
            "reason": advice.reason,
            "notes": "; ".join(self.outcome.notes),
            "diagnosis": self.diagnosis,
            "evidence": "; ".join(each.evidence for each in self.diagnoses),
            "remedy": ". ".join(each.remedy for each in self.diagnoses),
        }
        return {"loop": self.name, "verdict": advice.verdict, **rounded, **words}


def _figures(found: Prediction | None) -> dict[str, float]:
    if found is None:
        return {}
    settings, margins = found.settings, found.margins
    return {
        "kp": settings.kp,
        "ki": settings.ki,
        "kd": settings.kd,
        "Kp": settings.kp,
        "Ti": settings.integral_time,
        "Td": settings.derivative_time,
        "filter": settings.filter,
        "error": found.error,
        "load_error": found.load_error,
        "overshoot": 100 * found.overshoot,
        "max_sensitivity": margins.sensitivity,
        "gain_margin": margins.gain,
        "phase_margin": margins.phase,
        "jitter": found.jitter,
    }


@dataclass(frozen=True)
class Tuning:
    """The loops in their log's order. Times are `in_seconds`, or else in the time column's unit."""

    loops: tuple[TunedLoop, ...]
    goal: Goal
    in_seconds: bool
    notes: tuple[str, ...] = ()

    @property
    def worst_first(self) -> list[TunedLoop]:
        return sorted(self.loops, key=lambda loop: loop.urgency)

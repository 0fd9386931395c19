"""What a loop's samples say, whatever the goal: its faults, its model and that model's check."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from headstart._utils.arrays import Floats
from headstart.control.pid import uncertainty
from headstart.control.pid.controller import Settings
from headstart.control.pid.diagnostics import (
    Diagnosis,
    Trust,
    corrected,
    explain,
    hysteresis,
    named,
    outside,
)
from headstart.control.pid.faults import FEW_UPSETS
from headstart.control.pid.identification import (
    Candidate,
    Fit,
    described,
    identify,
    replayed,
    units,
)
from headstart.control.pid.logs import MOST_SAMPLES, Series, condensed, extent, filled, thinned
from headstart.control.pid.margins import sensitivity_at
from headstart.control.pid.oscillation import Cycle, dominant
from headstart.control.pid.process import Process
from headstart.control.pid.uncertainty import MOST_DOUBT
from headstart.control.pid.validation import MOST_ERROR, Validation, validate

_PER_PERIOD = 40  # samples, which show a cycle's shape
_VERIFIED = 0.1  # a held-out error under which no fault can have bent the process far
_EXACT = 0.02  # and one under which a fault would be too small to name
_UNCHECKED = Validation(math.inf)
_DAMPED = 2.0  # the sensitivity under which a loop does not ring at a frequency


@dataclass(frozen=True)
class Study:
    """`fit` is None where a fault blocks it, or nothing but feedback moved the output.

    `series` holds the samples that were used, and `modelled` the model's measurement for them.
    `period` is that of the loop's cycle, if it has one.
    """

    series: Series
    diagnoses: tuple[Diagnosis, ...] = ()
    period: float = math.nan
    modelled: Floats | None = None
    fit: Fit | None = None
    validation: Validation = _UNCHECKED
    doubt: float = math.inf

    @property
    def is_blocked(self) -> bool:
        return any(each.is_blocking for each in self.diagnoses)


def study_of(
    series: Series, current: Settings | None, is_excited: bool, signs: Sequence[Diagnosis] = ()
) -> Study:
    """Diagnose a loop, and fit its process if the series shows it. `signs` are known faults."""
    has_error = not np.isnan(series.error).all()
    cycle = dominant(filled(series.error if has_error else series.measurement))
    period = math.nan if cycle is None else cycle.period * series.step
    study = Study(condensed(series), tuple(signs), period)
    if study.is_blocked or not extent(study.series.output) * extent(study.series.measurement):
        return study
    with np.errstate(all="ignore"):  # A search may try a model that overflows, and then drops it.
        if cycle is not None and (view := _whole_cycles(series, study.series, cycle)) is not None:
            slow = _modelled(replace(study, series=view), current, is_excited=False)
            if slow.is_blocked:
                return slow
        study = _modelled(study, current, is_excited)
    if (
        cycle is None
        or study.is_blocked
        or not (why := _why_outside(cycle, series, study, current))
    ):
        return study
    return Study(study.series, (*study.diagnoses, outside(cycle, series, why)), period)


def _whole_cycles(series: Series, used: Series, cycle: Cycle) -> Series | None:
    """Return the series' end, thinned to suit its cycle, if `used` has only windows of it."""
    factor = int(cycle.period / _PER_PERIOD) | 1
    if len(used) * used.step > len(series) * series.step / 2 or factor * series.step < used.step:
        return None
    thin = thinned(series, factor)
    return thin.rows(np.arange(len(thin)) >= len(thin) - MOST_SAMPLES)


def _modelled(study: Study, current: Settings | None, is_excited: bool) -> Study:
    series, signs = study.series, study.diagnoses
    models = identify(series, current)
    checked = validate(models[0], series) if is_excited else None
    fit = described(models, series) if is_excited else None
    trust = _trust(models[0], fit, checked, series)
    found, suspects = explain(models[0], series, current, trust)
    diagnoses = [named(each, series) for each in found]
    study = replace(study, diagnoses=(*signs, *diagnoses))
    if diagnoses and diagnoses[-1].name == "outside oscillation":
        return replace(study, period=diagnoses[-1].size)
    if study.is_blocked:
        return replace(study, modelled=_replay(found[0].model, series))
    if trust in ("open", "refuted") and (stuck := hysteresis(series)) is not None:
        return Study(series, (*signs, stuck), study.period)
    if fit is None or checked is None:
        return study
    if found:
        series = corrected(found[0], series, current)
        models = identify(series, current)
        fit, checked = described(models, series), validate(models[0], series)
    lowest = [1 / each.size for each in diagnoses if each.name == "nonlinear"]
    variants = [fit.process.rescaled(1.0, share) for share in lowest]
    variants += [each.model.process.rescaled(*units(series)) for each in suspects]
    fit = replace(fit, variants=tuple(variants))
    modelled, doubt = _replay(models[0], series), doubt_of(fit, series)
    return replace(study, modelled=modelled, fit=fit, validation=checked, doubt=doubt)


def _trust(model: Candidate, fit: Fit | None, checked: Validation | None, series: Series) -> Trust:
    if fit is None or checked is None:
        return "open"
    if checked.error > MOST_ERROR or doubt_of(fit, series) > MOST_DOUBT:
        return "refuted"
    if not checked.parts or checked.error >= _VERIFIED:
        return "open"
    return "exact" if checked.error < _EXACT and model.n_upsets <= FEW_UPSETS else "verified"


def _replay(model: Candidate, series: Series) -> Floats:
    made = replayed(model.process, model.likelihood, model.likelihood.drive(model.point))
    return np.asarray(np.nanmean(series.measurement) + extent(series.measurement) * made)


def _why_outside(cycle: Cycle, series: Series, study: Study, current: Settings | None) -> str:
    """Return why a cycle that no fault explains is not the loop's own, or "" if it may be."""
    if study.fit is None:
        # Only a loop exactly at the edge of stability, or held there by a limit, could make it.
        u = series.output
        is_limited = extent(u) > 0 and np.mean((u == u.max()) | (u == u.min())) > 0.05
        return "as steadily as no linear loop does by itself" * (cycle.is_steady and not is_limited)
    if current is None or study.validation.error > MOST_ERROR:
        return ""
    if dominant(filled(series.setpoint)) is not None:  # The error then follows the set point.
        return ""
    plant, law = study.fit.process.rescaled(1 / series.step), current.rescaled(1 / series.step)
    return "at which the loop is well damped" * (
        sensitivity_at(plant, law, cycle.frequency) < _DAMPED
    )


def crossover(process: Process, series: Series) -> float:
    """Return about the crossover frequency of a well-tuned loop."""
    return 0.5 / (process.apparent_delay + series.step)


def doubt_of(fit: Fit, series: Series) -> float:
    if not fit.process.rate:
        return math.inf
    return uncertainty.doubt(fit, crossover(fit.process, series), series.step)

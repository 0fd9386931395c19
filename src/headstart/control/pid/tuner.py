"""What is known of a plant's loops, kept from one log to the next."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from os import PathLike
from typing import Any, Self

import numpy as np

from headstart._utils.arrays import Floats
from headstart._utils.words import counted
from headstart.control.pid import uncertainty
from headstart.control.pid.advice import (
    Advice,
    Goal,
    advise,
    needs_test,
    setpoint_weight,
)
from headstart.control.pid.controller import Settings, recover
from headstart.control.pid.diagnostics import Diagnosis, frozen_sensor, signs
from headstart.control.pid.excitation import at_scan_rate, from_cold, shortfall
from headstart.control.pid.logs import LoopLog, Series, condensed, from_changes, on_grid, unwrapped
from headstart.control.pid.process import Process
from headstart.control.pid.study import Study, crossover, doubt_of, study_of
from headstart.control.pid.uncertainty import MOST_DOUBT
from headstart.control.pid.validation import MOST_ERROR
from headstart.errors import InputError
from headstart.storage.pickles import PickledAsState, public
from headstart.storage.records import from_plain, to_plain
from headstart.storage.store import ModelStore

_MOST_LOGS, _MOST_ROWS = 6, 100_000  # that are kept of a loop: the latest
_FEWEST_SAMPLES = 30  # for up to six parameters and two variances
_SURE = 0.07  # a doubt under which a loop needs no help from others, and may give it
_CHANGED = 0.2  # of the response, beyond three standard errors: wear, or a new operating point


@dataclass(frozen=True)
class Outcome:
    """A loop's advice, and what is wrong with it.

    Attributes
    ----------
    series, modelled
        The samples that the advice rests on, and the model's version of their measurement.
    error
        `Validation.error`, or NaN if the log does not show the process.
    period
        That of the loop's cycle, or NaN if it has none.
    """

    advice: Advice
    series: Series | None = None
    modelled: Floats | None = None
    notes: tuple[str, ...] = ()
    diagnoses: tuple[Diagnosis, ...] = ()
    error: float = math.nan
    period: float = math.nan


@dataclass
class LoopMemory:
    """A loop's logs that showed its process, and what they alone said of it."""

    logs: list[LoopLog] = field(default_factory=list)
    process: Process | None = None
    doubt: float = math.inf


@public("headstart.control.pid")
@dataclass(eq=False)
class LoopTuner(PickledAsState):
    """The model file of `headstart tune`. `in_seconds` is False while times are plain numbers."""

    loops: dict[str, LoopMemory] = field(default_factory=dict)
    in_seconds: bool = False

    def tune(
        self,
        logs: Mapping[str, list[LoopLog]],
        goal: Goal,
        advance: Callable[[int], None] = lambda n_loops: None,
    ) -> dict[str, Outcome]:
        """Learn from each loop's runs, and advise on it. `advance` is called twice for each."""
        learned = {}
        for name, runs in logs.items():
            learned[name] = self._learn(name, runs)
            advance(1)
        outcomes = {}
        for name, finish in learned.items():
            outcomes[name] = finish(goal)
            advance(1)
        return outcomes

    def _learn(self, name: str, runs: list[LoopLog]) -> Callable[[Goal], Outcome]:
        """Update a loop's memory. Its advice waits until the whole fleet has been seen."""
        runs = [from_changes(unwrapped(run)) for run in runs]
        logged, runs = _step(runs), list(map(at_scan_rate, runs))
        step, notes = _step(runs), []
        if step > 1.2 * logged:
            every = f"{step / logged:.3g} rows"
            notes.append(f"its values change only every {every}, so it was tuned for that rate")
        series, memory = on_grid(runs, step), self.loops.get(name, LoopMemory())
        if (stepped := from_cold(series)) is not series:
            series = stepped
            notes.append("its output is constant, and was taken to be 0 until the log began")
        study, lack, current = _first_study(runs, series)
        kept = [] if lack else runs
        old = memory.logs if lack else [*filter(None, (_without(log, runs) for log in memory.logs))]
        # A log with a fault, or one that no model predicts, must not spoil or displace the others.
        is_sound = not study.is_blocked and (lack or study.validation.error <= MOST_ERROR)
        if old and is_sound:
            both = from_cold(on_grid(old + kept, max(log.step for log in old + kept)))
            if (joint := _joint_study(memory, study, both, current)) is not None:
                study, series, kept = joint, both, old + kept
                notes.append(
                    f"only its earlier logs were used, because in this one {lack}"
                    if lack
                    else f"{counted(len(old), 'earlier run')} added to this log"
                )
            elif lack:
                notes.append("its earlier logs show a fault, so they were not used")
            else:
                notes.append("its process has changed, so its earlier logs were dropped")
        if study.fit is None:
            outcome = _untuned(study, series, lack, notes)
            return lambda goal: outcome
        if is_sound:
            latest = kept[-max(_MOST_LOGS, len(runs)) :]
            latest = [log.rows(slice(-_MOST_ROWS, None)) for log in latest]
            self.loops[name] = LoopMemory(latest, study.fit.process, study.doubt)
        return lambda goal: self._advise(name, study, series, step, current, goal, notes)

    def _advise(
        self,
        name: str,
        study: Study,
        series: Series,
        step: float,
        current: Settings | None,
        goal: Goal,
        notes: list[str],
    ) -> Outcome:
        fit, checked = study.fit, study.validation
        assert fit is not None
        peers = [
            memory.process
            for other, memory in self.loops.items()
            if other != name and memory.process is not None and memory.doubt < _SURE
        ]
        # A loop must show its own sign and rough size before it may borrow.
        if _SURE < study.doubt < 2 * MOST_DOUBT:
            helped = uncertainty.with_peers(fit, peers, step)
            if helped is not None and doubt_of(helped, study.series) < 0.9 * study.doubt:
                fit = helped
                notes = [*notes, f"{counted(len(peers), 'similar loop')} narrowed its model"]
        advice = advise(fit, checked, series, step, current, goal)
        if advice.after is not None:
            notes = [*notes, *_cautions(advice, fit.process, step, current)]
        modelled = study.modelled if advice.process else None
        found = study.diagnoses, checked.error, study.period
        return Outcome(advice, study.series, modelled, tuple(notes), *found)

    def forget(self, names: Sequence[str]) -> None:
        """Erase these loops' logs. If one is unknown, nothing is erased."""
        for name in names:
            if name not in self.loops:
                raise InputError(f"the model has no loop {name!r}")
        self.loops = {name: memory for name, memory in self.loops.items() if name not in names}

    def summary(self) -> dict[str, Any]:
        """Return what the file holds, ready for JSON."""
        loops = {
            name: {
                "runs": len(memory.logs),
                "rows": sum(len(log.time) for log in memory.logs),
                "doubt": memory.doubt,
            }
            for name, memory in self.loops.items()
        }
        n_rows = sum(loop["rows"] for loop in loops.values())
        return {"kind": "LoopTuner", "n_tasks": len(loops), "n_rows": n_rows, "loops": loops}

    def save(self, path: str | PathLike[str]) -> None:
        ModelStore(path).write(self, "LoopTuner", self._state())

    def _state(self) -> dict[str, Any]:
        return dict(to_plain(self))

    @classmethod
    def _from_state(cls, state: dict[str, Any]) -> Self:
        return from_plain(cls, {"loops": state["loops"], **state})


def _step(runs: list[LoopLog]) -> float:
    return max(runs, key=lambda run: len(run.time)).step


def _first_study(runs: list[LoopLog], series: Series) -> tuple[Study, str, Settings | None]:
    """Return what a new log says alone, why it does not show the process, and its settings."""
    if np.count_nonzero(~np.isnan(series.measurement)) < _FEWEST_SAMPLES:
        found = tuple(filter(None, [frozen_sensor(runs)]))
        return Study(condensed(series), found), "it has too few rows without a gap", None
    lack, current = shortfall(series), recover(series)
    study = study_of(series, current, not lack, signs(runs, series, current))
    return study, lack or "the output never moves" * (study.fit is None), current


def _joint_study(
    memory: LoopMemory, own: Study, both: Series, current: Settings | None
) -> Study | None:
    """Return the study of a loop's earlier logs with its new one, unless they disagree."""
    if _has_changed(memory, own):
        return None
    joint = study_of(both, current, is_excited=True)
    if joint.fit is None or joint.validation.error > MOST_ERROR >= own.validation.error:
        return None
    diagnoses = {each.name: each for each in (*joint.diagnoses, *own.diagnoses)}
    return replace(joint, diagnoses=tuple(diagnoses.values()))


def _untuned(study: Study, series: Series, lack: str, notes: list[str]) -> Outcome:
    blocking = " and ".join(each.name for each in study.diagnoses if each.is_blocking)
    if blocking:
        advice = Advice("repair", f"no settings are given until this is dealt with: {blocking}")
    else:
        advice = needs_test(lack, series)
        if math.isfinite(study.period):
            notes = [
                *notes,
                f"it cycles with a period of {study.period:.4g}, for no cause that the log shows",
            ]
    shown = study.series if len(study.series) else None
    return Outcome(
        advice, shown, study.modelled, tuple(notes), study.diagnoses, period=study.period
    )


def _cautions(
    advice: Advice, process: Process, step: float, current: Settings | None
) -> Iterator[str]:
    if advice.held_back:
        yield (
            "its model is only roughly verified, so the gain stays near the present one: log a "
            "step under these settings, and tune again"
        )
    if (weight := setpoint_weight(current)) < 1:
        term = f"kp ({weight:.2f} set point - measurement)"
        yield f"its proportional term is {term}, and the new settings keep that"
    if current is not None and current.delay:
        yield "its output answers each reading a row late, and the settings allow for that"
    if process.leak * (2 * step - process.delay) > 1:
        yield "it responds within two rows: if its controller is faster, log faster"


def _has_changed(memory: LoopMemory, study: Study) -> bool:
    if memory.process is None or study.fit is None or study.doubt > MOST_DOUBT:
        return False
    process, series = study.fit.process, study.series
    apart = uncertainty.distance(process, memory.process, crossover(process, series), series.step)
    return apart > _CHANGED + 3 * math.hypot(study.doubt, memory.doubt)


def _without(old: LoopLog, runs: list[LoopLog]) -> LoopLog | None:
    """Return an earlier log less the time that a new one repeats, if enough of it is left."""
    for run in runs:
        _, here, there = np.intersect1d(old.time, run.time, assume_unique=True, return_indices=True)
        pairs = old.measurement[here], run.measurement[there]
        if len(here) and np.isclose(*pairs, rtol=1e-6, atol=0, equal_nan=True).mean() > 0.9:
            old = old.rows((old.time < run.time[0]) | (old.time > run.time[-1]))
    return old if np.count_nonzero(~np.isnan(old.measurement)) >= _FEWEST_SAMPLES else None

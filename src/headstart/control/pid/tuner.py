"""What is known of a plant's loops, kept from one log to the next."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from os import PathLike
from typing import Any, Self

import numpy as np

from headstart._utils.arrays import Floats
from headstart._utils.words import counted
from headstart.control.pid import uncertainty
from headstart.control.pid.advice import (
    MOST_DOUBT,
    Advice,
    Goal,
    advise,
    needs_test,
    setpoint_weight,
)
from headstart.control.pid.controller import Settings, recover
from headstart.control.pid.excitation import at_scan_rate, shortfall
from headstart.control.pid.identification import Fit, identify, replayed
from headstart.control.pid.logs import LoopLog, Series, condensed, on_grid
from headstart.control.pid.process import Process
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
    """A loop's advice, the samples that it rests on, and the model's version of them."""

    advice: Advice
    series: Series | None = None
    modelled: Floats | None = None
    notes: tuple[str, ...] = ()


@dataclass
class LoopMemory:
    """A loop's logs that showed its process, and what they alone said of it."""

    logs: list[LoopLog] = field(default_factory=list)
    process: Process | None = None
    doubt: float = math.inf


@dataclass(frozen=True)
class _Study:
    fit: Fit
    series: Series
    doubt: float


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
        logged, runs = _step(runs), list(map(at_scan_rate, runs))
        step, notes = _step(runs), []
        if step > 1.2 * logged:
            every = f"{step / logged:.3g} rows"
            notes.append(f"its values change only every {every}, so it was tuned for that rate")
        series, memory = on_grid(runs, step), self.loops.get(name, LoopMemory())
        is_short = np.count_nonzero(~np.isnan(series.measurement)) < _FEWEST_SAMPLES
        lack = "it has too few rows without a gap" if is_short else shortfall(series)
        current = None if is_short else recover(series)
        old = [log for log in (_without(log, runs) for log in memory.logs) if log is not None]
        study = None if lack else _study(series, current)
        if old and study and _has_changed(memory, study):
            old = []
            notes.append("its process has changed, so its earlier logs were dropped")
        if lack and memory.logs:
            old = memory.logs
            notes.append(f"only its earlier logs were used, because in this one {lack}")
        elif old:
            notes.append(f"{counted(len(old), 'earlier run')} added to this log")
        kept = old + ([] if lack else runs)
        if old:
            both = on_grid(kept, max(log.step for log in kept))
            study, series = _study(both, current), both
        if study is None:
            outcome = Outcome(needs_test(lack, series), condensed(series) if len(series) else None)
            return lambda goal: outcome
        latest = [log.rows(slice(-_MOST_ROWS, None)) for log in kept[-max(_MOST_LOGS, len(runs)) :]]
        self.loops[name] = LoopMemory(latest, study.fit.process, study.doubt)
        return lambda goal: self._advise(name, study, series, step, current, goal, notes)

    def _advise(
        self,
        name: str,
        study: _Study,
        series: Series,
        step: float,
        current: Settings | None,
        goal: Goal,
        notes: list[str],
    ) -> Outcome:
        fit = study.fit
        peers = [
            memory.process
            for other, memory in self.loops.items()
            if other != name and memory.process is not None and memory.doubt < _SURE
        ]
        # A loop must show its own sign and rough size before it may borrow.
        if _SURE < study.doubt < 2 * MOST_DOUBT:
            helped = uncertainty.with_peers(fit, peers, step)
            if helped is not None and _doubt(helped, study.series) < 0.9 * study.doubt:
                fit = helped
                notes = [*notes, f"{counted(len(peers), 'similar loop')} narrowed its model"]
        advice = advise(fit, series, step, current, goal)
        if advice.after and (weight := setpoint_weight(current)) < 1:
            term = f"kp ({weight:.2f} set point - measurement)"
            notes = [*notes, f"its proportional term is {term}, and the new settings keep that"]
        if advice.after and (process := fit.process).leak * (2 * step - process.delay) > 1:
            notes = [*notes, "it responds within two rows: if its controller is faster, log faster"]
        modelled = replayed(fit, study.series) if advice.process else None
        return Outcome(advice, study.series, modelled, tuple(notes))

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


def _study(series: Series, current: Settings | None) -> _Study:
    used = condensed(series)
    with np.errstate(all="ignore"):  # A search may try a model that overflows, and then drops it.
        fit = identify(used, current)
        return _Study(fit, used, _doubt(fit, used))


def _frequency(process: Process, series: Series) -> float:
    """Return about the crossover frequency of a well-tuned loop."""
    return 0.5 / (process.apparent_delay + series.step)


def _doubt(fit: Fit, series: Series) -> float:
    if not fit.process.rate:
        return math.inf
    return uncertainty.doubt(fit, _frequency(fit.process, series), series.step)


def _has_changed(memory: LoopMemory, study: _Study) -> bool:
    if memory.process is None or study.doubt > MOST_DOUBT:
        return False
    process, series = study.fit.process, study.series
    apart = uncertainty.distance(process, memory.process, _frequency(process, series), series.step)
    return apart > _CHANGED + 3 * math.hypot(study.doubt, memory.doubt)


def _without(old: LoopLog, runs: list[LoopLog]) -> LoopLog | None:
    """Return an earlier log less the time that a new one repeats, if enough of it is left."""
    for run in runs:
        _, here, there = np.intersect1d(old.time, run.time, assume_unique=True, return_indices=True)
        pairs = old.measurement[here], run.measurement[there]
        if len(here) and np.isclose(*pairs, rtol=1e-6, atol=0, equal_nan=True).mean() > 0.9:
            old = old.rows((old.time < run.time[0]) | (old.time > run.time[-1]))
    return old if np.count_nonzero(~np.isnan(old.measurement)) >= _FEWEST_SAMPLES else None

"""A historian's export from a made-up plant, with the faults that a real plant's loops have."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from headstart.control.pid.advice import Goal
from headstart.control.pid.controller import FILTER_SAMPLES, Settings
from headstart.control.pid.exports import LogColumns
from headstart.control.pid.results import Tuning
from headstart.tables.options import FileOptions
from headstart.tables.writers import write_table
from headstart.workflows.fleets.tuning import tune_file
from headstart.workflows.fleets.tuning_plant import SimulatedLoop, lags, sticking
from headstart.workflows.progress import Watch, unwatched

_COLUMNS = LogColumns(loop="tag", time="time", measurement=["PV"], output=["OP"], setpoint=["SP"])
_N_ROWS, _SECONDS = 720, 5  # an hour
_START = np.datetime64("2025-03-03T08:00:00")
_OUTPUT = 45.0  # percent, at the operating point
_LOAD = 3.0  # percent of the output


@dataclass(frozen=True)
class _Loop:
    """Times are in samples. The set point steps by `step` from `level`; or the output, by hand."""

    plant: SimulatedLoop
    kp: float
    integral_time: float
    level: float
    step: float
    noise: float
    by_hand: float = 0.0

    @property
    def settings(self) -> Settings:
        return Settings(self.kp, self.kp / self.integral_time, 0.0, FILTER_SAMPLES)


_PLANT = {
    "TIC-101": _Loop(SimulatedLoop([1.2], lags(36, 9), 6), 0.5, 50, 82, 5, 0.03),
    "FIC-201": _Loop(SimulatedLoop([2.4], lags(2), 2), 0.21, 2.6, 120, 15, 0.2),
    "PIC-301": _Loop(SimulatedLoop([0.08], lags(12, 3), 5), 23, 12, 6, 0.3, 0.004),
    "AIC-401": _Loop(SimulatedLoop([-0.05], lags(10), 22), -1.5, 20, 7, 0.4, 0.005),
    "TIC-501": _Loop(SimulatedLoop([0.9], lags(20, 6), 3), 1.0, 30, 140, 0, 0.05, by_hand=10),
    "FIC-701": _Loop(SimulatedLoop([1.5], lags(3), 1, valve=sticking(2)), 0.2, 5, 60, 4, 0.1),
    "PIC-601": _Loop(SimulatedLoop([0.2], lags(15), 3), 3.0, 20, 12, 0, 0.01),
}


def _rows() -> Iterator[tuple[object, ...]]:
    rng, t = np.random.default_rng(0), np.arange(_N_ROWS)
    times = (_START + _SECONDS * t).tolist()
    pulse, load = 1.0 * ((t >= 40) & (t < 400)), _LOAD * (t >= 250) - _LOAD * (t >= 600)
    for tag, loop in _PLANT.items():
        plant = replace(loop.plant, limits=(-_OUTPUT, 100 - _OUTPUT))
        noise, manual = rng.normal(0, loop.noise, _N_ROWS), loop.by_hand * pulse
        y, u = plant.run(
            loop.settings, loop.step * pulse, load, noise, manual if loop.by_hand else None
        )
        signals = np.round([loop.level + loop.step * pulse, loop.level + y, _OUTPUT + u], 3)
        yield from ((tag, *row) for row in zip(times, *signals.tolist(), strict=True))


def tune_demo_plant(log: Path, watch: Watch = unwatched) -> Tuning:
    """Write the export to `log`, tune from it, and try the settings on the simulated loops."""
    write_table(log, ["tag", "time", "SP", "PV", "OP"], _rows())
    result = tune_file(log, _COLUMNS, Goal(), FileOptions(), watch=watch)
    misses, one, zero = [], np.ones(_N_ROWS), np.zeros(_N_ROWS)
    for loop in result.loops:
        if (after := loop.advice.after) is not None:
            y, _ = _PLANT[loop.name].plant.run(
                after.settings.rescaled(1 / _SECONDS), one, zero, zero
            )
            misses.append(abs(_SECONDS * np.abs(1 - y).sum() / after.error - 1))
    check = (
        "The loops are simulated. When the settings are tried on them, each error after a small "
        f"set-point step is within {np.ceil(100 * max(misses)):.0f}% of its prediction."
    )
    return replace(result, notes=(check, *result.notes))

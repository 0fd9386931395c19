"""Find a log that has more rows than its sensor has readings, or its controller has scans.

Taken at face value, repeated readings give a wrong process, and a controller that is thought to act
in every row gets settings that are too fast for it.
"""

from dataclasses import replace

import numpy as np

from headstart._utils.arrays import Bools, Floats
from headstart.control.pid.controller import recover
from headstart.control.pid.excitation import feedback_sign
from headstart.control.pid.logs import LoopLog, on_grid

_FEWEST_CHANGES = 20
_REGULAR = 0.4  # of the waits between changes, which must be one period. The rest may be longer
_EARLY = 0.05  # of the waits, which may be shorter


def at_scan_rate(log: LoopLog) -> LoopLog:
    """Return the log with a measurement only where the loop had, and could use, a new one."""
    if (fresh := _scans(log.measurement)) is not None:
        log = replace(log, measurement=np.where(fresh, log.measurement, np.nan))
    if (fresh := _scans(log.output)) is not None:
        slower = replace(log, measurement=np.where(fresh, log.measurement, np.nan))
        if np.sum(~np.isnan(slower.measurement)) > _FEWEST_CHANGES and slower.step > 1.2 * log.step:
            series = on_grid([slower], slower.step)
            if len(series) > _FEWEST_CHANGES and (recover(series) or feedback_sign(series)):
                return slower  # Otherwise the steps are those of a test.
    return log


def _scans(values: Floats) -> Bools | None:
    """Mark the rows of each update, if the values are updated regularly and not in every row."""
    present = np.flatnonzero(~np.isnan(values))
    sizes = np.abs(np.diff(values[present]))
    changes, sizes = present[1:][sizes > 0], sizes[sizes > 0]
    if len(changes) < _FEWEST_CHANGES:
        return None
    waits = np.diff(changes)
    usual = np.bincount(waits).argmax()
    is_usual, is_early = np.abs(waits - usual) <= usual / 2, waits < 0.6 * usual
    if usual < 2 or is_usual.mean() < _REGULAR or is_early.mean() > _EARLY:
        return None
    if (
        np.quantile(sizes, 0.9) < 1.5 * sizes.min()
    ):  # Changes of one size: rounding, or a dead band.
        return None
    period, rows = waits[is_usual].mean(), np.arange(len(values))
    last = np.maximum(np.searchsorted(changes, rows, "right") - 1, 0)
    since, until = rows - changes[last], np.append(changes[1:], np.inf)[last] - rows
    is_due = since == np.round(period * np.round(since / period))  # An update may change nothing.
    return np.asarray((since == 0) | (is_due & (until > period / 2)))

"""What moved a loop's output, and how often its controller acts.

Under feedback alone the output repeats the measurement, and a fit finds the inverse of the
controller as readily as the process. And if a log has more rows than its sensor has readings or its
controller has scans, a fit finds a wrong process, and the settings are too fast.
"""

from dataclasses import replace

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy.ndimage import uniform_filter1d

from headstart._utils.arrays import Bools, Floats
from headstart.control.pid.controller import automatic, recover, unexplained
from headstart.control.pid.logs import (
    LoopLog,
    Series,
    extent,
    filled,
    noise_level,
    on_grid,
    run_lengths,
    spread,
)

FREE = 0.4  # of the output's range: a law found from a historian's rounded rows may leave less

_CLEAR = 4.0  # standard deviations of the noise, by which a set point must move
_LAGS = 4  # enough for a PID law with a filter
_HELD = 5  # equal outputs in a row, which show that the loop was in manual
_LARGE = 0.15  # of the output's range
_LEAST_GAIN = 0.005  # of a controller, in the ranges of the two signals
_SMOOTH = 0.02  # of the output's range, in its second differences
_LONE = 10.0  # standard deviations of what feedback leaves unexplained


def shortfall(series: Series) -> str:
    """Return why the series cannot show the process, or "" if it may."""
    series = _feedback_only(series)
    y, u, r = (
        series.measurement,
        series.output,
        np.where(series.manual == 1, np.nan, series.setpoint),
    )
    if not extent(u):
        return "the output never moves (if it was 0 until the log began, give --open-loop)"
    if not extent(y):
        return "the measurement never moves"
    least = max(_CLEAR * noise_level(y), 0.1 * extent(y))
    is_tracking = np.mean(r == y) > 0.5  # In manual, many controllers copy y to the set point.
    if (extent(r) > least and not is_tracking) or _opens_off_target(series, least):
        return ""
    by_hand = np.abs(np.diff(u))[(series.manual[1:] == 1) & ~series.starts[1:]]
    if by_hand.sum() > _LARGE * extent(u) or _moves_freely(series) or _is_smooth_test(series):
        return ""
    if np.isnan(r).all():
        return "the output only follows the measurement (if the set point moved, give --setpoint)"
    return "the set point hardly moves, and the output only follows the measurement"


def from_cold(series: Series) -> Series:
    """Return a test in manual with one constant output as a step to it from 0, at its start."""
    if extent(series.output) or not series.output[0] or not (series.manual == 1).all():
        return series
    at = np.sort(np.append(np.arange(len(series)), series.starts.nonzero()[0].repeat(2)))
    is_added = np.append(np.diff(at) == 0, False)
    columns = {name: column[at] for name, column in vars(series).items() if name != "step"}
    columns["output"] = columns["output"] * ~is_added
    columns["starts"] = is_added & np.roll(is_added, -1)
    return Series(series.step, **columns)


def _feedback_only(series: Series) -> Series:
    return replace(
        series,
        output=series.output - series.feedforward * (series.manual != 1),
        feedforward=np.zeros(len(series)),
    )


def _opens_off_target(series: Series, least: float) -> bool:
    """Say whether a stretch begins with an error that the loop then closes, as after a step."""
    for error in np.split(np.abs(series.error), np.flatnonzero(series.starts)[1:]):
        if error[0] > least + 0.4 * extent(series.measurement):
            return bool(np.nanquantile(error, 0.1) < error[0] / 2)
    return False


def _is_smooth_test(series: Series) -> bool:
    """Say whether the output ignores the sensor's noise and fits no PI law, as a chirp does."""
    y, u = filled(series.measurement), series.output
    if noise_level(u) > _SMOOTH * extent(u) or feedback_sign(series):
        return False
    if np.mean(run_lengths(u) > 1) > 0.1 or series.starts.sum() > 1:
        return False
    smooth = uniform_filter1d(np.array([y, u]), span := len(y) // 100 + 1)
    terms = np.array([smooth[0], np.cumsum(smooth[0]), smooth[1]])
    changes = (terms[:, span:] - terms[:, :-span]).T[span:-span]
    return bool(_unexplained(changes[:, :2], changes[:, 2]).std() > 0.3 * changes[:, 2].std())


def is_calm(series: Series) -> bool:
    """Say whether the measurement keeps returning to one level while the output holds new ones.

    A process smooths what it receives, so of the two it is the measurement that should be slower.
    """
    width, signals = len(series) // 5 + 1, (filled(series.measurement), series.output)
    y, u = (
        uniform_filter1d(x, width).var() / (max(x.var() - noise_level(x) ** 2, 0.0) + 1e-300)
        for x in signals
    )
    return bool(y < 0.8 * u)


def feedback_sign(series: Series) -> float:
    """Return the sign of kp if the output clearly answers each new reading, and otherwise 0."""
    design, moves = _recent_past(_feedback_only(series))
    if len(moves) < 2 * design.shape[1] or (series.manual == 1).all():
        return 0.0
    news, left = (_unexplained(design[:, 1:], values) for values in (design[:, 0], moves))
    left = left.clip(*np.quantile(left, [0.01, 0.99]))  # Set-point steps would drown the rest.
    products = news * (left - left.mean())
    score = products.sum() / (np.sqrt(products @ products) + 1e-300)
    # The rounding errors of a smooth test are enough for a score, but not for a gain.
    gain = abs(products.sum()) / (news @ news + 1e-300) * extent(series.measurement)
    is_clear = abs(score) > _CLEAR and gain > _LEAST_GAIN * extent(series.output)
    return float(-np.sign(score)) if is_clear else 0.0


def _recent_past(series: Series) -> tuple[Floats, Floats]:
    """Return what a PID law could use at each sample, the newest change first, and its move."""
    changes = np.diff([series.measurement, series.output])
    changes[:, series.starts[1:]] = np.nan
    signals = np.vstack([changes, series.measurement[:-1], series.output[:-1]])
    windows = sliding_window_view(signals, _LAGS + 1, axis=1)
    design = np.column_stack([windows[0, :, ::-1], windows[1, :, :-1], windows[2:, :, -1].T])
    rows = ~np.isnan(design).any(axis=1) & ~np.isnan(windows[1, :, -1])
    return design[rows], windows[1, rows, -1]


def _moves_freely(series: Series) -> bool:
    """Look for a large move of the output that was made by hand, or that feedback leaves over."""
    u, whole = series.output, extent(series.output)
    sizes = np.abs(np.diff(u))[~series.starts[1:]]
    if not sizes.any():
        return False
    if automatic(series).mean() > 0.95 and (law := recover(series)) is not None:
        return extent(unexplained(series, law)) > FREE * whole
    if is_calm(series) and feedback_sign(series):
        return False  # Whatever moved the output met a load, or the measurement would follow.
    unit = sizes[sizes > 0].min()
    if sizes.max() < 2.5 * unit:  # Steps of one size: a test, or feedback that is logged rounded.
        return not feedback_sign(series) and not _is_rounded_feedback(series, unit)
    design, moves = _recent_past(series)
    if len(moves) < 2 * design.shape[1]:
        return False
    left = _unexplained(design, moves)
    is_lone = np.abs(left).max() > max(_LARGE * whole, _LONE * spread(left), 1.5 * unit)
    is_dithered = left.std() > max(0.4 * _LARGE * whole, 0.6 * moves.std(), unit / 2)
    is_by_hand = np.mean(run_lengths(u) >= _HELD) > 0.9 and sizes.max() > _LARGE * whole
    return bool(is_lone or is_dithered or (is_by_hand and not feedback_sign(series)))


def _is_rounded_feedback(series: Series, unit: float) -> bool:
    """Say whether one PI law gives the output to within its rounding, through many moves."""
    seen = ~np.isnan(series.measurement)
    y, u = series.measurement[seen], series.output[seen]
    left = _unexplained(np.column_stack([y, np.cumsum(y), np.arange(len(y))]), u)
    moved = np.flatnonzero(np.diff(u)) + 1
    return len(moved) > _LAGS and len(np.unique(u)) > 3 and np.abs(left).max() < 0.8 * unit


def _unexplained(design: Floats, target: Floats) -> Floats:
    design = design - design.mean(axis=0)
    design = np.column_stack([design / (design.std(axis=0) + 1e-300), np.ones(len(design))])
    return np.asarray(target - design @ np.linalg.lstsq(design, target, rcond=1e-10)[0])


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

"""Say whether anything but feedback moved a loop's output.

Under feedback alone the output repeats the measurement, and a fit finds the inverse of the
controller as readily as the process.
"""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from headstart._utils.arrays import Floats
from headstart.control.pid.logs import Series, extent, noise_level, run_lengths, spread

_CLEAR = 4.0  # standard deviations of the noise, by which a set point must move
_LAGS = 4  # enough for a PID law with a filter
_HELD = 5  # samples before and after a move, which show that it was made by hand
_LARGE = 0.15  # of the output's range
_LONE = 10.0  # standard deviations of what feedback leaves unexplained


def shortfall(series: Series) -> str:
    """Return why the series cannot show the process, or "" if it may."""
    y, u, r = series.measurement, series.output, series.setpoint
    if not extent(u):
        return "the output never moves"
    if not extent(y):
        return "the measurement never moves"
    least = max(_CLEAR * noise_level(y), 0.1 * extent(y))
    opening = np.abs(r - y)[series.starts]
    is_tracking = np.mean(r == y) > 0.5  # In manual, many controllers copy y to the set point.
    if (extent(r) > least and not is_tracking) or np.any(opening > least + 0.4 * extent(y)):
        return ""
    if _moves_freely(series):
        return ""
    if np.isnan(r).all():
        return "the output only follows the measurement (if the set point moved, give --setpoint)"
    return "the set point hardly moves, and the output only follows the measurement"


def _moves_freely(series: Series) -> bool:
    """Look for a large move of the output that was made by hand, or that feedback leaves over."""
    u, whole = series.output, extent(series.output)
    moves, held = np.abs(np.diff(u)) * ~series.starts[1:], run_lengths(u) >= _HELD
    # Rounding also makes steps, but one unit at a time through many levels.
    if len(np.unique(u)) <= 3 and np.any((moves > _LARGE * whole) & held[1:]):
        return True
    changes = np.diff([series.measurement, u])
    changes[:, series.starts[1:]] = np.nan
    windows = sliding_window_view(np.vstack([changes, series.measurement[1:]]), _LAGS + 1, axis=1)
    design = np.column_stack([windows[0], windows[1, :, :-1], windows[2, :, -1]])
    rows = ~np.isnan(design).any(axis=1) & ~np.isnan(windows[1, :, -1])
    if rows.sum() < 2 * design.shape[1]:
        return False
    left = _unexplained(design[rows], windows[1, rows, -1])
    is_lone = np.abs(left).max() > max(_LARGE * whole, _LONE * spread(left))
    is_dithered = left.std() > 0.4 * _LARGE * whole and left.std() > 0.6 * moves.std()
    return bool(is_lone or is_dithered)


def _unexplained(design: Floats, target: Floats) -> Floats:
    design = design - design.mean(axis=0)
    design = np.column_stack([design / (design.std(axis=0) + 1e-300), np.ones(len(design))])
    return np.asarray(target - design @ np.linalg.lstsq(design, target, rcond=1e-10)[0])

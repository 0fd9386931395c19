"""A loop's log beside its model, the marks of its faults, and its predicted response to a step."""

import math

import numpy as np
from matplotlib.axes import Axes
from scipy.ndimage import uniform_filter1d

from headstart._utils.arrays import Bools, Floats
from headstart.control.pid.logs import Series
from headstart.control.pid.results import TunedLoop
from headstart.report.axes import BLUE, GREY, ORANGE, legend_above, prepared

_MOST_POINTS = 400  # in a line: about one for each pixel
_PERIODS = 3
_CLOCKS = (("h", 3600.0), ("min", 60.0), ("s", 1.0))
_LOWEST, _HIGHEST = -0.6, 2.2  # of a step, so that an unstable response leaves the other legible


def _clock(longest: float, in_seconds: bool) -> tuple[str, float]:
    """Return the label of a time axis, and the length of its unit."""
    if not in_seconds:
        return "time", 1.0
    name, length = next((clock for clock in _CLOCKS if longest > 10 * clock[1]), _CLOCKS[-1])
    return f"time, {name}", length


def _sparse(time: Floats, values: Floats, starts: Bools) -> tuple[Floats, Floats]:
    """Return a line through few points, which is broken before each start."""
    at = np.union1d(np.arange(0, len(time), len(time) // _MOST_POINTS + 1), starts.nonzero()[0])
    return _broken(time[at], values[at], starts[at])


def _broken(x: Floats, y: Floats, starts: Bools) -> tuple[Floats, Floats]:
    breaks = np.flatnonzero(starts)
    return np.insert(x, breaks, np.nan), np.insert(y, breaks, np.nan)


def plot_fit(loop: TunedLoop, in_seconds: bool, *, ax: Axes) -> None:
    """Draw the stretches that were used end to end, with the output in a strip beneath."""
    assert loop.outcome.series is not None
    _plot_trend(loop.outcome.series, loop.outcome.modelled, in_seconds, ax, (3, 1))


def plot_cycle(loop: TunedLoop, in_seconds: bool, *, ax: Axes) -> None:
    """Draw the last few periods, so that their shape shows."""
    series = loop.outcome.series
    assert series is not None
    is_late = np.arange(len(series)) >= len(series) - _PERIODS * loop.outcome.period / series.step
    _plot_trend(series.rows(is_late), None, in_seconds, ax, (1, 1))


def plot_characteristic(loop: TunedLoop, *, ax: Axes) -> None:
    """Draw the measurement against the output, with a colour for each way that the output goes."""
    series = loop.outcome.series
    assert series is not None
    every = slice(None, None, len(series) // (2 * _MOST_POINTS) + 1)
    is_rising = (np.gradient(uniform_filter1d(series.output, 9)) > 0)[every]
    u, y = series.output[every], series.measurement[every]
    prepared(ax, "output", "measurement")
    for name, colour, kept in ("output rising", BLUE, is_rising), ("falling", ORANGE, ~is_rising):
        joined = kept | np.roll(kept, 1)
        ax.plot(
            *_broken(u, np.where(joined, y, np.nan), series.starts[every]),
            color=colour,
            lw=0.9,
            label=name,
        )
    legend_above(ax)


def _plot_trend(
    series: Series, modelled: Floats | None, in_seconds: bool, ax: Axes, heights: tuple[int, int]
) -> None:
    label, unit = _clock(len(series) * series.step, in_seconds)
    time = np.arange(len(series)) * series.step / unit
    cell = ax.get_subplotspec()
    assert cell is not None
    rows = cell.subgridspec(2, 1, height_ratios=heights)
    ax.set_subplotspec(rows[0])
    prepared(ax, "", "measurement")
    ax.plot(*_sparse(time, series.measurement, series.starts), color=GREY, lw=2.6, label="logged")
    if modelled is not None:
        ax.plot(*_sparse(time, modelled, series.starts), color=BLUE, lw=1.2, label="model")
    if not np.isnan(series.setpoint).all():
        line = _sparse(time, series.setpoint, series.starts)
        ax.plot(*line, color=ORANGE, lw=1.2, ls="--", label="set point", zorder=1)
    ax.margins(x=0)
    ax.tick_params(labelbottom=False)
    legend_above(ax)
    strip = prepared(ax.figure.add_subplot(rows[1], sharex=ax), label, "output")
    strip.plot(*_sparse(time, series.output, series.starts), color=GREY, lw=1.2)


def plot_response(loop: TunedLoop, in_seconds: bool, *, ax: Axes) -> None:
    before, after = loop.advice.before, loop.advice.after
    assert after is not None
    longest = 1.5 * after.settling_time
    if before is not None and math.isfinite(before.error):
        longest = min(max(longest, 1.1 * before.settling_time), 4 * longest)
    longest = min(longest, after.time[-1])
    label, unit = _clock(longest, in_seconds)
    prepared(ax, label, "share of the step").axhline(1, color=GREY, lw=0.8)
    lines = [("before", before, ORANGE, "--"), ("after", after, BLUE, "-")]
    for name, found, colour, dashes in lines[before is after :]:
        if found is not None:
            n = int(np.searchsorted(found.time, longest)) + 1
            every = slice(0, n, n // _MOST_POINTS + 1)
            response = np.nan_to_num(found.response[every]).clip(_LOWEST, _HIGHEST)
            name = "as it is" if before is after else name
            ax.plot(found.time[every] / unit, response, color=colour, ls=dashes, lw=2, label=name)
    ax.set_xlim(0, longest / unit)
    legend_above(ax)

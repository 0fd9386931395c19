"""Plots of a fleet's run. Each draws on `ax`, by default pyplot's current one, and returns it."""

from collections.abc import Iterable, Mapping

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator
from numpy.typing import ArrayLike

from headstart._utils.arrays import Floats
from headstart.errors import InputError
from headstart.report.axes import (
    BLUE,
    COLOURS,
    GREY,
    RED,
    legend_above,
    line_styles,
    literal,
    prepared,
    scale_y,
)

_MOST_NAMES = 10
_MOST_FEATURES = 3


def plot_costs(costs: Mapping[str, Iterable[ArrayLike]], *, ax: Axes | None = None) -> Axes:
    """Draw the median cost over tasks, by episode, for each method.

    `costs` maps a method's name to a sequence for each task, with one cost an episode. Tasks may
    differ in length, and NaN is left out. The first method stands out.
    """
    ax = prepared(ax, "the task's episode", "median cost")
    draw_medians(ax, {method: padded(tasks) for method, tasks in costs.items()}, first_x=1)
    return ax


def plot_margins(margins: Mapping[str, ArrayLike], *, ax: Axes | None = None) -> Axes:
    """Draw each policy's least margin to its limits. Under 0, a limit is broken.

    `margins` maps a task to its policies' `Polytope.margins(gains).min()`, in order.
    """
    named = len(margins) <= _MOST_NAMES
    ax = prepared(ax, "margin to the nearest limit", "" if named else "task, in order")
    table = padded(margins.values())
    known = np.isfinite(table)
    if not known.any():
        raise InputError("there is no margin to draw: no task has limits")
    last = known & (known[:, ::-1].cumsum(axis=1)[:, ::-1] == 1)
    for which, name, style in (
        (last, "last policy", {"color": BLUE, "s": 22, "zorder": 4}),
        (known & ~last, "earlier", {"color": GREY, "s": 10, "alpha": 0.6, "zorder": 3}),
    ):
        ax.scatter(table[which], 1 + which.nonzero()[0], label=name, lw=0, **style)  # type: ignore[arg-type]
    ax.axvline(0, color=RED, lw=1.2, label="the limit")
    if named:
        ax.set_yticks(1 + np.arange(len(margins)), list(map(literal, margins)))
    else:
        ax.yaxis.set_major_locator(MaxNLocator(integer=True))
    ax.set_ylim(len(margins) + 0.6, 0.4)
    legend_above(ax)
    return ax


def plot_trajectories(before: ArrayLike, after: ArrayLike, *, ax: Axes | None = None) -> Axes:
    """Draw the first three features of two episodes, each (n_steps, n_features).

    Dashed lines are `before`, and solid ones `after`.
    """
    episodes = np.asarray(before, float), np.asarray(after, float)
    if any(each.ndim != 2 for each in episodes) or episodes[0].shape[1] != episodes[1].shape[1]:
        raise InputError("before and after must be (n_steps, n_features), with the same features")
    ax = prepared(ax, "step", "value")
    for j, colour in enumerate(COLOURS[: min(episodes[0].shape[1], _MOST_FEATURES)]):
        ax.plot(episodes[0][:, j], color=colour, ls="--", lw=1.2, alpha=0.8)
        ax.plot(episodes[1][:, j], color=colour, lw=2.2, label=f"feature {j + 1}")
    ax.margins(x=0)
    legend_above(ax)
    return ax


def padded(rows: Iterable[ArrayLike]) -> Floats:
    """Return sequences as the rows of a matrix, with NaN after the end of the shorter ones."""
    arrays = [np.asarray(row, float) for row in rows]
    if any(array.ndim != 1 for array in arrays):
        raise InputError("each task needs a flat sequence of numbers")
    matrix = np.full((len(arrays), max(map(len, arrays), default=0)), np.nan)
    for row, array in zip(matrix, arrays, strict=True):
        row[: len(array)] = array
    return matrix


def draw_medians(ax: Axes, tables: Mapping[str, Floats], *, first_x: int) -> None:
    """Draw a line for each table, through the medians of its columns that have a value."""
    for method, style in line_styles(tables):
        columns = np.flatnonzero(~np.isnan(tables[method]).all(axis=0))
        medians = np.nanmedian(tables[method][:, columns], axis=0)
        marker = "o" if len(columns) <= 30 else ""
        ax.plot(first_x + columns, medians, marker=marker, ms=3, label=literal(method), **style)
    ax.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1, steps=[1, 2, 4, 5, 10]))
    scale_y(ax)
    legend_above(ax)

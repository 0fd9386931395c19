"""Plots of what `explain` and `importances` return. Each draws on `ax`, and returns it."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from headstart.errors import InputError
from headstart.report.axes import BLUE, GREY, ORANGE, prepared
from headstart.report.prediction.plots import draw_bars, name_rows
from headstart.report.words import figure

_MOST_BARS = 10


def plot_explanation(
    explanation: Mapping[str, Any], row: int = 0, *, ax: Axes | None = None
) -> Axes:
    """Draw the steps from one row's base to its prediction, the largest first."""
    columns = {name: np.asarray(values) for name, values in explanation.items()}
    if "base" not in columns or not -len(columns["base"]) <= row < len(columns["base"]):
        raise InputError(f"plot_explanation needs what explain returned, with a row {row}")
    shares = {name: float(values[row]) for name, values in columns.items()}
    base = shares.pop("base")
    steps = sorted(shares.items(), key=lambda step: -abs(step[1]))
    if len(steps) > _MOST_BARS:
        rest = steps[_MOST_BARS - 1 :]
        steps[_MOST_BARS - 1 :] = [(f"{len(rest):,} others", sum(size for _, size in rest))]
    sizes = np.array([size for _, size in steps])
    ends, places = base + np.append(0, sizes.cumsum()), np.arange(len(steps) + 2)

    ax = prepared(ax, "prediction", "")
    colours = [BLUE if size >= 0 else ORANGE for size in sizes]
    ax.barh(places[1:-1], sizes, 0.7, left=ends[:-1], color=colours)
    ax.vlines(ends, places[:-1], places[1:], color=GREY, lw=0.8, zorder=0)
    ax.plot(ends[[0, -1]], places[[0, -1]], "o", color=GREY)
    labels = [figure(base), *("+" * bool(x > 0) + figure(x) for x in sizes), figure(ends[-1])]
    rights = np.maximum(np.append(base, ends), np.append(ends, ends[-1]))
    for label, x, y in zip(labels, rights, places, strict=True):
        ax.annotate(label, (x, y), (6, 0), textcoords="offset points", va="center", size="small")
    name_rows(ax, ["base", *(name for name, _ in steps), "prediction"])
    ax.use_sticky_edges = False
    ax.margins(x=0.2)
    return ax


def plot_importances(importances: Mapping[str, Any], *, ax: Axes | None = None) -> Axes:
    """Draw the ten largest mean shares."""
    names, sizes = (np.asarray(importances[key])[:_MOST_BARS] for key in ("column", "importance"))
    ax = prepared(ax, "mean size of the share", "")
    draw_bars(ax, names.tolist(), sizes, list(map(figure, sizes)))
    return ax

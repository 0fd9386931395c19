"""Plots of an `Evaluation`. Each draws on `ax`, by default pyplot's current one, and returns it."""

from typing import TypeVar

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import EngFormatter, MaxNLocator, PercentFormatter

from headstart._results.evaluation import LEVEL, Evaluation
from headstart._utils.arrays import Floats
from headstart.errors import InputError
from headstart.report.axes import (
    BLUE,
    COLOURS,
    GREY,
    legend_above,
    line_styles,
    literal,
    prepared,
    scale_y,
)
from headstart.report.words import figure, method_name

Part = TypeVar("Part")

_MOST_FEATURES = 10
_LEAST_WEIGHT = 0.02  # on average, for an expert to have a colour of its own
_ROWS_SEEN = "rows that the task had seen"


def plot_errors(evaluation: Evaluation, *, ax: Axes | None = None) -> Axes:
    """Draw the error by rows seen, beside learning alone and pooling."""
    curve, ax = evaluation.curve, prepared(ax, _ROWS_SEEN, evaluation.metric)
    for method, style in line_styles(curve.errors):
        errors = curve.errors[method]
        ax.plot(curve.rows_seen, errors, marker="o", ms=3, label=method_name(method), **style)
    _rows_seen_axis(ax, curve.rows_seen)
    scale_y(ax)
    legend_above(ax)
    return ax


def plot_regret(evaluation: Evaluation, *, ax: Axes | None = None) -> Axes:
    """Draw the regret to the best expert under its bound, as the rows were learned."""
    trace = _needed(evaluation.trace, evaluation, "record of its regret over time")
    ax = prepared(ax, "rows learned", "loss beyond the best expert's")
    ax.plot(trace.n_rows, trace.regret, color=BLUE, lw=2.4, label="regret", zorder=3)
    ax.plot(trace.n_rows, trace.bound, color=GREY, ls="--", label="proven bound")
    ax.axhline(0, color=GREY, lw=0.6)
    ax.fill_between(trace.n_rows, trace.regret, trace.bound, color=GREY, alpha=0.1, lw=0)
    _rows_learned_axis(ax)
    legend_above(ax)
    return ax


def plot_weights(evaluation: Evaluation, *, ax: Axes | None = None) -> Axes:
    """Draw the experts' weights for a task with five rows, as the rows were learned."""
    trace = _needed(evaluation.trace, evaluation, "record of its weights")
    ax = prepared(ax, "rows learned", "weight")
    spans = np.diff(trace.n_rows, prepend=trace.n_rows[0] - 1)
    shares = {name: np.average(each, weights=spans) for name, each in trace.weights.items()}
    ranked = sorted(shares, key=lambda name: -shares[name] - trace.weights[name][-1])
    shown = {
        name: trace.weights[name]
        for name in ranked[: len(COLOURS) - 1]
        if max(shares[name], trace.weights[name][-1]) >= _LEAST_WEIGHT
    }
    colours = [*COLOURS[: len(shown)], "#d5d9de"]
    if len(shown) < len(ranked):
        shown["the others"] = 1 - np.sum(list(shown.values()), axis=0)
    ax.stackplot(trace.n_rows, *shown.values(), labels=list(shown), colors=colours, lw=0)
    ax.set_ylim(0, 1)
    ax.yaxis.set_major_formatter(PercentFormatter(1))
    _rows_learned_axis(ax)
    legend_above(ax)
    return ax


def plot_basis(evaluation: Evaluation, *, ax: Axes | None = None) -> Axes:
    """Draw the ten largest shared effects, and the directions in which tasks differ most."""
    basis = _needed(evaluation.basis, evaluation, "shared basis")
    effects = np.column_stack([basis.mean, *basis.directions])
    shades = effects.copy()
    shades[0, 0] = 0.0  # the mean level is no effect, and would wash out the others
    others = 1 + np.argsort(-np.linalg.norm(shades[1:], axis=1), kind="stable")
    rows = [0, *others[: _MOST_FEATURES - 1]]
    largest = np.abs(shades[rows]).max() or 1.0
    ax = prepared(ax, "", "")
    ax.grid(False)
    ax.pcolormesh(shades[rows] / largest, cmap="RdBu", vmin=-1.3, vmax=1.3, ec="white", lw=2)
    for (i, j), effect in np.ndenumerate(effects[rows]):
        depth = abs(shades[rows[i], j]) / largest
        text = figure(effect) if depth >= 0.005 or i == j == 0 else "·"
        colour = "white" if depth > 0.75 else "black"
        ax.text(j + 0.5, i + 0.5, text, ha="center", va="center", size="small", color=colour)
    headers = ["average\ntask", *(f"direction\n{k}" for k in range(1, effects.shape[1]))]
    ax.set_xticks(np.arange(len(headers)) + 0.5, headers, size="small")
    ax.set_yticks(np.arange(len(rows)) + 0.5, [literal(basis.features[row]) for row in rows])
    ax.set_ylim(len(rows), 0)
    ax.tick_params(length=0, labeltop=True, labelbottom=False)
    ax.spines[:].set_visible(False)
    return ax


def plot_coverage(evaluation: Evaluation, *, ax: Axes | None = None) -> Axes:
    """Draw how often 90% intervals held the target; for classes, how often a class was right."""
    if (calibration := evaluation.calibration) is not None:
        ax = prepared(ax, "probability given to the likeliest class", "how often it was right")
        ends = [min(calibration.stated.min(), 0.5), 1]
        ax.plot(ends, ends, color=GREY, ls="--", label="the aim")
        x, y, n_rows = calibration.stated, calibration.observed, calibration.n_rows
        ax.xaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    else:
        y = _needed(evaluation.curve.coverage, evaluation, "intervals")
        ax = prepared(ax, _ROWS_SEEN, "targets inside their interval")
        ax.axhline(LEVEL, color=GREY, ls="--", label="the aim")
        x, n_rows = evaluation.curve.rows_seen, evaluation.curve.n_rows
        _rows_seen_axis(ax, x)
    ax.plot(x, y, color=BLUE, lw=1.2)
    ax.scatter(x, y, 6 + 30 * n_rows / n_rows.max(), BLUE, label="observed", zorder=3)
    ax.set_ylim(min(0.5, y.min() - 0.03), 1.02)
    ax.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    legend_above(ax)
    return ax


def plot_unusual_tasks(evaluation: Evaluation, *, ax: Axes | None = None) -> Axes:
    """Draw the tasks whose predictions differ most from those for a typical task."""
    unusual = _needed(evaluation.unusual or None, evaluation, "distances between tasks")
    unit = "probability" if evaluation.metric == "log loss" else evaluation.target
    ax = prepared(ax, f"distance, in {unit}", "")
    distances = list(unusual.values())
    draw_bars(ax, list(unusual), np.array(distances), list(map(figure, distances)))
    return ax


def plot_variances(evaluation: Evaluation, *, ax: Axes | None = None) -> Axes:
    """Draw the variance between tasks, between each group's levels, and of the noise."""
    sources = _needed(evaluation.grouping, evaluation, "groups").variances
    variances = np.array([source["variance"] for source in sources])
    shares = [f"{share:.0%}" for share in variances / (variances.sum() or 1)]
    ax = prepared(ax, "variance", "")
    draw_bars(ax, [source["source"] for source in sources], variances, shares)
    return ax


def plot_group_effects(evaluation: Evaluation, group: str, *, ax: Axes | None = None) -> Axes:
    """Draw a group's five highest and five lowest levels, with two standard errors either side."""
    levels = _needed(evaluation.grouping, evaluation, "groups").effects.get(group)
    levels = _needed(levels, evaluation, f"group {group!r}")
    effects, errors = (np.array([each[key] for each in levels]) for key in ("effect", "std_error"))
    ax = prepared(ax, "effect", "")
    ax.axvline(0, color=GREY, lw=0.8)
    ax.errorbar(effects, range(len(levels)), xerr=2 * errors, fmt="o", color=BLUE, ms=4, lw=1.2)
    name_rows(ax, [each["level"] for each in levels])
    return ax


def draw_bars(ax: Axes, names: list[str], lengths: Floats, labels: list[str]) -> None:
    bars = ax.barh(range(len(names)), lengths, 0.7, color=BLUE)
    ax.bar_label(bars, labels, padding=3, size="small")
    name_rows(ax, names)
    ax.margins(x=0.15)


def name_rows(ax: Axes, names: list[str]) -> None:
    ax.grid(False)
    ax.set_yticks(range(len(names)), list(map(literal, names)))
    ax.set_ylim(len(names) - 0.4, -0.6)
    ax.xaxis.set_major_locator(MaxNLocator(4))


def _needed(part: Part | None, evaluation: Evaluation, what: str) -> Part:
    if part is None:
        raise InputError(f"this evaluation of {evaluation.method} has no {what}")
    return part


def _rows_seen_axis(ax: Axes, rows_seen: Floats) -> None:
    most = rows_seen.max(initial=0)
    if most <= 30:
        ax.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
        return
    ax.set_xscale("symlog", linthresh=2, linscale=0.6)
    ticks = [tick for tick in (0, 1, 5, 20, *10 ** np.arange(2, 12)) if tick <= most]
    ax.set_xticks(ticks, list(map(EngFormatter(sep=""), ticks)))
    ax.set_xticks([], minor=True)
    ax.set_xlim(-0.3, 1.2 * most)


def _rows_learned_axis(ax: Axes) -> None:
    ax.margins(x=0)
    ax.xaxis.set_major_locator(MaxNLocator(5, integer=True, min_n_ticks=1))
    ax.xaxis.set_major_formatter("{x:,.0f}")

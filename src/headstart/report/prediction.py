"""An `Evaluation` as a section of a report, and plots of `explain` and `importances`.

Each plot draws on `ax`, by default pyplot's current axis, and returns it.
"""

from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any, TypeVar

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import EngFormatter, MaxNLocator, PercentFormatter

from headstart._results.evaluation import (
    BASELINES,
    LEVEL,
    MILESTONES,
    WEIGHTS_AFTER,
    Evaluation,
    Grouping,
)
from headstart._utils.arrays import Floats
from headstart._utils.words import counted
from headstart.errors import InputError
from headstart.report.axes import (
    BLUE,
    COLOURS,
    GREY,
    ORANGE,
    legend_above,
    line_styles,
    literal,
    prepared,
    scale_y,
)
from headstart.report.page import Change, Picture, Section, Tile
from headstart.report.verdicts.prediction import answer, error_table, remarks
from headstart.report.words import (
    Table,
    figure,
    method_name,
    metric_words,
)

Part = TypeVar("Part")

_MOST_FEATURES = 10
_LEAST_WEIGHT = 0.02  # on average, for an expert to have a colour of its own
_ROWS_SEEN = "rows that the task had seen"

_MOST_BARS = 10

_KEY = (
    "Each row was predicted before it was learned. Learning alone fits each task to its own rows; "
    "pooling fits one model to all rows, whatever their task. A grey figure is under 2%, or could "
    "be chance."
)
_LINKS = {
    "count": "the logarithm of {}",
    "positive": "the logarithm of {}",
    "binomial": "the log-odds of {}",
}
_EXPERTS = {
    "no_transfer": "learns each task alone",
    "pooled": "fits one line to all tasks",
    "intercept": "gives each task its own level",
    "isotropic": "gives each task its own level and slopes",
    "diagonal": "learns how much each slope varies between tasks",
    "full": "learns how the tasks' slopes vary together",
    "low_rank": "finds a few directions in which tasks differ",
    "trees": "adjusts shared trees to each task",
    "trees_slopes": "adds each task's own slopes to shared trees",
    "trees_full": "adds slopes that vary together to shared trees",
    "curve": "gives each task its own curve along one column",
}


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


def prediction_section(found: Evaluation, source: str = "") -> Section:
    """`source` names the table."""
    size = f"{counted(found.n_rows, 'row')} of {counted(found.n_tasks, 'task')}"
    subject = f"{found.target}, on {size}{f' in {source}' if source else ''}"
    if found.n_earlier:
        subject += f", after {counted(found.n_earlier, 'earlier row')}"
    key = f"{_KEY} Error is {metric_words(found.metric)}."
    if found.n_earlier:
        key += (
            " Only tasks that were new to the model count here, and pooling has seen only this "
            "table."
        )
    compared = found.overall is not None
    caption = f"Error is {found.metric}. A change in brackets is under 2%, or could be chance."
    return Section(
        name="Prediction",
        subject=subject,
        answer=answer(found),
        tiles=[_tile(found, k) for k in MILESTONES if k in found.after] if compared else [],
        key=key if compared else "",
        pictures=list(_pictures(found)),
        table=Table(caption, *error_table(found)) if compared else None,
        notes=[*remarks(found), *_guarantee(found)],
    )


def _tile(found: Evaluation, n_seen: int) -> Tile:
    title, span = f"After {counted(n_seen, 'row')}", found.after[n_seen]
    changes = [
        Change.of(saved, span.clear[baseline], f"error than {method_name(baseline)}")
        for baseline, saved in span.saved.items()
    ]
    others = " and ".join(figure(span.errors[baseline]) for baseline in BASELINES)
    return Tile(
        title, changes, f"{found.metric} {figure(span.errors[found.method])}, against {others}"
    )


def _pictures(found: Evaluation) -> Iterator[Picture]:
    if found.overall is not None:
        yield Picture(
            "Error as a task gathers rows",
            "Lower is better. At the left a task is new, and has only the other tasks to go on.",
            partial(plot_errors, found),
        )
    if found.trace is not None and found.certificate is not None and found.certificate.n_rounds:
        yield Picture(
            "What it cost not to know the best model",
            f"headstart mixes {counted(len(found.trace.weights), 'model')}, called experts. Regret "
            "is its loss beyond that of the best one in hindsight. It cannot pass the bound.",
            partial(plot_regret, found),
        )
        last = {name: weights[-1] for name, weights in found.trace.weights.items()}
        leader = max(last, key=last.__getitem__)
        does = _EXPERTS.get(leader.removeprefix("log_"))
        role = f", which {does}" if does else ""
        yield Picture(
            "Which experts it trusts",
            f"Weights for a task that has {WEIGHTS_AFTER} rows. In the end {last[leader]:.0%} goes "
            f"to “{leader}”{role}.",
            partial(plot_weights, found),
        )
    if found.basis is not None:
        yield Picture(
            "What the tasks share",
            f"A linear expert's effects on {_scale(found)}, for one standard deviation of a number "
            "or for having a category. Each direction is a typical way in which tasks differ.",
            partial(plot_basis, found),
        )
    if found.grouping is not None:
        yield from _group_pictures(found, found.grouping)
    if found.coverage is not None:
        yield Picture(
            "Can the intervals be trusted?",
            f"{LEVEL:.0%} intervals held {found.coverage:.1%} of the targets."
            + " With whole numbers they hold more." * (found.family in ("count", "binomial")),
            partial(plot_coverage, found),
        )
    elif found.calibration is not None:
        yield Picture(
            "Can the probabilities be trusted?",
            "On the dashed line, a class given 80% is right 80% of the time. Larger dots stand "
            "for more rows.",
            partial(plot_coverage, found),
        )
    if len(found.unusual) > 1:
        yield Picture(
            "The tasks least like the others",
            "How far a task's predictions lie from those for a typical task with the same "
            "columns. Look here for mistakes in the data.",
            partial(plot_unusual_tasks, found),
        )


def _group_pictures(found: Evaluation, grouping: Grouping) -> Iterator[Picture]:
    nested = [
        f" Each {source['source']} lies within one {source['nested_in']}."
        for source in grouping.variances
        if source["nested_in"]
    ]
    yield Picture(
        "Where the variance lies",
        f"In {_scale(found)}, after the shared effects of the columns.{''.join(nested)}",
        partial(plot_variances, found),
    )
    for group, levels in grouping.effects.items():
        if levels:
            yield Picture(
                f"The highest and lowest levels of {group}",
                f"What each adds to {_scale(found)}, with two standard errors. A level with few "
                "rows is shrunk towards 0.",
                partial(plot_group_effects, found, group),
            )


def _scale(found: Evaluation) -> str:
    """Say what a model's effects add to."""
    if found.basis is not None and found.basis.label is not None:
        return f"the log-odds of class {found.basis.label}"
    return _LINKS.get(found.family or "", "{}").format(found.target)


def _guarantee(found: Evaluation) -> Iterator[str]:
    if (certificate := found.certificate) is None:
        return
    if certificate.bound is not None and certificate.assumptions:
        assumed = (text.rstrip(".") for text in certificate.assumptions)
        yield "What the bound assumes. " + " ".join(f"{x[:1].upper()}{x[1:]}." for x in assumed)
    yield from (f"On the regret: {note.rstrip('.')}." for note in certificate.notes)

"""The part of a report that shows an `Evaluation`."""

from collections.abc import Iterator
from functools import partial

from headstart._results.evaluation import (
    BASELINES,
    LEVEL,
    MILESTONES,
    WEIGHTS_AFTER,
    Evaluation,
    Grouping,
)
from headstart._utils.words import counted
from headstart.report.page import Change, Picture, Section, Table, Tile
from headstart.report.prediction import plots
from headstart.report.prediction.verdict import answer, error_table, remarks
from headstart.report.words import figure, method_name, metric_words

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
            partial(plots.plot_errors, found),
        )
    if found.trace is not None and found.certificate is not None and found.certificate.n_rounds:
        yield Picture(
            "What it cost not to know the best model",
            f"headstart mixes {counted(len(found.trace.weights), 'model')}, called experts. Regret "
            "is its loss beyond that of the best one in hindsight. It cannot pass the bound.",
            partial(plots.plot_regret, found),
        )
        last = {name: weights[-1] for name, weights in found.trace.weights.items()}
        leader = max(last, key=last.__getitem__)
        does = _EXPERTS.get(leader.removeprefix("log_"))
        role = f", which {does}" if does else ""
        yield Picture(
            "Which experts it trusts",
            f"Weights for a task that has {WEIGHTS_AFTER} rows. In the end {last[leader]:.0%} goes "
            f"to “{leader}”{role}.",
            partial(plots.plot_weights, found),
        )
    if found.basis is not None:
        yield Picture(
            "What the tasks share",
            f"A linear expert's effects on {_scale(found)}, for one standard deviation of a number "
            "or for having a category. Each direction is a typical way in which tasks differ.",
            partial(plots.plot_basis, found),
        )
    if found.grouping is not None:
        yield from _group_pictures(found, found.grouping)
    if found.coverage is not None:
        yield Picture(
            "Can the intervals be trusted?",
            f"{LEVEL:.0%} intervals held {found.coverage:.1%} of the targets."
            + " With whole numbers they hold more." * (found.family in ("count", "binomial")),
            partial(plots.plot_coverage, found),
        )
    elif found.calibration is not None:
        yield Picture(
            "Can the probabilities be trusted?",
            "On the dashed line, a class given 80% is right 80% of the time. Larger dots stand "
            "for more rows.",
            partial(plots.plot_coverage, found),
        )
    if len(found.unusual) > 1:
        yield Picture(
            "The tasks least like the others",
            "How far a task's predictions lie from those for a typical task with the same "
            "columns. Look here for mistakes in the data.",
            partial(plots.plot_unusual_tasks, found),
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
        partial(plots.plot_variances, found),
    )
    for group, levels in grouping.effects.items():
        if levels:
            yield Picture(
                f"The highest and lowest levels of {group}",
                f"What each adds to {_scale(found)}, with two standard errors. A level with few "
                "rows is shrunk towards 0.",
                partial(plots.plot_group_effects, found, group),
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

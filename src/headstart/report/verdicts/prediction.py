"""What an `Evaluation` says, in words and tables."""

from collections.abc import Iterator

from headstart._results.evaluation import (
    ALONE,
    BASELINES,
    FEW_TASKS,
    LAST_VALUE,
    LEAST_SAVING,
    POOLED,
    Comparison,
    Evaluation,
)
from headstart._utils.words import counted
from headstart.report.words import (
    Answer,
    beside_outside,
    bracketed,
    figure,
    less_or_more,
    method_name,
)

_NEAR_LAST_VALUE = 0.1  # where a task's rows are in no order, a good model saves at least 29%


def answer(found: Evaluation) -> Answer:
    """Say whether transfer helps, and by how much."""
    early, overall = found.early, found.overall
    if early is None or overall is None:
        return Answer("mixed", "There is nothing to compare yet.", _why_nothing(found))
    # On a task's first row learning alone has nothing to go on, and would flatter any method.
    task = "a task that is new to it" if found.n_earlier else "a task"
    scope = f"Once {task} has a row" if found.later else f"On the first row of {task}"
    figures = f"{scope}, {found.method} has {_against_both(found.later or overall)}."
    if not all(overall.clear.values()) and _against_both(early) != _against_both(overall):
        figures += f" Until a task has more than 20 rows, it has {_against_both(early)}."
    figures += _beside_others(found)
    subject = "Transfer" if found.method == "headstart" else f"Transfer by {found.method}"
    if found.beats(ALONE) and found.beats(POOLED):
        return Answer("good", f"{subject} helps on this table.", figures)
    if overall.n_tasks < FEW_TASKS:
        return Answer(
            "mixed",
            f"With {counted(overall.n_tasks, 'task')}, it is too early to say that transfer helps.",
            figures,
        )
    rival = POOLED if found.beats(ALONE) else ALONE
    where = "beyond pooling" if rival == POOLED else "on this table"
    preface = "Sharing beats learning alone. " if rival == POOLED else ""
    if overall.saved[rival] >= LEAST_SAVING:
        doubt = f"The gain over {method_name(rival)} could be chance."
        return Answer(
            "mixed", f"{subject} does not clearly help {where}.", f"{preface}{doubt} {figures}"
        )
    how = "better" if overall.clear[rival] else "about as well, or better"
    return Answer(
        "mixed" if rival == POOLED else "bad",
        f"{subject} does not help {where}.",
        f"{preface}{method_name(rival).capitalize()} does {how}. {figures}",
    )


def _comparisons(found: Evaluation) -> dict[str, Comparison]:
    """Return the rows of the table of errors, by their titles."""
    spans = {f"after {counted(k, 'row')}": span for k, span in found.after.items()}
    if found.early is not None and found.early != found.overall:
        spans["after 0 to 20 rows"] = found.early
    spans |= {"after 1 or more": found.later} if found.later else {}
    return spans | ({"all rows": found.overall} if found.overall else {})


def error_table(found: Evaluation) -> tuple[list[str], list[list[object]]]:
    """Return headers and rows. A difference that is not clear is in brackets."""
    names = [found.method, *map(method_name, BASELINES)]
    rows: list[list[object]] = [
        [
            title,
            span.n_tasks,
            *span.errors.values(),
            *(bracketed(span.saved[b], span.clear[b]) for b in BASELINES),
        ]
        for title, span in _comparisons(found).items()
    ]
    return ["", "tasks", *names, "against alone", "against pooling"], rows


def remarks(found: Evaluation) -> Iterator[str]:
    """Yield what the figures cover, and the certificate in a sentence."""
    yield from found.notes
    if found.n_scored < found.n_rows:
        yield f"Errors cover {found.n_scored:,} of the {counted(found.n_rows, 'row')}."
    if len(found.runs) > 1:
        errors = {method: [run[method] for run in found.runs] for method in found.runs[0]}
        ranges = ", ".join(
            f"{figure(min(each))} to {figure(max(each))} for {method_name(method)}"
            for method, each in errors.items()
        )
        yield (
            f"Errors are pooled over {len(found.runs)} shuffled orders of the tasks, in which the "
            f"overall {found.metric} ran from {ranges}. All else is from the first order."
        )
    if (certificate := found.certificate) is None:
        yield f"No regret bound covers {found.method}."
    elif certificate.n_rounds:
        bound = certificate.bound
        limit = "No bound covers this run" if bound is None else f"Its bound is {figure(bound)}"
        yield (
            f"Regret against {certificate.comparator}: {figure(certificate.regret)}. {limit}. "
            f"The loss is {certificate.loss_name}."
        )


def _beside_others(found: Evaluation) -> str:
    return beside_outside(found.outside) + _beside_last_value(found)


def _beside_last_value(found: Evaluation) -> str:
    """Warn where the rows are a series, and a forecast that needs no model does as well."""
    if (span := found.last_value) is None or span.n_tasks < FEW_TASKS:
        return ""
    if span.saved[LAST_VALUE] > _NEAR_LAST_VALUE:
        return ""
    own, last = map(figure, span.errors.values())
    return (
        f" Repeating each task's previous row has an RMSE of {last}, against {own}: these rows "
        "look like series, so name their time column with --time, or time= in Python."
    )


def _against_both(span: Comparison) -> str:
    alone, pooled = (less_or_more(span.saved[baseline]) for baseline in BASELINES)
    return f"{alone} error than learning alone and {pooled} than pooling"


def _why_nothing(found: Evaluation) -> str:
    if found.n_earlier:
        return "The comparison needs rows of tasks that are new to the model, and there are none."
    return "No row could be predicted: the table is too short, or its target never varies."

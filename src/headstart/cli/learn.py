"""`headstart learn`."""

from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from cyclopts import Parameter

from headstart._utils.words import counted
from headstart.cli.flags import (
    NO_TABLE_FLAGS,
    Switch,
    TableFlags,
    TablePath,
    expert_names,
    with_flags,
)
from headstart.cli.reports import check_report, save_report, table_name
from headstart.cli.terminal import progress, receipt, say, show_json, show_table, waiting_for, warn
from headstart.errors import InputError

if TYPE_CHECKING:
    from headstart.predict.monitoring.records import TableCheck
    from headstart.report.page import Section
    from headstart.tables.options import TableOptions
    from headstart.workflows.tabular.learning import LearnOutcome


def learn(
    table: TablePath,
    /,
    *,
    model: Path,
    reading: TableFlags = NO_TABLE_FLAGS,
    experts: str | None = None,
    seed: int = 0,
    jobs: int | None = None,
    shards: int | None = None,
    scheduler: str | None = None,
    workers: int | None = None,
    repeats: Literal["refuse", "skip", "learn", "replace"] = "refuse",
    strict: bool = True,
    add_column: Annotated[
        tuple[str, ...], Parameter(negative=(), show_default=False, json_list=False)
    ] = (),
    max_kept_rows: int | None = None,
    report: Path | None = None,
    json: Switch = False,
) -> None:
    """Learn a table into a model file, which is created or continued.

    A new model needs --task and --target. After that it remembers how to read your tables,
    and says how well it predicted each one before learning it.

    Parameters
    ----------
    table
        CSV, xlsx, Parquet, JSON, Stata, SPSS, SAS or MATLAB; - for standard input.
        A quoted pattern, such as 'parts/*.parquet', is learned as one batch, in order of name.
    model
        The model file.
    experts
        For a new model: all (the default), linear, or names between commas.
    seed
        For a new model: the seed of its random choices.
    jobs
        How many cores to use; -1 for all.
    shards
        For a new model: split its tasks among this many files. The model is then a folder.
    scheduler
        The address of a Dask scheduler, whose workers read the files and learn the shards.
    workers
        The same, on this many new processes of this machine.
    repeats
        Where rows may be those already learned: refuse the table, skip those, learn all as further
        rows or, with --time, replace the earlier ones.
    strict
        Refuse a table that is far off, as in another unit, and change nothing.
    add_column
        A column to learn from now on, which the model was started without. May be repeated.
    max_kept_rows
        The most raw rows that the model keeps, from now on. Default: 200,000.
    report
        An HTML file to write, which shows how the table was predicted, and what transfer bought.
    json
        Print the result as JSON.
    """
    from headstart.workflows.parallel import open_engine
    from headstart.workflows.sharded.learning import learn_shards
    from headstart.workflows.tabular.learning import LearnSettings, learn_file
    from headstart.workflows.tabular.partitions import is_pattern, learn_partitions

    check_report(report, table, model)
    in_shards = shards is not None or model.is_dir()
    as_batch = in_shards or is_pattern(table) or scheduler is not None or workers is not None
    if as_batch and report:
        raise InputError("a batch cannot take --report: use headstart evaluate")
    if report:
        from headstart.workflows.evaluation.replay import check_replayable

        check_replayable(table)
    settings = LearnSettings(
        experts=expert_names(experts) if experts else None,
        seed=seed,
        n_jobs=jobs,
        repeats=repeats,
        strict=strict,
        add=add_column,
        max_kept_rows=max_kept_rows,
    )
    on_wait = waiting_for(model)
    if as_batch:
        with open_engine(scheduler, workers) as engine:
            learning = partial(learn_shards, n_shards=shards) if in_shards else learn_partitions
            learned = learning(
                table, model, reading, engine, settings, watch=progress, on_wait=on_wait
            )
    else:
        learned = learn_file(table, model, reading, settings, watch=progress, on_wait=on_wait)
    with receipt():
        if json:
            show_json(_as_json(learned, model))
        else:
            _show(learned, model)
    if report and (sections := _sections(table, reading, learned)):
        save_report(report, *sections)
    elif report:
        warn(f"Note: there is nothing to report, so {report} was not written.")
    if learned.refusal:
        raise learned.refusal


def _sections(table: Path, reading: "TableOptions", learned: "LearnOutcome") -> list["Section"]:
    from headstart.report.monitoring.section import monitoring_section
    from headstart.report.writing import section_of
    from headstart.workflows.evaluation.replay import replay

    found, check, name = replay(table, reading, learned, progress), learned.check, table_name(table)
    found = found and replace(found, notes=(*map(with_flags, found.notes),))
    sections = [] if found is None else [section_of(found, name)]
    if check is None or check.error is None:
        return sections
    tables = learned.model.history_ + [asdict(check.score(name))] * bool(learned.refusal)
    first = monitoring_section(check, tables, name)
    if sections and not sections[0].tiles:  # no task is new, so there is no transfer to judge
        pictures, notes = (
            [*first.pictures, *sections[0].pictures],
            [*first.notes, *sections[0].notes],
        )
        return [replace(first, pictures=pictures, notes=notes)]
    return [first, *sections]


def _as_json(learned: "LearnOutcome", path: Path) -> dict[str, object]:
    return {
        "model": str(path),
        "kind": type(learned.model).__name__,
        "family": getattr(learned.model, "family_", None),
        "created": learned.before is None,
        "n_learned": learned.n_learned,
        "n_corrected": learned.n_corrected,
        "n_dropped": learned.n_dropped,
        "n_skipped": learned.n_skipped,
        "n_left_out": learned.n_left_out,
        "n_tasks": learned.size[0],
        "n_rows": learned.size[1],
        "columns": [asdict(reading) for reading in learned.columns],
        "notes": list(map(with_flags, learned.notes)),
        "check": learned.check and asdict(learned.check),
        "refused": bool(learned.refusal),
    }


def _show(learned: "LearnOutcome", path: Path) -> None:
    from headstart.predict import LifelongRegressor
    from headstart.workflows.tabular.models import family_sentence, time_sentence

    show_table(
        "How the columns were read",
        ["column", "read as", "missing", ""],
        [(c.column, c.kind, c.n_missing or "", c.detail) for c in learned.columns],
        left=(0, 1, 3),
    )
    if learned.check and learned.check.error is not None:
        _show_check(learned.check)
    say()
    for note in learned.notes:
        warn(f"Note: {(text := with_flags(note))}{'' if text.endswith('?') else '.'}")
    if learned.n_dropped:
        say(f"Dropped {counted(learned.n_dropped, 'row')} with no target.")
    if learned.n_skipped:
        say(f"Skipped {counted(learned.n_skipped, 'row')} that the model had already learned.")
    if learned.refusal:
        return
    model = learned.model
    if learned.n_corrected:
        say(f"Corrected {counted(learned.n_corrected, 'earlier row')}.")
    if isinstance(model, LifelongRegressor):
        say(with_flags(family_sentence(model)))
    if model.time is not None:
        say(time_sentence(model))
    say(
        f"Learned {counted(learned.n_learned, 'row')}. {path} now holds "
        f"{counted(learned.size[0], 'task')} and {counted(learned.size[1], 'row')}."
    )


def _show_check(check: "TableCheck") -> None:
    from headstart.report.monitoring.verdict import answer, figures, findings

    show_table(
        answer(check).headline, ["predicted before learning", "this table", "usual"], figures(check)
    )
    for finding in findings(check):
        say(finding)

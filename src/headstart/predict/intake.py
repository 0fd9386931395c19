"""A table's way into a model, which is the same from Python and from files.

Its rows are compared with those that were learned, so that none counts twice. The rest are checked
against what the model expected, and learned. A refusal leaves the model as it was.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, NamedTuple, get_args

import numpy as np

from headstart._utils.arrays import Bools, Floats, Ints
from headstart._utils.callers import warn
from headstart._utils.hashing import row_hashes
from headstart._utils.settings import choice
from headstart._utils.words import counted
from headstart.errors import (
    FarOffError,
    HeadstartWarning,
    InputError,
    RepeatError,
    RepeatWarning,
    Setting,
    ShiftWarning,
)
from headstart.predict.families.gaussian import Robust
from headstart.predict.forecasting.model import Forecaster
from headstart.predict.forecasting.panel import Arrivals, stamps_of
from headstart.predict.forecasting.revision import Revision, ledger_revision, revision
from headstart.predict.ledger import Digest, Entries, Ledger
from headstart.predict.model import Marginals, rows_behind
from headstart.predict.monitoring.checks import Checker, may_be_wrong
from headstart.predict.monitoring.records import TableCheck
from headstart.predict.monitoring.shifts import FEWEST_ROWS
from headstart.predict.overlap import find_overlap, may_overlap
from headstart.predict.pipeline import Batch, Pipeline
from headstart.predict.preprocessing.rows import Rows
from headstart.tables.frames import Frame
from headstart.tables.names import listed

Repeats = Literal["refuse", "skip", "learn", "replace"]

MOST_CHECKED = 100_000  # rows of a file, or of a table that is checked on request
_MOST_CHECKED_UNASKED = 2048
_TABLE_ROWS = 32  # a shorter call is part of a stream, and is checked only if something is amiss
_REACH = 1024  # learned rows that are searched for each row of a call, so its cost is bounded


class Policy(NamedTuple):
    """The estimators' settings of these names."""

    strict: bool = True
    repeats: Repeats = "refuse"
    n_threads: int = 1


@dataclass
class Intake:
    """Takes one table, whole or in parts. `pipeline` is the model after the parts so far.

    Attributes
    ----------
    place : callable
        Gives the words for a row's number.
    notes
        What the user should be told.
    n_repeated, n_corrected, n_left_out
        Rows that had been learned; that replaced an earlier one; and that were not wanted.
    """

    before: Pipeline
    policy: Policy
    n_rows: int
    most_checked: int = MOST_CHECKED
    place: Callable[[int], str] = "row {}".format
    notes: list[HeadstartWarning] = field(default_factory=list)
    n_learned: int = 0
    n_repeated: int = 0
    n_corrected: int = 0
    n_left_out: int = 0

    def __post_init__(self) -> None:
        choice(self.policy.repeats, "repeats", get_args(Repeats))
        if self.policy.repeats == "replace" and self.before.schema.time is None:
            raise InputError(Setting("repeats", "replace"), " needs a ", Setting("time"))
        self.pipeline = self.before
        self._ledger = self.before.ledger or Ledger.start(self.before.model.encoder)
        self._first, self._spans = self._ledger.size, list[tuple[int, int]]()
        self._unentered: Entries | None = None
        self._checker = _checker(self.before, self.n_rows, self.most_checked, self.policy.n_threads)
        self._checker.place = self.place
        self._forgotten: set[str] = set()
        self._tasks: set[int] = set()  # the lowest and the highest of each part
        self._n_dropped = 0

    @property
    def ledger(self) -> Ledger:
        """The ledger with the tables that have been screened, whether or not they are learned."""
        if self._unentered is not None:  # Only on demand: a second way to extend it is a copy.
            self._ledger = self._ledger.extended(self._unentered).with_table(*self._spans[-1])
            self._unentered = None
        return self._ledger

    def screen(self, table: Digest, name: str | None = None, n_known: int = 0) -> Bools:
        """Return which rows of a table are to be learned, and enter them in `ledger`.

        `name` is a file's. Its first `n_known` rows are known to have been learned.
        """
        is_repeat, start = np.zeros(len(table.target), bool), None
        is_kept = ~is_repeat
        if self.policy.repeats != "learn" and (self.ledger.size or n_known):
            is_repeat, n_changed, start = find_overlap(
                self.ledger,
                table,
                reach=_REACH * len(is_repeat) if name is None else 0,
                is_file=name is not None,
                is_namesake=sum(score.name == name for score in self.before.history) == 1,
            )
            is_repeat[:n_known] |= table.newcomer[:n_known] == None  # noqa: E711
            suspects = _among_repeats(table, is_repeat)
            self._refuse_overlap(table, is_repeat, n_changed, name, bool(suspects))
            is_kept = ~is_repeat & ~self._left_out(table.newcomer, suspects)
        self.n_repeated += int(is_repeat.sum())
        if len(entries := table.entries[is_kept & table.is_counted]):
            size = self.ledger.size
            self._spans.append((size if start is None else start, size + len(entries)))
            self._unentered = entries
        return is_kept

    def add(
        self, batch: Batch, numbers: Ints | None = None, *, predicts: bool = False
    ) -> Marginals | None:
        """Learn a part that `pipeline` has read, whose rows have these numbers in their file."""
        batch, revised = self.revised(batch, numbers)
        self.show(batch, numbers)
        return self.learn(batch, revised, predicts=predicts)

    def revised(self, batch: Batch, numbers: Ints | None = None) -> tuple[Batch, Revision | None]:
        """With a time, match the rows with those that the model holds, and keep the others."""
        model, rows, repeats = batch.pipeline.model, batch.rows, self.policy.repeats
        if not isinstance(model, Forecaster) or not model.n_rows:
            return batch, None
        is_label = np.array([bool(source.is_text) for source in model.encoder.sources])
        if (panel := model.tasks.panel).steps is None:
            found = revision(panel, rows, is_label, repeats)
        else:  # lines whose times are later than any that was learned are further ones
            span = self.pipeline.forecaster[1].span
            is_later = span is not None and stamps_of(rows)[:, 0].min() > span[1]
            found = ledger_revision(panel, rows, "learn" if is_later else repeats)
        numbers = np.arange(rows.size) if numbers is None else numbers
        if (n_unclear := int(found.is_unclear.sum())) > 0:
            raise RepeatError(
                f"{counted(n_unclear, 'row')}, such as {self.place(numbers[found.is_unclear][0])}, "
                "had the task and time of an earlier row, and other values. If they correct it, "
                "give ",
                Setting("repeats", "replace"),
                "; if they are further rows, such as another channel's, give ",
                Setting("repeats", "learn"),
                readings=["corrections", "further rows"],
                value=n_unclear,
            )
        self._too_early(int(found.is_too_early.sum()))
        is_kept = ~(found.is_repeat | found.is_dropped | found.is_too_early)
        if self.before.tasks.n_dropped and (found.is_repeat.any() or self._forgotten):
            times, newcomer = stamps_of(rows)[:, 0], batch.newcomers(self.before.tasks.size)
            is_early = times <= times[found.is_repeat].max(initial=-np.inf)
            if (is_out := self._left_out(newcomer, set(newcomer[is_early]) - {None})).any():
                batch, is_kept = self.pipeline.reread(batch, is_out), is_kept & ~is_out
        self._n_dropped += int(found.is_dropped.sum())
        self.n_repeated += int(found.is_repeat.sum())
        self.n_corrected += int(np.sum(found.replaced >= 0))
        return batch.only(is_kept), found

    def show(self, batch: Batch, numbers: Ints | None = None) -> None:
        """Give the checker the rows that are to be learned, as the model before reads them."""
        model = batch.pipeline.model
        if isinstance(model, Forecaster) and model.settings.absent == "zero":
            return self._show_steps(model, batch, numbers)
        reader = self.before if rows_behind(self.before.model) else batch.pipeline
        rows = reader.rows(batch.frame) if reader is self.before else batch.rows
        weight = np.zeros(rows.size)
        weight[batch.counted] = batch.rows.weight[batch.counted]
        rows = rows._replace(target=batch.rows.target, weight=weight)
        if isinstance(model, Forecaster) and batch.rows.unmet is not None:
            rows = rows._replace(target=model.as_checked(batch.rows).target)
        return _show(self._checker, reader, batch.frame, rows, numbers)

    def _show_steps(self, model: Forecaster, batch: Batch, numbers: Ints | None) -> None:
        """Show a ledger's totals and zeros, each numbered as a line of its step or as the first."""
        lines = batch.rows.take(batch.counted)
        if not (self.before.model.n_rows and lines.size and (steps := model.tasks.panel.steps)):
            return
        numbers = (np.arange(batch.rows.size) if numbers is None else numbers)[batch.counted]
        rows, places = model.as_checked(lines), numbers[:1]
        own, given = (
            row_hashes(np.column_stack([x.task, stamps_of(x)]))
            for x in (rows, steps.floored(lines))
        )
        _, at, line = np.intersect1d(own, given, return_indices=True)
        places = places.repeat(rows.size)
        places[at] = numbers[line]
        self._checker.add(
            rows, np.array(batch.pipeline.tasks.labels, object)[rows.task], {}, places
        )

    def learn(self, batch: Batch, revised: Revision | None, *, predicts: bool) -> Marginals | None:
        self.pipeline, expected = batch.learned(self.policy.n_threads, predicts, revised)
        if len(tasks := batch.rows.task[batch.counted]):
            self.n_learned += len(tasks)
            self._tasks |= {int(tasks.min()), int(tasks.max())}
        return expected

    def check(self) -> TableCheck:
        """Return what the rows show, once all have been given. `refusal` says what follows."""
        if self._n_dropped and not self.n_repeated:  # Only an export that has grown explains them.
            self._too_early(self._n_dropped)
        else:
            self.n_repeated += self._n_dropped
        self._n_dropped = 0
        return self._checker.finish()

    def refusal(self, check: TableCheck, name: str = "the table") -> FarOffError | None:
        """Return the error for a table that is far off, unless it is to be learned all the same."""
        history = self.before.history
        mends = history and history[-1].is_far_off and 2 * self.n_corrected > check.n_rows
        if not check.is_far_off or mends:
            return None
        cause = f"{name} is far off: {'; '.join(check.problems)}"
        column = next(iter(check.faults[0].columns), None)
        if not self.policy.strict:
            self.notes.append(ShiftWarning(cause, column=column))
            return None
        cause += " " if cause.endswith("?") else ". "
        advice = "Nothing was learned: if it is right, give ", Setting("strict", False)
        return FarOffError(cause, *advice, check=check, column=column)

    def finish(self, check: TableCheck | None, name: str | None = None) -> Pipeline:
        """Return the model with the table in its records. Given a `name`, also in its history."""
        pipeline = self.pipeline
        if check is not None:
            self.notes += self._checker.notes * (not check.is_far_off)
            if name is not None and (self.n_learned or self.n_corrected):
                task = min(self._tasks) if len(self._tasks) == 1 else None
                pipeline = pipeline.recorded(
                    replace(check, n_rows=self.n_learned).score(name, task)
                )
        if self._forgotten:
            text = f"left out {listed(sorted(self._forgotten))}, as tasks that were forgotten"
            self.notes.append(RepeatWarning(f"{text}: to learn one, give it in a table of its own"))
        if isinstance(model := pipeline.model, Forecaster):
            if self.n_repeated or self.n_left_out:
                unlearned = Arrivals(repeated=self.n_repeated, refused=self.n_left_out)
                pipeline = replace(pipeline, model=model.counting(unlearned))
        elif (ledger := pipeline.ledger) and ledger.size > self._first:
            for span in self._spans or [(self._first, ledger.size)]:
                ledger = ledger.with_table(*span)
            pipeline = replace(pipeline, ledger=ledger)
        return pipeline

    def _refuse_overlap(
        self, table: Digest, is_repeat: Bools, n_changed: int, name: str | None, has_suspects: bool
    ) -> None:
        subject, n_repeats = name or "the table", int(is_repeat.sum())
        mend = "undo it or forget its tasks, and learn this one"
        further = "if they are further rows, give ", Setting("repeats", "learn")
        if n_changed:
            raise RepeatError(
                f"{counted(n_changed, 'row')} of {subject} had the task and the features of an "
                f"earlier row, and another target. If they correct a table, {mend}; ",
                *further,
                readings=["corrections", "further rows"],
                value=n_changed,
            )
        if n_out := int(np.sum(is_repeat & ~table.is_counted)):
            raise RepeatError(
                f"{counted(n_out, 'row')} that the model had learned came with weight 0, and "
                "only a model with a ",
                Setting("time"),
                " can take rows out: forget their tasks, and learn the other rows again",
                value=n_out,
            )
        # A call that only repeats has nothing to lose. A command that learns nothing has failed.
        is_whole = n_repeats == table.is_counted.sum()
        if self.policy.repeats == "skip" or not n_repeats or (is_whole and name is None):
            return
        if has_suspects:  # which is the refusal that matters more
            return
        known = f"{n_repeats:,} of the {len(is_repeat):,} rows of {subject}"
        raise RepeatError(
            f"the model has already learned {known}. To leave them out, give ",
            Setting("repeats", "skip"),
            f"; to correct an earlier table, {mend}; to count them again, give ",
            Setting("repeats", "learn"),
            readings=["the same rows", "further rows"],
            value=n_repeats,
        )

    def _left_out(self, newcomer: Any, suspects: set[str]) -> Bools:
        """Return the rows of tasks that an export seems to have kept since they were forgotten."""
        if suspects and self.policy.repeats != "skip":
            raise RepeatError(
                f"the table repeats earlier rows, and has {listed(sorted(suspects))} among them, "
                "which the model lacks. If they were forgotten, take them out of it or give ",
                Setting("repeats", "skip"),
                "; if they are new, learn their rows first, in a table of their own",
                readings=["forgotten tasks", "new tasks"],
                value=sorted(suspects),
            )
        self._forgotten |= suspects
        is_out = np.zeros(len(newcomer), bool)
        if self._forgotten:
            is_out[:] = [label in self._forgotten for label in newcomer]
        self.n_left_out += int(is_out.sum())
        return is_out

    def _too_early(self, n_rows: int) -> None:
        if not n_rows:
            return
        window = self.before.forecaster[0].window if self.before.model.n_rows else 0
        text = f"{counted(n_rows, 'row')} came before their tasks' last {window:,} rows, which are "
        text += "all that the model keeps, and cannot be learned"
        if self.policy.repeats != "skip":
            advice = ": to learn the others alone, give ", Setting("repeats", "skip")
            raise InputError(text, *advice, value=n_rows)
        self.n_left_out += n_rows
        self.notes.append(RepeatWarning(text, value=n_rows))


def learn_table(
    before: Pipeline,
    frame: Frame,
    targets: Floats,
    sample_weight: Any,
    policy: Policy,
    predicts: bool,
) -> tuple[Pipeline, Marginals | None]:
    """Learn a table in one call, and warn of what the user should know.

    A frame that `is_checked` is trusted: it is neither checked again nor searched for twins.
    """
    batch, early = before.read(frame, targets, sample_weight, strict=policy.strict), None
    n_rows, ledger, is_timed = len(targets), before.ledger, before.schema.time is not None
    is_searched = False
    if ledger and ledger.size and batch.entries is not None and not frame.is_checked:
        is_served = predicts and n_rows < FEWEST_ROWS  # a stream's row needs its prediction
        is_searched = not is_served and may_overlap(ledger, batch.entries, _REACH * n_rows)
    if not is_timed and not is_searched and (frame.is_checked or n_rows < _TABLE_ROWS):
        # Each row is forecast as it is learned, so a stream's rows cost little to screen.
        after, expected = early = batch.learned(policy.n_threads, predicts or not frame.is_checked)
        if frame.is_checked or not (expected and may_be_wrong(before.model, batch.rows, expected)):
            if (
                n_rows >= FEWEST_ROWS
                and ledger
                and after.ledger
                and after.ledger.size > ledger.size
            ):
                after = replace(after, ledger=after.ledger.with_table(ledger.size))
            return after, expected

    intake = Intake(before, policy, n_rows, _MOST_CHECKED_UNASKED)
    if is_searched:
        is_kept = intake.screen(batch.digest(before.tasks.size))
        batch = (before.reread(batch, ~is_kept) if intake.n_left_out else batch).only(is_kept)
    batch, revised = intake.revised(batch)
    if not frame.is_checked:
        intake.show(batch)
    check = intake.check()
    if refusal := intake.refusal(check):
        raise refusal
    if early is None:
        expected = intake.learn(batch, revised, predicts=predicts)
    else:
        intake.pipeline, expected = early
    after = intake.finish(check, "" if n_rows >= _TABLE_ROWS and not frame.is_checked else None)
    for note in [*intake.notes, *_repeat_notes(intake)]:
        warn(note)
    return after, expected


def check_table(pipeline: Pipeline, frame: Frame, targets: Floats, n_threads: int) -> TableCheck:
    """Compare a table with the model, which does not learn it."""
    checker = _checker(pipeline, len(frame), MOST_CHECKED, n_threads)
    _show(checker, pipeline, frame, pipeline.rows(frame)._replace(target=targets), None)
    return checker.finish()


def _repeat_notes(intake: Intake) -> Sequence[RepeatWarning]:
    endings = {
        "had been learned already, and counted once": intake.n_repeated
        * (intake.policy.repeats != "skip"),
        "had the task and time of an earlier row, and took its place": intake.n_corrected,
    }
    return [RepeatWarning(f"{counted(n, 'row')} {end}", value=n) for end, n in endings.items() if n]


def _among_repeats(table: Digest, is_repeat: Bools) -> set[str]:
    """Return the newcomers that have rows where the table only repeats, or more than are new."""
    is_new = table.newcomer != None  # noqa: E711
    if is_new.any():  # A task that is new in an earlier file of a batch is no stranger.
        is_new &= ~np.isin(table.entries[:, 0], table.entries[is_repeat, 0])
    if not (is_repeat.any() and is_new.any()):
        return set()
    is_fresh = ~is_repeat & ~is_new
    end = min(np.argmax(is_fresh), np.flatnonzero(is_repeat)[-1]) if is_fresh.any() else len(is_new)
    most = np.unique(table.entries[is_fresh, 0], return_counts=True)[1].max(initial=0)
    labels, sizes = np.unique(table.newcomer[is_new], return_counts=True)
    return {*table.newcomer[:end][is_new[:end]], *labels[sizes > most]}


def _checker(pipeline: Pipeline, n_rows: int, most: int, n_threads: int) -> Checker:
    return Checker(
        pipeline.model if rows_behind(pipeline.model) else None,
        pipeline.history,
        pipeline.classes.values if pipeline.classes else [],
        expects_typos=isinstance(pipeline.model.family, Robust),
        stride=1 + (max(n_rows, 1) - 1) // most,
        n_threads=n_threads,
    )


def _show(
    checker: Checker, reader: Pipeline, frame: Frame, rows: Rows, numbers: Ints | None
) -> None:
    roles, names = reader.roles(frame), reader.schema.feature_names
    texts = {source.name for source in reader.model.encoder.sources if source.is_text}
    labels = {name: roles.features[j] for j, name in enumerate(names) if name in texts}
    checker.add(rows, roles.task, labels, np.arange(rows.size) if numbers is None else numbers)

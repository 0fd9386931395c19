"""What checking a table finds. A `TableScore` is stored, so its fields are part of the format."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from unicodedata import normalize

from headstart.storage.pickles import public

_NO_ACCENTS = dict.fromkeys(range(0x300, 0x370))
_SHORTEST_ID = 3  # within a file's name: the 7 of week-7.csv is no task


@dataclass(frozen=True)
class TableScore:
    """How well a table was predicted before it was learned. It names no task and no value.

    Attributes
    ----------
    name : str
        The file's, or empty.
    error : float or None
        The RMSE, or the log loss for classes. It is None for a model's first table.
    bias : float or None
        The mean of target minus prediction. For classes, the share that the last one had minus its
        mean probability.
    coverage : float or None
        The share of targets within their 90% intervals.
    surprise : float or None
        The typical error over what the model expected, so about 1 where all is well.
    task : int or None
        The model's number for the table's task, if it had only one. Forgetting that drops it.
    """

    name: str
    n_rows: int
    error: float | None = None
    bias: float | None = None
    coverage: float | None = None
    surprise: float | None = None
    is_far_off: bool = False
    task: int | None = None


def without_names(
    history: tuple[TableScore, ...], tasks: Collection[str], others: Sequence[str]
) -> tuple[TableScore, ...]:
    """Return the history in which no file's name tells of these tasks, however it spells them.

    Any word of an id will do, since "Zelda Fitz" may well have had zelda_visits.csv, unless
    the `others`, some of the tasks that stay, all have it too.
    """
    words = {word for task in tasks for word in _words(task) if len(word) >= _SHORTEST_ID}
    words -= {word for word in words if others[1:] and all(word in _words(x) for x in others)}
    wholes = {"".join(_words(task)) for task in tasks}

    def tells(name: str) -> bool:
        own = _words(name.rpartition(".")[0] or name)
        joined = "".join(own)
        within = (x for x in (*words, *wholes) if len(x) >= _SHORTEST_ID and not x.isdecimal())
        return bool(name) and (
            joined in wholes or bool(words & {*own}) or any(x in joined for x in within)
        )

    return tuple(replace(x, name="a file") if tells(x.name) else x for x in history)


def _words(text: str) -> list[str]:
    return re.findall(r"[^\W\d_]+|\d+", normalize("NFKD", text.casefold()).translate(_NO_ACCENTS))


@dataclass(frozen=True)
class ColumnShift:
    """A column whose values are unlike those that were learned.

    Attributes
    ----------
    kind : "moved", "far", "rescaled", "empty" or "unseen"
    n_rows : int
        The rows that show it.
    """

    column: str
    kind: str
    n_rows: int
    note: str


@dataclass(frozen=True)
class Fault:
    """A mistake that would explain a table.

    Attributes
    ----------
    kind : "unit", "swap", "empty" or "order"
    columns : list of str
        Empty where it is the target.
    """

    kind: str
    columns: list[str]
    note: str


@dataclass(frozen=True)
class SurprisingTask:
    """`surprise` is its rows' mean error in standard deviations, times the root of their number."""

    task: str | None
    n_rows: int
    surprise: float


@dataclass(frozen=True)
class SurprisingRow:
    """`surprise` is the error in standard deviations. For classes, `prediction` is a class.

    `row` counts from 0 in Python and is the line of a file, and `place` says so in words.
    """

    row: int
    place: str
    task: str | None
    target: float | str
    prediction: float | str
    surprise: float


@public("headstart.predict")
@dataclass(frozen=True, kw_only=True)
class TableCheck:
    """How a table compares with what a model had learned before it.

    Attributes
    ----------
    n_rows, n_checked : int
        Of a long table, evenly spaced rows are checked.
    metric : "RMSE" or "log loss"
    error, bias, coverage, surprise
        As in the history of tables. Classes have no coverage.
    usual_error, usual_bias, usual_coverage
        The medians over the last ordinary tables, or else what the model expected.
    faults : list of Fault
        Why the table is far off. `problems` has the same in words.
    notes : list of str
        Single targets that look mistyped. They do not make the table far off.
    """

    n_rows: int
    n_checked: int = 0
    metric: str | None = None
    error: float | None = None
    usual_error: float | None = None
    bias: float | None = None
    usual_bias: float | None = None
    coverage: float | None = None
    usual_coverage: float | None = None
    surprise: float | None = None
    is_far_off: bool = False
    faults: list[Fault] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    shifted_columns: list[ColumnShift] = field(default_factory=list)
    surprising_tasks: list[SurprisingTask] = field(default_factory=list)
    surprising_rows: list[SurprisingRow] = field(default_factory=list)

    def score(self, name: str = "", task: int | None = None) -> TableScore:
        """Return what the model's history keeps of it."""
        figures = self.error, self.bias, self.coverage, self.surprise
        return TableScore(name, self.n_rows, *figures, self.is_far_off, task)

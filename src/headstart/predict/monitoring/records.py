"""What checking a table finds. A `TableScore` is stored, so its fields are part of the format."""

from dataclasses import dataclass, field

from headstart.storage.pickles import public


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
    """

    name: str
    n_rows: int
    error: float | None = None
    bias: float | None = None
    coverage: float | None = None
    surprise: float | None = None
    is_far_off: bool = False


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
    problems : list of str
        Why the table is far off, with the likely cause where there is one.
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
    problems: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    shifted_columns: list[ColumnShift] = field(default_factory=list)
    surprising_tasks: list[SurprisingTask] = field(default_factory=list)
    surprising_rows: list[SurprisingRow] = field(default_factory=list)

    def score(self, name: str = "") -> TableScore:
        """Return what the model's history keeps of it."""
        figures = self.error, self.bias, self.coverage, self.surprise
        return TableScore(name, self.n_rows, *figures, self.is_far_off)

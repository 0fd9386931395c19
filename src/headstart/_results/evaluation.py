"""What an evaluation found: `workflows` fills these records, and `report` draws them."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from scipy.special import stdtrit

from headstart._utils.arrays import Floats, Ints
from headstart.aggregation.certificate import Certificate
from headstart.storage.pickles import public

ALONE, POOLED = "no_transfer", "pooled"
BASELINES = (ALONE, POOLED)
LAST_VALUE, LAST_SEASON = "last_value", "last_season"
MILESTONES = (0, 1, 5, 20)
LEVEL = 0.9
WEIGHTS_AFTER = 5  # rows seen by the task whose weights are traced
LEAST_SAVING = 0.02
FEW_TASKS = 5  # with fewer, tasks cannot bear out a difference


def is_clear(saved: float, own: Floats, other: Floats) -> bool:
    """Say whether a share saved, or lost, is at least 2%, and the tasks bear it out.

    `own` and `other` hold each task's loss. The test is Student's, at the 5% level, on each task's
    relative gain: plain differences are too skewed for it.
    """
    if abs(saved) < LEAST_SAVING or len(own) < 2:
        return False
    gains = np.sign(saved) * (other - own) / np.maximum(np.abs(other) + np.abs(own), 1e-300)
    doubt = gains.std(ddof=1) / np.sqrt(len(gains))
    return bool(gains.mean() > stdtrit(len(gains) - 1, 0.975) * doubt)


@public("headstart.workflows")
@dataclass(frozen=True, kw_only=True)
class Comparison:
    """Each method's error on some of the rows.

    Attributes
    ----------
    n_tasks : int
        The tasks that have such a row.
    saved : dict
        For each baseline, the share of its error that the method avoids.
    clear : dict
        For each baseline, whether that share, up or down, is at least 2% and unlikely to be
        chance.
    """

    n_tasks: int
    errors: dict[str, float]
    saved: dict[str, float]
    clear: dict[str, bool]


@dataclass(frozen=True, kw_only=True)
class ErrorCurve:
    """Errors in bins of rows seen, which widen after the first twelve. `rows_seen` is a bin's mean.

    `coverage` is the share of targets inside their 90% interval, where there are intervals.
    """

    rows_seen: Floats
    n_rows: Ints
    errors: dict[str, Floats]
    coverage: Floats | None


@dataclass(frozen=True, kw_only=True)
class ClassCalibration:
    """In bins of the likeliest class's probability: its mean, and how often it was right."""

    stated: Floats
    observed: Floats
    n_rows: Ints


@dataclass(frozen=True, kw_only=True)
class Trace:
    """The certificate, and the weights for a task with five rows, as the model's rows grew."""

    n_rows: Ints
    regret: Floats
    bound: Floats
    weights: dict[str, Floats]


@dataclass(frozen=True, kw_only=True)
class Basis:
    """A linear expert's prior, as effects on the target or on the log-odds of the class `label`.

    An effect is that of one s.d. of a number, or of having a category. The first feature is the
    task's level at the mean of the columns.

    Attributes
    ----------
    mean : (n_features,)
    directions : (n_directions, n_features)
        One s.d. along each direction in which tasks differ most.
    """

    features: list[str]
    mean: Floats
    directions: Floats
    label: str | None


@dataclass(frozen=True, kw_only=True)
class Grouping:
    """A model's further groups, on its link's scale.

    Attributes
    ----------
    variances
        The rows of `variance_components()`.
    effects
        For each group, the rows of `group_effects()` for its five highest and five lowest levels.
    """

    variances: list[dict[str, Any]]
    effects: dict[str, list[dict[str, Any]]]


@public("headstart.workflows")
@dataclass(frozen=True, kw_only=True)
class Evaluation:
    """How a method did on a table, each row predicted before it was learned.

    Errors are keyed by `method`, "no_transfer" and "pooled".

    Attributes
    ----------
    metric : str
        The family's error: "RMSE", "MAE", a deviance, or for classes "log loss".
    family : str or None
        The family that all three methods used. Classes have none.
    n_scored : int
        The rows that all three methods predicted, in one run.
    n_earlier : int
        The rows that the model had learned before. Its earlier tasks are not compared.
    after : dict of int to Comparison
        The row after a task's first 0, 1, 5 and 20, where some task has one.
    early, later, overall : Comparison or None
        Rows with up to 20 before them in their task; rows with at least one; all rows.
    runs : list of dict
        Each run's overall errors. With several, the fields from `certificate` on are the first's.
    coverage : float or None
        The share of targets inside their 90% interval.
    last_value : Comparison or None
        The method's RMSE beside that of repeating each task's previous row.
    outside : dict of str to Comparison
        The method beside each outside column, in the rows where that has a value.
    unusual : dict of str to float
        The tasks whose predictions differ most from a typical task's, and by how much.
    """

    method: str
    metric: str
    target: str
    n_rows: int
    n_tasks: int
    n_scored: int
    n_earlier: int = 0
    after: dict[int, Comparison]
    early: Comparison | None
    later: Comparison | None = None
    overall: Comparison | None
    runs: list[dict[str, float]]
    curve: ErrorCurve
    coverage: float | None
    calibration: ClassCalibration | None
    family: str | None = None
    last_value: Comparison | None = None
    outside: dict[str, Comparison] = field(default_factory=dict)
    certificate: Certificate | None = None
    trace: Trace | None = None
    basis: Basis | None = None
    grouping: Grouping | None = None
    unusual: dict[str, float] = field(default_factory=dict)
    notes: tuple[str, ...] = ()

    def beats(self, baseline: str) -> bool:
        """Say whether the method is clearly ahead overall, or early on and not behind overall."""
        for span in (self.overall, self.early):
            if span is not None and span.clear[baseline]:
                return span.saved[baseline] > 0
        return False

"""The learned features that the flexible experts add to a row: trees and a curve."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from headstart._arrays import Bools, Floats, Ints
from headstart.basis.prior import Prior
from headstart.predict.buffers import Groups, group_rows
from headstart.predict.curves import Curve
from headstart.predict.encoding import Encoder
from headstart.predict.trees import N_FOLDS, Forests

_TREE_ROWS = 2**15
_TASKS_TO_FOLD_BY = 2 * N_FOLDS  # with fewer, folds cut across tasks


class Rows(NamedTuple):
    """Standardised rows [x y] grouped by task, and each one's task."""

    rows: Floats
    tasks: Ints


@dataclass(frozen=True)
class FeatureMap:
    """Maps [1, x, y] to [1, trees, shared fit, ramps, x, y], and is frozen between refits.

    Attributes
    ----------
    centre : (n_features,)
        The shared linear fit that the trees correct.
    inputs : (n_features, n_inputs)
        The trees see `x @ inputs`: each number, each category as its linear effect, and the fit.
    n_folded : int
        Tasks under this number were cross-fitted, and keep the forest that never saw them.
    """

    centre: Floats
    inputs: Floats
    forests: Forests
    curve: Curve
    n_folded: int

    @classmethod
    def fit(
        cls,
        sample: Rows,
        encoder: Encoder,
        linear: Prior,
        varies: Bools,
        *,
        n_tasks: int,
        logistic: bool,
        rng: np.random.Generator,
        n_threads: int,
    ) -> Self:
        """Fit to rows that are in random order within each task."""
        rows, tasks = sample
        centre = linear.centre[:, 0]
        inputs = _tree_inputs(encoder, centre)
        groups = group_rows(tasks)
        n_folded = n_tasks if len(groups.tasks) >= _TASKS_TO_FOLD_BY else 0
        folds = _training_folds(tasks, n_folded)
        if len(rows) > _TREE_ROWS:
            chosen = _some_rows(groups, rng)
            rows, tasks, folds = rows[chosen], tasks[chosen], folds[chosen]
        x, y = rows[:, :-1], rows[:, -1].copy()
        fit = x @ centre
        forests = Forests.grow(
            x @ inputs,
            y,
            fit,
            group_rows(tasks).starts,
            folds,
            intercept_penalty=linear.noise / linear.residual[0, 0],
            logistic=logistic,
            rng=rng,
            n_threads=n_threads,
        )
        errors = y - (0.5 + 0.5 * np.tanh(fit / 2) if logistic else fit)
        candidates = np.flatnonzero(varies & (encoder.families == 1))
        curve = Curve.choose(rows, errors, tasks, candidates)
        return cls(centre, inputs, forests, curve, n_folded)

    def apply(self, rows: Floats, tasks: Ints, *, in_sample: bool = False) -> Floats:
        """Add the features. `in_sample` is for the very rows that `fit` was given."""
        if in_sample:
            folds = _training_folds(tasks, self.n_folded)
        else:
            folds = np.where((tasks >= 0) & (tasks < self.n_folded), tasks % N_FOLDS, -1)
        inputs = rows[:, : len(self.centre)] @ self.inputs
        n_added = 2 + self.curve.n_ramps
        out = np.empty((len(rows), rows.shape[1] + n_added))
        out[:, 0], out[:, 1] = 1.0, self.forests.predict(inputs, folds)
        out[:, 2] = inputs[:, -1] + out[:, 1]
        out[:, 3 : 1 + n_added], out[:, 1 + n_added :] = self.curve.ramps(rows), rows[:, 1:]
        return out


def _tree_inputs(encoder: Encoder, centre: Floats) -> Floats:
    families = encoder.families
    own = np.eye(len(centre))[:, (families == 1) | (families == 2)]
    effects = centre[:, None] * (families[:, None] == np.unique(families[families > 2]))
    return np.column_stack([own, effects, centre * (families > 0)])


def _training_folds(tasks: Ints, n_folded: int) -> Ints:
    return (tasks if n_folded else np.arange(len(tasks))) % N_FOLDS


def _some_rows(groups: Groups, rng: np.random.Generator) -> Ints:
    """Return `_TREE_ROWS` rows: a like number from each task, in runs that show its intercept."""
    turns = groups.ranks() // 16 + rng.random(len(groups.tasks)).repeat(groups.sizes)
    return np.sort(np.argsort(turns, kind="stable")[:_TREE_ROWS])

"""The learned features that the flexible experts add to a row: trees and a curve."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from headstart._utils.arrays import Bools, Floats, Ints
from headstart.basis.prior import Prior
from headstart.predict.features.curves import Curve
from headstart.predict.features.trees import N_FOLDS, Forests
from headstart.predict.inputs.encoding import CATEGORIES, GAPS, NUMBERS, Encoder
from headstart.predict.state.buffers import group_rows
from headstart.tables.memory.names import name_order

_TASKS_TO_FOLD_BY = 2 * N_FOLDS  # with fewer, folds cut across tasks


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
        rows: Floats,
        tasks: Ints,
        positions: Ints,
        encoder: Encoder,
        linear: Prior,
        varies: Bools,
        *,
        n_tasks: int,
        logistic: bool,
        rng: np.random.Generator,
        n_threads: int,
    ) -> Self:
        """Fit to standardised rows [x y], grouped by task, from these `positions` in the sample."""
        centre, starts = linear.centre[:, 0], group_rows(tasks).starts
        n_folded = n_tasks if len(starts) > _TASKS_TO_FOLD_BY else 0
        x, y = rows[:, :-1], rows[:, -1].copy()
        fit, inputs = x @ centre, _tree_inputs(encoder, centre, np.ptp(x, axis=0) > 0)
        forests = Forests.grow(
            x @ inputs,
            y,
            fit,
            starts,
            (tasks if n_folded else positions) % N_FOLDS,
            intercept_penalty=linear.noise / linear.residual[0, 0],
            logistic=logistic,
            rng=rng,
            n_threads=n_threads,
        )
        errors = y - (0.5 + 0.5 * np.tanh(fit / 2) if logistic else fit)
        candidates = np.flatnonzero(varies & (encoder.families == NUMBERS))
        curve = Curve.choose(rows, errors, tasks, candidates)
        return cls(centre, inputs, forests, curve, n_folded)

    def apply(self, rows: Floats, tasks: Ints, positions: Ints | None = None) -> Floats:
        """Add the features. Rows from the sample come with their `positions` in it."""
        if positions is not None and not self.n_folded:
            folds = positions % N_FOLDS
        else:
            folds = tasks % N_FOLDS
            folds[(tasks < 0) | (tasks >= self.n_folded)] = -1
        inputs = rows[:, : len(self.centre)] @ self.inputs
        n_added = 2 + self.curve.n_ramps
        out = np.empty((len(rows), rows.shape[1] + n_added))
        out[:, 0], out[:, 1] = 1.0, self.forests.predict(inputs, folds)
        out[:, 2] = inputs[:, -1] + out[:, 1]
        out[:, 3 : 1 + n_added], out[:, 1 + n_added :] = self.curve.ramps(rows), rows[:, 1:]
        return out


def _tree_inputs(encoder: Encoder, centre: Floats, moves: Bools) -> Floats:
    """Return the inputs that move, by name, so that no random draw hangs on column order."""
    families, d = encoder.families, len(centre)
    own = np.flatnonzero(moves & ((families == NUMBERS) | (families == GAPS)))
    inputs = [(encoder.feature_names[j], np.arange(d) == j) for j in own]
    for family in np.unique(families[moves & (families >= CATEGORIES)]):
        inputs.append((encoder.sources[family - CATEGORIES].name, centre * (families == family)))
    inputs.sort(key=lambda pair: name_order(pair[0]))
    return np.column_stack([*(column for _, column in inputs), centre * (families > 0)])

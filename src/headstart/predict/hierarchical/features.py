"""The learned features that the flexible experts add to a row.

They are boosted trees, and a curve for each task along one numeric feature.
"""

from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray

from headstart._utils.arrays import Bools, Floats, Ints
from headstart._utils.buffers import group_rows
from headstart._utils.compiled import compiled
from headstart.basis.prior import Prior
from headstart.predict.families.likelihood import Likelihood, Observed
from headstart.predict.hierarchical.boosting import N_FOLDS, Forests
from headstart.predict.preprocessing.encoder import CATEGORIES, GAPS, NUMBERS, Encoder
from headstart.tables.names import name_order

_PIECES = 7  # enough for a rise and a fall or two; each costs every task a coefficient
_ROWS_TO_CHOOSE_BY = 4096  # the choice is plain well before this

_TASKS_TO_FOLD_BY = 2 * N_FOLDS  # with fewer, folds cut across tasks


@dataclass(frozen=True)
class Curve:
    """Ramps from one knot to the next, which span the hat basis.

    Equal independent variances on the ramps make a task's curve a random walk, so a simple
    covariance is already a smooth one.

    Attributes
    ----------
    feature : int
        The column of the standardised rows, or 0 where none can carry a curve.
    knots : (n_ramps + 1,)
    """

    feature: int
    knots: Floats

    @classmethod
    def choose(cls, rows: Floats, errors: Floats, tasks: Ints, candidates: Ints) -> Self:
        """Pick the feature along which a task's neighbouring errors differ least.

        Rows are grouped by task, and in random order within it.
        """
        some = slice(_ROWS_TO_CHOOSE_BY)
        best, least = cls(0, np.zeros(1)), np.inf
        for feature in candidates.tolist():
            order = np.lexsort((rows[some, feature], tasks[some]))
            roughness = np.sum(np.diff(errors[order])[np.diff(tasks[order]) == 0] ** 2)
            if roughness < least * (1 - 1e-6) and len(np.unique(rows[some, feature])) > 2:
                best, least = cls(feature, best.knots), roughness
        if not best.feature:
            return best
        levels = np.linspace(0, 1, _PIECES + 1)
        knots = np.quantile(rows[:, best.feature], levels, method="nearest")
        return cls(best.feature, np.unique(knots))

    @property
    def n_ramps(self) -> int:
        return len(self.knots) - 1

    def ramps(self, rows: Floats) -> Floats:
        """Return (n_rows, n_ramps) features, all 0 at the middle knot and flat past the ends."""
        return _ramps(rows, self.feature, self.knots)


@compiled
def _ramps(rows: Floats, feature: int, knots: Floats) -> Floats:
    out = np.empty((len(rows), len(knots) - 1))
    for i in range(len(rows)):
        for k in range(out.shape[1]):
            rise = (rows[i, feature] - knots[k]) / (knots[k + 1] - knots[k])
            out[i, k] = min(max(rise, 0.0), 1.0) - (k < out.shape[1] // 2)
    return out


@dataclass(frozen=True)
class FlexibleColumns:
    """Where things are in a flexible row: [1, trees, shared fit, ramps, linear features]."""

    trees: ClassVar[int] = 1
    fit: ClassVar[int] = 2

    curve: Curve

    @property
    def ramps(self) -> slice:
        return slice(self.fit + 1, self.fit + 1 + self.curve.n_ramps)

    @property
    def linear(self) -> slice:
        """The linear features after the intercept."""
        return slice(self.ramps.stop, None)

    @property
    def curve_feature(self) -> int:
        """The linear feature that the curve runs along."""
        return int(self.ramps.stop - 1 + self.curve.feature)

    def joined(self, linear: NDArray[Any], trees: Any, fit: Any, ramps: Any) -> NDArray[Any]:
        """Return one value for each column, given the linear features' and one for each block."""
        return np.insert(linear, self.trees, [trees, fit, *[ramps] * self.curve.n_ramps])


@dataclass(frozen=True)
class FeatureMap:
    """Adds the flexible columns to standardised rows, and is frozen between refits.

    Attributes
    ----------
    centre : (n_features,)
        The shared linear fit that the trees correct.
    inputs : (n_features, n_inputs)
        The trees see `x @ inputs`: each number, each category as its linear effect, and the fit.
    n_folded : int
        Tasks with an id under this were cross-fitted, and keep the forest that never saw them.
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
        observed: Observed,
        tasks: Ints,
        positions: Ints,
        encoder: Encoder,
        linear: Prior,
        varies: Bools,
        *,
        likelihood: Likelihood,
        n_tasks: int,
        rng: np.random.Generator,
        n_threads: int,
    ) -> Self:
        """Fit to standardised rows, grouped by task, from these `positions` in the sample."""
        centre, starts = linear.centre[:, 0], group_rows(tasks).starts
        n_folded = n_tasks if len(starts) > _TASKS_TO_FOLD_BY else 0
        x = rows[:, :-1]
        inputs = _tree_inputs(encoder, centre, np.ptp(x, axis=0) > 0)
        observed = observed._replace(offset=observed.offset + x @ centre)
        forests = Forests.grow(
            x @ inputs,
            observed,
            starts,
            (tasks if n_folded else positions) % N_FOLDS,
            intercept_penalty=linear.noise / linear.residual[0, 0],
            likelihood=likelihood,
            rng=rng,
            n_threads=n_threads,
        )
        errors = likelihood.slopes(observed.offset, observed)[0]
        candidates = np.flatnonzero(varies & (encoder.blocks == NUMBERS))
        return cls(centre, inputs, forests, Curve.choose(rows, errors, tasks, candidates), n_folded)

    @property
    def columns(self) -> FlexibleColumns:
        return FlexibleColumns(self.curve)

    def folds(self, tasks: Ints, positions: Ints | None = None) -> Ints:
        """Return the forest that never saw each task, or -1 where none did.

        Rows from the sample come with their `positions` in it.
        """
        if positions is not None and not self.n_folded:
            return positions % N_FOLDS
        return np.where((tasks < 0) | (tasks >= self.n_folded), -1, tasks % N_FOLDS)

    def apply(self, rows: Floats, folds: Ints) -> Floats:
        """Return the rows with the flexible columns. Like them, they end in a target's column."""
        columns, inputs = self.columns, rows[:, : len(self.centre)] @ self.inputs
        out = np.empty((len(rows), rows.shape[1] + columns.ramps.stop - 1))
        out[:, 0], out[:, columns.trees] = 1.0, self.forests.predict(inputs, folds)
        out[:, columns.fit] = inputs[:, -1] + out[:, columns.trees]
        out[:, columns.ramps], out[:, columns.linear] = self.curve.ramps(rows), rows[:, 1:]
        return out


def _tree_inputs(encoder: Encoder, centre: Floats, moves: Bools) -> Floats:
    """Return the inputs that move, by name, so that no random draw hangs on column order."""
    blocks, d = encoder.blocks, len(centre)
    own = np.flatnonzero(moves & ((blocks == NUMBERS) | (blocks == GAPS)))
    inputs = [(encoder.feature_names[j], np.arange(d) == j) for j in own]
    for block in np.unique(blocks[moves & (blocks >= CATEGORIES)]):
        inputs.append((encoder.sources[block - CATEGORIES].name, centre * (blocks == block)))
    inputs.sort(key=lambda pair: name_order(pair[0]))
    return np.column_stack([*(column for _, column in inputs), centre * (blocks > 0)])

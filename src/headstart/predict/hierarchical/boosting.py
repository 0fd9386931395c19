"""Boosted trees under a random intercept for each task, cross-fitted.

Each round first moves every task's intercept to its penalised optimum, then fits a tree to what is
left, so the trees learn what tasks share (as in Sigrist's GPBoost, 2022). One forest is grown for
each fold, on the other folds. All stop at the round where the held-out folds fit best.
"""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from headstart._utils.arrays import Floats, Ints
from headstart._utils.compiled import compiled, inner
from headstart._utils.threads import in_threads
from headstart.predict.families.likelihood import Likelihood, Observed, call_derivatives

N_FOLDS = 4  # each forest sees three quarters of the tasks, for four times the work of one
_BINS = 64  # a histogram of all inputs then fits the cache
_RATE = 0.1  # the usual shrinkage: smaller needs more rounds for no gain on few rows
_ROUNDS_AT_A_TIME = 5  # between looks at the held-out loss
_PATIENCE = 20  # rounds
_MOST_ROUNDS = 300  # bounds a refit's time
_LEAST_DEPTH, _MOST_DEPTH = 2, 6  # between them, a tree has about the root of the rows in leaves
_INPUTS_DRAWN = 0.7  # the share of inputs that a tree may split on, so that trees differ
_FEWEST_DRAWN, _MOST_DRAWN = 3, 32
_LEAST_GAIN = 1e-5  # of the held-out loss, for each of the last rounds
_LEAF_ROWS = 10  # fewer would fit noise
_LEAF_PENALTY = 10.0  # in rows of average curvature


@dataclass(frozen=True)
class Forests:
    """Complete binary trees, whose node n has the children 2n and 2n + 1, from n = 1.

    Attributes
    ----------
    edges : (n_inputs, n_bins)
        An input's bin is the number of its edges below it. A missing one has bin 0.
    splits : (n_folds, n_trees, n_leaves, 2)
        A node's input, and the last bin that goes left.
    leaves : (n_folds, n_trees, n_leaves)
    """

    edges: Floats
    splits: NDArray[np.int16]
    leaves: Floats

    @classmethod
    def grow(
        cls,
        inputs: Floats,
        observed: Observed,
        starts: Ints,
        folds: Ints,
        *,
        intercept_penalty: float,
        likelihood: Likelihood,
        rng: np.random.Generator,
        n_threads: int,
        share_drawn: float = _INPUTS_DRAWN,
        most_depth: int = _MOST_DEPTH,
    ) -> Self:
        """Boost from the rows' offsets, on rows grouped by task at `starts`.

        The loss is the likelihood's, plus `intercept_penalty` times half of each task's squared
        intercept.
        """
        edges = np.array([_edges(column) for column in inputs.T])
        bins = _bin(inputs, edges)
        n_leaves = 2 ** int(
            np.clip(math.log2(len(inputs)) / 2 - 0.5, _LEAST_DEPTH, min(most_depth, _MOST_DEPTH))
        )
        scores = np.tile(observed.offset, (N_FOLDS, 1))
        intercepts = np.zeros((N_FOLDS, len(starts) - 1))
        splits = np.zeros((N_FOLDS, _MOST_ROUNDS, n_leaves, 2), np.int16)
        leaves = np.zeros((N_FOLDS, _MOST_ROUNDS, n_leaves))
        n_drawn = max(_FEWEST_DRAWN, math.ceil(share_drawn * len(edges)))
        n_drawn = min(n_drawn, len(edges), _MOST_DRAWN)
        targets, weights = map(np.ascontiguousarray, observed[:2])
        loss = likelihood.derivatives_address, float(likelihood.shape), likelihood.has_noise
        losses = np.zeros(0)

        def boost(fold: int) -> Floats:
            rounds = slice(len(losses), len(losses) + _ROUNDS_AT_A_TIME)
            return _boost(
                (bins, targets, weights, starts, folds == fold),
                (scores[fold], intercepts[fold]),
                (splits[fold, rounds], leaves[fold, rounds]),
                drawn[fold],
                intercept_penalty,
                loss,
            )

        while len(losses) < _MOST_ROUNDS:
            shuffled = rng.random((N_FOLDS, _ROUNDS_AT_A_TIME, len(edges))).argsort()
            drawn = np.sort(shuffled[:, :, :n_drawn])
            losses = np.append(losses, np.sum(in_threads(boost, range(N_FOLDS), n_threads), axis=0))
            n_last = min(len(losses) - 1, _PATIENCE)
            if losses.min() >= losses[:-n_last].min() * (1 - _LEAST_GAIN * n_last):
                break
        n_trees = int(np.argmax(losses <= losses.min() * (1 + 1e-9)))
        return cls(edges, splits[:, :n_trees].copy(), leaves[:, :n_trees].copy())

    def predict(self, inputs: Floats, folds: Ints) -> Floats:
        """Return the output of the forest that never saw each row's fold; for -1, the mean."""
        if not self.leaves.size:
            return np.zeros(len(inputs))
        return _predict(_bin(inputs, self.edges), folds, self.splits, self.leaves)


def _edges(column: Floats) -> Floats:
    """Return edges between distinct values, at quantiles where there are many."""
    ordered = np.sort(column[~np.isnan(column)])
    distinct = np.unique(ordered)
    below = np.arange(max(len(distinct) - 1, 0))
    if len(distinct) >= _BINS:
        quantiles = ordered[np.arange(1, _BINS - 1) * len(ordered) // (_BINS - 1)]
        below = np.unique(np.minimum(np.searchsorted(distinct, quantiles), len(distinct) - 2))
    edges = np.full(_BINS - 1, np.inf)
    edges[0] = -np.inf
    # Off the midpoint, where a value of an evenly spaced column would be decided by rounding.
    edges[1 : 1 + len(below)] = distinct[below] + 0.4987 * np.diff(distinct)[below]
    return edges


@compiled
def _bin(inputs: Floats, edges: Floats) -> NDArray[np.uint8]:
    bins = np.empty(inputs.shape, np.uint8)
    for i in range(len(inputs)):
        for j in range(inputs.shape[1]):
            count, value = 0, inputs[i, j]
            for k in range(edges.shape[1]):
                count += edges[j, k] < value
            bins[i, j] = count
    return bins


@compiled
def _predict(
    bins: NDArray[np.uint8], folds: Ints, splits: NDArray[np.int16], leaves: Floats
) -> Floats:
    n_folds, n_trees, n_leaves = leaves.shape
    out, rows, nodes = np.zeros(len(bins)), np.empty(256, np.uint64), np.empty(256, np.uint64)
    for first in range(0, len(bins), 256):
        for fold in range(n_folds):
            n_rows = 0
            for i in range(first, min(first + 256, len(bins))):
                if folds[i] < 0 or folds[i] == fold:
                    rows[n_rows] = i
                    n_rows += 1
            for tree in range(n_trees if n_rows else 0):
                split, level = splits[fold, tree], 1
                nodes[:n_rows] = 1
                while level < n_leaves:  # rows advance together, so their loads overlap
                    for k in range(n_rows):
                        node = nodes[k]
                        right = bins[rows[k], np.uint16(split[node, 0])] > split[node, 1]
                        nodes[k] = node + node + np.uint64(right)
                    level *= 2
                for k in range(n_rows):
                    out[rows[k]] += leaves[fold, tree, nodes[k] - np.uint64(n_leaves)]
    for i in range(len(bins)):
        out[i] /= n_folds if folds[i] < 0 else 1
    return out


@compiled
def _boost(
    data: tuple[NDArray[np.uint8], Floats, Floats, Ints, NDArray[np.bool_]],
    state: tuple[Floats, Floats],
    trees: tuple[NDArray[np.int16], Floats],
    drawn: Ints,
    intercept_penalty: float,
    loss: tuple[int, float, bool],
) -> Floats:
    """Add one tree for each row of `drawn`; return the held-out loss before each."""
    bins, targets, weights, starts, held_out = data
    derivatives, shape, is_quadratic = loss
    scores, intercepts = state
    splits, leaves = trees
    losses, pulls = np.zeros(len(drawn)), np.zeros((len(targets), 2))
    for tree in range(len(drawn)):
        for t in range(len(intercepts)):
            wholly_out = True
            for i in range(starts[t], starts[t + 1]):
                wholly_out &= held_out[i]
            for _ in range(1 if is_quadratic or tree else 4):  # Newton steps
                pull, curvature = -intercept_penalty * intercepts[t], intercept_penalty
                for i in range(starts[t], starts[t + 1]):
                    if wholly_out or not held_out[i]:
                        row = scores[i] + intercepts[t], targets[i], shape
                        _, slope, bend = call_derivatives(derivatives, row)
                        pull, curvature = pull + weights[i] * slope, curvature + weights[i] * bend
                step = pull / curvature
                intercepts[t] += step if is_quadratic else min(max(step, -1.0), 1.0)
            if wholly_out:
                losses[tree] += 0.5 * intercept_penalty * intercepts[t] ** 2
            for i in range(starts[t], starts[t + 1]):
                row = scores[i] + intercepts[t], targets[i], shape
                own, slope, bend = call_derivatives(derivatives, row)
                if held_out[i]:
                    losses[tree] += weights[i] * own
                else:
                    pulls[i, 0], pulls[i, 1] = weights[i] * slope, weights[i] * bend
        nodes = _grow_tree(bins, pulls, drawn[tree], splits[tree], leaves[tree])
        for i in range(len(targets)):
            scores[i] += leaves[tree, nodes[i]]
    return losses


@inner
def _grow_tree(
    bins: NDArray[np.uint8], pulls: Floats, inputs: Ints, splits: NDArray[np.int16], leaves: Floats
) -> Ints:
    """Fit a Newton step to the rows with curvature; return every row's leaf."""
    n_rows, n_leaves = len(bins), len(leaves)
    n_used, curvature = 0, 0.0
    for i in range(n_rows):
        n_used += pulls[i, 1] > 0
        curvature += pulls[i, 1]
    least = _LEAF_ROWS * curvature / max(n_used, 1) * (1 - 1e-9)
    penalty = max(_LEAF_PENALTY * curvature / max(n_used, 1), 1.0)
    nodes, columns = np.ones(n_rows, np.int64), inputs.astype(np.uint64)
    sums = np.zeros((n_leaves, len(inputs), _BINS, 2))
    counted = np.ones(2 * n_leaves, np.bool_)  # only the lighter of two siblings is summed
    level = 1
    while level < n_leaves:
        for i in range(n_rows):
            node, slope, bend = np.uint64(nodes[i]), pulls[i, 0], pulls[i, 1]
            if counted[node] & (bend > 0):
                for j in range(len(columns)):
                    b = bins[i, columns[j]]
                    sums[node, j, b, 0] += slope
                    sums[node, j, b, 1] += bend
        for n in range(level, 2 * level):
            if not counted[n]:
                for j in range(len(inputs)):
                    for b in range(_BINS):
                        for k in range(2):
                            sums[n, j, b, k] = sums[n // 2, j, b, k] - sums[n ^ 1, j, b, k]
            j, b, left_is_lighter = _best_split(sums[n], least, penalty)
            splits[n, 0], splits[n, 1] = inputs[j], b
            counted[2 * n], counted[2 * n + 1] = left_is_lighter, not left_is_lighter
        for i in range(n_rows):
            node = np.uint64(nodes[i])
            nodes[i] = 2 * nodes[i] + (bins[i, np.uint16(splits[node, 0])] > splits[node, 1])
        level *= 2
    totals = np.zeros((n_leaves, 2))
    for i in range(n_rows):
        nodes[i] -= n_leaves
        totals[nodes[i], 0] += pulls[i, 0]
        totals[nodes[i], 1] += pulls[i, 1]
    for leaf in range(n_leaves):
        leaves[leaf] = _RATE * totals[leaf, 0] / (totals[leaf, 1] + penalty)
    return nodes


@inner
def _best_split(sums: Floats, least: float, penalty: float) -> tuple[int, int, bool]:
    """Return the input and bin of most gain. With no gain, every row goes left."""
    slope, bend = 0.0, 0.0
    for b in range(_BINS):
        slope, bend = slope + sums[0, b, 0], bend + sums[0, b, 1]
    best, choice = slope**2 / (bend + penalty) + 1e-12, (0, _BINS, False)
    for j in range(len(sums)):
        left_slope, left_bend = 0.0, 0.0
        for b in range(_BINS - 1):
            left_slope, left_bend = left_slope + sums[j, b, 0], left_bend + sums[j, b, 1]
            if bend - left_bend < least:
                break
            if left_bend >= least:
                gain = left_slope**2 / (left_bend + penalty)
                gain += (slope - left_slope) ** 2 / (bend - left_bend + penalty)
                if gain > best * (1 + 1e-7):  # a tie is settled by order, never by rounding
                    best, choice = gain, (j, b, 2 * left_bend < bend)
    return choice

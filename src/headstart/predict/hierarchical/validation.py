"""Try freshly refitted experts on tasks that their priors did not see.

Weights that are earned as rows come depend on the order of history: in a table sorted by week,
every task's first rows meet the youngest priors. So after a refit, held-out tasks are replayed as
if they were new, with their rows shuffled, and the weights restart from what that shows.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from headstart._utils.arrays import Floats, Ints
from headstart._utils.buffers import TaskRuns, group_rows
from headstart.predict.families.base import Forecast
from headstart.predict.families.likelihood import Observed
from headstart.predict.hierarchical.boosting import N_FOLDS
from headstart.predict.hierarchical.contexts import ROWS_SEEN
from headstart.predict.hierarchical.output import Output
from headstart.predict.hierarchical.refit import Refit, Refitted
from headstart.predict.hierarchical.reservoir import in_turns
from headstart.predict.hierarchical.statistics import Past
from headstart.predict.preprocessing.rows import Rows

_ROWS_A_CONTEXT = 8192  # enough to tell experts 0.3% apart
_LONGEST_RUN = 2 * int(ROWS_SEEN[-1])
_RUNS = np.append(ROWS_SEEN[1:], _LONGEST_RUN)


class Replayed(NamedTuple):
    """Held-out rows, the rows that their tasks had shown, and each variant's outputs' forecasts.

    They are `is_real` unless made up from summaries, to be scored by squared error.
    """

    rows: Rows
    rows_seen: Ints
    forecasts: list[list[Forecast]]
    is_real: bool


class _Plan(NamedTuple):
    """Rows to replay, by position, as runs that each stand for a new task."""

    positions: Ints
    runs: TaskRuns
    scored: Ints


def replay(refit: Refit, variants: Sequence[tuple[Rows | None, list[Refitted]]]) -> Replayed | None:
    """Forecast the same held-out rows under each variant, which comes with its view of them."""
    ids, is_fitted = refit.tasks
    trust = np.max([np.min([each.trust for each in own], axis=0) for _, own in variants], axis=0)
    tasks = ids[(trust > 0.99) & (is_fitted.all() | ~is_fitted)]
    if (kept := refit.kept) is None:
        can_replay = len(tasks) and len(variants) == 1 and not refit.encoder.outside
        return _replay_summaries(variants[0][1], tasks, refit.rng) if can_replay else None
    if not len(usable := np.flatnonzero(np.isin(kept.task, tasks))):
        return None
    factor = max(own[-1].response.family.replay_factor for _, own in variants)
    plans = _plans(kept.task[usable], refit.rng, int(_ROWS_A_CONTEXT * factor))
    plans = {fold: plan._replace(positions=usable[plan.positions]) for fold, plan in plans.items()}
    forecasts = []
    for view, refitted in variants:
        assert view is not None
        rows = {fold: view.take(plan.positions) for fold, plan in plans.items()}
        designs = {fold: refit.encoder.design(own.values) for fold, own in rows.items()}
        forecasts.append([_replayed(x, plans, rows, designs, refit.n_threads) for x in refitted])
    positions = np.concatenate([plan.positions[plan.scored] for plan in plans.values()])
    seen = np.concatenate([plan.runs.ranks[plan.scored] for plan in plans.values()])
    return Replayed(kept.take(positions), seen, forecasts, True)


def _replayed(
    refitted: Refitted,
    plans: dict[int, _Plan],
    rows: dict[int, Rows],
    designs: dict[int, Floats],
    n_threads: int,
) -> Forecast:
    outputs, held_out, response = refitted.without_fold(), refitted.held_out(), refitted.response
    parts = []
    for fold, (positions, runs, scored) in plans.items():
        output, observed = outputs[fold], response.observe(rows[fold])
        if held_out:
            observed = observed._replace(offset=observed.offset + held_out.offset[positions])
        forecast = output.run(
            *(refitted.summaries, designs[fold], runs, observed, response.likelihood, n_threads),
            folds=output.flexible.features.folds(rows[fold].task, positions)
            if output.flexible
            else None,
            offset_variance=held_out.variance(positions, runs.ranks) if held_out else None,
        )[0]
        parts.append(forecast.take(scored))
    return Forecast.end_to_end(parts)


def _plans(
    tasks: Ints, rng: np.random.Generator, n_rows: int = _ROWS_A_CONTEXT
) -> dict[int, _Plan]:
    """Cut grouped tasks' rows into runs as long as each context needs, and sort them by fold."""
    everything = group_rows(tasks)
    sizes, pieces = np.diff(everything.starts)[everything.owners], []
    for context, (least, length) in enumerate(zip(ROWS_SEEN.tolist(), _RUNS.tolist(), strict=True)):
        rows = np.flatnonzero(sizes - everything.ranks // length * length > least)
        rows = rows[in_turns(tasks[rows], length, n_rows // (1 + (length == 1)), rng)]
        run = context * len(tasks) + rows - everything.ranks[rows] % length
        pieces.append((rows, run, np.full(len(rows), least)))
    rows, run, least = map(np.concatenate, zip(*pieces, strict=True))
    plans = {}
    for fold in np.unique(tasks[rows] % N_FOLDS).tolist():
        own = tasks[rows] % N_FOLDS == fold
        runs = group_rows(run[own])
        runs = runs._replace(tasks=np.full(len(runs.tasks), -1))
        plans[fold] = _Plan(rows[own], runs, np.flatnonzero(runs.ranks >= least[own]))
    return plans


def _replay_summaries(refitted: list[Refitted], tasks: Ints, rng: np.random.Generator) -> Replayed:
    """Without a sample, replay rows that have the tasks' cross products, under squared error."""
    tasks, targets, parts, seen, ids = rng.permutation(tasks), [], [], [], []
    for each in refitted:
        output: Output = each.output
        sizes = np.minimum(each.summaries.linear.counts(tasks), _LONGEST_RUN)
        some = np.sort(tasks[: 1 + np.cumsum(sizes).searchsorted(_ROWS_A_CONTEXT)])
        rows, owners = _rows_like(each.summaries.linear.read(some, output.linear.scaling), rng)
        outputs, noise = each.without_fold(), np.sqrt(output.linear.reference.noise)
        for fold, (positions, runs, scored) in _plans(some[owners], rng).items():
            filters = outputs[fold].linear.filters
            filters = replace(filters, units=type(filters.units)(0.0, 1 / noise))
            target = rows[positions, -1] / noise
            observed = Observed(target, np.ones(len(target)), np.zeros(len(target)))
            parts.append(filters.run(rows[positions], runs.starts, observed)[0].take(scored))
            targets.append(target[scored])
            seen.append(runs.ranks[scored])
            ids.append(some[owners[positions[scored]]])
    target = np.concatenate(targets)
    made_up = Rows.of(np.zeros((len(target), 0)), np.concatenate(ids), target)
    return Replayed(made_up, np.concatenate(seen), [[Forecast.end_to_end(parts)]], False)


def _rows_like(past: Past, rng: np.random.Generator) -> tuple[Floats, Ints]:
    """Return exchangeable rows with each task's means and covariances, and each row's task."""
    tasks = []
    for rows, count in zip(np.split(past.rows, past.starts[1:-1]), past.counts, strict=True):
        if count > len(rows):  # otherwise the summary is the rows themselves
            n_rows = min(count, max(_LONGEST_RUN, len(rows) + 1))
            level = rows[:, 0] / np.linalg.norm(rows[:, 0])
            turn = rng.normal(size=(n_rows, len(rows)))
            turn = np.linalg.qr(turn - turn.mean(axis=0))[0]
            root = rows - np.outer(level, level @ rows)
            if root.shape[0] == root.shape[1]:  # it has fewer rows just after a column is added
                # The symmetric root, which is the same however the summary was built up.
                _, sizes, axes = np.linalg.svd(root)
                root = (axes.T * sizes) @ axes
            rows = (level @ rows + np.sqrt(n_rows) * turn @ root) / np.sqrt(count)
        tasks.append(rng.permutation(rows))
    return np.concatenate(tasks), np.repeat(np.arange(len(tasks)), [len(rows) for rows in tasks])

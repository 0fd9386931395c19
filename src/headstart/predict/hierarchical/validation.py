"""Try freshly refitted experts on tasks that their priors did not see.

Weights that are earned as rows come depend on the order of history: in a table sorted by week,
every task's first rows meet the youngest priors. So after a refit, held-out tasks are replayed as
if they were new, with their rows shuffled, and the weights restart from what that shows.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from headstart._utils.arrays import Floats, Ints
from headstart._utils.buffers import TaskRuns, group_rows
from headstart.predict.families.base import Family, Forecast
from headstart.predict.families.gaussian import Gaussian
from headstart.predict.families.likelihood import Observed
from headstart.predict.hierarchical.boosting import N_FOLDS
from headstart.predict.hierarchical.contexts import ROWS_SEEN, choose_accounts
from headstart.predict.hierarchical.output import Output
from headstart.predict.hierarchical.refit import Refit, Refitted
from headstart.predict.hierarchical.reservoir import in_turns
from headstart.predict.hierarchical.statistics import Past
from headstart.predict.preprocessing.rows import Rows

LEAST_ROWS = 128  # with fewer, the rows as they came are as good a guide
_ROWS_AN_ACCOUNT = 8192  # enough to tell experts 0.3% apart
_LONGEST_RUN = 2 * int(ROWS_SEEN[-1])
_RUNS = np.append(ROWS_SEEN[1:], _LONGEST_RUN)


class Replayed(NamedTuple):
    """Held-out rows, each output's forecasts of them, and the rows that their tasks had shown.

    `family` is the one to score them by. They are `is_real` unless made up from summaries.
    """

    rows: Rows
    forecasts: list[Forecast]
    rows_seen: Ints
    family: Family
    is_real: bool

    def accounts(self, opinions: Forecast) -> Ints:
        return choose_accounts(self.rows_seen, opinions)


class _Plan(NamedTuple):
    """Rows to replay, by position, as runs that each stand for a new task."""

    positions: Ints
    runs: TaskRuns
    scored: Ints


def replay(refit: Refit, refitted: list[Refitted], order_by: int | None) -> Replayed | None:
    """Forecast held-out rows. Within a run they go by the column `order_by`, if there is one."""
    ids, is_fitted = refit.tasks
    trusted = np.min([each.trust for each in refitted], axis=0) > 0.99
    tasks = ids[trusted if is_fitted.all() else trusted & ~is_fitted]
    if not len(tasks):
        return None
    if refit.kept is None:
        return _replay_summaries(refitted, tasks, refit.rng)
    kept, usable = refit.kept, np.flatnonzero(np.isin(refit.kept.task, tasks))
    if not len(usable):
        return None
    order = None if order_by is None else kept.values[usable, order_by]
    n_rows = int(_ROWS_AN_ACCOUNT * refitted[-1].response.family.replay_factor)
    plans = _plans(kept.task[usable], order, refit.rng, n_rows)
    plans = {fold: plan._replace(positions=usable[plan.positions]) for fold, plan in plans.items()}
    designs = {f: refit.encoder.design(kept.values[plan.positions]) for f, plan in plans.items()}
    forecasts = []
    for each in refitted:
        outputs, parts, response = each.without_fold(), [], each.response
        held_out = each.held_out()
        for fold, (positions, runs, scored) in plans.items():
            output, rows = outputs[fold], kept.take(positions)
            folds = (
                output.flexible.features.folds(rows.task, positions) if output.flexible else None
            )
            observed, likelihood = response.observe(rows), response.likelihood
            if held_out:
                observed = observed._replace(offset=observed.offset + held_out.offset[positions])
            _, forecast = output.run(
                *(designs[fold], runs, observed, likelihood, refit.n_threads),
                folds=folds,
                offset_variance=held_out.variance(positions, runs.ranks) if held_out else None,
            )
            parts.append(forecast.take(scored))
        forecasts.append(Forecast.end_to_end(parts))
    positions = np.concatenate([plan.positions[plan.scored] for plan in plans.values()])
    seen = np.concatenate([plan.runs.ranks[plan.scored] for plan in plans.values()])
    return Replayed(kept.take(positions), forecasts, seen, refitted[-1].response.family, True)


def _plans(
    tasks: Ints, order: Floats | None, rng: np.random.Generator, n_rows: int = _ROWS_AN_ACCOUNT
) -> dict[int, _Plan]:
    """Cut grouped tasks' rows into runs as long as each account needs, and sort them by fold."""
    everything = group_rows(tasks)
    sizes, pieces = np.diff(everything.starts)[everything.owners], []
    for account, (least, length) in enumerate(zip(ROWS_SEEN.tolist(), _RUNS.tolist(), strict=True)):
        rows = np.flatnonzero(sizes - everything.ranks // length * length > least)
        rows = rows[in_turns(tasks[rows], length, n_rows // (1 + (length == 1)), rng)]
        run = account * len(tasks) + rows - everything.ranks[rows] % length
        pieces.append((rows, run, np.full(len(rows), least)))
    rows, run, least = map(np.concatenate, zip(*pieces, strict=True))
    if order is not None:
        rows = rows[np.lexsort((order[rows], run))]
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
        sizes = np.minimum(output.statistics.counts(tasks), _LONGEST_RUN)
        some = np.sort(tasks[: 1 + np.cumsum(sizes).searchsorted(_ROWS_AN_ACCOUNT)])
        rows, owners = _rows_like(output.statistics.read(some, output.linear.scaling), rng)
        outputs, noise = each.without_fold(), np.sqrt(output.linear.reference.noise)
        for fold, (positions, runs, scored) in _plans(some[owners], None, rng).items():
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
    return Replayed(
        made_up, [Forecast.end_to_end(parts)], np.concatenate(seen), Gaussian(1.0), False
    )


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

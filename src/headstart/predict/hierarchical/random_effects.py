"""A random intercept for each level of a further group, which reaches a row as an offset.

A task's summary holds its targets less their offsets, as those stood when the rows were learned.
An effect goes on changing, and that matters most where it is the same in all of a task's rows, as a
school's is for a pupil. So each task has a *home* level in each group, its first. Rows at home are
stored with one fixed offset, and the summary is shifted by what has changed since, as it is read.
"""

from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self

import numpy as np

from headstart._utils.arrays import Floats, Ints
from headstart._utils.buffers import PersistentTable, TaskRuns, group_rows
from headstart.basis.crossed import Crossing, next_ridge
from headstart.predict.families.likelihood import Observed
from headstart.predict.preprocessing.encoder import level_codes
from headstart.predict.preprocessing.rows import Rows

_WILD = 6.0  # in s.d. of the targets: a row beyond this counts for less, so it spoils no level
_WEIGHT, _TOTAL, _ROWS = range(3)  # a level's columns: its effect is total / (weight + ridge)

_NOBODY = PersistentTable.of(np.zeros((0, 2), np.int64))


class Homes(NamedTuple):
    """Some tasks' total weights, (n_tasks,), and their homes, (n_groups, n_tasks).

    A home has a code, the weight of the task's rows there, and the offset they are stored with.
    """

    total: Floats
    code: Ints
    weight: Floats
    offset: Floats

    @classmethod
    def of(cls, rows: Floats) -> Self:
        code, weight, offset = rows[:, 1:].reshape(len(rows), rows.shape[1] // 3, 3).T
        return cls(rows[:, 0], code.astype(np.int64) - 1, weight, offset)

    @property
    def rows(self) -> Floats:
        homes = np.array([self.code + 1, self.weight, self.offset]).T
        return np.column_stack([self.total, homes.reshape(len(self.total), 3 * len(self.code))])


class Placed(NamedTuple):
    """Grouped rows among the levels.

    Attributes
    ----------
    codes, effects : (n_groups, n_rows)
    loadings : (n_groups, n_rows)
        The part of a level's effect that the row's task has not already taken up.
    variances : (n_groups, n_rows)
        Of that part.
    shifts : (n_tasks,)
        To take from the targets in each task's summary.
    """

    codes: Ints
    effects: Floats
    loadings: Floats
    variances: Floats
    homes: Homes
    shifts: Floats


class HeldOut(NamedTuple):
    """What to add to rows' offsets, had their tasks been unseen, and the offsets' variance then.

    Attributes
    ----------
    crossed, nested
        The variance of effects that vary within a task, and of those that all its rows share.
    uptake : float
        A usual row's weight, over that of the prior on a task's level.
    """

    offset: Floats
    crossed: Floats
    nested: Floats
    uptake: float

    def variance(self, positions: Ints, rows_seen: Ints) -> Floats:
        """A task's level takes up a nested effect, as its rows come."""
        left = self.nested[positions] / (1 + self.uptake * rows_seen) ** 2
        return np.asarray(self.crossed[positions] + left)


@dataclass(frozen=True)
class GroupEffects:
    """The effects on one output, on its link's scale.

    Attributes
    ----------
    sources : list of int
        The encoder's columns that hold the groups.
    ridges : (1 + n_groups,)
        The noise variance over the variance of the tasks' levels, and then of each group's.
    noise : float
        Given the tasks' and the groups' intercepts. It is 1 where a row's weight is its precision.
    usual_weight : float
        Of a row.
    """

    sources: list[int]
    levels: list[PersistentTable]
    ridges: Floats
    noise: float = 0.0
    usual_weight: float = 1.0

    @classmethod
    def empty(cls) -> Self:
        return cls([], [], np.ones(1))

    def with_sources(self, sources: list[int]) -> Self:
        """Return the effects that also have these groups."""
        new = [source for source in sources if source not in self.sources]
        if not new:
            return self
        return replace(
            self,
            sources=self.sources + new,
            levels=self.levels + [PersistentTable.of(np.zeros((0, 3))) for _ in new],
            ridges=np.append(self.ridges, np.ones(len(new))),
        )

    def widened_homes(self, homes: PersistentTable) -> PersistentTable:
        """Return the tasks' homes with a place in each of these groups."""
        n_new = 1 + 3 * len(self.sources) - homes.base.shape[1]
        return PersistentTable.of(np.pad(homes.dense(), ((0, 0), (0, n_new)))) if n_new else homes

    def codes(self, rows: Rows) -> Ints:
        return np.ascontiguousarray(level_codes(rows.values[:, self.sources]).T)

    def posterior(self, codes: Ints) -> tuple[Floats, Floats]:
        """Return the effects at (n_groups, n) codes, and their precisions times the noise."""
        held = np.array([table.get(own) for table, own in zip(self.levels, codes, strict=True)])
        precisions = held[:, :, _WEIGHT] + self.ridges[1:, None]
        return held[:, :, _TOTAL] / precisions, precisions

    def offsets(self, rows: Rows) -> Floats:
        return np.asarray(self.posterior(self.codes(rows))[0].sum(axis=0))

    def rows_at(self, group: int, codes: Ints) -> Ints:
        return self.levels[group].get(codes)[:, _ROWS].astype(np.int64)

    def place(
        self, table: PersistentTable, rows: Rows, runs: TaskRuns, is_learning: bool
    ) -> Placed:
        """Look up rows that are grouped by `runs`."""
        codes, homes = self.codes(rows), Homes.of(table.get(runs.tasks))
        homes = homes._replace(code=np.where(homes.total, homes.code, codes[:, runs.starts[:-1]]))
        effects, precisions = self.posterior(codes)
        at_home, weight = codes == homes.code[:, runs.owners], homes.weight[:, runs.owners]
        room = homes.total[runs.owners] + self.ridges[0]
        loadings = 1 - at_home * weight / room
        # The task's earlier rows here also take up an effect that all of them share.
        constant = np.minimum.reduceat(at_home, runs.starts[:-1], axis=1)[:, runs.owners]
        room_now = room + constant * runs.ranks * (self.usual_weight if is_learning else 0.0)
        variances = self.noise / precisions * (loadings * room / room_now) ** 2
        return Placed(codes, effects, loadings, variances, homes, self._shifts(homes))

    def learned(
        self, placed: Placed, runs: TaskRuns, errors: Floats, weights: Floats, past: Floats
    ) -> Self:
        """Return the effects after these rows.

        `errors` are from the shared line and the present effects. `past` is the weighted sum of
        such errors in each task's summary.
        """
        homes, owners = placed.homes, runs.owners
        room = homes.total + self.ridges[0]
        errors = errors - (past / room)[owners]
        trusted = weights * _discount(errors, np.sqrt(self.noise * (1 + np.sum(1 / self.ridges))))
        loadings = np.vstack([np.ones(len(errors)), placed.loadings])
        rows = Crossing(np.vstack([owners, placed.codes]), trusted, loadings)
        tables, priors, before = [], [room], []
        for table, levels, ridge in zip(self.levels, rows.levels[1:], self.ridges[1:], strict=True):
            before.append(table.get(levels))
            priors.append(before[-1][:, _WEIGHT] + ridge)
        moves = rows.solve(errors, priors)
        reduced = rows.reduced_weights(priors, _task_first(rows), as_contrasts=False)
        for f, (table, held) in enumerate(zip(self.levels, before, strict=True), 1):
            more, effects = rows.sums(f, reduced[f]), held[:, _TOTAL] / priors[f] + moves[f]
            held[:, _WEIGHT], held[:, _TOTAL] = (
                held[:, _WEIGHT] + more,
                effects * (priors[f] + more),
            )
            held[:, _ROWS] += np.bincount(rows.ids[f])
            named = rows.levels[f] >= 0
            tables.append(table.updated(rows.levels[f][named], held[named]))
        return replace(self, levels=tables)

    def refitted(
        self, rows: Rows, sites: Observed, features: Floats, penalty: Floats, has_noise: bool
    ) -> tuple[Self, Floats]:
        """Return the effects that these grouped rows alone give, and their share in each's fit.

        The sites' offsets leave out the effects.
        """
        runs, codes = group_rows(rows.task), self.codes(rows)
        targets = np.where(sites.weight > 0, sites.target - sites.offset, np.nan)
        if np.isnan(targets).all():
            return self, np.zeros(rows.size)
        targets = np.nan_to_num(targets - np.nanmedian(targets))
        spread = np.quantile(np.abs(targets[targets != 0]), 0.9) / 1.645 if targets.any() else 0.0
        crossing = Crossing(
            np.vstack([runs.owners, codes]), sites.weight * _discount(targets, spread)
        )
        fit = crossing.fit(targets, features, penalty, self.ridges, has_noise)
        reduced = crossing.reduced_weights(list(fit.ridges), _task_first(crossing))
        tables, leverage = [], np.zeros(rows.size)
        for f, levels in enumerate(crossing.levels[1:], 1):
            weight, named = crossing.sums(f, reduced[f]), levels >= 0
            precisions, counts = weight + fit.ridges[f], np.bincount(crossing.ids[f])
            held = np.column_stack([weight, fit.effects[f] * precisions, counts])[named]
            tables.append(PersistentTable.of(held[:0]).updated(levels[named], held))
            leverage += reduced[f] / precisions[crossing.ids[f]]
        usual = float(sites.weight.mean())
        return type(self)(self.sources, tables, fit.ridges, fit.noise, usual), leverage

    def homes_of(self, rows: Rows, weights: Floats) -> PersistentTable:
        """Return the homes of tasks that have these grouped rows alone."""
        runs, codes, nobody = group_rows(rows.task), self.codes(rows), no_homes(len(self.sources))
        homes = Homes.of(nobody.get(runs.tasks))._replace(code=codes[:, runs.starts[:-1]])
        return self.housed(nobody, homes, codes, runs, weights)[0]

    def rebased(self, homes: PersistentTable) -> tuple[Self, PersistentTable, Floats]:
        """Refit the variances without the rows. Also return the homes, and each summary's shift."""
        ridges = self.ridges.copy()
        for f, table in enumerate(self.levels, 1):
            weight, total, counts = table.dense().T
            weight, total = weight[counts > 1], total[counts > 1]
            for _ in range(4):
                precisions = weight + ridges[f]
                ridges[f] = next_ridge(
                    total / precisions, weight / precisions, self.noise, self.usual_weight
                )
        effects, old = replace(self, ridges=ridges), Homes.of(homes.dense())
        current = old._replace(offset=effects.posterior(old.code)[0])
        return effects, PersistentTable.of(current.rows), effects._shifts(old)

    def held_out(self, rows: Rows, errors: Floats, weights: Floats) -> HeldOut:
        """Take each task out of its levels, given its rows' errors from the line and effects."""
        codes = self.codes(rows)
        precisions = self.posterior(codes)[1]
        crossing = Crossing(np.vstack([rows.task, codes]), weights)
        room = (crossing.sums(0, weights) + self.ridges[0])[crossing.ids[0]]
        errors = errors - crossing.sums(0, weights * errors)[crossing.ids[0]] / room
        offset, crossed, nested = np.zeros((3, rows.size))
        ones = np.ones(rows.size)
        sizes = crossing.sums(0, ones)[crossing.ids[0]]
        for f, precision in enumerate(precisions, 1):
            own = crossing.cell_sums(0, f, weights) * crossing.loadings[f]
            others = np.maximum(precision - own * (1 - own / room), self.ridges[f])
            offset -= crossing.cell_sums(0, f, weights * errors) * crossing.loadings[f] / others
            is_nested = crossing.cell_sums(0, f, ones) == sizes
            crossed += self.noise / others * ~is_nested
            nested += self.noise / others * is_nested
        return HeldOut(offset, crossed, nested, self.usual_weight / self.ridges[0])

    def without(self, levels: dict[int, Ints]) -> Self:
        """Return the effects with nothing of each source's `levels`."""
        tables = [
            table.cleared(levels[source]) if source in levels else table
            for source, table in zip(self.sources, self.levels, strict=True)
        ]
        return replace(self, levels=tables)

    def packed(self) -> Self:
        return replace(self, levels=[x.packed() for x in self.levels])

    def _shifts(self, homes: Homes) -> Floats:
        changes = homes.weight * (self.posterior(homes.code)[0] - homes.offset)
        return np.asarray(changes.sum(axis=0) / np.maximum(homes.total, 1e-300))

    def housed(
        self, table: PersistentTable, homes: Homes, codes: Ints, runs: TaskRuns, weights: Floats
    ) -> tuple[PersistentTable, Floats]:
        """Count rows towards their tasks' homes, and return the offsets to store them with."""
        at_home, firsts = codes == homes.code[:, runs.owners], runs.starts[:-1]
        offset = np.where(homes.weight > 0, homes.offset, self.posterior(homes.code)[0])
        stored = np.where(at_home, offset[:, runs.owners], self.posterior(codes)[0])
        total = homes.total + np.add.reduceat(weights, firsts)
        weight = homes.weight + np.add.reduceat(weights * at_home, firsts, axis=1)
        table = table.updated(runs.tasks, Homes(total, homes.code, weight, offset).rows)
        return table, stored.sum(axis=0)


def no_homes(n_groups: int) -> PersistentTable:
    return PersistentTable.of(np.zeros((0, 1 + 3 * n_groups)))


def _task_first(rows: Crossing) -> list[int]:
    """Return the task, whose level is never known, and then the groups from fine to coarse."""
    return [0, *(1 + np.argsort(-rows.sizes[1:], kind="stable")).tolist()]


def _discount(errors: Floats, spread: float) -> Floats:
    limit = _WILD * spread
    return np.asarray((limit / np.maximum(np.abs(errors), limit)) ** 2) if limit else 0 * errors + 1


@dataclass(frozen=True)
class LevelUsers:
    """Which tasks have used each level of a pooled column, as far as forgetting needs to know.

    It holds one more than each level's least and greatest task id, by the column's number as text.
    A level that only forgotten tasks used has both among them. So may a rare one that other tasks
    used too, but it is dropped only if the row sample has none of their rows either.
    """

    tables: dict[str, PersistentTable] = field(default_factory=dict)

    def of(self, source: int, codes: Ints) -> Ints:
        """Return (2, n_codes) task ids, which are -1 where the level has had no row."""
        return np.ascontiguousarray(self.tables.get(str(source), _NOBODY).get(codes).T - 1)

    def after(self, rows: Rows, sources: list[int]) -> Self:
        """Return the users after these rows, in the columns `sources`."""
        if not sources:
            return self
        tables = dict(self.tables)
        for source in sources:
            codes, table = level_codes(rows.values[:, source]), tables.get(str(source), _NOBODY)
            levels, places = np.unique(codes[codes >= 0], return_inverse=True)
            ends, tasks = table.get(levels), rows.task[codes >= 0] + 1
            np.maximum.at(ends[:, 1], places, tasks)
            ends[:, 0] = np.where(ends[:, 0], ends[:, 0], ends[:, 1])
            np.minimum.at(ends[:, 0], places, tasks)
            tables[str(source)] = table.updated(levels, ends)
        return type(self)(tables)

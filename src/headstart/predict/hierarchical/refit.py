"""Give an output new units, priors and learned features.

The linear summaries carry over, unless their sites are made again. New trees or knots make the
flexible summaries meaningless, so every task's is rebuilt from its rows in the sample, or carried
over if it has none there.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from headstart._utils.arrays import Bools, Floats, Ints
from headstart.predict.families.likelihood import Observed
from headstart.predict.hierarchical.boosting import N_FOLDS
from headstart.predict.hierarchical.expectation_propagation import Remade, SitePasses, Summariser
from headstart.predict.hierarchical.experts import (
    SLOPES,
    STARTS_FROM,
    TREES_CORRECT,
    Fitter,
    affordable_sweeps,
    fit_experts,
    flexible_experts,
    flexible_start,
    linear_experts,
)
from headstart.predict.hierarchical.features import FeatureMap
from headstart.predict.hierarchical.output import (
    ExpertGroup,
    FlexibleExperts,
    Output,
    Response,
    Summaries,
)
from headstart.predict.hierarchical.random_effects import HeldOut
from headstart.predict.hierarchical.reservoir import in_turns
from headstart.predict.hierarchical.screening import Screen, screen
from headstart.predict.hierarchical.statistics import TaskStatistics
from headstart.predict.preprocessing.encoder import Encoder
from headstart.predict.preprocessing.rows import Rows
from headstart.predict.preprocessing.scaler import Scaling

_VALUES_TO_FIT_BY = 2**19  # thousands of rows, for a regression on tens of features
_LEAST_ROWS = 4096
_RIDGE = 1e-3  # in rows: it only settles features that are collinear
_TASKS_AT_A_TIME = 4096

# A refit reads a random sample of tasks, so its cost grows far more slowly than their number.
_FIT_TASKS = 1000  # of full size: a variance is then known to 5%
_FIT_TASKS_GROW_FROM = 100_000  # tasks, as their square root
_LEAST_FIT_ROWS = 12_000  # where tasks are short
_MOST_FIT_VALUES = 2**23  # 64 MB
_ENOUGH_UNSEEN = 200  # tasks left over to try the experts on; with fewer, all are fitted

_TREE_ROWS = 2**15  # more cost time and gain little
_TREE_RUN = 16  # rows of a task that show its level
_YOUNG = 256  # rows: until then the priors may be too crude to make sites from
_SITE_ROUNDS = 2  # in which the flexible sites and their prior settle in turn


@dataclass(frozen=True)
class Carrier:
    """Carries the flexible summaries of tasks that have left the row sample to new features.

    Such a task has no rows to rebuild its summary from. But new trees and ramps are nearly a linear
    function of the old ones, which the sample shows, and a summary can be taken through any linear
    map. What the map misses is uncorrelated with what it keeps, so it counts as noise.

    Attributes
    ----------
    statistics, scaling
        The old summaries, and the units to read them in.
    matrix
        The map from their features to the new ones.
    """

    statistics: TaskStatistics
    scaling: Scaling
    matrix: Floats

    @classmethod
    def fit(
        cls,
        old: Output,
        past: Summaries,
        encoder: Encoder,
        kept: Rows,
        scaling: Scaling,
        features: FeatureMap,
    ) -> Self:
        """Start from the `old` flexible summaries, or else from the linear ones."""
        most = max(_VALUES_TO_FIT_BY // encoder.n_features, _LEAST_ROWS)
        rows = kept.take(slice(None, None, 1 + kept.size // most))
        design = encoder.design(rows.values)
        new, before = (each.apply(design)[0] for each in (scaling, old.linear.scaling))
        # One wild cell would decide the regression.
        far = (np.abs(new) > scaling.reach) | (np.abs(before) > old.linear.scaling.reach)
        usual = far.sum(axis=1) == far.sum(axis=1).min()
        tasks, new, before = rows.task[usual], new[usual], before[usual]
        new = features.apply(new, features.folds(tasks))[:, :-1]
        source, linear = (past.linear, old.linear.scaling), np.arange(encoder.n_features)
        if old.flexible is not None and past.flexible is not None:
            source = past.flexible, old.flexible.group.scaling
            before = old.flexible.features.apply(before, old.flexible.features.folds(tasks))
            linear[1:] += old.flexible.features.columns.linear.start - 1
        x = before[:, :-1]
        matrix = np.linalg.solve(x.T @ x + _RIDGE * np.eye(x.shape[1]), x.T @ new)
        own = np.append(0, np.arange(new.shape[1])[features.columns.linear])
        matrix[:, own] = 0.0
        matrix[np.ix_(linear, own)] = _restandardising(old.linear.scaling, scaling)
        return cls(*source, np.asarray(matrix, float))

    def into(self, statistics: TaskStatistics, tasks: Ints) -> TaskStatistics:
        """Return new summaries that also have these tasks, which they lack."""
        parts = [statistics]
        for first in range(0, len(tasks), _TASKS_AT_A_TIME):
            some = tasks[first : first + _TASKS_AT_A_TIME]
            past = self.statistics.read(some, self.scaling)
            targets = past.rows[:, -1] * self.scaling.scale[-1]
            rows = np.column_stack([past.rows[:, :-1] @ self.matrix, targets])
            origin = np.append(np.zeros(self.matrix.shape[1]), self.scaling.centre[-1])
            parts.append(TaskStatistics.of_past(some, past._replace(rows=rows), origin))
        return TaskStatistics.joined(parts)


def _restandardising(old: Scaling, new: Scaling) -> Floats:
    """Return the matrix that takes a row of features from one standard unit to another."""
    matrix = np.diag((old.scale * new.factor)[:-1])
    shifts, gaps = ((old.centre - new.centre) * new.factor)[:-1], new.gaps[:-1]
    matrix[0] += shifts
    marked = np.flatnonzero(gaps > 0)
    matrix[gaps[marked], marked] -= shifts[marked]  # a missing number is 0 in any unit
    return matrix


class RefitTasks(NamedTuple):
    """The ids that a refit screens, and which of them the priors are fitted to."""

    ids: Ints
    is_fitted: Bools


def choose_tasks(sizes: Floats, width: int, present: Ints, rng: np.random.Generator) -> RefitTasks:
    """Draw tasks to fit the priors to and, where there are enough, as many that they never see.

    `sizes` are the rows of each task's summary, by its id, and `width` is their length.
    """
    growth = math.sqrt(max(len(present) / _FIT_TASKS_GROW_FROM, 1))
    rows = int(max(_FIT_TASKS * width, _LEAST_FIT_ROWS) * growth)
    most = min(rows, _MOST_FIT_VALUES // width)
    tasks = rng.choice(present, min(len(present), 2 * most), replace=False)
    sizes = np.cumsum(sizes[tasks])
    tasks, is_fitted = tasks[sizes <= 2 * most], sizes[sizes <= 2 * most] <= most
    if np.count_nonzero(~is_fitted) < min(_ENOUGH_UNSEEN, len(tasks) // 5):
        is_fitted[:] = True
    order = tasks.argsort()
    return RefitTasks(tasks[order], is_fitted[order])


class Refitted(NamedTuple):
    """An output after a refit.

    Attributes
    ----------
    trust : (n_screened,)
    without_fold
        Returns, for each fold of task ids, the output with priors that did not see that fold.
    held_out
        Returns the groups' effects on each kept row, as they would be without its task.
    serving
        Returns the output with only the given experts, and its summaries. Until then the flexible
        ones may lack the tasks that the refit did not read: work saved if those experts rest.
    """

    output: Output
    summaries: Summaries
    response: Response
    trust: Floats
    without_fold: Callable[[], list[Output]]
    held_out: Callable[[], HeldOut | None]
    serving: Callable[[list[str]], tuple[Output, Summaries]]


@dataclass(frozen=True)
class Refit:
    """What one refit of any output works from.

    Attributes
    ----------
    experts
        Those to refit.
    kept
        The row sample, grouped by task and shuffled within it. `is_whole` if it has every row.
    absent
        The tasks that have left the sample, ascending.
    is_new : bool
        Whether the outputs have no summaries yet, so that `kept` has to give them.
    is_routine : bool
        Whether the last refit had as many tasks to draw from, so that one more step will do.
    effort : float
        How many usual refits' work the linear priors may take, to make up for any skipped.
    """

    encoder: Encoder
    experts: list[str]
    tasks: RefitTasks
    n_tasks: int
    kept: Rows | None
    is_whole: bool
    absent: Ints
    is_new: bool
    is_routine: bool
    effort: float
    rng: np.random.Generator
    n_threads: int

    def apply(self, output: Output, past: Summaries, response: Response) -> Refitted:
        group, statistics, homes, old = output.linear, past.linear, past.homes, output
        # A thinned sample lacks rows, so it replaces only sites that are plainly wrong.
        stale = not response.likelihood.is_exact and (self.is_whole or response.family.has_shifted)
        if self.kept is not None and (self.is_new or stale or (response.effects and self.is_whole)):
            if response.effects and not self.is_new:  # the groups are fitted beside every feature
                scaling = screen(statistics, self.tasks.ids, group.scaling.gaps).scaling
                group = replace(group, scaling=scaling) if response.likelihood.is_exact else group
            group, statistics, response, sites = self._make_sites_again(
                self.kept, group, response, statistics
            )
            if response.effects:
                homes = response.effects.homes_of(self.kept, sites.weight)
        elif response.effects:
            effects, homes, shifts = response.effects.rebased(homes)
            response, statistics = replace(response, effects=effects), statistics.shifted(shifts)
            if len(self.absent) and past.flexible:
                past = replace(past, flexible=past.flexible.shifted(shifts))
        wanted = linear_experts(self.experts) or [STARTS_FROM]
        group = replace(group, serving=wanted)
        if flexible_experts(self.experts):
            wanted = [*wanted, STARTS_FROM, TREES_CORRECT]
        group, seen, fitter = self._fit_linear(group, statistics, response, wanted)
        if response.likelihood.has_noise:
            trusted = statistics.read(self.tasks.ids[seen.trust > 0], group.scaling)
            group = replace(group, task_noise=group.fit_task_noise(trusted))
        group = replace(group, priors=fitter.priors)  # any others are in units that are gone
        output = Output(len(self.experts), group, None, response.effects)
        summaries, fitters, complete = Summaries(statistics, None, homes), [fitter], None
        if self.kept is not None and flexible_experts(self.experts):
            source = (old, past) if old.flexible else (output, summaries)
            experts, read, fitter, complete = self._fit_flexible(
                self.kept, group, response, seen, source
            )
            summaries = replace(summaries, flexible=read)
            output, fitters = replace(output, flexible=experts), [*fitters, fitter]
        if response.effects and self.is_whole:
            output = output.with_joint_variance()

        def serving(awake: list[str]) -> tuple[Output, Summaries]:
            own = output.only(awake)
            flexible = complete() if own.flexible and complete else None
            return own, replace(summaries, flexible=flexible)

        return Refitted(
            output,
            summaries,
            response,
            seen.trust,
            lambda: self._jackknife(output, summaries, fitters, seen),
            lambda: self._held_out(group, response),
            serving,
        )

    def _fitter(
        self,
        statistics: TaskStatistics,
        scaling: Scaling,
        seen: Screen,
        *settings: object,
        effort: float = 1.0,
    ) -> Fitter:
        trust = seen.trust * self.tasks.is_fitted
        tasks = statistics.quadratics(self.tasks.ids, scaling, trust if trust.any() else seen.trust)
        return Fitter(tasks, tasks.n_observations, *settings, affordable_sweeps(tasks, effort))  # type: ignore[arg-type,call-arg]

    def _fit_linear(
        self, old: ExpertGroup, statistics: TaskStatistics, response: Response, wanted: list[str]
    ) -> tuple[ExpertGroup, Screen, Fitter]:
        seen = screen(statistics, self.tasks.ids, old.scaling.gaps)
        free = seen.varies | (self.encoder.blocks == 0)
        settings = self.encoder.blocks, free, old.penalty, response.likelihood.has_noise
        fitter = self._fitter(statistics, seen.scaling, seen, *settings, effort=self.effort)
        fitter.previous, fitter.is_routine = old.priors, self.is_routine
        priors = old.priors | fit_experts(fitter, wanted)
        return ExpertGroup(seen.scaling, old.serving, priors, fitter.penalty), seen, fitter

    def _make_sites_again(
        self, kept: Rows, group: ExpertGroup, response: Response, old: TaskStatistics
    ) -> Remade:
        passes = SitePasses(
            Summariser(self.encoder, kept, self.n_threads),
            old.without(np.unique(kept.task)) if len(self.absent) else None,
            lambda own, sums, aim: self._fit_linear(own, sums, aim, own.serving[:1])[0],
        )
        is_cold = self.is_new or kept.size <= _YOUNG or response.family.has_shifted
        return passes.run(group, response, is_cold)

    def _held_out(self, group: ExpertGroup, response: Response) -> HeldOut | None:
        if response.effects is None or self.kept is None:
            return None
        summariser = Summariser(self.encoder, self.kept, self.n_threads)
        sites = summariser.summarise(group.only(), response).sites
        errors = group.errors(summariser.within_reach(group.scaling), sites)
        return response.effects.held_out(self.kept, errors, sites.weight)

    def _fit_flexible(
        self,
        kept: Rows,
        linear: ExpertGroup,
        response: Response,
        seen: Screen,
        source: tuple[Output, Summaries],
    ) -> tuple[FlexibleExperts, TaskStatistics, Fitter, Callable[[], TaskStatistics]]:
        """Fit to the refit's tasks. Also return a function that summarises every task.

        Tasks that have left the sample are carried over from `source`.
        """
        likelihood = response.likelihood
        features = self._fit_features(kept, linear, response, seen)
        anchor, penalty, blocks = flexible_start(
            linear.priors[STARTS_FROM],
            linear.penalty,
            self.encoder.blocks,
            features.columns,
        )
        scaling = linear.scaling.of_target(len(blocks) + 1)
        summariser = Summariser(self.encoder, kept, self.n_threads, (linear.scaling, features))
        is_read = np.isin(kept.task, self.tasks.ids)
        is_partial = features.n_folded and 0 < 2 * is_read.sum() < kept.size
        reader = replace(summariser, rows=kept.take(is_read)) if is_partial else summariser
        name, free = SLOPES.name, np.diag(anchor.residual) > 0
        group = ExpertGroup(scaling, [name], {name: anchor}, penalty, linear.task_noise)
        carrier, is_chosen = None, np.isin(self.absent, self.tasks.ids)
        if len(self.absent):
            carrier = Carrier.fit(*source, self.encoder, kept, linear.scaling, features)
        for _ in range(1 if likelihood.is_exact else _SITE_ROUNDS):
            statistics = reader.summarise(group, response).statistics
            statistics = carrier.into(statistics, self.absent[is_chosen]) if carrier else statistics
            settings = blocks, free, group.penalty, likelihood.has_noise
            fitter = self._fitter(statistics, scaling, seen, *settings)
            fitter.columns, fitter.start, fitter.anchor = features.columns, group.reference, anchor
            group = replace(group, priors=dict(fit_experts(fitter, [name])), penalty=fitter.penalty)

        def summaries() -> TaskStatistics:
            own, left = statistics, self.absent[~is_chosen]
            if is_partial:
                own, left = summariser.summarise(group, response).statistics, self.absent
            return carrier.into(own, left) if carrier else own

        serving = flexible_experts(self.experts)
        fitted = replace(group, serving=serving, priors=fit_experts(fitter, serving))
        return FlexibleExperts(features, fitted), statistics, fitter, summaries

    def _fit_features(
        self, kept: Rows, linear: ExpertGroup, response: Response, seen: Screen
    ) -> FeatureMap:
        trusted = np.isin(kept.task, self.tasks.ids[seen.trust == seen.trust.max()])
        usable = np.flatnonzero(trusted & (response.observe(kept).weight > 0))
        usable = usable if len(usable) else np.arange(kept.size)
        positions = usable[in_turns(kept.task[usable], _TREE_RUN, _TREE_ROWS, self.rng)]
        rows, likelihood = kept.take(positions), response.likelihood
        observed, (centre, scale) = response.observe(rows), linear.units
        if not likelihood.has_noise:
            observed = observed._replace(offset=observed.offset + centre)
        else:  # squared error on the sites, in standard units
            if not likelihood.is_exact:
                summariser = Summariser(self.encoder, rows, self.n_threads)
                observed = summariser.summarise(linear.only(), response).sites
            target = (observed.target - observed.offset - centre) / (scale or math.inf)
            observed = Observed(target, observed.weight, np.zeros(rows.size))
        return FeatureMap.fit(
            linear.scaling.apply(self.encoder.design(rows.values))[0],
            observed,
            rows.task,
            positions,
            self.encoder,
            linear.priors[TREES_CORRECT],
            seen.varies,
            likelihood=likelihood,
            n_tasks=self.n_tasks,
            rng=self.rng,
            n_threads=self.n_threads,
        )

    def _jackknife(
        self, output: Output, summaries: Summaries, fitters: list[Fitter], seen: Screen
    ) -> list[Output]:
        ids = self.tasks.ids
        trusts = [seen.trust * (ids % N_FOLDS == fold) for fold in range(N_FOLDS)]
        if not self.tasks.is_fitted.all() or not all(trust.any() for trust in trusts):
            return [output] * N_FOLDS

        def without_each(
            group: ExpertGroup, statistics: TaskStatistics, fitter: Fitter
        ) -> list[ExpertGroup]:
            folds = [statistics.quadratics(ids, group.scaling, trust) for trust in trusts]
            priors = zip(*(fitter.without_each(name, folds) for name in group.serving), strict=True)
            return [replace(group, priors=dict(zip(group.serving, p, strict=True))) for p in priors]

        linear = without_each(output.linear, summaries.linear, fitters[0])
        if (experts := output.flexible) is None or summaries.flexible is None:
            return [replace(output, linear=group) for group in linear]
        others = without_each(experts.group, summaries.flexible, fitters[1])
        return [
            replace(output, linear=group, flexible=replace(experts, group=other))
            for group, other in zip(linear, others, strict=True)
        ]

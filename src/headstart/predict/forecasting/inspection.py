"""What a forecaster's filters have learned, in the user's own columns and units.

The views describe one filter: the additive one under a Gaussian family, and otherwise the one on
the family's link. A coefficient in the user's units is a linear function of that filter's state.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from scipy.linalg import block_diag

from headstart._utils.arrays import Floats, Ints
from headstart.basis.crossed import Crossing
from headstart.errors import InputError
from headstart.predict.families.gaussian import Gaussian
from headstart.predict.forecasting import kalman
from headstart.predict.forecasting.blend import BLEND
from headstart.predict.forecasting.design import GAP, NUMBER, TREND
from headstart.predict.forecasting.experts.state_space import StateSpace, WithoutTrend, WithTrend
from headstart.predict.forecasting.fleet import Fleet
from headstart.predict.forecasting.rates import view_of
from headstart.predict.forecasting.scales import LinkScale, LogScale
from headstart.predict.forecasting.tasks import Tasks
from headstart.predict.inspection.variance import is_nested
from headstart.predict.model import Coefficients, Table
from headstart.predict.preprocessing.encoder import Encoder, level_codes
from headstart.tables.time_column import DAY, TimeColumn

_LATEST_TIMES = 12


class _Posteriors(NamedTuple):
    """Tasks' level, slope, deviation and coefficients of the design, on the scale of the views.

    Attributes
    ----------
    means : (n_tasks, size)
    roots : (n_tasks, size, rank)
        Of the covariances.
    noises, factors : (n_tasks,)
        The variance of each task's noise, and what 1 in its filter stands for.
    """

    means: Floats
    roots: Floats
    noises: Floats
    factors: Floats


class _Group(NamedTuple):
    """A group's variance, and its levels' effects and their variances. The last is unknown."""

    variance: float
    means: Floats
    doubts: Floats


@dataclass(frozen=True)
class Inspector:
    fleet: Fleet
    tasks: Tasks
    encoder: Encoder
    time_column: int
    expert: StateSpace
    head: int

    @classmethod
    def of(
        cls, fleet: Fleet, tasks: Tasks, encoder: Encoder, time: int, name: str | None, head: int
    ) -> Self:
        name = name or (WithTrend if isinstance(fleet.family, Gaussian) else WithoutTrend).tag
        if not isinstance(
            expert := fleet.ensembles[head].experts.get(name), WithTrend | WithoutTrend
        ):
            raise InputError(
                f"with time, expert must be {WithTrend.tag} or {WithoutTrend.tag}; got {name!r}",
                value=name,
            )
        return cls(fleet, tasks, encoder, time, expert, head)

    def coefficients(self, tasks: Ints) -> Coefficients:
        """The intercept and the time's slope give the task's present line, without its season."""
        found, to_user = self._posteriors(tasks), self._to_user
        errors = np.linalg.norm(to_user @ found.roots, axis=2)
        return Coefficients(self.encoder.feature_names, found.means @ to_user.T, errors)

    def shared_basis(self, n_directions: int) -> Table:
        """Return the mean of tasks' coefficients, and the directions of their variance."""
        found, to_user = self._everyone, self._to_user
        own = found.means @ to_user.T
        # The tasks' true coefficients vary as their estimates do, plus what each leaves unknown.
        apart, roots = own - own.mean(axis=0), to_user @ found.roots
        spread = (apart.T @ apart + np.einsum("tik,tjk->ij", roots, roots)) / len(own)
        sizes = np.sqrt(np.maximum(spread.diagonal(), 1e-300))
        values, axes = np.linalg.eigh(spread / np.outer(sizes, sizes))
        steps = (axes * np.sqrt(np.maximum(values, 0)))[:, ::-1][:, :n_directions]
        steps *= np.sign(steps[np.abs(steps).argmax(axis=0), np.arange(steps.shape[1])])
        return {
            "feature": np.array(self.encoder.feature_names, object),
            "mean": own.mean(axis=0),
            "spread": np.sqrt(spread.diagonal()),
            **{f"direction_{k}": sizes * step for k, step in enumerate(steps.T, 1)},
        }

    def group_effects(self, group: str | None) -> Table:
        sources, groups = self.encoder.sources, self._groups()[1]
        names = [sources[j].name for j in groups]
        if group is not None and group not in names:
            raise InputError(f"group must be one of {names}; got {group!r}", value=group)
        none = np.zeros(0)
        parts = [(none.astype(object), none.astype(object), none, none, none.astype(np.int64))]
        for j, (_, means, doubts) in groups.items():
            if group in (None, sources[j].name):
                labels = sources[j].levels.present
                codes = sources[j].levels.find(labels)
                counts = np.bincount(self._codes(j) + 1, minlength=sources[j].levels.size + 1)[1:]
                known = np.minimum(codes, len(means) - 1)
                name = np.full(len(codes), sources[j].name, object)
                errors = np.sqrt(doubts[known])
                parts.append((name, np.array(labels, object), means[known], errors, counts[codes]))
        columns = map(np.concatenate, zip(*parts, strict=True))
        return dict(zip(("group", "level", "effect", "std_error", "n_rows"), columns, strict=True))

    def variance_components(self, task: str) -> Table:
        (own, groups), panel, sources = self._groups(), self.tasks.panel, self.encoder.sources
        names = [task, *(sources[j].name for j in groups)]
        variances = [own, *(each.variance for each in groups.values())]
        sizes = [panel.n_tasks, *(len(sources[j].levels.present) for j in groups)]
        codes, finest_first = [panel.task, *map(self._codes, groups)], np.argsort(sizes)[::-1]
        holders = [
            next((names[g] for g in finest_first if sizes[g] < n and is_nested(x, codes[g])), "")
            for n, x in zip(sizes, codes, strict=True)
        ]
        if self.expert.scale.likelihood(self.fleet.context.view).has_noise:
            names, sizes, holders = [*names, "noise"], [*sizes, panel.n_rows], [*holders, ""]
            variances.append(float(self._everyone.noises.mean()))
        return {
            "source": np.array(names, object),
            "variance": np.array(variances),
            "n_levels": np.array(sizes),
            "nested_in": np.array(holders, object),
        }

    def seasonal_shapes(self, column: TimeColumn, n_directions: int) -> Table:
        """Return one cycle of each season, from the latest time on."""
        design, clock, panel = self.fleet.design, self.fleet.clock, self.tasks.panel
        seasons, population, found = design.seasons, self.expert.population, self._everyone
        harmonics = slice(design.n_fixed, design.n_fixed + 2 * len(seasons.frequencies))
        mean = found.means[:, kalman.N_MOVING :][:, harmonics].mean(axis=0)
        spread = population.spread[harmonics, harmonics] * population.prior_scale
        root = np.linalg.cholesky(spread) * np.median(found.factors)
        if not panel.n_tasks:
            raise InputError("the shapes start at the latest row, and this model has none yet")
        latest = panel.time[[np.argmax(panel.time[:, 0])]]
        names = ["mean", "spread", *(f"direction_{k + 1}" for k in range(n_directions))]
        periods, stamps, shapes = [np.zeros(0)], [latest[:0]], [np.zeros((0, len(names)))]
        for owner, period in enumerate(seasons.periods.tolist()):
            n_steps = period * (clock.open_slots.mean() if len(clock.open_slots) else 1.0)
            stamps.append(clock.ahead(column, latest, max(round(n_steps), 1))[0])
            rows = panel.rows.take(np.zeros(len(stamps[-1]), int))._replace(time=stamps[-1])
            own = design.columns(self.fleet.points(rows))[:, harmonics] * np.tile(
                seasons.owners == owner, 2
            )
            vectors, sizes, _ = np.linalg.svd(own @ root, full_matrices=False)
            directions = np.pad(vectors * sizes, ((0, 0), (0, n_directions)))[:, :n_directions]
            directions *= np.where(directions.max(axis=0) < -directions.min(axis=0), -1, 1)
            shapes.append(
                np.column_stack([own @ mean, np.linalg.norm(own @ root, axis=1), directions])
            )
            periods.append(np.full(len(own), period))
        table = np.vstack(shapes)
        return {
            "season": np.concatenate(periods),
            "time": column.write(np.vstack(stamps)),
            "scale": np.full(len(table), self.expert.scale.tag, object),
            **dict(zip(names, table.T, strict=True)),
        }

    @cached_property
    def _everyone(self) -> _Posteriors:
        """All tasks or, in a shared part that has none yet, a new one."""
        return self._posteriors(
            self.tasks.panel.ids if self.tasks.panel.n_tasks else np.array([-1])
        )

    def _codes(self, column: int) -> Ints:
        return level_codes(self.tasks.panel.values[:, column])

    def _posteriors(self, tasks: Ints) -> _Posteriors:
        expert, design, n = self.expert, self.fleet.design, kalman.N_MOVING
        series, prior = self.tasks.series(self.fleet, tasks, self.head), expert.population
        states = expert.with_prior(
            self.tasks.states_of(tasks, self.head)[expert.tag], series, design
        )
        (chosen, filters), units = expert.likeliest(states), states[:, 0]
        means, covariances = kalman.unpacked(filters, n + expert.basis.shape[1])
        scales = np.ones(len(tasks))
        if expert.scale.likelihood(self.fleet.context.view).has_noise:
            squares = prior.prior_rows * prior.prior_scale + filters[:, kalman.SQUARES]
            scales = squares / (prior.prior_rows + filters[:, kalman.COUNT])

        values = np.vstack([series.rows.values, np.full(len(self.encoder.sources), np.nan)])
        levels = design.levels(values[np.where(series.lengths > 0, series.starts[1:] - 1, -1)])
        widen = block_diag(np.eye(n), expert.basis)
        means = means @ widen.T + np.pad(prior.prior_means(levels), ((0, 0), (n, 0)))
        is_log = isinstance(expert.scale, LogScale)
        factors = expert.scale.unit * (np.ones(len(units)) if is_log else units)
        means *= factors[:, None]
        means[:, n] += (
            expert.scale.centre + np.log(units) if is_log else expert.scale.centre * units
        )
        sizes, axes = np.linalg.eigh(covariances * (scales * factors**2)[:, None, None])
        roots = widen @ (axes * np.sqrt(np.maximum(sizes, 0))[:, None])
        if isinstance(expert.scale, LinkScale) and self.fleet.context.view.high == 1:
            # Chances are averaged over the doubt, which flattens their log-odds (MacKay, 1992).
            level = roots[:, [kalman.LEVEL, kalman.DEVIATION, n]].sum(axis=1)
            doubt = np.sum(level**2, axis=1) + np.sum(roots[:, n + design.n_fixed :] ** 2, (1, 2))
            flatter = 1 / np.sqrt(1 + np.pi / 8 * doubt)
            means, roots = means * flatter[:, None], roots * flatter[:, None, None]
        return _Posteriors(means, roots, scales * factors**2 * expert.dynamics[chosen, 0], factors)

    @cached_property
    def _to_user(self) -> Floats:
        """The (n_features, size) matrix that takes `_Posteriors` to the user's coefficients."""
        design, clock, encoder, n = (
            self.fleet.design,
            self.fleet.clock,
            self.encoder,
            kalman.N_MOVING,
        )
        features = [(j, NUMBER) for j in encoder.numeric.tolist()]
        features += [(j, GAP if code < 0 else code) for j, code in encoder.indicators.tolist()]
        size = n + len(design.blocks)
        matrix, first = np.zeros((1 + len(features), size)), size - len(design.features)
        matrix[0, [kalman.LEVEL, n]] = 1.0
        for k, (j, kind) in enumerate(design.features.tolist()):
            if (j, kind) in features:
                centre, scale = design.limits[:2, k]
                matrix[[0, 1 + features.index((j, kind))], first + k] = -centre / scale, 1 / scale
        step = clock.step if clock.kind == "number" else clock.seconds / DAY
        time = 1 + features.index((self.time_column, NUMBER))
        trend = self.expert.has_trend / max(design.last - design.first, 1.0)
        matrix[time, [kalman.SLOPE, n + TREND]] = 1 / step, trend / step
        matrix[0] -= matrix[time] * step * design.last
        return matrix

    def _groups(self) -> tuple[float, dict[int, _Group]]:
        """Return the variance of tasks' own levels, and each pooled column's effects.

        Groups that cut across tasks are the filter's own. Those that hold whole tasks have their
        variances from random intercepts that are fitted to the tasks' present levels.
        """
        if not self.tasks.panel.n_tasks:
            raise InputError("groups are measured on the tasks, and this model has none yet")
        found, design, crossed = self._everyone, self.fleet.design, self.expert.crossed
        factor, groups = float(np.median(found.factors)), {}
        for j, means, doubts in zip(
            design.crossed.tolist(), crossed.means, crossed.variances, strict=True
        ):
            groups[j] = _Group(factor**2 * doubts[-1], factor * means, factor**2 * doubts)
        levels = found.means[:, kalman.LEVEL] + found.means[:, kalman.N_MOVING]
        nested = [j for j in self.encoder.pooled if j not in groups]
        if not nested:
            return float(levels.var(ddof=len(levels) > 1)), groups
        lasts = self.tasks.panel.bounds(np.unique(self.tasks.panel.task))[1] - 1
        ones, codes = np.ones(len(levels)), np.array([self._codes(j)[lasts] for j in nested])
        rows = Crossing(codes, ones)
        fit = rows.fit(levels, ones[:, None], np.zeros(1), np.ones(len(nested)), has_noise=True)
        for f, (j, doubts) in enumerate(zip(nested, rows.variances(fit.ridges), strict=True)):
            variance, size = fit.noise / fit.ridges[f], codes[f].max() + 2
            groups[j] = _Group(variance, self._head_starts(j, size), np.full(size, variance))
            groups[j].doubts[rows.levels[f]] = fit.noise * doubts
        return fit.noise, dict(sorted(groups.items()))

    def _head_starts(self, column: int, size: int) -> Floats:
        """Return what each level adds to a new task's forecasts of the latest times."""
        fleet, panel = self.fleet, self.tasks.panel
        latest = np.unique(panel.time[:, 0], return_index=True)[1][-_LATEST_TIMES:]
        rows = panel.rows.take(np.tile(latest, size))
        is_text = [each.is_text is not False or each.is_outside for each in self.encoder.sources]
        values = np.tile(np.where(is_text, np.nan, fleet.scaling.centre), (rows.size, 1))
        values[:, column] = np.append(np.arange(size - 1), np.nan).repeat(len(latest))
        rows = rows._replace(values=values, task=np.full(rows.size, -1))
        rates = self.tasks.forecast(fleet, rows)[self.head].rates[BLEND]
        scores = view_of(fleet.family).to_link(rates).reshape(size, -1).mean(axis=1)
        return np.append(scores[:-1] - scores[:-1].mean(), 0.0)

"""Build tasks' summaries from the row sample, whatever order the rows first came in."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from headstart._utils.arrays import Floats
from headstart.predict.experts.group import ExpertGroup
from headstart.predict.experts.output import Response, with_sites
from headstart.predict.families.base import Fitted
from headstart.predict.families.likelihood import Observed
from headstart.predict.features.feature_map import FeatureMap
from headstart.predict.inputs.encoding import Encoder
from headstart.predict.inputs.rows import Rows
from headstart.predict.state.buffers import TaskRuns, group_rows
from headstart.predict.state.scaling import Scaling
from headstart.predict.state.task_statistics import TaskStatistics

_VALUES_AT_A_TIME = 2**20  # 8 MB of design rows
_MOST_LEVERAGE = 1 - 1e-6  # so that a row can be taken out of a fit that rests on it alone


class Summarised(NamedTuple):
    """The summaries, the rows' sites and, where they are approximations, the fit behind them."""

    statistics: TaskStatistics
    sites: Observed
    fitted: Fitted | None


@dataclass(frozen=True)
class Summariser:
    """Summarises rows that are grouped by task, with the flexible features if they are given."""

    encoder: Encoder
    rows: Rows
    n_threads: int
    flexible: tuple[Scaling, FeatureMap] | None = None

    def summarise(self, group: ExpertGroup, response: Response) -> Summarised:
        """Make sites under the group's reference, in two passes of expectation propagation.

        The first takes each row given its task's earlier ones, and the second given all others.
        """
        observed, likelihood = response.observe(self.rows), response.likelihood
        if likelihood.is_exact:
            return Summarised(self.added(group, observed), observed, None)
        statistics, sites = TaskStatistics.empty(group.n_features + 1), np.array(observed)
        for span, runs, design in self._blocks():
            rows, past = group.scaling.apply(design)[0], statistics.read(runs.tasks, group.scaling)
            own = observed.take(span)
            own = group.filters.run(rows, runs.starts, own, past, likelihood, self.n_threads)[1]
            statistics, sites[:, span] = with_sites(statistics, runs, design, own, group), own

        mean, variance = np.empty((2, self.rows.size))
        asked = observed._replace(weight=np.zeros(self.rows.size))
        for span, runs, design in self._blocks():
            rows, past = group.scaling.apply(design)[0], statistics.read(runs.tasks, group.scaling)
            own = asked.take(span)
            forecast = group.filters.run(rows, runs.starts, own, past, likelihood, self.n_threads)[
                0
            ]
            mean[span], variance[span] = forecast.mean[0], forecast.variance[0]
        noise = float(forecast.noise[0])
        leverage = np.minimum(variance * sites[1] / (noise or 1.0), _MOST_LEVERAGE)
        others = mean + (mean - sites[0]) * leverage / (1 - leverage), variance / (1 - leverage)
        better = likelihood.sites(*others, noise, observed)
        return Summarised(self.added(group, better), better, Fitted(self.rows, mean, leverage))

    def added(self, group: ExpertGroup, sites: Observed) -> TaskStatistics:
        n_tasks = 1 + int(np.count_nonzero(np.diff(self.rows.task)))
        statistics = TaskStatistics.empty(group.n_features + 1).with_room(self.rows.size, n_tasks)
        for span, runs, design in self._blocks():
            statistics = with_sites(statistics, runs, design, sites.take(span), group)
        return statistics

    def within_reach(self, scaling: Scaling) -> Floats:
        """Return the linear design in standard units, with far features held at the edge."""
        standard = scaling.apply(self.encoder.design(self.rows.values))[0]
        return np.clip(standard, -scaling.reach, scaling.reach, out=standard)

    def _blocks(self) -> Iterator[tuple[slice, TaskRuns, Floats]]:
        step = max(_VALUES_AT_A_TIME // self.encoder.n_features, 1)
        if self.rows.size <= step:
            yield self._only_block
        else:
            yield from (self._block(slice(i, i + step)) for i in range(0, self.rows.size, step))

    @cached_property
    def _only_block(self) -> tuple[slice, TaskRuns, Floats]:
        return self._block(slice(0, self.rows.size))

    def _block(self, span: slice) -> tuple[slice, TaskRuns, Floats]:
        tasks, design = self.rows.task[span], self.encoder.design(self.rows.values[span])
        if self.flexible is not None:
            scaling, features = self.flexible
            folds = features.folds(tasks, span.start + np.arange(len(tasks)))
            design = features.apply(scaling.apply(design)[0], folds)
        return span, group_rows(tasks), design

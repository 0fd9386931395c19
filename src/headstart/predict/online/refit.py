"""Give a head new units, priors and learned features.

The linear summaries carry over as they are. New trees or knots make the flexible summaries
meaningless, so every task's is rebuilt from its rows in the sample.
"""

import math
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import logit

from headstart._utils.arrays import Floats, Ints
from headstart.basis.prior import Prior
from headstart.basis.quadratics import Quadratics
from headstart.predict.experts import fitting as experts
from headstart.predict.experts.group import Panel
from headstart.predict.experts.output import Head
from headstart.predict.features.feature_map import FeatureMap
from headstart.predict.inputs.encoding import Encoder
from headstart.predict.state.buffers import group_rows
from headstart.predict.state.row_sample import Kept
from headstart.predict.state.screening import Screen, screen
from headstart.predict.state.task_statistics import Scaling, Summaries

# A refit reads a random sample of tasks, so its cost grows far more slowly than their number.
_FIT_TASKS = 1000  # of full size, up to 100,000 tasks; then it grows as their square root
_LEAST_FIT_ROWS = 12_000
_MOST_FIT_VALUES = 2**23

_WORK_A_FIT = 1e9  # multiplications that one expert's fit may spend, beyond its first sweep
_MOST_SWEEPS = 12
_LEAST_PASSES, _MOST_PASSES = 3, 8  # to make stand-ins again; a rare class takes the most
_SETTLED_LOG_ODDS = 0.1
_VALUES_AT_A_TIME = 2**20


@dataclass(frozen=True)
class Refit:
    """One refit of one head.

    The targets in `kept` are that head's. With `redo`, its stand-ins are made again from them.
    """

    encoder: Encoder
    n_tasks: int
    kept: Kept | None
    redo: bool
    rng: np.random.Generator
    n_threads: int

    def apply(self, head: Head) -> Head:
        tasks = self._choose_tasks(head.linear.summaries)
        kept = self.kept
        if kept is not None and self.redo:
            linear, seen = self._redo_linear(head, kept, tasks)
        else:
            linear, seen = self._fit_linear(head, head.linear, tasks)
        head = replace(head, linear=linear)
        if kept is None or not experts.is_flexible(head.names):
            return head
        return self._fit_flexible(head, kept, tasks, seen)

    def _choose_tasks(self, summaries: Summaries) -> Ints:
        growth = math.sqrt(max(self.n_tasks / 100_000, 1))
        rows = int(max(_FIT_TASKS * summaries.width, _LEAST_FIT_ROWS) * growth)
        most = min(rows, _MOST_FIT_VALUES // summaries.width)
        tasks = self.rng.choice(self.n_tasks, min(self.n_tasks, most), replace=False)
        return np.sort(tasks[np.cumsum(summaries.sizes(tasks)) <= most])

    def _fit_linear(self, head: Head, old: Panel, tasks: Ints) -> tuple[Panel, Screen]:
        seen = screen(old.summaries.moments(tasks, old.scaling.gaps), old.scaling.gaps)
        quadratics = old.summaries.quadratics(tasks, seen.scaling, seen.trust)
        fitter = _fitter(quadratics, self.encoder.families, old.penalty, head.logistic, old.priors)
        if 2 * len(tasks) < self.n_tasks:  # the last refit had as many: one more step will do
            fitter.sweeps = 1
        wanted = [*old.serving, "diagonal"] if experts.is_flexible(head.names) else old.serving
        priors = experts.fit_linear(fitter, wanted, seen.varies)
        return Panel(old.summaries, seen.scaling, old.serving, priors, fitter.penalty), seen

    def _redo_linear(self, head: Head, kept: Kept, tasks: Ints) -> tuple[Panel, Screen]:
        # Newton's method for classes is safe from the base rate, and not from a fit that was sure.
        d, linear = self.encoder.n_features, head.linear
        prior = Prior.around_zero(np.full(d, d**-0.5))
        prior.centre[0] = logit((kept.targets.sum() + 1) / (len(kept.targets) + 2))
        for done in range(1, _MOST_PASSES + 1):
            summaries = self._summarise(kept, head, linear, prior, None)
            linear, seen = self._fit_linear(head, replace(linear, summaries=summaries), tasks)
            prior, before = linear.reference, prior.centre[0, 0]
            if done >= _LEAST_PASSES and abs(prior.centre[0, 0] - before) < _SETTLED_LOG_ODDS:
                break
        summaries.count_as(head.linear.summaries)
        return linear, seen

    def _fit_flexible(self, head: Head, kept: Kept, tasks: Ints, seen: Screen) -> Head:
        linear, gaps = head.linear, head.linear.scaling.gaps
        for_trees = kept.for_trees(self.rng)
        screened, owners = np.unique(kept.tasks[for_trees], return_inverse=True)
        trust = screen(linear.summaries.moments(screened, gaps), gaps).trust
        for_trees = for_trees[trust[owners] == trust.max()]
        features = FeatureMap.fit(
            linear.scaling.apply(self._design(kept, for_trees)),
            kept.tasks[for_trees],
            for_trees,
            self.encoder,
            linear.priors["intercept"],
            seen.varies,
            n_tasks=self.n_tasks,
            logistic=head.logistic,
            rng=self.rng,
            n_threads=self.n_threads,
        )

        n_ramps = features.curve.n_ramps
        anchor, penalty = experts.flexible_start(linear.priors["diagonal"], linear.penalty, n_ramps)
        families = np.insert(self.encoder.families + 3, 1, [0, 1, *[2] * n_ramps])
        scaling, slopes = Scaling.identity(len(families) + 1), anchor
        for _ in range(3 if head.logistic else 1):  # stand-ins and the prior settle in turn
            summaries = self._summarise(kept, head, linear, slopes, features)
            quadratics = summaries.quadratics(tasks, scaling, seen.trust)
            fitter = _fitter(quadratics, families, penalty, head.logistic, {})
            slopes, penalty = experts.fit_slopes(fitter, slopes, anchor, n_ramps), fitter.penalty
        priors = experts.fit_flexible(fitter, head.names, slopes, n_ramps, features.curve.feature)
        serving = [name for name in experts.FLEXIBLE if name in head.names]
        flexible = Panel(summaries, scaling, serving, priors, penalty)
        return replace(head, flexible=flexible, features=features)

    def _design(self, kept: Kept, rows: Ints) -> Floats:
        design = self.encoder.design(kept.values[rows])
        design[:, -1] = kept.targets[rows]
        return design

    def _summarise(
        self, kept: Kept, head: Head, linear: Panel, prior: Prior, features: FeatureMap | None
    ) -> Summaries:
        """Summarise the sample, with `features` if given. Classes get stand-ins under `prior`."""
        d = len(prior.centre)
        scaling = linear.scaling if features is None else Scaling.identity(d + 1)
        panel = Panel(
            Summaries.empty(d + 1), scaling, ["reference"], {"reference": prior}, np.ones(d)
        )
        n_blocks = 1 + len(kept.tasks) * d // _VALUES_AT_A_TIME
        for rows in np.array_split(np.arange(len(kept.tasks)), n_blocks):
            design, groups = self._design(kept, rows), group_rows(kept.tasks[rows])
            if features is not None:
                design = features.apply(linear.scaling.apply(design), kept.tasks[rows], rows)
            if head.logistic:
                panel.forecast(groups, design, learn=True, logistic=True, n_threads=self.n_threads)
            else:
                roots = np.ones(len(rows))
                panel.summaries.add(groups.tasks, design, groups.starts, roots, scaling.gaps)
        return panel.summaries


def _fitter(
    tasks: Quadratics, families: Ints, penalty: Floats, logistic: bool, previous: dict[str, Prior]
) -> experts.Fitter:
    width = tasks.rows.shape[1]
    work = 3 * len(tasks.rows) * width**2 + 20 * width**3
    sweeps = min(1 + int(_WORK_A_FIT / work), _MOST_SWEEPS)
    return experts.Fitter(
        tasks, tasks.n_observations, families, penalty, logistic, sweeps, previous
    )

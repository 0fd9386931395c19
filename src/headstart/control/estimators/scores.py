"""The estimator for one score an episode: local Bayesian optimisation of the gains' logarithms."""

from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np

from headstart._utils.arrays import Bools, Floats
from headstart._utils.threads import one_blas_thread
from headstart.control.batch import EpisodeBatch
from headstart.control.constraints.polytope import Polytope
from headstart.control.constraints.projection import project
from headstart.control.estimators.base import Pull, step_bounds
from headstart.control.estimators.gaussian_process import GaussianProcess
from headstart.control.estimators.surrogate import Estimate, Surrogate
from headstart.control.task import MOVING, SETTLED, Finding, Task

_MOST_POINTS = 150  # nearest the policy; the fit is cubic in them
_KNEE = 0.5  # of a gain's typical size, above which steps are ratios and below it differences
_LONGEST_REACH, _SHORTEST_REACH = 0.45, 0.15  # in the logarithm of each gain
_LEG = 3.0  # the factor by which one leg of the way to the fleet's start may change a gain
_N_CANDIDATES = 300
_OPTIMISM, _CAUTION = 1.0, 1.0  # standard deviations: in choosing a trial, and the policy
_SETTLED = 0.02  # of the gain so far: if no trial hopes for more, the task has settled
_ROUND_WORTH = 0.5  # an error in a gain's logarithm that is worth a round of learning
_BOX_SHARE = 0.25  # of a gain's range, the most that is taken for its typical size


@dataclass
class ScoreEstimator:
    """Regresses scores on z = arcsinh(coefficients / knees), and tries gains near the best.

    Attributes
    ----------
    tried : (n_points, d)
    scores, failed : (n_points,)
        A trial that diverged or oscillated has failed, and counts as worse than any other.
    planned : (d,) or None
        The next trial.
    hint : (d,) or None
        The start that other tasks suggested, until it is reached or found wanting.
    reach : float
    """

    tag: ClassVar[str] = "scores"

    surrogate: Surrogate
    tried: Floats
    scores: Floats
    failed: Bools
    planned: Floats | None = None
    hint: Floats | None = None
    reach: float = _LONGEST_REACH

    @classmethod
    def begin(cls, task: Task) -> Self:
        empty = Surrogate.empty(*task.gains.T.shape)
        return cls(empty, np.zeros((0, task.gains.size)), np.zeros(0), np.zeros(0, bool))

    def learn(
        self, task: Task, batch: EpisodeBatch, pull: Pull | None, memory: float | None
    ) -> bool:
        gains = batch.gains.reshape(len(batch.lengths), -1)
        self.note(task, gains, batch.by_episode(batch.costs), failed=False)
        if memory is not None and memory < 1:
            self._keep(
                np.arange(len(self.scores))[-round((len(gains) + gains.shape[1]) / (1 - memory)) :]
            )
        self.review(task, pull)
        return True

    def note(self, task: Task, coefficients: Floats, scores: Floats, *, failed: bool) -> None:
        """Record trials."""
        if not len(self.scores) and not np.array_equal(task.gains, task.safe_gains):
            self.hint = task.coefficients
        self.tried = np.vstack([self.tried, coefficients])
        self.scores = np.append(self.scores, scores)
        self.failed = np.append(self.failed, np.full(len(scores), failed))

    def trial(self, task: Task) -> Floats:
        if not task.n_episodes:
            return task.safe_coefficients
        return task.coefficients if self.planned is None else self.planned

    def avoid(self, task: Task, coefficients: Floats, pull: Pull | None) -> None:
        self.note(task, coefficients, np.zeros(len(coefficients)), failed=True)
        self.hint = self.planned = None

    def back_off(self, task: Task) -> None:
        self.reach, self.hint = max(_SHORTEST_REACH, self.reach / 2), None
        self.planned = None
        if task.history.under(task.safe_coefficients)[-1]:  # there is nowhere to go back to
            own, knees = task.coefficients, _KNEE * typical_sizes(task)
            self.planned = _nearest(
                task, knees * np.sinh(self._candidates(task, np.arcsinh(own / knees))[0]), knees
            )

    def review(self, task: Task, pull: Pull | None) -> None:
        """Choose the policy and the next trial."""
        if self.failed.all():
            return
        knees = _KNEE * typical_sizes(task)
        here = np.arcsinh(task.coefficients / knees)
        distances = np.linalg.norm(np.arcsinh(self.tried / knees) - here, axis=1)
        distances[-1] = 0
        self._keep(np.sort(np.argsort(distances, kind="stable")[:_MOST_POINTS]))
        points, values = np.arcsinh(self.tried / knees), self._values()
        with one_blas_thread():
            process = GaussianProcess.fit(points, values, float(values.max() + values.mean()) / 2)
            means, spreads = process.predict(points)
            usable = ~self.failed & [task.limits.contains(point) for point in self.tried]
            at = int(np.argmin(np.where(usable, means + _CAUTION * spreads, np.inf)))
            centre = points[at] if usable.any() else np.arcsinh(task.safe_coefficients / knees)
            candidates = self._within_limits(
                task, self._candidates(task, centre, process.slope(centre)), knees
            )
            candidates = np.vstack([centre, candidates])
            mean, spread = process.predict(candidates)
        best = int(np.argmin(mean + _CAUTION * spread)) if len(values) > len(knees) else 0
        task.adopt(knees * np.sinh(candidates[best]))
        hopes = (
            mean
            - _OPTIMISM * spread
            + np.sqrt(process.noise) * _surprise(knees * np.sinh(candidates), pull) / len(values)
        )
        self.planned = self._leg(
            task, at == len(points) - 1 or means[-1] < means[at] + np.sqrt(process.noise), knees
        )
        if self.planned is None:
            self.planned = knees * np.sinh(
                candidates[1 + np.argmin(hopes[1:]) if len(hopes) > 1 else 0]
            )
        self.reach = min(_LONGEST_REACH, self.reach * 1.1)
        gained, hoped = means.max() - mean[best], mean[best] - (mean - _OPTIMISM * spread).min()
        self._conclude(task, knees, len(values) > 2 * len(knees) and hoped < _SETTLED * gained)

    def _conclude(self, task: Task, knees: Floats, settled: bool) -> None:
        own = task.coefficients
        curvature = np.diag(1 / (_ROUND_WORTH**2 * (own**2 + knees**2)))
        confidence = len(self.scores) / len(own)
        estimate = Estimate(
            own, confidence * curvature, curvature, np.eye(len(task.gains)), confidence
        )
        self.surrogate = Surrogate.empty(*task.gains.T.shape).extended(estimate, 1)
        outlook = "no gains nearby promise much more" if settled else "gains nearby may do better"
        task.finding = Finding(
            SETTLED if settled else MOVING, f"By {len(self.scores)} scores, {outlook}"
        )

    def _values(self) -> Floats:
        """Return the scores, as logarithms if all are positive, with failures beyond the worst."""
        fine = self.scores[~self.failed]
        fine = np.log(fine) if fine.min() > 0 else fine / (np.abs(fine).max() or 1.0)
        values = np.full(len(self.scores), fine.max() + (np.ptp(fine) / 2 or 1.0))
        values[~self.failed] = fine
        return values

    def _leg(self, task: Task, went_well: bool, knees: Floats) -> Floats | None:
        """Return the next leg of the way to the fleet's start, while each leg does no harm."""
        last = self.tried[-1]
        if self.hint is None or not went_well or np.allclose(last, self.hint):
            self.hint = None
            return None
        leg = np.clip(
            self.hint, *step_bounds(last, np.where(last == 0, np.abs(self.hint) / _LEG, 0), _LEG)
        )
        if np.array_equal(leg, self.hint):
            self.hint = None
        return _nearest(task, leg, knees)

    def _candidates(self, task: Task, centre: Floats, slope: Floats | None = None) -> Floats:
        """Draw points within reach: at random, and leaning down the slope by various amounts."""
        rng = np.random.default_rng([task.index, task.n_episodes, len(self.scores)])
        steps = rng.uniform(-1, 1, (_N_CANDIDATES, len(centre)))
        if slope is not None and slope.any():
            lean, size = rng.uniform(0, 1, (2, _N_CANDIDATES // 2, 1))
            downhill = -slope / np.sqrt(np.mean(slope**2))
            steps[: len(lean)] = size * (lean * downhill + (1 - lean) * steps[: len(lean)])
        return np.asarray(centre + self.reach * steps.clip(-1, 1))

    def _within_limits(self, task: Task, candidates: Floats, knees: Floats) -> Floats:
        found = [_nearest(task, point, knees) for point in knees * np.sinh(candidates)]
        return np.asarray(
            np.arcsinh(np.reshape([p for p in found if p is not None], (-1, len(knees))) / knees)
        )

    def _keep(self, kept: np.typing.NDArray[np.intp]) -> None:
        self.tried, self.scores, self.failed = (
            self.tried[kept],
            self.scores[kept],
            self.failed[kept],
        )


def typical_sizes(task: Task) -> Floats:
    """Return a size for each coefficient: its safe value or, for a zero, a guess from the others.

    Where a box gives ranges, a zero takes the same share of its range as the others do of theirs.
    """
    safe, ranges = np.abs(task.safe_coefficients), _ranges(task.limits)
    known = (safe > 0) & np.isfinite(ranges) & (ranges > 0)
    guess = np.minimum(safe[safe > 0].min() if safe.any() else 1.0, _BOX_SHARE * ranges)
    if known.any():
        guess = np.where(np.isfinite(ranges), ranges * np.max(safe[known] / ranges[known]), guess)
    return np.where(safe > 0, safe, np.where(guess > 0, guess, 1.0))


def _ranges(limits: Polytope) -> Floats:
    """Return each coefficient's range by the rows that limit it alone."""
    alone = np.count_nonzero(limits.A, axis=1) == 1
    rows, ends = limits.A[alone], limits.b[alone, None]
    with np.errstate(divide="ignore", invalid="ignore"):
        highs = np.where(rows > 0, ends / rows, np.inf).min(axis=0, initial=np.inf)
        lows = np.where(rows < 0, ends / rows, -np.inf).max(axis=0, initial=-np.inf)
    return np.asarray(highs - lows)


def _nearest(task: Task, point: Floats, knees: Floats) -> Floats | None:
    return project(task.limits, point, np.diag(1 / (point**2 + knees**2)))


def _surprise(points: Floats, pull: Pull | None) -> Floats | float:
    """Return minus the log of the fleet's prior at each row, up to a constant."""
    if pull is None:
        return 0.0
    return np.asarray(np.sum(points * (points @ pull[0] / 2 - pull[1]), axis=1))

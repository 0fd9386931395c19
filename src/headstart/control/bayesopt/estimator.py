"""The estimator for one score an episode: local Bayesian optimisation of the gains' logarithms."""

from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np

from headstart._utils.arrays import Bools, Floats, Ints
from headstart._utils.threads import one_blas_thread
from headstart._utils.words import counted
from headstart.control.bayesopt.gaussian_process import GaussianProcess
from headstart.control.constraints.polytope import Polytope
from headstart.control.constraints.projection import project
from headstart.control.episodes import EpisodeBatch
from headstart.control.estimator import Estimate, QuadraticPrior, Surrogate, step_bounds
from headstart.control.safety import DIVERGED
from headstart.control.task import MOVING, SETTLED, Finding, Task

_MOST_POINTS = 150  # nearest the policy; the fit is cubic in them
_KNEE = 0.5  # of a gain's typical size, above which steps are ratios and below it differences
_LONGEST_REACH, _SHORTEST_REACH = 0.35, 0.02  # in z. Any longer, and trials go unstable
_STRETCH = 1.5  # the most by which a gain's length scale widens or narrows its own reach
_SHRINK, _GROW = 0.7, 1.2  # of the reach, after a trial that was clearly worse, and any other
_CLEARLY, _MUCH = 2.5, 0.1  # worse by these noise deviations, plus this share of the scores' range
_HARMFUL = 2.0  # times the safe gains' score: beyond what loads alone usually do
_LEG = 3.0  # the factor by which one leg of the way to the fleet's start may change a gain
_RESCALE = 1.5  # the factor between a lone task's first trials. Any usable gain margin is more
_DWINDLING = 0.3  # of the largest drop in score: a smaller one ends the rescaling
_N_CANDIDATES = 300  # for each trial; choosing among them is most of a round's time
_OPTIMISM, _CAUTION = 1.5, 1.0  # standard deviations: in choosing a trial, and the policy
_SQUASH = 2.0  # times the better half's range, beyond which a bad score counts only as bad
_FEWEST_SQUASHED = 5  # scores; fewer show no typical range
_SETTLED = 0.02  # of the gain so far: if no trial hopes for more, the task has settled
_ERROR_UNIT = 0.5  # an error in a gain's logarithm that is worth a round of learning

_BOX_SHARE = 0.25  # of a gain's range, the most that is taken for its typical size


@dataclass
class ScoreEstimator:
    """Regresses scores on z = arcsinh(coefficients / knees), and tries gains near the best.

    Attributes
    ----------
    tried : (n_points, d)
    scores, failed : (n_points,)
        A trial that diverged has failed, and counts as worse than any other.
    planned : (d,) or None
        The next trial.
    hint : (d,) or None
        The start that other tasks suggested, until it is reached or found wanting.
    reach : float
        How far in z a trial may lie from the best gains that have run.
    feature_sizes : (n_features,) or None
        Their root mean squares in the first round, if that came as episodes.
    """

    tag: ClassVar[str] = "scores"

    surrogate: Surrogate
    tried: Floats
    scores: Floats
    failed: Bools
    planned: Floats | None = None
    hint: Floats | None = None
    reach: float = _LONGEST_REACH
    feature_sizes: Floats | None = None

    @classmethod
    def begin(cls, task: Task) -> Self:
        empty = Surrogate.empty(*task.gains.T.shape)
        return cls(empty, np.zeros((0, task.gains.size)), np.zeros(0), np.zeros(0, bool))

    def learn(
        self, task: Task, batch: EpisodeBatch, prior: QuadraticPrior | None, memory: float | None
    ) -> bool:
        gains = batch.gains.reshape(len(batch.lengths), -1)
        if not len(self.scores) and batch.features.any():
            self.feature_sizes = np.sqrt(np.mean(batch.features**2, axis=0))
        self._note(task, gains, batch.by_episode(batch.costs), failed=False)
        if memory is not None and memory < 1:
            room = round((len(gains) + gains.shape[1]) / (1 - memory))
            self._keep(np.arange(len(self.scores))[-room:])
        self.review(task)
        return True

    def trial(self, task: Task) -> Floats:
        if not task.n_episodes or task.history.wants_reference(task.safe_coefficients):
            return task.safe_coefficients
        return task.coefficients if self.planned is None else self.planned

    def avoid(self, task: Task, coefficients: Floats) -> None:
        self._note(task, coefficients, np.zeros(len(coefficients)), failed=True)
        self.review(task)

    def back_off(self, task: Task) -> None:
        self.hint = None
        if not self.failed.all():
            self.reach, self.planned = max(_SHORTEST_REACH, self.reach * _SHRINK), None

    def review(self, task: Task) -> None:
        """Choose the policy and the next trial."""
        knees = _KNEE * _typical_sizes(task, self.feature_sizes)
        here, rng = np.arcsinh(task.coefficients / knees), np.random.default_rng(task.n_episodes)
        if self.failed.all():  # with nowhere to go back to, look around
            steps = _LONGEST_REACH * rng.uniform(-1, 1, len(here))
            proposal = self.hint if self.hint is not None else knees * np.sinh(here + steps)
            self.planned, self.hint = _nearest(task, proposal, knees), None
            return
        distances = np.linalg.norm(np.arcsinh(self.tried / knees) - here, axis=1)
        distances[-1] = 0
        self._keep(np.sort(np.argsort(distances, kind="stable")[:_MOST_POINTS]))
        with one_blas_thread():
            self._choose(task, knees, rng)

    def _choose(self, task: Task, knees: Floats, rng: np.random.Generator) -> None:
        points, values = np.arcsinh(self.tried / knees), self._values()
        # Expecting little of what is far from every trial keeps the search near what has run.
        process = GaussianProcess.fit(points, values, float(values.max() + values.mean()) / 2)
        (means, spreads), noise = process.predict(points), np.sqrt(process.noise)
        usable = ~self.failed & [task.limits.contains(point) for point in self.tried]
        at = int(np.argmin(np.where(usable, means + _CAUTION * spreads, np.inf)))
        centre = points[at] if usable.any() else np.arcsinh(task.coefficients / knees)
        worse = self.failed[-1] or values[-1] - means[at] > _CLEARLY * noise + _MUCH * np.ptp(
            values
        )
        harmful = self._was_harmful(task)
        self.reach *= _SHRINK**2 if harmful else _SHRINK if worse else _GROW
        self.reach = min(max(self.reach, _SHORTEST_REACH), _LONGEST_REACH)

        nearby = _feasible(task, self._candidates(process, centre, rng), knees)
        candidates = np.vstack([centre, nearby])
        mean, spread = process.predict(candidates)
        best = int(np.argmin(mean + _CAUTION * spread)) if len(values) > len(knees) else 0
        task.adopt(knees * np.sinh(candidates[best]))
        self.planned = self._leg(task, not (worse or harmful), knees)
        if self.planned is None:
            self.planned = self._rescaled(task, values)
        if self.planned is None and len(nearby):
            self.planned = knees * np.sinh(nearby[np.argmin((mean - _OPTIMISM * spread)[1:])])
        gained, hoped = means.max() - mean[best], mean[best] - (mean - spread).min()
        settled = len(values) > 2 * len(knees) and hoped < _SETTLED * gained + noise
        self._conclude(task, knees, bool(settled))

    def _was_harmful(self, task: Task) -> bool:
        """Say whether the last trial cost far more than the safe gains.

        When most trials do, the process takes the few good scores for luck, and sees nothing wrong.
        """
        history = task.history
        safe = history.costs[history.under(task.safe_coefficients) & (history.outcomes != DIVERGED)]
        return bool(len(safe) and 0 < _HARMFUL * safe.mean() < self.scores[-1])

    def _note(self, task: Task, coefficients: Floats, scores: Floats, *, failed: bool) -> None:
        if not len(self.scores) and not np.array_equal(task.gains, task.safe_gains):
            self.hint = task.coefficients
        self.tried = np.vstack([self.tried, coefficients])
        self.scores = np.append(self.scores, scores)
        self.failed = np.append(self.failed, np.full(len(scores), failed))

    def _conclude(self, task: Task, knees: Floats, settled: bool) -> None:
        own = task.coefficients
        curvature = np.diag(1 / (_ERROR_UNIT**2 * (own**2 + knees**2)))
        confidence, actions = len(self.scores) / len(own), np.eye(len(task.gains))
        estimate = Estimate(own, confidence * curvature, curvature, actions, confidence)
        self.surrogate = Surrogate.empty(*task.gains.T.shape).extended(estimate, 1)
        outlook = "no gains nearby promise much more" if settled else "gains nearby may do better"
        task.finding = Finding(
            SETTLED if settled else MOVING, f"By {counted(len(self.scores), 'score')}, {outlook}"
        )

    def _values(self) -> Floats:
        """Return the scores, as logarithms if all are positive, with failures beyond the worst."""
        fine = self.scores[~self.failed]
        fine = np.log(fine) if fine.min() > 0 else fine / (np.abs(fine).max() or 1.0)
        middle = np.median(fine)
        if len(fine) >= _FEWEST_SQUASHED and (bend := _SQUASH * (middle - fine.min())) > 0:
            fine = np.where(fine > middle, middle + bend * np.arcsinh((fine - middle) / bend), fine)
        values = np.full(len(self.scores), fine.max() + (np.ptp(fine) / 2 or 1.0))
        values[~self.failed] = fine
        return values

    def _leg(self, task: Task, went_well: bool, knees: Floats) -> Floats | None:
        """Return the next leg of the way to the fleet's start, while each leg does no harm."""
        last = self.tried[-1]
        if self.hint is None or not went_well or np.allclose(last, self.hint):
            self.hint = None
            return None
        floors = np.where(last == 0, np.abs(self.hint) / _LEG, knees)
        leg = np.clip(self.hint, *step_bounds(last, floors, _LEG))
        if np.array_equal(leg, self.hint):
            self.hint = None
        return _nearest(task, leg, knees)

    def _rescaled(self, task: Task, values: Floats) -> Floats | None:
        """Return the safe gains scaled up once more, if every trial so far was that and paid.

        Safe gains are mostly too weak all round. A search that begins by changing them one against
        another can drive the one that pays slowest to 0, where its effect is lost in the noise.
        """
        safe = task.safe_coefficients
        if not safe.any() or self.failed.any():
            return None
        sizes, groups = np.unique(self.tried @ safe / (safe @ safe), return_inverse=True)
        drops = -np.diff(np.bincount(groups, values) / np.bincount(groups))
        proposal = _RESCALE * sizes[-1] * safe
        paying = not len(drops) or drops[-1] > max(0, _DWINDLING * drops.max())
        along = np.allclose(self.tried, sizes[groups, None] * safe, atol=0)
        return proposal if paying and along and task.limits.contains(proposal) else None

    def _candidates(
        self, process: GaussianProcess, centre: Floats, rng: np.random.Generator
    ) -> Floats:
        """Draw points within reach: at random, and leaning down the slope by various amounts."""
        widths = process.lengths / np.exp(np.log(process.lengths).mean())
        widths = widths.clip(1 / _STRETCH, _STRETCH)
        steps, slope = (
            rng.uniform(-1, 1, (_N_CANDIDATES, len(centre))),
            process.slope(centre) * widths,
        )
        if slope.any():
            lean, size = rng.uniform(0, 1, (2, _N_CANDIDATES // 2, 1))
            downhill = -slope / np.sqrt(np.mean(slope**2))
            steps[: len(lean)] = size * (lean * downhill + (1 - lean) * steps[: len(lean)])
        return np.asarray(centre + self.reach * widths * steps.clip(-1, 1))

    def _keep(self, kept: Ints) -> None:
        self.tried, self.scores = self.tried[kept], self.scores[kept]
        self.failed = self.failed[kept]


def _feasible(task: Task, candidates: Floats, knees: Floats) -> Floats:
    found = [_nearest(task, point, knees) for point in knees * np.sinh(candidates)]
    points = np.reshape([point for point in found if point is not None], (-1, len(knees)))
    return np.asarray(np.arcsinh(points / knees))


def _nearest(task: Task, point: Floats, knees: Floats) -> Floats | None:
    return project(task.limits, point, np.diag(1 / (point**2 + knees**2)))


def _typical_sizes(task: Task, feature_sizes: Floats | None) -> Floats:
    """Return a size for each coefficient, which grows as the policy does.

    It is the safe value times the policy's growth. A safe value of zero gets a guess: the size
    that acts as strongly as the others if `feature_sizes` are known, or else the same share of its
    range as the others take of theirs, or else the smallest of them.
    """
    safe, ranges = np.abs(task.safe_coefficients), _ranges(task.limits)
    given, boxed = safe > 0, np.isfinite(ranges) & (ranges > 0)
    growth, guess = 1.0, np.ones(len(safe))
    if given.any():
        growth = max(1.0, float(np.median(np.abs(task.coefficients[given]) / safe[given])))
        guess *= safe[given].min()
    if feature_sizes is not None and feature_sizes.any():
        sizes = np.tile(
            np.where(feature_sizes > 0, feature_sizes, feature_sizes.max()), len(task.gains)
        )
        strength = np.max(safe * sizes) if given.any() else 1 / np.sqrt(len(feature_sizes))
        guess = strength / sizes
    if (given & boxed).any():
        share = np.max(safe[given & boxed] / ranges[given & boxed])
        guess = np.where(boxed, share * ranges, guess)
    return np.minimum(
        growth * np.where(given, safe, guess),
        np.where(boxed, np.maximum(safe, _BOX_SHARE * ranges), np.inf),
    )


def _ranges(limits: Polytope) -> Floats:
    """Return each coefficient's range by the rows that limit it alone."""
    alone = np.count_nonzero(limits.A, axis=1) == 1
    rows, ends = limits.A[alone], limits.b[alone, None]
    with np.errstate(divide="ignore", invalid="ignore"):
        highs = np.where(rows > 0, ends / rows, np.inf).min(axis=0, initial=np.inf)
        lows = np.where(rows < 0, ends / rows, -np.inf).max(axis=0, initial=-np.inf)
    return np.asarray(highs - lows)

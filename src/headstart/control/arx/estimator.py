"""The estimator for dead time, loads and no exploration: the best gains on a lagged model."""

from dataclasses import dataclass, field
from typing import ClassVar, Self

import numpy as np

from headstart._utils.arrays import Floats
from headstart._utils.threads import one_blas_thread
from headstart.control.arx.costs import with_hidden_limits
from headstart.control.arx.diagnostics import varied_actions
from headstart.control.arx.identification import fit_arx
from headstart.control.arx.log import EpisodeLog, logged
from headstart.control.arx.model import stated_limits
from headstart.control.arx.search import Evaluator, gain_floors
from headstart.control.constraints.polytope import Polytope
from headstart.control.constraints.projection import project
from headstart.control.episodes import EpisodeBatch
from headstart.control.estimator import Estimate, QuadraticPrior, Surrogate, step_bounds
from headstart.control.task import HELD, MOVING, SETTLED, UNEXCITED, Finding, Task

_LONGEST_REACH, _SHORTEST_REACH = 3.0, 1.5  # the factor by which a step may change a gain
_PROBE = 1.5  # the factor that varies gains while there is no model. Any usable gain margin is more
_BOLDEST_PROBE = 20.0  # times the safe gains: an action that shows no effect by then has none
_RISK = 0.05  # of taking chance for a gain, while there is no model to say
_JITTER = 0.15  # by which trials vary the gains once there is one
_DEAREST_TRIAL = 0.1  # of the cost, as predicted
_N_TRIALS = 4  # planned at once for a settled task, which is seldom fitted again
_N_RECALLED = 4  # episodes from whose gains a step may begin
_SUPPORT = 0.8  # the share of posterior draws on which a step must pay
_SHARES = (1, 0.5, 0.25)  # of a step, tested in turn. Less would not be worth an episode
_SETTLED = 0.01  # of the cost: a step that saves less leaves the task settled
_REFIT = 0.2  # the share of new steps in its log at which a settled task is fitted again
_COST_UNIT = 0.1  # of the cost: the unit of `Estimate.curvature`
_POOR_FORMULA = 0.1  # of the costs' variance: a formula that misses more may rank gains wrongly
_VAGUE = 0.25  # of a predicted cost: if the draws spread further, it is not reported
_NO_MODEL = Finding(
    UNEXCITED, "The log does not yet show what other gains would do: run those that ask hands out"
)
_NO_MODEL_WITH_NOISE = Finding(
    UNEXCITED,
    "The log does not show what the actions do: raise noise, set action_scale to the actions' "
    "typical size, or set noise=0 and run the gains that ask hands out",
)
_NOTHING_STABLE = Finding(HELD, "The model finds no stable gains near those that have run")


@dataclass
class ArxEstimator:
    """Fits a model to the task's log, and replays the log on it under other gains.

    Attributes
    ----------
    limits : (4, n_actions) or None
        The limits on actions that the last fit used, whether stated or found.
    trials : list of (d,)
        What `ask` hands out in turn: variations of the policy.
    hint : (d,) or None
        The start that other tasks suggested, while it has not run.
    reach : float
    n_unfitted : int
        Steps logged since the last fit.
    """

    tag: ClassVar[str] = "lagged model"

    surrogate: Surrogate
    log: EpisodeLog | None = None
    limits: Floats | None = None
    trials: list[Floats] = field(default_factory=list)
    hint: Floats | None = None
    reach: float = _LONGEST_REACH
    n_unfitted: int = 0

    @classmethod
    def begin(cls, task: Task, log: EpisodeLog | None = None) -> Self:
        return cls(Surrogate.empty(*task.gains.T.shape), log)

    def learn(
        self, task: Task, batch: EpisodeBatch, prior: QuadraticPrior | None, memory: float | None
    ) -> bool:
        self.log = logged(self.log, batch, memory)
        self.n_unfitted += len(batch.costs)
        resting = task.finding.kind == SETTLED and not task.history.failed[-1]
        if not (resting and self.n_unfitted < _REFIT * len(self.log.steps)):
            self.review(task, batch.gains[-1].ravel())
        return True

    def trial(self, task: Task) -> Floats:
        if task.noise.all():
            return task.coefficients
        if not task.n_episodes or task.history.wants_reference(task.safe_coefficients):
            return task.safe_coefficients
        return self.trials[task.n_episodes % len(self.trials)] if self.trials else task.coefficients

    def avoid(self, task: Task, coefficients: Floats) -> None:
        self.trials, self.hint = [], None

    def back_off(self, task: Task) -> None:
        self.reach, self.trials, self.hint = _SHORTEST_REACH, [], None

    def review(self, task: Task, ran: Floats) -> None:
        """Fit the log, and move the gains as far as the fit supports. `ran` ran last."""
        if self.log is None:
            return
        rng = np.random.default_rng(task.n_episodes)
        stated = stated_limits(task.scaled_action_limits, len(task.gains))
        with one_blas_thread():
            fit = None
            if varied_actions(self.log).any():
                self.limits = with_hidden_limits(self.log, stated, self.limits)
                fit = fit_arx(self.log, self.limits, rng)
            if fit is None:
                self._wait(task, ran, self.log, rng)
                return
            evaluator = Evaluator(task, self.log, fit)
            self._step(task, evaluator, ran)
            self.trials = [] if task.noise.all() else self._variations(task, evaluator, rng)
            if task.finding == _NOTHING_STABLE:  # a poor model needs other episodes to mend it
                self.trials = [self._probe(task, ran, evaluator.floors, rng)]
        self.n_unfitted, self.hint = 0, None

    def _wait(self, task: Task, ran: Floats, log: EpisodeLog, rng: np.random.Generator) -> None:
        """Without a model, keep to gains that have run, and plan a trial that differs from them."""
        if not (self.surrogate.n_rounds or task.history.under(task.coefficients).any()):
            self.hint = task.coefficients
            task.adopt(task.safe_coefficients)
        if self.hint is not None and task.history.under(self.hint).any():
            self.hint = None
        change = task.history.against_safe(task.safe_coefficients)
        if change is not None and change.shows(-1, _RISK) and not task.limits_behaviour:
            task.adopt(ran)
        if task.finding.kind != SETTLED:
            task.finding = _NO_MODEL_WITH_NOISE if task.noise.all() else _NO_MODEL
        self.trials = [self._probe(task, ran, gain_floors(log), rng)]

    def _probe(self, task: Task, ran: Floats, floors: Floats, rng: np.random.Generator) -> Floats:
        """Return gains that act unlike `ran`: a step towards the hint, or `ran` rescaled.

        Gains whose effect cannot be seen are far from instability, so probes grow until it can.
        """
        own, region = task.coefficients, _allowed(task)
        sizes = np.where(floors > 0, floors, 1.0)
        safe_size = max(float(np.linalg.norm(task.safe_coefficients / sizes)), 1.0)
        grown = np.linalg.norm(ran / sizes) / safe_size
        went_well = len(task.history) and not task.history.failed[-1]
        if went_well and grown < _BOLDEST_PROBE and task.finding.kind == UNEXCITED:
            own = ran
        proposals = [own * _PROBE, own / _PROBE]
        if self.hint is not None:
            proposals.insert(
                0, np.clip(self.hint, *step_bounds(own, floors * (own == 0), self.reach))
            )
        idle = np.repeat(~own.reshape(task.gains.shape).any(axis=1), task.gains.shape[1])
        nudge = floors * rng.choice([-1.0, 1.0], len(own))
        proposals = [proposal + idle * nudge for proposal in proposals] + [own + nudge, own - nudge]
        found = [
            p
            for proposal in proposals
            if (p := project(region, proposal, np.diag(sizes**-2))) is not None
        ]
        distances = [np.linalg.norm((point - ran) / sizes) for point in found]
        enough = np.linalg.norm(own / sizes) * (1 - 1 / _PROBE) / 2
        for point, distance in zip(found, distances, strict=True):
            if distance > enough:
                return point
        return found[int(np.argmax(distances))] if found else own

    def _step(self, task: Task, evaluator: Evaluator, ran: Floats) -> None:
        current, safe = task.coefficients, task.safe_coefficients
        base = _best_known(task, evaluator, ran)
        region = _allowed(task) & Polytope.box(*step_bounds(base, evaluator.floors, self.reach))
        target, hessian = evaluator.search(base, region)
        best, refusal = _backtrack(evaluator, base, target, safe)
        if best is base and not evaluator.is_stable(best):
            task.finding = _NOTHING_STABLE
            return
        self.surrogate = Surrogate.empty(*task.gains.T.shape).extended(
            _estimate(evaluator, best, hessian), 1
        )
        saved = (evaluator.cost(current) - evaluator.cost(best)) / evaluator.scale
        wanted = (evaluator.cost(best) - evaluator.cost(target)) / evaluator.scale
        task.adopt(best)
        self.reach = min(_LONGEST_REACH, self.reach * _SHORTEST_REACH**0.5)
        task.finding = _finding(evaluator, task, abs(saved), refusal if wanted > _SETTLED else "")

    def _variations(
        self, task: Task, evaluator: Evaluator, rng: np.random.Generator
    ) -> list[Floats]:
        """Return trials near the policy that pass the same tests as it did."""
        own, region, trials = task.coefficients, _allowed(task), []
        sizes = evaluator.sizes(own)
        metric = np.diag(np.where(sizes > 0, sizes, 1.0) ** -2)
        breach, dearest = (
            evaluator.breach(own),
            evaluator.cost(own) + _DEAREST_TRIAL * evaluator.scale,
        )
        for _ in range(2 * _N_TRIALS):
            change = _JITTER * sizes * rng.choice([-1.0, 1.0], len(own))
            for proposal in own + change, own - change, own - _JITTER * own:
                point = project(region, proposal, metric)
                if (
                    point is not None
                    and evaluator.breach(point) <= breach
                    and evaluator.cost(point) <= dearest
                    and evaluator.is_stable(point)
                ):
                    trials.append(point)
                    break
            if len(trials) == (_N_TRIALS if task.finding.kind == SETTLED else 1):
                break
        return trials


def _allowed(task: Task) -> Polytope:
    """Return the task's limits, short of the gains that failed lately."""
    return task.limits & Polytope(*task.history.barriers(task.safe_coefficients))


def _best_known(task: Task, evaluator: Evaluator, ran: Floats) -> Floats:
    """Return where a step begins: the best of the policy, the safe gains and those run lately."""
    allowed, lately = _allowed(task), task.history.coefficients[-_N_RECALLED:]
    points = {point.tobytes(): point for point in (task.coefficients, ran, *lately)}
    known = [*filter(allowed.contains, points.values()), task.safe_coefficients]
    known.sort(key=lambda point: (evaluator.breach(point) > 0, evaluator.cost(point)))
    return next(filter(evaluator.is_stable, known), known[0])


def _backtrack(
    evaluator: Evaluator, base: Floats, target: Floats, safe: Floats
) -> tuple[Floats, str]:
    """Return the farthest point towards `target` that passes every test, and what stopped it."""
    breach, before, refusal = evaluator.breach(base), evaluator.drawn_costs(base), ""
    dearest = (
        np.inf if evaluator.breaks_limits(safe) else max(evaluator.cost(safe), evaluator.cost(base))
    )
    for share in _SHARES:
        point = base + share * (target - base)
        now = evaluator.breach(point)
        if now > breach:
            refusal = "it would pass a margin or a limit"
        elif evaluator.cost(point) > dearest:
            refusal = "it would cost more than the safe gains"
        elif now == breach and np.mean(evaluator.drawn_costs(point) < before) < _SUPPORT:
            refusal = "the model is too unsure that it would pay"
        elif not evaluator.is_stable(point):
            refusal = "it failed the stability test"
        else:
            return point, ""
    return base, refusal


def _estimate(evaluator: Evaluator, best: Floats, hessian: Floats) -> Estimate:
    """Take the precision from how the draws disagree on the slope along the gains themselves."""
    curvature = hessian / (2 * _COST_UNIT * evaluator.scale)
    step = _JITTER * (best if best.any() else evaluator.floors)
    slopes = (evaluator.drawn_costs(best) - evaluator.drawn_costs(best - step)) / (
        2 * _COST_UNIT * evaluator.scale
    )
    # An error of a hundredth of a round's worth is left to what no linear model captures.
    error = min(float(slopes.var() / (step @ curvature @ step + 1e-300)), 1e6) + _SETTLED
    m = len(evaluator.task.gains)
    return Estimate(best, curvature / error, curvature, np.eye(m), 1 / error)


def _finding(evaluator: Evaluator, task: Task, change: float, refusal: str) -> Finding:
    own = task.coefficients
    safe_cost, cost, peak = (
        evaluator.cost(task.safe_coefficients),
        evaluator.cost(own),
        evaluator.peak(own),
    )
    # A log made under much stronger gains may no longer show how the safe ones would do.
    known = evaluator.drawn_costs(task.safe_coefficients).std() < _VAGUE * safe_cost
    saving = 1 - cost / safe_cost if known and cost > 0 else None
    span = evaluator.fit.model.weights.shape[1]
    reason = f"A model with {span} lags predicts a peak sensitivity of {peak:.2f}"
    if saving is not None:
        way = "less" if saving >= 0 else "more"
        reason += f" and {abs(saving):.0%} {way} cost than under the safe gains"
    kind = SETTLED if change < _SETTLED else MOVING
    if refusal:
        kind, reason = (
            HELD if kind == SETTLED else kind,
            f"A step was dropped, as {refusal}. {reason}",
        )
    if evaluator.breaks_limits(own):
        kind, reason = (
            HELD if kind == SETTLED else kind,
            f"The gains still pass a limit on features. {reason}",
        )
    if task.cost is None and evaluator.formula.unexplained > _POOR_FORMULA:
        kind = HELD if kind == SETTLED else kind
        reason += (
            f". Its formula for the cost misses {evaluator.formula.unexplained:.0%} of the "
            "variance: give the cost as a function"
        )
    return Finding(kind, reason, saving, peak)

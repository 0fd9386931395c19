"""How a task is doing, in words and with the evidence, and the warnings that it may call for."""

from dataclasses import dataclass

import numpy as np

from headstart._utils.callers import warn
from headstart._utils.words import counted
from headstart.control.episodes import EpisodeBatch
from headstart.control.safety import DIVERGED, MOST_KEPT, OSCILLATED, Comparison
from headstart.control.task import HELD, MOVING, SETTLED, UNEXCITED, Task
from headstart.errors import LearningWarning
from headstart.storage.pickles import public

UNTRIED, EXPLORING, IMPROVING, OSCILLATING = "untried", "exploring", "improving", "oscillating"
WORSE, STALLED = "worse than the start", "not improving"
TROUBLES = (OSCILLATING, WORSE, STALLED, UNEXCITED)

# The risks of reading a change into chance. Harm is asked about after every round of every task.
_RISK_OF_GAIN, _RISK_OF_HARM = 0.02, 0.0005
_RISK_OF_TREND = 0.1  # it only chooses a word, and sounds no alarm
_LEAST_SAVING = 0.05  # that a model must predict, to count as a gain that is not yet measurable
# Episodes that may show nothing before a warning: under one set of gains, and while they vary.
_UNEXCITED_FOR, _PROBING_FOR = 4, 10
_PATIENCE = 24  # episodes, and twice as many as there are gains
_TOO_CURVED = (
    "Unless it began at its best, the plant may be too far from linear: try other features, or "
    "safe gains that hold it near its set point"
)

_FAINTEST_EXPLORATION = 1e-3  # of the task's noise
_FAINTEST_VARIATION = 3e-4  # of a feature's size; its square nears the solvers' ridges


@public("headstart.control")
@dataclass(frozen=True, kw_only=True)
class Status:
    """What `PolicyLearner.status` returns. Printed, it is a sentence.

    Attributes
    ----------
    state : str
        "untried", "exploring", "improving", "settled", "oscillating", "worse than the start",
        "too little excitation" or "not improving".
    reason : str
        The evidence, and what to do about it.
    estimator : str
        "critic", "lagged model" or "scores"; or the name of a method that has none.
    n_episodes, n_retreats : int
    first_cost, latest_cost : float or None
        Measured: an episode's mean cost under the first gains that ran, and lately.
    predicted_saving, peak_sensitivity : float or None
        Predicted by a lagged model for the policy: the share of the safe gains' cost that it
        saves, if the model can tell, and its Ms.
    """

    state: str
    reason: str
    estimator: str
    n_episodes: int
    n_retreats: int
    first_cost: float | None
    latest_cost: float | None
    predicted_saving: float | None
    peak_sensitivity: float | None

    def __str__(self) -> str:
        return f"{self.state}: {self.reason}"


def status_of(task: Task, estimator: str) -> Status:
    change = task.history.against_start()
    state, reasons = _verdict(task, change)
    if change is not None:
        reasons.append(
            f"An episode cost {change.reference:.4g} at the start and {change.cost:.4g} lately"
            + (", exploration included" if task.noise.any() else "")
        )
    finding = task.finding
    return Status(
        state=state,
        reason=" ".join(f"{reason}." for reason in reasons if reason),
        estimator=estimator,
        n_episodes=task.n_episodes,
        n_retreats=task.n_retreats,
        first_cost=None if change is None else change.reference,
        latest_cost=None if change is None else change.cost,
        predicted_saving=finding.saving,
        peak_sensitivity=finding.peak,
    )


def _lasting_trouble(task: Task) -> Status | None:
    """Return a status that deserves a warning, if the task has not had one.

    What the guard mends by itself deserves none, nor does a start that may yet come good.
    """
    finding, history = task.finding, task.history
    varied = not task.noise.any() and not history.under(history.coefficients[-1]).all()
    unexcited = finding.kind == UNEXCITED and task.n_episodes >= (
        _PROBING_FOR if varied else _UNEXCITED_FOR
    )
    if task.warned or not (unexcited or _is_overdue(task)):
        return None
    change = task.history.against_start()
    if _has_gained(task, change) or (finding.kind == SETTLED and finding.peak is None):
        return None
    if not unexcited and not _began_safe(task) and not history.failed[-1]:
        return None
    status = status_of(task, "")
    return status if status.state in TROUBLES else None


def _is_overdue(task: Task) -> bool:
    return len(task.history) >= min(_PATIENCE + 2 * task.gains.size, MOST_KEPT)


def _began_safe(task: Task) -> bool:
    """A task that began from what others taught may have had nothing left to gain."""
    return bool(task.history.under(task.safe_coefficients).any())


def _has_gained(task: Task, change: Comparison | None) -> bool:
    """Say whether a gain is measured, or else predicted and at least half seen."""
    if change is None:
        return False
    saving = task.finding.saving or 0.0
    borne_out = saving > _LEAST_SAVING and change.cost < (1 - saving / 2) * change.reference
    return borne_out or change.shows(-1, _RISK_OF_GAIN)


def _verdict(task: Task, change: Comparison | None) -> tuple[str, list[str]]:
    history, finding = task.history, task.finding
    if not task.n_episodes:
        return UNTRIED, ["No episode has been reported"]
    if len(history) and history.failed[-1]:
        outcome, safe = history.outcomes[-1], history.under(task.safe_coefficients)[-1]
        whose = "The safe gains" if safe else "The last gains that ran"
        if outcome == OSCILLATED:
            advice = _TOO_CURVED if _is_overdue(task) and not _has_gained(task, change) else ""
            return OSCILLATING, [f"{whose} kept the loop swinging", finding.reason, advice]
        if outcome == DIVERGED and safe:
            return STALLED, [f"{whose} diverged: give others"]
        harm = "diverged" if outcome == DIVERGED else "cost more than the safe gains"
        return WORSE, [f"{whose} {harm}", finding.reason]
    if change is not None and change.shows(1, _RISK_OF_HARM):
        if not history.under(history.coefficients[0])[-1]:
            return WORSE, ["The latest episodes cost more than chance explains", finding.reason]
        return EXPLORING, ["The first gains have run again, after others that cost more"]
    gained, progress = _has_gained(task, change), _progress(task, change)
    if finding.kind == UNEXCITED and not (
        gained or (task.noise.any() and progress[0] == IMPROVING)
    ):
        return UNEXCITED, [finding.reason]
    at_best = finding.kind == SETTLED and finding.peak is None
    yet_to_run = change is None and finding.kind == MOVING  # as after one large round, or a log
    if _is_overdue(task) and _began_safe(task) and not (gained or at_best or yet_to_run):
        return STALLED, [
            f"{counted(task.n_episodes, 'episode')} have brought no measurable gain",
            finding.reason if finding.kind != MOVING else "",
            _TOO_CURVED,
        ]
    if finding.kind in (SETTLED, HELD):
        return SETTLED if finding.kind == SETTLED else STALLED, [finding.reason]
    return progress


def _progress(task: Task, change: Comparison | None) -> tuple[str, list[str]]:
    """Say what gains that still move have done to the measured cost."""
    trend, reason = task.history.trend(), task.finding.reason
    ahead = change is not None and change.t < 0
    if trend is not None and trend.shows(-1, _RISK_OF_TREND) and ahead:
        return IMPROVING, ["" if task.finding.kind == UNEXCITED else reason]
    if trend is not None and trend.shows(1, _RISK_OF_GAIN):
        return STALLED, [f"The cost has risen from {trend.reference:.4g}", reason]
    return EXPLORING, [reason, "No recent gain has been measured"]


def warn_of_round(
    task: Task, usable: list[EpisodeBatch], runaways: list[EpisodeBatch], is_quick: bool
) -> None:
    """Warn once the round has been learned. A trouble that `status` names is said only once.

    A method that is not quick is expected to show no gain for a long time.
    """
    troubles = _episode_troubles(task, usable[0], task.n_episodes <= len(usable)) if usable else {}
    if runaways and task.history.under(task.safe_coefficients)[-1]:
        troubles["diverged"] = (
            "its safe gains diverged, and nothing is learned from such an episode: give safe_gains "
            "that are stable, or report a fall as terminated"
        )
    if is_quick and not troubles and (status := _lasting_trouble(task)) is not None:
        task.warned, troubles[status.state] = True, str(status)
    for cause, message in troubles.items():
        warn(LearningWarning(f"task {task.name!r}: {message}", value=task.name, cause=cause))


def _episode_troubles(task: Task, episode: EpisodeBatch, is_first: bool) -> dict[str, str]:
    """Say if the actions never left the policy's mean, or if an offset drowns a feature."""
    troubles = {}
    if task.finding.kind == UNEXCITED and episode.noise.all() and len(episode.costs) > 1:
        departures = (episode.actions - episode.features @ episode.gains[0].T) / episode.noise
        if np.vdot(departures, departures) < _FAINTEST_EXPLORATION**2:
            troubles["no exploration"] = (
                "an episode has no exploration, and teaches nothing: record policy.sample, or set "
                "noise=0 and run what ask hands out"
            )
    if is_first:
        spread, size = np.ptp(episode.features, axis=0), np.abs(episode.features).max(axis=0)
        drowned = np.flatnonzero((1e-12 * size < spread) & (spread < _FAINTEST_VARIATION * size))
        if len(drowned):
            troubles["offset"] = "; ".join(
                f"feature {j} barely varies beside its size: subtract its set point"
                for j in drowned
            )
    return troubles

"""Warn of rounds that are valid, but from which a task cannot learn or has not."""

import warnings

import numpy as np

from headstart._utils.callers import callers_level
from headstart.control.batch import EpisodeBatch
from headstart.control.status import lasting_trouble
from headstart.control.task import UNEXCITED, Task

_FAINTEST_EXPLORATION = 1e-3  # of the task's noise
_FAINTEST_VARIATION = 3e-4  # of a feature's size; its square nears the solvers' ridges


def warn_of_round(
    task: Task, usable: list[EpisodeBatch], runaways: list[EpisodeBatch], is_quick: bool
) -> None:
    """Warn once the round has been learned. A trouble that `status` names is said only once.

    A method that is not quick is expected to show no gain for a long time.
    """
    messages = _of_episode(task, usable[0], task.n_episodes <= len(usable)) if usable else []
    if runaways and task.history.under(task.safe_coefficients)[-1]:
        messages.append(
            "its safe gains diverged, and nothing is learned from such an episode: give safe_gains "
            "that are stable, or report a fall as terminated"
        )
    if is_quick and not messages and (trouble := lasting_trouble(task)) is not None:
        task.warned = True
        messages.append(": ".join(trouble))
    for message in messages:
        warnings.warn(f"task {task.name!r}: {message}", stacklevel=callers_level())


def _of_episode(task: Task, episode: EpisodeBatch, is_first: bool) -> list[str]:
    """Say if the actions never left the policy's mean, or if an offset drowns a feature."""
    messages = []
    if task.finding.kind == UNEXCITED and episode.noise.all() and len(episode.costs) > 1:
        departures = (episode.actions - episode.features @ episode.gains[0].T) / episode.noise
        if np.vdot(departures, departures) < _FAINTEST_EXPLORATION**2:
            messages.append(
                "an episode has no exploration, and teaches nothing: record policy.sample, or set "
                "noise=0 and run what ask hands out"
            )
    if is_first:
        spread, size = np.ptp(episode.features, axis=0), np.abs(episode.features).max(axis=0)
        drowned = np.flatnonzero((1e-12 * size < spread) & (spread < _FAINTEST_VARIATION * size))
        messages += [
            f"feature {j} barely varies beside its size: subtract its set point" for j in drowned
        ]
    return messages

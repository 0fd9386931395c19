"""Warn of episodes that are valid, but from which a task cannot learn."""

import warnings

import numpy as np

from headstart.control.batch import Batch
from headstart.control.task import Task

_FAINTEST_EXPLORATION = 1e-3  # of the task's noise
_FAINTEST_VARIATION = 3e-4  # of a feature's size; its square nears the solvers' ridges


def check_episode(task: Task, episode: Batch) -> None:
    """Warn if the actions never left the policy's mean, or if an offset drowns a feature."""
    departures = (episode.actions - episode.features @ episode.gains[0].T) / episode.noise
    if np.vdot(departures, departures) < _FAINTEST_EXPLORATION**2 and len(departures) > 1:
        _warn(task, "an episode has no exploration, and teaches nothing: record policy.sample")
    if task.n_episodes:
        return
    spread, size = np.ptp(episode.features, axis=0), np.abs(episode.features).max(axis=0)
    for feature in np.flatnonzero((1e-12 * size < spread) & (spread < _FAINTEST_VARIATION * size)):
        _warn(task, f"feature {feature} barely varies beside its size: subtract its set point")


def check_runaway(task: Task, episode: Batch) -> None:
    """Warn if there is nowhere to retreat to."""
    if np.allclose(episode.gains[0].ravel(), task.safe_coefficients, rtol=1e-9, atol=0):
        _warn(
            task,
            "its safe gains diverged, and nothing is learned from such an episode: give safe_gains "
            "that are stable, or report a fall as terminated",
        )


def _warn(task: Task, message: str) -> None:
    warnings.warn(f"task {task.name!r}: {message}", stacklevel=4)

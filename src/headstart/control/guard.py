"""Enter a round in a task's history, and say whether what was measured sends the task back."""

from dataclasses import replace

import numpy as np

from headstart.control.batch import EpisodeBatch
from headstart.control.history import COSTLIER, DIVERGED, FINE, OSCILLATED, History, is_cycling
from headstart.control.task import Task

# The risk, in one round, of taking chance for harm. Exploration makes for many noisy rounds.
_RISK, _RISK_WITH_EXPLORATION = 0.025, 0.001


def _measured(episodes: list[EpisodeBatch], diverged: list[bool]) -> History:
    """Return the record of one round, from a batch for each episode."""
    outcomes = [
        DIVERGED if ran_away else OSCILLATED if _swings(one) else FINE
        for one, ran_away in zip(episodes, diverged, strict=True)
    ]
    return History(
        np.array([one.gains.ravel() for one in episodes]),
        np.array(
            [0.0 if lost else one.costs.sum() for one, lost in zip(episodes, diverged, strict=True)]
        ),
        np.array([0 if one.terminated[0] else one.lengths[0] for one in episodes], np.int64),
        np.array(outcomes, np.int64),
    )


def _swings(episode: EpisodeBatch) -> bool:
    """Look at the mean actions or, under gains of zero, at the features."""
    gains = episode.gains[0]
    return is_cycling(episode.features @ gains.T if gains.any() else episode.features)


def judged(task: Task, episodes: list[EpisodeBatch], diverged: list[bool]) -> History:
    """Return the task's history with a round added, and its last gains' outcome made final.

    They oscillate if most of their episodes in this round did, and the safe gains' did not, since
    then the cause is a periodic load. They are costlier if a t-test against the safe gains says so.
    """
    latest, exploring = _measured(episodes, diverged), episodes[-1].noise.any()
    history, safe = task.history + latest, task.safe_coefficients
    outcomes = history.outcomes.copy()
    if outcomes[-1] == DIVERGED:
        return history
    own = latest.outcomes[latest.under(latest.coefficients[-1])]
    under_safe = history.under(safe)
    cycling = 2 * np.sum(own == OSCILLATED) > len(own)
    if not under_safe[-1] and (outcomes[under_safe] == OSCILLATED).any():
        cycling = False
    if not cycling:
        recent = outcomes[-len(own) :]
        recent[recent == OSCILLATED] = FINE
    comparison = history.against_safe(safe)
    if cycling:
        outcomes[-1] = OSCILLATED
    elif comparison is not None and comparison.shows(
        1, _RISK_WITH_EXPLORATION if exploring else _RISK
    ):
        outcomes[-1] = COSTLIER
    return replace(history, outcomes=outcomes)

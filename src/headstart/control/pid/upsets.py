"""Find where an unmeasured load stepped, or where a log jumps as if it had been spliced.

This is intervention analysis: runs of one-step errors suggest places, and the likelihood decides.
"""

from dataclasses import replace

import numpy as np

from headstart._utils.arrays import Floats
from headstart.control.pid.kernels import AT_REST, LOAD_STEP, RESTART, STEADY
from headstart.control.pid.likelihood import Likelihood
from headstart.control.pid.logs import spread

_WIDTHS = (1, 2, 4, 8, 16, 32)  # samples, over which errors are summed
_SUSPECT = 3.7  # standard deviations of such a sum
_MOST_SUSPECTS = 14
_MOVE = 0.05  # of the output's range, in one sample
_FOR_TRIAL = 2.0  # of deviance. Until all steps are marked, the load's random walk hides each one
_TO_STAY = 14.0  # about 2 log n, the price of naming one sample among n


def with_upsets(likelihood: Likelihood, point: Floats) -> Likelihood:
    """Mark the upsets that the model at `point` suggests."""
    deviance = likelihood.deviance(point)
    for at, width in _suspects(likelihood.residuals(point)):
        trials = [_placed(likelihood, point, at, width)]
        if width <= 2:
            places = [t for t in (at, at + 1) if t < len(likelihood.marks)]
            restarts = [likelihood.marked(t, RESTART) for t in places]
            trials += [(trial.deviance(point) + _TO_STAY, trial) for trial in restarts]
        found, trial = min(trials, key=lambda pair: pair[0])
        if found < deviance - _FOR_TRIAL:
            likelihood, deviance = trial, trial.deviance(point)
    return likelihood


def pruned(likelihood: Likelihood, plain: Likelihood, point: Floats) -> Likelihood:
    """Drop the marks beyond those of `plain` that earn too little, and adjust the others."""
    deviance = likelihood.deviance(point)
    for at in np.flatnonzero(likelihood.marks).tolist():
        mark, without = likelihood.marks[at], likelihood.marked(at, 0)
        if not plain.marks[at] and (found := without.deviance(point)) < deviance + _TO_STAY:
            likelihood, deviance = without, found
        elif mark == LOAD_STEP:
            deviance, likelihood = _placed(without, point, at, 4)
        else:
            for start in {RESTART, AT_REST, STEADY} - {mark}:
                if (found := (other := likelihood.marked(at, start)).deviance(point)) < deviance:
                    likelihood, deviance = other, found
    return likelihood


def unprompted(likelihood: Likelihood, reach: float) -> Likelihood:
    """Drop the load steps within `reach` samples after a start or a large move of the output.

    A model with the wrong dead time explains the response to each move as a load.
    """
    moves = np.abs(np.diff(likelihood.output, prepend=likelihood.output[0]))
    causes = np.flatnonzero((moves > max(_MOVE, 8 * spread(moves))) | (likelihood.marks >= RESTART))
    marks = likelihood.marks.copy()
    for at in np.flatnonzero(marks == LOAD_STEP):
        if at - causes[causes <= at + 2].max() <= reach:
            marks[at] = 0
    return replace(likelihood, marks=marks)


def price(likelihood: Likelihood) -> float:
    """Return what the marks add to the deviance, when models with other marks are compared."""
    return _TO_STAY * int(np.count_nonzero(likelihood.marks))


def _suspects(errors: Floats) -> list[tuple[int, int]]:
    """Return the start and width of each run of errors that stands out, the clearest first."""
    sums = np.append(0, np.cumsum(errors / errors.std()))
    scores = np.zeros((len(_WIDTHS), len(errors)))
    for row, width in zip(scores, _WIDTHS, strict=True):
        runs = np.abs(sums[width:] - sums[:-width]) / np.sqrt(width)
        row[: len(runs)] = runs
    found: list[tuple[int, int]] = []
    while scores.max() > _SUSPECT and len(found) < _MOST_SUSPECTS:
        level, at = divmod(int(scores.argmax()), len(errors))
        found.append((at, _WIDTHS[level]))
        for row, width in zip(scores, _WIDTHS, strict=True):
            row[max(at - width - 2, 0) : at + 2 * _WIDTHS[level] + 2] = 0
    return found


def _placed(likelihood: Likelihood, point: Floats, at: int, width: int) -> tuple[float, Likelihood]:
    """Return the deviance with a load step at the best sample near `at`, by a pattern search."""
    deviance, stride = likelihood.with_load_step(point, at), max(width // 2, 1)
    while stride:
        best = min((at, at - stride, at + stride), key=deviance)
        at, stride = best, stride // 2 if best == at else stride
    return deviance(at), likelihood.marked(at, LOAD_STEP) if deviance(at) < np.inf else likelihood

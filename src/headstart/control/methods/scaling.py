"""Transfer of each gain's ratio to its safe value, for plants unlike in size, units or sign."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from headstart._utils.arrays import Floats
from headstart.control.task import Task

_KNEE = 0.3  # of a ratio's typical size, below which its logarithm gives way to a line
_RIDGE = 2.0  # tasks' worth of belief that a standardised descriptor has no effect
_FARTHEST = 3.0  # standard deviations of a descriptor, beyond which the line is not followed


@dataclass(frozen=True)
class Ratios:
    """Ridge regressions of arcsinh(gain / reference / knee) on the descriptors.

    A gain's reference is its safe value. Where that is 0, as a PI loop's derivative gain is, it is
    the first safe gain of the same action that is not, or else 1. Each gain has a regression for
    each of those three cases.

    Attributes
    ----------
    middle, inverse_spread : (p,)
    lines : (3, d, 1 + p)
    knees : (3, d)
        A knee is 0 where no task has shown the case.
    """

    middle: Floats
    inverse_spread: Floats
    lines: Floats
    knees: Floats

    @classmethod
    def fit(cls, tasks: list[Task]) -> Self:
        described = np.array([t.descriptors for t in tasks if t.descriptors is not None], ndmin=2)
        middle, spread = described.mean(axis=0), described.std(axis=0)
        inverse_spread = 1 / np.where(spread > 1e-12 * np.abs(middle), spread, np.inf)
        d, p = tasks[0].gains.size, len(middle)
        fit = cls(middle, inverse_spread, np.zeros((3, d, 1 + p)), np.zeros((3, d)))
        inputs, weights = (
            np.array([fit._inputs(t) for t in tasks]),
            np.array([t.weight for t in tasks]),
        )
        references, cases = (np.array(part) for part in zip(*map(_references, tasks), strict=True))
        ratios = np.array([task.coefficients for task in tasks]) / references
        ridge = np.diag(np.append(0.0, np.full(p, _RIDGE)))
        for j in range(d):
            for case in np.unique(cases[:, j]):
                its = cases[:, j] == case
                knee = _KNEE * np.abs(ratios[its, j]).mean() + 1e-300
                values, x = np.arcsinh(ratios[its, j] / knee), inputs[its]
                weighted = x.T * weights[its] / weights[its].mean()
                line = np.linalg.solve(weighted @ x + ridge, weighted @ values)
                fit.lines[case, j], fit.knees[case, j] = line, knee
        return fit

    def predict(self, task: Task) -> Floats:
        """Return the task's likely coefficients."""
        references, cases = _references(task)
        at = cases, np.arange(len(cases))
        values, scales = self.lines[at] @ self._inputs(task), self.knees[at] * references
        return np.where(self.knees[at] > 0, scales * np.sinh(values), task.safe_coefficients)

    def _inputs(self, task: Task) -> Floats:
        if task.descriptors is None or not len(self.middle):
            return np.append(1.0, 0 * self.middle)
        standard = (task.descriptors - self.middle) * self.inverse_spread
        return np.append(1.0, standard.clip(-_FARTHEST, _FARTHEST))


def _references(task: Task) -> tuple[Floats, np.typing.NDArray[np.intp]]:
    """Return each coefficient's reference, and which of the three cases gave it."""
    safe = task.safe_coefficients.reshape(task.gains.shape)
    first = safe[np.arange(len(safe)), np.argmax(safe != 0, axis=1)][:, None]
    references = np.where(safe != 0, safe, np.where(first != 0, first, 1.0))
    return references.ravel(), np.where(safe != 0, 0, np.where(first != 0, 1, 2)).ravel()

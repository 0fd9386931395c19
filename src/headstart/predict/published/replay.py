"""Score many dictionaries on a run of tasks, each by online gradient within the task."""

import math
from dataclasses import dataclass, fields
from typing import Self

import numpy as np

from headstart._utils.arrays import Bools, Floats
from headstart.predict.published.descent import descend
from headstart.predict.published.losses import KINDS

_CHUNK = 2**15  # features computed at a time: they stay in the processor's cache


@dataclass(frozen=True)
class Rows:
    """Tasks laid end to end. Every field has one entry a row.

    Attributes
    ----------
    x, y
    steps
        The gradient step of the row's task.
    shares
        1 / the task's length, so that a sum over rows is a sum of tasks' means.
    firsts
        Whether the row opens its task.
    """

    x: Floats
    y: Floats
    steps: Floats
    shares: Floats
    firsts: Bools

    @classmethod
    def of_task(cls, x: Floats, y: Floats, step: float) -> Self:
        n = len(y)
        return cls(x, y, np.full(n, step), np.full(n, 1 / max(n, 1)), np.arange(n) == 0)

    @classmethod
    def join(cls, parts: list[Self]) -> Self:
        if len(parts) == 1:
            return parts[0]
        return cls(*(np.concatenate([getattr(p, f.name) for p in parts]) for f in fields(cls)))

    def tasks(self) -> list[tuple[Floats, Floats]]:
        cuts = np.flatnonzero(self.firsts)[1:]
        return list(zip(np.split(self.x, cuts), np.split(self.y, cuts), strict=True))


def replay(
    rows: Rows, dictionaries: Floats, loss: str, radius: float | None, mix: Floats | None = None
) -> tuple[Floats, Floats, Floats]:
    """Run every one of the (d, k, n) `dictionaries` over the rows.

    Returns each dictionary's sum of tasks' mean losses, (n,), which is infinite where it diverged;
    the last task's final codes, (k, n); and, given weights `mix`, each row's mixed prediction.
    """
    d, k, n = dictionaries.shape
    flat, length = dictionaries.reshape(d, k * n), max(_CHUNK // (k * n), 16)
    totals, codes = np.zeros(n), np.zeros((k, n))
    mixed = np.empty(0 if mix is None else len(rows.y))
    for first in range(0, len(rows.y), length):
        span = slice(first, first + length)
        predictions, losses, codes = descend(
            KINDS[loss],
            (rows.x[span] @ flat).reshape(-1, k, n),
            rows.y[span],
            rows.steps[span],
            rows.shares[span],
            rows.firsts[span],
            radius or math.inf,
            codes,
        )
        with np.errstate(over="ignore", invalid="ignore"):
            totals += losses
            if mix is not None:
                mixed[span] = predictions @ mix
    return np.where(np.isnan(totals), np.inf, totals), codes, mixed

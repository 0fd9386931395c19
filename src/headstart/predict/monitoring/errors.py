"""Measure how far targets fall from what a model expected, for numbers and for classes alike."""

from dataclasses import dataclass, fields
from typing import Self

import numpy as np
from scipy.special import ndtri

from headstart._utils.arrays import Bools, Floats
from headstart.predict.model import Model
from headstart.predict.preprocessing.rows import Rows

LEVEL = 0.9
_LEVELS = np.array([0.005, (1 - LEVEL) / 2, 0.5, (1 + LEVEL) / 2, 0.995])
_MEDIAN_SIZE = ndtri(0.75)  # of a standard normal
_WHOLE_STEP = 0.5  # the least s.d. of whole numbers, whose quantiles can all be one number
_FEWEST_SIZES = 5
FAR = 6.0  # in s.d.
_FAR_SHARE = 0.25  # of the rows
_SHIFT_STEPS = 30
_LEAST_LOSS_RATIO = 2.0  # of the log loss to what was expected
_CLEAR = 6.0  # in standard errors, and more than tables need, since a task's rows move together


@dataclass(frozen=True)
class NumberErrors:
    """`scores` are errors from the median in s.d., as the quantiles on that side measure it."""

    target: Floats
    prediction: Floats
    quantiles: Floats
    unit: Floats
    scores: Floats

    ordinary_loss = np.sqrt(2 / np.pi)

    @classmethod
    def of(cls, model: Model, rows: Rows, n_threads: int) -> Self:
        predictive = model.predict(rows, n_threads)
        mean, quantiles = predictive.mean, predictive.quantile(_LEVELS)
        error, sides = rows.target - quantiles[2], np.delete(quantiles - quantiles[2], 2, axis=0)
        sides /= ndtri(np.delete(_LEVELS, 2))[:, None]
        unit = np.where(error < 0, sides[:2].max(axis=0), sides[2:].max(axis=0))
        least = _WHOLE_STEP if not (quantiles % 1).any() else 1e-9 * np.abs(mean) + 1e-200
        unit = np.maximum(np.where(unit > 0, unit, np.maximum(sides.max(axis=0), abs(mean))), least)
        return cls(rows.target, mean, quantiles, unit, np.clip(error / unit, -1e100, 1e100))

    @property
    def error(self) -> float:
        return float(np.sqrt(np.mean((self.target - self.prediction) ** 2)))

    @property
    def expected(self) -> float:
        deviations = (self.quantiles[3] - self.quantiles[1]) / (2 * ndtri(_LEVELS[3]))
        return float(np.hypot.reduce(deviations) / np.sqrt(len(deviations)))

    @property
    def bias(self) -> float:
        return float(np.mean(self.target - self.prediction))

    @property
    def coverage(self) -> float:
        low, high = self.quantiles[[1, 3]]
        slack = 1e-9 * np.abs(self.target)
        return float(np.mean((low - slack <= self.target) & (self.target <= high + slack)))

    @property
    def surprise(self) -> float:
        return float(np.median(np.abs(self.scores)) / _MEDIAN_SIZE)

    @property
    def limits(self) -> Floats:
        """The largest size that each target was expected to have.

        Where a target is mostly 0, its quantiles say little of its size, and the table has to.
        """
        sizes = np.abs(self.target[self.target != 0])
        usual = np.quantile(sizes, 0.75) if len(sizes) >= _FEWEST_SIZES else np.inf
        least = np.maximum(2 * self.unit, np.where(self.quantiles[2], 0.0, usual))
        return np.asarray(np.maximum(np.abs(self.quantiles).max(axis=0), least))

    def losses(self, predictions: Floats) -> Floats:
        """Return the rows' errors, less any that they share, as that may have another cause."""
        errors = (self.target - predictions) / self.unit
        sizes = np.abs(errors - np.median(errors))
        return np.asarray(np.minimum(sizes, max(FAR, np.quantile(sizes, 0.9))))

    def take(self, rows: Bools | slice) -> Self:
        return type(self)(*(getattr(self, field.name)[..., rows] for field in fields(self)))

    def is_surprising(self, usual_surprise: float) -> bool:
        n_far = np.count_nonzero(np.abs(self.scores) > FAR * usual_surprise)
        return bool(n_far >= max(_FAR_SHARE * len(self.scores), 3))


@dataclass(frozen=True)
class ClassErrors:
    """`scores` are each row's log loss beyond what was expected, in s.d. of that."""

    target: Floats
    chances: Floats
    entropy: Floats
    variance: Floats

    coverage = None

    @classmethod
    def of(cls, model: Model, rows: Rows, n_threads: int) -> Self:
        chances = model.predict(rows, n_threads).mean
        losses = -np.log(np.maximum(chances, 1e-300))
        entropy = np.sum(chances * losses, axis=1)
        variance = np.sum(chances * (losses - entropy[:, None]) ** 2, axis=1)
        return cls(rows.target, chances, entropy, variance + 1e-9)

    @property
    def prediction(self) -> Floats:
        return np.asarray(self.chances.argmax(axis=1), float)

    @property
    def scores(self) -> Floats:
        return np.asarray(
            (self._log_losses(self.chances) - self.entropy) / np.sqrt(self.variance.mean())
        )

    @property
    def error(self) -> float:
        return float(self._log_losses(self.chances).mean())

    @property
    def expected(self) -> float:
        return float(self.entropy.mean())

    @property
    def bias(self) -> float:
        return float(np.mean((self.target == self.chances.shape[1] - 1) - self.chances[:, -1]))

    @property
    def surprise(self) -> float:
        return self.error / max(self.expected, 1e-9)

    ordinary_loss = expected

    def take(self, rows: Bools | slice) -> Self:
        return type(self)(*(getattr(self, field.name)[rows] for field in fields(self)))

    @property
    def shares(self) -> Floats:
        counts = np.bincount(self.target.astype(np.int64), minlength=self.chances.shape[1])
        return np.asarray(counts / len(self.target))

    def losses(self, predictions: Floats) -> Floats:
        """Return the rows' losses, less what comes of a change in how common each class is."""
        chances, shares = predictions + 1e-12, self.shares
        for _ in range(_SHIFT_STEPS):
            chances = chances * shares / np.maximum(chances.mean(axis=0), 1e-300)
            chances /= chances.sum(axis=1, keepdims=True)
        return self._log_losses(chances)

    def _log_losses(self, predictions: Floats) -> Floats:
        own = predictions[np.arange(len(predictions)), self.target.astype(np.int64)]
        return np.asarray(-np.log(np.maximum(own, 1e-300)))

    def is_surprising(self, usual_surprise: float) -> bool:
        is_clear = self.scores.sum() > _CLEAR * np.sqrt(len(self.target))
        several = np.count_nonzero(self.prediction != self.target) >= 3
        return bool(is_clear and several and self.surprise > _LEAST_LOSS_RATIO * usual_surprise)


Errors = NumberErrors | ClassErrors

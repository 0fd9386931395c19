"""Mix the experts' forecasts into the prediction that is served, and score both."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from headstart._utils.arrays import Bools, Floats
from headstart.predict.state.filtering import Forecast, chances

HUBER_THRESHOLD = 2.0
_UNLIKE = 8.0  # the surprise, to any expert, past which a task counts as unlike the others


class Scorer(NamedTuple):
    """A prediction's loss on each row is `shared + loss(prediction)`."""

    shared: Floats | float
    loss: Callable[[Floats], Floats]


@dataclass(frozen=True)
class Numbers:
    """Forecasts of a number in standard units, under a Huber loss of error / `scale`."""

    forecast: Forecast
    noises: Floats
    scale: float

    @property
    def predictions(self) -> Floats:
        """(n_experts, n_rows)."""
        return self.forecast.mean

    @property
    def unlike(self) -> Bools:
        """Which rows belong to a task that is unlike the others."""
        return np.asarray(self.forecast.surprise.max(axis=0) > _UNLIKE)

    def deviation(self, weights: Floats, mixed: Floats) -> Floats:
        """Return the mixture's s.d., each expert's variance scaled by the task's surprise."""
        mean, variance, surprise = self.forecast.stacked
        spreads = (variance + self.noises[:, None]) * surprise + (mean - mixed) ** 2
        return np.sqrt(mix(weights, spreads))

    def scorer(self, targets: Floats) -> Scorer:
        # Past the threshold from every expert, a target adds the same to each one's loss.
        mean, reach = self.forecast.mean, HUBER_THRESHOLD * self.scale
        near = np.minimum(np.maximum(targets, mean.min(axis=0) - reach), mean.max(axis=0) + reach)

        def huber(predictions: Floats) -> Floats:
            errors = np.abs(predictions - near) / self.scale
            bent = np.minimum(errors, HUBER_THRESHOLD)
            return np.asarray(bent * (errors - 0.5 * bent))

        return Scorer(HUBER_THRESHOLD / self.scale * np.abs(targets - near), huber)


@dataclass(frozen=True)
class Classes:
    """Each expert's probabilities, (n_experts, n_rows, n_classes), under log loss."""

    predictions: Floats

    @classmethod
    def from_heads(cls, forecasts: list[Forecast]) -> Self:
        """Build from a forecast for each class, or from the second's alone where there are two."""
        each = [chances(forecast) for forecast in forecasts]
        stacked = np.stack([1 - each[0], each[0]] if len(each) == 1 else each, axis=2)
        return cls(stacked / stacked.sum(axis=2, keepdims=True))

    @property
    def unlike(self) -> Bools:
        return np.zeros(self.predictions.shape[1], bool)

    def scorer(self, targets: Floats) -> Scorer:
        rows, classes = np.arange(len(targets)), targets.astype(np.int64)
        return Scorer(0.0, lambda predictions: -np.log(predictions[..., rows, classes]))


def mix(weights: Floats, predictions: Floats) -> Floats:
    """Return the mean of (n_experts, n_rows, ...) predictions under (n_rows, n_experts) weights."""
    return np.asarray(np.einsum("ik,ki...->i...", weights, predictions))

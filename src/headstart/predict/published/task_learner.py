"""The protocol for the inside of one task: a learner starts afresh, and states its own regret."""

from typing import NamedTuple, Protocol, runtime_checkable

from headstart._utils.arrays import Floats


class Hindsight(NamedTuple):
    """On one task: the comparator's mean loss, and a proven limit on the learner's excess."""

    best_loss: float
    regret_bound: float


@runtime_checkable
class TaskLearner(Protocol):
    """What EWA-LL asks of a within-task learner, which keeps nothing between calls.

    `features` is a finite (n_rows, k) float array and `y` is (n_rows,), with classes as -1 and 1.
    """

    @property
    def loss(self) -> str:
        """One of "squared", "absolute", "hinge", "logistic" and "zero_one"."""

    @property
    def comparator(self) -> str:
        """What `hindsight` measures against, in words."""

    def predict_online(self, features: Floats, y: Floats) -> Floats:
        """Return each row's prediction, taken before learning that row."""

    def predict(self, features: Floats, y: Floats, queries: Floats, n_learned: int) -> Floats:
        """Predict `queries` after learning the task's first `n_learned` rows."""

    def hindsight(self, features: Floats, y: Floats, predictions: Floats) -> Hindsight | None:
        """Judge `predict_online`'s predictions, or return None where no theorem covers them."""

    def regret(self, n_rows: int) -> float | None:
        """Return the mean regret that the settings promise before any data, if they do."""

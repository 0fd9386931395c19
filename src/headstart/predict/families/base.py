"""What a family of targets must provide, and the records that pass through it."""

from dataclasses import dataclass
from typing import ClassVar, NamedTuple, Self

import numpy as np

from headstart._utils.arrays import Bools, Floats, Ints
from headstart.aggregation.hedge import Scorer
from headstart.predict.families.likelihood import Likelihood, Observed
from headstart.predict.preprocessing.rows import Rows, refuse_rows


class Forecast(NamedTuple):
    """Each expert's view of each row's score, before that row is learned.

    Attributes
    ----------
    mean, variance : (n_experts, n_rows)
        On the link's scale, offset included. `variance` leaves out the noise.
    surprise : (n_experts, n_rows)
        How many times the expected squared error this task has shown, shrunk towards the usual.
    noise : (n_experts,)
    doubt : (n_rows,) or 0
        A further variance, for features far outside what was learned. It moves no prediction.
    """

    mean: Floats
    variance: Floats
    surprise: Floats
    noise: Floats
    doubt: Floats | float = 0.0

    def take(self, rows: Ints | Bools | slice) -> Self:
        doubt = self.doubt[rows] if isinstance(self.doubt, np.ndarray) else self.doubt
        by_row = self.mean[:, rows], self.variance[:, rows], self.surprise[:, rows]
        return type(self)(*by_row, self.noise, doubt)

    def of_experts(self, experts: Ints | slice) -> Self:
        mean, variance, surprise, noise = (part[experts] for part in self[:4])
        return type(self)(mean, variance, surprise, noise, self.doubt)

    @classmethod
    def end_to_end(cls, parts: list[Self]) -> Self:
        """Join the forecasts that the same experts made for several sets of rows."""
        mean, variance, surprise = (np.hstack([part[k] for part in parts]) for k in range(3))
        doubt = np.concatenate([np.broadcast_to(p.doubt, p.variance.shape[1]) for p in parts])
        return cls(mean, variance, surprise, np.mean([p.noise for p in parts], axis=0), doubt)

    @classmethod
    def of_all(cls, parts: list[Self]) -> Self:
        """Join the forecasts that several sets of experts made for the same rows."""
        if len(parts) == 1:
            return parts[0]
        mean, variance, surprise, noise = (np.concatenate([p[k] for p in parts]) for k in range(4))
        return cls(mean, variance, surprise, noise, parts[0].doubt)


class Belief(NamedTuple):
    """The mixture's view of each row: its value, that value's variance, and the noise around it.

    A *value* is a prediction on the scale where experts are averaged, such as a mean's logarithm.
    """

    value: Floats
    variance: Floats
    noise: Floats


class Fitted(NamedTuple):
    """Kept rows, their scores under a fit to them, and each one's share in its own score."""

    rows: Rows
    score: Floats
    leverage: Floats


@dataclass(frozen=True)
class Family:
    """A kind of target. Its fields are what it has learned about the target as a whole.

    A family asks for one or more *outputs*, each a pool of experts under a `Likelihood`. It turns
    their forecasts into values, scores those, and gives the predictive distribution.
    """

    tag: ClassVar[str]
    loss_name: ClassVar[str]
    requirement: ClassVar[str] = ""  # of a target, as the end of a message
    is_symmetric: ClassVar[bool] = False  # whether errors of either sign are calibrated as one
    is_discrete: ClassVar[bool] = False
    has_intervals: ClassVar[bool] = True

    @property
    def n_outputs(self) -> int:
        return 1

    @property
    def value_shape(self) -> tuple[int, ...]:
        """The shape of one row's prediction."""
        return ()

    @property
    def loss_scale(self) -> float:
        """What the loss is relative to. Nothing can be scored while it is 0."""
        return 1.0

    @property
    def needs_rows(self) -> bool:
        """Whether a sample of raw rows must be kept, even for linear experts."""
        return True

    @property
    def has_shifted(self) -> bool:
        """Whether the target has changed so much that sites made under the old priors mislead."""
        return False

    @property
    def is_settled(self) -> bool:
        """Whether the sites made so far will last, so that tasks can do without their rows."""
        return True

    @property
    def replay_factor(self) -> float:
        """How many times the usual number of held-out rows `calibrated` needs."""
        return 1.0

    def impossible(self, rows: Rows) -> Bools:
        """Say which rows have a target that this family cannot produce."""
        return np.zeros(rows.size, bool)

    def check(self, rows: Rows) -> None:
        """Refuse impossible targets, naming the first."""
        if self.requirement:
            reason = f"the {self.tag} family needs {self.requirement}"
            refuse_rows(self.impossible(rows), rows.target, "the target y", reason)

    def expert_names(self, experts: list[str]) -> list[str]:
        """Name the rows of `opinions`, where each output has these experts."""
        return experts

    def likelihood(self, output: int) -> Likelihood:
        raise NotImplementedError

    def observe(self, rows: Rows, output: int) -> Observed:
        """Return the rows as an output's likelihood sees them. Their targets may be NaN."""
        return Observed(rows.target, rows.weight, np.zeros(rows.size))

    def opinions(self, forecasts: list[Forecast]) -> Forecast:
        """Join the outputs' forecasts into one whose `mean` holds each expert's values."""
        return forecasts[0]

    def scorer(self, values: Floats, rows: Rows) -> Scorer:
        raise NotImplementedError

    def mean(self, value: Floats, rows: Rows) -> Floats:
        """Return the prediction that values stand for. Rows are on the last axis."""
        return value

    def value_of(self, mean: Floats, rows: Rows) -> Floats:
        """Return the values that predictions stand for, or NaN where there can be none."""
        return mean.copy()

    def noise_of(self, belief: Belief, rows: Rows) -> Floats:
        """Return about the variance that a row's own noise has on the link's scale."""
        return belief.noise

    def perturbed(self, belief: Belief, normal: Floats) -> Floats:
        """Return values that lie `normal` s.d. from the belief's, and keep its mean on average."""
        return np.asarray(belief.value + np.sqrt(belief.variance) * normal)

    def quantiles(self, belief: Belief, rows: Rows, scores: Floats) -> Floats:
        """Return the targets whose normal scores are `scores`, (n_levels, n_rows)."""
        raise NotImplementedError

    def normal_scores(self, belief: Belief, rows: Rows, uniform: Floats) -> Floats:
        """Return z for each target, where Phi(z) is the chance of a smaller one.

        `uniform` draws, one a row, spread a target that has a chance of its own over its range.
        """
        raise NotImplementedError

    def counted(self, rows: Rows) -> Self:
        """Return the family after it has seen these rows."""
        return self

    def started(self, rows: Rows) -> Self:
        """Return the family for a fit from nothing, in the unit of these rows' targets."""
        return self

    def tuned(self, output: int, fitted: Fitted) -> Self:
        """Return the family with a likelihood's parameters fitted to the residuals."""
        return self

    def refitted(self, noises: list[float]) -> Self:
        """Return the family after a refit, given each output's noise variance."""
        return self

    def calibrated(self, values: Floats, rows: Rows) -> Self:
        """Return the family after it has seen the experts' values for held-out rows."""
        return self

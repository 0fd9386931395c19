"""The weights over a finite set of representations, and the sums that certify them."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self, TypeAlias

import numpy as np

from headstart._utils.arrays import Floats
from headstart._utils.settings import count, positive, positive_or
from headstart.aggregation.adahedge import AdaHedge
from headstart.aggregation.bounds import finite_rate, general_bound
from headstart.aggregation.fixed_rate import FixedRate
from headstart.errors import InputError

PriorWeights: TypeAlias = Mapping[str, float] | Sequence[float] | Floats | None

RATES = ("auto", "theory")
LARGEST_LOSS = 1e150  # its square is finite


@dataclass
class Account:
    """One round a task. Exactly one of `tuned` and `fixed` holds the weights.

    Attributes
    ----------
    totals, summed_weights : (n_representations,)
        Each one's summed losses, and the sum of the weights that it was played with.
    expected_loss : float
        The sum of the losses, averaged over the weights.
    squared_ranges : float
        The sum of (a task's greatest loss less its least)^2.
    n_over_cap : int
        The tasks in which some loss passed `loss_cap`.
    """

    names: list[str]
    rate: float | str
    loss_cap: float
    tuned: AdaHedge | None
    fixed: FixedRate | None
    totals: Floats
    summed_weights: Floats
    expected_loss: float = 0.0
    squared_ranges: float = 0.0
    n_over_cap: int = 0
    n_tasks: int = 0
    n_rows: int = 0

    @classmethod
    def start(
        cls,
        names: list[str],
        prior: PriorWeights,
        rate: float | str,
        horizon: int | None,
        loss_cap: float,
    ) -> Self:
        rate, loss_cap = positive_or(rate, "rate", RATES), positive(loss_cap, "loss_cap")
        horizon = None if horizon is None else count(horizon, "horizon")
        shares, size = _read_prior(prior, names), len(names)
        tuned = AdaHedge.start(size, prior=shares) if rate == "auto" else None
        fixed = None if isinstance(rate, str) else FixedRate.start(shares, rate)
        if rate == "theory":
            theory = finite_rate(
                n_representations=max(size, 2), n_tasks=horizon or 1, loss_cap=loss_cap
            )
            fixed = FixedRate.start(shares, theory, decays=horizon is None)
        return cls(names, rate, loss_cap, tuned, fixed, np.zeros(size), np.zeros(size))

    @property
    def rule(self) -> AdaHedge | FixedRate:
        rule = self.tuned or self.fixed
        assert rule is not None
        return rule

    def weights(self) -> Floats:
        return self.rule.weights()

    def named(self, values: Floats) -> dict[str, float]:
        return dict(zip(self.names, values.tolist(), strict=True))

    def record(self, losses: Floats, n_rows: int) -> None:
        """Learn from one task's losses, which are at most `LARGEST_LOSS`."""
        played = self.rule.play(losses[None])[0]
        self.totals, self.summed_weights = self.totals + losses, self.summed_weights + played
        self.expected_loss += float(played @ losses)
        self.squared_ranges += float(np.ptp(losses)) ** 2
        self.n_over_cap += bool(losses.max() > self.loss_cap)
        self.n_tasks, self.n_rows = self.n_tasks + 1, self.n_rows + n_rows

    def bounds(self) -> Floats:
        """Return the bound on the regret to each representation, with room for rounding."""
        return self.rule.bounds() + 1e-12 * self.expected_loss

    def worst_case(self) -> float:
        """Return the mean regret, to any representation, on any losses in [0, loss_cap]."""
        divergence, n_tasks, cap = -float(self.rule.log_prior.min()), self.n_tasks, self.loss_cap
        if len(self.names) == 1:
            return 0.0
        if self.fixed is None:
            # Each round adds at most min(C, rate C^2 / 8) to the gap; sum the gap's squares.
            size = math.log(len(self.names))
            return cap * (math.sqrt(n_tasks * size) / 2 + 1) * (1 + divergence / size) / n_tasks
        rate, decays = self.fixed.base_rate, self.fixed.decays
        if decays:  # the rates sum to at most twice n_tasks times the last
            rate, cap = rate / math.sqrt(n_tasks), cap * math.sqrt(2)
        return general_bound(rate=rate, divergence=divergence, n_tasks=n_tasks, loss_cap=cap)

    def assumptions(self) -> list[str]:
        if self.rate != "theory":
            return ["Nothing about the tasks or their order: the bound uses the losses seen."]
        premise = f"The rate was set for task losses of at most {self.loss_cap:g}"
        if not self.n_over_cap:
            return [f"{premise} (checked: true of every task)."]
        return [
            f"{premise} (checked: false of {self.n_over_cap:,} of {self.n_tasks:,} tasks). "
            "The bound uses the losses seen, so it stands."
        ]

    def summary(self, kind: str, **settings: Any) -> dict[str, Any]:
        counts = {"kind": kind, "n_tasks": self.n_tasks, "n_rows": self.n_rows}
        return counts | settings | {"rate": self.rate, "weights": self.named(self.weights())}


def _read_prior(prior: PriorWeights, names: list[str]) -> Floats:
    if prior is None:
        return np.full(len(names), 1 / len(names))
    if isinstance(prior, Mapping):
        prior = [prior[name] for name in names] if set(prior) == set(names) else []
    if np.ndim(prior) != 1 or len(prior) != len(names):
        raise InputError(f"prior must give one weight to each of {names}")
    shares = np.array([positive(share, "each weight of the prior") for share in prior])
    return np.asarray(shares / shares.sum())


def require_tasks(n_tasks: int) -> None:
    if not n_tasks:
        raise InputError("the model has learned no task yet")


def vacuous_notes(bound: float, loss: float) -> list[str]:
    """Say so where a bound on the regret is no news, since no comparator's loss is below 0."""
    if bound < loss or not loss:
        return []
    return [f"A bound of {bound:.6g} is too large to mean anything: the loss itself is {loss:.6g}."]

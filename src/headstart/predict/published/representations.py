"""A user's finite set of representations, and the weights that EWA-LL and EWA-TL put on them."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self, TypeAlias

import numpy as np
from numpy.typing import NDArray
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.utils.validation import check_is_fitted

from headstart._utils.arrays import Floats
from headstart._utils.settings import count, positive, positive_or
from headstart.aggregation.adahedge import AdaHedge
from headstart.aggregation.bounds import finite_rate, general_bound
from headstart.aggregation.fixed_rate import FixedRate
from headstart.errors import InputError
from headstart.predict.published.inputs import check_lengths, read_features
from headstart.storage.pickles import PickledAsState, public
from headstart.storage.records import from_plain, to_plain

Maps: TypeAlias = Mapping[str, Any] | Sequence[Any]
PriorWeights: TypeAlias = Mapping[str, float] | Sequence[float] | Floats | None

RATES = ("auto", "theory")
LARGEST_LOSS = 1e150  # its square is finite


@public("headstart.predict")
@dataclass(frozen=True)
class TaskPredictor:
    """A predictor fitted to one task.

    Attributes
    ----------
    predict : function
        Maps rows x to (n_rows,) predictions.
    weights : dict of str to float
        The share of each representation in it, where they have names.
    """

    predict: Callable[[Any], NDArray[Any]] = field(repr=False)
    weights: dict[str, float]


@dataclass(frozen=True)
class Representations:
    """Named feature maps, which stay the same from the first task on.

    Attributes
    ----------
    first_rows : array or None
        The numeric rows that the unfitted transformers were fitted to, so that loading can fit
        them again.
    """

    maps: dict[str, Any]
    seed: int
    first_rows: NDArray[Any] | None = None

    @classmethod
    def read(cls, maps: Maps, seed: int) -> Self:
        if isinstance(maps, list | tuple):
            maps = {str(i): feature_map for i, feature_map in enumerate(maps)}
        if not isinstance(maps, Mapping) or not maps:
            raise InputError("representations must be a dict or a list, with at least one entry")
        for name, feature_map in maps.items():
            if not isinstance(name, str):
                raise InputError(f"a representation's name must be text, got {name!r}")
            usable = callable(feature_map) or hasattr(feature_map, "transform")
            if not usable or isinstance(feature_map, type):
                raise InputError(f"representation {name!r} is not a function or a transformer")
        return cls(dict(maps), seed)

    @classmethod
    def restore(cls, maps: Maps | None, state: dict[str, Any], *, in_use: bool) -> Self:
        """Join the `maps` that the user gave again with what `state` kept of them."""
        names = state["names"]
        if maps is None:
            raise InputError(
                "this model was built on your own representations: "
                f"call load(path, representations=...) with {names}"
            )
        given = cls.read(maps, state["seed"])
        if set(given.maps) != set(names):
            raise InputError(f"this model's representations are {names}, not {list(given.maps)}")
        given = replace(given, maps={name: given.maps[name] for name in names})
        if state["first_rows"] is not None:
            return replace(given.fitted_to(state["first_rows"]), first_rows=state["first_rows"])
        if in_use and (unfitted := given._unfitted()):
            raise InputError(
                f"representation {unfitted[0]!r} is not fitted, and the file does not hold the "
                "rows to fit it to: pass the fitted one, from the saved model's `representations`"
            )
        return given

    def state(self) -> dict[str, Any]:
        return {"names": list(self.maps), "seed": self.seed, "first_rows": self.first_rows}

    def fitted_to(self, x: Any) -> Self:
        """Return these maps, with a copy of each unfitted transformer fitted to `x` alone."""
        if not (unfitted := self._unfitted()):
            return self
        maps = dict(self.maps)
        for name in unfitted:
            try:
                maps[name] = seeded_copy(maps[name], self.seed).fit(x)
            except (TypeError, ValueError) as error:
                raise InputError(
                    f"representation {name!r} could not be fitted to the first task's x, "
                    f"so fit it beforehand ({' '.join(str(error).split())})"
                ) from error
        storable = isinstance(x, np.ndarray) and x.dtype.kind in "biuf"
        return replace(self, maps=maps, first_rows=x.copy() if storable else None)

    def apply(
        self, name: str, x: Any, n_rows: int | None = None, n_features: int | None = None
    ) -> Floats:
        """Return one map's features, checking the sizes that are given."""
        subject, feature_map = f"the output of representation {name!r}", self.maps[name]
        features = read_features(
            getattr(feature_map, "transform", feature_map)(x), subject, n_features
        )
        if n_rows is not None:
            check_lengths(len(features), n_rows, name=subject)
        return features

    def _unfitted(self) -> list[str]:
        names = []
        for name, feature_map in self.maps.items():
            if hasattr(feature_map, "transform") and hasattr(feature_map, "get_params"):
                try:
                    check_is_fitted(feature_map)
                except NotFittedError:
                    names.append(name)
        return names


def seeded_copy(estimator: Any, seed: int) -> Any:
    """Return an unfitted copy, in which each `random_state` left as None follows `seed`."""
    copy = clone(estimator)
    open_seeds = [
        key
        for key, value in copy.get_params().items()
        if key.rpartition("__")[2] == "random_state" and value is None
    ]
    return copy.set_params(**dict.fromkeys(open_seeds, seed % 2**32))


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


class Chooser(PickledAsState):
    """What EWA-LL and EWA-TL share: a user's representations, and the weights over them."""

    _maps: Representations
    _account: Account

    @property
    def representations(self) -> dict[str, Any]:
        """The feature maps in use, with the fitted copies of transformers."""
        return dict(self._maps.maps)

    @property
    def weights(self) -> dict[str, float]:
        """Each representation's probability on the next task."""
        return self._account.named(self._account.weights())

    def _maps_for(self, x: Any) -> Representations:
        return self._maps if self._account.n_tasks else self._maps.fitted_to(x)

    def _state_with(self, **parts: Any) -> dict[str, Any]:
        shared = {"representations": self._maps.state(), "account": self._account}
        return dict(to_plain(shared | parts))

    @classmethod
    def _restored(cls, state: dict[str, Any], representations: Maps | None) -> Self:
        model = cls.__new__(cls)
        model._account = from_plain(Account, state["account"])
        model._maps = Representations.restore(
            representations, state["representations"], in_use=model._account.n_tasks > 0
        )
        return model

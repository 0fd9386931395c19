"""Limits on a policy's gains, as users state them."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.linalg import block_diag

from headstart._utils.arrays import Floats
from headstart._utils.settings import count
from headstart.control._checks import finite, numbers, one_each, positive
from headstart.errors import InputError
from headstart.storage.pickles import public

TOLERANCE = 1e-9  # on each row, in the units in which the user wrote it


@dataclass(frozen=True)
class Folds:
    """The term weights @ |directions @ gains - offsets|, with weights >= 0.

    A row with n such absolute values stands for 2^n linear rows. The projection gives each one a
    variable, and stays an exact, strictly convex quadratic program.
    """

    weights: Floats
    directions: Floats
    offsets: Floats


@public("headstart.control")
@dataclass(init=False, eq=False)
class Polytope:
    """The gains with A @ gains.ravel() <= b. `first & second` is the intersection.

    Those from `actuator_limit` and `certify_stable` keep absolute values beside `A`, so judge
    gains by `margins` or `contains`.

    Parameters
    ----------
    A : (n_rows, n_actions * n_features)
    b : (n_rows,)
    """

    A: Floats
    b: Floats
    _folds: Folds

    def __init__(self, A: ArrayLike, b: ArrayLike, *, _folds: Folds | None = None) -> None:
        self.A, self.b = np.atleast_2d(finite(A, "A")), numbers(b, "b").ravel()
        if self.A.ndim != 2 or len(self.A) != len(self.b):
            raise InputError(
                f"A must have one row for each of b's {len(self.b)} entries, "
                f"got shape {self.A.shape}"
            )
        if not (self.b > -np.inf).all():
            raise InputError("b must not hold NaN or minus infinity")
        n_rows, n_gains = self.A.shape
        self._folds = _folds or Folds(np.zeros((n_rows, 0)), np.zeros((0, n_gains)), np.zeros(0))
        self._layouts: list[tuple[int, ...]] = []  # of the boxes in it, to catch a transposed one

    def __getstate__(self) -> dict[str, Any]:
        """Leave the private class of the folds out of a pickle. Earlier releases kept it in."""
        return vars(self) | {"_folds": vars(self._folds)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        folds = state["_folds"]
        vars(self).update(state, _folds=Folds(**getattr(folds, "__dict__", folds)))

    @classmethod
    def box(cls, low: ArrayLike, high: ArrayLike) -> "Polytope":
        """Return low <= gains <= high. Ends may be equal or infinite.

        At least one end has the gains' shape. The upper limits are the first rows.
        """
        lows, highs = numbers(low, "low"), numbers(high, "high")
        if not ((lows < np.inf).all() and (highs > -np.inf).all()):
            raise InputError("low must be numbers or minus infinity, and high numbers or infinity")
        size = max(lows.size, highs.size)
        ends = one_each(highs.ravel(), size, "high"), -one_each(lows.ravel(), size, "low")
        box = cls(np.vstack([np.eye(size), -np.eye(size)]), np.concatenate(ends))
        box._layouts = [lows.shape, highs.shape]
        return box

    @classmethod
    def actuator_limit(
        cls, limit: ArrayLike, low: ArrayLike, high: ArrayLike, *, n_actions: int | None = None
    ) -> "Polytope":
        """Return the gains whose mean action stays within +-limit wherever low <= features <= high.

        Exploration noise comes on top. There are two rows an action, for any number of features.

        Parameters
        ----------
        limit : float or (n_actions,)
        low, high : (n_features,)
        n_actions : int, optional
            Needed only where one `limit` serves several actions.
        """
        size = numbers(limit, "limit").size if n_actions is None else count(n_actions, "n_actions")
        limits = positive(limit, size, "limit")
        lows, highs = finite(low, "low").ravel(), finite(high, "high").ravel()
        if lows.shape != highs.shape or (lows > highs).any():
            raise InputError("low and high must have one entry a feature, with low <= high")
        middle = np.kron(np.eye(size), (lows + highs) / 2)
        reach = np.kron(np.eye(size), (highs - lows) / 2)
        n_gains = middle.shape[1]
        folds = Folds(np.vstack([reach, reach]), np.eye(n_gains), np.zeros(n_gains))
        return cls(np.vstack([middle, -middle]), np.tile(limits, 2), _folds=folds)

    def margins(self, gains: ArrayLike) -> Floats:
        """Return how far each row is from its limit. A broken row is negative."""
        point, folds = np.asarray(gains, float).ravel(), self._folds
        if len(point) != self.A.shape[1]:
            raise InputError(f"the constraint is on {self.A.shape[1]} gains, got {len(point)}")
        margins = self.b - self.A @ point
        if len(folds.offsets):
            margins -= folds.weights @ np.abs(folds.directions @ point - folds.offsets)
        return np.asarray(margins)

    def contains(self, gains: ArrayLike) -> bool:
        """Return whether `gains` meet every row to within 1e-9."""
        return bool((self.margins(gains) >= -TOLERANCE).all())

    def __and__(self, other: "Polytope") -> "Polytope":
        if self.A.shape[1] != other.A.shape[1]:
            raise InputError(
                f"one constraint is on {self.A.shape[1]} gains and the other on {other.A.shape[1]}"
            )
        first, second = self._folds, other._folds
        folds = Folds(
            block_diag(first.weights, second.weights),
            np.vstack([first.directions, second.directions]),
            np.concatenate([first.offsets, second.offsets]),
        )
        both = Polytope(np.vstack([self.A, other.A]), np.append(self.b, other.b), _folds=folds)
        both._layouts = self._layouts + other._layouts
        return both


def no_limits(n_gains: int) -> Polytope:
    return Polytope(np.zeros((0, n_gains)), np.zeros(0))


def pull_back(constraint: Polytope, basis: Floats) -> Polytope:
    """Return the codes s for which basis @ s meets `constraint`."""
    folds = constraint._folds
    pulled = Folds(folds.weights, folds.directions @ basis, folds.offsets)
    return Polytope(constraint.A @ basis, constraint.b, _folds=pulled)

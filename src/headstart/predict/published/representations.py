"""A user's finite set of feature maps, and the predictor that they give for one task."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self, TypeAlias

import numpy as np
from numpy.typing import NDArray
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.utils.validation import check_is_fitted

from headstart._utils.arrays import Floats
from headstart.errors import InputError
from headstart.predict.published.inputs import check_lengths, read_features

Maps: TypeAlias = Mapping[str, Any] | Sequence[Any]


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

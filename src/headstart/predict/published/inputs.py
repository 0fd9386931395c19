"""Read a task's rows and a model's seed, or say what is wrong with them."""

from typing import Any

import numpy as np
from scipy.sparse import issparse

from headstart._utils.arrays import Floats
from headstart._utils.settings import count
from headstart.errors import InputError
from headstart.predict.published.descent import CLASS_LOSSES
from headstart.tables.columns import LARGEST

_STREAM = 2017  # keeps a model's draws apart from those of a generator with the same seed


def _numbers(values: Any, name: str) -> Floats:
    try:
        array = np.asarray(values.toarray() if issparse(values) else values)
        array = array.astype(
            float, order="C", casting="same_kind" if array.dtype != object else "unsafe"
        )
    except (TypeError, ValueError):
        raise InputError(f"{name} must be real numbers, in rows of one length") from None
    unusable = np.argwhere(np.atleast_1d(~(np.abs(array) <= LARGEST)))
    if len(unusable):
        raise InputError(
            f"{name} has {np.atleast_1d(array)[tuple(unusable[0])]} in row {unusable[0, 0]}: "
            f"missing values and numbers past {LARGEST:g} in size cannot be used"
        )
    return array


def read_features(x: Any, name: str = "x", n_features: int | None = None) -> Floats:
    """Return a finite copy of `x`, (n_rows, n_features). A flat `x` is one feature."""
    array = _numbers(x, name)
    if array.ndim == 1:
        array = array.reshape(len(array), 1 if len(array) else n_features or 1)
    if array.ndim != 2 or not array.shape[1] or n_features not in (None, array.shape[1]):
        raise InputError(
            f"{name} must have shape (n_rows, {n_features or 'n_features'}), got {array.shape}"
        )
    return array


def read_targets(y: Any, loss: str) -> Floats:
    """Return a finite, flat copy of `y`. Classes, given as 0 and 1 or -1 and 1, become -1 and 1."""
    targets = read_features(y, "y", 1)[:, 0]
    if loss not in CLASS_LOSSES:
        return targets
    classes = set(np.unique(targets).tolist())
    if not (classes <= {0, 1} or classes <= {-1, 1}):
        raise InputError(
            f"the {loss} loss needs y to be 0 and 1, or -1 and 1; got {sorted(classes)[:5]}"
        )
    return np.where(targets > 0, 1.0, -1.0)


def check_lengths(n_rows: int, n_targets: int, *, least: int = 1, name: str = "x") -> None:
    if n_rows != n_targets:
        raise InputError(f"{name} has {n_rows:,} rows, but y has {n_targets:,}")
    if n_rows < least:
        raise InputError("a task needs at least one row")


def read_task(
    x: Any, y: Any, loss: str, n_features: int | None, *, least: int = 1
) -> tuple[Floats, Floats]:
    features, targets = read_features(x, "x", n_features), read_targets(y, loss)
    check_lengths(len(features), len(targets), least=least)
    return features, targets


def read_seed(random_state: int | np.random.Generator | None) -> int:
    if random_state is None or isinstance(random_state, np.random.Generator):
        return int(np.random.default_rng(random_state).integers(2**63))
    return count(random_state, "random_state", least=0)


def stream(seed: int, *key: int) -> np.random.Generator:
    """Return the draws for one unit of work, so that a model stores its seed and no more."""
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(_STREAM, *key)))

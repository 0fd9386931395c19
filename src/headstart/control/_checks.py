"""Turn what a user passes into arrays, or say what is wrong with it."""

import numpy as np
from numpy.typing import ArrayLike

from headstart._utils.arrays import Bools, Floats
from headstart.errors import InputError


def all_true(flags: Bools) -> bool:
    """Return flags.all(), at a quarter of its overhead on the small arrays of every round."""
    return bool(np.count_nonzero(flags) == flags.size)


def numbers(value: ArrayLike, name: str) -> Floats:
    """Return a float copy of `value`."""
    try:
        return np.array(value, dtype=float, order="C")
    except (TypeError, ValueError):
        raise InputError(f"{name} must be numbers, in rows of one length") from None


def finite(value: ArrayLike, name: str) -> Floats:
    array = numbers(value, name)
    if not all_true(np.isfinite(array)):
        raise InputError(f"{name} must be finite")
    return array


def one_each(array: Floats, size: int, name: str) -> Floats:
    """Return `size` entries, from that many or from one."""
    if array.ndim > 1 or array.size not in (1, size):
        raise InputError(f"{name} must be one number or {size}, got shape {array.shape}")
    return array if array.shape == (size,) else np.full(size, array)


def positive(value: ArrayLike, size: int, name: str) -> Floats:
    array = one_each(finite(value, name), size, name)
    if not all_true(array > 0):
        raise InputError(f"{name} must be positive, got {array.min():g}")
    return array


def non_negative(value: ArrayLike, size: int, name: str) -> Floats:
    array = one_each(finite(value, name), size, name)
    if not all_true(array >= 0):
        raise InputError(f"{name} must be 0 or positive, got {array.min():g}")
    return array


def gain_matrix(value: ArrayLike, shape: tuple[int, int], name: str) -> Floats:
    """Return (n_actions, n_features) gains, from that shape or from their rows laid end to end."""
    array = finite(value, name)
    if array.shape != shape and (array.ndim > 1 or array.size != shape[0] * shape[1]):
        raise InputError(
            f"{name} must have shape (n_actions, n_features) = {shape}, got {array.shape}"
        )
    return array.reshape(shape)


def same_layout(given: tuple[int, ...], shape: tuple[int, ...], name: str) -> None:
    """Refuse a table of limits that is not laid out as the gains are."""
    if sum(length > 1 for length in given) > 1 and given != shape:
        raise InputError(f"{name} must have shape (n_actions, n_features) = {shape}, got {given}")

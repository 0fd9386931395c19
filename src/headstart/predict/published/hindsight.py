"""The comparators: the best fixed predictor for each task, and the best dictionary for all."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy.optimize import minimize

from headstart._utils.arrays import Floats, Ints
from headstart._utils.settings import choice, count, positive
from headstart._utils.threads import one_blas_thread
from headstart.basis.quadratics import task_grams, task_products
from headstart.errors import InputError
from headstart.predict.published.descent import LINEAR_LOSSES, losses_and_slopes, row_losses
from headstart.predict.published.inputs import read_features, read_seed, read_task, stream
from headstart.predict.published.samplers import unit_columns
from headstart.storage.pickles import public

_SWEEPS = 60
_FINEST_CORNER = 1e-4  # of the targets' size


class Fits(NamedTuple):
    """Each task's `codes`, (n_tasks, k), and penalised mean loss; and each row's slope."""

    codes: Floats
    losses: Floats
    slopes: Floats


def best_codes(
    features: Floats,
    y: Floats,
    starts: Ints,
    loss: str,
    *,
    radius: float | None = None,
    ridge: float = 0.0,
) -> Fits:
    """Minimise each task's mean loss + ridge * |w|^2 over |w| <= radius, by reweighted squares.

    Task t owns rows starts[t]:starts[t + 1]. The squared loss is solved exactly, in one sweep.
    """
    lengths = np.diff(starts)
    shares, rows = np.repeat(1 / lengths, lengths), np.column_stack([features, y])

    def predict(codes: Floats) -> Floats:
        return np.asarray(np.einsum("ik,ik->i", features, np.repeat(codes, lengths, axis=0)))

    def objective(codes: Floats) -> Floats:
        means = np.add.reduceat(shares * row_losses(loss, predict(codes), y), starts[:-1])
        return np.asarray(means + ridge * np.sum(codes**2, axis=1))

    codes, strides = np.zeros((len(lengths), features.shape[1])), np.ones((len(lengths), 1))
    losses, size = objective(codes), float(np.abs(y).mean()) or 1.0
    for sweep in range(1 if loss == "squared" else _SWEEPS):
        corner = size * max(0.75**sweep, _FINEST_CORNER)
        predictions = predict(codes)
        slopes, curvatures = _parabolas(loss, predictions, y, corner)
        grams = task_grams(rows * np.sqrt(shares * curvatures)[:, None], starts)
        vectors = task_products(rows, shares * (curvatures * predictions - slopes), starts)
        moves = _solve_in_ball(grams, vectors, 2 * ridge, radius) - codes
        tried = objective(codes + strides * moves)
        better = (tried <= losses)[:, None]
        codes, losses = codes + better * strides * moves, np.fmin(tried, losses)
        strides = np.where(better, 1.0, strides / 2)
        if loss == "logistic" and np.abs(moves).max() <= 1e-6 * np.abs(codes).max():
            break
    return Fits(codes, losses, _parabolas(loss, predict(codes), y, corner)[0])


def _parabolas(loss: str, predictions: Floats, y: Floats, corner: float) -> tuple[Floats, Floats]:
    """Return each row's slope and curvature, with a loss's corner rounded to width `corner`."""
    if loss in ("absolute", "hinge"):  # hinge(p) = (|p - y| + 1 - y p) / 2
        curvatures = 1 / np.maximum(np.abs(predictions - y), corner)
        slopes = (predictions - y) * curvatures
        return (slopes, curvatures) if loss == "absolute" else ((slopes - y) / 2, curvatures / 2)
    slopes = losses_and_slopes(loss, predictions, y)[1]
    if loss == "squared":
        return slopes, np.full(len(y), 2.0)
    return slopes, np.maximum(np.abs(slopes) * (1 - np.abs(slopes)), 1e-10)


def _solve_in_ball(grams: Floats, vectors: Floats, lift: float, radius: float | None) -> Floats:
    """Minimise each w'(G + lift I)w / 2 - v'w over |w| <= radius, where v is in the range of G."""
    values, axes = np.linalg.eigh(grams)
    seen = values > 1e-13 * values[:, -1:]
    pulls = np.einsum("tij,ti->tj", axes, vectors) * seen
    values = np.where(seen, values + lift, 1.0)
    codes = pulls / values
    if radius is not None:
        for _ in range(50):  # Newton's method on 1 / |w|, which climbs to the multiplier
            norms = np.linalg.norm(codes, axis=1)
            out = norms > radius * (1 + 1e-10)
            if not out.any():
                break
            give = np.sum((codes[out] / norms[out, None]) ** 2 / values[out], axis=1)
            values[out] += ((norms[out] / radius - 1) / give)[:, None]
            codes = pulls / values
    return np.asarray(np.einsum("tij,tj->ti", axes, codes))


def best_loss(features: Floats, y: Floats, loss: str, **limits: Any) -> float:
    """Return one task's least penalised mean loss. `limits` are those of `best_codes`."""
    if features.shape[1] > len(y):  # a rotation keeps lengths, and leaves len(y) columns
        features = np.asarray(np.linalg.qr(features.T, mode="r")).T
    return float(best_codes(features, y, np.array([0, len(y)]), loss, **limits).losses[0])


@public("headstart.predict")
@dataclass(frozen=True)
class BestDictionary:
    """The best dictionary that a search found.

    Attributes
    ----------
    dictionary : (n_features, n_atoms)
        Its columns have length 1.
    codes : (n_tasks, n_atoms)
        Task t predicts x @ dictionary @ codes[t].
    loss : float
        The sum over tasks of the task's mean loss.
    """

    dictionary: Floats
    codes: Floats
    loss: float


def best_dictionary(
    tasks: Iterable[tuple[Any, Any]],
    *,
    n_atoms: int,
    loss: str = "squared",
    radius: float | None = None,
    start: Any = None,
    n_restarts: int = 3,
    random_state: int | np.random.Generator | None = 0,
) -> BestDictionary:
    """Search for the dictionary with the least loss in hindsight, with every task's best code.

    The problem is not convex, so a better dictionary may exist: a regret measured against the
    result can only be too small. The search runs L-BFGS from the leading directions of the tasks'
    X'y, from `start`, and from `n_restarts` random dictionaries.

    Parameters
    ----------
    tasks : pairs (x, y)
    n_atoms : int
    loss : {"squared", "absolute", "hinge", "logistic"}
    radius : float, optional
        The greatest length of a code.
    start : (n_features, n_atoms), optional
    n_restarts : int
    random_state : int, Generator or None
    """
    n_atoms, loss = count(n_atoms, "n_atoms"), choice(loss, "loss", LINEAR_LOSSES)
    radius = None if radius is None else positive(radius, "radius")
    parts: list[tuple[Floats, Floats]] = []
    for pair in tasks:
        parts.append(read_task(*pair, loss, parts[0][0].shape[1] if parts else None))
    if not parts:
        raise InputError("best_dictionary needs at least one task")
    x, y = (np.concatenate(side) for side in zip(*parts, strict=True))
    lengths = np.array([len(targets) for _, targets in parts])
    starts, shape = np.append(0, np.cumsum(lengths)), (x.shape[1], n_atoms)
    unit = float(row_losses(loss, 0 * y, y).mean()) or 1.0  # makes the tolerance free of units

    def loss_and_gradient(flat: Floats) -> tuple[float, Floats]:
        # With each code at its best, the gradient need not pass through the codes.
        raw = flat.reshape(shape)
        atoms = unit_columns(raw)
        fits = best_codes(x @ atoms, y, starts, loss, radius=radius)
        codes = np.repeat(fits.codes / lengths[:, None], lengths, axis=0)
        gradient = x.T @ (fits.slopes[:, None] * codes)
        gradient -= atoms * np.sum(atoms * gradient, axis=0)
        gradient /= np.linalg.norm(raw, axis=0)
        return float(fits.losses.sum()) / unit, gradient.ravel() / unit

    rng = stream(read_seed(random_state))
    guesses = list(rng.normal(size=(1 + count(n_restarts, "n_restarts", least=0), *shape)))
    pulls = np.array([targets @ rows / len(targets) for rows, targets in parts])
    leading = np.linalg.svd(pulls, full_matrices=False)[2][:n_atoms].T
    guesses[0][:, : leading.shape[1]] = leading
    if start is not None:
        guesses.append(read_features(start, "start"))
        if guesses[-1].shape != shape or not guesses[-1].any(axis=0).all():
            raise InputError(f"start must have shape {shape}, and no column of zeros")
    options = {"maxfun": 200 if loss == "squared" else 40}
    searches = (
        minimize(loss_and_gradient, guess.ravel(), jac=True, method="L-BFGS-B", options=options)
        for guess in guesses
    )
    with one_blas_thread():
        dictionary = unit_columns(min(searches, key=lambda search: search.fun).x.reshape(shape))
    fits = best_codes(x @ dictionary, y, starts, loss, radius=radius)
    return BestDictionary(dictionary, fits.codes, float(fits.losses.sum()))

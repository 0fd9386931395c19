"""Run a published method over a table, predicting each row before it is learned.

These methods take whole tasks, so tasks run in order of first appearance, each with its rows in
the table's order. A batch method learns a task again each time that its rows double.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise

import numpy as np
from scipy.special import expit
from sklearn.linear_model import LogisticRegression, Ridge

from headstart._utils.arrays import Floats, Ints
from headstart._utils.settings import choice
from headstart.aggregation.certificate import Certificate
from headstart.predict import ELLA, EWALL, EWATL, BayesianLinear, DictionaryLearner

_N_ATOMS = 3


@dataclass(frozen=True)
class MethodRun:
    """Each row's prediction, or its chance of class 1, and the certificate if there is one."""

    predictions: Floats
    certificate: Certificate | None


@dataclass(frozen=True)
class _Stream:
    """Tasks as pairs (x, y), where x ends in a column of ones."""

    tasks: list[tuple[Floats, Floats]]
    loss: str
    seed: int

    @property
    def n_features(self) -> int:
        return int(self.tasks[0][0].shape[1])


_Outcome = tuple[list[Floats], Certificate | None]


def _leading(axes: Floats, x: Floats) -> Floats:
    return np.column_stack([x[:, :-1] @ axes, x[:, -1]])


def _representations(stream: _Stream) -> dict[str, Callable[[Floats], Floats]]:
    """Offer the leading principal components, or all columns, at two scales. No target is used."""
    _, axes = np.linalg.eigh(sum(x[:, :-1].T @ x[:, :-1] for x, _ in stream.tasks))
    d = len(axes)
    maps = {"intercept only": partial(_leading, axes[:, :0])}
    for size in sorted({min(size, d) for size in (1, 4, 16, d)} - {0}):
        name = "all columns" if size == d else f"top {size} of the principal components"
        for strength, scale in (("weak", 0.3), ("strong", 1.0)):
            maps[f"{name}, {strength}"] = partial(_leading, axes[:, -size:] * scale / size**0.5)
    return dict(maps)


def _doublings(n_rows: int) -> Iterator[tuple[int, int]]:
    """Yield the spans (0, 1), (1, 2), (2, 4), ... that cover a task."""
    return pairwise([0, *(2**i for i in range((n_rows - 1).bit_length())), n_rows])


def _ewa_ll(stream: _Stream, *, form: str) -> _Outcome:
    learner = BayesianLinear(loss=stream.loss)
    model = EWALL(_representations(stream), learner=learner, form=form, random_state=stream.seed)
    return [model.play_task(x, y) for x, y in stream.tasks], model.certificate()


def _dictionary(stream: _Stream, *, sampler: str) -> _Outcome:
    d = stream.n_features
    n_atoms, longest = min(_N_ATOMS, d), np.sqrt(2 * d)
    # With outlying rows drawn in to `longest`, this step is stable under every dictionary.
    step = (1 if stream.loss == "squared" else 8) / (n_atoms * longest**2)
    model = DictionaryLearner(
        n_features=d,
        n_atoms=n_atoms,
        sampler=sampler,
        step=step,
        loss=stream.loss,
        random_state=stream.seed,
    )
    predictions = [
        model.play_task(x / np.maximum(np.linalg.norm(x, axis=1, keepdims=True) / longest, 1), y)
        for x, y in stream.tasks
    ]
    return predictions, model.certificate()


def _ewa_tl(stream: _Stream) -> _Outcome:
    estimator = Ridge() if stream.loss == "squared" else LogisticRegression()
    model = EWATL(
        _representations(stream), estimator=estimator, loss=stream.loss, random_state=stream.seed
    )
    predictions = [np.zeros(len(y)) for _, y in stream.tasks]
    for (x, y), out in zip(stream.tasks, predictions, strict=True):
        for first, last in _doublings(len(y)):
            if first:
                out[first:last] = model.fit_task(x[:first], y[:first]).predict(x[first:last])
        model.learn_task(x, y)
    return predictions, model.certificate()


def _ella(stream: _Stream) -> _Outcome:
    d, numeric = stream.n_features, stream.loss == "squared"
    model = ELLA(
        n_features=d,
        n_atoms=min(_N_ATOMS, d),
        loss=stream.loss,
        sparsity=0.1 if numeric else 1e-3,
        task_ridge=1.0,
        intercept=False,
    )
    predictions = [np.zeros(len(y)) for _, y in stream.tasks]
    # ELLA's penalties have units. The first task that varies sets them, once it is over.
    unit = 0.0 if numeric else 1.0
    for task, ((x, y), out) in enumerate(zip(stream.tasks, predictions, strict=True)):
        if not unit:
            unit = float(np.sqrt(np.mean(y**2)))
            model.learn_task(x, y / (unit or 1), task=task)
            continue
        for first, last in _doublings(len(y)):
            out[first:last] = unit * model.predict(x[first:last], task=task)
            model.learn_task(x[first:last], y[first:last] / unit, task=task)
    return predictions, None


_RUNNERS: dict[str, Callable[[_Stream], _Outcome]] = {
    "ewa-ll": partial(_ewa_ll, form="integrated"),
    "ewa-ll-randomised": partial(_ewa_ll, form="randomised"),
    "ewa-ll-monte-carlo": partial(_ewa_ll, form="monte_carlo"),
    "dictionary": partial(_dictionary, sampler="particles"),
    "dictionary-metropolis": partial(_dictionary, sampler="metropolis"),
    "ewa-tl": _ewa_tl,
    "ella": _ella,
}
METHODS = tuple(_RUNNERS)


def rows_by_task(tasks: Ints) -> list[Ints]:
    """Return each task's row numbers, with tasks in order of first appearance."""
    order = np.argsort(tasks, kind="stable")
    groups = np.split(order, np.flatnonzero(np.diff(tasks[order])) + 1)
    return sorted(groups, key=lambda rows: rows[0])


def run_method(
    method: str, x: Floats, y: Floats, tasks: Ints, *, two_class: bool, seed: int
) -> MethodRun:
    """Return each row's prediction, taken before that row was learned, in the table's order.

    `method` is one of `METHODS`. `x` is finite and standardised, (n_rows, n_features), with no
    intercept. `tasks` holds integer codes. With `two_class`, `y` is 0 or 1.
    """
    runner = _RUNNERS[choice(method, "method", METHODS)]
    groups = rows_by_task(tasks)
    order = np.concatenate(groups)
    # These methods start each task at 0, so they predict the distance from the mean so far.
    offsets = np.zeros(len(y))
    if not two_class:
        offsets[order[1:]] = np.cumsum(y[order])[:-1] / np.arange(1, len(y))
    targets, design = y - offsets, np.column_stack([x, np.ones(len(y))])
    if not two_class:
        targets[order[0]] = 0.0  # the first row only sets that mean
    loss = "logistic" if two_class else "squared"
    parts, certificate = runner(_Stream([(design[r], targets[r]) for r in groups], loss, seed))
    scores = np.empty(len(y))
    scores[order] = np.concatenate(parts)
    if two_class:
        return MethodRun(expit(scores), certificate)
    if certificate is not None:
        note = "Targets are taken from the mean of earlier rows, and the very first is not scored."
        certificate = replace(certificate, notes=(*certificate.notes, note))
    return MethodRun(scores + offsets, certificate)

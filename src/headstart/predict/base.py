"""What the regressor and the classifier share: settings, input checks, views and files."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from os import PathLike
from typing import Any, ClassVar, Self

import numpy as np
from joblib import effective_n_jobs
from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError
from sklearn.utils import check_random_state, column_or_1d

from headstart._utils.arrays import Floats
from headstart._utils.words import counted
from headstart.aggregation.certificate import Certificate
from headstart.errors import InputError
from headstart.predict.experts.fitting import choose_pool
from headstart.predict.experts.group import Panel
from headstart.predict.inputs.encoding import Encoder
from headstart.predict.inputs.schema import Layout, Roster
from headstart.predict.inspection import population, task_coefficients
from headstart.predict.online.expert_weights import choose_accounts
from headstart.predict.online.loop import Served, Stream
from headstart.storage.files import write_model
from headstart.storage.records import from_plain, to_plain
from headstart.tables.memory.columns import Column
from headstart.tables.memory.frames import Frame, read_column, read_frame


@dataclass(frozen=True)
class Learned:
    """The fitted state."""

    layout: Layout
    roster: Roster
    stream: Stream


class LifelongEstimator(BaseEstimator):  # type: ignore[misc]
    """The base of `LifelongRegressor` and `LifelongClassifier`, which document the settings."""

    _kind: ClassVar[str]
    _loss_name: ClassVar[str]

    def __init__(
        self,
        task: str | int | None = None,
        *,
        experts: str | Sequence[str] = "all",
        categorical: Sequence[str | int] | None = None,
        random_state: int | np.random.RandomState | None = None,
        n_jobs: int | None = None,
    ) -> None:
        self.task = task
        self.experts = experts
        self.categorical = categorical
        self.random_state = random_state
        self.n_jobs = n_jobs

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return "_learned" in vars(self)

    @property
    def n_rows_(self) -> int:
        return self._fitted().stream.schedule.n_rows

    @property
    def n_tasks_(self) -> int:
        return len(self._fitted().roster.labels)

    @property
    def tasks_(self) -> list[str]:
        return list(self._fitted().roster.labels)

    def rows_seen(self, X: Any) -> np.typing.NDArray[np.int64]:
        """Return how many rows each row's task has been given. 0 marks an unknown task."""
        learned, frame = self._fitted(), read_frame(X, kinds_known=True)
        column, _ = learned.layout.split(frame, self._kind)
        return learned.stream.rows_seen(learned.roster.find(column, len(frame)))

    def certificate(self) -> Certificate:
        """Return the loss incurred so far, the regret to the best expert, and a bound on it."""
        stream = self._fitted().stream
        unscored = self.n_rows_ - stream.ledger.n_rounds - stream.batch_rows
        notes = []
        if stream.batch_rows:
            notes.append(f"{stream.batch_rows:,} rows were learned as a batch, and are not covered")
        if unscored:
            notes.append(
                f"the first {counted(unscored, 'row')} came before there was a model to score"
            )
        return stream.ledger.certificate(self._loss_name, tuple(notes))

    def expert_weights(self, rows_seen: int = 5) -> dict[str, float]:
        """Return the experts' weights for an ordinary task that has seen this many rows."""
        ledger = self._fitted().stream.ledger
        accounts = choose_accounts(np.array([max(rows_seen, 0)]), np.array([False]))
        return dict(zip(ledger.names, ledger.weights_for(accounts)[0].tolist(), strict=True))

    def coefficients(
        self, tasks: Sequence[Any] | None = None, *, expert: str | None = None, label: Any = None
    ) -> dict[str, Any]:
        """Return tasks' linear coefficients in your columns' units, as a table of columns.

        Parameters
        ----------
        tasks : sequence of task ids, optional
            By default, all. An unknown task has the population's coefficients.
        expert : str, optional
            A linear expert. By default, the one with least loss among those that give each task
            its own slopes. Predictions mix all experts, so they can differ from this line.
        label : optional
            With three classes or more, the class whose log-odds against the rest are wanted.

        Returns
        -------
        dict of arrays
            `task`, `feature`, `coefficient` and `std_error`, ready for a dataframe's constructor.
        """
        learned = self._fitted()
        panel, expert = self._linear_view(expert, label)
        ids = np.fromiter(learned.roster.labels if tasks is None else _several(tasks), object)
        numbers = learned.roster.find(ids, len(ids))
        mean, deviation = task_coefficients(panel, expert, numbers)
        features = np.array(learned.stream.encoder.feature_names, dtype=object)
        return {
            "task": ids.repeat(len(features)),
            "feature": np.tile(features, len(ids)),
            "coefficient": mean.ravel(),
            "std_error": deviation.ravel(),
        }

    def shared_basis(
        self, n_directions: int = 3, *, expert: str | None = None, label: Any = None
    ) -> dict[str, Any]:
        """Return what tasks share, in your columns' units, as a table with one row a feature.

        Its columns are `feature`, the coefficient's `mean` and `spread` (s.d.) over tasks, and
        `direction_1` onwards: one s.d. along each direction in which tasks differ most.
        `expert` and `label` are as in `coefficients`.
        """
        features = np.array(self._fitted().stream.encoder.feature_names, dtype=object)
        return {"feature": features} | population(*self._linear_view(expert, label), n_directions)

    def summary(self) -> dict[str, Any]:
        """Return the model's size, weights and certificate, ready for JSON."""
        layout, encoder = self._fitted().layout, self._fitted().stream.encoder
        return {
            "kind": self._kind,
            "n_tasks": self.n_tasks_,
            "n_rows": self.n_rows_,
            "n_features": encoder.n_features,
            "task": None if layout.task is None else layout.names[layout.task],
            "columns": {s.name: "category" if s.is_text else "number" for s in encoder.sources},
            "weights": self.expert_weights(),
            "certificate": asdict(self.certificate()),
        }

    def save(self, path: str | PathLike[str]) -> None:
        """Write the model to `path`, atomically. `headstart.load` opens it."""
        write_model(path, self._kind, self._state())

    def _state(self) -> dict[str, Any]:
        learned, settings = self._fitted(), self.get_params()
        if isinstance(self.random_state, np.random.RandomState):
            settings["random_state"] = None  # the seed that was drawn from it is in the stream
        for name in ("experts", "categorical"):
            if not isinstance(settings[name], str | int | None):
                settings[name] = list(settings[name])
        stored = Learned(learned.layout, learned.roster, learned.stream.trimmed())
        return {"settings": settings, "learned": to_plain(stored), "metadata": self.metadata_}

    @classmethod
    def _from_state(cls, state: dict[str, Any]) -> Self:
        model = cls(**state["settings"])
        model._adopt(from_plain(Learned, state["learned"]))
        model.metadata_ = state["metadata"]
        return model

    def _fitted(self) -> Learned:
        if not self.__sklearn_is_fitted__():
            raise NotFittedError(f"this {self._kind} has learned nothing yet: call fit first")
        return self._learned

    def _adopt(self, learned: Learned) -> None:
        self._learned: Learned = learned
        self.n_features_in_ = len(learned.layout.names)
        self.metadata_: dict[str, Any] = {}
        self.__dict__.pop("feature_names_in_", None)
        if learned.layout.named:
            self.feature_names_in_ = np.array(learned.layout.names, dtype=object)

    @property
    def _n_threads(self) -> int:
        return 1 if self.n_jobs is None else int(effective_n_jobs(self.n_jobs))

    def _draw_seed(self) -> int:
        return int(check_random_state(self.random_state).randint(2**31 - 1))

    def _head_of(self, label: Any) -> int:
        if label is not None:
            raise InputError("label= is for a classifier with three classes or more")
        return 0

    def _linear_view(self, expert: str | None, label: Any) -> tuple[Panel, str]:
        stream = self._fitted().stream
        panel = stream.heads[self._head_of(label)].linear
        if expert is None:
            losses = self.certificate().expert_losses
            plain = ("pooled", "no_transfer", "intercept")
            expert = min(panel.serving, key=lambda name: (name in plain, losses.get(name, 0)))
        if expert not in panel.serving:
            raise InputError(f"expert must be one of {', '.join(panel.serving)}; got {expert!r}")
        return panel, expert

    def _read(self, X: Any, y: Any, afresh: bool) -> tuple[Frame, Column]:
        if y is None:
            raise InputError(f"{self._kind} requires y to be passed, but the target y is None")
        frame, target = read_frame(X, kinds_known=not afresh), read_column(y)
        if target.ndim == 2 and target.shape[1] == 1:
            target = column_or_1d(target, warn=True)
        if target.shape != (len(frame),):
            raise InputError(f"X has {len(frame):,} rows, but y has the shape {target.shape}")
        return frame, target

    def _begin(self, frame: Frame, n_classes: int) -> Learned:
        layout = Layout.of(frame, self.task)
        marked = [] if self.categorical is None else _several(self.categorical)
        categorical = {layout.names[layout.position(column)] for column in marked}
        encoder = Encoder.start(layout.feature_names, layout.split(frame, "")[1], categorical)
        stream = Stream.start(encoder, choose_pool(self.experts), n_classes, self._draw_seed())
        return Learned(layout, Roster(), stream)

    def _learn(
        self, frame: Frame, targets: Floats, *, afresh: bool, n_classes: int, level: float | None
    ) -> Served:
        """Learn rows. If anything fails, even an interrupt, the model is left as it was."""
        learned = self._begin(frame, n_classes) if afresh else self._learned
        layout, roster, stream = learned.layout, learned.roster, learned.stream
        column, features = layout.split(frame, self._kind)
        encoder = stream.encoder.meet(features)
        values = encoder.values(features, len(frame))
        n_tasks, restore = len(roster.labels), None
        try:
            tasks = roster.enrol(column, len(frame), layout.names[layout.task or 0])
            restore = stream.checkpoint(tasks)
            stream.encoder = encoder
            served = stream.learn(values, targets, tasks, level, self._n_threads)
        except BaseException:
            roster.truncate(n_tasks)
            if restore is not None:
                restore()
            raise
        if afresh:
            self._adopt(learned)
        return served

    def _predict(self, X: Any, level: float | None = None) -> Served:
        learned, frame = self._fitted(), read_frame(X, kinds_known=True)
        column, features = learned.layout.split(frame, self._kind)
        values = learned.stream.encoder.values(features, len(frame))
        tasks = learned.roster.find(column, len(frame))
        return learned.stream.predict(values, tasks, level, self._n_threads)


def _several(values: Any) -> list[Any]:
    """Return a collection as a list, and a lone name or number as a list of one."""
    return list(values) if np.iterable(values) and not isinstance(values, str) else [values]


def refuse_missing_targets(missing: np.typing.NDArray[np.bool_]) -> None:
    if missing.any():
        rows = np.flatnonzero(missing)
        raise InputError(
            f"the target y is missing (NaN) in row {rows[0]} ({len(rows)} in all): "
            "drop such rows first"
        )

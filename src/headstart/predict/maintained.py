"""Changes to a living model: tasks that go, columns that come, and a ceiling on its raw rows."""

import re
from collections.abc import Collection
from dataclasses import replace
from typing import Any, Self

import numpy as np

from headstart._utils.arrays import Floats, Ints
from headstart._utils.settings import count
from headstart.errors import InputError, LimitError
from headstart.predict.estimator import FittedModel, several
from headstart.predict.hierarchical import forgetting
from headstart.predict.hierarchical.model import Pool
from headstart.predict.hierarchical.reduction import learning as wide_learning
from headstart.predict.hierarchical.reservoir import CEILING, LEAST_CEILING
from headstart.predict.hierarchical.serving import Served
from headstart.predict.preprocessing.encoder import MAX_UNREDUCED
from headstart.predict.watched import WatchedEstimator
from headstart.tables.columns import label
from headstart.tables.frames import Frame
from headstart.tables.names import listed

TABLES_KEY = "tables"  # of `metadata_`, where the commands keep what they know of the files
_SHORTEST_ID = 3  # in a file's name: the 7 of week-7.csv is no task


class MaintainedEstimator(WatchedEstimator):
    """`forget`, `add_columns` and `max_kept_rows`."""

    max_kept_rows: int | None

    def forget(self, tasks: Any) -> Self:
        """Erase tasks, and refit what is shared without them.

        Their ids, rows and summaries go, with any label that only they used. Their part in a few
        totals stays, such as the certificate's sums. A task may be learned again afterwards, which
        is how its history is corrected. The file loses them at the next `save`.

        Parameters
        ----------
        tasks : a task id, or a sequence of them

        Raises
        ------
        InputError
            If the model does not have one of them, or has no others. Nothing is then forgotten.
        """
        with self._turn():
            learned, labels = self._fitted(), list(dict.fromkeys(map(label, several(tasks))))
            ids = learned.tasks.find(labels)
            # A table can give a task's own values before any of its rows has a target.
            columns = _files(self.metadata_).get("layout", {}).get("columns", ())
            described = {task for column in columns for task in column.get("by_task") or ()}
            absent = [name for name, own in zip(labels, ids, strict=True) if own < 0]
            ids = ids[ids >= 0]
            if unknown := [name for name in absent if name not in described]:
                raise InputError(f"the model has no task {listed(unknown)}: nothing was forgotten")
            if len(ids) == self.n_tasks_:
                raise InputError(
                    "these are all of the model's tasks: delete the model, or start it again"
                )
            if labels:
                self._forget(learned, np.sort(ids), set(filter(None, labels)))
            return self

    def add_columns(self, columns: Any, *, categorical: bool = False) -> Self:
        """Learn more feature columns from now on. They count as missing in all earlier rows.

        Every later table must have them. In an array they come last.

        Parameters
        ----------
        columns : a name, or a sequence of names
        categorical : bool, default False
            Whether their numbers are categories. Text is always read so.
        """
        with self._turn():
            learned, names = self._fitted(), list(dict.fromkeys(map(str, several(columns))))
            schema, encoder = learned.schema, learned.engine.state.encoder
            used = {name for j, name in enumerate(schema.names) if j not in schema.left_out}
            if known := [name for name in names if name in used]:
                raise InputError(f"the model already has {listed(known)}")
            if len(encoder.sources) + len(names) > MAX_UNREDUCED:
                raise LimitError(f"columns can be added only up to the limit of {MAX_UNREDUCED}")
            encoder = encoder.with_columns(names, names if categorical else ())
            engine = learned.engine.with_columns(encoder, self._n_threads)
            schema, wide, metadata = schema.with_columns(names), learned.wide, self.metadata_
            if wide is not None:
                sample = replace(wide.sample, narrow=wide.sample.narrow.widened(len(names)))
                wide = replace(wide, sample=sample)
            self._adopt(replace(learned, schema=schema, engine=engine, wide=wide))
            self.metadata_ = metadata
            return self

    def _forget(self, learned: FittedModel, ids: Ints, labels: set[str]) -> None:
        if (wide := learned.wide) is None:
            engine = learned.engine.without(ids, self._n_threads)
        else:
            wide = replace(wide, sample=wide.sample.without(ids))
            rest = forgetting.without(learned.engine.state, ids)
            wide, state = wide_learning.renewed(wide, rest, self._n_threads)
            engine = Pool(state)
        after = replace(
            learned,
            tasks=learned.tasks.without(set(ids.tolist())),
            engine=engine,
            wide=wide,
            history=tuple(replace(x, name=_nameless(x.name, labels)) for x in learned.history),
        )
        metadata = self.metadata_
        if files := _files(metadata):
            metadata = metadata | {TABLES_KEY: _files_without(files, labels, after)}
        self._learned, self.metadata_ = after, metadata

    def _learn(
        self,
        learned: FittedModel,
        frame: Frame,
        targets: Floats,
        sample_weight: Any,
        levels: Floats | None,
    ) -> tuple[FittedModel, Served | None]:
        return super()._learn(self._capped(learned), frame, targets, sample_weight, levels)

    def _capped(self, learned: FittedModel) -> FittedModel:
        """Return the model whose row sample has the ceiling that is set now."""
        state, ceiling = learned.engine.state, CEILING
        if self.max_kept_rows is not None:
            ceiling = count(self.max_kept_rows, "max_kept_rows", LEAST_CEILING)
            if learned.schema.time is not None or learned.wide is not None:
                raise InputError(
                    "a model with a time column, or with hundreds of columns, is refitted from the "
                    "rows of every task, so it takes no ceiling on the rows kept"
                )
        if state.sample is None or state.sample.ceiling == ceiling:
            return learned
        sample = state.sample.with_ceiling(ceiling)
        return replace(learned, engine=Pool(replace(state, sample=sample)))


def _files(metadata: dict[str, Any]) -> dict[str, Any]:
    files = metadata.get(TABLES_KEY)
    return files if isinstance(files, dict) and "layout" in files else {}


def _nameless(name: str, tasks: Collection[str]) -> str:
    """Return a file's name, unless it names one of these tasks."""
    stem = name.partition(".")[0]
    for task in tasks:
        is_within = len(task) >= _SHORTEST_ID and task in name
        if task == stem or (is_within and re.search(rf"(?<!\d){re.escape(task)}(?!\d)", name)):
            return "a forgotten task's file"
    return name


def _files_without(files: dict[str, Any], tasks: set[str], after: FittedModel) -> dict[str, Any]:
    """Return what the commands stored, less these tasks' values and the labels that have gone."""
    kept = {x.name: set(x.levels.present) for x in after.engine.state.encoder.sources if x.is_text}
    columns = []
    for column in files["layout"]["columns"]:
        known = kept.get(column["name"], ())
        own: dict[str, Any] = {
            "labels": [text for text in column.get("labels", ()) if text in known]
        }
        if column.get("by_task"):
            own["by_task"] = {t: v for t, v in column["by_task"].items() if t not in tasks}
        columns.append(column | own)
    learned = [x | {"name": _nameless(x["name"], tasks)} for x in files.get("learned", ())]
    return files | {"layout": files["layout"] | {"columns": columns}, "learned": learned}

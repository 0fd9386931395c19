"""Evaluate what `learn` has just done, by replaying its rows on a copy of the model as it was.

The replay goes in small steps, to trace the weights and the regret. Learning in such steps would
move the model's refits, and asking for a report must not change the model.
"""

import os
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

from sklearn.base import clone

from headstart._results.backtest import Backtest
from headstart._results.evaluation import Evaluation
from headstart.errors import InputError
from headstart.predict.inputs.encoding import MAX_COLUMNS
from headstart.tables.dataset import Dataset
from headstart.tables.formats.grid import Chunk
from headstart.tables.loading import open_for_learning
from headstart.tables.options import TableOptions
from headstart.tables.schema import TableSchema
from headstart.workflows.evaluation.comparison import backtest_file, reading_notes, target_name
from headstart.workflows.evaluation.terms import Terms
from headstart.workflows.evaluation.trial import Trial
from headstart.workflows.progress import Watch, unwatched
from headstart.workflows.tabular.learning import LearnOutcome
from headstart.workflows.tabular.models import open_model

_REPLAY = (
    "These figures come from a replay of the table on a copy of the model, which refits at "
    "slightly different rows. The saved model has its own certificate: headstart inspect prints it."
)


@dataclass(frozen=True)
class Rehearsal:
    """A table, with the model and its layout from before it was learned, if there was one."""

    table: Path
    options: TableOptions
    model: Any = None
    layout: TableSchema | None = None

    @classmethod
    def before_learning(
        cls, table: Path, path: str | os.PathLike[str], options: TableOptions
    ) -> Self:
        if str(table) == "-" or table.is_fifo():
            raise InputError("--report reads the table twice, so it needs a file and not a pipe")
        if not Path(path).exists():
            return cls(table, options)
        model, history = open_model(path)
        if model.task is None:
            raise InputError(f"--report compares tasks, and {path} treats all rows as one")
        if history.layout.time is not None:
            raise InputError(
                f"--report on forecasts needs each task's past, and {path} has learned it already: "
                "give the whole table to headstart evaluate --time"
            )
        return cls(table, options, model, history.layout)

    def evaluate(self, learned: LearnOutcome, watch: Watch = unwatched) -> Evaluation | Backtest:
        """Replay the rows that were `learned`."""
        model = clone(learned.model) if self.model is None else self.model
        opening = open_for_learning(
            self.table, self.options, self.layout, most_features=MAX_COLUMNS
        )
        with watch("Replaying for the report", learned.n_learned) as advance, opening as data:
            if data.time is not None:
                return backtest_file(model, data, None, advance)
            terms = Terms.of(model, data.layout.classes, data.batches())
            trial = Trial(model, terms, learned.n_learned)
            for batch in data.batches(_after(data, learned.n_skipped)) if learned.n_learned else ():
                trial.learn(batch, advance)
        found, notes = trial.evaluation(target_name(data.layout)), reading_notes(data)
        if learned.n_skipped:
            notes.append(f"The first {learned.n_skipped:,} rows were known, and are left out.")
        return replace(found, notes=(*found.notes, *notes, _REPLAY))


def _after(data: Dataset, n_rows: int) -> Iterator[Chunk]:
    for chunk in data.chunks():
        old, new = chunk.split(n_rows)
        n_rows -= len(old.rows)
        if len(new.rows):
            yield new

"""Evaluate what `learn` has just done, by replaying its rows on a copy of the model as it was.

The replay goes in small steps, to trace the weights and the regret. Learning in such steps would
move the model's refits, and asking for a report must not change the model.
"""

from copy import copy
from dataclasses import replace
from pathlib import Path

from sklearn.base import clone

from headstart._results.backtest import Backtest
from headstart._results.evaluation import Evaluation
from headstart.errors import InputError, Setting
from headstart.predict.preprocessing.encoder import MAX_COLUMNS
from headstart.tables.loading import open_for_learning
from headstart.tables.options import TableOptions
from headstart.workflows.evaluation.comparison import backtest_file, reading_notes, target_name
from headstart.workflows.evaluation.terms import Terms
from headstart.workflows.evaluation.trial import Trial
from headstart.workflows.progress import Watch, unwatched
from headstart.workflows.tabular.learning import LearnOutcome, only

_REPLAY = (
    "These figures come from a replay of the table on a copy of the model, which refits at "
    "slightly different rows. The saved model has its own certificate: headstart inspect prints it."
)


def check_replayable(table: Path) -> None:
    if str(table) == "-" or table.is_fifo():
        raise InputError(
            Setting("report"), " reads the table twice, so it needs a file and not a pipe"
        )


def replay(
    table: Path, options: TableOptions, learned: LearnOutcome, watch: Watch = unwatched
) -> Evaluation | Backtest | None:
    """Replay the rows that were `learned`, where tasks can be compared by them.

    They cannot in a continued model that has one task, or that has learned its tasks' past in time.
    """
    known = learned.known
    if learned.refusal or (known and (known.task is None or known.time is not None)):
        return None
    model = clone(learned.model) if learned.before is None else copy(learned.before)
    opening = open_for_learning(table, options, known, most_features=MAX_COLUMNS)
    with watch("Replaying for the report", learned.n_learned) as advance, opening as data:
        if data.times:
            return backtest_file(model, data, None, advance)
        terms = Terms.of(model, data.schema.classes, data.batches())
        trial = Trial(model, terms, learned.n_learned)
        for batch in data.batches(only(data, learned.kept)):
            trial.learn(batch, advance)
    found, notes = trial.evaluation(target_name(data.schema)), reading_notes(data)
    if learned.n_skipped:
        notes.append(f"{learned.n_skipped:,} rows were known, and are left out.")
    return replace(found, notes=(*found.notes, *notes, _REPLAY))

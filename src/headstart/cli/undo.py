"""`headstart undo`."""

from pathlib import Path

from headstart._utils.words import counted
from headstart.cli.flags import Switch
from headstart.cli.terminal import receipt, say, show_json, waiting_for


def undo(*, model: Path, json: Switch = False) -> None:
    """Take back the last learn: the model becomes exactly what it was.

    It can be run twice. Any other change to the model, such as forget, ends the chance to undo.

    Parameters
    ----------
    model
        The model file.
    json
        Print the result as JSON.
    """
    from headstart.workflows.sharded.maintenance import undo_shards
    from headstart.workflows.tabular.maintenance import undo_learning

    done = (undo_shards if model.is_dir() else undo_learning)(model, on_wait=waiting_for(model))
    with receipt():
        if json:
            show_json({"model": str(model), **vars(done)})
        else:
            say(
                f"Took back {counted(done.n_undone, 'row')} of {done.table}. {model} now holds "
                f"{counted(done.n_tasks, 'task')} and {counted(done.n_rows, 'row')}."
            )

"""`headstart retire`."""

from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from headstart._utils.words import counted
from headstart.cli.flags import Switch
from headstart.cli.terminal import receipt, say, show_json, waiting_for


def retire(
    tasks: Annotated[list[str], Parameter(negative=(), json_list=False)],
    /,
    *,
    model: Path,
    json: Switch = False,
) -> None:
    """Stop forecasting tasks that have ended. Their rows still teach the others.

    A task comes back with its next row.

    Parameters
    ----------
    tasks
        The tasks' ids, as your tables spell them. Join several id columns by commas.
    model
        The model file, which was learned with --time.
    json
        Print the result as JSON.
    """
    from headstart.workflows.sharded.maintenance import retire_in_shards
    from headstart.workflows.tabular.forecasting import retire_tasks

    n_active = (retire_in_shards if model.is_dir() else retire_tasks)(
        model, tasks, on_wait=waiting_for(model)
    )
    with receipt():
        if json:
            show_json({"model": str(model), "n_retired": len({*tasks}), "n_active": n_active})
        else:
            say(f"Retired {counted(len({*tasks}), 'task')}. {model} now forecasts {n_active:,}.")

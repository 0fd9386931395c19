"""`headstart forget`."""

from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from headstart._utils.words import counted
from headstart.cli.flags import Switch, is_sharded
from headstart.cli.terminal import progress, receipt, say, show_json, waiting_for


def forget(
    tasks: Annotated[list[str], Parameter(negative=(), json_list=False)],
    /,
    *,
    model: Path,
    scheduler: str | None = None,
    workers: int | None = None,
    json: Switch = False,
) -> None:
    """Erase tasks from a model, and refit what is shared without them.

    This cannot be undone: the earlier versions that undo keeps go too.

    Parameters
    ----------
    tasks
        The tasks' ids, as your tables spell them. If one is unknown, nothing is forgotten.
    model
        The model file.
    scheduler
        For a model in shards: the address of a Dask scheduler, whose workers do the work.
    workers
        The same, on this many new processes of this machine.
    json
        Print the result as JSON.
    """
    from headstart.workflows.parallel import open_engine
    from headstart.workflows.sharded.maintenance import forget_in_shards
    from headstart.workflows.tabular.maintenance import forget_tasks

    if is_sharded(model, scheduler, workers):
        with open_engine(scheduler, workers) as engine:
            done = forget_in_shards(
                model, tasks, engine, watch=progress, on_wait=waiting_for(model)
            )
    else:
        done = forget_tasks(model, tasks, on_wait=waiting_for(model))
    with receipt():
        if json:
            show_json({"model": str(model), **vars(done)})
        else:
            say(
                f"Forgot {counted(done.n_forgotten, 'task')} and "
                f"{counted(done.n_forgotten_rows, 'row')}. {model} now holds "
                f"{counted(done.n_tasks, 'task')} and {counted(done.n_rows, 'row')}."
            )

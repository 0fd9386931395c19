"""`headstart share`."""

from pathlib import Path

from headstart.cli.flags import Switch
from headstart.cli.reports import check_out
from headstart.cli.terminal import receipt, say, show_json


def share(*, model: Path, out: Path, json: Switch = False) -> None:
    """Write a small model with no task in it, which gives new tasks the same head start.

    It goes on learning tasks, and never refits what they share.

    Parameters
    ----------
    model
        The model, which is not changed.
    out
        The model file to write, which must not exist.
    json
        Print the result as JSON.
    """
    from headstart.storage.store import load
    from headstart.workflows.sharded.maintenance import model_of_sample
    from headstart.workflows.tabular.maintenance import share_model

    check_out(out, model)
    share_model(model, out, model_of_sample if model.is_dir() else load)
    with receipt():
        if json:
            show_json({"model": str(out), "n_bytes": out.stat().st_size})
        else:
            say(f"Wrote {out}: {out.stat().st_size:,} bytes, with no task's id, rows or summary.")

"""Keep a model's earlier files, so that a `learn` can be taken back.

They lie in a hidden folder beside the model. Each is named after the stamp of the file that
replaced it, so it is only ever put back in place of that very file, wherever a writer was killed.
"""

import os
import shutil
from pathlib import Path

from headstart._utils.replacing import rename_over, replacing, sync_folder
from headstart.errors import InputError
from headstart.storage.stamps import stamp


def keep_for_undo(target: Path, draft: Path) -> None:
    """Keep the file at `target`, which `draft` is about to replace, and the one before it.

    Two steps are kept, because a bad table is often noticed only as its correction is learned.
    """
    folder, new, old = _folder(target), stamp(draft), stamp(target)
    if new is None or old is None:
        discard_undo(target)
        return
    folder.mkdir(exist_ok=True)
    for entry in folder.iterdir():
        if entry.name != old:
            entry.unlink()
    try:
        os.link(target, folder / new)
    except OSError:  # The file system has no hard links.
        with target.open("rb") as source, replacing(folder / new) as copy:
            shutil.copymode(target, copy.name)
            shutil.copyfileobj(source, copy)


def discard_undo(path: str | os.PathLike[str]) -> None:
    """Delete the earlier files of the model at `path`."""
    if (folder := _folder(path)).is_dir():
        shutil.rmtree(folder)


def restore_previous(path: str | os.PathLike[str]) -> None:
    """Put back the file that the last `learn` replaced, in one step. Hold the model's lock."""
    target = Path(path).resolve()
    previous = _folder(target) / str(stamp(target))
    if not previous.is_file():
        raise InputError(
            f"{path} has nothing to undo: undo takes back the last two runs of learn, unless one "
            "created the model, or the file has since been moved or saved in another way"
        )
    rename_over(previous, target)
    sync_folder(target.parent)


def _folder(path: str | os.PathLike[str]) -> Path:
    target = Path(path).resolve()
    return target.with_name(f".{target.name}.undo")

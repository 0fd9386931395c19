"""A model file as the things that can be done to it: open it, change it in turn, and undo.

All of a model is in its one file, the versions that undo goes back to included. So whatever is done
to that file, from `chmod` to `rm`, is done to all of its data.
"""

import logging
import os
import shutil
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from hashlib import blake2b
from importlib import import_module
from inspect import signature
from os import PathLike
from pathlib import Path
from typing import Any

from headstart._utils.replacing import check_writable, is_stream, remove_drafts
from headstart.errors import ConflictError, HeadstartError, InputError, ModelFileError
from headstart.storage.files import Version, interpreting, read_model, write_model, write_versions
from headstart.storage.lock import locked

# A file names its kind, never a module: only the classes listed here can be built from one.
_KINDS = {
    "DictionaryLearner": "headstart.predict",
    "ELLA": "headstart.predict",
    "EWALL": "headstart.predict",
    "EWATL": "headstart.predict",
    "LifelongClassifier": "headstart.predict",
    "LifelongRegressor": "headstart.predict",
    "LoopTuner": "headstart.control.pid",
    "PolicyLearner": "headstart.control",
    "UnconstrainedLearner": "headstart.control",
}
UNDO_STEPS = 2  # A bad table is often noticed only as its correction is learned.
# The attribute in which a model keeps the stamp of each file that it has read or written.
STAMPS = "_file_stamps"


class _Thread(threading.local):
    """This thread's open transactions, with whether each is undoable."""

    def __init__(self) -> None:
        self.transactions: dict[Path, bool] = {}


_thread = _Thread()


@dataclass(frozen=True)
class ModelStore:
    """The model file at `path`, which need not exist yet.

    `on_wait` is called once if a transaction has to wait for another writer.
    """

    path: str | PathLike[str]
    on_wait: Callable[[], None] | None = field(default=None, kw_only=True)

    def exists(self) -> bool:
        return Path(self.path).exists()

    def open(self, **callables: Any) -> Any:
        """Return the model. Readers need no transaction."""
        stamp = Version(self._file).stamp()
        model = _build(self.path, *read_model(self.path), callables)
        self._stamp(model, stamp)
        return model

    def summary(self) -> dict[str, Any]:
        """Return the model's summary. One that needs the user's code to load has it stored."""
        kind, state = read_model(self.path)
        return dict(state.get("summary") or _build(self.path, kind, state, {}).summary())

    @contextmanager
    def transaction(self, *, undoable: bool = False) -> Iterator[None]:
        """Keep other writers waiting, from before the model is opened until it has been saved.

        Only a save within an `undoable` transaction keeps the earlier versions. Any other drops
        them, so that what a model has forgotten is gone. Within another transaction, this joins it.
        """
        file = self._file
        if file in _thread.transactions or is_stream(self.path):
            yield
            return
        if not file.parent.is_dir():
            raise InputError(f"cannot write {self.path}: the folder {file.parent} does not exist")
        check_writable(self.path)
        with locked(self._beside("lock"), self.on_wait or (lambda: None)):
            remove_drafts(file)
            _thread.transactions[file] = undoable
            try:
                yield
            finally:
                del _thread.transactions[file]

    def write(self, model: object, kind: str, state: dict[str, Any]) -> None:
        """Replace the file with the `state` of `model`. Every model's `save` calls this.

        Raises
        ------
        ConflictError
            If another writer has changed the file since `model` read or wrote it.
        """
        with self.transaction():
            seen = vars(model).get(STAMPS, {}).get(self._key)
            if seen is not None and Version(self._file).stamp() not in (seen, None):
                raise ConflictError(
                    f"another writer has changed {self.path} since this model read or wrote it: "
                    "load it again, best with headstart.updating(path), or save under another name"
                )
            is_undoable = _thread.transactions.get(self._file)
            earlier = self._versions()[:UNDO_STEPS] if is_undoable else []
            with self._committing(keeps_undo=bool(earlier)):
                write_model(self.path, kind, state, earlier)
            self._stamp(model, Version(self._file).stamp())

    def undo(self) -> None:
        """Put back the version that the last undoable transaction replaced."""
        with self.transaction():
            if not (earlier := self._versions()[1:]):
                raise InputError(
                    f"{self.path} has nothing to undo: undo takes back the last two runs of learn, "
                    "unless one created the model, or it has since been saved in another way"
                )
            with self._committing(keeps_undo=True):
                write_versions(self.path, earlier)

    @property
    def _file(self) -> Path:
        return Path(self.path).resolve()

    @property
    def _key(self) -> str:
        """Stands for the path, which a model's pickle should not give away."""
        return blake2b(os.fsencode(self._file), digest_size=8).hexdigest()

    def _stamp(self, model: object, stamp: str | None) -> None:
        vars(model).setdefault(STAMPS, {})[self._key] = stamp

    def _beside(self, suffix: str) -> Path:
        return self._file.with_name(f".{self._file.name}.{suffix}")

    def _versions(self) -> list[Version]:
        """Return the present version and the earlier ones, latest first.

        Format 2 kept those in a folder, each named after the stamp of the one that replaced it.
        """
        versions, candidates = list[Version](), [Version(self._file)]
        while len(versions) <= UNDO_STEPS and (found := [x for x in candidates if x.members()]):
            versions.append(last := found[0])
            outside = Version(self._beside("undo") / str(last.stamp()))
            candidates = [last._replace(depth=last.depth + 1), outside]
        return versions

    @contextmanager
    def _committing(self, *, keeps_undo: bool) -> Iterator[None]:
        """Remove format 2's folder: after it has been taken over, or else first of all."""
        folder = self._beside("undo")
        if not keeps_undo and folder.is_dir():
            shutil.rmtree(folder)
        yield
        logging.getLogger("headstart.store").info("saved %s", self.path)
        if folder.is_dir():
            shutil.rmtree(folder)


def load(path: str | PathLike[str], **callables: Any) -> Any:
    """Return the model that `save` wrote to `path`.

    Parameters
    ----------
    path : str or path
    **callables
        A file holds no code. A model built on your own functions or estimators asks for them
        again, under the names of its constructor's arguments.

    Raises
    ------
    headstart.errors.ModelFileError
        If the file is damaged, is not a model, or comes from a newer release.
    """
    return ModelStore(path).open(**callables)


@contextmanager
def updating(path: str | PathLike[str], new: Any = None, **callables: Any) -> Iterator[Any]:
    """Load a model, yield it and save it, under the lock that the commands use.

    Other writers wait their turn, so nobody's rows are lost. If the block raises, the file stays
    as it was.

    Parameters
    ----------
    path : str or path
    new : model, optional
        What to start from if there is no file yet.
    **callables
        As for `load`.
    """
    store = ModelStore(path)
    with store.transaction():
        model = new if new is not None and not store.exists() else store.open(**callables)
        yield model
        model.save(path)


def _build(
    path: str | PathLike[str], kind: str, state: dict[str, Any], callables: dict[str, Any]
) -> Any:
    if kind not in _KINDS:
        raise ModelFileError(f"{path} holds an unknown kind of model, {kind!r}: upgrade headstart")
    rebuild = getattr(import_module(_KINDS[kind]), kind)._from_state
    # A wrong keyword is the caller's mistake, and must not be blamed on the file.
    arguments = signature(rebuild)
    arguments.bind(state, **callables)
    with interpreting(path):
        try:
            return rebuild(state, **callables)
        except HeadstartError as error:
            if len(arguments.parameters) == 1:
                raise
            request = error  # The model is asking for its callables.
    raise request

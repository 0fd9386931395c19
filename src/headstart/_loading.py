"""Open a model file of any kind."""

from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from inspect import signature
from os import PathLike
from pathlib import Path
from typing import Any

from headstart.errors import HeadstartError, ModelFileError
from headstart.storage.files import interpreting, read_model
from headstart.storage.lock import locked
from headstart.storage.stamps import remember, stamp

# A file names its kind, never a module: only the classes listed here can be built from one.
_KINDS = {
    "DictionaryLearner": "headstart.predict",
    "ELLA": "headstart.predict",
    "EWALL": "headstart.predict",
    "EWATL": "headstart.predict",
    "LifelongClassifier": "headstart.predict",
    "LifelongRegressor": "headstart.predict",
    "LoopTuner": "headstart.control.pid.tuner",
    "PolicyLearner": "headstart.control",
    "UnconstrainedLearner": "headstart.control",
}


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
    version = stamp(path)
    model = _build(path, *read_model(path), callables)
    remember(model, path, version)
    return model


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
    with locked(path):
        is_first = new is not None and not Path(path).exists()
        model = new if is_first else load(path, **callables)
        yield model
        model.save(path)


def summarise(path: str | PathLike[str]) -> dict[str, Any]:
    """Return a file's summary. A model that needs the user's code to load has it stored."""
    kind, state = read_model(path)
    return dict(state.get("summary") or _build(path, kind, state, {}).summary())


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

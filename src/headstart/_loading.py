"""Open a model file of any kind."""

from importlib import import_module
from os import PathLike
from typing import Any

from headstart.errors import ModelFileError
from headstart.storage.files import read_model

# A file names its kind, never a module: only the classes listed here can be built from one.
_KINDS = {
    "LifelongClassifier": "headstart.predict",
    "LifelongRegressor": "headstart.predict",
}


def load(path: str | PathLike[str], **callables: Any) -> Any:
    """Return the model that `save` wrote to `path`.

    Parameters
    ----------
    path : str or path
    **callables
        A file holds no code. A model built on your own functions or estimators asks for them
        again, under the names of its constructor's arguments.
    """
    kind, state = read_model(path)
    if kind not in _KINDS:
        raise ModelFileError(f"{path} holds a {kind!r}, which this release does not know")
    return getattr(import_module(_KINDS[kind]), kind)._from_state(state, **callables)

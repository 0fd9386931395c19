"""Write and read model files: an npz archive of arrays, with a JSON manifest."""

import json
import os
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

from headstart.errors import ModelFileError

FORMAT = 1


def write_model(path: str | os.PathLike[str], kind: str, state: dict[str, Any]) -> None:
    """Replace `path` atomically. `state` nests dicts, lists, JSON scalars and numeric arrays."""
    arrays: dict[str, Any] = {}

    def set_aside(value: object) -> object:
        if isinstance(value, np.generic):
            return value.item()
        if not isinstance(value, np.ndarray):
            raise TypeError(f"a model file cannot hold a {type(value).__name__}")
        name = f"array{len(arrays)}"
        arrays[name] = value
        return {"$array": name}

    manifest = json.dumps({"format": FORMAT, "kind": kind, "state": state}, default=set_aside)
    arrays["manifest"] = np.frombuffer(manifest.encode(), np.uint8)
    with tempfile.NamedTemporaryFile(dir=Path(path).parent, delete=False) as file:
        np.savez(file, allow_pickle=False, **arrays)
    Path(file.name).replace(path)


def read_model(path: str | os.PathLike[str]) -> tuple[str, dict[str, Any]]:
    """Return the kind and the state that `write_model` was given."""
    with np.load(path, allow_pickle=False) as archive:
        manifest = json.loads(
            archive["manifest"].tobytes(),
            object_hook=lambda entry: archive[entry["$array"]] if "$array" in entry else entry,
        )
    if manifest["format"] > FORMAT:
        raise ModelFileError(f"{path} has format {manifest['format']}; upgrade headstart")
    return manifest["kind"], manifest["state"]

"""List the keys that a kind of model stores, so that no change of format goes unnoticed.

`python -m tests.storage.stored_keys [KIND ...]` rewrites the lists in tests/stored/keys/.
"""

import sys
import tempfile
from dataclasses import fields, is_dataclass
from pathlib import Path
from typing import get_args, get_origin, get_type_hints
from unittest import mock

from headstart import _loading, load
from headstart.storage import records
from headstart.storage.files import read_model
from headstart.workflows.tabular.models import open_model
from tests.storage.kinds import KINDS, TASKS, taught

STORED = Path(__file__).parents[1] / "stored"
LISTS = STORED / "keys"


def stored_keys(name):
    """Return the paths of the keys in a new model of this kind, and in the old ones saved again."""
    kind = KINDS[name]
    models = [taught(kind.start(0), kind, TASKS[:1], 0)]
    if not kind.callables:
        paths = STORED.glob("format1/*.headstart")
        models += [load(path) for path in paths if read_model(path)[0] == name]
    with tempfile.TemporaryDirectory() as folder:
        return sorted({key for model in models for key in _keys(model, name, Path(folder, "m"))})


def _keys(model, name, path):
    """Records are listed from their annotations, which also show parts that this model lacks."""
    model.save(path)
    _, state = read_model(path)
    with (
        mock.patch.object(_loading, "read_model", return_value=(name, state)),
        mock.patch.object(records, "_rebuild", wraps=records._rebuild) as rebuild,
    ):
        open_model(path) if name.startswith("Lifelong") else load(path, **KINDS[name].callables)
    calls = [call.args for call in reversed(rebuild.call_args_list)]  # the outermost wins
    annotations = {id(plain): kind for kind, plain in calls if isinstance(plain, dict | list)}
    return {key.removeprefix(".") for key in _in_data(state, "", annotations)}


def _in_data(value, path, annotations):
    if id(value) in annotations:
        yield from _in_annotation(annotations[id(value)], path, ())
    elif isinstance(value, dict):
        for key, item in value.items():
            yield f"{path}.{key}"
            yield from _in_data(item, f"{path}.{key}", annotations)
    elif isinstance(value, list):
        for item in value:
            yield from _in_data(item, f"{path}[]", annotations)


def _in_annotation(kind, path, outer):
    if members := records.tagged_members(kind):
        for tag, member in members.items():
            if member.__module__.startswith("headstart."):  # other tests register their own
                yield f"{path}<{tag}>"
                yield from _in_record(member, f"{path}<{tag}>", outer)
    elif is_dataclass(kind):
        yield from _in_record(kind, path, outer)
    else:
        is_container = hasattr(get_origin(kind), "__len__")
        for argument in get_args(kind):
            yield from _in_annotation(argument, path + "[]" * is_container, outer)


def _in_record(kind, path, outer):
    hints = get_type_hints(kind)
    for field in () if kind in outer else fields(kind):
        if field.init:
            yield f"{path}.{field.name}"
            yield from _in_annotation(hints[field.name], f"{path}.{field.name}", (*outer, kind))


if __name__ == "__main__":
    for name in sys.argv[1:] or KINDS:
        (LISTS / f"{name}.txt").write_text("".join(f"{key}\n" for key in stored_keys(name)))

"""Write and read model files: an npz archive of arrays, with a JSON manifest.

docs/model-format.md describes the layout.
"""

import json
import math
import os
import shutil
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from hashlib import blake2b
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

from headstart._utils.replacing import replacing
from headstart.errors import HeadstartError, LimitError, ModelFileError
from headstart.storage.migrations import FORMAT, migrate
from headstart.storage.records import UnknownPartError

MAX_MODEL_BYTES = 32 * 2**30

_EARLIER = "undo/"  # before a member's name, once for each step back
_NUMERIC = "biuf"
_MEMBER_OVERHEAD = 1024  # More than a member's headers take: what we write, we can read.
_ZIP_START = b"PK\x03\x04"
# What zipfile, json and NumPy raise between them on bytes that are not what they expect.
_MALFORMED = (zipfile.BadZipFile, EOFError, LookupError, RuntimeError, TypeError, ValueError)


class Version(NamedTuple):
    """One state of a model: the members of the archive at `path` that are `depth` steps old."""

    path: Path
    depth: int = 0

    def members(self) -> list[zipfile.ZipInfo]:
        """Return none if there is no such version, or no archive."""
        if not self.path.is_file():
            return []
        try:
            with zipfile.ZipFile(self.path) as archive:
                return [x for x in archive.infolist() if x.filename.count("/") == self.depth]
        except (*_MALFORMED, OSError):
            return []

    def stamp(self) -> str | None:
        """Return a digest of the members' checksums, which is quick at any size."""
        checksums = [(member.CRC, member.file_size) for member in self.members()]
        return blake2b(repr(checksums).encode(), digest_size=8).hexdigest() if checksums else None


def write_model(
    path: str | os.PathLike[str], kind: str, state: dict[str, Any], earlier: Sequence[Version] = ()
) -> None:
    """Replace `path` atomically. `state` nests dicts, lists, JSON scalars and numeric arrays.

    The `earlier` versions, latest first, are kept in the file as far as its limit leaves room.
    """
    arrays: dict[str, NDArray[Any]] = {}
    manifest = {"format": FORMAT, "kind": kind, "state": _encode(state, arrays)}
    members = {"manifest": np.frombuffer(json.dumps(manifest).encode(), np.uint8), **arrays}
    size = sum(array.nbytes + _MEMBER_OVERHEAD for array in members.values())
    check_size(size, f"the model for {path}")
    with replacing(path) as file, zipfile.ZipFile(file, "w") as archive:
        for name, array in members.items():
            with _new_member(archive, f"{name}.npy") as member:
                npy.write_array(member, array, version=(1, 0), allow_pickle=False)
        for depth, version in enumerate(earlier, 1):
            size += sum(member.file_size + _MEMBER_OVERHEAD for member in version.members())
            if size <= MAX_MODEL_BYTES:
                _copy(version, archive, depth)


def write_versions(path: str | os.PathLike[str], versions: Sequence[Version]) -> None:
    """Replace `path` atomically with these versions, of which the first is the model."""
    with replacing(path) as file, zipfile.ZipFile(file, "w") as archive:
        for depth, version in enumerate(versions):
            _copy(version, archive, depth)


def read_model(path: str | os.PathLike[str]) -> tuple[str, dict[str, Any]]:
    """Return the kind and the state that `write_model` was given, in the current format."""
    if (Path(path) / "manifest.json").is_file():
        raise ModelFileError(f"{path} is a model in shards, which only headstart's commands open")
    with Path(path).open("rb") as file:
        size = os.fstat(file.fileno()).st_size
        if file.read(len(_ZIP_START)) != _ZIP_START:
            raise ModelFileError(f"{path} is {'not' if size else 'empty, not'} a headstart model")
        check_size(size, str(path))
        try:
            with zipfile.ZipFile(file) as archive:
                kind, version, state = _read_archive(archive, path, size)
        except HeadstartError:
            raise
        except (*_MALFORMED, OSError) as error:
            raise damaged(path, error) from error
    with interpreting(path):
        return kind, migrate(kind, version, state)


@contextmanager
def interpreting(path: str | os.PathLike[str]) -> Iterator[None]:
    """Blame the file at `path` for whatever fails while its state is turned into objects."""
    try:
        yield
    except UnknownPartError as error:
        raise ModelFileError(
            f"{path} has {error}, which this release does not know: upgrade headstart"
        ) from error
    except ModelFileError:
        raise
    except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError) as error:
        raise damaged(path, error) from error


def check_size(n_bytes: float, subject: str) -> None:
    """Refuse a model of more than `MAX_MODEL_BYTES`."""
    if n_bytes > MAX_MODEL_BYTES:
        raise LimitError(
            f"{subject} would take {n_bytes / 2**30:,.1f} GiB, past the limit of "
            f"{MAX_MODEL_BYTES / 2**30:g} GiB: use fewer features, or share the tasks among models"
        )


def damaged(path: str | os.PathLike[str], cause: Exception) -> ModelFileError:
    """Return the error for a file that starts like a model and cannot be read as one."""
    reason = " ".join(f"{type(cause).__name__}: {cause}".split())[:120]
    return ModelFileError(f"{path} is damaged or cut short; restore it from a copy ({reason})")


def _new_member(archive: zipfile.ZipFile, name: str) -> IO[bytes]:
    # A bare ZipInfo has a fixed date, so equal models give equal files.
    return archive.open(zipfile.ZipInfo(name), "w", force_zip64=True)


def _copy(version: Version, archive: zipfile.ZipFile, depth: int) -> None:
    try:
        with zipfile.ZipFile(version.path) as source:
            for member in version.members():
                _check_stored(member, MAX_MODEL_BYTES)
                name = _EARLIER * depth + member.filename.rpartition("/")[2]
                with source.open(member) as old, _new_member(archive, name) as new:
                    shutil.copyfileobj(old, new, 2**20)
    except _MALFORMED as error:
        raise damaged(version.path, error) from error


def _check_stored(member: zipfile.ZipInfo, room: int) -> None:
    if member.file_size > room or member.compress_type != zipfile.ZIP_STORED:
        raise ValueError(f"{member.filename} is compressed, or declares more than the file has")


def _encode(value: Any, arrays: dict[str, NDArray[Any]]) -> Any:
    """Return `value` as strict JSON, with its arrays moved to `arrays`."""
    if isinstance(value, np.generic):
        value = value.item()
    if value is None or isinstance(value, str | int):
        return value
    if isinstance(value, float):
        return value if math.isfinite(value) else {"$float": str(value)}
    if isinstance(value, list | tuple):
        return [_encode(item, arrays) for item in value]
    if isinstance(value, dict):
        if not all(isinstance(key, str) for key in value):
            raise TypeError("a model file cannot hold a dict whose keys are not all strings")
        # Keys may be users' text, which must never pass for one of the markers.
        return {
            f"${key}" if key.startswith("$") else key: _encode(item, arrays)
            for key, item in value.items()
        }
    if isinstance(value, np.ndarray) and value.dtype.kind in _NUMERIC:
        name = f"array{len(arrays)}"
        arrays[name] = value
        return {"$array": name}
    what = f"an array of {value.dtype}" if isinstance(value, np.ndarray) else type(value).__name__
    raise TypeError(f"a model file cannot hold {what}")


def _read_archive(
    archive: zipfile.ZipFile, path: str | os.PathLike[str], size: int
) -> tuple[str, int, dict[str, Any]]:
    unread = {member.filename: member for member in archive.infolist()}
    if "manifest.npy" not in unread:
        raise ModelFileError(f"{path} is not a headstart model: it has no manifest")
    budget = size

    def take(name: str) -> NDArray[Any]:
        # Each member is read once, and all of them together cannot outweigh the file.
        nonlocal budget
        member = unread.pop(f"{name}.npy")
        _check_stored(member, budget)
        budget -= member.file_size
        return _read_array(archive, member)

    def decode(entry: dict[str, Any]) -> Any:
        if "$array" in entry:
            return take(entry["$array"])
        if "$float" in entry:
            return float(entry["$float"])
        return {key.removeprefix("$"): item for key, item in entry.items()}

    text = take("manifest").tobytes()
    version = json.loads(text)["format"]
    if version > FORMAT:
        raise ModelFileError(
            f"{path} has format {version}, and this release reads up to format {FORMAT}: "
            "upgrade headstart"
        )
    manifest = json.loads(text, object_hook=decode)
    kind, state = manifest["kind"], manifest["state"]
    if (
        version not in range(1, FORMAT + 1)
        or not isinstance(kind, str)
        or not isinstance(state, dict)
    ):
        raise ValueError("the manifest's format, kind or state is not valid")
    return kind, version, state


def _read_array(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> NDArray[Any]:
    with archive.open(member) as stream:
        try:
            npy.read_magic(stream)
            shape, _, dtype = npy.read_array_header_1_0(stream)
        except Exception as error:  # NumPy hands the header to Python's parser and tokenizer.
            raise ValueError(f"{member.filename} has no valid header") from error
        if dtype.kind not in _NUMERIC:
            raise ValueError(f"{member.filename} does not hold numbers")
        # An exact fit also means reading to the member's end, where zipfile checks its CRC.
        if stream.tell() + math.prod(shape) * dtype.itemsize != member.file_size:
            raise ValueError(f"{member.filename} does not have the size that it declares")
        stream.seek(0)
        return npy.read_array(stream, allow_pickle=False)

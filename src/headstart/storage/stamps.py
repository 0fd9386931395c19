"""Tell one version of a model file from another, and notice a save that would lose someone's."""

import os
import warnings
import zipfile
from hashlib import blake2b
from pathlib import Path
from weakref import WeakKeyDictionary

from headstart._utils.callers import callers_level

# The files that each model was loaded from or saved to, as they were then.
_LAST_SEEN: WeakKeyDictionary[object, dict[Path, str | None]] = WeakKeyDictionary()


def stamp(path: str | os.PathLike[str]) -> str | None:
    """Return a digest of a model file's checksums, which is quick at any size, or None."""
    if not Path(path).is_file():
        return None
    try:
        with zipfile.ZipFile(path) as archive:
            members = [(member.CRC, member.file_size) for member in archive.infolist()]
    except (OSError, ValueError, NotImplementedError, zipfile.BadZipFile):
        return None
    return blake2b(repr(members).encode(), digest_size=8).hexdigest()


def remember(model: object, path: str | os.PathLike[str], version: str | None) -> None:
    """Note that `model` has all that this `version` of the file holds."""
    _LAST_SEEN.setdefault(model, {})[Path(path).resolve()] = version


def warn_if_changed(model: object, path: str | os.PathLike[str]) -> None:
    """Warn if another writer has replaced the file since `model` loaded or saved it."""
    seen = _LAST_SEEN.get(model, {}).get(Path(path).resolve())
    if seen is not None and stamp(path) not in (seen, None):
        warnings.warn(
            f"{path} has changed since this model loaded or saved it, and saving overwrites those "
            "changes: to take turns with other writers, use headstart.updating(path)",
            stacklevel=callers_level(),
        )

"""A model in shards, as a folder of model files that never change, and a manifest that names them.

A writer makes new files in a workspace, moves them in, and replaces the manifest last. So a kill at
any moment leaves one whole model, and the next writer removes what no manifest names.
"""

import json
import logging
import os
import re
import secrets
import shutil
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

from headstart._utils.replacing import check_writable, copy_access, remove_drafts, replacing
from headstart.errors import InputError, ModelFileError
from headstart.storage.files import interpreting
from headstart.storage.lock import locked
from headstart.storage.migrations import FORMAT
from headstart.storage.records import from_plain, to_plain
from headstart.storage.store import UNDO_STEPS

MANIFEST = "manifest.json"
_WORKSPACE = ".unfinished-"
_MEMBER = re.compile(r"(shared|shard-\d+)\.[0-9a-f]{12}\.headstart")


@dataclass(frozen=True)
class Shard:
    """One shard's file, which is the shared part's until it has had a task.

    Attributes
    ----------
    n_active : int
        The tasks that are not retired.
    last_step
        For a ledger, the stamp of the last step that has a line.
    """

    file: str
    n_tasks: int = 0
    n_rows: int = 0
    n_active: int = 0
    last_step: list[float] | None = None


@dataclass(frozen=True)
class Manifest:
    """One version of a model. `fitted_rows` are all that it had when `shared` was fitted.

    `digests` are of the latest files' rows. A shard may get too few of a file's to know them again.
    """

    shared: str
    shards: list[Shard]
    fitted_rows: int
    digests: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        if not all(map(_MEMBER.fullmatch, self.files)):
            raise ValueError("it names a file that is no shard")

    @property
    def files(self) -> set[str]:
        return {self.shared, *(shard.file for shard in self.shards)}

    @property
    def n_tasks(self) -> int:
        return sum(shard.n_tasks for shard in self.shards)

    @property
    def n_rows(self) -> int:
        return sum(shard.n_rows for shard in self.shards)

    @property
    def last_step(self) -> list[float] | None:
        return max((shard.last_step for shard in self.shards if shard.last_step), default=None)


@dataclass(frozen=True)
class Workspace:
    """Where one transaction's workers find the model's files, and put new ones."""

    folder: Path
    scratch: Path

    def find(self, name: str) -> Path:
        return self.scratch / name if (self.scratch / name).exists() else self.folder / name

    def new(self, shard: int | None) -> Path:
        """Return a fresh path, so that work which is done twice never writes one file twice."""
        stem = "shared" if shard is None else f"shard-{shard}"
        return self.scratch / f"{stem}.{secrets.token_hex(6)}.headstart"


@dataclass(frozen=True)
class ShardStore:
    """The folder at `path`, which need not exist yet."""

    path: str | os.PathLike[str]
    on_wait: Callable[[], None] | None = field(default=None, kw_only=True)

    @property
    def folder(self) -> Path:
        return Path(self.path).resolve()

    def versions(self) -> list[Manifest]:
        """Return the present version and those that undo goes back to, or none for a new model."""
        if not (file := self.folder / MANIFEST).exists():
            return []
        with interpreting(Path(self.path) / MANIFEST):
            stored = json.loads(file.read_bytes())
            if stored["format"] > FORMAT:
                raise ModelFileError(f"{self.path} comes from a later release: upgrade headstart")
            return [from_plain(Manifest, each) for each in stored["versions"]]

    def manifest(self) -> Manifest:
        if not (versions := self.versions()):
            raise ModelFileError(f"{self.path} is a folder, and holds no model in shards")
        return versions[0]

    @contextmanager
    def transaction(self) -> Iterator[Workspace]:
        """Keep other writers waiting. Only this user can read the workspace, which then goes."""
        folder = self.folder
        if not folder.parent.is_dir():
            raise InputError(f"cannot write {self.path}: the folder {folder.parent} does not exist")
        check_writable(folder)
        check_writable(folder / MANIFEST)
        with locked(folder.with_name(f".{folder.name}.lock"), self.on_wait or (lambda: None)):
            is_new = not folder.exists()
            folder.mkdir(exist_ok=True)
            try:
                self._sweep()
                if not self.versions() and any(folder.iterdir()):
                    raise InputError(f"{self.path} holds other files: name a new or empty folder")
                yield Workspace(folder, Path(tempfile.mkdtemp(prefix=_WORKSPACE, dir=folder)))
            finally:
                self._sweep()
                if is_new and not self.versions():
                    with suppress(OSError):
                        folder.rmdir()

    def commit(self, work: Workspace, manifest: Manifest, *, undoable: bool) -> None:
        """Make `manifest` the model. Unless that is `undoable`, all earlier versions go."""
        earlier = self.versions()
        for name in manifest.files:
            if (file := work.scratch / name).exists():
                if earlier:
                    with file.open("rb") as opened:
                        copy_access(self.folder / MANIFEST, opened.fileno())
                file.replace(self.folder / name)
        self._write([manifest, *earlier[: UNDO_STEPS * undoable]])

    def undo(self) -> None:
        """Put back the version that the last undoable commit replaced, within a transaction."""
        if not (earlier := self.versions()[1:]):
            raise InputError(
                f"{self.path} has nothing to undo: undo takes back the last two runs of learn, "
                "unless one created the model, or it has since been changed in another way"
            )
        self._write(earlier)

    def _write(self, versions: Sequence[Manifest]) -> None:
        with replacing(self.folder / MANIFEST) as file:
            stored = {"format": FORMAT, "versions": to_plain(versions)}
            file.write(json.dumps(stored, indent=1).encode())
        logging.getLogger("headstart.store").info("saved %s", self.path)

    def _sweep(self) -> None:
        named = {name for version in self.versions() for name in version.files}
        remove_drafts(self.folder / MANIFEST)
        for entry in self.folder.iterdir():
            if entry.name.startswith(_WORKSPACE):
                # Workers may still write in it after a refusal, but only under its old name.
                shutil.rmtree(entry.rename(entry.with_name(f"{entry.name}x")))
            elif _MEMBER.fullmatch(entry.name) and entry.name not in named:
                entry.unlink()

"""A model behaves as one file: nothing of it lies outside, and who may use it is kept."""

import copy
import os
import pickle
import shutil
import stat
import struct
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

import pytest

from headstart import load, updating
from headstart.errors import ConflictError, InputError
from headstart.predict import LifelongRegressor
from headstart.storage import files
from headstart.storage.files import Version, read_model, write_model
from headstart.storage.store import ModelStore

as_root = pytest.mark.skipif(
    sys.platform != "linux" or os.geteuid() != 0, reason="acts as several users"
)
ANN, BOB, TEAM = 5001, 5002, 5100


class Owner:
    """Stands for a model."""


def commit(path, n):
    with (store := ModelStore(path)).transaction(undoable=True):
        store.write(Owner(), "Kind", {"n": n})


def undone(path):
    ModelStore(path).undo()
    return read_model(path)[1]["n"]


def access(path):
    return path.stat().st_uid, path.stat().st_gid, stat.S_IMODE(path.stat().st_mode)


@contextmanager
def acting_as(user, *groups):
    before = os.getgroups()
    os.setgroups(groups)
    os.setegid(user)
    os.seteuid(user)
    try:
        yield
    finally:
        os.seteuid(0)
        os.setegid(0)
        os.setgroups(before)


@pytest.fixture
def path(tmp_path):
    for n in range(4):
        commit(tmp_path / "model", n)
    return tmp_path / "model"


@pytest.fixture
def team_folder():
    with tempfile.TemporaryDirectory() as name:
        os.chown(name, ANN, TEAM)
        Path(name).chmod(0o770)
        yield Path(name)


def test_two_steps_of_undo_move_with_the_file_and_keep_its_mode(path):
    path.chmod(0o600)
    moved = path.rename(path.with_name("moved"))
    assert (undone(moved), undone(moved), access(moved)[2]) == (2, 1, 0o600)
    with pytest.raises(InputError):
        undone(moved)
    assert list(path.parent.iterdir()) == [moved]


def test_a_plain_save_drops_the_earlier_versions(path):
    ModelStore(path).write(Owner(), "Kind", {"n": 9})
    write_model(bare := path.with_name("bare"), "Kind", {"n": 9})
    assert path.read_bytes() == bare.read_bytes()


def test_earlier_versions_give_way_to_the_limit_on_size(path, monkeypatch):
    monkeypatch.setattr(files, "MAX_MODEL_BYTES", 3000)
    commit(path, 4)
    assert undone(path) == 3
    with pytest.raises(InputError):
        undone(path)


@pytest.mark.parametrize("change", [undone, lambda path: commit(path, 9)], ids=["undo", "save"])
def test_a_read_only_model_is_refused(path, change):
    path.chmod(0o444)
    before = path.read_bytes()
    with pytest.raises(PermissionError):
        change(path)
    assert path.read_bytes() == before


@pytest.mark.parametrize(("first", "steps"), [("undo", [1, 0]), ("learn", [2, 1]), ("save", [])])
def test_format_2s_folder_is_taken_over_and_removed(tmp_path, first, steps):
    path, folder = tmp_path / "model", tmp_path / ".model.undo"
    folder.mkdir()
    (tmp_path / ".model.lock").touch()
    write_model(path, "Kind", {"n": 0})
    for n in 1, 2:
        shutil.copy(path, folder / "next")
        write_model(path, "Kind", {"n": n})
        (folder / "next").rename(folder / Version(path).stamp())

    found = [undone(path)] if first == "undo" else []
    if first == "learn":
        commit(path, 3)
    elif first == "save":
        ModelStore(path).write(Owner(), "Kind", {"n": 3})
    assert list(tmp_path.iterdir()) == [path]
    while Version(path, 1).members():
        found.append(undone(path))
    assert found == steps


@pytest.mark.parametrize(
    "twin", [lambda model: model, copy.copy, lambda model: pickle.loads(pickle.dumps(model))]
)
def test_a_stale_save_cannot_bring_back_a_forgotten_task(tmp_path, twin):
    path, X = tmp_path / "model", {"shop": list("aabbcc"), "x": [1, 2] * 3}
    LifelongRegressor("shop", experts="linear").fit(X, [1.5, 2, 3, 4, 5, 7]).save(path)
    stale = twin(load(path))
    with updating(path) as model:
        model.forget("b").save(path)  # a save joins the transaction that it is in
    with pytest.raises(ConflictError):
        stale.save(path)
    assert load(path).tasks_ == ["a", "c"]
    stale.save(tmp_path / "other")


@as_root
def test_root_keeps_the_owner_the_group_the_mode_and_the_acl(path):
    os.chown(path, ANN, TEAM)
    entries = (1, 6, 0), (2, 4, BOB), (4, 0, 0), (16, 4, 0), (32, 0, 0)  # Bob alone may also read
    acl = struct.pack("<I" + "HHI" * 5, 2, *(number for entry in entries for number in entry))
    try:
        os.setxattr(path, "system.posix_acl_access", acl)
    except OSError:
        path.chmod(0o640)
    before = {name: os.getxattr(path, name) for name in os.listxattr(path)}
    commit(path, 4)
    undone(path)
    assert access(path) == (ANN, TEAM, 0o640)
    assert {name: os.getxattr(path, name) for name in os.listxattr(path)} == before


@as_root
def test_a_team_shares_a_model_whoever_left_a_lock(team_folder):
    path, lock = team_folder / "model", team_folder / ".model.lock"
    with acting_as(ANN, TEAM):
        commit(path, 0)
        os.chown(path, -1, TEAM)
        path.chmod(0o660)
        lock.touch(0o644)
    with acting_as(BOB, TEAM):
        commit(path, 1)
    with acting_as(ANN, TEAM):
        assert undone(path) == 0
    assert (access(path)[1:], list(team_folder.iterdir())) == ((TEAM, 0o660), [path])


@as_root
def test_a_group_that_cannot_be_kept_does_not_hand_its_rights_to_another(team_folder):
    commit(path := team_folder / "model", 0)
    os.chown(path, ANN, TEAM)
    path.chmod(0o660)
    with acting_as(ANN):
        commit(path, 1)
    assert access(path) == (ANN, ANN, 0o600)

"""Pickles made by a release open and go on learning, and new ones name no private class."""

import copy
import io
import pickle
import subprocess
import sys

import joblib
import numpy as np
import pytest
from numpy.testing import assert_equal
from sklearn.base import clone

from headstart import LifelongRegressor
from headstart.errors import ModelFileError
from headstart.storage import files, pickles
from tests.storage.kinds import KINDS, TASKS, taught
from tests.storage.released import FOLDER

WITH_FILES = sorted(p.stem for p in FOLDER.glob("*.pickle") if p.with_suffix(".headstart").exists())


def released(name):
    return pickle.loads((FOLDER / f"{name}.pickle").read_bytes())


def classes_in(content):
    found = set()

    class Listing(pickle.Unpickler):
        def find_class(self, module, name):
            found.update([name] if module.startswith("headstart") else [])
            return super().find_class(module, name)

    Listing(io.BytesIO(content)).load()
    return found


@pytest.mark.parametrize("name", WITH_FILES)
def test_an_old_pickle_holds_what_the_old_file_does(name, monkeypatch):
    seen = []
    monkeypatch.setattr(pickles.PickledAsState, "__setstate__", lambda _, old: seen.append(old))
    monkeypatch.setattr(files, "migrate", lambda kind, version, state: state)
    released(name)
    state, stored = (
        pickles._from_14fabd2(*seen)["state"],
        files.read_model(FOLDER / f"{name}.headstart")[1],
    )
    for key in stored.keys() - {"settings", "metadata"}:
        assert_equal(state[key], stored[key])


def test_an_old_pickle_needs_no_import_first():
    code = "import pickle, sys; print(pickle.load(open(sys.argv[1], 'rb')).tasks)"
    command = [sys.executable, "-c", code, FOLDER / "control_default.pickle"]
    assert subprocess.check_output(command, text=True).strip() == "('0', '1', '2', '3')"


@pytest.mark.parametrize(
    "name", ["LifelongRegressor", "LifelongClassifier", "PolicyLearner", "UnconstrainedLearner"]
)
def test_a_new_pickle_or_copy_carries_on_as_its_model_does(name, tmp_path):
    kind = KINDS[name]
    model = taught(kind.start(0), kind, TASKS[:2], 0)
    assert classes_in(pickle.dumps(model)) == {name}
    joblib.dump(model, tmp_path / "model")
    copies = [joblib.load(tmp_path / "model", mmap_mode="r"), copy.deepcopy(model), model]
    answers = [kind.ask(taught(m, kind, TASKS[1:], 1), np.random.default_rng(0)) for m in copies]
    assert_equal(answers[:2], [answers[2]] * 2)


class Mine(LifelongRegressor):
    def __init__(self, colour):
        super().__init__("task", experts="linear", random_state=np.random.RandomState(0))
        self.colour, self._secret = colour, [colour]


def test_a_subclass_keeps_its_own_attributes():
    for model in (Mine("red"), taught(Mine("red"), KINDS["LifelongRegressor"], "a", 0)):
        again = pickle.loads(pickle.dumps(model))
        assert (type(again), again._secret, clone(again).colour) == (Mine, ["red"], "red")
        assert isinstance(again.random_state, np.random.RandomState)


def test_a_pickle_from_a_later_release_asks_for_an_upgrade():
    with pytest.raises(ModelFileError, match="upgrade"):
        LifelongRegressor().__setstate__({"format": 99, "state": None, "attributes": {}})

"""New pickles name public paths only, and those of a release hold what its files do."""

import copy
import copyreg
import inspect
import pickle
import pickletools
import subprocess
import sys
from importlib import import_module
from pkgutil import resolve_name

import joblib
import numpy as np
import pytest
from numpy.testing import assert_equal
from sklearn.base import clone

from headstart import LifelongRegressor
from headstart.errors import ModelFileError
from headstart.predict import EWALL, FiniteHypotheses, Hindsight
from headstart.storage import files
from headstart.storage.migrations.pickles import OLD_NAMES, as_envelope
from headstart.storage.pickles import PickledAsState
from tests.storage.kinds import KINDS, MAPS, TASKS, taught
from tests.storage.released import STORED, opened

PUBLIC = ["", ".aggregation", ".control", ".control.pid", ".predict", ".workflows"]
EXPORTED = {
    f"headstart{module}.{name}"
    for module in PUBLIC
    for name in import_module(f"headstart{module}").__all__
}
WITH_FILES = sorted(
    path.relative_to(STORED).with_suffix("").as_posix()
    for path in STORED.glob("*/*.pickle")
    if path.with_suffix(".headstart").exists()
)


def paths_in(value):
    """Return the names of headstart's modules and classes in a pickle of `value`."""
    words = (str(word) for _, word, _ in pickletools.genops(pickle.dumps(value)))
    return {word for word in words if word.startswith("headstart.")}


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")  # of a Ridge
@pytest.mark.parametrize("name", WITH_FILES)
def test_an_old_pickle_holds_what_the_old_file_does(name, monkeypatch):
    seen = []
    monkeypatch.setattr(PickledAsState, "__setstate__", lambda _, old: seen.append(old))
    monkeypatch.setattr(files, "migrate", lambda kind, version, state: state)
    opened(f"{name}.pickle")
    kind, stored = files.read_model(STORED / f"{name}.headstart")
    state = as_envelope(kind, *seen)["state"]
    for key in stored.keys() - {
        "settings",
        "summary",
        "learner",
        "history",
    }:  # laid out differently
        assert_equal(state[key], stored[key])


def test_a_light_import_is_all_that_an_old_pickle_needs():
    code = (
        "import pickle, sys, headstart; assert 'numpy' not in sys.modules;"
        "print(pickle.load(open(sys.argv[1], 'rb')).tasks)"
    )
    command = [sys.executable, "-c", code, STORED / "14fabd2" / "control_default.pickle"]
    assert subprocess.check_output(command, text=True).strip() == "('0', '1', '2', '3')"


def test_old_names_lead_to_public_paths():
    assert {
        name for names in OLD_NAMES.values() for name in names.split() if "." in name
    } <= EXPORTED


def test_every_exported_class_is_pickled_by_a_public_path_and_keeps_its_source():
    for cls in filter(inspect.isclass, map(resolve_name, EXPORTED)):
        assert f"class {cls.__name__}" in inspect.getsource(cls)
        if not getattr(cls, "_is_protocol", False):
            assert cls in copyreg.dispatch_table, f"{cls.__name__} lacks @public"


def test_small_objects_are_pickled_by_public_paths():
    learner = FiniteHypotheses(np.eye(3))
    others = [Hindsight(1.0, 2.0), EWALL(**MAPS, learner=learner)]
    for value in [*opened("d3ce1d6/small_objects.pickle").values(), *others]:
        assert set() < paths_in(value) <= EXPORTED
        assert type(pickle.loads(pickle.dumps(value))) is type(copy.copy(value)) is type(value)
    assert pickle.loads(pickle.dumps(others[0])) == (1.0, 2.0)


@pytest.mark.parametrize("name", KINDS)
def test_a_new_pickle_or_copy_carries_on_as_its_model_does(name, tmp_path):
    kind = KINDS[name]
    model = taught(kind.start(0), kind, TASKS[:2], 0)
    assert set() < paths_in(model) <= EXPORTED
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

"""Saving and loading at any point of a model's life changes nothing, for every kind of model."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_equal

from headstart import load
from headstart.errors import ModelFileError
from headstart.storage.files import write_model
from headstart.storage.store import _KINDS
from tests.storage.kinds import KINDS, MAPS, TASKS, taught
from tests.storage.stored_keys import LISTS, stored_keys

lessons = st.lists(st.sampled_from(TASKS), max_size=3)


@pytest.mark.filterwarnings("ignore::headstart.errors.ColumnWarning")  # on tiny random tables
@pytest.mark.parametrize("name", _KINDS)
@settings(max_examples=4, deadline=None, derandomize=True)
@given(seed=st.integers(0, 2**31), before=lessons, after=lessons)
def test_a_loaded_model_carries_on_as_if_never_saved(tmp_path_factory, name, seed, before, after):
    kind, folder = KINDS[name], tmp_path_factory.mktemp("models")
    unbroken, saved = (taught(kind.start(seed), kind, [TASKS[0], *before], seed) for _ in range(2))
    saved.save(folder / "first")
    loaded = load(folder / "first", **kind.callables)
    loaded.save(folder / "second")
    assert (folder / "first").read_bytes() == (folder / "second").read_bytes()

    outcomes = [
        (kind.ask(taught(model, kind, after, seed + 1), np.random.default_rng(0)), model.summary())
        for model in (unbroken, saved, loaded)
    ]
    assert_equal(outcomes[1], outcomes[0])
    assert_equal(outcomes[2], outcomes[0])
    assert loaded.summary()["kind"] == name


@pytest.mark.parametrize("name", _KINDS)
def test_a_state_of_the_wrong_shape_is_refused(tmp_path, name):
    write_model(tmp_path / "model", name, {"tasks": 3})
    with pytest.raises(ModelFileError):
        load(tmp_path / "model", **KINDS[name].callables)


def test_a_wrong_keyword_is_not_blamed_on_the_file(tmp_path):
    KINDS["ELLA"].start(0).save(tmp_path / "model")
    with pytest.raises(TypeError, match="representations"):
        load(tmp_path / "model", **MAPS)


@pytest.mark.parametrize("name", _KINDS)
def test_the_stored_keys_are_the_committed_ones(name):
    committed = (LISTS / f"{name}.txt").read_text().splitlines()
    assert stored_keys(name) == committed, (
        "The format has changed: see that the step from the last release still leads to it. "
        f"Then run: python -m tests.storage.stored_keys {name}"
    )

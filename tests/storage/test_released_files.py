"""A model stored by a release opens whole, answers as it did, and goes on learning."""

import pytest

from headstart import load
from tests.storage.released import FOLDER, check


@pytest.mark.parametrize("saved_again", [False, True], ids=["as stored", "saved again"])
@pytest.mark.parametrize("name", sorted(path.stem for path in FOLDER.glob("*.headstart")))
def test_a_file_from_14fabd2_answers_as_it_did_and_learns(name, saved_again, tmp_path):
    model = load(FOLDER / f"{name}.headstart")
    if saved_again:
        model.save(tmp_path / "model")
        model = load(tmp_path / "model")
    check(name, model)


def test_the_users_metadata_survives():
    assert load(FOLDER / "regressor_all.headstart").metadata_ == {"note": "mine"}

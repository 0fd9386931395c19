"""Taking back a table, and taking turns with the commands from Python."""

import os
import shutil
import threading
import warnings
from contextlib import suppress
from pathlib import Path

import pytest

from headstart import LifelongRegressor, load, updating
from headstart.cli import main
from headstart.predict import ELLA

ROW = {"shop": ["z"], "price": [1.0]}


@pytest.fixture
def model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    learn(1, "--task", "shop", "--target", "sales", "--experts", "linear")
    return Path("model")


def learn(week, *flags, name=None):
    table = Path(name or f"week{week}.csv")
    rows = (f"s{k % 3},{k % 4},{week + k}.5" for k in range(9))
    table.write_text("\n".join(["shop,price,sales", *rows]))
    assert main(["learn", str(table), "--model", "model", *flags]) == 0
    return Path("model").read_bytes()


def undo():
    return main(["undo", "--model", "model"])


def kept():
    return list(Path().glob(".model.undo/*"))


@pytest.mark.parametrize("has_links", [True, False])
def test_undo_puts_back_the_same_bytes_twice(model, capsys, monkeypatch, has_links):
    def refuse(*_):
        raise OSError("no hard links here")

    if not has_links:
        monkeypatch.setattr(os, "link", refuse)
    model.chmod(0o600)
    second, third, fourth = map(learn, (2, 3, 4))
    assert [path.stat().st_mode & 0o777 for path in kept()] == [0o600] * 2
    assert (undo(), model.read_bytes()) == (0, third)
    assert "9 rows of week4.csv. model now holds 3 tasks and 27 rows" in capsys.readouterr().out
    assert learn(4) == fourth
    assert (undo(), undo(), model.read_bytes()) == (0, 0, second)
    assert (undo(), model.read_bytes(), kept()) == (1, second, [])
    assert "nothing to undo" in capsys.readouterr().err


def test_a_file_that_learn_did_not_write_is_never_undone(model):
    shutil.copy(model, "other")
    learn(2)
    load(model).partial_fit(ROW, [1.0]).save("other")
    Path("other").replace(model)
    assert undo() == 1
    learn(3)
    load(model).save(model)
    assert (kept(), undo()) == ([], 1)


@pytest.mark.parametrize("step", ["link", "replace"])
def test_a_learn_that_dies_leaves_the_model_and_its_undo(model, monkeypatch, step):
    def die(*_):
        raise SystemExit

    first, second = model.read_bytes(), learn(2)
    with monkeypatch.context() as patch, suppress(SystemExit):
        patch.setattr(os, step, die)
        learn(3)
    assert model.read_bytes() == second
    assert (undo(), model.read_bytes()) == (0, first)
    assert undo() == 1


def test_a_corrected_file_gets_a_note_that_works(model, capsys):
    first = model.read_bytes()
    learn(200, name="week2.csv")
    assert "Note" not in capsys.readouterr().err
    learn(2)
    assert "headstart undo twice" in capsys.readouterr().err
    assert (undo(), undo(), model.read_bytes()) == (0, 0, first)


def test_a_name_that_every_export_has_stops_getting_the_note(model, capsys):
    for week in range(2, 8):
        learn(week, name="export.csv")
    assert capsys.readouterr().err.count("another version") == 2


def test_programs_that_update_one_file_lose_no_row(tmp_path):
    def add(k):
        with updating(tmp_path / "model", LifelongRegressor("shop", experts="linear")) as model:
            model.partial_fit(ROW, [float(k)])

    def fail():
        with updating(tmp_path / "model") as model:
            model.partial_fit(ROW, [1.0])
            raise KeyError

    threads = [threading.Thread(target=add, args=[k]) for k in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    with pytest.raises(KeyError):
        fail()
    assert load(tmp_path / "model").n_rows_ == 4


def test_a_save_over_anothers_changes_warns_first(tmp_path):
    path = tmp_path / "model"
    mine = ELLA(n_features=1, n_atoms=1)
    with warnings.catch_warnings(action="error"):
        mine.save(path)
        mine.save(path)
        other = load(path)
        other.learn_task([[1.0], [2.0]], [1.0, 3.0], task="a")
        other.save(path)
        other.save(path)
        theirs = path.read_bytes()
        with pytest.raises(UserWarning, match="has changed since"):
            mine.save(path)
    assert path.read_bytes() == theirs

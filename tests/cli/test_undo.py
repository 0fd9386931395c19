"""Taking back a table, and taking turns with the commands from Python."""

import json
import threading
from pathlib import Path

import pytest

from headstart import LifelongRegressor, load, updating
from headstart.cli import main

ROW = {"shop": ["z"], "price": [1.0]}


@pytest.fixture
def model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    learn(1, "--task", "shop", "--target", "sales", "--experts", "linear")
    return Path("model")


def learn(week, *flags, name=None):
    table = Path(name or f"week{week}.csv")
    rows = (f"s{k % 3},{k % 4},{k + week / 8}" for k in range(9))
    table.write_text("\n".join(["shop,price,sales", *rows]))
    assert main(["learn", str(table), "--model", "model", *flags]) == 0
    return Path("model").read_bytes()


def undo():
    return main(["undo", "--model", "model"])


def test_undo_puts_back_the_same_model_twice(model):
    first = model.read_bytes()
    second = learn(2)
    learn(3)
    assert (undo(), model.read_bytes(), undo(), model.read_bytes()) == (0, second, 0, first)
    assert (undo(), model.read_bytes()) == (1, first)


def test_any_other_save_ends_the_chance_to_undo(model):
    learn(2)
    load(model).save(model)
    assert undo() == 1


def test_undo_says_what_it_took_back(model, capsys):
    learn(2)
    capsys.readouterr()
    assert main(["undo", "--model", "model", "--json"]) == 0
    done = json.loads(capsys.readouterr().out)
    assert (done["table"], done["n_undone"], done["n_rows"]) == ("week2.csv", 9, 9)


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

"""A model stored by a release opens whole, answers as well as it did, and goes on learning."""

import json
import pickle
import shutil

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose

from headstart import LifelongRegressor, load
from headstart.cli import main
from tests.storage.kinds import KINDS
from tests.storage.released import (
    COVERAGE_SLACK,
    ERROR_SLACK,
    EXPECTED,
    STORED,
    check_answers,
    check_for,
    coverage,
    error,
    opened,
    tables_of,
)
from tests.stored.make_d3ce1d6 import CALLABLES, COMMANDS, write_table

SAMPLES = sorted(
    f"{release}/{path.name}"
    for release in EXPECTED
    for path in (STORED / release).iterdir()
    if path.suffix in (".headstart", ".pickle") and path.stem not in ("small_objects", "unfitted")
)


@pytest.mark.filterwarnings("ignore::UserWarning")  # Among so many tables, one looks far off.
@pytest.mark.parametrize("sample", SAMPLES)
def test_a_stored_model_is_whole_answers_as_well_and_learns(sample, tmp_path):
    """It is stored again first, so what a migration makes must itself be fit to store."""
    model = opened(sample)
    if sample.endswith(".pickle"):
        model = pickle.loads(pickle.dumps(model))
    else:
        model.save(tmp_path / "model")
        model = load(tmp_path / "model", **CALLABLES.get((STORED / sample).stem, {}))
    check_for(sample, tmp_path)(model)


def test_the_last_release_left_a_file_of_every_kind():
    kinds = set()
    for path in STORED.glob("d3ce1d6/*.headstart"):
        with np.load(path) as archive:
            kinds.add(json.loads(archive["manifest"].tobytes())["kind"])
    assert kinds == set(KINDS)


@pytest.mark.parametrize(
    "sample",
    ["14fabd2/regressor_all.headstart", "14fabd2/regressor_all.pickle", "d3ce1d6/timed.headstart"],
)
def test_the_users_metadata_survives(sample):
    assert opened(sample).metadata_ == {"note": "mine"}


@pytest.mark.parametrize("name", COMMANDS)
def test_the_command_goes_on_with_its_model_and_can_still_undo(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copy(STORED / "d3ce1d6" / f"{name}.headstart", "model")
    shutil.copytree(STORED / "d3ce1d6" / f".{name}.headstart.undo", ".model.undo")
    expected, (query, truth, *_) = EXPECTED["d3ce1d6"], tables_of("d3ce1d6", name)

    def run(*words):
        return main([*map(str, words), "--model", "model"])

    run("learn", STORED / "d3ce1d6" / f"{name}_first.csv")
    assert load("model").n_rows_ == expected[name]["n_rows"], "it knows a table that it has learned"
    assert run("learn", write_table(COMMANDS[name][0], "query", "next.csv")) == 0
    assert load("model").n_rows_ == expected[name]["n_rows"] + len(truth)
    for state in (name, f"{name}_undone"):
        assert run("undo") == 0
        check_answers(load("model"), expected[state], query, truth)


@pytest.mark.parametrize("kind", ["regressor", "classifier"])
def test_a_model_of_format_1_still_reads_and_recognises_its_table(kind, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copy(STORED / "format1" / f"from_table_{kind}.headstart", "model")
    text = {"shop": pl.String}
    then = pl.read_csv(STORED / "format1" / f"from_table_{kind}.csv", schema_overrides=text)
    then[:, :5].write_csv("table.csv")
    assert main(["predict", "table.csv", "--model", "model", "--out", "out.csv"]) == 0
    now, truth = pl.read_csv("out.csv", schema_overrides=text), then["sales"].to_numpy()

    assert now.columns == then.columns
    if kind == "regressor":
        assert coverage([now["low"], now["high"]], truth) >= 0.9 - COVERAGE_SLACK
    column, truth = (
        ("prediction", truth) if kind == "regressor" else ("probability_yes", truth == "yes")
    )
    assert error(now[column], truth) <= ERROR_SLACK * error(then[column], truth)
    assert main(["learn", "table.csv", "--model", "model"]) == 1
    assert main(["learn", "table.csv", "--model", "model", "--repeats", "learn"]) == 0
    assert load("model").n_rows_ == 2 * len(truth)


def test_pickles_of_settings_and_of_small_objects_open():
    settings = {"14fabd2": {"experts": "linear"}, "d3ce1d6": {"time": "day", "groups": ["region"]}}
    for release, given in settings.items():
        model = opened(f"{release}/unfitted.pickle")
        assert model.get_params() == LifelongRegressor("shop", **given).get_params()
        small = opened(f"{release}/small_objects.pickle")
        assert (small["constraint"] & small["constraint"]).margins([[0, 0]]).min() < np.inf
        assert len(small["episode"].costs) == 40
        assert np.isfinite(small["policy"].act([1, -1])).all()

    first, second = (opened(f"{release}/small_objects.pickle") for release in EXPECTED)
    then = EXPECTED["14fabd2"]
    assert first["policy"].gains.tolist() == then["control_frozen"]["gains"][0]
    assert first["certificate"].regret == then["regressor_linear"]["certificate"]["regret"]
    assert_allclose(first["ella"].predict([[3.0]], task="a"), then["small_objects"]["ella"])
    then = EXPECTED["d3ce1d6"]["small_objects"]
    assert second["policy"].gains.tolist() == then["gains"]
    assert second["certificate"].regret == then["regret"]
    assert (second["status"].estimator, second["frozen"].rounds) == ("critic", 20)

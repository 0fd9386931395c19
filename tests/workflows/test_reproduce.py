import json

import numpy as np
import pandas as pd
import pytest

from headstart.cli import main
from headstart.workflows.reproduce import dictionary as reproduce_dictionary
from headstart.workflows.reproduce.dictionary import Problem


def test_the_published_experiment_is_within_three_spreads_of_its_known_totals(capsys):
    assert main(["reproduce", "dictionary", "--problem", "published", "--runs", "2", "--json"]) == 0
    result = json.loads(capsys.readouterr().out)["published"]
    known = {
        "oracle": (442, 14),
        "no transfer": (486, 14),
        "chain, 10 moves, rate 50": (528, 30),
        "chain, 1 move, rate 50": (819, 147),
        "chain, 10 moves, theory's rate": (1661, 177),
    }
    for method, (total, spread) in known.items():
        assert result["figures"][method]["total"] == pytest.approx(total, abs=3 * spread)
        assert sum(result["curves"][method]) == pytest.approx(result["figures"][method]["total"])


def test_both_problems_are_printed(capsys, monkeypatch):
    for name in reproduce_dictionary.PROBLEMS:
        monkeypatch.setitem(reproduce_dictionary.PROBLEMS, name, Problem(6, 5, 3, 2))
    assert main(["reproduce", "dictionary", "--runs", "1"]) == 0
    assert capsys.readouterr().out.count("no transfer") == 2


@pytest.fixture
def table(tmp_path):
    _, x, y = Problem(12, 40, 6, 1).draw(0)
    frame = pd.DataFrame(x.reshape(-1, 6), columns=list("abcdef"))
    frame = frame.assign(
        site=np.repeat(range(12), 40), y=y.ravel(), kind=np.resize(["p", "q"], 480)
    )
    frame.loc[3, "a"], frame.loc[479, "site"] = np.nan, 99
    frame.assign(sign=np.where(frame["y"] > 0, "up", "down")).to_csv(
        tmp_path / "t.csv", index=False
    )
    return ["reproduce", "ella", str(tmp_path / "t.csv"), "--task", "site", "--runs", "1"]


def test_ella_beats_each_task_alone_where_tasks_share_a_direction(table, capsys):
    assert main([*table, "--target", "y", "--ignore", "sign", "--json"]) == 0
    result = json.loads(capsys.readouterr().out)
    assert (result["metric"], result["n_tasks"], result["n_small_tasks"]) == ("RMSE", 12, 1)
    assert result["figures"]["ELLA"]["mean"] < result["figures"]["each task alone"]["mean"]


def test_two_classes_are_scored_by_auc(table, capsys):
    assert main([*table, "--target", "sign", "--ignore", "y"]) == 0
    lines = capsys.readouterr().out.splitlines()
    scores = [float(line.split()[-2]) for line in lines if line.startswith(("ELLA", "headstart"))]
    assert len(scores) == 2
    assert min(scores) > 0.7


def test_tasks_too_small_to_split_are_explained(table, capsys):
    assert main([*table[:3], "--task", "b", "--target", "y"]) == 1
    assert "4 rows" in capsys.readouterr().err

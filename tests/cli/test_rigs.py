import csv
import io
import json
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

import headstart
from benchmarks.loops import draw_loops
from headstart.control import Episode, PolicyLearner, Polytope

[LOOP] = draw_loops("one lag", 1)
FLEET = f"""
features = ["error", "integral", "slope"]
actions = ["valve"]

[defaults]
limits = {{ low = 0, high = [20, 2, 50] }}
action_limits = [-3, 3]

[[tasks]]
name = "TIC-101"
safe_gains = {LOOP.safe_gains.tolist()}
"""
ASK, TELL = "ask TIC-101 --model m", "tell TIC-101 --model m"


@pytest.fixture
def begun(command):
    Path("fleet.toml").write_text(FLEET)
    command(f"{ASK} --fleet fleet.toml")
    return command


def asked(command, flags=""):
    header, row = csv.reader(io.StringIO(command(f"{ASK} {flags}").out))
    assert header + row[:2] == ["task", "action", "error", "integral", "slope", "TIC-101", "valve"]
    return np.array(row[2:], float)


def as_text(episode, header="error,integral,slope,valve,cost"):
    """Return a rig's log, which holds the valve's position and not the command."""
    steps = np.column_stack([episode.features[:-1], episode.actions.clip(-3, 3), episode.costs])
    rows = [*steps.tolist(), [*episode.features[-1].tolist(), "", ""]]
    return "\n".join([header, *(",".join(map(str, row)) for row in rows)])


def test_tables_teach_what_the_same_episodes_teach_in_python(begun):
    [loop], learner = draw_loops("one lag", 1), PolicyLearner(3, 1, noise=0)
    learner.add_task(0, **loop.terms() | {"constraint": Polytope.box(0, [20, 2, 50])})
    for _ in range(6):
        gains = asked(begun)
        assert_allclose(gains, learner.ask(0).gains[0], rtol=1e-6)
        episode = loop.run(gains)
        Path("run.csv").write_text(as_text(episode))
        printed = begun(f"{TELL} --episode run.csv").out
        learner.update(0, episode)

    assert printed == f"TIC-101 is {learner.status(0)}\n"
    assert loop.gap(asked(begun, "--best")) < 0.1 < loop.gap(loop.safe_gains)


def test_scores_lower_a_cost_within_the_limits(begun):
    def cost(gains):
        return (gains[0] - 2) ** 2 - 7

    for _ in range(12):
        gains = asked(begun)
        assert (gains >= -1e-9).all()
        assert_allclose(asked(begun), gains)
        told = json.loads(begun(f"{TELL} --score {cost(gains)} --json").out)

    assert told["status"]["estimator"] == "scores"
    assert told["features"] == ["error", "integral", "slope"]
    assert cost(told["gains"][0]) < -6.9


def test_a_score_is_counted_once_unless_its_gains_are_named(begun):
    begun(f"{TELL} --score 3")
    assert "--gains" in begun(f"{TELL} --score 3", 1).err
    assert "1, 0.02, 0" in begun(f"{TELL} --score 2 --gains 1,0.02,0").out
    assert headstart.load("m").n_episodes("TIC-101") == 2


def test_a_runaway_needs_no_table_and_leaves_the_method_open(begun):
    assert "safe_gains" in begun(f"{TELL} --diverged").err
    begun(ASK)
    begun(f"{TELL} --score 1")
    assert headstart.load("m").summary()["n_episodes"] == 2


def test_a_model_of_episodes_refuses_a_score(begun):
    Path("run.csv").write_text(as_text(LOOP.run(LOOP.safe_gains)))
    begun(f"{TELL} --episode run.csv")
    begun(ASK)
    assert "--episode" in begun(f"{TELL} --score 1", 1).err


def test_a_log_of_several_episodes_as_a_european_spreadsheet_saves_it(command):
    Path("fleet.toml").write_text(FLEET)
    [loop], lines = draw_loops("one lag", 1), ["Episode;Error;Integral;Slope;Valve;Cost;Remark"]
    learner, episodes = PolicyLearner(3, 1, noise=0), []
    learner.add_task(0, **loop.terms() | {"constraint": Polytope.box(0, [20, 2, 50])})
    for size in 1, 2, 4:
        run = loop.run(size * loop.safe_gains)
        episodes.append(Episode(run.features, run.actions, run.costs))
        rows = as_text(run).replace(",", ";").replace(".", ",").splitlines()[1:]
        lines += [f"{'' if i else size};{row};ok" for i, row in enumerate(rows)]
    Path("log.csv").write_bytes("\r\n".join(lines).encode("utf-8-sig"))
    learner.update(0, episodes)

    command(f"{TELL} --episode log.csv --fleet fleet.toml")
    assert_allclose(asked(command, "--best"), learner.policy(0).gains[0], rtol=1e-6)
    assert loop.cost(learner.policy(0).gains) < 0.9 * loop.cost(loop.safe_gains)


def test_the_fleet_file_changes_limits_and_adds_tasks(begun):
    for _ in range(6):
        begun(f"{TELL} --score {-asked(begun)[0]}")
    ceiling = 1.1 * LOOP.safe_gains[0]
    assert asked(begun, "--best")[0] > ceiling
    Path("fleet.toml").write_text(FLEET.replace("[20,", f"[{ceiling},") + "[[tasks]]\nname = 7")

    assert "'TIC-101'" in begun("ask 7 --model m --fleet fleet.toml").err
    assert max(asked(begun)[0], asked(begun, "--best")[0]) <= ceiling + 1e-9
    assert headstart.load("m").n_episodes("TIC-101") == 6


@pytest.mark.parametrize(
    ("line", "named"),
    [
        ("ask TIC-102 --model m", "'TIC-102'"),
        ("ask TIC-101 --model other", "--fleet"),
        (f"{ASK} --out m", "--out"),
        (f"{ASK} --fleet swapped.toml", "features"),
        (TELL, "--episode"),
        (f"{TELL} --score 1 --episode run.csv", "--episode"),
        (f"{TELL} --score nan", "score"),
        (f"{TELL} --score 1 --gains 1,2", "(1, 3)"),
        (f"{TELL} --score 1 --gains one", "'one'"),
        (f"{TELL} --episode renamed.csv", "'valve'"),
        (f"{TELL} --episode gap.csv", "3, column 'cost'"),
        (f"{TELL} --episode word.csv", "3, column 'cost'"),
        (f"{TELL} --episode short.csv", "short.csv"),
        ("control fleet.toml --model m", "environment"),
    ],
)
def test_bad_input_gets_one_line_and_leaves_the_model(line, named, begun):
    header, before = "error,integral,slope,valve,cost\n", Path("m").read_bytes()
    Path("swapped.toml").write_text(FLEET.replace('"error", "integral"', '"integral", "error"'))
    Path("renamed.csv").write_text(header.replace("valve", "u") + "1,0,0,1,1\n" * 3)
    Path("gap.csv").write_text(f"{header}1,0,0,1,1\n1,1,0,1,\n1,2,0,1,1")
    Path("word.csv").write_text(f"{header}1,0,0,1,1\n1,1,0,1,Bad\n1,2,0,1,1")
    Path("short.csv").write_text(f"{header}1,0,0,1,1")

    [error] = begun(line, 1).err.splitlines()
    assert named in error
    assert Path("m").read_bytes() == before


def test_a_simulated_fleet_exports_its_names_and_goes_on_at_a_rig(command):
    Path("f.toml").write_text(
        'environment = "headstart/SpringMass-v0"\nfeatures = ["position", "speed"]\n'
        'actions = ["force"]\n[[tasks]]\nname = "a"'
    )
    command("control f.toml --episodes 4 --model m --export gains.csv")
    printed = command("ask a --model m --fleet f.toml")

    assert printed.out.splitlines() == Path("gains.csv").read_text().splitlines()
    assert printed.out.splitlines()[0] == "task,action,position,speed"
    assert "0.3" in printed.err


@pytest.mark.parametrize("setting", ['method = "scores"', "noise = 0"])
def test_a_simulated_fleet_runs_without_noise_and_resumes(setting, command):
    Path("f.toml").write_text(
        f'environment = "headstart/SpringMass-v0"\n{setting}\n[[tasks]]\nsafe_gains = [-0.1, -0.1]'
    )
    command("control f.toml --episodes 4 --batch 2 --model m --compare")
    found = json.loads(command("control f.toml --episodes 24 --batch 2 --model m --json").out)
    assert found["n_episodes"] == 24
    assert found["tasks"][0]["gains"] != [[-0.1, -0.1]]

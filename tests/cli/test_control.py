import csv
import json
import runpy
from pathlib import Path
from unittest.mock import Mock

import pytest

import headstart
from headstart.cli import main
from headstart.storage.lock import locked
from headstart.workflows.fleets import training as workflow
from headstart.workflows.fleets.simulation import built_in_fleet, run_fleet

FLEET = """
environment = "headstart/SpringMass-v0"

[defaults]
parameters = { damping = 0.2 }
limits = { low = -1.0, high = 0.0 }

[[tasks]]
name = "=light"
parameters = { mass = 0.5 }

[[tasks]]
name = "heavy"
parameters = { mass = 2.0 }
limits = { actuator = 1.5, state_low = -1, state_high = 1 }
"""


@pytest.fixture(autouse=True)
def in_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("fleet.toml").write_text(FLEET)


def as_json(capsys, command):
    assert main([*command.split(), "--json"]) == 0
    return json.loads(capsys.readouterr().out)


def test_a_built_in_family_prints_gaps_and_baselines(capsys):
    assert main(["control", "cart-pole", "--tasks", "2", "--episodes", "8", "--compare"]) == 0
    printed = capsys.readouterr().out
    assert all(word in printed for word in ("cart-pole-2", "gap", "warm_start", "lqr"))


def test_a_fleet_file_is_learned_within_its_limits_and_exported(capsys):
    Path("fleet.toml").write_bytes(FLEET.replace("\n", "\r\n").encode("utf-8-sig"))
    found = as_json(capsys, "control fleet.toml --export gains.csv --model m")
    header, light, heavy = csv.reader(Path("gains.csv").read_text().splitlines())

    assert (header, light[0], found["n_episodes"]) == (
        ["task", "action", "gain_0", "gain_1"],
        "'=light",
        80,
    )
    gains = [float(cell) for cell in heavy[2:]]
    assert [gains] == headstart.load("m").policy("heavy").gains.tolist()
    assert sum(gains) == pytest.approx(-1.5)
    assert min(gains) >= -1 - 1e-9


def test_any_environment_with_box_spaces_runs(capsys):
    Path("p.toml").write_text(
        'environment = "Pendulum-v1"\nhorizon = 230\n[[tasks]]\nparameters.g = 2'
    )
    assert as_json(capsys, "control p.toml --episodes 6")["n_rows"] == 6 * 230


def test_a_number_may_be_respelled_between_runs(capsys):
    as_json(capsys, "control fleet.toml --episodes 4 --model m")
    Path("fleet.toml").write_text(FLEET.replace("mass = 2.0", "mass = 2"))
    assert as_json(capsys, "control fleet.toml --episodes 8 --model m")["n_episodes"] == 16


def test_an_interrupted_run_resumes_to_the_same_gains_under_the_lock(capsys, monkeypatch):
    whole = as_json(capsys, "control --tasks 3 --episodes 12")
    rounds = []

    def interrupt(n_episodes):
        with pytest.raises(TimeoutError), locked(Path(".m.lock"), Mock(side_effect=TimeoutError)):
            pass
        rounds.append(n_episodes)
        if len(rounds) == 6:
            raise KeyboardInterrupt

    monkeypatch.setattr(workflow, "_SECONDS_BETWEEN_SAVES", -1)
    options = {"method": None, "episodes": 12, "batch": 4, "seed": 0, "on_round": interrupt}
    with pytest.raises(KeyboardInterrupt):
        workflow.control_fleet(built_in_fleet("spring-mass", 3, 0), model=Path("m"), **options)
    assert headstart.load("m").summary()["n_episodes"] == 20
    resumed = as_json(capsys, "control --tasks 3 --episodes 12 --model m")

    assert [task["gains"] for task in resumed["tasks"]] == [
        task["gains"] for task in whole["tasks"]
    ]
    assert main(["control", "--tasks", "3", "--episodes", "12", "--model", "m"]) == 0


@pytest.mark.parametrize(
    ("old", "new", "named"),
    [
        ("low = -1.0", "low = -0.5", "'=light'"),
        ("mass = 2.0", "mass = 50", "'heavy'"),
        ("limits = { act", "limit = { act", "'limit'"),
        (", high = 0.0", "", "high"),
        ("high = 0.0", "high = -0.5", "safe_gains"),
        ("mass = 2.0", "weight = 2.0", "task 2"),
        ("mass = 2.0", "mass = 2,0", "TOML"),
        ("SpringMass", "Nothing", "Nothing"),
        ('"heavy"', '"=light"', "'=light'"),
    ],
)
def test_a_bad_file_gets_one_line_and_leaves_the_model(old, new, named, capsys):
    as_json(capsys, "control fleet.toml --episodes 4 --model m")
    before = Path("m").read_bytes()
    Path("fleet.toml").write_text(FLEET.replace(old, new))

    assert main(["control", "fleet.toml", "--model", "m"]) == 1
    [line] = capsys.readouterr().err.splitlines()
    assert named in line
    assert Path("m").read_bytes() == before


@pytest.mark.parametrize(
    "command",
    [
        "nothing",
        "--batch 0",
        "--export no/gains.csv",
        "--model m --export m",
        "fleet.toml --model fleet.toml",
    ],
)
def test_bad_arguments_are_refused(command):
    assert main(["control", *command.split()]) == 1
    assert Path("fleet.toml").read_text() == FLEET


def test_a_run_carries_what_a_report_needs():
    fleet = built_in_fleet("spring-mass", 2, 0)
    result = run_fleet(fleet, fleet.learner(0), episodes=18, seed=0, baselines=["alone"])
    run, paths = result.runs[1], result.trajectories

    assert run.episodes_before.tolist() == [0, 4, 8, 12, 16, 18]
    assert run.costs.shape == result.baselines["alone"][1].costs.shape == (18,)
    assert run.margins.min() >= -1e-9
    assert paths.before[0].tolist() == paths.after[0].tolist()
    assert (paths.after**2).sum() < (paths.before**2).sum()


def test_the_reproduction_finds_only_the_safe_methods_safe_at_once(capsys):
    command = "reproduce safe-control --system spring-mass --tasks 3 --visits 6"
    methods = as_json(capsys, command)[0]["methods"]

    for name, curves in methods.items():
        assert curves["costs"][-1] < curves["costs"][0]
        safe = name in ("published", "default")
        assert (curves["observations_until_safe"] == [1, 1, 1]) == safe
        assert (curves["unsafe_share"] == 0) == safe
    assert main(command.split()) == 0
    assert "safe at" in capsys.readouterr().out


def test_the_example_starts_later_rigs_ahead():
    example = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "own_plant.py"))
    rows = example["main"]()
    assert rows[0]["first"] == pytest.approx(rows[0]["safe"])
    assert rows[-1]["first"] - rows[-1]["tuned"] < (rows[-1]["safe"] - rows[-1]["tuned"]) / 4

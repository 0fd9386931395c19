"""`demo`, `evaluate` and each command's `--report`, as a user runs them."""

import json
import shlex
from pathlib import Path

import pytest
from numpy.testing import assert_array_equal

from headstart import load
from headstart.cli import main
from headstart.workflows.reproduce import dictionary as reproduce_dictionary
from tests.report.samples import shops

COLUMNS = "--task shop --target sales"
LINEAR = f"{COLUMNS} --experts linear"


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Run a command in a folder that holds shops.csv; return its output, or its error."""
    monkeypatch.chdir(tmp_path)
    shops(n_tasks=8).to_csv("shops.csv", index=False)

    def command(line, code=0):
        assert main(shlex.split(line)) == code, capsys.readouterr().err
        return capsys.readouterr()[code != 0]

    return command


def page(name="r.html"):
    return Path(name).read_text(encoding="utf-8")


def test_the_demo_runs_each_job_on_the_bundled_table(run):
    printed = run("demo")
    html = page("headstart-demo/report.html")
    for words in ("Transfer helps on this table.", "New settings for "):
        assert words in printed
        assert words in html
    assert "gapminder.org" in html
    assert "error than the last value" in printed
    assert "true future values" not in html
    assert "A typical forecast" in html


def test_evaluate_prints_whole_json_beside_its_report(run):
    found = json.loads(run(f"evaluate shops.csv {LINEAR} --json --report r.html"))
    assert (found["n_tasks"], found["n_rows"]) == (8, 176)
    assert list(found["after"]) == ["0", "1", "5", "20"]
    assert found["beats"] == {"no_transfer": True, "pooled": True}
    assert found["answer"] in page()
    assert f"{found['after']['5']['saved']['pooled']:.0%} less" in page()


@pytest.mark.parametrize(
    "text",
    [
        "a,1,2\n",
        "a,1,5\na,2,5\nb,1,5\n",
        "a,1,2\nb,2,3\nc,3,1\nd,1,7\n",
        "a,1,yes\na,2,no\na,,no\n",
    ],
    ids=["one row", "constant", "a row a task", "one task"],
)
def test_a_table_too_small_to_judge_gets_a_report_that_claims_nothing(run, text):
    Path("tiny.csv").write_text(f"shop,price,sales\n{text}")
    printed = run(f"evaluate tiny.csv {COLUMNS} --report r.html")
    assert "nothing to compare" in printed or "too early" in printed
    assert printed.splitlines()[0] in page()


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--report shops.csv", "would overwrite shops.csv"),
        ("--report nowhere/r.html", "cannot write the report"),
        ("--report .", "is a folder"),
        ("--method ellla", "must be one of default, ewa-ll"),
        ("--method ella --experts linear", "for the default method"),
        ("--seeds 0", "seeds must be"),
        ("--seed -1", "seeds run from 0"),
        ("--jobs 0", "--jobs cannot be 0"),
    ],
)
def test_bad_flags_get_one_line(run, flags, words):
    (line,) = run(f"evaluate shops.csv {COLUMNS} {flags}", 1).splitlines()
    assert words in line


def test_a_report_does_not_change_what_is_learned(run):
    run(f"learn shops.csv {LINEAR} --model plain")
    run(f"learn shops.csv {LINEAR} --model reported --report r.html")
    assert_array_equal(load("plain").predict(shops()), load("reported").predict(shops()))
    assert "Transfer helps" in page()


@pytest.mark.parametrize("line", ["shops.csv --report m", "shops.csv --report a/b", "- --report r"])
def test_learn_refuses_an_impossible_report_before_it_learns(run, line):
    run(f"learn {line} {LINEAR} --model m", 1)
    assert not Path("m").exists()


def test_a_continued_models_report_says_which_rows_it_covers(run):
    table = shops(n_tasks=8)
    table[:30].to_csv("start.csv", index=False)  # a task, and 8 rows of the second
    run(f"learn start.csv {LINEAR} --model m")
    run("learn shops.csv --model m --repeats skip --report r.html")
    assert "30 earlier rows" in page()
    assert "132 of" in page()
    run("learn shops.csv --model m --repeats skip --report r.html")
    assert "nothing to compare" in page()


def test_the_published_experiments_have_reports(run, monkeypatch):
    small = reproduce_dictionary.Problem(6, 10, 3, 2)
    monkeypatch.setitem(reproduce_dictionary.PROBLEMS, "published", small)
    printed = run("reproduce dictionary --problem published --runs 1 --json --report r.html")
    assert f"{json.loads(printed)['published']['figures']['oracle']['total']:#.3g}" in page()
    assert "One run cannot say" in page()
    printed = run(f"reproduce ella shops.csv {COLUMNS} --runs 1 --json --report r.html")
    assert f"{json.loads(printed)['figures']['ELLA']['mean']:.4g} for ELLA" in page()
    run(
        "reproduce safe-control --system spring-mass --tasks 2 --visits 2 --batch 8 --report r.html"
    )
    assert "The published method stays safe" in page()


def test_a_control_report_runs_the_baselines_and_survives_a_run_with_nothing_to_do(run):
    line = "control --tasks 2 --episodes 4 --model m --report r.html"
    run(line)
    assert all(words in page() for words in ("learning alone", "a warm start", "0 of 4"))
    run(line)
    assert "8 earlier episodes" in page()
    assert "would overwrite" in run("control --model m --report m", 1)

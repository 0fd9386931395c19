"""The public plots, and the words about a fleet."""

from dataclasses import replace

import numpy as np
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose

from headstart import LifelongRegressor, report
from headstart.errors import InputError
from headstart.report.control import control_section, fleet_answer, saving
from headstart.report.words import less_or_more
from headstart.workflows import evaluate
from tests.report.samples import fleet_run, shops, split


@pytest.fixture(scope="module")
def found():
    return evaluate(LifelongRegressor(task="shop", experts="linear"), *split(shops(n_tasks=6)))


@pytest.fixture(scope="module")
def fleet():
    return fleet_run(n_tasks=10)


@pytest.fixture
def ax():
    return Figure().subplots()


def drawn(ax):
    return {line.get_label(): line.get_ydata() for line in ax.lines}


def test_errors_and_regret_are_drawn_on_the_given_axis(found):
    left, right = Figure().subplots(1, 2)
    assert report.plot_errors(found, ax=left) is left
    assert_allclose(drawn(left)["learning alone"], found.curve.errors["no_transfer"])
    assert_allclose(drawn(left)["pooling"], found.curve.errors["pooled"])
    assert_allclose(drawn(report.plot_regret(found, ax=right))["proven bound"], found.trace.bound)


def test_a_plot_of_what_an_evaluation_lacks_says_so(found, ax):
    with pytest.raises(InputError, match="has no shared basis"):
        report.plot_basis(replace(found, basis=None), ax=ax)


def test_the_same_evaluation_gives_the_same_page(found, tmp_path):
    for name in "ab":
        report.write_report(found, tmp_path / name)
    assert (tmp_path / "a").read_bytes() == (tmp_path / "b").read_bytes()
    assert "://" not in (tmp_path / "a").read_text(encoding="utf-8")


def test_costs_are_medians_over_tasks_of_any_length(ax):
    report.plot_costs({"mine": [[9, 5, 1], [7, np.nan], [100, 3]]}, ax=ax)
    assert_allclose(ax.lines[0].get_xydata(), [[1, 9], [2, 4], [3, 1]])


def test_margins_mark_each_tasks_last_policy_and_skip_tasks_without_limits(ax):
    report.plot_margins({"a": [3, 2, -1], "b": [np.inf], "c": [4, 5]}, ax=ax)
    last, earlier = (dots.get_offsets().tolist() for dots in ax.collections)
    assert (last, earlier) == ([[-1, 1], [5, 3]], [[3, 1], [2, 1], [4, 3]])


def test_a_fleets_answer_follows_its_costs_and_its_limits(fleet):
    alone = fleet.baselines["alone"]
    own, other = (sum(run.costs.sum() for run in runs) for runs in (fleet.runs, alone))
    assert saving(fleet, "alone").saved == pytest.approx(1 - own / other)
    assert fleet_answer(fleet).headline == "Transfer helps this fleet."

    swapped = replace(fleet, runs=alone, baselines={"alone": fleet.runs})
    assert fleet_answer(swapped).headline == "Transfer does not help this fleet."
    assert "cannot say" in fleet_answer(replace(fleet, baselines={})).explanation

    broken = replace(fleet.runs[0], margins=np.array([0.0, -1e-6, 1.0]))
    verdict = fleet_answer(replace(fleet, runs=[broken, *fleet.runs[1:]]))
    assert "1 broke their limits" in verdict.explanation
    assert verdict.tone != "good"


def test_a_resumed_run_is_compared_on_the_same_episodes(fleet):
    alone = fleet.baselines["alone"]
    later = [replace(r, costs=r.costs[4:], episodes_before=r.episodes_before[1:]) for r in alone]
    resumed = replace(fleet, runs=later)
    assert saving(resumed, "alone").saved == 0
    assert saving(resumed, "alone", 4) is None
    assert "40 earlier episodes" in control_section(resumed).notes[-1]


def test_shares_are_worded_without_overstating():
    words = list(map(less_or_more, [0.456, -0.03, -0.0, 0.9999]))
    assert words == ["46% less", "3% more", "0% less", "99% less"]

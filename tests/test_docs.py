"""The manual's code and the examples run, its output is true, and its links lead somewhere."""

import re
import runpy
from pathlib import Path
from unittest.mock import patch

import pytest

from headstart.predict.forecasting.experts.registry import EXPERTS
from tests import pages

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
BLOCK = re.compile(r"^```python\n(.*?)^```", re.DOTALL | re.MULTILINE)


def name(path):
    return path.name


@pytest.mark.parametrize("page", list(filter(pages.blocks, PAGES)), ids=name)
@patch.dict(EXPERTS)  # a page registers a forecasting expert
def test_a_pages_code_runs_and_prints_what_the_page_shows(page, tmp_path):
    for block, printed in zip(pages.blocks(page), pages.run(page, tmp_path), strict=True):
        assert block["shown"] is None or pages.agrees(block["shown"], printed), (
            f"the page shows\n{block['shown']}\nand its code prints\n{printed}\n"
            f"If that is right, run: python -m tests.pages {page.relative_to(ROOT)}"
        )


def test_shown_output_may_differ_only_a_little():
    assert pages.agrees("RMSE  1,000.0, 0.02\n", "RMSE 1,040.0, 0.03")
    assert not pages.agrees("RMSE 1.00", "RMSE 1.10")
    assert not pages.agrees("12% less", "12% more")


@pytest.mark.parametrize("example", sorted(ROOT.glob("examples/*.py")), ids=name)
def test_an_example_runs_and_prints_its_result(example, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("sys.argv", [str(example)])
    runpy.run_path(str(example), run_name="__main__")
    assert capsys.readouterr().out.strip()


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text("utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", [*PAGES, *sorted(ROOT.glob("benchmarks/*.md"))], ids=name)
def test_links_lead_somewhere(page):
    prose = BLOCK.sub("", page.read_text("utf-8"))
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"

"""The weekly example, as a user runs it."""

import re
import runpy
from pathlib import Path


def test_new_stores_start_further_ahead_as_the_weeks_pass(capsys):
    runpy.run_path(Path(__file__).parents[1] / "examples" / "weekly_tasks.py", run_name="__main__")
    printed = capsys.readouterr().out
    first, *_, last = map(float, re.findall(r"([\d.]+) in new stores", printed))
    assert last < first
    assert "80 stores and 2,520 rows" in printed

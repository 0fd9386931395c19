import doctest
from importlib import import_module
from pathlib import Path

import pytest

import headstart

ROOT = Path(headstart.__file__).parent
MODULES = sorted(
    ".".join(("headstart", *path.relative_to(ROOT).with_suffix("").parts))
    for path in ROOT.rglob("*.py")
    if ">>> " in path.read_text(encoding="utf-8")
)


@pytest.mark.parametrize("name", MODULES)
def test_docstring_examples(name):
    result = doctest.testmod(import_module(name))
    assert result.attempted > 0
    assert result.failed == 0

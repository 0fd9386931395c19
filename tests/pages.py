"""Run a page of the manual, and compare what it prints with what it shows.

A `text` block right after a `python` block is that block's output. In a tutorial, `sh` blocks of
headstart commands run too. To write a page's output and pictures again:

    python -m tests.pages docs/tutorials/order-list.md
"""

import io
import re
import runpy
import shlex
import shutil
import sys
import tempfile
from contextlib import chdir, redirect_stdout
from pathlib import Path

BLOCK = re.compile(
    r"^```(?P<language>python|sh)\n(?P<code>.*?)^```\n(?:\n```text\n(?P<shown>.*?)^```\n)?",
    re.DOTALL | re.MULTILINE,
)
NUMBER = re.compile(r"-?\d[\d,]*(?:\.(\d+))?(?:e[-+]?\d+)?")
PICTURE = re.compile(r"!\[[^]]*\]\(([^)/]+)\)")
END = "--- end of a block ---"


def blocks(page):
    """Return the blocks that run."""
    is_tutorial = page.parent.name == "tutorials" or page.name == "maintaining.md"
    return [
        block
        for block in BLOCK.finditer(page.read_text("utf-8"))
        if block["language"] == "python" or (is_tutorial and block["code"].startswith("headstart "))
    ]


def as_python(block):
    if block["language"] == "python":
        return block["code"]
    lines = block["code"].replace("\\\n", "").splitlines()
    calls = [f"assert _main({shlex.split(line, comments=True)[1:]!r}) == 0" for line in lines]
    return "\n".join(["from headstart.cli import main as _main", *calls])


def run(page, folder):
    """Run the page as one script in `folder`, and return what each block printed."""
    script = "".join(f"{as_python(block)}\nprint({END!r})\n" for block in blocks(page))
    with chdir(folder), redirect_stdout(io.TextIOWrapper(io.BytesIO(), "utf-8")) as stream:
        Path("page.py").write_text(script, "utf-8")
        runpy.run_path("page.py", run_name="__main__")
        stream.seek(0)
        outputs = stream.read().split(f"{END}\n")[:-1]
    return [re.sub(r" +$", "", output, flags=re.MULTILINE) for output in outputs]


def agrees(shown, printed):
    """Say whether the words are the same, and each number is within 5% or two of its last digit."""
    if NUMBER.sub("0", shown).split() != NUMBER.sub("0", printed).split():
        return False
    for old, new in zip(NUMBER.finditer(shown), NUMBER.finditer(printed), strict=True):
        a, b = (float(number[0].replace(",", "")) for number in (old, new))
        if abs(a - b) > max(0.05 * abs(a), 2.01 * 10.0 ** -len(old[1] or "")):
            return False
    return True


def refresh(page):
    text = page.read_text("utf-8")
    with tempfile.TemporaryDirectory() as folder:
        for block, printed in reversed(list(zip(blocks(page), run(page, folder), strict=True))):
            if block["shown"] is not None:
                text = text[: block.start("shown")] + printed + text[block.end("shown") :]
        for name in PICTURE.findall(text):
            if Path(folder, name).exists():
                shutil.copy(Path(folder, name), page.parent)
    page.write_text(text, "utf-8")


if __name__ == "__main__":
    for name in sys.argv[1:]:
        refresh(Path(name).resolve())

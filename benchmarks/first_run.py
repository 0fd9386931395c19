"""The first run, from an empty compile cache, beside another version's.

    git clone . /tmp/earlier && git -C /tmp/earlier checkout COMMIT
    uv run python benchmarks/first_run.py /tmp/earlier

The versions take turns on one thread, and the figures are median seconds of processor time.
Python's own bytecode is cached first, as an installer would do. Needs Linux or macOS.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import median

HERE = Path(__file__).resolve().parents[1]
TABLE = HERE / "src" / "headstart" / "data" / "gapminder.csv"
COMMANDS = {
    "learn": ["learn", str(TABLE), "--task", "country", "--target", "lifeExp", "--model", "model"],
    "demo": ["demo"],
}
MAIN = "import sys; from headstart.cli import main; sys.exit(main())"
ONE_THREAD = {f"{name}_THREADS": "1" for name in ("OMP_NUM", "OPENBLAS_NUM", "POLARS_MAX")}


def seconds(checkout, arguments, cache):
    """Return the processor time of one command, run in an empty folder."""
    settings = {"PYTHONPATH": str(checkout / "src"), "NUMBA_CACHE_DIR": cache, **ONE_THREAD}
    before = os.times()
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-c", MAIN, *arguments]
        subprocess.run(
            command, cwd=folder, env=os.environ | settings, check=True, capture_output=True
        )
    return sum(os.times()[2:4]) - sum(before[2:4])


def first_and_second(checkout, arguments):
    with tempfile.TemporaryDirectory() as cache:
        return [seconds(checkout, arguments, cache) for _ in range(2)]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("earlier", type=Path, help="a checkout of the version to compare with")
    parser.add_argument("--turns", type=int, default=3)
    parser.add_argument("--only", choices=COMMANDS)
    flags = parser.parse_args()
    checkouts = flags.earlier.resolve(), HERE
    subprocess.run([sys.executable, "-m", "compileall", "-q", *(x / "src" for x in checkouts)])
    print("| Command | Run | Earlier | Now | Ratio |\n|---|---|---|---|---|")
    for name in [flags.only] if flags.only else COMMANDS:
        turns = [
            [first_and_second(checkout, COMMANDS[name]) for checkout in checkouts]
            for _ in range(flags.turns)
        ]
        for i, run in enumerate(("first", "later")):
            then, now = (median(turn[version][i] for turn in turns) for version in range(2))
            print(f"| `{name}` | {run} | {then:.1f} | {now:.1f} | {now / then:.2f} |", flush=True)


if __name__ == "__main__":
    main()

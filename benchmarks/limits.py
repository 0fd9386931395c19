"""Try each limit on tables and models under caps: python benchmarks/limits.py [WORD ...]

Each case runs the command in a process of its own, which the system stops at the case's cap on
processor time or on allocated memory. Words choose the cases whose names hold them. Needs Linux.
"""

import os
import subprocess
import sys
import tempfile
import zipfile
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl
import xlsxwriter

from headstart.predict.classifier import MAX_CLASSES
from headstart.predict.hierarchical.reduction.columns import MOST_NARROW
from headstart.predict.preprocessing.encoder import MAX_COLUMNS as MAX_FEATURES
from headstart.predict.preprocessing.encoder import MAX_LEVELS, MAX_UNREDUCED
from headstart.storage.files import MAX_MODEL_BYTES
from headstart.tables.readers.grid import MAX_COLUMNS
from headstart.tables.readers.workbooks import MAX_SHEET_CELLS, MAX_WORKBOOK_BYTES

CAPPED = """
import atexit, resource, sys
seconds, size = int(sys.argv.pop(1)), int(float(sys.argv.pop(1)) * 2**30)
resource.setrlimit(resource.RLIMIT_CPU, (seconds, seconds))
resource.setrlimit(resource.RLIMIT_DATA, (size, size))
atexit.register(lambda: print(open("/proc/self/status").read().split("VmHWM:")[1].split()[0]))
"""
LEARN = """
from headstart.cli import main
sys.exit(main("learn input --task task --target y --model model".split() + sys.argv[1:]))
"""
INSPECT = "from headstart.cli import main; sys.exit(main(['inspect', 'input']))"
SAVE_AND_LOAD = """
import numpy as np
from headstart.storage.files import read_model, write_model
write_model("model", "Kind", {"rows": np.ones((2**24, 16))})
assert read_model("model")[1]["rows"].sum() == 2**28
"""


@dataclass(frozen=True)
class Case:
    name: str
    write: Callable[[Path], object]
    refused: bool = False
    seconds: int = 15
    gibibytes: float = 1.5
    code: str = LEARN
    flags: str = ""


def frame(n_rows, n_features, n_tasks=30, n_classes=0, levels=(), dtype=np.float64):
    rng = np.random.default_rng(0)
    columns = {f"x{j}": (3 * rng.normal(size=n_rows)).astype(dtype) for j in range(n_features)}
    task = np.arange(n_rows) * n_tasks // n_rows
    y = columns["x0"] + task % 5 + rng.normal(size=n_rows)
    for j, count in enumerate(levels):
        columns[f"c{j}"] = "v" + pl.Series(rng.permutation(n_rows) % count).cast(pl.String)
    if n_classes:
        y = "class " + pl.Series(y.argsort().argsort() * n_classes // n_rows).cast(pl.String)
    return pl.DataFrame({"task": task, **columns, "y": y})


def csv(*shape, **options):
    return lambda path: frame(*shape, **options).write_csv(path, float_precision=4)


def parquet(*shape, **options):
    return lambda path: frame(*shape, **options).write_parquet(path)


def sheet_of(n_cells, path, width=100):
    with xlsxwriter.Workbook(path) as book:
        sheet = book.add_worksheet()
        for i, row in enumerate([("task", "x", "y"), *frame(100, 1).rows()]):
            sheet.write_row(i, 0, row)
        sheet.write(n_cells // width - 1, width - 1, "stray")


def heavy_workbook(path):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        archive.writestr("[Content_Types].xml", " ")
        with archive.open("xl/sharedStrings.xml", "w", force_zip64=True) as member:
            for _ in range(MAX_WORKBOOK_BYTES // 2**20):
                member.write(bytes(2**20))


def heavy_model(path):
    path.write_bytes(b"PK\x03\x04")
    os.truncate(path, MAX_MODEL_BYTES + 1)


LINEAR = "--experts linear"
CASES = [
    Case(f"{MOST_NARROW} features, 3,000 rows", csv(3000, MOST_NARROW), seconds=120),
    Case(
        f"{MAX_FEATURES:,} features, 3,000 rows", csv(3000, MAX_FEATURES), seconds=300, gibibytes=3
    ),
    Case(f"{MAX_FEATURES + 1:,} features", csv(3000, MAX_FEATURES + 1), refused=True),
    Case(
        f"{MAX_UNREDUCED + 1} features beside a time",
        csv(3000, MAX_UNREDUCED + 2),
        refused=True,
        flags="--time x1",
    ),
    Case(f"{MAX_COLUMNS + 1:,} columns", csv(100, MAX_COLUMNS - 1), refused=True),
    Case(
        "categories of 256, 256 and 8,192 values, 20,000 rows",
        csv(20_000, 2, levels=(256, 256, 8192)),
        seconds=300,
        gibibytes=3,
    ),
    Case(
        "an id in each of 200,000 rows, read as a category",
        csv(200_000, 2, levels=(200_000,)),
        seconds=120,
        flags="--category c0",
    ),
    Case(
        f"a group of {MAX_LEVELS + 1:,} levels",
        csv(MAX_LEVELS + 1, 1, levels=(MAX_LEVELS + 1,)),
        refused=True,
        seconds=300,
        flags=f"{LINEAR} --group c0",
    ),
    Case(f"{MAX_CLASSES} classes, 3,000 rows", csv(3000, 3, n_classes=MAX_CLASSES), seconds=300),
    Case(f"{MAX_CLASSES + 1} classes", csv(3000, 3, n_classes=MAX_CLASSES + 1), refused=True),
    Case(
        "a field of 10 MB",
        lambda path: path.write_text(f"task,x,y\na,{'x' * 10**7},2\n"),
        refused=True,
    ),
    Case(
        f"a sheet of {MAX_SHEET_CELLS:,} cells, nearly all empty",
        partial(sheet_of, MAX_SHEET_CELLS),
        seconds=120,
        gibibytes=4,
    ),
    Case("a sheet of one row more", partial(sheet_of, MAX_SHEET_CELLS + 100), refused=True),
    Case("a workbook that unpacks to over 2 GiB", heavy_workbook, refused=True),
    Case("a model file of over 32 GiB", heavy_model, refused=True, code=INSPECT),
    Case(
        "a table whose model would pass 32 GiB",
        parquet(220_000, MOST_NARROW, 2000, MAX_CLASSES, dtype=np.int8),
        refused=True,
        seconds=60,
    ),
    Case("saving and loading 2 GiB", Path.touch, seconds=60, gibibytes=2.25, code=SAVE_AND_LOAD),
    Case(
        "Parquet of 1.8 GiB: 20,000,000 rows, 10 features",
        parquet(20_000_000, 10, 1000),
        seconds=400,
        flags=LINEAR,
    ),
    Case(
        "CSV of 2,000,000 rows, 10 features, with --order-by",
        csv(2_000_000, 10, 1000),
        seconds=200,
        flags=f"{LINEAR} --order-by x1",
    ),
]


def attempt(case):
    """Return whether the case ended as it should, and its line of the table."""
    with tempfile.TemporaryDirectory() as folder:
        case.write(Path(folder) / "input")
        command = [sys.executable, "-c", CAPPED + case.code, str(case.seconds), str(case.gibibytes)]
        before = os.times()
        result = subprocess.run(
            [*command, *case.flags.split()], cwd=folder, capture_output=True, text=True
        )
        seconds = sum(os.times()[2:4]) - sum(before[2:4])
    last = (result.stderr.splitlines() or [""])[-1]
    refused = result.returncode == 1 and last.startswith("error:") and "limit" in last
    if refused != case.refused or (result.returncode and not refused):
        return False, f"| {case.name} | FAILED with code {result.returncode}: {last} | | |"
    peak = int(result.stdout.split()[-1]) / 2**20
    return True, (
        f"| {case.name} | {'refused' if refused else 'done'} | {seconds:.0f} ({case.seconds}) "
        f"| {peak:.2f} ({case.gibibytes:g}) |"
    )


def main(words):
    for n_classes in (0, 2):  # Compiles the kernels, so that no case pays for it.
        attempt(Case("", csv(300, 3, n_classes=n_classes, levels=(3,)), seconds=600, gibibytes=4))
    print("| Case | Result | Processor seconds (cap) | Peak GiB (cap) |\n|---|---|---|---|")
    passed = True
    for case in CASES:
        if not words or any(word in case.name for word in words):
            as_expected, line = attempt(case)
            passed &= as_expected
            print(line, flush=True)
    return int(not passed)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))

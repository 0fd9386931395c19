import subprocess
import sys

import numpy as np

from headstart import LifelongRegressor

SLOW = ["sklearn", "matplotlib", "scipy.stats", "scipy.optimize", "pandas", "joblib"]


def imported(folder, line):
    script = f"""
import sys
from headstart.cli import main
assert main({line.split()}) == 0
print("imported:", *[name for name in {SLOW} if name in sys.modules])
"""
    done = subprocess.run(
        [sys.executable, "-c", script], cwd=folder, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return done.stdout.rpartition("imported:")[2].split()


def test_evaluate_draws_nothing_without_a_report(tmp_path):
    rows = "".join(f"{k % 5},{np.sin(k):.3f}\n" for k in range(40))
    (tmp_path / "all.csv").write_text("shop,y\n" + rows)
    line = "evaluate all.csv --task shop --target y --experts linear"
    assert "matplotlib" not in imported(tmp_path, line)


def test_predict_imports_no_library_that_it_does_not_need(tmp_path):
    x = np.arange(40.0)
    model = LifelongRegressor(task="shop").fit({"shop": x % 4, "x": np.cos(x)}, np.sin(x))
    model.save(tmp_path / "model")
    (tmp_path / "new.csv").write_text("shop,x\n1,2.5\n")
    assert not imported(tmp_path, "predict new.csv --model model --out out.csv")

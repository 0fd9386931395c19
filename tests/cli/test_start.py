import subprocess
import sys

import numpy as np

from headstart import LifelongRegressor

SLOW = ["sklearn", "matplotlib", "scipy.stats", "scipy.optimize", "pandas", "joblib"]


def test_predict_imports_no_library_that_it_does_not_need(tmp_path):
    x = np.arange(40.0)
    model = LifelongRegressor(task="shop").fit({"shop": x % 4, "x": np.cos(x)}, np.sin(x))
    model.save(tmp_path / "model")
    (tmp_path / "new.csv").write_text("shop,x\n1,2.5\n")
    script = f"""
import sys
from headstart.cli import main
assert main(["predict", "new.csv", "--model", "model", "--out", "out.csv"]) == 0
print([name for name in {SLOW} if name in sys.modules])
"""
    done = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True)
    assert done.stdout.strip() == b"[]", done.stderr

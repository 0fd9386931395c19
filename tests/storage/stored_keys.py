"""List the keys that a kind of model stores, so that no change of format goes unnoticed.

`python -m tests.storage.stored_keys [KIND ...]` rewrites the lists in tests/stored/keys/.
"""

import json
import sys
import tempfile
from pathlib import Path

import numpy as np

from headstart import LifelongRegressor
from tests.storage.kinds import KINDS, TASKS, taught
from tests.storage.released import STORED, opened

LISTS = STORED / "keys"
# Stored samples that have parts which a small new model lacks.
RICHER = {
    "LifelongRegressor": "groups wide binomial robust positive timed_groups learned_timed",
    "PolicyLearner": "control_critic control_pid control_scores control_lqr control_published "
    "control_frozen",
}


def stored_keys(name):
    """Return each key of a new model and of the richer ones, under the key that holds it."""
    kind = KINDS[name]
    models = [opened(f"d3ce1d6/{sample}.headstart") for sample in RICHER.get(name, "").split()]
    models += [planner := _planner(), planner.shared()] if name == "LifelongRegressor" else []
    keys = set()
    with tempfile.TemporaryDirectory() as folder:
        for number, model in enumerate([taught(kind.start(0), kind, TASKS[:1], 0), *models]):
            model.save(path := Path(folder, str(number)))
            with np.load(path) as archive:
                keys.update(_keys(json.loads(archive["manifest"].tobytes())["state"], "state"))
    return sorted(keys)


def _planner():
    """A ledger with holidays, stock-outs and a past feature, which no released sample has."""
    rng, days = np.random.default_rng(0), np.arange("2024-03", "2024-05", dtype="M8[D]")
    x = {"shop": np.repeat([1, 2], 61), "t": np.tile(days, 2), "visits": rng.random(122)}
    model = LifelongRegressor("shop", time="t", holidays="DE", absent="zero", past=["visits"])
    model.set_params(experts="linear", random_state=0)
    return model.fit(x, rng.poisson(5, 122), censored=rng.random(122) < 0.1)


def _keys(value, holder):
    if isinstance(value, list):
        for item in value:
            yield from _keys(item, holder)
    elif isinstance(value, dict):
        for key, item in value.items():
            if key not in ("$array", "$float"):
                yield f"{holder}.{key}" + (f"={item}" if key == "tag" else "")
                yield from _keys(item, key)


if __name__ == "__main__":
    for name in sys.argv[1:] or KINDS:
        (LISTS / f"{name}.txt").write_text("".join(f"{key}\n" for key in stored_keys(name)))

"""Write the samples in 14fabd2/, with what that release predicted from each.

Run it with that commit's source on the path. The samples stand for users' files: never remake one.
"""

import json
import pickle
import tempfile
from dataclasses import asdict
from pathlib import Path

import numpy as np
import polars as pl

import headstart
from headstart import LifelongClassifier, LifelongRegressor, control, predict
from headstart.cli import main
from headstart.river import RiverClassifier, RiverRegressor

FOLDER = Path(__file__).with_name("14fabd2")
EXPECTED = {}


def table(seed, n_rows, n_tasks, colours=("red", "green", "blue")):
    """Return columns with a category and gaps, and a target of each kind."""
    rng = np.random.default_rng(seed)
    task, colour = rng.integers(n_tasks, size=n_rows), rng.integers(len(colours), size=n_rows)
    price, size = rng.uniform(1, 5, n_rows).round(2), rng.normal(size=n_rows).round(2)
    y = 20 + 3 * np.sin(2.0 * task) - price + colour + 2 * size**2 + rng.normal(0, 0.5, n_rows)
    x = {
        "shop": [f"s{number}" for number in task],
        "price": price.tolist(),
        "size": [None if rng.random() < 0.1 else value for value in size.tolist()],
        "colour": [colours[number] for number in colour],
    }
    targets = {
        "regressor": y.round(2).tolist(),
        "binary": (y > 19.5).tolist(),
        "classes": np.array(["low", "mid", "top"])[np.digitize(y, [18, 21])].tolist(),
    }
    return x, targets


FIRST, SECOND = table(0, 200, 12), table(1, 12, 13)
QUERY, TRUTH = table(2, 40, 15, ("red", "green", "blue", "unseen"))


def answers(model):
    found = {"prediction": model.predict(QUERY).tolist(), "summary": model.summary()}
    if isinstance(model, LifelongRegressor):
        found["interval"] = np.array(model.predict_interval(QUERY)).tolist()
    else:
        found["probabilities"] = model.predict_proba(QUERY).tolist()
    return found | {"certificate": asdict(model.certificate())}


def keep(name, model, expected, *, saved=True, pickled=False):
    EXPECTED[name] = expected
    if saved:
        model.save(FOLDER / f"{name}.headstart")
    if pickled:
        (FOLDER / f"{name}.pickle").write_bytes(pickle.dumps(model))


def predictors():
    for target in FIRST[1]:
        for pool in ("all", "linear"):
            kind = LifelongRegressor if target == "regressor" else LifelongClassifier
            model = kind("shop", experts=pool, random_state=0).fit(FIRST[0], FIRST[1][target])
            model.partial_fit(SECOND[0], SECOND[1][target])  # too few rows to cause a refit
            model.metadata_["note"] = "mine"
            name = f"{target}_{pool}"
            pickled = name in ("regressor_all", "binary_all", "classes_linear")
            keep(name, model, answers(model), pickled=pickled)
    young = LifelongRegressor("shop", random_state=0)
    young.fit({name: column[:1] for name, column in FIRST[0].items()}, FIRST[1]["regressor"][:1])
    keep("regressor_one_row", young, {"prediction": young.predict(QUERY).tolist()})
    keep("unfitted", LifelongRegressor("shop", experts="linear"), {}, saved=False, pickled=True)


def from_commands():
    rows = pl.DataFrame(FIRST[0] | {"sales": FIRST[1]["regressor"]})
    with tempfile.TemporaryDirectory() as scratch:
        for part in range(2):
            rows.slice(100 * part, 100).write_csv(f"{scratch}/part{part}.csv")
        flags = ["--task", "shop", "--target", "sales", "--model"]
        main(["learn", f"{scratch}/part*.csv", "--workers", "1", *flags, f"{scratch}/batch"])
        main(["learn", f"{scratch}/part0.csv", "--experts", "linear", *flags, f"{scratch}/table"])
        for name in ("batch", "table"):
            model = headstart.load(f"{scratch}/{name}")
            (FOLDER / f"regressor_{name}.headstart").write_bytes(Path(scratch, name).read_bytes())
            EXPECTED[f"regressor_{name}"] = answers(model)


def adapters():
    long = table(3, 1010, 12)
    queries = pl.DataFrame(QUERY).to_dicts()
    for name, model, (x, targets), target in [
        ("river_regressor", RiverRegressor("shop", experts="linear", seed=0), long, "regressor"),
        ("river_opening", RiverRegressor("shop", seed=0), table(4, 60, 6), "regressor"),
        ("river_classifier", RiverClassifier("shop", seed=0), table(4, 60, 6), "binary"),
    ]:
        for row, y in zip(pl.DataFrame(x).to_dicts(), targets[target], strict=True):
            model.learn_one(row, y)
        if target == "regressor":
            expected = [model.predict_one(row) for row in queries]
        else:
            expected = [model.predict_proba_one(row)[True] for row in queries]
        keep(name, model, {"prediction": expected}, saved=False, pickled=True)


def controllers():
    from headstart.control.plants.families import draw_family

    frozen = control.FrozenBasis(basis=np.eye(2), rounds=20, distance=3, gradient_bound=50)
    methods = {name: name for name in ("default", "alone", "warm_start", "lqr", "pg_ella")}
    for name, method in (methods | {"published": control.Published(), "frozen": frozen}).items():
        kind = control.UnconstrainedLearner if name == "pg_ella" else control.PolicyLearner
        learner = kind(2, 1, method=method, feature_scale=[2, 0.5], random_state=0)
        for task, member in enumerate(draw_family("spring-mass", 4, 0)):
            told = {
                key: getattr(member, key) for key in ("constraint", "safe_gains", "descriptors")
            }
            learner.add_task(task, **told, action_limits=(-2, 2))
            for seed in range(3 - task):
                episodes = member.plant.rollout(learner.policy(task), 3, horizon=40, seed=seed)
                learner.update(task, episodes)
        keep(f"control_{name}", learner, None, pickled=name not in ("alone", "warm_start"))
        policies = [learner.policy(task) for task in range(4)]
        EXPECTED[f"control_{name}"] = {
            "gains": [policy.gains.tolist() for policy in policies],
            "actions": [policy.act([1, -1]).tolist() for policy in policies],
            "summary": learner.summary(),
        }
    ella = predict.ELLA(n_features=1, n_atoms=1)
    ella.learn_task([[1.0], [2.0], [4.0]], [2.0, 4.0, 9.0], task="a")
    small = {
        "constraint": member.constraint,
        "policy": policies[0],
        "episode": episodes[0],
        "certificate": headstart.load(FOLDER / "regressor_linear.headstart").certificate(),
        "ella": ella,
    }
    expected = {"ella": ella.predict([[3.0]], task="a").tolist()}
    keep("small_objects", small, expected, saved=False, pickled=True)


if __name__ == "__main__":
    from headstart.storage.files import FORMAT

    assert FORMAT == 1, "put the source of 14fabd2 on the path"
    predictors(), from_commands(), adapters(), controllers()
    (FOLDER / "expected.json").write_text(json.dumps({"query": QUERY, "samples": EXPECTED}) + "\n")

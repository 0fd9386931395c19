"""Write the samples in d3ce1d6/, with what that release answered from each.

Run it in a checkout of that commit. The samples stand for users' files: never remake one. The tests
draw their tables from here too, so the tables use `RandomState`, whose streams NumPy never changes.
"""

import json
import pickle
import shutil
import tempfile
from pathlib import Path

import numpy as np
import polars as pl
from scipy.signal import lfilter
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline

import headstart
from headstart import LifelongClassifier, LifelongRegressor, control, predict
from headstart.cli import main
from headstart.river import RiverClassifier, RiverRegressor

FOLDER = Path(__file__).with_name("d3ce1d6")
EXPECTED = {}
CLASSES = np.array(["low", "mid", "top"])

# Each sample's table, target and settings.
PREDICTORS = {
    "plain": ("static", "sales", {"family": "gaussian"}),
    "linear": ("static", "sales", {"experts": "linear"}),
    "counts": ("static", "visits", {}),
    "positive": ("static", "spend", {"family": "positive"}),
    "binomial": ("trials", "bought", {"family": "binomial", "exposure": "offers"}),
    "robust": ("static", "spiky", {"family": "robust"}),
    "groups": ("grouped", "sales", {"groups": ["region", "item"]}),
    "wide": ("wide", "sales", {}),
    "two_classes": ("static", "busy", {}),
    "three_classes": ("static", "grade", {}),
    "forgotten": ("static", "sales", {}),
    "timed": ("timed", "sales", {"time": "day", "family": "gaussian"}),
    "timed_counts": ("timed", "visits", {"time": "day", "family": "count"}),
    "timed_classes": ("timed", "grade", {"time": "day"}),
    "timed_groups": ("timed_grouped", "sales", {"time": "day", "groups": ["region"]}),
}
COMMANDS = {"learned": ("static", []), "learned_timed": ("timed", ["--time", "day"])}
MAPS = {"representations": [np.abs, np.positive]}
CALLABLES = {"published_ewa_ll": MAPS, "published_ewa_tl": MAPS | {"estimator": Ridge()}}
TUNE = ["--time", "time", "--measurement", "pv", "--output", "op", "--loop", "loop"]


def table(kind, part):
    """Return the columns and the targets of the "first" table, the "second" or the "query".

    "another" is like the first, and no sample has learned it.
    """
    rng = np.random.RandomState(["first", "second", "query", "another"].index(part))
    part = "first" if part == "another" else part
    if kind.startswith("timed"):
        days = {"first": range(56), "second": range(56, 59), "query": range(59, 73)}[part]
        step, shop = np.repeat(days, 8), np.tile(np.arange(8), len(days))
        x = {"day": np.datetime64("2024-01-13") + step}
        signal = 2 * np.sin(2 * np.pi * step / 7) + 1.5 * np.sin(shop + step / 25)
    else:
        n_rows, n_shops = {"first": (240, 12), "second": (16, 13), "query": (200, 15)}[part]
        shop, colour = rng.randint(n_shops, size=n_rows), rng.randint(3, size=n_rows)
        size = rng.normal(size=n_rows).round(2)
        x = {"colour": np.array(["red", "green", "blue"])[colour]}
        x["size"] = np.where(rng.rand(n_rows) < 0.1, np.nan, size)
        signal = colour + size**2 - 2
    n_rows = len(shop)
    x |= {"shop": np.char.add("s", shop.astype(str)), "price": rng.uniform(1, 5, n_rows).round(2)}
    signal += 2 * np.sin(2.0 * shop) - 1.5 * (x["price"] - 3)
    if kind.endswith("grouped"):
        x["region"] = np.char.add("r", (shop % 4).astype(str))
        signal += shop % 4
    if kind == "grouped":
        item = rng.randint(20, size=n_rows)
        x["item"] = np.char.add("i", item.astype(str))
        signal += 2 * np.cos(3.0 * item)
    if kind == "wide":
        factors = rng.normal(size=(n_rows, 3))
        wide = factors @ np.sin(np.arange(630.0) ** 2).reshape(3, 210)
        wide += rng.normal(0, 0.3, wide.shape)
        x |= {f"x{number}": column.round(2) for number, column in enumerate(wide.T)}
        signal += 2 * factors[:, 0]
    offers, noisy = rng.randint(5, 40, n_rows), signal + rng.normal(0, 0.5, n_rows)
    x |= {"offers": offers} if kind == "trials" else {}
    return x, {
        "sales": (20 + noisy).round(2),
        "visits": rng.poisson(np.exp(1 + signal / 4)),
        "spend": np.exp(3 + noisy / 4).round(2),
        "bought": rng.binomial(offers, 1 / (1 + np.exp(-signal / 2))),
        "spiky": (20 + signal + 0.5 * rng.standard_t(2, n_rows)).round(2),
        "busy": noisy > 0,
        "grade": CLASSES[np.digitize(noisy, [-1.5, 1.5])],
    }


def write_table(kind, part, path):
    x, targets = table(kind, part)
    pl.DataFrame(x | {"sales": targets["sales"]}, nan_to_null=True).write_csv(path)
    return str(path)


def write_log(seed, path):
    """Write two loops' responses to steps of their outputs."""
    rng, op, loops = np.random.RandomState(seed), np.repeat([40.0, 50.0, 35.0, 45.0], 40), []
    for name, gain in ("flow", 0.4), ("level", -0.1):
        pv = lfilter([0, 0, 0, gain], [1, -0.85], op - 40) + rng.normal(20, 0.05, 160)
        time = 1000 * seed + np.arange(160)
        loops.append(pl.DataFrame({"loop": name, "time": time, "pv": pv.round(3), "op": op}))
    pl.concat(loops).write_csv(path)
    return str(path)


def examples(task):
    rng = np.random.RandomState(task)
    x = rng.normal(0, 0.5, size=(12, 3))
    return x, x[:, 0] * np.cos(task) + rng.normal(0, 0.05, 12)


def teach_published(model, task):
    model.learn_task(*examples(task), **({"task": task} if isinstance(model, predict.ELLA) else {}))


def ask_published(model):
    x, y = examples(9)
    if isinstance(model, predict.ELLA):
        return model.predict(x, task=1)
    return model.fit_task(x[:6], y[:6]).predict(x)


def answers(model, kind, target):
    x, targets = table(kind, "query")
    found = {"tasks": model.tasks_, "n_rows": model.n_rows_, "truth": targets[target].tolist()}
    found["rows_seen"] = model.rows_seen(x).tolist()
    if isinstance(model, LifelongClassifier):
        return found | {"probabilities": model.predict_proba(x).round(5).tolist()}
    found["interval"] = np.round(model.predict_interval(x), 4).tolist()
    return found | {"prediction": model.predict(x).round(4).tolist()}


def keep(name, model, expected, *, saved=True):
    EXPECTED[name] = expected
    if saved:
        model.save(FOLDER / f"{name}.headstart")
    (FOLDER / f"{name}.pickle").write_bytes(pickle.dumps(model))


def predictors():
    for name, (kind, target, settings) in PREDICTORS.items():
        estimator = LifelongClassifier if target in ("busy", "grade") else LifelongRegressor
        model = estimator("shop", random_state=0, **settings)
        for part in ("first", "second"):
            x, targets = table(kind, part)
            model.partial_fit(x, targets[target])
        if name == "forgotten":
            model.forget("s3")
        model.metadata_["note"] = "mine"
        keep(name, model, answers(model, kind, target))
    keep("unfitted", LifelongRegressor("shop", time="day", groups=["region"]), {}, saved=False)
    x, targets = table("static", "first")
    pipeline = make_pipeline(LifelongRegressor("shop", experts="linear", random_state=0))
    pipeline.fit(pl.DataFrame(x), targets["sales"])
    keep("pipeline", pipeline, answers(pipeline[-1], "static", "sales"), saved=False)


def from_commands(scratch):
    for name, (kind, flags) in COMMANDS.items():
        path = scratch / f"{name}.headstart"
        flags = ["--task", "shop", "--target", "sales", *flags]
        for part in ("first", "second"):
            source = write_table(kind, part, FOLDER / f"{name}_{part}.csv")
            assert main(["learn", source, "--model", str(path), *flags]) == 0
            model, flags = headstart.load(path), []
            EXPECTED[name if part == "second" else f"{name}_undone"] = answers(model, kind, "sales")
        shutil.copy(path, FOLDER)
        shutil.copytree(scratch / f".{path.name}.undo", FOLDER / f".{path.name}.undo")
        keep(name, model, EXPECTED[name], saved=False)

    path, out = scratch / "tuner.headstart", scratch / "settings.csv"
    assert main(["tune", write_log(0, scratch / "log.csv"), *TUNE, "--model", str(path)]) == 0
    shutil.copy(path, FOLDER)
    tuner = headstart.load(path)
    log = write_log(1, scratch / "log.csv")
    assert main(["tune", log, *TUNE, "--model", str(path), "--out", str(out)]) == 0
    advice = pl.read_csv(out).select("loop", "kp", "ki", "kd", "process_gain").to_dicts()
    keep("tuner", tuner, {"summary": tuner.summary(), "next_advice": advice}, saved=False)


def adapters():
    queries = pl.DataFrame(table("static", "query")[0], nan_to_null=True).to_dicts()
    for name, model, target, parts in [
        ("river_regressor", RiverRegressor("shop", experts="linear", seed=0), "sales", 5),
        ("river_opening", RiverRegressor("shop", seed=0), "sales", 1),
        ("river_classifier", RiverClassifier("shop", seed=0), "busy", 1),
    ]:
        x, targets = table("static", "first")
        rows = pl.DataFrame(x, nan_to_null=True).to_dicts()
        stream = list(zip(rows, targets[target].tolist(), strict=True))
        for row, y in stream[:80] if parts == 1 else stream * parts:
            model.learn_one(row, y)
        expected = answers(model.estimator, "static", target)
        if target == "sales":
            assert abs(model.predict_one(queries[0]) - expected["prediction"][0]) < 1e-3
        keep(name, model, expected, saved=False)


def published():
    for name, model in {
        "dictionary": predict.DictionaryLearner(
            n_features=3, n_atoms=2, n_particles=16, random_state=0
        ),
        "chain": predict.DictionaryLearner(
            n_features=3, n_atoms=2, sampler="metropolis", rate="theory", random_state=0
        ),
        "ella": predict.ELLA(n_features=3, n_atoms=2),
        "ewa_ll": predict.EWALL(**MAPS, learner=predict.OnlineGradient(step=0.1), random_state=0),
        "ewa_tl": predict.EWATL(**MAPS, estimator=Ridge(), random_state=0),
    }.items():
        for task in range(5):
            teach_published(model, task)
        keep(f"published_{name}", model, None)
        EXPECTED[f"published_{name}"] = {"prediction": ask_published(model).tolist()}


def keep_controller(name, learner, features):
    keep(f"control_{name}", learner, None)
    policies = [learner.policy(task) for task in learner.tasks]
    EXPECTED[f"control_{name}"] = {
        "gains": [policy.gains.tolist() for policy in policies],
        "actions": [policy.act(features).tolist() for policy in policies],
        "summary": learner.summary(),
    }
    if isinstance(learner, control.PolicyLearner):
        estimators = [learner.status(task).estimator for task in learner.tasks]
        EXPECTED[f"control_{name}"]["estimators"] = estimators
        print(name, estimators)


def controllers():
    from benchmarks.loops import draw_loops
    from headstart.control.plants.families import draw_family

    frozen = control.FrozenBasis(basis=np.eye(2), rounds=20, distance=3, gradient_bound=50)
    for name, settings in {
        "critic": {},
        "lagged": {"noise": 0},
        "scores": {"method": "scores"},
        "lqr": {"method": "lqr"},
        "published": {"method": control.Published()},
        "frozen": {"method": frozen},
        "pg_ella": {"method": "pg_ella"},
    }.items():
        kind = control.UnconstrainedLearner if name == "pg_ella" else control.PolicyLearner
        learner = kind(2, 1, feature_scale=[2, 0.5], random_state=0, **settings)
        for task, member in enumerate(draw_family("spring-mass", 4, 0)):
            told = {"constraint": member.constraint, "safe_gains": member.safe_gains}
            learner.add_task(task, **told, descriptors=member.descriptors, action_limits=(-2, 2))
            for seed in range((3 - task) * (2 if name in ("lagged", "scores") else 1)):
                episodes = member.plant.rollout(learner.ask(task), 3, horizon=40, seed=seed)
                learner.update(task, episodes)
        keep_controller(name, learner, [1, -1])
    small = {
        "constraint": member.constraint,
        "policy": learner.policy(0),
        "episode": episodes[0],
        "published": control.Published(),
        "frozen": frozen,
        "status": headstart.load(FOLDER / "control_critic.headstart").status(0),
        "certificate": headstart.load(FOLDER / "linear.headstart").certificate(),
    }
    expected = {"gains": small["policy"].gains.tolist(), "regret": small["certificate"].regret}
    keep("small_objects", small, expected, saved=False)

    learner = control.PolicyLearner(3, 1, random_state=0)
    for task, loop in enumerate(draw_loops("one lag", 2)):
        learner.add_task(task, **loop.terms() | {"noise": 0, "max_sensitivity": 2.0})
        for _ in range(4 - 2 * task):
            trial = learner.ask(task)
            learner.update(task, loop.run(trial.gains, trial.noise[0]))
    keep_controller("pid", learner, [1, -1, 0.5])


if __name__ == "__main__":
    from headstart.storage.migrations import FORMAT

    assert FORMAT == 2, "put the source of d3ce1d6 on the path"
    FOLDER.mkdir()
    with tempfile.TemporaryDirectory() as scratch:
        predictors(), from_commands(Path(scratch)), published(), adapters(), controllers()
    (FOLDER / "expected.json").write_text(json.dumps(EXPECTED, separators=(",", ":")) + "\n")

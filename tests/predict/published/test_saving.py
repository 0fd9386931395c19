import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.kernel_approximation import RBFSampler
from sklearn.linear_model import Ridge
from sklearn.preprocessing import StandardScaler

from headstart import load
from headstart.cli.inspect import inspect
from headstart.errors import InputError
from headstart.predict import (
    ELLA,
    EWALL,
    EWATL,
    DictionaryLearner,
    FiniteHypotheses,
    OnlineGradient,
)

STORED = Path(__file__).parents[2] / "stored" / "format1"
X = np.sin(np.arange(8 * 12 * 3) ** 2.0).reshape(8, 12, 3)
Y = X[:, :, 0] * np.cos(np.arange(8))[:, None]

MAPS = {"representations": {"first": lambda x: x[:, :2], "scaled": StandardScaler()}}
RANDOM = {"representations": [RBFSampler(n_components=4), np.abs]}
OWN = {
    "representations": [np.abs, np.sin],
    "learner": FiniteHypotheses([lambda z: z[:, 0], lambda z: -z[:, 0]]),
}
BATCH = MAPS | {"estimator": Ridge(), "penalty": lambda name, n_rows, failure: len(name) / n_rows}
SIZES = {"n_features": 3, "n_atoms": 2}

# Each kind of model, and what loading it asks for.
MODELS = {
    "dictionary": (lambda: DictionaryLearner(**SIZES, n_particles=16, random_state=0), {}),
    "chain": (lambda: DictionaryLearner(**SIZES, sampler="metropolis", rate="theory"), {}),
    "ella": (lambda: ELLA(**SIZES), {}),
    "ewa_ll": (lambda: EWALL(**MAPS, learner=OnlineGradient(step=0.1), rate="theory"), MAPS),
    "random features": (lambda: EWALL(**RANDOM, form="monte_carlo"), RANDOM),
    "own learner": (lambda: EWALL(**OWN, form="randomised"), OWN),
    "linear hypotheses": (
        lambda: EWALL([np.abs], learner=FiniteHypotheses(np.eye(3))),
        {"representations": [np.abs]},
    ),
    "ewa_tl": (lambda: EWATL(**BATCH, random_state=0), BATCH),
}


def learn(model, tasks):
    for t in tasks:
        model.learn_task(X[t], Y[t], **({"task": t % 5} if isinstance(model, ELLA) else {}))
    return model


def predictions(model):
    if isinstance(model, ELLA):
        return model.predict(X[7], task=1)
    return model.fit_task(X[7, :6], Y[7, :6]).predict(X[7])


@pytest.mark.parametrize("kind", MODELS)
@pytest.mark.parametrize("n_before", [0, 4])
def test_a_saved_model_resumes_exactly(kind, n_before, tmp_path):
    build, callables = MODELS[kind]
    model = learn(build(), range(n_before))
    model.save(tmp_path / "model")
    resumed = learn(load(tmp_path / "model", **callables), range(n_before, 7))
    learn(model, range(n_before, 7))

    assert_array_equal(predictions(resumed), predictions(model))
    assert json.dumps(resumed.summary()) == json.dumps(model.summary())
    assert kind == "ella" or resumed.certificate() == model.certificate()


@pytest.mark.parametrize("kind", ["dictionary", "ella", "ewa_ll", "ewa_tl"])
def test_a_file_of_format_1_opens(kind):
    model = load(STORED / f"published_{kind}.headstart", **MODELS[kind][1])
    expected = json.loads((STORED / "published.json").read_text())[kind]
    assert_allclose(predictions(model), expected, rtol=1e-7, atol=1e-12)
    assert learn(model, [7]).summary()["n_rows"] == 8 * 12


@pytest.mark.parametrize(
    ("kind", "callables", "message"),
    [
        ("ewa_ll", {}, r"load\(path, representations=...\) with \['first', 'scaled'\]"),
        ("ewa_ll", RANDOM, r"representations are \['first', 'scaled'\]"),
        ("own learner", {"representations": [np.abs, np.sin]}, r"load\(path, learner=...\)"),
        ("ewa_tl", MAPS | {"estimator": Ridge()}, "penalty=..."),
    ],
)
def test_loading_asks_for_the_users_code(kind, callables, message, tmp_path):
    learn(MODELS[kind][0](), [0]).save(tmp_path / "model")
    with pytest.raises(InputError, match=message):
        load(tmp_path / "model", **callables)


@pytest.mark.parametrize("kind", ["ewa_ll", "ewa_tl"])
def test_inspect_needs_none_of_the_users_code(kind, capsys):
    inspect(STORED / f"published_{kind}.headstart", json=True)
    summary = json.loads(capsys.readouterr().out)
    assert (summary["n_tasks"], summary["n_rows"]) == (7, 7 * 12)


def test_a_transformer_fitted_to_a_dataframe_is_asked_for_as_fitted(tmp_path):
    model = EWALL([StandardScaler()])
    model.learn_task(pd.DataFrame(X[0]), Y[0])
    model.save(tmp_path / "model")
    with pytest.raises(InputError, match="pass the fitted one"):
        load(tmp_path / "model", representations=[StandardScaler()])
    assert load(tmp_path / "model", representations=model.representations).summary()["n_rows"] == 12

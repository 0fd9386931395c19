"""The samples that commit 14fabd2 wrote, and checks that a model answers as it did there."""

import json
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

from headstart.control.plants.families import draw_family
from tests.control.helpers import train

FOLDER = Path(__file__).parents[1] / "stored" / "14fabd2"
_STORED = json.loads((FOLDER / "expected.json").read_text())
QUERY, EXPECTED = _STORED["query"], _STORED["samples"]


def check_predictor(model, expected):
    """It predicts as it did, and then learns that a new shop is unlike the rest."""
    if "probabilities" in expected:
        assert_allclose(model.predict_proba(QUERY), expected["probabilities"], atol=1e-7)
        assert model.predict(QUERY).tolist() == expected["prediction"]
    else:
        assert_allclose(model.predict(QUERY), expected["prediction"], rtol=1e-7)
    if "interval" in expected:
        assert_allclose(model.predict_interval(QUERY), expected["interval"], rtol=1e-7)
    if "certificate" in expected:
        for name in ("n_rounds", "regret", "bound", "expert_losses"):
            assert getattr(model.certificate(), name) == pytest.approx(
                expected["certificate"][name]
            )
        for name in ("n_rows", "n_tasks", "task", "columns"):
            assert model.summary()[name] == expected["summary"][name]

    n_rows, rows = model.n_rows_, QUERY | {"shop": ["new"] * len(QUERY["shop"])}
    is_classifier = "probabilities" in expected
    y = np.repeat(model.classes_[:1], 40) if is_classifier else 40 - np.array(QUERY["price"])
    for _ in range(6):  # enough rows to bring a refit
        model.partial_fit(rows, y)
    assert model.n_rows_ == n_rows + 240
    assert model.score(rows, y) > 0.9


def check_controller(learner, expected):
    """It hands out the policies that it did, exploration included, and then goes on learning."""
    assert {name: learner.summary()[name] for name in ("n_rows", "n_episodes", "method")} == {
        name: expected["summary"][name] for name in ("n_rows", "n_episodes", "method")
    }
    policies = [learner.policy(task) for task in range(4)]
    assert_allclose([policy.gains for policy in policies], expected["gains"], atol=1e-7)
    assert_allclose([policy.act([1, -1]) for policy in policies], expected["actions"], atol=1e-7)

    gains = train(learner, 3, draw_family("spring-mass", 4, 0)[3].plant, 3)
    assert np.isfinite(gains).all()
    assert not np.allclose(gains, expected["gains"][3])


def check(name, model):
    (check_controller if name.startswith("control") else check_predictor)(model, EXPECTED[name])

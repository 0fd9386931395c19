import numpy as np
import pytest
from scipy.optimize import minimize

from headstart.errors import InputError
from headstart.predict import best_dictionary
from headstart.predict.published.descent import CLASS_LOSSES, LINEAR_LOSSES
from headstart.predict.published.hindsight import best_loss
from headstart.workflows.reproduce.dictionary import Problem
from tests.reference.lifelong import LOSSES


@pytest.mark.parametrize("loss", LINEAR_LOSSES)
@pytest.mark.parametrize("limits", [{"radius": 0.3}, {"radius": 50.0}, {"ridge": 0.05}], ids=str)
def test_the_best_fixed_predictor_matches_a_general_solver(loss, limits):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(40, 2))
    y = x @ [1.0, -0.5] + rng.normal(size=40)
    y = np.sign(y) if loss in CLASS_LOSSES else y

    def objective(w):
        w = w / max(1, np.linalg.norm(w) / limits.get("radius", np.inf))
        return LOSSES[loss](x @ w, y).mean() + limits.get("ridge", 0) * w @ w

    solved = minimize(objective, [0.1, -0.1], method="Nelder-Mead", tol=1e-9).fun
    assert best_loss(x, y, loss, **limits) == pytest.approx(solved, rel=1e-3)


def test_more_features_than_rows_are_fitted_exactly():
    rng = np.random.default_rng(1)
    assert best_loss(rng.normal(size=(5, 40)), rng.normal(size=5), "squared") < 1e-20


@pytest.mark.parametrize(("loss", "radius"), [("squared", None), ("squared", 0.4), ("absolute", 2)])
def test_the_best_dictionary_is_no_worse_than_any_on_a_grid(loss, radius):
    _, x, y = Problem(6, 12, 2, 1).draw(0)
    found = best_dictionary(
        zip(x, y, strict=True), n_atoms=1, loss=loss, radius=radius, n_restarts=1
    )

    angles, reach = np.linspace(0, np.pi, 180), radius or 2
    features = x @ [np.cos(angles), np.sin(angles)]
    grid = LOSSES[loss](features[..., None] * np.linspace(-reach, reach, 401), y[..., None, None])
    assert found.loss == pytest.approx(grid.mean(axis=1).min(axis=2).sum(axis=0).min(), rel=0.01)
    predictions = np.einsum("tid,dk,tk->ti", x, found.dictionary, found.codes)
    assert found.loss == pytest.approx(LOSSES[loss](predictions, y).mean(axis=1).sum())


def test_the_best_dictionary_spans_the_true_one_in_any_units():
    truth, x, y = Problem(40, 30, 8, 2).draw(1)
    found = best_dictionary(zip(x, 1e-6 * y, strict=True), n_atoms=2).dictionary
    assert np.linalg.norm(found, axis=0) == pytest.approx(1)
    assert np.linalg.norm(truth - found @ np.linalg.pinv(found) @ truth) < 0.1


def test_no_tasks_have_no_best_dictionary():
    with pytest.raises(InputError, match="at least one task"):
        best_dictionary([], n_atoms=1)

import sys
from itertools import product

import cvxpy as cp
import numpy as np
import pytest
from numpy.testing import assert_allclose

from headstart.control import PolicyLearner, Polytope, certify_stable
from headstart.control.constraints.projection import project, repair
from headstart.control.plants.envs import Quadrotor, SpringMass
from headstart.control.plants.families import ExactCost, lqr_gains
from headstart.errors import InputError, MissingExtraError
from tests.control.helpers import spectral_radius, train


def corner_rows(limits, low, high):
    """Return the actuator limit the long way: two rows for each action and corner."""
    corners = np.array(list(product(*zip(low, high, strict=True))))
    rows = np.kron(np.eye(len(limits)), corners)
    return Polytope(np.vstack([rows, -rows]), np.tile(np.repeat(limits, len(corners)), 2))


@pytest.mark.parametrize("seed", range(5))
def test_projection_matches_a_general_solver(seed):
    rng = np.random.default_rng(seed)
    rows, ends = rng.normal(size=(9, 5)), rng.uniform(0, 1, 9)
    root, target = rng.normal(size=(8, 5)), 3 * rng.normal(size=5)
    x = cp.Variable(5)
    cp.Problem(cp.Minimize(cp.sum_squares(root @ (x - target))), [rows @ x <= ends]).solve(
        "CLARABEL"
    )

    assert_allclose(project(Polytope(rows, ends), target, root.T @ root), x.value, atol=1e-4)


@pytest.mark.parametrize("seed", range(5))
def test_actuator_limit_is_the_limit_at_every_corner(seed):
    rng = np.random.default_rng(seed)
    limits, low = rng.uniform(1, 2, 2), rng.uniform(-1, 0.5, 4)
    high = low + rng.uniform(0, 2, 4)
    box = Polytope.box(-0.6, np.full(8, 0.7))
    short, long = Polytope.actuator_limit(limits, low, high), corner_rows(limits, low, high)
    root, target = rng.normal(size=(12, 8)), 2 * rng.normal(size=8)

    assert short.margins(target).min() == pytest.approx(long.margins(target).min())
    nearest = [project(limit & box, target, root.T @ root) for limit in (short, long)]
    assert_allclose(*nearest, atol=1e-7)


def test_actuator_limit_stays_small_with_many_states():
    limit = Polytope.actuator_limit(1.0, -np.ones(50), np.ones(50), n_actions=2)
    nearest = project(limit, np.random.default_rng(0).normal(size=100), np.eye(100))

    assert len(limit.b) == 4
    assert_allclose(np.abs(nearest).reshape(2, 50).sum(axis=1), 1, atol=1e-9)


def test_projection_is_the_same_in_any_units():
    rng = np.random.default_rng(0)
    rows, root, target = rng.normal(size=(6, 4)), rng.normal(size=(6, 4)), 5 * rng.normal(size=4)
    unit, metric = np.array([1e-6, 1, 1e3, 1e7]), root.T @ root
    rescaled = Polytope(1e9 * rows / unit, np.full(6, 1e9))

    found = repair(rescaled, project(rescaled, target * unit, metric / np.outer(unit, unit)))
    assert_allclose(found / unit, project(Polytope(rows, np.ones(6)), target, metric), rtol=1e-8)


def test_repair_mends_rounding_and_nothing_more():
    box = Polytope.box([0, 1], [1, 1])

    assert_allclose(repair(box, np.array([0.5, 1 + 1e-8])), [0.5, 1], rtol=0, atol=1e-15)
    assert repair(box, np.array([0.5, 1.01])) is None
    assert repair(box, np.array([np.nan, 1])) is None


@pytest.mark.parametrize(
    ("constraint", "rows"),
    [
        (Polytope([[1, 0], [0, 1], [-1, 0]], [1, 5, -2]), {0, 2}),
        (Polytope.box([1, -1], [2, 1]), {2}),
        (
            Polytope.actuator_limit(1, [-1, -1], [1, 1]) & Polytope([[-1, 0]], [-2]),
            {2},
        ),
        (Polytope([[1, 0, 0]], [1]), set()),
        ((np.eye(2), np.ones(2)), set()),
    ],
)
def test_bad_constraints_are_refused_when_the_task_is_added(constraint, rows):
    learner = PolicyLearner(2, 1)
    with pytest.raises(InputError) as caught:
        learner.add_task("rig", constraint=constraint, safe_gains=[[0, 0]])
    assert rows <= set(caught.value.value or ()) <= rows | {0, 1}
    assert learner.tasks == ()


def test_a_zero_width_box_fixes_one_gain_and_learns_the_other():
    plant, learner = SpringMass(), PolicyLearner(2, 1, feature_scale=[3, 0.7], random_state=0)
    learner.add_task(0, constraint=Polytope.box([-1, -np.inf], [-1, 0]), safe_gains=[-1, 0])
    gains = train(learner, 0, plant, 12)

    best = min(ExactCost(plant).cost(np.array([[-1, k]])) for k in np.linspace(-3, 0, 61))
    assert abs(gains[0, 0] + 1) <= 1e-9
    assert ExactCost(plant).cost(gains) < 1.02 * best


def test_certified_gains_stabilise_every_plant_in_the_hull():
    corners = product([1 / 1.5, 1.5], [2 / 1.5, 3])
    models = np.array(
        [np.hstack(SpringMass(mass=m, stiffness=k).linear_model()) for m, k in corners]
    )
    polytope, centre = certify_stable(
        [(model[:, :2], model[:, 2:]) for model in models], state_costs=[1, 0.1], action_costs=0.1
    )
    rng = np.random.default_rng(0)

    assert polytope.contains(centre)
    assert not polytope.contains([[0, 1]])
    for _ in range(100):
        edge = project(polytope, 100 * rng.normal(size=2), np.eye(2))
        plant = np.tensordot(rng.dirichlet(np.full(4, 0.1)), models, 1)
        assert spectral_radius(plant[:, :2] + plant[:, 2:] * edge) < 1


def test_a_narrow_certificate_leaves_room_for_the_optimum_at_18_gains():
    plants = [Quadrotor(arm=arm, yaw_inertia=z) for arm, z in product([0.17, 0.24], [0.017, 0.024])]
    polytope, _ = certify_stable(
        [plant.linear_model() for plant in plants],
        state_costs=Quadrotor.state_costs,
        action_costs=0.1,
    )
    for plant in plants:
        nearest = project(polytope, lqr_gains(plant).ravel(), np.eye(18))
        assert ExactCost(plant).gap(nearest.reshape(3, 6)) < 0.05


def test_no_certificate_when_the_sign_of_the_input_is_unknown():
    with pytest.raises(InputError):
        certify_stable([([[1.2]], [[1.0]]), ([[1.2]], [[-0.5]])])


def test_certificates_name_their_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "cvxpy", None)
    with pytest.raises(MissingExtraError, match="cvxpy"):
        certify_stable([([[1.2]], [[1.0]])])

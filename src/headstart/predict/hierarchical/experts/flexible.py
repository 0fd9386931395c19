"""The experts that also see boosted trees, and a curve for each task."""

from dataclasses import replace

import numpy as np

from headstart._utils.arrays import Bools, Floats, Ints
from headstart.basis.prior import Prior
from headstart.predict.hierarchical.experts.fitting import (
    FIXED_AT_ZERO,
    WEAK_PENALTY,
    Expert,
    Fitter,
)
from headstart.predict.hierarchical.experts.linear import DIAGONAL, INTERCEPT
from headstart.predict.hierarchical.features import FlexibleColumns

TREES_CORRECT = INTERCEPT.name  # the linear expert whose errors the trees are grown on
STARTS_FROM = DIAGONAL.name

_STEEPNESS_VARIANCE = 0.01  # a task follows the shared fit within about 10%, until shown otherwise
_RAMP_VARIANCE = 0.1  # of the noise: a curve starts nearly flat
_STRENGTH = 0.5  # imaginary tasks at the starting variances


def flexible_start(
    linear: Prior, penalty: Floats, blocks: Ints, columns: FlexibleColumns
) -> tuple[Prior, Floats, Ints]:
    """Return the prior, the ridge and the blocks to start from, given the linear features'.

    The shared fit has no mean of its own, which would undo the ridge. It is there so that a
    task can follow it more or less steeply.
    """
    ramps = _RAMP_VARIANCE * linear.noise
    variances = columns.joined(
        np.diag(linear.residual), _STEEPNESS_VARIANCE, _STEEPNESS_VARIANCE, ramps
    )
    centre = columns.joined(linear.centre[:, 0], trees=1.0, fit=0.0, ramps=0.0)
    return (
        replace(Prior.around_zero(variances, noise=linear.noise), centre=centre[:, None]),
        columns.joined(penalty, WEAK_PENALTY, FIXED_AT_ZERO, 1 / linear.noise),
        columns.joined(blocks, *(blocks.max() + 1 + np.arange(3))),
    )


def _fit_slopes(fitter: Fitter) -> Prior:
    assert fitter.columns and fitter.start and fitter.anchor  # noqa: PT018
    groups = np.where(fitter.free, np.arange(len(fitter.free)), -1)
    groups[fitter.columns.ramps] = fitter.columns.ramps.start
    anchor = fitter.anchor.residual
    prior = fitter.fit(
        "trees_slopes", fitter.start, groups=groups, anchor=anchor, strength=_STRENGTH
    )
    fitter.tune_penalty(prior)
    return prior


def _level_and_steepness(fitter: Fitter) -> Bools:
    assert fitter.columns
    chosen = np.zeros(len(fitter.free), bool)
    chosen[[0, fitter.columns.trees, fitter.columns.fit]] = True
    return chosen


def _fit_trees(fitter: Fitter, slopes: Prior) -> Prior:
    return fitter.fit_correlated("trees", slopes, fitter.free & _level_and_steepness(fitter))


def _fit_curve(fitter: Fitter, slopes: Prior) -> Prior:
    assert fitter.columns
    chosen = _level_and_steepness(fitter)
    chosen[fitter.columns.ramps] = chosen[fitter.columns.curve_feature] = True
    return fitter.fit_correlated("curve", slopes, fitter.free & chosen)


def _fit_full(fitter: Fitter, slopes: Prior) -> Prior:
    return fitter.fit_correlated("trees_full", slopes, fitter.free)


SLOPES = Expert(
    name="trees_slopes",
    description="trees, with a level, slopes and a smooth curve for each task, independently",
    fit=_fit_slopes,
    is_flexible=True,
)
FLEXIBLE = (
    SLOPES,
    *(
        Expert(name=name, description=text, fit=fit, builds_on=(SLOPES.name,), is_flexible=True)
        for name, fit, text in [
            ("trees", _fit_trees, "trees, with each task's level and how steeply it follows them"),
            ("curve", _fit_curve, "trees, with a level and a curve whose covariance is learned"),
            ("trees_full", _fit_full, "trees, with a level, slopes and a curve, all correlated"),
        ]
    ),
)

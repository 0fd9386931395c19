"""What the directions are fitted to: each family's target, on a scale where effects add."""

from typing import NamedTuple

import numpy as np

from headstart._utils.arrays import Floats
from headstart.predict.families.base import Family
from headstart.predict.families.classes import Classes
from headstart.predict.families.count import Count
from headstart.predict.families.gaussian import Robust
from headstart.predict.families.links import LogLink
from headstart.predict.preprocessing.rows import Rows

_TAIL = 0.005  # past these quantiles, a target may be a typo
_SMALL = 0.1  # the quantile of the amounts above 0, half of which stands in for a 0


class WorkingTargets(NamedTuple):
    """(n_rows, n_targets) targets for least squares, and weights whose mean is 1."""

    targets: Floats
    weight: Floats
    has_wild_errors: bool = False


def working_targets(family: Family, rows: Rows) -> WorkingTargets:
    """Return the targets that a ridge can be fitted to.

    Only a fit's direction matters, since the experts fit its length under the true likelihood.
    """
    if isinstance(family, Classes):
        each = [family.observe(rows, k).target for k in range(family.n_outputs)]
        return WorkingTargets(np.column_stack(each), rows.weight / rows.weight.mean())
    target, weight, _ = family.observe(rows, 0)
    if isinstance(family, LogLink) and target.any():
        rate = target / rows.exposure
        small = np.quantile(rate[rate > 0], _SMALL) / 2 if not target.all() else 0.0
        if isinstance(family, Count):  # a count that is expected to be small says little
            expected = rows.exposure * target.sum() / rows.exposure.sum()
            weight = weight * expected / (1 + expected)
        target = np.log(rate + small)
    low, high = np.quantile(target, [_TAIL, 1 - _TAIL], method="nearest")
    if low < high:
        target = np.clip(target, low - (high - low) / 2, high + (high - low) / 2)
    target = target - np.median(target)
    targets = target[:, None] / (np.abs(target).max() or 1.0)
    return WorkingTargets(targets, weight / weight.mean(), isinstance(family, Robust))

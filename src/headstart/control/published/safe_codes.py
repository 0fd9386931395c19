"""The safe code nearest to a wanted policy, for one task under one basis."""

import numpy as np

from headstart._utils.arrays import Floats
from headstart.control.constraints.polytope import Polytope, pull_back
from headstart.control.constraints.projection import project
from headstart.control.task import Task


def safe_code(
    task: Task, basis: Floats, wanted: Floats, c_max: float | None = None
) -> Floats | None:
    """Minimise |L s - wanted| over the s that the task allows; None if there is none."""
    limits, metric, linear = pull_back(task.limits, basis), basis.T @ basis, basis.T @ wanted
    code = project(limits, np.asarray(np.linalg.solve(metric, linear)), metric)
    if code is not None and c_max is not None and _slack(limits, code) > c_max:
        code = _with_less_slack(limits, metric, linear, c_max)
    return None if code is None or task.checked(basis @ code) is None else code


def _slack(limits: Polytope, code: Floats) -> float:
    return float(np.linalg.norm(limits.margins(code)[np.isfinite(limits.b)]))


def _with_less_slack(
    limits: Polytope, metric: Floats, linear: Floats, c_max: float
) -> Floats | None:
    """Solve the cone program as quadratic ones, bisecting on the price of |b - A L s|^2."""
    rows, ends = limits.A[np.isfinite(limits.b)], limits.b[np.isfinite(limits.b)]
    if not rows.any():
        return None
    parity = metric.trace() / np.sum(rows**2)
    low, high, best = -10.0, 10.0, None
    for _ in range(40):
        middle = (low + high) / 2
        price = parity * 10**middle
        priced = metric + price * rows.T @ rows
        code = project(limits, np.linalg.solve(priced, linear + price * ends @ rows), priced)
        if code is not None and _slack(limits, code) <= c_max:
            high, best = middle, code
        else:
            low = middle
    return best

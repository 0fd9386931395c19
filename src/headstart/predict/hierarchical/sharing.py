"""What many classes share, so that each does not pay for a whole model's refits."""

import math

import numpy as np

from headstart.predict.families.base import Family
from headstart.predict.families.classes import Classes
from headstart.predict.hierarchical.output import Response
from headstart.predict.hierarchical.refit import Refit, Refitted
from headstart.predict.hierarchical.schedule import GROWTH
from headstart.predict.hierarchical.state import PoolState

_FEW_OUTPUTS = 3  # refits for up to this many are quick enough at the usual pace
_GROWTH_A_CLASS = 2


def shared_growth(state: PoolState, n_rows: int) -> int:
    """Return the growth between refits within a call of `n_rows` whose forecasts nobody reads.

    A refit costs as much for each class, however few rows it has. So the more classes there are,
    the fewer refits they share. That costs no accuracy while the sample keeps every row, because
    the call's last refit then makes every site again.
    """
    n_classes, total = len(state.outputs), state.n_rows + n_rows
    if n_classes <= _FEW_OUTPUTS or n_rows <= state.n_rows or not _keeps_all(state, total):
        return GROWTH
    span = total / max(state.schedule.fitted_rows, 1)
    n_steps = max(math.ceil(math.log(span, _GROWTH_A_CLASS * n_classes)), 1)
    return max(math.ceil(span ** (1 / n_steps)), GROWTH)


def refit_outputs(refit: Refit, state: PoolState, family: Family) -> list[Refitted]:
    """Refit each output. Classes that have had no row yet are alike, and share one refit."""
    is_unseen = family.counts == 0 if isinstance(family, Classes) else np.zeros(family.n_outputs)
    refitted, unseen = list[Refitted](), None
    for index, output in enumerate(state.outputs):
        if unseen is None or not is_unseen[index]:
            own = refit.apply(output, Response(family, index, state.weight_unit, output.effects))
            family, unseen = own.response.family, own if is_unseen[index] else unseen
        refitted.append(unseen if unseen and is_unseen[index] else own)
    return refitted


def _keeps_all(state: PoolState, n_rows: int) -> bool:
    sample = state.sample
    return sample is not None and sample.size == state.n_rows and n_rows <= sample.thin_at

"""Ask a pool's experts about rows, and turn what they say into predictions."""

from typing import NamedTuple

import numpy as np

from headstart._utils.arrays import Floats, Ints
from headstart._utils.buffers import TaskRuns, group_rows
from headstart.predict.families.base import Forecast
from headstart.predict.families.likelihood import Observed
from headstart.predict.hierarchical.contexts import choose_accounts
from headstart.predict.hierarchical.output import Output
from headstart.predict.hierarchical.state import PoolState
from headstart.predict.preprocessing.rows import Rows

_VALUES_AT_A_TIME = 2**19  # 4 MB of design rows stay in the cache
_WIDEST_BLOCK = 128  # past this, a shorter stretch would cost more in overhead than it saves


class Consulted(NamedTuple):
    """The experts' opinions of rows in their given order, and each row's account.

    `outputs` have learned the rows, if asked to. `design` and `rows` are grouped by `runs`.
    """

    opinions: Forecast
    accounts: Ints
    outputs: list[Output]
    runs: TaskRuns
    design: Floats
    rows: Rows


def rows_at_a_time(state: PoolState) -> int:
    return _VALUES_AT_A_TIME // min(
        state.encoder.n_features + 8 * len(state.outputs), _WIDEST_BLOCK
    )


def consult(state: PoolState, rows: Rows, n_threads: int, n_known: int | None = None) -> Consulted:
    """Forecast rows or, given `n_known`, also learn each one straight after its forecast.

    Features from `n_known` on are new with these rows. The row that brings one is forecast
    without it, as `predict` would have done.
    """
    runs, learn = group_rows(rows.task), n_known is not None
    order, inverse = runs.permutations()
    design, seen = state.encoder.design(rows.values), state.rows_seen(rows.task)
    debuts = design[:, n_known:-1].argmax(axis=0) if learn else ()
    design, grouped = (
        (design, rows) if isinstance(order, slice) else (design[order], rows.take(order))
    )
    outputs, forecasts = [], []
    for index, output in enumerate(state.outputs):
        response = state.responses[index]
        observed = response.observe(grouped)
        if not learn:
            observed = Observed(observed.target, np.zeros(len(seen)), observed.offset)
        placed = output.effects.place(grouped, runs, learn) if output.effects else None
        output, forecast = output.run(
            design, runs, observed, response.likelihood, n_threads, remember=learn, placed=placed
        )
        forecast = forecast if isinstance(inverse, slice) else forecast.take(inverse)
        for row in debuts:
            forecast.variance[:, row] = np.maximum(
                forecast.variance[:, row] - output.newcomer_variances, 0
            )
        outputs.append(output)
        forecasts.append(forecast)
    opinions = state.family.opinions(forecasts)
    accounts = choose_accounts(seen + runs.ranks[inverse] if learn else seen, opinions)
    return Consulted(opinions, accounts, outputs, runs, design, grouped)

"""Take tasks out of a pool, with the labels that only they used."""

from dataclasses import replace

import numpy as np

from headstart._utils.arrays import Ints
from headstart.aggregation.calibration import Calibration
from headstart.aggregation.hedge import Hedge
from headstart.predict.families.classes import Classes
from headstart.predict.hierarchical.contexts import N_ACCOUNTS, starting_weights
from headstart.predict.hierarchical.experts import STARTS_FROM, linear_experts
from headstart.predict.hierarchical.output import Output
from headstart.predict.hierarchical.reindex import relaid
from headstart.predict.hierarchical.state import PoolState

_LARGE_SHARE = 0.05  # of the rows: with more gone, the priors and the intervals start again


def without(state: PoolState, tasks: Ints) -> PoolState:
    """Return the state with nothing of these tasks but their part in sums. A refit must follow."""
    n_rows, choice = int(state.rows_seen(tasks).sum()), state.choice
    if choice and choice.gaussian:
        choice = replace(choice, gaussian=choice.gaussian.without(tasks))
    state = replace(
        state,
        outputs=[_output_without(output, tasks) for output in state.outputs],
        counts=state.counts.cleared(tasks),
        sample=state.sample and state.sample.without(tasks),
        choice=choice,
        schedule=replace(state.schedule, n_rows=state.n_rows - n_rows),
        forgotten_rows=state.forgotten_rows + n_rows,
    )
    if n_rows > _LARGE_SHARE * state.n_rows:
        schedule = replace(state.schedule, fitted_tasks=0)
        state = replace(state, schedule=schedule, calibration=Calibration.start(N_ACCOUNTS))
    if isinstance(state.family, Classes) and state.sample and state.sample.size == state.n_rows:
        family = Classes.start(len(state.family.counts)).counted(state.sample.rows)
        state = replace(state, family=replace(family, fitted=state.family.fitted))
    if state.sample and not state.sample.size:
        state = _without_sample(state)
    return _without_levels(state, _unused_levels(state))


def _output_without(output: Output, tasks: Ints) -> Output:
    flexible, effects = output.flexible, output.effects and output.effects.without(tasks, {})
    flexible = flexible and replace(flexible, statistics=flexible.statistics.without(tasks))
    statistics = output.statistics.without(tasks)
    return replace(output, statistics=statistics, flexible=flexible, effects=effects)


def _without_sample(state: PoolState) -> PoolState:
    """Go on with the linear experts, since no row is left to grow trees from."""
    experts, family = linear_experts(state.experts) or [STARTS_FROM], state.family
    return replace(
        state,
        experts=experts,
        outputs=[replace(x, n_experts=len(experts), flexible=None) for x in state.outputs],
        sample=None,
        weights=Hedge.start(family.expert_names(experts), starting_weights(experts, family)),
    )


def _unused_levels(state: PoolState) -> dict[int, Ints]:
    """Return, for each category, the codes that nothing shows a remaining task to have used."""
    encoder, unused = state.encoder, {}
    values = state.sample.rows.values if state.sample else np.zeros((0, len(encoder.sources)))
    is_used = np.asarray(state.outputs[0].statistics.store.rows.any(axis=0))
    for j, features in encoder.level_features.items():
        codes = np.arange(encoder.sources[j].levels.size)
        used = np.isin(codes, values[:, j])
        marked = np.flatnonzero(features)
        used[marked] |= is_used[features[marked]]
        for users in state.users.of(j, codes):
            used |= state.rows_seen(users) > 0
        unused[j] = codes[~used]
    return unused


def _without_levels(state: PoolState, unused: dict[int, Ints]) -> PoolState:
    nobody = np.zeros(0, np.int64)
    outputs = [
        replace(output, effects=output.effects and output.effects.without(nobody, unused))
        for output in state.outputs
    ]
    return relaid(replace(state, outputs=outputs), state.encoder.without_levels(unused))

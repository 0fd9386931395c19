"""Start the weights again from replayed rows, and let real ones calibrate the predictions."""

from dataclasses import replace

import numpy as np

from headstart._utils.arrays import Floats
from headstart.aggregation.hedge import Scorer
from headstart.aggregation.stacking import stack
from headstart.predict.families.base import Forecast
from headstart.predict.hierarchical import resting
from headstart.predict.hierarchical.contexts import N_ACCOUNTS, UNLIKE, starting_weights
from headstart.predict.hierarchical.mixing import mixture
from headstart.predict.hierarchical.state import PoolState
from headstart.predict.hierarchical.validation import Replayed

_LEAST_ROWS_AN_ACCOUNT = 32  # with fewer, an account takes its neighbour's weights
_CALIBRATION_ROWS = 1000  # what replayed rows count for at most, beside rows really served


def reweighed(state: PoolState, replayed: Replayed, rng: np.random.Generator) -> PoolState:
    """Return the state after every expert's trial. Those that add nothing may now be resting."""
    awake, trial = state.experts, _Trial(state, replayed, state.experts)
    if not trial.found:
        return state
    if resting.may_rest(state, state.n_rows):
        awake = resting.needed(state, list(trial.found.values()))
    if awake != state.experts:
        own = np.flatnonzero(np.isin(state.experts, awake))
        forecasts = [Forecast(*(part[own] for part in f[:4])) for f in replayed.forecasts]
        fewer = _Trial(state, replayed._replace(forecasts=forecasts), awake)
        awake, trial = (awake, fewer) if fewer.found else (state.experts, trial)

    found, accounts, family = trial.found, trial.accounts, trial.family
    nearest = {a: min(found, key=lambda b: (abs(b - a), -b)) for a in range(1, N_ACCOUNTS)}
    state = resting.restarted(state, awake, {a: found[b][1] for a, b in nearest.items()})
    if not replayed.is_real or not family.has_intervals:
        return state
    belief = mixture(state.weights.weights_for(accounts), trial.opinions)
    scores = family.normal_scores(belief, replayed.rows, rng.random(replayed.rows.size))
    each = np.minimum(_CALIBRATION_ROWS / np.maximum(np.bincount(accounts), 1), 1.0)[accounts]
    calibration = state.calibration.counted(scores, accounts, each)
    return replace(state, family=family, calibration=calibration)


class _Trial:
    """Some experts' opinions of replayed rows, once the family has been calibrated on those.

    `found` has the scorer and the best weights of each account with enough rows.
    """

    def __init__(self, state: PoolState, replayed: Replayed, experts: list[str]) -> None:
        rows, family = replayed.rows, state.family if replayed.is_real else replayed.family
        self.family, self.opinions = family, family.opinions(replayed.forecasts)
        self.accounts = replayed.accounts(self.opinions)
        informed = (self.accounts != UNLIKE) & (replayed.rows_seen > 0)
        if informed.any():
            self.family = family.calibrated(self.opinions.mean[:, informed], rows.take(informed))
        if self.family is not family:
            self.opinions = self.family.opinions(replayed.forecasts)

        priors = starting_weights(experts, state.family)
        self.found: dict[int, tuple[Scorer, Floats]] = {}
        for account, size in enumerate(np.bincount(self.accounts).tolist()):
            if account != UNLIKE and size >= _LEAST_ROWS_AN_ACCOUNT:
                own = rows.take(self.accounts == account)
                scorer = self.family.scorer(self.opinions.mean[:, self.accounts == account], own)
                scorer = scorer.weighted(own.weight / own.weight.mean())
                self.found[account] = scorer, stack(scorer, priors[account], own.task)

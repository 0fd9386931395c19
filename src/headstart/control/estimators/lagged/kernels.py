"""The lagged model's recursion, forwards and backwards.

With v the action commanded, u the action applied and s = [x, u], a step is

    x[t + 1] = weights @ s[t - span + 1 : t + 1].ravel() + windup @ w[t] + drive[t + 1].

w holds [x, v - u] for each action that is at a limit, and zeros for the others. Episodes lie end
to end, each with one more row than it has steps. Before an episode, s is zero.
"""

import numpy as np

from headstart._utils.arrays import Floats, Ints
from headstart._utils.compiled import compiled

_OVERFLOW = 1e60  # an unstable replay stops growing here, so that its squares stay finite


@compiled
def run(
    weights: Floats,
    windup: Floats,
    limits: Floats,
    lengths: Ints,
    given: Floats,
    gains: Floats,
    commands: Floats,
    inverting: bool,
) -> tuple[Floats, Floats]:
    """Replay the drive `given` under `gains`, and return the features and the applied actions.

    The gains' actions are added to `commands`. When `inverting`, `given` holds logged features
    and the first result is the drive that reproduces them. `limits` is (4, n_actions): the lowest
    and highest action, then the lowest and highest running sum of actions.
    """
    (m, n), width = gains.shape, weights.shape[1]
    stride = m + n
    found, applied = given.copy(), np.zeros((len(given), m))
    row = 0
    for length in lengths:
        past, sums, excess = np.zeros(width + length * stride), np.zeros(m), np.zeros(m)
        for t in range(length):
            now = width + t * stride
            for j in range(n):
                past[now + j] = given[row, j] if inverting else found[row, j]
            for a in range(m):
                command = commands[row, a]
                if not inverting:
                    for j in range(n):
                        command += gains[a, j] * past[now + j]
                low = max(limits[0, a], limits[2, a] - sums[a])
                high = min(limits[1, a], limits[3, a] - sums[a])
                action = min(max(command, low), high)
                past[now + n + a] = applied[row, a] = action
                sums[a] += action
                excess[a] = command - action
            window = past[now + stride - width : now + stride]
            row += 1
            for i in range(n):
                total, line = 0.0, weights[i]
                for k in range(width):
                    total += line[k] * window[k]
                for a in range(m):
                    if excess[a] != 0:
                        total += windup[i, a * (n + 1) + n] * excess[a]
                        for j in range(n):
                            total += windup[i, a * (n + 1) + j] * past[now + j]
                value = given[row, i] + (-total if inverting else total)
                found[row, i] = min(max(value, -_OVERFLOW), _OVERFLOW)
        row += 1
    return found, applied

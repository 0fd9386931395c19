"""Time calls against each other on a machine whose speed drifts."""

import time

import numpy as np


def in_turns(*works, n_turns=5):
    """Return each work's median CPU time, and the result of a first call that compiles it."""
    results, times = [work() for work in works], np.empty((n_turns, len(works)))
    for turn, k in np.ndindex(times.shape):
        start = time.process_time()
        works[k]()
        times[turn, k] = time.process_time() - start
    return np.median(times, axis=0), results

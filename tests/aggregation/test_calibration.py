"""The histogram of scores, and the correction of totals."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from headstart.aggregation.calibration import _EDGES, Calibration, total_factor

MEANS, CLUSTERS = np.ones(100), np.arange(100) // 5


def test_a_gap_that_every_cluster_shows_is_closed():
    assert total_factor(MEANS, 1.5 * MEANS, CLUSTERS) == pytest.approx(1.5)


def test_the_same_gap_from_one_cluster_is_mostly_chance():
    assert 1 <= total_factor(MEANS, MEANS + 10 * (CLUSTERS == 0), CLUSTERS) < 1.2


def test_a_score_is_counted_between_its_edges():
    rng = np.random.default_rng(0)
    scores = np.append(rng.normal(size=5000) * 10 ** rng.uniform(-5, 5, 5000), [0, np.inf, -np.inf])
    counts = Calibration.start(2).counted(scores, np.ones(len(scores), int)).counts
    assert_array_equal(counts[1], np.bincount(_EDGES[1:-1].searchsorted(scores)))
    assert not counts[0].any()

import numpy as np
import pytest
from numpy.testing import assert_allclose

from headstart._utils.buffers import group_rows
from headstart.predict.hierarchical import reservoir as sample
from headstart.predict.hierarchical.statistics import Past, TaskStatistics
from headstart.predict.hierarchical.validation import _rows_like
from headstart.predict.preprocessing.rows import Rows
from headstart.predict.preprocessing.scaler import Scaling


def test_summaries_keep_the_cross_products_of_standardised_rows():
    rng = np.random.default_rng(0)
    tasks = rng.choice(4, size=3000, p=[0.9, 0.09, 0.009, 0.001])
    missing = rng.uniform(size=3000) < 0.3
    x = np.where(missing, np.nan, 1e9 + rng.normal(size=3000))
    design = np.column_stack([np.ones(3000), x, missing, rng.normal(size=3000)])
    roots, gaps = rng.uniform(0.5, 2, size=3000), np.array([-1, 2, -1, 0])
    summaries = TaskStatistics.empty(4)
    for rows in np.split(np.arange(3000), [*range(1, 400), 2000]):
        groups = group_rows(tasks[rows])
        order = rows[groups.order]
        weights = roots[order] ** 2
        summaries = summaries.added(groups.tasks, design[order], groups.starts, weights, gaps)
    scaling = Scaling(np.array([0, 1e9 + 0.5, 0, 2]), np.array([1, 3, 1, 0.1]), gaps, np.ones(4))

    held, starts, _ = summaries.read(np.arange(4), scaling)

    expected = np.nan_to_num((design - scaling.centre) / scaling.scale) * roots[:, None]
    for task, rows in enumerate(np.split(held, starts[1:-1])):
        assert len(rows) == min(4, np.sum(tasks == task))
        own = expected[tasks == task]
        assert_allclose(rows.T @ rows, own.T @ own, rtol=1e-9, atol=1e-9)


def test_the_sample_is_bounded_and_keeps_small_tasks_whole(monkeypatch):
    monkeypatch.setattr(sample, "MOST_ROWS", 500)
    kept = sample.RowSample.empty(1).extended(Rows.of(np.zeros((7, 1)), np.ones(7, int)), 0)
    for first in range(7, 20_007, 100):
        numbers = np.arange(first, first + 100.0)
        kept = kept.extended(Rows.of(numbers[:, None], np.zeros(100, int), numbers), first)
        assert kept.size <= 750
    _, tasks, targets, *_ = kept.shuffled()
    assert np.sum(tasks == 1) == 7
    assert 0.3 < np.mean(targets[tasks == 0] < 10_000) < 0.6


@pytest.mark.parametrize(("count", "n_held"), [(8, 6), (12, 6), (12, 10)])
def test_rows_made_from_a_summary_have_its_cross_products_even_if_it_was_widened(count, n_held):
    rng = np.random.default_rng(0)
    rows = np.column_stack([np.ones(count), rng.normal(size=(count, n_held - 1))])
    summary = np.insert(np.linalg.qr(rows)[1], [-1] * (10 - n_held), 0.0, axis=1)

    made, _ = _rows_like(Past(summary, np.array([0, n_held]), np.array([count])), rng)

    assert_allclose(made.T @ made, summary.T @ summary, atol=1e-9)

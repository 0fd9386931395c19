"""A historian's log is typed as any table is, but keeps its failed readings as unread."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from headstart.errors import AmbiguousDatesError
from headstart.tables.logs import read_log
from headstart.tables.options import FileOptions
from tests.tables.helpers import save


def log_of(folder, *lines):
    path = save(folder, "\n".join(["tag;time;PV", *lines]))
    return read_log(path, FileOptions(), "time", ["PV"], ["tag"])


def test_readings_are_as_written_and_failures_are_marked(tmp_path):
    log = log_of(tmp_path, ";s;%", "FIC 1;0;1,5%", "FIC\u00a01;1;Bad", "FIC 1;2;", "FIC 1;3;2,5%")
    assert_array_equal(log.signals["PV"].values, [1.5, np.nan, np.nan, 2.5])
    assert log.rows[log.signals["PV"].unread].tolist() == [4]
    assert list(log.rows_by_id("tag")) == ["FIC 1"]


def test_the_order_of_day_and_month_matters_only_if_it_changes_the_gaps(tmp_path):
    first = "a;01/02/2024 23:59:50;1"
    assert np.diff(log_of(tmp_path, first, "a;01/02/2024 23:59:55;2").time.values).tolist() == [5]
    with pytest.raises(AmbiguousDatesError) as caught:
        log_of(tmp_path, first, "a;01/03/2024 00:00:00;2")
    assert caught.value.settings == {"dates": "day-first"}

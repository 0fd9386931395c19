import os
import time

import pytest

from headstart._utils.replacing import replacing


@pytest.mark.parametrize(("n_refusals", "expected"), [(3, b"new"), (99, b"old")])
def test_a_rename_that_a_reader_blocks_is_tried_again(tmp_path, monkeypatch, n_refusals, expected):
    path, refusals, replace = tmp_path / "model", iter(range(n_refusals)), os.replace
    path.write_bytes(b"old")

    def as_on_windows(source, target):
        if next(refusals, None) is not None:
            raise PermissionError(13, "Access is denied")
        replace(source, target)

    monkeypatch.setattr(os, "replace", as_on_windows)
    monkeypatch.setattr(time, "sleep", lambda seconds: None)
    refused = False
    try:
        with replacing(path) as file:
            file.write(b"new")
    except PermissionError:
        refused = True
    assert (path.read_bytes(), refused) == (expected, expected == b"old")
    assert list(tmp_path.iterdir()) == [path]

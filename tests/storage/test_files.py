"""A model file gives back exactly what was saved, or is refused."""

import io
import json
import pickle
import stat
import tracemalloc
import zipfile

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from numpy.lib import format as npy

from headstart import load
from headstart.errors import LimitError, ModelFileError
from headstart.storage import files
from headstart.storage.files import read_model, write_model
from headstart.storage.migrations import FORMAT

keys = st.sampled_from(["$array", "$float", "$$array", "$", ""]) | st.text(max_size=4)
dtypes = st.sampled_from(["f8", "f4", "i8", "u1", "?"])
leaves = st.one_of(
    st.none(),
    st.booleans(),
    st.integers(-(2**130), 2**130),
    st.floats(),
    st.text(st.characters(), max_size=4),
    arrays.arrays(dtypes, arrays.array_shapes(min_dims=0, min_side=0, max_side=3)).map(
        np.transpose
    ),
)
states = st.dictionaries(
    keys,
    st.recursive(
        leaves, lambda inner: st.lists(inner) | st.dictionaries(keys, inner), max_leaves=6
    ),
    max_size=4,
)


def exactly(value):
    if isinstance(value, np.ndarray):
        return value.dtype, value.shape, value.tobytes()
    if isinstance(value, dict):
        return [(key, exactly(item)) for key, item in value.items()]
    return tuple(map(exactly, value)) if isinstance(value, list) else repr(value)


def npy_bytes(array):
    buffer = io.BytesIO()
    np.save(buffer, array)
    return buffer.getvalue()


def forge(path, state, version=FORMAT, kind="LifelongRegressor", compression=0, **members):
    manifest = json.dumps({"format": version, "kind": kind, "state": state}).encode()
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("manifest.npy", npy_bytes(np.frombuffer(manifest, np.uint8)))
        for name, content in members.items():
            archive.writestr(f"{name}.npy", content, compression)
    return path


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.headstart"


@settings(max_examples=60, deadline=None, derandomize=True)
@given(state=states)
def test_any_state_survives_the_round_trip(tmp_path_factory, state):
    path = tmp_path_factory.getbasetemp() / "state.headstart"
    write_model(path, "Kind", state)
    kind, loaded = read_model(path)
    assert (kind, exactly(loaded)) == ("Kind", exactly(state))


def test_the_file_is_an_npz_whose_manifest_is_strict_json(path):
    write_model(path, "Kind", {"rate": float("inf"), "weights": np.arange(3.0)})
    with np.load(path, allow_pickle=False) as archive:
        manifest = json.loads(archive["manifest"].tobytes(), parse_constant=pytest.fail)
        assert archive[manifest["state"]["weights"]["$array"]].tolist() == [0, 1, 2]
    assert manifest["state"]["rate"] == {"$float": "inf"}


@pytest.mark.parametrize("value", [{1: 2}, np.array([None]), np.array(["a"]), print])
def test_what_would_not_come_back_is_not_saved(path, value):
    with pytest.raises(TypeError):
        write_model(path, "Kind", {"value": value})
    assert not list(path.parent.iterdir())


def test_no_flipped_byte_or_cut_changes_a_model_silently(path):
    state = {"tasks": ["a", "b"], "sums": np.arange(6.0).reshape(2, 3), "counts": np.arange(2)}
    write_model(path, "Kind", state)
    whole = path.read_bytes()
    flipped = [
        whole[:at] + bytes([whole[at] ^ mask]) + whole[at + 1 :]
        for at in range(len(whole))
        for mask in (0x01, 0x08, 0xFF)
    ]
    n_refused = 0
    for content in [*flipped, *(whole[:at] for at in range(len(whole)))]:
        path.write_bytes(content)
        try:
            kind, loaded = read_model(path)
        except ModelFileError:
            n_refused += 1
        else:  # The byte was one that the archive does not use, such as a date.
            assert len(content) == len(whole)
            assert (kind, exactly(loaded)) == ("Kind", exactly(state))
    assert n_refused > 3 * len(whole)


def test_foreign_files_are_refused(path):
    for content in (b"", b"shop,sales\n", pickle.dumps({}), npy_bytes(np.zeros(3))):
        path.write_bytes(content)
        with pytest.raises(ModelFileError, match="not a headstart model"):
            load(path)
    with path.open("wb") as file:
        np.savez(file, weights=np.zeros(3))
    with pytest.raises(ModelFileError, match="not a headstart model"):
        load(path)


@pytest.mark.parametrize("change", [{"version": FORMAT + 1}, {"kind": "os.system"}])
def test_a_newer_format_or_kind_asks_for_an_upgrade(path, change):
    with pytest.raises(ModelFileError, match="upgrade headstart"):
        load(forge(path, {}, **change))


def test_a_pickle_inside_is_never_run(path):
    class Trap:
        def __reduce__(self):
            return open, (str(path.with_name("ran")), "w")

    forge(path, {"a": {"$array": "a"}}, a=npy_bytes(np.array([Trap()])))
    with pytest.raises(ModelFileError, match="does not hold numbers"):
        load(path)
    assert not path.with_name("ran").exists()


def test_declared_sizes_are_checked_before_anything_is_allocated(path):
    header = io.BytesIO()
    npy.write_array_header_1_0(header, {"descr": "<f8", "fortran_order": False, "shape": (10**9,)})
    one = {"$array": "a"}
    forgeries = [
        {"state": {"a": one}, "a": header.getvalue()},
        {"state": {"a": one}, "a": npy_bytes(np.zeros(10**6)), "compression": zipfile.ZIP_DEFLATED},
        {"state": {"a": [one] * 1000}, "a": npy_bytes(np.zeros(1000))},
    ]
    for forgery in forgeries:
        forge(path, **forgery)
        tracemalloc.start()
        try:
            with pytest.raises(ModelFileError):
                read_model(path)
            assert tracemalloc.get_traced_memory()[1] < 10**6
        finally:
            tracemalloc.stop()


def test_a_model_past_the_size_limit_is_neither_written_nor_read(path, monkeypatch):
    write_model(path, "Kind", {"a": np.zeros(100)})
    before = path.read_bytes()
    with pytest.raises(LimitError, match="limit of 32 GiB"):
        write_model(path, "Kind", {"a": np.broadcast_to(0.0, 2**33)})
    assert path.read_bytes() == before
    monkeypatch.setattr(files, "MAX_MODEL_BYTES", 800)
    with pytest.raises(LimitError):
        read_model(path)


def test_saving_follows_a_link_and_keeps_the_permissions(path):
    write_model(path, "Kind", {"n": 1})
    path.chmod(0o640)
    link = path.with_name("link")
    link.symlink_to(path)
    write_model(link, "Kind", {"n": 2})
    assert link.is_symlink()
    assert (read_model(path)[1], stat.S_IMODE(path.stat().st_mode)) == ({"n": 2}, 0o640)

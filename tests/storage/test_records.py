"""Records and migrations: what lets a later release read a file, and an earlier one refuse it."""

from dataclasses import dataclass
from typing import ClassVar, Protocol

import pytest

from headstart import load
from headstart.errors import ModelFileError
from headstart.storage import files, migrations
from headstart.storage.files import read_model, write_model
from headstart.storage.records import UnknownPartError, from_plain, store_by_tag, to_plain
from tests.storage.kinds import KINDS, TASKS, taught


class Shape(Protocol):
    tag: ClassVar[str]


@dataclass
class Circle:
    tag: ClassVar[str] = "circle"
    radius: float


@dataclass
class Dot:
    tag: ClassVar[str] = "dot"


@dataclass
class Drawing:
    either: list[Circle | Dot | None]
    registered: dict[str, Shape]
    pair: tuple[int, Circle] | None = None


SHAPES = {"circle": Circle}
store_by_tag(Shape, SHAPES)


def test_parts_come_back_as_the_classes_that_their_tags_name():
    drawing = Drawing([Dot(), None, Circle(2.0)], {"tag": Circle(1.0)}, (3, Circle(4.0)))
    assert to_plain(drawing)["either"] == [{"tag": "dot"}, None, {"tag": "circle", "radius": 2.0}]
    assert from_plain(Drawing, to_plain(drawing)) == drawing


def test_a_tag_counts_only_while_it_is_in_the_registry(monkeypatch):
    plain = to_plain(Drawing([], {"a": Dot()}))
    with pytest.raises(UnknownPartError, match="dot"):
        from_plain(Drawing, plain)
    monkeypatch.setitem(SHAPES, "dot", Dot)
    assert from_plain(Drawing, plain).registered == {"a": Dot()}


def test_a_subclass_is_not_stored_as_its_parent():
    @dataclass
    class Ring(Circle):
        pass

    with pytest.raises(TypeError, match="tag of its own"):
        to_plain(Ring(1.0))


def test_only_a_field_with_a_default_may_be_absent():
    assert from_plain(Drawing, {"either": [], "registered": {}}) == Drawing([], {})
    with pytest.raises(KeyError, match="either"):
        from_plain(Drawing, {"registered": {}, "other": 1})


@pytest.mark.parametrize("name", ["DictionaryLearner", "ELLA", "EWALL", "EWATL"])
def test_a_field_from_a_later_release_asks_for_an_upgrade(name, tmp_path):
    kind, path = KINDS[name], tmp_path / "model"
    taught(kind.start(0), kind, TASKS[:1], 0).save(path)
    write_model(path, name, read_model(path)[1] | {"novelty": 1})
    with pytest.raises(ModelFileError, match=r"the field 'novelty'.*upgrade headstart"):
        load(path, **kind.callables)


def test_a_file_passes_through_each_step_from_its_own_format_on(tmp_path, monkeypatch):
    steps = {n: lambda kind, state, n=n: {"steps": [*state["steps"], n]} for n in (1, 2, 4)}
    monkeypatch.setitem(migrations._MODULES, "Kind", "control")
    monkeypatch.setattr("headstart.storage.migrations.control.STEPS", steps)
    monkeypatch.setattr(migrations, "FORMAT", 5)
    for version, expected in {1: [1, 2, 4], 2: [2, 4], 3: [4], 5: []}.items():
        monkeypatch.setattr(files, "FORMAT", version)
        write_model(tmp_path / "model", "Kind", {"steps": []})
        assert read_model(tmp_path / "model")[1] == {"steps": expected}
    monkeypatch.setattr(files, "FORMAT", 1)
    write_model(tmp_path / "model", "Kind", {})
    with pytest.raises(ModelFileError, match="damaged"):
        read_model(tmp_path / "model")

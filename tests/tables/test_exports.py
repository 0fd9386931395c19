"""Tables as other programs export them get one note for each oddity, and clean ones get none."""

import numpy as np
import polars as pl
import pytest

from headstart.tables.loading import open_for_predicting
from headstart.tables.options import FileOptions
from headstart.tables.readers import grid
from tests.tables.helpers import noted, read, refusal, save, save_workbook


def study(n_patients=4, first_outcome=""):
    lines = ["shop,arm,age,week,sales"]
    for k in range(n_patients):
        lines += [f"p{k},{'AB'[k % 2]},{40 + k},0,{first_outcome}"]
        lines += [f"p{k},,,{week},{k + week}.5" for week in (1, 2)]
    return "\n".join(lines)


@pytest.mark.parametrize("chunk_rows", [4, 1000])
@pytest.mark.parametrize(("first_outcome", "n_each"), [("", 2), ("7", 3)])
def test_a_value_given_once_reaches_its_tasks_rows(
    tmp_path, monkeypatch, first_outcome, n_each, chunk_rows
):
    monkeypatch.setattr(grid, "_CHUNK_ROWS", chunk_rows)
    columns, data = read(save(tmp_path, study(4, first_outcome)))
    assert columns["arm"] == np.repeat(list("ABAB"), n_each).tolist()
    assert columns["age"] == np.repeat([40, 41, 42, 43], n_each).tolist()
    assert noted(data) == ["arm"]
    assert [reader.n_missing for reader in data.features] == [0, 0, 0]


def test_later_tables_get_the_values_that_earlier_ones_gave(tmp_path):
    known = read(save(tmp_path, study()))[1].schema
    later = save(tmp_path, "shop,arm,age,week,sales\np1,,,3,5\nq,A,9,0,\nq,,,1,2\nr,,,1,2")
    columns, data = read(later, known)
    assert (columns["arm"], columns["age"], data.notes) == (["B", "A", None], [41, 9, None], [])
    with open_for_predicting(later, FileOptions(), known) as data:
        assert data.x(next(data.chunks()))["arm"].tolist() == ["B", "A", "A", None]


@pytest.mark.parametrize(
    "cells",
    [
        {(0, 0): "new", (1, 0): "new", (2, 0): "new", (3, 0): "new"},  # marks the first row
        {(0, 0): "a", (1, 0): "b", (2, 0): "c", (3, 1): "d"},  # also on a later row
        {(0, 2): "ill"},  # says why one outcome is missing
    ],
)
def test_a_column_that_is_only_sparse_is_not_carried(tmp_path, cells):
    lines = [
        f"p{k},{cells.get((k, week), '')},{'' if week == 2 else k + 2}"
        for k in range(4)
        for week in range(3)
    ]
    columns, data = read(save(tmp_path, "\n".join(["shop,x,sales", *lines])))
    assert columns["x"] == [cells.get((k, week)) for k in range(4) for week in range(2)]
    assert data.notes == []


ANSWERS = [[f"r{k // 4}", "AB"[k % 2], ["Agree", "Disagree"][k % 3 == 0]] for k in range(16)]
QUESTIONS = ["Respondent", "Which did you see?", "Do you agree?"]


def test_a_surveys_questions_and_codes_are_not_answers(tmp_path):
    rows = [["shop", "x", "sales"], QUESTIONS, [f'{{"ImportId":"QID{k}"}}' for k in range(3)]]
    text = pl.DataFrame(rows + ANSWERS, orient="row").write_csv(include_header=False)
    for path in (save(tmp_path, text), save_workbook(tmp_path, {"survey": rows + ANSWERS})):
        columns, data = read(path)
        assert (len(columns["y"]), data.schema.classes) == (16, ("Agree", "Disagree"))
        assert noted(data) == [None]


def test_a_second_header_row_without_codes_is_refused_by_line(tmp_path):
    lines = ["shop,x,sales", *map(",".join, [QUESTIONS, *ANSWERS])]
    assert refusal(save(tmp_path, "\n".join(lines))).row == 2
    lines[1] = "r0,A,Unsure"
    assert read(save(tmp_path, "\n".join(lines)))[1].notes == []


def test_the_header_of_a_second_file_is_not_a_row(tmp_path):
    columns, data = read(save(tmp_path, "shop,x,sales\na,1,yes\nshop,x,sales\nb,2,no\n"))
    assert columns["shop"] == ["a", "b"]
    assert noted(data) == [None]


def with_ids(folder, ids):
    return save_workbook(folder, {"ids": [["shop", "sales"], *([name, 2.5] for name in ids)]})


@pytest.mark.parametrize(
    "ids", [["4.41002E+18", "4.41003E+18"], ["4,41002E+11", "17"], [4.41002e18, 4.41003e18]]
)
def test_tasks_whose_ids_lost_digits_are_refused(tmp_path, ids):
    assert refusal(with_ids(tmp_path, ids)).column == "shop"


@pytest.mark.parametrize(
    ("ids", "is_suspect"),
    [
        (["4410021234567890000", "4410021234567910000"], True),
        (["4410021234567891234", "4410021234567890000"], False),
        (["1e+05", "5E12"], False),
    ],
)
def test_long_ids_that_all_end_in_zeros_get_a_note(tmp_path, ids, is_suspect):
    assert noted(read(with_ids(tmp_path, ids))[1]) == ["shop"] * is_suspect


def numbered(name, order):
    rng = np.random.default_rng(0)
    shop, week = np.repeat(np.arange(30), 10), np.tile(np.arange(10), 30)
    sales = rng.normal(50, 8, 30)[shop] + week + rng.normal(size=300)
    table = pl.DataFrame({"shop": shop, "week": week, "sales": sales, name: np.arange(1, 301)})
    return {
        "plain": table,
        "filtered": table.filter(rng.random(300) < 0.6),
        "shuffled": table[rng.permutation(300)],
        "by week": table.sort("week").with_columns(table[name]),
    }[order]


@pytest.mark.parametrize(
    ("name", "order"),
    [("k", "plain"), ("k", "filtered"), ("k", "shuffled"), ("Row ID", "by week"), ("#", "plain")],
)
def test_row_numbers_are_left_out_unless_asked_for(tmp_path, name, order):
    path = save(tmp_path, numbered(name, order).write_csv())
    columns, data = read(path)
    assert columns.keys() == {"shop", "week", "y"}
    assert [(note.column, *note.settings) for note in data.notes] == [(name, "features")]
    assert read(path, data.schema)[1].notes == []
    for flags in ({"features": ("week", name)}, {"order_by": name}):
        columns, data = read(path, **flags)
        assert (name.lower() in columns, data.notes) == (True, [])


@pytest.mark.parametrize("effect", [lambda day: 0.1 * day, lambda day: 5 * np.sin(day / 30)])
def test_a_count_of_days_that_the_target_follows_is_kept(tmp_path, effect):
    rng, day = np.random.default_rng(0), np.arange(300)
    sales = effect(day) + rng.normal(size=300)
    table = pl.DataFrame({"shop": rng.integers(9, size=300), "day": day, "sales": sales})
    columns, data = read(save(tmp_path, table.write_csv()))
    assert ("day" in columns, data.notes) == (True, [])


def test_open_ranges_are_categories_and_not_negative_numbers(tmp_path):
    assert read(save(tmp_path, "shop,x,sales\na,24-,2\na,25+,3"))[0]["x"] == ["24-", "25+"]

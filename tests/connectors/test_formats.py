"""Workbooks, JSON Lines and svmlight."""

from datetime import date, datetime

import openpyxl
import pytest

from streamsel import connectors
from streamsel.connectors import open_source
from streamsel.errors import StreamselError
from tests.connectors.saved import columns, noted, opened, save


def workbook(folder, **sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(folder / "book.xlsx")
    return folder / "book.xlsx"


def test_a_workbook_with_a_cover_a_title_and_a_total(tmp_path):
    rows = [
        ["code", "dose", "seen", "ok"],
        ["007", 1.234, date(2024, 1, 2), True],
        [120, "2.5", datetime(2024, 1, 3, 9, 30), False],
        ["020", "#DIV/0!", None, None],
        ["Total", 3.734],
    ]
    shifted = [[], [None, "Doses"], [], *([None, *row] for row in rows)]
    path = workbook(tmp_path, About=[["note"], ["draft"]], Data=shifted, Spare=[])
    expected = {
        "code": ["007", "120", "020"],
        "dose": [1.234, 2.5, None],
        "seen": [datetime(2024, 1, 2), datetime(2024, 1, 3, 9, 30), None],
        "ok": [True, False, None],
    }
    source = open_source(path)
    assert columns(source) == expected
    assert noted(source, "'Data' of 3")
    assert columns(connectors.file(path, skip_rows=3, decimal=",")) == expected
    assert columns(connectors.file(path, sheet="About")) == {"note": ["draft"]}
    with pytest.raises(StreamselError, match="Did you mean 'Data'"):
        columns(connectors.file(path, sheet="data"))
    with pytest.raises(StreamselError, match="empty"):
        columns(connectors.file(path, sheet="Spare"))
    with pytest.raises(StreamselError, match="cut short"):
        open_source(save(tmp_path, path.read_bytes()[:500], "cut.xlsx"))


def test_a_sheet_s_numbers_are_not_parsed_again(tmp_path):
    path = workbook(tmp_path, Data=[["x"], [1.234], [3.456], ["2,5"]])
    assert columns(open_source(path)) == {"x": [1.234, 3.456, 2.5]}


RECORDS = ['{"a": 1, "at": {"city": "Köln"}}', '{"a": 2.5, "late": true, "at": {"city": null}}']


@pytest.mark.parametrize(
    ("content", "name"),
    [
        ("\n\n".join(RECORDS), "t.jsonl"),
        ("\ufeff" + "\r\n".join(RECORDS), "export"),
        ("[\n" + ",\n".join(RECORDS) + "]", "t.json"),
    ],
)
def test_json(content, name, tmp_path):
    expected = {"a": [1, 2.5], "at.city": ["Köln", None], "late": [None, True]}
    assert columns(opened(tmp_path, content, name)) == expected


def test_a_key_that_no_record_has_is_missing_at_prediction(tmp_path):
    schema = opened(tmp_path, "\n".join(RECORDS), "t.jsonl").schema(["a", "late"])
    with pytest.warns(UserWarning, match="'late'"):
        source = open_source(save(tmp_path, RECORDS[0], "new.jsonl"), schema=schema)
    assert columns(source, ["a", "late"]) == {"a": [1], "late": [None]}


def test_svmlight(tmp_path):
    source = opened(tmp_path, "# made by hand\n+1 qid:4 3:2.5 1:1 # first\n-1\n", "a9a")
    expected = {"x0": [0, 0], "x1": [1, 0], "x2": [0, 0], "x3": [2.5, 0], "target": [1, -1]}
    assert columns(source) == expected
    narrower = open_source(save(tmp_path, "0 1:7\n", "new.svm"), schema=source.schema(["x3", "x1"]))
    assert columns(narrower, ["x3", "x1"]) == {"x3": [0], "x1": [7]}


@pytest.mark.parametrize(
    ("content", "name", "message"),
    [
        ('{"a": 1}\n{"a": ', "t.jsonl", "Line 2 .* not valid JSON"),
        ('{"a": 1}\n7\n', "t.jsonl", "Line 2 .* not an object"),
        ('{"a":' * 70 + "1" + "}" * 70, "t.jsonl", "nested over 64"),
        ('{"a":' * 100_000, "t.jsonl", "nested over 64"),
        ('{"a": {"0": 1, "1": 2}, "b": {"0": 3, "1": 4}}', "t.json", "one object for each row"),
        ('{"a": [1, 2], "b": [3, 4]}', "t.json", "one object for each row"),
        ("1 1:2\n1 a:2\n", "t.svm", "Line 2 .* index:value"),
        ("1 1:2 1:3\n", "t.svm", "Line 1 .* repeats"),
        ("1 99999999999:2\n", "t.svm", "over the limit"),
    ],
    ids=lambda value: value[:20],
)
def test_refusals(content, name, message, tmp_path):
    with pytest.raises(StreamselError, match=message):
        opened(tmp_path, content, name)

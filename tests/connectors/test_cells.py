"""What the cells of a text file mean, in training and again at prediction."""

import json
from datetime import UTC, date, datetime
from math import inf

import pandas as pd
import pytest

from streamsel import connectors
from streamsel.connectors import open_source
from streamsel.connectors.values import bulk
from streamsel.data.frame import Frame
from streamsel.data.schema import ColumnSpec, Schema
from streamsel.errors import StreamselError, StreamselWarning, without_cells
from tests.connectors.saved import columns, noted, opened, save


def text(cells, delimiter=","):
    """A file whose column `v` holds the cells, which are given with | between them."""
    rows = [f'{at}{delimiter}"{cell}"' for at, cell in enumerate(cells.split("|"))]
    return "\n".join([f"n{delimiter}v", *rows])


JANUARY = [date(2024, 1, 31), date(2024, 1, 2)]


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        ("1|2|1.5", [1, 2, 1.5]),
        ("+1| 2 |-3|.5|6.|1e3|-Inf", [1, 2, -3, 0.5, 6, 1000, -inf]),
        ("9007199254740993|1", [9007199254740993, 1]),
        ("1.234|2.500", [1.234, 2.5]),
        ("1,234.5|1,000,000|12,34,567", [1234.5, 1e6, 1234567]),
        ("1.234,5|1.234|0,5", [1234.5, 1234, 0.5]),
        ("1\u00a0234,5|7", [1234.5, 7]),
        ("1'234.5|7", [1234.5, 7]),
        ("(12.5)|3-|−4|5", [-12.5, -3, -4, 5]),
        ("$5|-$1,200.50|$-2|($3)", [5, -1200.5, -2, -3]),
        ("US$1,000.00|US$ 37.5|-US$2", [1000, 37.5, -2]),
        ("CHF 1'200.50|CHF 3|4 CHF", [1200.5, 3, 4]),
        ("12,5 zł|3zł", [12.5, 3]),
        ("R$ 1.234,50|R$ 2", [1234.5, 2]),
        ("USD 5|EUR 7", ["USD 5", "EUR 7"]),
        ("SKU 12|SKU 7", ["SKU 12", "SKU 7"]),
        (" $(4,533.75)| $-   | $1,000.00 |$ (2.00)", [-4533.75, 0, 1000, -2]),
        ("(1,5) €| - €|2,5 €", [-1.5, 0, 2.5]),
        ("(12.5)|-|3", [-12.5, 0, 3]),
        (" 12.5 | -   ", [12.5, 0]),
        ("１２．５|－３|4", [12.5, -3, 4]),
        ("10²|11²", ["10²", "11²"]),
        ("18.00.00|10.11.12|9.30.00", [64800, 36672, 34200]),
        ("31/01/2024 18.00.00", [datetime(2024, 1, 31, 18)]),
        ("1 days 01:00:00.5|-1 days +23:00:00|2 days, 0:00:01", [90000.5, -3600, 172801]),
        ("2024-02|Mar 2024|2024Q3", [date(2024, month, 1) for month in (2, 3, 7)]),
        ("2010-11|2011-12|2012-13", ["2010-11", "2011-12", "2012-13"]),
        ("+ £1,100.00|- £2.50|£3", [1100, -2.5, 3]),
        ("2024.01.31.|2024. 1. 2.", JANUARY),
        ("1|2|1,2|1,2,3", ["1", "2", "1,2", "1,2,3"]),
        ("Oslo|" * 5 + "OSLO|Ｏｓｌｏ|oslo.|Aa|AA", ["Oslo"] * 8 + ["Aa", "AA"]),
        ("7%|12.3 %", [0.07, 0.123]),
        ("5 kg|7.5 kg|8", [5, 7.5, 8]),
        ("5 kg|7 lb", ["5 kg", "7 lb"]),
        ("1|NA|?|.|-|None|null|#N/A|n/a| ", [1, *[None] * 9]),
        ("NA|", [None, None]),
        ("007|020|113", ["007", "020", "113"]),
        ("007|20|0", ["007", "20", "0"]),
        ("0x1F|0x20", ["0x1F", "0x20"]),
        ("01.5|02.5", [1.5, 2.5]),
        ("12345678901234567890|1", ["12345678901234567890", "1"]),
        ("1.2.10|1.3.11", ["1.2.10", "1.3.11"]),
        ("18-25|26-35", ["18-25", "26-35"]),
        ("10.0.0.1|192.168.100.200|10.0.0.2", ["10.0.0.1", "192.168.100.200", "10.0.0.2"]),
        ("TRUE|false|NA", [True, False, None]),
        ("yes|no|Y|N|yes|no|NO|NA", ["yes", "no", "yes", "no", "yes", "no", "no", None]),
        ("F|N|T", ["F", "N", "T"]),
        ("NA|DE|?|None| FR ", ["NA", "DE", None, "None", "FR"]),
        ("2024-01-31|2024/1/2", JANUARY),
        ("31/01/2024|02/01/2024", JANUARY),
        ("1/31/24|1/2/24", JANUARY),
        ("01.02.2024|03.04.69", [date(2024, 2, 1), date(1969, 4, 3)]),
        ("31 Jan 2024|2-JAN-24", JANUARY),
        ("January 31st, 2024|Tue, Jan 2, 2024", JANUARY),
        ("2024-01-31|2024-01-02T03:04", [datetime(2024, 1, 31), datetime(2024, 1, 2, 3, 4)]),
        ("1/31/2024 12:05 AM", [datetime(2024, 1, 31, 0, 5)]),
        ("1/31/2024 1:05:06.5 PM", [datetime(2024, 1, 31, 13, 5, 6, 500000)]),
        ("2024-01-31T01:00:00+02:00", [datetime(2024, 1, 30, 23, tzinfo=UTC)]),
        ("2024/01/31 01:00 -0530", [datetime(2024, 1, 31, 6, 30, tzinfo=UTC)]),
        ("01:00:30|1:00 pm", [3630, 46800]),
    ],
)
def test_values(cells, expected, tmp_path):
    source = opened(tmp_path, text(cells))
    found = columns(source)["v"]
    assert found == expected
    assert [isinstance(v, bool) for v in found] == [isinstance(v, bool) for v in expected]
    assert columns(open_source({"v": cells.split("|")}))["v"] == expected
    schema = saved(source)
    for cell, value in zip(cells.split("|"), expected, strict=True):
        (alone,) = predicted(tmp_path, text(cell), schema)
        assert alone == value or datetime.combine(alone, datetime.min.time()) == value


def saved(source, kinds=None):
    schema = source.schema(["v"]).with_kinds(kinds or {})
    return Schema.from_json(json.loads(json.dumps(schema.to_json())))


def predicted(folder, content, schema):
    return columns(open_source(save(folder, content, "new.csv"), schema=schema), ["v"])["v"]


@pytest.mark.parametrize(
    ("content", "message", "options", "expected"),
    [
        (text("1.234|950", ";"), "'1.234' in row 1.*--decimal", {"decimal": ","}, [1234, 950]),
        (text("1.234|950", ";"), "--decimal", {"thousands": "none"}, [1.234, 950]),
        (text("1,234|950", "\t"), "--decimal", {"thousands": ","}, [1234, 950]),
        (text("1.5|2,5"), "row 1.*row 2", {"categorical": "v"}, ["1.5", "2,5"]),
        (text("01/02/2024"), "--date-order", {"date_order": "mdy"}, [date(2024, 1, 2)]),
        (text("01/02/03"), "--date-order", {"date_order": "ymd"}, [date(2001, 2, 3)]),
        (text("31/1/24|1/31/24"), "row 1.*row 2", {"categorical": "v"}, ["31/1/24", "1/31/24"]),
    ],
)
def test_doubt_is_named_and_an_option_settles_it(content, message, options, expected, tmp_path):
    with pytest.raises(StreamselError, match=message):
        opened(tmp_path, content)
    assert columns(opened(tmp_path, content, **options))["v"] == expected


def test_other_columns_settle_doubt(tmp_path):
    found = columns(
        opened(tmp_path, "a;b;c;d;e;f\n1.234;0,5;01/02/2024;13/02/2024;NA;x\n1;2;;;3;NA")
    )
    assert (found["a"], found["c"][0], found["f"]) == ([1234, 1], date(2024, 2, 1), ["x", None])


def test_a_comma_in_a_file_with_commas(tmp_path):
    found = columns(opened(tmp_path, 'a,b,c,d\n"1,234","1,3","2,1",0.5\n12,2,"1,5",1.5'))
    assert found == {"a": [1234, 12], "b": ["1,3", "2"], "c": [2.1, 1.5], "d": [0.5, 1.5]}


def test_firsts_of_months_borrow_no_other_order(tmp_path):
    found = columns(opened(tmp_path, "a,b\n01/11/2023,12/25/2023\n01/02/2024,12/25/2023\n"))
    assert found["a"] == [date(2023, 11, 1), date(2024, 2, 1)]


def test_a_rare_cell_is_not_saved(tmp_path):
    with pytest.warns(StreamselWarning, match="Jane"):
        source = opened(tmp_path, "Jane's list\n\n" + text("1.5|" * 30 + "ask Jane"))
    assert "Jane" not in json.dumps([saved(source).to_json(), *map(without_cells, source.notes)])
    assert predicted(tmp_path, text("ask Jane|2"), saved(source)) == [None, 2]


def test_na_beside_empty_cells_is_a_label(tmp_path):
    source = opened(tmp_path, "a,v\nNA,NA\n1,\n2,paved\n")
    assert columns(source) == {"a": [None, 1, 2], "v": ["NA", None, "paved"]}
    assert noted(source, "Kept 'NA' as a label in 'v'")


def test_a_stray_word_is_missing_and_said_aloud(tmp_path):
    content = text("1.5|2|pending|4")
    with pytest.warns(StreamselWarning, match=r"'v' .* 'pending' in row 3 .*--categorical"):
        source = opened(tmp_path, content)
    assert columns(source)["v"] == [1.5, 2, None, 4]
    assert predicted(tmp_path, text("pending|7"), saved(source)) == [None, 7]
    with pytest.raises(StreamselError, match=r"'v' .* row 2 holds 'seven'"):
        predicted(tmp_path, text("1|seven"), saved(source))
    assert columns(opened(tmp_path, content, missing="pending"))["v"] == [1.5, 2, None, 4]
    assert columns(opened(tmp_path, content, categorical="v"))["v"] == ["1.5", "2", "pending", "4"]


def test_strays_too_varied_to_remember_stay_missing_at_prediction(tmp_path):
    content = text("1|" * 500 + "|".join("x" * length for length in range(1, 23)))
    with pytest.warns(StreamselWarning, match="22 cells, first 'x' in row 501"):
        schema = saved(opened(tmp_path, content))
    with pytest.warns(StreamselWarning, match="'other' in row 2"):
        assert predicted(tmp_path, text("1|other"), schema) == [1, None]


def test_many_words_make_labels_with_a_note(tmp_path):
    source = opened(tmp_path, text("1|2|3|4|5+|5+"))
    assert columns(source)["v"][-3:] == ["4", "5+", "5+"]
    assert noted(source, "mostly numbers")


def test_forced_numbers_and_missing_codes(tmp_path):
    assert columns(opened(tmp_path, text("01|02"), numeric="v"))["v"] == [1, 2]
    assert columns(opened(tmp_path, text("-999|-999.0|1"), missing=-999))["v"] == [None, None, 1]


def test_late_rows_count(tmp_path, monkeypatch):
    monkeypatch.setattr(bulk, "PIECE_ROWS", 4)
    assert columns(opened(tmp_path, text("1|" * 9 + "1.5")))["v"][-2:] == [1, 1.5]
    assert columns(opened(tmp_path, text("1|" * 9 + "007")))["v"][-2:] == ["1", "007"]
    with pytest.warns(StreamselWarning, match="'x' in row 10"):
        opened(tmp_path, text("1|" * 9 + "x"))


@pytest.mark.parametrize(
    ("training", "new", "expected"),
    [
        (text("007|120"), text("7|120.0|x"), ["007", "120", "x"]),
        (text("New York|rye|" * 5 + "x"), text("NEW YORK|Rye|X"), ["New York", "rye", "X"]),
        (text("Aa|AA|" * 5 + "x"), text("Aa|AA|aa"), ["Aa", "AA", "aa"]),
        (text("True|maybe|" * 5 + "x"), text("1|true"), ["True", "True"]),
        (text("13/02/2024"), "v,w\n01/02/2024,1/31/2024\n", [date(2024, 2, 1)]),
        (text("a|b|1"), text("1"), ["1"]),
        (text("NA|paved"), text("NA|N/A"), ["NA", None]),
        (text("a|b"), text("NA"), [None]),
        (text("Y|N"), text("true|no"), ["Y", "N"]),
        (text("true|false"), text("yes|0"), [True, False]),
        (text("1.5|2"), text(""), [None]),
        (text("2024-01-31"), text(""), [None]),
        (text("1.234,5", ";"), text("1.234", ","), [1.234]),
        (text("1.234,5|2.000", ";"), text("1.234", ";"), [1234]),
        (text("0,5", ";"), text("1,234", ";"), [1.234]),
        (text("0,5", ";"), text("0.25", ","), [0.25]),
        (text("0.5"), text("0,25", ";"), [0.25]),
        (text("13/02/2024"), text("01/02/2024"), [date(2024, 2, 1)]),
        (text("13/02/2024"), text("2024-02-01"), [date(2024, 2, 1)]),
        (text("1.5"), " V ,other\n2,01/02/2024\n", [2]),
        (text("1.5"), "v\n1\n\n3\n", [1, None, 3]),
        (text("1.5"), "n,v\n1,1\n,\n3,3\n", [1, None, 3]),
        (text("1.5"), "7,2.5\n", [2.5]),
        (text("1.5"), "7,2.5,\n8,3,\n", [2.5, 3]),
        (text("a b|c d"), "v\nwell, yes\nno, no\n", ["well, yes", "no, no"]),
        ("n,v\n1,Жук\n".encode("utf-16"), text("Жук"), ["Жук"]),
    ],
)
def test_prediction_reads_as_training_did(training, new, expected, tmp_path):
    assert predicted(tmp_path, new, saved(opened(tmp_path, training))) == expected


@pytest.mark.parametrize(
    ("training", "new", "message"),
    [
        (text("0.5"), text("1.234", ";"), "--decimal"),
        (text("0,5", ";"), text("1.234", ";"), "--decimal"),
        (text("0,5", ";"), text("1,234", ","), "--decimal"),
        (text("13/02/2024", ";"), text("01/02/2024", ","), "--date-order"),
        (text("2024-02-13"), text("01/02/2024"), "--date-order"),
        (text("2024-02-13"), text("45296"), "should hold dates"),
        (text("2024-02-13 10:00"), text("2024-02-13 10:00+09:00"), r"time zone \+09:00"),
        (text("5 kg"), text("5 lb"), "'5 lb'"),
        (text("1.5"), "v,v\n1,2\n", "2 columns named 'v'"),
        (text("1.5"), "7,2.5,9\n", "3 unnamed columns"),
        (text("1.5"), "n,w\n1,2\n", "no column .* 'v'"),
    ],
)
def test_prediction_refuses_what_it_cannot_be_sure_of(training, new, message, tmp_path):
    schema = saved(opened(tmp_path, training))
    with pytest.raises(StreamselError, match=message):
        predicted(tmp_path, new, schema)


def test_a_file_without_a_header_predicts_one_row(tmp_path):
    schema = opened(tmp_path, "ham\thi\nspam\twin\nham\tok\n").schema(["x1"])
    source = open_source(save(tmp_path, "ham\tcall me\n"), schema=schema)
    assert columns(source) == {"x0": ["ham"], "x1": ["call me"]}


def test_options_and_training_combine(tmp_path):
    schema = saved(opened(tmp_path, text("007|120")))
    data = connectors.file(save(tmp_path, "n~v\n1~7\n"), delimiter="~")
    assert columns(open_source(data, schema=schema)) == {"n": [1], "v": ["007"]}


def test_tables_and_files_stand_in_for_each_other(tmp_path):
    schema = saved(opened(tmp_path, text("007|120")))
    frame = pd.DataFrame({"v": [7, None]})
    assert columns(open_source(frame, schema=schema)) == {"v": ["007", None]}
    schema = saved(opened(tmp_path, text("0,5", ";")))
    assert columns(open_source({"v": ["2,5"]}, schema=schema)) == {"v": [2.5]}
    # Models before version 3 kept a frame's labels as they were.
    as_written = Schema((ColumnSpec("v", "category", {"form": "label"}),))
    assert predicted(tmp_path, text("WD |NA|1.0"), as_written) == ["WD ", "NA", "1.0"]
    neat = Schema((ColumnSpec("v", "category", {"form": "label", "neat": True, "kept": ["None"]}),))
    assert predicted(tmp_path, text("WD |NA|None"), neat) == ["WD", None, "None"]
    assert columns(open_source({"v": ["WD ", ""]}, schema=neat)) == {"v": ["WD ", ""]}
    numbers_as_labels = saved(open_source({"v": [3.0, 4.5]}), {"v": "category"})
    assert predicted(tmp_path, text("3,0|4,50", ";"), numbers_as_labels) == [3, 4.5]


@pytest.mark.parametrize(
    ("cells", "values"), [("3.0|4.5|NA", [3.0, 4.5, None]), ("True|False|", [True, False, None])]
)
def test_forced_labels_are_the_same_from_text_and_from_values(cells, values, tmp_path):
    from_text = opened(tmp_path, text(cells), categorical="v")
    from_values = open_source({"v": values}, reading=connectors.Reading(categorical="v"))
    labels = columns(from_values)["v"]
    assert columns(from_text)["v"] == labels
    for schema in saved(from_text), saved(from_values):
        for data in {"v": values}, save(tmp_path, text(cells)):
            frame = Frame(open_source(data, schema=schema).read(["v"]))
            assert frame.labels("v").to_pylist() == labels

"""The shape of a text file: its separator, encoding, header and stray rows."""

import bz2
import gzip
import io
import lzma
import os
import re
import threading
import zipfile
from contextlib import nullcontext

import pytest

from streamsel import connectors
from streamsel.connectors import Reading, open_source
from streamsel.connectors.naming import MAX_COLUMNS
from streamsel.connectors.text import delimited, pipe
from streamsel.errors import StreamselError, StreamselWarning
from tests.connectors.saved import columns, noted, opened, save

HEADER, ROWS = "age,city,dose\n", "31,Köln,1.5\n47,Oslo,2.25\n52,Köln,0.5\n"
CLEAN = HEADER + ROWS
EXPECTED = {"age": [31, 47, 52], "city": ["Köln", "Oslo", "Köln"], "dose": [1.5, 2.25, 0.5]}


def zipped(content):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        archive.writestr("table.csv", content)
    return buffer.getvalue()


#: The content, and words that a note must have.
RESAVED = {
    "clean": (CLEAN, None),
    "crlf": (CLEAN.replace("\n", "\r\n"), None),
    "cr": (CLEAN.replace("\n", "\r"), None),
    "no last line end": (CLEAN.strip(), None),
    "bom": (CLEAN.encode("utf-8-sig"), None),
    "utf-16": (CLEAN.encode("utf-16"), None),
    "utf-16 without its mark": (CLEAN.encode("utf-16-le"), None),
    "separate accents": (CLEAN.replace("ö", "o\u0308", 1), None),
    "semicolons": (CLEAN.replace(",", ";").replace(".", ","), "--decimal"),
    "pipes": (CLEAN.replace(",", "|"), "--delimiter"),
    "aligned": ("  " + CLEAN.replace(",", "   "), "spaces"),
    "padded": (CLEAN.replace(",", " , ").replace("Oslo", '"Oslo"'), None),
    "declared separator": ("sep=:\n" + CLEAN.replace(",", ":"), None),
    "blank lines": ("\n\n" + CLEAN.replace("\n", "\n\n  \n"), None),
    "empty rows": (CLEAN + ",,\n,,\n", "2 empty"),
    "title": ("Trial 7, by site\n\n" + CLEAN, "--skip-rows"),
    "padded title": ("Trial 7,,\n,,\n" + CLEAN, "--skip-rows"),
    "export details": ("Exported,2024-01-05\nRows,3\n" + CLEAN, "--skip-rows"),
    "comments": ("# made, by, hand, today\n" + CLEAN.replace("47", "# checked\n47"), "comment"),
    "group names": ("Patient,Patient,Drug\n" + CLEAN, "--skip-rows"),
    "units": (HEADER + "years,,mg\n" + ROWS, "units"),
    "dashes for units": (HEADER + "-,,-\n" + ROWS, "units"),
    "more headers": (HEADER + "Age?,Where?,How much?\n{Q1},{Q2},{Q3}\n" + ROWS, "descriptions"),
    "scattered remarks": (CLEAN + ",Source:,\n,as of,March\n,,provisional\n", "3 row(s)"),
    "header in another order": (
        HEADER + ROWS[:12] + "dose,age,city\n2.25,47,Oslo\n0.5,52,Köln\n",
        "repeat",
    ),
    "total": (CLEAN + "Total,,4.25\n", "--skip-footer"),
    "remark": (CLEAN + "\n(3 rows affected)\n", "--skip-footer"),
    "padded remark": (CLEAN + ",,\nSource: the trial,,\n", "--skip-footer"),
    "joined files": (CLEAN.replace("52", "\ufeff" + HEADER + "52"), "repeat"),
    "trailing separator": (CLEAN.replace("\n", ",\n"), None),
    "trailing separator in rows": (HEADER + ROWS.replace("\n", ",\n"), None),
    "trailing separator in header": (HEADER.replace("\n", ",\n") + ROWS, None),
    "pandas index": (",age,city,dose\n0,31,Köln,1.5\n5,47,Oslo,2.25\n2,52,Köln,0.5", "numbers"),
    "R row names": (HEADER + "1,31,Köln,1.5\n2,47,Oslo,2.25\n3,52,Köln,0.5", "one short"),
    "gzip": (gzip.compress(CLEAN.encode(), mtime=0), None),
    "bzip2": (bz2.compress(CLEAN.encode()), None),
    "xz": (lzma.compress(CLEAN.encode()), None),
    "zip": (zipped(CLEAN), None),
}


@pytest.mark.parametrize("form", RESAVED)
def test_resaved_forms(form, tmp_path):
    content, words = RESAVED[form]
    source = opened(tmp_path, content)
    assert columns(source) == EXPECTED
    assert words is None or noted(source, words)
    schema = opened(tmp_path, CLEAN).schema(["dose", "city"])
    skips = re.search("comments|units|total|remark|joined|headers|order", form)
    with pytest.warns(StreamselWarning, match="Skipped") if skips else nullcontext():
        found = columns(open_source(save(tmp_path, content), schema=schema), ["dose"])
    assert [dose for dose in found["dose"] if dose is not None] == EXPECTED["dose"]


def test_a_clean_file_needs_no_notes(tmp_path):
    assert opened(tmp_path, CLEAN).notes == []


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("1,a\n2,b\n", {"x0": [1, 2], "x1": ["a", "b"]}),
        ("1,2,3\n4,5,6\n", {"x0": [1, 4], "x1": [2, 5], "x2": [3, 6]}),
        ("1,,\n4,5,7\n8,2,1\n", {"x0": [1, 4, 8], "x1": [None, 5, 2], "x2": [None, 7, 1]}),
        ("1,5;2,5\n3,5;4\n", {"x0": [1.5, 3.5], "x1": [2.5, 4]}),
        (
            "ham\thi\nspam\twin\nham\tok\n",
            {"x0": ["ham", "spam", "ham"], "x1": ["hi", "win", "ok"]},
        ),
        ("0,1,2\n7,4,9\n", {"0": [7], "1": [4], "2": [9]}),
        ("land,2021,2022,2023\nA,5,3,8\n", {"land": ["A"], "2021": [5], "2022": [3], "2023": [8]}),
        ("y,400.5,402\n1,0.3,0.2\n", {"y": [1], "400.5": [0.3], "402": [0.2]}),
        ("a,a,a_2\n1,2,3\n", {"a": [1], "a_3": [2], "a_2": [3]}),
        ("a,,c\n1,2,3\n", {"a": [1], "x1": [2], "c": [3]}),
        (",v\np,1\nq,2\n", {"x0": ["p", "q"], "v": [1, 2]}),
        ("a,b\n", {"a": [], "b": []}),
        (
            "a,b,c\n1,2\n3,4\n5,6,x\n7,8\n",
            {"a": [1, 3, 5, 7], "b": [2, 4, 6, 8], "c": [None, None, "x", None]},
        ),
        ("a,b\nx,y\nz,w\n", {"a": ["x", "z"], "b": ["y", "w"]}),
        ("dose\n1,5\n\n2,25\n", {"dose": [1.5, None, 2.25]}),
        ("text\nwell, yes\nno way\nfine\n", {"text": ["well, yes", "no way", "fine"]}),
        (
            "t\na, b, c, d\ne, f\ng, h, i\nj, k\nl\n",
            {"t": ["a, b, c, d", "e, f", "g, h, i", "j, k", "l"]},
        ),
        (
            "k,v\n" + "a1,1\n" * 3 + "b2,\n\nSource: me\n",
            {"k": [*["a1"] * 3, "b2"], "v": [1, 1, 1, None]},
        ),
        ("a,tags\n1,x;y\n2,z;w\n", {"a": [1, 2], "tags": ["x;y", "z;w"]}),
        ('a,b\n1,"two\nlines"\n2,"""q"""\n', {"a": [1, 2], "b": ["two\nlines", '"q"']}),
        ('a\tb\n1\t"so" I said\n2\t"open\n', {"a": [1, 2], "b": ['"so" I said', '"open']}),
        ('a,b\n1,12" pipe\n2,x\n', {"a": [1, 2], "b": ['12" pipe', "x"]}),
        ("k,v\nTotal,1\nb,2\nc,3\nTotal,4", {"k": ["Total", "b", "c", "Total"], "v": [1, 2, 3, 4]}),
    ],
)
def test_shapes(content, expected, tmp_path):
    assert columns(opened(tmp_path, content)) == expected


def test_unbalanced_quotes_far_down_a_file_with_tabs(tmp_path):
    source = opened(tmp_path, "n\ttext\n" + "1\thello\n" * 500 + '2\t"open\n3\tnext "one\n')
    assert columns(source)["text"][-2:] == ['"open', 'next "one']


@pytest.mark.parametrize(
    ("content", "options", "expected"),
    [
        ("a:b\n1:2\n", {"delimiter": ":"}, {"a": [1], "b": [2]}),
        ("a\nЖук\n".encode("cp1251"), {"encoding": "cp1251"}, {"a": ["Жук"]}),
        ("a,b\nx,y\n", {"header": False}, {"x0": ["a", "x"], "x1": ["b", "y"]}),
        ("7,3\n1,2\n", {"header": True}, {"7": [1], "3": [2]}),
        ("p,q\n\na,b\nx,y\n", {"skip_rows": 2}, {"a": ["x"], "b": ["y"]}),
        ("a,b\n1,2\n\n9,9,9\n8,8\n\n", {"skip_footer": 2}, {"a": [1], "b": [2]}),
        ("k,v\na,1\nb,2\nSum,3", {"skip_footer": 0}, {"k": ["a", "b", "Sum"], "v": [1, 2, 3]}),
        ("a,b\n1\n2,3\n", {"short_rows": True}, {"a": [1, 2], "b": [None, 3]}),
        ("a,b\n'x,y',2\n", {"quote": "'"}, {"a": ["x,y"], "b": [2]}),
        ('a,b\n"x,2\n', {"quote": "none"}, {"a": ['"x'], "b": [2]}),
    ],
)
def test_options_override_guesses(content, options, expected, tmp_path):
    assert columns(connectors.file(save(tmp_path, content), **options)) == expected


def test_names_for_a_file_without_a_header(tmp_path):
    assert columns(open_source(save(tmp_path, ROWS), names=list(EXPECTED))) == EXPECTED


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "it is empty"),
        ("\n \n", "it is empty"),
        (CLEAN + "60,Bonn,1,5\n" + ROWS, "Line 5 .* 4 cell.* has 3"),
        (CLEAN + "60,Bonn\n" + ROWS, "Line 5 .* 2 cell"),
        (HEADER + "60,Bonn\n" + ROWS, "Line 2 .* 2 cell"),
        ("age,city\n" + ROWS, "Line 2 .* 3 cell.* has 2"),
        (CLEAN + "60,Bo", "Line 5"),
        (CLEAN + "60", "Line 5"),
        (CLEAN.replace("\n", "\r") + "60", "Line 5"),
        ("a,b\n" + "1,x\n" * 300 + '2,"open\n3,y\n4,"z"\n', "quotation mark on line 302.*--quote"),
        (b"a,b\n1,\x81\xff\n", "Line 2 .* --encoding|Line 2 .*--encoding"),
        (CLEAN.encode("cp1252"), "Line 2 .*--encoding"),
        (gzip.compress(CLEAN.encode(), mtime=0)[:-12], "cut short"),
        (b"SQLite format 3\0" + bytes(100), "sqlite:///|--query"),
    ],
)
def test_refusals_name_the_cause(content, message, tmp_path):
    with pytest.raises(StreamselError, match=message):
        opened(tmp_path, content)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"delimiter": "::"}, "one ASCII character"),
        ({"date_order": "dym"}, "dmy"),
        ({"encoding": "utf-9"}, "no encoding"),
        ({"encoding": "hex"}, "no encoding"),
        ({"header": 0}, "True or False"),
        ({"skip_rows": -1}, "--skip-rows"),
        ({"decimal": ",", "thousands": ","}, "must differ"),
        ({"delimeter": ";"}, "Did you mean 'delimiter'"),
        ({"categorical": "cty"}, "Did you mean 'city'"),
    ],
)
def test_bad_options(options, message, tmp_path):
    with pytest.raises(StreamselError, match=message):
        columns(connectors.file(save(tmp_path, CLEAN), **options))


def test_limits(tmp_path, monkeypatch):
    assert len(columns(opened(tmp_path, "a,b\n1," + "x" * 3_000_000))["b"][0]) == 3_000_000
    with pytest.raises(StreamselError, match="1,000,001 columns"):
        opened(tmp_path, "a," * MAX_COLUMNS + "a\n")
    monkeypatch.setattr(pipe, "MAX_ROW_BYTES", 10)
    monkeypatch.setattr(pipe, "BLOCK_BYTES", 4)
    with pytest.raises(StreamselError, match=r"Line 1 .* limit"):
        opened(tmp_path, CLEAN)


@pytest.mark.parametrize("end", ["\n", "\r\n"])
def test_blocks_may_end_anywhere(end, tmp_path, monkeypatch):
    monkeypatch.setattr(delimited, "_BLOCK_BYTES_A_COLUMN", 0)
    cells = [f'ö {end}"{row}"{end}' * (row % 3) + "x" for row in range(40)]
    rows = ['{},"{}"'.format(row, cell.replace('"', '""')) for row, cell in enumerate(cells)]
    for size in (7, 16, 61):
        monkeypatch.setattr(pipe, "BLOCK_BYTES", size)
        source = opened(tmp_path, end.join(["n,v", *rows, "Total,", "", "Source: me"]))
        assert columns(source) == {"n": list(range(40)), "v": cells}


def test_a_named_pipe(tmp_path):
    os.mkfifo(path := tmp_path / "pipe")
    writer = threading.Thread(target=path.write_bytes, args=[CLEAN.encode()], daemon=True)
    writer.start()
    assert columns(open_source(path, reading=Reading())) == EXPECTED
    writer.join()

import csv
import io
import os
from datetime import date, datetime

import numpy as np
import pyarrow as pa
import pytest

from streamsel.connectors import open_source, write_table, writing
from streamsel.errors import StreamselError
from tests.connectors.saved import columns

FORMULAS = ["=1+1", "+A1", "-A1", "@SUM(A1)", '=HYPERLINK("x")']


@pytest.mark.parametrize("suffix", ["csv", "tsv", "csv.gz", "jsonl", "parquet", "arrow", "CSV"])
def test_a_table_reads_back_exactly(suffix, tmp_path):
    table = pa.table(
        {
            "prediction": [0.1 + 0.2, 1e-300, -1e30, None, 1 / 3],
            "single": np.float32([0.1, 1, 2, 3, np.inf]),
            "=name, quoted": FORMULAS,
            "text": ['a"b', "two\nlines", "tab\t;", "Köln", None],
            "code": pa.array(["007", "120", "007", None, "120"]).dictionary_encode(),
            "id": [2**62 + 1, 1, 2, 3, 4],
            "day": [date(2024, 1, 2)] * 5,
            "time": [datetime(2024, 1, 2, 3, 4, 5, 6)] * 5,
            "ok": [True, False, None, True, True],
        }
    )
    write_table(table, tmp_path / f"t.{suffix}")
    assert columns(open_source(tmp_path / f"t.{suffix}")) == table.to_pydict()


def test_no_cell_is_a_formula(capsys):
    write_table(pa.table({"=head": [*FORMULAS, "\t=1", "-1"], "n": [-1.5] * 7}), None)
    header, *rows = csv.reader(io.StringIO(capsys.readouterr().out))
    assert header == ["'=head", "n"]
    assert rows == [*([f"'{text}", "-1.5"] for text in [*FORMULAS, "\t=1"]), ["-1", "-1.5"]]


def test_a_missing_prediction_keeps_its_line(capsys):
    write_table(pa.table({"prediction": [0.5, np.nan, None]}), None)
    assert capsys.readouterr().out == 'prediction\n0.5\n""\n""\n'


def test_a_failed_write_leaves_the_old_file(tmp_path, monkeypatch):
    def full(*_):
        yield "a\n"
        raise OSError(28, "No space left on device")

    (path := tmp_path / "t.csv").write_text("old")
    monkeypatch.setattr(writing, "_delimited", full)
    with pytest.raises(StreamselError, match="No space left"):
        write_table(pa.table({"a": [1]}), path)
    assert (os.listdir(tmp_path), path.read_text()) == (["t.csv"], "old")


@pytest.mark.parametrize(("name", "message"), [("t.xlsx", r"\.csv"), ("no/t.csv", "not exist")])
def test_bad_paths(name, message, tmp_path):
    with pytest.raises(StreamselError, match=message):
        writing.check_output(tmp_path / name)

"""In a stream, a bad cell costs that cell, and a bad row that row."""

import json

import numpy as np
import pandas as pd
import pytest

from streamsel.connectors import Reading
from streamsel.connectors.feed import ROW, Feed
from streamsel.errors import StreamselError, StreamselWarning
from tests.connectors.saved import save


def test_losses_are_named_by_their_row_in_the_whole_input(tmp_path):
    rows = [f"{row},{row}.5" for row in range(1, 101)]
    rows[9], rows[69] = "10,1,1", "A70,70.5"
    feed = Feed(save(tmp_path, "\n".join(["a,y", *rows])), Reading())
    with pytest.warns(StreamselWarning, match="Rows left out so far: 1.*Line 11"):
        feed.take(50)
    with pytest.warns(StreamselWarning, match="Row 70. The number 'a' is 'A70'"):
        table = feed.take(50)
    assert (len(table), table["a"].null_count, feed.malformed) == (50, 1, 1)
    with pytest.warns(StreamselWarning, match="Row 100. Too late"):
        assert len(feed.leave_out(table, [(np.array(table["y"]) > 90, "Too late.")])) == 39


def test_a_cut_first_line_costs_that_line(tmp_path):
    lines = "".join(json.dumps({"a": row, "y": 1}) + "\n" for row in range(30))
    with pytest.warns(StreamselWarning, match="Line 1 "):
        assert Feed(save(tmp_path, lines[4:], "log"), Reading()).take(99)["a"].to_pylist() == [
            *range(1, 30)
        ]


def test_a_saved_file_is_the_same_table_as_it_arrives(tmp_path):
    content = "Title\n\n,a,y\n0,1,2\n1,3,4\n,y,a\n2,6,5\nTotal,12,9\n".encode("utf-16")
    assert Feed(save(tmp_path, content), Reading()).take(9).to_pydict() == {
        "a": [1, 3, 5],
        "y": [2, 4, 6],
        ROW: [1, 2, 3],
    }
    with pytest.raises(StreamselError, match="--encoding"):
        Feed(save(tmp_path, ("a,y\n" + "é,1\n" * 9).encode("cp1252")), Reading()).take(9)


def test_dicts_may_hold_lists_and_keys_of_their_own():
    rows = ({"a": "1.5", "tags": ["x"], "v": [1, row], f"key{row}": 1} for row in range(50))
    with pytest.warns(StreamselWarning, match="'tags' holds lists"):
        table = Feed(rows, Reading()).take(50)
    assert table.column_names == ["a", "v[0]", "v[1]", ROW]
    assert table.to_pylist()[7] == {"a": 1.5, "v[0]": 1, "v[1]": 7, ROW: 8}


def test_a_column_is_settled_by_its_first_values():
    rows = [{"a": "NA", "key": "1"}] * 20 + [{"a": "Ely", "key": "A1"}] * 20
    feed = Feed(iter(rows), Reading(), unused=["key"])
    assert feed.take(20).to_pylist()[0] == {"key": "1", ROW: 1}
    assert feed.take(20).to_pylist()[0] == {**rows[-1], ROW: 21}


def test_the_first_batch_settles_text_and_codes():
    first = pd.DataFrame({"code": ["007", "020"] * 10, "age": [*range(30, 49), -999]})
    feed = Feed(iter([first, pd.DataFrame({"code": [7], "age": ["-999"]})]), Reading())
    assert feed.without_codes(table := feed.take(20), keep=["age"])["age"].null_count == 0
    assert feed.without_codes(table, keep=[])["age"].null_count == 1
    assert feed.take(20).to_pylist() == [{"code": "007", "age": None, ROW: 21}]

import datetime
import json
import subprocess
import sys
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from scipy import sparse

from streamsel.connectors import Reading, open_source, write_table
from streamsel.data.source import Matrix, Numbered
from streamsel.errors import StreamselError, StreamselWarning
from tests.connectors.saved import columns, save


def loaded(data):
    return [shard.load() for shard in open_source(data).shards()]


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int8, bool])
def test_an_array_is_one_matrix_over_the_same_memory(order, dtype):
    values = np.random.default_rng(0).integers(0, 3, (5000, 9)).astype(dtype, order=order)
    (matrix,) = loaded(values)
    assert matrix.values is values
    assert matrix.names == Numbered(range(9))
    expected = {f"x{at}": values[:, at].tolist() for at in (8, 0, 4, 5, 1, 2, 7)}
    assert list(columns(open_source(values), list(expected)).items()) == list(expected.items())


def test_a_billion_columns_are_never_listed():
    source = open_source(np.broadcast_to(np.arange(3.0)[:, None], (3, 10**9)))
    assert columns(source, ["x999999999"]) == {"x999999999": [0, 1, 2]}
    assert source.schema(["x5"]).reading == {"width": 10**9}


@pytest.mark.skipif(pd.__version__ < "3", reason="pandas 2 copies a slice of columns")
def test_frames_share_their_memory():
    values = np.random.default_rng(0).random((50, 200))
    frame = pd.DataFrame(values).assign(y=1.0, site="a")
    parts = loaded(frame)
    matrices = [part for part in parts if isinstance(part, Matrix)]
    assert sum(len(matrix.names) for matrix in matrices) == 200
    for matrix in matrices:
        assert np.shares_memory(matrix.values, frame[int(matrix.names[0])].to_numpy())
    assert columns(open_source(frame), ["199", "7"]) == {
        "199": values[:, 199].tolist(),
        "7": values[:, 7].tolist(),
    }
    for narrow in pd.DataFrame({"a": values[:, 0]}), pl.DataFrame({"a": values[:, 0]}):
        (table,) = loaded(narrow)
        assert np.shares_memory(table["a"].chunk(0).to_numpy(), narrow["a"].to_numpy())


def test_sparse_input_becomes_canonical_without_changing_the_original():
    given = sparse.csc_matrix(([1.0, 2.0, 4.0], [2, 0, 2], [0, 3, 3]), shape=(3, 2))
    (matrix,) = loaded(given)
    assert (matrix.values.format, matrix.values.indices.tolist()) == ("csc", [0, 2])
    assert given.indices.tolist() == [2, 0, 2]
    assert columns(open_source(given)) == {"x0": [2, 0, 5], "x1": [0, 0, 0]}
    (matrix,) = loaded(pd.DataFrame({"a": pd.arrays.SparseArray([0, 3, 0])}))
    assert matrix.values.toarray().tolist() == [[0], [3], [0]]


DAY = datetime.datetime(2024, 1, 5)


@pytest.mark.parametrize(
    ("data", "expected"),
    [
        (np.array([[1.0], [np.nan]]), [1, None]),
        (np.ma.array([[1], [2]], mask=[[0], [1]]), [1, None]),
        (np.array([[1.5], [2]], ">f8"), [1.5, 2]),
        (np.array([[1.5], [2]], np.float16), [1.5, 2]),
        (np.array([[1], [None], [2.5]], object), [1, None, 2.5]),
        (np.array([("a",), ("b",)], [("k", "U1")]), ["a", "b"]),
        ([[1, "a"], [2, "b"]], [1, 2]),
        ({"a": np.ma.array([1, 2], mask=[0, 1])}, [1, None]),
        ({"a": [Decimal("1.5"), 2.0, True, 10**30]}, [1.5, 2, 1, 1e30]),
        ({"a": [DAY.date(), DAY, None]}, [DAY, DAY, None]),
        ({"a": [DAY.date(), DAY.replace(hour=9)]}, [DAY, DAY.replace(hour=9)]),
        ({"a": 54, "b": "x"}, [54]),
        ({"a": range(2)}, [0, 1]),
        ([{"a": 1}, {"b": 2}], [1, None]),
        (pd.DataFrame({"a": ["x", 3, 4.0, "y", np.nan, pd.NA]}), ["x", "3", "4", "y", None, None]),
        (pd.DataFrame({"a": pd.array([1, None], "Int64")}, index=["p", "q"]), [1, None]),
        (pd.DataFrame({"a": pd.cut([1, 5], [0, 2, 9])}), ["(0, 2]", "(2, 9]"]),
        (pd.DataFrame({"a": pd.arrays.SparseArray([np.nan, 1.0])}), [None, 1]),
        (pl.DataFrame({"a": ["x", None]}, schema={"a": pl.Categorical}), ["x", None]),
        (pl.LazyFrame({"a": [1]}), [1]),
    ],
)
def test_first_column(data, expected):
    assert next(iter(columns(open_source(data)).values())) == expected


def test_a_word_among_numbers_is_pointed_out():
    with pytest.warns(StreamselWarning, match="'a' .* 'high' in row 3"):
        source = open_source(pd.DataFrame({"a": [1.234, "2,5", "high", "n/a"]}))
    assert columns(source) == {"a": [1.234, 2.5, None, None]}


def test_unused_and_declared_columns_are_not_typed():
    keys = ["1.10", "1.1", "01/02/2024"]
    grades = pd.Categorical(["2", "1", "2"], ["3", "2", "1"], ordered=True)
    source = open_source(pd.DataFrame({"key": keys, "grade": grades}), unused=["key"])
    assert columns(source) == {"key": keys, "grade": ["2", "1", "2"]}
    assert source.schema(["grade"]).columns[0].ranks == ("3", "2", "1")


def test_vectors_are_columns_and_tokens_stay_lists(tmp_path):
    table = pa.table({"v": [[1.0, 2.0], None, [3.0, None]], "words": [["a"], [], ["b", "c"]]})
    write_table(table, tmp_path / "t.parquet")
    expected = {"words": table["words"].to_pylist(), "v[0]": [1, None, 3], "v[1]": [2, None, None]}
    for data in (table, table.to_pandas(), table.to_pydict(), tmp_path / "t.parquet"):
        assert columns(open_source(data)) == expected
    schema = open_source(table).schema(["v[1]", "words"])
    row = {"v": [5, 6], "words": ["d"]}
    line = save(tmp_path, json.dumps(row | {"n": 1}), "t.jsonl")
    for data in (row, [row], {"v": np.array([[5, 6]]), "words": [["d"]]}):
        assert columns(open_source(data, schema=schema), schema.names) == {
            "v[1]": [6],
            "words": [["d"]],
        }
    assert columns(open_source(line, schema=schema), ["v[1]"]) == {"v[1]": [6]}
    with pytest.raises(StreamselError, match="lengths are 2 and 3"):
        open_source({"v": [[1, 2, 3]], "words": [[]]}, schema=schema)


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        (np.zeros(3), {}, "reshape"),
        (np.zeros((2, 2), complex), {}, "Complex"),
        ([[1, 2], [3]], {}, "differ in length"),
        (np.zeros((2, 2)), {"names": ["a"]}, "1 entries.*2 columns"),
        (np.zeros((2, 2)), {"names": ["a", "a"]}, "2 columns named 'a'"),
        (pd.DataFrame([[1, 2]], columns=[1, "1"]), {}, "2 columns named '1'"),
        ({"a": [1, 2], "b": [1]}, {}, "'b' has 1 rows"),
        ({"a": np.zeros((2, 2, 2))}, {}, "1-D"),
        ({"a": [1]}, {"names": ["b"]}, "names of their own"),
        (None, {}, "type NoneType"),
        ("https://example.org/a.csv", {}, "https"),
    ],
)
def test_refusals(data, options, message):
    with pytest.raises(StreamselError, match=message):
        open_source(data, **options)


def test_an_array_stands_in_for_named_columns_only_at_the_same_width():
    schema = open_source({"a": [1], "b": [2], "c": [3]}).schema(["c", "a"])
    source = open_source(np.array([[7, 8, 9]]), schema=schema)
    assert columns(source, ["c", "a"]) == {"c": [9], "a": [7]}
    with pytest.raises(StreamselError, match=r"2 unnamed columns.*had 3.*'c', 'a'"):
        open_source(np.array([[7, 9]]), schema=schema)
    with pytest.raises(StreamselError, match=r"4 unnamed columns.*had 3"):
        open_source(np.zeros((1, 4)), schema=open_source(np.zeros((1, 3))).schema(["x1"]))


def test_options_apply_to_typed_columns():
    table = pa.table({"a": [1.0, -999.0], "b": [3, 4], "c": ["1.5", "-999"], "d": [DAY, DAY]})
    source = open_source(table, reading=Reading(missing=-999, categorical="b", numeric="c"))
    assert columns(source) == {"a": [1, None], "b": ["3", "4"], "c": [1.5, None], "d": [DAY, DAY]}
    assert [column.kind for column in source.schema(["b", "c"]).columns] == ["category", "number"]


def test_arrays_are_read_without_importing_frames():
    program = (
        "import sys, numpy; from streamsel.connectors import open_source;"
        "open_source(numpy.ones((3, 3))).read(['x1']);"
        "print({'pandas', 'polars'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == "set()"

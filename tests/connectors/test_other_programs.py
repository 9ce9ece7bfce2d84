"""Tables as other programs hold and save them, each read with its right values."""

from datetime import date, datetime, timedelta

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from scipy import sparse
from scipy.io import savemat

from streamsel import connectors
from streamsel.connectors import open_source
from streamsel.data.frame import Frame
from streamsel.data.schema import ColumnSpec, Schema
from streamsel.errors import StreamselError
from tests.connectors.saved import columns, noted, opened, save


def as_trained(new, training, *names):
    source = open_source(new, schema=open_source(training).schema(names))
    return Frame(source.read(names))


def test_series_in_a_dict_are_not_matched_against_their_labels():
    x = pd.Series([1.0, 2.0, 3.0])
    with pytest.raises(StreamselError, match=r"column 'y' differ.*another order"):
        open_source({"x": x, "y": x[::-1]})
    other_labels = pd.Series([4, 5, 6], index=[7, 8, 9])
    assert columns(open_source({"x": x, "y": other_labels}))["y"] == [4, 5, 6]
    frame = pd.DataFrame({"x": x})[::-1]
    assert list(open_source(frame).index) == [2, 1, 0]


def test_partition_values_are_typed_as_cells_are(tmp_path):
    table = pd.DataFrame({"g": ["020", "7"], "n": [3, 4], "day": ["2024-01-02"] * 2, "y": [1, 2]})
    table.to_parquet(tmp_path / "hive", partition_cols=["g", "n", "day"])
    assert columns(open_source(tmp_path / "hive")) == {
        "y": [2, 1],
        "g": ["7", "020"],
        "n": [4, 3],
        "day": [date(2024, 1, 2)] * 2,
    }
    frame = as_trained(tmp_path / "hive", table, "g", "n")
    assert (frame.raw("g").to_pylist(), list(frame.numbers("n"))) == (["7", "020"], [4, 3])


def test_what_polars_writes(tmp_path):
    table = pl.DataFrame({"g": [1, 2], "k": ["a", "b"], "c": ["u", None]})
    table = table.with_columns(pl.col("c").cast(pl.Categorical))
    table.write_parquet(tmp_path / "parts", partition_by="g")
    table.write_ipc(tmp_path / "t.arrow")
    for path in (tmp_path / "parts", tmp_path / "t.arrow"):
        found = open_source(path).read(["g", "k", "c"]).take([1, 0])
        assert found.to_pydict() == {"g": [2, 1], "k": ["b", "a"], "c": [None, "u"]}
    joined = connectors.join({"k": ["b", "a"]}, tmp_path / "t.arrow", key="k")
    assert columns(joined, ["g", "c"]) == {"g": [2, 1], "c": [None, "u"]}


def test_whole_numbers_of_128_bits(tmp_path):
    table = pl.DataFrame({"a": pl.Series([2**100, 2**100 + 1], dtype=pl.Int128)})
    frame = Frame(open_source(table).read(["a"]))
    assert frame.labels("a").to_pylist() == [str(2**100), str(2**100 + 1)]
    assert frame.numbers("a")[0] == 2.0**100
    table.write_parquet(tmp_path / "t.parquet")
    with pytest.raises(StreamselError, match="Cast its Int128"):
        open_source(tmp_path / "t.parquet")


def test_a_saved_pandas_index_is_no_candidate_but_can_be_read(tmp_path):
    frame = pd.DataFrame({"x": [1.5, 2.5]}, index=pd.Index([9, 4], name="id"))
    frame.to_parquet(tmp_path / "t.parquet")
    for data in (tmp_path / "t.parquet", pq.read_table(tmp_path / "t.parquet")):
        source = open_source(data)
        assert [shard.load().column_names for shard in source.shards()] == [source.names] == [["x"]]
        assert columns(source, ["id"]) == {"id": [9, 4]}
        assert noted(source, "pandas index, 'id'")
        assert "id" in open_source(data, schema=source.schema(["x"])).names


def test_months_and_periods_are_times(tmp_path):
    periods = pd.DataFrame({"m": pd.PeriodIndex(["2024-01", None, "2024-03"], freq="M")})
    periods.to_parquet(tmp_path / "t.parquet")
    periods.assign(n=1).to_csv(tmp_path / "t.csv")
    months = {"m": np.array(["2024-01", "NaT", "2024-03"], "datetime64[M]")}
    expected = [pd.Timestamp(day).timestamp() for day in ("2024-01-01", "2024-03-01")]
    for data in (periods, months, tmp_path / "t.parquet", tmp_path / "t.csv"):
        seconds = Frame(open_source(data).read(["m"])).seconds("m")
        np.testing.assert_array_equal(seconds, [expected[0], np.nan, expected[1]])
    for data in (periods, months):
        labelled = as_trained(data, {"m": pd.Categorical(["2024-01"])}, "m")
        assert labelled.labels("m").to_pylist() == ["2024-01", None, "2024-03"]


@pytest.mark.parametrize("days", [[1, 5], [1.5, -0.25]])
def test_durations_keep_their_length_through_a_file(days, tmp_path):
    frame = pd.DataFrame({"d": pd.to_timedelta(days, unit="D"), "n": [1, 2]})
    frame.to_csv(path := tmp_path / "t.csv", index=False)
    assert list(as_trained(path, frame, "d").numbers("d")) == [86_400 * day for day in days]
    read = columns(open_source(path))["d"]
    assert list(as_trained(frame, path, "d").numbers("d")) == read


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        (np.array([2], "timedelta64[D]"), [timedelta(2)]),
        (np.array([2], "datetime64[h]"), [datetime(1970, 1, 1, 2)]),
        (np.array([2], ">M8[s]"), [datetime(1970, 1, 1, 0, 0, 2)]),
        (["cut \ud83d", "b"], ["cut ?", "b"]),
        (
            [date(2024, 1, 2), datetime(2024, 1, 2, 0, 0, 0, 5)],
            [datetime(2024, 1, 2), datetime(2024, 1, 2, 0, 0, 0, 5)],
        ),
    ],
)
def test_columns_that_arrow_does_not_take(values, expected):
    assert columns(open_source({"v\ud83d": values})) == {"v?": expected}


def test_a_big_endian_frame():
    frame = pd.DataFrame({"a": np.array([1, 2], ">i4"), "b": np.array([0.5, 1], ">f4"), "c": "k"})
    assert columns(open_source(frame)) == {"a": [1, 2], "b": [0.5, 1], "c": ["k", "k"]}


@pytest.mark.parametrize(("trained", "given"), [("2", "2.0"), ("2.0", "2"), ("2.0", 2.0)])
def test_a_whole_number_is_one_level_with_or_without_its_point(trained, given, tmp_path):
    levels = [trained, "few", "many", "some"]
    for training in ({"v": levels}, save(tmp_path, "\n".join(["v", *levels]))):
        for new in ({"v": [given]}, save(tmp_path, f"v\n{given}\n", "new.csv")):
            assert as_trained(new, training, "v").labels("v").to_pylist() == [trained]
    versions = {"v": ["2", "2.0", "few", "many"]}
    assert as_trained(versions, versions, "v").labels("v").to_pylist() == versions["v"]


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        (["1.10", "1.1"], ["1.10", "1.1"]),
        (["1E2", "7"], ["1E2", "7"]),
        (["NA", "+7"], ["NA", "+7"]),
        (["abc", "7"], ["abc", "7"]),
        (["12", "7"], [12, 7]),
    ],
)
def test_a_key_comes_back_as_it_was_written(keys, expected, tmp_path):
    path = save(tmp_path, "".join(f"{key},1\n" for key in ["id", *keys]).replace("id,1", "id,x"))
    schema = open_source({"id": [1], "x": [1]}).schema(["id", "x"])
    assert open_source(path, schema=schema).as_written("id").to_pylist() == expected


@pytest.mark.parametrize(
    "request_",
    [
        {"x": 5.0, "tags": ["a", "b"], "user": {"id": 1}},
        [{"x": 5.0, "tags": ["a", "b"]}],
        {"tags": ["a", "b"], "x": [5.0], "note": "hello"},
    ],
)
def test_what_a_request_holds_beside_the_model_s_columns_is_ignored(request_):
    source = open_source(request_, schema=Schema((ColumnSpec("x", "number"),)))
    assert (source.n_rows, columns(source, ["x"])) == (1, {"x": [5.0]})


def test_arff(tmp_path):
    head = (
        "% A remark.\n@relation r\n@attribute 'the age' numeric\n@attribute class {1, 2}\n@data\n"
    )
    source = opened(tmp_path, head + "20,1\n?,2\n22.5,?\n", "table.txt")
    assert columns(source) == {"the age": [20, None, 22.5], "class": ["1", "2", None]}
    with pytest.raises(StreamselError, match=r"as ARFF.*CSV"):
        opened(tmp_path, head + "{0 20}\n", "sparse.arff")


@pytest.mark.parametrize(("suffix", "writer"), [("dta", "dta"), ("sav", "sav"), ("xpt", "xport")])
def test_statistical_packages(suffix, writer, tmp_path):
    write = getattr(pytest.importorskip("pyreadstat"), f"write_{writer}")
    table = pd.DataFrame({"a": [1.5, None], "s": ["007", ""], "d": [date(2024, 1, 2), None]})
    write(table, path := tmp_path / f"t.{suffix}")
    expected = {"a": [1.5, None], "s": ["007", None], "d": [date(2024, 1, 2), None]}
    assert columns(open_source(path)) == columns(opened(tmp_path, path.read_bytes())) == expected
    with pytest.raises(StreamselError, match="save it again"):
        opened(tmp_path, path.read_bytes()[:100], f"cut.{suffix}")


def test_value_labels_are_used_as_in_training(tmp_path):
    pyreadstat = pytest.importorskip("pyreadstat")
    labels = {"sex": {1: "male", 2: "female"}, "age": {90: "90 or more"}}
    for name, rows in (("old", {"sex": [1, 2], "age": [30, 90]}), ("new", {"sex": [3], "age": 90})):
        pyreadstat.write_sav(pd.DataFrame(rows), tmp_path / name, variable_value_labels=labels)
    assert columns(open_source(tmp_path / "old")) == {"sex": ["male", "female"], "age": [30, 90]}
    new = as_trained(tmp_path / "new", tmp_path / "old", "sex", "age")
    assert pa.table(new.columns).to_pydict() == {"sex": ["3"], "age": [90]}
    codes = as_trained({"sex": [2.0, 1.0]}, tmp_path / "old", "sex")
    assert codes.labels("sex").to_pylist() == ["female", "male"]
    numbers = connectors.file(tmp_path / "old", numeric="sex")
    assert list(as_trained({"sex": ["female", "1"]}, numbers, "sex").numbers("sex")) == [2, 1]


def test_durations_and_dates_in_any_display_format(tmp_path):
    pyreadstat = pytest.importorskip("pyreadstat")
    frame = pd.DataFrame({"v": [100_000.0, 23_377.0]})
    pyreadstat.write_sav(frame, tmp_path / "t.sav", variable_format={"v": "DTIME11"})
    assert columns(open_source(tmp_path / "t.sav")) == {"v": [100_000, 23_377]}
    pyreadstat.write_dta(frame[1:], tmp_path / "t.dta", variable_format={"v": "%tdDD/NN/CCYY"})
    assert columns(open_source(tmp_path / "t.dta")) == {"v": [date(2024, 1, 2)]}


@pytest.mark.parametrize("held", [np.array, sparse.csc_array])
def test_matlab(held, tmp_path):
    savemat(
        tmp_path / "t.mat",
        {"X": held([[1.0, 0], [3, 4], [0, 6]]), "Y": [[1], [2], [1]], "k": [7, 8]},
    )
    source = open_source(tmp_path / "t.mat")
    assert columns(source) == {"X[0]": [1, 3, 0], "X[1]": [0, 4, 6], "Y": [1, 2, 1]}
    assert noted(source, "Left out 'k'")
    with pytest.raises(StreamselError, match="MATLAB"):
        opened(tmp_path, b"MATLAB 7.3 MAT-file" + bytes(200), "new.mat")


@pytest.mark.parametrize("gap", ["\t", " "])
def test_spaces_and_then_a_quoted_name(gap, tmp_path):
    rows = [f'{10 + i}.5   {i % 3}   {2000 + i}.{gap}"make {i}"\n' for i in range(9)]
    found = opened(tmp_path, "".join(rows), "cars.data").read(["x0", "x1", "x2", "x3"])
    assert found.to_pylist()[1] == {"x0": 11.5, "x1": 1, "x2": 2001, "x3": "make 1"}


@pytest.mark.parametrize(("left", "right"), [(0, 40), (2, 0), (2, 30)])
def test_empty_columns_around_a_table_change_nothing(left, right, tmp_path):
    rows = ["a,b,c", "oops,,x", *(f"{i},{i}.5,k" for i in range(30)), ",,", "Source: me,,"]
    options = {"missing": "oops"}
    expected = columns(opened(tmp_path, "\n".join(rows), **options))
    padded = ["," * left + row + "," * right for row in rows]
    assert len(expected["a"]) == 31
    assert columns(opened(tmp_path, "\n".join(padded), **options)) == expected
    for unpadded in (slice(0, 1), slice(17, None)):
        some = padded.copy()
        some[unpadded] = ["," * left + row for row in rows[unpadded]]
        assert columns(opened(tmp_path, "\n".join(some), **options)) == expected


def test_what_may_have_been_meant_otherwise_is_noted(tmp_path):
    rows = [f"{45_000 + i},{30_000 + i},{'Ｏｓｌｏ' if i % 2 else 'Oslo'}" for i in range(12)]
    source = opened(tmp_path, "\n".join(["seen,pay,city", "-,-,-", *rows]))
    assert source.n_rows == 12
    assert noted(source, "Read 'seen' as numbers. If they are a spreadsheet's serial dates")
    assert noted(source, "labels in 'city' that differ only")

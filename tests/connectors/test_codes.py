"""A clear code is missing however the source is read, and again at prediction."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import streamsel as ss
from streamsel.connectors import open_source, write_table
from streamsel.connectors.codes import without_codes
from streamsel.connectors.rows import row_batches
from tests.connectors.saved import columns, noted


@pytest.mark.parametrize("form", ["array", "table", "t.csv", "t.parquet"])
def test_codes_are_missing(form, tmp_path):
    values = np.random.default_rng(0).normal(50, 5, (200, 3)).astype(np.float32)
    values[::20, 1:] = 999.9
    table, path = pa.table(list(values.T), names=["x0", "x1", "x2"]), tmp_path / form
    if "." in form:
        write_table(table, path)
    source = without_codes(open_source({"array": values, "table": table}.get(form, path)), ["x2"])
    assert noted(source, "Read 999.9 as missing in 'x1',")
    batches = pa.concat_tables(row_batches(source, source.names, 70))
    for read in (source.read(source.names), batches):
        assert [column.null_count for column in read.columns] == [0, 10, 0]
    shards = {name: shard for shard in source.shards() for name in shard.names}
    assert list(shards) == ["x0", "x1", "x2"]
    assert shards["x1"].load()["x1"].null_count == 10
    schema, new = source.schema(["x1"]), {"x1": [999.9, 1.0]}
    assert columns(open_source(new, schema=schema)) == {"x1": [None, 1]}
    assert columns(open_source(new, schema=schema.as_is(["x1"]))) == new


def test_a_users_own_source_loses_its_codes_at_prediction():
    rng = np.random.default_rng(0)
    x = rng.normal(50, 5, 300)
    table = pa.table({"x": np.where(np.arange(300) % 20, x, -999), "y": rng.normal(x)})

    class Own(ss.Source):
        def shards(self):
            yield ss.LoadedShard(table)

    model = ss.select(Own(), "y", generate=False)
    assert model.columns == ["x"]
    assert model.predict(Own())[0] == pytest.approx(50, abs=2)
    np.testing.assert_array_equal(model.predict(Own()), model.predict(table))


def test_a_wide_file_is_searched_to_its_last_column(tmp_path):
    values = np.random.default_rng(0).normal(size=(1000, 200))
    values[990, ::20] = -999
    pq.write_table(pa.table({f"x{j}": x for j, x in enumerate(values)}), tmp_path / "wide.parquet")
    assert without_codes(open_source(tmp_path / "wide.parquet")).codes == {"x990": ("-999",)}

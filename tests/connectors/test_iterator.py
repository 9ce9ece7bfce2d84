import itertools
import tracemalloc

import numpy as np
import pyarrow as pa
import pytest

from streamsel.connectors import iterator, open_source
from streamsel.data.schema import ColumnSpec, Schema
from streamsel.errors import StreamselError
from tests.connectors.saved import columns


def reusing(as_dict=False):
    """Endless blocks in one buffer; every value of block k is k."""
    buffer = np.empty((4, 2), order="F")
    for k in itertools.count():
        buffer[:] = k
        yield {f"x{2 * k}": buffer[:, 0], f"x{2 * k + 1}": buffer[:, 1]} if as_dict else buffer


@pytest.mark.parametrize("as_dict", [False, True])
def test_looking_ahead_copies_a_reused_buffer(as_dict):
    source = open_source(reusing(as_dict))
    assert not source.repeatable
    assert source.n_rows == 4
    assert columns(source, ["x5", "x0"]) == {"x5": [2] * 4, "x0": [0] * 4}
    assert len(source.names) == 6
    for k, shard in zip(range(5), source.shards(), strict=False):
        assert list(shard.names) == [f"x{2 * k}", f"x{2 * k + 1}"]
        assert shard.load().column(1).to_pylist() == [k] * 4
    assert columns(source, ["x0"]) == {"x0": [0] * 4}


@pytest.mark.parametrize("as_dict", [False, True])
def test_holding_every_block_copies_a_reused_buffer(as_dict):
    source = iterator.repeatable(open_source(itertools.islice(reusing(as_dict), 2)))
    assert columns(source) == {f"x{at}": [at // 2] * 4 for at in range(4)}


def test_blocks_of_every_kind():
    blocks = [{"y": [1, 2]}, np.ones((2, 2)), pa.table({"site": ["a", "b"]}), np.ones(2)]
    source = open_source(iter(blocks))
    names = [name for shard in source.shards() for name in shard.names]
    assert names == ["y", "x0", "x1", "site", "x2"]
    assert [c.kind for c in source.schema(["site", "x2"]).columns] == ["category", "number"]
    with pytest.raises(StreamselError, match="used up"):
        next(source.shards())


def test_looking_ahead_is_bounded(monkeypatch):
    monkeypatch.setattr(iterator, "HELD_BYTES", 1000)
    with pytest.raises(StreamselError, match=r"'y'.*Put that column first"):
        open_source(reusing()).read(["y"])


def test_streaming_keeps_nothing():
    shards = open_source(reusing()).shards()
    tracemalloc.start()
    for _ in itertools.islice(shards, 3000):
        pass
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 30_000


@pytest.mark.parametrize(
    ("second", "message"),
    [
        ({"b": [1]}, "Block 2 .* 1 rows, but the first has 2"),
        ({"a": [3, 4]}, "Block 2 .* repeats the column 'a'"),
        ("text", "Block 2 .* rows and columns"),
    ],
)
def test_bad_blocks(second, message):
    with pytest.raises(StreamselError, match=message):
        list(open_source(iter([{"a": [1, 2]}, second])).shards())


def test_prediction_keeps_only_its_columns_and_stops_when_it_has_them():
    schema = Schema((ColumnSpec("x9", "number"), ColumnSpec("x2", "number")))
    assert columns(open_source(reusing(), schema=schema)) == {"x2": [1] * 4, "x9": [4] * 4}
    assert open_source(reusing(), schema=Schema()).n_rows == 4

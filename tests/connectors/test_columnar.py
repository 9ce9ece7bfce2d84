import errno
import gc
import os
import pickle
import tempfile
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from streamsel.connectors import open_source, write_table
from streamsel.connectors.spool import hold, spool, stack, stacked
from streamsel.connectors.tables import source as tables
from streamsel.errors import StreamselError
from tests.connectors.saved import columns, save


@pytest.mark.parametrize("name", ["t.parquet", "t.arrow"])
def test_shards_are_small_descriptions_of_bounded_size(name, tmp_path, monkeypatch):
    monkeypatch.setattr(tables, "SHARD_BYTES", 100_000)
    monkeypatch.chdir(tmp_path)
    numbers = {f"n{at}": np.arange(1000.0) + at for at in range(600)}
    table = pa.table({**numbers, **{f"t{at}": ["repeated." * 5] * 1000 for at in range(6)}})
    write_table(table, name)
    source = open_source(name)
    monkeypatch.chdir("/")
    pickled = [pickle.dumps(shard) for shard in source.shards()]
    assert max(map(len, pickled)) < 1000
    with ThreadPoolExecutor(3) as pool:
        parts = list(pool.map(lambda shard: pickle.loads(shard).load(), pickled))
    assert max(part.nbytes for part in parts) < 105_000
    assert [column for part in parts for column in part.columns] == table.columns


@pytest.mark.parametrize("rows", [range(1000), range(150, 720), range(30)])
def test_a_wide_parquet_file_has_few_columns_open_at_once(rows, tmp_path, monkeypatch):
    values = np.random.default_rng(0).normal(size=(600, 1000))
    table = pa.table({f"x{j}": x for j, x in enumerate(values)})
    table = table.append_column("k", pa.array(["a", "b", None, "c"] * 250).dictionary_encode())
    with pq.ParquetWriter(tmp_path / "wide.parquet", table.schema) as writer:
        for group in (table[:600], table[:0], table[600:650], table[650:]):
            writer.write_table(group)
    source, iter_batches = open_source(tmp_path / "wide.parquet"), pq.ParquetFile.iter_batches
    opened = [0]

    def counted(reader, size, groups, names, **options):
        opened.append(opened[-1] + len(names))
        try:
            yield from iter_batches(reader, size, groups, names, **options)
        finally:
            opened.append(opened[-1] - len(names))

    monkeypatch.setattr(pq.ParquetFile, "iter_batches", counted)
    found = pa.concat_tables(source.scan(source.names, 100, rows))
    assert found.to_pydict() == table[rows.start : rows.stop].to_pydict()
    assert 0 < max(opened) < 300


def test_a_worker_opens_its_own_copy_when_it_first_reads(tmp_path):
    write_table(pa.table({"a": [1, 2]}), path := tmp_path / "t.parquet")
    sent = pickle.dumps(next(open_source(path).shards()))
    os.utime(path, (0, 0))
    assert pickle.loads(sent).load().to_pydict() == {"a": [1, 2]}
    write_table(pa.table({"a": [1, 3]}), path)
    with pytest.raises(StreamselError, match="differs"):
        pickle.loads(sent).load()
    path.unlink()
    shard = pickle.loads(sent)
    with pytest.raises(StreamselError, match="No such file"):
        shard.load()


def test_a_file_that_changes_is_not_mixed_with_its_former_self(tmp_path):
    write_table(pa.table({"a": [1, 2]}), path := tmp_path / "t.parquet")
    source = open_source(path)
    write_table(pa.table({"a": [1, 2, 3]}), path)
    with pytest.raises(StreamselError, match="changed while"):
        source.read(["a"])


@pytest.mark.parametrize("name", ["t.parquet", "t.arrow"])
@pytest.mark.parametrize("length", [0, 100])
def test_a_cut_file_is_refused(name, length, tmp_path):
    write_table(pa.table({"a": range(100)}), path := tmp_path / name)
    with pytest.raises(StreamselError, match=f"{name}.*cut short"):
        open_source(save(tmp_path, path.read_bytes()[:length], name))


def test_row_labels_of_pandas_are_left_out(tmp_path):
    pd.DataFrame({"a": [1, 2]}, index=[9, 4]).to_parquet(tmp_path / "t.parquet")
    assert columns(open_source(tmp_path / "t.parquet")) == {"a": [1, 2]}


def test_a_folder_gives_partitions_and_the_union_of_columns(tmp_path):
    for site, table in ("a", {"n": [1]}), ("b", {"n": [2.5], "late": ["x"]}):
        (tmp_path / f"site={site}").mkdir()
        pq.write_table(pa.table(table), tmp_path / f"site={site}" / "0.parquet")
    expected = {"n": [1, 2.5], "site": ["a", "b"], "late": [None, "x"]}
    assert columns(open_source(tmp_path)) == expected
    pq.write_table(pa.table({"n": ["x"]}), tmp_path / "site=b" / "1.parquet")
    with pytest.raises(StreamselError, match="do not form one table"):
        open_source(tmp_path)


def test_missing_inputs(tmp_path):
    with pytest.raises(StreamselError, match="no Parquet files"):
        open_source(tmp_path)
    with pytest.raises(StreamselError, match=r"Cannot read .*nothing\.csv: No such file"):
        open_source(tmp_path / "nothing.csv")


def test_a_spool_lasts_as_long_as_its_shards(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    batches = [pa.record_batch({"k": pa.array([v]).dictionary_encode()}) for v in ("a", "b")]
    (shard,) = spool(batches, batches[0].schema).shards()
    gc.collect()
    assert shard.load().to_pydict() == {"k": ["a", "b"]}
    del shard
    assert os.listdir(tmp_path) == []


def test_a_failed_spool_leaves_no_file_and_keeps_the_error(tmp_path, monkeypatch):
    def batches():
        yield pa.record_batch({"a": [1]})
        raise ConnectionError("dropped")

    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    with pytest.raises(ConnectionError):
        spool(batches(), pa.schema({"a": pa.int64()}))
    assert os.listdir(tmp_path) == []


def test_a_full_disk_names_the_remedy(monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(pa.ipc, "new_file", full)
    with pytest.raises(StreamselError, match=r"No space left.*TMPDIR"):
        spool([], pa.schema({"a": pa.int64()}))


def test_an_empty_spool():
    source = spool([], pa.schema({"a": pa.string()}))
    assert (source.n_rows, [shard.load().shape for shard in source.shards()]) == (0, [(0, 1)])


def test_tables_of_changing_columns_stack_alike_in_memory_and_on_disk():
    noon = pd.Timestamp("2024-01-02 12:00:00.5", tz="Asia/Tokyo")
    first = pa.table({"n": [1], "v": [2], "at": pa.array([noon], pa.timestamp("ms", "Asia/Tokyo"))})
    second = pa.table({"n": [0.5], "v": ["b"], "at": [noon], "late": [True]})
    expected = {"n": [1, 0.5], "v": ["2", "b"], "at": [noon, noon], "late": [None, True]}
    table = stack([first, second])
    assert (table.to_pydict(), table["at"].type.tz) == (expected, "Asia/Tokyo")
    for keep in (hold, spool):
        assert columns(stacked([first, second], "the rows", keep)) == expected

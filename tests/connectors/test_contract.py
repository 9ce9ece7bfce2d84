"""One table, given in every way: each source keeps the protocol and yields the same model."""

import datetime
import gzip
import io
import json
import pickle
import sys
from functools import cache

import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.csv
import pyarrow.dataset as ds
import pyarrow.parquet as pq
import pytest
from scipy import sparse
from sklearn.datasets import dump_svmlight_file

import streamsel as ss
from streamsel import connectors
from streamsel.connectors import limits, open_source
from streamsel.connectors import spool as spooling
from streamsel.connectors.spool import spool
from streamsel.data.frame import Frame
from streamsel.data.schema import Schema

N = 240
KINDS = {
    "id": "number",
    "g/L": "number",
    "dose.mg": "number",
    "visits": "number",
    "code": "category",
    "site": "category",
    "seen": "time",
    "y": "number",
}


def make_table(seed=0):
    rng = np.random.default_rng(seed)
    level, dose = rng.normal(size=(2, N)).round(6)
    site = rng.choice(["Köln", "Oslo, N", 'the "hill"'], N)
    code = rng.choice(["007", "020", "113"], N)
    y = 2 * level - dose + 1.5 * (site == "Köln") + 1.5 * (code == "020") + rng.normal(size=N) / 2
    return pa.table(
        {
            "id": np.arange(N),
            "g/L": level,
            "dose.mg": pa.array(dose, mask=rng.random(N) < 0.05),
            "visits": rng.poisson(3, N),
            "code": code,
            "site": pa.array(site, mask=rng.random(N) < 0.05),
            "seen": [
                datetime.date(2024, 1, 1) + datetime.timedelta(int(d))
                for d in rng.integers(0, 300, N)
            ],
            "y": y.round(6),
        }
    )


def as_csv(table, **options):
    return table.to_pandas().to_csv(index=False, **options)


def written(name, content):
    def make(table, folder, _):
        data = content(table)
        (folder / name).write_bytes(data.encode() if isinstance(data, str) else data)
        return folder / name

    return make


def piped(content):
    def make(table, _, request):
        stream = io.TextIOWrapper(io.BytesIO(content(table)))
        request.getfixturevalue("monkeypatch").setattr(sys, "stdin", stream)
        return "-"

    return make


def parquet_bytes(table):
    pq.write_table(table, buffer := io.BytesIO(), row_group_size=100)
    return buffer.getvalue()


def ipc_bytes(table, writer=pa.ipc.new_file, compression=None):
    options = pa.ipc.IpcWriteOptions(compression=compression)
    with writer(buffer := io.BytesIO(), table.schema, options=options) as file:
        file.write_table(table, max_chunksize=100)
    return buffer.getvalue()


def workbook_bytes(table):
    book = openpyxl.Workbook()
    for row in [table.column_names, *(list(row.values()) for row in table.to_pylist())]:
        book.active.append(row)
    book.save(buffer := io.BytesIO())
    return buffer.getvalue()


def parquet_folder(table, folder, _):
    for part in range(12):
        pq.write_table(table.slice(20 * part, 20), folder / f"part-{part}.parquet")
    (folder / "_SUCCESS").touch()
    return folder


def spooled_csv(table, folder, request):
    request.getfixturevalue("monkeypatch").setattr(spooling, "SHARD_BYTES", 100)
    return written("t.csv", as_csv)(table, folder, request)


def queried(dialect):
    def make(table, _, request):
        database = request.getfixturevalue("make_database")(dialect)
        database.put("cases", table)
        return connectors.sql(database.url, "SELECT * FROM cases ORDER BY id")

    return make


WAYS = {
    "arrow table": lambda table, *_: table,
    "record batch": lambda table, *_: table.to_batches()[0],
    "batch reader": lambda table, *_: table.to_reader(max_chunksize=50),
    "spool": lambda table, *_: spool(table.to_batches(7), table.schema),
    "pandas": lambda table, *_: table.to_pandas().astype({"site": "category"}),
    "polars": lambda table, *_: pl.from_arrow(table),
    "dict": lambda table, *_: table.to_pydict(),
    "records": lambda table, *_: table.to_pylist(),
    "dataset": lambda *given: ds.dataset(written("t.parquet", parquet_bytes)(*given)),
    "parquet": written("t.parquet", parquet_bytes),
    "parquet folder": parquet_folder,
    "ipc": written("t.arrow", ipc_bytes),
    "compressed ipc": written("t.feather", lambda t: ipc_bytes(t, compression="zstd")),
    "ipc stream": written("t.arrows", lambda t: ipc_bytes(t, pa.ipc.new_stream)),
    "csv": written("t.csv", as_csv),
    "spooled csv": spooled_csv,
    "csv with options": lambda *given: connectors.file(
        written("t.txt", lambda t: as_csv(t, sep="~"))(*given), delimiter="~"
    ),
    "european csv": written(
        "t.csv",
        lambda t: as_csv(
            t.cast(t.schema.set(6, pa.field("seen", pa.timestamp("s")))),
            sep=";",
            decimal=",",
            date_format="%d.%m.%Y",
        ).encode("utf-8-sig"),
    ),
    "tsv": written("t.tsv", lambda t: as_csv(t, sep="\t", na_rep="NA").encode("utf-16")),
    "gzip": written("t.csv.gz", lambda t: gzip.compress(as_csv(t).encode())),
    "json lines": written(
        "t.jsonl", lambda t: "\n".join(json.dumps(row, default=str) for row in t.to_pylist())
    ),
    "xlsx": written("t.xlsx", workbook_bytes),
    "piped csv": piped(lambda t: as_csv(t).encode()),
    "piped arrow": piped(lambda t: ipc_bytes(t, pa.ipc.new_stream)),
    "sqlite": queried("sqlite"),
    "duckdb": queried("duckdb"),
    "postgres": queried("postgres"),
}


@pytest.fixture(params=WAYS)
def give(request, tmp_path_factory, monkeypatch):
    """Gives a table in one of the ways, with shards so small that there are several."""
    monkeypatch.setattr(limits, "SHARD_BYTES", 3 * 8 * N)
    return lambda table: WAYS[request.param](table, tmp_path_factory.mktemp("way"), request)


def assert_same(found, expected):
    ours, theirs = Frame(found), Frame(expected)
    for name in found.column_names:
        if KINDS[name] == "category":
            assert ours.labels(name).to_pylist() == theirs.labels(name).to_pylist()
        else:
            view = Frame.numbers if KINDS[name] == "number" else Frame.seconds
            np.testing.assert_array_equal(view(ours, name), view(theirs, name))


def test_protocol(give):
    table = make_table()
    source = open_source(give(table))
    assert source.repeatable
    assert (list(source.names), source.n_rows) == (list(KINDS), N)
    for _ in range(2):
        shards = list(source.shards())
        assert [name for shard in shards for name in shard.names] == list(KINDS)
        for shard in shards:
            loaded = pickle.loads(pickle.dumps(shard)).load()
            assert loaded.column_names == list(shard.names)
            assert_same(loaded, table)
    chosen = source.read(["y", "site", "g/L"])
    assert chosen.column_names == ["y", "site", "g/L"]
    assert_same(chosen, table)
    with pytest.raises(ss.StreamselError, match=r"'sight'.*'site'"):
        source.read(["sight"])
    schema = Schema.from_json(json.loads(json.dumps(source.schema(list(KINDS)).to_json())))
    assert {column.name: column.kind for column in schema.columns} == KINDS


def test_fingerprint_follows_the_data(give):
    table = make_table()
    source = open_source(give(table))
    changed = table.set_column(3, "visits", pa.array([*table["visits"].to_pylist()[:-1], 99]))
    assert source.fingerprint() == open_source(give(table)).fingerprint()
    assert source.fingerprint() != open_source(give(changed)).fingerprint()


@cache
def reference():
    return ss.select(make_table(), "y", key="id")


def assert_same_model(model, expected):
    assert [term.formula for term in model.terms] == [term.formula for term in expected.terms]
    for ours, theirs in zip(model.terms, expected.terms, strict=True):
        assert ours.coef == pytest.approx(theirs.coef, rel=1e-9)
        assert ours.log_p_value == pytest.approx(theirs.log_p_value, rel=1e-9)


def test_same_model_and_predictions(give):
    expected, fresh = reference(), make_table(seed=1)
    assert {"g/L", "dose.mg", "site", "code"} <= set(expected.columns)
    model = ss.select(give(make_table()), "y", key="id")
    assert_same_model(model, expected)
    predictions = [model.predict(fresh), model.predict(give(fresh)), expected.predict(give(fresh))]
    np.testing.assert_allclose(predictions, [expected.predict(fresh)] * 3, atol=1e-9)


def svmlight(values, folder):
    dump_svmlight_file(values, np.zeros(len(values)), str(folder / "t.svm"))
    return folder / "t.svm"


def headless(values, folder):
    np.savetxt(folder / "t.txt", values)
    return folder / "t.txt"


UNNAMED = {
    "row-major": lambda values, _: values,
    "column-major": lambda values, _: np.asfortranarray(values),
    "float32": lambda values, _: values.astype(np.float32),
    "objects": lambda values, _: values.astype(object),
    "lists": lambda values, _: values.tolist(),
    "csr": lambda values, _: sparse.csr_matrix(values),
    "wide pandas": lambda values, _: pd.DataFrame(values).add_prefix("x"),
    "svmlight": svmlight,
    "no header": headless,
}


@pytest.mark.parametrize("way", UNNAMED)
def test_numbered_columns_give_the_same_model(way, tmp_path):
    rng = np.random.default_rng(2)
    values = rng.integers(-40, 40, (N, 20)) / 8 * (rng.random((N, 20)) < 0.7)
    y = values[:, 3] - values[:, 17] + rng.normal(size=N)
    names = [f"x{at}" for at in range(20)]
    expected = ss.select(pa.table(list(values.T), names=names), y, generate=False)
    assert {"x3", "x17"} <= set(expected.columns)
    data = UNNAMED[way](values, tmp_path)
    found = Frame(open_source(data).read(names))
    np.testing.assert_array_equal(np.column_stack([found.numbers(n) for n in names]), values)
    model = ss.select(data, y, generate=False, drop=["target"] if way == "svmlight" else [])
    assert [term.formula for term in model.terms] == [term.formula for term in expected.terms]
    np.testing.assert_allclose(model.predict(data), expected.predict(values), atol=1e-9)

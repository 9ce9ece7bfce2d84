"""One table, given in every way: each source keeps the protocol and yields the same model."""

import datetime
import gzip
import io
import json
import os
import pickle
import sys
from functools import cache

import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.dataset as ds
import pyarrow.parquet as pq
import pytest
from scipy import sparse
from sklearn.datasets import dump_svmlight_file

import streamsel as ss
from streamsel import connectors
from streamsel.connectors import open_source
from streamsel.connectors import spool as spooling
from streamsel.connectors.spool import spool
from streamsel.connectors.tables import source as tables
from streamsel.data.frame import Frame
from streamsel.data.schema import Schema
from streamsel.features.expressions.variables import TimePart

N = 240
#: Each turn gives every form another random table.
TURNS = int(os.environ.get("STREAMSEL_TURNS", 1))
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


def as_frame(table):
    return table.to_pandas(categories=[name for name in table.column_names if name == "site"])


def european_csv(table):
    frame = table.to_pandas(date_as_object=False)
    options = {"sep": ";", "decimal": ",", "date_format": "%d.%m.%Y %H:%M"}
    return frame.to_csv(index=False, **options).encode("utf-8-sig")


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
    "pandas": lambda table, *_: as_frame(table),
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
    "european csv": written("t.csv", european_csv),
    "texts in a frame": lambda table, *_: pd.read_csv(io.StringIO(as_csv(table)), dtype=str),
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
    "mariadb": queried("mysql"),
}


@pytest.fixture(params=WAYS)
def give(request, tmp_path_factory, monkeypatch):
    """Gives a table in one of the ways, with shards so small that there are several."""
    monkeypatch.setattr(tables, "SHARD_BYTES", 3 * 8 * N)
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


def spss(table, folder, _):
    frame = table.to_pandas().map(lambda cell: int(cell) if isinstance(cell, bool) else cell)
    pytest.importorskip("pyreadstat").write_sav(frame, folder / "t.sav")
    return folder / "t.sav"


FORMS = WAYS | {"spss": spss}


@cache
def random_table(seed, draw):
    """`seed` decides the columns and their effects, and `draw` the rows."""
    plan, rng = np.random.default_rng(seed), np.random.default_rng([seed, draw])
    start, table, y = datetime.datetime(2023, 5, 1), {"id": np.arange(N)}, rng.normal(size=N) / 4
    makers = {
        "amount": lambda v: np.round(v * 10.0 ** plan.integers(-1, 6), 3),
        "count": lambda v: np.round(v * 3 + 20).astype(int),
        "dose": lambda v: np.round(v / 4, 1),
        "flag": lambda v: v > 0,
        "answer": lambda v: np.where(v > 0, "Yes", "No"),
        "code": lambda v: np.array(["007", "020", "113"])[np.digitize(v, [-0.5, 0.5])],
        "site": lambda v: np.array(["Köln", "Oslo, N", 'a "b"', "c;d"])[np.digitize(v, [-1, 0, 1])],
        "day": lambda v: [start.date() + datetime.timedelta(round(99 * x)) for x in v],
        "seen": lambda v: [start + datetime.timedelta(minutes=round(9999 * x)) for x in v],
    }
    for name in plan.permutation(list(makers))[:7].tolist():
        hidden = rng.normal(size=N)
        y += plan.choice([-1, 1]) * plan.choice([np.positive, np.sign])(hidden)
        absent = rng.random(N) < plan.choice([0, 0.05])
        table[name] = pa.array(makers[name](hidden), mask=absent)
    return pa.table({**table, "y": y.round(4)})


@cache
def reference(seed):
    return ss.select(random_table(seed, 0), "y", key="id", max_terms=12)


def assert_same_model(model, expected):
    assert [term.formula for term in model.terms] == [term.formula for term in expected.terms]
    for ours, theirs in zip(model.terms, expected.terms, strict=True):
        assert ours.coef == pytest.approx(theirs.coef, rel=1e-7)
        assert ours.log_p_value == pytest.approx(theirs.log_p_value, rel=1e-6)


@pytest.mark.parametrize("turn", range(TURNS))
@pytest.mark.parametrize("way", FORMS)
def test_a_random_table_gives_one_model_in_every_form(way, turn, tmp_path_factory, request):
    def give(table):
        return FORMS[way](table, tmp_path_factory.mktemp("way"), request)

    seed = turn + list(FORMS).index(way) % 3
    expected, fresh = reference(seed), random_table(seed, 1)
    assert len(expected.columns) >= 5
    model = ss.select(give(random_table(seed, 0)), "y", key="id", max_terms=12)
    assert_same_model(model, expected)
    predictions = [model.predict(fresh), model.predict(give(fresh)), expected.predict(give(fresh))]
    np.testing.assert_allclose(predictions, [expected.predict(fresh)] * 3, atol=1e-7)


def scored_in(database, model, table):
    database.put("cases", table)
    return database.fetch(f"{model.to_sql('cases', dialect=database.dialect)} ORDER BY id")


@pytest.mark.parametrize("turn", range(TURNS))
def test_a_random_table_gives_the_same_predictions_in_sql(any_database, turn):
    model, fresh = reference(turn), random_table(turn, 1)
    expected = model.predict(fresh)
    for at, name in enumerate(fresh.column_names):
        if name in ("answer", "site"):
            fresh = fresh.set_column(at, name, pc.utf8_upper(fresh[name]))
    np.testing.assert_allclose(model.predict(fresh), expected)
    np.testing.assert_allclose(
        scored_in(any_database, model, fresh)["prediction"], expected, atol=1e-7
    )


@pytest.mark.parametrize("way", ["pandas", "csv", "json lines", "parquet"])
@pytest.mark.parametrize("zone", ["America/New_York", "+05:30"])
def test_hours_are_those_of_the_column_s_zone(way, zone, tmp_path, request):
    hours = pd.to_timedelta(np.random.default_rng(0).integers(0, 8760, N), unit="h")
    seen = (pd.Timestamp("2023-01-01", tz="UTC") + hours).tz_convert(zone)
    source = open_source(WAYS[way](pa.table({"seen": seen, "site": ["a"] * N}), tmp_path, request))
    part = TimePart.unlimited(Frame(source.read(["seen"])), "seen", "hour")
    for given in (seen, seen.tz_convert("UTC"), seen.tz_localize(None), seen.astype(str)):
        new = open_source(pd.DataFrame({"seen": given}), schema=source.schema(["seen"]))
        np.testing.assert_array_equal(part.compute(Frame(new.read(["seen"]))), seen.hour)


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

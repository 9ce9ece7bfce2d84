"""Long text files and queries are typed, and read by rows, without any column being held whole."""

import datetime as dt
import pickle
import sqlite3
from contextlib import closing

import numpy as np
import pyarrow as pa
import pytest

import streamsel as ss
from streamsel.connectors import spool
from streamsel.connectors.database import session
from streamsel.connectors.opening import open_source
from streamsel.connectors.rows import fingerprint_by_rows, row_batches, row_shards
from streamsel.connectors.tables import columnar
from streamsel.connectors.tables import source as tables
from streamsel.connectors.text import pipe
from streamsel.connectors.values import bulk
from streamsel.model import batches

ROWS = 3000


@pytest.fixture
def lengthen(monkeypatch):
    """After a call, 3,000 rows count as long, and to read a stored column whole is an error."""

    scan = columnar.IpcStore.scan

    def in_pieces(store, positions, rows, size):
        assert size < ROWS, "Columns were read whole."
        return scan(store, positions, rows, size)

    def patch():
        for module in (tables, spool):
            monkeypatch.setattr(module, "SHARD_BYTES", 1000)
        monkeypatch.setattr(bulk, "PIECE_ROWS", 256)
        monkeypatch.setattr(spool, "BATCH_BYTES", 1000)
        monkeypatch.setattr(pipe, "BLOCK_BYTES", 50_000)
        monkeypatch.setattr(session, "_CELLS_PER_BATCH", 1000)
        monkeypatch.setattr("streamsel.connectors.rows._DIGESTED_CELLS", 2000)
        monkeypatch.setattr("streamsel.engine.checks._CLASS_ROWS", 500)
        monkeypatch.setattr("streamsel.connectors.codes._SOUGHT_CELLS", 2000)
        monkeypatch.setattr(batches, "_BATCH_CELLS", 1)
        monkeypatch.setattr(batches, "_FEWEST_ROWS", 500)
        monkeypatch.setattr(columnar.IpcStore, "scan", in_pieces)

    return patch


def rows():
    """The last row alone shows the types of `late` and `when`."""
    rng = np.random.default_rng(0)
    x, town = rng.normal(size=ROWS), rng.choice(["Ely", "Rye"], ROWS)
    days = [str(dt.date(2020, 1, 1) + dt.timedelta(day)) for day in range(ROWS - 1)]
    return {
        "x": x.tolist(),
        "town": town.tolist(),
        "late": [*rng.integers(9, size=ROWS - 1).tolist(), 0.5],
        "when": [None] * 600 + days[600:] + ["2030-01-01 12:00:00"],
        "y": rng.normal(x + (town == "Ely")).tolist(),
    }


def saved(form, folder):
    """What opens the rows afresh."""
    path, columns = folder / f"rows.{form}", rows()
    if form != "db":
        ss.connectors.write_table(pa.table(columns), path)
        return lambda: path
    with closing(sqlite3.connect(path)) as connection, connection:
        connection.execute('CREATE TABLE rows (x, town, late, "when", y)')
        records = zip(*columns.values(), strict=True)
        connection.executemany("INSERT INTO rows VALUES (?, ?, ?, ?, ?)", records)
    return lambda: ss.connectors.sql(f"sqlite:///{path}", table="rows")


@pytest.mark.parametrize("form", ["csv", "jsonl", "db"])
def test_pieces_have_the_types_of_the_whole(form, tmp_path, lengthen):
    data, names = saved(form, tmp_path), list(rows())
    whole = open_source(data()).read(names)
    lengthen()
    found = pa.concat_tables(row_batches(open_source(data()), names, 700))
    assert found.equals(whole)
    assert found.schema.types[2:4] == [pa.float64(), pa.timestamp("us")]


@pytest.mark.parametrize("form", ["csv", "jsonl", "db"])
def test_selection_and_prediction_hold_no_column(form, tmp_path, lengthen):
    data = saved(form, tmp_path)
    options = {"generate": False, "max_memory": "1MB"}
    expected = ss.select(data(), "y", **options)
    predicted = expected.predict(data())
    lengthen()
    model = ss.select(data(), "y", checkpoint=tmp_path / "run.json", **options)
    assert (model.columns, model.terms) == (["x", "town"], expected.terms)
    assert model.predict(data()) == pytest.approx(predicted)


def test_a_long_query_is_read_as_the_training_file_was(tmp_path, lengthen):
    file, query = saved("csv", tmp_path), saved("db", tmp_path)
    model = ss.select(file(), "y", generate=False)
    with closing(sqlite3.connect(tmp_path / "rows.db")) as connection, connection:
        connection.execute("UPDATE rows SET town = town || '  '")
    expected = model.predict(file())
    lengthen()
    assert model.predict(query()) == pytest.approx(expected)


def test_a_fingerprint_follows_the_last_row(tmp_path, lengthen):
    path = saved("csv", tmp_path)()
    lengthen()
    before = fingerprint_by_rows(open_source(path))
    assert fingerprint_by_rows(open_source(path)) == before
    path.write_text(path.read_text().replace("12:00:00", "13:00:00"))
    assert fingerprint_by_rows(open_source(path)) != before


@pytest.mark.parametrize("held", [np.array, lambda values: pa.table(list(values.T), ["x0", "x1"])])
def test_a_shard_of_rows_in_memory_is_sent_without_the_others(held):
    values = np.random.default_rng(0).random((20_000, 2))
    sent = pickle.dumps(row_shards(open_source(held(values)), ["x1"], 1000)[3])
    assert len(sent) < values.nbytes / 10
    (batch,) = pickle.loads(sent).batches(["x1"], 1000)
    assert batch["x1"].to_pylist() == values[3000:4000, 1].tolist()

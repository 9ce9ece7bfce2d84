"""One query as a source: types, order, parameters, safety and messages."""

import datetime as dt
import json
import logging
import sqlite3
import threading
import time
import traceback
from contextlib import closing

import numpy as np
import pyarrow as pa
import pytest

from streamsel.connectors import sql
from streamsel.connectors.database import credentials, session
from streamsel.connectors.database.queries import is_database, reopen
from streamsel.data.frame import Frame
from streamsel.data.schema import Schema
from streamsel.errors import StreamselError, StreamselWarning
from tests.connectors.postgres import PASSWORD

LOANS = {
    "id": [3, 1, 2],
    "amount": [30.5, None, 20.0],
    "grade": ["c", "a'?", None],
    "opened": [dt.datetime(2024, 3, 1, 12), dt.datetime(2024, 1, 1), None],
}


@pytest.fixture
def loans(database):
    database.put("loans", LOANS)
    return database


def whole(source):
    return source.read(source.names).to_pydict()


def saved(schema):
    return Schema.from_json(json.loads(json.dumps(schema.to_json())))


def test_rows_come_in_the_order_of_the_key(loans):
    source = sql(loans.url, "SELECT * FROM (SELECT * FROM loans ORDER BY 2) t; -- all", key="id")
    assert whole(source) == {name: [v[1], v[2], v[0]] for name, v in LOANS.items()}
    assert source.key == "id"
    kinds = [column.kind for column in source.schema(source.names).columns]
    assert kinds == ["number", "number", "category", "time"]
    assert source.fingerprint() == sql(loans.url, table="loans", key="id").fingerprint()


@pytest.mark.parametrize("key", [None, "id"])
def test_the_order_of_the_query_is_kept(any_database, key):
    any_database.put("loans", LOANS)
    for ending, wanted in [("", [3, 2, 1]), (" LIMIT 2 -- the latest", [3, 2])]:
        source = sql(any_database.url, f"SELECT id FROM loans ORDER BY id DESC{ending}", key)
        assert whole(source) == {"id": wanted}


def test_a_query_runs_once_and_leaves_the_database_free(loans):
    source = sql(loans.url, "SELECT id, random() AS noise FROM loans")
    first = source.read(["noise"])
    loans.execute("DROP TABLE loans")
    assert next(source.shards()).load().select(["noise"]) == first


def test_an_empty_result_has_its_columns(loans):
    source = sql(loans.url, "SELECT id, grade FROM loans WHERE id > 9", key="id")
    assert (whole(source), source.n_rows) == ({"id": [], "grade": []}, 0)


@pytest.mark.parametrize(
    ("condition", "parameters"),
    [
        ("grade = ? AND grade <> 'why?' AND id < ? /* ? */", ["a'?", np.int64(2)]),
        ("id = $2 AND id + $1 = $2", [0, 1]),
        ("opened < :day AND grade <> ':day'", {"day": dt.datetime(2024, 2, 1)}),
    ],
)
def test_parameters_are_bound_and_recorded(loans, condition, parameters):
    source = sql(loans.url, f"SELECT id FROM loans WHERE {condition}", parameters=parameters)
    assert whole(source) == {"id": [1]}
    assert whole(reopen(loans.url, saved(source.schema(["id"])))) == {"id": [1]}


def test_an_open_connection_is_used_as_it_is_and_left_open(loans):
    with closing(loans.connect()) as connection:
        cursor = connection if loans.dialect == "duckdb" else connection.cursor()
        cursor.execute("BEGIN")
        cursor.execute("CREATE TEMP TABLE mine AS SELECT id FROM loans")
        assert is_database(connection)
        source = sql(connection, "SELECT * FROM mine WHERE id > ?", key="id", parameters=[1])
        assert whole(source) == {"id": [2, 3]}
        cursor.execute("DROP TABLE mine")
        cursor.execute("ROLLBACK")
        cursor.close()


def test_a_file_that_this_process_has_open_can_be_read_by_url(loans):
    with closing(loans.connect()):
        assert sql(loans.url, table="loans").n_rows == 3


def test_a_connection_of_another_kind_runs_the_query_as_given(make_database):
    class Wrapper:
        def cursor(self):
            return connection.cursor()

    database = make_database("sqlite")
    database.put("loans", LOANS)
    with closing(database.connect()) as connection:
        source = sql(Wrapper(), "SELECT id FROM loans WHERE id > ?", key="id", parameters=[1])
        assert whole(source) == {"id": [2, 3]}


def test_reopening_fetches_only_the_columns_of_the_schema(loans):
    fails = {
        "sqlite": "json(grade)",
        "duckdb": "CAST(grade AS INTEGER)",
        "postgres": "CAST(grade AS INTEGER)",
    }[loans.dialect]
    loans.put("loans", {"id": [1, 2], "x": [1.5, 2.5], "y": [0, 1], "grade": ["1", "2"]})
    query = f"SELECT id, x, y, {fails} AS costly FROM loans"
    schema = saved(sql(loans.url, query, key="id").schema(["x"]))
    again = reopen(loans.url, schema)
    assert (again.n_rows, again.read(["y"]).to_pydict()) == (2, {"y": [0, 1]})
    loans.put("loans", {"id": [8, 7], "x": [4.0, 3.0], "y": [0, 1], "grade": ["a", "b"]})
    for data in (loans.url, sql(loans.url, query, key="id")):
        assert reopen(data, schema).read(["id", "x"]).to_pydict() == {"id": [7, 8], "x": [3, 4]}


def test_rows_that_change_between_two_readings_are_refused(loans):
    again = reopen(loans.url, sql(loans.url, table="loans", key="id").schema(["amount"]))
    assert again.n_rows == 3
    loans.execute("UPDATE loans SET id = 9 WHERE id = 1")
    with pytest.raises(StreamselError, match="changed"):
        again.read(["grade"])


def test_reopening_needs_a_query(loans):
    for schema in (None, Schema()):
        with pytest.raises(StreamselError, match="--query or --table"):
            reopen(loans.url, schema)


def test_repeated_and_null_keys_are_reported(loans):
    with pytest.warns(StreamselWarning, match="2 rows repeat one, such as k = 7"):
        assert sql(loans.url, "SELECT 7 AS k FROM loans", key="k").n_rows == 3
    with pytest.warns(StreamselWarning, match="null in 1 rows"):
        assert sql(loans.url, table="loans", key="grade").n_rows == 3


@pytest.mark.parametrize(
    ("query", "cause"),
    [
        ("SELECT * FROM lons", "lons"),
        ('SELECT "amont" FROM loans', "amont"),
        ("SELECT FROM WHERE", "(?i)syntax"),
        ("SELECT * FROM loans a JOIN loans b ON a.id = b.id", "2 columns named 'id'"),
        ("loans", "table="),
        ("DELETE FROM loans RETURNING id", "single SELECT"),
        ("SELECT 1; DELETE FROM loans", "single SELECT"),
        ("WITH d AS (DELETE FROM loans RETURNING id) SELECT * FROM d", "Cannot read"),
    ],
)
def test_a_bad_query_gives_one_line_and_changes_nothing(loans, query, cause):
    with pytest.raises(StreamselError, match=cause) as caught:
        whole(sql(loans.url, query))
    assert "\n" not in str(caught.value)
    assert len(loans.fetch("SELECT id FROM loans")["id"]) == 3


@pytest.mark.parametrize("dialect", ["duckdb", "postgres"])
def test_a_select_with_side_effects_is_refused(make_database, dialect):
    database = make_database(dialect)
    database.execute("CREATE SEQUENCE counter")
    with pytest.raises(StreamselError, match="read-only"):
        whole(sql(database.url, "SELECT nextval('counter') AS n"))


def test_mistakes_in_the_arguments_name_their_remedy(loans):
    for options, cause in [
        ({}, "either a query"),
        ({"table": "loans", "key": "ids"}, "Did you mean 'id'"),
        ({"query": "SELECT ? AS a, ? AS b", "parameters": [1]}, "parameter 2"),
        ({"query": "SELECT 1 AS a", "parameters": {"day": 1}}, "'day' is not used"),
        ({"query": "SELECT ? AS a", "parameters": [[1]]}, "type list"),
    ]:
        with pytest.raises(StreamselError, match=cause):
            whole(sql(loans.url, **options))


@pytest.mark.parametrize("scheme", ["sqlite", "duckdb"])
def test_a_missing_file_is_not_created(tmp_path, scheme):
    with pytest.raises(StreamselError, match="no database file"):
        whole(sql(f"{scheme}:///{tmp_path}/absent.db", table="t"))
    assert not list(tmp_path.iterdir())


def test_sqlite_columns_are_judged_by_all_their_values(make_database, monkeypatch):
    monkeypatch.setattr(session, "_CELLS_PER_BATCH", 30)
    database = make_database("sqlite")
    rows = [(i, None, 2**60 + i, i, str(i), "2024-01-31") for i in range(40)]
    rows.append((1.5, "late", 7, "", "40", None))
    with closing(sqlite3.connect(database.url.partition(":///")[2])) as connection, connection:
        connection.execute("CREATE TABLE t (real, word, big, blank, digits, day)")
        connection.executemany("INSERT INTO t VALUES (?, ?, ?, ?, ?, ?)", rows)
    source = sql(database.url, table="t")
    found = {name: values[-2:] for name, values in whole(source).items()}
    assert found == {
        "real": [39.0, 1.5],
        "word": [None, "late"],
        "big": [2**60 + 39, 7],
        "blank": [39.0, None],
        "digits": [39, 40],
        "day": [dt.date(2024, 1, 31), None],
    }
    database.execute("UPDATE t SET real = 'unknown' WHERE real = 1.5")
    with pytest.warns(StreamselWarning, match="'real'.*unknown"):
        assert whole(sql(database.url, "SELECT real FROM t"))["real"][-2:] == [39, None]


@pytest.mark.parametrize("dialect", ["duckdb", "postgres"])
def test_the_types_of_a_database_become_numbers_labels_and_times(make_database, dialect):
    database, code = make_database(dialect), "123e4567-e89b-12d3-a456-426614174000"
    database.execute("CREATE TYPE mood AS ENUM ('glad', 'sad')")
    source = sql(
        database.url,
        f"SELECT 0.3::numeric(9, 2) AS price, INTERVAL '14 months 1 day' AS span, "
        f"'glad'::mood AS mood, '{code}'::uuid AS code, 'ab'::char(4) AS padded, "
        "'infinity'::timestamp AS endless, 12345678901234567891::numeric(20, 0) AS serial",
    )
    frame = Frame(source.read(source.names))
    assert [frame.numbers(n)[0] for n in ("price", "span")] == [0.3, (365.25 + 61) * 86_400]
    assert [frame.labels(n)[0].as_py() for n in ("mood", "code", "padded")] == ["glad", code, "ab"]
    assert np.isnan(frame.seconds("endless")[0])
    assert frame.raw("serial").cast(pa.string()).to_pylist() == ["12345678901234567891"]


def failure(url, query="SELECT 1 AS a"):
    """The message of a failed read, and everything that a traceback would print."""
    with pytest.raises(StreamselError) as caught:
        whole(sql(url, query))
    assert "\n" not in str(caught.value)
    return str(caught.value), "".join(traceback.format_exception(caught.value))


def test_no_password_reaches_a_message_a_log_or_a_schema(postgres_server, caplog):
    caplog.set_level(logging.DEBUG)
    host = f"127.0.0.1:{postgres_server.port}"
    wrong = PASSWORD + "%zz#"
    for url in [
        postgres_server.url(password=wrong),
        f"postgresql+psycopg://analyst:{wrong}@{host}/postgres",
        f"postgres://analyst@{host}/postgres?password={wrong}&sslmode=disable",
        f"host=127.0.0.1 port={postgres_server.port} user=analyst password='{wrong} x'",
    ]:
        message, printed = failure(url)
        assert "password authentication failed" in message
        assert "sesame" not in printed + repr(sql(url, "SELECT 1"))
    for url in [postgres_server.url("absent"), f"oracle://analyst:{PASSWORD}@{host}/db"]:
        assert is_database(url)
        assert "sesame" not in failure(url)[1]
    assert "sesame" not in failure(postgres_server.url(), "SELECT nothing")[1]
    source = sql(f"postgresql://analyst:{PASSWORD}@{host}/postgres", "SELECT 1 AS a")
    recorded = json.dumps(source.schema(["a"]).to_json())
    assert "sesame" not in recorded + caplog.text
    assert "127.0.0.1" not in recorded


def test_a_query_that_holds_a_password_is_not_recorded(make_database):
    source = sql(make_database("sqlite").url, "SELECT 'dbname=x password=sesame' AS link")
    with pytest.warns(StreamselWarning, match="holds a password"):
        assert "sesame" not in json.dumps(source.schema(["link"]).to_json())


@pytest.mark.parametrize(
    ("url", "shown"),
    [
        ("postgresql://u:p@ss:/w?rd@h:5/db?user=a@b", "postgresql://u:***@h:5/db?user=a@b"),
        ("postgresql://me@corp:12/x@h/db", "postgresql://me@corp:***@h/db"),
        ("postgresql://h:5432/db?user=a@b", "postgresql://h:5432/db?user=a@b"),
        ("postgresql://u:a?b=c@h/db", "postgresql://u:***@h/db"),
        ("postgresql://h/db?password=a&b&port=1", "postgresql://h/db?password=***&port=1"),
        ("host=h password = 'a b\\' c' port=1", "host=h password = *** port=1"),
    ],
)
def test_passwords_are_masked_however_they_are_written(url, shown):
    assert credentials.masked(url) == shown


def test_a_dropped_connection_gives_one_message(make_database):
    database = make_database("postgres")
    name = f"dropped_{threading.get_native_id()}"

    def drop():
        waiting = f"application_name = '{name}' AND wait_event = 'PgSleep'"
        ending = f"SELECT pg_terminate_backend(pid) AS done FROM pg_stat_activity WHERE {waiting}"
        while not finished.is_set() and not database.fetch(ending)["done"]:
            time.sleep(0.02)

    finished, dropper = threading.Event(), threading.Thread(target=drop)
    dropper.start()
    try:
        message, _ = failure(
            f"{database.url}&application_name={name}",
            "SELECT g, CASE WHEN g = 50000 THEN pg_sleep(30)::text END AS pause "
            "FROM generate_series(1, 60000) g",
        )
    finally:
        finished.set()
        dropper.join()
    assert "The connection was lost" in message

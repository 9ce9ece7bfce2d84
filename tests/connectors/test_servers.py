"""What differs between databases and their drivers: keys, types, settings and ways to connect."""

import datetime as dt
import sqlite3
from contextlib import closing
from dataclasses import replace
from decimal import Decimal

import numpy as np
import pytest
import sqlalchemy

import streamsel as ss
from streamsel import connectors
from streamsel.connectors.database import session
from streamsel.connectors.database.queries import is_database
from streamsel.data.dialect import dialect_named
from streamsel.data.frame import Frame
from streamsel.features.expressions.variables import Column
from tests.connectors.test_join import columns
from tests.connectors.test_related import of_terms


def case_blind(database):
    if database.dialect == "postgres":
        database.execute("CREATE EXTENSION IF NOT EXISTS citext SCHEMA public")
    return {"postgres": "public.citext", "mysql": "VARCHAR(9)"}.get(
        database.dialect, "TEXT COLLATE NOCASE"
    )


def test_keys_match_exactly_where_the_database_ignores_case(any_database):
    text, url = case_blind(any_database), any_database.url
    any_database.execute(
        f"CREATE TABLE t (id INT, who {text})",
        f"CREATE TABLE u (name {text}, x INT, feature {text})",
        "INSERT INTO t VALUES (1, 'a'), (2, 'A'), (3, 'b'), (4, 'a ')",
        "INSERT INTO u VALUES ('a', 10, 'f'), ('A', 20, 'f'), ('B', 30, 'f')",
    )
    data = connectors.join(
        connectors.sql(url, table="t", key="id"),
        connectors.sql(url, table="u", key="name"),
        connectors.aggregate(url, table="u", key="name"),
        connectors.long(url, table="u", key="name", value="x"),
        on=["who"] * 3,
        prefixes=["own", None, "has"],
    )
    names = ["own.x", "u.sum(x)", "has.f"]
    with pytest.warns(ss.StreamselWarning, match="2 of 4 rows have no match"):
        assert columns(data, *names) == [[10, 20, None, None], [10, 20, 0, 0], [10, 20, 0, 0]]
        assert data.as_written("who").to_pylist() == ["a", "A", "b", "a "]
        assert of_terms(data, names).check_sql(url) == 0


def test_one_table_can_be_joined_twice_under_other_names():
    people, games = {"id": [1, 2], "age": [30, 40]}, {"white": [2, 1], "black": [1, 1]}
    on = [{"white": "id"}, {"black": "id"}]
    data = connectors.join(games, people, people, on=on, prefixes=["white", "black"])
    assert columns(data, "white.age", "black.age") == [[40, 30], [30, 30]]
    with pytest.raises(ss.StreamselError, match="one entry, or None, for each of the 2"):
        connectors.join(games, people, people, on=on[:1])


def test_keys_of_twenty_digits_stay_apart(make_database, monkeypatch):
    monkeypatch.setattr(session, "_CELLS_PER_BATCH", 4)
    serials = [1, 2, *(10**19 + i for i in range(5))]
    for dialect, kind in [("mysql", "DECIMAL(20)"), ("mysql", "SERIAL"), ("postgres", "NUMERIC")]:
        database = make_database(dialect)
        database.execute(
            f"CREATE TABLE t (k {kind}, x INT)",
            f"INSERT INTO t VALUES {', '.join(f'({k}, {i})' for i, k in enumerate(serials))}",
        )
        one = {"k": [Decimal(serials[4])]}
        data = connectors.join(one, connectors.sql(database.url, table="t"), key="k")
        assert columns(data, "x") == [[4]]


def test_postgres_money_enums_and_date_styles(make_database):
    database = make_database("postgres")
    database.execute(
        "CREATE TYPE mood AS ENUM ('glad', 'sad')",
        "CREATE TABLE t AS SELECT 1 AS id, 'glad'::mood AS mood, 12.34::money AS price, "
        "timestamptz '2024-02-01 04:00Z' AS asked",
        "CREATE TABLE u AS SELECT 'glad' AS mood, 1.5::money AS fee, "
        "timestamp '2024-02-01 03:00' AS at",
    )
    url = f"{database.url}%20-cDateStyle%3DSQL,DMY%20-cTimeZone%3DAsia/Kolkata"
    data = connectors.join(
        connectors.sql(url, table="t", key="id"),
        connectors.sql(url, table="u", key="mood"),
        connectors.aggregate(url, table="u", key="mood", time="at", cutoff="asked", windows="2h"),
    )
    names = ["price", "fee", "u.sum(fee, 2h)"]
    assert columns(data, *names) == [[12.34], [1.5], [1.5]]
    assert of_terms(data, names).check_sql(url) == 0


def test_postgres_long_names_stay_apart_and_tiny_numbers_do_not_underflow(make_database):
    database = make_database("postgres")
    database.put("t", {"id": [1, 2], "x": [5e-324, 1.0]})
    model = of_terms(connectors.sql(database.url, table="t", key="id"), ["x"])
    term = replace(model.terms[0], expression=Column("x", 0.0, 5e-324, 1.0), coef=0.1)
    model = replace(model, terms=tuple(replace(term, name="é" * 40 + end) for end in "ab"))
    assert model.check_sql(database.url) == 0
    found = database.fetch(model.to_sql(dialect="postgres", terms=True))
    assert list(found) == ["id", "é" * 31, "é" * 28 + "_2"]


@pytest.mark.parametrize(
    "written", ["%Y-%m-%dT%H:%M:%S", "%Y-%m-%d %H:%M", "%Y-%m-%dT%H:%M:%S.000Z"]
)
def test_sqlite_compares_a_time_as_a_moment_however_it_is_written(make_database, written):
    database, noon = make_database("sqlite"), dt.datetime(2024, 1, 1, 12)
    database.put(
        "t", {"id": range(24), "at": [noon.replace(hour=h).strftime(written) for h in range(24)]}
    )
    for condition, count in [
        ("at < :t", 12),
        ('(t."at"<=:t)', 13),
        (":t > at AND id > 0", 11),
        ("at BETWEEN :t AND :t", 1),
        ("at NOT IN (:t, :t)", 23),
        ("coalesce(at, '') = :t ORDER BY 1", 1),
        ("date(at) > date(:t, '-1 day')", 24),
    ]:
        query = f"SELECT id FROM t WHERE {condition}"
        source = connectors.sql(database.url, query, "id", parameters={"t": noon})
        assert source.n_rows == count, condition
    source = connectors.sql(
        database.url, "SELECT id, id AS x FROM t WHERE at < ?", "id", parameters=[noon]
    )
    assert len(database.fetch(of_terms(source, ["x"]).to_sql(dialect="sqlite"))["id"]) == 12


def test_a_keyword_address_with_a_socket_folder_is_no_file(tmp_path):
    address = f"host={tmp_path} user=me password=made-up dbname=none"
    assert is_database(f"host={tmp_path}") and not is_database("user=5/part.parquet")
    x = np.random.default_rng(0).normal(size=(2, 50))
    model = ss.select({"x": x[0]}, x[1], generate=False)
    for data in (address, connectors.sql(address, table="t"), "Server=a/b;Pwd=made-up"):
        with pytest.raises(ss.StreamselError) as caught:
            model.predict(data)
        assert "made-up" not in str(caught.value) and "***" in str(caught.value)


@pytest.mark.parametrize("dialect", ["sqlite", "mysql"])
def test_sqlalchemy_engines_connections_and_urls(make_database, dialect):
    database = make_database(dialect)
    database.put("t", {"id": [2, 1], "word": ["50%", "it's"]})
    engine = sqlalchemy.create_engine(database.url.replace("mysql:", "mysql+pymysql:"))
    query = "SELECT * FROM t WHERE word LIKE '%' AND id > :least"
    with engine.connect() as connection:
        for given in (engine, engine.url, connection, connection.connection):
            first = connectors.sql(given, query, "id", parameters={"least": 0})
            data = connectors.join(first, connectors.aggregate(given, table="t", key="id"))
            assert columns(data, "word", "t.count()") == [["it's", "50%"], [1, 1]]
    assert engine.pool.checkedout() == 0
    engine.dispose()


def test_mysql_is_opened_read_only(make_database):
    database = make_database("mysql")
    database.execute("CREATE SEQUENCE counter")
    with pytest.raises(ss.StreamselError, match="READ ONLY"):
        connectors.sql(database.url, "SELECT nextval(counter) AS n").read(["n"])


def test_a_query_runs_once_on_a_connection_of_another_kind():
    class Wrapper:
        def cursor(self):
            return connection.cursor()

    with closing(sqlite3.connect(":memory:")) as connection:
        connection.set_trace_callback((ran := []).append)
        source = connectors.sql(Wrapper(), "SELECT 1 AS a, 2 AS b")
        assert (source.names, columns(source, "b"), len(ran)) == (["a", "b"], [[2]], 1)


def test_one_query_with_two_parameters_gives_two_results_on_a_connection_of_another_kind():
    class Wrapper:
        def cursor(self):
            return connection.cursor()

    with closing(sqlite3.connect(":memory:")) as connection:
        database, query = Wrapper(), "SELECT 1 AS id, ? AS x"
        others = [connectors.sql(database, query, parameters=[x]) for x in (10, 20)]
        data = connectors.join({"id": [1]}, *others, key="id", prefixes=["a", "b"])
        assert columns(data, "b.x", "a.x") == [[20], [10]]


def test_postgres_gives_the_same_values_through_an_engine_and_a_url(make_database):
    database = make_database("postgres")
    database.execute(
        "CREATE TABLE t (id INT, code char(4), dose real, due timestamp, wait interval)",
        "INSERT INTO t VALUES (1, 'ab', 0.1, 'infinity', '1 month'), "
        "(2, 'c', 7, '2024-01-01', '1h')",
    )
    url = sqlalchemy.make_url(database.url).set(drivername="postgresql+psycopg2")
    url = url.update_query_dict({"options": url.query["options"].replace("-c", "-c ")})
    engine, names = sqlalchemy.create_engine(url), ["code", "dose", "due", "wait"]
    found = [columns(connectors.sql(db, table="t", key="id"), *names) for db in (engine, url)]
    due = [None, dt.datetime(2024, 1, 1)]
    assert found == [[["ab", "c"], [float(np.float32(0.1)), 7], due, [30 * 86_400, 3600]]] * 2
    model = of_terms(connectors.sql(engine, table="t", key="id"), ["dose", "wait"])
    assert model.check_sql(engine, key="code") == 0
    engine.dispose()


def test_a_sqlite_url_may_have_options(make_database):
    assert connectors.sql(f"{make_database('sqlite').url}?timeout=5", "SELECT 1 AS a").n_rows == 1


def test_mysql_types_are_read_as_its_sql_reads_them(make_database):
    database, dialect = make_database("mysql"), dialect_named("mysql")
    database.execute(
        "SET sql_mode = ''",
        "CREATE TABLE t (id INT, day DATE, flag BIT(1), size FLOAT, zip INT(5) ZEROFILL, "
        "wait TIME, stars ENUM('10', '2.5'), seen TIMESTAMP NULL)",
        "INSERT INTO t VALUES (1, '0000-00-00', 1, 1234567.5, 42, '01:00:00.0', '10', "
        "'2024-01-01 05:00'), (2, '2024-01-31', 0, 0.5, 7, '00:00:30', '2.5', '2024-01-01 07:00')",
    )
    source, names = (
        connectors.sql(database.url, table="t", key="id"),
        ["flag", "size", "zip", "wait", "stars"],
    )
    frame = Frame(source.read(names))
    numbers = [[1, 0], [1234567.5, 0.5], [42, 7], [3600, 30], [10, 2.5]]
    assert [frame.numbers(name).tolist() for name in names] == numbers
    assert columns(source, "day") == [[None, dt.date(2024, 1, 31)]]
    for view, wanted in [
        ("number", numbers),
        ("label", [frame.labels(n).to_pylist() for n in names]),
    ]:
        listing = ", ".join(f"{getattr(dialect, view)(name)} AS {name}" for name in names)
        assert list(database.fetch(f"SELECT {listing} FROM t ORDER BY id").values()) == wanted
    # The server is seven hours behind UTC, so this is 06:00 there.
    moment = dt.datetime(2024, 1, 1, 15, tzinfo=dt.timezone(dt.timedelta(hours=2)))
    early = connectors.sql(
        database.url, "SELECT id, zip FROM t WHERE seen < ?", "id", parameters=[moment]
    )
    assert columns(early, "id") == [[1]]
    assert database.fetch(of_terms(early, ["zip"]).to_sql(dialect="mysql"))["id"] == [1]


def test_related_follows_binary_keys(make_database):
    database = make_database("mysql")
    database.execute(
        "CREATE TABLE a (id BINARY(16) PRIMARY KEY, y INT)",
        "CREATE TABLE b (a BINARY(16), x INT, FOREIGN KEY (a) REFERENCES a (id))",
        "INSERT INTO a VALUES (X'ff', 1), (X'01', 2)",
        "INSERT INTO b VALUES (X'ff', 3), (X'ff', 4), (X'01', 5)",
    )
    source = connectors.related(database.url, "a")
    assert columns(source, "y", "b.sum(x)") == [[2, 1], [5, 7]]
    assert of_terms(source, ["b.sum(x)"]).check_sql(database.url) == 0


def test_mariadb_takes_many_windows_and_too_many_joins_are_refused(make_database):
    database = make_database("mysql")
    database.put("t", {"id": [1, 2], "who": [1, 1], "day": [5, 40]})
    url, first = database.url, connectors.sql(database.url, table="t", key="id")
    options = {"table": "t", "key": "who", "time": "day", "cutoff": "day", "functions": "count"}
    data = connectors.join(first, connectors.aggregate(url, windows=[*range(1, 41)], **options))
    assert of_terms(data, data.names[3:]).check_sql(url) < 1e-9
    others = [connectors.sql(url, f"SELECT id, {i} AS x{i} FROM t") for i in range(57)]
    data = connectors.join(first, *others)
    assert of_terms(data, data.names[4:]).check_sql(url) < 1e-9
    with pytest.raises(ss.StreamselError, match="joins 57 tables"):
        of_terms(data, data.names[3:]).to_sql(dialect="mysql")


def test_text_in_a_database_is_typed_as_in_a_file(database):
    texts = {"plain": ["1.5", "NA", "-2"], "euro": ["1.234,50", "2,25", "3,00"]}
    database.put("t", {"id": [1, 2, 3], **texts})
    source = connectors.sql(database.url, table="t", key="id")
    assert columns(source, *texts) == [[1.5, None, -2], [1234.5, 2.25, 3]]
    assert of_terms(source, ["plain"]).check_sql(database.url) == 0
    with pytest.raises(ss.StreamselError, match="holds 'euro' as text"):
        of_terms(source, ["euro"]).to_sql(dialect=database.dialect)

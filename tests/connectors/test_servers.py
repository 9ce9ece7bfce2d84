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
from streamsel.connectors.database import results
from streamsel.connectors.database.queries import is_database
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
        assert columns(data, "who") == [["a", "A", "b", "a "]]
        assert of_terms(data, names).check_sql(url) == 0


def test_one_table_can_be_joined_twice_under_other_names():
    people, games = {"id": [1, 2], "age": [30, 40]}, {"white": [2, 1], "black": [1, 1]}
    on = [{"white": "id"}, {"black": "id"}]
    data = connectors.join(games, people, people, on=on, prefixes=["white", "black"])
    assert columns(data, "white.age", "black.age") == [[40, 30], [30, 30]]
    with pytest.raises(ss.StreamselError, match="one entry, or None, for each of the 2"):
        connectors.join(games, people, people, on=on[:1])


def test_keys_of_twenty_digits_stay_apart(make_database, monkeypatch):
    monkeypatch.setattr(results, "_CELLS_PER_BATCH", 4)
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

"""Empty databases of each dialect, as fixtures. `conftest.py` describes them."""

import atexit
import datetime
import decimal
import functools
import os
import secrets
import sqlite3
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass

import pyarrow as pa
import pytest

from streamsel.data.dialect import dialect_named
from tests.connectors import mariadb, postgres

DIALECTS = ("sqlite", "duckdb", "postgres")


@dataclass(frozen=True)
class Database:
    dialect: str
    url: str

    def connect(self):
        """A new connection that may write. The caller closes it."""
        path = self.url.partition(":///")[2]
        if self.dialect == "sqlite":
            return sqlite3.connect(path, isolation_level=None)
        if self.dialect == "duckdb":
            import duckdb

            connection = duckdb.connect(path)
            connection.execute("SET TimeZone = 'America/Denver'")
            return connection
        if self.dialect == "mysql":
            return mariadb.connect(self.url)
        from adbc_driver_postgresql import dbapi

        return dbapi.connect(self.url, autocommit=True)

    @contextmanager
    def cursor(self):
        with closing(self.connect()) as connection:
            if self.dialect == "duckdb":
                yield connection
            else:
                with closing(connection.cursor()) as cursor:
                    yield cursor

    def execute(self, *statements):
        with self.cursor() as cursor:
            for statement in statements:
                cursor.execute(statement)

    def put(self, name, table):
        """Store an Arrow table, or a dict of columns, replacing any table of that name."""
        table = pa.table(table)
        table = pa.table({n: _decoded(table[n]) for n in table.column_names})
        quote = dialect_named(self.dialect).identifier
        with self.cursor() as cursor:
            cursor.execute(f"DROP TABLE IF EXISTS {quote(name)}")
            if self.dialect == "postgres":
                cursor.adbc_ingest(name, table)
            elif self.dialect == "mysql":
                mariadb.store(cursor, quote, name, table)
            elif self.dialect == "duckdb":
                cursor.register("incoming", table)
                cursor.execute(f"CREATE TABLE {quote(name)} AS FROM incoming")
            else:
                cursor.execute("BEGIN")
                names = ", ".join(map(quote, table.column_names))
                cursor.execute(f"CREATE TABLE {quote(name)} ({names})")
                columns = [map(_for_sqlite, column.to_pylist()) for column in table.columns]
                marks = ", ".join("?" * len(columns))
                rows = zip(*columns, strict=True)
                cursor.executemany(f"INSERT INTO {quote(name)} VALUES ({marks})", rows)
                cursor.execute("COMMIT")

    def fetch(self, query):
        """The result as a dict of lists, straight from the driver."""
        with self.cursor() as cursor:
            cursor.execute(query)
            names = [column[0] for column in cursor.description]
            rows = cursor.fetchall()
        return {name: [row[i] for row in rows] for i, name in enumerate(names)}


def create(dialect, folder):
    if dialect == "postgres":
        server, name = _server(postgres), f"test_{secrets.token_hex(6)}"
        # A schema of its own is as separate as a database, and far quicker to make.
        Database(dialect, server.url()).execute(f"CREATE SCHEMA {name}")
        return Database(dialect, f"{server.url()}?options=-csearch_path%3D{name}")
    if dialect == "mysql":
        server, name = _server(mariadb), f"test_{secrets.token_hex(6)}"
        Database(dialect, server).execute(f"CREATE DATABASE {name} CHARACTER SET utf8mb4")
        return Database(dialect, server.replace("/?", f"/{name}?"))
    made = Database(dialect, f"{dialect}:///{folder / f'test.{dialect}'}")
    made.execute("CREATE TABLE placeholder (x INTEGER)", "DROP TABLE placeholder")
    return made


@pytest.fixture(params=DIALECTS)
def database(request, tmp_path):
    return create(request.param, tmp_path)


@pytest.fixture(params=[*DIALECTS, "mysql"])
def any_database(request, tmp_path):
    return create(request.param, tmp_path)


@pytest.fixture
def make_database(tmp_path_factory):
    return lambda dialect: create(dialect, tmp_path_factory.mktemp(dialect))


@pytest.fixture
def postgres_server():
    return _server(postgres)


@functools.cache
def _server(kind):
    """One server of a kind for the whole process, whichever test folders use it."""
    name = kind.__name__.rpartition(".")[2]
    if kind.programs() is None:
        if os.environ.get(f"STREAMSEL_REQUIRE_{name.upper()}") == "1":
            pytest.fail(f"STREAMSEL_REQUIRE_{name.upper()} is set, but {name} is not installed.")
        pytest.skip(f"{name} is not installed.")
    stack = ExitStack()
    server = stack.enter_context(kind.serve())
    atexit.register(stack.close)
    return server


def _decoded(column):
    return column.cast(column.type.value_type) if pa.types.is_dictionary(column.type) else column


def _for_sqlite(value):
    if isinstance(value, datetime.date):
        return str(value)
    return float(value) if isinstance(value, decimal.Decimal) else value

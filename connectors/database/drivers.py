"""Connections to databases: opened read-only, held to one snapshot, and read in batches."""

import os
import re
import weakref
from collections import Counter
from collections.abc import Generator, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import pyarrow as pa

from streamsel.connectors.database import credentials
from streamsel.connectors.database.query import Query, bound, listed
from streamsel.connectors.database.results import ResultSet, batches_of_rows
from streamsel.data.dialect import Dialect, dialect_named
from streamsel.errors import StreamselError, require

_BATCH_ROWS = 65_536
_CONNECT_SECONDS = 15

_SCHEME = re.compile(r"(sqlite3?|duckdb|postgres(?:ql)?)(?:\+\w+)?:(?=/)", re.IGNORECASE)
_OTHER_SCHEME = re.compile(
    r"(mysql|mariadb|mssql|oracle|snowflake|redshift|bigquery|clickhouse|trino|jdbc)[\w+:]*://",
    re.IGNORECASE,
)
_KEYWORDS = re.compile(r"\s*(host|hostaddr|dbname|user|password|service)\s*=[^/]*?(\s\w+\s*=|\Z)")
_DIALECT_OF_MODULE = {
    "sqlite3": "sqlite",
    "duckdb": "duckdb",
    "_duckdb": "duckdb",
    "psycopg": "postgres",
    "psycopg2": "postgres",
    "pg8000": "postgres",
}
_LOST = re.compile(
    "terminating connection|closed the connection|no connection to|connection .*closed"
    "|closed (database|connection)|could not (receive|send) data|EOF detected",
    re.IGNORECASE,
)


def is_address(data: object) -> bool:
    """Whether `data` is a database's URL or file. Any URL with a password counts as one."""
    if not isinstance(data, str | os.PathLike):
        return False
    text = os.fspath(data)
    has_password = ":/" in text and credentials.masked(text) != text
    return bool(_dialect_of_address(text) or _OTHER_SCHEME.match(text) or has_password)


def is_connection(data: object) -> bool:
    return callable(getattr(type(data), "cursor", None))


class Session:
    """A database, connected to when first needed and again after `close`.

    Between the two, all queries on a URL see one snapshot. A connection that the caller opened
    is never begun, committed, rolled back or closed, since it may hold the caller's own work.
    """

    def __init__(self, database: Any) -> None:
        self._stack = ExitStack()
        weakref.finalize(self, self._stack.close)
        self.database = os.fspath(database) if isinstance(database, os.PathLike) else database
        self.owned = isinstance(self.database, str)
        self._connection = None if self.owned else database
        if self.owned:
            self.title = credentials.masked(self.database)
            name = _dialect_of_address(self.database)
            if name is None:
                raise StreamselError(
                    f"Cannot connect to {self.title}. Give sqlite:///file, duckdb:///file or "
                    "postgresql://user@host/database, or pass an open DB-API connection."
                )
        elif is_connection(database):
            self.title = "the open connection"
            with self._explained("use"):
                name = _dialect_of_connection(database)
        else:
            raise StreamselError(
                f"A {type(database).__name__} is not a database. Give a URL or a DB-API "
                "connection; a SQLAlchemy engine gives one with raw_connection()."
            )
        self.known_dialect = None if name is None else dialect_named(name)

    @property
    def dialect(self) -> Dialect:
        if self.known_dialect is None:
            raise StreamselError(
                "Aggregates and long tables are computed in SQLite, DuckDB or PostgreSQL, and "
                "this connection is to none of them. Compute the columns in a query of your own."
            )
        return self.known_dialect

    def close(self) -> None:
        if self.owned:
            self._connection = None
            self._stack.close()

    def names(self, query: Query) -> list[str]:
        """The columns of a query. No row is computed, if the dialect is known."""
        if self.known_dialect is None:
            names = self._first_names(*query.as_given(), query.title)
        else:
            statement = f"SELECT * FROM {query.relation(self.dialect)} AS q LIMIT 0"
            names = self._first_names(*self._bound(statement), query.title)
            names = self._without_renaming(names, query)
        ((name, count),) = Counter(names).most_common(1) or [("", 0)]
        if count != 1:
            found = f"{count} columns named {name!r}" if count else "no columns"
            raise StreamselError(
                f"There are {found} in {query.title}. List the columns, and rename with AS."
            )
        return names

    def select(self, query: Query, columns: Sequence[str]) -> ResultSet:
        """Some columns of a query."""
        if self.known_dialect is None:
            return ResultSet(self._batches(*query.as_given(), query.title), loose=True)
        rows = query.relation(self.dialect)
        return self.run(f"SELECT {listed(columns, self.dialect)} FROM {rows} AS q", query.title)

    def run(self, statement: str, title: str) -> ResultSet:
        batches = self._batches(*self._bound(statement), title)
        return ResultSet(batches, loose=self.dialect.name == "sqlite")

    def _bound(self, statement: str) -> tuple[str, list[Any]]:
        placeholder = "?"
        if self.dialect.name == "postgres":
            placeholder = "${}" if self.owned or _is_adbc(self._connection) else "%s"
        return bound(statement, self.dialect, placeholder)

    def _first_names(self, statement: str, values: Any, title: str) -> list[str]:
        with closing(self._batches(statement, values, title)) as batches:
            return list(next(batches).schema.names)

    def _without_renaming(self, names: list[str], query: Query) -> list[str]:
        """In a subquery, a second "id" becomes "id:1" in SQLite and "id_1" in DuckDB.

        Left so, a second copy of the target would be a candidate for predicting the first.
        """
        if query.text is None or query.distinct or self.dialect.name == "postgres":
            return names
        lowered = {name.lower() for name in names}
        stems = [re.sub(r"[:_]\d+$", "", name) for name in names]
        if not any(s != n and s.lower() in lowered for s, n in zip(stems, names, strict=True)):
            return names
        if self.dialect.name == "sqlite":
            found = [s if n[len(s) :][:1] == ":" else n for s, n in zip(stems, names, strict=True)]
        else:
            described = self.run(f"DESCRIBE {query.relation(self.dialect)}", query.title)
            found = described.read(["column_name"]).column(0).to_pylist()
        folded = [name.lower() for name in found]
        return names if len(set(folded)) == len(folded) else folded

    def _batches(
        self, statement: str, values: Any, title: str
    ) -> Generator[pa.RecordBatch, None, None]:
        """At least one batch, so that an empty result still has its columns."""
        connection = self._connect()
        name = self.known_dialect and self.known_dialect.name
        arguments = (statement, values) if values else (statement,)
        with self._explained(f"read {title} from"), ExitStack() as stack:
            if name == "duckdb" and not _is_adbc(connection):
                # DuckDB runs every statement in a text, and its cursors are new sessions.
                if len(connection.extract_statements(statement)) != 1:
                    raise StreamselError(f"Only a single SELECT can be read, unlike {title}.")
                result = connection.sql(statement, params=values or None)
                fetch = getattr(result, "to_arrow_reader", None) or result.fetch_arrow_reader
                reader = fetch(_BATCH_ROWS)
            else:
                cursor = connection.cursor()
                stack.callback(_close_quietly, cursor)
                if name == "sqlite" and hasattr(cursor, "row_factory"):
                    cursor.row_factory = None
                cursor.execute(*arguments)
                if not _is_adbc(connection):
                    yield from batches_of_rows(cursor)
                    return
                reader = cursor.fetch_record_batch()
            yield pa.RecordBatch.from_arrays(
                [pa.nulls(0, field.type) for field in reader.schema], schema=reader.schema
            )
            yield from reader

    def _connect(self) -> Any:
        if self._connection is None:
            opener = {"sqlite": _sqlite, "duckdb": _duckdb, "postgres": _postgres}
            with self._explained("connect to"):
                self._connection = opener[self.dialect.name](self.database, self._stack)
        return self._connection

    @contextmanager
    def _explained(self, action: str) -> Iterator[None]:
        try:
            yield
        except (StreamselError, MemoryError, Warning):
            self.close()
            raise
        except Exception as error:
            self.close()
            if "Query interrupted" in str(error):  # DuckDB's answer to Ctrl-C.
                raise KeyboardInterrupt from None
            reason = credentials.scrubbed(str(error), self.database if self.owned else "")
            reason = _first_sentences(reason) or type(error).__name__
            # The driver's own error is not chained, as it may quote the address.
            raise StreamselError(
                f"Cannot {action} {self.title}: {reason} {_remedy(action, reason)}"
            ) from None


class Snapshot:
    """One session for each database of a join, so that its queries all see the same rows."""

    def __init__(self) -> None:
        self.sessions: list[Session] = []

    def session(self, like: Session) -> Session:
        for known in self.sessions:
            if known.database == like.database:
                return known
        self.sessions.append(Session(like.database))
        return self.sessions[-1]

    def close(self) -> None:
        for session in self.sessions:
            session.close()


def _sqlite(address: str, stack: ExitStack) -> Any:
    import sqlite3

    uri = f"{_file(address).as_uri()}?mode=ro"
    connection = sqlite3.connect(uri, uri=True, isolation_level=None, check_same_thread=False)
    stack.callback(_close_quietly, connection)
    connection.execute("PRAGMA query_only = ON")
    connection.execute("BEGIN")
    connection.execute("SELECT count(*) FROM sqlite_master").fetchall()  # Starts the snapshot.
    return connection


def _duckdb(address: str, stack: ExitStack) -> Any:
    duckdb = require("duckdb", "sql")
    path = ":memory:" if re.fullmatch("duckdb:/+(:memory:)?", address) else str(_file(address))
    try:
        offline = {"autoinstall_known_extensions": False}
        connection = duckdb.connect(path, read_only=path != ":memory:", config=offline)
    except duckdb.ConnectionException:
        # This process has the file open already, and DuckDB shares it only on the same terms.
        try:
            connection = duckdb.connect(path)
        except duckdb.ConnectionException:
            connection = duckdb.connect(path, read_only=True)
    stack.callback(_close_quietly, connection)
    connection.execute("SET enable_progress_bar = false")
    connection.execute("BEGIN TRANSACTION READ ONLY")
    return connection


def _postgres(address: str, stack: ExitStack) -> Any:
    driver = require("adbc_driver_postgresql.dbapi", "sql")
    address = credentials.escaped(re.sub(r"^[\w+]+://", "postgresql://", address))
    if "connect_timeout" not in address and "PGCONNECT_TIMEOUT" not in os.environ:
        joiner = " " if "://" not in address else "&" if "?" in address else "?"
        address += f"{joiner}connect_timeout={_CONNECT_SECONDS}"
    connection = driver.connect(address, autocommit=True)
    stack.callback(_close_quietly, connection)
    with connection.cursor() as cursor:
        cursor.execute("BEGIN ISOLATION LEVEL REPEATABLE READ, READ ONLY")
        cursor.execute("SET LOCAL extra_float_digits = 3")  # Doubles pass through text exactly.
    return connection


def _file(address: str) -> Path:
    """Three slashes start a relative path and four an absolute one, as in SQLAlchemy."""
    text = re.sub(r"^[\w+]+:///?", "", address) if _SCHEME.match(address) else address
    readings = (text, unquote(text), f"/{text}")
    for reading in readings:
        if (path := Path(reading).expanduser()).is_file():
            return path.resolve()
    raise StreamselError(
        f"There is no database file {credentials.masked(address)}. "
        "A relative path follows three slashes, and an absolute one four."
    )


def _dialect_of_address(address: str) -> str | None:
    if scheme := _SCHEME.match(address):
        return dialect_named(scheme[1]).name
    with suppress(OSError, ValueError):
        if Path(address).is_file():
            with open(address, "rb") as file:
                head = file.read(16)
            if head == b"SQLite format 3\0":
                return "sqlite"
            return "duckdb" if head[8:12] == b"DUCK" and b"\0" in head[12:] else None
        if Path(address).exists():
            return None
    return "postgres" if _KEYWORDS.match(address) else None


def _dialect_of_connection(connection: Any) -> str | None:
    if _is_adbc(connection):
        vendor = str(connection.adbc_get_info().get("vendor_name")).lower()
        return {"postgresql": "postgres", "sqlite": "sqlite", "duckdb": "duckdb"}.get(vendor)
    modules = (kind.__module__.partition(".")[0] for kind in type(connection).__mro__)
    return next(filter(None, map(_DIALECT_OF_MODULE.get, modules)), None)


def _is_adbc(connection: Any) -> bool:
    return hasattr(connection, "adbc_get_info")


def _close_quietly(resource: Any) -> None:
    with suppress(Exception):  # A lost connection has been reported already.
        resource.close()


def _first_sentences(message: str) -> str:
    """A driver's message on one line, without its echo of the statement."""
    message = re.split(r"\s*Query was:|\. SQLSTATE:", message)[0]
    message = re.sub(r"(?m)^(LINE \d+:.*|\s*\^+\s*)$", "", message)
    noise = (
        r"^[A-Z_]+: |\[libpq\] |Failed to (connect|prepare query|execute query): "
        r"|Execution error \[\w+\]: |could not begin COPY: |(ERROR|FATAL):  "
    )
    line = " ".join(re.sub(noise, "", message).split())[:500]
    return line if not line or line[-1] in ".?!" else f"{line}."


def _remedy(action: str, reason: str) -> str:
    if re.search("authentication failed|no password supplied", reason):
        return "Check the user and the password, which PGPASSWORD or ~/.pgpass may also give."
    if re.search(r"\block(ed)?\b|different configuration", reason):
        return "Close the connection that is writing to it, or pass that connection."
    if action == "connect to":
        return "Check the address."
    if action == "use":
        return "Check that it is still open."
    if _LOST.search(reason):
        return "The connection was lost; run again."
    return "Check the query, and the names of its tables and columns."

"""A session on a database: statements in, batches out, and each failure as one message."""

import os
import re
import weakref
from collections import Counter
from collections.abc import Generator, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from typing import Any

import pyarrow as pa

from streamsel.connectors.database import addresses, credentials
from streamsel.connectors.database.connecting import Folder, close_quietly, connect, limit_duckdb
from streamsel.connectors.database.query import Query, bound
from streamsel.connectors.database.results import batches_of_rows, plain, stored
from streamsel.connectors.database.storage_types import Row, Types, types_of
from streamsel.connectors.tables.frames import is_a
from streamsel.connectors.tables.source import TableSource
from streamsel.data.dialect import Dialect, dialect_named
from streamsel.errors import StreamselError, require

_BATCH_ROWS = 65_536
#: The first of these that is found in what was tried and what went wrong gives the remedy.
_REMEDIES = {
    "Access denied": "Check the user and the password.",
    "No module named|Can't load plugin": "Install SQLAlchemy's driver for this database.",
    "authentication failed|no password supplied": "Check the user and the password or PGPASSWORD.",
    r"\block(ed)?\b|different configuration": "Close the connection that writes to it, or pass it.",
    "^connect to": "Check the address.",
    "^use": "Check that it is still open.",
    "(?i)terminating connection|closed the connection|no connection to|connection .*closed"
    "|closed (database|connection)|could not (receive|send) data|EOF detected": (
        "The connection was lost; run again."
    ),
    "": "Check the query, and the names of its tables and columns.",
}


class Session:
    """A database, connected to when first needed and again after `close`.

    Between the two, all queries on a URL see one snapshot. A connection that the caller opened
    is never begun, committed, rolled back or closed, since it may hold the caller's own work.
    """

    def __init__(self, database: Any) -> None:
        self._stack = ExitStack()
        weakref.finalize(self, self._stack.close)
        self.database = _unwrapped(database)
        #: Whether it is an address, so that any thread may use the connection.
        self.is_address = isinstance(self.database, str)
        self._owned = self.is_address or is_a(self.database, "sqlalchemy", "Engine")
        self._connection = None if self._owned else self.database
        path = addresses.folder_of(self.database)
        self.folder = None if path is None else Folder(path, self._connect)
        self._described: dict[str, TableSource] = {}
        self._types: dict[str, Types] = {}
        self._memory = 0.0
        if self.is_address:
            self.title = credentials.masked(self.database)
            name = "duckdb" if path else addresses.dialect_of_address(self.database)
            if name is None and "://" not in self.database:
                raise StreamselError(
                    f"Cannot connect to {self.title}. Give a URL such as sqlite:///file or "
                    "postgresql://user@host/database, a folder of tables, or an open connection."
                )
        elif addresses.is_connection(self.database):
            self.title = "the engine" if self._owned else "the open connection"
            with self._explained("use"):
                name = addresses.dialect_of_connection(self.database)
        else:
            raise StreamselError(
                f"A {type(database).__name__} is not a database. Give a URL, a DB-API "
                "connection or a SQLAlchemy engine."
            )
        self.known_dialect = None if name is None else dialect_named(name)

    @property
    def dialect(self) -> Dialect:
        if self.known_dialect is None:
            raise StreamselError(
                "Aggregates and long tables are computed in SQLite, DuckDB, PostgreSQL or MySQL, "
                "and this is none of them. Compute the columns in a query of your own."
            )
        return self.known_dialect

    def limit_memory(self, allowed: float) -> None:
        """Have a DuckDB that was opened here spill to disk whatever exceeds this many bytes."""
        self._memory = allowed
        if self._connection is not None and self.is_address and self.dialect.name == "duckdb":
            limit_duckdb(self._connection, allowed, self._stack)

    def close(self) -> None:
        if self._owned and self.folder is None:  # A folder holds no lock.
            self._connection = None
            self._stack.close()

    def names(self, query: Query) -> list[str]:
        """The columns of a query. No row is computed, if the dialect is known."""
        if self.known_dialect is None:
            # Only running the query tells them, so its rows are kept for `select`.
            rows = self._described[query.name] = self.select(query, ())
            names = list(rows.names)
        else:
            names = [name for name, _ in self._columns(query)]
        ((name, count),) = Counter(names).most_common(1) or [("", 0)]
        if count != 1:
            found = f"{count} columns named {name!r}" if count else "no columns"
            raise StreamselError(
                f"There are {found} in {query.title}. List the columns, and rename with AS."
            )
        return names

    def select(self, query: Query, columns: Sequence[str], limit: int | None = None) -> TableSource:
        """Some columns of a query."""
        if self.known_dialect is None:
            kept = self._described.pop(query.name, None)
            return kept or stored(self._batches(*query.as_given(), query.title), query.title)
        row = Row("q", self.dialect, self.types(query))
        listing = ", ".join(f"{row.readable(n)} AS {self.dialect.identifier(n)}" for n in columns)
        rows = f"{query.relation(self.dialect)} AS q{f' LIMIT {limit}' if limit else ''}"
        return self.run(f"SELECT {listing} FROM {rows}", query.title)

    def types(self, query: Query) -> Types:
        """The database's own types of a query's columns. SQLite has none."""
        if self.known_dialect is None or self.dialect.name == "sqlite":
            return {}
        if query.name not in self._types:
            whole = replace(query, distinct=())
            described = dict(self._columns(whole))
            if self.dialect.name == "postgres":  # Its drivers each have their own names for them.
                typed = (f"pg_typeof(q.{self.dialect.identifier(n)})::text" for n in described)
                listing = ", ".join(f"{sql} AS t{i}" for i, sql in enumerate(typed))
                rows = f"(SELECT * FROM {whole.relation(self.dialect)} AS q LIMIT 0) AS q"
                statement = f"SELECT {listing} FROM (SELECT 1) AS one LEFT JOIN {rows} ON TRUE"
                described = dict(zip(described, *self.records(statement, query.title), strict=True))
            self._types[query.name] = types_of(described)
        return self._types[query.name]

    def run(self, statement: str, title: str) -> TableSource:
        return stored(self._batches(*self._bound(statement), title), title)

    def records(self, statement: str, title: str) -> list[tuple[Any, ...]]:
        """A small result as Python's values."""
        batches = map(plain, self._batches(*self._bound(statement), title))
        return [row for batch in batches for row in zip(*batch.to_pydict().values(), strict=True)]

    def _bound(self, statement: str) -> tuple[str, list[Any]]:
        placeholder = "%s" if self.dialect.name in ("postgres", "mysql") else "?"
        is_adbc = self.is_address or addresses.is_adbc(self.database)
        placeholder = "${}" if self.dialect.name == "postgres" and is_adbc else placeholder
        return bound(statement, self.dialect, placeholder)

    def _columns(self, query: Query) -> list[tuple[str, object]]:
        """Their names and the driver's types, with repeats.

        In a subquery, SQLite and DuckDB would rename a second copy of the target, which would
        then be a candidate for predicting the first.
        """
        rows = query.relation(self.dialect)
        if self.dialect.name == "duckdb":
            found = [row[:2] for row in self.records(f"DESCRIBE {rows}", query.title)]
        else:
            statement = self._bound(f"SELECT * FROM {rows} AS q LIMIT 0")
            with closing(self._batches(*statement, query.title)) as batches:
                fields = next(batches).schema
            found = [(f.name, (f.metadata or {}).get(b"code", b"").decode()) for f in fields]
        if self.dialect.name not in ("sqlite", "duckdb"):
            return found
        first = {name.lower(): name for name, _ in reversed(found)}
        return [(first.get(re.sub(r":\d+$", "", name).lower(), name), t) for name, t in found]

    def _batches(
        self, statement: str, values: Any, title: str
    ) -> Generator[pa.RecordBatch, None, None]:
        """At least one batch, so that an empty result still has its columns."""
        connection = self._connect()
        name = self.known_dialect and self.known_dialect.name
        arguments = (statement, values) if values else (statement,)
        with self._explained(f"read {title} from"), ExitStack() as stack:
            if name == "duckdb" and not addresses.is_adbc(connection):
                if self.folder:
                    self.folder.provide(statement)
                # Its cursors are new sessions.
                result = connection.sql(statement, params=values or None)
                fetch = getattr(result, "to_arrow_reader", None) or result.fetch_arrow_reader
                reader = fetch(_BATCH_ROWS)
            else:
                cursor = _cursor(connection)
                stack.callback(close_quietly, cursor)
                if name == "sqlite" and hasattr(cursor, "row_factory"):
                    cursor.row_factory = None
                cursor.execute(*arguments)
                if not addresses.is_adbc(connection):
                    yield from batches_of_rows(cursor)
                    return
                reader = cursor.fetch_record_batch()
            empty = [pa.nulls(0, field.type) for field in reader.schema]
            yield pa.record_batch(empty, names=reader.schema.names)
            yield from reader

    def _connect(self) -> Any:
        if self._connection is None:
            name = self.known_dialect.name if self.known_dialect else None
            with self._explained("connect to"):
                self._connection = connect(self.database, name, self._stack)
                if self._memory:
                    self.limit_memory(self._memory)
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
            reason = credentials.scrubbed(str(error), self.database if self.is_address else "")
            reason = _first_sentences(reason) or type(error).__name__
            trouble = f"{action[:10]} {reason}"
            remedy = next(text for sign, text in _REMEDIES.items() if re.search(sign, trouble))
            # The driver's own error is not chained, as it may quote the address.
            raise StreamselError(f"Cannot {action} {self.title}: {reason} {remedy}") from None


def _unwrapped(database: Any) -> Any:
    """An address as text, an engine, or the driver's own connection."""
    if is_a(database, "sqlalchemy", "URL"):
        return database.render_as_string(hide_password=False)
    if is_a(database, "sqlalchemy", "Connection"):
        database = database.connection
    if is_a(database, "sqlalchemy", "PoolProxiedConnection"):
        return database.driver_connection
    return os.fspath(database) if isinstance(database, os.PathLike) else database


def _cursor(connection: Any) -> Any:
    if is_a(connection, "pymysql", "Connection"):  # Its usual cursor holds every row in memory.
        return connection.cursor(require("pymysql.cursors", "sql").SSCursor)
    return connection.cursor()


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

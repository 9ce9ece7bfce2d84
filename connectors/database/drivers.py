"""A session on a database: statements in, batches out, and each failure as one message."""

import os
import re
import weakref
from collections import Counter
from collections.abc import Generator, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from typing import Any

import pyarrow as pa

from streamsel.connectors.database import connecting, credentials
from streamsel.connectors.database.query import Query, bound
from streamsel.connectors.database.results import batches_of_rows, plain, stored
from streamsel.connectors.database.storage_types import Row, Types, type_named
from streamsel.connectors.tables.frames import is_a
from streamsel.connectors.tables.source import TableSource
from streamsel.data.dialect import Dialect, dialect_named
from streamsel.errors import StreamselError, require

#: With less for each of its threads, DuckDB fails where it should spill.
THREAD_BYTES = 100e6
#: The first of these that is found in what was tried and what went wrong gives the remedy.
_REMEDIES = {
    "Access denied": "Check the user and the password.",
    "No module named|Can't load plugin": "Install SQLAlchemy's driver for this database.",
    "authentication failed|no password supplied": "Check the user and the password or PGPASSWORD.",
    r"\block(ed)?\b|different configuration": "Close the connection that writes to it, or pass it.",
    "^connect to": "Check the address.",
    "^use": "Check that it is still open.",
    "Out of Memory": "Raise max_memory.",
    "(?i)terminating connection|closed the connection|no connection to|connection .*closed"
    "|closed (database|connection)|could not (receive|send) data|EOF detected": (
        "The connection was lost; run again."
    ),
    "": "Check the query, and the names of its tables and columns.",
}
#: What drivers add to a message: their prefixes, and their echo of the statement.
_NOISE = re.compile(
    r"\A[A-Z_]+: |\[libpq\] |Failed to (connect|prepare query|execute query): "
    r"|Execution error \[\w+\]: |could not begin COPY: |(ERROR|FATAL):  "
    r"|(?m:^(LINE \d+:.*|\s*\^+\s*)$)|(?s:(\s*Query was:|\. SQLSTATE:).*)"
)


class Session:
    """A database, connected to when first needed and again after `close`.

    Between the two, all queries on a URL see one snapshot. A connection that the caller opened
    is never begun, committed, rolled back or closed, since it may hold the caller's own work.
    """

    def __init__(self, database: Any) -> None:
        self._stack = ExitStack()
        weakref.finalize(self, self._stack.close)
        self.database = database = _unwrapped(database)
        self.is_address = isinstance(database, str)
        self._owned = self.is_address or is_a(database, "sqlalchemy", "Engine")
        self._connection = None if self._owned else database
        path = connecting.folder_of(database)
        self.folder = None if path is None else connecting.Folder(path, self._connect, self._stack)
        self._columns: dict[tuple[str, ...], Types] = {}
        self._results: dict[str, TableSource] = {}
        self._memory = 0.0
        if self.is_address:
            self.title = credentials.masked(database)
            name = "duckdb" if path else connecting.dialect_of_address(database)
            if name is None and "://" not in database:
                raise StreamselError(
                    f"Cannot connect to {self.title}. Give a URL such as sqlite:///file or "
                    "postgresql://user@host/database, a folder of tables, or an open connection."
                )
        elif connecting.is_connection(database):
            self.title = "the engine" if self._owned else "the open connection"
            with self._explained("use"):
                name = connecting.dialect_of_connection(database)
        else:
            raise StreamselError(
                f"A {type(database).__name__} is not a database. Give a URL, a DB-API "
                "connection or a SQLAlchemy engine."
            )
        #: The name of its dialect; empty if it is none in which statements can be written here.
        self.vendor = name or ""

    @property
    def dialect(self) -> Dialect:
        if not self.vendor:
            raise StreamselError(
                "Aggregates and long tables are computed in SQLite, DuckDB, PostgreSQL or MySQL, "
                "and this is none of them. Compute the columns in a query of your own."
            )
        return dialect_named(self.vendor)

    def limit_memory(self, allowed: float) -> None:
        """Have DuckDB spill to disk whatever exceeds this many bytes.

        Its settings hold for the whole database, so one that the user has open is left alone.
        """
        self._memory, connection = allowed, self._connection
        if not (allowed and connection and self.is_address and self.vendor == "duckdb"):
            return
        ask = "SELECT current_setting('threads'), current_setting('autoinstall_known_extensions')"
        threads, is_users = connection.execute(ask).fetchone()
        if not is_users:
            threads = min(threads, int(allowed // THREAD_BYTES))
            connection.execute(f"SET memory_limit = '{allowed:.0f}B'; SET threads = {threads}")
            spilt = connecting.scratch_folder(self._stack)
            with suppress(Exception):  # Once it has spilt, it keeps its folder.
                connection.execute(f"SET temp_directory = {self.dialect.literal(spilt)}")

    def close(self) -> None:
        if self._owned and self.folder is None:  # A folder holds no lock.
            self._connection = None
            self._stack.close()

    def names(self, query: Query) -> list[str]:
        """The columns of a query. No row is computed, if the dialect is known."""
        if self.vendor:
            return list(self.types(query))
        # Only running the query tells them, so its rows are kept for `select`.
        rows = self._results[query.name] = self.select(query, ())
        return list(rows.names)

    def types(self, query: Query) -> Types:
        """The database's own type of each of a query's columns. SQLite has none."""
        if self.vendor and (query.name, *query.distinct) not in self._columns:
            described = self._described(query).items()
            self._columns[query.name, *query.distinct] = {n: type_named(t) for n, t in described}
        return self._columns.get((query.name, *query.distinct), {})

    def select(self, query: Query, columns: Sequence[str], limit: int | None = None) -> TableSource:
        """Some columns of a query."""
        if not self.vendor:
            kept = self._results.pop(query.name, None)
            return kept or stored(self._batches(*query.as_given(), query.title), query.title)
        row = Row("q", self.dialect, self.types(query))
        listing = ", ".join(f"{row.readable(n)} AS {self.dialect.identifier(n)}" for n in columns)
        rows = f"{query.relation(self.dialect)} AS q{f' LIMIT {limit}' if limit else ''}"
        return self.run(f"SELECT {listing} FROM {rows}", query.title)

    def run(self, statement: str, title: str) -> TableSource:
        return stored(self._batches(*self._bound(statement), title), title)

    def records(self, statement: str, title: str) -> list[tuple[Any, ...]]:
        """A small result as Python's values."""
        batches = map(plain, self._batches(*self._bound(statement), title))
        return [row for batch in batches for row in zip(*batch.to_pydict().values(), strict=True)]

    def _bound(self, statement: str) -> tuple[str, list[Any]]:
        placeholder = "%s" if self.vendor in ("postgres", "mysql") else "?"
        if self.vendor == "postgres" and (self.is_address or connecting.is_adbc(self.database)):
            placeholder = "${}"
        return bound(statement, self.dialect, placeholder)

    def _described(self, query: Query) -> dict[str, Any]:
        """By column, the database's name or code for its type."""
        rows = query.relation(self.dialect)
        empty = f"SELECT * FROM {rows} AS q LIMIT 0"
        if self.vendor == "duckdb":
            names, types, *_ = zip(*self.records(f"DESCRIBE {rows}", query.title), strict=True)
        else:
            with closing(self._batches(*self._bound(empty), query.title)) as batches:
                fields = next(batches).schema
            names = fields.names
            types = tuple((field.metadata or {}).get(b"code", b"").decode() for field in fields)
        # In a subquery, SQLite and DuckDB rename a second copy of the target to "y:1", which would
        # then be a candidate for predicting the first.
        renames = self.vendor in ("sqlite", "duckdb")
        counts = Counter(re.sub(r":\d+$", "", name).lower() if renames else name for name in names)
        ((name, count),) = counts.most_common(1) or [("", 0)]
        if count != 1:
            found = f"{count} columns named {name!r}" if count else "no columns"
            raise StreamselError(
                f"There are {found} in {query.title}. List the columns, and rename with AS."
            )
        if self.vendor == "postgres":  # Its drivers each have their own names for types.
            typed = (f"pg_typeof(q.{self.dialect.identifier(name)})::text" for name in names)
            listing = ", ".join(f"{sql} AS t{i}" for i, sql in enumerate(typed))
            statement = f"SELECT {listing} FROM (SELECT 1) AS one LEFT JOIN ({empty}) AS q ON TRUE"
            (types,) = self.records(statement, query.title)
        return dict(zip(names, types, strict=True))

    def _batches(
        self, statement: str, values: Any, title: str
    ) -> Generator[pa.RecordBatch, None, None]:
        """At least one batch, so that an empty result still has its columns."""
        connection = self._connect()
        with self._explained(f"read {title} from"), ExitStack() as stack:
            if self.vendor == "duckdb" and not connecting.is_adbc(connection):
                if self.folder:
                    self.folder.provide(statement)
                result = connection.sql(statement, params=values or None)  # A cursor is a session.
                fetch = getattr(result, "to_arrow_reader", None) or result.fetch_arrow_reader
                reader = fetch(connecting.BATCH_ROWS)
            else:
                cursor = connecting.closed_by(stack, _cursor(connection))
                cursor.execute(*((statement, values) if values else (statement,)))
                if not connecting.is_adbc(connection):
                    yield from batches_of_rows(cursor)
                    return
                reader = cursor.fetch_record_batch()
            empty = [pa.nulls(0, field.type) for field in reader.schema]
            yield pa.record_batch(empty, names=reader.schema.names)
            yield from reader

    def _connect(self) -> Any:
        if self._connection is None:
            with self._explained("connect to"):
                self._connection = connecting.connect(self.database, self.vendor, self._stack)
                self.limit_memory(self._memory)
        return self._connection

    @contextmanager
    def _explained(self, action: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self.close()
            if isinstance(error, StreamselError | MemoryError | Warning):
                raise
            if "Query interrupted" in str(error):  # DuckDB's answer to Ctrl-C.
                raise KeyboardInterrupt from None
            message = credentials.scrubbed(str(error), self.database if self.is_address else "")
            reason = " ".join(_NOISE.sub("", message).split())[:500] or type(error).__name__
            reason += "" if reason[-1] in ".?!" else "."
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
    cursor = connection.cursor()
    if is_a(cursor, "sqlite3", "Cursor"):
        cursor.row_factory = None
    return cursor

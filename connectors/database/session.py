"""A session on a database: statements in, tables out, and each failure as one message."""

import os
import re
import weakref
from collections import Counter
from collections.abc import Generator, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from streamsel.connectors.database import connecting, credentials
from streamsel.connectors.database.query import Query, bound
from streamsel.connectors.spool import spool, stacked
from streamsel.connectors.tables.cells import LONG_WHOLE, WHOLE, array_of
from streamsel.connectors.tables.frames import is_a
from streamsel.connectors.tables.source import TableSource
from streamsel.data.dialect import TYPES, Dialect, dialect_named
from streamsel.errors import StreamselError, require

_CELLS_PER_BATCH = 500_000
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
        #: By the `repr` of a query, which tells apart those that differ only in their parameters.
        self._types: dict[str, dict[str, str]] = {}
        self._results: dict[str, TableSource] = {}
        self._memory = 0.0
        self.title = "the engine" if self._owned else "the open connection"
        if self.is_address:
            self.title = credentials.masked(database)
        with self._explained("use"):
            #: The name of its dialect; empty if statements cannot be written for it here.
            self.vendor = "duckdb" if path else connecting.vendor_of(database)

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

    def types(self, query: Query) -> dict[str, str]:
        """A query's columns, each with the dialects' name for its type. SQLite's have none."""
        if repr(query) not in self._types:
            self._types[repr(query)] = {
                column: next((n for n in TYPES if re.fullmatch(TYPES[n], given.lower())), "")
                for column, given in self._described(query).items()
            }
        return self._types[repr(query)]

    def select(self, query: Query, columns: Sequence[str] = (), limit: int = 0) -> TableSource:
        """Some columns of a query, or all of them."""
        types = self.types(query)
        if not self.vendor:
            return self._results.pop(repr(query), None) or self._as_given(query)
        quoted = {name: self.dialect.identifier(name) for name in columns or types}
        cells = (
            f"{self.dialect.readable(f'q.{q}', types.get(n))} AS {q}" for n, q in quoted.items()
        )
        rows = f"{query.relation(self.dialect)} AS q{f' LIMIT {limit}' if limit else ''}"
        return self.run(f"SELECT {', '.join(cells)} FROM {rows}", query.title)

    def run(self, statement: str, title: str, values: Any = None) -> TableSource:
        """A column's type may change from one batch to the next."""
        return stacked(self._batches(statement, title, values), title, spool)

    def records(self, statement: str, title: str) -> list[tuple[Any, ...]]:
        """A small result as Python's values."""
        batches = self._batches(statement, title)
        return [row for batch in batches for row in zip(*batch.to_pydict().values(), strict=True)]

    def _as_given(self, query: Query) -> TableSource:
        statement, values = query.as_given()
        return self.run(statement, query.title, values)

    def _described(self, query: Query) -> dict[str, str]:
        """By column, the database's name or code for its type."""
        if not self.vendor:  # Only running the query tells them, so its rows are kept for `select`.
            rows = self._results[repr(query)] = self._as_given(query)
            return dict.fromkeys(rows.names, "")
        relation = query.relation(self.dialect)
        empty = f"SELECT * FROM {relation} AS q LIMIT 0"
        if self.vendor == "duckdb":
            names, types, *_ = zip(*self.records(f"DESCRIBE {relation}", query.title), strict=True)
        else:
            with closing(self._batches(empty, query.title)) as batches:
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
        self, statement: str, title: str, values: Any = None
    ) -> Generator[pa.RecordBatch, None, None]:
        """At least one batch, so that an empty result still has its columns."""
        connection = self._connect()
        is_adbc = connecting.is_adbc(connection)
        if self.vendor:
            mark = {"postgres": "${}" if is_adbc else "%s", "mysql": "%s"}.get(self.vendor, "?")
            statement, values = bound(statement, self.vendor, mark)
        with self._explained(f"read {title} from"), ExitStack() as stack:
            if self.vendor == "duckdb" and not is_adbc:
                if self.folder:
                    self.folder.provide(statement)
                result = connection.sql(statement, params=values or None)  # A cursor is a session.
                fetch = getattr(result, "to_arrow_reader", None) or result.fetch_arrow_reader
                reader = fetch(connecting.BATCH_ROWS)
            else:
                cursor = connecting.closed_by(stack, _cursor(connection))
                cursor.execute(*((statement, values) if values else (statement,)))
                if not is_adbc:
                    yield from _batches_of_rows(cursor)
                    return
                reader = cursor.fetch_record_batch()
            empty = [pa.nulls(0, field.type) for field in reader.schema]
            yield _plain(pa.record_batch(empty, names=reader.schema.names))
            yield from map(_plain, reader)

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


def _batches_of_rows(cursor: Any) -> Iterator[pa.RecordBatch]:
    """A DB-API cursor's rows, after an empty batch that has the driver's code of each type."""
    fields = [pa.field(c[0], pa.null(), metadata={"code": str(c[1])}) for c in cursor.description]
    names = [field.name for field in fields]
    yield pa.RecordBatch.from_pylist([], pa.schema(fields))
    while rows := cursor.fetchmany(max(1, _CELLS_PER_BATCH // len(names))):
        if isinstance(rows[0], Mapping):
            rows = [[row[name] for name in names] for row in rows]
        yield pa.record_batch(list(map(array_of, zip(*rows, strict=True))), names=names)


def _plain(batch: pa.RecordBatch) -> pa.RecordBatch:
    """With numbers and text in place of a driver's own types."""
    columns = []
    for column in batch.columns:
        is_numeric = getattr(column.type, "type_name", None) == "numeric"
        column = getattr(column, "storage", column)
        if is_numeric:
            whole = pc.all(pc.match_substring_regex(column, WHOLE), min_count=0).as_py()
            column = column.cast(LONG_WHOLE if whole else pa.float64())
        columns.append(column)
    return pa.record_batch(columns, names=batch.schema.names)

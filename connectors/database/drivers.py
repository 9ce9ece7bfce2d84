"""A session on a database: statements in, batches out, and each failure as one message."""

import json
import os
import re
import weakref
from collections import Counter
from collections.abc import Generator, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from typing import Any

import pyarrow as pa

from streamsel.connectors.database import addresses, credentials
from streamsel.connectors.database.connecting import Folder, close_quietly, connect
from streamsel.connectors.database.query import Query, bound
from streamsel.connectors.database.results import ResultSet, batches_of_rows
from streamsel.connectors.tables.frames import is_a
from streamsel.data.dialect import Dialect, dialect_named
from streamsel.errors import StreamselError, require

_BATCH_ROWS = 65_536
#: PostgreSQL's types that drivers send as cents, as an amount with its sign, or as bytes.
_CASTS = {"money": "numeric", "citext": "text"}
_LOST = re.compile(
    "terminating connection|closed the connection|no connection to|connection .*closed"
    "|closed (database|connection)|could not (receive|send) data|EOF detected",
    re.IGNORECASE,
)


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
        self.folder = None if path is None else Folder(path)
        self._described: dict[str, ResultSet] = {}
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

    def close(self) -> None:
        if self._owned and self.folder is None:  # A folder holds no lock.
            self._connection = None
            self._stack.close()

    def names(self, query: Query) -> list[str]:
        """The columns of a query. No row is computed, if the dialect is known."""
        if self.known_dialect is None:
            # Only running the query tells them, so its rows are kept for `select`.
            rows = self._described[json.dumps(query.to_json())] = self.select(query, ())
            names = rows.names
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

    def select(self, query: Query, columns: Sequence[str], limit: int | None = None) -> ResultSet:
        """Some columns of a query."""
        if self.known_dialect is None:
            kept = self._described.pop(json.dumps(query.to_json()), None)
            return kept or ResultSet(self._batches(*query.as_given(), query.title), loose=True)
        pairs = zip(self.readable(query, columns), columns, strict=True)
        listing = ", ".join(f"{sql} AS {self.dialect.identifier(name)}" for sql, name in pairs)
        rows = f"{query.relation(self.dialect)} AS q{f' LIMIT {limit}' if limit else ''}"
        return self.run(f"SELECT {listing} FROM {rows}", query.title)

    def readable(self, query: Query, columns: Sequence[str]) -> list[str]:
        """Columns of the query, which goes by the alias `q`, cast where a driver needs it."""
        plain = [f"q.{self.dialect.identifier(name)}" for name in columns]
        if self.dialect.name != "postgres":
            return plain
        listing = ", ".join(f"pg_typeof({sql})::text AS t{i}" for i, sql in enumerate(plain))
        no_rows = f"(SELECT * FROM {query.relation(self.dialect)} AS q LIMIT 0) AS q"
        found = self.run(
            f"SELECT {listing} FROM (SELECT 1) AS one LEFT JOIN {no_rows} ON TRUE", query.title
        )
        casts = [_CASTS.get(held.rpartition(".")[2]) for held in found.records()[0]]
        return [f"{sql}::{to}" if to else sql for sql, to in zip(plain, casts, strict=True)]

    def run(self, statement: str, title: str) -> ResultSet:
        loose = self.known_dialect is None or self.dialect.name == "sqlite"
        return ResultSet(self._batches(*self._bound(statement), title), loose=loose)

    def lend(self, rows: pa.Table) -> str:
        """Let queries on a folder read a table that is in memory, and return its name."""
        self._connect().register("ss_lent", rows)
        return "ss_lent"

    def _bound(self, statement: str) -> tuple[str, list[Any]]:
        if self.known_dialect is None:
            return statement, []
        placeholder = "%s" if self.dialect.name in ("postgres", "mysql") else "?"
        if self.dialect.name == "postgres" and (
            self.is_address or addresses.is_adbc(self.database)
        ):
            placeholder = "${}"
        return bound(statement, self.dialect, placeholder)

    def _first_names(self, statement: str, values: Any, title: str) -> list[str]:
        with closing(self._batches(statement, values, title)) as batches:
            return list(next(batches).schema.names)

    def _without_renaming(self, names: list[str], query: Query) -> list[str]:
        """In a subquery, a second "id" becomes "id:1" in SQLite and "id_1" in DuckDB.

        Left so, a second copy of the target would be a candidate for predicting the first.
        """
        if query.text is None or query.distinct or self.dialect.name in ("postgres", "mysql"):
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
            if name == "duckdb" and not addresses.is_adbc(connection):
                if self.folder:
                    self.folder.provide(statement, connection)
                # DuckDB runs every statement in a text, and its cursors are new sessions.
                if len(connection.extract_statements(statement)) != 1:
                    raise StreamselError(f"Only a single SELECT can be read, unlike {title}.")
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
            yield pa.RecordBatch.from_arrays(
                [pa.nulls(0, field.type) for field in reader.schema], schema=reader.schema
            )
            yield from reader

    def _connect(self) -> Any:
        if self._connection is None:
            name = self.known_dialect.name if self.known_dialect else None
            with self._explained("connect to"):
                self._connection = connect(self.database, name, self._stack)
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


def _remedy(action: str, reason: str) -> str:
    if "Access denied" in reason:
        return "Check the user and the password."
    if re.search("No module named|Can't load plugin", reason):
        return "Install the driver that SQLAlchemy needs for this database."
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

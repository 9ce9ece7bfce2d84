"""Opening each kind of database: read-only, and held to one snapshot."""

import os
import re
import tempfile
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from typing import Any

import pyarrow as pa

from streamsel.connectors.database import credentials
from streamsel.connectors.database.addresses import file_of, folder_of
from streamsel.connectors.files import open_file
from streamsel.connectors.reading import Reading
from streamsel.connectors.rows import row_batches
from streamsel.data.dialect import dialect_named
from streamsel.errors import require

_CONNECT_SECONDS = 15
_BATCH_ROWS = 100_000
#: With less for each of its threads, DuckDB fails where it should spill.
_LEAST_THREAD_BYTES = 100e6
_OFFLINE = {"autoinstall_known_extensions": False}
_TABLE_FILE = re.compile(r"([^.].*?)\.(parquet|pq|[ct]sv(\.gz|\.zst)?)", re.IGNORECASE)
_SNAPSHOT = {
    "postgres": ["SET TRANSACTION ISOLATION LEVEL REPEATABLE READ, READ ONLY"],
    "mysql": [
        "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ",
        "START TRANSACTION WITH CONSISTENT SNAPSHOT, READ ONLY",
    ],
}


def connect(database: Any, dialect: str | None, stack: ExitStack) -> Any:
    """A DB-API connection to an address or a SQLAlchemy engine, which `stack` closes."""
    if not isinstance(database, str):
        return _pooled(database, dialect, stack)
    if folder_of(database):
        return _duckdb("duckdb:///:memory:", stack, read_only=False)
    opener = {"sqlite": _sqlite, "duckdb": _duckdb, "postgres": _postgres}.get(dialect or "")
    if opener:
        return opener(database, stack)
    sqlalchemy = require("sqlalchemy", "sql")
    url = re.sub(r"(?i)^(mysql|mariadb)://", "mysql+pymysql://", credentials.escaped(database))
    return _pooled(sqlalchemy.create_engine(url, poolclass=sqlalchemy.NullPool), dialect, stack)


class Folder:
    """Parquet and CSV files, and folders of Parquet files, as tables of DuckDB's."""

    def __init__(self, path: Path, connection: Callable[[], Any]) -> None:
        self.tables: dict[str, Path] = {}
        self._connection = connection
        self._made: set[str] = set()
        for entry in sorted(path.iterdir()):
            if entry.is_dir() and next(entry.rglob("*.parquet"), None):
                self.tables[entry.name.removesuffix(".parquet")] = entry
            elif found := _TABLE_FILE.fullmatch(entry.name):
                self.tables[found[1]] = entry  # Parquet sorts after CSV, and so is preferred.

    def provide(self, statement: str) -> None:
        """Make the tables that a statement may name. A text file is parsed only once."""
        duckdb = dialect_named("duckdb")
        for name, path in self.tables.items():
            spelt = re.escape(duckdb.identifier(name)[1:-1])
            if name in self._made or not re.search(rf"(?i)(?<!\w){spelt}(?!\w)", statement):
                continue
            table = duckdb.identifier(name)
            if path.is_dir() or path.suffix.lower() in (".parquet", ".pq"):
                files = re.sub(r"[*?\[]", r"[\g<0>]", str(path)) + "/**/*.parquet" * path.is_dir()
                rows = f"read_parquet({duckdb.literal(files)})"
                self._connection().execute(f"CREATE VIEW {table} AS FROM {rows}")
            else:
                source, verb = (
                    open_file(str(path), Reading(), None, None),
                    f"CREATE TABLE {table} AS",
                )
                for batch in row_batches(source, source.names, _BATCH_ROWS):
                    self._connection().register("ss_batch", batch)
                    self._connection().execute(f"{verb} FROM ss_batch")
                    verb = f"INSERT INTO {table}"
            self._made.add(name)

    def lend(self, rows: pa.Table) -> str:
        """Let queries read a table that is in memory, and return its name."""
        self._connection().register("ss_lent", rows)
        return "ss_lent"


def limit_duckdb(connection: Any, allowed: float, stack: ExitStack) -> None:
    """The settings hold for the whole database, so one that the user has open is left alone."""
    settings = "SELECT current_setting('threads'), current_setting('autoinstall_known_extensions')"
    threads, is_users = connection.execute(settings).fetchone()
    if is_users:
        return
    allowed = max(allowed, _LEAST_THREAD_BYTES)
    threads = min(threads, int(allowed // _LEAST_THREAD_BYTES))
    connection.execute(f"SET memory_limit = '{allowed:.0f}B'; SET threads = {threads}")
    spilt = stack.enter_context(tempfile.TemporaryDirectory(prefix="streamsel-"))
    with suppress(Exception):  # Once it has spilt, it keeps its folder.
        connection.execute(f"SET temp_directory = {dialect_named('duckdb').literal(spilt)}")


def close_quietly(resource: Any) -> None:
    with suppress(Exception):  # A lost connection has been reported already.
        resource.close()


def _pooled(engine: Any, dialect: str | None, stack: ExitStack) -> Any:
    """The pool rolls the transaction back when it takes the connection again."""
    lent = engine.raw_connection()
    stack.callback(close_quietly, lent)
    with closing(lent.cursor()) as cursor:
        for statement in _SNAPSHOT.get(dialect or "", ()):
            cursor.execute(statement)
        if dialect == "sqlite" and not lent.driver_connection.in_transaction:
            cursor.execute("BEGIN")
    return lent.driver_connection


def _sqlite(address: str, stack: ExitStack) -> Any:
    import sqlite3

    uri = f"{file_of(address).as_uri()}?mode=ro"
    connection = sqlite3.connect(uri, uri=True, isolation_level=None, check_same_thread=False)
    stack.callback(close_quietly, connection)
    connection.execute("PRAGMA query_only = ON")
    connection.execute("BEGIN")
    connection.execute("SELECT count(*) FROM sqlite_master").fetchall()  # Starts the snapshot.
    return connection


def _duckdb(address: str, stack: ExitStack, *, read_only: bool = True) -> Any:
    duckdb = require("duckdb", "sql")
    path = ":memory:" if re.fullmatch("duckdb:/+(:memory:)?", address) else str(file_of(address))
    try:
        connection = duckdb.connect(path, read_only=path != ":memory:", config=dict(_OFFLINE))
    except duckdb.ConnectionException:
        # This process has the file open already, and DuckDB shares it only on the same terms.
        try:
            connection = duckdb.connect(path)
        except duckdb.ConnectionException:
            connection = duckdb.connect(path, read_only=True)
    stack.callback(close_quietly, connection)
    connection.execute("SET enable_progress_bar = false")
    if read_only:
        connection.execute("BEGIN TRANSACTION READ ONLY")
    return connection


def _postgres(address: str, stack: ExitStack) -> Any:
    driver = require("adbc_driver_postgresql.dbapi", "sql")
    address = credentials.escaped(re.sub(r"^[\w+]+://", "postgresql://", address))
    place, mark, options = address.partition("?")
    if "://" in place:  # SQLAlchemy writes a space as +, which libpq does not undo.
        address = place + mark + options.replace("+", "%20")
    if "connect_timeout" not in address and "PGCONNECT_TIMEOUT" not in os.environ:
        joiner = " " if "://" not in address else "&" if "?" in address else "?"
        address += f"{joiner}connect_timeout={_CONNECT_SECONDS}"
    connection = driver.connect(address, autocommit=True)
    stack.callback(close_quietly, connection)
    with connection.cursor() as cursor:
        cursor.execute("BEGIN ISOLATION LEVEL REPEATABLE READ, READ ONLY")
        cursor.execute("SET LOCAL extra_float_digits = 3")  # Doubles pass through text exactly.
    return connection

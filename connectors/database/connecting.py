"""Opening each kind of database: read-only, and held to one snapshot."""

import os
import re
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from typing import Any

from streamsel.connectors.database import credentials
from streamsel.connectors.database.addresses import file_of, folder_of
from streamsel.data.dialect import dialect_named
from streamsel.errors import require

_CONNECT_SECONDS = 15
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

    def __init__(self, path: Path) -> None:
        self.tables: dict[str, Path] = {}
        self._made: set[str] = set()
        for entry in sorted(path.iterdir()):
            if entry.is_dir() and next(entry.rglob("*.parquet"), None):
                self.tables[entry.name.removesuffix(".parquet")] = entry
            elif found := _TABLE_FILE.fullmatch(entry.name):
                self.tables[found[1]] = entry  # Parquet sorts after CSV, and so is preferred.

    def provide(self, statement: str, connection: Any) -> None:
        """Make the tables that a statement may name. A text file is parsed only once."""
        duckdb = dialect_named("duckdb")
        for name, path in self.tables.items():
            spelt = re.escape(duckdb.identifier(name)[1:-1])
            if name in self._made or not re.search(rf"(?i)(?<!\w){spelt}(?!\w)", statement):
                continue
            files = re.sub(r"[*?\[]", r"[\g<0>]", str(path)) + "/**/*.parquet" * path.is_dir()
            if path.is_dir() or path.suffix.lower() in (".parquet", ".pq"):
                kind, rows = "VIEW", f"read_parquet({duckdb.literal(files)})"
            else:
                kind, rows = "TABLE", f"read_csv({duckdb.literal(files)}, sample_size = -1)"
            connection.execute(f"CREATE {kind} {duckdb.identifier(name)} AS FROM {rows}")
            self._made.add(name)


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
    if "connect_timeout" not in address and "PGCONNECT_TIMEOUT" not in os.environ:
        joiner = " " if "://" not in address else "&" if "?" in address else "?"
        address += f"{joiner}connect_timeout={_CONNECT_SECONDS}"
    connection = driver.connect(address, autocommit=True)
    stack.callback(close_quietly, connection)
    with connection.cursor() as cursor:
        cursor.execute("BEGIN ISOLATION LEVEL REPEATABLE READ, READ ONLY")
        cursor.execute("SET LOCAL extra_float_digits = 3")  # Doubles pass through text exactly.
    return connection

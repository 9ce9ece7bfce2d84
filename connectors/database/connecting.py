"""Telling a database from other data, and opening it: read-only, and held to one snapshot."""

import os
import re
import tempfile
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from streamsel.connectors.database import credentials
from streamsel.connectors.files import FileSource
from streamsel.connectors.reading import Reading
from streamsel.connectors.rows import row_batches
from streamsel.connectors.tables.frames import is_a
from streamsel.connectors.writing import write_tables
from streamsel.data.dialect import dialect_named
from streamsel.errors import StreamselError, require

_SCHEME = re.compile(r"(?i)(sqlite3?|duckdb|postgres(?:ql)?|mysql|mariadb)(?:\+\w+)?:(?=/)")
_OTHER_SCHEME = re.compile(
    r"(?i)((mssql|oracle|snowflake|redshift|bigquery|clickhouse|trino|databricks|jdbc)[\w+:]*"
    r"|\w+\+\w+)://"
)
#: PostgreSQL's settings. One alone with a slash may be a partition's path, as in user=5/a.parquet.
_KEYWORDS = re.compile(
    r"(?s)\s*(host\s*=\s*'?/|(host|hostaddr|port|dbname|user|password|service|sslmode)\s*="
    r"([^/]*\Z|.*\s\w+\s*=))"
)
#: By dialect: the modules of its drivers, and the names that SQLAlchemy and ADBC have for it.
_DRIVERS = {
    "sqlite": ("sqlite3", "sqlite"),
    "duckdb": ("duckdb", "_duckdb"),
    "postgres": ("psycopg", "psycopg2", "pg8000", "postgresql"),
    "mysql": ("pymysql", "mysqldb", "mysql", "mariadb"),
}
_SNAPSHOT = {
    "postgres": ["SET TRANSACTION ISOLATION LEVEL REPEATABLE READ, READ ONLY"],
    "mysql": [
        "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ",
        "START TRANSACTION WITH CONSISTENT SNAPSHOT, READ ONLY",
    ],
}
_TABLE_FILE = re.compile(r"(?i)([^.].*?)\.(parquet|pq|[ct]sv(\.gz|\.zst)?)")
_CONNECT_SECONDS = 15
BATCH_ROWS = 65_536


def is_reachable(data: object) -> bool:
    """Whether `data` is a connection, a database's URL or file, or any text with a password."""
    if not isinstance(data, str | os.PathLike):
        return _is_connection(data)
    text = os.fspath(data)
    has_password = credentials.masked(text) != text and not os.path.exists(text)
    return bool(_dialect_of_address(text) or _OTHER_SCHEME.match(text) or has_password)


def _is_connection(data: object) -> bool:
    """Whether `data` is an open connection, or one of SQLAlchemy's engines or URLs."""
    alchemy = any(is_a(data, "sqlalchemy", name) for name in ("Engine", "Connection", "URL"))
    return alchemy or callable(getattr(type(data), "cursor", None))


def is_adbc(connection: Any) -> bool:
    return hasattr(connection, "adbc_get_info")


def folder_of(address: object) -> Path | None:
    """The folder of tables that an address names, by itself or after duckdb:///."""
    text = os.fspath(address) if isinstance(address, str | os.PathLike) else ""
    path = os.path.expanduser(text.removeprefix("duckdb:///"))
    return Path(path).resolve() if os.path.isdir(path) else None


def _dialect_of_address(address: str) -> str:
    if scheme := _SCHEME.match(address):
        return dialect_named(scheme[1]).name
    if not os.path.exists(address):
        return "postgres" if _KEYWORDS.match(address) else ""
    head = b""
    if os.path.isfile(address):  # Reading from a pipe would use it up.
        with suppress(OSError), open(address, "rb") as file:
            head = file.read(16)
    if head == b"SQLite format 3\0":
        return "sqlite"
    return "duckdb" if head[8:12] == b"DUCK" and b"\0" in head[12:] else ""


def vendor_of(database: Any) -> str:
    """The dialect of an address, an engine or a connection; empty if it is of another database."""
    if isinstance(database, str):
        if (name := _dialect_of_address(database)) or "://" in database:
            return name
        raise StreamselError(
            f"Cannot connect to {credentials.masked(database)}. Give a URL such as sqlite:///file "
            "or postgresql://user@host/database, a folder of tables, or an open connection."
        )
    if not _is_connection(database):
        raise StreamselError(
            f"A {type(database).__name__} is not a database. Give a URL, a DB-API "
            "connection or a SQLAlchemy engine."
        )
    names = {kind.__module__.partition(".")[0].lower() for kind in type(database).__mro__}
    if is_a(database, "sqlalchemy", "Engine"):
        names = {database.dialect.name} - {"duckdb"}  # That one wraps the driver's connection.
    elif is_adbc(database):
        names = {str(database.adbc_get_info().get("vendor_name")).lower()}
    return next((name for name, drivers in _DRIVERS.items() if names.intersection(drivers)), "")


def connect(database: Any, dialect: str, stack: ExitStack) -> Any:
    """A DB-API connection to an address or a SQLAlchemy engine, which `stack` closes."""
    if isinstance(database, str):
        if opener := {"sqlite": _sqlite, "duckdb": _duckdb, "postgres": _postgres}.get(dialect):
            return opener(database, stack)
        sqlalchemy = require("sqlalchemy", "sql")
        url = re.sub(r"(?i)^(mysql|mariadb)://", "mysql+pymysql://", credentials.escaped(database))
        database = sqlalchemy.create_engine(url, poolclass=sqlalchemy.NullPool)
    lent = closed_by(stack, database.raw_connection())  # The pool then rolls it back.
    with closing(lent.cursor()) as cursor:
        for statement in _SNAPSHOT.get(dialect, ()):
            cursor.execute(statement)
        if dialect == "sqlite" and not lent.driver_connection.in_transaction:
            cursor.execute("BEGIN")
    return lent.driver_connection


def closed_by(stack: ExitStack, resource: Any) -> Any:
    """The resource. Closing it raises nothing, as a lost connection has been reported already."""

    def close() -> None:
        with suppress(Exception):
            resource.close()

    stack.callback(close)
    return resource


def scratch_folder(stack: ExitStack) -> str:
    return stack.enter_context(tempfile.TemporaryDirectory(prefix="streamsel-"))


class Folder:
    """Parquet and CSV files, and folders of Parquet files, as tables of DuckDB's."""

    def __init__(self, path: Path, connection: Callable[[], Any], stack: ExitStack) -> None:
        self.tables: dict[str, Path] = {}
        self.connection, self._stack, self._made = connection, stack, set[str]()
        for entry in sorted(path.iterdir()):
            if entry.is_dir() and next(entry.rglob("*.parquet"), None):
                self.tables[entry.name.removesuffix(".parquet")] = entry
            elif found := _TABLE_FILE.fullmatch(entry.name):
                self.tables[found[1]] = entry  # Parquet sorts after CSV, and so is preferred.

    def provide(self, statement: str) -> None:
        """Make the views that a statement may name. A text file is copied, to hold no memory."""
        duckdb, connection = dialect_named("duckdb"), self.connection()
        for name, path in self.tables.items():
            table = duckdb.identifier(name)
            mention = rf"(?i)(?<!\w){re.escape(table[1:-1])}(?!\w)"
            if name in self._made or not re.search(mention, statement):
                continue
            if not path.is_dir() and path.suffix.lower() not in (".parquet", ".pq"):
                source = FileSource(str(path), Reading())
                path = Path(scratch_folder(self._stack), "copy.parquet")
                write_tables(row_batches(source, source.names, BATCH_ROWS), path)
            files = re.sub(r"[*?\[]", r"[\g<0>]", str(path)) + "/**/*.parquet" * path.is_dir()
            connection.execute(f"CREATE VIEW {table} AS FROM read_parquet({duckdb.literal(files)})")
            self._made.add(name)


def _file_of(address: str) -> Path:
    """Three slashes start a relative path and four an absolute one, as in SQLAlchemy."""
    text = re.sub(r"^[\w+]+:///?", "", address) if _SCHEME.match(address) else address
    for reading in (text, unquote(text.partition("?")[0]), f"/{text}"):
        if (path := Path(reading).expanduser()).is_file():
            return path.resolve()
    raise StreamselError(
        f"There is no database file {credentials.masked(address)}. "
        "A relative path follows three slashes, and an absolute one four."
    )


def _sqlite(address: str, stack: ExitStack) -> Any:
    import sqlite3

    uri = f"{_file_of(address).as_uri()}?mode=ro"
    connection = sqlite3.connect(uri, uri=True, isolation_level=None, check_same_thread=False)
    closed_by(stack, connection).execute("PRAGMA query_only = ON")
    connection.execute("BEGIN")
    connection.execute("SELECT count(*) FROM sqlite_master").fetchall()  # Starts the snapshot.
    return connection


def _duckdb(address: str, stack: ExitStack) -> Any:
    duckdb, folder = require("duckdb", "sql"), folder_of(address)
    in_memory = bool(folder or re.fullmatch("duckdb:/+(:memory:)?", address))
    path = ":memory:" if in_memory else str(_file_of(address))
    offline = {"autoinstall_known_extensions": False}
    try:
        connection = duckdb.connect(path, read_only=not in_memory, config=offline)
    except duckdb.ConnectionException:
        # This process has the file open already, and DuckDB shares it only on the same terms.
        try:
            connection = duckdb.connect(path)
        except duckdb.ConnectionException:
            connection = duckdb.connect(path, read_only=True)
    closed_by(stack, connection).execute("SET enable_progress_bar = false")
    return connection if folder else connection.execute("BEGIN TRANSACTION READ ONLY")


def _postgres(address: str, stack: ExitStack) -> Any:
    driver = require("adbc_driver_postgresql.dbapi", "sql")
    address = credentials.escaped(re.sub(r"^[\w+]+://", "postgresql://", address))
    place, mark, options = address.partition("?")
    if "://" in place:  # SQLAlchemy writes a space as +, which libpq does not undo.
        address = place + mark + options.replace("+", "%20")
    if "connect_timeout" not in address and "PGCONNECT_TIMEOUT" not in os.environ:
        joiner = " " if "://" not in place else "&" if mark else "?"
        address += f"{joiner}connect_timeout={_CONNECT_SECONDS}"
    connection = closed_by(stack, driver.connect(address, autocommit=True))
    with connection.cursor() as cursor:
        cursor.execute("BEGIN ISOLATION LEVEL REPEATABLE READ, READ ONLY")
        cursor.execute("SET LOCAL extra_float_digits = 3")  # Doubles pass through text exactly.
    return connection

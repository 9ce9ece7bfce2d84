"""Telling a database from other data, and which kind of database it is."""

import os
import re
from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from streamsel.connectors.database import credentials
from streamsel.connectors.tables.frames import is_a
from streamsel.data.dialect import dialect_named
from streamsel.errors import StreamselError

_SCHEME = re.compile(
    r"(sqlite3?|duckdb|postgres(?:ql)?|mysql|mariadb)(?:\+\w+)?:(?=/)", re.IGNORECASE
)
_OTHER_SCHEME = re.compile(
    r"((mssql|oracle|snowflake|redshift|bigquery|clickhouse|trino|databricks|jdbc)[\w+:]*"
    r"|\w+\+\w+)://",
    re.IGNORECASE,
)
#: PostgreSQL's settings. One alone with a slash may be a partition's path, as in user=5/a.parquet.
_KEYWORDS = re.compile(
    r"\s*(host\s*=\s*'?/|(host|hostaddr|port|dbname|user|password|service|sslmode)\s*="
    r"([^/]*\Z|.*\s\w+\s*=))",
    re.DOTALL,
)
_DIALECT_OF_MODULE = {
    "sqlite3": "sqlite",
    **dict.fromkeys(["duckdb", "_duckdb"], "duckdb"),
    **dict.fromkeys(["psycopg", "psycopg2", "pg8000"], "postgres"),
    **dict.fromkeys(["pymysql", "MySQLdb", "mysql"], "mysql"),
}
_DIALECT_OF_VENDOR = {
    **{name: name for name in ("sqlite", "duckdb", "mysql")},
    "postgresql": "postgres",
    "mariadb": "mysql",
}


def is_address(data: object) -> bool:
    """Whether `data` is a database's URL or file. Any other text with a password counts as one."""
    if not isinstance(data, str | os.PathLike):
        return False
    text = os.fspath(data)
    has_password = credentials.masked(text) != text and not os.path.exists(text)
    return bool(dialect_of_address(text) or _OTHER_SCHEME.match(text) or has_password)


def is_connection(data: object) -> bool:
    """Whether `data` is an open connection, or one of SQLAlchemy's engines or URLs."""
    alchemy = any(is_a(data, "sqlalchemy", name) for name in ("Engine", "Connection", "URL"))
    return alchemy or callable(getattr(type(data), "cursor", None))


def is_adbc(connection: Any) -> bool:
    return hasattr(connection, "adbc_get_info")


def folder_of(address: object) -> Path | None:
    """The folder of tables that an address names, by itself or after duckdb:///."""
    if not isinstance(address, str | os.PathLike):
        return None
    text = os.fspath(address).removeprefix("duckdb:///")
    path = os.path.expanduser(text)
    return Path(path).resolve() if text and os.path.isdir(path) else None


def file_of(address: str) -> Path:
    """Three slashes start a relative path and four an absolute one, as in SQLAlchemy."""
    text = re.sub(r"^[\w+]+:///?", "", address) if _SCHEME.match(address) else address
    readings = (text, unquote(text), unquote(text.partition("?")[0]), f"/{text}")
    for reading in readings:
        if (path := Path(reading).expanduser()).is_file():
            return path.resolve()
    raise StreamselError(
        f"There is no database file {credentials.masked(address)}. "
        "A relative path follows three slashes, and an absolute one four."
    )


def dialect_of_address(address: str) -> str | None:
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


def dialect_of_connection(connection: Any) -> str | None:
    if is_a(connection, "sqlalchemy", "Engine"):
        name = connection.dialect.name
        return None if name == "duckdb" else _DIALECT_OF_VENDOR.get(name)  # It wraps the driver.
    if is_adbc(connection):
        return _DIALECT_OF_VENDOR.get(str(connection.adbc_get_info().get("vendor_name")).lower())
    modules = (kind.__module__.partition(".")[0] for kind in type(connection).__mro__)
    return next(filter(None, map(_DIALECT_OF_MODULE.get, modules)), None)

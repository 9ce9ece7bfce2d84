"""SQL dialects: one protocol, and a module for each database."""

from streamsel.data.dialect.base import FUNCTIONS, TIME_PARTS, TYPES, Dialect, View
from streamsel.data.dialect.mysql import MySQL
from streamsel.data.dialect.postgres import DuckDB, Postgres
from streamsel.data.dialect.spark import Spark
from streamsel.data.dialect.sqlite import SQLite
from streamsel.data.dialect.translated import BigQuery, Snowflake, SQLServer
from streamsel.errors import unknown

__all__ = ["FUNCTIONS", "TIME_PARTS", "TYPES", "Dialect", "View", "dialect_named"]

_DIALECTS = {
    kind.name: kind()
    for kind in (DuckDB, SQLite, Postgres, MySQL, Spark, Snowflake, BigQuery, SQLServer)
}
_OTHER_NAMES = {
    "postgresql": "postgres",
    "sqlite3": "sqlite",
    "mariadb": "mysql",
    "mssql": "sqlserver",
    "tsql": "sqlserver",
}


def dialect_named(name: str) -> Dialect:
    spelt = str(name).lower()
    found = _DIALECTS.get(_OTHER_NAMES.get(spelt, spelt))
    if found is None:
        raise unknown("SQL dialect", name, _DIALECTS)
    return found

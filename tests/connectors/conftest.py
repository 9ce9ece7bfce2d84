"""Database fixtures. Tests in other folders import them from `tests.connectors.databases`.

database         an empty `Database`; the test runs once for SQLite, DuckDB and PostgreSQL
any_database     the same, and once more for MariaDB, whose dialect is "mysql"
make_database    `make_database("postgres")` gives an empty `Database` of that dialect
postgres_server  the running server: `.port`, `.url(database, password)`

A `Database` has `.dialect`, `.url`, `.put(name, table)`, `.execute(*statements)`,
`.fetch(query)` and `.connect()`. Without a server installed its tests are skipped, or fail
if STREAMSEL_REQUIRE_POSTGRES=1 or STREAMSEL_REQUIRE_MARIADB=1.
"""

from tests.connectors.databases import any_database, database, make_database, postgres_server

__all__ = ["any_database", "database", "make_database", "postgres_server"]

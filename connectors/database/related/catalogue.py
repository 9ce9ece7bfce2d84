"""A database's tables and declared keys, and the links that a user writes."""

import re
from dataclasses import dataclass
from itertools import groupby

from streamsel.connectors.database.drivers import Session
from streamsel.connectors.database.query import TableName, table_parts
from streamsel.connectors.database.table import spelling
from streamsel.errors import StreamselError, unknown

_LISTING = """
    SELECT table_schema AS s, table_name AS t, {own} AS own FROM information_schema.tables
    WHERE {only} ORDER BY 1, 2
"""
#: Each gives a schema, a table, and whether the table can be named without its schema.
_TABLES = {
    "sqlite": """
        SELECT 'main' AS s, name, 1 AS own FROM sqlite_master WHERE type IN ('table', 'view')
        ORDER BY 2
    """,
    "duckdb": _LISTING.format(
        own="table_schema = current_schema()", only="table_catalog IN (current_database(), 'temp')"
    ),
    "mysql": _LISTING.format(own="1", only="table_schema = database()"),
    "postgres": """
        SELECT nspname::text AS s, relname::text AS t, pg_table_is_visible(c.oid) AS own
        FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
        WHERE relkind IN ('r', 'v', 'm', 'p', 'f') AND NOT relispartition
          AND nspname NOT IN ('pg_catalog', 'information_schema') ORDER BY 1, 2
    """,
}
#: Each gives a row for each column of a key: its schema, table, constraint and name, and then
#: the schema, table and column that it refers to, which a primary key lacks.
_KEYS = {
    "sqlite": """
        SELECT 'main' AS s, t, n, c, 'main' AS ps, pt, pc FROM (
          SELECT m.name AS t, 'f' || k.id AS n, k.seq AS i, k.`from` AS c, k.`table` AS pt,
                 k.`to` AS pc
          FROM sqlite_master m, pragma_foreign_key_list(m.name) k WHERE m.type = 'table'
          UNION ALL
          SELECT m.name, 'p', k.pk, k.name, NULL, NULL
          FROM sqlite_master m, pragma_table_info(m.name) k WHERE m.type = 'table' AND k.pk
        ) ORDER BY t, n, i
    """,
    "duckdb": """
        SELECT schema_name AS s, table_name AS t, constraint_index AS n,
               constraint_column_names[i] AS c, schema_name AS ps, referenced_table AS pt,
               referenced_column_names[i] AS pc
        FROM duckdb_constraints(), generate_series(1, len(constraint_column_names)) AS g(i)
        WHERE constraint_type IN ('PRIMARY KEY', 'FOREIGN KEY')
          AND database_name = current_database() ORDER BY s, t, n, i
    """,
    "mysql": """
        SELECT table_schema AS s, table_name AS t, constraint_name AS n, column_name AS c,
               referenced_table_schema AS ps, referenced_table_name AS pt,
               referenced_column_name AS pc
        FROM information_schema.key_column_usage WHERE table_schema = database()
          AND (constraint_name = 'PRIMARY' OR referenced_table_name IS NOT NULL)
        ORDER BY 1, 2, 3, ordinal_position
    """,
    "postgres": """
        SELECT cn.nspname::text AS s, c.relname::text AS t, k.conname::text AS n,
               ca.attname::text AS c, pn.nspname::text AS ps, p.relname::text AS pt,
               pa.attname::text AS pc
        FROM pg_constraint k
        CROSS JOIN unnest(conkey, confkey) WITH ORDINALITY AS u(child, parent, i)
        JOIN pg_class c ON c.oid = conrelid JOIN pg_namespace cn ON cn.oid = c.relnamespace
        JOIN pg_attribute ca ON (ca.attrelid, ca.attnum) = (conrelid, u.child)
        LEFT JOIN pg_class p ON p.oid = confrelid
        LEFT JOIN pg_namespace pn ON pn.oid = p.relnamespace
        LEFT JOIN pg_attribute pa ON (pa.attrelid, pa.attnum) = (confrelid, u.parent)
        WHERE contype IN ('p', 'f') AND has_table_privilege(conrelid, 'SELECT')
          AND (confrelid = 0 OR has_table_privilege(confrelid, 'SELECT'))
        ORDER BY 1, 2, 3, u.i
    """,
}


@dataclass(frozen=True, order=True)
class End:
    """One side of a link: some columns of a table."""

    table: str
    columns: tuple[str, ...]

    def __str__(self) -> str:
        listed = ", ".join(self.columns)
        return f"{self.table}.({listed})" if self.columns[1:] else f"{self.table}.{listed}"


@dataclass(frozen=True)
class Link:
    child: End
    parent: End
    declared: bool = False


class Catalogue:
    """`tables` maps each table's name, which has its schema only if it needs it, to its parts."""

    def __init__(self, session: Session) -> None:
        def rows(queries: dict[str, str]) -> list[tuple[str, ...]]:
            return session.records(queries[session.dialect.name], "the catalogue")

        self.tables: dict[str, tuple[str, ...]] = {}
        self.primary: dict[str, tuple[str, ...]] = {}
        self.links: list[Link] = []
        self._names: dict[str, str] = {}
        folder = session.folder
        for schema, table, own in (
            [("main", t, 1) for t in folder.tables] if folder else rows(_TABLES)
        ):
            self.add((table,) if own else (schema, table))
            self._names[f"{schema}.{table}"] = table if own else f"{schema}.{table}"
        if not folder:
            self._read_keys(rows(_KEYS))

    def add(self, parts: tuple[str, ...]) -> str:
        name = ".".join(parts)
        self.tables[name], self._names[name] = parts, name
        return name

    def find(self, table: TableName) -> str | None:
        spelt = spelling(".".join(table_parts(table)), self._names)
        return spelt and self._names[spelt]

    def named(self, table: TableName) -> str:
        if (name := self.find(table)) is None:
            raise unknown("table", table, self.tables)
        return name

    def column(self, text: str) -> tuple[str, str]:
        """The table and the column in "table.column". Either may hold dots of its own."""
        for dot in re.finditer(r"\.", text):
            if table := self.find(text[: dot.start()].strip()):
                return table, text[dot.end() :].strip()
        raise unknown("table", text.rpartition(".")[0] or text, self.tables)

    def link(self, text: str) -> Link:
        """From "a.x = b.y", or for several columns "a.(x, u) = b.(y, v)"."""
        ends = []
        for table, listed in (self.column(side) for side in text.split("=") if "." in side):
            columns = listed[1:-1].split(",") if re.fullmatch(r"\(.*\)", listed) else [listed]
            ends.append(End(table, tuple(map(str.strip, columns))))
        if len(ends) != 2 or len(ends[0].columns) != len(ends[1].columns):
            raise StreamselError(
                f"{text!r} is not a link. Write 'payments.customer = customers.id', or for "
                "several columns 'a.(x, y) = b.(u, v)'."
            )
        return Link(ends[0], ends[1])

    def _read_keys(self, rows: list[tuple[str, ...]]) -> None:
        foreign = []
        for (schema, table, _), group in groupby(rows, lambda row: row[:3]):
            *_, columns, schemas, parents, referred = zip(*group, strict=True)
            name = self._names.get(f"{schema}.{table}")
            if name and parents[0] is None:
                self.primary[name] = columns
            elif name and (parent := self.find((schemas[0], parents[0]))):
                foreign.append((End(name, columns), parent, referred))
        for child, parent, referred in foreign:
            columns = referred if all(referred) else self.primary.get(parent, ())  # As SQLite may.
            if len(columns) == len(child.columns):
                self.links.append(Link(child, End(parent, columns), declared=True))

"""A database's tables, and their links: declared, written by a user, or plain to see."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator
from itertools import groupby
from typing import NamedTuple

import pyarrow as pa

from streamsel.connectors.database.query import Query, TableName, table_parts
from streamsel.connectors.database.session import Session
from streamsel.connectors.database.table import Table, names_a_time, spelling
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
#: Linked columns share this much of the values of the one that has fewer.
_SHARED = 0.5
#: A column not named as a key, such as `position` beside `positions.id`, may overlap by chance.
#: It must also use this much of its parent's values.
_USED = 0.2


class End(NamedTuple):
    """One side of a link: some columns of a table."""

    table: Table
    columns: tuple[str, ...]

    def __str__(self) -> str:
        listed = f"({', '.join(self.columns)})" if self.columns[1:] else self.columns[0]
        return f"{self.table.name}.{listed}"


class Link(NamedTuple):
    child: End
    parent: End
    declared: bool = False


class Catalogue:
    """The `tables` by name, which has their schema only if it is needed, and declared `links`."""

    def __init__(self, session: Session) -> None:
        def rows(queries: dict[str, str]) -> list[tuple[str, ...]]:
            return session.records(queries[session.dialect.name], "the catalogue")

        self.tables: dict[str, Table] = {}
        self.links: list[Link] = []
        self._qualified: dict[str, Table] = {}
        folder = session.folder
        listing = [("main", name, "own") for name in folder.tables] if folder else rows(_TABLES)
        for schema, name, is_own in listing:
            query = Query(table=(name,) if is_own else (schema, name))
            table = Table(query, session, query.name)
            self.tables[table.name] = self._qualified[f"{schema}.{name}"] = table
        if not folder:
            self._read_keys(rows(_KEYS))

    def find(self, name: TableName) -> Table | None:
        known = self._qualified | self.tables
        return known.get(spelling(".".join(table_parts(name)), known) or "")

    def named(self, name: TableName) -> Table:
        if (table := self.find(name)) is None:
            raise unknown("table", name, self.tables)
        return table

    def column(self, text: str) -> tuple[Table, str]:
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

    def plain_links(self, rows: Table, root: Table, ignored: Collection[Table]) -> list[Link]:
        """Those that names and values show to lead from `rows`, which stand for the root's.

        An `ignored` table can only be a parent.
        """

        def stored(end: End) -> End:
            return End(root, end.columns) if end.table is rows else end

        groups: dict[str, list[tuple[Table, str]]] = defaultdict(list)
        for table in (rows, *(table for table in self.tables.values() if table is not root)):
            for column in table.names:
                if column not in table.ignored and not names_a_time(column):
                    groups[_thing(table.name, column)].append((table, column))
        links, reached = list[Link](), [rows]
        for table in reached:
            for thing in [thing for thing, group in groups.items() if table in dict(group)]:
                group = groups.pop(thing)
                found = list(_links(thing, [one for one in group if one[0] not in ignored]))
                if any(other in ignored for other, _ in group):
                    found += [link for link in _links(thing, group) if link.parent.table in ignored]
                for child, parent, _ in found:
                    links.append(Link(stored(child), stored(parent)))
                    reached += sorted({child.table, parent.table}.difference(reached))
        return links

    def _read_keys(self, rows: list[tuple[str, ...]]) -> None:
        foreign = []
        for (schema, name, _), group in groupby(rows, lambda row: row[:3]):
            *_, columns, schemas, parents, referred = zip(*group, strict=True)
            table = self._qualified.get(f"{schema}.{name}")
            if table and parents[0] is None:
                table.primary = columns
            elif table and (parent := self.find((schemas[0], parents[0]))):
                foreign.append((End(table, columns), parent, referred))
        for child, parent, referred in foreign:
            columns = referred if all(referred) else parent.primary  # As SQLite may.
            if len(columns) == len(child.columns):
                self.links.append(Link(child, End(parent, columns), declared=True))


def _thing(table: str, column: str) -> str:
    """What a column names: "customer" for customer_id, customerId, customer and customers.id."""
    if column.lower() in ("id", "key", "uuid"):
        column = re.sub("(?i)(?<=ss)es$|(?<=[xh])es$|(?<!s)s$", "", table.rpartition(".")[2])
        column = re.sub("ie$", "y", column)
    return re.sub(r"[\W_]", "", re.sub(r"(_(?i:id|key)|(?<=[a-z0-9])I[dD])$", "", column)).lower()


def _links(thing: str, group: list[tuple[Table, str]]) -> Iterator[Link]:
    """From each of the columns to the one that lists the things, or else to the largest."""
    if len(dict(group)) < 2:
        return
    keys = [(t, c) for t, c in group if t.is_identifier(c) or _could_be_a_key(t, c)]
    unique = [(t, c) for t, c in keys if t.is_unique([c])]
    choices = unique or [(t, c) for t, c in keys if t.is_identifier(c)]
    if not choices:
        return
    parent, key = max(choices, key=lambda c: (_thing(c[0].name, "id") == thing, c[0].n_rows))
    for child, column in group:
        if child is not parent and child.key_kind(column) == parent.key_kind(key):
            shared, ours, theirs, _ = child.overlap([column], parent, [key])
            used = child.is_identifier(column) or shared >= _USED * theirs
            if shared and shared >= _SHARED * min(ours, theirs) and used:
                yield Link(End(child, (column,)), End(parent, (key,)))


def _could_be_a_key(table: Table, column: str) -> bool:
    whole = pa.types.is_integer(table.sample.type_of(column))
    return table.kind(column) == "category" or (whole and column == table.names[0])

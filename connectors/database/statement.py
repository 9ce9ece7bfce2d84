"""The SQL statement that adds columns to a query's rows, built a table at a time."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from streamsel.connectors.database.query import Query
from streamsel.data.dialect import Dialect, View
from streamsel.data.schema import Kind
from streamsel.errors import StreamselError


@dataclass(frozen=True)
class Row:
    """SQL for the columns of a table that goes by `alias`."""

    alias: str
    dialect: Dialect
    types: Mapping[str, str]

    def view(self, view: View, name: str) -> str:
        sql = f"{self.alias}.{self.dialect.identifier(name)}"
        return self.dialect.view(view, sql, self.types.get(name))

    def readable(self, name: str) -> str:
        return self.dialect.readable(self.view("raw", name), self.types.get(name))

    def matched(
        self, ours: Sequence[str], other: "Row", theirs: Sequence[str], kinds: Sequence[Kind | None]
    ) -> tuple[list[str], list[str]]:
        """Its columns, and those of another row that match them, as they are compared."""
        columns = list(zip(ours, theirs, kinds, strict=True))
        return (
            [self.key(a, kind, other.types.get(b)) for a, b, kind in columns],
            [other.key(b, kind, self.types.get(a)) for a, b, kind in columns],
        )

    def key(self, name: str, kind: Kind | None, beside: str | None = None) -> str:
        """The column as it is compared with one of the type `beside`.

        Equal times may differ in type or spelling, and a database may take "a" and "A" as equal.
        """
        if kind == "time":
            return self.view("seconds", name)
        exact = kind != "category" or self.types.get(name) == beside == "uuid"
        return self.view("raw", name) if exact else self.dialect.as_key(self.view("raw", name))


@dataclass
class Statement:
    """SQL that adds columns to the first source's rows."""

    first: Row
    #: What to write after FROM for those rows, and the kinds of their keys and cut-offs.
    rows: str
    kinds: Mapping[str, Kind]
    types: Callable[[Query], Mapping[str, str]]
    #: Whether it is for the user to run, rather than for many rows and columns to be fetched.
    exported: bool = True
    tables: list[str] = field(default_factory=list)
    joins: list[str] = field(default_factory=list)
    #: By name, a column's SQL, and its type if that is known.
    columns: dict[str, tuple[str, str | None]] = field(default_factory=dict)

    @property
    def dialect(self) -> Dialect:
        return self.first.dialect

    def start(self, columns: Sequence[str]) -> None:
        """Name the first source's rows. Aggregates read them too, and must see the same ones."""
        items = [*(self.first.view("raw", name) for name in columns), "1 AS ss_row"]
        self.rows = self.table("rows", items, f"FROM {self.rows} AS f")

    def table(self, stem: str, items: Sequence[str], *clauses: str) -> str:
        """Add a SELECT as a common table, and return its name."""
        name = f"ss_{stem}_{len(self.tables) + 1}"
        self.tables.append(f"{name} AS {self._bracketed(items, clauses)}")
        return name

    def subquery(self, stem: str, items: Sequence[str], *clauses: str) -> str:
        """A SELECT, as what follows FROM. Its alias is the first letter of an unnumbered `stem`.

        SQLite cannot nest many of them, and MariaDB cannot name many.
        """
        alias = stem if stem[-1].isdigit() else stem[0]
        if self.dialect.name == "mysql":
            return f"{self._bracketed(items, clauses)} AS {alias}"
        return f"{self.table(stem, items, *clauses)} AS {alias}"

    def join(self, table: str, ours: Sequence[str], *, indexed: bool = False) -> str:
        """Join a table whose key columns are k1, k2, …, which an index may or may not cover."""
        words = "LEFT JOIN" if indexed else self.dialect.outer_join("f.ss_row")[0]
        equal = " AND ".join(f"{table}.k{i} = {sql}" for i, sql in enumerate(ours, 1))
        self.joins.append(f"{words} {table} ON {equal}")
        return table

    def clauses(self) -> list[str]:
        """What follows a list of its `columns`."""
        where = self.dialect.outer_join("f.ss_row")[1] if self.joins else ""
        return [f"FROM {self.rows} AS f", *self.joins, where]

    def finished(self, items: Sequence[str], *clauses: str) -> str:
        """The common tables, and then this SELECT."""
        if len(self.joins) > self.dialect.max_joins:
            raise StreamselError(
                f"This model joins {len(self.joins)} tables, and {self.dialect.name} allows "
                f"{self.dialect.max_joins}. Refit it without the columns of some."
            )
        tables = ",\n".join(self.tables)
        return "\n".join([f"WITH {tables}", self._select(items), *filter(None, clauses)])

    def _bracketed(self, items: Sequence[str], clauses: Sequence[str]) -> str:
        return "\n  ".join(["(", self._select(items), *filter(None, clauses)]) + "\n)"

    def _select(self, items: Sequence[str]) -> str:
        if len(items) > self.dialect.max_columns:
            raise StreamselError(
                f"This model needs {len(items):,} columns in one SELECT, and {self.dialect.name} "
                f"allows {self.dialect.max_columns:,}. Select fewer with max_terms, or use duckdb."
            )
        line = f"SELECT {', '.join(items)}"
        return line if len(line) < 90 else "SELECT\n    " + ",\n    ".join(items)


def aliases(count: int) -> list[str]:
    """What the columns of a key are called in the tables that are made here."""
    return [f"k{i}" for i in range(1, count + 1)]


def numbered(letter: str, expressions: Sequence[str]) -> list[str]:
    return [f"{sql} AS {letter}{i}" for i, sql in enumerate(expressions, 1)]

"""The SQL statement that adds columns to a query's rows, built a table at a time."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from streamsel.connectors.database.query import Query
from streamsel.connectors.database.storage_types import Row, Types
from streamsel.data.dialect import Dialect, View
from streamsel.data.schema import Kind
from streamsel.data.storage import Json


@dataclass
class Joining:
    """SQL that adds columns to the first source's rows."""

    first: Row
    #: What to write after FROM for those rows, and the kinds of their keys and cut-offs.
    rows: str
    kinds: Mapping[str, Kind]
    types: Callable[[Query], Types]
    #: Whether it is for the user to run, rather than for many rows and columns to be fetched.
    exported: bool = True
    tables: list[str] = field(default_factory=list)
    joins: list[str] = field(default_factory=list)
    #: By name, a column's SQL, and its type if that is known.
    columns: dict[str, tuple[str, str | None]] = field(default_factory=dict)

    @property
    def dialect(self) -> Dialect:
        return self.first.dialect

    def row(self, query: Query, alias: str) -> Row:
        return Row(alias, self.dialect, self.types(query))

    def table(self, stem: str, *clauses: str) -> str:
        """Add a common table, and return its name."""
        name = f"ss_{stem}_{len(self.tables) + 1}"
        self.tables.append(f"{name} AS {_bracketed(clauses)}")
        return name

    def subquery(self, stem: str, items: Sequence[str], *clauses: str) -> str:
        """A SELECT, as what follows FROM. Its alias is the first letter of an unnumbered `stem`.

        SQLite cannot nest many of them, and MariaDB cannot name many.
        """
        alias = stem if stem[-1].isdigit() else stem[0]
        if self.dialect.name == "mysql":
            return f"{_bracketed([select(items), *clauses])} AS {alias}"
        return f"{self.table(stem, select(items), *clauses)} AS {alias}"

    def statement(self, *clauses: str) -> str:
        return "WITH " + ",\n".join(self.tables) + "\n" + "\n".join(filter(None, clauses))

    def matched(self, ours: Sequence[str], row: Row, key: Sequence[str]) -> tuple[list[str], ...]:
        """Columns of the first source, and the `key` of `row`, as they are compared."""
        return self.first.matched(ours, row, key, list(map(self.kinds.get, ours)))

    def end(self, cutoff: Json) -> str:
        """The cut-off of a row of the first source."""
        if "column" in cutoff:
            return self.first.view(clock_of(cutoff, self.kinds), cutoff["column"])
        return self.dialect.literal(*cutoff.values())

    def start(self, columns: Sequence[str]) -> None:
        """Name the first source's rows. Aggregates read them too, and must see the same ones."""
        listing = select([*(self.first.view("raw", name) for name in columns), "1 AS ss_row"])
        self.rows = self.table("rows", listing, f"FROM {self.rows} AS f")

    def clauses(self) -> list[str]:
        """What follows the list of columns."""
        where = self.dialect.outer_join("f.ss_row")[1] if self.joins else ""
        return [f"FROM {self.rows} AS f", *self.joins, where]

    def join(self, table: str, ours: Sequence[str], *, indexed: bool = False) -> str:
        """Join a table whose key columns are k1, k2, …, which an index may or may not cover."""
        words = "LEFT JOIN" if indexed else self.dialect.outer_join("f.ss_row")[0]
        equal = " AND ".join(f"{table}.k{i} = {sql}" for i, sql in enumerate(ours, 1))
        self.joins.append(f"{words} {table} ON {equal}")
        return table


def clock_of(cutoff: Json, kinds: Mapping[str, Kind]) -> View:
    """The view of times that can be compared with the cut-off."""
    is_moment = kinds[cutoff["column"]] != "number" if "column" in cutoff else "seconds" in cutoff
    return "seconds" if is_moment else "number"


def aliases(count: int) -> list[str]:
    """What the columns of a key are called in the tables that are made here."""
    return [f"k{i}" for i in range(1, count + 1)]


def numbered(letter: str, expressions: Sequence[str]) -> list[str]:
    return [f"{sql} AS {letter}{i}" for i, sql in enumerate(expressions, 1)]


def select(items: Sequence[str]) -> str:
    line = f"SELECT {', '.join(items)}"
    return line if len(line) < 90 else "SELECT\n    " + ",\n    ".join(items)


def _bracketed(clauses: Sequence[str]) -> str:
    return "\n  ".join(["(", *filter(None, clauses)]) + "\n)"

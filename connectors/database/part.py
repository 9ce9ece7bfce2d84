"""The protocol of what a join adds to its first source, and the SQL that joins it."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, ClassVar

import pyarrow as pa

from streamsel.connectors.database import keys
from streamsel.connectors.database.query import Query
from streamsel.connectors.database.storage_types import Row, Types
from streamsel.connectors.tables.source import TableSource
from streamsel.data.dialect import Dialect, View
from streamsel.data.schema import Kind, Schema, kind_of
from streamsel.data.source import Source
from streamsel.data.storage import Json
from streamsel.errors import warn

#: Column names, each with what its part needs to know to compute it.
Recipes = Mapping[str, Json]
#: Fetched columns, a few at a time.
Columns = Iterator[TableSource]


@dataclass(frozen=True, eq=False)
class Part(ABC):
    """Columns for the first source's rows, matched on `key`.

    A model records the fields that `compare`, and the recipe of each column that it uses.
    """

    kind: ClassVar[str]
    #: Whether `fetch` gives one sparse matrix of all that it offers.
    sparse: ClassVar[bool] = False

    query: Query
    key: tuple[str, ...]
    _: KW_ONLY
    #: The first source's columns that match `key`, if they have other names.
    on: tuple[str, ...] = ()
    #: The `Session` that fetches its columns. Only writing their SQL needs none.
    session: Any = field(default=None, compare=False)
    #: What the names of its columns begin with, and their recipes if those are known beforehand.
    prefix: str = field(default="", compare=False)
    offer: Sequence[Json] = field(default=(), compare=False)

    @property
    def title(self) -> str:
        return self.query.title

    @property
    def ours(self) -> tuple[str, ...]:
        return self.on or self.key

    @property
    def needs(self) -> tuple[str, ...]:
        """The columns of the first source on which it depends."""
        return self.ours

    @property
    def queries(self) -> list[Query]:
        """All that it reads."""
        return [self.query]

    def recipes(self) -> Sequence[Json]:
        """One for each column that it offers."""
        return self.offer

    def name_of(self, recipe: Json) -> str:
        return ".".join(filter(None, [self.prefix, self.own_name(recipe)]))

    def own_name(self, recipe: Json) -> str:
        """A column's name, without the prefix."""
        return str(recipe["column"])

    def group(self, recipe: Json) -> Hashable:
        """Columns of one group are fetched by one query."""
        return None

    @abstractmethod
    def fetch(self, recipes: Recipes, fetching: "Fetching") -> Columns:
        """Columns of one group, row for row with the first source."""

    @abstractmethod
    def write(self, recipes: Recipes, joining: "Joining") -> str:
        """Add the SQL for some of its columns, and name the table that it joins."""


@dataclass
class Fetching:
    """What a part needs to fetch its columns for the rows of the first source."""

    first: Source
    #: The schema of the model that they are for, if they are for one.
    trained: Schema | None
    #: Where findings about unmatched keys go; None if they have been reported.
    notes: list[str] | None = None
    #: The only rows that are wanted.
    rows: keys.Positions | None = None

    def key(self, names: Sequence[str]) -> pa.Table:
        key = keys.read(self.first, names)
        return key if self.rows is None else key.take(self.rows)

    def kinds(self, names: Sequence[str]) -> dict[str, Kind]:
        """Those of `key`. Bytes are as numbers, and an empty column is as it was in training."""
        key, recorded = self.key(names), self.trained.reading if self.trained else {}
        kinds = {name: kind_of(key[name].type) or "number" for name in names}
        empty = (name for name in names if key[name].null_count == len(key))
        trained = recorded.get("database", {}).get("kinds", {})
        return kinds | {name: trained[name] for name in empty if name in trained}

    def report_sparse(self, matched: int, part: Part) -> None:
        """Report the unmatched rows of a part for which it is usual to have some."""
        total, notes, self.notes = self.first.n_rows, self.notes, None
        if notes is None or matched == total:
            return
        if matched or self.trained:
            notes.append(
                f"{total - matched:,} of {total:,} rows have nothing in {part.title} for their "
                f"{' and '.join(part.ours)}."
            )
        else:
            warn(f"None of the {total:,} rows has anything in {part.title}. Check keys and times.")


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

    def matched(self, part: Part, row: Row) -> tuple[list[str], list[str]]:
        """The first source's side of a part's key, and that of `row`, as they are compared."""
        kinds = [self.kinds.get(name) for name in part.ours]
        return self.first.matched(part.ours, row, part.key, kinds)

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

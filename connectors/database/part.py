"""The protocol of what a join adds to its first source, and the SQL that joins it."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import ClassVar, Self

import pyarrow as pa

from streamsel.connectors.database.drivers import Session
from streamsel.connectors.database.keys import Positions
from streamsel.connectors.database.query import Query
from streamsel.connectors.database.rows import QuerySource
from streamsel.connectors.database.storage_types import Row, Types
from streamsel.connectors.reading import Reading
from streamsel.connectors.tables.source import TableSource
from streamsel.connectors.values.columns import with_types
from streamsel.data.dialect import Dialect, View
from streamsel.data.frame import as_labels, as_seconds
from streamsel.data.schema import Kind, Schema, kind_of
from streamsel.data.source import Source
from streamsel.data.storage import Json
from streamsel.errors import warn

#: Beyond this many rows, a column is computed for all, rather than for a list of keys.
_MOST_LISTED = 20_000

#: Column names, each with what its part needs to know to compute it.
Recipes = Mapping[str, Json]
#: Fetched columns, a few at a time.
Columns = Iterator[TableSource]


@dataclass
class Fetching:
    """What a part needs to fetch its columns for the rows of the first source."""

    first: Source
    #: The schema of the model that they are for, if they are for one.
    trained: Schema | None
    #: Whether unmatched keys are still to be reported, and where the harmless findings go.
    report: bool
    notes: list[str] = field(default_factory=list)
    #: The only rows that are wanted.
    rows: Positions | None = None

    def key(self, names: Sequence[str]) -> pa.Table:
        """Columns of the first source as they are compared: times as times, and text as text."""
        read = self.first.read(list(dict.fromkeys(names)))
        times = {field.name for field in read.schema if kind_of(field.type) == "time"}
        key = pa.table({n: read[n] if n in times else self.first.as_written(n) for n in names})
        return key if self.rows is None else key.take(self.rows)

    def kinds(self, names: Sequence[str]) -> dict[str, Kind]:
        """Those of `key`. Bytes are as numbers, and an empty column is as it was in training."""
        key, recorded = self.key(names), self.trained.reading if self.trained else {}
        kinds = {name: kind_of(key[name].type) or "number" for name in names}
        empty = (name for name in names if key[name].null_count == len(key))
        trained = recorded.get("database", {}).get("kinds", {})
        return kinds | {name: trained[name] for name in empty if name in trained}

    def relation(self, names: Sequence[str], session: Session) -> str | None:
        """What to write after FROM for those columns, if the session can read them."""
        if session.folder:  # The first query may be costly, and need not run again.
            return session.folder.lend(self.key(names))
        if not isinstance(self.first, QuerySource) or self.first.session is not session:
            return None
        rows, key = self.first.query.relation(session.dialect), self.key(names)
        if self.rows is None or not 0 < len(key) <= _MOST_LISTED or any(c.null_count for c in key):
            return rows
        row, tests = Row("f", session.dialect, {}), []
        for name, kind in self.kinds(names).items():
            values = (as_seconds if kind == "time" else as_labels)(key[name], name).tolist()
            cell = row.view("seconds" if kind == "time" else "label", name)
            tests.append(f"{cell} IN ({', '.join(map(row.dialect.literal, set(values)))})")
        return f"(SELECT * FROM {rows} AS f WHERE {' AND '.join(tests)})"

    def typed(self, columns: TableSource) -> TableSource:
        return with_types(columns, Reading(), self.trained)

    def report_sparse(self, matched: int, part: "Part") -> None:
        """Report the unmatched rows of a part for which it is usual to have some."""
        total, title = self.first.n_rows, part.query.title
        if not self.report or matched == total:
            return
        if matched or self.trained:
            self.notes.append(
                f"{total - matched:,} of {total:,} rows have nothing in {title} for their "
                f"{' and '.join(part.ours)}."
            )
        else:
            warn(f"None of the {total:,} rows has anything in {title}. Check its key and times.")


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

    def matched(
        self, ours: Sequence[str], row: Row, theirs: Sequence[str]
    ) -> tuple[list[str], list[str]]:
        """Columns of the first source, and those of `row` that match them, as they are compared."""
        pairs, first = list(zip(ours, theirs, strict=True)), self.first
        return (
            [first.key(a, self.kinds.get(a), row.types.get(b)) for a, b in pairs],
            [row.key(b, self.kinds.get(a), first.types.get(a)) for a, b in pairs],
        )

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


def numbered(letter: str, expressions: Sequence[str]) -> list[str]:
    return [f"{sql} AS {letter}{i}" for i, sql in enumerate(expressions, 1)]


def select(items: Sequence[str]) -> str:
    line = f"SELECT {', '.join(items)}"
    return line if len(line) < 90 else "SELECT\n    " + ",\n    ".join(items)


def _bracketed(clauses: Sequence[str]) -> str:
    return "\n  ".join(["(", *filter(None, clauses)]) + "\n)"


@dataclass(frozen=True)
class Part(ABC):
    """Columns for the first source's rows, matched on `key`."""

    kind: ClassVar[str]
    #: Whether `fetch` gives sparse matrices.
    sparse: ClassVar[bool] = False

    query: Query
    key: tuple[str, ...]
    #: The first source's columns that match `key`, if they have other names.
    on: tuple[str, ...] = field(default=(), kw_only=True)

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

    def recipes(self, session: Session) -> Recipes:
        """Every column that it offers by itself."""
        return {}

    def would_name(self, recipe: Json) -> str | None:
        """Its name for a recorded column that it does not offer, such as a feature with no rows."""
        return None

    def group(self, recipe: Json) -> Hashable:
        """Columns of one group are fetched by one query."""
        return None

    @abstractmethod
    def fetch(self, recipes: Recipes, session: Session, fetching: Fetching) -> Columns:
        """Columns of one group, row for row with the first source."""

    @abstractmethod
    def write(self, recipes: Recipes, joining: Joining) -> str:
        """Add the SQL for some of its columns, and name the table that it joins."""

    def to_json(self) -> Json:
        saved = {**vars(self), "kind": self.kind, "query": self.query.to_json(), "key": [*self.key]}
        del saved["on"]
        return {**saved, "on": [*self.on]} if self.on else saved

    @classmethod
    def from_json(cls, saved: Json) -> Self:
        options = {name: value for name, value in saved.items() if name != "kind"}
        options |= {name: tuple(saved.get(name, ())) for name in ("key", "on")}
        return cls(**{**options, "query": Query.from_json(saved["query"])})

"""The protocol of what a join adds to its first source, and the simplest part: a lookup."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import ClassVar, Self

import numpy as np
import pyarrow as pa

from streamsel.connectors.database import keys
from streamsel.connectors.database.drivers import Session
from streamsel.connectors.database.kept import slabs
from streamsel.connectors.database.query import Query
from streamsel.connectors.database.rows import check_columns
from streamsel.data.dialect import Dialect
from streamsel.data.schema import Kind
from streamsel.data.source import Matrix, Source
from streamsel.data.storage import Json
from streamsel.errors import StreamselError, warn

#: Column names, each with what its part needs to know to compute it.
Recipes = Mapping[str, Json]


@dataclass
class Fetching:
    """What a part needs to fetch its columns for the rows of the first source."""

    first: Source
    kinds: Mapping[str, Kind]
    #: Whether unmatched keys are still to be reported, and where the harmless findings go.
    report: bool
    notes: list[str] = field(default_factory=list)


@dataclass
class Joining:
    """SQL that adds columns to the first source's rows, which go by the alias `f`."""

    dialect: Dialect
    #: What to write after FROM for those rows, and the kinds of their keys and cut-offs.
    rows: str
    kinds: Mapping[str, Kind]
    tables: list[str] = field(default_factory=list)
    joins: list[str] = field(default_factory=list)
    columns: dict[str, str] = field(default_factory=dict)

    def table(self, stem: str, *clauses: str, materialized: bool = False) -> str:
        """Add a common table, and return its name."""
        name = f"ss_{stem}_{len(self.tables) + 1}"
        body = "\n  ".join(filter(None, clauses))
        self.tables.append(f"{name} AS {'MATERIALIZED ' * materialized}(\n  {body}\n)")
        return name

    def key(self, columns: Sequence[str], alias: str) -> list[str]:
        """Key columns as they are compared. Equal times may differ in type or spelling."""
        plain = {name: f"{alias}.{self.dialect.identifier(name)}" for name in columns}
        times = {name for name in columns if self.kinds.get(name) == "time"}
        return [self.dialect.as_seconds(s) if n in times else s for n, s in plain.items()]

    def start(self, columns: Sequence[str]) -> None:
        """Name the first source's rows. Aggregates read them too, and must see the same ones."""
        listing = select([*(f"q.{self.dialect.identifier(n)}" for n in columns), "1 AS ss_row"])
        self.rows = self.table("rows", listing, f"FROM {self.rows} AS q")

    def clauses(self) -> list[str]:
        """What follows the list of columns."""
        where = self.dialect.outer_join("f.ss_row")[1] if self.joins else ""
        return [f"FROM {self.rows} AS f", *self.joins, where]

    def join(self, table: str, ours: Sequence[str], *, indexed: bool = False) -> None:
        """Join a table whose key columns are k1, k2, …, which an index may or may not cover."""
        words = "LEFT JOIN" if indexed else self.dialect.outer_join("f.ss_row")[0]
        equal = " AND ".join(f"{table}.k{i} = {sql}" for i, sql in enumerate(ours, 1))
        self.joins.append(f"{words} {table} ON {equal}")


def numbered(letter: str, expressions: Sequence[str]) -> list[str]:
    return [f"{sql} AS {letter}{i}" for i, sql in enumerate(expressions, 1)]


def select(items: Sequence[str], word: str = "SELECT") -> str:
    line = f"{word} {', '.join(items)}"
    return line if len(line) < 90 else f"{word}\n    " + ",\n    ".join(items)


@dataclass(frozen=True)
class Part(ABC):
    """Columns for the first source's rows, matched on its columns named in `key`."""

    kind: ClassVar[str]
    #: Whether `fetch` gives sparse matrices.
    sparse: ClassVar[bool] = False

    query: Query
    key: tuple[str, ...]

    @property
    def needs(self) -> tuple[str, ...]:
        """The columns of the first source on which it depends."""
        return self.key

    @abstractmethod
    def recipes(self, session: Session) -> Recipes:
        """Every column that it offers."""

    def would_name(self, recipe: Json) -> str | None:
        """Its name for a recorded column that it does not offer, such as a feature with no rows."""
        return None

    def group(self, recipe: Json) -> Hashable:
        """Columns of one group are fetched by one query."""
        return None

    @abstractmethod
    def fetch(
        self, recipes: Recipes, session: Session, fetching: Fetching
    ) -> Iterator[pa.Table | Matrix]:
        """Columns of one group, row for row with the first source."""

    @abstractmethod
    def write(self, recipes: Recipes, joining: Joining) -> None:
        """Add the SQL for columns of one group."""

    def to_json(self) -> Json:
        return {**vars(self), "kind": self.kind, "query": self.query.to_json(), "key": [*self.key]}

    @classmethod
    def from_json(cls, saved: Json) -> Self:
        options = {name: value for name, value in saved.items() if name != "kind"}
        return cls(**{**options, "query": Query.from_json(saved["query"]), "key": (*saved["key"],)})

    def report_sparse(self, matched: int, fetching: Fetching) -> None:
        """Report the unmatched rows of a part for which it is usual to have some."""
        total, title = fetching.first.n_rows, self.query.title
        if not fetching.report or matched == total:
            return
        if matched or fetching.kinds:
            fetching.notes.append(
                f"{total - matched:,} of {total:,} rows have nothing in {title} for their "
                f"{' and '.join(self.key)}."
            )
        else:
            warn(f"None of the {total:,} rows has anything in {title}. Check its key and times.")


@dataclass(frozen=True)
class Lookup(Part):
    """A query with at most one row for each key."""

    kind = "lookup"

    def recipes(self, session: Session) -> Recipes:
        names = session.names(self.query)
        check_columns(self.key, names, self.query.title)
        return {name: {} for name in names if name not in self.key}

    def fetch(self, recipes: Recipes, session: Session, fetching: Fetching) -> Iterator[pa.Table]:
        result = session.select(self.query, [*self.key, *recipes])
        ours = fetching.first.read(self.key)
        theirs = result.read(self.key, keys.kinds_like(ours, self.key))
        rows = looked_up(ours, theirs, self.query.title, fetching)
        for slab in slabs(list(recipes), max(result.n_rows, len(rows))):
            yield result.read(slab, fetching.kinds).take(rows)
        fetching.notes += result.notes

    def write(self, recipes: Recipes, joining: Joining) -> None:
        dialect = joining.dialect
        values = [f"q.{dialect.identifier(name)}" for name in recipes]
        computed = any(joining.kinds.get(name) == "time" for name in self.key)
        table = joining.table(
            "lookup",
            select([*numbered("k", joining.key(self.key, "q")), *numbered("v", values)]),
            f"FROM {self.query.relation(dialect)} AS q",
            materialized=computed,  # So that SQLite can index the key for the join.
        )
        joining.join(table, joining.key(self.key, "f"), indexed=not computed)
        joining.columns.update({name: f"{table}.v{i}" for i, name in enumerate(recipes, 1)})


def looked_up(ours: pa.Table, theirs: pa.Table, title: str, fetching: Fetching) -> pa.Array:
    """For each of our keys the row of theirs that has it, or null."""
    if len(repeats := keys.repeats(theirs)):
        raise StreamselError(
            f"The key is not unique in {title}: {len(repeats):,} rows repeat one, such as "
            f"{keys.shown(theirs, repeats[0])}. Keep one row for each key, or summarise them "
            "with connectors.aggregate."
        )
    rows = keys.matches(ours, theirs, title)
    if fetching.report and rows.null_count:
        warn(
            f"{rows.null_count:,} of {len(rows):,} rows have no match in {title}, such as "
            f"{keys.shown(ours, np.argmax(rows.is_null()))}. Its columns are missing for them."
        )
    if fetching.report and (spare := len(theirs) - len(rows.drop_null().unique())):
        fetching.notes.append(f"{spare:,} of the {len(theirs):,} rows of {title} match no row.")
    return rows

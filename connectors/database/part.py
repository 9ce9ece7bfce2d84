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
from streamsel.data.frame import as_seconds
from streamsel.data.schema import Kind, kind_of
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

    def key_kinds(self, names: Sequence[str]) -> dict[str, Kind]:
        """The kinds by which columns of the first source are compared. Bytes are as numbers."""
        columns = self.first.read(list(dict.fromkeys(names)))
        return {
            name: self.kinds[name]
            if name in self.kinds and column.null_count == len(column)
            else kind_of(column.type) or "number"
            for name, column in zip(columns.column_names, columns.columns, strict=True)
        }

    def key(self, names: Sequence[str]) -> pa.Table:
        """Columns of the first source with the values that `Joining.key` gives them."""
        kinds, columns = self.key_kinds(names), self.first.read(names)
        times = {n: as_seconds(columns[n], n) for n in names if kinds[n] == "time"}
        return pa.table(
            {n: pa.array(times[n], from_pandas=True) if n in times else columns[n] for n in names}
        )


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
        rows = self.dialect.indexable(body) if materialized else f"(\n  {body}\n)"
        self.tables.append(f"{name} AS {rows}")
        return name

    def key(self, columns: Sequence[str], alias: str, like: Sequence[str] = ()) -> list[str]:
        """Key columns as they are compared. `like` are their matches in the first source."""
        return [
            comparable(
                f"{alias}.{self.dialect.identifier(name)}", self.kinds.get(ours), self.dialect
            )
            for name, ours in zip(columns, like or columns, strict=True)
        ]

    def clock(self, sql: str, cutoff: Json) -> str:
        """A time as a number that can be compared with the cut-off."""
        return (self.dialect.as_seconds if self.in_seconds(cutoff) else self.dialect.as_number)(sql)

    def in_seconds(self, cutoff: Json) -> bool:
        """Whether a cut-off is a moment, rather than a plain number such as a day's."""
        return (
            self.kinds[cutoff["column"]] != "number" if "column" in cutoff else "seconds" in cutoff
        )

    def end(self, cutoff: Json) -> str:
        """The cut-off of a row of the first source."""
        if "column" in cutoff:
            return self.clock(f"f.{self.dialect.identifier(cutoff['column'])}", cutoff)
        return self.dialect.literal(*cutoff.values())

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


def comparable(sql: str, kind: Kind | None, dialect: Dialect) -> str:
    """Equal times may differ in type or spelling, and a database may take "a" and "A" as equal."""
    if kind == "time":
        return dialect.as_seconds(sql)
    return dialect.as_key(sql) if kind == "category" else sql


def numbered(letter: str, expressions: Sequence[str]) -> list[str]:
    return [f"{sql} AS {letter}{i}" for i, sql in enumerate(expressions, 1)]


def select(items: Sequence[str], word: str = "SELECT") -> str:
    line = f"{word} {', '.join(items)}"
    return line if len(line) < 90 else f"{word}\n    " + ",\n    ".join(items)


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
        saved = {**vars(self), "kind": self.kind, "query": self.query.to_json(), "key": [*self.key]}
        del saved["on"]
        return {**saved, "on": [*self.on]} if self.on else saved

    @classmethod
    def from_json(cls, saved: Json) -> Self:
        options = {name: value for name, value in saved.items() if name != "kind"}
        options |= {name: tuple(saved.get(name, ())) for name in ("key", "on")}
        return cls(**{**options, "query": Query.from_json(saved["query"])})

    def report_sparse(self, matched: int, fetching: Fetching) -> None:
        """Report the unmatched rows of a part for which it is usual to have some."""
        total, title = fetching.first.n_rows, self.query.title
        if not fetching.report or matched == total:
            return
        if matched or fetching.kinds:
            fetching.notes.append(
                f"{total - matched:,} of {total:,} rows have nothing in {title} for their "
                f"{' and '.join(self.ours)}."
            )
        else:
            warn(f"None of the {total:,} rows has anything in {title}. Check its key and times.")


@dataclass(frozen=True)
class Lookup(Part):
    """A query with at most one row for each key. A recipe names its column if that was renamed."""

    kind = "lookup"

    def recipes(self, session: Session) -> Recipes:
        names = session.names(self.query)
        check_columns(self.key, names, self.query.title)
        return {name: {} for name in names if name not in self.key}

    def fetch(self, recipes: Recipes, session: Session, fetching: Fetching) -> Iterator[pa.Table]:
        own = own_names(recipes)
        result = session.select(self.query, [*self.key, *own.values()])
        ours = fetching.first.read(self.ours)
        theirs = result.read(self.key, keys.kinds_like(ours, self.key))
        rows = looked_up(ours, theirs, self.query.title, fetching)
        kinds = {own[name]: kind for name, kind in fetching.kinds.items() if name in own}
        for slab in slabs(list(recipes), max(result.n_rows, len(rows))):
            yield result.read([own[name] for name in slab], kinds).rename_columns(slab).take(rows)
        fetching.notes += result.notes

    def write(self, recipes: Recipes, joining: Joining) -> None:
        dialect = joining.dialect
        values = [f"q.{dialect.identifier(name)}" for name in own_names(recipes).values()]
        computed = any(joining.kinds.get(name) in ("time", "category") for name in self.ours)
        table = joining.table(
            "lookup",
            select([*numbered("k", joining.key(self.key, "q", self.ours)), *numbered("v", values)]),
            f"FROM {self.query.relation(dialect)} AS q",
            materialized=computed,  # So that the database can index the key for the join.
        )
        joining.join(table, joining.key(self.ours, "f"), indexed=not computed)
        joining.columns.update({name: f"{table}.v{i}" for i, name in enumerate(recipes, 1)})


def own_names(recipes: Recipes) -> dict[str, str]:
    """What each looked-up column is called in its own table."""
    return {name: recipe.get("column", name) for name, recipe in recipes.items()}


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

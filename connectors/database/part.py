"""What a join adds to its first source, and how the database computes it for those rows."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, ClassVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamsel.connectors.database import keys
from streamsel.connectors.database.query import Query
from streamsel.connectors.database.results import taken
from streamsel.connectors.database.rows import QuerySource
from streamsel.connectors.database.statement import Joining, aliases, numbered, select
from streamsel.connectors.database.storage_types import Row, readable
from streamsel.connectors.tables.source import TableSource
from streamsel.data.frame import as_labels, as_seconds
from streamsel.data.schema import Kind, Schema, kind_of
from streamsel.data.source import Source
from streamsel.data.storage import Json
from streamsel.errors import StreamselError, warn

#: Beyond this many rows, a column is computed for all, rather than for a list of keys.
_MOST_LISTED = 20_000

#: Column names, each with what its part needs to know to compute it.
Recipes = Mapping[str, Json]
#: Fetched columns, a few at a time.
Columns = Iterator[TableSource]


@dataclass(frozen=True)
class Step:
    """To the rows of `query` whose `key` equals the columns `on` of the table before."""

    query: Query
    key: tuple[str, ...] = ()
    on: tuple[str, ...] = ()
    kinds: tuple[Kind, ...] = ()
    #: The column that says when a row became known.
    time: str | None = None
    #: Whether a time at midnight is a date, whose row is known only when that day has ended.
    dates: bool = False
    #: Without a `time`, a row is known once these parents are; without those, it always was.
    parents: tuple["Step", ...] = ()

    @property
    def is_timed(self) -> bool:
        return bool(self.time or self.parents)


Steps = tuple[Step, ...]


def with_parents(steps: Sequence[Step]) -> Iterator[Step]:
    """The steps, and those to the parents whose times they take."""
    for step in steps:
        yield step
        yield from with_parents(step.parents)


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
    #: {}, {"column": name}, {"seconds": since 1970} or {"number": value}.
    cutoff: Json = field(default_factory=dict)
    #: The route to its rows. A row is known once it and all on the way to it are.
    steps: Steps = ()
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
        return (*self.ours, *filter(None, [self.cutoff.get("column")]))

    @property
    def queries(self) -> list[Query]:
        """All that it reads."""
        return [self.query, *(step.query for step in with_parents(self.steps))]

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
    def write(self, recipes: Recipes, joining: Joining) -> str:
        """Add the SQL for some of its columns, and name the table that it joins."""

    def fetch(self, recipes: Recipes, fetching: "Fetching") -> Columns:
        """Columns of one group, row for row with the first source, by the SQL that is exported."""
        session, title, ours = self.session, self.title, fetching.key(self.needs)
        first, kinds = Row("f", session.dialect, {}), fetching.kinds(self.needs)
        rows = self._first_rows(first, kinds, fetching)
        joining = Joining(first, rows or self._own_keys(first, kinds), kinds, session.types, False)
        joining.start(ours.column_names)
        matched = first.dialect.indicator(f"{self.write(recipes, joining)}.k1 IS NOT NULL")
        key = numbered("k", [first.key(name, kind) for name, kind in kinds.items()])
        cells = numbered("v", [readable(*joining.columns[n], first.dialect) for n in recipes])
        counts = [f"{matched} AS matched", f"(SELECT count(*) FROM {joining.rows}) AS total"]
        statement = joining.statement(select(key + counts + cells), *joining.clauses())
        result = session.run(statement, title)
        theirs = result.read(aliases(len(key)))
        found = keys.matches(ours, theirs, title, nulls=True)
        if result.n_rows and result.read(["total"])[0][0].as_py() != result.n_rows:
            raise StreamselError(f"The key is not unique in {title}. Keep one row for each key.")
        if found.null_count and rows:
            raise StreamselError(
                f"The first source gave other rows when it was run again for {title}. "
                "Make its query repeatable: no random(), now() or LIMIT without ORDER BY."
            )
        found = found.fill_null(pc.index(theirs[0].is_null(), True).as_py())
        fetching.report_sparse(int(np.sum(result.read(["matched"])[0].take(found))), self)
        return taken(result, {name: f"v{i}" for i, name in enumerate(recipes, 1)}, found, title)

    def _first_rows(self, row: Row, kinds: Mapping[str, Kind], fetching: "Fetching") -> str | None:
        """What to write after FROM for the wanted rows, if they are in this database."""
        first, key = fetching.first, fetching.key(self.needs)
        if self.session.folder:  # The first query may be costly, and need not run again.
            self.session.folder.connection().register("ss_first", key)
            return "ss_first"
        if not isinstance(first, QuerySource) or first.session is not self.session:
            return None
        rows, tests = first.query.relation(row.dialect), []
        is_few = fetching.rows is not None and 0 < len(key) <= _MOST_LISTED
        if not is_few or keys.codes(key).null_count:
            return rows
        for name, kind in kinds.items():
            values = (as_seconds if kind == "time" else as_labels)(key[name], name).tolist()
            cell = row.view("seconds" if kind == "time" else "label", name)
            tests.append(f"{cell} IN ({', '.join(map(row.dialect.literal, set(values)))})")
        return f"(SELECT * FROM {rows} AS f WHERE {' AND '.join(tests)})"

    def _own_keys(self, row: Row, kinds: Mapping[str, Kind]) -> str:
        """In place of rows that are not in this database: its own keys, and a null for others."""
        if "column" in self.cutoff:
            raise StreamselError(
                f"The cut-off {self.cutoff['column']!r} is a column of the first source, which "
                f"must then be a query on the same database as {self.title}."
            )
        listing = ", ".join(
            f"{row.key(key, None if kind == 'time' else kind)} AS {row.dialect.identifier(name)}"
            for key, (name, kind) in zip(self.key, kinds.items(), strict=True)
        )
        rows, nulls = self.query.relation(row.dialect), ", ".join(["NULL"] * len(kinds))
        return f"(SELECT DISTINCT {listing} FROM {rows} AS f UNION ALL SELECT {nulls})"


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

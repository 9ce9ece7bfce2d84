"""What a join adds to its first source: how each kind of part is fetched, and written as SQL."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import Any, ClassVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamsel.connectors.database import keys
from streamsel.connectors.database.query import Query
from streamsel.connectors.database.routes import DAY, Joins, Step, Steps
from streamsel.connectors.database.rows import QuerySource, check_columns, typed
from streamsel.connectors.database.statement import Row, Statement, numbered
from streamsel.connectors.naming import check_width
from streamsel.connectors.rows import by_rows
from streamsel.connectors.tables.source import MemorySource, TableSource
from streamsel.data.frame import as_labels, as_numbers, as_seconds
from streamsel.data.schema import ColumnSpec, Kind, Schema, kind_of
from streamsel.data.source import Matrix, Source
from streamsel.data.storage import Json
from streamsel.errors import StreamselError, warn

#: Beyond this many rows, a column is computed for all, rather than for a list of keys.
_MOST_LISTED = 20_000
#: Up to this many features of a long table are named in its query; more are picked from all rows.
_NAMED_FEATURES = 2000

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

    def report_sparse(self, matched: int, part: "Part") -> None:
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


@dataclass(frozen=True, eq=False)
class Part(ABC):
    """Columns for the first source's rows, matched on `key`.

    A model records the fields that `compare`, and the recipe of each column that it uses.
    """

    kind: ClassVar[str]

    query: Query
    key: tuple[str, ...]
    _: KW_ONLY
    #: The first source's columns that match `key`, if they have other names.
    on: tuple[str, ...] = ()
    #: {}, {"column": name}, {"seconds": since 1970} or {"number": value}.
    cutoff: Json = field(default_factory=dict)
    #: The route to its rows. A row is known once it and all on the way to it are.
    steps: Steps = ()
    #: Routes that lead on from its rows to one row each, whose columns are called "name.column".
    lookups: Mapping[str, Steps] = field(default_factory=dict)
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

    def recipes(self) -> Sequence[Json]:
        """One for each column that it offers."""
        return self.offer

    def name_of(self, recipe: Json) -> str:
        return ".".join(filter(None, [self.prefix, self.own_name(recipe)]))

    @abstractmethod
    def own_name(self, recipe: Json) -> str:
        """A column's name, without the prefix."""

    def group(self, recipe: Json) -> Hashable:
        """Columns of one group are fetched by one query."""
        return None

    @abstractmethod
    def write(self, recipes: Recipes, statement: Statement) -> str:
        """Add the SQL for some of its columns, and name the table that it joins."""

    def joins(self, statement: Statement) -> Joins:
        start, *later = self.steps or [Step(self.query)]
        return Joins((replace(start, key=self.key, on=self.ours), *later), self.cutoff, statement)

    def fetch(self, recipes: Recipes, fetching: Fetching) -> Columns:
        """Columns of one group, row for row with the first source, by the SQL that is exported."""
        session, title, ours = self.session, self.title, fetching.key(self.needs)
        first, kinds = Row("f", session.dialect, {}), fetching.kinds(self.needs)
        rows = self._first_rows(first, kinds, fetching)
        made = Statement(first, rows or self._own_keys(first, kinds), kinds, session.types, False)
        made.start(ours.column_names)
        matched = first.dialect.indicator(f"{self.write(recipes, made)}.k1 IS NOT NULL")
        key = numbered("k", [first.key(name, kind) for name, kind in kinds.items()])
        cells = numbered("v", [first.dialect.readable(*made.columns[name]) for name in recipes])
        counts = [f"{matched} AS matched", f"(SELECT count(*) FROM {made.rows}) AS total"]
        result = session.run(made.finished(key + counts + cells, *made.clauses()), title)
        theirs = result.read(result.names[: len(key)])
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
        return keys.taken(result, {n: f"v{i}" for i, n in enumerate(recipes, 1)}, found, title)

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


class RouteLookup(Part):
    """Columns of the one row at the end of the steps, if it was known before the cut-off.

    A recipe names a `column`. With `since`, it is the days from that time to the cut-off.
    """

    kind = "related lookup"

    def own_name(self, recipe: Json) -> str:
        return f"days_since({recipe['column']})" if "since" in recipe else str(recipe["column"])

    def write(self, recipes: Recipes, statement: Statement) -> str:
        joins, dialect = self.joins(statement), statement.dialect
        cells = [
            joins.last.view("seconds" if "since" in recipe else "raw", recipe["column"])
            for recipe in recipes.values()
        ]
        # SQLite and MySQL join on a computed key only by indexing a table that holds it.
        computed = any(statement.kinds.get(name) in ("time", "category") for name in self.ours)
        fence = dialect.fence if computed and dialect.name != "postgres" else ""
        known = [f"{joins.clock.known} AS t"] if joins.clock else []
        items = [*numbered("k", joins.theirs), *known, *numbered("v", cells)]
        table = statement.table("lookup", items, *joins.clauses, fence)
        for i, (name, recipe) in enumerate(recipes.items(), 1):
            cell, stored = f"{table}.v{i}", joins.last.types.get(recipe["column"])
            if "since" in recipe:
                cell, stored = f"(({joins.end} - {cell}) / {DAY}e0)", "double"
            if joins.clock:
                cell = f"(CASE WHEN {table}.t < {joins.end} THEN {cell} END)"
            statement.columns[name] = cell, stored
        return statement.join(table, joins.ours, indexed=not computed or bool(joins.first.types))


@dataclass(frozen=True, eq=False)
class Lookup(RouteLookup):
    """A query with at most one row for each key, or in its place any other table, as `source`.

    Its rows are matched here, so that it can be in any database.
    """

    kind = "lookup"

    source: Any = None
    source_title: str = ""

    @property
    def title(self) -> str:
        return self.source_title or self.query.title

    def recipes(self) -> Sequence[Json]:
        names = self.source.names if self.source else list(self.session.types(self.query))
        check_columns(self.key, names, self.title)
        return [{"column": name} for name in names if name not in self.key]

    def fetch(self, recipes: Recipes, fetching: Fetching) -> Columns:
        own, title = {name: recipe["column"] for name, recipe in recipes.items()}, self.title
        wanted, ours = list(dict.fromkeys([*self.key, *own.values()])), fetching.key(self.ours)
        source = self.source or self.session.select(self.query, wanted)
        theirs = keys.like(ours, keys.read(source, self.key), title)
        if len(repeats := keys.repeats(theirs)):
            raise StreamselError(
                f"The key is not unique in {title}: {len(repeats):,} rows repeat one, such as "
                f"{keys.shown(theirs, repeats[0])}. Keep one row for each key, or summarise them "
                "with connectors.aggregate."
            )
        rows = keys.matches(ours, theirs, title)
        if (notes := fetching.notes) is not None:
            notes += source.notes
            if rows.null_count:
                warn(
                    f"{rows.null_count:,} of {len(rows):,} rows have no match in {title}, such as "
                    f"{keys.shown(ours, np.argmax(rows.is_null()))}. Its columns are missing there."
                )
            if spare := len(theirs) - len(rows.drop_null().unique()):
                notes.append(f"{spare:,} of the {len(theirs):,} rows of {title} match no row.")
        return keys.taken(by_rows(source, wanted), own, rows, title)


@dataclass(frozen=True, eq=False)
class Long(Part):
    """Rows of (key, feature, value). All their features are fetched as one sparse matrix."""

    kind = "long"

    feature: str
    value: str | None

    def recipes(self) -> Sequence[Json]:
        row, wanted = self._row, [*self.key, self.feature, *filter(None, [self.value])]
        check_columns(wanted, list(row.types), self.title)
        listing = f"SELECT DISTINCT {row.view('label', self.feature)} AS feature"
        found = self.session.records(f"{listing} {self._rows(row)}", self.title)
        check_width(len(found), self.title)
        return [{"feature": one} for one in sorted(feature for (feature,) in found if feature)]

    def own_name(self, recipe: Json) -> str:
        return str(recipe["feature"])

    def fetch(self, recipes: Recipes, fetching: Fetching) -> Columns:
        from scipy import sparse

        row, title, ours = self._row, self.title, fetching.key(self.ours)
        features = [recipe["feature"] for recipe in recipes.values()]
        value = row.readable(self.value) if self.value else "1"
        items = self._items(row, list(map(row.readable, self.key)), value)
        result = self.session.run(f"SELECT {', '.join(items)} {self._rows(row, features)}", title)
        theirs = keys.like(ours, result.read(result.names[: len(self.key)]), title)
        labels = as_labels(result.read(["feature"])[0], self.feature)
        numbers = typed(result, Schema((ColumnSpec("v", "number"),)))
        values = as_numbers(numbers.read(["v"])[0], self.value or "")
        positions = pc.index_in(labels, pa.array(features, labels.type))
        entries = theirs.append_column(self.feature, pc.if_else(positions.is_valid(), labels, None))
        repeats = keys.repeats(entries)
        if self.value and len(repeats):
            raise StreamselError(
                f"{len(repeats):,} rows of {title} repeat a key and feature, such as "
                f"{keys.shown(entries, repeats[0])}. Keep one row for each pair, or summarise "
                "them with connectors.aggregate and by=."
            )
        # Each entry goes to the first of our rows with its key, which the others then copy.
        own = keys.codes(ours)
        owners = pc.index_in(keys.codes(theirs), own, skip_nulls=True)
        wanted = np.setdiff1d(np.flatnonzero(keys.codes(entries).is_valid()), repeats)
        kept = np.intersect1d(wanted, np.flatnonzero(owners.is_valid()))
        if fetching.notes is not None and len(kept) < len(wanted):
            fetching.notes.append(f"{len(wanted) - len(kept):,} rows of {title} match no row.")
        places = owners.take(kept).to_numpy(), positions.take(kept).to_numpy()
        matrix = sparse.csr_matrix((values[kept], places), (len(ours), len(features)))
        matrix = matrix[pc.index_in(own, own).to_numpy()]
        fetching.report_sparse(int(np.count_nonzero(np.diff(matrix.indptr))), self)
        yield MemorySource([Matrix(list(recipes), matrix.tocsc())], title)

    def write(self, recipes: Recipes, statement: Statement) -> str:
        dialect, joins = statement.dialect, self.joins(statement)
        row, features = joins.first, [recipe["feature"] for recipe in recipes.values()]
        value = row.view("number", self.value) if self.value else dialect.literal(1)
        items, key = self._items(row, joins.theirs, value), joins.key
        entries = statement.subquery("entries", items, self._rows(row, features), dialect.fence)
        cells = [
            f"CASE count(CASE WHEN {test} THEN 1 END) WHEN 0 THEN 0 "
            f"ELSE max(CASE WHEN {test} THEN v END) END"
            for test in (f"feature = {dialect.literal(one)}" for one in features)
        ]
        groups = f"FROM {entries} GROUP BY {', '.join(key)}"
        table = statement.table("long", [*key, *numbered("v", cells)], groups)
        for i, name in enumerate(recipes, 1):
            cell = f"(CASE WHEN {table}.k1 IS NULL THEN 0 ELSE {table}.v{i} END)"
            statement.columns[name] = cell, "double"
        return statement.join(table, joins.ours)

    @property
    def _row(self) -> Row:
        return Row("q1", self.session.dialect, self.session.types(self.query))

    def _items(self, row: Row, key: list[str], value: str) -> list[str]:
        label = row.view("label", self.feature)
        return [*numbered("k", key), f"{label} AS feature", f"{value} AS v"]

    def _rows(self, row: Row, features: Sequence[str] = ()) -> str:
        rows = f"FROM {self.query.relation(row.dialect)} AS {row.alias}"
        if not 0 < len(features) <= _NAMED_FEATURES:
            return rows
        named = ", ".join(map(row.dialect.literal, features))
        return f"{rows} WHERE {row.view('label', self.feature)} IN ({named})"

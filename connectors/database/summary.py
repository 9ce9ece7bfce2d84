"""Summaries of the rows before each cut-off, computed in the database, many to a query.

An anchor is a distinct key and cut-off of the first source. Events are the rows to summarise.
Each anchor is paired with its past events, and the pairs are grouped by anchor.
"""

from abc import abstractmethod
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import pyarrow as pa

from streamsel.connectors.database import keys
from streamsel.connectors.database.drivers import Session
from streamsel.connectors.database.measures import START_AT_ZERO, UNITS, Measures, width_of
from streamsel.connectors.database.part import Fetching, Joining, Part, Recipes, numbered, select
from streamsel.connectors.database.rows import QuerySource
from streamsel.data.frame import as_numbers, as_seconds
from streamsel.data.storage import Json
from streamsel.errors import StreamselError

#: A summary needs several totals, and PostgreSQL allows 1,664 columns.
_COLUMNS_PER_QUERY = 200
#: Slots are this much wider than a window, so that rounding cannot put it in three of them.
_SLOT_MARGIN = 1 + 2**-7


@dataclass(frozen=True)
class Events:
    """SQL for the rows to summarise: a FROM clause, and their key, time and columns."""

    source: str
    key: Sequence[str]
    time: str
    columns: Mapping[str, str]
    #: For columns that may become known after their row does, the time when they do.
    known: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Summary(Part):
    """`cutoff` is {}, {"column": name}, {"seconds": since 1970} or {"number": value}."""

    cutoff: Json

    @abstractmethod
    def events(self, columns: Sequence[str], joining: Joining) -> Events: ...

    def check(self, recipes: Recipes, session: Session, in_seconds: bool) -> None:
        """Refuse recipes that do not suit the columns."""

    @property
    def needs(self) -> tuple[str, ...]:
        return (*self.ours, *filter(None, [self.cutoff.get("column")]))

    def group(self, recipe: Json) -> Hashable:
        return width_of(recipe)

    def fetch(self, recipes: Recipes, session: Session, fetching: Fetching) -> Iterator[pa.Table]:
        title, names = self.query.title, list(recipes)
        rows, kinds = self._first_rows(session, fetching), fetching.key_kinds(self.needs)
        joining = Joining(session.dialect, rows, kinds)
        self.check(recipes, session, joining.in_seconds(self.cutoff))
        anchors = self._anchors(joining, fetching)
        aliases = keys.aliases(anchors.num_columns)
        for start in range(0, len(names), _COLUMNS_PER_QUERY):
            some = {name: recipes[name] for name in names[start : start + _COLUMNS_PER_QUERY]}
            joining = Joining(session.dialect, rows, kinds)
            summary = self._summary(some, joining)
            result = session.run(f"WITH {', '.join(joining.tables)} SELECT * FROM {summary}", title)
            theirs = result.read(aliases, keys.kinds_like(anchors, aliases))
            taken = keys.matches(anchors, theirs, title)
            if "column" in self.cutoff and taken.take(keys.complete(anchors)).null_count:
                raise StreamselError(
                    f"The first source gave other rows when it was run again for {title}. "
                    "Make its query repeatable: no random(), now() or LIMIT without ORDER BY."
                )
            if not start:
                counts = as_numbers(result.read(["n"])[0].take(taken), "n")
                self.report_sparse(int((counts > 0).sum()), fetching)
            cells = [f"v{i}" for i in range(1, len(some) + 1)]
            found = result.read(cells, dict.fromkeys(cells, "number")).take(taken)
            pairs = zip(some.items(), found.columns, strict=True)
            yield pa.table({name: _filled(cell, recipe, name) for (name, recipe), cell in pairs})

    def write(self, recipes: Recipes, joining: Joining) -> None:
        table = self._summary(recipes, joining)
        joining.join(table, self._anchor(joining))
        for i, (name, recipe) in enumerate(recipes.items(), 1):
            cell, counts = f"{table}.v{i}", recipe["function"] in START_AT_ZERO
            joining.columns[name] = f"COALESCE({cell}, 0)" if counts else cell

    def _first_rows(self, session: Session, fetching: Fetching) -> str:
        first = fetching.first
        if isinstance(first, QuerySource) and first.session is session:
            if session.folder:  # Its query may be costly, and need not run again.
                return session.lend(first.read(list(dict.fromkeys(self.needs))))
            return first.query.relation(session.dialect)
        if cutoff := self.cutoff.get("column"):
            raise StreamselError(
                f"The cut-off {cutoff!r} is a column of the first source, which must then be a "
                f"query on the same database as {self.query.title}."
            )
        return ""

    def _anchor(self, joining: Joining) -> list[str]:
        """What a summary depends on in a row of the first source."""
        key = joining.key(self.ours, "f")
        return [*key, joining.end(self.cutoff)] if "column" in self.cutoff else key

    def _end(self, joining: Joining, table: str) -> str:
        """An anchor's cut-off, if there is one."""
        if "column" in self.cutoff:
            return f"{table}k{len(self.needs)}"
        return joining.end(self.cutoff) if self.cutoff else ""

    def _anchors(self, joining: Joining, fetching: Fetching) -> pa.Table:
        """The values of `_anchor`, row for row with the first source."""
        columns = fetching.key(self.ours).columns
        if cutoff := self.cutoff.get("column"):
            view = as_seconds if joining.in_seconds(self.cutoff) else as_numbers
            columns.append(
                pa.array(view(fetching.first.read([cutoff])[0], cutoff), from_pandas=True)
            )
        return pa.table(columns, names=self.needs)

    def _summary(self, recipes: Recipes, joining: Joining) -> str:
        """Add a table of k1, k2, … (the anchor), n (its rows) and v1, v2, … and name it."""
        dialect, anchor = joining.dialect, keys.aliases(len(self.needs))
        numbers = {name: f"x{i}" for i, name in enumerate(mentioned(recipes, "value"), 1)}
        labels = {name: f"b{i}" for i, name in enumerate(mentioned(recipes, "by", "of"), 1)}
        end = self._end(joining, "")
        rows = self._past(numbers, labels, width_of(next(iter(recipes.values()))), joining)
        measures = Measures(dialect, end, UNITS["d"] if joining.in_seconds(self.cutoff) else 1)
        cells = []
        for recipe in recipes.values():
            value = numbers.get(recipe.get("value", "")) or labels.get(recipe.get("of", ""), "t")
            by = labels.get(recipe.get("by", ""))
            test = f"{by} = {dialect.literal(recipe['level'])}" if by else ""
            cells.append(measures.sql(recipe["function"], value, test))
        listed = ", ".join(anchor)
        if measures.latest:
            latest = [f"max({t}) OVER (PARTITION BY {listed})" for t in measures.latest]
            rows = joining.table(
                "timed", select(["*", *numbered("latest", latest)]), f"FROM {rows}"
            )
        totals = joining.table(
            "totals",
            select([*anchor, "count(t) AS n", *numbered("a", list(measures.totals))]),
            f"FROM {rows} GROUP BY {listed}",
        )
        if measures.sums:
            sums = select(["*", *numbered("s", list(measures.sums))])
            totals = joining.table("sums", sums, f"FROM {totals}")
        listing = select([*anchor, "n", *numbered("v", cells)])
        return joining.table("aggregate", listing, f"FROM {totals}", materialized=True)

    def _past(
        self,
        numbers: Mapping[str, str],
        labels: Mapping[str, str],
        width: float | None,
        joining: Joining,
    ) -> str:
        """Add a table that pairs each anchor with the events that count, and name it."""
        dialect, key = joining.dialect, keys.aliases(len(self.key))
        events = self.events([*numbers, *labels], joining)
        end = self._end(joining, "a.")
        items, carried = [*numbered("k", events.key), f"{events.time} AS t"], ["e.t"]
        for view, aliases in ((dialect.as_number, numbers), (dialect.as_label, labels)):
            for name, alias in aliases.items():
                items.append(f"{view(events.columns[name])} AS {alias}")
                cell = f"e.{alias}"
                if name in events.known:
                    items.append(f"{events.known[name]} AS known_{alias}")
                    cell = f"CASE WHEN e.known_{alias} < {end} THEN {cell} END AS {alias}"
                carried.append(cell)
        tests = [f"e.t < {end}"] if end else []
        tests += [f"e.t >= {end} - {dialect.literal(width)}"] if width else []
        if "column" in self.cutoff:
            return self._paired(select(items), events, carried, tests, width, joining)
        rows = joining.table("events", select(items), events.source, materialized=True)
        only = f"WHERE {' AND '.join(tests)}" if tests else ""
        return joining.table("past", select([*key, *carried]), f"FROM {rows} AS e", only)

    def _paired(
        self,
        listing: str,
        events: Events,
        carried: Sequence[str],
        tests: Sequence[str],
        width: float | None,
        joining: Joining,
    ) -> str:
        *key, end = keys.aliases(len(self.needs))
        anchors = joining.table(
            "anchors",
            select(numbered("k", self._anchor(joining)), "SELECT DISTINCT"),
            f"FROM {joining.rows} AS f",
            materialized=True,
        )
        wanted = f"WHERE {events.key[0]} IN (SELECT k1 FROM {anchors})"
        rows = joining.table("events", listing, events.source, wanted, materialized=True)
        tests = [*(f"e.{k} = a.{k}" for k in key), *tests]
        if width:
            # A window lies within two neighbouring slots that are a little wider than it. Joining
            # on the slot spares the database from comparing every pair of rows that share a key.
            slot = joining.dialect.literal(width * _SLOT_MARGIN)
            rows = joining.table(
                "slots", f"SELECT *, floor(t / {slot}) AS slot FROM {rows}", materialized=True
            )
            anchors = joining.table(
                "reach",
                f"SELECT *, floor({end} / {slot}) AS slot FROM {anchors}",
                f"UNION ALL SELECT *, floor({end} / {slot}) - 1 FROM {anchors}",
                materialized=True,
            )
            tests.append("e.slot = a.slot")
        words, where = joining.dialect.outer_join("a.k1")
        return joining.table(
            "past",
            select([*(f"a.{k}" for k in (*key, end)), *carried]),
            f"FROM {anchors} AS a {words} {rows} AS e",
            f"ON {' AND '.join(tests)}",
            where,
        )


def mentioned(recipes: Recipes, *roles: str) -> list[str]:
    """The columns that have any of these roles in any recipe."""
    return list(dict.fromkeys(r[role] for r in recipes.values() for role in roles if role in r))


def _filled(column: pa.ChunkedArray, recipe: Json, name: str) -> pa.Array:
    numbers = pa.array(as_numbers(column, name), from_pandas=True)
    return numbers.fill_null(0.0) if recipe["function"] in START_AT_ZERO else numbers

"""Summaries of the rows before each cut-off, computed in the database, many to a query.

An anchor is a distinct key and cut-off of the first source. Events are the rows to summarise.
Each anchor is paired with its past events, and the pairs are grouped by anchor.
"""

from abc import abstractmethod
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import pyarrow as pa

from streamsel.connectors.database import keys
from streamsel.connectors.database.drivers import Session
from streamsel.connectors.database.events import Columns, Events
from streamsel.connectors.database.measures import START_AT_ZERO, UNITS, Measures, width_of
from streamsel.connectors.database.part import Fetching, Joining, Part, Recipes, numbered, select
from streamsel.connectors.database.rows import QuerySource
from streamsel.data.dialect import Dialect
from streamsel.data.frame import as_numbers, as_seconds
from streamsel.data.storage import Json
from streamsel.errors import StreamselError

#: A summary needs several totals, and PostgreSQL allows 1,664 columns.
_COLUMNS_PER_QUERY = 200
#: Slots are this much wider than a window, so that rounding cannot put it in three of them.
_SLOT_MARGIN = 1 + 2**-7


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
        title = self.query.title
        rows, kinds = self._first_rows(session, fetching), fetching.key_kinds(self.needs)
        joining = Joining(session.dialect, rows, kinds)
        self.check(recipes, session, joining.in_seconds(self.cutoff))
        anchors = self._anchors(joining, fetching)
        aliases = keys.aliases(anchors.num_columns)
        for done, some in enumerate(_batches(recipes, session.dialect)):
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
            if not done:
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
        columns, end = Columns.of(recipes), self._end(joining, "")
        rows = self._past(columns, width_of(next(iter(recipes.values()))), joining)
        day = UNITS["d"] if joining.in_seconds(self.cutoff) else 1
        measures = Measures(dialect, end, day, in_parts=bool(columns.coded))
        cells = [
            measures.sql(recipe["function"], columns.value(recipe), columns.test(recipe, dialect))
            for recipe in recipes.values()
        ]
        count, listed = measures.sql("count", "t", ""), ", ".join(anchor)
        if measures.latest:
            latest = [f"max({t}) OVER (PARTITION BY {listed})" for t in measures.latest]
            rows = joining.table(
                "timed", select(["*", *numbered("latest", latest)]), f"FROM {rows}"
            )
        if columns.coded:
            rows = _grouped("parts", rows, [*anchor, *columns.parting], measures.parts, joining)
        totals = _grouped("totals", rows, anchor, measures.totals, joining)
        if measures.sums:
            sums = select(["*", *numbered("s", list(measures.sums))])
            totals = joining.table("sums", sums, f"FROM {totals}")
        listing = select([*anchor, f"{count} AS n", *numbered("v", cells)])
        return joining.table("aggregate", listing, f"FROM {totals}", materialized=True)

    def _past(self, columns: Columns, width: float | None, joining: Joining) -> str:
        """Add a table that pairs each anchor with the events that count, and name it."""
        dialect, key = joining.dialect, keys.aliases(len(self.key))
        events = self.events([*columns.numbers, *columns.labels], joining)
        end = self._end(joining, "a.")
        items = [*numbered("k", events.key), f"{events.time} AS t", *columns.read(events, dialect)]
        carried = ["e.t", *columns.carried(events, end)]
        tests = [f"e.t < {end}"] if end else []
        tests += [f"e.t >= {end} - {dialect.literal(width)}"] if width else []
        anchors = self._distinct_anchors(joining) if "column" in self.cutoff else ""
        wanted = anchors and f"WHERE {events.key[0]} IN (SELECT k1 FROM {anchors})"
        rows = joining.table("events", select(items), events.source, wanted, materialized=True)
        if codes := columns.codes(dialect):
            rows = joining.table("coded", select(["*", *codes]), f"FROM {rows}", materialized=True)
        if anchors:
            return self._paired(anchors, rows, carried, tests, width, joining)
        only = f"WHERE {' AND '.join(tests)}" if tests else ""
        return joining.table("past", select([*key, *carried]), f"FROM {rows} AS e", only)

    def _distinct_anchors(self, joining: Joining) -> str:
        listing = select(numbered("k", self._anchor(joining)), "SELECT DISTINCT")
        return joining.table("anchors", listing, f"FROM {joining.rows} AS f", materialized=True)

    def _paired(
        self,
        anchors: str,
        rows: str,
        carried: Sequence[str],
        tests: Sequence[str],
        width: float | None,
        joining: Joining,
    ) -> str:
        *key, end = keys.aliases(len(self.needs))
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


def _grouped(
    stem: str, rows: str, by: Sequence[str], aggregates: Mapping[str, str], joining: Joining
) -> str:
    items = [*by, *(f"{sql} AS {name}" for sql, name in aggregates.items())]
    return joining.table(stem, select(items), f"FROM {rows} GROUP BY {', '.join(by)}")


def _batches(recipes: Recipes, dialect: Dialect) -> Iterator[Recipes]:
    """Where `last` has to sort the rows, that is far quicker without the other columns."""
    sorts = dialect.pair("t", "x") is None
    apart = {name: sorts and recipe["function"] == "last" for name, recipe in recipes.items()}
    for kind in (False, True):
        names = [name for name in recipes if apart[name] == kind]
        for start in range(0, len(names), _COLUMNS_PER_QUERY):
            yield {name: recipes[name] for name in names[start : start + _COLUMNS_PER_QUERY]}


def _filled(column: pa.ChunkedArray, recipe: Json, name: str) -> pa.Array:
    numbers = pa.array(as_numbers(column, name), from_pandas=True)
    return numbers.fill_null(0.0) if recipe["function"] in START_AT_ZERO else numbers

"""The routes from the first table to the others, and the rules that keep the future out.

Columns that are linked, directly or through others, form a domain: they all name customers, say.
A hop goes from one end of a domain to any of its ends. It is a look-up if that end is a parent's
unique key, and one-to-many otherwise. No route uses a domain twice, so cycles end.
"""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import islice

import numpy as np

from streamsel.connectors.database.aggregate import SAMPLE_ROWS, check_clock
from streamsel.connectors.database.query import Query
from streamsel.connectors.database.related.catalogue import Catalogue, End, Link, spelling
from streamsel.connectors.database.related.parts import Step, Steps
from streamsel.connectors.database.related.tables import LinkedTable
from streamsel.connectors.database.rows import QuerySource, check_columns
from streamsel.data.frame import Floats, as_numbers, as_seconds
from streamsel.data.schema import kind_of
from streamsel.data.storage import Json
from streamsel.errors import StreamselError, abridged, warn

#: In a large schema the routes multiply. The shortest of them are followed.
MOST_ROUTES = 200
_NAMES_A_TIME = re.compile("year|month|week|day|date|time|season|period", re.IGNORECASE)


@dataclass(frozen=True)
class Hop:
    start: End
    end: End
    many: bool
    #: Its part of a column's name.
    name: str


Route = tuple[Hop, ...]


def route_name(route: Route) -> str:
    return ".".join(hop.name for hop in route)


class Survey:
    """`first` holds the rows to predict, which stand for those of the table `root`."""

    def __init__(
        self, first: QuerySource, root: str, catalogue: Catalogue, cutoff: Json, in_database: bool
    ) -> None:
        self.first, self.root, self.cutoff, self.session = first, root, cutoff, first.session
        self._catalogue, self._in_database = catalogue, in_database
        self.rows = LinkedTable(root, first.query, self.session)
        self.rows.sample = first.read(first.names)[:SAMPLE_ROWS]  # Its query need not run again.
        self._tables = {} if in_database else {root: self.rows}
        self._domains: dict[End, frozenset[End]] = {}
        self._parents: set[End] = set()
        #: Whether earlier rows of the root are used in full. If not, they are only counted.
        self.open_history = False
        self.routes: list[Route] = []
        self.drop: list[str] = []
        self.in_seconds = "seconds" in cutoff
        if column := cutoff.get("column"):
            check_columns([column], first.names, first.query.title)
            self.in_seconds = kind_of(first.read([column])[0].type) != "number"

    def table(self, name: str) -> LinkedTable:
        if name not in self._tables:
            query = Query(table=self._catalogue.tables[name])
            self._tables[name] = LinkedTable(name, query, self.session)
            self._tables[name].linking.update(self._catalogue.primary.get(name, ()))
        return self._tables[name]

    def plan(
        self,
        times: Mapping[str, str],
        static: Sequence[str],
        links: Sequence[str],
        ignore: Sequence[str],
        depth: int,
    ) -> None:
        """Find the routes, and refuse any that could see the future."""
        catalogue = self._catalogue
        self._connect([*catalogue.links, *map(catalogue.link, links)], self._ignore(ignore))
        self._set_times({catalogue.named(table): column for table, column in times.items()})
        self.routes = list(islice(self.walk((), depth), MOST_ROUTES))
        if not self.routes:
            raise StreamselError(
                f"No table is linked with {self.root!r}. Declare foreign keys, or give links such "
                "as 'payments.customer = customers.id' (--link)."
            )
        if self.cutoff:
            self._check_timed({catalogue.named(table) for table in static})
        numbers = (name for name in self.first.names if self.rows.kind(name) == "number")
        self.drop += [
            n for n in numbers if self.rows.is_identifier(n) and n not in self.cutoff.values()
        ]

    def walk(self, start: Route, depth: int) -> Iterator[Route]:
        """The routes that extend `start` with up to `depth` one-to-many hops, shortest first."""
        waiting = [(start, depth)]
        for route, left in waiting:
            for hop in self._hops(route):
                if hop.many <= left:
                    waiting.append(((*route, hop), left - hop.many))
                    yield (*route, hop)

    def steps(self, route: Route) -> Steps:
        steps = []
        for hop in route:
            table = self.table(hop.end.table)
            kinds = tuple(table.kind(name) or "number" for name in hop.end.columns)
            steps.append(
                Step(table.query.table, hop.end.columns, hop.start.columns, kinds, table.time)
            )
        return tuple(steps)

    def is_closed(self, hop: Hop) -> bool:
        """Whether the rows that it reaches may hold a target that was not yet known."""
        return hop.end.table == self.root and not self.open_history

    def _ignore(self, ignore: Sequence[str]) -> set[str]:
        """Mark the ignored columns, and return the ignored tables."""
        tables = set()
        for item in ignore:
            if table := self._catalogue.find(item):
                tables.add(table)
                continue
            table, column = self._catalogue.column(item)
            column = self._column(table, column)
            self.table(table).ignored.add(column)
            if table == self.root:
                self.rows.ignored.add(column)
        if self.root in tables:  # Its rows are still those to predict, but have no history.
            self._in_database = False
        return tables - {self.root}

    def _column(self, table: str, name: str) -> str:
        own = spelling(name, self.rows.names) if table == self.root else None
        return own or self.table(table).column(name)

    def _connect(self, links: Sequence[Link], ignored: set[str]) -> None:
        """Merge the links that can be reached from the root into domains."""
        links = [one for one in links if not ignored & {one.child.table, one.parent.table}]
        reached = [self.root]
        for table in reached:
            for link in [one for one in links if table in (one.child.table, one.parent.table)]:
                links.remove(link)
                child, parent = map(self._spelt, (link.child, link.parent))
                if link.declared and self.table(child.table).ignored & set(child.columns):
                    continue
                reached += {child.table, parent.table}.difference(reached)
                domain = frozenset({child, parent}).union(
                    *(self._domains.get(e, ()) for e in (child, parent))
                )
                self._domains |= dict.fromkeys(domain, domain)
                self._add_parent(replace(link, child=child, parent=parent))

    def _spelt(self, end: End) -> End:
        columns = tuple(self._column(end.table, name) for name in end.columns)
        self.table(end.table).linking.update(columns)
        if end.table == self.root:
            self.rows.linking.update(columns)
        return End(end.table, columns)

    def _add_parent(self, link: Link) -> None:
        if link.declared:
            self._parents.add(link.parent)
            return
        holders = [self._holder(end) for end in (link.child, link.parent)]
        for pair in zip(link.child.columns, link.parent.columns, strict=True):
            cells = [table.sample[name] for table, name in zip(holders, pair, strict=True)]
            if len({kind_of(c.type) for c in cells if c.null_count < len(c)}) > 1:
                raise StreamselError(
                    f"{link.child} holds {cells[0].type} but {link.parent} holds {cells[1].type}, "
                    "so they cannot be linked. CAST one of them in a view."
                )
        for end in (link.parent, link.child):
            if end in self._parents or self._holder(end).is_unique(end.columns):
                self._parents.add(end)
                return

    def _holder(self, end: End) -> LinkedTable:
        """The table with the end's columns: the first query may have some that the root lacks."""
        table = self.table(end.table)
        return table if set(end.columns) <= set(table.names) else self.rows

    def _hops(self, route: Route) -> list[Hop]:
        if route and self.is_closed(route[-1]):
            return []
        table = self.table(route[-1].end.table) if route else self.rows
        used = {self._domains[hop.end] for hop in route}
        hops = [
            Hop(start, end, end not in self._parents, end.table)
            for start, domain in sorted(self._domains.items(), key=lambda item: item[0])
            if start.table == table.name and domain not in used
            if set(start.columns) <= set(table.names)
            for end in sorted(domain)
        ]
        hops = [hop for hop in hops if self._may_take(hop)]
        counts = Counter(hop.name for hop in hops)
        return [_qualified(h) if counts[h.name] > 1 or h.name == table.name else h for h in hops]

    def _may_take(self, hop: Hop) -> bool:
        if hop.start == hop.end and not hop.many:
            return False  # It would look up the row itself.
        if hop.end.table != self.root:
            return True
        root = self.table(self.root)
        if not self._in_database or not set(hop.end.columns) <= set(root.names):
            return False
        return self.open_history or (hop.many and bool(root.time or not self.cutoff))

    def _set_times(self, times: Mapping[str, str]) -> None:
        if times and not self.cutoff:
            raise StreamselError(
                "With times, give cutoff= (--cutoff) too, or the future would leak in: the column "
                "that says when each prediction is made, or a fixed moment."
            )
        root = self.table(self.root)
        for name, column in times.items():
            table = self.table(name)
            table.time = table.column(column)
            check_clock(table.sample[table.time], f"{name}.{table.time}", self.in_seconds)
        self.open_history = root.time is not None and self._follows_own_cutoff(root)
        if not self.open_history:
            root.time = spelling(self.cutoff.get("column", ""), root.names)
        dialect, last = self.session.dialect, np.nanmax([-np.inf, *self._ends(self.first)])
        view = dialect.seconds if self.in_seconds else dialect.number
        for table in self._tables.values():
            if table.time:
                table.clock = view(table.time)
                table.in_time = f"WHERE {table.clock} < {dialect.literal(last)}"

    def _follows_own_cutoff(self, root: LinkedTable) -> bool:
        """Whether no row is known before its own cut-off. If one were, it would see its target."""
        time, rows = root.time or "", self.first
        if time in rows.names and time not in self.cutoff.values():
            self.drop += [time] if (self._clock(rows, time) > self._ends(rows)).any() else []
        if time not in rows.names:
            if self.cutoff.get("column", time) not in root.names:
                return True  # The first query makes its own cut-offs, so they cannot be compared.
            rows = QuerySource(
                self.session, root.query, needed=[time, self.cutoff.get("column", time)]
            )
        if early := int((self._clock(rows, time) < self._ends(rows)).sum()):
            warn(
                f"In {early:,} rows of {self.root!r}, {time!r} comes before the row's own cut-off, "
                "so it cannot be when the target became known. Other rows' values are not used."
            )
        return not early

    def _clock(self, rows: QuerySource, name: str) -> Floats:
        return (as_seconds if self.in_seconds else as_numbers)(rows.read([name])[0], name)

    def _ends(self, rows: QuerySource) -> Floats:
        if column := self.cutoff.get("column"):
            return self._clock(rows, column)
        return np.array([next(iter(self.cutoff.values()), np.inf)])

    def _check_timed(self, static: set[str]) -> None:
        if both := sorted(n for n in static - {self.root} if self.table(n).time):
            raise StreamselError(f"The table {both[0]!r} cannot both have a time and be static.")
        reached = dict.fromkeys(route[-1].end.table for route in self.routes)
        lacking = [n for n in reached if n not in (*static, self.root) and not self.table(n).time]
        if lacking:
            raise StreamselError(
                "With a cut-off, each table needs the time at which its rows became known, or the "
                f"future could leak in. {' '.join(map(self._suggestion, lacking))} Give each in "
                "times= (--time-of TABLE.COLUMN), as static= (--static) if its rows were always "
                "known, or in ignore= (--ignore)."
            )

    def _suggestion(self, name: str) -> str:
        table = self.table(name)
        dates = [n for n in table.names if table.kind(n) == "time"]
        if not self.in_seconds:
            dates = [
                n for n in table.names if table.kind(n) == "number" and _NAMES_A_TIME.search(n)
            ]
        found = abridged([f"{name}.{column}" for column in dates], 4)
        return f"For {name!r}, perhaps {found}." if dates else f"{name!r} has no column of times."


def _qualified(hop: Hop) -> Hop:
    """Named with its columns, such as flights[origin], or flights[dest=origin]."""
    ours, theirs = ("+".join(end.columns) for end in (hop.start, hop.end))
    columns = ours if ours == theirs or not hop.many else f"{theirs}={ours}"
    return replace(hop, name=f"{hop.name}[{columns}]")

"""The routes from the first table to the others, and the rules that keep the future out.

Columns that are linked, directly or through others, form a domain: they all name customers, say.
A hop goes from one end of a domain to any of its ends. It is a look-up if that end is a parent's
unique key, and one-to-many otherwise. No route uses a domain twice, so cycles end.
"""

import shlex
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import islice

import numpy as np

from streamsel.connectors.database.keys import HOLDS
from streamsel.connectors.database.part import Step, Steps, with_parents
from streamsel.connectors.database.query import Query
from streamsel.connectors.database.related.catalogue import Catalogue, End, Link
from streamsel.connectors.database.related.links import plain_links
from streamsel.connectors.database.rows import QuerySource, check_columns
from streamsel.connectors.database.storage_types import DAY
from streamsel.connectors.database.table import Table, spelling
from streamsel.data.frame import Floats, as_numbers, as_seconds
from streamsel.data.schema import Schema, kind_of
from streamsel.data.storage import Json
from streamsel.errors import StreamselError, warn

#: In a large schema the routes multiply. The shortest of them are followed.
MOST_ROUTES = 200


@dataclass(frozen=True)
class Hop:
    start: End
    end: End
    many: bool
    #: Its part of a column's name.
    name: str
    #: Whether it starts from the row to predict.
    own: bool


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
        self.rows = Table(first.query, self.session, root)
        self.rows.sample = first.on_disk(first.names)  # Its query need not run again.
        self._tables = {} if in_database else {root: self.rows}
        self._domains: dict[End, frozenset[End]] = {}
        self._parents: set[End] = set()
        self._links: list[Link] = []
        self._ignored: set[str] = set()
        self.static: list[str] = []
        self.notes: list[str] = []
        #: Whether earlier rows of the root are used in full. If not, they are only counted.
        self.open_history = False
        self.routes: list[Route] = []
        self.drop: list[str] = []
        self.in_seconds = "seconds" in cutoff
        if column := cutoff.get("column"):
            check_columns([column], first.names, first.query.title)
            self.in_seconds = kind_of(first.read([column])[0].type) != "number"

    def table(self, name: str) -> Table:
        if name not in self._tables:
            query = Query(table=self._catalogue.tables[name])
            self._tables[name] = Table(query, self.session, name)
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
        self.static = [catalogue.named(table) for table in static]
        timed = {catalogue.named(table): column for table, column in times.items()}
        self._ignore(ignore)
        self._connect([*catalogue.links, *map(catalogue.link, links)])
        if not links and not self._domains:
            tables = [self.rows, *(self.table(n) for n in catalogue.tables if n != self.root)]
            found = plain_links(tables, self._ignored - {self.root})
            self._connect([*catalogue.links, *found])
            if listing := ", ".join(
                f"{a.child} = {a.parent}" for a in found if a.parent in self._domains
            ):
                self.notes.append(f"Found from their names and values: {listing}.")
        self._set_times(timed)
        self.routes = list(islice(self.walk((), depth), MOST_ROUTES))
        if not self.routes:
            raise StreamselError(
                f"No table is linked with {self.root!r}. Declare foreign keys, or give links such "
                "as 'payments.customer = customers.id' (--link)."
            )
        self._check_timed(bool(timed))
        serials = filter(self.rows.is_serial, self.first.names)
        self.drop += [name for name in serials if name not in self.cutoff.values()]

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
            # The parent that a route comes from has its say already. But the row to predict is
            # known only at the cut-off, so its children need another parent, or to be static.
            step = self._step(hop.start, hop.end, [Link(hop.end, hop.start)])
            if hop.own and not step.is_timed and hop.end.table not in self.static:
                step = self._step(hop.start, hop.end, [])
            steps.append(step)
        return tuple(steps)

    def origin(self, route: Route) -> Json:
        """The fields of a part that follows the route."""
        return {
            "query": self.table(route[-1].end.table).query,
            "key": route[0].end.columns,
            "on": route[0].start.columns,
            "cutoff": self.cutoff,
            "steps": self.steps(route),
            "session": self.session,
            "prefix": route_name(route),
        }

    def is_parent(self, end: End) -> bool:
        return end in self._parents

    def is_closed(self, hop: Hop) -> bool:
        """Whether the rows that it reaches may hold a target that was not yet known."""
        return hop.end.table == self.root and not self.open_history

    def _step(self, start: End, end: End, passed: list[Link]) -> Step:
        """Without a time of its own, it leads on to its timed parents, by links not `passed`."""
        table, parents = self.table(end.table), []
        for link in () if table.time else self._links:
            is_stored = self._holder(link.parent) is not self.rows
            if self._holder(link.child) is table and is_stored and link not in passed:
                parents.append(self._step(link.child, link.parent, [*passed, link]))
        kinds = tuple(map(table.key_kind, end.columns))
        timed = tuple(parent for parent in parents if parent.is_timed)
        return Step(table.query, end.columns, start.columns, kinds, table.time, table.dates, timed)

    def _ignore(self, ignore: Sequence[str]) -> None:
        for item in ignore:
            if table := self._catalogue.find(item):
                self._ignored.add(table)
                continue
            table, column = self._catalogue.column(item)
            column = self._column(table, column)
            self.table(table).ignored.add(column)
            if table == self.root:
                self.rows.ignored.add(column)

    def _column(self, table: str, name: str) -> str:
        own = spelling(name, self.rows.names) if table == self.root else None
        return own or self.table(table).column(name)

    def _connect(self, links: list[Link]) -> None:
        """Merge the links that can be reached from the root into domains.

        An ignored table joins none, but is still a parent: it may say when its children were known.
        """
        reached, ignored = [self.root], self._ignored - {self.root}
        for table in reached:
            for link in [one for one in links if table in (one.child.table, one.parent.table)]:
                if link.child.table != table and ignored & {table, link.child.table}:
                    continue
                links.remove(link)
                child, parent = map(self._spelt, (link.child, link.parent))
                if link.declared and self.table(child.table).ignored & set(child.columns):
                    continue
                reached += sorted({child.table, parent.table}.difference(reached))
                self._add_parent(replace(link, child=child, parent=parent))
                if not ignored & {child.table, parent.table}:
                    known = (self._domains.get(end, ()) for end in (child, parent))
                    domain = frozenset({child, parent}).union(*known)
                    self._domains |= dict.fromkeys(domain, domain)

    def _spelt(self, end: End) -> End:
        columns = tuple(self._column(end.table, name) for name in end.columns)
        self.table(end.table).linking.update(columns)
        if end.table == self.root:
            self.rows.linking.update(columns)
        return End(end.table, columns)

    def _add_parent(self, link: Link) -> None:
        if link.declared:
            self._parents.add(link.parent)
            self._links.append(Link(link.child, link.parent))
            return
        holders = [self._holder(end) for end in (link.child, link.parent)]
        for pair in zip(link.child.columns, link.parent.columns, strict=True):
            cells = [table.cells(name) for table, name in zip(holders, pair, strict=True)]
            kinds = [table.key_kind(name) for table, name in zip(holders, pair, strict=True)]
            if kinds[0] != kinds[1] and all(c.null_count < len(c) for c in cells):
                raise StreamselError(
                    f"{link.child} holds {HOLDS[kinds[0]]} but {link.parent} {HOLDS[kinds[1]]}, "
                    "so they cannot be linked. CAST one of them in a view."
                )
        for child, parent in ((link.child, link.parent), (link.parent, link.child)):
            if parent in self._parents or self._holder(parent).is_unique(parent.columns):
                self._parents.add(parent)
                self._links.append(Link(child, parent))
                return

    def _holder(self, end: End) -> Table:
        """The table with the end's columns: the first query may have some that the root lacks."""
        table = self.table(end.table)
        return table if set(end.columns) <= set(table.names) else self.rows

    def _hops(self, route: Route) -> list[Hop]:
        if route and self.is_closed(route[-1]):
            return []
        table = self.table(route[-1].end.table) if route else self.rows
        used = {self._domains[hop.end] for hop in route}
        hops = [
            Hop(start, end, end not in self._parents, end.table, not route)
            for start, domain in sorted(self._domains.items(), key=lambda item: item[0])
            if start.table == table.name and domain not in used
            if set(start.columns) <= set(table.names)
            for end in sorted(domain)
        ]
        hops = [hop for hop in hops if self._may_take(hop)]
        counts = Counter(hop.name for hop in hops)
        return [_qualified(h) if counts[h.name] > 1 or h.name == table.name else h for h in hops]

    def _may_take(self, hop: Hop) -> bool:
        if (hop.start == hop.end and not hop.many) or hop.end.table in self._ignored:
            return False  # The first would look up the row itself.
        if hop.end.table != self.root:
            return True
        root = self.table(self.root)
        if not self._in_database or not set(hop.end.columns) <= set(root.names):
            return False
        timeless = not self.cutoff and (self.root in self.static or not root.clocks)
        return self.open_history or (hop.many and bool(root.time or timeless))

    def _set_times(self, times: Mapping[str, str]) -> None:
        if both := sorted(set(times).intersection(self.static) - {self.root}):
            raise StreamselError(f"The table {both[0]!r} cannot both have a time and be static.")
        for name, column in times.items():
            self.table(name).time = self.table(name).column(column)
        if not self.cutoff:
            return
        root = self.table(self.root)
        given, own = root.time, spelling(self.cutoff.get("column", ""), root.names)
        root.time = given or own
        for table in [table for table in self._tables.values() if table.time]:
            self._set_clock(table)
        self.open_history = given is not None and self._follows_own_cutoff(root)
        if given and not self.open_history:
            root.time = own
            self._set_clock(root)

    def _set_clock(self, table: Table) -> None:
        if table.time is None:
            return
        table.check_clock(table.time, self.in_seconds)
        table.dates = self.in_seconds and table.holds_dates(table.time)
        table.clock = table.row.view("seconds" if self.in_seconds else "number", table.time)
        last = np.nanmax([-np.inf, *_times(self.first, self.cutoff)])
        table.in_time = f"WHERE {table.clock} < {self.session.dialect.literal(last)}"

    def _follows_own_cutoff(self, root: Table) -> bool:
        """Whether no row is known before its own cut-off. If one were, it would see its target."""
        time, rows, cutoff = root.time or "", self.first, self.cutoff
        if time not in rows.names:
            if cutoff.get("column", time) not in root.names:
                return True  # The first query makes its own cut-offs, so they cannot be compared.
            rows = QuerySource(self.session, root.query, trained=Schema(), shared=True)
            rows.wanted += [time, cutoff.get("column", time)]
        known, ends = _times(rows, {"column": time}), _times(rows, cutoff)
        if rows is self.first and (known > ends).any():
            self.drop.append(time)
        if root.dates:
            known = np.where(known % DAY, known, known + DAY - 1)
        if early := int((known < ends).sum()):
            warn(
                f"In {early:,} rows of {self.root!r}, {time!r} comes before the row's own cut-off, "
                "so it cannot be when the target became known. Other rows' values are not used."
            )
        return not early

    def _check_timed(self, has_times: bool) -> None:
        """Give each dated table a proposed time, and refuse if any route then depends on one."""
        linked = {end.table for end in (*self._domains, *self._parents)}
        cutoff, tables = None, list(map(self.table, sorted(linked.difference(self.static))))
        in_seconds = self.in_seconds
        if not self.cutoff:
            in_seconds = any(t.kind(name) == "time" for t in tables for name in t.clocks)
            cutoff = _likely_time(self.rows, in_seconds, latest=False) or "COLUMN_OR_TIME"
        proposed = {table.name: table for table in tables if not table.time and table.clocks}
        for table in proposed.values():
            table.time = _likely_time(table, in_seconds)
        used = {step.query for route in self.routes for step in with_parents(self.steps(route))}
        times = {n: t for n, t in proposed.items() if t.time and t.query in used}
        dated = {n for n, table in proposed.items() if table.query in used and not table.time}
        if not self.cutoff:
            times.pop(self.root, None)
        if self.cutoff or times or dated or has_times:
            reached = (route[-1].end for route in self.routes)
            undated = {end.table for end in reached if not self._step(end, end, []).is_timed}
            static = sorted((undated | dated) - {self.root, *self.static})
            if times or static or not self.cutoff:
                raise _missing_times(cutoff, times, static, self.notes)
        for table in proposed.values():
            table.time = None


def _times(rows: QuerySource, cutoff: Json) -> Floats:
    """Each row's cut-off, or one for them all."""
    if name := cutoff.get("column"):
        column = rows.read([name])[0]
        return (as_numbers if kind_of(column.type) == "number" else as_seconds)(column, name)
    return np.array(list(cutoff.values()))


def _likely_time(table: Table, in_seconds: bool, latest: bool = True) -> str | None:
    """Of the fullest columns that could be its time, the `latest`, which lets least leak in."""
    view, sign = as_seconds if in_seconds else as_numbers, 1 if latest else -1

    def merit(name: str) -> tuple[int, float]:
        values = view(table.cells(name), name)
        known = values[~np.isnan(values)]
        return len(known), sign * float(known.sum())

    fitting = (name for name in table.clocks if (table.kind(name) == "time") == in_seconds)
    return max(fitting, key=merit, default=None)


def _missing_times(
    cutoff: str | None, times: Mapping[str, Table], static: Sequence[str], notes: list[str]
) -> StreamselError:
    """The one error that lists what is missing. The tables of `times` hold a proposed time."""
    flags, arguments = [], []
    if cutoff is not None:
        flags.append(f"--cutoff {shlex.quote(cutoff)}")
        arguments.append(f"cutoff={cutoff!r}")
    if times:
        flags += [f"--time-of {shlex.quote(f'{name}.{t.time}')}" for name, t in times.items()]
        arguments.append(f"times={ ({name: table.time for name, table in times.items()})!r}")
    if static:
        flags.append(f"--static {shlex.quote(','.join(static))}")
        arguments.append(f"static={list(static)!r}")
    for name, table in times.items():
        if others := [column for column in table.clocks if column != table.time]:
            notes.append(f"{name} also has {', '.join(others)}.")
    lines = [
        "The future could leak in unless each prediction has a cut-off, and each table a time at "
        "which its rows became known. Check this proposal, and add it:",
        f"  {' '.join(flags)}",
        f"In Python: {', '.join(arguments)}",
        "A static table's rows were always known. To leave a table out, give it in --ignore.",
    ]
    return StreamselError("\n".join([*lines, *notes]))


def _qualified(hop: Hop) -> Hop:
    """Named with its columns, such as flights[origin], or flights[dest=origin]."""
    ours, theirs = ("+".join(end.columns) for end in (hop.start, hop.end))
    columns = ours if ours == theirs or not hop.many else f"{theirs}={ours}"
    return replace(hop, name=f"{hop.name}[{columns}]")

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
from streamsel.connectors.database.related.catalogue import Catalogue, End, Link
from streamsel.connectors.database.routes import DAY, Step, Steps, with_parents
from streamsel.connectors.database.rows import QuerySource, check_columns, typed
from streamsel.connectors.database.table import Table, spelling
from streamsel.data.frame import Floats, as_numbers, as_seconds
from streamsel.data.schema import Schema, kind_of
from streamsel.data.source import Source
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
    """`first` holds the `rows` to predict, which stand for those of the table `root`."""

    def __init__(self, first: QuerySource, name: str, catalogue: Catalogue, cutoff: Json) -> None:
        self.first, self.catalogue, self.cutoff = first, catalogue, cutoff
        self.rows = Table(first.query, first.session, name)
        self.rows.sample = first.on_disk(first.names)  # Its query need not run again.
        self.root = catalogue.tables.setdefault(name, self.rows)
        self.rows.ignored, self.rows.linking = self.root.ignored, self.root.linking
        self._domains: dict[End, frozenset[End]] = {}
        self._links: list[Link] = []
        self._ignored: set[Table] = set()
        self.parents: set[End] = set()
        self.static: list[Table] = []
        self.notes: list[str] = []
        #: Whether earlier rows of the root are used in full. If not, they are only counted.
        self.open_history = False
        self.routes: list[Route] = []
        self.drop: list[str] = []
        self.in_seconds = "seconds" in cutoff
        if column := cutoff.get("column"):
            check_columns([column], first.names, first.query.title)
            self.in_seconds = kind_of(first.read([column])[0].type) != "number"

    def plan(
        self,
        times: Mapping[str, str],
        static: Sequence[str],
        links: Sequence[str],
        ignore: Sequence[str],
        depth: int,
    ) -> None:
        """Find the routes, and refuse any that could see the future."""
        catalogue = self.catalogue
        self.static = list(map(catalogue.named, static))
        timed = {catalogue.named(table): column for table, column in times.items()}
        self._ignore(ignore)
        self._connect([*catalogue.links, *map(catalogue.link, links)])
        if not links and not self._domains:
            found = catalogue.plain_links(self.rows, self.root, self._ignored - {self.root})
            self._connect([*catalogue.links, *found])
            used = (link for link in found if link.parent in self._domains)
            if listing := ", ".join(f"{link.child} = {link.parent}" for link in used):
                self.notes.append(f"Found from their names and values: {listing}.")
        self._set_times(timed)
        self.routes = list(islice(self.walk((), depth), MOST_ROUTES))
        if not self.routes:
            raise StreamselError(
                f"No table is linked with {self.root.name!r}. Declare foreign keys, or give links "
                "such as 'payments.customer = customers.id' (--link)."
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
            "query": route[-1].end.table.query,
            "key": route[0].end.columns,
            "on": route[0].start.columns,
            "cutoff": self.cutoff,
            "steps": self.steps(route),
            "session": self.first.session,
            "prefix": route_name(route),
        }

    def is_closed(self, hop: Hop) -> bool:
        """Whether the rows that it reaches may hold a target that was not yet known."""
        return hop.end.table is self.root and not self.open_history

    def _step(self, start: End, end: End, passed: list[Link]) -> Step:
        """Without a time of its own, it leads on to its timed parents, by links not `passed`."""
        table, parents = end.table, []
        for link in () if table.time else self._links:
            is_stored = self._holder(link.parent) is not self.rows
            if self._holder(link.child) is table and is_stored and link not in passed:
                parents.append(self._step(link.child, link.parent, [*passed, link]))
        kinds = tuple(map(table.key_kind, end.columns))
        timed = tuple(parent for parent in parents if parent.is_timed)
        return Step(table.query, end.columns, start.columns, kinds, table.time, table.dates, timed)

    def _ignore(self, ignore: Sequence[str]) -> None:
        for item in ignore:
            if table := self.catalogue.find(item):
                self._ignored.add(table)
            else:
                table, column = self.catalogue.column(item)
                table.ignored.add(self._column(table, column))

    def _column(self, table: Table, name: str) -> str:
        own = spelling(name, self.rows.names) if table is self.root else None
        return own or table.column(name)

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
                if link.declared and child.table.ignored & set(child.columns):
                    continue
                reached += sorted({child.table, parent.table}.difference(reached))
                self._add_parent(child, parent, link.declared)
                if not ignored & {child.table, parent.table}:
                    known = (self._domains.get(end, ()) for end in (child, parent))
                    domain = frozenset({child, parent}).union(*known)
                    self._domains |= dict.fromkeys(domain, domain)

    def _spelt(self, end: End) -> End:
        columns = tuple(self._column(end.table, name) for name in end.columns)
        end.table.linking.update(columns)
        return End(end.table, columns)

    def _add_parent(self, left: End, right: End, declared: bool) -> None:
        """In a link that is not declared, it is the unique side, the right one first."""
        if not declared:
            self._check_kinds(left, right)
        for child, parent in ((left, right), (right, left)):
            if declared or parent in self.parents or self._holder(parent).is_unique(parent.columns):
                self.parents.add(parent)
                self._links.append(Link(child, parent))
                return

    def _check_kinds(self, left: End, right: End) -> None:
        ours, theirs = self._holder(left), self._holder(right)
        for a, b in zip(left.columns, right.columns, strict=True):
            filled = all(c.null_count < len(c) for c in (ours.cells(a), theirs.cells(b)))
            if filled and ours.key_kind(a) != theirs.key_kind(b):
                raise StreamselError(
                    f"{left} holds {HOLDS[ours.key_kind(a)]} but {right} "
                    f"{HOLDS[theirs.key_kind(b)]}, so they cannot be linked. CAST one in a view."
                )

    def _holder(self, end: End) -> Table:
        """The table with the end's columns: the first query may have some that the root lacks."""
        return end.table if set(end.columns) <= set(end.table.names) else self.rows

    def _hops(self, route: Route) -> list[Hop]:
        if route and self.is_closed(route[-1]):
            return []
        table = route[-1].end.table if route else self.rows
        used = {self._domains[hop.end] for hop in route}
        hops = [
            Hop(start, end, end not in self.parents, end.table.name, not route)
            for start in sorted(self._domains)
            if start.table.name == table.name and self._domains[start] not in used
            if set(start.columns) <= set(table.names)
            for end in sorted(self._domains[start])
        ]
        hops = [hop for hop in hops if self._may_take(hop)]
        counts = Counter(hop.name for hop in hops)
        return [_qualified(h) if counts[h.name] > 1 or h.name == table.name else h for h in hops]

    def _may_take(self, hop: Hop) -> bool:
        if (hop.start == hop.end and not hop.many) or hop.end.table in self._ignored:
            return False  # The first would look up the row itself.
        if (root := hop.end.table) is not self.root:
            return True
        if self._holder(hop.end) is self.rows:  # The database does not hold such rows.
            return False
        timeless = not self.cutoff and (root in self.static or not root.clocks)
        return self.open_history or (hop.many and bool(root.time or timeless))

    def _set_times(self, times: Mapping[Table, str]) -> None:
        for table, column in times.items():
            if table in self.static and table is not self.root:
                raise StreamselError(
                    f"The table {table.name!r} cannot both have a time and be static."
                )
            table.time = table.column(column)
        if not self.cutoff:
            return
        root = self.root
        given, own = root.time, spelling(self.cutoff.get("column", ""), root.names)
        root.time = given or own
        last = np.nanmax([-np.inf, *_times(self.first, self.cutoff)])
        for table in self.catalogue.tables.values():
            table.set_clock(self.in_seconds, last)
        self.open_history = given is not None and self._follows_own_cutoff(root)
        if given and not self.open_history:
            root.time = own
            root.set_clock(self.in_seconds, last)

    def _follows_own_cutoff(self, root: Table) -> bool:
        """Whether no row is known before its own cut-off. If one were, it would see its target."""
        time, rows, cutoff = root.time or "", self.rows.sample, self.cutoff
        if time not in rows.names:
            if cutoff.get("column", time) not in root.names:
                return True  # The first query makes its own cut-offs, so they cannot be compared.
            columns = [time, cutoff.get("column", time)]
            rows = typed(self.first.session.select(root.query, columns), Schema())
        known, ends = _times(rows, {"column": time}), _times(rows, cutoff)
        if rows is self.rows.sample and (known > ends).any():
            self.drop.append(time)
        if root.dates:
            known = np.where(known % DAY, known, known + DAY - 1)
        if early := int((known < ends).sum()):
            warn(
                f"In {early:,} rows of {root.name!r}, {time!r} comes before the row's own cut-off, "
                "so it cannot be when the target became known. Other rows' values are not used."
            )
        return not early

    def _check_timed(self, has_times: bool) -> None:
        """Give each dated table a proposed time, and refuse if any route then depends on one."""
        linked = {end.table for end in (*self._domains, *self.parents)}
        cutoff, tables, in_seconds = None, sorted(linked.difference(self.static)), self.in_seconds
        if not self.cutoff:
            in_seconds = any(t.kind(name) == "time" for t in tables for name in t.clocks)
            cutoff = _likely_time(self.rows, in_seconds, latest=False) or "COLUMN_OR_TIME"
        proposed = [table for table in tables if not table.time and table.clocks]
        for table in proposed:
            table.time = _likely_time(table, in_seconds)
        used = {step.query for route in self.routes for step in with_parents(self.steps(route))}
        needed = [table for table in proposed if table.query in used]
        times = [
            table for table in needed if table.time and (self.cutoff or table is not self.root)
        ]
        dated = {table for table in needed if not table.time}
        if self.cutoff or times or dated or has_times:
            reached = (route[-1].end for route in self.routes)
            undated = {end.table for end in reached if not self._step(end, end, []).is_timed}
            static = sorted(table.name for table in (undated | dated) - {self.root, *self.static})
            if times or static or not self.cutoff:
                raise _missing_times(cutoff, times, static, self.notes)
        for table in proposed:
            table.time = None


def _times(rows: Source, cutoff: Json) -> Floats:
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
    cutoff: str | None, times: Sequence[Table], static: list[str], notes: list[str]
) -> StreamselError:
    """The one error that lists what is missing. The tables of `times` hold a proposed time."""
    arguments = {"cutoff": cutoff, "times": {t.name: t.time for t in times}, "static": static}
    flags = [("--cutoff", cutoff), *(("--time-of", f"{t.name}.{t.time}") for t in times)]
    flags.append(("--static", ",".join(static)))
    for table in times:
        if others := [column for column in table.clocks if column != table.time]:
            notes.append(f"{table.name} also has {', '.join(others)}.")
    lines = [
        "The future could leak in unless each prediction has a cut-off, and each table a time at "
        "which its rows became known. Check this proposal, and add it:",
        "  " + " ".join(f"{flag} {shlex.quote(value)}" for flag, value in flags if value),
        "In Python: " + ", ".join(f"{k}={value!r}" for k, value in arguments.items() if value),
        "A static table's rows were always known. To leave a table out, give it in --ignore.",
    ]
    return StreamselError("\n".join([*lines, *notes]))


def _qualified(hop: Hop) -> Hop:
    """Named with its columns, such as flights[origin], or flights[dest=origin]."""
    ours, theirs = ("+".join(end.columns) for end in (hop.start, hop.end))
    columns = ours if ours == theirs or not hop.many else f"{theirs}={ours}"
    return replace(hop, name=f"{hop.name}[{columns}]")

"""The summaries of one route: the first few, and those that refine a winner."""

import math
from collections.abc import Iterator, Sequence
from functools import cached_property, reduce
from itertools import islice, pairwise, product
from operator import or_

from streamsel.connectors.database.measures import UNITS, width_of, windows_of
from streamsel.connectors.database.related.catalogue import End
from streamsel.connectors.database.related.survey import Route, Survey, route_name
from streamsel.connectors.database.routes import dating
from streamsel.connectors.database.summary import Summary
from streamsel.connectors.database.table import Table
from streamsel.data.storage import Json

_DAY, _HOUR = UNITS["d"], UNITS["h"]
_USUAL_DAYS = (1, 7, 30, 90, 365)
#: These are tried only where rows come so fast that each would hold several.
_SHORT_SECONDS, _SEVERAL = (60, 600, _HOUR, 3 * _HOUR), 3.0
#: A window that is expected to hold fewer rows is nearly always empty.
_FEWEST_ROWS = 0.02
#: Plain numbers over a longer span are not days or years, so their windows are scaled to it.
_LONGEST_SPAN = 5000
#: A query may pair anchors with this many rows, or with its largest table this many times over.
_MOST_PAIRS, _PAIRS_PER_ROW = 10_000_000, 20
#: A sideways route meets each row many times, and seldom says much. It gets this much less.
_SIDEWAYS = 20
#: Windows of the latest rows. They need a sort, which costs as much as this many more pairs.
_LAST_ROWS, _SORTING = (3, 10, 40), 4
#: The share at a level is tried from the start if the level holds this much of its table.
_COMMON = 0.15
_MOST_LOOKUPS = 12
_OF_VALUE = ("sum", "mean", "rate", "last", "max", "trend", "std", "min", "missing")
_OF_ROWS = ("count", "rate", "recency", "age", "share")
_NEED_TIME = ("rate", "last", "trend", "recency", "age")


def is_recent_average(recipe: Json) -> bool:
    window, *versus = windows_of(recipe)
    function = "share" if "by" in recipe else "mean"
    return recipe["function"] == function and bool(window) and not versus


def _crossed(*choices: Sequence[Json]) -> list[Json]:
    """A recipe for each way to take one of each, in which the last of them changes fastest."""
    return [reduce(or_, parts) for parts in product(*choices)]


class Space:
    """The recipes for a route that ends in a one-to-many hop."""

    def __init__(self, survey: Survey, route: Route) -> None:
        self.route, self._survey = route, survey
        self._table = route[-1].end.table
        #: Whether it leads on from a row to the others of its parent, as to a race's other results.
        self.is_sideways = any(hop.many and hop.start not in survey.parents for hop in route[1:])
        self._closed = survey.is_closed(route[-1])
        steps = survey.steps(route)
        self._timed = [survey.catalogue.tables[step.query.name] for step in dating(steps)]
        onward = (longer[len(route) :] for longer in islice(survey.walk(route, 0), _MOST_LOOKUPS))
        self._lookups = {route_name(hops): hops for hops in onward}
        lookups = {name: survey.steps(hops) for name, hops in self._lookups.items()}
        timed = any(step.is_timed for step in sum(lookups.values(), steps))
        fields: Json = survey.origin(route) | ({} if timed else {"cutoff": {}})
        self.part = Summary(lookups=lookups, **fields)

    def opening(self) -> list[Json]:
        """Cheap summaries over the widest window, which is all of the past if affordable.

        The means and the shares are also taken over the latest rows.
        """
        means = [one for one in self._plain if one["function"] in ("mean", "share")]
        return _crossed(self.windows[-1:], self._plain) + _crossed(self._latest[1:2], means)

    def explorations(self) -> Iterator[list[Json]]:
        """Ever finer summaries, for when no winner points the way."""
        yield self.opening()
        yield _crossed(self._totals, self.windows) + self._further()
        wide = _crossed(self._totals, [self.windows[-1], self._middle], self._filters)
        yield wide + _crossed(self._sparse[::-1], self._totals, self._filters)

    def refinements(self, winner: Json) -> list[list[Json]]:
        """Recipes that differ from a winner's in its window, function, filter or column."""
        window = windows_of(winner)[0]
        only: Json = {k: winner[k] for k in ("by", "level") if k in winner}
        measure = {k: winner[k] for k in ("function", "value", "of") if k in winner}
        value = {"value": winner["value"]} if "value" in winner else {}
        alike = [{"function": f, **value} for f in (_OF_VALUE if value else _OF_ROWS)]
        # Where rows are few, one total is much like another. If the wrong one wins, the right one
        # adds too little to replace it. So they all take the next window or filter together.
        totals = self._totals if measure in self._totals else []
        filters = [only] if only else self._filters
        sparse = [other for other in self._sparse if only or other == window]
        kinds = [
            _crossed([measure | only], [*self._latest, *self.windows]),
            _crossed([measure | only], self._changes),
            _crossed(alike, [only | window]),
            _crossed([measure | window], [{}] if only else self._filters),
            _crossed([only | window], self._plain),
            self._further(),
            _crossed(totals, filters, sparse),
        ]
        return [list(filter(self._makes_sense, recipes)) for recipes in kinds]

    def recipe(self, name: str) -> Json | None:
        """The recipe of a name, if the search could ever propose it."""
        measures = [{"function": f} for f in _OF_ROWS]
        measures += [{"function": f, "value": v} for f in _OF_VALUE for v in self._values]
        measures += [{"function": "distinct", "of": label} for label in self._labels]
        measures = [m for m in measures if name.startswith(self.part.name_of(m)[:-1])]
        filters = [{}, *self._filters] if measures and "=" in name else [{}]
        windows = [*self.windows, *self._latest, *self._changes]
        recipes = _crossed(measures, filters, windows)
        return next((r for r in recipes if self.part.name_of(r) == name), None)

    @cached_property
    def windows(self) -> list[Json]:
        """The windows that suit the times and that the database can afford, narrowest first."""
        (anchors, keys, rows), budget = self._size, self._budget
        if not rows or keys * rows > budget:
            return []
        span = self._span
        unit = "seconds" if self._survey.in_seconds else "span"
        widths = [
            w for w in self._widths(span, rows) if w < span and rows * w / span >= _FEWEST_ROWS
        ]
        if anchors * rows <= budget:
            return [*({unit: width} for width in widths), {}]
        # A window's events are looked for in two slots as wide as it.
        return [{unit: width} for width in widths if anchors * rows * 2 * width / span <= budget]

    @property
    def _sparse(self) -> list[Json]:
        """The windows that hold only a few rows, and so say little of the wider ones."""
        rows, widths = self._size[2], zip(self.windows, map(width_of, self.windows), strict=True)
        return [
            window for window, width in widths if width and rows * width < _SEVERAL * self._span
        ]

    @property
    def _span(self) -> float:
        return self._timed[-1].span if self._timed else 0

    @cached_property
    def _latest(self) -> list[Json]:
        """The windows of the last few rows, if there are more rows than those."""
        anchors, _, rows = self._size
        if not self._timed or anchors * rows * _SORTING > self._budget:
            return []
        return [{"rows": count} for count in _LAST_ROWS if count < 2 * rows]

    @cached_property
    def _changes(self) -> list[Json]:
        """Each window against the next wider one of its kind."""
        pairs = [*pairwise([*self._latest, {}]), *pairwise(self.windows)]
        return [{**short, "versus": long} for short, long in pairs]

    @property
    def _budget(self) -> float:
        largest = max(hop.end.table.n_rows for hop in self.route)
        return max(_MOST_PAIRS, _PAIRS_PER_ROW * largest) / (_SIDEWAYS if self.is_sideways else 1)

    def _widths(self, span: float, rows: float) -> Sequence[float]:
        if not span:
            return []
        if not self._survey.in_seconds:
            scale = 1.0 if 3 < span <= _LONGEST_SPAN else 10.0 ** round(math.log10(span / 365))
            return [scale * width for width in sorted((3, *_USUAL_DAYS))]
        has_clock = span % _DAY != 0
        short = [s for s in _SHORT_SECONDS if rows * s / span >= _SEVERAL or span < 7 * _DAY]
        return [*(short if has_clock else ()), *(days * _DAY for days in _USUAL_DAYS)]

    @cached_property
    def _size(self) -> tuple[float, float, float]:
        """The number of anchors, that of their keys, and the mean rows that the route gives one."""
        survey, (first, *later) = self._survey, self.route
        columns = list(dict.fromkeys(self.part.needs))
        anchors = len(survey.first.read(columns).group_by(columns).aggregate([]))
        _, keys, _, rows = survey.rows.overlap(first.start.columns, *first.end)
        if first.start == first.end:  # One of them is the row itself.
            rows = max(rows - 1, 0)
        for hop in (hop for hop in later if hop.many):
            rows *= hop.start.table.overlap(hop.start.columns, *hop.end).fan_out
        return anchors, keys, rows

    @cached_property
    def _plain(self) -> list[Json]:
        measures = list(filter(self._makes_sense, [{"function": "count"}, {"function": "recency"}]))
        if self._closed:
            return measures
        table = self._table
        measures += [{"function": f, "value": v} for v in table.values for f in ("sum", "mean")]
        for label in filter(self._labels.get, table.labels):
            common = [level for level, share in table.levels(label).items() if share >= _COMMON]
            measures += [{"function": "share", "by": label, "level": level} for level in common]
        return measures

    @property
    def _totals(self) -> list[Json]:
        return [one for one in self._plain if one["function"] in ("count", "sum")]

    def _further(self) -> list[Json]:
        """Distinct counts, and the means of looked-up values."""
        counted = [n for n, (t, own) in self._labels.items() if n == own or t.levels(own)]
        looked_up = [name for name in self._values if name not in self._table.values]
        measures: list[Json] = [{"function": "distinct", "of": name} for name in counted]
        measures += [{"function": "mean", "value": name} for name in looked_up]
        return _crossed(measures, [self._middle])

    @property
    def _middle(self) -> Json:
        return self.windows[len(self.windows) // 2]

    def _makes_sense(self, recipe: Json) -> bool:
        function = recipe["function"]
        if function in _NEED_TIME and not self._timed:
            return False
        windows = windows_of(recipe)
        if function == "rate" and windows[0]:  # There a sum says as much.
            return False
        # Over so many rows a count is constant, a sum is a mean, and the latest is the latest.
        totals = function in ("count", "sum", "recency", "last") and "by" not in recipe
        if totals and "rows" in windows[0]:
            return False
        amounts = function in ("count", "sum") and all(map(width_of, windows))
        if windows[1:] and function not in ("mean", "share") and not amounts:
            return False
        if "by" in recipe and recipe["by"] in (recipe.get("value"), recipe.get("of")):
            return False
        return function != "share" or "by" in recipe

    @cached_property
    def _ends(self) -> dict[str, End]:
        """The tables whose columns a row has, and their keys, by the prefix of their names."""
        hops = {"": self.route[-1], **{f"{n}.": hops[-1] for n, hops in self._lookups.items()}}
        return {} if self._closed else {prefix: hop.end for prefix, hop in hops.items()}

    @cached_property
    def _values(self) -> list[str]:
        return [prefix + name for prefix, end in self._ends.items() for name in end.table.values]

    @cached_property
    def _labels(self) -> dict[str, tuple[Table, str]]:
        """Without the key by which a table is reached, which another column repeats."""
        return {
            prefix + name: (table, name)
            for prefix, (table, key) in self._ends.items()
            for name in table.labels
            if name not in key
        }

    @cached_property
    def _filters(self) -> list[Json]:
        """Those of columns with few levels come first."""
        levels = {label: table.levels(name) for label, (table, name) in self._labels.items()}
        ordered = sorted(levels, key=lambda label: len(levels[label]))
        return [{"by": label, "level": level} for label in ordered for level in levels[label]]

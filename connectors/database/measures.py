"""The functions that summarise rows: their names, and their SQL.

A recipe has a `function`, perhaps its `value`, and perhaps the column `by` and its `level` to which
the rows are limited. Its window is `seconds`, a `span` where time is a plain number, or the last
`rows`. With another window as `versus`, it is the change from that one.
"""

from collections.abc import Mapping

from streamsel.data.dialect import Dialect
from streamsel.data.storage import Json

UNITS = {"w": 604_800, "d": 86_400, "h": 3600, "min": 60, "s": 1}
#: Functions that are 0, and not missing, where there are no rows.
START_AT_ZERO = ("count", "sum", "distinct")
#: Sums keep 12 digits, so a variance below this share of the mean square is rounding error.
_LEAST_VARIANCE = 1e-10


def summary_name(recipe: Json) -> str:
    """Such as "mean(amount, kind=card, 30d)"."""
    details = [recipe[role] for role in ("value", "of") if role in recipe]
    if "by" in recipe:
        details.append(f"{recipe['by']}={recipe['level']}")
    if span := " vs ".join(filter(None, map(_window_name, windows_of(recipe)))):
        details.append(span + " vs all" * (recipe.get("versus") == {}))
    return f"{recipe['function']}({', '.join(details)})"


def windows_of(recipe: Json) -> list[Json]:
    """Its window, which is {} for all of the past, and then any that it is compared with."""
    own: Json = {unit: recipe[unit] for unit in ("seconds", "span", "rows") if unit in recipe}
    return [own, recipe["versus"]] if "versus" in recipe else [own]


def width_of(window: Json) -> float | None:
    return window.get("seconds") or window.get("span")


def _window_name(window: Json) -> str:
    if seconds := window.get("seconds"):
        unit = next(u for u, size in UNITS.items() if u != "w" and seconds % size == 0)
        return f"{seconds // UNITS[unit]}{unit}"
    if "rows" in window:
        return f"last {window['rows']}"
    return f"{window['span']:.15g}" if window else ""


class Measures:
    """SQL for summaries, as formulas of `totals`, which are plain aggregates, and rounded `sums`.

    The rows have a time `t`, were `known` by then or later that day, and lie within `width` of
    their cut-off, `end`. `back` counts their times from the latest. `day` is the unit of time.

    With `in_parts`, the totals are those of `parts`: aggregates of the rows that share their
    labels. A filter is then tested once for each part, and not for each row.
    """

    def __init__(
        self, dialect: Dialect, end: str, day: float, width: float | None, in_parts: bool
    ) -> None:
        self.parts: dict[str, str] = {}
        self.totals: dict[str, str] = {}
        self.sums: dict[str, str] = {}
        #: For `last`: the times of the rows that count, whose latest the rows must come with.
        self.latest: dict[str, str] = {}
        self._dialect, self._end, self._day = dialect, end, dialect.literal(day)
        self._width, self._in_parts = width, in_parts
        #: The largest `back` that is asked for.
        self.most_rows = 0

    def of(self, recipe: Json, aliases: Mapping[tuple[str, str], str]) -> str:
        """SQL for a recipe. `aliases` name the rows' columns, by their role and their name."""
        function, windows = recipe["function"], windows_of(recipe)
        value = next((aliases[r, recipe[r]] for r in ("value", "of") if r in recipe), "t")
        if function == "missing":
            function, value = "mean", self._dialect.indicator(f"{value} IS NULL")
        test = ""
        if "by" in recipe:
            test = f"{aliases['by', recipe['by']]} = {self._dialect.literal(recipe['level'])}"
        short, *long = (self._sql(function, _where(value, self._in(w)), test) for w in windows)
        if not long:
            return short
        if function not in START_AT_ZERO:
            return f"({short}) - ({long[0]})"
        (length,), (longer,) = (window.values() for window in windows)
        scale = self._dialect.literal(length / longer)
        return f"COALESCE({short}, 0) - {self._dialect.factor(long[0], length / longer)} * {scale}"

    def _in(self, window: Json) -> str:
        if "rows" in window:
            self.most_rows = max(self.most_rows, window["rows"])
            return f"back <= {window['rows']}"
        width = width_of(window)
        if width is None or width == self._width:
            return ""
        return f"known >= {self._end} - {self._dialect.literal(width)}"

    def _sql(self, function: str, value: str, test: str) -> str:
        """A function of `value`, over the rows in which `test` holds, if there is one."""
        match function:
            case "count":
                return self._dialect.double(self._total(function, value, test))
            case "min" | "max":
                return self._total(function, value, test)
            case "distinct":
                counted = f"count(DISTINCT {_where(value, test)})"
                return _named(self._dialect.double(counted), self.totals, "a")
            case "sum":
                return self._sum(value, test)
            case "mean":
                return self._mean(value, value, test)
            case "share":
                return f"{self._sql('count', value, test)} / {self._count(value, '')}"
            case "rate":
                age = f"{self._end} - {self._total('min', 't', '')}"
                amount = self._sql("count" if value == "t" else "sum", value, test)
                return f"{self._dialect.factor(amount)} / (({age}) / {self._day})"
            case "std":
                return f"sqrt({self._variance(value, value, test, '0')})"
            case "recency" | "age":
                moment = self._total("max" if function == "recency" else "min", value, test)
                return f"({self._end} - {moment}) / {self._day}"
        return self._slope(value, test) if function == "trend" else self._last(value, test)

    def _total(self, function: str, sql: str, test: str) -> str:
        if not self._in_parts:
            return _named(f"{function}({_where(sql, test)})", self.totals, "a")
        part = _where(_named(f"{function}({sql})", self.parts, "p"), test)
        counted = self._dialect.double(f"COALESCE(sum({part}), 0)")
        return _named(counted if function == "count" else f"{function}({part})", self.totals, "a")

    def _count(self, sql: str, test: str) -> str:
        return f"NULLIF({self._total('count', sql, test)}, 0)"

    def _sum(self, sql: str, test: str, *, signed: bool = True) -> str:
        # The last bits of a sum depend on the order of its rows, which no database fixes. Left in,
        # they would put a row on one side of a step in training and on the other when scored.
        exact, cases = self._total("sum", sql, test), ""
        if signed:
            size = self._total("sum", f"abs({sql})", test)
            cases = f"WHEN abs({exact}) * 1e13 < {size} THEN 0 "
        cases += f"WHEN abs({exact}) < 1e290 THEN {self._dialect.rounded(exact)}"
        return _named(f"CASE {cases} ELSE {exact} END", self.sums, "s")

    def _mean(self, sql: str, value: str, test: str, *, signed: bool = True) -> str:
        """Of `sql`, which is null just where `value` is. Only if `signed` may its terms cancel."""
        total = self._dialect.factor(self._sum(sql, test, signed=signed), 1)
        return f"({total} / {self._count(value, test)})"

    def _mean_product(self, x: str, y: str, value: str, test: str) -> tuple[str, str]:
        """E[xy], and E[x] E[y]. Each of the two is the `value` or a time before the cut-off."""
        factor = self._dialect.factor
        means = (factor(self._mean(one, value, test, signed=one == value)) for one in (x, y))
        product = self._mean(f"{factor(x)} * {factor(y)}", value, test, signed=x != y)
        return product, " * ".join(means)

    def _variance(self, sql: str, value: str, test: str, if_constant: str) -> str:
        square, squared = self._mean_product(sql, sql, value, test)
        kept = self._dialect.literal(1 - _LEAST_VARIANCE)
        return (
            f"CASE WHEN {square} * {kept} <= {squared} THEN {if_constant} "
            f"ELSE {square} - {squared} END"
        )

    def _slope(self, value: str, test: str) -> str:
        """Of the least-squares line. It is missing where the rows have only one time."""
        time = _where(f"(t - {self._end}) / {self._day}", f"{value} IS NOT NULL")
        product, means = self._mean_product(time, value, value, test)
        return f"({product} - {means}) / {self._variance(time, value, test, 'NULL')}"

    def _last(self, value: str, test: str) -> str:
        known = f"{value} IS NOT NULL"
        if self._dialect.name == "duckdb":  # It orders pairs, and so need not sort the rows.
            pair = _where(f"struct_pack(a := t, b := {value})", known)
            return f"({self._total('max', pair, test)}).b"
        times = _where("t", " AND ".join(filter(None, [test, known])))
        latest = _named(times, self.latest, "latest")
        return self._total("max", _where(value, f"t = {latest}"), test)


def _named(sql: str, names: dict[str, str], stem: str) -> str:
    return names.setdefault(sql, f"{stem}{len(names) + 1}")


def _where(sql: str, test: str) -> str:
    return f"CASE WHEN {test} THEN {sql} END" if test else sql

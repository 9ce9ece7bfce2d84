"""The functions that summarise rows: their names, and their SQL.

A recipe has a `function`, perhaps its `value`, and perhaps the column `by` and its `level` to which
the rows are limited. Its window is `seconds`, a `span` where time is a plain number, or the last
`rows`. With another window as `versus`, it is the change from that one.
"""

from typing import Any

from streamsel.data.dialect import Dialect, View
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
    """

    def __init__(self, dialect: Dialect, end: str, day: float, width: float | None) -> None:
        #: What the rows must call each view of a column that is read.
        self.inputs: dict[tuple[View, str], str] = {}
        self.totals: dict[str, str] = {}
        self.sums: dict[str, str] = {}
        #: For `last`: the times of the rows that count, whose latest the rows must come with.
        self.latest: dict[str, str] = {}
        self._dialect, self._end, self._day = dialect, end, dialect.literal(day)
        self._width = width

    def of(self, recipe: Json) -> str:
        function, windows = recipe["function"], windows_of(recipe)
        value = "t" if function in ("recency", "age") else "known"  # Most can do without `t`.
        if "value" in recipe:
            value = _named(("number", recipe["value"]), self.inputs, "x")
        if "of" in recipe:
            value = _named(("label", recipe["of"]), self.inputs, "x")
        if function == "missing":
            function, value = "mean", self._dialect.indicator(f"{value} IS NULL")
        test = ""
        if "by" in recipe:
            label = _named(("label", recipe["by"]), self.inputs, "x")
            test = f"{label} = {self._dialect.literal(recipe['level'])}"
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
            return f"back <= {window['rows']}"
        width = width_of(window)
        if width is None or width == self._width:
            return ""
        return f"known >= {self._end} - {self._dialect.literal(width)}"

    def _sql(self, function: str, every: str, test: str) -> str:
        """A function of the values `every`, or of those for which `test` holds, if there is one."""
        value = _where(every, test)
        match function:
            case "count":
                return self._dialect.double(self._total(f"count({value})"))
            case "distinct":
                return self._dialect.double(self._total(f"count(DISTINCT {value})"))
            case "min" | "max":
                return self._total(f"{function}({value})")
            case "sum":
                return self._sum(value)
            case "mean":
                return self._mean(value, value)
            case "share":
                return f"{self._sql('count', every, test)} / {self._count(every)}"
            case "rate":
                amount = self._sql("count" if every == "known" else "sum", every, test)
                return f"{self._dialect.factor(amount)} / ({self._sql('age', 't', '')})"
            case "std":
                return f"sqrt({self._variance(value, value, '0')})"
            case "recency" | "age":
                moment = self._total(f"{'max' if function == 'recency' else 'min'}({value})")
                return f"({self._end} - {moment}) / {self._day}"
            case "trend":  # The least-squares slope, which is missing for rows of one time.
                time = _where(f"(t - {self._end}) / {self._day}", f"{value} IS NOT NULL")
                product, means = self._mean_product(time, value, value)
                return f"({product} - {means}) / {self._variance(time, value, 'NULL')}"
        known = f"{value} IS NOT NULL"
        if self._dialect.name == "duckdb":  # It orders pairs, and so need not sort the rows.
            pair = _where(f"struct_pack(a := t, b := {value})", known)
            return f"({self._total(f'max({pair})')}).b"
        latest = _named(_where("t", known), self.latest, "latest")
        return self._total(f"max({_where(value, f't = {latest}')})")

    def _total(self, aggregate: str) -> str:
        return _named(aggregate, self.totals, "a")

    def _count(self, sql: str) -> str:
        return f"NULLIF({self._total(f'count({sql})')}, 0)"

    def _sum(self, sql: str, *, signed: bool = True) -> str:
        # The last bits of a sum depend on the order of its rows, which no database fixes. Left in,
        # they would put a row on one side of a step in training and on the other when scored.
        exact, cases = self._total(f"sum({sql})"), ""
        if signed:
            cases = f"WHEN abs({exact}) * 1e13 < {self._total(f'sum(abs({sql}))')} THEN 0 "
        cases += f"WHEN abs({exact}) < 1e290 THEN {self._dialect.rounded(exact)}"
        return _named(f"CASE {cases} ELSE {exact} END", self.sums, "s")

    def _mean(self, sql: str, value: str, *, signed: bool = True) -> str:
        """Of `sql`, which is null just where `value` is. Only if `signed` may its terms cancel."""
        return f"({self._dialect.factor(self._sum(sql, signed=signed), 1)} / {self._count(value)})"

    def _mean_product(self, x: str, y: str, value: str) -> tuple[str, str]:
        """E[xy], and E[x] E[y]. Each of the two is the `value` or a time before the cut-off."""
        factor = self._dialect.factor
        means = (factor(self._mean(one, value, signed=one == value)) for one in (x, y))
        return self._mean(f"{factor(x)} * {factor(y)}", value, signed=x != y), " * ".join(means)

    def _variance(self, sql: str, value: str, if_constant: str) -> str:
        square, squared = self._mean_product(sql, sql, value)
        kept = self._dialect.literal(1 - _LEAST_VARIANCE)
        return (
            f"CASE WHEN {square} * {kept} <= {squared} THEN {if_constant} "
            f"ELSE {square} - {squared} END"
        )


def _named(what: Any, names: dict[Any, str], stem: str) -> str:
    return names.setdefault(what, f"{stem}{len(names) + 1}")


def _where(sql: str, test: str) -> str:
    return f"CASE WHEN {test} THEN {sql} END" if test else sql

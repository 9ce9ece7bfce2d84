"""The functions that summarise rows: their names, and their SQL.

A recipe has a `function`, perhaps its `value`, perhaps the column `by` and its `level` to which
the rows are limited, and perhaps a window: `seconds`, or a `span` where time is a plain number.
"""

from streamsel.data.dialect import Dialect
from streamsel.data.storage import Json

UNITS = {"w": 604_800, "d": 86_400, "h": 3600, "min": 60, "s": 1}
#: Functions that are 0, and not missing, where there are no rows.
START_AT_ZERO = ("count", "sum", "distinct")
#: Sums keep 12 digits, so a variance below this share of the mean square is rounding error.
_LEAST_VARIANCE = 1e-10


def name_of(prefix: str, recipe: Json) -> str:
    """Such as "payments.mean(amount, kind=card, 30d)"."""
    details = [recipe[role] for role in ("value", "of") if role in recipe]
    if "by" in recipe:
        details.append(f"{recipe['by']}={recipe['level']}")
    if seconds := recipe.get("seconds"):
        unit = next(u for u, size in UNITS.items() if u != "w" and seconds % size == 0)
        details.append(f"{seconds // UNITS[unit]}{unit}")
    elif "span" in recipe:
        details.append(f"{recipe['span']:.15g}")
    return f"{prefix}{'.' if prefix else ''}{recipe['function']}({', '.join(details)})"


def window_of(recipe: Json) -> Json:
    return {unit: recipe[unit] for unit in ("seconds", "span") if unit in recipe}


def width_of(recipe: Json) -> float | None:
    return next(iter(window_of(recipe).values()), None)


class Measures:
    """SQL for summaries, as formulas of `totals`, which are plain aggregates, and rounded `sums`.

    The rows have a time `t`. `end` is their cut-off, and `day` the unit of lengths of time.
    """

    def __init__(self, dialect: Dialect, end: str, day: float) -> None:
        self.totals: dict[str, str] = {}
        self.sums: dict[str, str] = {}
        #: For `last`: the times of the rows that count, whose latest the rows must come with.
        self.latest: dict[str, str] = {}
        self._dialect, self._end, self._day = dialect, end, dialect.literal(day)

    def sql(self, function: str, value: str, test: str) -> str:
        """A function of `value`, over the rows in which `test` holds, if there is one."""
        cell = _where(value, test)
        match function:
            case "count" | "min" | "max":
                return self._total(function, cell)
            case "distinct":
                return self._total("count", f"DISTINCT {cell}")
            case "sum":
                return self._sum(cell)
            case "mean":
                return self._mean(cell)
            case "share":
                return f"{self._dialect.double(self._total('count', cell))} / {self._count(value)}"
            case "rate":
                age = f"{self._end} - {self._total('min', 't')}"
                amount = self._total("count", cell) if value == "t" else self._sum(cell)
                return f"{self._dialect.factor(amount)} / (({age}) / {self._day})"
            case "std":
                return f"sqrt({self._variance(cell, '0')})"
            case "recency" | "age":
                moment = self._total("max" if function == "recency" else "min", cell)
                return f"({self._end} - {moment}) / {self._day}"
        times = _where("t", " AND ".join(filter(None, [test, f"{value} IS NOT NULL"])))
        if function == "trend":
            return self._slope(f"(({times}) - {self._end}) / {self._day}", cell)
        latest = self.latest.setdefault(times, f"latest{len(self.latest) + 1}")
        return self._total("max", _where(cell, f"t = {latest}"))

    def _total(self, function: str, sql: str) -> str:
        return self.totals.setdefault(f"{function}({sql})", f"a{len(self.totals) + 1}")

    def _count(self, sql: str) -> str:
        return f"NULLIF({self._total('count', sql)}, 0)"

    def _sum(self, sql: str) -> str:
        # The last bits of a sum depend on the order of its rows, which no database fixes. Left in,
        # they would put a row on one side of a step in training and on the other when scored.
        exact, size = self._total("sum", sql), self._total("sum", f"abs({sql})")
        steady = (
            f"CASE WHEN abs({exact}) * 1e13 < {size} THEN 0 "
            f"WHEN abs({exact}) < 1e290 THEN {self._dialect.rounded(exact)} ELSE {exact} END"
        )
        return self.sums.setdefault(steady, f"s{len(self.sums) + 1}")

    def _mean(self, sql: str) -> str:
        return f"({self._dialect.factor(self._sum(sql), 1)} / {self._count(sql)})"

    def _mean_product(self, x: str, y: str) -> tuple[str, str]:
        """E[xy], and E[x] E[y]."""
        factor = self._dialect.factor
        means = f"{factor(self._mean(x))} * {factor(self._mean(y))}"
        return self._mean(f"{factor(x)} * {factor(y)}"), means

    def _variance(self, sql: str, if_constant: str) -> str:
        square, squared = self._mean_product(sql, sql)
        kept = self._dialect.literal(1 - _LEAST_VARIANCE)
        return (
            f"CASE WHEN {square} * {kept} <= {squared} THEN {if_constant} "
            f"ELSE {square} - {squared} END"
        )

    def _slope(self, x: str, y: str) -> str:
        """Of the least-squares line. It is missing where the rows have only one time."""
        product, means = self._mean_product(x, y)
        return f"({product} - {means}) / {self._variance(x, 'NULL')}"


def _where(sql: str, test: str) -> str:
    return f"CASE WHEN {test} THEN {sql} END" if test else sql

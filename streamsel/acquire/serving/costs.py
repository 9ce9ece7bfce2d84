"""What each column costs, alone and once another test of its panel is paid for."""

import math
import os
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from streamsel.connectors import open_source
from streamsel.data.frame import as_labels
from streamsel.errors import StreamselError, unknown


@dataclass(frozen=True)
class Price:
    """`group_cost` is charged in place of `cost` once another column of `group` is paid for."""

    cost: float
    group: str | None = None
    group_cost: float | None = None

    @property
    def discounted(self) -> float:
        return self.cost if self.group_cost is None else self.group_cost


def total_price(prices: Iterable[Price]) -> float:
    """What some columns cost together, with each panel opened by its smallest surcharge."""
    listed = list(prices)
    surcharges: dict[str | None, float] = {}
    for price in listed:
        extra = price.cost - price.discounted
        surcharges[price.group] = min(extra, surcharges.get(price.group, extra))
    return math.fsum([*(price.discounted for price in listed), *surcharges.values()])


def read_costs(costs: Any, columns: Collection[str]) -> dict[str, Price]:
    """The prices in a dict, a table or a file, for data that has these `columns`."""
    prices: dict[str, Price] = {}
    for where, row in _rows(costs):
        name = row["column"]
        if _blank(name):
            raise StreamselError(f"{where} names no column. Name one, or remove the row.")
        if name not in columns:
            raise StreamselError(f"{where}: {unknown('column', name, columns)}")
        if name in prices:
            raise StreamselError(f"{where} prices {name!r} a second time. Keep one of its rows.")
        prices[name] = _price(row, f"{where} ({name!r})")
    if not prices:
        raise StreamselError("The cost table is empty. Give it a row for each column.")
    return prices


def amount(value: Any, what: str) -> float:
    """A finite sum of money, zero or more."""
    try:
        number = float(value)
    except (TypeError, ValueError):
        number = math.nan
    if isinstance(value, bool) or not 0 <= number < math.inf:
        found = "empty" if _blank(value) else repr(value)
        raise StreamselError(f"{what} is {found}. Give a finite number, 0 or more.")
    return number


def _price(row: Mapping[str, Any], where: str) -> Price:
    cost = amount(row["cost"], f"{where}: the cost")
    group = None if _blank(row.get("group")) else row["group"]
    if _blank(row.get("group_cost")):
        return Price(cost, group)
    discounted = amount(row["group_cost"], f"{where}: the group_cost")
    if discounted > cost:
        raise StreamselError(
            f"{where} has a group_cost of {discounted:g}, above its cost of {cost:g}. "
            "group_cost is the price once another column of the group is paid for."
        )
    if group is None and discounted != cost:
        raise StreamselError(f"{where} has a group_cost but no group. Name its group.")
    return Price(cost, group, None if group is None else discounted)


def _rows(costs: Any) -> Iterator[tuple[str, Mapping[str, Any]]]:
    if isinstance(costs, Mapping) and not hasattr(costs.get("cost"), "__len__"):
        for name, cost in costs.items():
            yield "An entry of costs", {"column": name, "cost": cost}
        return
    origin = os.fspath(costs) if isinstance(costs, str | os.PathLike) else "the cost table"
    source = open_source(costs)
    names = list(source.names)
    for needed in ("column", "cost"):
        if needed not in names:
            raise StreamselError(
                f"The header of {origin} has no {needed!r}, only {', '.join(map(repr, names))}. "
                "It needs column and cost, and for panels also group and group_cost."
            )
    table = source.read([n for n in ("column", "cost", "group", "group_cost") if n in names])
    fields = {
        name: (as_labels(table[name], name) if name in ("column", "group") else table[name])
        for name in table.column_names
    }
    for number, values in enumerate(zip(*(f.to_pylist() for f in fields.values()), strict=True), 1):
        yield f"Row {number} of {origin}", dict(zip(fields, values, strict=True))


def _blank(value: Any) -> bool:
    return value is None or value != value or (isinstance(value, str) and not value.strip())

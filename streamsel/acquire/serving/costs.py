"""What each column costs, alone and once its panel is opened, and what errors do."""

import math
import os
import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from graphlib import CycleError, TopologicalSorter
from typing import Any

import pyarrow as pa

from streamsel.connectors import Reading, open_source
from streamsel.data.frame import as_labels
from streamsel.data.storage import Json
from streamsel.errors import StreamselError, unknown
from streamsel.inference.target import class_position


@dataclass(frozen=True)
class Price:
    """`group_cost` is charged in place of `cost` once another column of `group` is paid for.

    The columns in `requires` must be known first.
    """

    cost: float
    group: str | None = None
    group_cost: float | None = None
    requires: tuple[str, ...] = ()

    @property
    def discounted(self) -> float:
        return self.cost if self.group_cost is None else self.group_cost


UNAVAILABLE = Price(math.inf)
_OPTIONAL = ("group", "group_cost", "requires")


def total_price(prices: Iterable[Price]) -> float:
    """What some columns cost together, with each panel opened by its smallest surcharge."""
    listed = [price for price in prices if price != UNAVAILABLE]
    surcharges: dict[str | None, float] = {}
    for price in listed:
        extra = price.cost - price.discounted
        surcharges[price.group] = min(extra, surcharges.get(price.group, extra))
    return math.fsum([*(price.discounted for price in listed), *surcharges.values()])


def prerequisites(prices: Mapping[str, Price]) -> dict[str, set[str]]:
    """For each column, all that must be known before it, directly or through another."""
    found: dict[str, set[str]] = {}
    try:
        for name in TopologicalSorter({n: p.requires for n, p in prices.items()}).static_order():
            direct = prices[name].requires if name in prices else ()
            found[name] = set(direct).union(*(found[other] for other in direct))
    except CycleError as error:
        circle = " requires ".join(map(repr, reversed(error.args[1])))
        raise StreamselError(f"In the costs, {circle}. Nothing could come first.") from None
    return found


def read_costs(costs: Any, columns: Collection[str]) -> dict[str, Price]:
    """The prices in a dict, a table or a file, for data that has these `columns`."""
    prices = {
        name: _price(row, where, columns) for name, where, row in _priced_rows(costs, columns)
    }
    if not prices:
        raise StreamselError("The cost table is empty. Give it a row for each column.")
    return prices


def changed_prices(
    costs: Any, prices: Mapping[str, Price], others: Collection[str]
) -> dict[str, Price]:
    """`prices` with the changes in `costs`, which may also price `others` to no effect."""
    today = dict(prices)
    for name, where, row in _priced_rows(costs, {**prices, **dict.fromkeys(others)}):
        if name not in prices:
            continue
        usual, cost = prices[name], row["cost"]
        if cost is None or str(cost).strip().lower() in ("inf", "unavailable"):
            today[name] = UNAVAILABLE
            continue
        price = _price(row, where, prices)
        if "group" not in row:
            # The column stays in its panel, with the same discount in percent.
            ratio = price.cost / (usual.cost or 1)
            discounted = None if usual.group_cost is None else ratio * usual.group_cost
            price = replace(price, group=usual.group, group_cost=discounted)
        today[name] = price if "requires" in row else replace(price, requires=usual.requires)
    return today


def read_error_costs(costs: Any, classes: Sequence[Any]) -> tuple[tuple[float, ...], ...]:
    """Truths × decisions, from a dict keyed by such pairs, a table or a file."""
    keys = costs if _is_dict(costs) else ()
    if odd := [pair for pair in keys if not (isinstance(pair, tuple) and len(pair) == 2)]:
        raise StreamselError(
            f"error_costs has the key {odd[0]!r}. Each key is a pair of the truth and the "
            'decision, as in {("sick", "well"): 500, ("well", "sick"): 50}.'
        )
    priced: dict[tuple[int, int], float] = {}
    for where, row in _rows(costs, "error_costs", ("truth", "decision", "cost")):
        truth, decision, cost = row.values()
        pair = _class_of(truth, classes, where), _class_of(decision, classes, where)
        what = f"deciding {decision!r} when the truth is {truth!r}"
        if pair in priced:
            raise StreamselError(f"{where} prices {what} a second time. Keep one.")
        priced[pair] = amount(cost, f"{where}: the cost of {what}")
    every = range(len(classes))
    matrix = tuple(tuple(priced.get((t, d), 0.0) for d in every) for t in every)
    for d, label in enumerate(classes):
        if all(row[d] == min(row) for row in matrix):
            raise StreamselError(
                f"With these error_costs, deciding {label!r} never costs more than another "
                f"decision, so nothing is worth asking. Give a cost for deciding {label!r} wrongly."
            )
    return matrix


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


def _price(row: Mapping[str, Any], where: str, columns: Collection[str]) -> Price:
    cost = amount(row["cost"], f"{where}: the cost")
    group = None if _blank(row.get("group")) else row["group"]
    requires = _required(row.get("requires"), where, columns)
    if _blank(row.get("group_cost")):
        return Price(cost, group, None, requires)
    discounted = amount(row["group_cost"], f"{where}: the group_cost")
    if discounted > cost:
        raise StreamselError(
            f"{where} has a group_cost of {discounted:g}, above its cost of {cost:g}. "
            "group_cost is the price once another column of the group is paid for."
        )
    if group is None and discounted != cost:
        raise StreamselError(f"{where} has a group_cost but no group. Name its group.")
    return Price(cost, group, None if group is None else discounted, requires)


def _required(cell: Any, where: str, columns: Collection[str]) -> tuple[str, ...]:
    """The columns in a list, or in a text that parts them with commas or semicolons."""
    if isinstance(cell, str):
        cell = [cell] if cell in columns else [name.strip() for name in re.split("[,;]", cell)]
    names = tuple(filter(None, cell or ()))
    for name in names:
        if name not in columns:
            raise StreamselError(f"{where}, in requires: {unknown('column', name, columns)}")
    return names


def _class_of(label: Any, classes: Sequence[Any], where: str) -> int:
    if (position := class_position(label, classes)) is None:
        raise StreamselError(f"{where}: {unknown('class', label, map(str, classes))}")
    return position


def _priced_rows(costs: Any, columns: Collection[str]) -> Iterator[tuple[str, str, Json]]:
    """Each entry's column, its place in words, and its fields."""
    seen = set()
    for where, row in _rows(costs, "costs", ("column", "cost"), _OPTIONAL):
        name = row["column"]
        if _blank(name):
            raise StreamselError(f"{where} names no column. Name one, or remove the row.")
        if name not in columns:
            raise StreamselError(f"{where}: {unknown('column', name, columns)}")
        if name in seen:
            raise StreamselError(f"{where} prices {name!r} a second time. Keep one of its rows.")
        seen.add(name)
        yield name, f"{where} ({name!r})", row


def _rows(
    data: Any, what: str, needed: Sequence[str], optional: Sequence[str] = ()
) -> list[tuple[str, Json]]:
    """The place in words and the fields of each entry of a dict, or row of a table or a file."""
    if _is_dict(data):
        entries = ((*key, cost) if len(needed) > 2 else (key, cost) for key, cost in data.items())
        return [(f"An entry of {what}", dict(zip(needed, one, strict=True))) for one in entries]
    origin = os.fspath(data) if isinstance(data, str | os.PathLike) else f"the table of {what}"
    # A last row with a mistyped price would pass for a remark.
    source = open_source(data, reading=Reading(skip_footer=0))
    names = list(source.names)
    if lacking := [name for name in needed if name not in names]:
        raise StreamselError(
            f"The header of {origin} has no {lacking[0]!r}, only {', '.join(map(repr, names))}. "
            f"It needs {', '.join(needed[:-1])} and {needed[-1]}."
        )
    # A misspelt optional column would silently drop every discount or prerequisite.
    if optional and (others := [name for name in names if name not in (*needed, *optional)]):
        raise StreamselError(f"In {origin}: {unknown('header', others[0], (*needed, *optional))}")
    table = source.read([name for name in (*needed, *optional) if name in names])
    fields = {
        name: cells
        if name.endswith("cost") or pa.types.is_nested(cells.type)
        else as_labels(cells, name)
        for name, cells in zip(table.column_names, table.columns, strict=True)
    }
    rows = pa.table(fields).to_pylist()
    return [(f"Row {number} of {origin}", row) for number, row in enumerate(rows, 1)]


def _is_dict(costs: Any) -> bool:
    """Whether this has an entry for each price, and is not a table given by its columns."""
    return isinstance(costs, Mapping) and not hasattr(costs.get("cost"), "__len__")


def _blank(value: Any) -> bool:
    return value is None or value != value or (isinstance(value, str) and not value.strip())

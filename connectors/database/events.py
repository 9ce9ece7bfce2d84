"""The rows that a query summarises, and what it calls those of their columns that it reads."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Self

from streamsel.connectors.database.part import Recipes
from streamsel.data.dialect import Dialect
from streamsel.data.storage import Json

#: With this many filters, it pays to total the rows that share their labels first. Each anchor
#: then has a part for every combination of the levels, so there must not be too many of those.
_FEWEST_FILTERS, _MOST_PARTS = 4, 128


@dataclass(frozen=True)
class Events:
    """SQL for the rows to summarise: a FROM clause, and their key, time and columns."""

    source: str
    key: Sequence[str]
    time: str
    columns: Mapping[str, str]
    #: For columns that may become known after their row does, the time when they do.
    known: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Columns:
    """Aliases by name: x1, x2, … for numbers, and b1, b2, … for labels."""

    numbers: Mapping[str, str]
    labels: Mapping[str, str]
    #: If rows are totalled in parts, each filter's levels. b1_code is the position among them.
    coded: Mapping[str, Sequence[str]]
    #: The labels whose distinct values are counted.
    counted: Sequence[str]

    @classmethod
    def of(cls, recipes: Recipes) -> Self:
        levels = {
            name: list(dict.fromkeys(r["level"] for r in recipes.values() if r.get("by") == name))
            for name in mentioned(recipes, "by")
        }
        sizes, counted = [len(some) for some in levels.values()], mentioned(recipes, "of")
        few = math.prod(size + 1 for size in sizes) <= _MOST_PARTS and len(counted) <= 1
        return cls(
            {name: f"x{i}" for i, name in enumerate(mentioned(recipes, "value"), 1)},
            {name: f"b{i}" for i, name in enumerate(mentioned(recipes, "by", "of"), 1)},
            levels if few and sum(sizes) >= _FEWEST_FILTERS else {},
            counted,
        )

    @property
    def parting(self) -> list[str]:
        """The columns that the rows of one part share."""
        codes = [f"{self.labels[name]}_code" for name in self.coded]
        return [*codes, *(self.labels[name] for name in self.counted)]

    def value(self, recipe: Json) -> str:
        """The column that a recipe summarises. For the rows themselves it is their time."""
        if "value" in recipe:
            return self.numbers[recipe["value"]]
        return self.labels[recipe["of"]] if "of" in recipe else "t"

    def test(self, recipe: Json, dialect: Dialect) -> str:
        """A recipe's filter, if it has one."""
        if "by" not in recipe:
            return ""
        name, level = recipe["by"], recipe["level"]
        if name in self.coded:
            return f"{self.labels[name]}_code = {self.coded[name].index(level)}"
        return f"{self.labels[name]} = {dialect.literal(level)}"

    def read(self, events: Events, dialect: Dialect) -> Iterator[str]:
        """What to select from the events' source."""
        for view, aliases in ((dialect.as_number, self.numbers), (dialect.as_label, self.labels)):
            for name, alias in aliases.items():
                yield f"{view(events.columns[name])} AS {alias}"
                if name in events.known:
                    yield f"{events.known[name]} AS known_{alias}"

    def codes(self, dialect: Dialect) -> list[str]:
        """What to select beside the columns that were `read`."""
        items = []
        for name, levels in self.coded.items():
            alias = self.labels[name]
            cases = (f"WHEN {alias} = {dialect.literal(v)} THEN {i}" for i, v in enumerate(levels))
            items.append(f"CASE {' '.join(cases)} END AS {alias}_code")
        return items

    def carried(self, events: Events, end: str) -> Iterator[str]:
        """The columns of the event `e`, as they were known at the cut-off `end`."""
        plain = {n: a for n, a in self.labels.items() if n not in self.coded or n in self.counted}
        cells = [(name, alias, alias) for name, alias in (*self.numbers.items(), *plain.items())]
        cells += [(name, self.labels[name], f"{self.labels[name]}_code") for name in self.coded]
        for name, alias, cell in cells:
            if name in events.known:
                yield f"CASE WHEN e.known_{alias} < {end} THEN e.{cell} END AS {cell}"
            else:
                yield f"e.{cell}"


def mentioned(recipes: Recipes, *roles: str) -> list[str]:
    """The columns that have any of these roles in any recipe."""
    return list(dict.fromkeys(r[role] for r in recipes.values() for role in roles if role in r))

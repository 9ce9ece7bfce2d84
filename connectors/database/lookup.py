"""Columns of the one row that matches each key: in a query, or at the end of a route."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from streamsel.connectors.database import keys
from streamsel.connectors.database.drivers import Session
from streamsel.connectors.database.part import (
    Columns,
    Fetching,
    Joining,
    Part,
    Recipes,
    numbered,
    select,
)
from streamsel.connectors.database.results import taken
from streamsel.connectors.database.rows import check_columns
from streamsel.connectors.database.steps import DAY, Joins, Routed, Step
from streamsel.errors import StreamselError, warn


@dataclass(frozen=True)
class Lookup(Part):
    """A query with at most one row for each key. A recipe names its column if that was renamed."""

    kind = "lookup"

    def recipes(self, session: Session) -> Recipes:
        names = session.names(self.query)
        check_columns(self.key, names, self.query.title)
        return {name: {} for name in names if name not in self.key}

    def fetch(self, recipes: Recipes, session: Session, fetching: Fetching) -> Columns:
        own, title = own_names(recipes), self.query.title
        result = session.select(self.query, list(dict.fromkeys([*self.key, *own.values()])))
        rows = looked_up(fetching.key(self.ours), result.read(self.key), title, fetching)
        return taken(result, own, rows, title)

    def write(self, recipes: Recipes, joining: Joining) -> str:
        route = PathLookup(self.query, self.key, {}, (Step(self.query),), on=self.on)
        return route.write(
            {name: {"column": own} for name, own in own_names(recipes).items()}, joining
        )


@dataclass(frozen=True)
class PathLookup(Routed):
    """Columns of the one row at the end of the steps, if it was known before the cut-off.

    A recipe names a `column`. With `since`, it is the days from that time to the cut-off.
    """

    kind = "related lookup"

    def write(self, recipes: Recipes, joining: Joining) -> str:
        joins, dialect = Joins(self, joining), joining.dialect
        ours, theirs = joining.matched(self.ours, joins.first, self.key)
        cells = [
            joins.last.view("seconds" if "since" in recipe else "raw", recipe["column"])
            for recipe in recipes.values()
        ]
        # SQLite and MySQL join on a computed key only by indexing a table that holds it.
        computed = any(joining.kinds.get(name) in ("time", "category") for name in self.ours)
        fence = dialect.fence if computed and dialect.name != "postgres" else ""
        known = [f"{joins.clock.known} AS t"] if joins.clock else []
        listing = select([*numbered("k", theirs), *known, *numbered("v", cells)])
        table = joining.table("lookup", listing, *joins.clauses, fence)
        for i, (name, recipe) in enumerate(recipes.items(), 1):
            cell, stored = f"{table}.v{i}", joins.last.types.get(recipe["column"])
            if "since" in recipe:
                cell, stored = f"(({joining.end(self.cutoff)} - {cell}) / {DAY}e0)", "double"
            if joins.clock:
                cell = f"(CASE WHEN {table}.t < {joining.end(self.cutoff)} THEN {cell} END)"
            joining.columns[name] = cell, stored
        return joining.join(table, ours, indexed=not computed or bool(joining.first.types))


def own_names(recipes: Recipes) -> dict[str, str]:
    """What each looked-up column is called in its own table."""
    return {name: recipe.get("column", name) for name, recipe in recipes.items()}


def looked_up(ours: pa.Table, theirs: pa.Table, title: str, fetching: Fetching) -> pa.Array:
    """For each of our keys the row of theirs that has it, or null."""
    if len(repeats := keys.repeats(theirs := keys.like(ours, theirs))):
        raise StreamselError(
            f"The key is not unique in {title}: {len(repeats):,} rows repeat one, such as "
            f"{keys.shown(theirs, repeats[0])}. Keep one row for each key, or summarise them "
            "with connectors.aggregate."
        )
    rows = keys.matches(ours, theirs, title)
    if fetching.report and rows.null_count:
        warn(
            f"{rows.null_count:,} of {len(rows):,} rows have no match in {title}, such as "
            f"{keys.shown(ours, np.argmax(rows.is_null()))}. Its columns are missing for them."
        )
    if fetching.report and (spare := len(theirs) - len(rows.drop_null().unique())):
        fetching.notes.append(f"{spare:,} of the {len(theirs):,} rows of {title} match no row.")
    return rows

"""Tables of (key, feature, value) rows, as sparse columns."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamsel.connectors.database import keys
from streamsel.connectors.database.drivers import Session
from streamsel.connectors.database.join import Joined, alone
from streamsel.connectors.database.part import (
    Columns,
    Fetching,
    Joining,
    Part,
    Recipes,
    numbered,
    select,
)
from streamsel.connectors.database.query import Parameters, Query, TableName
from streamsel.connectors.database.rows import check_columns
from streamsel.connectors.database.storage_types import Row
from streamsel.connectors.limits import check_width
from streamsel.connectors.reading import Reading
from streamsel.connectors.tables.memory import MemoryPart
from streamsel.connectors.tables.source import TableSource
from streamsel.connectors.values.columns import with_types
from streamsel.data.dialect import Dialect
from streamsel.data.frame import as_labels, as_numbers
from streamsel.data.schema import ColumnSpec, Schema
from streamsel.data.source import Matrix
from streamsel.data.storage import Json
from streamsel.errors import StreamselError

#: Up to this many features are named in the query; more are picked out of all the rows.
_NAMED_FEATURES = 2000


def long(
    url: Any,
    query: str | None = None,
    *,
    table: TableName | None = None,
    key: keys.Key,
    feature: str = "feature",
    value: str | None = "value",
    name: str | None = None,
    parameters: Parameters | None = None,
) -> Joined:
    """One sparse column for each value of the column `feature`, usually for a `join`.

    A pair of key and feature that has no row is 0, and one whose value is null is missing.
    With `value=None`, a pair that has a row is 1. With `name`, columns are "name.feature".
    """
    part = Long(Query.given(query, table, parameters), keys.key_columns(key), feature, value, name)
    return alone(part, Session(url))


@dataclass(frozen=True)
class Long(Part):
    kind = "long"
    sparse = True

    feature: str
    value: str | None
    name: str | None

    def recipes(self, session: Session) -> Recipes:
        wanted = [*self.key, self.feature, *filter(None, [self.value])]
        check_columns(wanted, session.names(self.query), self.query.title)
        dialect = session.dialect
        rows = self.query.relation(dialect)
        listing = f"SELECT DISTINCT {dialect.label(self.feature)} AS feature FROM {rows} AS q"
        found = session.records(listing, self.query.title)
        check_width(len(found), self.query.title)
        features = sorted(feature for (feature,) in found if feature)
        return {self.would_name({"feature": one}): {"feature": one} for one in features}

    def would_name(self, recipe: Json) -> str:
        return f"{self.name}.{recipe['feature']}" if self.name else str(recipe["feature"])

    def fetch(self, recipes: Recipes, session: Session, fetching: Fetching) -> Columns:
        from scipy import sparse

        dialect, title = session.dialect, self.query.title
        features = [recipe["feature"] for recipe in recipes.values()]
        row = Row("q", dialect, session.types(self.query))
        cells = list(map(row.readable, [*self.key, *filter(None, [self.value])]))
        named, value = numbered("k", cells[: len(self.key)]), cells[-1] if self.value else "1"
        result = session.run(
            f"SELECT {', '.join(named)}, {dialect.label(self.feature)} AS feature, {value} AS v "
            f"FROM {self.query.relation(dialect)} AS q {self._only(features, dialect)}",
            title,
        )
        ours = fetching.key(self.ours)
        theirs = keys.like(ours, result.read(keys.aliases(len(self.key))))
        labels = as_labels(result.read(["feature"])[0], self.feature)
        numbers = with_types(result, Reading(), Schema((ColumnSpec("v", "number"),)))
        values = as_numbers(numbers.read(["v"])[0], self.value or "")
        positions = pc.index_in(labels, pa.array(features, labels.type))
        entries = theirs.append_column(self.feature, pc.if_else(positions.is_valid(), labels, None))
        wanted, repeats = keys.complete(entries), keys.repeats(entries)
        if self.value and len(repeats):
            raise StreamselError(
                f"{len(repeats):,} rows of {title} repeat a key and feature, such as "
                f"{keys.shown(entries, repeats[0])}. Keep one row for each pair, or summarise "
                "them with connectors.aggregate and by=."
            )
        distinct = np.setdiff1d(wanted, repeats)
        rows, matched = keys.pairs(ours, theirs.take(distinct), title)
        fetching.report_sparse(len(np.unique(rows)), self)
        if fetching.report and (spare := len(distinct) - len(np.unique(matched))):
            fetching.notes.append(f"{spare:,} rows of {title} match no row.")
        stored = (values[distinct[matched]], (rows, positions.take(distinct[matched]).to_numpy()))
        matrix = sparse.csc_matrix(stored, shape=(len(ours), len(features)))
        yield TableSource([MemoryPart(Matrix(list(recipes), matrix))], title)

    def write(self, recipes: Recipes, joining: Joining) -> str:
        dialect = joining.dialect
        features = [recipe["feature"] for recipe in recipes.values()]
        row = joining.row(self.query, "q")
        value = row.view("number", self.value) if self.value else dialect.literal(1)
        ours, key = joining.matched(self.ours, row, self.key)
        entries = joining.subquery(
            "entries",
            [*numbered("k", key), f"{row.view('label', self.feature)} AS feature", f"{value} AS v"],
            f"FROM {self.query.relation(dialect)} AS q",
            self._only(features, dialect),
            dialect.fence,
        )
        aliases = keys.aliases(len(key))
        cells = [
            f"CASE count(CASE WHEN {test} THEN 1 END) WHEN 0 THEN 0 "
            f"ELSE max(CASE WHEN {test} THEN v END) END"
            for test in (f"feature = {dialect.literal(one)}" for one in features)
        ]
        table = joining.table(
            "long",
            select([*aliases, *numbered("v", cells)]),
            f"FROM {entries} GROUP BY {', '.join(aliases)}",
        )
        for i, name in enumerate(recipes, 1):
            cell = f"(CASE WHEN {table}.k1 IS NULL THEN 0 ELSE {table}.v{i} END)"
            joining.columns[name] = cell, "double"
        return joining.join(table, ours)

    def _only(self, features: list[str], dialect: Dialect) -> str:
        if len(features) > _NAMED_FEATURES:
            return ""
        named = ", ".join(map(dialect.literal, features))
        return f"WHERE {dialect.label(self.feature)} IN ({named})"

"""Tables of (key, feature, value) rows, as sparse columns."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamsel.connectors.database import keys
from streamsel.connectors.database.drivers import Session
from streamsel.connectors.database.join import Joined, alone
from streamsel.connectors.database.part import Columns, Fetching, Part, Recipes
from streamsel.connectors.database.query import Parameters, Query, TableName
from streamsel.connectors.database.results import typed
from streamsel.connectors.database.rows import check_columns
from streamsel.connectors.database.statement import Joining, aliases, numbered, select
from streamsel.connectors.database.storage_types import Row
from streamsel.connectors.limits import check_width
from streamsel.connectors.tables.memory import MemoryPart
from streamsel.connectors.tables.source import TableSource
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
    rows, keyed = Query.given(query, table, parameters), keys.key_columns(key)
    return alone(Long(rows, keyed, feature, value, session=Session(url), prefix=name or ""))


@dataclass(frozen=True, eq=False)
class Long(Part):
    kind = "long"
    sparse = True

    feature: str
    value: str | None

    def recipes(self) -> Sequence[Json]:
        wanted = [*self.key, self.feature, *filter(None, [self.value])]
        check_columns(wanted, self.session.names(self.query), self.title)
        dialect = self.session.dialect
        rows = self.query.relation(dialect)
        listing = f"SELECT DISTINCT {dialect.label(self.feature)} AS feature FROM {rows} AS q"
        found = self.session.records(listing, self.title)
        check_width(len(found), self.title)
        return [{"feature": one} for one in sorted(feature for (feature,) in found if feature)]

    def own_name(self, recipe: Json) -> str:
        return str(recipe["feature"])

    def fetch(self, recipes: Recipes, fetching: Fetching) -> Columns:
        from scipy import sparse

        dialect, title, ours = self.session.dialect, self.title, fetching.key(self.ours)
        features = [recipe["feature"] for recipe in recipes.values()]
        row = Row("q", dialect, self.session.types(self.query))
        value = row.readable(self.value) if self.value else "1"
        items = self._items(row, list(map(row.readable, self.key)), value)
        result = self.session.run(f"{select(items)} {self._rows(features, dialect)}", title)
        theirs = keys.like(ours, result.read(aliases(len(self.key))), title)
        labels = as_labels(result.read(["feature"])[0], self.feature)
        numbers = typed(result, Schema((ColumnSpec("v", "number"),)))
        values = as_numbers(numbers.read(["v"])[0], self.value or "")
        positions = pc.index_in(labels, pa.array(features, labels.type))
        entries = theirs.append_column(self.feature, pc.if_else(positions.is_valid(), labels, None))
        repeats = keys.repeats(entries)
        if self.value and len(repeats):
            raise StreamselError(
                f"{len(repeats):,} rows of {title} repeat a key and feature, such as "
                f"{keys.shown(entries, repeats[0])}. Keep one row for each pair, or summarise "
                "them with connectors.aggregate and by=."
            )
        # Each entry goes to the first of our rows with its key, which the others then copy.
        own = keys.codes(ours)
        owners = pc.index_in(keys.codes(theirs), own, skip_nulls=True)
        wanted = np.setdiff1d(np.flatnonzero(keys.codes(entries).is_valid()), repeats)
        kept = np.intersect1d(wanted, np.flatnonzero(owners.is_valid()))
        if fetching.notes is not None and len(kept) < len(wanted):
            fetching.notes.append(f"{len(wanted) - len(kept):,} rows of {title} match no row.")
        places = owners.take(kept).to_numpy(), positions.take(kept).to_numpy()
        matrix = sparse.csr_matrix((values[kept], places), (len(ours), len(features)))
        matrix = matrix[pc.index_in(own, own).to_numpy()]
        fetching.report_sparse(int(np.count_nonzero(np.diff(matrix.indptr))), self)
        yield TableSource([MemoryPart(Matrix(list(recipes), matrix.tocsc()))], title)

    def write(self, recipes: Recipes, joining: Joining) -> str:
        dialect, row = joining.dialect, joining.row(self.query, "q")
        features = [recipe["feature"] for recipe in recipes.values()]
        value = row.view("number", self.value) if self.value else dialect.literal(1)
        ours, key = joining.matched(self.ours, row, self.key)
        items, named = self._items(row, key, value), aliases(len(key))
        entries = joining.subquery("entries", items, self._rows(features, dialect), dialect.fence)
        cells = [
            f"CASE count(CASE WHEN {test} THEN 1 END) WHEN 0 THEN 0 "
            f"ELSE max(CASE WHEN {test} THEN v END) END"
            for test in (f"feature = {dialect.literal(one)}" for one in features)
        ]
        listing = select([*named, *numbered("v", cells)])
        table = joining.table("long", listing, f"FROM {entries} GROUP BY {', '.join(named)}")
        for i, name in enumerate(recipes, 1):
            cell = f"(CASE WHEN {table}.k1 IS NULL THEN 0 ELSE {table}.v{i} END)"
            joining.columns[name] = cell, "double"
        return joining.join(table, ours)

    def _items(self, row: Row, key: list[str], value: str) -> list[str]:
        label = row.view("label", self.feature)
        return [*numbered("k", key), f"{label} AS feature", f"{value} AS v"]

    def _rows(self, features: list[str], dialect: Dialect) -> str:
        rows = f"FROM {self.query.relation(dialect)} AS q"
        if len(features) > _NAMED_FEATURES:
            return rows
        named = ", ".join(map(dialect.literal, features))
        return f"{rows} WHERE {dialect.label(self.feature)} IN ({named})"

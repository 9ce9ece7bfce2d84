"""A database's query as a source, and the way back from a model's schema to its queries."""

import json
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import pyarrow as pa

from streamsel.connectors.database import keys
from streamsel.connectors.database.additions import Queried
from streamsel.connectors.database.addresses import folder_of, is_address, is_connection
from streamsel.connectors.database.aggregate import Aggregate
from streamsel.connectors.database.drivers import Session
from streamsel.connectors.database.join import Joined
from streamsel.connectors.database.long import Long
from streamsel.connectors.database.part import Joining, Lookup, Part
from streamsel.connectors.database.query import Parameters, Query, TableName
from streamsel.connectors.database.related.parts import PathLookup, PathSummary
from streamsel.connectors.database.related.source import Related
from streamsel.connectors.database.rows import QuerySource, trained_kinds
from streamsel.connectors.reading import Reading
from streamsel.connectors.tables.memory import MemorySource
from streamsel.connectors.text.conversion import conformed
from streamsel.data.dialect import Dialect
from streamsel.data.schema import ColumnSpec, Schema
from streamsel.data.source import ForwardingSource, LoadedShard, Shard, Source
from streamsel.data.storage import Json
from streamsel.errors import StreamselError, log

_PARTS: dict[str, type[Part]] = {
    part.kind: part for part in (Lookup, Long, Aggregate, PathLookup, PathSummary)
}


def sql(
    url: Any,
    query: str | None = None,
    key: keys.Key | None = None,
    *,
    table: TableName | None = None,
    parameters: Parameters | None = None,
) -> QuerySource:
    """The rows of a SELECT, or of a table, as a source.

    `url` is sqlite:///file, duckdb:///file, postgresql://…, any URL or engine of SQLAlchemy's, a
    folder of Parquet or CSV tables, or an open DB-API or ADBC connection.

    `table` is a name, "schema.name", or those parts as a tuple. `parameters` is a list
    for ? or $1, or a dict for :name. With `key`, one or more columns, rows come in its order.

    The query runs once, when its rows are first needed.
    """
    return QuerySource(Session(url), Query.given(query, table, parameters), keys.key_columns(key))


def is_database(data: object, schema: Schema | None = None) -> bool:
    """Whether `data` is a database's URL or file, an open connection, or a query on one.

    For a model that was selected on a folder of tables, so is a folder.
    """
    if schema and schema.reading.get("database", {}).get("folder") and folder_of(data):
        return True
    return isinstance(data, QuerySource | Joined) or is_address(data) or is_connection(data)


def reopen(data: Any, schema: Schema | None) -> Source:
    """The columns of `schema`, from the queries that made them, on the database `data`.

    If `data` is itself a query, it stands in for the first query, and the recorded joins add
    whichever columns it lacks.
    """
    if isinstance(data, QuerySource | Joined):
        if schema is None:
            return data.rewound() if isinstance(data, Related) else data
        source = _narrowed(data, schema)
        from_text = any("form" in column.parse for column in schema.columns)
        conforming = _ConformedQuery if isinstance(source, QuerySource) else _Conformed
        return conforming(source, schema) if from_text else source
    first = recorded_rows(data, schema or Schema())
    return _rebuilt(first, schema, _joined(schema.columns)) if schema else first


def recorded_rows(url: Any, schema: Schema, parameters: Parameters | None = None) -> QuerySource:
    """A model's own first query on the database `url`, perhaps with other `parameters`.

    Named parameters that are left out keep their recorded values.
    """
    session, recorded = Session(url), schema.reading.get("database")
    if recorded is None:
        raise StreamselError(
            f"Say which rows of {session.title} to read: give --query or --table, "
            "or in Python connectors.sql(url, query)."
        )
    query = Query.from_json(recorded["query"])
    if parameters:
        if not query.parameters:
            raise StreamselError(f"The model reads {query.title}, which has no parameters.")
        given = Query.given(query.text, None, parameters).parameters
        named = isinstance(given, dict) and isinstance(query.parameters, dict)
        query = replace(query, parameters=query.parameters | given if named else given)
    return QuerySource(session, query, recorded["key"])


def joining(
    schema: Schema, names: Sequence[str], table: Sequence[str] | None, dialect: Dialect
) -> Joining:
    """SQL for the named columns, starting from `table` or else from the recorded query."""
    recorded = schema.reading.get("database", {})
    if table is None and not recorded:
        raise StreamselError("The model holds no query. Name the table to score (--table).")
    query = Query(table=tuple(table)) if table else Query.from_json(recorded["query"])
    parts = _parts(_joined(schema.only(names).columns))
    texts = any(one.text for one in (query, *(part.query for part, _ in parts)))
    if texts and recorded.get("dialect") != dialect.name:
        log.info(f"The model's queries are copied as written, and may not suit {dialect.name}.")
    made = Joining(dialect, query.relation(dialect), recorded.get("kinds", {}))
    added = {name for _, recipes in parts for name in recipes}
    own = [name for name in names if name not in added]
    if parts:
        made.start(list(dict.fromkeys([*own, *(name for p, _ in parts for name in p.needs)])))
    made.columns.update({name: f"f.{dialect.identifier(name)}" for name in own})
    for part, recipes in parts:
        groups: dict[Hashable, dict[str, Json]] = {}
        for name, recipe in recipes.items():
            groups.setdefault(part.group(recipe), {})[name] = recipe
        for group in groups.values():
            part.write(group, made)
    return made


class _Conformed(ForwardingSource):
    """A query, for a model trained on a file: "yes" and "NA" mean what they meant there."""

    def __init__(self, inner: Source, schema: Schema) -> None:
        self.inner, self._schema = inner, schema
        self.key = getattr(inner, "key", None)

    def shards(self) -> Iterator[Shard]:
        for shard in self.inner.shards():
            plain = set(self._schema.names).isdisjoint(shard.names)
            yield shard if plain else LoadedShard(self.read(shard.names))

    def read(self, names: Sequence[str]) -> pa.Table:
        table = MemorySource([self.inner.read(names)], "the query")
        return conformed(table, Reading(), self._schema).read(names)


class _ConformedQuery(_Conformed):
    inner: QuerySource

    def on_disk(self, names: Sequence[str]) -> Source:
        return conformed(self.inner.on_disk(names), Reading(), self._schema.only(names))


def _narrowed(source: QuerySource | Joined, schema: Schema) -> Source:
    """`source`, set to fetch only what the schema needs, unless it has its rows already."""
    if isinstance(source, Related):
        return source.with_parts(_parts(_joined(schema.columns)), trained_kinds(schema))
    if isinstance(source, Joined):
        return source.for_model(schema)
    present = set(source.names)
    lacking = [column for column in _joined(schema.columns) if column.name not in present]
    # Without a key, only the source itself can say later which row was which.
    if not lacking and (source.has_run or not source.key_columns):
        return source
    return _rebuilt(source, schema, lacking)


def _rebuilt(first: QuerySource, schema: Schema, joined: Sequence[ColumnSpec]) -> Source:
    kinds = trained_kinds(schema)
    added = {column.name for column in joined}
    needed = [name for name in schema.names if name not in added]
    key = first.key_columns
    if not joined:
        return QuerySource(first.session, first.query, key, needed=needed, kinds=kinds)
    parts = [Queried(part, first.session, recipes) for part, recipes in _parts(joined)]
    return Joined(first, parts, key, needed=needed, kinds=kinds)


def _joined(columns: Sequence[ColumnSpec]) -> list[ColumnSpec]:
    return [column for column in columns if "part" in column.origin]


def _parts(columns: Sequence[ColumnSpec]) -> list[tuple[Part, dict[str, Json]]]:
    """The parts that made the columns, each with its recipes."""
    parts: dict[str, tuple[Part, dict[str, Json]]] = {}
    for column in columns:
        saved = column.origin["part"]
        if saved["kind"] not in _PARTS:
            raise StreamselError(
                f"Column {column.name!r} comes from a kind of query, {saved['kind']!r}, that "
                "this release does not know. Upgrade streamsel."
            )
        part = _PARTS[saved["kind"]].from_json(saved)
        recipes = parts.setdefault(json.dumps(saved, sort_keys=True), (part, {}))[1]
        recipes[column.name] = column.origin["recipe"]
    return list(parts.values())

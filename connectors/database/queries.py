"""A database's query as a source, and the way back from a model's schema to its queries."""

import datetime as dt
import json
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from streamsel.connectors.database import keys
from streamsel.connectors.database.additions import Queried
from streamsel.connectors.database.addresses import folder_of, is_address, is_connection
from streamsel.connectors.database.aggregate import Aggregate
from streamsel.connectors.database.drivers import Session
from streamsel.connectors.database.join import Joined
from streamsel.connectors.database.long import Long
from streamsel.connectors.database.lookup import Lookup, PathLookup
from streamsel.connectors.database.part import Joining, Part
from streamsel.connectors.database.query import Parameters, Query, TableName, decode
from streamsel.connectors.database.related.source import Related
from streamsel.connectors.database.rows import QuerySource
from streamsel.connectors.database.steps import Routed
from streamsel.connectors.database.storage_types import Row
from streamsel.connectors.database.summary import Summary
from streamsel.data.dialect import Dialect
from streamsel.data.schema import ColumnSpec, Schema
from streamsel.data.source import Source
from streamsel.data.storage import Json
from streamsel.errors import StreamselError, log

_PARTS: dict[str, type[Part]] = {
    part.kind: part for part in (Lookup, Long, Aggregate, PathLookup, Summary)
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
    for ? or $1, or a dict for :name. Rows come in the query's own order, or else in that of `key`.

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
    if schema and isinstance(data, Related):
        return data.with_parts(_parts(schema.columns), schema)
    if isinstance(data, Joined):
        return data.for_model(schema) if schema else data.rewound()
    given = isinstance(data, QuerySource)
    first: QuerySource = data if given else recorded_rows(data, schema or Schema())
    if schema is None:
        return first
    present = set(first.names if given else ())
    if parts := _parts([column for column in schema.columns if column.name not in present]):
        added = [Queried(part, first.session, recipes) for part, recipes in parts]
        return Joined(first, added, first.key_columns, schema)
    if given:
        return first.for_model(schema)
    return QuerySource(first.session, first.query, first.key_columns, schema)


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


def audit(schema: Schema) -> list[tuple[str, str]]:
    """Labelled texts that tell a reviewer where a model's rows came from."""
    if not (recorded := schema.reading.get("database")):
        return []
    query, related = Query.from_json(recorded["query"]), recorded.get("audit", {})
    parts = [part for part, _ in _parts(schema.columns) if isinstance(part, Routed)]
    times = {s.query.name: s.time for part in parts for s in part.steps if s.time}
    cutoffs = [related.get("cutoff", {}), *(part.cutoff for part in parts)]
    values = query.parameters or {}
    values = values if isinstance(values, dict) else dict(enumerate(values, 1))
    rows = {
        "Query" if query.text else "Table": [query.name],
        "Parameters": [f"{name} = {decode(value)}" for name, value in values.items()],
        "Key": recorded["key"],
        "Cut-off": [
            str(dt.datetime.fromtimestamp(value, dt.UTC) if unit == "seconds" else value)
            for cutoff in cutoffs
            for unit, value in cutoff.items()
        ],
        "Times": [f"{table}.{time}" for table, time in related.get("times", times).items()],
        "Static tables": related.get("static", ()),
        "Links": [f"{link}: {rows}" for link, rows in related.get("links", {}).items()],
    }
    return [(label, "\n".join(dict.fromkeys(texts))) for label, texts in rows.items() if texts]


def joining(
    schema: Schema, names: Sequence[str], table: Sequence[str] | None, dialect: Dialect
) -> Joining:
    """SQL for the named columns, starting from `table` or else from the recorded query."""
    recorded = schema.reading.get("database", {})
    if table is None and not recorded:
        raise StreamselError("The model holds no query. Name the table to score (--table).")
    query = Query(table=tuple(table)) if table else Query.from_json(recorded["query"])
    parts = _parts(schema.only(names).columns)
    texts = any(one.text for one in (query, *(part.query for part, _ in parts)))
    if texts and recorded.get("dialect") != dialect.name:
        log.info(f"The model's queries are copied as written, and may not suit {dialect.name}.")
    types = recorded.get("types", {}) if recorded.get("dialect") == dialect.name else {}
    first, rows = Row("f", dialect, types.get("", {})), query.relation(dialect)
    made = Joining(first, rows, recorded.get("kinds", {}), lambda one: types.get(one.name, {}))
    added = {name for _, recipes in parts for name in recipes}
    own = [name for name in names if name not in added]
    if parts:
        made.start(list(dict.fromkeys([*own, *(name for p, _ in parts for name in p.needs)])))
    made.columns.update({name: (first.view("raw", name), first.types.get(name)) for name in own})
    for part, recipes in parts:
        part.write(recipes, made)
    return made


def _parts(columns: Sequence[ColumnSpec]) -> list[tuple[Part, dict[str, Json]]]:
    """The parts that made the columns, each with its recipes."""
    parts: dict[str, tuple[Part, dict[str, Json]]] = {}
    for column in (column for column in columns if "part" in column.origin):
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

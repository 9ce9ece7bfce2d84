"""The way back from a model's schema to the queries that made its columns."""

import datetime as dt
import json
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from streamsel.connectors.database.connecting import folder_of, is_reachable
from streamsel.connectors.database.join import Joined, Offers
from streamsel.connectors.database.parts import Long, Lookup, Part, RouteLookup
from streamsel.connectors.database.query import Parameters, Query
from streamsel.connectors.database.routes import Step, Steps
from streamsel.connectors.database.rows import QuerySource
from streamsel.connectors.database.session import Session
from streamsel.connectors.database.statement import Row, Statement
from streamsel.connectors.database.summary import Summary
from streamsel.data.dialect import Dialect
from streamsel.data.schema import Schema
from streamsel.data.source import Source
from streamsel.data.storage import Json
from streamsel.errors import StreamselError, log

_PARTS: dict[str, type[Part]] = {part.kind: part for part in (Lookup, Long, RouteLookup, Summary)}
_PARTS["related summary"] = Summary  # As versions 1 and 2 call some.


def is_database(data: object, schema: Schema | None = None) -> bool:
    """Whether `data` is a database's URL or file, an open connection, or a query on one.

    For a model that was selected on a folder of tables, so is a folder.
    """
    if schema and schema.reading.get("database", {}).get("folder") and folder_of(data):
        return True
    return isinstance(data, QuerySource | Joined) or is_reachable(data)


def reopen(data: Any, schema: Schema | None) -> Source:
    """The columns of `schema`, from the queries that made them, on the database `data`.

    If `data` is itself a query or a join, it stands in for the first query, and the recorded
    joins add whichever columns it lacks.
    """
    if not isinstance(data, QuerySource | Joined):
        data = recorded_rows(data, schema or Schema())
    if schema is None:
        return data.rewound() if isinstance(data, Joined) else data
    joined = data if isinstance(data, Joined) else Joined(data, [], data.key_columns)
    recorded = _recorded(schema, joined.sessions[0]) if joined.sessions else {}
    if isinstance(data, QuerySource) and (not recorded or recorded.keys() <= set(data.names)):
        return data.for_model(schema)
    return joined.for_model(schema, recorded)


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
    return QuerySource(session, query, recorded["key"], schema)


def audit(schema: Schema) -> list[tuple[str, str]]:
    """Labelled texts that tell a reviewer where a model's rows came from."""
    if not (recorded := schema.reading.get("database")):
        return []
    query, related = Query.from_json(recorded["query"]), recorded.get("audit", {})
    parts = [part for part, _ in _recorded(schema).values()]
    times = {s.query.name: s.time for part in parts for s in part.steps if s.time}
    cutoffs = [related.get("cutoff", {}), *(part.cutoff for part in parts)]
    rows = {
        "Query" if query.text else "Table": [query.name],
        "Parameters": [f"{name} = {value}" for name, value in query.values.items()],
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


def statement_for(
    schema: Schema, names: Sequence[str], table: Sequence[str] | None, dialect: Dialect
) -> Statement:
    """SQL for the named columns, starting from `table` or else from the recorded query."""
    recorded = schema.reading.get("database", {})
    if table is None and not recorded:
        raise StreamselError("The model holds no query. Name the table to score (--table).")
    query = Query(table=tuple(table)) if table else Query.from_json(recorded["query"])
    added = _recorded(schema.only(names))
    parts = list(dict.fromkeys(part for part, _ in added.values()))
    is_own = recorded.get("dialect") == dialect.name
    if not is_own and any(one.text for one in (query, *(part.query for part in parts))):
        log.info(f"The model's queries are copied as written, and may not suit {dialect.name}.")
    types = recorded.get("types", {}) if is_own else {}
    first, rows = Row("f", dialect, types.get("", {})), query.relation(dialect)
    made = Statement(first, rows, recorded.get("kinds", {}), lambda one: types.get(one.name, {}))
    own = [name for name in names if name not in added]
    if parts:
        made.start(list(dict.fromkeys([*own, *(name for part in parts for name in part.needs)])))
    made.columns.update({name: (first.view("raw", name), first.types.get(name)) for name in own})
    for part in parts:
        part.write({name: recipe for name, (one, recipe) in added.items() if one is part}, made)
    return made


def _recorded(schema: Schema, session: Session | None = None) -> Offers:
    """The columns that parts made. Version 1 and 2 leave out the recipe of a looked-up column."""
    parts, offers = dict[str, Part](), {}
    for column in (column for column in schema.columns if "part" in column.origin):
        saved, recipe = column.origin["part"], column.origin["recipe"]
        part = parts.setdefault(json.dumps(saved, sort_keys=True), _part(saved, session))
        offers[column.name] = part, recipe or {"column": column.name}
    return offers


def _part(saved: Json, session: Session | None) -> Part:
    if saved["kind"] not in _PARTS:
        raise StreamselError(
            f"The model has a kind of query, {saved['kind']!r}, that this release does not know. "
            "Upgrade streamsel."
        )
    # In versions 1 and 2, a part without a route is its own only step.
    (own,) = _steps([saved])
    return _PARTS[saved["kind"]](
        own.query,
        own.key,
        *([saved["feature"], saved.get("value")] if "feature" in saved else []),
        on=own.on,
        cutoff=saved.get("cutoff", {}),
        steps=_steps(saved.get("steps", [saved])),
        lookups={name: _steps(route) for name, route in saved.get("lookups", {}).items()},
        session=session,
    )


def _steps(saved: Sequence[Json]) -> Steps:
    steps = []
    for one in saved:
        query = Query.from_json(one.get("query", one))  # Version 2 has `table` in the step.
        key, on, kinds = (tuple(one.get(name, ())) for name in ("key", "on", "kinds"))
        parents = _steps(one.get("parents", ()))
        steps.append(Step(query, key, on, kinds, one.get("time"), one.get("dates", False), parents))
    return tuple(steps)

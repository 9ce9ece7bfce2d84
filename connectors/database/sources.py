"""A query, a long table, or the summaries of a child table, as a source."""

import datetime as dt
import math
import re
from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from numbers import Real
from typing import Any

from streamsel.connectors.database.join import Joined
from streamsel.connectors.database.keys import Key, key_columns
from streamsel.connectors.database.measures import UNITS
from streamsel.connectors.database.parts import Long, Part
from streamsel.connectors.database.query import Parameters, Query, TableName
from streamsel.connectors.database.routes import Step
from streamsel.connectors.database.rows import QuerySource, check_columns
from streamsel.connectors.database.session import Session
from streamsel.connectors.database.summary import Summary
from streamsel.connectors.database.table import Table
from streamsel.data.storage import Json
from streamsel.errors import StreamselError, unknown

FUNCTIONS = ("count", "sum", "mean", "min", "max", "last")

Length = str | dt.timedelta | float | None


def sql(
    url: Any,
    query: str | None = None,
    key: Key | None = None,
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
    return QuerySource(Session(url), Query.given(query, table, parameters), key_columns(key))


def long(
    url: Any,
    query: str | None = None,
    *,
    table: TableName | None = None,
    key: Key,
    feature: str = "feature",
    value: str | None = "value",
    name: str | None = None,
    parameters: Parameters | None = None,
) -> Joined:
    """One sparse column for each value of the column `feature`, usually for a `join`.

    A pair of key and feature that has no row is 0, and one whose value is null is missing.
    With `value=None`, a pair that has a row is 1. With `name`, columns are "name.feature".
    """
    rows, keyed = Query.given(query, table, parameters), key_columns(key)
    return _alone(Long(rows, keyed, feature, value, session=Session(url), prefix=name or ""))


def aggregate(
    url: Any,
    query: str | None = None,
    *,
    table: TableName | None = None,
    key: Key,
    values: str | Sequence[str] | None = None,
    functions: str | Sequence[str] | None = None,
    by: str | Sequence[str] = (),
    time: str | None = None,
    cutoff: str | dt.date | float | None = None,
    windows: Length | Sequence[Length] = None,
    max_levels: int = 20,
    name: str | None = None,
    parameters: Parameters | None = None,
) -> Joined:
    """Columns that summarise the rows that share each key, usually for a `join`.

    `functions` of `values` (by default all of them, of all numeric columns) are taken over all
    rows, and over those with each of the `max_levels` commonest values of each column in `by`.

    Only rows with cutoff − window ≤ time < cutoff count, and a date only once its day has ended.
    `cutoff` is a column of the join's first source, or a fixed moment. A window is "90min", "12h",
    "7d", "2w" or a timedelta; a number if `time` holds numbers; or None for all of the past.
    """
    rows = Query.given(query, table, parameters)
    spans: list[Any] = list(windows) if isinstance(windows, list | tuple) else [windows]
    chosen = key_columns(functions or FUNCTIONS[: None if time else -1])
    for function in chosen:
        if function not in FUNCTIONS:
            raise unknown("aggregate function", function, FUNCTIONS)
    if time is None and (cutoff is not None or "last" in chosen or any(spans)):
        raise StreamselError(
            "A cut-off, a window or the last value needs time=, the column that says when each "
            "row became known."
        )
    if time is not None and cutoff is None:
        raise StreamselError(
            "With time=, give cutoff= too, or the future would leak in: the column of the first "
            "source that says when each prediction is made, or a fixed moment."
        )
    if max_levels < 1:
        raise StreamselError(f"max_levels must be at least 1, not {max_levels}.")
    keyed, filters, session = key_columns(key), key_columns(by), Session(url)
    named = None if values is None else key_columns(values)
    periods, prefix = list(map(_window, spans or [None])), name or "".join(rows.table[-1:])
    found, roles = Table(rows, session), [*keyed, *filter(None, [time]), *filters]
    with closing(session):
        check_columns([*roles, *(named or ())], found.names, rows.title)
        numbers = [column for column in found.names if found.kind(column) == "number"]
        dates = time is not None and time not in numbers and found.holds_dates(time)
        slices = [
            {"by": c, "level": v} for c in filters for v in found.commonest(c, int(max_levels))
        ]
    if wrong := [column for column in named or () if column not in numbers]:
        raise StreamselError(f"Column {wrong[0]!r} should hold numbers, to be one of the values.")
    measures: list[Json] = [{"function": "count"}] if "count" in chosen else []
    for value in [column for column in numbers if column not in roles] if named is None else named:
        measures += [{"function": f, "value": value} for f in chosen if f != "count"]
    offer = [{**m, **s, **w} for w in periods for s in [{}, *slices] for m in measures]
    route: Json = {"cutoff": cutoff_of(cutoff), "steps": (Step(rows, time=time, dates=dates),)}
    return _alone(Summary(rows, keyed, session=session, prefix=prefix, offer=offer, **route))


def _alone(part: Part) -> Joined:
    """A part as a source of its own, with a row for each of its keys."""
    if not part.key:
        raise StreamselError(f"Give key=, the column that says whose each row of {part.title} is.")
    rows = replace(part.query, distinct=part.key)
    return Joined(QuerySource(part.session, rows, part.key, shared=True), [part], part.key)


def _window(window: Length) -> Json:
    if window is None:
        return {}
    seconds = window.total_seconds() if isinstance(window, dt.timedelta) else 0.0
    if isinstance(window, str):
        found = re.fullmatch(r"\s*(\d+\.?\d*)\s*(w|d|h|min|s)\s*", window)
        seconds = float(found[1]) * UNITS[found[2]] if found else 0.0
    if seconds >= 1:
        return {"seconds": round(seconds)}
    if isinstance(window, Real) and 0 < float(window) < math.inf:
        return {"span": float(window)}
    raise StreamselError(
        f"{window!r} is not a window. Give a positive length such as '90min', '12h', '7d' or '2w'."
    )


def cutoff_of(cutoff: Any) -> Json:
    if cutoff is None:
        return {}
    if isinstance(cutoff, Real) and math.isfinite(cutoff):
        return {"number": float(cutoff)}
    if isinstance(cutoff, str) and not re.match(r"\d{4}-\d\d-\d\d", cutoff):
        return {"column": cutoff}
    try:
        moment = dt.datetime.fromisoformat(str(cutoff))
    except ValueError:
        raise StreamselError(
            f"{cutoff!r} is not a cut-off. Give a column's name, or a time such as '2024-06-30'."
        ) from None
    return {"seconds": math.floor(moment.replace(tzinfo=moment.tzinfo or dt.UTC).timestamp())}

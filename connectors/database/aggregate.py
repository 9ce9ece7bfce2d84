"""Summaries of a child table's rows before a cut-off, computed in the database."""

import datetime as dt
import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from numbers import Real
from typing import Any

import pyarrow as pa

from streamsel.connectors.database import keys
from streamsel.connectors.database.drivers import Session
from streamsel.connectors.database.events import Events, mentioned
from streamsel.connectors.database.join import Joined, alone
from streamsel.connectors.database.measures import UNITS, name_of
from streamsel.connectors.database.part import Joining, Recipes
from streamsel.connectors.database.query import Parameters, Query, TableName
from streamsel.connectors.database.rows import check_columns
from streamsel.connectors.database.summary import Summary
from streamsel.data.frame import as_numbers, as_seconds
from streamsel.data.schema import kind_of
from streamsel.data.storage import Json
from streamsel.errors import StreamselError, unknown

FUNCTIONS = ("count", "sum", "mean", "min", "max", "last")
SAMPLE_ROWS = 1000

Length = str | dt.timedelta | float | None


def aggregate(
    url: Any,
    query: str | None = None,
    *,
    table: TableName | None = None,
    key: keys.Key,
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

    Only rows with cutoff − window ≤ time < cutoff count. `cutoff` is a column of the join's
    first source, or a fixed moment. A window is "90min", "12h", "7d", "2w" or a timedelta; a
    number if `time` holds numbers; or None for all of the past.
    """
    rows = Query.given(query, table, parameters)
    spans: list[Any] = list(windows) if isinstance(windows, list | tuple) else [windows]
    chosen = keys.key_columns(functions or FUNCTIONS[: None if time else -1])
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
    offer = _Offer(
        None if values is None else keys.key_columns(values),
        chosen,
        keys.key_columns(by),
        list(map(_window, spans or [None])),
        int(max_levels),
        name or "".join(rows.table[-1:]),
    )
    return alone(
        Aggregate(rows, keys.key_columns(key), cutoff_of(cutoff), time, offer), Session(url)
    )


@dataclass(frozen=True)
class _Offer:
    """Which columns to propose. A model records only those that it uses."""

    values: tuple[str, ...] | None = ()
    functions: tuple[str, ...] = ()
    by: tuple[str, ...] = ()
    windows: Sequence[Json] = ()
    max_levels: int = 0
    name: str = ""


@dataclass(frozen=True)
class Aggregate(Summary):
    """Summaries of the rows of one query."""

    kind = "aggregate"

    time: str | None
    offer: _Offer = field(default=_Offer(), compare=False)

    def to_json(self) -> Json:
        return {name: value for name, value in super().to_json().items() if name != "offer"}

    def recipes(self, session: Session) -> Recipes:
        offer, names = self.offer, session.names(self.query)
        roles = [*self.key, *filter(None, [self.time]), *offer.by]
        check_columns([*roles, *(offer.values or ())], names, self.query.title)
        values = offer.values
        if values is None:
            sample = sample_of(self.query, [name for name in names if name not in roles], session)
            values = tuple(f.name for f in sample.schema if kind_of(f.type) == "number")
        measures: list[Json] = [{"function": "count"}] if "count" in offer.functions else []
        others = [function for function in offer.functions if function != "count"]
        measures += [{"function": f, "value": value} for value in values for f in others]
        slices: list[Json] = [{}]
        for by in offer.by:
            levels = commonest(self.query, by, offer.max_levels, session)
            slices += [{"by": by, "level": level} for level in levels]
        recipes = [{**m, **s, **w} for w in offer.windows for s in slices for m in measures]
        return {self.would_name(recipe): recipe for recipe in recipes}

    def would_name(self, recipe: Json) -> str:
        return name_of(self.offer.name, recipe)

    def events(self, columns: Sequence[str], joining: Joining) -> Events:
        dialect = joining.dialect
        time = self.time and joining.clock(f"q.{dialect.identifier(self.time)}", self.cutoff)
        return Events(
            f"FROM {self.query.relation(dialect)} AS q",
            joining.key(self.key, "q", self.ours),
            time or "0",
            {name: f"q.{dialect.identifier(name)}" for name in columns},
        )

    def check(self, recipes: Recipes, session: Session, in_seconds: bool) -> None:
        """SQLite would take a word for a number, or a number for a time, and not complain."""
        values = mentioned(recipes, "value")
        wanted = list(dict.fromkeys([*values, *filter(None, [self.time])]))
        sample = sample_of(self.query, wanted, session)
        for name in values:
            if kind_of(sample[name].type) == "time":
                raise StreamselError(f"Column {name!r} holds times, and values= needs numbers.")
            as_numbers(sample[name], name)
        if self.time:
            check_clock(sample[self.time], self.time, in_seconds)
        if ("span" if in_seconds else "seconds") in next(iter(recipes.values())):
            remedy = "a unit, such as '7d'" if in_seconds else "no unit"
            holds = "times" if in_seconds else "numbers"
            raise StreamselError(f"Column {self.time!r} holds {holds}: give windows {remedy}.")


def sample_of(query: Query, names: Sequence[str], session: Session) -> pa.Table:
    """The first rows, from which the kinds of columns are judged."""
    return session.select(query, names, SAMPLE_ROWS).read(names) if names else pa.table({})


def commonest(query: Query, by: str, most: int, session: Session, only: str = "") -> dict[str, int]:
    """The commonest labels of a column, each with its count. `only` is a WHERE clause."""
    dialect = session.dialect
    labels = f"SELECT {dialect.label(by)} AS level FROM {query.relation(dialect)} AS q {only}"
    result = session.run(
        f"SELECT level, count(*) AS n FROM ({labels}) AS labels WHERE level IS NOT NULL "
        f"GROUP BY level ORDER BY count(*) DESC, level LIMIT {most}",
        query.title,
    )
    return dict(result.records())


def check_clock(sample: Any, name: str, in_seconds: bool) -> None:
    if sample.null_count == len(sample):
        return
    if (kind_of(sample.type) != "number") != in_seconds:
        raise StreamselError(
            f"The time {name!r} and the cut-off must both be times, or both numbers."
        )
    if in_seconds:
        as_seconds(sample, name)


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

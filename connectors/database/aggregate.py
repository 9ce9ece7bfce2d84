"""Summaries of a child table's rows before a cut-off, computed in the database."""

import datetime as dt
import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from numbers import Real
from typing import Any

import pyarrow as pa

from streamsel.connectors.database import keys
from streamsel.connectors.database.drivers import Session
from streamsel.connectors.database.join import Joined, alone
from streamsel.connectors.database.part import Fetching, Joining, Part, Recipes, numbered, select
from streamsel.connectors.database.query import Parameters, Query, TableName, listed
from streamsel.connectors.database.rows import QuerySource, check_columns
from streamsel.data.dialect import Dialect
from streamsel.data.frame import as_numbers, as_seconds
from streamsel.data.schema import kind_of
from streamsel.data.storage import Json
from streamsel.errors import StreamselError, unknown

FUNCTIONS = ("count", "sum", "mean", "min", "max", "last")
_UNITS = {"w": 604_800, "d": 86_400, "h": 3600, "min": 60, "s": 1}
#: Rows from which the kinds of the child table's columns are judged.
_SAMPLE_ROWS = 1000
_COLUMNS_PER_QUERY = 400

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
    return alone(Aggregate(rows, keys.key_columns(key), time, _cutoff(cutoff), offer), Session(url))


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
class Aggregate(Part):
    """`cutoff` is {}, {"column": name}, {"seconds": since 1970} or {"number": value}."""

    kind = "aggregate"

    time: str | None
    cutoff: Json
    offer: _Offer = field(default=_Offer(), compare=False)

    @property
    def needs(self) -> tuple[str, ...]:
        return (*self.key, *filter(None, [self.cutoff.get("column")]))

    def to_json(self) -> Json:
        return {name: value for name, value in super().to_json().items() if name != "offer"}

    def recipes(self, session: Session) -> Recipes:
        offer, names = self.offer, session.names(self.query)
        roles = [*self.key, *filter(None, [self.time]), *offer.by]
        check_columns([*roles, *(offer.values or ())], names, self.query.title)
        values = offer.values
        if values is None:
            sample = self._sample(session, [name for name in names if name not in roles])
            values = tuple(f.name for f in sample.schema if kind_of(f.type) == "number")
        measures: list[Json] = [{"function": "count"}] if "count" in offer.functions else []
        others = [function for function in offer.functions if function != "count"]
        measures += [{"function": f, "value": value} for value in values for f in others]
        slices: list[Json] = [{}]
        slices += [{"by": by, "level": one} for by in offer.by for one in self._levels(session, by)]
        recipes = [{**m, **s, **w} for w in offer.windows for s in slices for m in measures]
        return {self.would_name(recipe): recipe for recipe in recipes}

    def would_name(self, recipe: Json) -> str:
        return _name(self.offer.name, recipe)

    def group(self, recipe: Json) -> tuple[float | None, float | None]:
        return recipe.get("seconds"), recipe.get("span")

    def fetch(self, recipes: Recipes, session: Session, fetching: Fetching) -> Iterator[pa.Table]:
        dialect, title, cutoff = session.dialect, self.query.title, self.cutoff.get("column")
        source, rows = fetching.first, ""
        if isinstance(source, QuerySource) and source.session is session:
            rows = source.query.relation(dialect)
        elif cutoff:
            raise StreamselError(
                f"The cut-off {cutoff!r} is a column of the first source, which must then be a "
                f"query on the same database as {title}."
            )
        first = fetching.first.read(list(dict.fromkeys(self.needs)))
        kinds = {column.name: kind_of(column.type) or "category" for column in first.schema}
        kinds.update({name: fetching.kinds[name] for name in kinds if name in fetching.kinds})
        self._check(recipes, session, self._in_seconds(kinds))
        # The same values as the database's: keys, with times as seconds, and then the cut-off.
        ours = [
            pa.array(as_seconds(first[n], n), from_pandas=True) if kinds[n] == "time" else first[n]
            for n in self.key
        ]
        if cutoff:
            view = as_seconds if self._in_seconds(kinds) else as_numbers
            ours.append(pa.array(view(first[cutoff], cutoff), from_pandas=True))
        anchors = pa.table(ours, names=self.needs)
        aliases = keys.aliases(len(ours))
        names = list(recipes)
        for start in range(0, len(names), _COLUMNS_PER_QUERY):
            some = {name: recipes[name] for name in names[start : start + _COLUMNS_PER_QUERY]}
            joining = Joining(dialect, rows, kinds)
            summary = self._summary(some, joining)
            result = session.run(f"WITH {', '.join(joining.tables)} SELECT * FROM {summary}", title)
            taken = keys.matches(
                anchors, result.read(aliases, keys.kinds_like(anchors, aliases)), title
            )
            if cutoff and taken.take(keys.complete(anchors)).null_count:
                raise StreamselError(
                    f"The first source gave other rows when it was run again for {title}. "
                    "Make its query repeatable: no random(), now() or LIMIT without ORDER BY."
                )
            if not start:
                counts = as_numbers(result.read(["n"])[0].take(taken), "n")
                self.report_sparse(int((counts > 0).sum()), fetching)
            for i, (name, recipe) in enumerate(some.items(), 1):
                some_values = result.read([f"v{i}"], {f"v{i}": "number"})[0].take(taken)
                some[name] = _filled(some_values, recipe, name)
            yield pa.table(some)

    def write(self, recipes: Recipes, joining: Joining) -> None:
        table = self._summary(recipes, joining)
        joining.join(table, self._anchor(joining, "f"))
        for i, (name, recipe) in enumerate(recipes.items(), 1):
            cell = f"{table}.v{i}"
            joining.columns[name] = f"COALESCE({cell}, 0)" if _starts_at_zero(recipe) else cell

    def _in_seconds(self, kinds: Any) -> bool:
        """Whether the cut-off is a moment, rather than a plain number such as a day's."""
        column = self.cutoff.get("column")
        return kinds[column] != "number" if column else "seconds" in self.cutoff

    def _clock(self, sql: str, joining: Joining) -> str:
        dialect = joining.dialect
        return (
            dialect.as_seconds(sql) if self._in_seconds(joining.kinds) else dialect.as_number(sql)
        )

    def _anchor(self, joining: Joining, alias: str) -> list[str]:
        """What a summary depends on in a row of the first source."""
        anchor = joining.key(self.key, alias)
        if column := self.cutoff.get("column"):
            anchor.append(self._clock(f"{alias}.{joining.dialect.identifier(column)}", joining))
        return anchor

    def _summary(self, recipes: Recipes, joining: Joining) -> str:
        """Add a table of k1, k2, … (the anchor), n (its rows) and v1, v2, … and name it."""
        dialect = joining.dialect
        values, bys = (
            {name: f"{letter}{i}" for i, name in enumerate(_mentioned(recipes, role), 1)}
            for role, letter in (("value", "x"), ("by", "b"))
        )
        items = numbered("k", joining.key(self.key, "q"))
        items += [f"{dialect.number(name)} AS {alias}" for name, alias in values.items()]
        items += [f"{dialect.label(name)} AS {alias}" for name, alias in bys.items()]
        clock = self._clock(f"q.{dialect.identifier(self.time)}", joining) if self.time else "0"
        seconds, span = self.group(next(iter(recipes.values())))
        anchor, rows = self._past(
            [*items, f"{clock} AS t"], [*values.values(), *bys.values()], seconds or span, joining
        )
        cells, latest = [], []
        for recipe in recipes.values():
            function, value = recipe["function"], values.get(recipe.get("value", ""), "t")
            tests = []
            if "by" in recipe:
                tests.append(f"{bys[recipe['by']]} = {dialect.literal(recipe['level'])}")
            if function == "last":
                known = _filter([*tests, f"{value} IS NOT NULL"])
                latest.append(f"max(t){known} OVER (PARTITION BY {', '.join(anchor)})")
                tests.append(f"t = latest{len(latest)}")
            cells.append(_cell(function, value, _filter(tests), dialect))
        if latest:
            rows = joining.table(
                "timed", select(["*", *numbered("latest", latest)]), f"FROM {rows}"
            )
        return joining.table(
            "aggregate",
            select([*anchor, "count(t) AS n", *numbered("v", cells)]),
            f"FROM {rows} GROUP BY {', '.join(anchor)}",
            materialized=True,
        )

    def _past(
        self, items: list[str], carried: list[str], width: float | None, joining: Joining
    ) -> tuple[list[str], str]:
        """The anchor's aliases, and a table that pairs each anchor with the rows that count."""
        dialect = joining.dialect
        key = keys.aliases(len(self.key))
        source = f"FROM {self.query.relation(dialect)} AS q"
        if "column" not in self.cutoff:
            events = joining.table("events", select(items), source, materialized=True)
            if not self.cutoff:
                return key, events
            (end,) = map(dialect.literal, self.cutoff.values())
            since = f" AND t >= {end} - {dialect.literal(width)}" if width else ""
            return key, joining.table("past", f"SELECT * FROM {events} WHERE t < {end}{since}")
        end = f"k{len(key) + 1}"
        anchors = joining.table(
            "anchors",
            select(numbered("k", self._anchor(joining, "f")), "SELECT DISTINCT"),
            f"FROM {joining.rows} AS f",
            materialized=True,
        )
        wanted = f"WHERE {joining.key(self.key, 'q')[0]} IN (SELECT k1 FROM {anchors})"
        events = joining.table("events", select(items), source, wanted, materialized=True)
        tests = [*(f"e.{k} = a.{k}" for k in key), f"e.t < a.{end}"]
        if width:
            # A window lies within two neighbouring slots that are a little wider than it. Joining
            # on the slot spares the database from comparing every pair of rows that share a key.
            slot = dialect.literal(width * 1.0078125)
            events = joining.table(
                "slots", f"SELECT *, floor(t / {slot}) AS slot FROM {events}", materialized=True
            )
            anchors = joining.table(
                "reach",
                f"SELECT *, floor({end} / {slot}) AS slot FROM {anchors}",
                f"UNION ALL SELECT *, floor({end} / {slot}) - 1 FROM {anchors}",
                materialized=True,
            )
            tests += [f"e.t >= a.{end} - {dialect.literal(width)}", "e.slot = a.slot"]
        words, where = dialect.outer_join("a.k1")
        return [*key, end], joining.table(
            "past",
            select([*(f"a.{k}" for k in (*key, end)), *(f"e.{c}" for c in ("t", *carried))]),
            f"FROM {anchors} AS a {words} {events} AS e",
            f"ON {' AND '.join(tests)}",
            where,
        )

    def _sample(self, session: Session, names: Sequence[str]) -> pa.Table:
        if not names:
            return pa.table({})
        dialect = session.dialect
        rows = f"{self.query.relation(dialect)} AS q LIMIT {_SAMPLE_ROWS}"
        result = session.run(f"SELECT {listed(names, dialect)} FROM {rows}", self.query.title)
        return result.read(names)

    def _levels(self, session: Session, by: str) -> list[str]:
        dialect = session.dialect
        labels = f"SELECT {dialect.label(by)} AS level FROM {self.query.relation(dialect)} AS q"
        result = session.run(
            f"SELECT level FROM ({labels}) AS labels WHERE level IS NOT NULL GROUP BY level "
            f"ORDER BY count(*) DESC, level LIMIT {self.offer.max_levels}",
            self.query.title,
        )
        return list(result.read(["level"], {"level": "category"})[0].to_pylist())

    def _check(self, recipes: Recipes, session: Session, in_seconds: bool) -> None:
        """SQLite would take a word for a number, or a number for a time, and not complain."""
        values = _mentioned(recipes, "value")
        sample = self._sample(session, list(dict.fromkeys([*values, *filter(None, [self.time])])))
        for name in values:
            if kind_of(sample[name].type) == "time":
                raise StreamselError(f"Column {name!r} holds times, and values= needs numbers.")
            as_numbers(sample[name], name)
        if self.time and sample[self.time].null_count < len(sample):
            if (kind_of(sample[self.time].type) != "number") != in_seconds:
                raise StreamselError(
                    f"The time {self.time!r} and the cut-off must both be times, or both numbers."
                )
            if in_seconds:
                as_seconds(sample[self.time], self.time)
        if ("span" if in_seconds else "seconds") in next(iter(recipes.values())):
            remedy = "a unit, such as '7d'" if in_seconds else "no unit"
            holds = "times" if in_seconds else "numbers"
            raise StreamselError(f"Column {self.time!r} holds {holds}: give windows {remedy}.")


def _mentioned(recipes: Recipes, role: str) -> list[str]:
    return list(dict.fromkeys(recipe[role] for recipe in recipes.values() if role in recipe))


def _filter(tests: Sequence[str]) -> str:
    return f" FILTER (WHERE {' AND '.join(tests)})" if tests else ""


def _cell(function: str, value: str, only: str, dialect: Dialect) -> str:
    if function not in ("sum", "mean"):
        return f"{'max' if function == 'last' else function}({value}){only}"
    # The last bits of a sum depend on the order of its rows, which no database fixes. Left in,
    # they would put a row on one side of a step in training and on the other when scored.
    exact = f"sum({value}){only}"
    steady = (
        f"CASE WHEN abs({exact}) * 1e13 < sum(abs({value})){only} THEN 0 "
        f"WHEN abs({exact}) < 1e290 THEN {dialect.rounded(exact)} ELSE {exact} END"
    )
    return steady if function == "sum" else f"{steady} / NULLIF(count({value}){only}, 0)"


def _starts_at_zero(recipe: Json) -> bool:
    return recipe["function"] in ("count", "sum")


def _filled(column: Any, recipe: Json, name: str) -> Any:
    numbers = pa.array(as_numbers(column, name), from_pandas=True)
    return numbers.fill_null(0.0) if _starts_at_zero(recipe) else numbers


def _name(prefix: str, recipe: Json) -> str:
    """Such as "payments.mean(amount, kind=card, 30d)"."""
    details = [recipe["value"]] if "value" in recipe else []
    if "by" in recipe:
        details.append(f"{recipe['by']}={recipe['level']}")
    if seconds := recipe.get("seconds"):
        unit = next(u for u, size in _UNITS.items() if u != "w" and seconds % size == 0)
        details.append(f"{seconds // _UNITS[unit]}{unit}")
    elif "span" in recipe:
        details.append(f"{recipe['span']:.15g}")
    return f"{prefix}{'.' if prefix else ''}{recipe['function']}({', '.join(details)})"


def _window(window: Length) -> Json:
    if window is None:
        return {}
    seconds = window.total_seconds() if isinstance(window, dt.timedelta) else 0.0
    if isinstance(window, str):
        found = re.fullmatch(r"\s*(\d+\.?\d*)\s*(w|d|h|min|s)\s*", window)
        seconds = float(found[1]) * _UNITS[found[2]] if found else 0.0
    if seconds >= 1:
        return {"seconds": round(seconds)}
    if isinstance(window, Real) and 0 < float(window) < math.inf:
        return {"span": float(window)}
    raise StreamselError(
        f"{window!r} is not a window. Give a positive length such as '90min', '12h', '7d' or '2w'."
    )


def _cutoff(cutoff: Any) -> Json:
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

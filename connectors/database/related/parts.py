"""Look-ups and summaries along a route of tables, as a model records them."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from itertools import pairwise
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamsel.connectors.database import keys
from streamsel.connectors.database.drivers import Session
from streamsel.connectors.database.events import Events
from streamsel.connectors.database.measures import UNITS
from streamsel.connectors.database.part import (
    Fetching,
    Joining,
    Lookup,
    Recipes,
    comparable,
    looked_up,
    numbered,
    select,
)
from streamsel.connectors.database.query import Query
from streamsel.connectors.database.summary import Summary
from streamsel.data.frame import Floats, as_numbers, as_seconds
from streamsel.data.schema import Kind
from streamsel.data.storage import Json


@dataclass(frozen=True)
class Step:
    """To the rows of `table` whose `key` equals the columns `on` of the table before."""

    table: tuple[str, ...]
    key: tuple[str, ...]
    on: tuple[str, ...]
    kinds: tuple[Kind, ...]
    #: The column that says when a row became known, if not always.
    time: str | None


Steps = tuple[Step, ...]


@dataclass(frozen=True)
class PathLookup(Lookup):
    """Columns of the one row at the end of `steps`, if it was known before the cut-off.

    A recipe names a `column`. With `since`, it is the days from that time to the cut-off.
    """

    kind = "related lookup"

    cutoff: Json
    steps: Steps

    @property
    def needs(self) -> tuple[str, ...]:
        return (*self.ours, *filter(None, [self.cutoff.get("column")]))

    def fetch(self, recipes: Recipes, session: Session, fetching: Fetching) -> Iterator[pa.Table]:
        joining = Joining(session.dialect, "", fetching.key_kinds(self.needs))
        cells = session.readable(self.query, [recipe["column"] for recipe in recipes.values()])
        table = self._table(cells, joining)
        statement = f"WITH {', '.join(joining.tables)} SELECT * FROM {table}"
        result = session.run(statement, self.query.title)
        ours, aliases = fetching.key(self.ours), keys.aliases(len(self.key))
        theirs = result.read(aliases, keys.kinds_like(ours, aliases)).rename_columns(self.key)
        rows = looked_up(ours, theirs, self.query.title, replace(fetching, report=False))
        self.report_sparse(len(rows) - rows.null_count, fetching)
        end = self._ends(joining, fetching)
        if _is_timed(self.steps):
            known = as_numbers(result.read(["t"], {"t": "number"})[0].take(rows), "t") < end
            rows = pc.if_else(known, rows, None)
        columns = {}
        for i, (name, recipe) in enumerate(recipes.items(), 1):
            kind = "time" if "since" in recipe else fetching.kinds.get(name)
            column = result.read([f"v{i}"], {f"v{i}": kind} if kind else {})[0].take(rows)
            if "since" in recipe:
                days = (end - as_seconds(column, name)) / UNITS["d"]
                column = pa.array(days, from_pandas=True)
                if later := int((days < 0).sum()):
                    fetching.notes.append(
                        f"{recipe['column']!r} in {self.query.title} lies after the cut-off of "
                        f"{later:,} rows. If it was not known by then, ignore it."
                    )
            columns[name] = column
        yield pa.table(columns)

    def write(self, recipes: Recipes, joining: Joining) -> None:
        dialect = joining.dialect
        cells = [f"q.{dialect.identifier(recipe['column'])}" for recipe in recipes.values()]
        table = self._table(cells, joining)
        joining.join(table, joining.key(self.ours, "f"))
        for i, (name, recipe) in enumerate(recipes.items(), 1):
            cell = f"{table}.v{i}"
            if "since" in recipe:
                seconds = f"{joining.end(self.cutoff)} - {dialect.as_seconds(cell)}"
                cell = f"(({seconds}) / {dialect.literal(UNITS['d'])})"
            if _is_timed(self.steps):
                cell = f"(CASE WHEN {table}.t < {joining.end(self.cutoff)} THEN {cell} END)"
            joining.columns[name] = cell

    def to_json(self) -> Json:
        return {**super().to_json(), "steps": _saved(self.steps)}

    @classmethod
    def from_json(cls, saved: Json) -> Self:
        return super().from_json({**saved, "steps": _loaded(saved["steps"])})

    def _table(self, cells: Sequence[str], joining: Joining) -> str:
        steps = _as_the_first_rows(self.steps, joining)
        return _joined(steps, cells, self.cutoff, joining, materialized=True)

    def _ends(self, joining: Joining, fetching: Fetching) -> Floats:
        """Each row's cut-off."""
        if column := self.cutoff.get("column"):
            view = as_seconds if joining.in_seconds(self.cutoff) else as_numbers
            return view(fetching.first.read([column])[0], column)
        return np.full(fetching.first.n_rows, next(iter(self.cutoff.values()), np.inf))


@dataclass(frozen=True)
class PathSummary(Summary):
    """Summaries of the rows at the end of `steps`.

    A row is known once it and every row on the way to it are. Its columns include those of the
    tables in `lookups`, which are called "name.column".
    """

    kind = "related summary"

    steps: Steps
    lookups: Mapping[str, Steps]

    def recipes(self, session: Session) -> Recipes:
        return {}  # A search proposes them.

    def events(self, columns: Sequence[str], joining: Joining) -> Events:
        dialect = joining.dialect
        wanted: dict[str, dict[str, str]] = {"": {}}
        for name in columns:
            via = max((n for n in self.lookups if name.startswith(f"{n}.")), key=len, default="")
            own = name.removeprefix(f"{via}.") if via else name
            wanted.setdefault(via, {})[name] = f"q.{dialect.identifier(own)}"
        cells = list(wanted[""].values())
        found = {name: f"r.v{i}" for i, name in enumerate(wanted.pop(""), 1)}
        joins, known = [], dict[str, str]()
        for via, some in wanted.items():
            steps = self.lookups[via]
            table = _joined(steps, list(some.values()), self.cutoff, joining, materialized=True)
            equal = [f"{table}.k{i} = r.v{len(cells) + i}" for i in range(1, len(steps[0].on) + 1)]
            cells += _compared(steps[0].on, steps[0], joining)
            joins.append(f"LEFT JOIN {table} ON {' AND '.join(equal)}")
            found |= {name: f"{table}.v{i}" for i, name in enumerate(some, 1)}
            known |= dict.fromkeys(some if _is_timed(steps) else (), f"{table}.t")
        rows = _joined(_as_the_first_rows(self.steps, joining), cells, self.cutoff, joining)
        key = [f"r.{alias}" for alias in keys.aliases(len(self.key))]
        return Events("\n  ".join([f"FROM {rows} AS r", *joins]), key, "r.t", found, known)

    def to_json(self) -> Json:
        lookups = {name: _saved(steps) for name, steps in self.lookups.items()}
        return {**super().to_json(), "steps": _saved(self.steps), "lookups": lookups}

    @classmethod
    def from_json(cls, saved: Json) -> Self:
        lookups = {name: _loaded(steps) for name, steps in saved["lookups"].items()}
        return super().from_json({**saved, "steps": _loaded(saved["steps"]), "lookups": lookups})


def _joined(
    steps: Steps, cells: Sequence[str], cutoff: Json, joining: Joining, materialized: bool = False
) -> str:
    """Add the join of the steps' tables, and name it.

    It has the first table's key as k1, k2, …, the last one's `cells` as v1, v2, …, and as t the
    time by which all its parts were known.
    """
    dialect, tables = joining.dialect, []
    for step, following in zip(steps, [*steps[1:], None], strict=True):
        carried = _compared(following.on, following, joining) if following else cells
        time = step.time and joining.clock(f"q.{dialect.identifier(step.time)}", cutoff)
        key = numbered("k", _compared(step.key, step, joining))
        listing = select([*key, f"{time or 0} AS t", *numbered("v", carried)])
        rows = f"FROM {Query(table=step.table).relation(dialect)} AS q"
        computed = set(step.kinds) != {"number"} and (materialized or len(steps) > 1)
        tables.append(joining.table("step", listing, rows, materialized=computed))
    if len(steps) == 1:
        return tables[0]
    joins = [
        f"JOIN {table} ON "
        + " AND ".join(f"{table}.k{i} = {before}.v{i}" for i in range(1, len(step.key) + 1))
        for (before, table), step in zip(pairwise(tables), steps[1:], strict=True)
    ]
    times = [f"{table}.t" for table, step in zip(tables, steps, strict=True) if step.time]
    items = [f"{tables[0]}.{alias}" for alias in keys.aliases(len(steps[0].key))]
    items.append(f"{dialect.greatest(*times) if times else 0} AS t")
    items += [f"{tables[-1]}.v{i}" for i in range(1, len(cells) + 1)]
    dated = f"WHERE {' AND '.join(f'{t} IS NOT NULL' for t in times)}" if times else ""
    clauses = [select(items), f"FROM {tables[0]}", *joins, dated]
    return joining.table("route", *clauses, materialized=materialized)


def _compared(columns: Sequence[str], step: Step, joining: Joining) -> list[str]:
    dialect = joining.dialect
    pairs = zip(columns, step.kinds, strict=True)
    return [comparable(f"q.{dialect.identifier(name)}", kind, dialect) for name, kind in pairs]


def _as_the_first_rows(steps: Steps, joining: Joining) -> Steps:
    """The steps, with the first one's key compared as the first source's columns are."""
    return (replace(steps[0], kinds=tuple(joining.kinds[n] for n in steps[0].on)), *steps[1:])


def _is_timed(steps: Steps) -> bool:
    return any(step.time for step in steps)


def _saved(steps: Steps) -> list[Json]:
    fields = (asdict(step).items() for step in steps)
    return [{k: list(v) if isinstance(v, tuple) else v for k, v in items} for items in fields]


def _loaded(saved: Sequence[Json]) -> Steps:
    return tuple(
        Step(tuple(s["table"]), tuple(s["key"]), tuple(s["on"]), tuple(s["kinds"]), s["time"])
        for s in saved
    )

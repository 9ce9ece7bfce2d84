"""The flags that read a database, and the scoring query that `select --sql` writes."""

import datetime as dt
import re
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from streamsel.cli.messages import tell
from streamsel.connectors.database.queries import recorded_rows, reopen
from streamsel.connectors.database.related.source import related
from streamsel.connectors.database.session import Session
from streamsel.connectors.database.sources import sql
from streamsel.data.schema import Schema
from streamsel.data.source import Source
from streamsel.data.storage import atomic
from streamsel.errors import StreamselError
from streamsel.fitted import Model

_READERS: dict[str, Callable[[str], Any]] = {
    r"-?(0|[1-9]\d{0,17})": int,
    r"-?(0|[1-9]\d*)\.\d+([eE][-+]?\d+)?": float,
    r"\d{4}-\d\d-\d\d": dt.date.fromisoformat,
    r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d.*": dt.datetime.fromisoformat,
}


def open_database(flags: Any, url: str, schema: Schema | None) -> Source:
    """The rows that the `DataFlags` ask for. By default they are those that `schema` records."""
    key = _listed([flags.key or ""])
    if flags.related:
        return reopen(_related(flags, url, key), schema)
    if flags.query is not None or flags.table is not None:
        values = _parameters(flags.param, flags.query)
        return reopen(sql(url, flags.query, key, table=flags.table, parameters=values), schema)
    if not flags.param:
        return reopen(url, schema)
    if schema is None:
        raise StreamselError("--param belongs to a query. Give --query as well.")
    text = recorded_rows(url, schema).query.text
    return reopen(recorded_rows(url, schema, _parameters(flags.param, text)), schema)


def export(model: Model, url: str, path: str) -> None:
    """Write the model's query in the dialect of the database, and check it there."""
    if "database" not in model.schema.reading:
        raise StreamselError(
            "--sql needs DATA to be a database. Use `streamsel show --sql` with --table."
        )
    dialect = Session(url).dialect.name
    table = _table_of_new_rows(model, dialect)
    query = model.to_sql(table, dialect=dialect)
    with atomic(path) as scratch:
        scratch.write_bytes(f"{query}\n".encode())
    gap = model.check_sql(url, query, table=table)
    scope = f" scores all of {'.'.join(table)}, and" if table else ""
    tell(f"Wrote {path}, which{scope} agrees with predict: the largest difference is {gap:.2g}")


def _table_of_new_rows(model: Model, dialect: str) -> Any:
    """For related tables, the one whose rows the model's query only picks and labels, if any.

    A filter that picks the rows to train on would keep new rows from being scored.
    """
    import sqlglot
    from sqlglot import exp

    recorded = model.schema.reading["database"]
    if "audit" not in recorded or "text" not in recorded["query"]:
        return None
    with suppress(sqlglot.ParseError):
        tree = sqlglot.parse_one(recorded["query"]["text"], dialect)
        clauses = {clause.rstrip("_") for clause, given in tree.args.items() if given}
        if not isinstance(tree, exp.Select) or clauses - {"expressions", "from", "where", "order"}:
            return None
        table = next(tree.find_all(exp.From)).this
        own = (c.name for c in model.schema.only(model.columns).columns if not c.origin)
        needed = {name.lower() for name in (*own, *model.keys, *recorded["kinds"])}
        computed = {e.alias.lower() for e in tree.selects if not isinstance(e, exp.Column)}
        rewritten = any(any(star.args.values()) for star in tree.find_all(exp.Star))
        if isinstance(table, exp.Table) and table.name and not (needed & computed or rewritten):
            return tuple(part.name for part in table.parts)
    return None


def _related(flags: Any, url: str, key: list[str]) -> Source:
    if flags.table is None:
        raise StreamselError(
            "--related needs --table: the table to predict, or a name for the rows of --query."
        )
    pairs = [item.rpartition(".") for item in _listed(flags.time_of)]
    times = {table: column for table, _, column in pairs}
    if "" in times or len(times) < len(pairs):
        raise StreamselError("Give --time-of as TABLE.COLUMN, once for each table.")
    return related(
        url,
        flags.table,
        key,
        None if flags.cutoff is None else _typed(flags.cutoff),
        times,
        _listed(flags.static),
        flags.link or (),
        _listed(flags.ignore),
        2 if flags.depth is None else flags.depth,
        query=flags.query,
        parameters=_parameters(flags.param, flags.query),
    )


def _listed(items: list[str] | None) -> list[str]:
    parts = (part.strip() for item in items or () for part in item.split(","))
    return list(dict.fromkeys(filter(None, parts)))


def _parameters(items: list[str] | None, query: str | None) -> list[Any] | dict[str, Any] | None:
    """By name if the query has a placeholder for each NAME=; otherwise = is part of the value."""
    items = items or []
    named = {
        name: _typed(value)
        for name, equals, value in (item.partition("=") for item in items)
        if equals and name.isidentifier() and re.search(rf"[:$]{name}\b", query or "")
    }
    if named and len(named) < len(items):
        raise StreamselError(
            "Give each --param as NAME=VALUE, once, with a NAME that the query has as :NAME."
        )
    return named or [_typed(item) for item in items] or None


def _typed(value: str) -> Any:
    """A number or an ISO date, where it reads as one. Single quotes keep it text, as in SQL."""
    if len(value) > 1 and value[0] == value[-1] == "'":
        return value[1:-1]
    for pattern, read in _READERS.items():
        if re.fullmatch(pattern, value):
            with suppress(ValueError):  # A thirteenth month, say.
                return read(value)
    return value

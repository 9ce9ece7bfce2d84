"""`join`: sources of any kind, side by side."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from streamsel.connectors.database.join import Joined
from streamsel.connectors.database.keys import Key, key_columns
from streamsel.connectors.database.parts import Lookup, Part
from streamsel.connectors.database.query import Query
from streamsel.connectors.database.rows import QuerySource
from streamsel.connectors.database.session import Session
from streamsel.connectors.opening import open_source
from streamsel.data.source import Source
from streamsel.errors import StreamselError

Columns = tuple[str, ...]


def join(
    first: Any,
    *others: Any,
    key: Key | None = None,
    on: Sequence[Key | Mapping[str, str] | None] | None = None,
    prefixes: Sequence[str | None] | None = None,
) -> Joined:
    """One source with the rows of `first`, and the columns of `others` beside its own.

    Each of `others` is a `sql`, `long` or `aggregate` source, or any other table. It is matched
    on its own key, or else on the join's. `key` identifies the rows, and is by default that of
    `first`.

    `on` and `prefixes` have an entry, or None, for each of `others`. One of `on` names the
    columns of `first` that match its key, or maps them to its columns. With a prefix, its
    columns are called "prefix.column".

    Queries on one URL share a snapshot. It ends when all have run, when the source is closed
    (it is a context manager), or when nothing refers to it.
    """
    matched = _each("on", on, others)
    pairs = ([*one, *one.values()] if isinstance(one, Mapping) else one for one in matched)
    keys = [name for one in (key, *pairs) for name in key_columns(one)]
    keys += [name for one in (first, *others) for name in getattr(one, "key_columns", ())]
    first, *sources = (
        one if isinstance(one, Source) else open_source(one, unused=keys)
        for one in (first, *others)
    )
    parts: list[Part] = []
    if type(first) is Joined:
        key, parts, first = key or first.key_columns, list(first.parts), first.first
    columns = key_columns(key) or getattr(first, "key_columns", ())
    entries = zip(sources, matched, _each("prefixes", prefixes, others), strict=True)
    for position, (source, ours, prefix) in enumerate(entries, 2):
        title = f"source {position} of the join"
        own = getattr(source, "key_columns", ()) or columns
        parts.append(_part(source, *_keys(own, ours, title), prefix or "", title))
    sessions: list[Session] = []

    def shared(like: Session) -> Session:
        """The join's own session on that database, which ends when the join is dropped."""
        if not any(known.database == like.database for known in sessions):
            sessions.append(like if like.folder else Session(like.database))
        return next(known for known in sessions if known.database == like.database)

    if isinstance(first, QuerySource):
        first = QuerySource(shared(first.session), first.query, columns, shared=True)
    parts = [replace(part, session=part.session and shared(part.session)) for part in parts]
    return Joined(first, parts, columns)


def _each(option: str, entries: Any, others: Sequence[Any]) -> Sequence[Any]:
    if entries is None:
        return [None] * len(others)
    entries = [entries] if isinstance(entries, str | Mapping) else list(entries)
    if len(entries) != len(others):
        raise StreamselError(
            f"{option}= needs one entry, or None, for each of the {len(others)} sources after the "
            f"first, and has {len(entries)}."
        )
    return list(entries)


def _keys(own: Columns, matched: Any, title: str) -> tuple[Columns, Columns]:
    """The columns of the first source, and those of another that they match."""
    if isinstance(matched, Mapping):
        ours, theirs = key_columns(list(matched)), key_columns(list(matched.values()))
    else:
        ours = key_columns(matched) or own
        theirs = own or ours
    if not theirs:
        raise StreamselError(
            f"There is no key for {title}, and rows are never matched by position. Give key= to "
            "the join, or to that source."
        )
    if len(ours) != len(theirs):
        raise StreamselError(f"on= matches {list(ours)} with {list(theirs)} in {title}.")
    return ours, theirs


def _part(source: Source, ours: Columns, theirs: Columns, prefix: str, title: str) -> Part:
    on = () if ours == theirs else ours
    if isinstance(source, QuerySource):
        return Lookup(source.query, theirs, on=on, session=source.session, prefix=prefix)
    first = source.first if isinstance(source, Joined) else None
    if isinstance(source, Joined) and isinstance(first, QuerySource) and first.query.distinct:
        part, *others = source.parts  # A bare `long` or `aggregate`.
        if not others:
            prefix = ".".join(filter(None, [prefix, part.prefix]))
            return replace(part, key=theirs, on=on, prefix=prefix)
    return Lookup(Query(), theirs, source, title, on=on, prefix=prefix)

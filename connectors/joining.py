"""`join`: sources of any kind, side by side."""

from typing import Any

from streamsel.connectors.database.additions import Opened, Queried
from streamsel.connectors.database.join import Joined
from streamsel.connectors.database.keys import Key, key_columns
from streamsel.connectors.database.part import Lookup
from streamsel.connectors.database.rows import QuerySource
from streamsel.connectors.opening import open_source
from streamsel.data.source import Source
from streamsel.errors import StreamselError


def join(first: Any, *others: Any, key: Key | None = None) -> Joined:
    """One source with the rows of `first`, and the columns of `others` beside its own.

    Each of `others` is a `sql`, `long` or `aggregate` source, or any other table. It is matched
    on its own key, or else on the join's, which must name columns of `first` too. `key`
    identifies the rows, and is by default that of `first`.

    Queries on one URL share a snapshot. It ends when all have run, when the source is closed
    (it is a context manager), or when nothing refers to it.
    """
    first, *sources = (s if isinstance(s, Source) else open_source(s) for s in (first, *others))
    added = []
    if isinstance(first, Joined):
        key, added, first = key or first.key_columns, list(first.added), first.first
    columns = key_columns(key) or getattr(first, "key_columns", ())
    for position, source in enumerate(sources, 2):
        if isinstance(source, Joined) and source.stands_alone:
            added += source.added
            continue
        on = getattr(source, "key_columns", ()) or columns
        if not on:
            raise StreamselError(
                f"Source {position} of the join has no key, and rows are never matched by "
                "position. Give key= to the join, or to that source."
            )
        if isinstance(source, QuerySource):
            added.append(Queried(Lookup(source.query, on), source.session))
        else:
            added.append(Opened(source, on, f"source {position} of the join"))
    return Joined(first, added, columns)

"""Links that are plain from the names and the values of columns, for tables that declare none."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence

import pyarrow as pa

from streamsel.connectors.database.related.catalogue import End, Link
from streamsel.connectors.database.table import Table, names_a_time

#: Linked columns share this much of the values of the one that has fewer.
_SHARED = 0.5
#: A column not named as a key, such as `position` beside `positions.id`, may overlap by chance.
#: It must also use this much of its parent's values.
_USED = 0.2

Column = tuple[Table, str]


def plain_links(tables: Sequence[Table], ignored: Collection[str]) -> list[Link]:
    """Those that lead from the first table to the others. An `ignored` one can only be a parent."""
    groups: dict[str, list[Column]] = defaultdict(list)
    for one in tables:
        for column in one.names:
            if column not in one.ignored and not names_a_time(column):
                groups[_thing(one.name, column)].append((one, column))
    links, reached = [], [tables[0].name]
    for name in reached:
        for thing in [t for t, group in groups.items() if any(g.name == name for g, _ in group)]:
            group = groups.pop(thing)
            found = list(_links(thing, [c for c in group if c[0].name not in ignored]))
            if any(table.name in ignored for table, _ in group):
                found += [link for link in _links(thing, group) if link.parent.table in ignored]
            for link in found:
                links.append(link)
                reached += sorted({link.child.table, link.parent.table}.difference(reached))
    return links


def _thing(table: str, column: str) -> str:
    """What a column names: "customer" for customer_id, customerId, customer and customers.id."""
    if column.lower() in ("id", "key", "uuid"):
        column = re.sub("(?i)(?<=ss)es$|(?<=[xh])es$|(?<!s)s$", "", table.rpartition(".")[2])
        column = re.sub("ie$", "y", column)
    return re.sub(r"[\W_]", "", re.sub(r"(_(?i:id|key)|(?<=[a-z0-9])I[dD])$", "", column)).lower()


def _links(thing: str, group: list[Column]) -> Iterator[Link]:
    """From each of the columns to the one that lists the things, or else to the largest."""
    if len({table.name for table, _ in group}) < 2:
        return
    keys = [(t, c) for t, c in group if t.is_identifier(c) or _could_be_a_key(t, c)]
    unique = [(t, c) for t, c in keys if t.is_unique([c])]
    choices = unique or [(t, c) for t, c in keys if t.is_identifier(c)]
    if not choices:
        return
    parent, key = max(choices, key=lambda c: (_thing(c[0].name, "id") == thing, c[0].n_rows))
    for child, column in group:
        if child is not parent and child.key_kind(column) == parent.key_kind(key):
            shared, ours, theirs, _ = child.overlap([column], parent, [key])
            used = child.is_identifier(column) or shared >= _USED * theirs
            if shared and shared >= _SHARED * min(ours, theirs) and used:
                yield Link(End(child.name, (column,)), End(parent.name, (key,)))


def _could_be_a_key(table: Table, column: str) -> bool:
    whole = pa.types.is_integer(table.sample.type_of(column))
    return table.kind(column) == "category" or (whole and column == table.names[0])

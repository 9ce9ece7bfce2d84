"""Rows that wait for their targets, which later events bring under the same key."""

from collections.abc import Collection

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamsel.connectors.spool import stack
from streamsel.errors import warn
from streamsel.inference.target import Mask
from streamsel.kernels.block import Indices

#: The waiting rows have at most this many cells. Beyond that the oldest are given up.
_MOST_CELLS = 1 << 21


class LateLabels:
    """A *label* is an event with a target, and at most half as many features as its row has.

    Besides the target it may bring the `others`, such as a weight, where its row lacks them.
    """

    def __init__(self, key: str, target: str, others: Collection[str]) -> None:
        self._key, self._target, self._roles = key, target, {target, *others}
        self.waiting, self.given_up = pa.table({}), 0

    def join(self, events: pa.Table) -> tuple[pa.Table, Mask, Mask]:
        """The events with each label replaced by its row; those that wait; and labels of no row."""
        keyed, labelled = _valid(events, self._key), _valid(events, self._target)
        waits, bare = keyed & ~labelled, keyed & labelled & (self._features(events) == 0)
        if not (keyed.any() and (waits.any() or len(self.waiting))):
            return events, waits, bare
        pool, first = stack([self.waiting, events]), len(self.waiting)
        rows = self._rows_of(pool, first + np.flatnonzero(keyed & labelled))[first:]
        joined = pool.take(rows)
        for at, name in enumerate(pool.column_names):
            if name in self._roles:
                filled = pc.if_else(_valid(joined, name), joined[name], pool[name][first:])
                joined = joined.set_column(at, name, filled)
        stays, answered = np.r_[np.ones(first, bool), waits], rows != np.arange(first, len(pool))
        stays[rows[answered]] = False
        self._keep(pool.filter(stays))
        return joined, waits, bare & ~answered

    def _rows_of(self, pool: pa.Table, labels: Indices) -> Indices:
        """For each event, the latest row before it that it labels, or else itself."""
        keys, rows = pool[self._key], np.arange(len(pool))
        involved = np.flatnonzero(pc.is_in(keys, keys.take(labels).combine_chunks()))
        events, open_rows = pool.take(involved), dict[str, tuple[int, int]]()
        facts = events[self._key].to_pylist(), _valid(events, self._target), self._features(events)
        for at, key, labelled, features in zip(involved.tolist(), *facts, strict=True):
            if not labelled:
                open_rows[key] = at, features
            elif key in open_rows and 2 * features <= open_rows[key][1]:
                rows[at] = open_rows.pop(key)[0]
        return rows

    def _features(self, events: pa.Table) -> Indices:
        """How many each event has."""
        names = set(events.column_names).difference([self._key, *self._roles])
        zeros: Indices = np.zeros(len(events), np.intp)
        return sum((_valid(events, name).astype(np.intp) for name in names), zeros)

    def _keep(self, rows: pa.Table) -> None:
        names = [name for name in rows.column_names if rows[name].null_count < len(rows)]
        room = _MOST_CELLS // max(len(names), 1)
        if len(rows) > room and not self.given_up:
            warn(f"{room:,} rows wait for their target {self._target!r}. The oldest are given up.")
        self.given_up += max(len(rows) - room, 0)
        self.waiting = rows.select(names)[-room:].combine_chunks() if names else pa.table({})


def _valid(table: pa.Table, name: str) -> Mask:
    if name not in table.column_names:
        return np.zeros(len(table), bool)
    return ~np.asarray(table[name].is_null(nan_is_null=True))

"""Revisiting: sweep every candidate again and again, until a round has no winner."""

from collections.abc import Iterator
from typing import Any

from streamsel.engine.checkpoint import Checkpoint, Cursor
from streamsel.engine.rounds import Sweep
from streamsel.engine.screen import Screen
from streamsel.engine.search import Search
from streamsel.features.catalogue import shares_of
from streamsel.investing.auction import CLOSING

#: A price above this is paid only on a full and fresh sweep, where nothing cheaper can be waiting.
_STALE_LIMIT = 0.05
#: While a source may yet make columns, a round without a winner ends at this price.
_TENTATIVE = 0.2
#: The shortlist of a dear sweep of plain columns counts as fresh while its winners' scores add up
#: to less than this share of the rows. Even so, only a sweep without a winner ends the selection.
_FRESH = 0.1
#: With generators, sweep again once the gains fall below this share of the sweep's first.
FADED = 0.1
#: After a sweep with no more winners than this, the end may be near, and the next is a full one.
_FEW_WINNERS = 1


def revisiting(
    search: Search, checkpoint: Checkpoint, cursor: Cursor, *, columns: bool
) -> Iterator[Sweep]:
    """With `columns`, the source's numeric columns bid beside the generators' candidates.

    A round that finds no winner on a stale shortlist is not over, and so is not paid for yet. It
    goes on with the next sweep's, and then costs at least the price that was searched.
    """
    selection, options = search.selection, search.options
    growing = columns and hasattr(search.problem.source, "grow")
    screen = Screen(search, options.generators, columns=columns)
    while True:
        checkpoint.save(search, cursor)
        search.stop_if_full()
        screen.promise, screen.rescreen.read = cursor.promise, cursor.read
        counts, nominees = screen.sweep(cursor.sweeps, full=cursor.full)
        shares = shares_of(options.generators, search.inputs, search.fit.response.n_rows)
        selection.auction.reweigh(shares)
        limit = _STALE_LIMIT if screen.skipped else _TENTATIVE if growing else CLOSING
        sweep = Sweep(counts, nominees, (limit, _STALE_LIMIT), cursor.risked)
        sweep.faded, size = FADED * options.generating, len(selection.held)
        if (screen.dear or search.rows.batches is not None) and not options.generating:
            sweep.fresh = _FRESH * search.fit.response.n_rows
        yield sweep
        cursor.sweeps, cursor.full = cursor.sweeps + 1, sweep.won <= _FEW_WINNERS
        cursor.risked = max(sweep.searched, 0.0 if sweep.won else cursor.risked)
        if len(selection.held) < size + sweep.won:  # Pruning has changed the round's model.
            selection.settle_unsold(cursor.risked)
            cursor.risked = 0.0
        open_round = sweep.won or sweep.searched < limit or screen.skipped or sweep.inconclusive
        if not open_round:
            selection.settle_unsold(cursor.risked, sweep.last.misses())
            cursor.risked = 0.0
        if growing and (sweep.won or not open_round) and _grow(search, cursor, not open_round):
            screen = Screen(search, options.generators, columns=columns)
        elif not open_round:
            if not growing:
                return
            growing = False


def _grow(search: Search, cursor: Cursor, exhausted: bool) -> bool:
    """Tell a source that can make columns which ones have won, and say whether it made any."""
    source: Any = search.problem.source
    winners = [name for term in search.selection.expressions for name in term.columns]
    added = source.grow(list(dict.fromkeys(winners)), exhausted)
    cursor.grown = [*cursor.grown, *added]
    return bool(added)

"""The opening of a search beyond memory: the strong terms are found in the subset alone.

A random subset is a sample like any other, so its tests are honest, and they read no batch. They
are held at the lowest price, which leaves nearly all the wealth for the tests on all the rows.
"""

from collections.abc import Iterator
from itertools import count

from streamsel.engine.revisiting import FADED
from streamsel.engine.rounds import Sweep
from streamsel.engine.screen import Screen
from streamsel.engine.search import Search
from streamsel.inference.fit import fitted
from streamsel.investing.auction import OPENING

#: A smaller subset cannot tell near alternatives apart, so all the rows choose among its nominees.
_FEWEST_ROWS = 50_000


def open_on_subset(search: Search) -> bool:
    """Say whether it did. Terms that were given may need the other rows."""
    rows, sample = search.rows, search.problem.sample
    if rows.batches is None or len(sample) < _FEWEST_ROWS or search.selection.held:
        return False
    rows.use_all(sample, wanted=False)
    search.restart()
    search.run(_sweeps(search))
    rows.use_all(sample)
    search.pools.keep_only([])  # They learn again, from more rows.
    search.kept.clear()
    search.pools.learn_missing(search.selection.expressions)
    search.prune(fitted(search.design(), search.fit.coefficients))
    # A generator with no candidate in the subset has handed on its wealth, and may now have some.
    search.selection.announce({}, stake=1.0)
    return True


def _sweeps(search: Search) -> Iterator[Sweep]:
    screen = Screen(search, search.options.generators, columns=True)
    for number in count():
        sweep = Sweep(*screen.sweep(number), limits=(OPENING, OPENING), faded=FADED)
        yield sweep
        search.selection.settle_unsold(sweep.searched)
        if not sweep.won or search.fit.saturated:
            return

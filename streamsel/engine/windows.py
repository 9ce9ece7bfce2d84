"""Windows: one selection, under one wealth, that moves from each window of fresh rows to the next.

In a window the terms so far are refitted, and those that have stopped helping retire. Then the
leads of earlier windows bid, and after them every candidate. A row is used in the tests of one
window only, so whatever earlier windows showed may steer the bids.
"""

import math
from collections import Counter, deque
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, replace
from functools import partial

from streamsel.connectors.tables.memory import MemorySource
from streamsel.data.schema import ColumnSpec, Kind, Schema
from streamsel.data.storage import Json
from streamsel.engine.freeze import freeze
from streamsel.engine.options import Options, Uses
from streamsel.engine.problem import Problem, layout_of, special_columns
from streamsel.engine.rounds import Sweep
from streamsel.engine.screen import Screen
from streamsel.engine.search import Search, Stop
from streamsel.engine.selection import Held, Selection
from streamsel.engine.shortlist import Nominee
from streamsel.engine.start import force_columns
from streamsel.engine.tenure import Showing, Tenure, showings, signs
from streamsel.engine.watchlist import Watchlist, renewed
from streamsel.engine.window import Window, in_order_of_arrival, stacked
from streamsel.errors import StreamselError
from streamsel.features.catalogue import COLUMNS, generators_for
from streamsel.features.generators.pools import PoolGenerator
from streamsel.inference.roles import Roles
from streamsel.investing.auction import Auction
from streamsel.model.recipe import Recipe

#: A model is fitted on at most this many of the latest windows. The oldest is let go if the
#: others have this many rows.
_FITTED_WINDOWS, _FITTED_ROWS = 8, 1 << 15
#: The trail lists this many dropped terms.
_REMEMBERED = 200
#: The first round after a discovery is the k-th of the series 1/(k·ln k), and stakes an eighth.
_FIRST_STAKE = 5
#: With generators, sweep again once the gains fall below this share of the sweep's first.
_FADED = 0.4
#: In windows of this many rows the generators are most of the work. Once they have failed so many
#: times running, they sweep only one window in so many. Columns, levels and words bid in all.
_LONG_ROWS, _PATIENCE, _ONE_IN = 1 << 14, 2, 16
#: A round's price is a share of its stake, and may rise to all of it.
_WHOLE_STAKE = 1.0
_LEADS, _ALL = "leads", "all"


class Windows:
    """Its size does not grow with the stream. With `serial`, rows may depend on earlier ones."""

    def __init__(self, roles: Roles, uses: Uses, options: Options, *, serial: bool) -> None:
        self._roles, self._uses, self._serial = roles, uses, serial
        # A pooled term's values belong to the rows that it was learnt on.
        generators = tuple(g for g in options.generators if not isinstance(g, PoolGenerator))
        self.options = replace(options, generators=generators)
        shares = {COLUMNS: 1.0, **{generator.name: generator.share for generator in generators}}
        self.selection = Selection(Auction(shares, (), options.alpha, options.alpha))
        #: How many windows have been tested.
        self.count = 0
        #: The columns that the terms and the watched candidates read.
        self.kinds: dict[str, Kind] = {}
        #: Each tested term's tenure, by the position of its discovery.
        self._tenures: dict[int, Tenure] = {}
        self._watchlist = Watchlist()
        #: The failed rounds since the last discovery, of the leads and of all.
        self._quiet = {_LEADS: 0, _ALL: 0}
        #: The windows since a term entered or left.
        self._calm = 0
        self._recent: deque[Window] = deque(maxlen=_FITTED_WINDOWS)

    def advance(self, window: Window) -> None:
        """Review the terms on a window, and test its candidates."""
        search, selection = self._search_of(window), self.selection
        if self._recent and self._recent[-1].family.has_classes != window.family.has_classes:
            self._recent.clear()
        if not self.count:
            force_columns(search)
        search.restart()
        if not search.fit.saturated:
            self._review(search)
        with suppress(Stop):  # The model is full for this window. Terms may yet leave it.
            search.run(self._sweeps(search))
        self._enrol(search)
        selection.leave(remembered=_REMEMBERED)
        self.count += 1
        self.remember(window)

    @property
    def fitted(self) -> bool:
        return bool(self._recent)

    def remember(self, window: Window) -> None:
        """Add to the rows that the model is fitted on."""
        self._recent.append(window)
        while (
            len(self._recent) > 1
            and sum(map(len, self._recent)) - len(self._recent[0]) >= _FITTED_ROWS
        ):
            self._recent.popleft()

    def model(self) -> Recipe:
        """The terms, fitted on the latest windows since one was dropped."""
        if not self._recent:
            raise StreamselError("No window of rows is complete yet. Learn from more rows first.")
        selection, names = self.selection, self._roles.names
        kinds = {n: self.kinds[n] for held in selection.held for n in held.expression.columns}
        table = stacked(self._recent, {**dict.fromkeys(names.values()), **kinds})
        sample = self._recent[-1].sample({role: (n, table[n]) for role, n in names.items()})
        layout = layout_of(sample, len(table), kinds)
        search = self._moved(
            Problem(MemorySource([table]), self._roles, self._uses, layout, sample)
        )
        search.set_aside_repeats()
        stopped = f"The stream goes on; {self.count:,} windows of it have been tested."
        trail = selection.trail("windows", stopped, complete=True)
        used = dict.fromkeys(name for term in selection.expressions for name in term.columns)
        schema = Schema(tuple(ColumnSpec(name, kinds[name]) for name in used))
        model = freeze(search, trail, schema)[0]
        notes = tuple(
            f"{held.expression.name!r} is selected, but adds nothing on the latest "
            f"{len(sample):,} rows."
            for held in selection.idle
        )
        selection.leave(remembered=_REMEMBERED)
        return replace(model, notes=notes)

    def state(self) -> Json:
        return {
            "selection": self.selection.state(),
            "count": self.count,
            "kinds": self.kinds,
            "tenures": {str(at): asdict(tenure) for at, tenure in self._tenures.items()},
            "watchlist": self._watchlist.state(),
            "quiet": self._quiet,
            "calm": self._calm,
        }

    def restore(self, state: Json) -> None:
        """Take on a saved state. It holds no rows, so there is no model until the next window."""
        self.selection.restore(state["selection"])
        self.count, self.kinds, self._quiet = state["count"], state["kinds"], state["quiet"]
        self._tenures = {int(at): Tenure(**saved) for at, saved in state["tenures"].items()}
        self._calm = state["calm"]
        self._watchlist.restore(state["watchlist"])

    def _search_of(self, window: Window) -> Search:
        source, added = window.source(self.kinds)
        named = {role: getattr(self._uses, role) for role in ("drop", "categorical", "text")}
        present = {role: tuple(filter(source.has, names)) for role, names in named.items()}
        uses = Uses(force=() if self.count else self._uses.force, key=None, **present)
        special = special_columns(source, self._roles, uses) | dict.fromkeys(added)
        sample = window.sample(self._roles.read(source))
        sample = in_order_of_arrival(sample) if self._serial else sample
        layout = layout_of(sample, len(window), special)
        return self._moved(Problem(source, self._roles, uses, layout, sample))

    def _moved(self, problem: Problem) -> Search:
        search = Search(problem, self.options, self.selection)
        search.store.fetch(
            [name for held in self.selection.held for name in held.expression.columns]
        )
        self.selection.move(partial(renewed, frame=search.store.frame))
        return search

    def _review(self, search: Search) -> None:
        """Drop terms singly, as of two that are alike each looks useless beside the other."""
        selection = self.selection
        while tested := [held for held in selection.held if held.discovery is not None]:
            shown = dict(zip(selection.terms, showings(search.fit), strict=True))
            after = {
                held: self._tenures[self._entry(held)].after(shown.get(held, Showing()))
                for held in tested
            }
            worst = max(after, key=lambda held: after[held].doubt)
            if not after[worst].over:
                self._tenures = {self._entry(held): tenure for held, tenure in after.items()}
                return
            del self._tenures[self._entry(worst)]
            selection.retire(worst)
            search.restart()
            self._recent.clear()
            self._calm = 0

    def _sweeps(self, search: Search) -> Iterator[Sweep]:
        """The leads, and then all the candidates, until a round of those has no winner.

        A round that finds no winner on a stale shortlist goes on with the next sweep's.
        """
        search.stop_if_full()
        if leads := self._watchlist.leads(search):
            yield (sweep := self._sweep(Counter(lead.generator for lead in leads), leads, _LEADS))
            self._close(sweep, _LEADS, unsold=sweep.won < len(leads))
        self._calm += 1
        generators, owed = self.options.generators, 0.0
        if (
            len(search.problem.sample) >= _LONG_ROWS
            and self._calm > _PATIENCE
            and self._calm % _ONE_IN
        ):
            search.options = replace(self.options, generating=False)
            names = {generator.name for generator in generators_for(False)[0]}
            generators = tuple(generator for generator in generators if generator.name in names)
        screen = Screen(search, generators, columns=True)
        while True:
            search.stop_if_full()
            sweep = self._sweep(*screen.sweep(self.count), _ALL)
            if not any(sweep.counts.values()):
                return
            sweep.owed, sweep.faded = owed, _FADED * search.options.generating
            yield sweep
            if not (sweep.won or sweep.inconclusive):
                break
            self._close(sweep, _ALL, unsold=False)
            owed = _WHOLE_STAKE
        self._watchlist.update(search, sweep, _stake(self._quiet[_ALL]))
        self._close(sweep, _ALL, unsold=True)

    def _sweep(self, counts: Mapping[str, int], nominees: Sequence[Nominee], tier: str) -> Sweep:
        stakes = _stake(self._quiet[tier]), _stake(0)
        return Sweep(counts, nominees, (_WHOLE_STAKE, _WHOLE_STAKE), stakes=stakes)

    def _close(self, sweep: Sweep, tier: str, *, unsold: bool) -> None:
        """Note its winners and, if its last round is `unsold`, pay for that."""
        if sweep.won:
            self._quiet, self._calm = dict.fromkeys(self._quiet, 0), 0
        if unsold:
            self.selection.announce(sweep.counts, _stake(self._quiet[tier]))
            self.selection.settle_unsold(_WHOLE_STAKE)
            self._quiet[tier] += 1

    def _enrol(self, search: Search) -> None:
        """Start the tenures of the window's discoveries, and note which columns are needed."""
        selection, store = self.selection, search.store
        for position, held in enumerate(selection.terms):
            if held.discovery is not None and self._entry(held) not in self._tenures:
                size = Showing(selection.discoveries[held.discovery].log_p_value).size
                self._tenures[self._entry(held)] = Tenure(size, signs(search.fit)[position])
        names = [name for held in selection.held for name in held.expression.columns]
        store.borrow(names := [*names, *self._watchlist.columns])
        self.kinds = {n: self.kinds.get(n) or store.kind(n) or "number" for n in names}

    def _entry(self, held: Held) -> int:
        assert held.discovery is not None
        return self.selection.discoveries[held.discovery].position


def _stake(quiet: int) -> float:
    """The share of the wealth for a round, 1/(k·ln k). The wealth then falls only as 1/ln k."""
    k = quiet + _FIRST_STAKE
    return 1 / (k * math.log(k))

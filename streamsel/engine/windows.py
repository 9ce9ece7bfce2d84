"""Windows: one selection, under one wealth, that moves from each window of fresh rows to the next.

In a window the terms so far are refitted, and those that have stopped helping retire. Then the
leads of earlier windows bid, and after them every candidate. A row is used in the tests of one
window only, so whatever earlier windows showed may steer the bids.
"""

import math
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from functools import partial

import pyarrow as pa

from streamsel.connectors.tables.memory import MemorySource
from streamsel.data.schema import ColumnSpec, Kind, Schema
from streamsel.data.source import Source
from streamsel.data.storage import Json
from streamsel.engine.checks import Findings, Special, check_columns, find_sentences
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
from streamsel.engine.window import MOST_CELLS, Window, stacked
from streamsel.errors import StreamselError, log
from streamsel.features.catalogue import COLUMNS, generators_for
from streamsel.inference.dependence.finding import with_dependence, with_roles
from streamsel.inference.roles import Roles
from streamsel.investing.auction import Auction
from streamsel.model.recipe import Recipe
from streamsel.model.smoothing.shapes import smoothed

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


@dataclass
class _Last:
    """Of the last window: its columns, its length, and the roles that were found, with notes."""

    columns: Sequence[str] = ()
    length: int = 0
    found: Mapping[str, str | None] = field(default_factory=dict)
    notes: Sequence[str] = ()


class Windows:
    """Its size does not grow with the stream."""

    def __init__(self, roles: Roles, uses: Uses, options: Options) -> None:
        self.roles, self._uses, self.options = roles, uses, options
        shares = {COLUMNS: 1.0, **{one.name: one.share for one in options.generators}}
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
        self._findings, self._last = Findings(), _Last()
        #: The rows that the model is fitted on.
        self.recent: deque[Window] = deque(maxlen=_FITTED_WINDOWS)

    def check(self, window: Window) -> None:
        """Look among the columns that are new for copies of the target, IDs and sentences."""
        source, uses, smoothing = MemorySource(window.parts), self._uses, self.options.smoothing
        settled = {
            *self._last.columns,
            *self.kinds,
            *self.special(source),
            *uses.as_is,
            *uses.force,
        }
        settled |= {*self.roles.names.values(), *(smoothing.monotone if smoothing else ())}
        self._last.columns = list(source.names)
        if not settled.issuperset(source.names):
            found = check_columns(source, window.sample(self.roles.read(source)), settled).columns
            found = {**find_sentences(source, settled).columns, **found}
            for note in Findings(found).notes:
                log.info(note)
            self._findings = Findings({**self._findings.columns, **found})

    def special(self, source: Source) -> Special:
        """The kinds of columns that are not as their types suggest, or None for no candidates."""
        uses, found = self._uses, self._findings
        roles = ("drop", "force", "categorical", "text")
        present = {role: tuple(filter(source.has, getattr(uses, role))) for role in roles}
        key = uses.key if uses.key and source.has(uses.key) else None
        special = special_columns(source, self.roles, Uses(key=key, **present))
        return {**found.special, **dict.fromkeys(found.named("sentences"), "text"), **special}

    def advance(self, window: Window) -> None:
        """Review the terms on a window, and test its candidates."""
        search, selection = self._search_of(window), self.selection
        if not self.count:
            force_columns(search)
        search.restart()
        if len(window) < self._last.length:  # The same effect is then fewer standard errors.
            share = math.sqrt(len(window) / self._last.length)
            for at, tenure in self._tenures.items():
                self._tenures[at] = replace(tenure, strength=share * tenure.strength)
        if not search.fit.saturated:
            self._review(search)
        before = len(selection.discoveries)
        with suppress(Stop):  # The model is full for this window. Terms may yet leave it.
            search.run(self._sweeps(search))
        if self.recent and (
            self.recent[-1].family.has_classes != window.family.has_classes
            or (len(selection.discoveries) > before and any(map(_is_large, self.recent)))
        ):
            self.recent.clear()
        self._enrol(search)
        selection.leave(remembered=_REMEMBERED)
        self.count, self._last.length = self.count + 1, len(window)
        self.remember(window)

    def remember(self, window: Window) -> None:
        """Add to the rows that the model is fitted on."""
        self.recent.append(window)
        while sum(map(len, self.recent)) - len(self.recent[0]) >= _FITTED_ROWS:
            self.recent.popleft()

    def fitted_rows(self) -> Iterator[pa.Table]:
        """For a checkpoint. No new term is fitted on a large window, so it needs few columns."""
        needed = {*self.kinds, *self.roles.names.values(), *self._last.found.values()}
        for window in self.recent:
            table, narrow = window.parts[0], _is_large(window) and not self.options.smoothing
            assert isinstance(table, pa.Table)
            yield table.select([n for n in table.column_names if n in needed or not narrow])

    def model(self, described: Callable[[Iterable[str]], Schema] | None = None) -> Recipe:
        """The terms, fitted on the recent windows. `described` says how columns were read."""
        if not self.recent:
            raise StreamselError("No window of rows is complete yet. Learn from more rows first.")
        selection, names, smoothing = self.selection, self.roles.names, self.options.smoothing
        others = self._candidates() if smoothing and smoothing.background else {}
        held = {n: self.kinds[n] for term in selection.held for n in term.expression.columns}
        kinds, found = {**others, **held}, self._last.found
        roles = list(filter(None, [*names.values(), *found.values()]))
        table = stacked(self.recent, {**dict.fromkeys(roles), **kinds})
        sample = self.recent[-1].sample({role: (n, table[n]) for role, n in names.items()})
        sample = with_roles(sample, table, found, kinds) if found else sample
        layout = layout_of(sample, len(table), kinds)
        search = self._moved(Problem(MemorySource([table]), self.roles, self._uses, layout, sample))
        search.set_aside_repeats()
        stopped = f"The stream goes on; {self.count:,} windows of it have been tested."
        schema = Schema(tuple(ColumnSpec(name, kind) for name, kind in kinds.items()))
        if described is not None:
            schema = described([*kinds, *roles, self._uses.key or ""]).with_kinds(kinds)
        model = freeze(search, selection.trail("windows", stopped, complete=True), schema)[0]
        model = replace(model, found_roles=tuple(found), **found)  # type: ignore[arg-type]
        if smoothing:
            search.store.fetch(list(others))
            background = schema.only(others).columns
            model = smoothed(model, search.store.frame, sample, smoothing, background)
        idle = (
            f"{term.expression.name!r} is selected, but adds nothing on the latest "
            f"{len(sample):,} rows."
            for term in selection.idle
        )
        return replace(
            model,
            schema=model.schema.only([*model.columns, *model.role_columns]),
            notes=(*self._findings.notes, *self._last.notes, *idle),
        )

    def state(self) -> Json:
        return {
            "selection": self.selection.state(),
            "count": self.count,
            "kinds": self.kinds,
            "tenures": {str(at): asdict(tenure) for at, tenure in self._tenures.items()},
            "watchlist": self._watchlist.state(),
            "quiet": self._quiet,
            "calm": self._calm,
            "findings": self._findings.columns,
            "last": asdict(self._last),
        }

    def restore(self, state: Json) -> None:
        """Take on a saved state. The `recent` rows are not part of it."""
        self.selection.restore(state["selection"])
        self.count, self.kinds, self._quiet = state["count"], state["kinds"], state["quiet"]
        self._tenures = {int(at): Tenure(**saved) for at, saved in state["tenures"].items()}
        self._calm = state["calm"]
        self._findings = Findings(state.get("findings", {}))
        self._last = _Last(**state.get("last", {}))
        self._watchlist.restore(state["watchlist"])

    def _search_of(self, window: Window) -> Search:
        source, added = window.source(self.kinds)
        special = {**self.special(source), **dict.fromkeys(added)}
        sample = window.sample(self.roles.read(source))
        sample = with_dependence(sample, source, self.roles, special, arriving=True)
        self._last.found, self._last.notes = sample.dependence.found, sample.notes
        layout = layout_of(sample, len(window), special)
        search = self._moved(Problem(source, self.roles, self._uses, layout, sample))
        search.enlist((n, "category") for n in self._findings.named("code") if source.has(n))
        return search

    def _candidates(self) -> dict[str, Kind]:
        """The columns of the latest window that terms may read."""
        source = MemorySource(self.recent[-1].parts)
        special, specs = self.special(source), source.schema(source.names).columns
        return {spec.name: kind for spec in specs if (kind := special.get(spec.name, spec.kind))}

    def _moved(self, problem: Problem) -> Search:
        search = Search(problem, self.options, self.selection)
        self.selection.move(partial(renewed, search=search))
        search.store.fetch([name for term in self.selection.expressions for name in term.columns])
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
            self.recent.clear()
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
        del sweep.last  # It refers back to the sweep, which would keep the window's rows alive.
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


def _is_large(window: Window) -> bool:
    width = sum(part.num_columns for part in window.parts if isinstance(part, pa.Table))
    return len(window) >= _FITTED_ROWS or len(window) * width > MOST_CELLS


def _stake(quiet: int) -> float:
    """The share of the wealth for a round, 1/(k·ln k). The wealth then falls only as 1/ln k."""
    k = quiet + _FIRST_STAKE
    return 1 / (k * math.log(k))

"""One selection, under one wealth, that moves from each window of fresh rows to the next.

In a window the terms so far are refitted, and those whose effect has gone are dropped. Then the
promising candidates of earlier windows bid, and after them every candidate. A row is used in the
tests of one window only, so whatever earlier windows showed may steer the bids.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, replace
from functools import partial

import numpy as np
import pyarrow as pa

from streamsel.connectors.spool import stack
from streamsel.connectors.tables.source import MemorySource
from streamsel.data.schema import ColumnSpec, Kind, Schema
from streamsel.data.storage import Json
from streamsel.data.trail import Trail
from streamsel.engine.checks import Findings, Special, check_columns, find_sentences
from streamsel.engine.finish import finish
from streamsel.engine.options import Options, Uses
from streamsel.engine.problem import Problem, layout_of, special_columns
from streamsel.engine.rounds import Sweep
from streamsel.engine.screen import Screen
from streamsel.engine.search import Search, Stop
from streamsel.engine.selection import Held, Selection
from streamsel.engine.shortlist import Nominee
from streamsel.engine.start import force_columns
from streamsel.engine.streams.candidates import NearMiss, identity, near_misses, renewed
from streamsel.engine.streams.cusum import TermCusum
from streamsel.engine.streams.window import Window
from streamsel.errors import StreamselError, log
from streamsel.features.catalogue import COLUMNS, generators_for
from streamsel.features.expressions.expression import Expression
from streamsel.inference.dependence.dates import date_in
from streamsel.inference.dependence.finding import with_dependence, with_roles
from streamsel.inference.fit import Fit
from streamsel.inference.pruning import wald_log_p
from streamsel.inference.roles import Roles
from streamsel.investing.auction import Auction
from streamsel.model.recipe import Recipe

#: A model is fitted on at most this many of the latest windows. The oldest is let go if the
#: others have this many rows.
_FITTED_WINDOWS, _FITTED_ROWS = 8, 1 << 15
#: Of a window with more cells, only the columns in use are kept, so that checkpoints are small.
_KEPT_CELLS = 1 << 19
#: The trail lists this many dropped terms.
_REMEMBERED = 200
#: The first round after a discovery is the k-th of the series 1/(k·ln k), and stakes an eighth.
_FIRST_STAKE = 5
#: With generators, sweep again once the gains fall below this share of the sweep's first.
_FADED = 0.4
#: After so many windows without a change, a stream of long ones is *resting* in all but one in so
#: many. Then the generators, which are most of the work, do not bid. Columns, levels and words do.
_LONG_ROWS, _PATIENCE, _ONE_IN = 1 << 14, 2, 16
#: The two kinds of round, as checkpoints name them.
_PROMISING, _ALL = "leads", "all"


class WindowSearch:
    """Its size does not grow with the stream."""

    def __init__(self, roles: Roles, uses: Uses, options: Options) -> None:
        self.roles, self._uses, self._options = roles, uses, options
        shares = {COLUMNS: 1.0, **{one.name: one.share for one in options.generators}}
        wealth = options.resume.trail.wealth if options.resume else options.alpha
        self.selection = Selection(Auction(shares, (), options.alpha, wealth))
        #: How many windows have been tested, and those that the model is fitted on.
        self.count, self.recent = 0, list[Window]()
        #: The columns that the terms and the near misses read.
        self.kinds: dict[str, Kind] = {}
        #: By the position of each term's discovery.
        self._cusums: dict[int, TermCusum] = {}
        self._misses: list[NearMiss] = []
        #: The failed rounds of each kind since a term entered; the windows since one came or went.
        self._failures, self._stable = {_PROMISING: 0, _ALL: 0}, 0
        #: What the checks made of the columns, and whether the user has been told of dependence.
        self._findings, self._told = Findings(), False
        #: Of the last window: its columns, its rows, and the dependence that was found, with notes.
        self._last: Json = {"columns": [], "rows": 0, "found": {}, "notes": []}
        if model := options.resume:
            terms = [Held(term.expression.unbounded(), term.discovery) for term in model.selected]
            self.selection.inherit(model.trail, terms)
            self.kinds = {c.name: c.kind for c in model.schema.only(self._columns()).columns}

    @property
    def resting(self) -> bool:
        stable = self._stable > _PATIENCE and self._stable % _ONE_IN > 0
        return stable and self._last["rows"] >= _LONG_ROWS

    @property
    def trail(self) -> Trail:
        stopped = f"The stream goes on; {self.count:,} windows of it have been tested."
        return self.selection.trail("windows", stopped, complete=True)

    def special(self, source: MemorySource) -> Special:
        """The kinds of columns that are not as their types suggest, or None for no candidates."""
        uses, found = self._uses, self._findings
        roles = ("drop", "force", "categorical", "text")
        present = {role: tuple(filter(source.has, getattr(uses, role))) for role in roles}
        key = uses.key if uses.key and source.has(uses.key) else None
        special = special_columns(source, self.roles, Uses(key=key, **present))
        return {**found.special, **dict.fromkeys(found.named("sentences"), "text"), **special}

    def check(self, window: Window) -> None:
        """Look among the columns that are new for copies of the target, IDs and sentences."""
        source, uses, smoothing = MemorySource([window.table]), self._uses, self._options.smoothing
        settled = {*self._last["columns"], *self.kinds, *self.special(source), *uses.as_is}
        settled.update(
            uses.force, self.roles.names.values(), smoothing.monotone if smoothing else ()
        )
        self._last["columns"] = list(source.names)
        if not settled.issuperset(source.names):
            found = check_columns(source, window.sample(self.roles.read(source)), settled).columns
            found = {**find_sentences(source, settled).columns, **found}
            for note in Findings(found).notes:
                log.info(note)
            self._findings = Findings({**self._findings.columns, **found})

    def advance(self, window: Window) -> Fit:
        """Test the terms and the candidates on a window, and give its own fit."""
        search, selection = self._search_of(window), self.selection
        if not self.count:
            force_columns(search)
        search.restart()
        if (share := len(window) / max(self._last["rows"], 1)) < 1:
            for at, cusum in self._cusums.items():  # The same effect is fewer standard errors.
                self._cusums[at] = replace(cusum, strength=math.sqrt(share) * cusum.strength)
        self._stable, self._last["rows"] = self._stable + 1, len(window)
        self._drop_terms(search)
        with suppress(Stop):  # The model is full for this window. Terms may yet leave it.
            search.run(self._sweeps(search, window))
        if new := {at: held for at, held in self._tested().items() if at not in self._cusums}:
            tests = _wald_tests(search)
            self._cusums |= {at: TermCusum.start(*tests[held]) for at, held in new.items()}
            needed = set(self._columns())
            self.recent = [w for w in self.recent if w.sparse or needed <= {*w.table.column_names}]
        inside = {identity(held.expression) for held in selection.held}
        self._misses = [miss for miss in self._misses if identity(miss.expression) not in inside]
        names = [*self._columns(), *(n for miss in self._misses for n in miss.expression.columns)]
        search.store.borrow(names)
        self.kinds = {n: self.kinds.get(n) or search.store.kind(n) or "number" for n in names}
        selection.leave(remembered=_REMEMBERED)
        self.count += 1
        self.remember(window)
        return search.fit

    def remember(self, window: Window) -> None:
        """Add to the rows that the model is fitted on."""
        names, needs_all = window.table.column_names, self._options.smoothing or window.sparse
        if len(window) * len(names) > _KEPT_CELLS and not needs_all:
            used = {*self.kinds, *self._role_columns(window)}
            window = replace(window, table=window.table.select([n for n in names if n in used]))
        alike = [one for one in self.recent if one.family.has_classes == window.family.has_classes]
        self.recent = [*alike, window][-_FITTED_WINDOWS:]
        while sum(map(len, self.recent[1:])) >= _FITTED_ROWS:
            del self.recent[0]

    def model(self, schema: Callable[[Sequence[str]], Schema] | None = None) -> Recipe:
        """The terms, fitted on the recent windows. `schema` says how some columns were read."""
        if not self.recent:
            raise StreamselError("No window of rows is complete yet. Learn from more rows first.")
        special: dict[str, Kind | None] = dict.fromkeys(self._role_columns(self.recent[-1]))
        if self._options.smoothing:  # Its background may use any column.
            latest = MemorySource([self.recent[-1].table])
            special |= {spec.name: spec.kind for spec in latest.schema(latest.names).columns}
            special |= self.special(latest)
        special |= {name: self.kinds[name] for name in self._columns()}
        table = stack([pa.table(window.read(special)) for window in self.recent])
        source = _Described(table, schema)
        sample = self.recent[-1].sample(self.roles.read(source))
        if found := self._last["found"]:
            sample = with_roles(sample, table, found, self.kinds)
        layout = layout_of(sample, len(table), special)
        search = self._moved(Problem(source, self.roles, self._uses, layout, sample))
        search.journal.silent = self._stable > 0  # It was all said when the terms last changed.
        search.set_aside_repeats()
        for held in self.selection.idle:
            search.journal.note(
                f"{held.expression.name!r} is selected, but adds nothing on the latest "
                f"{len(sample):,} rows."
            )
        model = finish(search, self.trail)
        notes = (*self._findings.notes, *self._last["notes"], *model.notes)
        return replace(model, notes=notes, stand_ins={})  # The fit has not seen every column.

    def state(self) -> Json:
        """All but the `recent` rows."""
        return {
            "selection": self.selection.state(),
            "count": self.count,
            "kinds": self.kinds,
            "tenures": {str(at): asdict(cusum) for at, cusum in self._cusums.items()},
            "watchlist": [vars(m) | {"expression": m.expression.to_json()} for m in self._misses],
            "quiet": self._failures,
            "calm": self._stable,
            "findings": self._findings.columns,
            "last": self._last,
        }

    def restore(self, state: Json) -> None:
        self.selection.restore(state["selection"])
        self.count, self.kinds = state["count"], state["kinds"]
        self._cusums = {int(at): TermCusum(**saved) for at, saved in state["tenures"].items()}
        self._misses = [
            NearMiss(**saved | {"expression": Expression.from_json(saved["expression"])})
            for saved in state["watchlist"]
        ]
        self._failures, self._stable = state["quiet"], state["calm"]
        self._findings = Findings(state.get("findings", {}))  # Version 1 has neither.
        self._last = state.get("last", self._last)

    def _columns(self) -> list[str]:
        return [name for held in self.selection.held for name in held.expression.columns]

    def _role_columns(self, window: Window) -> list[str]:
        found = self._last["found"]
        parts = date_in(window.table, found.get("time")).values()
        names = [*self.roles.names.values(), self._uses.key, *found.values(), *parts]
        return list(filter(None, names))

    def _tested(self) -> dict[int, Held]:
        """The terms that were not forced in, by the positions of their discoveries."""
        found, terms = self.selection.discoveries, self.selection.held
        return {found[one.discovery].position: one for one in terms if one.discovery is not None}

    def _search_of(self, window: Window) -> Search:
        """The terms may read columns that are not the window's candidates."""
        source = MemorySource(parts := [window.table, *window.matrices])
        if added := window.read({n: kind for n, kind in self.kinds.items() if not source.has(n)}):
            source = MemorySource([*parts, pa.table(added)])
        special = {**self.special(source), **dict.fromkeys(added)}
        sample = window.sample(self.roles.read(source))
        sample = with_dependence(sample, source, self.roles, special, arriving=True)
        self._last |= {"found": sample.dependence.found, "notes": sample.notes}
        if sample.notes and not self._told:
            log.info(f"{' '.join(sample.notes)} Each window is examined anew.")
            self._told = True
        layout = layout_of(sample, len(window), special)
        search = self._moved(Problem(source, self.roles, self._uses, layout, sample))
        search.enlist((n, "category") for n in self._findings.named("code") if source.has(n))
        return search

    def _moved(self, problem: Problem) -> Search:
        search = Search(problem, self._options, self.selection)
        self.selection.move(partial(renewed, search=search))
        search.store.fetch(self._columns())
        return search

    def _drop_terms(self, search: Search) -> None:
        """One at a time, as of two that are alike each looks useless beside the other."""
        while self._cusums and not search.fit.saturated:
            terms, tests = self._tested(), _wald_tests(search)
            after = {at: cusum.after(*tests[terms[at]]) for at, cusum in self._cusums.items()}
            worst = max(sorted(after), key=lambda at: after[at].doubt)
            if not after[worst].gone:
                self._cusums = after
                return
            del self._cusums[worst]
            self.selection.retire(terms[worst])
            search.restart()
            self.recent, self._stable = [], 0

    def _sweeps(self, search: Search, window: Window) -> Iterator[Sweep]:
        """The promising candidates, and then all of them, until a round of those has no winner.

        A round that finds no winner on a stale shortlist goes on with the next sweep's.
        """
        search.stop_if_full()
        promising = [miss for miss in self._misses if miss.evidence >= miss.enough]
        # The rows or the clusters that made a candidate promising would confirm it.
        fresh = promising and search.problem.sample.dependence.clusters is None
        if fresh and not window.replays(self.recent, {**self.kinds, self.roles.target: None}):
            nominees = [Nominee(m.generator, renewed(m.expression, search)) for m in promising]
            sweep = self._sweep(Counter(m.generator for m in promising), nominees, _PROMISING)
            yield sweep
            self._close(sweep, _PROMISING, unsold=sweep.won < len(promising))
        generators, owed = self._options.generators, 0.0
        if self.resting:
            search.options = replace(self._options, generating=False)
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
            # No sweep follows a perfect fit, so a round that is still open ends here.
            self._close(sweep, _ALL, unsold=bool(sweep.searched) and search.fit.saturated)
            owed = 1.0
        self._misses = near_misses(self._misses, search, sweep, _stake(self._failures[_ALL]))
        self._close(sweep, _ALL, unsold=True)

    def _sweep(self, counts: Mapping[str, int], nominees: Sequence[Nominee], kind: str) -> Sweep:
        """A round's price is a share of its stake, and may rise to all of it."""
        return Sweep(counts, nominees, (1.0, 1.0), stakes=(_stake(self._failures[kind]), _stake(0)))

    def _close(self, sweep: Sweep, kind: str, *, unsold: bool) -> None:
        """Note its winners and, if its last round is `unsold`, pay the whole stake for that."""
        del sweep.last  # It refers back to the sweep, which would keep the window's rows alive.
        if sweep.won:
            self._failures, self._stable = dict.fromkeys(self._failures, 0), 0
        if unsold:
            self.selection.announce(sweep.counts, _stake(self._failures[kind]))
            self.selection.settle_unsold(1.0)
            self._failures[kind] += 1


class _Described(MemorySource):
    """Rows whose text was parsed earlier, in the way that `schema` tells."""

    def __init__(self, table: pa.Table, schema: Callable[[Sequence[str]], Schema] | None) -> None:
        super().__init__([table])
        self._schema = schema

    def schema(self, names: Sequence[str]) -> Schema:
        if self._schema is not None:
            return self._schema(names)
        return Schema(tuple(ColumnSpec(c.name, c.kind) for c in super().schema(names).columns))


def _wald_tests(search: Search) -> Mapping[Held, tuple[float, float]]:
    """Each term's log p-value and sign. One that cannot be tested has the median of no effect."""
    tests, fit = defaultdict[Held, tuple[float, float]](lambda: (math.log(0.5), 0.0)), search.fit
    if not fit.saturated:
        signs = np.sign(fit.coefficients[0, 1:]) * (len(fit.coefficients) == 1)
        pairs = zip(wald_log_p(fit).tolist(), signs.tolist(), strict=True)
        tests.update(zip(search.selection.terms, pairs, strict=True))
    return tests


def _stake(failures: int) -> float:
    """The share of the wealth for a round, 1/(k·ln k). The wealth then falls only as 1/ln k."""
    k = failures + _FIRST_STAKE
    return 1 / (k * math.log(k))

"""The rounds of one sweep: who leads the shortlist, who is tested, and who wins."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from streamsel.data.frame import Floats
from streamsel.engine.selection import MISSES, Bid, Selection
from streamsel.engine.shortlist import Nominee, Shortlist, tests_are_cheap
from streamsel.features.expressions.expression import Expression
from streamsel.inference.screen import score_needed
from streamsel.inference.tableau import Tableau
from streamsel.investing.auction import OPENING

#: Each unit of complexity costs a candidate this share of its score when choosing among passes.
_HANDICAP = 0.03
#: A candidate that failed is tested again once its score would pass if it kept this much more.
RETRIAL = 1.3
#: The honest tests that may fail before a round leaves its search to the next sweep.
_FAILURES = 4
#: A leader with this many times the score that it needs is expected to pass, so the next leader
#: shares its pass over the rows.
_SURE = 2.0
#: A further term of columns in the model is not worth reading unless it gains this share of the
#: first deviance. A new column, however faint, is still sought.
NEGLIGIBLE = 3e-4
#: Merits within this share of each other are tied, and the first name goes first.
_TIE = 1e-3


@dataclass
class Sweep:
    """What a schedule asks for, and then what came of it."""

    #: How many candidates each generator has, and the strongest of them all.
    counts: Mapping[str, int]
    nominees: Sequence[Nominee]
    #: The highest price of the first round, and of the later ones.
    limits: tuple[float, float]
    #: The price up to which the first round has already been searched, on another shortlist.
    owed: float = 0.0
    #: The share of the wealth that those rounds are played for; None for all of it.
    stakes: tuple[float | None, float | None] = (None, None)
    #: A leader whose gain is below this share of the first winner's waits for the next sweep.
    faded: float = 0.0
    #: Until the winners' scores add up to this, later rounds too may go to the first's price.
    fresh: float = 0.0

    won: int = 0
    #: Whether it found no winner for want of precision or of places, and must be made again.
    inconclusive: bool = False
    #: The last round, which had no winner, and the price up to which it was searched.
    searched: float = 0.0
    last: "Rounds" = field(init=False)


class Rounds:
    """Iterating holds the rounds and gives each winner, until one round has none.

    That last round is not paid for here: the schedule either ends it, or goes on with it against
    the same model and another shortlist. `room` is the most terms that may enter.
    """

    def __init__(
        self,
        sweep: Sweep,
        shortlist: Shortlist,
        selection: Selection,
        kept: dict[Expression, float],
        room: int,
    ) -> None:
        self._sweep, self._list, self._selection = sweep, shortlist, selection
        self._remembered, self._room, self._nominees = kept, room, sweep.nominees
        self._generators = list(dict.fromkeys(nominee.generator for nominee in self._nominees))
        self._purse = np.array([self._generators.index(n.generator) for n in self._nominees], int)
        self._kept = np.array([kept.get(nominee.expression, 1.0) for nominee in self._nominees])
        complexity = [nominee.expression.complexity for nominee in self._nominees]
        self._handicap = (1 - _HANDICAP) ** np.array(complexity)
        used, least = selection.columns, NEGLIGIBLE * shortlist.tableau.fit.response.null_deviance
        refines = [used.issuperset(nominee.expression.columns) for nominee in self._nominees]
        self._negligible = least * np.array(refines)
        #: False for the winners; and for those that the present round has tested too.
        self._alive = np.ones(len(self._nominees), bool)
        self._waiting = self._alive.copy()
        self._least_gain, self._misses, sweep.last = 0.0, list[Bid](), self

    def __iter__(self) -> Iterator[Expression]:
        sweep, shortlist, scores = self._sweep, self._list, 0.0
        while sweep.won < self._room and shortlist.usable:
            later = min(sweep.won, 1)
            # The counts are from before this sweep's winners. Announced again, they would make a
            # generator that has yet to breed from those winners hand on its part of their payouts.
            if not later or sweep.stakes[later] is not None:
                self._selection.announce(sweep.counts, sweep.stakes[later])
            sweep.searched = sweep.limits[later and scores >= sweep.fresh]
            if (found := self._winner(sweep.searched)) is None:
                return
            at, bid = found
            scores += (score := float(shortlist.scores(shortlist.tableau)[0][at]))
            self._least_gain = (
                self._least_gain or sweep.faded * score * shortlist.tableau.dispersion
            )
            self._selection.settle(bid, at_least=0.0 if later else sweep.owed)
            sweep.won, self._misses, self._alive[at] = sweep.won + 1, [], False
            shortlist.admit(at)
            yield bid.expression
        sweep.searched = 0.0

    def losers(self) -> list[Nominee]:
        """The nominees that have not won, best first."""
        return [self._nominees[at] for at in self._ranked()]

    def misses(self) -> list[Bid]:
        """The failed tests, with those of the best few even if they were hopeless."""
        needed = np.full(len(self._nominees), math.inf)
        best = self._ranked()[:MISSES] if tests_are_cheap(self._list.tableau.fit) else []
        more = (self._test(at, needed, 1.0) for at in best if self._waiting[at])
        return [*self._misses, *filter(None, more)]

    def _winner(self, limit: float) -> tuple[int, Bid] | None:
        """The best nominee that passes at the opening price, or else the cheapest up to `limit`.

        A round that may end the selection tests every hopeful nominee.
        """
        sweep, best, failures = self._sweep, None, 0
        self._waiting, needed = self._alive.copy(), self._needed(limit)
        # A generator with many candidates, or little wealth, needs this much more of a score.
        self._hurdles = self._needed(1.0)
        while (at := self._leader(self._list.tableau, needed, self._waiting)) is not None:
            if (bid := self._test(at, needed, limit)) is None:
                if self._list.settle():
                    continue
                return best
            price = self._selection.auction.price(bid.generator, bid.log_p)
            if price <= OPENING:
                return at, bid
            if price < limit:
                best, limit, needed = (at, bid), price, self._needed(price)
            self._misses.append(bid)
            if (failures := failures + 1) >= _FAILURES and (
                best or (sweep.won and not sweep.fresh)
            ):
                return best
        return best

    def _leader(self, tableau: Tableau, needed: Floats, waiting: NDArray[np.bool_]) -> int | None:
        """Of those that might pass, the one with most to spare after its handicaps."""
        scores, beside_parts = self._list.scores(tableau)
        hopeful = waiting & (beside_parts * np.minimum(RETRIAL * self._kept, 1.0) >= needed)
        hopeful &= scores * tableau.dispersion >= np.maximum(self._least_gain, self._negligible)
        if not hopeful.any():
            return None
        merits = self._list.gains(tableau) * self._kept * self._handicap
        priority = np.where(hopeful, merits - self._hurdles, -np.inf)
        first = int(priority.argmax())
        doubt = (_TIE + tableau.rounding(first)) * merits[first]
        tied = np.flatnonzero(priority >= priority[first] - doubt).tolist()
        if len(tied) == 1:
            return first
        return min(tied, key=lambda at: self._nominees[at].expression.name)

    def _test(self, at: int, needed: Floats, price: float) -> Bid | None:
        """None if the test is void."""
        nominee = self._nominees[at]
        level = self._selection.auction.level(nominee.generator, price) if price < 1 else 1.0
        if (outcome := self._list.test(self._path(at, needed), level)) is None:
            return None
        self._waiting[at] = False
        self._kept[at] = self._remembered[nominee.expression] = outcome.kept
        return Bid(nominee.expression, nominee.generator, outcome.log_p)

    def _path(self, at: int | None, needed: Floats) -> Iterator[int]:
        """The leader, and those that would lead after it for as long as each is sure to pass."""
        tableau, waiting = self._list.tableau, self._alive.copy()
        for _ in range(self._room - self._sweep.won):
            if at is None:
                return
            yield at
            if self._list.scores(tableau)[1][at] * self._kept[at] < _SURE * needed[at]:
                return
            tableau, waiting[at] = self._list.after(tableau, at), False
            at = self._leader(tableau, needed, waiting)

    def _ranked(self) -> list[int]:
        scores = self._list.scores(self._list.tableau)[0]
        order = np.argsort(self._needed(1.0) - scores * self._kept, kind="stable").tolist()
        return [at for at in order if self._alive[at] and scores[at] > 0]

    def _needed(self, price: float) -> Floats:
        """The score without which each nominee cannot pass at this price."""
        auction, classes = self._selection.auction, len(self._list.tableau.gram)
        levels = np.array([auction.level(name, price) for name in self._generators])
        return score_needed(np.maximum(levels / classes, 1e-300)).take(self._purse)

"""The state of a selection: its terms, wealth and trail. Only it pays and admits."""

import math
from bisect import bisect_left
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import asdict, astuple, dataclass, replace

import numpy as np

from streamsel.data.frame import Floats
from streamsel.data.storage import Json
from streamsel.data.trail import Discovery, Miss, Totals, Trail
from streamsel.errors import StreamselError
from streamsel.features.expressions.expression import Expression
from streamsel.investing.auction import Auction
from streamsel.investing.investor import Investor

#: A term is redundant once its Wald p-value is above both this and the level that it passed at.
_REDUNDANT = 1e-3
#: A term that has been pruned this often is not admitted again, so selection cannot cycle.
_MOST_PRUNINGS = 2
#: How many of the nearest misses the trail lists.
MISSES = 5


@dataclass(frozen=True)
class Held:
    """A term of the model, and its place among the discoveries; None if it was forced in."""

    expression: Expression
    discovery: int | None


@dataclass(frozen=True)
class Decision:
    """The outcome of one test."""

    accepted: bool
    log_p_value: float
    level: float

    @property
    def p_value(self) -> float:
        return math.exp(self.log_p_value)


@dataclass(frozen=True)
class Bid:
    """A candidate in a round of the auction, with its honest log p-value."""

    expression: Expression
    generator: str
    log_p: float


class Selection:
    """Wealth is held by an `investor`, which tests a `stream` once in order, or by an `auction`."""

    def __init__(
        self, auction: Auction, investor: Investor | None = None, stream: str = "columns"
    ) -> None:
        self.auction = auction
        #: The wealth that is not at stake in the present round.
        self._reserve = 0.0
        self.investor = investor
        self.stream = stream
        self.initial_wealth = self.wealth
        self.terms: list[Held] = []
        #: Terms from earlier rows that add no direction on these, and so are not in the fit.
        self.idle: list[Held] = []
        #: Terms with a score for each class. They are offsets of the fit, and not columns.
        self.offsets: list[Held] = []
        self.discoveries: list[Discovery] = []
        self.misses: list[Miss] = []
        #: The totals of a stream that has ended, and of a model that this selection resumes.
        self.closed: list[Totals] = []
        self._pruned: Counter[Expression] = Counter()
        #: How many of the discoveries were made on earlier rows, and whether there were any.
        self._earlier, self._moved = 0, False
        #: By generator, the discoveries that the trail has ceased to list.
        self._forgotten: Counter[str] = Counter()

    @property
    def expressions(self) -> list[Expression]:
        return [held.expression for held in self.terms]

    @property
    def columns(self) -> set[str]:
        return {name for held in self.terms for name in held.expression.columns}

    @property
    def held(self) -> list[Held]:
        """The terms, idle ones too, in their order of entry."""
        every = [*self.terms, *self.idle, *self.offsets]
        return sorted(every, key=lambda held: -1 if held.discovery is None else held.discovery)

    @property
    def wealth(self) -> float:
        return (
            self._reserve + self.auction.wealth + (self.investor.wealth if self.investor else 0.0)
        )

    @property
    def position(self) -> int:
        """How many tests have been paid for."""
        closed = sum(totals.tested for totals in self.closed)
        bid = sum(purse.tested for purse in self.auction.purses.values())
        return closed + bid + (self.investor.tested if self.investor else 0)

    def barred(self, expression: Expression) -> bool:
        return bool(self._pruned) and self._pruned[expression] >= _MOST_PRUNINGS

    # A stream: each candidate is tested once, at the level that the investor's rule sets.

    def levels(self, count: int) -> Floats:
        """The levels of the stream's next tests, if they all fail."""
        assert self.investor is not None
        return self.investor.levels(count)

    def pass_over(self, count: int) -> None:
        """Pay for the stream's next candidates, which a screen has turned away."""
        assert self.investor is not None
        self.investor.fail(count)

    def offer(self, expression: Expression, log_p: float) -> Decision:
        """Pay for the test of the stream's next candidate, and admit it if it has passed."""
        assert self.investor is not None
        level = self.investor.level
        if not (level > 0 and math.exp(log_p) <= level) or self.barred(expression):
            self.investor.fail()
            self._miss(Miss(expression.name, self.stream, log_p, level))
            return Decision(False, log_p, level)
        before = self.wealth
        self.investor.reject()  # It is the null that is rejected.
        self._admit(expression, self.stream, log_p, level, before)
        return Decision(True, log_p, level)

    def end_stream(self) -> None:
        """Close the stream's books, and pass what wealth it has left to the auction."""
        if self.investor is not None:
            self.closed.append(replace(self._stream_totals(self.investor), wealth=0.0))
            self.auction.deposit(self.investor.wealth)
            self.investor = None

    # An auction: in each round, every generator pays for all its candidates.

    def announce(self, candidates: Mapping[str, int], stake: float | None = None) -> None:
        """Say how many candidates each generator has in the coming rounds.

        With `stake`, the next round is played for that share of the wealth, divided anew. In an
        endless stream, a generator that once had no candidates may come to have some.
        """
        if stake is not None:
            wealth = self._reserve + self.auction.wealth
            for purse in self.auction.purses.values():
                purse.wealth = 0.0
            self._reserve = (1 - stake) * wealth
            self.auction.deposit(wealth - self._reserve)
        self.auction.open(candidates)

    def settle(self, bid: Bid, at_least: float = 0.0) -> None:
        """End a round with a winner: everyone pays its price, and it is admitted.

        A round that has already failed at some price, on another shortlist, costs `at_least` that.
        """
        price = max(at_least, self.auction.price(bid.generator, bid.log_p))
        level = max(self.auction.level(bid.generator, price), math.exp(bid.log_p))
        self._pay(price)
        before = self.wealth
        self.auction.reward(bid.generator)
        self._admit(bid.expression, bid.generator, bid.log_p, level, before)

    def settle_unsold(self, price: float, nearest: Iterable[Bid] = ()) -> None:
        """End a round in which nobody passed at `price`. Everyone pays it all the same."""
        for bid in nearest:
            level = self.auction.level(bid.generator, price)
            self._miss(Miss(bid.expression.name, bid.generator, bid.log_p, level))
        self._pay(price)

    def consult(self, name: str, log_p: float, price: float) -> Decision:
        """Pay for the test of a candidate that is not admitted, whatever comes of it."""
        cost = price * self.auction.wealth
        level = min(cost / (1 + cost), self.auction.alpha)
        self.auction.forfeit(cost)
        self.closed.append(Totals(name, 1, 1, 0, 0.0, 0.0, 0.0))
        return Decision(math.exp(log_p) <= level, log_p, level)

    # Terms that come and go without a test.

    def redundant(self, log_p: Floats) -> int | None:
        """The position of the weakest term that its Wald test condemns. The newest is spared."""
        levels = [
            math.inf if at is None or at < self._earlier else self.discoveries[at].level
            for at in (held.discovery for held in self.terms[:-1])
        ]
        condemned = log_p[:-1] > np.log(np.maximum(levels, _REDUNDANT))
        return int(np.where(condemned, log_p[:-1], -np.inf).argmax()) if condemned.any() else None

    def drop(self, position: int) -> None:
        """Take a term out, and with it the payout that it won."""
        held = self.terms.pop(position)
        if held.discovery is not None:
            self._pruned[held.expression] += 1
            # With no wealth left, a stream could never pass anything again.
            self._withdraw(held.discovery, min(self.auction.alpha, self._payer.wealth / 2))

    def drop_offset(self, held: Held, log_p: float) -> bool:
        """Take an offset out if its Wald test condemns it, and say so."""
        if condemned := log_p > math.log(_REDUNDANT):
            self.offsets.remove(held)
            self.terms.append(held)
            self.drop(-1)
        return condemned

    def inherit(self, trail: Trail, terms: Sequence[Held]) -> None:
        """Take on an earlier model. A term struck from it counts as pruned, lest it win twice."""
        self.initial_wealth = trail.initial_wealth
        self._hold(terms)
        self.discoveries = list(trail.discoveries)
        self.closed = [replace(totals, wealth=0.0) for totals in trail.totals]
        kept = {held.discovery for held in terms}
        for at, discovery in enumerate(trail.discoveries):
            if at not in kept and not discovery.pruned:
                self._withdraw(at, self.auction.alpha)

    # New rows.

    def move(self, renewed: Callable[[Expression], Expression]) -> None:
        """Carry on with other rows, and with each term as it is `renewed` there.

        A few rows have too little power to prune the terms so far, so only `retire` removes them.
        """
        self._hold([replace(one, expression=renewed(one.expression)) for one in self.held])
        self.idle, self._earlier, self._moved = [], len(self.discoveries), True

    def set_aside(self, position: int) -> None:
        """A term adds no direction on these rows. In a stream it waits for later ones."""
        if not self._moved:
            self.drop(position)
        else:
            self.idle.append(self.terms.pop(position))

    def retire(self, held: Held) -> None:
        """Take out a term that was real until the concept changed. It keeps its payout."""
        (self.idle if held in self.idle else self.terms).remove(held)
        assert held.discovery is not None
        self._withdraw(held.discovery, 0.0)

    def leave(self, *, remembered: int) -> None:
        """Let go of the records of all but the latest dropped terms."""
        self._pruned.clear()
        forgotten = [at for at, found in enumerate(self.discoveries) if found.pruned][:-remembered]
        for at in reversed(forgotten):
            self._forgotten[self.discoveries.pop(at).generator] += 1
        for terms in (self.terms, self.idle):
            for position, held in enumerate(terms):
                if (at_entry := held.discovery) is not None:
                    shift = bisect_left(forgotten, at_entry)
                    terms[position] = replace(held, discovery=at_entry - shift)

    # The record.

    def totals(self) -> tuple[Totals, ...]:
        parts = [
            *self.closed,
            *([self._stream_totals(self.investor)] if self.investor else []),
            *(
                Totals(name, p.candidates, p.tested, 0, p.spent, p.earned, p.wealth)
                for name, p in self.auction.purses.items()
                if p.tested or p.wealth or p.spent
            ),
        ]
        accepted = self._forgotten + Counter(found.generator for found in self.discoveries)
        merged = []
        for name in dict.fromkeys(part.generator for part in parts):
            fields = zip(*(astuple(p)[1:] for p in parts if p.generator == name), strict=True)
            merged.append(replace(Totals(name, *map(sum, fields)), accepted=accepted[name]))
        return tuple(merged)

    def trail(self, rule: str, stopped: str, *, complete: bool) -> Trail:
        inside = {held.expression.name for held in (*self.terms, *self.offsets)}
        return Trail(
            alpha=self.auction.alpha,
            rule=rule,
            initial_wealth=self.initial_wealth,
            discoveries=tuple(self.discoveries),
            totals=self.totals(),
            misses=tuple(miss for miss in self.misses if miss.name not in inside),
            stopped=stopped,
            complete=complete,
        )

    def state(self) -> Json:
        every = [*self.terms, *self.idle, *self.offsets]
        return {
            "terms": [[held.expression.to_json(), held.discovery] for held in every],
            "pruned": [[term.to_json(), times] for term, times in self._pruned.items()],
            "discoveries": [asdict(discovery) for discovery in self.discoveries],
            "misses": [asdict(miss) for miss in self.misses],
            "closed": [asdict(totals) for totals in self.closed],
            "forgotten": dict(self._forgotten),
            "auction": self.auction.state(),
            "reserve": self._reserve,
            "investor": self.investor.state() if self.investor else None,
        }

    def restore(self, state: Json) -> None:
        self._hold([Held(Expression.from_json(term), at) for term, at in state["terms"]])
        self._pruned = Counter({Expression.from_json(term): n for term, n in state["pruned"]})
        self.discoveries = [Discovery(**discovery) for discovery in state["discoveries"]]
        self.misses = [Miss(**miss) for miss in state["misses"]]
        self.closed = [Totals(**totals) for totals in state["closed"]]
        self._forgotten = Counter(state.get("forgotten", {}))
        self._reserve = state.get("reserve", 0.0)
        for name, p in self.auction.restore(state["auction"]).items():
            self.closed.append(Totals(name, p.candidates, p.tested, 0, p.spent, p.earned, 0.0))
        if state["investor"] is None:
            self.investor = None
        elif self.investor is None:
            raise StreamselError("The saved state is of a selection with another rule.")
        else:
            self.investor.restore(state["investor"])

    def _pay(self, price: float) -> None:
        self.auction.pay(price)
        if self._reserve:
            self.auction.deposit(self._reserve)
            self._reserve = 0.0

    def _admit(
        self, expression: Expression, generator: str, log_p: float, level: float, before: float
    ) -> None:
        self.discoveries.append(
            Discovery(expression.name, generator, self.position, level, log_p, before, self.wealth)
        )
        held = Held(expression, len(self.discoveries) - 1)
        (self.offsets if expression.per_class else self.terms).append(held)

    def _hold(self, terms: Sequence[Held]) -> None:
        self.terms = [held for held in terms if not held.expression.per_class]
        self.offsets = [held for held in terms if held.expression.per_class]

    def _miss(self, miss: Miss) -> None:
        others = [known for known in self.misses if known.name != miss.name]
        if miss.log_p_value < 0:
            self.misses = sorted([*others, miss], key=lambda m: (m.log_p_value, m.name))[:MISSES]

    @property
    def _payer(self) -> Investor | Auction:
        return self.investor or self.auction

    def _withdraw(self, discovery: int, payout: float) -> None:
        self.discoveries[discovery] = replace(self.discoveries[discovery], pruned=True)
        self._payer.forfeit(payout)

    def _stream_totals(self, investor: Investor) -> Totals:
        earned = max(0.0, investor.wealth + investor.spent - investor.account.initial)
        tested = investor.tested
        return Totals(self.stream, tested, tested, 0, investor.spent, earned, investor.wealth)

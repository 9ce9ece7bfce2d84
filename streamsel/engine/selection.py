"""The state of a selection: its terms, wealth and trail. Only it pays, tests and admits."""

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
from streamsel.features.expressions.composites import Centred
from streamsel.features.expressions.expression import Expression, Not
from streamsel.inference.fit import WorkingFit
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
    """A candidate in a round of the auction, with its values and its honest log p-value."""

    expression: Expression
    values: Floats
    generator: str
    log_p: float
    #: The classical score, in units of deviance, so that it compares across rounds.
    gain: float = 0.0


class Selection:
    """Wealth is held by an `investor`, which tests a `stream` once in order, or by an `auction`.

    `values` evaluates an expression on the rows of `fit`. Both are None for a selection that
    will `move` to its first rows later.
    """

    def __init__(
        self,
        fit: WorkingFit | None,
        values: Callable[[Expression], Floats] | None,
        auction: Auction,
        investor: Investor | None = None,
        stream: str = "columns",
    ) -> None:
        if fit is not None and values is not None:
            self.fit, self.values = fit, values
        self.auction = auction
        #: The wealth that is not at stake in the present round.
        self._reserve = 0.0
        self.investor = investor
        self.stream = stream
        self.initial_wealth = self.wealth
        self.terms: list[Held] = []
        #: Terms from earlier rows that add no direction on these, and so are not in the fit.
        self.idle: list[Held] = []
        self.discoveries: list[Discovery] = []
        self.misses: list[Miss] = []
        #: The totals of a stream that has ended, and of a model that this selection resumes.
        self.closed: list[Totals] = []
        self._pruned: Counter[Expression] = Counter()
        #: How many of the discoveries were made on earlier rows.
        self._earlier = 0
        #: By generator, the discoveries that the trail has ceased to list.
        self._forgotten: Counter[str] = Counter()

    @property
    def expressions(self) -> list[Expression]:
        return [held.expression for held in self.terms]

    @property
    def held(self) -> list[Held]:
        """The terms, idle ones too, in their order of entry."""
        every = [*self.terms, *self.idle]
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
        return self._pruned[expression] >= _MOST_PRUNINGS

    def test(self, candidates: Floats, level: float = 1.0, *, pooled: bool = False) -> Floats:
        """Honest log p-values of n × m candidates, exact for those that could pass `level`.

        The forward values of `pooled` candidates pass only if they predict the right way round.
        """
        if pooled:
            helps = np.max([c.residual @ candidates for c in self.fit.channels], axis=0) > 0
            return np.where(helps, self.fit.tester.log_p(candidates, level=level, upper=True), 0.0)
        return self.fit.tester.log_p(candidates, level=level)

    def against_rivals(
        self, expression: Expression, values: Floats, level: float, log_p: float
    ) -> float:
        """A candidate that passes `level` against the model must also add to each of its rivals."""
        for rival in expression.rivals:
            if math.exp(log_p) <= level and not self._holds(rival):
                given = self.fit.tester.log_p(values[:, None], given=self.values(rival))
                log_p = max(log_p, float(given[0]))
        return log_p

    # A stream: each candidate is tested once, at the level that the investor's rule sets.

    def levels(self, count: int) -> Floats:
        """The levels of the stream's next tests, if they all fail."""
        assert self.investor is not None
        return self.investor.levels(count)

    def pass_over(self, count: int) -> None:
        """Pay for the stream's next candidates, which a screen has turned away."""
        assert self.investor is not None
        self.investor.fail(count)

    def offer(self, expression: Expression) -> Decision:
        """Test the stream's next candidate, and pay for it."""
        assert self.investor is not None
        level, values = self.investor.level, self.values(expression)
        log_p = self.against_rivals(expression, values, level, float(self.test(values[:, None])[0]))
        passes = level > 0 and math.exp(log_p) <= level and not self.barred(expression)
        if not (passes and self.fit.add(values)):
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
        if self.fit.add(bid.values):
            before = self.wealth
            self.auction.reward(bid.generator)
            self._admit(bid.expression, bid.generator, bid.log_p, level, before)
        else:  # It repeats the model, so it has paid for nothing, and may not bid again.
            self._pruned[bid.expression] = _MOST_PRUNINGS

    def settle_unsold(self, price: float, nearest: Iterable[Bid] = ()) -> None:
        """End a round in which nobody passed at `price`. Everyone pays it all the same."""
        for bid in nearest:
            level = self.auction.level(bid.generator, price)
            self._miss(Miss(bid.expression.name, bid.generator, bid.log_p, level))
        self._pay(price)

    def consult(self, name: str, forward_values: Floats, price: float) -> Decision:
        """Pay for one test of a pooled candidate that is not admitted, whatever comes of it."""
        cost = price * self.auction.wealth
        level = min(cost / (1 + cost), self.auction.alpha)
        self.auction.forfeit(cost)
        self.closed.append(Totals(name, 1, 1, 0, 0.0, 0.0, 0.0))
        log_p = float(self.test(forward_values[:, None], pooled=True)[0])
        return Decision(math.exp(log_p) <= level, log_p, level)

    # Terms that come and go without a test.

    def force(self, expressions: Sequence[Expression]) -> list[bool]:
        """Put terms in untested, and say of each whether it adds a new direction."""
        added = self.fit.extend(self._columns(expressions))
        self.terms += [Held(e, None) for e, new in zip(expressions, added, strict=True) if new]
        return added

    def rebuild(self, fit: WorkingFit) -> None:
        """Carry on with an empty `fit`, on the rows that `values` now gives.

        A term that adds no direction on these rows is dropped.
        """
        self.fit = fit
        added = fit.extend(self._columns(self.expressions))
        for position in reversed(range(len(added))):
            if not added[position]:
                self.drop(position, from_fit=False)

    def drop(self, position: int, *, from_fit: bool = True) -> None:
        """Take a term out, and with it the payout that it won."""
        held = self.terms.pop(position)
        if from_fit:
            self.fit.remove(position)
        if held.discovery is not None:
            self._pruned[held.expression] += 1
            # With no wealth left, a stream could never pass anything again.
            self._withdraw(held.discovery, min(self.auction.alpha, self._payer.wealth / 2))

    def inherit(self, trail: Trail, terms: Sequence[Held]) -> None:
        """Take on an earlier model. A term struck from it counts as pruned, or it could win twice.

        The fit is stale until `rebuild`.
        """
        self.initial_wealth, self.terms = trail.initial_wealth, list(terms)
        self.discoveries = list(trail.discoveries)
        self.closed = [replace(totals, wealth=0.0) for totals in trail.totals]
        kept = {held.discovery for held in terms}
        for at, discovery in enumerate(trail.discoveries):
            if at not in kept and not discovery.pruned:
                self._withdraw(at, self.auction.alpha)

    # New rows.

    def move(
        self,
        fit: WorkingFit,
        values: Callable[[Expression], Floats],
        renewed: Callable[[Expression], Expression],
    ) -> None:
        """Carry on with an empty `fit` of other rows, and with each term as it is `renewed` there.

        A few rows have too little power to prune the terms so far, so only `retire` removes them.
        """
        held = [replace(one, expression=renewed(one.expression)) for one in self.held]
        self.fit, self.values, self._earlier = fit, values, len(self.discoveries)
        added = fit.extend(self._columns([one.expression for one in held]))
        self.terms = [one for one, new in zip(held, added, strict=True) if new]
        self.idle = [one for one, new in zip(held, added, strict=True) if not new]

    def retire(self, held: Held) -> None:
        """Take out a term that was real until the concept changed. It keeps its payout."""
        if held in self.idle:
            self.idle.remove(held)
        else:
            self.fit.remove(self.terms.index(held))
            self.terms.remove(held)
        assert held.discovery is not None
        self._withdraw(held.discovery, 0.0)

    def leave(self, *, remembered: int) -> None:
        """Let go of the rows, and of the records of all but the latest dropped terms."""
        self.fit.release()
        del self.fit, self.values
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
        inside = {held.expression.name for held in self.terms}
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
        every = [*self.terms, *self.idle]
        return {
            "terms": [[held.expression.to_json(), held.discovery] for held in every],
            "pruned": [[term.to_json(), times] for term, times in self._pruned.items()],
            "discoveries": [asdict(discovery) for discovery in self.discoveries],
            "misses": [asdict(miss) for miss in self.misses],
            "closed": [asdict(totals) for totals in self.closed],
            "forgotten": dict(self._forgotten),
            "auction": self.auction.state(),
            "investor": self.investor.state() if self.investor else None,
        }

    def restore(self, state: Json) -> None:
        """Take on a saved state. The fit is stale until `rebuild`."""
        self.terms = [Held(Expression.from_json(term), at) for term, at in state["terms"]]
        self._pruned = Counter({Expression.from_json(term): n for term, n in state["pruned"]})
        self.discoveries = [Discovery(**discovery) for discovery in state["discoveries"]]
        self.misses = [Miss(**miss) for miss in state["misses"]]
        self.closed = [Totals(**totals) for totals in state["closed"]]
        self._forgotten = Counter(state.get("forgotten", {}))
        self.auction.restore(state["auction"])
        if state["investor"] is None:
            self.investor = None
        elif self.investor is None:
            raise StreamselError("The saved state is of a selection with another rule.")
        else:
            self.investor.restore(state["investor"])

    def _holds(self, factor: Expression) -> bool:
        """Whether the factor is a term, or one that is shifted or negated."""
        inner = factor.inner if isinstance(factor, Centred | Not) else factor
        return any(held.expression == inner for held in self.terms)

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
        self.terms.append(Held(expression, len(self.discoveries) - 1))
        self._prune()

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

    def _prune(self) -> None:
        """Drop the terms that later ones have made redundant, the weakest first."""
        while len(self.terms) > 1 and not self.fit.separated:
            levels = [
                math.inf if at is None or at < self._earlier else self.discoveries[at].level
                for at in (held.discovery for held in self.terms[:-1])
            ]
            log_p = self.fit.wald_log_p()[:-1]
            redundant = log_p > np.log(np.maximum(levels, _REDUNDANT))
            if not redundant.any():
                return
            self.drop(int(np.where(redundant, log_p, -np.inf).argmax()))

    def _columns(self, expressions: Sequence[Expression]) -> Floats:
        columns = np.empty((self.fit.n, len(expressions)), order="F")
        for position, expression in enumerate(expressions):
            columns[:, position] = self.values(expression)
        return columns

    def _stream_totals(self, investor: Investor) -> Totals:
        earned = max(0.0, investor.wealth + investor.spent - investor.account.initial)
        tested = investor.tested
        return Totals(self.stream, tested, tested, 0, investor.spent, earned, investor.wealth)

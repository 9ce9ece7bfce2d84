"""The investor: it holds the wealth, asks a rule for levels, and pays for each test."""

import copy
import json
import math
from collections.abc import Mapping
from dataclasses import fields, replace
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from streamsel.errors import StreamselError, warn
from streamsel.investing.accounting import Account, Floats
from streamsel.investing.rules import Revisiting, Rule, Uniform, rule_named
from streamsel.investing.spending import SpendingRule, fraction, whole

# Long runs of failures are charged in pieces that stay in the processor's cache.
_PIECE = 1 << 14
# A bid that passes the wealth by less than this share of the stake is rounding, and is trimmed.
_ROUNDING = 1e-6


class Investor:
    """Alpha-investing on any stream of p-values.

    Each test costs wealth and each rejection earns `alpha`, which keeps E[V]/(E[R]+1) ≤ alpha for
    V false rejections among R. `wealth` is the initial wealth; above `alpha` it weakens that bound.
    `n_tests` is the length of the stream, which only the uniform rule needs. `accounting` is
    "level" (a test costs its level a) or "odds" (a failure costs a/(1−a)); by default the rule's.

    >>> investor = Investor("universal", alpha=0.05)
    >>> [investor.test(p) for p in (0.2, 0.001, 0.03, 0.5)]
    [False, True, True, False]
    """

    def __init__(
        self,
        rule: str | Rule = "universal",
        *,
        alpha: float = 0.05,
        wealth: float | None = None,
        n_tests: int | None = None,
        accounting: str | None = None,
    ) -> None:
        rule = rule_named(rule)
        if isinstance(rule, Revisiting):
            raise StreamselError(
                "The revisiting rule tests the same candidates again at higher levels, so it runs "
                "only inside select. For a stream of p-values use 'universal'."
            )
        self.rule = rule
        alpha = fraction("alpha", alpha)
        wealth = _amount("wealth", self.rule.initial_wealth(alpha) if wealth is None else wealth)
        self._account = Account(
            alpha=alpha,
            accounting=self.rule.accounting(accounting),
            n_tests=None if n_tests is None else whole("n_tests", n_tests, 0),
            initial=wealth,
            wealth=wealth,
            stake=wealth,
        )
        self._next: tuple[Account, float] | None = None
        self._level()  # A rule that cannot run says so now, not at the first test.

    @property
    def account(self) -> Account:
        """The record of the tests so far, as the rule sees it."""
        return self._account

    @property
    def alpha(self) -> float:
        return self._account.alpha

    @property
    def wealth(self) -> float:
        return self._account.wealth

    @property
    def level(self) -> float:
        """The level of the next test."""
        return self._level()

    @property
    def tested(self) -> int:
        return self._account.tested

    @property
    def rejected(self) -> int:
        return self._account.rejected

    @property
    def spent(self) -> float:
        """All the wealth that has been paid for tests or forfeited."""
        return self._account.spent

    def test(self, p: float) -> bool:
        """Pay for the next test, and say whether p ≤ its level. Level 0 rejects nothing."""
        if isinstance(p, bool) or not isinstance(p, Real) or not 0 <= float(p) <= 1:
            raise _bad_p_value(p, self.tested + 1)
        p, level, account = float(p), self._level(), self._account
        self._warn_past_the_end(1)
        if level > 0 and p <= level:
            self._reject(p)
            return True
        books = account.accounting
        paid = int(not books.selective or books.charges(np.array([p]))[0])
        cost = books.cost(level) * paid
        account = _failed(account, 1, paid, max(account.wealth - cost, 0.0), cost)
        self._account = self._remembering(account, p) if self.rule.needs_p_values else account
        return False

    def test_many(self, p_values: ArrayLike) -> NDArray[np.bool_]:
        """`test` each p-value in turn, charging the failures between rejections in bulk."""
        p, before = _p_values(p_values, self.tested), self._account
        if self.rule.needs_p_values and not before.accounting.selective:
            advance = self._advance_by_one
        else:
            advance = self._advance
            self._warn_past_the_end(len(p))
        rejections = np.zeros(len(p), dtype=bool)
        try:
            while (done := self.tested - before.tested) < len(p):
                if advance(p[done:]):
                    rejections[self.tested - before.tested - 1] = True
        except BaseException:
            self._account = before  # The caller gets no outcomes, so it pays for none.
            raise
        return rejections

    def levels(self, m: int) -> Floats:
        """The levels of the next m tests, assuming that none rejects. Nothing is paid."""
        return plan(self.rule, self._account, whole("The number of tests", m, 0))[0]

    def fail(self, m: int = 1) -> None:
        """Pay for m tests that did not reject."""
        m = whole("The number of tests", m, 0)
        if self.rule.needs_p_values:
            raise StreamselError(
                f"The rule {self.rule.name!r} needs every p-value. Call test(p), not fail()."
            )
        account = self._account
        for first in range(0, m, _PIECE):
            levels, wealth = plan(self.rule, account, min(_PIECE, m - first))
            account = _charged(account, len(levels), levels, wealth[-1])
        self._account = account

    def reject(self) -> None:
        """Pay for the next test, whose p-value was at most `level`, and earn the payout."""
        self._reject(None)

    def forfeit(self, amount: float) -> None:
        """Give up wealth, at most all of it. Later levels shrink to what is left."""
        account = self._account
        amount = min(_amount("A forfeit", amount, finite=False), account.wealth)
        if amount > 0:
            wealth = account.wealth - amount
            self._account = replace(
                account,
                wealth=wealth,
                stake=account.stake * (wealth / account.wealth),
                spent=account.spent + amount,
                forfeited=account.forfeited + amount,
            )

    def state(self) -> dict[str, Any]:
        """JSON from which an investor with the same rule carries on exactly."""
        state = {field.name: getattr(self._account, field.name) for field in fields(Account)}
        state |= {"rule": repr(self.rule), "accounting": self._account.accounting.name}
        try:
            return dict(json.loads(json.dumps(state, allow_nan=False)))
        except (TypeError, ValueError) as error:
            raise StreamselError(
                f"The rule {self.rule.name!r} remembers a value that is not JSON ({error}). "
                "Return only numbers, strings, lists and dicts from its `remember`."
            ) from error

    def restore(self, state: Mapping[str, Any]) -> None:
        """Carry on from `state`, which must come from the same rule, alpha and accounting."""
        expected = {"rule", *(field.name for field in fields(Account))}
        if not isinstance(state, Mapping) or not expected <= state.keys():
            raise StreamselError("This is not an investor's state. Give what state() returned.")
        books = self._account.accounting
        ours = {"rule": repr(self.rule), "alpha": self.alpha, "accounting": books.name}
        for key, value in ours.items():
            if state[key] != value:
                raise StreamselError(
                    f"The state was saved with {key} {state[key]}, and this investor has {value}. "
                    f"Restore it into an investor with the same {key}."
                )
        amounts = ("initial", "wealth", "stake", "spent", "forfeited")
        counts = ("tested", "rejected", "since", "paid", "n_tests")
        values: dict[str, Any] = {key: _amount(f"The state's {key}", state[key]) for key in amounts}
        for key in counts:
            unknown = key == "n_tests" and state[key] is None
            values[key] = None if unknown else whole(f"The state's {key}", state[key], 0)
        self._account = replace(self._account, memory=copy.deepcopy(state["memory"]), **values)

    def __repr__(self) -> str:
        return (
            f"Investor({self.rule.name}, alpha={self.alpha:g}: {self.rejected} of {self.tested} "
            f"rejected, wealth {self.wealth:.4g})"
        )

    def _level(self) -> float:
        if self._next is None or self._next[0] is not self._account:
            self._next = self._account, float(plan(self.rule, self._account, 1)[0][0])
        return self._next[1]

    def _advance_by_one(self, p: Floats) -> bool:
        return self.test(float(p[0]))

    def _advance(self, p: Floats) -> bool:
        """Make some of these tests, stopping after a rejection. Say whether there was one."""
        account, books = self._account, self._account.accounting
        # Looking as far ahead as the last rejection lies behind wastes at most half the work.
        p = p[: min(account.since + 16, _PIECE)]
        try:
            levels, wealth = plan(self.rule, account, len(p))
        except StreamselError:
            # A bid further on is at fault, and a rejection before it may yet pay for it.
            return self._advance_by_one(p)
        # A free failure changes nothing, so the test after it has the same level.
        steps = np.append(0, np.cumsum(books.charges(p))) if books.selective else None
        met = levels if steps is None else levels[steps[:-1]]
        hits = np.flatnonzero((p <= met) & (met > 0))
        m = int(hits[0]) if hits.size else len(p)
        paid = m if steps is None else int(steps[m])
        self._account = _charged(account, m, levels[:paid], wealth[paid])
        if hits.size:
            self._reject(float(p[m]))
        return bool(hits.size)

    def _reject(self, p: float | None) -> None:
        account = self._account
        cost = account.accounting.rejection_cost(self._level())
        wealth = max(account.wealth - cost, 0.0) + account.accounting.payout(account)
        account = replace(
            account,
            wealth=wealth,
            stake=wealth,
            tested=account.tested + 1,
            rejected=account.rejected + 1,
            since=0,
            spent=account.spent + cost,
        )
        self._account = self._remembering(account, p)

    def _remembering(self, account: Account, p: float | None) -> Account:
        memory = self.rule.remember(account, p)
        return account if memory is account.memory else replace(account, memory=memory)

    def _warn_past_the_end(self, m: int) -> None:
        if isinstance(self.rule, Uniform):
            end = self.rule.horizon(self._account.n_tests)
            if end is not None and self.tested <= end < self.tested + m:
                warn(f"The uniform rule was told of {end} tests. Those beyond them have level 0.")


def plan(rule: SpendingRule, account: Account, m: int) -> tuple[Floats, Floats]:
    """The next m levels, and the m + 1 wealths from now until all of them have failed."""
    if m == 0:
        return np.empty(0), np.array([account.wealth])
    books = account.accounting
    bids = _checked_bids(rule, account, m)
    levels = np.minimum(bids, 1.0)
    wealth = np.empty(m + 1)
    wealth[0] = account.wealth
    with np.errstate(divide="ignore"):
        wealth[1:] = books.cost(levels)
    # One subtraction after another, so that the result does not depend on the size of a bulk.
    np.subtract.accumulate(wealth, out=wealth)
    if wealth[-1] < 0:
        # A rule need not know of forfeits, so after one it is trimmed and not blamed.
        over = wealth[1:] < -_ROUNDING * account.stake
        if over[-1] and not account.forfeited:
            j = int(over.argmax())
            left = max(float(wealth[j]), 0.0)
            raise StreamselError(
                f"The rule {rule.name!r} bids {bids[j]:.6g} on test "
                f"{account.tested + j + 1}, but the wealth then is {left:.6g}, which pays for "
                f"a level of at most {books.level_for(left):.6g}. Its levels(account, m) must "
                "together cost no more than account.wealth."
            )
        np.maximum(wealth, 0.0, out=wealth)
        broke = np.flatnonzero(wealth[1:] == 0)
        levels[broke] = np.minimum(levels[broke], books.level_for(wealth[broke]))
    return levels, wealth


def _checked_bids(rule: SpendingRule, account: Account, m: int) -> Floats:
    answer = rule.levels(account, m)
    try:
        bids = np.asarray(answer, dtype=np.float64)
    except (TypeError, ValueError):
        bids = np.empty(0)
    if bids.shape != (m,):
        raise StreamselError(
            f"The rule {rule.name!r} was asked for {m} levels and gave {answer!r:.60}. "
            "Its levels(account, m) must return a one-dimensional array of m numbers."
        )
    if not bids.min() >= 0:
        j = int(np.argmin(bids >= 0))
        raise StreamselError(
            f"The rule {rule.name!r} bids {bids[j]} on test {account.tested + j + 1}. "
            "A level must be a number of at least 0."
        )
    return bids


def _failed(account: Account, m: int, paid: int, wealth: float, cost: float) -> Account:
    return replace(
        account,
        wealth=wealth,
        tested=account.tested + m,
        since=account.since + m,
        paid=account.paid + paid,
        spent=account.spent + cost,
    )


def _charged(account: Account, m: int, levels: Floats, wealth: float) -> Account:
    """The account after m failures, of which those at `levels` were paid for."""
    cost = float(account.accounting.cost(levels).sum())
    return _failed(account, m, len(levels), float(wealth), cost)


def _amount(what: str, value: object, *, finite: bool = True) -> float:
    number = float(value) if isinstance(value, Real) and not isinstance(value, bool) else math.nan
    if not number >= 0 or (finite and math.isinf(number)):
        raise StreamselError(f"{what} must be a finite number of at least 0, not {value!r}.")
    return number


def _p_values(values: ArrayLike, tested: int) -> Floats:
    try:
        p = np.asarray(values)
    except ValueError:
        p = np.empty(())
    if p.ndim != 1 or p.dtype.kind not in "fiu":
        raise StreamselError("test_many takes a one-dimensional array or list of p-values.")
    if (bad := np.flatnonzero(~((p >= 0) & (p <= 1)))).size:
        raise _bad_p_value(p[bad[0]].item(), tested + int(bad[0]) + 1)
    return p.astype(np.float64, copy=False)


def _bad_p_value(p: object, position: int) -> StreamselError:
    return StreamselError(
        f"The p-value of test {position} is {p!r}. It must be a number from 0 to 1; "
        "give 1 for a test that could not be made."
    )

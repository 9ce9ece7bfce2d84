"""The investor: it holds the wealth, asks a rule for levels, and pays for each test."""

import copy
import json
from collections.abc import Mapping
from dataclasses import fields, replace
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from streamsel.errors import StreamselError, fraction, number, unknown, warn, whole
from streamsel.investing.rules import Revisiting, Rule, Uniform, rule_named
from streamsel.investing.spending import Account, Accounting, Floats, SpendingRule

# Long runs of failures are charged in pieces that stay in the processor's cache.
_PIECE = 1 << 14
# A bid that passes the wealth by less than this share of the stake is rounding, and is trimmed.
_ROUNDING = 1e-6


def _of_account(name: str) -> Any:
    return property(lambda investor: getattr(investor.account, name))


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

    alpha: float = _of_account("alpha")
    wealth: float = _of_account("wealth")
    tested: int = _of_account("tested")
    rejected: int = _of_account("rejected")
    #: All the wealth that has been paid for tests or forfeited.
    spent: float = _of_account("spent")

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
        wealth = number("wealth", rule.initial_wealth(alpha) if wealth is None else wealth, 0)
        #: The record of the tests so far, as the rule sees it.
        self.account = Account(
            alpha=alpha,
            accounting=_accounting(rule, accounting),
            n_tests=None if n_tests is None else whole("n_tests", n_tests, 0),
            initial=wealth,
            wealth=wealth,
            stake=wealth,
        )
        self.levels(1)  # A rule that cannot run says so now, not at the first test.

    @property
    def level(self) -> float:
        """The level of the next test."""
        return float(plan(self.rule, self.account, 1)[0][0])

    def test(self, p: float) -> bool:
        """Pay for the next test, and say whether p ≤ its level. Level 0 rejects nothing."""
        if isinstance(p, bool) or not isinstance(p, Real) or not 0 <= float(p) <= 1:
            raise _bad_p_value(p, self.tested + 1)
        self._warn_past_the_end(1)
        return self._advance(np.array([p], float))

    def test_many(self, p_values: ArrayLike) -> NDArray[np.bool_]:
        """`test` each p-value in turn, charging the failures between rejections in bulk."""
        p, before = _p_values(p_values, self.tested), self.account
        self._warn_past_the_end(len(p))
        rejections = np.zeros(len(p), dtype=bool)
        try:
            while (done := self.tested - before.tested) < len(p):
                if self._advance(p[done:]):
                    rejections[self.tested - before.tested - 1] = True
        except BaseException:
            self.account = before  # The caller gets no outcomes, so it pays for none.
            raise
        return rejections

    def levels(self, m: int) -> Floats:
        """The levels of the next m tests, assuming that none rejects. Nothing is paid."""
        return plan(self.rule, self.account, whole("The number of tests", m, 0))[0]

    def fail(self, m: int = 1) -> None:
        """Pay for m tests that did not reject."""
        m = whole("The number of tests", m, 0)
        if self.rule.needs_p_values:
            raise StreamselError(
                f"The rule {self.rule.name!r} needs every p-value. Call test(p), not fail()."
            )
        account = self.account
        for first in range(0, m, _PIECE):
            levels, wealth = plan(self.rule, account, min(_PIECE, m - first))
            account = _charged(account, len(levels), levels, wealth[-1])
        self.account = account

    def reject(self) -> None:
        """Pay for the next test, whose p-value was at most `level`, and earn the payout."""
        self._reject(self.level, None)

    def forfeit(self, amount: float) -> None:
        """Give up wealth, at most all of it. Later levels shrink to what is left."""
        account = self.account
        amount = min(amount if amount == np.inf else number("A forfeit", amount, 0), account.wealth)
        if amount > 0:
            wealth = account.wealth - amount
            self.account = replace(
                account,
                wealth=wealth,
                stake=account.stake * (wealth / account.wealth),
                spent=account.spent + amount,
                forfeited=account.forfeited + amount,
            )

    def state(self) -> dict[str, Any]:
        """JSON from which an investor with the same rule carries on exactly."""
        state = {field.name: getattr(self.account, field.name) for field in fields(Account)}
        state |= {"rule": repr(self.rule), "accounting": self.account.accounting.name}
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
        ours = self.state()
        for key in ("rule", "alpha", "accounting"):
            if state[key] != ours[key]:
                raise StreamselError(
                    f"The state was saved with {key} {state[key]}, and this investor has "
                    f"{ours[key]}. Restore it into an investor with the same {key}."
                )
        values = {"memory": copy.deepcopy(state["memory"]), "n_tests": state["n_tests"]}
        for key in ("initial", "wealth", "stake", "spent", "forfeited"):
            values[key] = number(f"The state's {key}", state[key], 0)
        for key in ("tested", "rejected", "since", "paid"):
            values[key] = whole(f"The state's {key}", state[key], 0)
        self.account = replace(self.account, **values)

    def __repr__(self) -> str:
        return (
            f"Investor({self.rule.name}, alpha={self.alpha:g}: {self.rejected} of {self.tested} "
            f"rejected, wealth {self.wealth:.4g})"
        )

    def _advance(self, p: Floats) -> bool:
        """Make some of these tests, stopping after a rejection. Say whether there was one."""
        account, accounting = self.account, self.account.accounting
        # Looking as far ahead as the last rejection lies behind wastes at most half the work.
        one_by_one = self.rule.needs_p_values and not accounting.low
        p = p[: 1 if one_by_one else min(account.since + 16, _PIECE)]
        try:
            levels, wealth = plan(self.rule, account, len(p))
        except StreamselError:
            if len(p) == 1:
                raise
            return self._advance(p[:1])  # A rejection before the bid at fault may yet pay for it.
        # A free failure changes nothing, so the test after it has the same level.
        paid = np.append(0, np.cumsum(accounting.charges(p)))
        met = levels[paid[:-1]]
        hits = np.flatnonzero((p <= met) & (met > 0))
        m = int(hits[0]) if hits.size else len(p)
        self.account = _charged(account, m, levels[: paid[m]], wealth[paid[m]])
        if hits.size:
            self._reject(float(met[m]), float(p[m]))
        elif self.rule.needs_p_values:
            self._remember(float(p[-1]))
        return bool(hits.size)

    def _reject(self, level: float, p: float | None) -> None:
        account = self.account
        cost = account.accounting.rejection_cost(level)
        wealth = max(account.wealth - cost, 0.0) + account.payout
        self.account = replace(
            account,
            wealth=wealth,
            stake=wealth,
            tested=account.tested + 1,
            rejected=account.rejected + 1,
            since=0,
            spent=account.spent + cost,
        )
        self._remember(p)

    def _remember(self, p: float | None) -> None:
        self.account = replace(self.account, memory=self.rule.remember(self.account, p))

    def _warn_past_the_end(self, m: int) -> None:
        if isinstance(self.rule, Uniform):
            end = self.rule.n_tests or self.account.n_tests
            if end is not None and self.tested <= end < self.tested + m:
                warn(f"The uniform rule was told of {end} tests. Those beyond them have level 0.")


def plan(rule: SpendingRule, account: Account, m: int) -> tuple[Floats, Floats]:
    """The next m levels, and the m + 1 wealths from now until all of them have failed."""
    accounting = account.accounting
    bids = _checked_bids(rule, account, m) if m else np.empty(0)
    levels = np.minimum(bids, 1.0)
    # One subtraction after another, so that the result does not depend on the size of a bulk.
    with np.errstate(divide="ignore"):
        wealth = np.subtract.accumulate(np.append(account.wealth, accounting.cost(levels)))
    if wealth[-1] < 0:
        # A rule need not know of forfeits, so after one it is trimmed and not blamed.
        over = wealth[1:] < -_ROUNDING * account.stake
        if over[-1] and not account.forfeited:
            j = int(over.argmax())
            left = max(float(wealth[j]), 0.0)
            raise StreamselError(
                f"The rule {rule.name!r} bids {bids[j]:.6g} on test "
                f"{account.tested + j + 1}, but the wealth then is {left:.6g}, which pays for "
                f"a level of at most {accounting.level_for(left):.6g}. Its levels(account, m) must "
                "together cost no more than account.wealth."
            )
        np.maximum(wealth, 0.0, out=wealth)
        broke = np.flatnonzero(wealth[1:] == 0)
        levels[broke] = np.minimum(levels[broke], accounting.level_for(wealth[broke]))
    return levels, wealth


def _accounting(rule: SpendingRule, name: str | None) -> Accounting:
    known = {one.name: one for one in rule.accountings}
    if name is None or name in list(known):
        return known[name or rule.accountings[0].name]
    if len(known) > 1:
        raise unknown("accounting", name, known)
    raise StreamselError(
        f"The rule {rule.name!r} has an accounting of its own. Leave `accounting` out."
    )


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


def _charged(account: Account, m: int, levels: Floats, wealth: float) -> Account:
    """The account after m failures, of which those at `levels` were paid for."""
    return replace(
        account,
        wealth=float(wealth),
        tested=account.tested + m,
        since=account.since + m,
        paid=account.paid + len(levels),
        spent=account.spent + float(account.accounting.cost(levels).sum()),
    )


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

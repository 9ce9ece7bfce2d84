"""What every spending rule provides, and the checks of a rule's settings."""

import math
from abc import ABC, abstractmethod
from numbers import Integral, Real
from typing import Any, ClassVar

from streamsel.errors import StreamselError
from streamsel.investing.accounting import Account, Accounting, Floats, accounting_named


class SpendingRule(ABC):
    """A policy for investing wealth in tests. A rule of your own needs only `levels`.

    A rule never changes: what it knows of the past is in the `Account` that it is handed.

    >>> class Halving(SpendingRule):
    ...     def levels(self, account, m):
    ...         return account.stake * 0.5 ** (account.since + 1 + np.arange(m))
    """

    #: Set this if `remember` must see the p-values of failures too. `select` refuses such a rule.
    needs_p_values: ClassVar[bool] = False

    @property
    def name(self) -> str:
        return type(self).__name__

    @abstractmethod
    def levels(self, account: Account, m: int) -> Floats:
        """The levels of the next m tests, assuming that none of them rejects."""

    def remember(self, account: Account, p: float | None) -> Any:
        """The JSON value that `account.memory` holds from now on.

        It is called with the updated account after each rejection, and after each failure too if
        `needs_p_values`. `p` is None where the caller reported the outcome alone.
        """
        return account.memory

    def initial_wealth(self, alpha: float) -> float:
        return alpha

    def accounting(self, name: str | None) -> Accounting:
        """The accounting that goes with this rule, given the one that the user asked for."""
        return accounting_named("level" if name is None else name)

    def __repr__(self) -> str:
        # Checkpoints compare this text, so it holds no memory address.
        plain = {k: v for k, v in vars(self).items() if " at 0x" not in repr(v)}
        return f"{type(self).__name__}({', '.join(f'{k}={v!r}' for k, v in plain.items())})"


def whole(what: str, value: object, least: int) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise StreamselError(f"{what} must be a whole number of at least {least}, not {value!r}.")
    return int(value)


def number(what: str, value: object, least: float = -math.inf) -> float:
    if isinstance(value, bool) or not isinstance(value, Real) or not math.isfinite(value):
        raise StreamselError(f"{what} must be a finite number, not {value!r}.")
    if float(value) < least:
        raise StreamselError(f"{what} must be at least {least:g}, not {value!r}.")
    return float(value)


def fraction(what: str, value: object) -> float:
    if not isinstance(value, Real) or not 0 < float(value) < 1:
        raise StreamselError(f"{what} must be a number strictly between 0 and 1, not {value!r}.")
    return float(value)

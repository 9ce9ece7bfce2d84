"""How names and constants are written in a term. They are only ever printed, never parsed."""

import hashlib
import math
import re
from collections.abc import Sequence

_OPERATORS = re.compile(r"[-+*/^()=<>,`]")
#: A name shows this many of the words or levels on each side.
_SHOWN = 3


def operand(column: str) -> str:
    """A column's name, in backticks if it could be misread as arithmetic."""
    return f"`{column}`" if _OPERATORS.search(column) else column


def short(value: float, spread: float = 0.0) -> str:
    """Four significant digits, and more where `value` is large beside its column's `spread`."""
    extra = math.log10(abs(value) / spread) if value and 0 < spread < abs(value) else 0
    rounded = float(f"{value:.{min(4 + int(extra), 17)}g}")
    whole = float(value).is_integer() and abs(value) < 1e9
    return exact(value if whole else rounded)


def exact(value: float) -> str:
    return (
        str(int(value)) if float(value).is_integer() and abs(value) < 1e15 else repr(float(value))
    )


def versus(raising: Sequence[str], lowering: Sequence[str]) -> str:
    """The leading words or levels that raise a term, and those that lower it."""
    return " vs ".join(", ".join(side[:_SHOWN]) for side in (raising, lowering) if side)


def digest(table: str) -> str:
    """What stands in a formula for a table that is too long to print."""
    return f"#{hashlib.sha256(table.encode()).hexdigest()[:8]}"


def minus(text: str, constant: str) -> str:
    """`text - constant`, without a doubled sign or a needless zero."""
    if constant == "0":
        return text
    return f"{text} + {constant[1:]}" if constant.startswith("-") else f"{text} - {constant}"

"""How names and constants are written in a term. They are only ever printed, never parsed."""

import math
import re

_OPERATORS = re.compile(r"[-+*/^()=<>,`]")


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


def minus(text: str, constant: str) -> str:
    """`text - constant`, without a doubled sign or a needless zero."""
    if constant == "0":
        return text
    return f"{text} + {constant[1:]}" if constant.startswith("-") else f"{text} - {constant}"

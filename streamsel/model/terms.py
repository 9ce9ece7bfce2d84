"""One term of a model: what it computes, its coefficient, and the test that let it in."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from streamsel.data.frame import Floats
from streamsel.features.expressions.expression import Expression

#: A number, or for a multinomial model one number for each class.
Coefficient = float | tuple[float, ...]


@dataclass(frozen=True)
class Term:
    """`log_p_value` and `level` are those of its entry test, and NaN for a forced term.

    They say why it was admitted. They are not a test of its final coefficient: for that, `refit`
    the model on fresh rows, which sets `std_error`.
    """

    expression: Expression
    name: str
    coef: Coefficient
    log_p_value: float
    level: float
    #: Its place in `model.trail.discoveries`, or None if it was forced in.
    discovery: int | None
    std_error: Coefficient | None = None

    @property
    def formula(self) -> str:
        return self.expression.formula

    @property
    def columns(self) -> tuple[str, ...]:
        return self.expression.columns

    @property
    def p_value(self) -> float:
        return math.exp(self.log_p_value)

    def __repr__(self) -> str:
        return f"Term({self.name!r}, coef={self.coef}, p_value={self.p_value:.3g})"


def coefficient(values: Floats) -> Coefficient:
    return float(values[0]) if len(values) == 1 else tuple(values.tolist())


def unique_names(names: Sequence[str]) -> list[str]:
    """Rounding can give two terms one name; the later ones are then numbered."""
    found: dict[str, None] = {}
    for name in names:
        unique, copies = name, 1
        while unique in found:
            copies += 1
            unique = f"{name} [{copies}]"
        found[unique] = None
    return list(found)

"""One term of a model: what it computes, its coefficient, and the test that let it in."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from streamsel.data.frame import Floats
from streamsel.features.expressions.expression import Expression
from streamsel.features.expressions.shapes import Background

#: A number, or for a multinomial model one number for each class.
Coefficient = float | tuple[float, ...]


@dataclass(frozen=True)
class Term:
    """`log_p_value` and `level` are those of its entry test, and NaN if it had none.

    They say why it was admitted. They are not a test of its final coefficient: for that, `refit`
    the model on fresh rows, which sets `std_error` and `interval`.
    """

    expression: Expression
    name: str
    coef: Coefficient
    log_p_value: float
    level: float
    #: Its place in `model.trail.discoveries`, or None if it was forced in or is the background.
    discovery: int | None
    std_error: Coefficient | None = None
    #: The ends of the coefficient's 95% confidence interval.
    interval: tuple[Coefficient, Coefficient] | None = None
    #: In a smooth model, the standard deviation of its contribution over the training rows.
    importance: float | None = None

    @property
    def is_background(self) -> bool:
        return isinstance(self.expression, Background)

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

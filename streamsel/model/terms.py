"""One term of a model: what it computes, its coefficient, and the test that let it in."""

import math
import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from streamsel.data.frame import Floats, Frame
from streamsel.features.expressions.expression import Expression
from streamsel.features.expressions.shapes import Background

#: A number, or for a multinomial model one number for each class.
Coefficient = float | tuple[float, ...]

#: PostgreSQL cuts a longer name short.
_LONGEST_NAME = 63
#: How the signs in a term's name are spelt in its plain name, in this order.
_SPELLINGS = {
    r"(?<=\d)\.(?=\d)": "p",
    r"\^2": " squared ",
    r" \* ": " x ",
    r" / ": " per ",
    r" \+ ": " plus ",
    r" - |(?<![\w)])-(?=\d)": " minus ",
    r"<=": " le ",
    r">=": " ge ",
    r"!=": " not ",
    r"<": " lt ",
    r">": " gt ",
    r"=": " is ",
}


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

    @cached_property
    def columns(self) -> tuple[str, ...]:
        return self.expression.columns

    @property
    def p_value(self) -> float:
        return math.exp(self.log_p_value)

    def added(self, frame: Frame) -> Floats:
        """What it adds to the n × C linear scores."""
        values = self.expression.evaluate(frame)
        return (values if self.expression.per_class else values[:, None]) * self.coef

    def __repr__(self) -> str:
        return f"Term({self.name!r}, coef={self.coef}, p_value={self.p_value:.3g})"


def coefficient(values: Floats) -> Coefficient:
    return float(values[0]) if len(values) == 1 else tuple(values.tolist())


def column_names(terms: Sequence[Term], classes: Sequence[object]) -> list[str]:
    """Of the columns that `transform` gives. A term with a score for each class has as many."""
    each = [f" [{label}]" for label in classes]
    return [t.name + end for t in terms for end in (each if t.expression.per_class else [""])]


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


def plain_names(names: Sequence[str]) -> list[str]:
    """Names of ASCII letters, digits and underscores, distinct even where case is ignored.

    `max(age - 45, 0) * (city = Köln)` becomes `max_age_minus_45_0_x_city_is_Koln`.
    """
    found: dict[str, str] = {}
    for name in names:
        stem = _spelt(name)
        plain, copies = stem[:_LONGEST_NAME], 1
        while plain.lower() in found:
            copies += 1
            plain = f"{stem[: _LONGEST_NAME - 1 - len(str(copies))]}_{copies}"
        found[plain.lower()] = plain
    return list(found.values())


def _spelt(name: str) -> str:
    """Accents are dropped, and a letter of another script is written as its code point."""
    for sign, word in _SPELLINGS.items():
        name = re.sub(sign, word, name)
    letters = (c for c in unicodedata.normalize("NFKD", name) if not unicodedata.combining(c))
    text = "".join(f"u{ord(c):04x}" if c.isalnum() and not c.isascii() else c for c in letters)
    spelt = "_".join(re.findall(r"\w+", text, re.ASCII))
    return spelt if spelt[:1].isalpha() else f"x{spelt}"

"""Functions of one numeric variable. The variable's limits keep each inside its domain."""

import math
from abc import abstractmethod
from dataclasses import dataclass

import numpy as np

from streamsel.data.dialect import Dialect
from streamsel.data.frame import Floats, Frame
from streamsel.features.expressions.expression import Derived, Expression, Indicator
from streamsel.features.expressions.notation import exact, minus, short
from streamsel.features.expressions.variables import Variable


@dataclass(frozen=True)
class Transform(Derived):
    """A function of `base`, with at most one learned constant `at` in the units of `base`."""

    base: Variable
    at: float = 0.0

    @abstractmethod
    def spell(self, base: str, at: str) -> str:
        """The function in print, given its variable and constant in print."""

    def write(self, exactly: bool) -> str:
        return self.spell(self.base.text(exactly), (exact if exactly else self.base.show)(self.at))

    def _shifted(self, frame: Frame) -> Floats:
        values = self.base.evaluate(frame)
        values -= self.at
        return values

    def _shifted_sql(self, dialect: Dialect) -> str:
        base = self.base.sql(dialect)
        return f"({base} - {dialect.literal(self.at)})" if self.at else base


@dataclass(frozen=True)
class Clipped(Transform, kind="clipped"):
    """The variable itself, where its limits cut off training outliers."""

    def spell(self, base: str, at: str) -> str:
        return base

    @property
    def name(self) -> str:
        return self.base.written(low=True, high=True)

    def evaluate(self, frame: Frame) -> Floats:
        return self.base.evaluate(frame)

    def sql(self, dialect: Dialect) -> str:
        return self.base.sql(dialect)


@dataclass(frozen=True)
class Log(Transform, kind="log"):
    def spell(self, base: str, at: str) -> str:
        return f"log({minus(base, at)})"

    def evaluate(self, frame: Frame) -> Floats:
        return np.log(self._shifted(frame))

    def sql(self, dialect: Dialect) -> str:
        return dialect.call("ln", self._shifted_sql(dialect))


@dataclass(frozen=True)
class Root(Transform, kind="root"):
    def spell(self, base: str, at: str) -> str:
        return f"sqrt({base})"

    def evaluate(self, frame: Frame) -> Floats:
        return np.sqrt(self.base.evaluate(frame))

    def sql(self, dialect: Dialect) -> str:
        return dialect.call("sqrt", self.base.sql(dialect))


@dataclass(frozen=True)
class Square(Transform, kind="square"):
    def spell(self, base: str, at: str) -> str:
        return f"{base}^2" if at == "0" else f"({minus(base, at)})^2"

    def evaluate(self, frame: Frame) -> Floats:
        return np.square(self._shifted(frame))

    def sql(self, dialect: Dialect) -> str:
        shifted = dialect.factor(self._shifted_sql(dialect))
        return f"({shifted} * {shifted})"


@dataclass(frozen=True)
class Reciprocal(Transform, kind="reciprocal"):
    def spell(self, base: str, at: str) -> str:
        return f"1 / {base}"

    def evaluate(self, frame: Frame) -> Floats:
        return 1.0 / self.base.evaluate(frame)

    def sql(self, dialect: Dialect) -> str:
        return f"({dialect.literal(1.0)} / {self.base.sql(dialect)})"


@dataclass(frozen=True)
class Hinge(Transform, kind="hinge"):
    """How far the variable is above the knot `at`, or below it."""

    above: bool = True
    local = True
    complexity = 1.5

    def spell(self, base: str, at: str) -> str:
        return f"max({minus(base, at) if self.above else f'{at} - {base}'}, 0)"

    @property
    def name(self) -> str:
        """The limit on the side where the hinge is 0 changes nothing."""
        low, high = self.base.cuts
        base = self.base.written(low and not self.above, high and self.above)
        return self.spell(base, self.base.show(self.at))

    def evaluate(self, frame: Frame) -> Floats:
        shifted = self._shifted(frame)
        return np.maximum(shifted if self.above else -shifted, 0.0)

    def sql(self, dialect: Dialect) -> str:
        base, knot = self.base.sql(dialect), dialect.literal(self.at)
        excess = f"({base} - {knot})" if self.above else f"({knot} - {base})"
        return dialect.greatest(excess, dialect.literal(0.0))


@dataclass(frozen=True)
class Comparison(Transform, Indicator, kind="comparison"):
    """A step at `at`, or with "=" one level of a numeric code."""

    relation: str = ">"
    complexity = 1.25

    def __post_init__(self) -> None:
        if self.relation not in _RELATIONS:
            raise ValueError(f"unknown relation {self.relation!r}")

    def spell(self, base: str, at: str) -> str:
        return f"{base} {self.relation} {at}"

    def opposite(self) -> Expression:
        return Comparison(self.base, self.at, _RELATIONS[self.relation][1])

    def evaluate(self, frame: Frame) -> Floats:
        holds = _RELATIONS[self.relation][0](self.base.evaluate(frame), self.at)
        return np.asarray(holds, dtype=float)

    def sql(self, dialect: Dialect) -> str:
        base, at = self.base.sql(dialect), dialect.literal(self.at)
        return dialect.indicator(f"{base} {self.relation} {at}")


_RELATIONS = {
    ">": (np.greater, "<="),
    "<=": (np.less_equal, ">"),
    "=": (np.equal, "!="),
    "!=": (np.not_equal, "="),
}


@dataclass(frozen=True)
class Cycle(Transform, kind="cycle"):
    """A wave with period `at`, such as the hour of the day."""

    cosine: bool = False

    def spell(self, base: str, at: str) -> str:
        return f"{'cos' if self.cosine else 'sin'}(2 * pi * {base} / {at})"

    @property
    def name(self) -> str:
        return self.spell(self.base.symbol, short(self.at))

    def evaluate(self, frame: Frame) -> Floats:
        angle = self.base.evaluate(frame) * (math.tau / self.at)
        return np.cos(angle) if self.cosine else np.sin(angle)

    def sql(self, dialect: Dialect) -> str:
        base, rate = dialect.factor(self.base.sql(dialect)), dialect.literal(math.tau / self.at)
        return dialect.call("cos" if self.cosine else "sin", f"({base} * {rate})")

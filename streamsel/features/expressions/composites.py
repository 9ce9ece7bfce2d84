"""Expressions made of other expressions: products, ratios and differences."""

from dataclasses import dataclass, replace
from functools import reduce

import numpy as np

from streamsel.data.dialect import Dialect
from streamsel.data.frame import Floats, Frame
from streamsel.features.expressions.expression import Derived, Expression, Indicator
from streamsel.features.expressions.notation import exact, minus, short
from streamsel.features.expressions.transforms import Log, Reciprocal
from streamsel.features.expressions.variables import Variable

Limits = tuple[float, float] | None


@dataclass(frozen=True)
class Centred(Derived, kind="centred"):
    """A factor less its training mean, so that a product does not stand in for its partner."""

    inner: Expression
    mean: float
    spread: float
    local = True

    def write(self, exactly: bool) -> str:
        inner, mean = self.inner, self.mean
        shown = inner.show(mean) if isinstance(inner, Variable) else short(mean, self.spread)
        return minus(inner.text(exactly), exact(mean) if exactly else shown)

    @property
    def complexity(self) -> float:
        return self.inner.complexity

    def evaluate(self, frame: Frame) -> Floats:
        return self.inner.evaluate(frame) - self.mean

    def sql(self, dialect: Dialect) -> str:
        return f"({self.inner.sql(dialect)} - {dialect.literal(self.mean)})"


class Limited(Expression):
    """Kept within its training range: factors that are each in range can still combine wildly."""

    limits: Limits

    def bounded(self, values: Floats) -> Expression:
        limits = (float(values.min()), float(values.max()))
        return replace(self, limits=limits)  # type: ignore[type-var]

    def unbounded(self) -> Expression:
        return replace(self, limits=None)  # type: ignore[type-var]

    def _clip(self, values: Floats) -> Floats:
        return values if self.limits is None else values.clip(*self.limits)

    def _clip_text(self, text: str) -> str:
        return f"clip({text}, {', '.join(map(exact, self.limits))})" if self.limits else text

    def _clip_sql(self, sql: str, dialect: Dialect) -> str:
        return f"({sql})" if self.limits is None else dialect.clip(f"({sql})", *self.limits)


class _Joined(Limited, Derived):
    @property
    def formula(self) -> str:
        return self._clip_text(super().formula)


@dataclass(frozen=True)
class Product(_Joined, kind="product"):
    """A product, identified by its sorted factors. Make one with `Product.of`."""

    parts: tuple[Expression, ...]
    limits: Limits = None
    local = True

    @classmethod
    def of(cls, *factors: Expression) -> "Product":
        flat = [part for factor in factors for part in factor.factors]
        if len({part.columns for part in flat}) < len(flat):
            flat.sort(key=lambda part: part.name)  # Names are slow to write, and only break ties.
        return cls(tuple(sorted(flat, key=lambda f: (isinstance(f, Indicator), f.columns))))

    def __hash__(self) -> int:
        """A search looks each product up many times, so its factors are hashed once."""
        if (found := self.__dict__.get("_hash")) is None:
            found = self.__dict__["_hash"] = hash(self.parts)
        return found

    def __reduce__(self) -> tuple[type, tuple[object, ...]]:
        return Product, (self.parts, self.limits)  # A hash holds only in its own process.

    @property
    def factors(self) -> tuple[Expression, ...]:
        return self.parts

    def write(self, exactly: bool) -> str:
        return " * ".join(_bracketed(part, part.text(exactly)) for part in self.parts)

    @property
    def complexity(self) -> float:
        return sum(part.complexity + 1 for part in self.parts) - 1

    @property
    def rivals(self) -> tuple[Expression, ...]:
        return self.parts if len(self.parts) == 2 else ()

    def evaluate(self, frame: Frame) -> Floats:
        return self._clip(reduce(np.multiply, (part.evaluate(frame) for part in self.parts)))

    def sql(self, dialect: Dialect) -> str:
        factors = (dialect.factor(part.sql(dialect)) for part in self.parts)
        return self._clip_sql(" * ".join(factors), dialect)


@dataclass(frozen=True)
class _Contrast(_Joined):
    left: Variable
    right: Variable
    limits: Limits = None
    complexity = 1.5


@dataclass(frozen=True)
class Ratio(_Contrast, kind="ratio"):
    """`left / right`, or its logarithm. The limits of `right` keep it positive."""

    logged: bool = False

    def write(self, exactly: bool) -> str:
        ratio = f"{self.left.text(exactly)} / {self.right.text(exactly)}"
        return f"log({ratio})" if self.logged else ratio

    @property
    def rivals(self) -> tuple[Expression, ...]:
        if self.logged:
            return Log(self.left), Log(self.right)
        return self.left, Reciprocal(self.right)

    def evaluate(self, frame: Frame) -> Floats:
        ratio = self.left.evaluate(frame) / self.right.evaluate(frame)
        return self._clip(np.log(ratio) if self.logged else ratio)

    def sql(self, dialect: Dialect) -> str:
        ratio = f"{dialect.factor(self.left.sql(dialect))} / {self.right.sql(dialect)}"
        return self._clip_sql(dialect.call("ln", ratio) if self.logged else ratio, dialect)


@dataclass(frozen=True)
class Difference(_Contrast, kind="difference"):
    """`left - rate * right`. The rate puts both on one scale, so units do not matter."""

    rate: float = 1.0

    def write(self, exactly: bool) -> str:
        scaled = f"{(exact if exactly else short)(self.rate)} * {self.right.text(exactly)}"
        return minus(self.left.text(exactly), scaled.removeprefix("1 * "))

    @property
    def rivals(self) -> tuple[Expression, ...]:
        return self.left, self.right

    def evaluate(self, frame: Frame) -> Floats:
        return self._clip(self.left.evaluate(frame) - self.rate * self.right.evaluate(frame))

    def sql(self, dialect: Dialect) -> str:
        right = dialect.factor(self.right.sql(dialect), self.rate)
        scaled = f"{dialect.literal(self.rate)} * {right}"
        return self._clip_sql(f"{self.left.sql(dialect)} - {scaled}", dialect)


def _bracketed(factor: Expression, text: str) -> str:
    loose = isinstance(factor, Indicator) or (isinstance(factor, Centred) and " " in text)
    return f"({text})" if loose else text

"""Expressions made of other expressions: products, ratios and differences."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from streamsel.data.dialect import Dialect
from streamsel.data.frame import Floats, Frame
from streamsel.features.expressions.expression import Expression, Indicator
from streamsel.features.expressions.notation import exact, minus, short
from streamsel.features.expressions.transforms import Clipped, Log, Reciprocal
from streamsel.features.expressions.variables import Variable

Limits = tuple[float, float] | None


@dataclass(frozen=True)
class Centred(Expression, kind="centred"):
    """A factor less its training mean, so that a product does not stand in for its partner."""

    inner: Expression
    mean: float
    spread: float
    local = True

    @property
    def columns(self) -> tuple[str, ...]:
        return self.inner.columns

    @property
    def name(self) -> str:
        inner = self.inner
        if isinstance(inner, Variable):
            return minus(inner.symbol, inner.show(self.mean))
        return minus(inner.name, short(self.mean, self.spread))

    @property
    def formula(self) -> str:
        return minus(self.inner.formula, exact(self.mean))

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
        if self.limits is None:
            return text
        return f"clip({text}, {exact(self.limits[0])}, {exact(self.limits[1])})"

    def _clip_sql(self, sql: str, dialect: Dialect) -> str:
        return f"({sql})" if self.limits is None else dialect.clip(f"({sql})", *self.limits)


@dataclass(frozen=True)
class Product(Limited, kind="product"):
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

    @cached_property
    def columns(self) -> tuple[str, ...]:  # type: ignore[override]
        return tuple(dict.fromkeys(name for part in self.parts for name in part.columns))

    @property
    def factors(self) -> tuple[Expression, ...]:
        return self.parts

    @property
    def name(self) -> str:
        return " * ".join(_bracketed(part, part.name) for part in self.parts)

    @property
    def formula(self) -> str:
        return self._clip_text(" * ".join(_bracketed(part, part.formula) for part in self.parts))

    @property
    def complexity(self) -> float:
        return sum(part.complexity + 1 for part in self.parts) - 1

    @property
    def rivals(self) -> tuple[Expression, ...]:
        return self.parts if len(self.parts) == 2 else ()

    def evaluate(self, frame: Frame) -> Floats:
        values = self.parts[0].evaluate(frame)
        for part in self.parts[1:]:
            values = values * part.evaluate(frame)
        return self._clip(values)

    def sql(self, dialect: Dialect) -> str:
        return self._clip_sql(
            " * ".join(dialect.factor(p.sql(dialect)) for p in self.parts), dialect
        )


@dataclass(frozen=True)
class _Contrast(Limited):
    left: Variable
    right: Variable
    limits: Limits = None
    complexity = 1.5

    @property
    def columns(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys((self.left.column, self.right.column)))


@dataclass(frozen=True)
class Ratio(_Contrast, kind="ratio"):
    """`left / right`, or its logarithm. The limits of `right` keep it positive."""

    logged: bool = False

    @property
    def name(self) -> str:
        return self._write(self.left.symbol, self.right.symbol)

    @property
    def formula(self) -> str:
        return self._clip_text(self._write(self.left.formula, self.right.formula))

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

    def _write(self, left: str, right: str) -> str:
        return f"log({left} / {right})" if self.logged else f"{left} / {right}"


@dataclass(frozen=True)
class Difference(_Contrast, kind="difference"):
    """`left - rate * right`. The rate puts both on one scale, so units do not matter."""

    rate: float = 1.0

    @property
    def name(self) -> str:
        scaled = f"{short(self.rate)} * {self.right.symbol}".removeprefix("1 * ")
        return minus(self.left.symbol, scaled)

    @property
    def formula(self) -> str:
        scaled = f"{exact(self.rate)} * {self.right.formula}"
        return self._clip_text(minus(self.left.formula, scaled))

    @property
    def rivals(self) -> tuple[Expression, ...]:
        return self.left, self.right

    def evaluate(self, frame: Frame) -> Floats:
        return self._clip(self.left.evaluate(frame) - self.rate * self.right.evaluate(frame))

    def sql(self, dialect: Dialect) -> str:
        right = dialect.factor(self.right.sql(dialect), self.rate)
        scaled = f"{dialect.literal(self.rate)} * {right}"
        return self._clip_sql(f"{self.left.sql(dialect)} - {scaled}", dialect)


def as_factor(expression: Expression, values: Floats) -> Expression:
    """The form in which an expression with these training values enters a product."""
    if expression.local:
        return expression
    inner = expression.base if isinstance(expression, Clipped) else expression
    return Centred(inner, float(values.mean()), float(np.ptp(values)))


def _bracketed(factor: Expression, text: str) -> str:
    loose = isinstance(factor, Indicator) or (isinstance(factor, Centred) and " " in text)
    return f"({text})" if loose else text

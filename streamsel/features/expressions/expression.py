"""The expression protocol, and the registry through which expressions are saved and loaded."""

import dataclasses
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any, ClassVar, Self

from streamsel.data.dialect import Dialect
from streamsel.data.frame import Floats, Frame
from streamsel.data.records import fields_from, record_of
from streamsel.data.storage import Json
from streamsel.errors import StreamselError

_KINDS: dict[str, type["Expression"]] = {}


class Expression(ABC):
    """An immutable recipe for one numeric feature, with its learned constants.

    Subclass it as a frozen dataclass and name its kind, which registers it for loading:
    ``class Sine(Expression, kind="acme.sine")``. Fields may be JSON scalars, other
    expressions, or tuples of these; override `parameters` and `restore` for anything else.
    """

    kind: ClassVar[str]
    #: True if its zero already means "does not apply", so that products take it uncentred.
    local: ClassVar[bool] = False
    #: True if it pools many columns, and so singles out none of them.
    pools_columns: ClassVar[bool] = False

    def __init_subclass__(cls, kind: str | None = None) -> None:
        if kind is None:
            return
        taken = _KINDS.get(kind, cls)
        if (taken.__module__, taken.__qualname__) != (cls.__module__, cls.__qualname__):
            raise StreamselError(f"The expression kind {kind!r} is taken. Choose another name.")
        cls.kind = kind
        _KINDS[kind] = cls

    @property
    @abstractmethod
    def columns(self) -> tuple[str, ...]:
        """The source columns that it reads."""

    @property
    @abstractmethod
    def name(self) -> str:
        """A short form for people, with rounded constants."""

    @abstractmethod
    def evaluate(self, frame: Frame) -> Floats:
        """One finite value for each row, which depends on that row alone."""

    @property
    def formula(self) -> str:
        """The exact form, with fills and clipping."""
        return self.name

    @property
    def symbol(self) -> str:
        """Its name inside another term's."""
        return self.name

    def text(self, exactly: bool) -> str:
        return self.formula if exactly else self.symbol

    @property
    def factors(self) -> tuple["Expression", ...]:
        """What it is the product of. Their number is its degree."""
        return (self,)

    @property
    def complexity(self) -> float:
        """How much harder it is to read than a plain column, which has 0."""
        return 1.0

    @property
    def per_class(self) -> bool:
        """Whether it has a value for each class, so that `evaluate` gives rows × classes."""
        return False

    @property
    def rivals(self) -> tuple["Expression", ...]:
        """Simpler parts on which it might pass alone. It must add to each of them."""
        return ()

    def bounded(self, values: Floats) -> "Expression":
        """The form that a model keeps, given its values on the training rows."""
        return self

    def unbounded(self) -> "Expression":
        """The form in which it was proposed."""
        return self

    def sql(self, dialect: Dialect) -> str:
        """The same value as a SQL expression; a `StreamselError` if there is none."""
        raise StreamselError(
            f"{dialect.name} cannot compute the term {self.name!r}: it has no SQL."
        )

    def parameters(self) -> Json:
        return record_of(self)

    @classmethod
    def restore(cls, parameters: Json) -> Self:
        return cls(**fields_from(cls, parameters, Expression))

    def to_json(self) -> Json:
        if _KINDS.get(getattr(self, "kind", "")) is None:
            raise StreamselError(
                f"The term {self.name!r} cannot be saved, because its class has no kind. "
                f'Declare it as class {type(self).__name__}(Expression, kind="…").'
            )
        return {"kind": self.kind, "parameters": self.parameters()}

    @staticmethod
    def from_json(saved: Json) -> "Expression":
        if saved["kind"] not in _KINDS:
            raise StreamselError(
                f"This file uses a kind of term, {saved['kind']!r}, that is not registered. "
                "Import the module that defines it before loading."
            )
        return _KINDS[saved["kind"]].restore(saved["parameters"])


@dataclasses.dataclass(frozen=True)
class OfColumn(Expression):
    """An expression that reads one source column."""

    column: str

    @property
    def columns(self) -> tuple[str, ...]:
        return (self.column,)


class Derived(Expression):
    """A function of the expressions in its fields, whose columns it reads."""

    @abstractmethod
    def write(self, exactly: bool) -> str:
        """Its formula, or else its name."""

    @cached_property
    def columns(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(name for part in _parts(self) for name in part.columns))

    @property
    def name(self) -> str:
        return self.write(exactly=False)

    @property
    def formula(self) -> str:
        return self.write(exactly=True)


class Indicator(Expression):
    """An expression that is 1 where a condition holds, and 0 elsewhere."""

    local: ClassVar[bool] = True

    def opposite(self) -> Expression:
        return Not(self)


@dataclasses.dataclass(frozen=True)
class Not(Derived, Indicator, kind="not"):
    inner: Expression

    def write(self, exactly: bool) -> str:
        return f"not {self.inner.text(exactly)}"

    @property
    def complexity(self) -> float:
        return self.inner.complexity + 0.25

    def opposite(self) -> Expression:
        return self.inner

    def evaluate(self, frame: Frame) -> Floats:
        return 1.0 - self.inner.evaluate(frame)

    def sql(self, dialect: Dialect) -> str:
        return f"({dialect.literal(1.0)} - {self.inner.sql(dialect)})"


def inside(expression: Any, kind: Any) -> Iterator[Any]:
    """Each thing of the class `kind` that an expression is, or that it holds at any depth."""
    if isinstance(expression, kind):
        yield expression
    for part in _parts(expression):
        yield from inside(part, kind)


def rewritten(expression: Any, change: Callable[[Any], Any]) -> Any:
    """A copy with `change` applied to the expression, and then to all that it holds."""
    if isinstance(expression, tuple):
        return tuple(rewritten(item, change) for item in expression)
    expression = change(expression)
    held = _held(expression)
    new = {name: rewritten(value, change) for name, value in held.items()}
    return expression if new == held else dataclasses.replace(expression, **new)


def _parts(expression: Any) -> Iterator[Any]:
    for value in _held(expression).values():
        yield from value if isinstance(value, tuple) else [value]


def _held(expression: Any) -> dict[str, Any]:
    """The fields that hold expressions or axes, singly or in a tuple."""
    found = {}
    for name in getattr(expression, "__dataclass_fields__", ()):
        value = getattr(expression, name, None)
        if dataclasses.is_dataclass(value[0] if isinstance(value, tuple) and value else value):
            found[name] = value
    return found

"""The generator protocol: what a generator may see, and what it yields."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, reduce
from typing import TYPE_CHECKING, Any, ClassVar, TypeVar

import numpy as np
from numpy.typing import NDArray

from streamsel.data.frame import Floats, Frame
from streamsel.data.schema import Kind
from streamsel.data.source import Matrix
from streamsel.errors import StreamselError
from streamsel.features.expressions.composites import Product
from streamsel.features.expressions.expression import Expression
from streamsel.kernels.block import ArrayBlock, Block, Indices, Singles, unit

if TYPE_CHECKING:
    from streamsel.data.dialect import Dialect

T = TypeVar("T")

#: Products share their factors, so those are kept, up to this many cells.
_FACTOR_CELLS = 1 << 22


@dataclass
class Inputs:
    """The training rows of the candidate columns. The target is not among them.

    `numbers`, `categories`, `times` and `texts` are sorted names of columns in `frame`. Where a
    table is too large to hold, `numbers` has only the columns of accepted terms. `sparse` holds
    sparse source columns, and `fetch` brings others into `frame`, but refuses the target.
    """

    frame: Frame
    numbers: tuple[str, ...] = ()
    categories: tuple[str, ...] = ()
    times: tuple[str, ...] = ()
    texts: tuple[str, ...] = ()
    sparse: tuple[Matrix, ...] = ()
    fetch: Callable[[Sequence[str]], None] = lambda names: None
    #: Set if only terms that this dialect can compute are wanted.
    dialect: "Dialect | None" = None
    factor_cells: int = _FACTOR_CELLS
    _made: dict[Hashable, tuple[Hashable, Any]] = field(default_factory=dict)
    _factors: dict[Expression, Floats] = field(default_factory=dict)

    @property
    def names(self) -> tuple[str, ...]:
        return (*self.numbers, *self.times, *self.categories, *self.texts)

    def enlist(self, kinds: Mapping[str, Kind]) -> None:
        """Add columns of `frame` to the lists of their kinds."""

        def grown(names: tuple[str, ...], kind: Kind) -> tuple[str, ...]:
            return tuple(sorted({*names, *(name for name in kinds if kinds[name] == kind)}))

        self.numbers, self.times = grown(self.numbers, "number"), grown(self.times, "time")
        self.categories, self.texts = grown(self.categories, "category"), grown(self.texts, "text")

    def focus(self, numbers: Iterable[str], sparse: Iterable[Matrix]) -> None:
        """Set which numeric columns the generators work on."""
        if (ordered := tuple(sorted(numbers))) != self.numbers:  # The same tuple compares at once.
            self.numbers = ordered
        self.sparse = tuple(sparse)

    def cached(self, key: Hashable, make: Callable[[], T], *, version: Hashable = None) -> T:
        """Work that is done once for a `key`, and again only if its `version` changes."""
        if key not in self._made or self._made[key][0] != version:
            self._made.pop(key, None)
            self._made[key] = version, make()
        made: T = self._made[key][1]
        return made

    def values(self, expression: Expression) -> Floats:
        """An expression on the training rows; all zero if it overflows there."""
        with np.errstate(over="ignore", invalid="ignore"):
            if isinstance(expression, Product) and expression.limits is None:
                values = reduce(np.multiply, map(self._factor, expression.parts))
            else:
                values = np.asarray(expression.evaluate(self.frame), dtype=float)
            finite = np.isfinite(values.sum())
        if values.shape != (self.frame.n_rows,):
            raise StreamselError(
                f"The term {expression.name!r} gave values of shape {values.shape} for "
                f"{self.frame.n_rows} rows. Its evaluate must return one number a row."
            )
        if not finite and np.isnan(values).any() and not np.isinf(values).any():
            raise StreamselError(
                f"The term {expression.name!r} gave NaN in row {np.isnan(values).argmax() + 1}. "
                "Its evaluate must fill missing values."
            )
        return values if finite else np.zeros(len(values))

    def scaled(self, expression: Expression) -> Singles:
        """Its values over their largest magnitude."""
        return unit(self._factor(expression))

    def _factor(self, expression: Expression) -> Floats:
        if (values := self._factors.get(expression)) is None:
            if len(self._factors) * self.frame.n_rows > self.factor_cells:
                self._factors.clear()
            values = self._factors[expression] = self.values(expression)
        return values


@dataclass(frozen=True)
class Candidates:
    """A block of candidates, and the expression of each, which is built only for survivors.

    Positions outside `allowed` are not candidates, and are not paid for. Candidates with one
    number in `groups` are near alternatives, such as the knots of a hinge, so that only the
    best of them, or that and its `neighbours`, goes on to the exact test. A block with a `key`,
    which names it from one sweep to the next, is screened only while it is promising, and before
    selection ends.
    """

    block: Block
    expression: Callable[[int], Expression]
    allowed: NDArray[np.bool_] | None = None
    groups: Indices | None = None
    key: str | None = None

    @classmethod
    def of(cls, expressions: Sequence[Expression], inputs: Inputs) -> "Candidates":
        """The candidates of a list that is short enough to evaluate in full."""
        values = np.empty((inputs.frame.n_rows, len(expressions)), order="F")
        for position, expression in enumerate(expressions):
            values[:, position] = inputs.values(expression)
        return cls(ArrayBlock(unit(values - values.mean(axis=0))), expressions.__getitem__)

    def neighbours(self, position: int) -> list[Expression]:
        """The candidates of its group that are one, two and four places away."""
        if (groups := self.groups) is None:
            return []
        near = [at for step in (1, -1, 2, -2, 4, -4) if 0 <= (at := position + step) < len(groups)]
        near = [at for at in near if self.allowed is None or self.allowed[at]]
        return [self.expression(at) for at in near if groups[at] == groups[position]]

    @cached_property
    def count(self) -> int:
        return self.block.width if self.allowed is None else int(np.count_nonzero(self.allowed))


class Generator(ABC):
    """Proposes candidates from the inputs and the accepted terms. It never sees the target.

    A generator keeps no state of its own, so a checkpoint needs none from it. `propose` is
    called again whenever the model has changed, and everything that it yields is paid for again.
    """

    #: Its part of the wealth, relative to the plain columns' 1.
    share: ClassVar[float] = 0.25
    #: True if its candidates are offspring of accepted terms, whose payouts then fund it.
    breeds: ClassVar[bool] = False
    #: True if its candidates need many rows to pass, so that `shares_of` shrinks its share.
    speculative: ClassVar[bool] = False

    @property
    def name(self) -> str:
        return type(self).__name__.lower()

    @abstractmethod
    def propose(self, inputs: Inputs, terms: Sequence[Expression]) -> Iterable[Candidates]: ...

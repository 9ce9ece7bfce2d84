"""Each accepted term times every column, level and transformation."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import ClassVar

import numpy as np

from streamsel.data.frame import Floats
from streamsel.data.source import Matrix
from streamsel.errors import whole
from streamsel.features.expressions.composites import Centred, Product
from streamsel.features.expressions.expression import Expression, Indicator
from streamsel.features.expressions.levels import LEAST_ROWS
from streamsel.features.expressions.transforms import Clipped
from streamsel.features.expressions.variables import Column, Variable
from streamsel.features.generators.atoms import Atoms, Shape, atoms_of
from streamsel.features.generators.generator import Candidates, Generator, Inputs
from streamsel.features.generators.unary import flag_indicators, level_indicators
from streamsel.kernels.block import ProductBlock
from streamsel.kernels.sparse import SparseBlock

#: A term is sparse if it is zero on most rows. Only such terms meet sparse columns.
_SPARSE_PARENT = 0.5


@dataclass(frozen=True)
class Products(Generator):
    """An accepted term times a column or a transformation of one, with up to `degree` factors."""

    degree: int = 3
    speculative: ClassVar[bool] = True
    breeds: ClassVar[bool] = True

    def __post_init__(self) -> None:
        whole("degree", self.degree, 2)

    def propose(self, inputs: Inputs, terms: Sequence[Expression]) -> Iterator[Candidates]:
        fertile = [term for term in terms if len(term.factors) < self.degree]
        blocks: dict[str | None, Candidates] = {}
        for term in fertile:
            make = partial(_dense_products, term, inputs)
            made = inputs.cached(("products", term), make, version=inputs.names)
            blocks |= {candidates.key: candidates for candidates in made}
        yield from blocks.values()
        for term in fertile:
            for number, matrix in enumerate(inputs.sparse):
                make_sparse = partial(_sparse_products, term, matrix, inputs)
                yield from inputs.cached(("sparse products", term, number), make_sparse)


def _dense_products(term: Expression, inputs: Inputs) -> list[Candidates]:
    atoms, found = atoms_of(inputs), []
    labelled = level_indicators(inputs), flag_indicators(inputs)

    def atom(position: int) -> Expression:
        if atoms.shape[position] == Shape.LINEAR:
            return atoms.factor(atoms.owner[position])
        return _as_factor(atoms.expression(position), inputs)

    # A partner that is constant where the term is not zero would only repeat one of the two.
    rows, meets = np.flatnonzero(inputs.values(term)), np.ones(len(atoms.variables), bool)
    if len(rows) <= _SPARSE_PARENT * atoms.n_rows:
        meets = atoms.vary_on(rows)
    for parent in _parents(term, atoms, inputs):
        values, columns, key = inputs.scaled(parent), parent.columns, parent.formula
        foreign = meets.copy()
        foreign[[j for name in columns for j in _same_variable(parent, name, atoms)]] = False
        make = partial(_product, parent, atom)
        block = ProductBlock(values, atoms.block)
        found.append(Candidates(block, make, foreign[atoms.owner], atoms.groups, key))
        for kind, (indicators, levels) in enumerate(labelled):
            if levels:
                others = np.array([level.columns[0] not in columns for level in levels])
                block = ProductBlock(values, indicators)
                make = partial(_product, parent, levels.__getitem__)
                found.append(Candidates(block, make, others, key=f"{kind} {key}"))
    return found


def _parents(term: Expression, atoms: Atoms, inputs: Inputs) -> list[Expression]:
    """The term as a factor. Where a condition matters, so may the rows on which it fails."""
    base = term.base if isinstance(term, Clipped) else term
    if isinstance(base, Variable) and (same := _same_variable(base, base.column, atoms)):
        factor = atoms.factor(same[0])
    else:
        factor = _as_factor(term, inputs)
    return [factor, factor.opposite()] if isinstance(factor, Indicator) else [factor]


def _same_variable(expression: Expression, column: str, atoms: Atoms) -> list[int]:
    """The variables of `column` that `expression` uses: an hour may still meet a weekday."""
    found = atoms.by_column.get(column, [])
    if len(found) < 2:
        return found
    return [j for j in found if atoms.variables[j].bare in expression.formula]


def _as_factor(term: Expression, inputs: Inputs) -> Expression:
    """Centred on the training rows, unless its zero means "does not apply"."""
    if term.local:
        return term

    def centred() -> Expression:
        inner, values = term.base if isinstance(term, Clipped) else term, inputs.values(term)
        return Centred(inner, float(values.mean()), float(np.ptp(values)))

    return inputs.cached(("factor", term), centred)


def _product(parent: Expression, partner: Callable[[int], Expression], position: int) -> Expression:
    return Product.of(parent, partner(position))


def _sparse_products(term: Expression, matrix: Matrix, inputs: Inputs) -> list[Candidates]:
    """Neither factor is centred, so that the products are as sparse as their factors."""
    values: Floats = inputs.values(term)
    if np.count_nonzero(values) > _SPARSE_PARENT * len(values):
        return []
    block, positions = SparseBlock(matrix.values).times(values, LEAST_ROWS)
    own = [matrix.names.index(name) for name in term.columns if name in matrix.names]

    def product(position: int) -> Expression:
        name = matrix.names[int(positions[position])]
        inputs.fetch([name])
        return Product.of(term, Column.learn(name, inputs.frame.numbers(name)))

    return [Candidates(block, product, ~np.isin(positions, own))]

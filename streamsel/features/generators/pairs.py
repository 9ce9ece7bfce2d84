"""Generators of terms that join two numeric columns: products, ratios and differences."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import ClassVar

import numpy as np

from streamsel.features.expressions.composites import Difference, Product, Ratio
from streamsel.features.expressions.expression import Expression
from streamsel.features.expressions.levels import LEAST_ROWS
from streamsel.features.expressions.variables import Column, TimePart, Variable
from streamsel.features.generators.atoms import Atoms, atoms_of
from streamsel.features.generators.generator import Candidates, Generator, Inputs
from streamsel.kernels.block import ArrayBlock, ContrastBlock, Indices, ProductBlock, unit
from streamsel.kernels.pairs import PairBlock

_TILE = 512
#: Among more columns than this, a product needs a column of an accepted term.
_MOST_PAIRED = 5000
#: With up to this many columns any may be a numerator; with more, only those of accepted terms.
_FEW = 24
#: Among more columns than this, only pairs with a column of an accepted term are contrasted.
_MANY = 256
#: Unless two columns move together, their difference cannot hide behind them.
_CORRELATED = 0.5


@dataclass(frozen=True)
class Pairs(Generator):
    """The product of every two centred columns, which may matter where neither does alone.

    Two columns that are mostly one value are paired only if chance would bring their other values
    together on a few rows.
    """

    speculative: ClassVar[bool] = True

    def propose(self, inputs: Inputs, terms: Sequence[Expression]) -> list[Candidates]:
        atoms = atoms_of(inputs)
        # Of two columns that meet on enough rows, one is at least this common.
        chosen = np.flatnonzero(atoms.telling**2 >= LEAST_ROWS * atoms.n_rows)
        if len(chosen) * len(atoms.variables) > _MOST_PAIRED**2:
            chosen = _used(terms, atoms)
        version = (inputs.numbers, chosen.tobytes())
        return inputs.cached("pairs", partial(_pairs, atoms, chosen), version=version)


@dataclass(frozen=True)
class Ratios(Generator):
    """One column over a positive one, and the logarithm of that where both are positive."""

    share: ClassVar[float] = 0.125
    speculative: ClassVar[bool] = True

    def propose(self, inputs: Inputs, terms: Sequence[Expression]) -> Iterator[Candidates]:
        atoms = atoms_of(inputs)
        amounts = np.flatnonzero([isinstance(v, Column) for v in atoms.variables])
        amounts = amounts[atoms.distinct[amounts] > 2]
        positive = amounts[atoms.positive[amounts]]
        if not len(positive):
            return

        def blocks() -> tuple[list[Variable], ArrayBlock, ArrayBlock]:
            divisors = [atoms.divisor(j) for j in positive]
            values = np.stack([inputs.values(divisor) for divisor in divisors]).T
            inverses = unit(1 / values)
            np.log(values, out=values)
            logs = (values - values[0]).astype(np.float32)
            return divisors, ArrayBlock(inverses), ArrayBlock(logs)

        divisors, inverses, logs = inputs.cached("ratios", blocks, version=inputs.numbers)
        tops = amounts if len(amounts) <= _FEW else np.intersect1d(amounts, _used(terms, atoms))

        def over_each(j: int) -> Candidates:
            top = atoms.variables[j]
            block = ProductBlock(inputs.scaled(top), inverses)
            return Candidates(
                block, lambda i: Ratio(top, divisors[i]), positive != j, key=top.column
            )

        for j in tops.tolist():
            yield inputs.cached(("ratios", j), partial(over_each, j), version=inputs.numbers)
        left, right = _pairs_with(np.flatnonzero(np.isin(positive, tops)), len(positive))
        yield Candidates(
            ContrastBlock(logs, left, right, np.ones(len(left))),
            lambda i: Ratio(divisors[left[i]], divisors[right[i]], logged=True),
        )


@dataclass(frozen=True)
class Differences(Generator):
    """The difference of two columns that move together, on the scale of the first."""

    share: ClassVar[float] = 0.125
    speculative: ClassVar[bool] = True

    def propose(self, inputs: Inputs, terms: Sequence[Expression]) -> Iterator[Candidates]:
        atoms = atoms_of(inputs)
        count = len(atoms.variables)
        chosen = np.arange(count) if count <= _MANY else _used(terms, atoms)
        key = (inputs.numbers, chosen.tobytes())
        yield inputs.cached("differences", partial(_differences, atoms, chosen), version=key)


def _pairs(atoms: Atoms, chosen: Indices) -> list[Candidates]:
    """Tiles of the chosen variables, each with itself, with the later ones and with the others."""
    telling, others = atoms.telling, np.setdiff1d(np.flatnonzero(atoms.telling), chosen)
    first, rest = (
        [js[at : at + _TILE] for at in range(0, len(js), _TILE)] for js in (chosen, others)
    )
    tiles = [*first, *rest]
    values = [
        atoms.standard[js[0] : js[-1] + 1] if np.ptp(js) < len(js) else atoms.standard[js]
        for js in tiles
    ]

    def paired(a: int, b: int) -> Candidates:
        def product(position: int) -> Expression:
            down, across = divmod(position, len(tiles[b]))
            return Product.of(atoms.factor(tiles[a][down]), atoms.factor(tiles[b][across]))

        allowed = np.outer(telling[tiles[a]], telling[tiles[b]]) >= LEAST_ROWS * atoms.n_rows
        allowed = np.triu(allowed, 1) if a == b else allowed
        return Candidates(PairBlock(values[a], values[b]), product, allowed.ravel(), key=f"{a} {b}")

    return [paired(a, b) for a in range(len(first)) for b in range(a, len(tiles))]


def _differences(atoms: Atoms, chosen: Indices) -> Candidates:
    amount = [not isinstance(v, TimePart) or v.part == "days" for v in atoms.variables]
    usable = (atoms.distinct > 2) & np.array(amount, bool)
    left, right = _pairs_with(chosen, len(usable))
    products = atoms.standard[chosen] @ atoms.standard.T
    correlation = products[np.searchsorted(chosen, left), right] / atoms.n_rows
    kept = usable[left] & usable[right] & (np.abs(correlation) >= _CORRELATED)
    left, right, sign = left[kept], right[kept], np.sign(correlation[kept])

    def make(i: int) -> Expression:
        j, k = sorted((left[i], right[i]))
        rate = float(sign[i]) * float(atoms.scale[j] / atoms.scale[k])
        return Difference(atoms.variables[j], atoms.variables[k], rate=rate)

    return Candidates(ContrastBlock(ArrayBlock(atoms.standard.T), left, right, sign), make)


def _used(terms: Sequence[Expression], atoms: Atoms) -> Indices:
    columns = {name for term in terms for name in term.columns}
    return np.array(sorted(j for name in columns for j in atoms.by_column.get(name, [])), np.intp)


def _pairs_with(chosen: Indices, count: int) -> tuple[Indices, Indices]:
    """Each unordered pair from `range(count)` with a chosen member, once, that member first."""
    left, right = np.repeat(chosen, count), np.tile(np.arange(count), len(chosen))
    once = (left < right) | ~np.isin(right, chosen)
    return left[once], right[once]

"""Generators of terms that read one column."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from streamsel.features.expressions.expression import Expression
from streamsel.features.expressions.levels import LEAST_ROWS, Missing, levels_of, rare_group
from streamsel.features.generators.atoms import atoms_of
from streamsel.features.generators.generator import Candidates, Generator, Inputs
from streamsel.kernels.block import Indices
from streamsel.kernels.sparse import SparseBlock, indicators


@dataclass(frozen=True)
class Levels(Generator):
    """One indicator for each level of each category, and for its nulls. Always in use."""

    share: ClassVar[float] = 0.5

    def propose(self, inputs: Inputs, terms: Sequence[Expression]) -> Iterator[Candidates]:
        block, expressions = level_indicators(inputs)
        yield Candidates(block, expressions.__getitem__)


@dataclass(frozen=True)
class Transforms(Generator):
    """Functions of one column.

    Logs, roots, squares and reciprocals; hinges and steps at quantiles; the levels of numeric
    codes; the parts and cycles of times; flags for missing numbers and for rare levels.
    """

    share: ClassVar[float] = 0.5
    speculative: ClassVar[bool] = True

    def propose(self, inputs: Inputs, terms: Sequence[Expression]) -> Iterator[Candidates]:
        atoms = atoms_of(inputs)
        yield Candidates(atoms.block, atoms.expression, atoms.novel, atoms.groups)
        block, expressions = flag_indicators(inputs)
        yield Candidates(block, expressions.__getitem__)


def level_indicators(inputs: Inputs) -> tuple[SparseBlock, list[Expression]]:
    def make() -> tuple[SparseBlock, list[Expression]]:
        found = [level for name in inputs.categories for level in levels_of(inputs.frame, name)]
        return _as_block(found, inputs)

    return inputs.cached("levels", make, version=inputs.categories)


def flag_indicators(inputs: Inputs) -> tuple[SparseBlock, list[Expression]]:
    def make() -> tuple[SparseBlock, list[Expression]]:
        frame = inputs.frame
        flags: list[Expression | None] = [
            *(Missing(n, "number", bool(np.isinf(frame.numbers(n)).any())) for n in inputs.numbers),
            *(Missing(name, "time") for name in inputs.times),
            *(rare_group(frame, name) for name in inputs.categories),
        ]
        # Columns are often missing together, and one flag speaks for them all.
        found: dict[bytes, tuple[Expression, Indices]] = {}
        for flag in filter(None, flags):
            rows = np.flatnonzero(flag.evaluate(frame) > 0)
            if LEAST_ROWS <= len(rows) <= frame.n_rows - LEAST_ROWS:
                found.setdefault(rows.tobytes(), (flag, rows))
        return _as_block(list(found.values()), inputs)

    return inputs.cached("flags", make, version=(inputs.numbers, inputs.categories, inputs.times))


def _as_block(
    found: list[tuple[Expression, Indices]], inputs: Inputs
) -> tuple[SparseBlock, list[Expression]]:
    matrix = indicators(inputs.frame.n_rows, [rows for _, rows in found])
    return SparseBlock(matrix), [expression for expression, _ in found]

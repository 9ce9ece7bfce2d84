"""Generators of terms that read one column."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from streamsel.features.expressions.expression import Expression
from streamsel.features.expressions.levels import LEAST_ROWS, Missing, levels_of, rare_group
from streamsel.features.generators.atoms import atoms_of
from streamsel.features.generators.generator import Candidates, Generator, Inputs
from streamsel.kernels.block import Indices
from streamsel.kernels.sparse import SparseBlock, indicators

#: A block of indicators, and the expression of each.
Indicators = tuple[SparseBlock, list[Expression]]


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


def level_indicators(inputs: Inputs) -> Indicators:
    levels = (level for name in inputs.categories for level in levels_of(inputs.frame, name))
    return inputs.cached("levels", lambda: _as_block(levels, inputs), version=inputs.categories)


def flag_indicators(inputs: Inputs) -> Indicators:
    return inputs.cached("flags", lambda: _as_block(_flags(inputs), inputs), version=inputs.names)


def _flags(inputs: Inputs) -> Iterable[tuple[Expression, Indices]]:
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
    return found.values()


def _as_block(found: Iterable[tuple[Expression, Indices]], inputs: Inputs) -> Indicators:
    rows = dict(found)
    return SparseBlock(indicators(inputs.frame.n_rows, list(rows.values()))), list(rows)

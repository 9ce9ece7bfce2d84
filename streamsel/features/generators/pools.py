"""Generators of pooled terms: a whole category, a slope by level, and a pair of categories."""

from abc import abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import combinations, product
from typing import ClassVar

import numpy as np

from streamsel.features.expressions.expression import Expression
from streamsel.features.expressions.levels import coded
from streamsel.features.expressions.pooled import ByLevel, Pooled
from streamsel.features.generators.atoms import atoms_of
from streamsel.features.generators.generator import Candidates, Generator, Inputs

#: Fewer levels or cells than this are better read as terms of their own.
_FEWEST_LEVELS = 8
#: With fewer rows than this for each level, it is an identifier, and has nothing to teach.
_ROWS_A_LEVEL = 2
#: The most interactions in a sweep, times the rows. Beyond it they need an accepted term's column.
_MOST_CELLS = 1 << 21


class PoolGenerator(Generator):
    """Proposes designs, which the engine turns into candidates by learning from earlier rows."""

    #: True if its pools are so many that they are scored only in a full sweep.
    costly: ClassVar[bool] = False

    def propose(self, inputs: Inputs, terms: Sequence[Expression]) -> Iterable[Candidates]:
        return ()

    @abstractmethod
    def pools(self, inputs: Inputs, terms: Sequence[Expression]) -> Iterable[Pooled]: ...


@dataclass(frozen=True)
class PooledLevels(PoolGenerator):
    """One term for a whole category, with a shrunken value for each level."""

    name = "pooled levels"

    def pools(self, inputs: Inputs, terms: Sequence[Expression]) -> Iterator[Pooled]:
        for name, levels in _categories(inputs).items():
            if levels >= _FEWEST_LEVELS:
                yield ByLevel((name,))


@dataclass(frozen=True)
class PooledInteractions(PoolGenerator):
    """A shrunken slope for each level of a category, and a value for each cell of two."""

    name = "pooled interactions"
    costly = speculative = True

    def pools(self, inputs: Inputs, terms: Sequence[Expression]) -> Iterable[Pooled]:
        every = inputs.cached(self, partial(_interactions, inputs), version=inputs.names)
        used = {name for term in terms for name in term.columns}
        for involved in (used.intersection, used.issuperset):
            if len(every) * inputs.frame.n_rows > _MOST_CELLS:
                every = [pool for pool in every if involved(pool.columns)]
        return every


def _interactions(inputs: Inputs) -> list[ByLevel]:
    if not (levels := _categories(inputs)):
        return []
    atoms = atoms_of(inputs)
    factors = [atoms.factor(j) for j in np.flatnonzero(atoms.distinct > 1).tolist()]
    found = [ByLevel((a, b)) for a, b in combinations(levels, 2) if levels[a] * levels[b] > 4]
    return found + [ByLevel((name,), factor) for name, factor in product(levels, factors)]


def _categories(inputs: Inputs) -> dict[str, int]:
    """The categories that can be pooled, with the number of their levels."""
    counts = {name: len(coded(inputs.frame, name)[1]) for name in inputs.categories}
    return {n: c for n, c in counts.items() if 2 <= c <= inputs.frame.n_rows / _ROWS_A_LEVEL}

"""Which generators a selection uses."""

import math
from collections.abc import Iterable
from dataclasses import replace

from streamsel.errors import StreamselError
from streamsel.features.generators.generator import Generator
from streamsel.features.generators.pairs import Differences, Pairs, Ratios
from streamsel.features.generators.pools import PooledInteractions, PooledLevels
from streamsel.features.generators.products import Products
from streamsel.features.generators.unary import Levels, Transforms
from streamsel.features.text.pooled import PooledWords
from streamsel.features.text.words import Cooccurrences, Phrases, Reader, Words

#: The account of the source's own numeric columns, which the engine sweeps itself.
COLUMNS = "columns"


def defaults(*, components: bool = True) -> list[Generator]:
    """The generators that `generate=True` stands for, as a list to add to or take from.

    Without `components`, a text's words are not pooled, so each of its terms is one phrase.
    """
    tabular = [Transforms(), Products(), Pairs(), Ratios(), Differences()]
    pooled = [*([PooledWords()] if components else []), PooledLevels(), PooledInteractions()]
    return [*tabular, Phrases(), Cooccurrences(), *pooled]


def expansions() -> list[Generator]:
    """The generators without which some kinds of column would have no candidates."""
    return [Levels(), Words()]


def generators_for(
    generate: bool | Generator | Iterable[Generator], *, text: bool = True
) -> tuple[tuple[Generator, ...], bool]:
    """The generators for a `generate` argument, and whether any does more than expand columns.

    Without `text`, those that read text are left out, so no payout ever waits in their purses.
    """
    if isinstance(generate, bool):
        chosen = defaults() if generate else []
    else:
        chosen = list(generate) if isinstance(generate, Iterable) else [generate]
    for generator in chosen:
        if not isinstance(generator, Generator):
            raise StreamselError(
                "generate must be True, False or a list of generators such as "
                f"[ss.generators.Products()], not {generate!r}."
            )
        if not (isinstance(generator.share, int | float) and 0 < generator.share < math.inf):
            raise StreamselError(
                f"The generator {generator.name!r} has the share {generator.share!r}. "
                "Give it a number above 0, or leave the generator out."
            )
    lacking = [e for e in expansions() if not any(isinstance(g, type(e)) for g in chosen)]
    generators = _reading_alike([*lacking, *chosen])
    names = [COLUMNS, *(generator.name for generator in generators)]
    if repeated := sorted({name for name in names if names.count(name) > 1}):
        raise StreamselError(f"Two generators are named {repeated[0]!r}. Give each its own name.")
    expanding = tuple(type(generator) for generator in expansions())
    used = tuple(g for g in generators if text or not isinstance(g, Words | Reader))
    return used, not all(isinstance(g, expanding) for g in chosen)


def _reading_alike(generators: list[Generator]) -> list[Generator]:
    """With the companions of `Words`, and its settings handed to every other reader of text."""
    words = next(g for g in generators if isinstance(g, Words))
    alike = [replace(g, words=words) if isinstance(g, Reader) else g for g in generators]
    return [*alike, *words.companions()]

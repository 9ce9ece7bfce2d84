"""Which generators a selection uses, and with what shares of the wealth."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from streamsel.errors import StreamselError
from streamsel.features.generators.atoms import atoms_of
from streamsel.features.generators.generator import Generator, Inputs
from streamsel.features.generators.pairs import Differences, Pairs, Ratios
from streamsel.features.generators.pools import PooledInteractions, PooledLevels
from streamsel.features.generators.products import Products
from streamsel.features.generators.unary import Levels, Transforms
from streamsel.features.text.pooled import PooledWords
from streamsel.features.text.words import Cooccurrences, Phrases, Reader, Words

#: The account of the source's own numeric columns, which the engine sweeps itself.
COLUMNS = "columns"
#: Without these, some kinds of column would have no candidates.
_ALWAYS = Levels, Words
#: A column brings half of its stake to the speculative generators if so many rows can show it.
_HALF_ROWS = 300


def defaults(*, components: bool = True) -> list[Generator]:
    """The generators that `generate=True` stands for, as a list to add to or take from.

    Without `components`, a text's words are not pooled, so each of its terms is one phrase.
    """
    tabular = [Transforms(), Products(), Pairs(), Ratios(), Differences()]
    pooled = [*([PooledWords()] if components else []), PooledLevels(), PooledInteractions()]
    return [*tabular, Phrases(), Cooccurrences(), *pooled]


def generators_for(
    generate: bool | Generator | Iterable[Generator], *, text: bool = True
) -> tuple[tuple[Generator, ...], bool]:
    """The generators for a `generate` argument, and whether any does more than expand columns.

    The settings of `Words` go to every other reader of text. Without `text`, those are all left
    out, so no payout ever waits in their purses.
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
    listed = [kind() for kind in _ALWAYS if not any(isinstance(g, kind) for g in chosen)] + chosen
    words = next(g for g in listed if isinstance(g, Words))
    generators = [replace(g, words=words) if isinstance(g, Reader) else g for g in listed]
    generators += words.companions()
    names = [COLUMNS, *(generator.name for generator in generators)]
    if repeated := sorted({name for name in names if names.count(name) > 1}):
        raise StreamselError(f"Two generators are named {repeated[0]!r}. Give each its own name.")
    used = tuple(g for g in generators if text or not isinstance(g, Words | Reader))
    return used, not all(isinstance(g, _ALWAYS) for g in chosen)


def shares_of(generators: Sequence[Generator], inputs: Inputs, n_rows: int) -> dict[str, float]:
    """Those of the speculative generators, by name. The inputs may be a subset of the `n_rows`.

    Wealth goes where the data can repay it. A column shows its effect only on the rows outside its
    fullest bin: nearly all of them if it is continuous, and a handful if it counts a rare word. Few
    such rows seldom repay a search for shapes and products, and a shape that wins there by luck
    takes a plain column's place.
    """
    if not (speculative := [generator for generator in generators if generator.speculative]):
        return {}
    held, labelled = inputs.frame.n_rows, len(inputs.categories) + len(inputs.texts)
    stored = [np.diff(matrix.values.tocsc().indptr) for matrix in inputs.sparse]
    telling = np.concatenate([atoms_of(inputs).telling, *stored, np.full(labelled, held)])
    rows = telling[telling > 0] * n_rows / held if telling.any() else np.array([n_rows])
    repaid = float(np.mean(1 / (1 + np.square(_HALF_ROWS / rows))))
    return {generator.name: generator.share * repaid for generator in speculative}

"""Which generators a selection uses."""

from collections.abc import Iterable

from streamsel.errors import StreamselError
from streamsel.features.generator import Generator
from streamsel.features.pairs import Differences, Pairs, Ratios
from streamsel.features.products import Products
from streamsel.features.unary import Levels, Transforms

#: The account of the source's own numeric columns, which the engine sweeps itself.
COLUMNS = "columns"


def defaults() -> list[Generator]:
    """The generators that `generate=True` stands for, as a list to add to or take from."""
    return [Transforms(), Products(), Pairs(), Ratios(), Differences()]


def expansions() -> list[Generator]:
    """The generators without which some kinds of column would have no candidates."""
    return [Levels()]


def generators_for(
    generate: bool | Generator | Iterable[Generator],
) -> tuple[tuple[Generator, ...], bool]:
    """The generators for a `generate` argument, and whether any does more than expand columns."""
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
    lacking = [e for e in expansions() if not any(isinstance(g, type(e)) for g in chosen)]
    names = [COLUMNS, *(generator.name for generator in (*lacking, *chosen))]
    if repeated := sorted({name for name in names if names.count(name) > 1}):
        raise StreamselError(f"Two generators are named {repeated[0]!r}. Give each its own name.")
    expanding = tuple(type(generator) for generator in expansions())
    return (*lacking, *chosen), not all(isinstance(g, expanding) for g in chosen)

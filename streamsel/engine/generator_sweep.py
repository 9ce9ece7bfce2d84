"""A sweep of the generators' candidates: their counts, and a shortlist of the strongest."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import islice, repeat
from operator import itemgetter

import numpy as np

from streamsel.engine.column_sweep import top
from streamsel.engine.shortlist import Survivor
from streamsel.errors import StreamselError
from streamsel.features.expressions.expression import Expression
from streamsel.features.generators.generator import Candidates, Generator, Inputs
from streamsel.kernels.block import Indices, Probes, Singles
from streamsel.kernels.threads import in_threads

#: Survivors of one generator in one sweep; in one of its blocks; and in one group.
_MOST, _MOST_IN_BLOCK, _MOST_IN_GROUP = 200, 50, 2
#: Survivors whatever their scores, so that an empty model can list its nearest misses.
_FEWEST = 3
_BLOCKS_AT_ONCE = 16


def sweep_generator(
    generator: Generator,
    inputs: Inputs,
    terms: Sequence[Expression],
    probes: Callable[[], Sequence[Probes]],
    floor: float,
    tick: Callable[[], None],
) -> tuple[int, list[Survivor]]:
    """How many candidates a generator has, and those whose estimated score reaches `floor`."""
    count, found = 0, list[tuple[float, Candidates, int]]()
    proposed = _proposals(generator, inputs, terms)
    while blocks := list(islice(proposed, _BLOCKS_AT_ONCE)):
        work = partial(_strongest, probes(), floor)
        for candidates, (positions, scores) in zip(blocks, in_threads(work, blocks), strict=True):
            count += candidates.count
            found += zip(scores.tolist(), repeat(candidates), positions.tolist())
        found = sorted(found, key=itemgetter(0), reverse=True)[:_MOST]
        tick()
    name = generator.name
    return count, [_survivor(name, inputs, *one) for one in found]


def _survivor(name: str, inputs: Inputs, score: float, among: Candidates, at: int) -> Survivor:
    sketch = partial(among.block.sketch, at) if among.block.sketches else None
    make = partial(_wanted, inputs, among.expression, at)
    return Survivor(name, score, score, make, sketch=sketch)


def _proposals(
    generator: Generator, inputs: Inputs, terms: Sequence[Expression]
) -> Iterator[Candidates]:
    for candidates in generator.propose(inputs, terms):
        if not isinstance(candidates, Candidates):
            raise StreamselError(
                f"The generator {generator.name!r} proposed a {type(candidates).__name__}. "
                "It must yield Candidates, such as Candidates.of(expressions, inputs)."
            )
        if candidates.count:
            yield candidates


def _strongest(
    probes: Sequence[Probes], floor: float, candidates: Candidates
) -> tuple[Indices, Singles]:
    with np.errstate(all="ignore"):
        scores = candidates.block.scores(probes[0])
        for channel in probes[1:]:
            np.fmax(scores, candidates.block.scores(channel), out=scores)
    if candidates.allowed is not None:
        scores *= candidates.allowed
    chosen = np.flatnonzero(scores >= floor)
    if len(chosen) < _FEWEST:
        chosen = top(scores, _FEWEST)
    chosen = chosen[np.argsort(-scores[chosen], kind="stable")]
    if candidates.groups is not None:
        order = np.argsort(candidates.groups[chosen], kind="stable")
        groups = candidates.groups[chosen[order]]
        place = np.arange(len(groups)) - np.searchsorted(groups, groups)
        chosen = chosen[np.sort(order[place < _MOST_IN_GROUP])]
    chosen = chosen[:_MOST_IN_BLOCK]
    return chosen, np.minimum(scores[chosen], np.float32(1e30))


def _wanted(inputs: Inputs, make: Callable[[int], Expression], position: int) -> Expression | None:
    expression = make(position)
    if inputs.dialect is not None:
        try:
            expression.sql(inputs.dialect)
        except StreamselError:
            return None
    return expression

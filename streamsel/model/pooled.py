"""The fit of a model that has pooled terms, whose values are learnt along with it."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from streamsel.data.frame import Floats, Frame
from streamsel.data.row_keys import repeated_rows, row_keys, row_ranks
from streamsel.data.schema import kind_of
from streamsel.features.expressions.expression import Expression
from streamsel.features.expressions.pooled import Pooled
from streamsel.features.text.phrases import TextTerm
from streamsel.inference.fit import WorkingFit
from streamsel.inference.pooling import Turns, cross_fit, twins
from streamsel.inference.sample import Sample


class Learnt(NamedTuple):
    """A term with its values, and the column that stands for it in a fit to the training rows."""

    expression: Expression
    column: Floats


def turns_for(
    frame: Frame, names: Sequence[str], sample: Sample, seed: int, *, identifying: bool = False
) -> Turns:
    """Rows may be twins if they agree in the columns `names`. In `identifying` ones, they are."""
    keys = row_keys(frame, names)
    repeated = np.ones(len(keys), bool) if identifying else repeated_rows(frame, names, keys)
    return Turns.of(
        sample.dependence, twins(keys, repeated, sample.y), row_ranks(keys, sample.y), seed
    )


def learn(pool: Pooled, frame: Frame, fit: WorkingFit, turns: Turns) -> Learnt:
    """What the pool adds to `fit`."""
    channel = fit.channels[pool.channel]
    values, column = cross_fit(pool.pool(frame), channel, turns)
    return Learnt(pool.fitted(frame, values), column)


def learn_all(
    expressions: Sequence[Expression], frame: Frame, sample: Sample, seed: int = 0
) -> list[Learnt]:
    """Each term on these rows. The pooled ones learn, in turn, what the others leave."""
    found = {e: Learnt(e, e.evaluate(frame)) for e in expressions if not isinstance(e, Pooled)}
    if pools := [e for e in expressions if isinstance(e, Pooled)]:
        names = [name for name in frame.columns if kind_of(frame.raw(name).type)]
        fit, turns = sample.fit(), turns_for(frame, sorted(names), sample, seed)
        fit.extend(design_of(list(found.values()), len(sample)))
        for pool in pools:
            own = (
                turns_for(frame, pool.columns, sample, seed, identifying=True)
                if isinstance(pool, TextTerm)
                else turns
            )
            found[pool] = learn(pool, frame, fit, own)
            if pool is not pools[-1]:
                fit.add(found[pool].column)
    return [found[expression] for expression in expressions]


def design_of(terms: Sequence[Learnt], n_rows: int) -> Floats:
    columns = np.empty((n_rows, len(terms)), order="F")
    for position, term in enumerate(terms):
        columns[:, position] = term.column
    return columns

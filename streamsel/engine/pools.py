"""Pooled candidates in a selection: their sweep, and the columns that stand for them in its fit."""

import base64
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from streamsel.data.frame import Floats
from streamsel.data.storage import Json
from streamsel.engine.shortlist import Survivor
from streamsel.features.expressions.expression import Expression
from streamsel.features.expressions.pooled import Pooled
from streamsel.features.generators.generator import Inputs
from streamsel.features.generators.pools import PoolGenerator
from streamsel.features.text.phrases import TextTerm
from streamsel.inference.channel import Channel
from streamsel.inference.fit import WorkingFit
from streamsel.inference.pooling import Turns, forward
from streamsel.inference.sample import Sample
from streamsel.model.pooled import learn, learn_all, turns_for

#: The most survivors of one generator in a sweep. Each keeps its values.
_MOST = 40


class Pools:
    """A pooled term is tested by its forward values, and fitted by its cross-fitted ones."""

    def __init__(self, inputs: Inputs, sample: Sample) -> None:
        self._inputs, self._sample = inputs, sample
        self._columns: dict[Expression, Floats] = {}

    def values(self, expression: Expression) -> Floats:
        """What stands for a term of any kind in the fit."""
        if isinstance(expression, Pooled):
            return self._columns[expression]
        return self._inputs.values(expression)

    def proposed(
        self, generator: PoolGenerator, terms: Sequence[Expression], fit: WorkingFit
    ) -> list[Pooled]:
        """A generator's candidates: its pools, for each class, but for those in the model."""
        inside = set(terms)
        pools = _for_each_class(generator.pools(self._inputs, terms), len(fit.channels))
        return [pool for pool in pools if pool not in inside]

    def strongest(
        self, generator: str, pools: Iterable[Pooled], fit: WorkingFit, floor: float
    ) -> list[Survivor]:
        """Those whose score reaches `floor`."""
        found, frame = list[Survivor](), self._inputs.frame
        for pool in pools:
            channel, turns = fit.channels[pool.channel], self._turns(pool)
            values = forward(pool.pool(frame), channel, turns)
            if (score := _score(values, channel)) >= floor:
                found.append(Survivor(generator, score, score, pool.unbounded, values=values))
                found = sorted(found, key=lambda survivor: -survivor.score)[:_MOST]
        return found

    def cross_fit(self, pool: Pooled, fit: WorkingFit) -> Floats:
        """The column for a pool that has passed, learnt from what `fit` leaves."""
        self._columns[pool] = learn(pool, self._inputs.frame, fit, self._turns(pool)).column
        return self._columns[pool]

    def relearn(self, terms: Sequence[Expression]) -> None:
        """Columns for the pooled terms of an earlier model, whose values have seen the target."""
        learnt = learn_all(terms, self._inputs.frame, self._sample, self._inputs.seed)
        pairs = zip(terms, learnt, strict=True)
        self._columns = {term: found.column for term, found in pairs if isinstance(term, Pooled)}

    def state(self, terms: Sequence[Expression]) -> list[Json]:
        return [
            {"term": term.to_json(), "column": base64.b64encode(column.astype("<f8").data).decode()}
            for term, column in self._columns.items()
            if term in terms
        ]

    def restore(self, state: Iterable[Json]) -> None:
        for saved in state:
            column = np.frombuffer(base64.b64decode(saved["column"]), "<f8")
            self._columns[Expression.from_json(saved["term"])] = column

    def _turns(self, pool: Pooled) -> Turns:
        """A text that repeats is a twin, whatever the other columns hold."""
        inputs, text = self._inputs, isinstance(pool, TextTerm)
        names = pool.columns if text else inputs.names
        make = partial(turns_for, inputs.frame, names, self._sample, inputs.seed, identifying=text)
        return inputs.cached(("turns", names), make)


def _for_each_class(pools: Iterable[Pooled], classes: int) -> Iterable[Pooled]:
    if classes == 1:
        return pools
    return (replace(p, of_class=k) for p in pools for k in range(classes))  # type: ignore[type-var]


def _score(values: Floats, channel: Channel) -> float:
    """The squared deviate of forward values that predict, and 0 for those that mislead."""
    weighted = values if channel.weight is None else values * channel.weight
    variance = channel.dispersion * float(weighted @ values)
    return max(float(values @ channel.residual), 0.0) ** 2 / variance if variance > 0 else 0.0

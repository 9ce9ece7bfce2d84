"""Pooled candidates in a search: their scores, and the columns that stand for them in its fit.

A pooled term is tested by its forward values, and fitted by its cross-fitted ones.
"""

import base64
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from heapq import nlargest

import numpy as np
import pyarrow as pa

from streamsel.data.frame import Floats, Frame
from streamsel.data.storage import Json
from streamsel.engine.batches import ROW, uniform
from streamsel.engine.rows import Rows, TermDesign
from streamsel.engine.selection import Selection
from streamsel.features.expressions.expression import Expression
from streamsel.features.expressions.pooled import ByLevel, Pooled
from streamsel.features.generators.pools import PoolGenerator
from streamsel.features.text.phrases import TextTerm
from streamsel.inference.design import Tile
from streamsel.inference.fit import Fit, fitted
from streamsel.inference.offsets import OffsetTest, best_multiple
from streamsel.inference.pooling import forward
from streamsel.inference.sample import Sample
from streamsel.inference.tails import log_normal_tail
from streamsel.kernels.block import Indices
from streamsel.model.pooled import learn, turns_of

#: So many interactions are learnt forward in a sweep, if their sums by cell give this deviate.
#: The sums use every row to predict every other, so they seldom show less than the test does.
_LEARNT_FORWARD, _LEAST_PROMISE = 4, 2.0
#: An offset with this Wald statistic is not fitted again to see whether it can go.
_PLAINLY_NEEDED = 30.0


@dataclass(frozen=True, eq=False)
class StandIn(Expression):
    """`values` on the rows that a pool has learnt from, and the pool itself on any others.

    If those are not all the rows, `rows` holds their positions in the source.
    """

    pool: Expression
    values: Floats
    rows: Floats | None

    @property
    def columns(self) -> tuple[str, ...]:
        return self.pool.columns

    @property
    def name(self) -> str:
        return self.pool.name

    def evaluate(self, frame: Frame) -> Floats:
        if self.rows is None or np.array_equal(self.rows, positions := frame.numbers(ROW)):
            return self.values
        places = np.minimum(np.searchsorted(self.rows, positions), len(self.rows) - 1)
        values, own = self.pool.evaluate(frame), self.rows[places] == positions
        values[own] = self.values[places[own]]
        return values


@dataclass(frozen=True, eq=False)
class ClassForward(StandIn):
    """The n × K forward scores of a pool for all classes. They have a test, and no column."""

    turns: Indices
    _tests: dict[Fit, OffsetTest] = field(default_factory=dict)

    def evaluate(self, frame: Frame) -> Floats:
        return np.zeros(frame.n_rows)

    def test(self, fit: Fit) -> OffsetTest:
        if fit not in self._tests:
            self._tests.clear()
            self._tests[fit] = OffsetTest(self.values, fit)
        return self._tests[fit]


class Pools:
    def __init__(self, rows: Rows) -> None:
        self._rows, self._inputs = rows, rows.inputs
        self._stand_ins: dict[Expression, StandIn] = {}
        #: Whether a pool may have one term for all classes. Else it has one for each.
        self.joint = False
        #: Such terms are offsets of the fit, each with its stand-in and what multiplies that.
        self.offsets: dict[Expression, tuple[StandIn, float]] = {}

    def standing_for(self, term: Expression) -> Expression:
        return self._stand_ins[term] if isinstance(term, Pooled) else term

    def lacks(self, term: Expression) -> bool:
        return isinstance(term, Pooled) and term not in self._stand_ins

    def proposed(self, generator: PoolGenerator, terms: Sequence[Expression]) -> list[Pooled]:
        """A generator's candidates: its pools, for each class, but for those in the model."""
        self.keep_only(terms)
        pools = generator.pools(self._inputs, [*terms, *self.offsets])
        if (classes := len(self._rows.response.likelihood.start)) > 1:
            pools = [form for pool in pools for form in pool.for_classes(classes, self.joint)]
        held = [*self._stand_ins, *self.offsets]
        return [pool for pool in pools if pool not in held]

    def promising(self, pools: Sequence[Pooled], fit: Fit) -> list[Pooled]:
        """Those worth a forward pass. Interactions are screened by their sums by cell."""
        frame, chosen, screened = self._inputs.frame, [], []
        for pool in pools:
            if isinstance(pool, ByLevel) and (pool.factor or pool.categories[1:]):
                channel = fit.channels[pool.of_class]
                screened.append((pool.promise(frame, channel.residual, channel.row_weights), pool))
            else:
                chosen.append(pool)
        best = nlargest(_LEARNT_FORWARD, screened, key=lambda pair: pair[0])
        return chosen + [pool for promise, pool in best if promise > _LEAST_PROMISE]

    def scored(self, pool: Pooled, fit: Fit) -> tuple[float, StandIn]:
        """Its forward values, and their squared deviate: 0 if they mislead."""
        frame, channel = self._inputs.frame, fit.channels[pool.of_class]
        turns = turns_of(pool, frame, self._inputs.names, fit.response.sample)
        values = forward(pool.pool(frame), fit if pool.per_class else channel, turns)
        if pool.per_class:
            joint = ClassForward(pool, values, None, turns.turns)
            return joint.test(fit).statistic, joint
        variance = channel.dispersion * float(channel.row_weights @ values**2)
        score = max(float(values @ channel.residual), 0.0) ** 2 / variance if variance > 0 else 0.0
        return score, StandIn(pool, values, _positions(frame))

    def learn(self, pool: Expression, fit: Fit) -> None:
        """From what `fit` leaves. A table of levels learns from as many rows as memory allows."""
        assert isinstance(pool, Pooled)
        self._rows.store.fetch(pool.columns)
        frame, sample, names = self._inputs.frame, fit.response.sample, self._inputs.names
        channel = fit.channels[pool.of_class]
        if (batches := self._rows.batches) is not None and not isinstance(pool, TextTerm):
            assert isinstance(fit.design, TermDesign)
            work = partial(_gathered, fit.coefficients, pool, batches.narrow_rows / batches.n_rows)
            frame, names = Frame(fit.design.total(work, pool.columns).table()), pool.columns
            y, residual, weight = (frame.numbers(name) for name in _GATHERED)
            sample, channel = (
                Sample(np.arange(len(y)), y, sample.family),
                replace(channel, residual=residual, weight=weight),
            )
        turns = turns_of(pool, frame, names or pool.columns, sample)
        learnt = learn(pool, frame, fit if pool.per_class else channel, turns)
        if pool.per_class:
            self.offsets[pool] = StandIn(*learnt, _positions(frame)), 1.0
        else:
            self._stand_ins[pool] = StandIn(*learnt, _positions(frame))

    def learn_missing(self, terms: Sequence[Expression]) -> None:
        """Each pooled term that has no stand-in learns, in turn, what the other terms leave."""
        for pool in filter(self.lacks, terms):
            known = [self.standing_for(term) for term in terms if not self.lacks(term)]
            self.learn(pool, fitted(self._rows.design(known)))

    def keep_only(self, terms: Sequence[Expression]) -> None:
        self._stand_ins = {pool: one for pool, one in self._stand_ins.items() if pool in terms}

    def fit_offsets(self, selection: Selection, fit: Fit) -> Fit:
        """The fit beside the selection's offsets, which are learnt if new and dropped if idle."""
        for held in list(selection.offsets):
            if new := (pool := held.expression) not in self.offsets:
                self.learn(pool, fit)
            stand_in, multiple = self.offsets[pool]
            refit = partial(self._with_multiple, fit, pool)
            multiple, error, fit = best_multiple(stand_in.values, multiple, refit)
            # Scores that nearly separate the classes have a small Wald statistic.
            if new or (multiple / error) ** 2 > _PLAINLY_NEEDED:
                continue
            without = refit(0.0)
            gain = max(2 * (without.gradient.loss - fit.gradient.loss), 0.0)
            if selection.drop_offset(held, float(log_normal_tail(gain))):
                del self.offsets[pool]
            fit = refit(multiple) if pool in self.offsets else without
        return fit

    def state(self, terms: Sequence[Expression]) -> list[Json]:
        self.keep_only(terms)
        every = {term: (one, None) for term, one in self._stand_ins.items()} | self.offsets
        return [
            {"term": term.to_json(), "column": _packed(one.values), "multiple": multiple}
            | ({"learnt": one.pool.to_json()} if term.per_class or one.rows is not None else {})
            | ({} if one.rows is None else {"rows": _packed(one.rows)})
            for term, (one, multiple) in every.items()
        ]

    def restore(self, state: Iterable[Json]) -> None:
        for saved in state:
            term, values = Expression.from_json(saved["term"]), _unpacked(saved["column"])
            learnt = Expression.from_json(saved["learnt"]) if "learnt" in saved else term
            rows = _unpacked(saved["rows"]) if "rows" in saved else None
            if term.per_class:
                scores = values.reshape(self._inputs.frame.n_rows, -1)
                self.offsets[term] = StandIn(learnt, scores, rows), saved["multiple"]
                self._rows.shift(list(self.offsets.values()))
            else:
                self._stand_ins[term] = StandIn(learnt, values, rows)

    def _with_multiple(self, fit: Fit, pool: Expression, multiple: float) -> Fit:
        self.offsets[pool] = self.offsets[pool][0], multiple
        self._rows.shift([pair for pair in self.offsets.values() if pair[1]])
        return fitted(fit.design.beside(self._rows.response), fit.coefficients)


_GATHERED = ("(target)", "(residual)", "(weight)")


@dataclass(frozen=True)
class _Gathered:
    tables: tuple[pa.Table, ...]

    def __add__(self, other: "_Gathered") -> "_Gathered":
        return _Gathered((*self.tables, *other.tables))

    def table(self) -> pa.Table:
        return pa.concat_tables(self.tables).combine_chunks()


def _gathered(coefficients: Floats, pool: Pooled, share: float, tile: Tile) -> _Gathered:
    """A share of a batch's rows: the pool's columns, and what the fit leaves of the target."""
    frame, point = tile.memo["frame"], tile.point(coefficients)
    columns = {name: frame.raw(name) for name in (ROW, *pool.columns)}
    left = tile.observed.y, point.score[pool.of_class], point.floored_information()[pool.of_class]
    table = pa.table(columns | dict(zip(_GATHERED, left, strict=True)))
    return _Gathered((table.take(np.flatnonzero(uniform(table[ROW]) < share)),))


def _positions(frame: Frame) -> Floats | None:
    return frame.numbers(ROW) if ROW in frame.columns else None


def _packed(values: Floats) -> str:
    return base64.b64encode(values.astype("<f8").tobytes()).decode()


def _unpacked(text: str) -> Floats:
    return np.frombuffer(base64.b64decode(text), "<f8")

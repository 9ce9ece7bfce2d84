"""Selection by hand: the caller chooses each candidate after seeing the last outcome."""

from dataclasses import replace
from typing import Any

import pyarrow as pa

from streamsel.data.schema import ColumnSpec, Schema, kind_of
from streamsel.data.source import LoadedShard, Source
from streamsel.engine.freezing import freeze
from streamsel.engine.options import Uses
from streamsel.engine.problem import pose
from streamsel.engine.selection import Decision, Selection
from streamsel.engine.start import STREAM_OFFSET
from streamsel.engine.store import Store
from streamsel.errors import StreamselError
from streamsel.features.expressions.variables import as_given
from streamsel.features.generators.generator import Inputs
from streamsel.fitted import Model, model_of
from streamsel.inference.roles import Roles, as_column
from streamsel.investing.auction import Auction
from streamsel.investing.investor import Investor
from streamsel.investing.rules import Rule, Universal, check_for_selection


class Selector:
    """Tests candidates one at a time against the model so far, under one wealth.

    A candidate may be chosen in the light of earlier outcomes, but not by looking at `y`.

    >>> import numpy as np
    >>> x, noise, error = np.random.default_rng(0).normal(size=(3, 200))
    >>> selector = Selector(2 * x + error)
    >>> selector.offer("noise", noise).accepted, selector.offer("x", x).accepted
    (False, True)
    >>> [term.name for term in selector.model().terms]
    ['x']
    """

    def __init__(
        self,
        y: Any,
        *,
        alpha: float = 0.05,
        family: Any = "auto",
        positive: Any = None,
        rule: str | Rule = "auto",
        weights: Any = None,
        cluster: Any = None,
        time: Any = None,
        exposure: Any = None,
        trials: Any = None,
        frequency: Any = None,
        event: Any = None,
    ) -> None:
        rule = Universal(offset=STREAM_OFFSET) if rule == "auto" else rule
        check_for_selection(rule)
        self._investor = Investor(rule, alpha=alpha)
        target = as_column(y, "y")
        roles = Roles(
            target,
            family,
            positive,
            weights=weights,
            cluster=cluster,
            time=time,
            exposure=exposure,
            trials=trials,
            frequency=frequency,
            event=event,
        )
        self._problem = pose(_Rows(len(target)), roles, Uses(), 0.0, 0)
        self._store = Store(self._problem)
        values, books = Inputs(self._store.frame).values, Auction({}, (), alpha, 0.0)
        self._selection = Selection(
            self._problem.sample.fit(), values, books, self._investor, "offered"
        )

    @property
    def wealth(self) -> float:
        return self._investor.wealth

    @property
    def level(self) -> float:
        """The level at which the next candidate will be tested."""
        return self._investor.level

    def offer(self, name: str, values: Any) -> Decision:
        """Pay for one test of a numeric column, and admit it if it passes. NaN is missing."""
        store, selection, name = self._store, self._selection, str(name)
        column = as_column(values, name, self._problem.source.n_rows)
        if kind_of(column.type) not in ("number", "time"):
            raise StreamselError(
                f"{name!r} holds labels. Offer each level as a column of 0 and 1, or use select."
            )
        if name in store:
            raise StreamselError(
                f"{name!r} is already in the model. Give each candidate its own name."
            )
        store.hold(name, pa.concat_arrays(getattr(column, "chunks", [column])))
        try:
            return selection.offer(as_given(store.frame, name))
        finally:
            store.release(set(store.frame.columns) - {t.columns[0] for t in selection.expressions})

    def model(self) -> Model:
        """The model so far. It predicts from a table with the accepted names."""
        selection, store, problem = self._selection, self._store, self._problem
        stopped = "No further candidate was offered."
        trail = selection.trail(self._investor.rule.name, stopped, complete=True)
        schema = Schema(
            tuple(ColumnSpec(name, store.kind(name) or "number") for name in store.frame.columns)
        )
        model = freeze(selection, trail, store.frame, problem.sample, schema)
        notes, arrays = problem.sample.notes, problem.roles.arrays
        return model_of(
            replace(model, array_roles=arrays, notes=notes, warnings=problem.sample.cautions)
        )


class _Rows(Source):
    """A source with rows and no columns."""

    def __init__(self, n_rows: int) -> None:
        self._n_rows = n_rows

    @property
    def n_rows(self) -> int:
        return self._n_rows

    def shards(self) -> Any:
        return iter(list[LoadedShard]())

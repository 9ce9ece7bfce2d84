"""Selection by hand: the caller chooses each candidate after seeing the last outcome."""

import math
from dataclasses import replace
from typing import Any

import pyarrow as pa

from streamsel.api import Names, column_names
from streamsel.connectors.codes import without_codes
from streamsel.connectors.tables.source import MemorySource
from streamsel.data.schema import ColumnSpec, Schema, kind_of
from streamsel.engine.freeze import freeze
from streamsel.engine.memory import Budget
from streamsel.engine.options import Options, Uses
from streamsel.engine.problem import pose
from streamsel.engine.search import Search
from streamsel.engine.selection import Decision, Selection
from streamsel.engine.start import STREAM_OFFSET
from streamsel.errors import StreamselError
from streamsel.fitted import Model, model_of
from streamsel.inference.roles import Roles, as_column
from streamsel.investing.auction import Auction
from streamsel.investing.investor import Investor
from streamsel.investing.rules import Rule, Universal, check_for_selection


class Selector:
    """Tests candidates one at a time against the model so far, under one wealth.

    A candidate may be chosen in the light of earlier outcomes, but not by looking at `y`.
    The checks of the data apply, but not to the names in `as_is`, where "target" stands for `y`.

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
        as_is: Names = (),
    ) -> None:
        rule = Universal(offset=STREAM_OFFSET) if rule == "auto" else rule
        check_for_selection(rule)
        self._investor = Investor(rule, alpha=alpha)
        target = as_column(y, "y")
        roles = Roles(
            target, family, positive, weights, cluster, time, exposure, trials, frequency, event
        )
        options, uses = Options(alpha, None, (), False), Uses(as_is=column_names("as_is", as_is))
        source = MemorySource([pa.table({"y": target}).select([])])
        source.repeatable = False  # So each column is checked when it is offered.
        problem = pose(source, roles, uses, 0.0, options, Budget(math.inf, 0, False))
        selection = Selection(Auction({}, (), alpha, 0.0), self._investor, "offered")
        self._search = Search(problem, options, selection)
        self._search.restart()
        #: How to read the columns that had codes for missing.
        self._specs: dict[str, ColumnSpec] = {}

    @property
    def wealth(self) -> float:
        return self._investor.wealth

    @property
    def level(self) -> float:
        """The level at which the next candidate will be tested."""
        return self._investor.level

    def offer(self, name: str, values: Any) -> Decision:
        """Pay for one test of a numeric column, and admit it if it passes. NaN is missing."""
        search, store, name = self._search, self._search.store, str(name)
        column = as_column(values, name, search.problem.source.n_rows)
        if kind_of(column.type) not in ("number", "time"):
            raise StreamselError(
                f"{name!r} holds labels. Offer each level as a column of 0 and 1, or use select."
            )
        if name in store:
            raise StreamselError(
                f"{name!r} is already in the model. Give each candidate its own name."
            )
        given = MemorySource([pa.table({name: column})])
        source = without_codes(given, search.problem.uses.as_is)
        self._specs.pop(name, None)
        if source is not given:
            column, (self._specs[name],) = source.read([name])[0], source.schema([name]).columns
            search.journal.note(*source.notes)
        store.hold(name, pa.concat_arrays(getattr(column, "chunks", [column])))
        try:
            return search.offer(search.rows.plain(name))
        finally:
            used = {term.columns[0] for term in search.selection.expressions}
            store.release(set(store.frame.columns) - used)

    def model(self) -> Model:
        """The model so far. It predicts from a table with the accepted names."""
        selection, store, problem = self._search.selection, self._search.store, self._search.problem
        stopped = "No further candidate was offered."
        trail = selection.trail(self._investor.rule.name, stopped, complete=True)
        specs = (ColumnSpec(name, store.kind(name) or "number") for name in store.frame.columns)
        schema = Schema(tuple(self._specs.get(spec.name, spec) for spec in specs))
        model = freeze(self._search, trail, schema)[0]
        notes = (*problem.sample.notes, *self._search.journal.notes)
        return model_of(replace(model, notes=notes, warnings=problem.sample.cautions))

"""A fitted policy: which column to ask for next, when to stop, and what to predict."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from numbers import Number
from types import MappingProxyType
from typing import Any

import numpy as np
import pyarrow as pa

from streamsel.acquire.policy_file import read_strategy, write_strategy
from streamsel.acquire.serving import batch, report
from streamsel.acquire.serving.budget import resolve_budget
from streamsel.acquire.serving.case import NO_LOT, Case, resume
from streamsel.acquire.serving.costs import total_price
from streamsel.acquire.serving.frontier import Plan, lots
from streamsel.acquire.serving.pool import as_array
from streamsel.acquire.serving.strategy import Strategy
from streamsel.data.progress import Progress, progress_display
from streamsel.data.storage import Json, PathLike
from streamsel.errors import StreamselError, log


class Policy:
    """Made by `fit` or `load`. It runs on the CPU in double precision, wherever it was trained."""

    def __init__(self, strategy: Strategy) -> None:
        self._strategy = strategy
        outcome, provenance = strategy.outcome, strategy.provenance
        #: The columns that it may ask for.
        self.columns = strategy.pool.columns
        self.method, self.family, self.classes = strategy.method, outcome.family, outcome.classes
        #: What the frontier's `score` is: AUC, accuracy or R².
        self.metric = outcome.metric
        #: The mean cost when no budget is given.
        self.default_cost = strategy.frontier.default_cost
        self.target, self.key, self.missing = provenance.target, provenance.key, provenance.missing
        self.schema, self.notes = provenance.schema, provenance.notes
        #: The cost of each pair of a truth and a decision that has one.
        self.error_costs = outcome.priced_errors
        #: The price of the whole pool, bought in the cheapest order.
        self.full_cost = total_price(strategy.pool.prices)

    @property
    def costs(self) -> Mapping[str, float]:
        """The fit's prices, before any discount. Give today's to `run` or `start`."""
        pairs = zip(self.columns, self._strategy.pool.prices, strict=True)
        return MappingProxyType({name: price.cost for name, price in pairs})

    def run(
        self,
        data: Any,
        *,
        mean_cost: float | None = None,
        max_cost: float | None = None,
        costs: Any = None,
        fetch: batch.Fetch | None = None,
        names: Sequence[str] | None = None,
        progress: bool | Progress | None = None,
    ) -> batch.Result:
        """Play every row of `data`, at `mean_cost` on average and never over `max_cost`.

        `costs` holds the prices that differ today, with None for a column that cannot be had.
        With `fetch`, every priced value comes from `fetch(column, rows)` when it is asked for.
        `data` then holds only the key and any free columns, or is just the number of rows.
        """
        budget = resolve_budget(self._strategy, mean_cost, max_cost, costs)
        with progress_display(progress) as draw:
            return batch.run(budget, data, names, fetch, draw)

    def start(
        self,
        known: Mapping[str, Any] | None = None,
        *,
        mean_cost: float | None = None,
        max_cost: float | None = None,
        costs: Any = None,
        key: Any = None,
        number: int | None = None,
    ) -> Case:
        """Begin one case. The `known` values cost nothing; those outside the pool are unused.

        Where only a lottery meets `mean_cost`, the case draws the lot that a run gives to its
        `key`, or to row `number` of a table without keys. With neither, it spends less.
        """
        budget = resolve_budget(self._strategy, mean_cost, max_cost, costs)
        if known is not None and not hasattr(known, "items"):
            raise StreamselError('known must map columns to values, as in {"age": 54}.')
        values = {} if known is None else dict(known.items())
        if key is not None and number is not None:
            raise StreamselError("Both key and number would set this case's lot. Give one.")
        if number is not None and not isinstance(number, int | np.integer):
            raise StreamselError(f"number is {number!r}. Give a whole number, or a key.")
        if budget.plan.share:
            key = values.get(str(self.key)) if key is None and number is None else key
            keys = as_array([key if key is None or isinstance(key, Number) else str(key)], "key")
            if np.isnan(lot := lots([number], keys)):
                log.info(NO_LOT)
            else:
                effort = float(budget.plan.efforts(lot)[0])
                budget = replace(budget, plan=Plan(effort, effort))
        unused = {*self._strategy.provenance.other_columns, self.key} - set(self.columns)
        return Case(budget, {name: v for name, v in values.items() if name not in unused})

    def resume(self, saved: str | bytes | Json) -> Case:
        """Go on with a case from its `to_json()`, at the budget and prices that it began with."""
        return resume(self._strategy, saved)

    def frontier(self, *, points: int = 20) -> pa.Table:
        """Cost against score on held-out rows: `mean_cost`, `mean_columns`, `score` and `loss`.

        `margin` is half of the score's 95% interval, and `fixed_set` says that every case buys
        the same columns. With `error_costs` it also has each class's recall, `error_cost` and
        `total_cost`.
        """
        shown = self._strategy.frontier.shown(points)
        return pa.Table.from_pylist([point.row(self.classes) for point in shown])

    def plot_frontier(self, path: PathLike) -> None:
        report.plot_frontier(self._strategy, path)

    def report(self, path: PathLike) -> None:
        """Write a self-contained page: the first questions, the frontier, calibration, the pool."""
        report.write(self._strategy, path)

    def levels(self, column: str) -> tuple[str, ...]:
        """The labels of a categorical column that the policy tells apart, commonest first."""
        return self._strategy.pool.levels(column)

    def save(self, path: PathLike) -> None:
        write_strategy(self._strategy, path)

    def __repr__(self) -> str:
        return (
            f"<Policy for {self.target!r} ({self.family}): {self.method}, "
            f"{len(self.columns)} columns, default mean cost {self.default_cost:.3g}>"
        )


def load(path: PathLike) -> Policy:
    """Open a saved policy. Nothing in the file is executed. The default method needs no torch."""
    return Policy(read_strategy(path))

"""A fitted policy: which column to ask for next, when to stop, and what to predict."""

import itertools
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
import torch

from streamsel.acquire.methods import restore_agent
from streamsel.acquire.serving import policy_file
from streamsel.acquire.serving.agent import one_thread
from streamsel.acquire.serving.case import Case
from streamsel.acquire.serving.costs import total_price
from streamsel.acquire.serving.environment import Oracle, encode_rows, queries_of
from streamsel.acquire.serving.frontier import Plan
from streamsel.acquire.serving.observations import Fetch, Fetcher, Observations
from streamsel.acquire.serving.strategy import Strategy
from streamsel.connectors import open_source
from streamsel.data.frame import Floats, Frame
from streamsel.data.progress import Progress, progress_display
from streamsel.data.storage import PathLike
from streamsel.errors import StreamselError, log
from streamsel.report.policy import PolicyRecord, plot_frontier, write_report

_CELLS_AT_ONCE = 1 << 20


@dataclass(frozen=True, eq=False)
class Result:
    """For each row: its prediction, what was spent on it, and its columns in the order asked."""

    prediction: Floats
    cost: Floats
    queries: list[list[str]] = field(repr=False)
    classes: tuple[Any, ...] = ()
    key: pa.Table | None = field(default=None, repr=False)

    def to_table(self) -> pa.Table:
        """With several classes, `prediction` is the likeliest, and each has a probability."""
        columns: dict[str, Any] = {"prediction": self.prediction}
        if self.prediction.ndim == 2:
            columns["prediction"] = pa.array(self.classes).take(self.prediction.argmax(1))
            columns |= {f"p_{c}": p for c, p in zip(self.classes, self.prediction.T, strict=True)}
        columns |= {"cost": self.cost, "queries": pa.array(self.queries, pa.list_(pa.string()))}
        table = pa.table(columns)
        return table if self.key is None else table.add_column(0, self.key.field(0), self.key[0])


class Policy:
    """Made by `fit` or `load`. It runs on the CPU in double precision, wherever it was trained."""

    def __init__(self, strategy: Strategy) -> None:
        self._strategy = strategy
        pool, outcome, provenance = strategy.pool, strategy.outcome, strategy.provenance
        strategy.agent.cpu().double().requires_grad_(False).eval()
        self._case_numbers: dict[Plan, Iterator[int]] = defaultdict(itertools.count)

        #: The columns that it may ask for, and their prices before any discount.
        self.columns = pool.columns
        self.costs = {
            name: price.cost for name, price in zip(pool.columns, pool.prices, strict=True)
        }
        self.method, self.family, self.classes = strategy.method, outcome.family, outcome.classes
        #: What the frontier's `score` is: AUC, accuracy or R².
        self.metric = outcome.metric
        #: The `mean_cost` when none is given: the cheapest that loses almost nothing.
        self.default_cost = strategy.frontier.default_cost
        self.target, self.key, self.missing = provenance.target, provenance.key, provenance.missing
        self.schema, self.notes = provenance.schema, provenance.notes

    @property
    def full_cost(self) -> float:
        """The price of the whole pool, bought in the cheapest order."""
        return total_price(self._strategy.pool.prices)

    def run(
        self,
        data: Any,
        *,
        mean_cost: float | None = None,
        max_cost: float | None = None,
        fetch: Fetch | None = None,
        names: Sequence[str] | None = None,
        progress: bool | Progress | None = None,
    ) -> Result:
        """Play every row of `data`, at `mean_cost` on average and never over `max_cost`.

        With `fetch`, every priced value comes from `fetch(column, rows)` when it is asked for.
        `data` then holds only the key and any free columns, or is just the number of rows.
        """
        plan, spare, cap = self._strategy.budget(mean_cost, max_cost)
        if plan.share:
            log.info(
                "No one way of asking costs that much on average, so %.0f%% of the rows, spread "
                "evenly by position, get a dearer one than the rest.",
                100 * plan.share,
            )
        if fetch is not None and not callable(fetch):
            raise StreamselError("fetch must be a function of a column's name and row numbers.")
        frame = self._read(data, names, fetching=fetch is not None)
        pool, agent, environment = (
            self._strategy.pool,
            self._strategy.agent,
            self._strategy.environment,
        )
        rows = None if fetch else encode_rows(frame, self.missing, environment)
        size = max(_CELLS_AT_ONCE // max(len(pool.scales), 64), 256)
        predictions, costs, queries = [], [], []
        with one_thread(), progress_display(progress) as draw:
            for first in range(0, max(frame.n_rows, 1), size):
                numbers = torch.arange(first, min(first + size, frame.n_rows))
                oracle: Oracle
                if fetch is None:
                    assert rows is not None
                    oracle = rows[numbers]
                else:
                    seen = Observations(pool, len(numbers), self.missing)
                    oracle = Fetcher(seen, fetch, frame.columns, first)
                choose = agent.chooser(plan.efforts(numbers), spare)
                start = environment.start(len(numbers))
                final = environment.play(choose, oracle, start, cap)
                predictions.append(self._strategy.outcome.prediction(agent.outputs(final)))
                costs.append(final.spent.numpy())
                queries += queries_of(final, self.columns)
                if draw:
                    draw("Asking", len(queries), frame.n_rows)
        key = pa.table({self.key: frame.columns[self.key]}) if self.key in frame.columns else None
        return Result(
            np.concatenate(predictions), np.concatenate(costs), queries, self.classes, key
        )

    def start(
        self,
        known: Mapping[str, Any] | None = None,
        *,
        mean_cost: float | None = None,
        max_cost: float | None = None,
        number: int | None = None,
    ) -> Case:
        """Begin one case. The `known` values cost nothing; those outside the pool are unused.

        Where only a lottery meets `mean_cost`, the case draws the lot of row `number` of a run.
        By default the cases at each such budget are numbered as they start.
        """
        plan, spare, cap = self._strategy.budget(mean_cost, max_cost)
        if known is not None and not hasattr(known, "items"):
            raise StreamselError('known must map columns to values, as in {"age": 54}.')
        unused = {*self._strategy.provenance.other_columns, self.key} - set(self.columns)
        values = {} if known is None else {k: v for k, v in known.items() if k not in unused}
        if number is None and plan.share:
            number = next(self._case_numbers[plan])
        return Case(
            self._strategy, values, float(plan.efforts(torch.tensor(number or 0))), spare, cap
        )

    def frontier(self, *, points: int = 20) -> pa.Table:
        """Cost against score on held-out rows: `mean_cost`, `mean_columns`, `score` and `loss`."""
        return pa.Table.from_pylist([p.row() for p in self._strategy.frontier.shown(points)])

    def plot_frontier(self, path: PathLike) -> None:
        plot_frontier(self._record(), path)

    def report(self, path: PathLike) -> None:
        """Write a self-contained page: the frontier, the commonest query paths, and the pool."""
        write_report(self._record(), path)

    def levels(self, column: str) -> tuple[str, ...]:
        """The labels of a categorical column that the policy tells apart, commonest first."""
        return self._strategy.pool.levels(column)

    def save(self, path: PathLike) -> None:
        policy_file.save(self._strategy, path)

    def __repr__(self) -> str:
        return (
            f"<Policy for {self.target!r} ({self.family}): {self.method}, "
            f"{len(self.columns)} columns, default mean cost {self.default_cost:.3g}>"
        )

    def _record(self) -> PolicyRecord:
        facts, frontier = self._strategy.provenance, self._strategy.frontier
        event = f"P({self.target} = {self.classes[1]})" if self.family == "binomial" else None
        offers = zip(self.columns, self._strategy.pool.prices, facts.usage, strict=True)
        return PolicyRecord(
            target=self.target,
            predicts=event or self.target,
            method=self.method,
            metric=self.metric,
            missing=self.missing,
            n_rows=facts.n_rows,
            n_held_out=facts.n_held_out,
            full_cost=self.full_cost,
            default=frontier.within(self.default_cost).row(),
            frontier=[point.row() for point in frontier.shown(30)],
            offers=[{"name": name, "share": share, **vars(p)} for name, p, share in offers],
            terms=[term.name for term in self._strategy.pool.terms],
            paths=facts.paths,
            notes=self.notes,
        )

    def _read(self, data: Any, names: Sequence[str] | None, *, fetching: bool) -> Frame:
        if fetching and isinstance(data, int | np.integer) and data >= 0:
            return Frame({}, int(data))
        source = open_source(data, names=names, schema=self.schema)
        present = source.names
        wanted = [c for c in self.columns if not fetching or (not self.costs[c] and c in present)]
        if self.key is not None and self.key in present:
            wanted.append(self.key)
        return Frame(source.read(wanted) if wanted else {}, source.n_rows)


def load(path: PathLike) -> Policy:
    """Open a saved policy. Nothing in the file is executed."""
    return Policy(policy_file.load(path, restore_agent))

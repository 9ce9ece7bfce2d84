"""A fitted policy: which column to ask for next, when to stop, and what to predict."""

import itertools
import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
import torch

from streamsel.acquire.agent import IDLE, Agent, Method, one_thread
from streamsel.acquire.case import Case
from streamsel.acquire.costs import amount, total_price
from streamsel.acquire.environment import Environment, Oracle, Rows, State
from streamsel.acquire.frontier import Frontier, Plan, Point
from streamsel.acquire.observations import Fetch, Fetcher, Observations
from streamsel.acquire.outcome import Outcome
from streamsel.acquire.pool import Pool
from streamsel.connectors import open_source
from streamsel.data.frame import Floats, Frame
from streamsel.data.progress import Progress, progress_display
from streamsel.data.schema import Schema
from streamsel.data.storage import PathLike
from streamsel.errors import StreamselError, log
from streamsel.report.policy import Budget, Offer, PolicyRecord, plot_frontier, write_report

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


@dataclass(frozen=True)
class Provenance:
    """What a policy was fitted on. `paths` are the commonest, with their held-out shares."""

    target: str
    missing: str
    schema: Schema
    key: str | None = None
    other_columns: tuple[str, ...] = ()
    n_rows: int = 0
    n_held_out: int = 0
    notes: tuple[str, ...] = ()
    paths: tuple[tuple[tuple[str, ...], float], ...] = ()
    usage: tuple[float, ...] = ()


class Policy:
    """Made by `fit` or `load`. It runs on the CPU in double precision, wherever it was trained."""

    def __init__(
        self,
        method: Method,
        agent: Agent,
        pool: Pool,
        outcome: Outcome,
        frontier: Frontier,
        provenance: Provenance,
    ) -> None:
        self._method, self._pool, self._outcome = method, pool, outcome
        self._frontier, self._provenance = frontier, provenance
        self._agent = agent.cpu().double().requires_grad_(False).eval()
        self._environment = Environment(pool, torch.float64)
        self._case_numbers: dict[Plan, Iterator[int]] = defaultdict(itertools.count)

        #: The columns that it may ask for, and their prices before any discount.
        self.columns = pool.columns
        self.costs = {
            name: price.cost for name, price in zip(pool.columns, pool.prices, strict=True)
        }
        self.method, self.family, self.classes = method.name, outcome.family, outcome.classes
        #: What the frontier's `score` is: AUC, accuracy or R².
        self.metric = outcome.metric
        #: The `mean_cost` when none is given: the cheapest that loses almost nothing.
        self.default_cost = frontier.default_cost
        self.target, self.key, self.missing = provenance.target, provenance.key, provenance.missing
        self.schema, self.notes = provenance.schema, provenance.notes

    @property
    def full_cost(self) -> float:
        """The price of the whole pool, bought in the cheapest order."""
        return total_price(self._pool.prices)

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
        plan, spare, cap = self._budget(mean_cost, max_cost)
        if plan.share:
            log.info(
                "No one way of asking costs that much on average, so %.0f%% of the rows, spread "
                "evenly by position, get a dearer one than the rest.",
                100 * plan.share,
            )
        if fetch is not None and not callable(fetch):
            raise StreamselError("fetch must be a function of a column's name and row numbers.")
        frame = self._read(data, names, fetching=fetch is not None)
        rows = None if fetch else encode_rows(self._pool, frame, self.missing, self._environment)
        size = max(_CELLS_AT_ONCE // max(len(self._pool.scales), 64), 256)
        predictions, costs, queries = [], [], []
        with torch.no_grad(), one_thread(), progress_display(progress) as draw:
            for first in range(0, max(frame.n_rows, 1), size):
                numbers = torch.arange(first, min(first + size, frame.n_rows))
                oracle: Oracle
                if fetch is None:
                    assert rows is not None
                    oracle = rows[numbers]
                else:
                    seen = Observations(self._pool, len(numbers), self.missing)
                    oracle = Fetcher(seen, fetch, frame.columns, first)
                choose = self._agent.chooser(plan.efforts(numbers), spare)
                start = self._environment.start(len(numbers))
                final = self._environment.play(choose, oracle, start, cap)
                predictions.append(self._outcome.prediction(self._agent.outputs(final)))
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
        plan, spare, cap = self._budget(mean_cost, max_cost)
        if known is not None and not hasattr(known, "items"):
            raise StreamselError('known must map columns to values, as in {"age": 54}.')
        unused = {*self._provenance.other_columns, self.key} - set(self.columns)
        values = {} if known is None else {k: v for k, v in known.items() if k not in unused}
        if number is None and plan.share:
            number = next(self._case_numbers[plan])
        return Case(self, values, float(plan.efforts(torch.tensor(number or 0))), spare, cap)

    def frontier(self, *, points: int = 20) -> pa.Table:
        """Cost against score on held-out rows: `mean_cost`, `mean_columns`, `score` and `loss`."""
        return pa.Table.from_pylist([vars(_budget_of(p)) for p in self._frontier.shown(points)])

    def plot_frontier(self, path: PathLike) -> None:
        plot_frontier(self._record(), path)

    def report(self, path: PathLike) -> None:
        """Write a self-contained page: the frontier, the commonest query paths, and the pool."""
        write_report(self._record(), path)

    def levels(self, column: str) -> tuple[str, ...]:
        """The labels of a categorical column that the policy tells apart, commonest first."""
        j = self._pool.position_of(column)
        is_category = self._pool.schema.columns[j].kind == "category"
        return getattr(self._pool.scales[j], "labels", ()) if is_category else ()

    def save(self, path: PathLike) -> None:
        from streamsel.acquire.policy_file import save

        save(self, path)

    def __repr__(self) -> str:
        return (
            f"<Policy for {self.target!r} ({self.family}): {self.method}, "
            f"{len(self.columns)} columns, default mean cost {self.default_cost:.3g}>"
        )

    def _record(self) -> PolicyRecord:
        facts, frontier = self._provenance, self._frontier
        event = f"P({self.target} = {self.classes[1]})" if self.family == "binomial" else None
        offers = zip(self.columns, self._pool.prices, facts.usage, strict=True)
        return PolicyRecord(
            target=self.target,
            predicts=event or self.target,
            method=self.method,
            metric=self.metric,
            missing=self.missing,
            n_rows=facts.n_rows,
            n_held_out=facts.n_held_out,
            full_cost=self.full_cost,
            default=_budget_of(frontier.within(self.default_cost)),
            frontier=[_budget_of(point) for point in frontier.shown(30)],
            offers=[Offer(name, p.cost, p.group, p.group_cost, share) for name, p, share in offers],
            terms=[term.name for term in self._pool.terms],
            paths=facts.paths,
            notes=self.notes,
        )

    def _budget(self, mean_cost: float | None, max_cost: float | None) -> tuple[Plan, float, float]:
        """The plan, the effort at which to spend what is left under the cap, and the cap."""
        cap = math.inf if max_cost in (None, math.inf) else amount(max_cost, "max_cost")
        if mean_cost is None:
            budget = self.default_cost if cap == math.inf else cap
        else:
            budget = self.full_cost if mean_cost == math.inf else amount(mean_cost, "mean_cost")
        if budget < cap:
            return self._frontier.plan(budget), IDLE, cap
        # Where only the cap binds, saving gains nothing. The thrifty plan still sets the order.
        thrifty = self._frontier.within(cap).effort
        return Plan(thrifty, thrifty), self._frontier.points[-1].effort, cap

    def _read(self, data: Any, names: Sequence[str] | None, *, fetching: bool) -> Frame:
        if fetching and isinstance(data, int | np.integer) and data >= 0:
            return Frame({}, int(data))
        source = open_source(data, names=names, schema=self.schema)
        present = source.names
        wanted = [c for c in self.columns if not fetching or (not self.costs[c] and c in present)]
        if self.key is not None and self.key in present:
            wanted.append(self.key)
        return Frame(source.read(wanted) if wanted else {}, source.n_rows)


def _budget_of(point: Point) -> Budget:
    return Budget(point.cost, point.columns, point.score, point.loss)


def encode_rows(pool: Pool, frame: Frame, missing: str, environment: Environment) -> Rows:
    """The rows as an oracle. An unavailable value is asked for in vain, and not paid for."""
    positions, null = pool.encode(frame)
    if missing == "result":
        return Rows(environment.tensor(positions))
    positions[:, : len(pool.columns)][null] = np.nan
    return Rows(environment.tensor(positions), environment.tensor(~null).bool())


def queries_of(final: State, columns: Sequence[str]) -> list[list[str]]:
    turns = final.turn.cpu().numpy()
    counts = (turns > 0).sum(1)
    order = np.argsort(np.where(turns > 0, turns, len(columns) + 1), axis=1)
    named = np.array(columns, object)[order[:, : counts.max(initial=0)]]
    return [row[:count] for row, count in zip(named.tolist(), counts.tolist(), strict=True)]

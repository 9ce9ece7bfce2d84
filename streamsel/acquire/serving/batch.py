"""A policy played on many rows at once."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from streamsel.acquire.serving.budget import Budget
from streamsel.acquire.serving.environment import queries_of
from streamsel.acquire.serving.frontier import lots
from streamsel.acquire.serving.pool import Observations, as_array, values_of
from streamsel.connectors import open_source
from streamsel.data.frame import Floats, Frame, take
from streamsel.data.progress import Progress
from streamsel.errors import StreamselError, log
from streamsel.kernels.block import Indices
from streamsel.kernels.threads import serial_blas

#: Takes a column's name and the numbers of some rows; gives one value for each, None for a null.
Fetch = Callable[[str, Indices], Any]
_CELLS_AT_ONCE = 1 << 20


@dataclass(frozen=True, eq=False)
class Result:
    """For each row: its prediction, what was spent on it, and its columns in the order asked.

    With classes, `decision` is the one whose expected cost of error is least: without
    `error_costs`, the likeliest.
    """

    prediction: Floats
    cost: Floats
    queries: list[list[str]] = field(repr=False)
    classes: tuple[Any, ...] = ()
    key: pa.Table | None = field(default=None, repr=False)
    decision: NDArray[Any] | None = field(default=None, repr=False)
    _errors_priced: bool = field(default=False, repr=False)

    def to_table(self) -> pa.Table:
        """With several classes, `prediction` is the likeliest, and each has a probability."""
        columns: dict[str, Any] = {"prediction": self.prediction}
        if self.prediction.ndim == 2:
            columns["prediction"] = pa.array(self.classes).take(self.prediction.argmax(1))
            columns |= {f"p_{c}": p for c, p in zip(self.classes, self.prediction.T, strict=True)}
        if self._errors_priced:
            columns["decision"] = self.decision
        columns |= {"cost": self.cost, "queries": pa.array(self.queries, pa.list_(pa.string()))}
        table = pa.table(columns)
        return table if self.key is None else table.add_column(0, self.key.field(0), self.key[0])


def run(
    budget: Budget,
    data: Any,
    names: Sequence[str] | None,
    fetch: Fetch | None,
    progress: Progress | None,
) -> Result:
    if fetch is not None and not callable(fetch):
        raise StreamselError("fetch must be a function of a column's name and row numbers.")
    strategy, environment = budget.strategy, budget.environment
    pool, outcome, facts = strategy.pool, strategy.outcome, strategy.provenance
    frame, fetch = _read(budget, data, names, fetch)
    efforts = _efforts(budget, frame)
    in_hand: Any = None if fetch else pool.encode(frame, facts.missing)
    size = max(_CELLS_AT_ONCE // max(len(pool.scales), 256), 256)
    predictions, costs, queries = [], [], []
    # The matrices are too small for threads to pay.
    with serial_blas:
        for first in range(0, max(frame.n_rows, 1), size):
            rows = np.arange(first, min(first + size, frame.n_rows))
            positions, ask = (
                _fetching(budget, frame, fetch, rows) if fetch else (in_hand[rows], None)
            )
            final = environment.play(
                budget.chooser(efforts[rows]), positions, None, budget.cap, ask
            )
            predictions.append(outcome.prediction(budget.agent.final_outputs(final)))
            costs.append(final.spent)
            queries += queries_of(final.turn, pool.columns)
            if progress:
                progress("Asking", len(queries), frame.n_rows)
    prediction = np.concatenate(predictions)
    return Result(
        prediction,
        np.concatenate(costs),
        queries,
        outcome.classes,
        pa.table({facts.key: frame.columns[facts.key]}) if facts.key in frame.columns else None,
        np.array(outcome.classes)[outcome.decide(prediction)] if outcome.classes else None,
        bool(outcome.error_costs),
    )


def _fetching(budget: Budget, frame: Frame, fetch: Fetch, numbers: Indices) -> tuple[Floats, Any]:
    """The positions of the rows with these `numbers`, and what fills them in, column by column."""
    pool = budget.strategy.pool
    seen = Observations(pool, len(numbers), budget.strategy.provenance.missing)

    def ask(rows: Indices, columns: Indices) -> None:
        for j in np.unique(columns):
            asking, spec = rows[columns == j], pool.schema.columns[j]
            name, wanted = spec.name, numbers[asking]
            found = take(frame.raw(name), wanted) if name in frame.columns else fetch(name, wanted)
            values = values_of(Frame({name: as_array(found, name)}), spec)
            if len(values) != len(asking):
                raise StreamselError(
                    f"fetch gave {len(values)} values of {name!r} for {len(asking)} rows. "
                    "Return one for each row, in order, with None where there is none."
                )
            seen.record(j, asking, values)

    return seen.positions, ask


def _read(
    budget: Budget, data: Any, names: Sequence[str] | None, fetch: Fetch | None
) -> tuple[Frame, Fetch | None]:
    """The key and the columns that are read at once, and what fetches the others.

    A database computes a priced column only for the rows that ask for it.
    """
    if fetch and isinstance(data, int | np.integer) and data >= 0:
        return Frame({}, int(data)), fetch
    facts = budget.strategy.provenance
    source = open_source(data, names=names, schema=facts.schema)
    present, fetch = set(source.names), fetch or getattr(source, "read_rows", None)
    costs = dict(zip(budget.strategy.pool.columns, budget.environment.cost.tolist(), strict=True))
    gone = {name: pa.nulls(source.n_rows) for name, cost in costs.items() if cost == np.inf}
    wanted = [
        name
        for name, cost in costs.items()
        if name not in gone and (not fetch or (cost == 0 and name in present))
    ]
    read = Frame(source.read(wanted)).columns if wanted else {}
    if facts.key is not None and facts.key in present:
        read[facts.key] = source.as_written(facts.key)
    return Frame(read | gone, source.n_rows), fetch


def _efforts(budget: Budget, frame: Frame) -> Floats:
    plan, facts, keys = budget.plan, budget.strategy.provenance, None
    if plan.share:
        keys = frame.raw(facts.key) if facts.lots_by_key and facts.key in frame.columns else None
        log.info(
            f"No one way of asking costs that much on average, so {plan.share:.0%} of the rows, "
            f"drawn by their {'position' if keys is None else repr(facts.key)}, get a dearer one "
            "than the rest."
        )
    return plan.efforts(lots(np.arange(frame.n_rows), keys))

"""A fitted policy: which column to ask for next, when to stop, what to predict; and its file."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from numbers import Number
from types import MappingProxyType
from typing import Any

import numpy as np
import pyarrow as pa

from streamsel.acquire.serving import batch, report
from streamsel.acquire.serving.budget import SUMMARY, resolve_budget
from streamsel.acquire.serving.case import NO_LOT, Case, resume
from streamsel.acquire.serving.costs import Price, total_price
from streamsel.acquire.serving.environment import Agent, Tensors
from streamsel.acquire.serving.outcome import Outcome
from streamsel.acquire.serving.planner import METHOD, Planner
from streamsel.acquire.serving.pool import Pool, as_array
from streamsel.acquire.serving.scales import LabelScale, NumberScale
from streamsel.acquire.serving.strategy import (
    Frontier,
    Plan,
    Point,
    Provenance,
    Strategy,
    checksum,
    frozen,
    lots,
)
from streamsel.data.progress import Progress, progress_display
from streamsel.data.schema import Schema
from streamsel.data.storage import Json, PathLike, atomic, read_bytes, seal, unseal
from streamsel.errors import StreamselError, log, require
from streamsel.features.expressions.expression import Expression

KIND, VERSION = "policy", 3
_HEADER_KEY = "streamsel"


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
        _save(self._strategy, path)

    def __repr__(self) -> str:
        return (
            f"<Policy for {self.target!r} ({self.family}): {self.method}, "
            f"{len(self.columns)} columns, default mean cost {self.default_cost:.3g}>"
        )


def _save(strategy: Strategy, path: PathLike) -> None:
    """As safetensors, with a sealed JSON header that also vouches for the tensors."""
    tensors, pool, provenance = dict(strategy.tensors), strategy.pool, strategy.provenance
    body = {
        "method": {"name": strategy.method, "options": strategy.options},
        "outcome": asdict(strategy.outcome),
        "pool": {
            "schema": pool.schema.to_json(),
            "prices": [asdict(price) for price in pool.prices],
            "terms": [term.to_json() for term in pool.terms],
            "scales": [asdict(scale) for scale in pool.scales],
        },
        "frontier": asdict(strategy.frontier),
        "provenance": {**vars(provenance), "schema": provenance.schema.to_json()},
        "tensors_sha256": checksum(tensors),
    }
    header = {_HEADER_KEY: seal(KIND, VERSION, body)}
    with atomic(path) as scratch:
        scratch.write_bytes(require("safetensors.numpy", "serve").save(tensors, header))


def load(path: PathLike) -> Policy:
    """Open a saved policy. Nothing in the file is executed. The default method needs no torch."""
    contents, codec = read_bytes(path, KIND), require("safetensors.numpy", "serve")
    if contents[:1] == b"{" and contents[8:9] != b"{":
        unseal(contents, KIND, VERSION, path)  # Says what the file holds instead, such as a model.
    damage = require("safetensors", "serve").SafetensorError, TypeError, KeyError, ValueError
    try:
        tensors = codec.load(contents)
    except damage as error:
        raise StreamselError(
            f"{path} is not a whole streamsel policy file: it is cut short, damaged, or not "
            "safetensors. Restore the original file."
        ) from error
    layout = json.loads(contents[8 : 8 + int.from_bytes(contents[:8], "little")])
    _, body = unseal((layout.get("__metadata__") or {}).get(_HEADER_KEY, "{}"), KIND, VERSION, path)
    if body.get("tensors_sha256") != checksum(tensors):
        raise StreamselError(
            f"{path} was edited or damaged after it was saved: the checksum of its weights does "
            "not match. Restore the original file."
        )
    try:
        return Policy(_restore(body, tensors))
    except (KeyError, TypeError, IndexError, AttributeError, RuntimeError) as error:
        raise StreamselError(
            f"{path} is not a valid policy file: its parts do not fit together. Fit it again."
        ) from error


def _restore(body: Json, tensors: Tensors) -> Strategy:
    parts, saved = frozen(body), body["pool"]
    pool = Pool(
        Schema.from_json(saved["schema"]),
        tuple(Price(**frozen(price)) for price in saved["prices"]),
        tuple(Expression.from_json(term) for term in saved["terms"]),
        tuple((NumberScale if "knots" in s else LabelScale)(**frozen(s)) for s in saved["scales"]),
    )
    for part in ("points", "fixed"):
        parts["frontier"][part] = tuple(Point(**p) for p in parts["frontier"].get(part, ()))
    parts["provenance"]["schema"] = Schema.from_json(body["provenance"]["schema"])
    frontier, provenance = Frontier(**parts["frontier"]), Provenance(**parts["provenance"])
    name, options = parts["method"]["name"], parts["method"]["options"]
    outcome = Outcome(**parts["outcome"])
    if name == METHOD:
        agent: Agent = Planner(weights(tensors), pool, outcome)
    else:
        from streamsel.acquire.methods import METHODS

        # Format 1 had no `slopes`, and format 2 had an option `corrected`.
        kind, given = METHODS[name], {"slopes": False, **options}
        method = kind(**{option: value for option, value in given.items() if hasattr(kind, option)})
        agent = method.serve(weights(tensors), pool, outcome)
    return Strategy(name, options, tensors, agent, pool, outcome, frontier, provenance)


def weights(tensors: Tensors) -> Tensors:
    """The agent's tensors, with those of format 1 brought up to date."""
    found = {name: tensor for name, tensor in tensors.items() if name != SUMMARY}
    # Its curves are series in a basis.
    basis, series = (found.pop(f"predictor.embedding.{name}", None) for name in ("basis", "series"))
    if basis is not None and series is not None:
        found["predictor.embedding.curves"] = basis.astype(np.float64) @ series
    # Its predictor has no correction for subsets, which is one of zeros.
    k = len(found.get("predictor.prior", ()))
    if k and len(found["predictor.last.bias"]) == k + 1:
        for name in ("embedding.curves", "embedding.levels", "middle.weight"):
            found[f"predictor.{name}"] = np.insert(found[f"predictor.{name}"], [k] * k, 0, axis=-1)
        for name in ("predictor.last.weight", "predictor.last.bias"):
            found[name] = np.insert(found[name], 1, 0, axis=0)
    return found

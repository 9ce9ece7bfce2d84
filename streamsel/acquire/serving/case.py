"""One case at a desk: the policy proposes, and a person reports what was found."""

import datetime as dt
import json
import math
from collections.abc import Mapping
from dataclasses import astuple, dataclass, replace
from typing import Any

import numpy as np

from streamsel.acquire.serving.budget import Budget
from streamsel.acquire.serving.costs import Price
from streamsel.acquire.serving.environment import IDLE, MONEY_DECIMALS, STOP, CaseState
from streamsel.acquire.serving.frontier import Plan
from streamsel.acquire.serving.pool import Observations, as_array, values_of
from streamsel.acquire.serving.report import plot_attention
from streamsel.acquire.serving.scales import LabelScale, Values
from streamsel.acquire.serving.strategy import Strategy, frozen
from streamsel.connectors.values.parser import ColumnParser
from streamsel.data.frame import Floats, Frame
from streamsel.data.storage import Json, PathLike, finite, seal, unseal
from streamsel.errors import StreamselError, unknown, warn, whole
from streamsel.kernels.block import Indices

KIND, VERSION = "case", 1
NO_LOT = (
    "Only a lottery would spend all of this mean_cost, and the case has no key or number to draw "
    "its lot from, so it takes the best way within the budget."
)
_IMAGINED_RESULTS = 64
_EPOCH = dt.datetime(1970, 1, 1)


@dataclass(frozen=True)
class Step:
    """A value that arrived, its price, and the prediction after it. Step 0 has no column.

    `gain` is what the policy expected the value to be worth, in the same money as `price`.
    """

    column: str | None
    value: Any
    price: float
    prediction: float | Floats
    gain: float | None = None


class Case:
    """Made by `Policy.start` or `Policy.resume`.

    It makes its plan's `low` effort. A plan that still has a share to draw for had no lot to draw.
    """

    def __init__(self, budget: Budget, known: Mapping[str, Any]) -> None:
        self._budget, self._strategy = budget, budget.strategy
        self._pool, self._environment = budget.strategy.pool, budget.environment
        self._agent, self._cap = budget.agent, budget.cap
        self._choose = budget.chooser(np.array([budget.plan.low]))
        self._seen = Observations(self._pool, 1, self._strategy.provenance.missing)
        self._shown = np.zeros((1, len(self._pool.columns)), bool)
        #: What was reported, in order: "known", "observed" or "skipped", a column, a JSON value.
        self._events: list[tuple[str, str, Any]] = []
        for name, value in known.items():
            j = self._pool.position_of(name)
            self._record("known", j, value)
            self._shown[0, j] = True
        self._state = self._environment.given(self._seen.positions, self._shown)
        self._states = [self._state]
        self._steps = [Step(None, None, 0.0, self._predict())]

    @property
    def prediction(self) -> float | Floats:
        """From what is known so far: a number, P(positive), or one probability a class."""
        return self._steps[-1].prediction

    @property
    def decision(self) -> Any:
        """The class whose expected cost of error is least. None where there are no classes."""
        outcome = self._strategy.outcome
        if not outcome.classes:
            return None
        return outcome.classes[outcome.decide(np.array([self.prediction]))[0]]

    @property
    def cost(self) -> float:
        return float(self._state.spent[0])

    @property
    def queries(self) -> list[str]:
        """The columns observed since the start, in order."""
        return list(dict.fromkeys(s.column for s in self._steps if s.column is not None))

    @property
    def steps(self) -> tuple[Step, ...]:
        first, *later = self._steps
        pairs = zip(later, self._states, strict=False)
        return (first, *(replace(s, gain=self._gain(was, str(s.column))) for s, was in pairs))

    def price(self, column: str) -> float:
        """What `column` would cost now, after any discount."""
        return float(self._environment.prices(self._state.paid)[0, self._pool.position_of(column)])

    def gain(self, column: str) -> float | None:
        """What `column` is expected to be worth now. It is asked for only above its price.

        A fixed set is bought whatever this says. None for a column that is known, or was free in
        training, and for the other methods.
        """
        return self._gain(self._state, column)

    def next(self) -> str | None:
        """The column to ask for, or None to stop. Asking again gives the same answer."""
        action = self._decide(self._state)[0]
        return None if action == STOP else self._pool.columns[action]

    def next_batch(self, size: int = 3) -> list[str]:
        """Up to `size` columns to order at once, which together stay under `max_cost`.

        After the first, a column joins if the policy would go on in at least half of some
        imagined results of those before it, and it is the one most often asked for next. The
        batch ends before a column that requires one of them.
        """
        size = whole("size", size, 1)
        state = self._state[np.zeros(_IMAGINED_RESULTS, np.intp)]
        imagined = self._pool.typical_positions(_IMAGINED_RESULTS)
        positions = np.where(state.known, state.positions, imagined)
        columns = slice(len(self._pool.columns))
        positions[:, columns][state.closed & ~state.known[:, columns]] = np.nan
        batch: list[str] = []
        while len(batch) < size:
            actions = self._decide(state)
            going = actions[actions != STOP]
            if 2 * len(going) < len(actions):
                break
            action = np.full(len(state), np.bincount(going).argmax())
            if not set(batch).isdisjoint(self._budget.prices[action[0]].requires):
                break
            batch.append(self._pool.columns[action[0]])
            state = self._environment.step(state, action, positions)
        return batch

    def observe(self, column: str, value: Any) -> None:
        """Report a value, asked for or not; None is a null. Reporting it again corrects it."""
        j, before = self._pool.position_of(column), self._state
        correction = bool(self._shown[0, j] or before.paid[0, j])
        price = 0.0 if correction else self.price(column)
        self._check_affordable(column, price)
        self._record("observed", j, value)
        if correction:
            known = before.known[:, : len(self._pool.columns)].copy()
            known[0, j] = True
            seen = self._environment.given(self._seen.positions, known)
            self._state = replace(before, positions=seen.positions, known=seen.known)
        else:
            self._state = self._environment.step(before, np.array([j]), self._seen.positions)
        self._states.append(self._state)
        self._steps.append(
            Step(column, value, price * bool(self._state.paid[0, j]), self._predict())
        )

    def skip(self, column: str) -> None:
        """The column cannot be had: nothing is paid or learnt, and it is not asked for again."""
        self._state.closed[0, self._pool.position_of(column)] = True
        self._events.append(("skipped", column, None))

    def to_json(self) -> str:
        """The case as JSON text, from which `Policy.resume` goes on. It holds the values."""
        budget, pool = self._budget, self._pool
        body = {
            "policy": self._strategy.fingerprint,
            "plan": astuple(budget.plan),
            "spare": budget.spare,
            "max_cost": budget.cap,
            "level": budget.level,
            "prices": {
                name: [today.cost, today.group, today.group_cost, today.requires]
                for name, today, usual in zip(pool.columns, budget.prices, pool.prices, strict=True)
                if today != usual
            },
            "events": self._events,
        }
        return seal(KIND, VERSION, finite(body, str))

    def attention(self) -> dict[str, float]:
        """The set encoder's weight on each known input, averaged over its reading steps."""
        weights = self._agent.attention(self._state)
        if weights is None:
            raise StreamselError(
                'Only method="joint-dqn" with the set encoder has attention. '
                "The steps of this case show how each value moved its prediction."
            )
        names = *self._pool.columns, *(term.name for term in self._pool.terms)
        known = self._state.known[0].tolist()
        return {n: w for n, w, seen in zip(names, weights[0].tolist(), known, strict=True) if seen}

    def plot_attention(self, path: PathLike) -> None:
        if not (weights := self.attention()):
            raise StreamselError("Nothing is known of this case yet. Observe a value first.")
        plot_attention(weights, path)

    def __str__(self) -> str:
        lines = []
        for number, step in enumerate(self.steps):
            asked = "start" if step.column is None else f"{step.column} = {step.value}"
            why = "" if step.gain is None else f"  (worth {step.gain:.3g}, cost {step.price:g})"
            lines.append(f"{number:>2}  {asked:<32} {self._describe(step.prediction)}{why}")
        decided = f", decision {self.decision}" if self._strategy.outcome.error_costs else ""
        lines.append(f"    cost {self.cost:g}{decided}")
        return "\n".join([*lines, f"    {NO_LOT}"] if self._budget.plan.share else lines)

    def _describe(self, prediction: float | Floats) -> str:
        return self._strategy.outcome.describe(self._strategy.provenance.target, prediction)

    def _check_affordable(self, column: str, price: float) -> None:
        if price == math.inf:
            raise StreamselError(
                f"{column!r} is unavailable at this case's prices. Start a case with a price for "
                "it, or with it known."
            )
        if round(self.cost + price, MONEY_DECIMALS) > self._cap:
            raise StreamselError(
                f"{column!r} costs {price:g}, and {self.cost:g} of the max_cost of "
                f"{self._cap:g} is spent. Start a case with a higher max_cost, or with it known."
            )

    def _record(self, event: str, j: int, value: Any) -> None:
        name, scale = self._pool.columns[j], self._pool.scales[j]
        kind, values = self._pool.spec(name).kind, self._parsed(name, value)
        (plain,) = values.tolist()
        closed_set = kind == "category" and isinstance(scale, LabelScale) and not scale.has_other
        if closed_set and plain not in (None, *(labels := self._pool.levels(name))):
            warn(f"{unknown('level', plain, labels)} It tells nothing about {name!r}.")
        self._events.append((event, name, _stored(plain, kind)))
        self._seen.record(j, np.array([0]), values)

    def _parsed(self, name: str, value: Any) -> Values:
        """A value, read as its column's were in training."""
        spec = self._pool.spec(name)
        try:
            # The usual answers need no parsing, which would be most of a step.
            if isinstance(value, str) and value in self._pool.levels(name):
                return np.array([value], object)
            is_number = isinstance(value, float | int) and spec.kind == "number"
            if is_number and not spec.parse.get("missing"):
                return np.array([value], float)
            cells = as_array([value], name)
            if value is not None:
                cells = ColumnParser.of(spec).convert(cells, name, "the case")
            return values_of(Frame({name: cells}), spec)
        except (StreamselError, OverflowError) as error:
            wanted = {"number": "a number", "time": "a date or time"}.get(spec.kind, "a label")
            raise StreamselError(
                f"{name!r} takes {wanted} or None, and {value!r} is not one."
            ) from error

    def _decide(self, state: CaseState) -> Indices:
        rows = np.zeros(len(state), np.intp)
        actions: Indices = self._environment.decide(self._choose, state, rows, self._cap)
        return actions

    def _gain(self, state: CaseState, column: str) -> float | None:
        """At the plan's effort, or at the spare one where the plan would stop."""
        j, budget = self._pool.position_of(column), self._budget
        if state.known[0, j] or not self._pool.prices[j].cost:
            return None
        effort = np.array([self._strategy.frontier.adaptive(budget.plan.low)])
        if budget.spare != IDLE:
            thrifty = self._agent.chooser(self._environment, effort)
            stops = thrifty(state, [0], self._environment.offers(state, self._cap))[0] == STOP
            effort = np.array([budget.spare]) if stops or budget.plan.low < 0 else effort
        if (gains := self._agent.gains(state, effort.clip(min=0))) is None:
            return None
        return 0.0 if effort[0] == IDLE else float(gains[0, j])

    def _predict(self) -> float | Floats:
        prediction = self._strategy.outcome.prediction(self._agent.final_outputs(self._state))[0]
        return prediction if prediction.ndim else float(prediction)


def resume(strategy: Strategy, saved: str | bytes | Json) -> Case:
    """Replay what a case was told."""
    if not isinstance(saved, str | bytes | dict):
        raise StreamselError("resume takes the text that a case's to_json gave.")
    text = json.dumps(saved) if isinstance(saved, dict) else saved
    _, body = unseal(text, KIND, VERSION, "The saved case")
    if body["policy"] != strategy.fingerprint:
        raise StreamselError(
            "This case was started on another policy. Resume it on that one, or start a case on "
            "this one with the values that it has as known."
        )
    pool = strategy.pool
    today = {
        name: Price(float(cost), *panel) for name, (cost, *panel) in frozen(body["prices"]).items()
    }
    prices = tuple(today.get(*usual) for usual in zip(pool.columns, pool.prices, strict=True))
    plan, cap = Plan(*body["plan"]), float(body["max_cost"])
    budget = Budget(strategy, prices, body["level"], plan, cap, body["spare"])
    events = [(what, n, _restored(v, pool.spec(n).kind)) for what, n, v in body["events"]]
    case = Case(budget, {name: value for what, name, value in events if what == "known"})
    for what, name, value in events:
        if what == "observed":
            case.observe(name, value)
        elif what == "skipped":
            case.skip(name)
    return case


def _stored(plain: Any, kind: str) -> Any:
    if kind == "time" and not math.isnan(plain):
        return (_EPOCH + dt.timedelta(seconds=plain)).isoformat()
    return plain


def _restored(stored: Any, kind: str) -> Any:
    if stored is None or kind not in ("number", "time"):
        return stored
    return dt.datetime.fromisoformat(stored) if kind == "time" else float(stored)

"""One case at a desk: the policy proposes, and a person reports what was found."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch

from streamsel.acquire.serving.environment import STOP, CaseState
from streamsel.acquire.serving.observations import Observations, as_array
from streamsel.acquire.serving.scales import LabelScale
from streamsel.acquire.serving.strategy import Strategy
from streamsel.data.frame import Floats, as_labels
from streamsel.data.storage import PathLike
from streamsel.errors import StreamselError, unknown, warn
from streamsel.report.policy import plot_attention

_ONLY_ROW = np.zeros(1, np.intp)
_IMAGINED_RESULTS = 64


@dataclass(frozen=True)
class Step:
    """A value that arrived, its price, and the prediction after it. Step 0 has no column."""

    column: str | None
    value: Any
    price: float
    prediction: float | Floats


class Case:
    """Made by `Policy.start`."""

    def __init__(
        self, strategy: Strategy, known: dict[str, Any], effort: float, spare: float, cap: float
    ) -> None:
        self._strategy, self._cap = strategy, cap
        self._pool, self._environment = strategy.pool, strategy.environment
        self._effort = self._environment.tensor([effort])
        self._choose = strategy.agent.chooser(self._effort, spare)
        self._seen = Observations(self._pool, 1, strategy.provenance.missing)
        for name, value in known.items():
            self._record(self._pool.position_of(name), value)
        shown = torch.from_numpy(self._seen.arrived.copy())
        self._state = self._environment.given(torch.from_numpy(self._seen.positions), shown)
        self._steps = [Step(None, None, 0.0, self._predict())]

    @property
    def prediction(self) -> float | Floats:
        """From what is known so far: a number, P(positive), or one probability a class."""
        return self._steps[-1].prediction

    @property
    def cost(self) -> float:
        return float(self._state.spent)

    @property
    def queries(self) -> list[str]:
        """The columns observed since the start, in order."""
        return list(dict.fromkeys(s.column for s in self._steps if s.column is not None))

    @property
    def steps(self) -> tuple[Step, ...]:
        return tuple(self._steps)

    def price(self, column: str) -> float:
        """What `column` would cost now, after any discount."""
        return float(self._environment.prices(self._state.paid)[0, self._pool.position_of(column)])

    def next(self) -> str | None:
        """The column to ask for, or None to stop. Asking again gives the same answer."""
        action = int(self._decide(self._state))
        return None if action == STOP else self._pool.columns[action]

    def next_batch(self, size: int = 3) -> list[str]:
        """Up to `size` columns to order at once, which together stay under `max_cost`.

        After the first, a column joins if the policy would go on in at least half of some
        imagined results of those before it, and it is the one most often asked for next.
        """
        if not isinstance(size, int | np.integer) or size < 1:
            raise StreamselError(f"size is {size!r}. Give a whole number, 1 or more.")
        state = self._state[torch.zeros(_IMAGINED_RESULTS, dtype=torch.long)]
        imagined = self._pool.typical_positions(_IMAGINED_RESULTS)
        positions = torch.where(state.known, state.positions, torch.from_numpy(imagined))
        columns = slice(len(self._pool.columns))
        positions[:, columns][state.closed & ~state.known[:, columns]] = np.nan
        batch: list[str] = []
        while len(batch) < size:
            actions = self._decide(state)
            going = actions[actions != STOP]
            if 2 * len(going) < len(actions):
                break
            action = going.mode().values.expand(len(state))
            batch.append(self._pool.columns[int(action[0])])
            charged = torch.ones(len(state), dtype=torch.bool)
            state = self._environment.step(state, action, positions, charged)
        return batch

    def observe(self, column: str, value: Any) -> None:
        """Report a value, asked for or not; None is a null. Reporting it again corrects it."""
        j, before = self._pool.position_of(column), self._state
        correction = bool(
            self._seen.arrived[0, j] and (before.turn[0, j] == 0 or before.paid[0, j])
        )
        reopened = replace(before, closed=torch.zeros_like(before.closed))
        if not correction and self._environment.offers(reopened, self._cap)[0, j].isinf():
            raise StreamselError(
                f"{column!r} costs {self.price(column):g}, and {self.cost:g} of the max_cost of "
                f"{self._cap:g} is spent. Start a case with a higher max_cost, or with it known."
            )
        charged = torch.from_numpy(self._record(j, value)) & (not correction)
        positions = torch.from_numpy(self._seen.positions)
        self._state = self._environment.step(before, torch.tensor([j]), positions, charged)
        if correction:
            self._state = replace(self._state, turn=before.turn)
        price = self._environment.prices(before.paid)[0, j] * charged
        self._steps.append(Step(column, value, float(price), self._predict()))

    def skip(self, column: str) -> None:
        """The column cannot be had: nothing is paid or learnt, and it is not asked for again."""
        self._state.closed[0, self._pool.position_of(column)] = True

    def attention(self) -> dict[str, float]:
        """The set encoder's weight on each known input, averaged over its reading steps."""
        weights = self._strategy.agent.attention(self._state)
        if weights is None:
            raise StreamselError(
                'Only method="joint-dqn" with the set encoder has attention. '
                "The steps of this case show how each value moved its prediction."
            )
        names, known = self._pool.input_names, self._state.known[0].tolist()
        return {n: w for n, w, seen in zip(names, weights[0].tolist(), known, strict=True) if seen}

    def plot_attention(self, path: PathLike) -> None:
        if not (weights := self.attention()):
            raise StreamselError("Nothing is known of this case yet. Observe a value first.")
        plot_attention(weights, path)

    def __str__(self) -> str:
        lines = []
        for number, step in enumerate(self._steps):
            asked = "start" if step.column is None else f"{step.column} = {step.value}"
            lines.append(f"{number:>2}  {asked:<32} {self._describe(step.prediction)}")
        return "\n".join([*lines, f"    cost {self.cost:g}"])

    def _describe(self, prediction: float | Floats) -> str:
        return self._strategy.outcome.describe(self._strategy.provenance.target, prediction)

    def _record(self, j: int, value: Any) -> Any:
        spec, scale = self._pool.schema.columns[j], self._pool.scales[j]
        values = as_array([value], spec.name)
        if isinstance(scale, LabelScale) and spec.kind == "category":
            label = as_labels(values, spec.name)[0].as_py()
            if label is not None and label not in scale.labels and not scale.has_other:
                warn(
                    f"{unknown('level', label, scale.labels)} It tells nothing about {spec.name!r}."
                )
        try:
            return self._seen.record(j, _ONLY_ROW, values)
        except StreamselError as error:
            wanted = {"number": "a number", "time": "a date or time"}.get(spec.kind, "a label")
            raise StreamselError(
                f"{spec.name!r} takes {wanted} or None, and {value!r} is not one."
            ) from error

    def _decide(self, state: CaseState) -> torch.Tensor:
        rows = torch.zeros(len(state), dtype=torch.long)
        return self._environment.decide(self._choose, state, rows, self._cap)

    def _predict(self) -> float | Floats:
        outputs = self._strategy.agent.outputs(self._state)
        prediction = self._strategy.outcome.prediction(outputs)[0]
        return prediction if prediction.ndim else float(prediction)

"""The default method in numpy: a twin of the two networks that torch trains, and their trees."""

import copy
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from streamsel.acquire.serving.environment import Agent, CaseState, Tensors
from streamsel.acquire.serving.outcome import Outcome
from streamsel.acquire.serving.pool import Flags, Pool
from streamsel.data.frame import Floats

DEPTH = 8
#: This many rows × trees are walked at once, which stays within the processor's cache.
_CELLS_AT_ONCE = 1 << 15
METHOD = "lookahead"
#: The additive coordinates of an embedding are multiplied by this.
ADDITIVE_SCALE = 5.0
#: The network is told how far each price has moved, as a log ratio up to this; beyond it means
#: that the column cannot be had.
LARGEST_SHIFT = 1.5
LARGEST_LOG_GAIN = 3.0
#: Keeps the logarithm of a probability finite.
TINY = 1e-4


@dataclass(frozen=True)
class Trees:
    """All nodes, end to end. `roots` are rounds × the last outputs, each with a tree a round.

    A row goes from a node to `left`, or to the node after that if its input is above the
    threshold. Of I inputs, i is input i with unknown values lowest, and I + i the same with them
    highest. A leaf is its own `left`, with an infinite threshold.
    """

    roots: NDArray[Any]
    inputs: NDArray[Any]
    thresholds: NDArray[Any]
    left: NDArray[Any]
    values: NDArray[Any]
    #: The share of the network's evidence to which the leaves are added.
    network_share: NDArray[Any]

    def outputs(self, start: Floats, positions: Floats, known: Flags) -> Floats:
        """`start`, plus the leaves that each row's known inputs lead to."""
        table = np.hstack([np.where(known, positions, end) for end in (-np.inf, np.inf)])
        table = table.astype(np.float32)  # As they were grown, or a tie could fall the other way.
        outputs, size = start.copy(), max(_CELLS_AT_ONCE // self.roots.size, 1)
        for first in range(0, len(table), size):
            rows = np.arange(first, min(first + size, len(table)))
            nodes, starts = self.roots[None], table.shape[1] * rows[:, None, None]
            for _ in range(DEPTH):
                above = table.take(starts + self.inputs.take(nodes)) > self.thresholds.take(nodes)
                nodes = self.left.take(nodes) + above
            outputs[rows, -self.roots.shape[1] :] += self.values.take(nodes).sum(1, dtype=float)
        return outputs


class Planner(Agent):
    efforts = tuple(k / 12 for k in range(13))
    continuous = True

    def __init__(self, tensors: Tensors, pool: Pool, outcome: Outcome) -> None:
        weights = {name: tensor.astype(np.float64) for name, tensor in tensors.items()}

        def layer(name: str) -> tuple[Floats, Floats]:
            return np.ascontiguousarray(weights[f"{name}.weight"].T), weights[f"{name}.bias"]

        self._outcome, self._n_columns = outcome, len(pool.columns)
        curves, levels = (weights[f"predictor.embedding.{part}"] for part in ("curves", "levels"))
        self._table = np.concatenate([curves.reshape(-1, levels.shape[1]), levels])
        self._offsets = np.array(pool.offsets)
        self._middle, self._read = layer("predictor.middle"), layer("predictor.last")
        self._prior, self._sharpness = weights["predictor.prior"], weights["predictor.sharpness"]
        self._first, self._second, self._last = layer("first"), layer("second"), layer("last")
        # Format 1 lacks the repricing, and formats 1 and 2 all that follows it.
        self._repricing = weights.get("repricing.weight")
        self._alone = layer("alone") if "alone.bias" in weights else None
        self.fixed_sets = weights.get("fixed_sets", self.fixed_sets)
        parts: dict[int, dict[str, NDArray[Any]]] = {}
        for name, tensor in tensors.items():
            if name.startswith("trees."):
                _, k, part = name.split(".")
                parts.setdefault(int(k), {})[part] = tensor
        self._trees = {k: Trees(**part) for k, part in parts.items()}
        self._log_weight, high = weights["log_weights"].tolist()
        self._log_range = high - self._log_weight
        # A live case predicts from each state, and then decides from it.
        self._latest: tuple[CaseState | None, tuple[Floats, Floats]] = (None, (levels, levels))

    def outputs(self, state: CaseState) -> Floats:
        return self._believe(state)[0]

    def final_outputs(self, state: CaseState) -> Floats:
        """A case that knows exactly a fixed set has that set's trees, or else the common ones."""
        outputs, ensembles = self.outputs(state).copy(), np.zeros(len(state), int)
        if own := [k for k in self._trees if k]:
            known = state.known[:, : self._n_columns]
            matches = known @ (2 * self.fixed_sets[own].T - 1) == self.fixed_sets[own].sum(1)
            ensembles = matches @ np.array(own)
        for k in self._trees.keys() & set(ensembles.tolist()):
            rows, trees = ensembles == k, self._trees[k]
            start = self._prior + trees.network_share * (outputs[rows] - self._prior)
            outputs[rows] = trees.outputs(start, state.positions[rows], state.known[rows])
        return outputs

    def advantages(self, state: CaseState, prices: Floats, effort: Floats) -> Floats:
        return self._gains(state, effort, self._last) - prices

    def gains(self, state: CaseState, effort: Floats, *, alone: bool = False) -> Floats | None:
        head = self._alone if alone else self._last
        return None if head is None else self._gains(state, effort, head)

    def _gains(self, state: CaseState, effort: Floats, head: tuple[Floats, Floats]) -> Floats:
        """G/λ: the loss that each column would save, in money."""
        outputs, hidden = self._believe(state)
        if self._outcome.classes:
            means = self._outcome.means(outputs)
            belief = [2 * means, np.log(means + TINY) / 3]
        else:
            belief = [outputs, np.tanh(outputs)]
        effort = effort[:, None]
        known = state.known[:, : self._n_columns]
        hidden = _active(np.concatenate([hidden, *belief, known, 4 * effort - 2], 1), self._first)
        last = (hidden + _active(hidden, self._second)) @ head[0] + head[1]
        log_gains = np.minimum(last[:, :1] + last[:, 1:], LARGEST_LOG_GAIN)
        gains: Floats = np.exp(log_gains - (self._log_weight + self._log_range * effort))
        return gains

    def repriced(self, ratios: Floats, level: float) -> "Planner":
        twin = copy.copy(self)
        twin._log_weight -= np.log(level)
        if self._repricing is not None:
            relative = np.log(ratios.clip(min=TINY * level) / level)
            shifts = np.where(
                np.isinf(ratios), 2 * LARGEST_SHIFT, relative.clip(-LARGEST_SHIFT, LARGEST_SHIFT)
            )
            twin._first = (self._first[0], self._first[1] + self._repricing @ shifts)
        return twin

    def _believe(self, state: CaseState) -> tuple[Floats, Floats]:
        """The outputs, and the hidden units behind them."""
        latest, belief = self._latest
        if latest is not state:
            sums = self._embed(state)
            hidden = _active(np.maximum(sums, 0), self._middle)
            last = hidden @ self._read[0] + self._read[1]
            k = len(self._prior)
            gates = ADDITIVE_SCALE * (1 + np.tanh(last[:, None, :2] / 2))
            evidence = (gates @ sums[:, : 2 * k].reshape(-1, 2, k))[:, 0] + last[:, 2:]
            belief = self._prior + self._sharpness * evidence, hidden
            if len(state) == 1:
                self._latest = state, belief
        return belief

    def _embed(self, state: CaseState) -> Floats:
        """The sum of each row's known embeddings, each read between two slots of the table."""
        rows, inputs = state.known.nonzero()
        above, low = np.modf(state.positions[rows, inputs])
        slots = low.astype(np.intp) + self._offsets[inputs]
        slots, shares = np.concatenate([slots, slots + 1]), np.concatenate([1 - above, above])
        if len(state) == 1:
            return np.asarray(shares[None] @ self._table[slots])
        shape = (len(state), len(self._table))
        sums: Floats = sparse.coo_array((shares, (np.tile(rows, 2), slots)), shape) @ self._table
        return sums


def _active(inputs: Floats, layer: tuple[Floats, Floats]) -> Floats:
    outputs = inputs @ layer[0]
    outputs += layer[1]
    return np.maximum(outputs, 0, out=outputs)

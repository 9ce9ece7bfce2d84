"""The designs of pooled terms, and the loops over their rows that learn from them."""

from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from streamsel.data.frame import Floats
from streamsel.kernels.block import Indices
from streamsel.kernels.jit import kernel


class Design(NamedTuple):
    """Rows × `width`, as the three arrays of a CSR matrix, which are far quicker to make."""

    starts: Indices
    slots: Indices
    entries: Floats
    width: int

    @classmethod
    def of(cls, matrix: Any) -> "Design":
        rows = sparse.csr_array(matrix)
        return cls(rows.indptr, rows.indices, rows.data, rows.shape[1])

    @property
    def is_table(self) -> bool:
        """Whether every row has one entry."""
        return len(self.entries) + 1 == len(self.starts) and bool(np.diff(self.starts).all())

    def matrix(self) -> sparse.csr_array:
        shape = (len(self.starts) - 1, self.width)
        return sparse.csr_array((self.entries, self.slots, self.starts), shape=shape)


class Pool(NamedTuple):
    """All that a learner needs of a pooled term."""

    design: Design
    #: A value is drawn towards 0 as if by this many rows without an effect.
    prior_rows: float
    #: Simpler effects, on which it must not pass.
    margins: tuple[Design, ...] = ()
    #: Whether the design holds a slope for each level.
    slopes: bool = False
    #: The columns from this one on are left out of a fit if held-out rows then do better.
    optional: int | None = None


@kernel(fastmath=True)
def predict_forward(
    design: Any, order: Any, turns: Any, residual: Any, weight: Any, penalty: float
) -> Any:
    """Predict the rows of each turn, and only then learn from them: a diagonal Kalman filter.

    `order` lists the rows by their `turns`, and `penalty` is the prior's precision. With one entry
    a row it is exact: a level's earlier residuals, over their weights plus `penalty`.
    """
    starts, slots, entries, width = design
    values, doubt = np.zeros(width), np.full(width, 1 / penalty)
    predicted, first = np.zeros(len(residual)), 0
    for last in range(len(order)):
        row = order[last]
        for at in range(starts[row], starts[row + 1]):
            predicted[row] += entries[at] * values[slots[at]]
        if last + 1 < len(order) and turns[order[last + 1]] == turns[row]:
            continue
        for place in range(first, last + 1):
            i, guess, spread = order[place], 0.0, 0.0
            for at in range(starts[i], starts[i + 1]):
                guess += entries[at] * values[slots[at]]
                spread += entries[at] * entries[at] * doubt[slots[at]]
            gain = 1 / (1 + weight[i] * spread)
            step = (residual[i] - weight[i] * guess) * gain
            for at in range(starts[i], starts[i + 1]):
                pull = entries[at] * doubt[slots[at]]
                values[slots[at]] += pull * step
                doubt[slots[at]] -= pull * pull * weight[i] * gain
        first = last + 1
    return predicted


@kernel(fastmath=True)
def predict_slopes_forward(
    design: Any, order: Any, turns: Any, residual: Any, weight: Any, penalty: float
) -> Any:
    """The same for a slope in each level, which is fitted beside an intercept of that level.

    The slope is then a contrast of earlier rows, and owes nothing to what a level's rows share.
    """
    _, slots, entries, width = design
    slopes, sums = np.zeros(width), np.zeros((width, 5))
    predicted, first = np.zeros(len(residual)), 0
    for last in range(len(order)):
        row = order[last]
        predicted[row] = entries[row] * slopes[slots[row]]
        if last + 1 == len(order) or turns[order[last + 1]] != turns[row]:
            for place in range(first, last + 1):
                i = order[place]
                at, x = slots[i], entries[i]
                sums[at, 0] += weight[i]
                sums[at, 1] += weight[i] * x
                sums[at, 2] += weight[i] * x * x
                sums[at, 3] += residual[i]
                sums[at, 4] += residual[i] * x
                mean = sums[at, 1] / (sums[at, 0] + 1e-300)
                spread = sums[at, 2] - mean * sums[at, 1]
                slopes[at] = (sums[at, 4] - mean * sums[at, 3]) / (spread + penalty)
            first = last + 1
    return predicted


@kernel(fastmath=True)
def ridge_pass(design: Any, order: Any, rows: Any, values: Any, duals: Any) -> None:
    """A pass of dual coordinate ascent, on least squares or, for C > 1 scores, on a softmax.

    `rows` holds the targets, the n × C scores of the model so far, and each row's weight over the
    penalty. The width × C `values` and the n × C `duals` are updated. A row's duals move towards
    its residuals, by less where its own change of the scores would make them overshoot.
    """
    (starts, slots, entries, _), (y, base, costs) = design, rows
    width = duals.shape[1]
    step = np.empty(width, np.float32)
    for i in order:
        step[:], length, curvature = base[i], 0.0, 1.0
        for at in range(starts[i], starts[i + 1]):
            slot, entry = slots[at], entries[at]
            length += entry * entry
            for k in range(width):
                step[k] += entry * values[slot, k]
        if width == 1:
            step[0] = y[i] - step[0] - duals[i, 0]
        else:
            chances = np.exp(np.maximum(step - step.max(), np.float32(-30)))
            total, curvature = chances.sum(), 0.0
            for k in range(width):
                chance, before = chances[k] / total, (k == y[i]) - duals[i, k]
                bend = max(chance, before) * (1 - min(chance, before))
                step[k], curvature = before - chance, max(curvature, min(bend, 0.25))
        step /= 1 + costs[i] * length * curvature
        duals[i] += step
        step *= costs[i]
        for at in range(starts[i], starts[i + 1]):
            slot, entry = slots[at], entries[at]
            for k in range(width):
                values[slot, k] += entry * step[k]


@kernel(fastmath=True)
def remove_margin(values: Any, weight: Any, margin: Any) -> None:
    """Take from `values` their weighted least-squares fit on a design with one entry a row."""
    _, slots, entries, width = margin
    sums, squares = np.zeros(width), np.full(width, 1e-300)
    for i in range(len(values)):
        sums[slots[i]] += weight[i] * entries[i] * values[i]
        squares[slots[i]] += weight[i] * entries[i] * entries[i]
    sums /= squares
    for i in range(len(values)):
        values[i] -= entries[i] * sums[slots[i]]


@kernel(fastmath=True)
def interaction_deviate(
    design: Any, margins: Any, residual: Any, weight: Any, prior_rows: float
) -> float:
    """Σ (score² − its expectation) / (information + prior) over a table's cells, standardised.

    Each row of `margins` groups the cells, and what the cells of a group share is taken out first.
    Two rows are for a pair of categories. One is for slopes, whose entries are centred by cell.
    """
    _, slots, entries, width = design
    sums = np.zeros((width, 8))
    for i in range(len(slots)):
        at, x, r, w = slots[i], entries[i], residual[i], weight[i]
        for k, part in enumerate((w, w * x, w * x * x, r, r * x, r * r, r * r * x, (r * x) ** 2)):
            sums[at, k] += part
    w, wx, wxx, r, rx, rr, rrx, rrxx = sums.T
    mean = wx / (w + 1e-300) * (2 - len(margins))
    score, information = rx - mean * r, np.maximum(wxx - mean * wx, 0.0)
    squares, total = rrxx - mean * (2 * rrx - mean * rr), information.sum() + 1e-300
    free = 1 + (len(margins) - 1) * information / total
    for step in range(2 * len(margins)):
        groups = margins[step % len(margins)]
        share = information / (np.bincount(groups, information)[groups] + 1e-300)
        score -= share * np.bincount(groups, score)[groups]
        free -= share / 2
    shrink, free = 1 / (information + prior_rows / len(slots) * total), np.maximum(free, 0.0)
    variance = 2 * np.sum(free * (shrink * information * squares.sum() / total) ** 2)
    return float(np.sum(shrink * (score**2 - free * squares)) / np.sqrt(variance + 1e-300))

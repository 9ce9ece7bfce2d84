"""Sparse designs by row, and the prediction of each row from the rows before it."""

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

    @classmethod
    def one_a_row(cls, slots: Indices, entries: Floats, width: int) -> "Design":
        return cls(np.arange(len(slots) + 1), slots, entries, width)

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

    def designs(self) -> list[Design]:
        if self.optional is None or self.optional == self.design.width:
            return [self.design]
        narrow = Design.of(self.design.matrix()[:, : self.optional])
        return [self.design, narrow._replace(width=self.design.width)]


@kernel(fastmath=True)
def predict_forward(
    design: Any, order: Any, turns: Any, residual: Any, weight: Any, penalty: float
) -> Any:
    """Predict the rows of each turn, and only then learn from them: a diagonal Kalman filter.

    `order` lists the rows by their `turns`, and `penalty` is the prior's precision.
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
def predict_levels_forward(
    design: Any, order: Any, turns: Any, residual: Any, weight: Any, penalty: float
) -> Any:
    """`predict_forward` for one entry a row, where it comes to two running sums for each level.

    A level's value is the sum of its earlier residuals, over their weights plus `penalty`.
    """
    _, slots, entries, width = design
    sums, information = np.zeros(width), np.full(width, penalty)
    predicted, first = np.zeros(len(residual)), 0
    for last in range(len(order)):
        row = order[last]
        predicted[row] = entries[row] * sums[slots[row]] / information[slots[row]]
        if last + 1 == len(order) or turns[order[last + 1]] != turns[row]:
            for place in range(first, last + 1):
                i = order[place]
                sums[slots[i]] += entries[i] * residual[i]
                information[slots[i]] += entries[i] * entries[i] * weight[i]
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
def softmax_pass(design: Any, order: Any, turns: Any, rows: Any, values: Any, duals: Any) -> Any:
    """A pass of dual coordinate ascent on a ridge-penalised softmax. It gives the forward scores.

    `rows` holds the classes, the n × K scores of the model so far, and each row's weight over the
    penalty. The width × K `values` and the n × K `duals` are updated. A row's duals move towards
    its residuals, by less where its own change of the scores would make them overshoot.
    """
    (starts, slots, entries, _), (y, base, costs) = design, rows
    predicted, first = np.zeros(duals.shape, np.float32), 0
    step = np.empty(duals.shape[1], np.float32)
    for last in range(len(order)):
        if last + 1 < len(order) and turns[order[last + 1]] == turns[order[last]]:
            continue
        for place in range(first, last + 1):
            _scores_into(predicted[order[place]], design, order[place], values)
        for place in range(first, last + 1):
            i = order[place]
            if place == first:
                step[:] = predicted[i]
            else:
                _scores_into(step, design, i, values)
            step += base[i]
            top, total, curvature, length = step.max(), 0.0, 0.0, 0.0
            for k in range(len(step)):
                step[k] = np.exp(max(step[k] - top, np.float32(-30)))
                total += step[k]
            for k in range(len(step)):
                chance, before = step[k] / total, (k == y[i]) - duals[i, k]
                curvature = max(curvature, max(chance, before) * (1 - min(chance, before)))
                step[k] = before - chance
            for at in range(starts[i], starts[i + 1]):
                length += entries[at] * entries[at]
            step /= 1 + costs[i] * length * min(curvature, 0.25)
            duals[i] += step
            step *= costs[i]
            for at in range(starts[i], starts[i + 1]):
                own, entry = values[slots[at]], entries[at]
                for k in range(len(step)):
                    own[k] += entry * step[k]
        first = last + 1
    return predicted


@kernel(fastmath=True)
def _scores_into(scores: Any, design: Any, row: int, values: Any) -> None:
    starts, slots, entries, _ = design
    scores[:] = 0
    for at in range(starts[row], starts[row + 1]):
        own, entry = values[slots[at]], entries[at]
        for k in range(len(scores)):
            scores[k] += entry * own[k]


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
def cells_deviate(
    slots: Any, width: int, first: Any, second: Any, residual: Any, weight: Any, prior_rows: float
) -> float:
    """How far the cells of two categories differ beyond their margins, as a normal deviate.

    `slots` gives each row's cell, and `first` and `second` its two levels, from −1 up.
    """
    sums, levels = np.zeros((width, 3)), np.zeros((2, width), np.intp)
    for i in range(len(slots)):
        at = slots[i]
        sums[at, 0] += residual[i]
        sums[at, 1] += weight[i]
        sums[at, 2] += residual[i] * residual[i]
        levels[0, at], levels[1, at] = first[i] + 1, second[i] + 1
    return _deviate(sums, levels, prior_rows / len(slots))


@kernel(fastmath=True)
def slopes_deviate(
    slots: Any, width: int, x: Any, residual: Any, weight: Any, prior_rows: float
) -> float:
    """The same for the slopes of `x` in the levels `slots`, beyond their common slope."""
    moments = np.zeros((width, 8))
    for i in range(len(slots)):
        at, r, w = slots[i], residual[i], weight[i]
        moments[at, 0] += w
        moments[at, 1] += w * x[i]
        moments[at, 2] += w * x[i] * x[i]
        moments[at, 3] += r
        moments[at, 4] += r * x[i]
        moments[at, 5] += r * r
        moments[at, 6] += r * r * x[i]
        moments[at, 7] += r * r * x[i] * x[i]
    sums = np.zeros((width, 3))
    for at in range(width):
        own = moments[at]
        mean = own[1] / (own[0] + 1e-300)
        sums[at, 0], sums[at, 1] = own[4] - mean * own[3], max(own[2] - mean * own[1], 0.0)
        sums[at, 2] = own[7] - mean * (2 * own[6] - mean * own[5])
    return _deviate(sums, np.zeros((1, width), np.intp), prior_rows / len(slots))


@kernel(fastmath=True)
def _deviate(sums: Any, margins: Any, prior_share: float) -> float:
    """Σ (score² − its expectation) / (information + prior) over the cells, standardised.

    A row of `sums` is a cell's score, information, and sum of squared parts of the score. Each
    row of `margins` groups the cells, and what the cells of a group share is taken out first.
    """
    total = sums[:, 1].sum() + 1e-300
    free = np.ones(len(sums)) + (len(margins) - 1) * sums[:, 1] / total
    for step in range(2 * len(margins)):
        groups = margins[step % len(margins)]
        shared = np.full((groups.max() + 1, 2), 1e-300)
        for at in range(len(sums)):
            shared[groups[at], 0] += sums[at, 0]
            shared[groups[at], 1] += sums[at, 1]
        for at in range(len(sums)):
            share = sums[at, 1] / shared[groups[at], 1]
            sums[at, 0] -= share * shared[groups[at], 0]
            free[at] -= share / 2
    excess, variance, dispersion = 0.0, 1e-300, sums[:, 2].sum() / total
    for at in range(len(sums)):
        shrink, left = 1 / (sums[at, 1] + prior_share * total), max(free[at], 0.0)
        excess += shrink * (sums[at, 0] ** 2 - left * sums[at, 2])
        variance += 2 * left * (shrink * sums[at, 1] * dispersion) ** 2
    return float(excess / np.sqrt(variance))

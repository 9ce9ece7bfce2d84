"""Many weak effects as one column: learnt from earlier rows to test, and from other rows to fit.

A row's *forward* value is the prediction of its residual from the rows before it. Under the null,
Σ zᵢrᵢ is then a martingale whatever the learner, so z takes the usual honest test, one-sided.
Values learnt from all rows have seen the target. So a fit takes *cross-fitted* values instead,
each from the folds that its row is not in.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.sparse.linalg import LinearOperator, cg

from streamsel.data.frame import Floats
from streamsel.inference.channel import Channel
from streamsel.inference.dependent_rows import Dependence
from streamsel.inference.target import Mask
from streamsel.kernels.block import Indices
from streamsel.kernels.forward import (
    Design,
    Pool,
    predict_forward,
    predict_levels_forward,
    predict_slopes_forward,
    remove_margin,
)

FOLDS = 5
#: A series takes its turns in this many stretches. Row by row, the last residual would predict
#: the next one, whatever the design.
_STRETCHES = 20
#: The ridge penalties to choose from, as multiples of a design's usual one.
_PENALTIES = 4.0 ** np.arange(-3, 3)
#: The choice is made on as many folds as this many entries of the design allow.
_CHOICE_ENTRIES = 1 << 20
#: A cross-fitted value is too noisy for the digits after these to matter.
_TOLERANCE = 1e-2
_MARGIN_PASSES = 2
#: The prior of dense columns expects them to explain, together, twice as much as is noise.
_DENSE_PRIOR_ROWS = 0.5


@dataclass(frozen=True, eq=False)
class Turns:
    """The order in which rows are learnt from. Rows that may depend on each other share a turn."""

    turns: Indices
    #: The rows by turn. Of a set of twins it has only one, as each would predict the others.
    order: Indices
    folds: Indices

    @classmethod
    def of(cls, dependence: Dependence, originals: Indices, ranks: Indices) -> "Turns":
        """`originals` gives each row's first twin, which for most rows is the row itself.

        Independent rows draw their turns by `ranks`, so that their order in a file does not count.
        """
        n_rows = len(originals)
        if dependence.clusters is not None:
            dependence = Dependence(dependence.clusters)
        turns = dependence.turns(n_rows, 0)
        turns = turns[ranks] if dependence.independent else turns
        count = int(turns.max()) + 1
        if dependence.times is not None and count > _STRETCHES:
            turns, count = turns * _STRETCHES // count, _STRETCHES
        order = np.argsort(turns, kind="stable")
        return cls(turns, order[originals[order] == order], turns[originals] * FOLDS // count)


def twins(keys: Indices, repeated: Mask, y: Floats) -> Indices:
    """Each row's first twin. Rows with one key are alike in all their columns.

    They are twins where the columns alone say that they are `repeated`. A target must not choose
    among many rows, or the choice would give it away. So it counts only where alike rows have a
    value that no other row has.
    """
    originals, tied = np.arange(len(keys)), np.flatnonzero(np.bincount(keys)[keys] > 1)
    if not len(tied):
        return originals
    values, same_target = np.unique(y, return_counts=True)
    targets, repeated = np.searchsorted(values, y[tied]), repeated[tied]
    groups = np.where(repeated, 0, targets + 1) * len(y) + keys[tied]
    _, first, group, size = np.unique(
        groups, return_index=True, return_inverse=True, return_counts=True
    )
    originals[tied] = np.where(
        repeated | (size[group] == same_target[targets]), tied[first[group]], tied
    )
    return originals


def forward(pool: Pool, channel: Channel, turns: Turns) -> Floats:
    """The forward values, cleared of the pool's margins.

    A margin is fitted to all rows, which makes the residuals of one cell correlate negatively.
    That lowers the score, and so only weakens the test.
    """
    design, weight, residual = pool.design, _weight(channel), channel.residual
    if pool.margins:
        residual = _without(pool.margins, residual / weight, weight) * weight
    learner = predict_levels_forward if design.is_table else predict_forward
    if pool.slopes:
        levels = design._replace(entries=np.ones(len(weight)))
        design = design._replace(entries=_without([levels], design.entries.copy(), weight))
        learner = predict_slopes_forward
    penalty = _usual_penalty(design, pool.prior_rows, weight)
    values = learner(design, turns.order, turns.turns, residual, weight, penalty)
    return _without(pool.margins, values, weight)


def forward_ridge(columns: Floats, channel: Channel, turns: Turns) -> Floats:
    """The forward values of standardised dense columns, by an exact ridge fit to each prefix."""
    weight, width = _weight(channel), columns.shape[1]
    if width > len(columns):  # Only the rows' products with each other count.
        variances, directions = np.linalg.eigh(columns @ columns.T)
        columns = directions * np.sqrt(np.maximum(variances, 0.0))
    gram = np.eye(columns.shape[1]) * _DENSE_PRIOR_ROWS * width * weight.mean()
    score, values = np.zeros(len(gram)), np.zeros(len(columns))
    stretches = turns.turns[turns.order] * _STRETCHES // (turns.turns.max() + 1)
    for rows in np.split(turns.order, np.flatnonzero(np.diff(stretches)) + 1):
        values[rows] = columns[rows] @ np.linalg.solve(gram, score)
        gram += (columns[rows].T * weight[rows]) @ columns[rows]
        score += channel.residual[rows] @ columns[rows]
    return values


def cross_fit(pool: Pool, channel: Channel, turns: Turns) -> tuple[Floats, Floats]:
    """A ridge fit to the residuals: its coefficients, and each row's cross-fitted value."""
    design = pool.design
    if design.is_table:
        usual = _usual_penalty(design, pool.prior_rows, _weight(channel))
        return _cross_fit_table(design, channel, turns.folds, usual * _PENALTIES)
    folds = range(min(max(_CHOICE_ENTRIES // max(len(design.entries), 1), 1), FOLDS))
    ridges = (_Ridge(design, channel, turns.folds) for design in pool.designs())
    tuned = ((*ridge.tuned(pool.prior_rows, folds), ridge) for ridge in ridges)
    _, penalty, ridge = max(tuned, key=lambda one: one[0])
    return ridge.solve(penalty), ridge.held_out(penalty, range(FOLDS))


def _cross_fit_table(
    design: Design, channel: Channel, folds: Indices, penalties: Floats
) -> tuple[Floats, Floats]:
    """With one entry a row, every fit follows from two sums for each fold and level."""
    places, entries = folds * design.width + design.slots, design.entries
    score, information = (
        np.bincount(places, parts, FOLDS * design.width).reshape(FOLDS, -1)
        for parts in (entries * channel.residual, entries * entries * _weight(channel))
    )

    def held_out(penalty: float) -> Floats:
        return np.asarray((score.sum(0) - score) / (information.sum(0) - information + penalty))

    def merit(penalty: float) -> float:
        values = held_out(penalty)
        return float(np.vdot(values, 2 * score - information * values))

    penalty = max(penalties, key=merit)
    return score.sum(0) / (information.sum(0) + penalty), held_out(penalty).take(places) * entries


class _Ridge:
    """In float32, which is precise enough, and spares a copy of the design."""

    def __init__(self, design: Design, channel: Channel, folds: Indices) -> None:
        self._design, self._matrix, self._folds = design, design.matrix(), folds
        self._residual, self.weight = channel.residual, _weight(channel)
        self._diagonal = self._matrix.power(2).T @ (self.weight / self.weight.mean()).astype("f4")

    def solve(self, penalty: float, without: int = -1) -> Floats:
        """(BᵀWB + λ)⁻¹Bᵀr by conjugate gradients, on a scale on which W and r are about 1."""
        matrix, used, square = self._matrix, self._folds != without, (self._design.width,) * 2
        unit, size = float(self.weight.mean()), float(np.abs(self._residual).max()) or 1.0
        weight, residual = (used * np.array([self.weight / unit, self._residual / size])).astype(
            "f4"
        )
        ridge, diagonal = float(penalty / unit), self._diagonal + np.float32(penalty / unit)
        system = LinearOperator(
            square, lambda b: matrix.T @ (weight * (matrix @ b)) + ridge * b, dtype=np.float32
        )
        scaling = LinearOperator(square, lambda b: b / diagonal, dtype=np.float32)
        found = cg(system, matrix.T @ residual, rtol=_TOLERANCE, M=scaling)[0]
        return np.multiply(found, size / unit, dtype=float)

    def held_out(self, penalty: float, folds: range) -> Floats:
        values = np.zeros(len(self._folds))
        for fold in folds:
            rows = self._folds == fold
            values[rows] = self._matrix[rows] @ self.solve(penalty, fold)
        return values

    def tuned(self, prior_rows: float, folds: range) -> tuple[float, float]:
        """The most deviance that a penalty explains in these folds, and that penalty."""
        best = -np.inf, 0.0
        for penalty in _usual_penalty(self._design, prior_rows, self.weight) * _PENALTIES[::-1]:
            values = self.held_out(penalty, folds)
            merit = float(2 * values @ self._residual - self.weight @ values**2)
            if merit < best[0]:  # Smaller penalties take more steps, and would do worse still.
                break
            best = merit, penalty
        return best


def _weight(channel: Channel) -> Floats:
    return np.ones(len(channel.residual)) if channel.weight is None else channel.weight


def _usual_penalty(design: Design, prior_rows: float, weight: Floats) -> float:
    """The information of `prior_rows` average rows."""
    size: Any = design.entries @ design.entries / len(weight)
    return float(prior_rows * weight.mean() * size) or 1.0


def _without(margins: Sequence[Design], values: Floats, weight: Floats) -> Floats:
    for margin in [*margins] * _MARGIN_PASSES:
        remove_margin(values, weight, margin)
    return values

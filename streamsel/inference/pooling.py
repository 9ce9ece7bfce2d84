"""Many weak effects as one column: learnt from earlier rows to test, and from other rows to fit.

A row's *forward* value is the prediction of its residual from the rows before it. Under the null,
Σ zᵢrᵢ is then a martingale whatever the learner, so z takes the usual honest test, one-sided.
Values learnt from all rows have seen the target. So a fit takes *cross-fitted* values instead,
each from the folds that its row is not in.

A pool learns one score a row from a `Channel`, or a score for each class from a whole `Fit`.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from streamsel.data.frame import Floats
from streamsel.inference.channel import Channel
from streamsel.inference.dependent_rows import Dependence
from streamsel.inference.fit import Fit
from streamsel.inference.target import Mask
from streamsel.kernels.block import Indices, Singles
from streamsel.kernels.forward import (
    Design,
    Pool,
    predict_forward,
    predict_slopes_forward,
    remove_margin,
    ridge_pass,
)

FOLDS = 5
#: A series takes its turns in this many stretches. Row by row, the last residual would predict
#: the next one, whatever the design.
_STRETCHES = 20
#: The ridge penalties to choose from, as multiples of a design's usual one.
_PENALTIES = 4.0 ** np.arange(-3, 3)
#: The choice is made on as many folds as this many entries of the design allow.
_CHOICE_ENTRIES = 1 << 20
#: A cross-fitted value is too noisy for the digits that further passes would settle.
_PASSES = 5
#: The prior variance of a row's score in one of several classes.
_CLASS_VARIANCE = 16.0
#: Scores for classes are compared at the best of these multiples, since a fit will scale them.
_MULTIPLES = 1.3 ** np.arange(-5, 5)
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


def forward(pool: Pool, model: Channel | Fit, turns: Turns) -> Floats:
    """The forward values, cleared of the pool's margins.

    A margin is fitted to all rows, which makes the residuals of one cell correlate negatively.
    That lowers the score, and so only weakens the test.
    """
    if isinstance(model, Fit):
        return np.column_stack([forward(pool, channel, turns) for channel in model.channels])
    design, weight, residual = pool.design, model.row_weights, model.residual
    if pool.margins:
        residual = _without(pool.margins, residual / weight, weight) * weight
    learner = predict_forward
    if pool.slopes:
        levels = design._replace(entries=np.ones(len(weight)))
        design = design._replace(entries=_without([levels], design.entries.copy(), weight))
        learner = predict_slopes_forward
    penalty = _usual_penalty(design, pool.prior_rows, weight)
    values = learner(design, turns.order, turns.turns, residual, weight, penalty)
    return _without(pool.margins, values, weight)


def forward_ridge(columns: Floats, channel: Channel, turns: Turns) -> Floats:
    """The forward values of standardised dense columns, by an exact ridge fit to each prefix."""
    weight, width = channel.row_weights, columns.shape[1]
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


def cross_fit(pool: Pool, model: Channel | Fit, turns: Turns) -> tuple[Floats, Floats]:
    """A ridge fit to what the model leaves: its coefficients, and each row's cross-fitted value."""
    design = pool.design
    if isinstance(model, Channel) and design.is_table:
        return _cross_fit_table(pool, model, turns.folds)
    ridges = [_Ridge(design, pool.prior_rows, model, turns)]
    if pool.optional not in (None, design.width):
        narrow = Design.of(design.matrix()[:, : pool.optional])._replace(width=design.width)
        ridges.append(_Ridge(narrow, pool.prior_rows, model, turns))
    work = max(len(design.entries), 1) * ridges[0].base.shape[1]
    folds = range(min(max(_CHOICE_ENTRIES // work, 1), FOLDS))
    _, penalty, ridge = max(((*one.tuned(folds), one) for one in ridges), key=lambda one: one[0])
    values, scores = ridge.solve(penalty) * ridge.unit, ridge.held_out(penalty, range(FOLDS))
    return values.astype(float), scores if isinstance(model, Fit) else scores[:, 0]


def _cross_fit_table(pool: Pool, channel: Channel, folds: Indices) -> tuple[Floats, Floats]:
    """With one entry a row, every fit follows from two sums for each fold and level."""
    design, weight = pool.design, channel.row_weights
    places, entries = folds * design.width + design.slots, design.entries
    score, information = (
        np.bincount(places, parts, FOLDS * design.width).reshape(FOLDS, -1)
        for parts in (entries * channel.residual, entries * entries * weight)
    )

    def held_out(penalty: float) -> Floats:
        return np.asarray((score.sum(0) - score) / (information.sum(0) - information + penalty))

    def merit(penalty: float) -> float:
        values = held_out(penalty)
        return float(np.vdot(values, 2 * score - information * values))

    penalty = max(_usual_penalty(design, pool.prior_rows, weight) * _PENALTIES, key=merit)
    return score.sum(0) / (information.sum(0) + penalty), held_out(penalty).take(places) * entries


class _Ridge:
    """Least squares on a channel's working residuals, or a softmax on top of a fit's scores.

    It works in float32, on a scale on which the scores are `unit` times smaller.
    """

    def __init__(self, design: Design, prior_rows: float, model: Channel | Fit, turns: Turns):
        self._design, self._model, self._turns = design, model, turns
        if isinstance(model, Fit):
            observed, self.unit = model.response.observed, 1.0
            self._y, self.base = observed.y, np.ascontiguousarray(model.linear(), np.float32)
            self._weight = np.ones(len(self._y)) if observed.weights is None else observed.weights
            self._penalties = [_usual_penalty(design, 1 / _CLASS_VARIANCE, self._weight)]
        else:
            weight, self.base = model.row_weights, np.zeros((len(model.residual), 1), np.float32)
            self.unit = np.abs(model.residual).max() / weight.mean() or 1.0
            self._y, self._weight = model.residual / weight / self.unit, weight
            self._penalties = list(_usual_penalty(design, prior_rows, weight) * _PENALTIES[::-1])

    def solve(self, penalty: float, without: int = -1) -> Singles:
        """The width × C coefficients, from all the folds but one."""
        rng, order = np.random.default_rng(0), np.argsort(self._turns.turns, kind="stable")
        order = order[self._turns.folds[order] != without]
        values = np.zeros((self._design.width, self.base.shape[1]), np.float32)
        rows, duals = (self._y, self.base, self._weight / penalty), np.zeros_like(self.base)
        for _ in range(_PASSES):
            ridge_pass(self._design, rng.permutation(order), rows, values, duals)
        return values

    def held_out(self, penalty: float, folds: range) -> Floats:
        """The n × C scores of the rows of these folds, and 0 for the others."""
        scores = np.zeros(self.base.shape)
        for fold in folds:
            rows = self._turns.folds == fold
            scores[rows] = self._design.matrix()[rows] @ self.solve(penalty, fold)
        return scores * self.unit

    def tuned(self, folds: range) -> tuple[float, float]:
        """The greatest merit that a penalty has in these folds, and that penalty."""
        best = -np.inf, 0.0
        for penalty in self._penalties:
            merit = self._merit(self.held_out(penalty, folds), self._turns.folds < len(folds))
            if merit < best[0]:  # Smaller penalties would do worse still.
                break
            best = merit, penalty
        return best

    def _merit(self, scores: Floats, rows: Mask) -> float:
        """The deviance that the scores take away, up to a constant."""
        if isinstance(self._model, Channel):
            return float(scores[:, 0] @ (2 * self._model.residual - self._weight * scores[:, 0]))
        family, y = self._model.response.family, self._y[rows]
        means = (family.mean(self.base[rows] + size * scores[rows]) for size in _MULTIPLES)
        return -min(float(self._weight[rows] @ family.deviance(y, mean)) for mean in means)


def _usual_penalty(design: Design, prior_rows: float, weight: Floats) -> float:
    """The information of `prior_rows` average rows."""
    size = float(design.entries @ design.entries) / len(weight)
    return float(prior_rows * weight.mean() * size) or 1.0


def _without(margins: Sequence[Design], values: Floats, weight: Floats) -> Floats:
    for margin in [*margins] * _MARGIN_PASSES:
        remove_margin(values, weight, margin)
    return values

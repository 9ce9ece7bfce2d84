"""The honest tests of a path of candidates, each against the model with those before it.

A candidate less its fit on the model is a known mixture of the columns, so one pass over the rows
gives the sums for a whole path. If a test fails, the later ones are void, and are not looked at.

A family other than least squares is tested at the predictor that the tableau's Newton steps have
reached, and not at their straight-line approximation. What a full refit would still change in the
score is taken off it. Where that is not small, the test is void too.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np

from streamsel.data.frame import Floats
from streamsel.inference.design import Tile
from streamsel.inference.honest import CENTRE, RowTest, scored
from streamsel.inference.row_tests import row_test
from streamsel.inference.tableau import Tableau
from streamsel.inference.tails import log_normal_tail, squared_deviate
from streamsel.kernels.jit import kernel

#: The most that a refit may still move a score, in standard errors, for its test to stand.
_UNSETTLED = 0.3


class Outcome(NamedTuple):
    """An honest log p-value, and the share of its classical statistic that the candidate kept."""

    log_p: float
    kept: float

    @classmethod
    def of(cls, log_p: float, classical: float) -> "Outcome":
        return cls(log_p, min((squared_deviate(log_p) + 1) / (classical + 1), 1.0))


#: A test whose sums are in. Given the level to reach, it gives its outcome, or None if it is void.
Pending = Callable[[float], Outcome | None]


class PathTests:
    """Tests against one fit, and against the models that a tableau's pivots make of it."""

    def __init__(self, tableau: Tableau) -> None:
        fit = tableau.fit
        self._test = cache(lambda channel: row_test(fit, channel)[0])
        #: Tiles know by this whose leverages they hold.
        self._token = object()

    def outcomes(self, tableaus: Sequence[Tableau]) -> list[Pending]:
        """For each tableau but the first, the test of its last pivot. Classes have one pivot."""
        if len(tableaus[0].gram) > 1:
            return [partial(self._strongest_class, tableaus[0], tableaus[1])]
        return self._in_channel(tableaus, 0)

    def _strongest_class(self, before: Tableau, after: Tableau, level: float) -> Outcome | None:
        """The least p-value over the classes, which are all paid for.

        A few surprising rows can give one class the largest classical score and no honest one.
        """
        statistics = before.statistics()[:, after.inside[-1] - before.first]
        bounds, best = log_normal_tail(statistics) + math.log(len(statistics)), 0.0
        for tried, channel in enumerate(np.argsort(-statistics).tolist()):
            if tried and bounds[channel] >= min(best, math.log(level + 1e-300)):
                break
            if (outcome := self._in_channel([before, after], channel)[0](level)) is None:
                return None
            best = min(best, outcome.log_p)
        return Outcome.of(best, float(statistics.max()))

    def _in_channel(self, tableaus: Sequence[Tableau], channel: int) -> list[Pending]:
        start, end = tableaus[0], tableaus[-1]
        candidates = [position - start.first for position in end.inside[len(start.inside) :]]
        before, test = tableaus[:-1], self._test(channel)
        steps = [
            float(t.scores[channel, at] / math.sqrt(max(t.variances[channel, at], 1e-300)))
            for t, at in zip(before, candidates, strict=True)
        ]
        work = _PathSums(
            test,
            self._token,
            channel,
            start.coefficients,
            end.whiteners[channel],
            steps,
            [tableau.dispersion for tableau in before],
            [not tableau.current for tableau in before],
        )
        totals = start.design.take(end.inside).total(work)
        return [partial(_outcome, test, channel, *one) for one in zip(before, totals, strict=True)]


class _Sums(NamedTuple):
    #: As `_totals` gives them.
    totals: Floats
    #: The products of the model's columns with the residual and with w·z̃, where weights are stale.
    products: Floats | None
    test: tuple[Floats, ...]


@dataclass(frozen=True, eq=False)
class _PathSums:
    """The last rows of `whitener` are the candidates, and `steps` their Newton steps."""

    test: RowTest
    token: Any
    channel: int
    coefficients: Floats
    whitener: Floats
    steps: Sequence[float]
    dispersions: Sequence[float]
    stale: Sequence[bool]

    def __call__(self, tile: Tile) -> list[_Sums]:
        rank, found = self.coefficients.shape[1], list[_Sums]()
        point, reach = tile.point(self.coefficients), self._reach(tile, rank)
        for at, swept in enumerate(tile.mix(self.whitener[rank:])):
            rows = scored(tile.observed, point, self.channel, self.dispersions[at])
            if reach is not None:
                rows = rows._replace(leverage=reach * rows.weight)
            totals = _totals(swept, rows.residual, rows.weight, rows.dispersion**-0.5)
            if not np.isfinite(totals).all():  # A step has left the family's range.
                return [*found, *[_Sums(totals, None, ())] * (len(self.steps) - at)]
            products = None
            if self.stale[at]:
                vectors = np.array([rows.residual, rows.weight * swept])
                products = tile.project(vectors)[:, : rank + at]
            found.append(_Sums(totals, products, self.test.sums(rows, swept)))
            if at + 1 < len(self.steps):
                point = tile.likelihood.at(point.eta + self.steps[at] * swept)
                reach = reach if reach is None else reach + swept * swept
        return found

    def _reach(self, tile: Tile, rank: int) -> Floats | None:
        """Each row's leverage over its weight. A tile that is kept adds only the newest terms."""
        if not self.test.needs_leverage:
            return None
        token, known, reach = tile.memo.get("reach", (None, 0, 0.0))
        if token is not self.token:
            known, reach = 0, 0.0
        if known < rank:
            mixtures = self.whitener[known:rank, :rank]
            unit = float(np.abs(mixtures).max())
            mixed = (mixtures / unit).astype(tile.columns.dtype) @ tile.columns[:rank]
            reach = reach + np.multiply(np.einsum("ki,ki->i", mixed, mixed), unit**2, dtype=float)
            tile.memo["reach"] = self.token, rank, reach
        return np.asarray(reach)


def _outcome(
    test: RowTest, channel: int, tableau: Tableau, sums: _Sums, level: float
) -> Outcome | None:
    score, variance, pearson = sums.totals.tolist()
    if not math.isfinite(sums.totals.sum()):
        return None
    response, rank, classes = tableau.fit.response, len(tableau.inside), len(tableau.gram)
    free = response.likelihood.free_dispersion
    variance = max(variance * (pearson / max(response.n_rows - rank, 1) if free else 1.0), 1e-300)
    if sums.products is not None:
        unfitted, imitated = sums.products @ tableau.whiteners[channel].T
        change = abs(float(unfitted @ imitated)) / math.sqrt(tableau.dispersion)
        if not change < _UNSETTLED * math.sqrt(variance) + abs(score) / 100:
            return None
        score = math.copysign(max(abs(score) - change, 0.0), score)
    classical = score * score / variance
    log_p = float(log_normal_tail(classical))
    if log_p <= (enough := min(CENTRE, math.log(level / classes + 1e-300))):
        log_p = max(log_p, test.log_p(sums.test, score, rank, enough))
    return Outcome.of(min(log_p + math.log(classes), 0.0), classical)


@kernel(fastmath=True)
def _totals(z: Floats, r: Floats, w: Floats, unit: float) -> Floats:
    """With r in units of its deviation: Σzr, Σwz² and Σr²/w."""
    score = variance = pearson = 0.0
    for i in range(len(z)):
        residual = r[i] * unit
        score += z[i] * residual
        variance += w[i] * z[i] * z[i]
        pearson += min(residual * residual / w[i], 1e200)
    return np.array([score, variance, pearson])

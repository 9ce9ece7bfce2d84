"""The survivors of a sweep, with what is known of each one's score.

A shortlist serves several rounds. That is a screen saying no to everything else for a while,
and each of those rounds still pays for every candidate of every generator.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from enum import IntEnum

import numpy as np

from streamsel.data.frame import Floats
from streamsel.engine.selection import Selection
from streamsel.engine.store import Store
from streamsel.features.expressions.expression import Expression
from streamsel.kernels.block import Indices, Singles

#: An exact score is taken to be at most this many times a rough one, or a close one.
OPTIMISM, _SLACK = 2.0, 1.4
#: Each unit of complexity costs a candidate this share of its score when choosing among passes.
_HANDICAP = 0.03
#: The most survivors that are evaluated at once, and the most cells whose values are kept.
LARGEST_BATCH, _KEPT_CELLS = 64, 1 << 23


class Precision(IntEnum):
    """How well a survivor's score is known."""

    #: Computed against the present model.
    FRESH = 0
    #: Computed against an earlier model, or by the sweep of source columns.
    CLOSE = 1
    #: Estimated from probes.
    ROUGH = 2


@dataclass(frozen=True)
class Survivor:
    """A candidate that a sweep has let through. `make` gives None for one that is not wanted."""

    generator: str
    #: Estimates of its classical score, and of the score that an honest test would leave it.
    score: float
    cautious_score: float
    make: Callable[[], Expression | None]
    #: Its name, if it is a source column.
    column: str | None = None
    #: Its forward values, if it is pooled.
    values: Floats | None = None
    #: Writes roughly its values, at far less cost than making and evaluating it.
    sketch: Callable[[Singles], None] | None = None

    @property
    def pooled(self) -> bool:
        return self.values is not None


class Shortlist:
    """Survivors are known by their positions. Each array has one entry for each.

    `let_down` is shared by the shortlists of a run. It holds, by name, the share of its classical
    score that each candidate kept in an honest test which it did not win.
    """

    def __init__(
        self,
        survivors: Sequence[Survivor],
        selection: Selection,
        store: Store,
        let_down: dict[str, float] | None = None,
    ) -> None:
        self.survivors, self._selection, self._store = survivors, selection, store
        self._let_down = {} if let_down is None else let_down
        self.generators = list(selection.auction.purses)
        self.generator = np.array([self.generators.index(s.generator) for s in survivors], np.intp)
        #: The classical score in units of deviance, which unlike the score outlasts a refit.
        self.gain: Floats = np.array([s.score for s in survivors], float) * self._dispersion
        rough = [s.column is None for s in survivors]
        self.precision = np.where(rough, Precision.ROUGH, Precision.CLOSE)
        #: False once it has been admitted, or found to repeat another.
        self.alive = np.ones(len(survivors), bool)
        self.expressions: dict[int, Expression] = {}
        self.names: dict[int, str] = {}
        #: The share of its classical score that it is thought to keep in an honest test.
        self._kept: Floats = np.array([s.cautious_score / s.score for s in survivors], float)
        self.sketches = np.array([s.sketch is not None for s in survivors], bool)
        self._tested = np.zeros(len(survivors), bool)
        self._handicap = np.ones(len(survivors))
        self._values: dict[int, Floats] = {}
        self._seen: set[Expression] = set(selection.expressions)

    @property
    def scores(self) -> Floats:
        return self.gain / self._dispersion

    @property
    def cautious_scores(self) -> Floats:
        return self.scores * self._kept

    @property
    def merits(self) -> Floats:
        """What survivors are ranked by: the cautious score, less a little for complexity."""
        return self.cautious_scores * self._handicap

    @property
    def headroom(self) -> Floats:
        """How many times its score each one's honest score could be. A poor test lowers that."""
        doubt: Floats = np.array([1.0, _SLACK, OPTIMISM])[self.precision]
        return doubt * np.where(self._tested, np.minimum(1, OPTIMISM * self._kept), 1)

    def age(self) -> None:
        """Take note that the model has changed."""
        np.maximum(self.precision, Precision.CLOSE, out=self.precision)

    def make(self, positions: Indices) -> bool:
        """Make the expressions of some survivors, and say whether any was new, and so re-ranked."""
        new = [at for at in positions.tolist() if at not in self.expressions]
        for at in new:
            self._expression(at)
        return bool(new)

    def rescore(self, positions: Indices) -> None:
        """Score some survivors against the present model, from their sketches if they have any."""
        sketches = self.sketches[positions]
        if sketches.any():
            self._resketch(positions[sketches])
        if values := self.evaluate(positions[~sketches].tolist()):
            scores = self._selection.fit.tester.classical(side_by_side(values.values()))
            self._learn(np.array(list(values)), scores)

    def remember(self, at: int, honest_score: float) -> None:
        """Take note of an honest test, so that a weak survivor is not tried first again."""
        self._tested[at], self._kept[at] = True, min(1.0, honest_score / self.scores[at])
        self._let_down[self.names[at]] = float(self._kept[at])

    def remove(self, at: int) -> None:
        self.alive[at] = False
        self._values.pop(at, None)

    def evaluate(self, positions: Sequence[int]) -> dict[int, Floats]:
        """The values of some survivors. One that repeats another is removed instead."""
        if any(at not in self._values for at in positions):
            if len(self._values) * self._selection.fit.n > _KEPT_CELLS:
                self._values.clear()
            self._store.trim()
            self._read_ahead([at for at in positions if at not in self._values])
        for at in positions:
            if at not in self._values and (expression := self._expression(at)) is not None:
                self._store.borrow(expression.columns)
                known = self.survivors[at].values
                self._values[at] = self._selection.values(expression) if known is None else known
        return {at: self._values[at] for at in positions if at in self._values}

    def _resketch(self, positions: Indices) -> None:
        fit = self._selection.fit
        sketches = np.empty((len(positions), fit.n), np.float32)
        for at, out in zip(positions.tolist(), sketches, strict=True):
            self.survivors[at].sketch(out)
        self._learn(positions, fit.tester.rough(sketches))

    def _learn(self, positions: Indices, scores: Floats) -> None:
        self.gain[positions], self.precision[positions] = scores * self._dispersion, Precision.FRESH
        self._kept[positions] = np.where(self._tested[positions], self._kept[positions], 1.0)

    def _read_ahead(self, positions: Sequence[int]) -> None:
        """A read has a fixed cost, so the next source columns in line come with these."""
        names = [name for at in positions if (name := self.survivors[at].column) is not None]
        if any(name not in self._store for name in names):
            ahead = self.survivors[: min(LARGEST_BATCH, _KEPT_CELLS // self._selection.fit.n)]
            names += [s.column for at, s in enumerate(ahead) if self.alive[at] and s.column]
            self._store.borrow(names)

    def _expression(self, at: int) -> Expression | None:
        if at not in self.expressions:
            expression = self.survivors[at].make()
            if not expression or expression in self._seen or self._selection.barred(expression):
                self.remove(at)
                return None
            self._seen.add(expression)
            self.expressions[at], self.names[at] = expression, expression.name
            if (kept := self._let_down.get(self.names[at])) is not None:
                self._tested[at], self._kept[at] = True, kept
            self._handicap[at] = (1 - _HANDICAP) ** expression.complexity
        return self.expressions[at]

    @property
    def _dispersion(self) -> float:
        return float(self._selection.fit.tester.channels[0].dispersion) or 1.0


def side_by_side(columns: Iterable[Floats]) -> Floats:
    first, *rest = columns
    return np.stack([first, *rest]).T if rest else first[:, None]

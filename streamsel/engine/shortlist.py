"""The nominees of a sweep beside the model: their scores as terms enter, and their honest tests."""

from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from itertools import compress, islice
from typing import NamedTuple

import numpy as np

from streamsel.data.frame import Floats
from streamsel.engine.pools import ClassForward
from streamsel.engine.rows import Rows, TermDesign
from streamsel.features.expressions.composites import Centred
from streamsel.features.expressions.expression import Expression, Not
from streamsel.inference.dependence.column_tests import ColumnTests
from streamsel.inference.fit import Fit, fitted, least_squares
from streamsel.inference.overdispersion import dominates, log_p_as_it_spreads
from streamsel.inference.path import Outcome, PathTests, Pending
from streamsel.inference.screen import over_classes
from streamsel.inference.tableau import Tableau
from streamsel.inference.tails import log_normal_tail

#: The most tests in one pass: for least squares, and where each step makes the weights staler.
_LONGEST_PATH, _LONGEST_STALE_PATH = 32, 6
#: A tableau has lost too many digits once its pivots leave this share of the residuals' squares.
_SPENT = 1e-3
_CHEAP_ROWS = 1 << 16


def tests_are_cheap(fit: Fit) -> bool:
    """Whether a test that can only inform the user is worth its pass."""
    return not fit.size or fit.response.n_rows <= _CHEAP_ROWS


class Nominee(NamedTuple):
    """A candidate that a screen has let through. A pooled one has its `forward` values."""

    generator: str
    expression: Expression
    forward: Expression | None = None


class Shortlist:
    """Nominees are known by their positions. `fit` holds the `terms`."""

    def __init__(
        self, rows: Rows, fit: Fit, terms: Sequence[Expression], nominees: Sequence[Nominee]
    ) -> None:
        assert isinstance(fit.design, TermDesign)
        self._rows, self._nominees = rows, nominees
        forwards = enumerate(one.forward for one in nominees)
        self._joint = {at: one for at, one in forwards if isinstance(one, ClassForward)}
        # A term of two parts must also add to each part, so those join the matrix too.
        places = {one.forward or one.expression: at for at, one in enumerate(nominees)}
        inside, pairs = set(terms), []
        for at, nominee in enumerate(nominees):
            for part in nominee.expression.rivals:
                if (part.inner if isinstance(part, Centred | Not) else part) not in inside:
                    pairs.append((at, places.setdefault(part, len(places))))
        self._wholes, self._parts = np.array(pairs, np.intp).reshape(-1, 2).T
        design = rows.design([*fit.design.expressions, *places])
        self.tableau = self._opening = Tableau.of(fit, design)
        #: The fit without the newest term, if that is pooled.
        self.before_last = self.tableau.fit
        #: False once a further round would need a new matrix.
        self.usable = True
        self._tester, self._paths = ColumnTests(self.tableau.fit), PathTests(self.tableau)
        self._scores: dict[Tableau, tuple[Floats, Floats]] = {}
        self._after: dict[tuple[Tableau, int], Tableau] = {}
        self._ahead: Iterator[tuple[tuple[Tableau, int], Pending]] = iter(())

    def scores(self, tableau: Tableau) -> tuple[Floats, Floats]:
        """Each nominee's classical score, and the least that it keeps beside one of its parts."""
        if tableau not in self._scores:
            scores = tableau.statistics().max(axis=0)[: len(self._nominees)]
            shares = np.ones(len(scores))
            if len(self._wholes):
                given = tableau.given(self._wholes, self._parts)
                np.minimum.at(
                    shares, self._wholes, given / np.maximum(scores[self._wholes], 1e-300)
                )
            if self._dependent and self._tester.filtered:
                columns = tableau.design.held().columns[tableau.first :][: len(scores)]
                scores = self._tester.classical(np.asarray(columns.T, float)) * (scores > 0)
            for at, joint in self._joint.items():
                scores[at] = joint.test(tableau.fit).statistic
            self._scores[tableau] = scores, scores * shares
        return self._scores[tableau]

    def gains(self, tableau: Tableau) -> Floats:
        """What the nominees are chosen by: their scores, and with classes what all of them gain."""
        scores = self.scores(tableau)[0]
        if len(tableau.gram) == 1 or self._dependent:
            return scores
        return np.maximum(scores, over_classes(tableau.statistics())[: len(scores)])

    def after(self, tableau: Tableau, at: int) -> Tableau:
        if (tableau, at) not in self._after:
            self._after[tableau, at] = tableau.pivot(at)
        return self._after[tableau, at]

    def test(self, path: Iterable[int], level: float = 1.0) -> Outcome | None:
        """The honest test of the first of a path of nominees; None if it is void.

        The others, which are expected to win after it, may be summed in the same pass.
        A p-value above `level` may be understated, though never so far as to reach it.
        """
        path = iter(path)
        at = next(path)
        scores, beside_parts = (float(found[at]) for found in self.scores(self.tableau))
        if not scores > 0:
            return Outcome(0.0, 1.0)
        if self._dependent or self._nominees[at].forward:
            outcome: Outcome | None = self._test_in_memory(at, scores, level)
        else:
            tested, finish = next(self._ahead, (None, None))
            if finish is None or tested != (self.tableau, at):
                self._ahead = self._test_path([at, *islice(path, self._longest_path - 1)])
                tested, finish = next(self._ahead)
            outcome = finish(level)
        nominee = self._nominees[at]
        if outcome and not nominee.forward and dominates(self.tableau.fit, scores, outcome.kept):
            log_p = log_p_as_it_spreads(self.refitted(), self._rows.values(nominee.expression))
            outcome = Outcome.of(min(log_p, outcome.log_p), scores)
        if outcome is None or beside_parts == scores:
            return outcome
        log_p = float(log_normal_tail(beside_parts * outcome.kept))
        return outcome._replace(log_p=max(outcome.log_p, log_p))

    def admit(self, at: int) -> None:
        if self._nominees[at].forward:  # What stands for it in the fit is not what was tested.
            self.before_last, self.usable = self.tableau.fit, False
            return
        self.tableau = self.after(self.tableau, at)
        self._after = {
            key: t for key, t in self._after.items() if len(t.inside) > len(self.tableau.inside)
        }
        self._scores = {
            t: s for t, s in self._scores.items() if len(t.inside) >= len(self.tableau.inside)
        }
        self.usable = self.tableau.dispersion > _SPENT * self._opening.dispersion
        if self._longest_path == 1:
            self.settle()
        self.usable &= not self.tableau.fit.saturated

    def settle(self) -> bool:
        """Fit the model on the rows, and renew the scores. Say False if that was done already."""
        if len(self.tableau.inside) == self.tableau.fit.design.width:
            return False
        self.tableau = self.tableau.rescored(self.refitted())
        self._tester, self._ahead = ColumnTests(self.tableau.fit), iter(())
        return True

    def refitted(self) -> Fit:
        """The fit of the model as it stands."""
        tableau, fit = self.tableau, self.tableau.fit
        if len(tableau.inside) == fit.design.width:
            return fit
        design, quadratic = tableau.design.take(tableau.inside), fit.response.family.quadratic
        if quadratic and self.usable:
            return least_squares(design, tableau.coefficients, tableau.pearson, tableau.curvature)
        start = tableau.coefficients if quadratic else fit.coefficients
        return fitted(design, start, tableau.curvature)

    def in_span(self) -> list[Nominee]:
        """The nominees that cannot be told from the model, at the present precision."""
        return list(compress(self._nominees, self.tableau.statistics().max(axis=0) == 0))

    def _test_path(self, path: list[int]) -> Iterator[tuple[tuple[Tableau, int], Pending]]:
        tableaus = [self.tableau]
        for at in path:
            if self._nominees[at].forward:
                break
            tableaus.append(self.after(tableaus[-1], at))
        return zip(zip(tableaus, path, strict=False), self._paths.outcomes(tableaus), strict=False)

    def _test_in_memory(self, at: int, score: float, level: float) -> Outcome:
        """Forward values pass only if they predict the right way round."""
        self.settle()
        if joint := self._joint.get(at):
            return Outcome.of(joint.test(self.tableau.fit).log_p(joint.turns), score)
        nominee = self._nominees[at]
        values, pooled = (
            self._rows.values(nominee.forward or nominee.expression),
            bool(nominee.forward),
        )
        tester = self._tester.of_candidate(nominee.expression.columns)
        log_p = tester.log_p(values[:, None], level=level, upper=pooled)[0]
        return Outcome.of(float(log_p), score)

    @cached_property
    def _dependent(self) -> bool:
        return not self._rows.response.sample.dependence.independent

    @cached_property
    def _longest_path(self) -> int:
        """A step for several classes, or in risk sets, is too rough to test the next one by."""
        family = self._rows.response.family
        if self._dependent or family.per_class or family.censored:
            return 1
        return _LONGEST_PATH if family.quadratic else _LONGEST_STALE_PATH

"""Which of the screened candidates go on the shortlist."""

from collections.abc import Callable, Iterable, Mapping
from functools import lru_cache
from typing import NamedTuple

from streamsel.engine.rounds import NEGLIGIBLE, RETRIAL
from streamsel.engine.search import Search
from streamsel.engine.shortlist import Nominee, tests_are_cheap
from streamsel.errors import StreamselError
from streamsel.features.catalogue import COLUMNS
from streamsel.features.expressions.expression import Expression
from streamsel.inference.screen import score_needed

#: An exact score is taken to be at most this many times its estimate.
OPTIMISM = 1.5
#: Nominees whatever their scores, so that a model can list its nearest misses.
_FEWEST = 5
#: An estimate may miss the best knot by a few places. With this many times the score that it needs,
#: the miss would be worth a second term, so a few such leaders bring their neighbours.
_STRONG, _ACCOMPANIED = 10.0, 5
#: On a subset of the rows, a candidate with this score goes on to be screened on them all.
_SUBSET_FLOOR = 2.0


class Estimate(NamedTuple):
    """A candidate's rough score. Its expression is made only if it comes near the top."""

    score: float
    generator: str
    make: Callable[[int], Expression]
    position: int
    neighbours: Callable[[int], list[Expression]] | None = None
    forward: Expression | None = None


class Nomination:
    """For generators with these `counts` of candidates, against the search's present model.

    Estimates are `provisional` if they are from a subset, and are yet to be made on all the rows.
    """

    def __init__(
        self, search: Search, counts: Mapping[str, int], optimism: float, provisional: bool = False
    ) -> None:
        self._search, self._provisional, response = search, provisional, search.fit.response
        #: By generator, the score that a candidate needs, and the estimate that earns it a place.
        self.hurdles = {name: _hurdle(search, name, count) for name, count in counts.items()}
        self.floors = {
            name: _SUBSET_FLOOR if provisional else needed / optimism
            for name, needed in self.hurdles.items()
        }
        share = len(response.sample) / response.n_rows if provisional else 1.0
        self._negligible = share * NEGLIGIBLE * response.null_deviance / search.fit.dispersion
        self._used = search.selection.columns

    def nominees(self, found: Iterable[Estimate], most: int) -> dict[Nominee, float]:
        """Those with the most to spare, and their estimates.

        Plain columns cannot be crowded out: a quarter as many again may join a full shortlist.
        """
        chosen, accompanied = dict[Nominee, float](), 0
        seen = set(self._search.selection.expressions)
        fewest = _FEWEST if tests_are_cheap(self._search.fit) else 0
        for one in sorted(found, key=lambda one: self.hurdles[one.generator] - one.score):
            needed = len(chosen) < fewest
            if len(chosen) >= (most + most // 4 if one.generator == COLUMNS else most):
                continue
            if not (needed or one.score >= self.floors[one.generator]):
                continue
            if (expression := one.make(one.position)) in seen:
                continue
            seen.add(expression)
            if not (needed or self._hopeful(one, expression)):
                continue
            strong = one.score > _STRONG * self.hurdles[one.generator]
            near = []
            if strong and one.neighbours and accompanied < _ACCOMPANIED:
                near = [other for other in one.neighbours(one.position) if other not in seen]
            seen.update(near)
            accompanied += bool(near)
            for eligible in filter(self._eligible, [expression, *near]):
                chosen[Nominee(one.generator, eligible, one.forward)] = one.score
        return chosen

    def _hopeful(self, one: Estimate, expression: Expression) -> bool:
        """Whether it might gain enough, allowing for any honest test that it has failed."""
        if one.score * OPTIMISM < self._negligible and self._used.issuperset(expression.columns):
            return False
        kept = None if self._provisional else self._search.kept.get(expression)
        return kept is None or one.score * kept * RETRIAL >= self.hurdles[one.generator]

    def _eligible(self, expression: Expression) -> bool:
        """Whether it has not been pruned too often, and has the SQL that was asked for."""
        if self._search.selection.barred(expression):
            return False
        try:
            return (dialect := self._search.inputs.dialect) is None or bool(expression.sql(dialect))
        except StreamselError:
            return False


def _hurdle(search: Search, generator: str, candidates: int) -> float:
    """The score below which none of its candidates could pass, even after one more payout."""
    auction = search.selection.auction
    wealth = min(auction.purses[generator].wealth + auction.alpha, auction.wealth)
    return _needed(min(auction.alpha, max(wealth, 1e-300) / max(candidates, 1)))


@lru_cache(64)
def _needed(level: float) -> float:
    return float(score_needed(level))

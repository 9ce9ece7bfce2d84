"""Tall data: one selection opens on a subset of the rows, and goes on with sums over them all.

The subset finds the strong terms, by ordinary revisiting. Then, until rounds have no winner:

1. The generators sweep the subset, and nominate their strongest candidates.
2. One pass screens those, every column and every level, on all the rows.
3. Another sums the few hopefuls with each other, and the auction is held on those sums.

The subset is only a screen there. Every round pays for all the candidates of every generator.
"""

import heapq
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, cast

import numpy as np

from streamsel.data.frame import Floats
from streamsel.data.storage import Json
from streamsel.engine.drivers.watchlist import is_plain
from streamsel.engine.options import Options
from streamsel.engine.round import Round
from streamsel.engine.search import Stop
from streamsel.engine.selection import Held, Selection
from streamsel.engine.shortlist import Shortlist, Survivor
from streamsel.engine.tall.passes import Labelling, Passes
from streamsel.engine.tall.subset import Nominee, Opening, Subset
from streamsel.engine.tall.summing import Summed, Summing
from streamsel.features.catalogue import COLUMNS
from streamsel.features.expressions.expression import Expression
from streamsel.features.expressions.variables import Variable, plain_limits
from streamsel.inference.screen import score_needed
from streamsel.inference.summed_fit import SummedFit
from streamsel.inference.sums import Sums
from streamsel.investing.auction import CLOSING

#: A pass evaluates about this many cells of nominees, and sums this many products of hopefuls.
_NOMINATED_CELLS, _PRODUCTS = 1 << 28, 1 << 35
#: But their numbers stay within these bounds.
_NOMINEES, _HOPEFULS = (16, 1500), (24, 256)
#: A candidate is hopeful from this share of the score that it needs, since others may raise it.
_NEARLY = 0.8
#: A Newton step is taken on trust if it moves no predictor by more than the first, when testing,
#: or the second, for the final coefficients. It is cut down to the third.
_NEAR, _AT_REST, _LONGEST_STEP = 0.3, 0.02, 4.0
#: Rows that all have one outcome would draw their term's coefficient on for ever.
_MOST_STEPS = 10
#: Where there are fewer rows than this, passes are cheap. The generators then nominate again once
#: the gains fall below this share of the first, as they do in memory.
_FEW_ROWS, _FADED = 1 << 20, 0.3
#: Each time they do so on another subset, and selection ends when this many in a row bring no
#: winner. The rounds before the last stop at this price.
_TRIES, _TENTATIVE = 3, 0.1
#: Where there are more, a candidate with less than this score on all rows is not screened again.
#: The terms that enter later are too faint to raise it far.
_DISMISSED = 4.0
#: A price above this is paid only on a fresh screen, where something cheaper cannot be waiting.
_STALE_LIMIT = 0.05
_LEVELS, _FLAGS = "levels", "transforms"


class _NoColumns:
    """A fit of sums reads no columns, so its rounds have none to hold."""

    def borrow(self, names: Sequence[str]) -> None: ...

    def trim(self) -> None: ...


class TallDriver:
    """`coefficients` are C × (1 + terms). `save` is called whenever a crash would lose little."""

    def __init__(
        self,
        selection: Selection,
        passes: Passes,
        labelling: Labelling,
        subset: Subset,
        opening: Opening,
        options: Options,
    ) -> None:
        self.selection, self.coefficients = selection, opening.coefficients
        self._passes, self._labelling, self._subset = passes, labelling, subset
        self._opening, self._options = opening, options
        self._n_rows, self._sweeps, self._failures = passes.tasks[-1].shard.stop, 0, 0
        #: How many of the discoveries were made on the subset.
        self.opened = len(selection.discoveries)
        #: The share of its classical score that each candidate kept in its last honest test.
        self._kept: dict[Expression, float] = {}
        self._dismissed: dict[Expression, None] = {}
        #: The terms of the latest screen, and its sums.
        self._latest: tuple[list[Expression], Sums] | None = None

    def run(self, save: Callable[[], None]) -> str:
        while True:
            save()
            self._stop_if_full()
            hopefuls = self._screen()
            self._sweeps += 1
            last = self._failures + 1 >= (_TRIES if self._n_rows < _FEW_ROWS else 1)
            won = self._hold_rounds(hopefuls, CLOSING if last else _TENTATIVE)
            self._failures = 0 if won else self._failures + 1
            if last and not won:
                return "No remaining candidate passed at a level that the wealth could pay for."

    def fit(self) -> Sums:
        """Bring the coefficients to rest on all the rows, and give sums that start with them."""
        exact = self._opening.family.quadratic
        if exact and self._latest is not None and self._latest[0] == self.selection.expressions:
            return self._latest[1]
        return self._settle(_AT_REST)

    def refit(self, expressions: Sequence[Expression], coefficients: Floats) -> Sums:
        """`fit`, for other terms in place of the selected ones."""
        self.selection.terms = [Held(expression, None) for expression in expressions]
        self.coefficients = coefficients
        return self._settle(_AT_REST)

    def state(self) -> Json:
        return {
            "selection": self.selection.state(),
            "coefficients": self.coefficients.tolist(),
            "sweeps": self._sweeps,
            "failures": self._failures,
            "opened": self.opened,
            "dismissed": [expression.to_json() for expression in self._dismissed],
            "kept": [[expression.to_json(), share] for expression, share in self._kept.items()],
        }

    def restore(self, state: Json) -> None:
        self.selection.restore(state["selection"])
        self.coefficients, self._sweeps = np.array(state["coefficients"]), state["sweeps"]
        self._failures = state["failures"]
        self.opened, self._latest = state["opened"], None
        self._dismissed = dict.fromkeys(map(Expression.from_json, state["dismissed"]))
        self._kept = {Expression.from_json(saved): share for saved, share in state["kept"]}

    def _screen(self) -> dict[Nominee, float]:
        """Announce how many candidates each generator has, and give the hopeful ones' scores."""
        selection, opening = self.selection, self._opening
        most = int(np.clip(_NOMINATED_CELLS // self._n_rows, *_NOMINEES))
        subset = self._subset
        if self._n_rows < _FEW_ROWS:
            roles = replace(subset.roles, family=opening.family)
            subset = replace(subset, roles=roles, turn=self._sweeps)
        work = partial(subset.nominate, selection.state(), self._sweeps, most)
        counts, nominees = self._passes.once(work)
        if not opening.family.quadratic:
            self._settle(_NEAR)
        terms = selection.expressions
        inside = {(type(t), t.column) for t in terms if is_plain(t) and isinstance(t, Variable)}
        plain = [v for v in opening.plain if (type(v), v.column) not in inside]
        plain = [variable for variable in plain if variable not in self._dismissed]
        nominees = [nominee for nominee in nominees if nominee.expression not in self._dismissed]
        made = [nominee.expression for nominee in nominees]
        summed = self._sum(Summing(terms, self.coefficients, plain, made, opening.categories))
        fit, sums = self._move_to(summed.sums, terms), summed.sums
        self.coefficients, screened = fit.step()[0], fit.screened().tolist()
        self._latest = terms, sums
        if self._n_rows >= _FEW_ROWS:
            pairs = zip([*plain, *made], screened, strict=True)
            self._dismissed |= {expression: None for expression, s in pairs if s < _DISMISSED}
        ranges = list(zip(sums.lows, sums.highs, strict=True))[fit.n :]
        columns = [
            Nominee(COLUMNS, _widened(v, *span)) for v, span in zip(plain, ranges, strict=False)
        ]
        scores = dict(zip([*columns, *nominees], screened, strict=True))
        scores = self._levels(summed, counts) | scores
        selection.announce(counts)
        return self._hopefuls(scores)

    def _levels(self, summed: Summed, counts: dict[str, int]) -> dict[Nominee, float]:
        """The strong indicators of levels and missing values. `counts` gains the rare ones."""
        found: dict[Nominee, float] = {}
        totals = {_LEVELS: 0, _FLAGS: counts.get(_FLAGS, 0)}
        floor = float(score_needed(self._options.alpha))
        for name, levels in summed.levels.items():
            kind = self._opening.kinds[name]
            if (generator := _LEVELS if kind == "category" else _FLAGS) in counts:
                count, strong = levels.screened(name, kind, summed.sums, floor)
                totals[generator] += count
                found |= {Nominee(generator, level): score for level, score in strong.items()}
        counts |= {name: max(totals[name], counts[name]) for name in totals.keys() & counts.keys()}
        return found

    def _hopefuls(self, scores: Mapping[Nominee, float]) -> dict[Nominee, float]:
        selection, classes = self.selection, len(self.coefficients)
        levels = {name: selection.auction.level(name, CLOSING) for name in selection.auction.purses}
        needed = {
            name: float(score_needed(level / classes + 1e-300)) for name, level in levels.items()
        }
        margins = {
            one: score * self._kept.get(one.expression, 1.0) - _NEARLY * needed[one.generator]
            for one, score in scores.items()
            if score > 0 and not selection.barred(one.expression)
        }
        most = int(np.clip((_PRODUCTS / self._n_rows / classes) ** 0.5, *_HOPEFULS))
        best = heapq.nlargest(most, margins, key=margins.__getitem__)
        return {one: scores[one] for one in best if margins[one] > 0}

    def _hold_rounds(self, hopefuls: Mapping[Nominee, float], limit: float) -> bool:
        """Say whether anyone won. A later round without a winner goes on after the next screen."""
        selection = self.selection
        if not hopefuls:
            selection.settle_unsold(limit)
            return False
        terms, made = selection.expressions, [one.expression for one in hopefuls]
        inner = list(dict.fromkeys([*terms, *made, *(r for one in made for r in one.rivals)]))
        coefficients = np.pad(self.coefficients, ((0, 0), (0, len(inner) - len(terms))))
        summed = self._sum(Summing(inner, coefficients, testing=True))
        fit = self._move_to(summed.sums, inner, coefficients)
        survivors = [
            Survivor(one.generator, s, s, one.expression.unbounded) for one, s in hopefuls.items()
        ]
        store = cast(Any, _NoColumns())
        new_round = partial(Round, Shortlist(survivors, selection, store), selection, store)
        first = new_round(limit, thorough=True)
        if (bid := first.winner()) is None:
            selection.settle_unsold(limit, first.nearest_misses())
            return False
        # After a screen with a winner, the next round has failed on its shortlist already.
        owed = _STALE_LIMIT if self._sweeps > 1 and not self._failures else 0.0
        least_gain = _FADED * bid.gain * (self._n_rows < _FEW_ROWS)
        while bid is not None:
            selection.settle(bid, owed)
            owed = 0.0
            self.coefficients = self._limited(fit, coefficients, inner)
            self._stop_if_full()
            bid = new_round(_STALE_LIMIT, least_gain=least_gain).winner()
        values = np.transpose([selection.values(one) for one in made])
        honest, classical = score_needed(np.exp(selection.test(values))), fit.classical(values)
        self._kept |= zip(
            made, np.minimum((honest + 1) / (classical + 1), 1.0).tolist(), strict=True
        )
        return True

    def _limited(self, fit: SummedFit, start: Floats, inner: Sequence[Expression]) -> Floats:
        """The fit's coefficients or, unless the family is quadratic, a safe step towards them."""
        found, distance = fit.step()
        if self._opening.family.quadratic or distance <= _LONGEST_STEP:
            return found
        before = start[:, [0, *(1 + inner.index(term) for term in self.selection.expressions)]]
        return before + (found - before) * _LONGEST_STEP / distance

    def _settle(self, tolerance: float) -> Sums:
        """Newton's method, with one pass for each step. A step that does harm is halved."""
        terms, loss, before = self.selection.expressions, np.inf, self.coefficients
        for _ in range(_MOST_STEPS):
            sums = self._sum(Summing(terms, self.coefficients)).sums
            if not sums.loss <= loss + 1e-9 * abs(loss):
                self.coefficients = (self.coefficients + before) / 2
                continue
            loss, start = sums.loss, self.coefficients
            fit = self._move_to(sums, terms)
            self.coefficients = self._limited(fit, start, terms)
            if len(terms) > fit.size:
                terms, loss = self.selection.expressions, np.inf
            elif self._opening.family.quadratic or fit.step()[1] <= tolerance:
                break
            before = start
        return sums

    def _sum(self, summing: Summing) -> Summed:
        doing = "screening" if summing.plain else "testing" if summing.testing else "fitting"
        doing = f"{doing} on all rows; {len(self.selection.terms)} terms"
        return self._passes.total(self._labelling, summing, summing.columns, doing)

    def _move_to(
        self, sums: Sums, inner: Sequence[Expression], coefficients: Floats | None = None
    ) -> SummedFit:
        """Carry the selection on to a fit of these sums, where an expression is a unit vector."""
        coefficients = self.coefficients if coefficients is None else coefficients
        fit = SummedFit(sums, coefficients, quadratic=self._opening.family.quadratic)
        places = {expression: at for at, expression in enumerate(inner, 1)}
        self.selection.values = lambda expression: fit.unit(places[expression])
        self.selection.rebuild(cast(Any, fit))
        return fit

    def _stop_if_full(self) -> None:
        limit = self._options.max_terms
        if limit is not None and len(self.selection.terms) >= limit:
            raise Stop(f"Stopped at max_terms={limit}.", complete=False)


def _widened(variable: Variable, low: float, high: float) -> Variable:
    """With the limits that all the rows give it."""
    _, low, high = plain_limits(np.array([low, high]))
    return replace(variable, low=low, high=high)

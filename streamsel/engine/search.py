"""The one loop. Rows are visited only to make sums, and every decision is made on the sums.

A *schedule* says who is tested next, and what is at stake: `revisiting.py`, `one_pass.py` or
`streams/`. `run.py` makes the first fit, starts a schedule, and catches `Stop`. Each *sweep* goes
through these steps, of which the schedule takes the first and `Search.run` the others:

1. **Screen** (`screen.py`, `nomination.py`). Every candidate gets a cheap estimate of its score,
   and the strongest are nominated. What a screen turns away is paid for all the same.
2. **Sum** (`inference/tableau.py`). One pass gives the Gram matrix of the nominees and the model.
3. **Rounds** (`rounds.py`). The leader gets the honest test (`inference/path.py`). If it passes,
   everyone pays, it is admitted (`selection.py`), and a pivot of the matrix renews every score.
4. **Refit and prune** (`inference/fit.py`, `inference/pruning.py`).

`rows.py` supplies the passes, whether the rows are kept in memory, read again in batches, or
summed on workers. Beyond memory, `opening.py` is a first schedule on a subset of them.
`freeze.py` turns the result into a model.

A *score* is a squared normal deviate from the classical test. The *honest* test is more
cautious, and holds its level far in the tail. The wealth lies in one *purse* for each generator.
A *round* tests every candidate against one model, and admits at most one. Its *price* is the share
of its purse that each generator then pays, which sets their levels: see `investing/auction.py`.
A sweep that is *inconclusive* is made again before its round is paid for.

A *pooled* term (`pools.py`) is learnt from the target, so it is tested by its *forward* values,
each of which is learnt from earlier rows alone. One with a score for each class is an *offset*.
"""

import math
import time
from collections.abc import Iterable, Sequence

import numpy as np

from streamsel.data.frame import Floats
from streamsel.data.schema import Kind
from streamsel.engine.checks import unseen_copy
from streamsel.engine.journal import Journal
from streamsel.engine.options import Options
from streamsel.engine.pools import Pools
from streamsel.engine.problem import Problem
from streamsel.engine.rounds import Rounds, Sweep
from streamsel.engine.rows import Rows, TermDesign
from streamsel.engine.selection import Decision, Selection
from streamsel.engine.shortlist import Nominee, Shortlist
from streamsel.features.catalogue import COLUMNS
from streamsel.features.expressions.expression import Expression
from streamsel.inference.dependence.column_tests import ColumnTests
from streamsel.inference.fit import Fit, fit_at, fitted, independent_columns
from streamsel.inference.overdispersion import evened
from streamsel.inference.pruning import wald_log_p

#: Float32 columns leave residuals too little precision below this share of the first dispersion.
_NEARLY_EXACT = 1e-5


class Stop(Exception):
    """Selection ends here, for the reason in the message."""

    def __init__(self, reason: str, *, complete: bool) -> None:
        super().__init__(reason)
        self.complete = complete


class Search:
    """A selection on some rows. Between sweeps, `fit` is the fit of the selection's terms."""

    fit: Fit
    tester: ColumnTests

    def __init__(self, problem: Problem, options: Options, selection: Selection) -> None:
        self.problem, self.options, self.selection = problem, options, selection
        self.rows = Rows(problem, options)
        self.store, self.inputs = self.rows.store, self.rows.inputs
        self.pools, self.journal = Pools(self.rows), Journal(options.progress)
        #: The share of its classical score that a candidate kept in an honest test that it failed.
        #: It is 0 for one that the model spans, until a term is dropped.
        self.kept: dict[Expression, float] = {}
        self._started = time.monotonic()

    def run(self, schedule: Iterable[Sweep]) -> None:
        """The schedule reads what came of each sweep before it gives the next."""
        for sweep in schedule:
            self.stop_if_full()
            shortlist = Shortlist(self.rows, self.fit, self.selection.expressions, sweep.nominees)
            idle = shortlist.in_span()
            for winner in Rounds(sweep, shortlist, self.selection, self.kept, self._room()):
                self.store.fetch(winner.columns)
                self.tick("testing", self.selection.position)
            # Rounding can give these a high estimate, by which they would fill every shortlist.
            made = [one.expression for one in idle if one.generator != COLUMNS and not one.forward]
            crowded = len(set(made) - self.kept.keys()) > len(sweep.nominees) / 2
            self.kept |= dict.fromkeys(made, 0.0)
            if sweep.won:
                self._take_on(shortlist)
            elif self.rows.precision < 8 and any(one.generator == COLUMNS for one in idle):
                self.sharpen()
                sweep.inconclusive = True
            else:
                sweep.inconclusive = crowded

    def offer(self, expression: Expression) -> Decision:
        """Test the next candidate of a stream, at the level that the investor's rule sets."""
        selection, nominee = self.selection, Nominee(self.selection.stream, expression)
        shortlist = Shortlist(self.rows, self.fit, selection.expressions, [nominee])
        outcome = None if self.fit.saturated else shortlist.test([0])
        if outcome and outcome.log_p <= math.log(self.options.alpha) and self._copies(expression):
            outcome = None
        decision = selection.offer(expression, 0.0 if outcome is None else outcome.log_p)
        if decision.accepted:
            shortlist.admit(0)
            self._take_on(shortlist)
        self.rows.forget(self.selection.expressions)
        return decision

    def restart(self, coefficients: Floats | None = None) -> None:
        """Fit terms that come from elsewhere, or take up the `coefficients` of a checkpoint."""
        self.store.fetch([name for held in self.selection.held for name in held.expression.columns])
        if coefficients is not None:
            self._hold(fit_at(self.design(), coefficients))
            return
        self.set_aside_repeats()
        self._hold(evened(self.pools.fit_offsets(self.selection, fitted(self.design()))))

    def prune(self, fit: Fit) -> None:
        """Go on from this fit of the terms, without those that it has no use for."""
        selection = self.selection
        fit = self.pools.fit_offsets(selection, fit)
        while not fit.separated and (weakest := selection.redundant(wald_log_p(fit))) is not None:
            selection.drop(weakest)
            fit = fit.without(1 + weakest).renewed()
            self.kept = {term: share for term, share in self.kept.items() if share}
        self._hold(evened(fit))
        if fit.response.sample.dependence.times is not None:
            self.kept.clear()  # A series' test rests on a filter that each new term changes.
        if self.rows.precision < 8 and fit.dispersion < _NEARLY_EXACT * fit.response.null[1]:
            self.sharpen()

    def set_aside_repeats(self) -> None:
        """Take out the terms that, on these rows, add no direction to those before them."""
        self.pools.learn_missing(self.selection.expressions)
        new = independent_columns(self.design().sharpened())
        for position in np.flatnonzero(~new[1:])[::-1].tolist():
            self.selection.set_aside(position)

    def sharpen(self) -> None:
        """Go on in float64."""
        self.rows.precision = 8
        self._hold(fitted(self.design(), self.fit.coefficients))

    def design(self, terms: Sequence[Expression] | None = None) -> TermDesign:
        """Of the selection's terms, or of others."""
        terms = self.selection.expressions if terms is None else terms
        return self.rows.design([self.pools.standing_for(term) for term in terms])

    def stop_if_full(self) -> None:
        if self.fit.separated:
            raise Stop("The terms separate the classes perfectly.", complete=True)
        if self.fit.saturated:
            raise Stop("The terms leave nothing more to explain.", complete=True)
        if self._room() <= 0:
            raise Stop(f"Stopped at max_terms={self.options.max_terms}.", complete=False)

    def tick(self, doing: str, done: int, total: int | None = None) -> None:
        """Report progress, and stop if the time is up."""
        self.journal.progress(f"{doing}; {len(self.selection.terms)} terms", done, total)
        limit = self.options.max_seconds
        if limit is not None and time.monotonic() - self._started >= limit:
            raise Stop(f"Stopped at max_seconds={limit:g}.", complete=False)

    def enlist(self, columns: Iterable[tuple[str, Kind | None]]) -> None:
        """Make columns inputs of the generators."""
        usable = {}
        for name, kind in columns:
            if kind is None:
                self.journal.caution(
                    f"Column {name!r} holds lists, records or bytes, and is left out."
                )
            else:
                usable[name] = kind
        self.store.fetch(list(usable))
        self.inputs.enlist(usable)

    def _copies(self, expression: Expression) -> bool:
        """Whether it holds the target. Those of a repeatable source were left out beforehand."""
        problem, name = self.problem, expression.columns[0]
        if problem.source.repeatable or name in problem.uses.as_is:
            return False
        if note := unseen_copy(problem.sample, self.store.frame.raw(name), name):
            self.journal.note(*note)
        return bool(note)

    def _take_on(self, shortlist: Shortlist) -> None:
        """Fit the model that the rounds have left."""
        selection = self.selection
        if any(map(self.pools.lacks, selection.expressions[-1:])):
            self.pools.learn(selection.expressions[-1], shortlist.before_last)
            fit = fitted(self.design(), shortlist.before_last.coefficients)
        else:
            fit = shortlist.refitted().renewed()
        self.prune(fit)

    def _hold(self, fit: Fit) -> None:
        fit = fit.renewed()
        self.fit, self.tester, self.rows.response = fit, ColumnTests(fit), fit.response

    def _room(self) -> int:
        """How many more terms may enter."""
        most = self.options.max_terms
        free = self.rows.response.n_rows - 2
        taken = len(self.selection.terms) + len(self.selection.offsets)
        return (free if most is None else min(free, most)) - taken

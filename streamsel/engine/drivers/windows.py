"""Selection over successive windows of fresh rows, under one continuing wealth.

In each window the terms so far are refitted, those that have stopped helping are dropped, and
every other feature is tested once against the rest, and again after each discovery. A row is used
in the tests of one window only, so whatever earlier windows showed may steer the bids.
"""

import heapq
import math
from collections import deque
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
from scipy import sparse, special

from streamsel.data.frame import Floats, Frame
from streamsel.data.schema import ColumnSpec, Schema
from streamsel.data.trail import Discovery
from streamsel.engine.freezing import freeze
from streamsel.engine.selection import Bid, Held, Selection
from streamsel.errors import StreamselError
from streamsel.features.catalogue import COLUMNS
from streamsel.features.expressions.expression import Expression
from streamsel.features.expressions.levels import LEAST_ROWS, Level
from streamsel.features.expressions.variables import Column
from streamsel.inference.fit import WorkingFit
from streamsel.inference.roles import Roles, as_column
from streamsel.inference.sample import Sample, first_sample
from streamsel.inference.screen import score_needed
from streamsel.investing.auction import Auction
from streamsel.kernels.block import Indices
from streamsel.model.recipe import Recipe
from streamsel.model.terms import unique_names

#: Rows off the commonest target that a window needs, and how many more for each coefficient.
_EVENTS, _EVENTS_EACH = 15, 5
#: The honest test is given to this many of a round's strongest candidates.
_SHORTLIST = 32
#: The share of a column's sum of squares below which what the model leaves of it is rounding.
_ROUNDING = 1e-13
#: Evidence for a candidate is an even mixture of these effects, in standard errors of one window.
_EFFECTS = np.array([1.5, 3.0])
#: Evidence stops this far above what makes a lead, so that a lead fades soon after its effect.
_SURPLUS = 3.0
_MOST_WATCHED = 2000
#: A term is dropped when no effect is e⁷ ≈ 1,100 times as likely as an effect, over some run of
#: the latest windows. One window can give at most `_MOST_DOUBT` of that.
_DROP, _MOST_DOUBT = 7.0, 5.0
#: A window with this many standard errors confirms a term, whichever way its effect now points.
_CONFIRMED = 3.5
#: A model is fitted on at most this many windows, and lists this many dropped terms.
_FITTED_WINDOWS, _REMEMBERED = 8, 200
_LABELLED = ("binomial", "multinomial")


@dataclass(frozen=True)
class Label:
    """The feature that is 1 where `key` holds the text `value`. Any other feature is a key."""

    key: Hashable
    value: str


@dataclass(frozen=True, eq=False)
class Window:
    """A CSC matrix of finite values with one column for each feature, and each row's target.

    A feature that is not among `features` is 0 in every row.
    """

    features: Sequence[Hashable]
    matrix: Any
    y: Sequence[Any]
    family: str

    @cached_property
    def positions(self) -> dict[Hashable, int]:
        return {feature: at for at, feature in enumerate(self.features)}

    def values(self, feature: Hashable) -> Floats:
        column = np.zeros(len(self.y))
        if (at := self.positions.get(feature)) is not None:
            entries = slice(*self.matrix.indptr[at : at + 2])
            column[self.matrix.indices[entries]] = self.matrix.data[entries]
        return column


@dataclass
class _Tenure:
    """A term's discovery, and Page's cumulative sum of the evidence that its effect is gone."""

    discovery: Discovery
    #: Its usual size in one window, in standard errors, and its sign, or 0 where there is none.
    strength: float
    sign: float
    doubt: float = 0.0

    def after(self, log_p: float, sign: float) -> "_Tenure":
        """Take in one window's Wald test. A weak term is only expected to look weak."""
        size = _deviate(log_p)
        if size >= _CONFIRMED:
            return replace(self, strength=(3 * self.strength + size) / 4, sign=sign, doubt=0.0)
        # Without a sign, the one-sided deviate is standard normal too if there is no effect.
        z = size * sign * self.sign if sign and self.sign else -float(special.ndtri_exp(log_p))
        effect, z = min(max(self.strength / 2, 1.0), 4.0), max(z, -_CONFIRMED)
        doubt = self.doubt + min(effect**2 / 2 - effect * z, _MOST_DOUBT)
        if doubt > 0:
            return replace(self, doubt=doubt)
        return replace(self, strength=(3 * self.strength + z) / 4, doubt=0.0)


class Windows:
    """The state that passes from one window to the next. Its size does not grow with the stream.

    A *lead* is a feature that failed its tests, yet over several windows has shown more than the
    best of the others would by chance. Leads are tested first and apart, so at far higher levels.
    """

    def __init__(self, alpha: float) -> None:
        self.auction = Auction({COLUMNS: 1.0}, (), alpha, alpha)
        self.terms: dict[Hashable, _Tenure] = {}
        #: How many windows have been tested.
        self.count = 0
        self._evidence: dict[Hashable, float] = {}
        #: The failed rounds since the last discovery, of the leads and of the others.
        self._quiet = [0, 0]
        self._accepted = 0
        self._dropped: deque[Discovery] = deque(maxlen=_REMEMBERED)
        self._recent: deque[Window] = deque(maxlen=_FITTED_WINDOWS)

    def events_needed(self, n_classes: int) -> int:
        """How many of a window's rows must differ from the commonest target, for a stable refit."""
        return _EVENTS + _EVENTS_EACH * (len(self.terms) + 1) * max(n_classes - 1, 1)

    def advance(self, window: Window) -> None:
        """Review the terms on a window whose target varies, and test its other features."""
        target = _encoded(window.y, window.family)
        selection, held = self._refit(window, target)
        if not selection.fit.saturated:
            self._review(selection, held)
        if not selection.fit.saturated:
            self._search(window, selection, held)
        self._recent.append(replace(window))  # Without its cached positions.
        self.count += 1

    def model(self) -> Recipe:
        """The terms, fitted on the latest windows since one was dropped."""
        if not self._recent:
            raise StreamselError("No window of rows is complete yet. Learn from more rows first.")
        family = self._recent[-1].family
        labelled = family in _LABELLED
        windows = [w for w in self._recent if w.family in (_LABELLED if labelled else [family])]
        y = [label for window in windows for label in window.y]
        if labelled:
            family = "binomial" if len(set(y)) == 2 else "multinomial"
        target = _encoded(y, family)
        values = {f: np.concatenate([w.values(f) for w in windows]) for f in self.terms}
        frame, schema, expressions = _tabulated(values, len(y))
        fit = WorkingFit(target.y, target.family)
        selection = Selection(fit, lambda term: term.evaluate(frame), self.auction)
        selection.initial_wealth = self.auction.alpha
        added = dict(zip(values, selection.force(expressions), strict=True))
        entries = {feature: tenure.discovery for feature, tenure in self.terms.items()}
        found = sorted([*self._dropped, *entries.values()], key=lambda d: d.position)
        selection.discoveries = found
        selection.terms = [
            Held(expression, found.index(entries[feature]))
            for feature, expression in zip(values, expressions, strict=True)
            if added[feature]
        ]
        stopped = f"The stream goes on; {self.count:,} windows of it have been tested."
        trail = selection.trail("windows", stopped, complete=True)
        totals = tuple(replace(totals, accepted=self._accepted) for totals in trail.totals)
        model = freeze(selection, replace(trail, totals=totals), frame, target, schema)
        notes = [
            f"{_name(feature)!r} is selected, but adds nothing on the latest {len(y):,} rows."
            for feature in values
            if not added[feature]
        ]
        return replace(model, notes=(*target.notes, *notes))

    def _refit(
        self, window: Window, target: Sample
    ) -> tuple[Selection, dict[Expression, Hashable]]:
        """The window's selection, and the feature behind each expression.

        Earlier terms are forced in. One window has too little power to prune them, and a term
        that was real until the concept changed must neither forfeit its payout nor be barred.
        """
        held: dict[Expression, Hashable] = {_placeholder(i): f for i, f in enumerate(self.terms)}
        fit = WorkingFit(target.y, target.family)
        selection = Selection(fit, lambda term: window.values(held[term]), self.auction)
        if held:
            selection.force(list(held))
        return selection, held

    def _review(self, selection: Selection, held: dict[Expression, Hashable]) -> None:
        """Drop terms singly, as of two that are alike each looks useless beside the other."""
        while self.terms:
            tests = zip(selection.fit.wald_log_p().tolist(), _signs(selection.fit), strict=True)
            fitted = dict(zip((held[e] for e in selection.expressions), tests, strict=True))
            # A term that is constant here, or repeats others, counts as the median of no effect.
            idle = (math.log(0.5), 0.0)
            after = {f: tenure.after(*fitted.get(f, idle)) for f, tenure in self.terms.items()}
            worst = max(after, key=lambda feature: after[feature].doubt)
            if after[worst].doubt < _DROP:
                self.terms = after
                return
            self._dropped.append(replace(self.terms.pop(worst).discovery, pruned=True))
            self._recent.clear()
            if worst in fitted:
                selection.drop(list(fitted).index(worst))

    def _search(
        self, window: Window, selection: Selection, held: dict[Expression, Hashable]
    ) -> None:
        columns, testable = _screened(window.matrix)
        testable[[window.positions[f] for f in self.terms if f in window.positions]] = False
        if not testable.any():
            return
        enough = math.log(testable.sum() / _stake(self._quiet[1]))
        lead = np.array([self._evidence.get(f, 0.0) >= enough for f in window.features])
        for tier, open_ in enumerate((testable & lead, testable & ~lead)):
            while open_.any() and not selection.fit.saturated:
                self.auction.open({COLUMNS: int(open_.sum())})
                stake = _stake(self._quiet[tier])
                level = self.auction.level(COLUMNS, stake)
                best = _best(selection.fit, columns, np.flatnonzero(open_), level)
                if best is None:
                    self.auction.pay(stake)
                    self._quiet[tier] += 1
                    break
                at, log_p = best
                feature, term = window.features[at], _placeholder(len(held))
                open_[at] = testable[at] = False
                held[term] = feature
                selection.settle(Bid(term, window.values(feature), COLUMNS, log_p))
                self._quiet = [0, 0] if term in selection.expressions else self._quiet
        self._enrol(selection, held)
        if not selection.fit.saturated:
            self._watch(window, selection.fit, columns, np.flatnonzero(testable), enough)

    def _enrol(self, selection: Selection, held: dict[Expression, Hashable]) -> None:
        """Record the window's discoveries, of which the selection may have pruned some."""
        features = {term.name: feature for term, feature in held.items()}
        names = [term.name for term in selection.expressions]
        signs = dict(zip(names, _signs(selection.fit), strict=True))
        for found in selection.discoveries:
            feature = features[found.name]
            named = replace(found, name=_name(feature))
            self._accepted += 1
            self._evidence.pop(feature, None)
            if found.pruned:
                self._dropped.append(named)
            else:
                self.terms[feature] = _Tenure(named, _deviate(found.log_p_value), signs[found.name])

    def _watch(
        self, window: Window, fit: WorkingFit, columns: Any, paid: Indices, enough: float
    ) -> None:
        """Add to each failed candidate's evidence its log Bayes factor, mean e^(−μ²/2)·cosh(μz)."""
        p = special.erfc(np.sqrt(_scores(fit, columns)[1][paid] / 2))
        p = -np.expm1(len(fit.channels) * np.log1p(-np.minimum(p, 1 - 1e-12)))
        shifts = np.outer(np.sqrt(score_needed(np.maximum(p, 1e-300))), _EFFECTS)
        log_cosh = np.logaddexp(shifts, -shifts) - math.log(2)
        factors = np.logaddexp.reduce(log_cosh - _EFFECTS**2 / 2, axis=1) - math.log(len(_EFFECTS))
        gains = {window.features[at]: f for at, f in zip(paid, factors.tolist(), strict=True)}
        # The evidence for a feature that stays away fades, which makes room for others.
        evidence = {f: e - 0.1 for f, e in self._evidence.items() if f not in gains}
        for feature, gain in gains.items():
            evidence[feature] = min(self._evidence.get(feature, 0.0) + gain, enough + _SURPLUS)
        strongest = heapq.nlargest(_MOST_WATCHED, evidence, key=evidence.__getitem__)
        self._evidence = {f: evidence[f] for f in strongest if evidence[f] > 0}


def _encoded(y: Sequence[Any], family: str) -> Sample:
    if len(kinds := set(map(type, y))) > 1:
        y = list(map(str if str in kinds else float, y))
    return first_sample({"target": ("y", as_column(y, "y"))}, Roles(y, family))


def _stake(quiet: int) -> float:
    """The share of the wealth for a round, 1/(k·ln k). The wealth then falls only as 1/ln k."""
    k = quiet + 5
    return 1 / (k * math.log(k))


def _best(fit: WorkingFit, columns: Any, open_: Indices, level: float) -> tuple[int, float] | None:
    """The candidate with the least honest p-value and its log, if it passes at `level`."""
    classical, cautious = _scores(fit, columns)
    hopeful = open_[classical[open_] >= 0.99 * score_needed(max(level, 1e-300))]
    hopeful = np.sort(hopeful[np.argsort(-cautious[hopeful], kind="stable")[:_SHORTLIST]])
    if not len(hopeful):
        return None
    log_p = fit.tester.log_p(columns[:, hopeful].toarray())
    at = int(log_p.argmin())
    return (int(hopeful[at]), float(log_p[at])) if math.exp(log_p[at]) <= level else None


def _scores(fit: WorkingFit, columns: Any) -> Floats:
    """Each column's classical squared score and a cautious one, the largest over the classes.

    A word in three rows can have a huge classical score, so the cautious one takes a variance
    halfway to that of the rows' own residuals. A window is small enough to score exactly.
    """
    by_row, scores = columns.T, np.zeros((2, columns.shape[1]))
    squares = by_row.power(2)
    for channel in fit.channels:
        weight = np.ones(fit.n) if channel.weight is None else channel.weight
        residual = channel.residual / math.sqrt(channel.dispersion)
        raw = np.maximum(squares @ weight, 1e-300)
        explained = np.square(by_row @ (channel.basis() * weight[:, None])).sum(axis=1)
        classical = np.square(by_row @ residual) / np.maximum(raw - explained, _ROUNDING * raw)
        spread = np.maximum(squares @ np.square(residual) / raw, 1.0)
        np.maximum(scores, [classical, classical * 2 / (1 + spread)], out=scores)
    return scores


def _screened(matrix: Any) -> tuple[Any, Any]:
    """The columns in units that sums of squares can hold, and which of them can be tested."""
    filled = np.diff(matrix.indptr)
    owners = np.repeat(np.arange(len(filled)), filled)
    # A full column, such as a timestamp, may vary by little beside its size.
    data = matrix.data / 2
    data -= np.where((filled == matrix.shape[0])[owners], data[matrix.indptr[owners]], 0.0)
    scale = np.zeros(len(filled))
    np.maximum.at(scale, owners, np.abs(data))
    data /= np.where(scale > 0, scale, 1.0)[owners]
    scaled = sparse.csc_array((data, matrix.indices, matrix.indptr), shape=matrix.shape)
    return scaled, (filled >= LEAST_ROWS) & (scale > 0)


def _deviate(log_p: float) -> float:
    """The standard errors that have this two-sided p-value, up to a size that averages can use."""
    return min(-float(special.ndtri_exp(log_p - math.log(2))), 12.0)


def _signs(fit: WorkingFit) -> list[float]:
    slopes = fit.coefficients()[1]
    signs: list[float] = np.sign(slopes[:, 0]).tolist()
    return signs if len(fit.channels) == 1 else [0.0] * fit.size


def _placeholder(number: int) -> Expression:
    """Stands for a feature within one window, since two keys may print alike."""
    return Column(str(number), 0.0, -math.inf, math.inf)


def _name(feature: Hashable) -> str:
    if isinstance(feature, Label):
        return Level(str(feature.key), feature.value).name
    return str(feature)


def _tabulated(
    values: dict[Hashable, Floats], n_rows: int
) -> tuple[Frame, Schema, list[Expression]]:
    """Features as the columns of a table, named by their keys, and the term for each."""
    sources = [(f.key, True) if isinstance(f, Label) else (f, False) for f in values]
    distinct = list(dict.fromkeys(sources))
    names = dict(zip(distinct, unique_names([str(key) for key, _ in distinct]), strict=True))
    columns: dict[str, Any] = {}
    terms: list[Expression] = []
    for (feature, column), source in zip(values.items(), sources, strict=True):
        name = names[source]
        if isinstance(feature, Label):
            columns.setdefault(name, np.full(n_rows, None))[column != 0] = feature.value
            terms.append(Level(name, feature.value))
        else:
            columns[name] = column
            learnt = Column.learn(name, column)  # An absent value is 0, so the limits include it.
            terms.append(Column(name, 0.0, min(learnt.low, 0.0), max(learnt.high, 0.0)))
    arrays = {n: pa.array(columns[n], pa.string() if s[1] else None) for s, n in names.items()}
    specs = (ColumnSpec(n, "category" if s[1] else "number") for s, n in names.items())
    return Frame(arrays, n_rows), Schema(tuple(specs)), terms

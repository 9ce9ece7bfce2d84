"""Each column's effect: the model's prediction as it varies, with the others held still."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from streamsel.data.frame import Floats, Frame
from streamsel.errors import abridged
from streamsel.features.expressions.pooled import ByLevel
from streamsel.features.expressions.shapes import Background, Knots, Shape
from streamsel.model.marginals import Marginal
from streamsel.model.recipe import Recipe, linear_scores
from streamsel.model.terms import Term
from streamsel.report import cards
from streamsel.report.cards import Card
from streamsel.report.charts import Axis, chart
from streamsel.report.fits import Subject
from streamsel.report.grids import Grid, describe, grids, histogram, rows_at, settings
from streamsel.report.page import number
from streamsel.report.weights import cell_card, surface_card, word_cards

#: Values of some other columns. The rest are typical.
Setting = Mapping[str, Any]

_MOST_SETTINGS = 400
#: A table has the commonest levels and the most unusual ones, and at least and at most so many.
_COMMONEST, _FEWEST_LEVELS, _MOST_LEVELS = 4, 12, 24
#: An interaction gets a curve of its own if it changes the score by this share of the effect.
_NOTABLE = 0.15
#: A change of probability that a chart from 0 to 1 would not show.
_FLAT = 0.02
#: The edges of a 95% band, in standard deviations.
_BAND = -1.96, 1.96


def effects(model: Recipe) -> list[Card]:
    """By the standard deviation of the linear score over the training rows, the largest first.

    A column that only the background reads has none.
    """
    if model.training is None:
        return []
    varied, found = _Varied(subject := Subject(model)), list[Card]()
    named = [term for term in model.terms if not term.is_background]
    for name, known in varied.columns.items():
        if terms := [term for term in named if name in term.columns]:
            drawn = list(word_cards(subject, name)) if known.kind == "text" else []
            for grid in grids(known, [term.expression for term in terms]):
                drawn.append(varied.card(name, grid, terms))
            others = list(dict.fromkeys(c for term in terms for c in term.columns if c != name))
            shared = [f"Shares terms with {abridged(others, 4)}."] if others else []
            found += [replace(card, remarks=[*card.remarks, *shared]) for card in drawn]
    for term in named:
        shape = term.expression
        if isinstance(shape, Shape) and len(shape.columns) == 2 and shape.outline.rows:
            found.append(surface_card(subject.classes, term, shape))
        elif isinstance(shape, ByLevel) and len(shape.columns) > 1 and shape.shown():
            sizes = (card.size for card in found if card.title in shape.categories)
            found.append(cell_card(subject, term, shape, min(sizes, default=0.0)))
    return sorted(found, key=lambda card: -card.size)


class _Varied:
    """The model on made-up rows, in which one column varies and the rest are typical."""

    def __init__(self, subject: Subject) -> None:
        self._subject, self._counted, model = subject, bool(subject.training), subject.model
        known = {m.column: m for m in model.training.columns} if model.training else {}
        self.columns = {name: known[name] for name in model.columns}
        row = self._frame(model.columns, {}, 1)
        self._pieces = [(piece, piece.added(row)) for piece in _pieces(model)]
        self._score = linear_scores(replace(model, never_negative=False), row)
        # A column with a shape is drawn by that alone, since its pairs have their surfaces.
        shapes = (t for t in model.terms if isinstance(t.expression, Shape) and not t.is_background)
        self._shaped = {term.columns[0] for term in shapes if len(term.columns) == 1}

    def _mean(self, scores: Floats) -> Floats:
        model = self._subject.model
        return model.distribution.mean(np.maximum(scores, 0) if model.never_negative else scores)

    def card(self, name: str, grid: Grid, terms: Sequence[Term]) -> Card:
        known, remarks = self.columns[name], list[str]()
        rows, usual = rows_at(known, grid), self._scores(name, grid.values, {})
        size, every = _spread(usual, rows), len(grid.labels)
        if grid.labels and known.kind == "category":
            kept = _telling_levels(usual, rows)
            values, labels = ([some[k] for k in kept] for some in (grid.values, grid.labels))
            grid, rows, usual = replace(grid, values=values, labels=labels), rows[kept], usual[kept]
            if len(kept) < every:
                remarks.append(f"The commonest or most unusual {len(kept)} of {every:,} levels.")
        drawn = {"": usual}
        for setting in [] if name in self._shaped else self._interactions(name, grid, terms):
            scores = self._scores(name, grid.values, setting)
            if _size(scores - usual) > _NOTABLE * _size(usual):
                drawn[self._words_for(setting)] = scores
        remarks += self._extremes(name, grid, max(map(_size, map(self._mean, drawn.values()))))
        # An interaction is drawn at its strongest, which most rows do not reach.
        size = max(size, *(_spread(scores, rows) / 4 for scores in drawn.values()))
        if self._subject.classes or grid.labels:  # There is room for one setting only.
            strongest = max(drawn, key=lambda setting: _size(drawn[setting]))
            chosen = strongest if _size(usual) <= 0.1 * _size(drawn[strongest]) else ""
            drawn = {chosen: drawn[chosen]}
            if chosen:
                remarks.append(f"Drawn at {chosen}; at typical values it has little effect.")
        counted = self._counted and known.kind != "time"
        counts = np.rint(rows).astype(int).tolist() if counted else []
        return self._drawn(Card(grid.title, size, remarks), name, grid, drawn, counts)

    def _drawn(
        self, card: Card, name: str, grid: Grid, drawn: Mapping[str, Floats], counts: list[int]
    ) -> Card:
        """With the linear scores that are `drawn` at each setting, as bars or as curves."""
        subject, first = self._subject, next(iter(drawn.values()))
        if as_scores := bool(subject.classes) and _size(self._mean(first)) < _FLAT:
            remark = "A typical row's probabilities barely move, so the scores are drawn."
            card = replace(card, remarks=[remark, *card.remarks])
        reach = None if subject.classes else self._errors(name, grid)
        band = [] if reach is None else [self._mean(first + z * reach)[:, 0] for z in _BAND]
        curves = {s: e - self._score if as_scores else self._mean(e) for s, e in drawn.items()}
        means = next(iter(curves.values()))
        if grid.labels:
            shown = cards.by_movement(means)[: 3 if len(grid.labels) <= 6 else 1]
            heading = "change in score({})" if as_scores else "P({})"
            headings = [heading.format(subject.classes[k]) for k in shown if subject.classes]
            groups = cards.by_level(grid.labels, means[:, shown], band, counts)
            return replace(card, bars=list(zip(headings or [subject.mean], groups, strict=True)))
        if subject.classes:
            series = cards.by_class(grid.x, means, subject.classes)
        else:
            series = cards.by_setting(grid.x, curves, band, counts)
        floor = [] if subject.score == subject.mean else [0.0]  # An identity link has no natural 0.
        across = Axis("log scale" if grid.scale == "log" else "", grid.scale)
        up = Axis("change in score" if as_scores else subject.mean, span=floor)
        under = histogram(self.columns[name], grid) if self._counted else ()
        return replace(card, plot=chart(series, across, up, under))

    def _extremes(self, name: str, grid: Grid, height: float) -> Iterator[str]:
        """A remark on each extreme that is far beyond that end of a chart of this height."""
        known, classes = self.columns[name], self._subject.classes
        if known.kind != "number" or not grid.x or not self._counted:
            return
        for side, which in ((0, "least"), (-1, "greatest")):
            means = self._mean(self._scores(name, [value := known.points[side], grid.x[side]], {}))
            if _size(means) > height / 2:
                k = cards.by_movement(means)[0]
                what = f"P({classes[k]})" if classes else "it"
                where = f"the {which} training value, {number(value)}"
                yield f"Off the chart, {what} reaches {number(means[0, k], 3)} at {where}."

    def _errors(self, name: str, grid: Grid) -> Floats | None:
        """The posterior standard deviation of the column's own shape along the grid, as n × 1."""
        for term in self._subject.model.terms:
            shape, own = term.expression, name in term.columns and not term.is_background
            if own and isinstance(shape, Shape) and len(shape.grids) == 1 and shape.outline.errors:
                axis, errors = shape.grids[0].axes[0], np.array(shape.outline.errors)
                errors[np.array(shape.outline.rows) == 0] = np.nan
                if isinstance(axis, Knots) and np.isfinite(errors[:-1]).any():
                    met = np.flatnonzero(np.isfinite(errors[:-1]))
                    errors[:-1] = np.interp(np.arange(len(axis.at)), met, errors[met])
                frame = self._frame([name], {name: grid.values}, len(grid.values))
                along = replace(shape.grids[0], values=tuple(errors)).evaluate(frame)
                return np.asarray(along[:, None] * np.abs(term.coef))
        return None

    def _interactions(self, name: str, grid: Grid, terms: Sequence[Term]) -> list[Setting]:
        """The setting of one term's partners that most changes the effect, and its opposite."""
        best: tuple[float, list[Setting]] = (0.0, [])
        for term in terms:
            others = [column for column in term.columns if column != name]
            if not others:
                continue
            choices = [settings(self.columns[column], term.expression) for column in others]
            rows = list(itertools.islice(itertools.product(*choices), _MOST_SETTINGS))
            count = len(grid.values)
            given = {
                c: [row[j] for row in rows for _ in range(count)] for j, c in enumerate(others)
            }
            given[name] = [*grid.values] * len(rows)
            values = term.expression.evaluate(self._frame(term.columns, given, count * len(rows)))
            shapes = values.reshape(len(rows), count) * np.abs(term.coef).max()
            changes = shapes - shapes[0]
            changes -= changes.mean(axis=1, keepdims=True)
            first = int(np.ptp(changes, axis=1).argmax())
            if (size := float(np.ptp(changes[first]))) > best[0]:
                against = (changes / size) @ (changes[first] / size)
                picks = [first, *([int(against.argmin())] if against.min() < 0 else [])]
                best = size, [dict(zip(others, rows[pick], strict=True)) for pick in picks]
        return best[1]

    def _scores(self, name: str, values: Sequence[Any], setting: Setting) -> Floats:
        """Only the pieces that read a changed column are computed again."""
        count = len(values)
        given = {name: values, **{c: [value] * count for c, value in setting.items()}}
        changed = [pair for pair in self._pieces if not given.keys().isdisjoint(pair[0].columns)]
        if name in self._shaped:
            changed = [pair for pair in changed if pair[0].columns == (name,)]
        frame = self._frame([c for piece, _ in changed for c in piece.columns], given, count)
        scores = np.tile(self._score, (count, 1))
        for piece, typical in changed:
            scores += piece.added(frame) - typical
        return scores

    def _frame(self, names: Sequence[str], given: Mapping[str, Sequence[Any]], count: int) -> Frame:
        columns = {}
        for name in dict.fromkeys(names):
            known = self.columns[name]
            columns[name] = _column(known, given.get(name, [known.typical] * count))
        return Frame(columns, count)

    def _words_for(self, setting: Setting) -> str:
        said = []
        for name, value in setting.items():
            known = self.columns[name]
            verb = "has" if known.kind == "text" and value else "="
            said += [f"{name} {verb} {describe(known, value)}"] * (value != known.typical)
        return ", ".join(said)


def _pieces(model: Recipe) -> Iterator[Term]:
    """The terms, with a background taken apart, as one column changes little of it."""
    for term in model.terms:
        if isinstance(whole := term.expression, Background):
            yield from (replace(term, expression=grid) for grid in whole.grids)
            yield replace(term, expression=replace(whole, grids=()))
        else:
            yield term


def _telling_levels(scores: Floats, rows: Floats) -> list[int]:
    """The commonest levels, and then the highest and the lowest by turns; in order of score.

    With several classes, the score is that of the class which varies most.
    """
    score = scores[:, np.ptp(scores, axis=0).argmax()]
    ends = np.column_stack([np.argsort(side * score, kind="stable") for side in (-1, 1)]).ravel()
    wanted = dict.fromkeys(
        [*np.argsort(-rows, kind="stable")[:_COMMONEST].tolist(), *ends.tolist()]
    )
    # Levels that share the commonest score fill up a short table, and make no long one.
    room = np.clip(2 * len(np.unique(score)) + _COMMONEST, _FEWEST_LEVELS, _MOST_LEVELS)
    return sorted(list(wanted)[:room], key=lambda level: (-score[level], -rows[level]))


def _column(known: Marginal, values: Sequence[Any]) -> pa.Array:
    if known.kind == "time":
        return pa.array([v if v is None else int(v) for v in values], pa.timestamp("s"))
    return pa.array(values, pa.float64() if known.kind == "number" else pa.string())


def _size(scores: Floats) -> float:
    return float(np.ptp(scores, axis=0).max())


def _spread(scores: Floats, rows: Floats) -> float:
    """The standard deviation over the rows, in the class in which it is largest."""
    shares = (rows + 1e-9) / (rows + 1e-9).sum()
    return float(np.sqrt(shares @ (scores - shares @ scores) ** 2).max())

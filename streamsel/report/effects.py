"""Each column's effect: the model's prediction as it varies, with the others held still."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import islice, product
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
from streamsel.report.charts import COLOURS, Axis, Bar, Card, Series, bars, chart
from streamsel.report.fits import Subject
from streamsel.report.grids import Grid, describe, grids, settings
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
#: With more classes than there are colours, a chart has only those that move most.
_CLASSES_DRAWN = 5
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
            drawn += [varied.card(g, terms) for g in grids(known, [t.expression for t in terms])]
            others = list(dict.fromkeys(c for term in terms for c in term.columns if c != name))
            for card in drawn if others else ():
                card.remarks.append(f"Shares terms with {abridged(others, 4)}.")
            found += drawn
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
        row = Frame({name: _column(m, [m.typical]) for name, m in self.columns.items()}, 1)
        self._pieces = [(piece, piece.added(row)) for piece in _pieces(model)]
        self._score = linear_scores(replace(model, never_negative=False), row)
        # A column with a shape is drawn by that alone, since its pairs have their surfaces.
        shapes = (t for t in model.terms if isinstance(t.expression, Shape) and not t.is_background)
        self._shaped = {term.columns[0]: term for term in shapes if len(term.columns) == 1}

    def card(self, grid: Grid, terms: Sequence[Term]) -> Card:
        name, rows, usual = grid.known.column, grid.rows, self._scores(grid)
        card = Card(f"{name}, by {grid.cycle}" if grid.cycle else name, _spread(usual, rows), [])
        if grid.known.kind == "category":
            kept = _telling_levels(usual, rows)
            if len(kept) < len(rows):
                shown = f"{len(kept)} of {len(rows):,} levels"
                card.remarks.append(f"The commonest or most unusual {shown}.")
            values, labels = ([some[k] for k in kept] for some in (grid.values, grid.labels))
            grid, rows, usual = replace(grid, values=values, labels=labels), rows[kept], usual[kept]
        drawn = {"": usual}
        for setting in [] if name in self._shaped else self._interactions(grid, terms):
            if _size((scores := self._scores(grid, setting)) - usual) > _NOTABLE * _size(usual):
                drawn[self._words_for(setting)] = scores
        card.remarks += self._extremes(grid, max(map(_size, map(self._mean, drawn.values()))))
        # An interaction is drawn at its strongest, which most rows do not reach.
        card.size = max(card.size, *(_spread(scores, rows) / 4 for scores in drawn.values()))
        if self._subject.classes or grid.labels:  # There is room for one setting only.
            strongest = max(drawn, key=lambda setting: _size(drawn[setting]))
            if strongest and _size(usual) <= 0.1 * _size(drawn[strongest]):
                usual = drawn[strongest]
                card.remarks.append(
                    f"Drawn at {strongest}; at typical values it has little effect."
                )
            drawn = {"": usual}
        counted = self._counted and grid.known.kind != "time"
        self._draw(card, grid, drawn, np.rint(rows).astype(int).tolist() if counted else [])
        return card

    def _draw(self, card: Card, grid: Grid, drawn: Mapping[str, Floats], rows: list[int]) -> None:
        """Give a card the linear scores that are `drawn` at each setting, as bars or as curves."""
        subject, classes, means = self._subject, self._subject.classes, self._mean(drawn[""])
        title, heading = subject.mean, "P({})"
        if classes and _size(means) < _FLAT:
            means, title, heading = (
                drawn[""] - self._score,
                "change in score",
                "change in score({})",
            )
            remark = "A typical row's probabilities barely move, so the scores are drawn."
            card.remarks.insert(0, remark)
        reach = None if classes else self._errors(grid)
        band = [] if reach is None else [self._mean(drawn[""] + z * reach)[:, 0] for z in _BAND]
        if grid.labels:
            shown = _by_movement(means)[: 3 if len(grid.labels) <= 6 else 1]
            headings = [heading.format(classes[k]) for k in shown] if classes else [title]
            groups = _by_level(grid.labels, means[:, shown], band, rows)
            card.bars = list(zip(headings, groups, strict=True))
            return
        if classes:
            means = means[: len(grid.x)]
            many = len(classes) > COLOURS
            shown = _by_movement(means)[:_CLASSES_DRAWN] if many else list(range(len(classes)))
            series = [Series(grid.x, means[:, k].tolist(), classes[k]) for k in shown]
        else:
            series = _by_setting(grid.x, {s: self._mean(e) for s, e in drawn.items()}, band, rows)
        floor = [] if subject.score == subject.mean else [0.0]  # An identity link has no natural 0.
        across = Axis("log scale" if grid.scale == "log" else "", grid.scale)
        under = grid.histogram if self._counted and not grid.cycle else ()
        card.plot = chart(series, across, Axis(title, span=floor), under)

    def _extremes(self, grid: Grid, height: float) -> Iterator[str]:
        """A remark on each extreme that is far beyond that end of a chart of this height."""
        known, classes = grid.known, self._subject.classes
        if known.kind != "number" or not grid.x or not self._counted:
            return
        for side, which in ((0, "least"), (-1, "greatest")):
            means = self._mean(self._scores(Grid(known, [known.points[side], grid.x[side]])))
            if _size(means) > height / 2:
                k = _by_movement(means)[0]
                what = f"P({classes[k]})" if classes else "it"
                where = f"the {which} training value, {number(known.points[side])}"
                yield f"Off the chart, {what} reaches {number(means[0, k], 3)} at {where}."

    def _errors(self, grid: Grid) -> Floats | None:
        """The posterior standard deviation of the column's own shape along the grid, as n × 1."""
        shape: Any = (term := self._shaped.get(grid.known.column)) and term.expression
        if term is None or len(shape.grids) != 1 or not shape.outline.errors:
            return None
        axis, errors = shape.grids[0].axes[0], np.array(shape.outline.errors)
        errors[np.array(shape.outline.rows) == 0] = np.nan
        if isinstance(axis, Knots) and len(met := np.flatnonzero(np.isfinite(errors[:-1]))):
            errors[:-1] = np.interp(np.arange(len(axis.at)), met, errors[met])
        along = replace(shape.grids[0], values=tuple(errors))
        return np.outer(along.evaluate(self._frame(term.columns, grid, [{}])), np.abs(term.coef))

    def _interactions(self, grid: Grid, terms: Sequence[Term]) -> list[Setting]:
        """The setting of one term's partners that most changes the effect, and its opposite."""
        best: tuple[float, list[Setting]] = (0.0, [])
        for term in (term for term in terms if len(term.columns) > 1):
            others = [column for column in term.columns if column != grid.known.column]
            choices = product(*(settings(self.columns[c], term.expression) for c in others))
            tried = [dict(zip(others, row, strict=True)) for row in islice(choices, _MOST_SETTINGS)]
            values = term.expression.evaluate(self._frame(term.columns, grid, tried))
            shapes = values.reshape(len(tried), len(grid.values)) * np.abs(term.coef).max()
            changes = shapes - shapes[0]
            changes -= changes.mean(axis=1, keepdims=True)
            first = int(np.ptp(changes, axis=1).argmax())
            if (size := float(np.ptp(changes[first]))) > best[0]:
                against = (changes / size) @ (changes[first] / size)
                best = (
                    size,
                    [tried[first], *([tried[against.argmin()]] if against.min() < 0 else [])],
                )
        return best[1]

    def _scores(self, grid: Grid, setting: Setting | None = None) -> Floats:
        """Only the pieces that read a changed column are computed again."""
        name, moved = grid.known.column, {grid.known.column, *(setting or ())}
        changed = [pair for pair in self._pieces if not moved.isdisjoint(pair[0].columns)]
        if name in self._shaped:
            changed = [pair for pair in changed if pair[0].columns == (name,)]
        frame = self._frame(
            {c for piece, _ in changed for c in piece.columns}, grid, [setting or {}]
        )
        scores = np.tile(self._score, (len(grid.values), 1))
        for piece, typical in changed:
            scores += piece.added(frame) - typical
        return scores

    def _mean(self, scores: Floats) -> Floats:
        model = self._subject.model
        return model.distribution.mean(np.maximum(scores, 0) if model.never_negative else scores)

    def _frame(self, names: Iterable[str], grid: Grid, each: Sequence[Setting]) -> Frame:
        """The named columns, with a row for every value of the grid at `each` setting in turn."""
        columns = {grid.known.column: _column(grid.known, [*grid.values] * len(each))}
        for name in set(names) - columns.keys():
            known = self.columns[name]
            values = [one.get(name, known.typical) for one in each for _ in grid.values]
            columns[name] = _column(known, values)
        return Frame(columns, len(each) * len(grid.values))

    def _words_for(self, setting: Setting) -> str:
        said = []
        for name, value in setting.items():
            if value != (known := self.columns[name]).typical:
                said.append(
                    f"{name} {'has' if known.kind == 'text' else '='} {describe(known, value)}"
                )
        return ", ".join(said)


def _pieces(model: Recipe) -> Iterator[Term]:
    """The terms, with a background taken apart, as one column changes little of it."""
    for term in model.terms:
        if isinstance(whole := term.expression, Background):
            yield from (replace(term, expression=grid) for grid in whole.grids)
            yield replace(term, expression=replace(whole, grids=()))
        else:
            yield term


def _by_setting(
    x: Sequence[float], curves: Mapping[str, Floats], band: Sequence[Floats], rows: Sequence[int]
) -> list[Series]:
    """A curve for each setting of other columns. One more mean than `x` is a missing value's."""
    count, usual = len(x), "others typical" if len(curves) > 1 else ""
    series = [
        Series(x, means[:count, 0].tolist(), setting or usual, "joined" if count <= 12 else "line")
        for setting, means in curves.items()
    ]
    series[0] = replace(series[0], band=[edge[:count].tolist() for edge in band])
    for mean in next(iter(curves.values()))[count:, 0]:
        label = f"if missing ({_rows(rows[-1])})" if rows else "if missing"
        series.append(Series([x[0], x[-1]], [mean] * 2, label, "dashed", 0))
    return series


def _by_level(
    labels: Sequence[str], means: Floats, band: Sequence[Floats], rows: Sequence[int]
) -> list[list[Bar]]:
    """Bars on one scale for each column of `means`, with the levels' rows and margins if known."""
    groups = [bars(list(zip(labels, m, strict=True)), span=means.ravel()) for m in means.T]
    for laid in groups:
        for place, count in enumerate(rows):
            laid[place] = replace(laid[place], rows=_rows(count) if count else "few rows")
        for place, (low, high) in enumerate(zip(*band, strict=True)):
            if not np.isnan(low):
                laid[place] = replace(laid[place], margin=f"± {number(abs(high - low) / 2, 2)}")
    return groups


def _by_movement(means: Floats) -> list[int]:
    """The classes, from that whose mean varies most."""
    return list(np.argsort(-np.ptp(means, axis=0), kind="stable"))


def _rows(count: int) -> str:
    return f"{count:,} row{'s' * (count != 1)}"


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

"""Each column's effect: the model's prediction as it varies, with the others held still."""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from streamsel.data.frame import Floats, Frame
from streamsel.features.expressions.expression import Indicator
from streamsel.features.expressions.notation import operand
from streamsel.features.text.components import Component
from streamsel.model.profiles import Profile
from streamsel.model.recipe import Recipe, linear_scores
from streamsel.model.terms import Term
from streamsel.report.grids import Grid, describe, grids, settings
from streamsel.report.records import Curve, Effect

#: Values of the other columns, where they differ from the typical ones.
Setting = Mapping[str, Any]

_MOST_SETTINGS = 400
_MOST_WORDS = 20
#: An interaction gets a curve of its own if it changes the shape by this share of the effect.
_NOTABLE = 0.15


def effects(model: Recipe) -> list[Effect]:
    """The effects, from the largest change in the linear score to the smallest."""
    varied = _Varied(model)
    found = []
    for name, profile in varied.profiles.items():
        terms = [term for term in model.terms if name in term.columns]
        if profile.kind == "text":
            found += _words(model, name, terms)
        for grid in grids(profile, [term.expression for term in terms]):
            found.append(varied.effect(name, grid, terms))
    return [effect for _, effect in sorted(found, key=lambda pair: -pair[0])]


class _Varied:
    """The model on made-up rows, in which one column varies and the rest are typical."""

    def __init__(self, model: Recipe) -> None:
        self._model, self._mean = model, model.distribution.mean
        known = {profile.column: profile for profile in model.profiles}
        self.profiles = {name: known[name] for name in model.columns if name in known}
        row = self._frame(model.columns, {}, 1)
        self._typical = {term.name: term.expression.evaluate(row) for term in model.terms}
        self._score = linear_scores(model, row)

    def effect(self, name: str, grid: Grid, terms: Sequence[Term]) -> tuple[float, Effect]:
        """The size of the effect, and its curves."""
        partners = [c for term in terms for c in term.columns if c != name]
        usual = self._scores(name, grid, {})
        drawn: list[tuple[Setting, Floats]] = [({}, usual)]
        for setting in self._interactions(name, grid, terms):
            scores = self._scores(name, grid, setting)
            if _size(scores - usual) > _NOTABLE * _size(usual):
                drawn.append((setting, scores))
        sizes = [_size(scores) for _, scores in drawn]
        idle = sizes[0] <= 0.1 * max(sizes)
        if usual.shape[1] > 1 or grid.labels:  # There is room for one setting only.
            drawn = [drawn[int(np.argmax(sizes)) if idle else 0]]
        curves = [
            Curve(self._words_for(setting), self._mean(scores).T.tolist())
            for setting, scores in drawn
        ]
        effect = Effect(
            title=grid.title,
            x=grid.x,
            labels=grid.labels,
            scale=grid.scale,
            curves=curves,
            partners=list(dict.fromkeys(partners)),
        )
        # An interaction is drawn at its strongest, which most rows do not reach.
        return max(sizes[0], max(sizes) / 4), effect

    def _interactions(self, name: str, grid: Grid, terms: Sequence[Term]) -> list[Setting]:
        """The setting of one term's partners that most changes the effect, and its opposite."""
        best: tuple[float, list[Setting]] = (0.0, [])
        for term in terms:
            others = [column for column in term.columns if column != name]
            if not others:
                continue
            choices = [settings(self.profiles[column], term.expression) for column in others]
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
                best = size, [self._unusual(others, rows[pick]) for pick in picks]
        return best[1]

    def _unusual(self, columns: Sequence[str], values: Sequence[Any]) -> Setting:
        pairs = zip(columns, values, strict=True)
        return {name: value for name, value in pairs if value != self.profiles[name].typical}

    def _scores(self, name: str, grid: Grid, setting: Setting) -> Floats:
        """Only the terms that read a changed column are computed again."""
        count = len(grid.values)
        given = {name: grid.values, **{c: [value] * count for c, value in setting.items()}}
        terms = [term for term in self._model.terms if not given.keys().isdisjoint(term.columns)]
        frame = self._frame([c for term in terms for c in term.columns], given, count)
        scores = np.tile(self._score, (count, 1))
        for term in terms:
            change = term.expression.evaluate(frame) - self._typical[term.name]
            scores += change[:, None] * term.coef
        return scores

    def _frame(self, names: Sequence[str], given: Mapping[str, Sequence[Any]], count: int) -> Frame:
        columns = {}
        for name in dict.fromkeys(names):
            profile = self.profiles[name]
            columns[name] = _column(profile, given.get(name, [profile.typical] * count))
        return Frame(columns, count)

    def _words_for(self, setting: Setting) -> str:
        said = []
        for name, value in setting.items():
            profile = self.profiles[name]
            verb = "has" if profile.kind == "text" and value else "="
            said.append(f"{name} {verb} {describe(profile, value)}")
        return ", ".join(said)


def _column(profile: Profile, values: Sequence[Any]) -> pa.Array:
    if profile.kind == "time":
        return pa.array([v if v is None else int(v) for v in values], pa.timestamp("s"))
    return pa.array(values, pa.float64() if profile.kind == "number" else pa.string())


def _size(scores: Floats) -> float:
    return float(np.ptp(scores, axis=0).max())


def _words(model: Recipe, name: str, terms: Sequence[Term]) -> list[tuple[float, Effect]]:
    """The words that are terms, and apart from them the words that components pool."""
    own: dict[str, Floats] = {}
    pooled: dict[str, Floats] = {}
    for term in terms:
        coef, expression = np.atleast_1d(term.coef), term.expression
        if isinstance(expression, Component):
            for word, weight in expression.word_weights().items():
                pooled[f'"{word}"'] = pooled.get(f'"{word}"', 0.0) + weight * coef
        elif all(isinstance(factor, Indicator) for factor in expression.factors):
            own[term.name.replace(f"{operand(name)} has ", "")] = coef
    partners = list(dict.fromkeys(c for term in terms for c in term.columns if c != name))
    found = []
    for words, weights in (("terms", own), ("pooled", pooled)):
        if weights:
            labels, added = zip(*_strongest(weights, model.classes), strict=True)
            effect = Effect(
                title=name if words == "terms" else f"{name}, through its components",
                labels=labels,
                curves=[Curve("", [added])],
                partners=partners,
                words=words,
                n_words=len(weights),
            )
            found.append((float(np.ptp([0.0, *added])), effect))
    return found


def _strongest(weights: Mapping[str, Floats], classes: Sequence[Any]) -> list[tuple[str, float]]:
    """From both ends alike; with several classes, each word for the class that it favours."""
    if len(next(iter(weights.values()))) > 1:
        favoured = [(f"{w} → {classes[int(k.argmax())]}", k.max()) for w, k in weights.items()]
        return sorted(favoured, key=lambda pair: -pair[1])[:_MOST_WORDS]
    ranked = sorted(((word, float(k[0])) for word, k in weights.items()), key=lambda p: -p[1])
    raising = sum(weight > 0 for _, weight in ranked)
    top = min(raising, max(_MOST_WORDS // 2, _MOST_WORDS - (len(ranked) - raising)))
    return ranked[:top] + ranked[max(raising, len(ranked) - _MOST_WORDS + top) :]

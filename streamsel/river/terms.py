"""The values of some terms on a single row, where NumPy would take far longer than the sums."""

import math
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from streamsel.data.frame import Floats, Frame
from streamsel.engine.streams.window import TYPES
from streamsel.features.expressions.composites import Centred, Product
from streamsel.features.expressions.expression import Expression
from streamsel.features.expressions.levels import Level
from streamsel.features.expressions.transforms import Clipped, Comparison, Hinge, Log, Square
from streamsel.features.expressions.variables import Column
from streamsel.river.rows import Feature, Row

_RELATIONS = {">": operator.gt, "<=": operator.le, "=": operator.eq, "!=": operator.ne}


class RowTerms:
    """`features` has the key behind each column that the terms read."""

    def __init__(self, terms: Sequence[Expression], features: Mapping[str, Feature]) -> None:
        self.terms, self._features = terms, features
        self._functions = list(map(self._function, terms))

    def __reduce__(self) -> tuple[type, tuple[Any, ...]]:
        return RowTerms, (self.terms, self._features)

    def __call__(self, row: Row) -> list[float]:
        return [function(row) for function in self._functions]

    def _function(self, term: Any) -> Callable[[Row], float]:
        """The commonest kinds have shortcuts. A user's subclass of one has none."""
        kind, feature = type(term), self._features[term.columns[0]]
        if kind is Column:
            key, (fill, low, high) = feature[0], map(float, (term.fill, term.low, term.high))

            def column(row: Row) -> float:
                value = row.numbers.get(key, 0.0)
                if low <= value <= high:
                    return value
                return min(max(fill if math.isnan(value) else value, low), high)

            return column
        if kind is Level:
            return lambda row: float(row.others.get(feature) == term.label)
        if kind is Centred:
            inner, mean = self._function(term.inner), term.mean
            return lambda row: inner(row) - mean
        if kind is Product:  # Only a frozen one has limits.
            first = self._function(term.parts[0])
            rest = self._function(Product(term.parts[1:]) if term.parts[2:] else term.parts[1])
            return lambda row: first(row) * rest(row)
        if kind not in (Clipped, Square, Log, Hinge, Comparison):
            return lambda row: float(term.evaluate(_RowFrame(row, self._features))[0])
        base, at = self._function(term.base), term.at
        if kind is Hinge:
            side = 1.0 if term.above else -1.0
            return lambda row: excess if (excess := side * (base(row) - at)) > 0 else 0.0
        if kind is Comparison:
            holds = _RELATIONS[term.relation]
            return lambda row: 1.0 if holds(base(row), at) else 0.0
        if kind is Square:
            return lambda row: (shifted := base(row) - at) * shifted
        return base if kind is Clipped else lambda row: math.log(base(row) - at)


class _RowFrame(Frame):
    def __init__(self, row: Row, features: Mapping[str, Feature]) -> None:
        super().__init__({}, 1)
        self._row, self._features = row, features

    def numbers(self, name: str) -> Floats:
        return np.array([self._row.numbers.get(self._features[name][0], 0.0)], float)

    def seconds(self, name: str) -> Floats:
        return np.array([self._row.others.get(self._features[name], math.nan)], float)

    def raw(self, name: str) -> pa.Array:
        if (feature := self._features[name])[1] == "number":
            return pa.array(self.numbers(name), from_pandas=True)
        return pa.array([self._row.others.get(feature)], TYPES[feature[1]])

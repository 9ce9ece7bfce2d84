"""River's rows, which are dicts, checked and gathered into the columns of a window."""

import datetime as dt
import math
import operator
from array import array
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Mapping
from decimal import Decimal
from numbers import Integral, Real
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from scipy import sparse

from streamsel.connectors.tables.frames import is_a, is_missing
from streamsel.connectors.values.columns import value_of
from streamsel.data.frame import Floats, Frame
from streamsel.data.schema import Kind
from streamsel.data.source import Columns, Matrix
from streamsel.engine.window import Window
from streamsel.errors import StreamselError
from streamsel.features.expressions.composites import Centred, Product
from streamsel.features.expressions.expression import Expression, Not
from streamsel.features.expressions.levels import LEAST_ROWS, Level
from streamsel.features.expressions.transforms import Clipped, Comparison, Hinge, Log, Square
from streamsel.features.expressions.variables import Column
from streamsel.inference.family import Family
from streamsel.inference.roles import as_column
from streamsel.model.terms import unique_names

#: The names of these columns, which no key is given.
TARGET, WEIGHT = "(target)", "(weight)"
#: Numbers that are not 0 in this share of a window's rows are held densely, and are transformed.
_DENSE = 0.1
_EPOCH = dt.datetime(1970, 1, 1, tzinfo=dt.UTC)

#: A key, with the kind of its value. One key may hold a number here and a text there.
Feature = tuple[Hashable, Kind]


class Row(NamedTuple):
    """The values by their kinds. A time is in seconds since 1970. An absent key is 0."""

    number: dict[Hashable, float]
    category: dict[Hashable, str]
    time: dict[Hashable, float]
    missing: set[Hashable]


class RowFrame(Frame):
    """One row, for the terms that read the `features` of these names."""

    def __init__(self, row: Row, features: Mapping[str, Feature]) -> None:
        super().__init__({}, 1)
        self._row, self._features = row, features

    def value(self, term: Expression) -> float:
        """The commonest terms have shortcuts, as NumPy is slow on one number."""
        if shortcut := _SHORTCUTS.get(type(term)):
            return shortcut(term, self)
        return float(term.evaluate(self)[0])

    def number(self, name: str, fill: float = math.nan) -> float:
        key, row = self._features[name][0], self._row
        return fill if key in row.missing else row.number.get(key, 0.0)

    def label(self, name: str) -> str | None:
        return self._row.category.get(self._features[name][0])

    def numbers(self, name: str) -> Floats:
        return np.array([self.number(name)], float)

    def seconds(self, name: str) -> Floats:
        return np.array([self._row.time.get(self._features[name][0], math.nan)])

    def raw(self, name: str) -> pa.Array:
        return pa.array([self.label(name)], pa.string())


_RELATIONS = {">": operator.gt, "<=": operator.le, "=": operator.eq, "!=": operator.ne}
_SHORTCUTS: dict[type, Callable[[Any, RowFrame], float]] = {
    Column: lambda t, row: min(max(row.number(t.column, t.fill), t.low), t.high),
    Level: lambda t, row: float(row.label(t.column) == t.label),
    Not: lambda t, row: 1 - row.value(t.inner),
    Centred: lambda t, row: row.value(t.inner) - t.mean,
    Product: lambda t, row: math.prod(map(row.value, t.parts)),  # Only a frozen one has limits.
    Clipped: lambda t, row: row.value(t.base),
    Square: lambda t, row: (shifted := row.value(t.base) - t.at) * shifted,
    Log: lambda t, row: math.log(row.value(t.base) - t.at),
    Hinge: lambda t, row: max((row.value(t.base) - t.at) * (1 if t.above else -1), 0.0),
    Comparison: lambda t, row: float(_RELATIONS[t.relation](row.value(t.base), t.at)),
}


class Gathered:
    """The rows of the window that is being filled. A key is held once, and zeros not at all."""

    def __init__(self) -> None:
        self.y: list[Any] = []
        self.weights: list[float] = []
        self.counts: Counter[Any] = Counter()
        self._numbers: dict[Hashable, int] = {}
        #: The numbers, as the parts of a sparse matrix of rows.
        self._values, self._columns, self._starts = array("d"), array("i"), array("i", [0])
        self._others: dict[Feature, dict[int, Any]] = {}

    def add(self, row: Row, target: Any, weight: float) -> None:
        numbers, filled = self._numbers, {key: v for key, v in row.number.items() if v}
        filled |= dict.fromkeys(row.missing, math.nan)
        self._columns.extend([numbers.setdefault(key, len(numbers)) for key in filled])
        self._values.extend(filled.values())
        self._starts.append(len(self._values))
        self.weights.append(weight)
        for key, label in row.category.items():
            self._others.setdefault((key, "category"), {})[len(self.y)] = label
        for key, seconds in row.time.items():
            self._others.setdefault((key, "time"), {})[len(self.y)] = int(seconds)
        self.y.append(target)
        self.counts[target] += 1

    def window(
        self, family: Family, known: Mapping[str, Feature]
    ) -> tuple[Window, dict[str, Feature]]:
        """The window, and the feature of each name. The `known` features keep their names."""
        numeric: list[Feature] = [(key, "number") for key in self._numbers]
        # Keys need not be comparable, and their order in a row must not break ties.
        new = sorted({*numeric, *self._others}.difference(known.values()), key=repr)
        named = unique_names([TARGET, WEIGHT, *known, *(str(key) for key, _ in new)])[2:]
        names = dict(zip([*known.values(), *new], named, strict=True))
        others = {names[f]: self._column(f) for f in sorted(self._others, key=names.__getitem__)}
        table = pa.table({TARGET: _target_column(self.y), WEIGHT: self.weights, **others})
        dense, thin, spare = self._matrices([names[feature] for feature in numeric])
        window = Window([table, *dense, *thin], family, spare=spare, sparse=True)
        return window, {name: feature for feature, name in names.items()}

    def _column(self, feature: Feature) -> pa.Array:
        cells = [self._others[feature].get(row) for row in range(len(self.y))]
        return pa.array(cells, pa.string() if feature[1] == "category" else pa.timestamp("s"))

    def _matrices(self, names: list[str]) -> list[list[Columns]]:
        """The dense columns, the sparse ones, and those too rare for any test to pass."""
        parts = tuple(map(np.array, (self._values, self._columns, self._starts)))
        matrix = sparse.csr_array(parts, shape=(len(self.y), len(names))).tocsc()
        order = np.array(sorted(range(len(names)), key=names.__getitem__), np.intp)
        filled = np.diff(np.r_[0, np.cumsum(~np.isnan(matrix.data))][matrix.indptr])[order]
        rare = filled < LEAST_ROWS
        dense = ~rare & (filled >= _DENSE * len(self.y))

        def group(chosen: Any, *, densely: bool = False) -> list[Columns]:
            values = matrix[:, order[chosen]]
            values = values.toarray(order="F") if densely else values
            return [Matrix([names[at] for at in order[chosen]], values)] if chosen.any() else []

        return [group(dense, densely=True), group(~dense & ~rare), group(rare)]


def row_of(x: Mapping[Any, Any]) -> Row:
    if not isinstance(x, (dict, Mapping)):
        raise StreamselError(
            f"A row must be a dict of features, not {x!r:.60}. For text, put BagOfWords first."
        )
    row = Row({}, {}, {}, set())
    for key, cell in x.items():
        value = value_of(cell) if isinstance(cell, str) else cell
        if isinstance(value, (float, int)) and -1e308 < value < 1e308:
            row.number[key] = value
        elif isinstance(value, str):
            row.category[key] = str(value)
        elif is_missing(value):
            row.missing.add(key)
        elif isinstance(value, dt.date | np.datetime64):
            row.time[key] = _seconds(value)
        elif isinstance(value, Real | Decimal | np.bool_) and math.isfinite(value):
            row.number[key] = float(value)
        else:
            raise StreamselError(
                f"The feature {key!r} is {value!r:.60}. Give a finite number, a text or a date, "
                "or remove it with compose.Discard."
            )
    return row


def target_of(y: Any, family: Family | None) -> Any:
    """A target as a bool, an int, a float or a text; None if it is missing."""
    y = y.item() if isinstance(y, np.generic) else y
    if type(y) in (bool, int) and (family is None or family.has_classes):
        return y
    if is_missing(y):
        return None
    numeric = None if family is None or family.has_classes else family
    if isinstance(y, Real | Decimal):
        if not -1e140 < y < 1e140:
            raise StreamselError(
                "The target is infinite, or huge. Correct it, or leave the row out."
            )
        if numeric and numeric.impossible(np.array([float(y)]))[0]:
            raise StreamselError(
                f"The {numeric.name} family cannot have the target {y!r}. Correct it, or use "
                "the gaussian family."
            )
        return y if isinstance(y, Integral) and not numeric else float(y)
    if numeric or not isinstance(y, Hashable):
        wanted = f"a number for the {numeric.name} family" if numeric else "a number or a label"
        raise StreamselError(f"The target must be {wanted}, not {y!r:.60}.")
    return str(y)


def rows_of(X: Any) -> list[Row]:
    """The rows of a data frame. A sparse column is never made dense."""
    keys = keys_of(X)
    rows: list[dict[Any, Any]] = [{} for _ in range(len(X))]
    pandas = is_a(X, "pandas", "DataFrame")
    columns = (column.array for _, column in X.items()) if pandas else (X[key] for key in keys)
    for key, column in zip(keys, columns, strict=True):
        cells: Iterable[tuple[int, Any]]
        if hasattr(column, "sp_values") and (
            is_missing(column.fill_value) or column.fill_value == 0
        ):
            cells = zip(column.sp_index.indices.tolist(), column.sp_values.tolist(), strict=True)
        else:
            cells = enumerate(listed(column))
        for at, value in cells:
            rows[at][key] = value
    return [row_of(row) for row in rows]


def keys_of(X: Any) -> list[Hashable]:
    if is_a(X, "pyarrow", "Table"):
        keys = list(X.column_names)
    elif is_a(X, "pandas", "DataFrame") or is_a(X, "polars", "DataFrame"):
        keys = list(X.columns)
    else:
        raise StreamselError(
            f"A batch must be a pandas, polars or Arrow table, not a {type(X).__name__}."
        )
    if len(set(keys)) < len(keys):
        ((key, count),) = Counter(keys).most_common(1)
        raise StreamselError(f"There are {count} columns named {key!r}. Rename all but one.")
    return keys


def listed(column: Any) -> list[Any]:
    for method in ("to_pylist", "to_list", "tolist"):
        if hasattr(column, method):
            return list(getattr(column, method)())
    return list(column)


def _target_column(y: list[Any]) -> Any:
    if len(kinds := set(map(type, y))) > 1:
        y = list(map(str if str in kinds else float, y))
    return as_column(y, "y")


def _seconds(moment: dt.date | np.datetime64) -> float:
    """A time is taken as its own clock reads."""
    if isinstance(moment, np.datetime64):
        return float(moment.astype("datetime64[s]").astype(np.int64))
    if not isinstance(moment, dt.datetime):
        moment = dt.datetime.combine(moment, dt.time())
    return (moment.replace(tzinfo=dt.UTC) - _EPOCH).total_seconds() // 1

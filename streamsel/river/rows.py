"""River's rows, which are dicts, checked and gathered into the columns of a window."""

import datetime as dt
import math
from array import array
from collections import Counter
from collections.abc import Hashable, Iterable, Mapping
from decimal import Decimal
from itertools import chain
from numbers import Integral, Real
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from scipy import sparse

from streamsel.connectors.columns import value_of
from streamsel.connectors.tables.frames import is_a, is_missing
from streamsel.data.schema import Kind
from streamsel.data.source import Matrix
from streamsel.engine.streams.window import TYPES, Window
from streamsel.errors import StreamselError
from streamsel.features.expressions.levels import LEAST_ROWS
from streamsel.inference.family import Family
from streamsel.inference.roles import as_column
from streamsel.model.terms import unique_names

#: The names of these columns, which no key is given.
TARGET, WEIGHT = "(target)", "(weight)"
#: Numbers that are not 0 in this share of a window's rows are held densely, and are transformed.
_DENSE = 0.1

#: A key, with the kind of its value. One key may hold a number here and a text there.
Feature = tuple[Hashable, Kind]


class Row(NamedTuple):
    """An absent number is 0, and a missing value NaN. `others` are labels, and times in seconds."""

    numbers: dict[Hashable, float]
    others: dict[Feature, Any]


class Gathered:
    """The rows of the window that is being filled."""

    def __init__(self) -> None:
        self.targets: list[Any] = []
        self.weights: list[float] = []
        self.counts: Counter[Any] = Counter()
        #: The numbers, as the parts of a sparse matrix of rows.
        self._keys, self._values, self._starts = list[Hashable](), array("d"), [0]
        self._others: list[dict[Feature, Any]] = []

    def add(self, row: Row, target: Any, weight: float) -> None:
        self._keys += row.numbers
        self._values.fromlist(list(row.numbers.values()))
        self._starts.append(len(self._keys))
        self._others.append(row.others)
        self.targets.append(target)
        self.weights.append(weight)
        self.counts[target] += 1

    def window(
        self, family: Family, known: Mapping[str, Feature]
    ) -> tuple[Window, dict[str, Feature]]:
        """The window, and the feature of each name. The `known` features keep their names."""
        present = {(key, "number") for key in set(self._keys)}.union(chain(*self._others))
        # Keys need not be comparable, and their order in a row must not break ties.
        new: list[Any] = sorted(present.difference(known.values()), key=repr)
        names = unique_names([TARGET, WEIGHT, *known, *(str(key) for key, _ in new)])[2:]
        features = dict(sorted(zip(names, [*known.values(), *new], strict=True)))
        y = self.targets
        if len(types := set(map(type, y))) > 1:
            y = list(map(str if str in types else float, y))
        columns, keys = {TARGET: as_column(y, "y"), WEIGHT: self.weights}, {}
        for name, (key, kind) in features.items():
            if kind == "number":
                keys[key] = name
            elif (key, kind) in present:
                columns[name] = pa.array([r.get((key, kind)) for r in self._others], TYPES[kind])
        dense, thin, rare = self._matrices(keys)
        return Window(pa.table(columns), family, (), dense + thin, rare, sparse=True), features

    def _matrices(self, names: Mapping[Hashable, str]) -> list[list[Matrix]]:
        """The dense columns, the sparse ones, and those too rare for any test to pass."""
        places, shape = {key: at for at, key in enumerate(names)}, (len(self.targets), len(names))
        columns = np.fromiter(map(places.__getitem__, self._keys), np.int32, len(self._keys))
        starts = np.array(self._starts, np.int32)
        matrix = sparse.csr_array((np.array(self._values), columns, starts), shape).tocsc()
        matrix.eliminate_zeros()
        filled = np.diff(np.r_[0, np.cumsum(~np.isnan(matrix.data))][matrix.indptr])
        rare, every = filled < LEAST_ROWS, np.array(list(names.values()), object)
        dense = ~rare & (filled >= _DENSE * shape[0])
        groups = dense, ~dense & ~rare, rare
        values = matrix[:, dense].toarray(order="F"), matrix[:, groups[1]], matrix[:, rare]
        pairs = zip(groups, values, strict=True)
        return [[Matrix(every[some].tolist(), held)] if some.any() else [] for some, held in pairs]


def row_of(x: Mapping[Any, Any]) -> Row:
    if not isinstance(x, (dict, Mapping)):
        raise StreamselError(
            f"A row must be a dict of features, not {x!r:.60}. For text, put BagOfWords first."
        )
    numbers, others = row = Row({}, {})
    for key, cell in x.items():
        value = value_of(cell) if isinstance(cell, str) else cell
        if isinstance(value, (float, int)) and -1e308 < value < 1e308:
            numbers[key] = value
        elif isinstance(value, str):
            others[key, "category"] = str(value)
        elif is_missing(value):
            numbers[key] = math.nan
        elif isinstance(value, dt.date | np.datetime64):  # It is taken as its own clock reads.
            clock = value.replace(tzinfo=None) if isinstance(value, dt.datetime) else value
            others[key, "time"] = int(np.datetime64(clock).astype("M8[s]").astype(np.int64))
        elif isinstance(value, Real | Decimal | np.bool_) and math.isfinite(value):
            numbers[key] = float(value)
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
        if not abs(y) < 1e140:  # type: ignore[operator]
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
    columns, rows = columns_of(X), [dict[Any, Any]() for _ in range(len(X))]
    for key, column in columns.items():
        cells: Iterable[tuple[int, Any]]
        fill = getattr(column.dtype, "fill_value", 1) if is_a(column, "pandas", "Series") else 1
        if is_missing(fill) or fill == 0:
            stored = column.array
            cells = zip(stored.sp_index.indices.tolist(), stored.sp_values.tolist(), strict=True)
        else:
            cells = enumerate(listed(column))
        for at, value in cells:
            rows[at][key] = value
    return list(map(row_of, rows))


def columns_of(X: Any) -> dict[Hashable, Any]:
    arrow = is_a(X, "pyarrow", "Table")
    if not (arrow or is_a(X, "pandas", "DataFrame") or is_a(X, "polars", "DataFrame")):
        raise StreamselError(
            f"A batch must be a pandas, polars or Arrow table, not a {type(X).__name__}."
        )
    keys = Counter(X.column_names if arrow else list(X.columns))
    for key, count in keys.items():
        if count > 1:
            raise StreamselError(f"There are {count} columns named {key!r}. Rename all but one.")
    return dict(X.items()) if is_a(X, "pandas", "DataFrame") else {key: X[key] for key in keys}


def listed(column: Any) -> list[Any]:
    return list(column.to_pylist() if hasattr(column, "to_pylist") else column)

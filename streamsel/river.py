"""Feature selection for River's streams of rows."""

import math
from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Mapping
from decimal import Decimal
from numbers import Integral, Real
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy import sparse

from streamsel.connectors.tables.frames import is_a
from streamsel.engine.drivers.windows import Label, Window, Windows
from streamsel.errors import StreamselError, require, warn
from streamsel.fitted import Model, model_of
from streamsel.inference.family import family_named
from streamsel.investing.spending import fraction, whole

if TYPE_CHECKING:
    from river import base
else:
    base = require("river.base", "river")

__all__ = ["OnlineSelector"]

_FEWEST_ROWS = 20
#: A window that is short of events grows to at most this many times its size.
_LONGEST = 20
#: Integer targets with at most this many values in a window are classes.
_MOST_CLASSES = 30

Row = dict[Hashable, float]


class OnlineSelector(
    base.MiniBatchSupervisedTransformer, base.MiniBatchTransformer, base.SupervisedTransformer
):
    """Passes on the features that help to predict the target, and need not be told how many.

    Rows are gathered into windows. At the end of each, selected features that have stopped helping
    are dropped, and all others are tested on its fresh rows. Every test is paid for from one
    wealth, which keeps the expected share of false selections, E[V]/(E[R]+1), at or below `alpha`.
    Memory holds a few windows, however many keys go by.

    A key is any hashable. Its value is a number, or a text that names a category. An absent key,
    None and NaN all count as 0. Until the first window has been tested, no feature is passed on.

    Parameters
    ----------
    alpha
        The share of false selections to allow.
    window
        The rows in a window. A smaller one reacts sooner, and a larger one finds weaker features.
        It grows, up to 20 times, while it has too few events to refit the selected features.
    family
        "gaussian", "poisson", "binomial" or "multinomial". With "auto", booleans, texts, any two
        values and up to 30 different integers are classes, and other numbers are Gaussian.

    Examples
    --------
    >>> import numpy as np
    >>> rng = np.random.default_rng(0)
    >>> selector = OnlineSelector()
    >>> for _ in range(500):
    ...     x = dict(enumerate(rng.normal(size=50)))
    ...     selector.learn_one(x, 2 * x[7] - x[42] + rng.normal())
    >>> list(selector.transform_one(x))
    [7, 42]
    """

    def __init__(self, *, alpha: float = 0.05, window: int = 250, family: str = "auto") -> None:
        self.alpha = fraction("alpha", alpha)
        self.window = whole("window", window, _FEWEST_ROWS)
        self.family = family
        if family != "auto":
            family_named(family)
        self._windows = Windows(self.alpha)
        self._rows = _Rows()
        self._keys: dict[Hashable, None] = {}

    @property
    def selected(self) -> list[Hashable]:
        """The selected keys, in the order in which they entered."""
        return list(self._keys)

    @property
    def wealth(self) -> float:
        """What is left to pay for tests."""
        return self._windows.auction.wealth

    def learn_one(self, x: Mapping[Any, Any], y: Any) -> None:  # type: ignore[override]
        """Add a row to the window, and test the window if that completes it."""
        self._learn(_row(x), self._target(y))

    def learn_many(self, X: Any, y: Any = None) -> None:
        """`learn_one` for each row of a data frame. The batch's values are checked first."""
        if y is None:
            raise StreamselError("learn_many needs the target of each row. Give y.")
        targets = [self._target(value) for value in _listed(y)]
        rows = _rows(X)
        if len(rows) != len(targets):
            raise StreamselError(
                f"X has {len(rows):,} rows, but y has {len(targets):,}. Give one target a row."
            )
        for row, target in zip(rows, targets, strict=True):
            self._learn(row, target)

    def transform_one(self, x: Mapping[Any, Any]) -> dict[Any, Any]:
        """The selected keys that `x` has, with their values as they are."""
        return {key: x[key] for key in self._keys if key in x}

    def transform_many(self, X: Any) -> Any:
        """The selected columns that a data frame has."""
        places = {key: at for at, key in enumerate(_keys_of(X))}
        kept = [places[key] for key in self._keys if key in places]
        if is_a(X, "pandas", "DataFrame"):
            return X.iloc[:, kept]
        return X.select(kept) if is_a(X, "pyarrow", "Table") else X[:, kept]

    def model(self) -> Model:
        """The selected features as a model, fitted on the latest windows.

        It predicts from a table whose columns are named `str(key)`.
        """
        return model_of(self._windows.model())

    @classmethod
    def _unit_test_params(cls) -> Iterator[dict[str, Any]]:
        yield {}
        yield {"window": _FEWEST_ROWS}  # River's checks are shorter than one default window.

    def _learn(self, row: Row, target: Any) -> None:
        if target is None:
            warn("A row whose target is missing is left out.")
            return
        rows, counts = self._rows, self._rows.counts
        if self.family == "binomial" and len(counts) == 2 and target not in counts:
            raise StreamselError(
                f"The target {target!r} is a third class, after {list(counts)}. Correct it, or "
                "use the multinomial family."
            )
        rows.add(row, target)
        if len(rows.y) % self.window:
            return
        family = _family(counts) if self.family == "auto" else self.family
        classes = len(counts) if family_named(family).has_classes else 0
        events = len(rows.y) - max(counts.values())
        if events < self._windows.events_needed(classes) and len(rows.y) < _LONGEST * self.window:
            return
        self._rows = _Rows()
        if events:
            self._windows.advance(rows.window(family))
            features = self._windows.terms
            self._keys = dict.fromkeys(f.key if isinstance(f, Label) else f for f in features)

    def _target(self, y: Any) -> Any:
        """A target as a bool, an int, a float or a text; None if it is missing."""
        y = y.item() if isinstance(y, np.generic) else y
        if _is_missing(y):
            return None
        numeric = self.family != "auto" and not family_named(self.family).has_classes
        if isinstance(y, Real | Decimal):
            if math.isinf(y):
                raise StreamselError("The target is infinite. Correct it, or leave the row out.")
            if numeric and family_named(self.family).impossible(np.array([float(y)]))[0]:
                raise StreamselError(
                    f"The {self.family} family cannot have the target {y!r}. Correct it, or use "
                    "the gaussian family."
                )
            return y if isinstance(y, Integral) and not numeric else float(y)
        if numeric or not isinstance(y, Hashable):
            wanted = f"a number for the {self.family} family" if numeric else "a number or a label"
            raise StreamselError(f"The target must be {wanted}, not {y!r:.60}.")
        return str(y)


class _Rows:
    """The rows of the window that is being filled. A key is held once, and zeros not at all."""

    def __init__(self) -> None:
        self.y: list[Any] = []
        self.counts: Counter[Any] = Counter()
        self._numbers: dict[Hashable, int] = {}
        self._columns: list[Any] = []
        self._values: list[Any] = []

    def add(self, row: Row, target: Any) -> None:
        numbers = self._numbers
        columns = [numbers.setdefault(feature, len(numbers)) for feature in row]
        self._columns.append(np.array(columns, np.int32))
        self._values.append(np.fromiter(row.values(), float, len(row)))
        self.y.append(target)
        self.counts[target] += 1

    def window(self, family: str) -> Window:
        # Keys need not be comparable, and their order in a row must not break ties.
        features = sorted(self._numbers, key=repr)
        places = np.argsort([self._numbers[feature] for feature in features]).astype(np.int32)
        starts = np.cumsum([0, *map(len, self._values)], dtype=np.int32)
        parts = (np.concatenate(self._values), places[np.concatenate(self._columns)], starts)
        matrix = sparse.csr_array(parts, shape=(len(self.y), len(features))).tocsc()
        return Window(features, matrix, self.y, family)


def _family(counts: Mapping[Any, int]) -> str:
    if len(counts) == 2:
        return "binomial"
    few = len(counts) <= min(_MOST_CLASSES, sum(counts.values()) // 4)
    if any(isinstance(y, str) for y in counts) or (few and all(isinstance(y, int) for y in counts)):
        return "multinomial"
    return "gaussian"


def _row(x: Mapping[Any, Any]) -> Row:
    """The features of a row that are not 0."""
    if not isinstance(x, Mapping):
        raise StreamselError(
            f"A row must be a dict of features, not {x!r:.60}. For text, put BagOfWords first."
        )
    row: Row = {}
    for key, value in x.items():
        if isinstance(value, float | int) and -1e308 < value < 1e308:
            if value:
                row[key] = value
        elif isinstance(value, str):
            row[Label(key, str(value))] = 1.0
        elif not _is_missing(value):
            if not (isinstance(value, Real | Decimal | np.bool_) and math.isfinite(value)):
                raise StreamselError(
                    f"The feature {key!r} is {value!r:.60}. Give a finite number or a text, or "
                    "remove it with compose.Discard."
                )
            if value:
                row[key] = float(value)
    return row


def _rows(X: Any) -> list[Row]:
    """The rows of a data frame. A sparse column is never made dense."""
    keys = _keys_of(X)
    rows: list[dict[Any, Any]] = [{} for _ in range(len(X))]
    pandas = is_a(X, "pandas", "DataFrame")
    columns = (column.array for _, column in X.items()) if pandas else (X[key] for key in keys)
    for key, column in zip(keys, columns, strict=True):
        cells: Iterable[tuple[int, Any]]
        if hasattr(column, "sp_values") and (
            _is_missing(column.fill_value) or column.fill_value == 0
        ):
            cells = zip(column.sp_index.indices.tolist(), column.sp_values.tolist(), strict=True)
        else:
            cells = enumerate(_listed(column))
        for at, value in cells:
            rows[at][key] = value
    return [_row(row) for row in rows]


def _keys_of(X: Any) -> list[Hashable]:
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


def _listed(column: Any) -> list[Any]:
    for method in ("to_pylist", "to_list", "tolist"):
        if hasattr(column, method):
            return list(getattr(column, method)())
    return list(column)


def _is_missing(value: Any) -> bool:
    if value is None or is_a(value, "pandas.api.typing", "NAType"):
        return True
    return isinstance(value, Real | Decimal) and value != value

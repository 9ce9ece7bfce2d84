"""What the estimators share: their options, their checks of X, and the call of `select`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils import _safe_indexing, check_array, check_random_state, column_or_1d
from sklearn.utils.class_weight import compute_sample_weight
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import (
    _check_sample_weight,
    check_consistent_length,
    check_is_fitted,
    validate_data,
)

from streamsel.api import SELECT_DEFAULTS, select
from streamsel.connectors.tables.frames import is_a
from streamsel.data.frame import take
from streamsel.data.source import Numbered
from streamsel.errors import StreamselError
from streamsel.fitted import Model
from streamsel.inference.roles import ROLES, as_column

_FEWEST_ROWS = 5

Columns = str | int | Sequence[str | int]


@dataclass(kw_only=True, eq=False, repr=False)
class Estimator(BaseEstimator):
    """What the four estimators share. A dataclass's constructor only stores, as it must here."""

    alpha: float = 0.05
    rule: Any = "auto"
    force: Columns = ()
    categorical: Columns = ()
    text: Columns = ()
    as_is: Columns = ()
    independent: bool = False
    exportable: str | None = None
    max_terms: int | None = None
    max_seconds: float | None = None
    max_memory: str | float | None = None
    random_state: Any = 0

    # Tests that ignored these would find false terms, so routing passes them unasked.
    __metadata_request__fit = dict.fromkeys(
        ("groups", "time", "exposure", "trials", "frequency", "event"), True
    )

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        inputs = tags.input_tags
        inputs.sparse = inputs.allow_nan = inputs.string = True
        tags.target_tags.required = True
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "model_")

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        groups: Any = None,
        time: Any = None,
        exposure: Any = None,
        trials: Any = None,
        frequency: Any = None,
        event: Any = None,
    ) -> Self:
        """`groups` is the `cluster` of `streamsel.select`, and the other keywords are its own.

        Each is one value a row, or the name of a column of X. y may hold (event, time) records.
        """
        self.__dict__.pop("model_", None)  # A refit that fails must not leave the last model.
        if y is None:
            raise StreamselError(
                f"{type(self).__name__} requires y to be passed, but the target y is None."
            )
        X = self._checked(X, reset=True)
        y, event = without_records(y, event)
        y = column_or_1d(check_array(y, input_name="y", ensure_2d=False, dtype=None), warn=True)
        check_consistent_length(X, y)
        weights = sample_weight
        if weights is not None:
            weights = _check_sample_weight(weights, y, dtype=float, ensure_non_negative=True)
        if (class_weight := getattr(self, "class_weight", None)) is not None:
            check_classification_targets(y)
            weights = compute_sample_weight(class_weight, y) * (1 if weights is None else weights)
        given = (weights, groups, time, exposure, trials, frequency, event)
        self._select(X, y, {r: v for r, v in zip(ROLES, given, strict=True) if v is not None})
        return self

    def _select(self, X: Any, y: Any, roles: dict[str, Any], **options: Any) -> None:
        """`options` are those of `select` that follow from the target, such as its family."""
        arrays = {r: as_column(v, r, len(y)) for r, v in roles.items() if not isinstance(v, str)}
        if "weights" in roles and len(rows := np.flatnonzero(roles["weights"])) < len(y):
            if not len(rows):
                raise StreamselError("Every sample weight is zero. Give some a positive weight.")
            X = X.take(rows) if is_a(X, "pyarrow", "Table") else _safe_indexing(X, rows)
            y, arrays = y[rows], {role: take(values, rows) for role, values in arrays.items()}
        if len(y) < _FEWEST_ROWS:
            raise StreamselError(f"There are {len(y)} sample(s), and {_FEWEST_ROWS} are needed.")
        seed = self.random_state
        if not isinstance(seed, Integral):
            seed = check_random_state(seed).randint(np.iinfo(np.int32).max)
        own = {name: value for name, value in vars(self).items() if name in SELECT_DEFAULTS}
        own |= {name: self._named(name) for name in ("force", "categorical", "text", "as_is")}
        if isinstance(signs := own.get("monotone"), Mapping):
            own["monotone"] = dict(zip(self._named("monotone"), signs.values(), strict=True))
        own |= {"names": None if is_frame(X) else self._names(), "seed": int(seed)}
        self.model_: Model = select(self._with_names(X), y, **(own | roles | arrays | options))

    def _served(self, X: Any) -> Any:
        """X as the fitted model reads it."""
        return self._with_names(self._checked(X))

    def _checked(self, X: Any, *, reset: bool = False) -> Any:
        """Data frames stay as they are, so that each column keeps its type."""
        if not reset:
            check_is_fitted(self)
        if is_frame(X):
            return validate_data(self, X, reset=reset, skip_check_array=True)
        if isinstance(X, list | tuple) and np.asarray(X).dtype.kind in "US":
            X = np.array(X, dtype=object)  # NumPy would turn the numbers beside a text into text.
        forms = ("csr", "csc")
        return validate_data(
            self, X, reset=reset, accept_sparse=forms, dtype=None, ensure_all_finite=False
        )

    def _names(self) -> Sequence[str]:
        if hasattr(self, "feature_names_in_"):
            return list(map(str, self.feature_names_in_))
        return Numbered(range(self.n_features_in_))

    def _with_names(self, X: Any) -> Any:
        """A frame under the names that the model has for its positions."""
        if is_a(X, "pandas", "DataFrame"):
            return X.set_axis(list(self._names()), axis=1)
        if is_a(X, "polars", "DataFrame"):
            return X.rename(dict(zip(X.columns, self._names(), strict=True)))
        return X.rename_columns(list(self._names())) if is_frame(X) else X

    def _named(self, role: str) -> list[Any]:
        """The columns of an option, which may give them by position."""
        given, names = getattr(self, role), self._names()
        columns = [given] if isinstance(given, str | Integral) else [] if given is None else given
        for column in columns:
            if isinstance(column, bool | np.bool_) or (
                isinstance(column, Integral) and not -len(names) <= int(column) < len(names)
            ):
                raise StreamselError(
                    f"{role} takes names, or positions among the {len(names):,} columns, "
                    f"not {column!r}."
                )
        return [names[int(c)] if isinstance(c, Integral) else c for c in columns]


@dataclass(kw_only=True, eq=False, repr=False)
class Modeller(Estimator):
    """An estimator that generates features, and may smooth them."""

    generate: Any = True
    smooth: bool = False
    background: bool = True
    monotone: Mapping[str | int, int] | None = None


def without_records(y: Any, event: Any) -> tuple[Any, Any]:
    """The target and its event, which scikit-survival holds in one array of (event, time)."""
    fields: Sequence[str] = getattr(getattr(y, "dtype", None), "names", None) or ()
    return (y[fields[1]], y[fields[0]]) if len(fields) == 2 and event is None else (y, event)


def is_frame(X: Any) -> bool:
    tables = (("pandas", "DataFrame"), ("polars", "DataFrame"), ("pyarrow", "Table"))
    return any(is_a(X, *table) for table in tables)

"""scikit-learn estimators. Each one calls `select` when it is fitted, and keeps `model_`."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from scipy import sparse

from streamsel.api import select
from streamsel.connectors.tables.frames import is_a
from streamsel.data.frame import Floats
from streamsel.data.source import Numbered
from streamsel.errors import StreamselError, require, warn
from streamsel.features.expressions.expression import Expression
from streamsel.fitted import Model
from streamsel.inference.family import Family, family_named, has_classes
from streamsel.model.terms import unique_names

require("sklearn", "sklearn")

from sklearn import get_config  # noqa: E402
from sklearn.utils import check_array, check_random_state, column_or_1d  # noqa: E402
from sklearn.utils.multiclass import check_classification_targets  # noqa: E402
from sklearn.utils.validation import (  # noqa: E402
    _check_feature_names_in,
    _check_sample_weight,
    check_consistent_length,
    check_is_fitted,
    validate_data,
)

if TYPE_CHECKING:  # scikit-learn has no types, and a checker refuses to derive from Any.

    class BaseEstimator:
        n_features_in_: int

        def __sklearn_tags__(self) -> Any: ...

    class ClassifierMixin: ...

    class RegressorMixin: ...

    class TransformerMixin: ...

    class SelectorMixin:
        def inverse_transform(self, X: Any) -> Any: ...
else:
    from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin, TransformerMixin
    from sklearn.feature_selection import SelectorMixin

__all__ = ["StreamClassifier", "StreamRegressor", "StreamSelector", "StreamTransformer"]

_FEWEST_ROWS = 5
#: A transformer takes an integer target with at most this many values as classes.
_MOST_CLASSES = 30
_PLACEHOLDER = "constant"

Columns = str | int | Sequence[str | int]


@dataclass(kw_only=True, eq=False, repr=False)
class _Estimator(BaseEstimator):
    """What the four estimators share. A dataclass's constructor only stores, as it must here."""

    alpha: float = 0.05
    rule: Any = "auto"
    force: Columns = ()
    categorical: Columns = ()
    text: Columns = ()
    max_terms: int | None = None
    max_seconds: float | None = None
    random_state: Any = 0

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        inputs = tags.input_tags
        inputs.sparse = inputs.allow_nan = inputs.string = True
        tags.target_tags.required = True
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "model_")

    def _training(self, X: Any, y: Any, sample_weight: Any) -> tuple[Any, Any, Floats | None]:
        vars(self).pop("model_", None)  # A refit that fails must not leave the last model.
        if y is None:
            raise StreamselError(
                f"{type(self).__name__} requires y to be passed, but the target y is None."
            )
        X = self._checked(X, reset=True)
        y = column_or_1d(check_array(y, input_name="y", ensure_2d=False, dtype=None), warn=True)
        check_consistent_length(X, y)
        if sample_weight is None:
            return X, y, None
        return X, y, _check_sample_weight(sample_weight, y, dtype=float, ensure_non_negative=True)

    def _select(self, X: Any, y: Any, weights: Floats | None, **options: Any) -> None:
        if weights is not None and not weights.all():
            if not len(rows := np.flatnonzero(weights)):
                raise StreamselError("Every sample weight is zero. Give some a positive weight.")
            X, y, weights = _rows(X, rows), y[rows], weights[rows]
        if len(y) < _FEWEST_ROWS:
            raise StreamselError(
                f"There are {len(y)} sample(s), and at least {_FEWEST_ROWS} are needed."
            )
        seed = self.random_state
        if not isinstance(seed, Integral):
            seed = check_random_state(seed).randint(np.iinfo(np.int32).max)
        for role in ("force", "categorical", "text"):
            options[role] = self._named(role)
        self.model_: Model = select(
            self._with_names(X),
            y,
            names=None if _is_frame(X) else self._names(),
            alpha=self.alpha,
            rule=self.rule,
            weights=weights,
            max_terms=self.max_terms,
            max_seconds=self.max_seconds,
            seed=int(seed),
            **options,
        )

    def _checked(self, X: Any, *, reset: bool = False) -> Any:
        """Data frames stay as they are, so that each column keeps its type."""
        if not reset:
            check_is_fitted(self)
        if _is_frame(X):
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
        return X.rename_columns(list(self._names())) if _is_frame(X) else X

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

    def _terms(self, X: Any) -> Iterator[Floats]:
        table = self.model_.transform(self._with_names(X))
        return (column.to_numpy() for column in table.columns)


@dataclass(kw_only=True, eq=False, repr=False)
class _Transformer(_Estimator):
    family: str | Family = "auto"
    placeholder: bool = True

    def _fit(self, X: Any, y: Any, sample_weight: Any, generate: Any) -> None:
        X, y, weights = self._training(X, y, sample_weight)
        family = self.family
        few = min(_MOST_CLASSES, len(y) // 3)
        if family == "auto" and y.dtype.kind in "iu" and 2 < len(np.unique(y)) <= few:
            family = "multinomial"
        self._select(X, y, weights, family=family, generate=generate)
        if not self.model_.terms:
            output = f"one column of zeros, {_PLACEHOLDER!r}" if self.placeholder else "empty"
            warn(f"No feature was selected, so the output is {output}.")

    def _is_placeholder(self) -> bool:
        check_is_fitted(self)
        return self.placeholder and not self.model_.terms

    def _wants_frame(self) -> bool:
        """Whether `set_output` or the global setting asks for a data frame, which is dense."""
        own = getattr(self, "_sklearn_output_config", {})
        return bool(own.get("transform", get_config()["transform_output"]) != "default")


@dataclass(kw_only=True, eq=False, repr=False)
class StreamSelector(SelectorMixin, _Transformer):
    """Keeps the columns that help to predict the target, and need not be told how many.

    The options are those of `streamsel.select`, with `random_state` for its seed. `force`,
    `categorical` and `text` take names or positions. With `family="auto"`, an integer target with
    up to 30 values is taken as classes. A category or a text is kept whole if any part of it helps.

    If nothing is selected, `get_support` says so, and the output is one column of zeros, so the
    next step of a pipeline can fit a constant. With `placeholder=False` it has no columns.

    >>> import numpy as np
    >>> rng = np.random.default_rng(0)
    >>> X = rng.normal(size=(500, 100))
    >>> y = 2 * X[:, 7] - X[:, 42] + rng.normal(size=500)
    >>> StreamSelector().fit(X, y).get_support(indices=True).tolist()
    [7, 42]
    """

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        self._fit(X, y, sample_weight, generate=False)
        return self

    def transform(self, X: Any) -> Any:
        """The selected columns as they are, in their order in X."""
        X, kept = self._checked(X), np.flatnonzero(self._get_support_mask())
        as_frame = self._wants_frame()
        if self._is_placeholder():
            dtype = X.dtype if not _is_frame(X) and X.dtype.kind == "f" else float
            zeros = np.zeros((X.shape[0], 1), dtype)
            return type(X)(zeros) if sparse.issparse(X) and not as_frame else zeros
        if not _is_frame(X):
            return X[:, kept].toarray() if sparse.issparse(X) and as_frame else X[:, kept]
        if is_a(X, "pandas", "DataFrame"):
            columns = X.iloc[:, kept]
        elif is_a(X, "polars", "DataFrame"):
            columns = X[:, kept.tolist()]
        else:
            columns, as_frame = X.select(kept.tolist()), False
        if not len(kept):
            return np.empty((X.shape[0], 0))
        return columns if as_frame else np.asarray(columns)

    def inverse_transform(self, X: Any) -> Any:
        """X with columns of zeros where the others were."""
        check_is_fitted(self)
        if self.model_.terms:
            return super().inverse_transform(X)
        shape = (np.shape(X)[0], self.n_features_in_)
        return type(X)(shape) if sparse.issparse(X) else np.zeros(shape)

    def get_feature_names_out(self, input_features: Any = None) -> Any:
        placeholder, names = self._is_placeholder(), _check_feature_names_in(self, input_features)
        return np.array([_PLACEHOLDER], object) if placeholder else names[self._get_support_mask()]

    def _get_support_mask(self) -> Any:
        check_is_fitted(self)
        names, mask = self._names(), np.zeros(self.n_features_in_, bool)
        # A forced column that adds nothing is not in the model, but was asked for.
        mask[[names.index(name) for name in (*self.model_.columns, *self._named("force"))]] = True
        return mask


@dataclass(kw_only=True, eq=False, repr=False)
class StreamTransformer(TransformerMixin, _Transformer):
    """Generates features, such as logs, hinges, levels and products, and keeps those that help.

    Its output has one column for each term of `model_`, with no missing values, and is sparse if X
    is. `generate` is that of `streamsel.select`, and the other options are `StreamSelector`'s.

    >>> import numpy as np
    >>> rng = np.random.default_rng(0)
    >>> X = rng.normal(size=(1000, 20))
    >>> y = X[:, 3] * X[:, 8] + rng.normal(size=1000) / 2
    >>> StreamTransformer().fit(X, y).model_.terms[0].columns
    ('x3', 'x8')
    """

    generate: Any = True

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        self._fit(X, y, sample_weight, self.generate)
        return self

    def transform(self, X: Any) -> Any:
        X = self._checked(X)
        terms = [np.zeros(X.shape[0])] if self._is_placeholder() else list(self._terms(X))
        values = np.array(terms).reshape(len(terms), X.shape[0]).T
        return type(X)(values) if sparse.issparse(X) and not self._wants_frame() else values

    def get_feature_names_out(self, input_features: Any = None) -> Any:
        """The terms' names, written with `input_features`, such as a vectorizer's words."""
        placeholder, given = self._is_placeholder(), _check_feature_names_in(self, input_features)
        if placeholder:
            return np.array([_PLACEHOLDER], object)
        names = self._names()
        renamed = {name: str(given[names.index(name)]) for name in self.model_.columns}
        terms = [term.expression for term in self.model_.terms]
        if any(old != new for old, new in renamed.items()):
            terms = [Expression.from_json(_renamed(term.to_json(), renamed)) for term in terms]
        return np.array(unique_names([term.name for term in terms]), object)


@dataclass(kw_only=True, eq=False, repr=False)
class StreamRegressor(RegressorMixin, _Estimator):
    """A short linear model of selected and generated features.

    The options are those of `streamsel.select`, with `random_state` for its seed. `force`,
    `categorical` and `text` take names or positions. If nothing is selected it predicts the mean.

    >>> from sklearn.datasets import make_friedman1
    >>> X, y = make_friedman1(1000, n_features=30, random_state=0)
    >>> StreamRegressor().fit(X[:750], y[:750]).score(X[750:], y[750:]) > 0.9
    True
    """

    family: str | Family = "gaussian"
    generate: Any = True

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        X, y, weights = self._training(X, y, sample_weight)
        family = "gaussian" if self.family == "auto" else self.family
        if has_classes(family_named(family) if isinstance(family, str) else family):
            raise StreamselError(f"The family {family!r} is for classes. Use StreamClassifier.")
        self._select(X, y, weights, family=family, generate=self.generate)
        return self

    def predict(self, X: Any) -> Floats:
        X = self._checked(X)
        return self.model_.predict(self._with_names(X))


@dataclass(kw_only=True, eq=False, repr=False)
class StreamClassifier(ClassifierMixin, _Estimator):
    """A short logistic or multinomial model of selected and generated features.

    The options are those of `streamsel.select`, with `random_state` for its seed. `force`,
    `categorical` and `text` take names or positions. If nothing is selected it predicts the
    shares of the classes.

    >>> from sklearn.datasets import make_moons
    >>> X, y = make_moons(1000, noise=0.3, random_state=0)
    >>> StreamClassifier().fit(X[:750], y[:750]).score(X[750:], y[750:]) > 0.85
    True
    """

    generate: Any = True

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        X, y, weights = self._training(X, y, sample_weight)
        check_classification_targets(y)
        self.classes_, codes = np.unique(y, return_inverse=True)
        #: The places in `classes_` of the model's classes, which lacks those without any weight.
        self._fitted = np.flatnonzero(np.bincount(codes, weights))
        if len(self._fitted) == 1:
            raise StreamselError(
                f"Only one class, {self.classes_.tolist()[self._fitted[0]]!r}, is among the "
                "samples with a positive weight. Give samples of at least two."
            )
        family = "binomial" if len(self._fitted) == 2 else "multinomial"
        self._select(X, y, weights, family=family, generate=self.generate)
        return self

    def predict(self, X: Any) -> Any:
        scores = self.decision_function(X)
        return self.classes_[scores.argmax(axis=1) if scores.ndim == 2 else (scores > 0) * 1]

    def predict_proba(self, X: Any) -> Floats:
        """The chance of each class, in the order of `classes_`."""
        X = self._checked(X)
        means = self.model_.predict(self._with_names(X))
        chances = np.zeros((len(means), len(self.classes_)))
        chances[:, self._fitted] = means if means.ndim == 2 else np.stack([1 - means, means], 1)
        return chances

    def predict_log_proba(self, X: Any) -> Floats:
        scores = self._scores(X)
        return np.asarray(scores - np.logaddexp.reduce(scores, axis=1, keepdims=True))

    def decision_function(self, X: Any) -> Floats:
        """The log odds of `classes_[1]`, or with more classes the linear score of each."""
        scores = self._scores(X)
        return scores[:, 1] if len(self.classes_) == 2 else scores

    def _scores(self, X: Any) -> Floats:
        X, model = self._checked(X), self.model_
        linear = np.tile(np.atleast_1d(model.intercept), (X.shape[0], 1))
        for term, values in zip(model.terms, self._terms(X), strict=True):
            linear += values[:, None] * term.coef
        scores = np.full((len(linear), len(self.classes_)), -np.inf)
        binomial = model.family == "binomial"
        scores[:, self._fitted] = np.pad(linear, ((0, 0), (1, 0))) if binomial else linear
        return scores


def _is_frame(X: Any) -> bool:
    tables = (("pandas", "DataFrame"), ("polars", "DataFrame"), ("pyarrow", "Table"))
    return any(is_a(X, *table) for table in tables)


def _rows(X: Any, rows: Any) -> Any:
    return (
        X.take(rows) if is_a(X, "pandas", "DataFrame") or is_a(X, "pyarrow", "Table") else X[rows]
    )


def _renamed(saved: Any, names: Mapping[str, str]) -> Any:
    """An expression's JSON with other names for its columns."""
    if isinstance(saved, list):
        return [_renamed(item, names) for item in saved]
    if not isinstance(saved, dict):
        return saved
    return {
        key: names.get(item, item)
        if key == "column" and isinstance(item, str)
        else _renamed(item, names)
        for key, item in saved.items()
    }

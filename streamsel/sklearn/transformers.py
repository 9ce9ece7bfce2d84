"""The estimators that give columns: selected ones, or the terms of a model."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse
from sklearn import get_config
from sklearn.base import TransformerMixin
from sklearn.feature_selection import SelectorMixin
from sklearn.utils import _safe_indexing
from sklearn.utils.validation import _check_feature_names_in, check_is_fitted

from streamsel.connectors.tables.frames import is_a
from streamsel.errors import warn, whole
from streamsel.features.expressions.expression import rewritten
from streamsel.inference.family import Family
from streamsel.inference.roles import TARGET_ROLES
from streamsel.model.drift import Monitor
from streamsel.model.recipe import frame_for, open_for
from streamsel.model.terms import column_names, unique_names
from streamsel.sklearn.base import Estimator, Modeller, is_frame

#: A transformer takes an integer target with at most this many values as classes.
_MOST_CLASSES = 30
_PLACEHOLDER = "constant"


@dataclass(kw_only=True, eq=False, repr=False)
class _Transformer(TransformerMixin, Estimator):
    """An empty selection is the same for both. Each has its own `_columns` and `_names_out`."""

    family: str | Family = "auto"
    class_weight: Any = None
    placeholder: bool = True

    def _select(self, X: Any, y: Any, roles: dict[str, Any], **options: Any) -> None:
        codes = y.dtype.kind in "iu" and 2 < len(np.unique(y)) <= min(_MOST_CLASSES, len(y) // 3)
        if self.family == "auto" and codes and roles.keys().isdisjoint(TARGET_ROLES):
            options["family"] = "multinomial"
        super()._select(X, y, roles, **options)
        if self._is_empty():
            output = f"one column of zeros, {_PLACEHOLDER!r}" if self.placeholder else "empty"
            warn(f"No feature was selected, so the output is {output}.")

    def transform(self, X: Any) -> Any:
        X = self._checked(X)
        if not self._is_empty():
            return self._columns(X)
        dtype = X.dtype if not is_frame(X) and X.dtype.kind == "f" else float
        return self._like(X, np.zeros((X.shape[0], int(self.placeholder)), dtype))

    def get_feature_names_out(self, input_features: Any = None) -> Any:
        """The names are written with `input_features`, such as a vectorizer's words."""
        placeholder = self._is_empty() and self.placeholder
        names = self._names_out(_check_feature_names_in(self, input_features))
        return np.array([_PLACEHOLDER] if placeholder else names, object)

    def _is_empty(self) -> bool:
        check_is_fitted(self)
        return not self.model_.terms and self.model_.ranking is None

    def _wants_frame(self) -> bool:
        """Whether `set_output` or the global setting asks for a data frame, which is dense."""
        own = getattr(self, "_sklearn_output_config", {})
        return bool(own.get("transform", get_config()["transform_output"]) != "default")

    def _like(self, X: Any, values: Any) -> Any:
        return type(X)(values) if sparse.issparse(X) and not self._wants_frame() else values


@dataclass(kw_only=True, eq=False, repr=False)
class StreamSelector(_Transformer, SelectorMixin):
    """Keeps the columns that help to predict the target, and need not be told how many.

    The options are those of `streamsel.select`, with `random_state` for its seed. `force`,
    `categorical` and `text` take names or positions. With `family="auto"`, an integer target with
    up to 30 values is taken as classes. A category or a text is kept whole if any part of it helps.
    With `k`, it keeps the first k columns of `streamsel.rank`, whether or not they pass a test.

    If nothing is selected, `get_support` says so, and the output is one column of zeros, so the
    next step of a pipeline can fit a constant. With `placeholder=False` it has no columns.

    >>> import numpy as np
    >>> rng = np.random.default_rng(0)
    >>> X = rng.normal(size=(500, 100))
    >>> y = 2 * X[:, 7] - X[:, 42] + rng.normal(size=500)
    >>> StreamSelector().fit(X, y).get_support(indices=True).tolist()
    [7, 42]
    """

    k: int | None = None

    def _select(self, X: Any, y: Any, roles: dict[str, Any], **options: Any) -> None:
        if ranks := self.k is not None:
            whole("k", self.k, 1)
        super()._select(X, y, roles, rank=ranks, generate=ranks)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    def _columns(self, X: Any) -> Any:
        """The selected columns as they are, in their order in X."""
        kept = self.get_support(indices=True)
        if is_a(X, "pyarrow", "Table"):
            return np.asarray(X.select(kept.tolist()))
        columns = _safe_indexing(X, kept, axis=1)
        if self._wants_frame():
            return columns.toarray() if sparse.issparse(X) else columns
        return np.asarray(columns) if is_frame(X) else columns

    def inverse_transform(self, X: Any) -> Any:
        """X with columns of zeros where the others were."""
        if not self._is_empty():
            return super().inverse_transform(X)
        shape = (np.shape(X)[0], self.n_features_in_)
        return type(X)(shape) if sparse.issparse(X) else np.zeros(shape)

    def _names_out(self, given: Any) -> Any:
        return given[self._get_support_mask()]

    def _get_support_mask(self) -> Any:
        check_is_fitted(self)
        names, mask = self._names(), np.zeros(self.n_features_in_, bool)
        # A forced column that adds nothing is not in the model, but was asked for.
        ranking = self.model_.ranking
        kept = self.model_.columns if ranking is None else ranking["column"].to_pylist()
        kept = list(dict.fromkeys([*self._named("force"), *kept]))[: self.k]
        mask[[names.index(name) for name in kept]] = True
        return mask


@dataclass(kw_only=True, eq=False, repr=False)
class StreamTransformer(_Transformer, Modeller):
    """Generates features, such as logs, hinges, levels and products, and keeps those that help.

    Its output has one column for each term of `model_`, with no missing values, and is sparse if X
    is. It has the options of `StreamSelector`, and those of `streamsel.select` for generating
    and smoothing.

    >>> import numpy as np
    >>> rng = np.random.default_rng(0)
    >>> X = rng.normal(size=(1000, 20))
    >>> y = X[:, 3] * X[:, 8] + rng.normal(size=1000) / 2
    >>> StreamTransformer().fit(X, y).model_.terms[0].columns
    ('x3', 'x8')
    """

    def _columns(self, X: Any) -> Any:
        X, model = self._with_names(X), self.model_
        (monitor := Monitor(model)).check(frame_for(model, open_for(model, X)))
        monitor.warn()
        return self._like(X, np.column_stack(model.transform(X).columns))

    def _names_out(self, given: Any) -> Any:
        names = self._names()
        renamed = {name: str(given[names.index(name)]) for name in self.model_.columns}
        rename = partial(_renamed, renamed)
        named = [replace(t, name=rewritten(t.expression, rename).name) for t in self.model_.terms]
        return unique_names(column_names(named, self.model_.classes))


def _renamed(names: Mapping[str, str], part: Any) -> Any:
    """A part of an expression with other names for the columns that it reads itself."""
    if hasattr(part, "categories"):
        return replace(part, categories=tuple(names[name] for name in part.categories))
    return replace(part, column=names[part.column]) if "column" in vars(part) else part

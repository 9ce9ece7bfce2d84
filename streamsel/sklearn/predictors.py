"""The estimators that predict."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import special
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.metrics import r2_score
from sklearn.utils.multiclass import check_classification_targets

from streamsel.data.frame import Floats
from streamsel.errors import StreamselError, warn
from streamsel.inference.family import Family
from streamsel.inference.roles import TARGET_ROLES
from streamsel.inference.target import given_family
from streamsel.model.batches import checked_scores
from streamsel.model.labelled import scoring_rows
from streamsel.model.recipe import linear_scores
from streamsel.model.scores import assess
from streamsel.sklearn.base import Modeller, without_records


@dataclass(kw_only=True, eq=False, repr=False)
class StreamRegressor(RegressorMixin, Modeller):
    """A short linear model of selected and generated features.

    The options are those of `streamsel.select`, with `random_state` for its seed. `force`,
    `categorical` and `text` take names or positions. If nothing is selected it predicts the mean.

    >>> from sklearn.datasets import make_friedman1
    >>> X, y = make_friedman1(1000, n_features=30, random_state=0)
    >>> StreamRegressor().fit(X[:750], y[:750]).score(X[750:], y[750:]) > 0.9
    True
    """

    family: str | Family = "auto"

    __metadata_request__score = dict.fromkeys(TARGET_ROLES, True)

    def _select(self, X: Any, y: Any, roles: dict[str, Any], **options: Any) -> None:
        family, plain = given_family(self.family), roles.keys().isdisjoint(TARGET_ROLES)
        if plain and family and family.has_classes:
            raise StreamselError(f"The family {family.name} is for classes. Use StreamClassifier.")
        super()._select(X, y, roles, family=family or ("gaussian" if plain else "auto"))

    def predict(self, X: Any) -> Floats:
        X = self._served(X)
        return self.model_.predict(X)

    def score(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        exposure: Any = None,
        trials: Any = None,
        event: Any = None,
    ) -> float:
        """A Cox model's concordance, or R². With exposure or trials it is that of the counts."""
        X, model = self._served(X), self.model_
        y, event = without_records(y, event)
        if model.distribution.censored and event is None and "event" in model.array_roles:
            warn("score got no events, so every duration counts as ended. Give y as records.")
            event = np.ones(len(y))
        given = {"exposure": exposure, "trials": trials, "event": event, "weights": sample_weight}
        frame, sample = scoring_rows(model, X, np.ravel(y), **given)
        linear = linear_scores(model, frame)
        if model.distribution.censored:
            return assess(linear, sample).scores.get("concordance", np.nan)
        sizes = 1.0 if sample.sizes is None else sample.sizes
        weights = None if sample.weights is None else sample.weights / sizes
        expected = model.distribution.mean(linear)[:, 0] * sizes
        return float(r2_score(sample.y * sizes, expected, sample_weight=weights))


@dataclass(kw_only=True, eq=False, repr=False)
class StreamClassifier(ClassifierMixin, Modeller):
    """A short logistic or multinomial model of selected and generated features.

    The options are those of `streamsel.select`, with `random_state` for its seed. `force`,
    `categorical` and `text` take names or positions. If nothing is selected it predicts the
    shares of the classes.

    >>> from sklearn.datasets import make_moons
    >>> X, y = make_moons(1000, noise=0.3, random_state=0)
    >>> StreamClassifier().fit(X[:750], y[:750]).score(X[750:], y[750:]) > 0.85
    True
    """

    class_weight: Any = None

    def _select(self, X: Any, y: Any, roles: dict[str, Any], **options: Any) -> None:
        check_classification_targets(y)
        self.classes_, codes = np.unique(y, return_inverse=True)
        #: The places in `classes_` of the model's classes, which lacks those without any weight.
        self._fitted = np.flatnonzero(np.bincount(codes, roles.get("weights")))
        if len(self._fitted) == 1:
            raise StreamselError(
                f"Only one class, {self.classes_.tolist()[self._fitted[0]]!r}, is among the "
                "samples with a positive weight. Give samples of at least two."
            )
        super()._select(X, y, roles, family="binomial" if len(self._fitted) == 2 else "multinomial")

    def predict(self, X: Any) -> Any:
        likeliest = self._scores(X).argmax(axis=1)
        return self.classes_[likeliest]

    def predict_proba(self, X: Any) -> Floats:
        """The chance of each class, in the order of `classes_`."""
        return np.asarray(special.softmax(self._scores(X), axis=1))

    def predict_log_proba(self, X: Any) -> Floats:
        return np.asarray(special.log_softmax(self._scores(X), axis=1))

    def decision_function(self, X: Any) -> Floats:
        """The log odds of `classes_[1]`, or with more classes the linear score of each."""
        scores = self._scores(X)
        return scores[:, 1] if len(self.classes_) == 2 else scores

    def _scores(self, X: Any) -> Floats:
        X = self._served(X)
        linear = checked_scores(self.model_, X)
        scores = np.full((len(linear), len(self.classes_)), -np.inf)
        scores[:, self._fitted] = np.c_[0 * linear, linear] if linear.shape[1] == 1 else linear
        return scores

"""River estimators that select, generate and predict.

A prediction is linear in the selected terms and in two scores of the features: the background, and
the targets of the nearest rows. Those are learnt from earlier rows only, so they can serve before
any term has passed a test.
"""

from collections import deque
from collections.abc import Hashable, Mapping
from typing import Any, NamedTuple

import numpy as np
from river import base

from streamsel.data.frame import Floats
from streamsel.engine.streams.candidates import identity
from streamsel.errors import StreamselError, require
from streamsel.features.expressions.expression import Expression
from streamsel.inference.family import Family, family_named
from streamsel.river.background import Background, Scored
from streamsel.river.choosing import Chooser
from streamsel.river.neighbours import KEPT, WIDTH, Points, neighbours_score
from streamsel.river.rows import Row, row_of, rows_of
from streamsel.river.terms import RowTerms
from streamsel.river.tracking import Forecast, Tracker

#: A regression's residual variance, and the usual weight, are those of about this many rows.
_LATEST_ROWS = 200
_MOST_CLASSES, _TINY = 1000, 1e-300


class _Seen(NamedTuple):
    """A row against the background; as a point, with its neighbours' score; and in the filters."""

    row: Row
    scored: Scored
    point: Points
    local: Floats
    forecast: Forecast


class _Learner(Chooser):
    """What the classifier and the regressor share. A target has one entry for each output.

    Variances count in `_dispersion`s, so the units of a numeric target do not matter.
    """

    _family: Family

    @property
    def selected(self) -> list[Hashable]:
        """The keys that the selected terms read, in the order in which they entered."""
        keys = (self._features[name][0] for term in self._terms.terms for name in term.columns)
        return list(dict.fromkeys(keys))

    def _start(self) -> None:
        self._background, self._terms = Background(), RowTerms([], {})
        self._tracker = Tracker(0, np.zeros((1, 0)), self._family.has_classes)
        self._dispersion, self._usual_weight, self._count = 1.0, 1.0, 0
        #: The latest rows as points, and their targets, each at its number modulo `KEPT`.
        self._points, self._targets = np.zeros((WIDTH, KEPT), np.float32), np.zeros((0, KEPT))
        #: The same rows, with their two scores, their targets and their weights.
        self._latest: deque[tuple[Row, Floats, Floats, Floats, float]] = deque(maxlen=KEPT)
        self._last: _Seen | None = None

    def _add_output(self) -> None:
        self._background.add_output()
        self._tracker.add_output()
        self._targets, self._last = np.pad(self._targets, ((0, 1), (0, 0))), None

    def _predict(self, row: Row) -> list[float]:
        return list(np.dot(self._tracker.shares, self._see(row).forecast[1][:-1]).tolist())

    def _see(self, row: Row) -> _Seen:
        if self._last is None or self._last.row != row:  # A row is mostly predicted, then learnt.
            scored, kept = self._background.score(row, self._dispersion), len(self._latest)
            point, local = neighbours_score(
                self._points, self._targets, kept, scored.slots, scored.standard
            )
            values = np.array(self._terms(row), float)
            forecast = self._tracker.forecast(scored.score, local, values, self._dispersion)
            self._last = _Seen(row, scored, point, local, forecast)
        return self._last

    def _learn_vector(self, row: Row, observed: Floats, weight: float) -> None:
        _, scored, point, local, forecast = self._see(row)
        self._points[:, self._count % KEPT], self._targets[:, self._count % KEPT] = point, observed
        self._count, self._last = self._count + 1, None
        pace = 1 / min(self._count, _LATEST_ROWS)
        self._usual_weight += pace * (weight - self._usual_weight)
        share, residuals = weight / self._usual_weight, observed - forecast[1]
        self._latest.append((row, scored.score, local, observed, share))
        if not self._family.has_classes:
            square = float(np.dot(self._tracker.shares, residuals[:-1, 0])) ** 2
            self._dispersion = max((1 - pace) * self._dispersion + pace * share * square, _TINY)
        self._tracker.learn(forecast, observed, share, self._dispersion)
        scored = self._background.meet(row, scored, self._dispersion)
        self._background.learn(scored, residuals[-1], forecast[2][-1], share)

    def _take_terms(self, terms: list[Expression]) -> None:
        """If they have changed, their coefficients are learnt again from the latest rows."""
        before, self._terms = self._terms.terms, RowTerms(terms, self._features)
        if list(map(identity, before)) == list(map(identity, terms)):
            return
        values = np.array([self._terms(row) for row, *_ in self._latest], float)
        self._tracker = Tracker(len(self._targets), values, self._family.has_classes)
        for (_, score, local, observed, share), own in zip(self._latest, values, strict=True):
            if len(observed) == len(self._targets):  # Else a class has appeared since.
                forecast = self._tracker.forecast(score, local, own, self._dispersion)
                self._tracker.learn(forecast, observed, share, self._dispersion)


class OnlineClassifier(_Learner, base.Classifier):
    """A classifier that selects and generates its terms as the rows go by.

    It needs no scaler, no encoder and no learning rate. A value is a number, a date, or a text
    that names a category. Terms are tested on windows of fresh rows, and dropped when they stop
    helping. What they miss is left to a shrunken score of all the features and to the nearest
    recent rows, so predictions are useful before the first term has passed.

    Parameters
    ----------
    alpha
        The share of false selections to allow.
    window
        The rows in a window. By default windows grow with the stream, from 100 rows to 2,000.
    generate
        True for transforms and products, False for the features as given, or a list of generators.
    independent
        Whether to take the rows as independent, whatever they look like.
    max_terms
        The most terms at a time, or None. It bounds a row's time, which grows as their square.

    Examples
    --------
    >>> import numpy as np
    >>> rng = np.random.default_rng(0)
    >>> classifier = OnlineClassifier()
    >>> for _ in range(1000):
    ...     x = dict(zip("abcde", rng.normal(size=5)))
    ...     classifier.learn_one(x, bool(4 * x["b"] * x["d"] > rng.logistic()))
    >>> classifier.selected
    ['b', 'd']
    >>> classifier.predict_one({"b": -1.0, "d": -1.0})
    True
    """

    _family, _multiclass = family_named("multinomial"), True

    def predict_proba_one(self, x: Mapping[Any, Any], **kwargs: Any) -> dict[Any, float]:
        """The chance of each class that has been seen."""
        return self._chances(row_of(x))

    def predict_proba_many(self, X: Any) -> Any:
        chances = list(map(self._chances, rows_of(X)))
        return require("pandas", "river").DataFrame(chances, getattr(X, "index", None))

    def predict_many(self, X: Any) -> Any:
        """The likeliest class of each row, or None before any class has been seen."""
        chances = map(self._chances, rows_of(X))
        likeliest = [max(row, key=row.__getitem__, default=None) for row in chances]
        return require("pandas", "river").Series(likeliest, getattr(X, "index", None))

    def _start(self) -> None:
        super()._start()
        self._classes: dict[Any, int] = {}

    def _chances(self, row: Row) -> dict[Any, float]:
        return dict(zip(self._classes, self._predict(row), strict=True)) if self._classes else {}

    def _learn(self, row: Row, y: Any, target: Any, weight: float) -> None:
        if y not in self._classes:
            if len(self._classes) == _MOST_CLASSES:
                raise StreamselError(
                    f"The target has over {_MOST_CLASSES} different values, too many to be "
                    "classes. If it is a number, use OnlineRegressor."
                )
            self._classes[y.item() if isinstance(y, np.generic) else y] = len(self._classes)
            self._add_output()
        observed = np.zeros(len(self._classes))
        observed[self._classes[y]] = 1.0
        self._learn_vector(row, observed, weight)


class OnlineRegressor(_Learner, base.Regressor):
    """A regressor that selects and generates its terms as the rows go by.

    It works as `OnlineClassifier` does, with the same parameters. The target needs no scaler.

    Examples
    --------
    >>> import numpy as np
    >>> rng = np.random.default_rng(0)
    >>> regressor = OnlineRegressor()
    >>> for _ in range(1000):
    ...     x = dict(zip("abcde", rng.normal(size=5)))
    ...     regressor.learn_one(x, 100 + 10 * x["b"] * x["d"] + rng.normal())
    >>> round(regressor.predict_one({"b": 1.0, "d": 2.0}), -1)
    120.0
    """

    _family = family_named("gaussian")

    def predict_one(self, x: Mapping[Any, Any]) -> float:
        return self._origin + self._predict(row_of(x))[0]

    def predict_many(self, X: Any) -> Any:
        means = [self._origin + self._predict(row)[0] for row in rows_of(X)]
        return require("pandas", "river").Series(means, getattr(X, "index", None), float)

    def _start(self) -> None:
        super()._start()
        self._add_output()
        #: The first target, from which the others are measured.
        self._origin = 0.0

    def _learn(self, row: Row, y: Any, target: Any, weight: float) -> None:
        self._origin = self._origin if self._count else target
        self._learn_vector(row, np.array([target - self._origin]), weight)

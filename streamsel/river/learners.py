"""River estimators that select, generate and predict.

A prediction is linear in the selected terms and in two scores of the features: the background, and
the targets of the nearest rows. Those are learnt from earlier rows only, so they can serve before
any term has passed a test.
"""

from collections import deque
from collections.abc import Hashable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from streamsel.data.frame import Floats
from streamsel.engine.watchlist import identity
from streamsel.engine.window import Schedule
from streamsel.errors import StreamselError, require
from streamsel.features.expressions.expression import Expression
from streamsel.inference.families.binomial import Binomial
from streamsel.inference.family import Family, family_named
from streamsel.river.background import Background, Scored
from streamsel.river.choosing import Chooser, Generate
from streamsel.river.neighbours import Neighbours
from streamsel.river.rows import Row, RowFrame, row_of, rows_of
from streamsel.river.tracking import Tracker

if TYPE_CHECKING:
    from river import base
else:
    base = require("river.base", "river")

_SCHEDULE = Schedule(shortest=100, longest=2000)
#: When the terms change, their coefficients are learnt again from this many of the latest rows.
_REPLAYED = 500
#: No curvature is taken as less than this, or a confident mistake would throw the filters far.
_LEAST_CURVATURE = 0.01
#: A regression's residual variance, and the usual weight, are those of about this many rows.
_LATEST_ROWS = 200
_MOST_CLASSES, _TINY = 1000, 1e-300
_BINOMIAL = Binomial()


class _Learner(Chooser):
    """What the classifier and the regressor share. A target has one entry for each channel.

    Variances count in `_dispersion`s, so the units of a numeric target do not matter.
    """

    _family: Family

    def __init__(
        self, family: str, alpha: float, window: int | None, generate: Generate, independent: bool
    ) -> None:
        schedule = Schedule.of(window, _SCHEDULE)
        super().__init__(alpha, schedule, family_named(family), generate, independent)
        self._background, self._neighbours, self.window = Background(), Neighbours(), window
        self._dispersion, self._usual_weight, self._count = 1.0, 1.0, 0
        self._tracked: list[Expression] = []
        #: For each of the latest rows: the row, its two scores, its target and its weight.
        self._latest: deque[tuple[Row, Floats, Floats, float]] = deque(maxlen=_REPLAYED)
        self._last: tuple[Row, tuple[Scored, Floats, Floats, Floats]] | None = None
        self._replay()

    @property
    def selected(self) -> list[Hashable]:
        """The keys that the selected terms read, in the order in which they entered."""
        keys = (self._features[name][0] for term in self._terms for name in term.columns)
        return list(dict.fromkeys(keys))

    def _predict(self, row: Row) -> Floats:
        return self._tracker.shares @ self._forecast(row)[-1][:-1]

    def _forecast(self, row: Row) -> tuple[Scored, Floats, Floats, Floats]:
        """Also its two scores, its inputs, and the means of each filter and of the background."""
        if self._last is None or self._last[0] != row:  # A row is mostly predicted, then learnt.
            scored = self._background.score(row, self._dispersion)
            scores = np.array([scored.score, self._neighbours.score(scored)])
            values = np.array(self._values(row))
            inputs, predictors = self._tracker.forecast(scores, values, self._dispersion)
            predictors[-1] = self._background.levels + scored.score
            self._last = row, (scored, scores, inputs, self._means(predictors))
        return self._last[1]

    def _learn_vector(self, row: Row, target: Any, observed: Floats, weight: float) -> None:
        scored, scores, inputs, means = self._forecast(row)
        self._count, self._last = self._count + 1, None
        pace = 1 / min(self._count, _LATEST_ROWS)
        self._usual_weight += pace * (weight - self._usual_weight)
        share = weight / self._usual_weight
        if not self._family.has_classes:
            square = float((observed - self._tracker.shares @ means[:-1])[0]) ** 2
            self._dispersion = max((1 - pace) * self._dispersion + pace * share * square, _TINY)
        residuals, curvatures = observed - means, self._curvatures(means)
        self._tracker.learn(inputs, residuals, curvatures, share, self._dispersion)
        scored = self._background.meet(row, scored, self._dispersion)
        self._background.learn(scored, residuals[-1], curvatures[-1], share)
        self._neighbours.add(scored, observed)
        self._latest.append((row, scores, observed, share))
        if self._add(row, target, weight):
            before, self._tracked = self._tracked, self._terms
            if list(map(identity, before)) != list(map(identity, self._tracked)):
                self._replay()

    def _add_channel(self) -> None:
        self._background.add_channel()
        self._neighbours.add_channel()
        for at, (row, scores, observed, share) in enumerate(list(self._latest)):
            self._latest[at] = row, np.c_[scores, [0.0, 0.0]], np.append(observed, 0.0), share
        self._tracker.add_channel()
        self._last = None

    def _replay(self) -> None:
        values = np.array([self._values(row) for row, *_ in self._latest] or [[]])
        self._tracker = Tracker(len(self._background.levels), values)
        for (_, scores, observed, share), terms in zip(self._latest, values, strict=False):
            inputs, predictors = self._tracker.forecast(scores, terms, self._dispersion)
            curvatures = self._curvatures(means := self._means(predictors))
            self._tracker.learn(inputs, observed - means, curvatures, share, self._dispersion)

    def _values(self, row: Row) -> list[float]:
        return list(map(RowFrame(row, self._features).value, self._tracked))

    def _means(self, predictors: Floats) -> Floats:
        if predictors.shape[1] == 2:  # The same as the softmax, and far quicker.
            return _BINOMIAL.mean(predictors - predictors[:, ::-1])
        return self._family.mean(predictors)

    def _curvatures(self, means: Floats) -> Floats:
        """Each class steps on its own, while the others step the opposite way."""
        together = means.shape[-1] / max(means.shape[-1] - 1, 1)
        return together * np.maximum(self._family.variance(means), _LEAST_CURVATURE)


class OnlineClassifier(_Learner, base.MiniBatchClassifier):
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

    def __init__(
        self,
        *,
        alpha: float = 0.05,
        window: int | None = None,
        generate: Generate = True,
        independent: bool = False,
    ) -> None:
        super().__init__("multinomial", alpha, window, generate, independent)
        self._classes: dict[Any, int] = {}

    def _learn(self, row: Row, y: Any, target: Any, weight: float) -> None:
        if y not in self._classes:
            if len(self._classes) == _MOST_CLASSES:
                raise StreamselError(
                    f"The target has over {_MOST_CLASSES} different values, too many to be "
                    "classes. If it is a number, use OnlineRegressor."
                )
            self._classes[y.item() if isinstance(y, np.generic) else y] = len(self._classes)
            self._add_channel()
        observed = np.zeros(len(self._classes))
        observed[self._classes[y]] = 1.0
        self._learn_vector(row, target, observed, weight)

    def predict_proba_one(self, x: Mapping[Any, Any], **kwargs: Any) -> dict[Any, float]:
        """The chance of each class that has been seen."""
        return self._chances(row_of(x))

    def predict_proba_many(self, X: Any) -> Any:
        chances = list(map(self._chances, rows_of(X)))
        return require("pandas", "river").DataFrame(chances, getattr(X, "index", None))

    def _chances(self, row: Row) -> dict[Any, float]:
        chances = self._predict(row).tolist() if self._classes else []
        return dict(zip(self._classes, chances, strict=True))

    @property
    def _multiclass(self) -> bool:
        return True


class OnlineRegressor(_Learner, base.MiniBatchRegressor):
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

    def __init__(
        self,
        *,
        alpha: float = 0.05,
        window: int | None = None,
        generate: Generate = True,
        independent: bool = False,
    ) -> None:
        super().__init__("gaussian", alpha, window, generate, independent)
        self._add_channel()
        #: The first target, from which the others are measured.
        self._origin = 0.0

    def _learn(self, row: Row, y: Any, target: Any, weight: float) -> None:
        self._origin = self._origin if self._count else target
        self._learn_vector(row, target, np.array([target - self._origin]), weight)

    def predict_one(self, x: Mapping[Any, Any]) -> float:
        return self._origin + float(self._predict(row_of(x))[0])

    def predict_many(self, X: Any) -> Any:
        means = [self._origin + float(self._predict(row)[0]) for row in rows_of(X)]
        return require("pandas", "river").Series(means, getattr(X, "index", None), float)

"""River estimators that select, generate and predict.

A prediction is linear in the selected terms and in one score of all the features, the background.
That score is learnt from earlier rows only, so it can serve before any term has passed a test.
"""

from collections import deque
from collections.abc import Hashable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from streamsel.data.frame import Floats, Frame
from streamsel.engine.watchlist import identity
from streamsel.engine.window import Schedule, Window, stacked
from streamsel.errors import StreamselError, require, warn
from streamsel.features.expressions.expression import Expression
from streamsel.fitted import Model
from streamsel.inference.family import family_named
from streamsel.investing.spending import fraction
from streamsel.river.background import Background
from streamsel.river.choosing import Chooser, Generate
from streamsel.river.rows import Row, RowFrame, row_of, target_of
from streamsel.river.tracking import Tracker

if TYPE_CHECKING:
    from river import base
else:
    base = require("river.base", "river")

_SCHEDULE = Schedule(shortest=100, longest=2000)
#: When the terms change, their coefficients are learnt again from at least this many rows.
_REPLAYED = 1000
#: The prior variances of the coefficients: the intercept, a standard term's, and one that
#: corrects the background's score, which is also the offset.
_INTERCEPT, _TERM, _BACKGROUND = 10.0, 1.0, 0.25
#: No curvature is taken as less than this, or a confident mistake would throw the filters far.
_LEAST_CURVATURE = 0.01
#: A regression's residual variance is that of about this many of the latest rows.
_NOISE_ROWS = 200
_MOST_CLASSES, _TINY = 1000, 1e-300


class _Classes:
    """The softmax link, for a target that is 1 in its own class's channel."""

    dispersion = 1.0

    def means(self, scores: Floats) -> Floats:
        odds = np.exp(scores - scores.max(axis=-1, keepdims=True))
        return np.asarray(odds / odds.sum(axis=-1, keepdims=True))

    def curvatures(self, means: Floats) -> Floats:
        """Each class steps on its own, while the others step the opposite way."""
        together = means.shape[-1] / max(means.shape[-1] - 1, 1)
        return np.asarray(together * np.maximum(means * (1 - means), _LEAST_CURVATURE))

    def losses(self, means: Floats, observed: Floats) -> Floats:
        return np.asarray(-np.log(means @ observed + _TINY))


class _Numbers:
    """The identity link. Variances count in `dispersion`s, so the target's units do not matter."""

    def __init__(self) -> None:
        self.dispersion, self._rows = _TINY, 0

    def observe(self, errors: Floats) -> None:
        self._rows = min(self._rows + 1, _NOISE_ROWS)
        step = (float(errors @ errors) - self.dispersion) / self._rows
        self.dispersion = max(self.dispersion + step, _TINY)

    def means(self, scores: Floats) -> Floats:
        return scores

    def curvatures(self, means: Floats) -> Floats:
        return np.ones_like(means)

    def losses(self, means: Floats, observed: Floats) -> Floats:
        return np.asarray(2 * np.log1p(np.square(observed - means)[..., 0] / (4 * self.dispersion)))


class _Learner:
    """What the classifier and the regressor share."""

    def __init__(
        self,
        link: _Classes | _Numbers,
        family: str,
        alpha: float,
        window: int | None,
        generate: Generate,
    ) -> None:
        self.alpha, self.window, self.generate = fraction("alpha", alpha), window, generate
        schedule = Schedule.of(window, _SCHEDULE)
        self._chooser = Chooser(self.alpha, schedule, family_named(family), generate, False)
        self._link, self._background, self._channels = link, Background(), 0
        self._terms: list[Expression] = []
        self._centres, self._scales = np.zeros(0), np.ones(0)
        self._tracker = self._new_tracker()
        #: The latest windows. For each of their rows, and of the next window's, there is the
        #: background's score before it met the target, and the target.
        self._windows: deque[Window] = deque()
        self._lessons: deque[tuple[Floats, Floats]] = deque()

    @property
    def selected(self) -> list[Hashable]:
        """The keys that the selected terms read, in the order in which they entered."""
        return list(self._chooser.keys)

    @property
    def wealth(self) -> float:
        """What is left to pay for tests."""
        return self._chooser.driver.selection.wealth

    def model(self) -> Model:
        """The selected terms alone, without the background, fitted on the latest windows.

        It predicts from a table whose columns are named `str(key)`.
        """
        return self._chooser.model()

    def _predict(self, row: Row) -> Floats:
        score = self._background.score(row, self._link.dispersion).score
        return self._tracker.predict(score, self._inputs(score, self._standard_terms(row)))

    def _learn(self, row: Row, target: Any, observed: Floats) -> None:
        scored = self._background.meet(row, self._link.dispersion)
        inputs = self._inputs(scored.score, self._standard_terms(row))
        if isinstance(self._link, _Numbers):
            self._link.observe(observed - self._tracker.predict(scored.score, inputs))
        self._tracker.learn(scored.score, inputs, observed)
        self._background.learn(scored, observed, self._link)
        self._lessons.append((scored.score, observed))
        if (window := self._chooser.add(row, target)) is not None:
            self._remember(window)
        elif not self._chooser.waiting:  # A window of one target was passed over.
            self._windows.clear()
            self._lessons.clear()

    def _add_channel(self) -> None:
        self._channels += 1
        self._background.add_channel()
        self._tracker.add_channel()

    def _remember(self, window: Window) -> None:
        self._windows.append(window)
        while len(self._lessons) - len(self._windows[0]) >= _REPLAYED:
            for _ in range(len(self._windows.popleft())):
                self._lessons.popleft()
        terms = self._chooser.terms
        changed = list(map(identity, terms)) != list(map(identity, self._terms))
        self._terms = terms
        if changed:
            self._replay()

    def _replay(self) -> None:
        frame = Frame(stacked(self._windows, self._chooser.driver.kinds), len(self._lessons))
        values = np.reshape([term.evaluate(frame) for term in self._terms], (-1, frame.n_rows)).T
        self._centres, spreads = values.mean(axis=0), values.std(axis=0)
        self._scales = np.where(spreads > 0, spreads, 1.0)
        self._tracker, channels = self._new_tracker(), self._channels
        standard = (values - self._centres) / self._scales
        for lesson, terms in zip(self._lessons, standard, strict=True):
            score, observed = (np.append(v, np.zeros(channels - len(v))) for v in lesson)
            self._tracker.learn(score, self._inputs(score, terms), observed)

    def _new_tracker(self) -> Tracker:
        variances = [_INTERCEPT, _BACKGROUND, *[_TERM] * len(self._terms)]
        tracker = Tracker(self._link, np.array(variances))
        for _ in range(self._channels):
            tracker.add_channel()
        return tracker

    def _standard_terms(self, row: Row) -> Floats:
        frame = RowFrame(row, self._chooser.features)
        values = np.array([term.evaluate(frame)[0] for term in self._terms])
        return np.asarray((values - self._centres) / self._scales)

    def _inputs(self, score: Floats, terms: Floats) -> Floats:
        inputs = np.ones((len(score), 2 + len(terms)))
        inputs[:, 1], inputs[:, 2:] = score / self._link.dispersion**0.5, terms
        return inputs


class OnlineClassifier(_Learner, base.Classifier):
    """A classifier that selects and generates its terms as the rows go by.

    It needs no scaler, no encoder and no learning rate. A value is a number, a date, or a text
    that names a category. Terms are tested on windows of fresh rows, allowing for serial
    dependence, and dropped when they stop helping. What they miss is left to a shrunken score of
    all the features, so predictions are useful before the first term has passed.

    Parameters
    ----------
    alpha
        The share of false selections to allow.
    window
        The rows in a window. By default windows grow with the stream, from 100 rows to 2,000.
    generate
        True for transforms and products, False for the features as given, or a list of generators.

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
        self, *, alpha: float = 0.05, window: int | None = None, generate: Generate = True
    ) -> None:
        super().__init__(_Classes(), "multinomial", alpha, window, generate)
        self._classes: dict[Any, int] = {}

    def learn_one(self, x: Mapping[Any, Any], y: Any) -> None:
        row, target = row_of(x), target_of(y, None)
        if target is None:
            warn("A row whose target is missing is left out.")
            return
        if y not in self._classes:
            if len(self._classes) == _MOST_CLASSES:
                raise StreamselError(
                    f"The target has over {_MOST_CLASSES} different values, too many to be "
                    "classes. If it is a number, use OnlineRegressor."
                )
            self._classes[y.item() if isinstance(y, np.generic) else y] = len(self._classes)
            self._add_channel()
        self._learn(row, target, (np.arange(self._channels) == self._classes[y]).astype(float))

    def predict_proba_one(self, x: Mapping[Any, Any], **kwargs: Any) -> dict[Any, float]:
        """The chance of each class that has been seen."""
        row = row_of(x)
        chances = self._predict(row).tolist() if self._classes else []
        return dict(zip(self._classes, chances, strict=True))

    @property
    def _multiclass(self) -> bool:
        return True


class OnlineRegressor(_Learner, base.Regressor):
    """A regressor that selects and generates its terms as the rows go by.

    It works as `OnlineClassifier` does, and the target needs no scaler either.

    Parameters
    ----------
    alpha
        The share of false selections to allow.
    window
        The rows in a window. By default windows grow with the stream, from 100 rows to 2,000.
    generate
        True for transforms and products, False for the features as given, or a list of generators.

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
        self, *, alpha: float = 0.05, window: int | None = None, generate: Generate = True
    ) -> None:
        super().__init__(_Numbers(), "gaussian", alpha, window, generate)
        self._add_channel()
        #: The first target, from which the others are measured.
        self._origin: float | None = None

    def learn_one(self, x: Mapping[Any, Any], y: Any) -> None:
        row, target = row_of(x), target_of(y, self._chooser.family)
        if target is None:
            warn("A row whose target is missing is left out.")
            return
        self._origin = target if self._origin is None else self._origin
        self._learn(row, target, np.array([target - self._origin]))

    def predict_one(self, x: Mapping[Any, Any]) -> float:
        return (self._origin or 0.0) + float(self._predict(row_of(x))[0])

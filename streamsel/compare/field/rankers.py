"""Methods that put every column in an order, best first, and do not say where to stop."""

from collections.abc import Iterator

import numpy as np
from sklearn import feature_selection

from streamsel.compare.field import linear
from streamsel.data.frame import Floats

_PATH_STEPS = 50
#: The least redundancy, which keeps mRMR's quotient finite.
_LEAST_CORRELATION = 1e-3


def f_test(x: Floats, y: Floats, classes: bool) -> Iterator[int]:
    return iter(np.argsort(-_f_statistics(x, y, classes), kind="stable"))


def mutual_information(x: Floats, y: Floats, classes: bool) -> Iterator[int]:
    """scikit-learn's nearest-neighbour estimate. An indicator is taken as discrete."""
    discrete = ((x == 0) | (x == 1)).all(axis=0)
    of_classes = feature_selection.mutual_info_classif
    estimate = of_classes if classes else feature_selection.mutual_info_regression
    information = estimate(x, y, discrete_features=discrete, random_state=0)
    return iter(np.argsort(-information, kind="stable"))


def mrmr(x: Floats, y: Floats, classes: bool) -> Iterator[int]:
    """After Ding and Peng: next is the largest F ÷ mean |correlation| with the columns before.

    >>> a, b, noise = np.random.default_rng(0).normal(size=(3, 500))
    >>> list(mrmr(np.c_[a, a + noise / 3, b], 2 * a + b, classes=False))
    [0, 2, 1]
    """
    relevance, x = _f_statistics(x, y, classes), linear.standardiser(x)(x)
    redundancy = np.zeros(x.shape[1])
    for _ in range(x.shape[1]):
        best = int(np.argmax(relevance / redundancy if redundancy.any() else relevance))
        yield best
        relevance[best] = -np.inf
        redundancy += np.maximum(np.abs(x[:, best] @ x) / len(x), _LEAST_CORRELATION)


def lasso_order(x: Floats, y: Floats, classes: bool) -> Iterator[int]:
    """The order of entry as the L1 penalty falls. Within one step, larger weights come first."""
    x, targets = linear.standardiser(x)(x), linear.responses(y, classes)
    penalties = linear.lasso_penalties(x, targets, _PATH_STEPS)
    entered: set[int] = set()
    for coefs in linear.lasso_path(x, targets, classes, penalties):
        used = linear.by_size(coefs[1:]).tolist()
        yield from (position for position in used if position not in entered)
        entered.update(used)
    yield from (position for position in range(x.shape[1]) if position not in entered)


def _f_statistics(x: Floats, y: Floats, classes: bool) -> Floats:
    test = feature_selection.f_classif if classes else feature_selection.f_regression
    statistics = np.where(np.ptp(x, axis=0) > 0, test(linear.standardiser(x)(x), y)[0], 0.0)
    return np.nan_to_num(np.abs(statistics), posinf=1e300)

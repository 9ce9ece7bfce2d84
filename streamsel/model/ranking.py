"""How well predictions put rows in order: the gains, from which come ROC, KS, Gini and lift."""

import numpy as np

from streamsel.data.frame import Floats

#: From the highest prediction down, at steps through the rows' weight: the share of it so far, and
#: the sums so far of the observed and the predicted values, each times its row's share.
Gains = tuple[tuple[float, float, float], ...]

_STEPS = 50


def gains(predicted: Floats, observed: Floats, weights: Floats) -> Gains:
    """Equal predictions share their outcomes evenly. The point of the KS statistic is kept too."""
    if not weights.sum() > 0:
        return ()
    ranks, shares = np.unique(-predicted, return_inverse=True)[1], weights / weights.sum()
    reach, seen, told = (
        np.append(0.0, np.bincount(ranks, shares * values).cumsum())
        for values in (1.0, observed, predicted)
    )
    widest = reach[np.abs(seen - reach * seen[-1]).argmax()]
    steps = np.union1d(np.arange(_STEPS + 1) / _STEPS, [min(widest, 1.0)])
    sums = (np.interp(steps, reach, values).tolist() for values in (seen, told))
    return tuple(zip(steps.tolist(), *sums, strict=True))


def captured(found: Gains) -> tuple[Floats, Floats]:
    """The share of the weight, and the share of the outcomes that it holds."""
    reach, seen, _ = np.array(found).T
    return reach, seen / seen[-1]


def roc(found: Gains) -> tuple[Floats, Floats]:
    """The rates of false and of true positives, where outcomes are 0 or 1 or shares of trials."""
    reach, seen, _ = np.array(found).T
    return (reach - seen) / (1 - seen[-1]), seen / seen[-1]


def kolmogorov_smirnov(found: Gains) -> float:
    false, true = roc(found)
    return float(np.abs(true - false).max())


def concentration(found: Gains) -> float:
    """The Gini index of the Lorenz curve: twice the area between `captured` and the diagonal."""
    reach, share = captured(found)
    return float(np.diff(reach) @ (share[1:] + share[:-1]) - 1)


def tenths(found: Gains) -> tuple[Floats, Floats]:
    """The mean observed and the mean predicted value in each tenth, the highest first."""
    reach, seen, told = np.array(found).T
    observed, predicted = (
        10 * np.diff(np.interp(np.arange(11) / 10, reach, v)) for v in (seen, told)
    )
    return observed, predicted

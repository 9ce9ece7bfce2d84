"""Tests on rows of unequal size, whose own rates differ by more than chance.

A row of information I, which grows with its exposure or its trials, has a working residual of
variance φ(1/I + ρ). The part ρ does not shrink as the row grows: for counts it is the negative
binomial's, and for successes the beta-binomial's. Weighing rows by I then lets a few large ones
decide a test, which an honest test must discount. So candidates are scored with the weights
I/(1 + ρI), after Williams. The model's coefficients keep the family's own weights.
"""

from typing import NamedTuple

import numpy as np

from streamsel.data.frame import Floats
from streamsel.inference.basis import weighted
from streamsel.inference.channel import Channel
from streamsel.inference.likelihood import curvatures

# The values of ρ that are tried, times the mean information.
_GRID = np.append(0.0, 4.0 ** np.arange(-3, 6))
# The residuals that choose ρ depend on the weights, so it is chosen again from the new ones.
_ROUNDS = 2


class Evened(NamedTuple):
    """The reweighted channel, and the step to the coordinates that it is the residual of."""

    channel: Channel
    step: Floats


def evened(channel: Channel, weights: Floats | None) -> Evened | None:
    """None if the rows show no such excess. `weights` are the relative ones, without the sizes."""
    n = len(channel.residual)
    information = np.ones(n) if channel.weight is None else channel.weight
    own = information if weights is None else information / weights
    found = None
    for _ in range(_ROUNDS):
        excess = _excess(channel if found is None else found.channel, own / own.mean())
        if excess == 0:
            return None
        found = _reweighted(channel, information, 1 / (1 + excess * own / own.mean()))
    return found


def _excess(channel: Channel, information: Floats) -> float:
    """The ρ under which the working residuals are likeliest, were they normal."""
    errors = channel.residual if channel.weight is None else channel.residual / channel.weight
    squares = np.square(errors) / np.maximum(1 - channel.leverage, 0.05)
    costs = []
    for excess in _GRID:
        variances = 1 / information + excess
        costs.append(np.log(variances).mean() + np.log((squares / variances).mean() + 1e-300))
    return float(_GRID[np.argmin(costs)])


def _reweighted(channel: Channel, information: Floats, factors: Floats) -> Evened:
    vectors, weight = channel.vectors, weighted(information, factors)
    whitener = np.tril(np.linalg.inv(np.linalg.cholesky(curvatures(vectors, weight[None])[0])))
    residual = channel.residual * factors
    step = whitener.T @ (whitener @ (vectors @ residual))
    residual -= weight * (step @ vectors)
    dispersion = float(residual @ (residual / weight)) / max(len(residual) - len(vectors), 1)
    return Evened(Channel(residual, weight, max(dispersion, 1e-300), vectors, whitener), step)


def statistics(channel: Channel, contrasts: Floats, coordinates: Floats) -> Floats:
    """Each term's Wald statistic under the channel's weights."""
    reach = contrasts if channel.whitener is None else contrasts @ channel.whitener.T
    return np.asarray((contrasts @ coordinates) ** 2 / np.vecdot(reach, reach) / channel.dispersion)

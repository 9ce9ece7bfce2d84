"""What is expected of each block before the rows are seen: the components of its variance.

A wave of order j with a variance of 1/j² makes a random walk over the knots, 1/j⁴ a smooth curve,
and a constant variance a value of its own at each knot. The rows choose the mixture. A component
that many blocks share is learnt from them all, so that a weak effect borrows from its like.
"""

from collections.abc import Sequence

import numpy as np

from streamsel.data.frame import Floats
from streamsel.features.expressions.pooled import Pooled
from streamsel.inference.penalised.design import Component
from streamsel.model.smoothing.bases import Basis
from streamsel.model.terms import Term

Prior = dict[Component, Floats]
#: Of the background's many effects some stand out by luck, so one needs twice the evidence.
_UNTESTED = 2.0


def of_term(term: Term) -> Prior:
    """Terms share one variance, but for one that gives a text or a category its whole effect."""
    own = term.name if isinstance(term.expression, Pooled) else None
    return {Component(("terms", own), 0.02): np.ones(1)}


def of_curve(basis: Basis, *, background: bool) -> Prior:
    waves, flags = basis.orders > 0, 1.0 * (basis.orders == 0)
    walk = waves / np.maximum(basis.orders, 1) ** 2
    if background:
        prior = {
            Component("background walks", 1e-4): walk,
            Component("background curves", 1e-3): walk**2,
            Component("background flags", 6e-4): flags,
            Component(("background", basis.axis), 1e-4, _UNTESTED): walk + 4 * flags,
        }
    else:
        prior = {
            Component("walks", 3e-3): walk,
            Component("flags", 0.02): flags,
            Component(("walk", basis.axis), 3e-3): walk,
            Component(("curve", basis.axis), 0.01): walk**2,
            Component(("knots", basis.axis), 1e-4): waves / len(waves),
            Component(("flags", basis.axis), 0.02): flags,
        }
    # This is a ridge regression, which does most of the work where rows are few.
    prior[Component("lines", 0.03)] = 1.0 * (basis.orders <= 0)
    return {component: shares for component, shares in prior.items() if shares.any()}


def of_surface(bases: Sequence[Basis], *, background: bool) -> Prior:
    """A random walk along each axis."""
    shares = 1 / np.outer(*(np.maximum(basis.orders, 1) for basis in bases)).ravel() ** 2
    start, hurdle = (2e-4, _UNTESTED) if background else (1e-3, 1.0)
    return {
        Component(("surfaces", background), start): shares,
        Component(tuple(basis.axis for basis in bases), start, hurdle): shares,
    }


def of_ridge(size: int) -> Prior:
    return {Component("ridge", 0.3): np.ones(size)}

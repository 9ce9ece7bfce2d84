"""The honest test that suits a fit's family."""

from streamsel.inference.event_tests import BernoulliTest, HazardTest
from streamsel.inference.fit import Fit
from streamsel.inference.honest import (
    ContinuousTest,
    RowTest,
    Scored,
    information_roots,
    scored,
    stratum_edges,
)


def row_test(fit: Fit, channel: int) -> tuple[RowTest, Scored]:
    """The family's test in one channel, and the rows in memory, which give it its constants."""
    response, point = fit.response, fit.design.held().point(fit.coefficients)
    rows = scored(response.observed, point, channel, fit.dispersion)
    family, n_rows, weights = response.family, response.n_rows, rows.own_weights
    if family.has_classes:
        rate, balance = float(rows.events.mean()), (1.0, 1.0)
        if weights is not None:
            balance = float(weights[rows.events].mean()), float(weights[~rows.events].mean())
        return BernoulliTest(n_rows, max(min(rate, 1 - rate), 1 / n_rows), *balance), rows
    if family.censored:
        unended = response.observed.events is not None
        return HazardTest(
            n_rows, float(rows.mean.mean()), stratum_edges(rows.predictor), unended
        ), rows
    sized = response.observed.sizes is not None
    return ContinuousTest(n_rows, stratum_edges(information_roots(rows)) if sized else None), rows

"""Nulls in the training rows: whether they tell of the target, and how they are kept from it.

Hiding the nulls is not enough: a test that is run only on the sickest would then signal sickness
merely by being known. So each null borrows the value of a like row with a like outcome
(predictive mean matching), after which any column is as likely to be known in any row.
"""

from collections.abc import Sequence

import numpy as np

from streamsel.acquire.serving.outcome import Outcome
from streamsel.acquire.serving.pool import Flags, Pool, cross_fitted_name
from streamsel.acquire.serving.scales import UNPAID
from streamsel.data.frame import Floats, Frame, take
from streamsel.errors import StreamselError, abridged
from streamsel.kernels.block import Indices

_NEIGHBOURS = 5  # on each side
_PREDICTORS = 8
#: An outcome with this many donors borrows from the other outcomes half of the time.
_THIN = 10
#: The chance of refusing a table whose nulls are at random.
_LEVEL = 0.001
#: Nulls that explain less than this share of the variance of a class can do no harm.
_HARMLESS = 0.002


def strata_of(y: Floats, outcome: Outcome, n_bins: int) -> Indices:
    """Each row's class, or for a number its bin among `n_bins` quantiles."""
    if outcome.classes:
        return y.astype(np.intp)
    return np.searchsorted(np.quantile(y, np.linspace(0, 1, n_bins + 1)[1:-1]), y)


def refuse_telling_nulls(null: Flags, names: Sequence[str], y: Floats, outcome: Outcome) -> None:
    """Raise if a column's nulls predict the target, by Fisher's exact test of each stratum."""
    from scipy.stats import hypergeom

    strata, n = strata_of(y, outcome, 3), len(y)
    columns = np.flatnonzero(null.any(0) & ~null.all(0))
    both = np.array([null[strata == s][:, columns].sum(0) for s in np.unique(strata)])
    sizes, nulls = np.unique(strata, return_counts=True)[1][:, None], both.sum(0)
    tail = np.minimum(hypergeom.cdf(both, n, sizes, nulls), hypergeom.sf(both - 1, n, sizes, nulls))
    a, b = sizes / n, nulls / n
    explained = (both / n - a * b) ** 2 / (a * (1 - a) * b * (1 - b) + 1e-300)
    telling = (2 * both.size * tail < _LEVEL) & (explained > _HARMLESS)
    if found := [repr(names[j]) for j in columns[telling.any(0)]]:
        raise StreamselError(
            f"Whether there is a null in {abridged(found, 5)} predicts the target, so say what a "
            'null means. Give missing="unavailable" (--nulls unavailable) if nobody ran the test: '
            "that reflects someone's choice, and tells nothing once the policy does the ordering. "
            'Give missing="result" (--nulls result) if asking can really come back empty.'
        )


def completed(frame: Frame, pool: Pool, strata: Indices, rng: np.random.Generator) -> Floats:
    """The positions of every input, with nulls filled from rows of the same stratum."""
    ranks = pool.encode(frame, "unavailable")[:, : len(pool.columns)]
    null = ranks == UNPAID
    standard = _standardised(np.where(null, np.nan, ranks))
    filled = {}
    for j, name in enumerate(pool.columns):
        donors = np.arange(frame.n_rows)
        if null[:, j].any() and not null[:, j].all():
            donors = _donors(_expected(standard, j, ~null[:, j]), null[:, j], strata, rng)
        filled[name] = take(frame.raw(name), donors)
        for t in np.flatnonzero(pool.needs[:, j]).tolist():
            # A cross-fitted term goes with the first of its columns that is filled.
            if (term := cross_fitted_name(t)) in frame.columns and null[:, j].any():
                filled.setdefault(term, take(frame.raw(term), donors))
    # A column that is null in all of these rows stays at the first slot, where it says nothing.
    return np.nan_to_num(pool.encode(Frame(frame.columns | filled)))


def _standardised(ranks: Floats) -> Floats:
    counts = np.maximum((~np.isnan(ranks)).sum(0), 1)
    centred = np.nan_to_num(ranks - np.nansum(ranks, 0) / counts)
    standard: Floats = centred / np.maximum(np.sqrt((centred**2).sum(0) / counts), 1e-9)
    return standard


def _expected(standard: Floats, j: int, present: Flags) -> Floats:
    """Column j as the columns most correlated with it predict it, by ridge regression."""
    moments = standard[:, j] @ standard
    moments[j] = 0
    others = [k for k in np.argsort(-np.abs(moments))[:_PREDICTORS] if k != j]
    design = standard[present][:, others]
    gram = design.T @ design + 10 * np.eye(len(others))
    expected: Floats = standard[:, others] @ np.linalg.solve(gram, moments[others])
    return expected


def _donors(expected: Floats, null: Flags, strata: Indices, rng: np.random.Generator) -> Indices:
    keys = expected + 1e-6 * rng.standard_normal(len(null))  # Ties break at random.

    def match(takers: Indices, givers: Indices) -> Indices:
        givers = givers[np.argsort(keys[givers])]
        width = min(2 * _NEIGHBOURS, len(givers))
        first = np.searchsorted(keys[givers], keys[takers]) - _NEIGHBOURS
        near: Indices = givers[
            first.clip(0, len(givers) - width) + rng.integers(width, size=len(takers))
        ]
        return near

    donors = np.arange(len(null))
    donors[null] = match(np.flatnonzero(null), np.flatnonzero(~null))
    for stratum in np.unique(strata):
        givers = np.flatnonzero(~null & (strata == stratum))
        trust = len(givers) / (len(givers) + _THIN)
        takers = np.flatnonzero(null & (strata == stratum) & (rng.random(len(null)) < trust))
        if len(takers):
            donors[takers] = match(takers, givers)
    return donors

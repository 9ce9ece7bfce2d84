"""Stand-ins: columns that could take a selected column's place, for all that the rows can tell.

The selected column is replaced by its best guess from the other one, and its terms are made again
from that guess. If the original terms then add no more than chance would, the two are
interchangeable. This describes a finished model and admits nothing, so it costs no wealth.
"""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from streamsel.data.frame import Floats, Frame, take
from streamsel.data.schema import Kind
from streamsel.engine.search import Search
from streamsel.features.expressions.expression import Expression
from streamsel.features.expressions.levels import coded
from streamsel.inference.basis import standardise, weighted
from streamsel.inference.channel import Channel
from streamsel.inference.covariance import design_effects
from streamsel.inference.fit import Fit
from streamsel.inference.tails import log_chi_squared_tail
from streamsel.kernels.block import Indices
from streamsel.kernels.jit import kernel

#: A column is tried if it accounts for this share of the selected one; at most this many are.
_ALIKE, _MOST_TRIED = 0.64, 5
#: A swap loses more than chance would if its p-value is below this.
_CHANCE = math.log(0.01)


def stand_ins_of(search: Search, terms: Sequence[Expression]) -> dict[str, tuple[str, ...]]:
    """For each column of `terms`, which `search.fit` holds, that has any; the closest first.

    They are sought among the columns that the search has read, which include all its nominees.
    """
    store, fit, found = search.store, search.fit, dict[str, tuple[str, ...]]()
    selected = list(dict.fromkeys(name for term in terms for name in term.columns))
    if not selected:
        return found
    for name, others in _alike(*store.glimpse(), selected):
        store.borrow(others)
        own = [at for at, term in enumerate(terms, 1) if name in term.columns]
        for other in others:
            guess = _guess(store.frame, name, other, store.kind(name))
            columns = store.frame.columns | {name: take(store.frame.raw(name), guess)}
            swapped = Frame(columns, store.frame.n_rows)
            values = np.column_stack([terms[at - 1].evaluate(swapped) for at in own])
            if _swap_log_p(fit, own, standardise(values).values * len(values) ** 0.5) > _CHANCE:
                found[name] = (*found.get(name, ()), other)
    return found


def _alike(
    ordered: dict[str, Floats], labels: Frame, selected: Sequence[str]
) -> Iterator[tuple[str, list[str]]]:
    """Numbers and times are compared by their ranks, and labels by how well one tells the other."""
    places = {name: at for at, name in enumerate(ordered)}
    ranks = _ranked(np.reshape(list(ordered.values()), (-1, labels.n_rows)))[1] - 0.5
    ranks /= np.sqrt(np.vecdot(ranks, ranks) + 1e-300)[:, None]
    for name in selected:
        if name in ordered:
            names, shares = list(ordered), np.square(ranks @ ranks[places[name]])
        else:
            names = list(labels.columns) if name in labels.columns else []
            shares = np.array([_told(labels, name, other) for other in names])
        close = np.flatnonzero(shares >= _ALIKE).tolist()
        close.sort(key=lambda at: (-round(shares[at], 9), names[at]))
        if others := [names[at] for at in close if names[at] != name][:_MOST_TRIED]:
            yield name, others


def ranked(frame: Frame, name: str) -> tuple[Indices, Floats]:
    """One column `_ranked`. It is sorted once, however many others it is set beside."""
    orders, ranks = frame.view(("ranks", name), lambda: _ranked(frame.ordered(name)[None]))
    return orders[0], ranks[0]


def _ranked(columns: Floats) -> tuple[Indices, Floats]:
    """For m × n values: the rows in each column's order, missing ones last; and their `_ranks`."""
    orders = np.argsort(np.fmin(np.minimum(columns, 1e308), np.inf))  # NaN would slow the sort.
    return orders, _ranks(columns, orders)


@kernel
def _ranks(columns: Floats, orders: Indices) -> Floats:
    """From 0 to 1. Ties share their mean rank, and missing values lie in the middle."""
    ranks = np.full(columns.shape, 0.5)
    for j in range(len(columns)):
        values, order, first = columns[j], orders[j], 0
        known = len(values) - np.isnan(values).sum()
        for end in range(1, known + 1):
            if end == known or values[order[end]] != values[order[first]]:
                for at in range(first, end):
                    ranks[j, order[at]] = (first + end) / (2 * known)
                first = end
    return ranks


def _told(frame: Frame, name: str, other: str) -> float:
    """Goodman and Kruskal's λ, without the first row of each label, which is always told right."""
    own, theirs = coded(frame, name)[0] + 1, coded(frame, other)[0] + 1
    if frame.raw(name).equals(frame.raw(other)):
        return 1.0
    if (repeats := len(own) - np.count_nonzero(np.bincount(theirs))) < len(own) / 2:
        return 0.0
    wrong = np.count_nonzero(own[_commonest(own, theirs)] != own) / repeats
    return float(1 - wrong / max(1 - np.bincount(own).max() / len(own), 1e-9))


def _commonest(own: Indices, theirs: Indices) -> Indices:
    """For each row, one with the `own` code that is commonest among rows with its `theirs`."""
    pairs = theirs.astype(np.int64) * (own.max() + 1) + own
    _, firsts, counts = np.unique(pairs, return_index=True, return_counts=True)
    firsts = firsts[np.argsort(counts, kind="stable")]
    best = np.zeros(theirs.max() + 1, np.intp)
    best[theirs[firsts]] = firsts
    return best[theirs]


def _guess(frame: Frame, name: str, other: str, kind: Kind | None) -> Indices:
    """For each row, a row whose value of `name` is the best guess from `other`."""
    if kind not in ("number", "time"):
        return _commonest(coded(frame, name)[0] + 1, coded(frame, other)[0] + 1)
    (order, own), ranks = ranked(frame, name), ranked(frame, other)[1]
    known = np.count_nonzero(~np.isnan(frame.ordered(name)))
    if (ranks - 0.5) @ (own - 0.5) < 0:
        ranks = 1 - ranks
    places = (ranks * known).astype(np.intp)
    if known < len(own):  # Missing values sort last.
        places[np.isnan(frame.ordered(other))] = known
    return np.asarray(order[places])


def _swap_log_p(fit: Fit, own: list[int], swapped: Floats) -> float:
    """The test of the terms at `own`, in a model that has their d × n `swapped` values too."""
    sample, classes = fit.response.sample, len(fit.channels)
    losses = (
        _loss(*pair, own, swapped) for pair in zip(fit.channels, fit.coefficients, strict=True)
    )
    statistic = sum(losses) / max(fit.dispersion, 1e-300)
    if not sample.dependence.independent or sample.weights is not None:
        effects = [design_effects(channel, sample.dependence)[own] for channel in fit.channels]
        statistic /= max(float(np.mean(effects)), 1.0)
    return log_chi_squared_tail(max(statistic, 0.0), len(own) * max(classes - 1, 1))


def _loss(channel: Channel, coefficients: Floats, own: list[int], swapped: Floats) -> float:
    gram, products = normal_equations(channel, coefficients, swapped)
    rest = np.delete(np.arange(len(gram)), own)
    without = products[rest] @ np.linalg.solve(gram[np.ix_(rest, rest)], products[rest])
    return float(products @ np.linalg.solve(gram, products) - without)


def normal_equations(channel: Channel, coefficients: Floats, more: Floats) -> tuple[Floats, Floats]:
    """Those of the fit's working response on its columns, and on d × n that may repeat them."""
    assert channel.whitener is not None
    heavy, root = weighted(more, channel.weight), np.linalg.pinv(channel.whitener)
    across = heavy @ channel.vectors.T
    gram = np.block([[root @ root.T, across.T], [across, heavy @ more.T]])
    products = gram[:, 1 : len(root)] @ coefficients[1:]
    products[len(root) :] += more @ channel.residual
    return gram + 1e-10 * gram.diagonal().max() * np.eye(len(gram)), products

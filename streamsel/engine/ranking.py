"""Every candidate column of a finished search, with a verdict and a place in one order.

The selected columns come first, in the order in which they would be missed. The others follow by
what they add to the model and by what they tell alone. That part of the order claims nothing.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import combinations
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamsel.data.frame import Floats
from streamsel.engine.search import Search
from streamsel.engine.stand_ins import normal_equations, ranked, stand_ins_of
from streamsel.features.expressions.levels import levels_of
from streamsel.inference.basis import standardise
from streamsel.inference.dependence.column_tests import ColumnTests
from streamsel.inference.fit import fitted
from streamsel.model.recipe import Recipe
from streamsel.model.terms import Term

_SCHEMA = pa.schema(
    {
        "column": pa.string(),
        "verdict": pa.string(),
        "like": pa.list_(pa.string()),
        "importance": pa.float64(),
        "p_value": pa.float64(),
    }
)
#: Columns are read this many cells at a time, and a category is seen by this many of its levels.
_CELLS, _LEVELS = 1 << 20, 12
#: The first columns to be selected are also seen in pairs: this many, or as fit in so many cells.
_PAIRED, _PAIRED_CELLS = 12, 1 << 23
#: The model covers a column that keeps less than this share of its score beside it.
_COVERED = 0.5


class Evidence(NamedTuple):
    """A column's score beside the model and alone, its p-value alone, and the nearest term."""

    beside: float = 0.0
    alone: float = 0.0
    p_value: float = 1.0
    nearest: int = 0


def judged(search: Search, model: Recipe) -> Recipe:
    """The model of `search.fit`, with its stand-ins, and its ranking if that was asked for."""
    evidence = _all_evidence(search) if search.options.rank else None
    stand_ins = stand_ins_of(search, [term.expression for term in model.terms])
    ranking = None if evidence is None else _ranking(search, model.terms, evidence, stand_ins)
    return replace(model, stand_ins=stand_ins, ranking=ranking)


def _all_evidence(search: Search) -> dict[str, Evidence]:
    """For every candidate column. It reads them all."""
    source, special, store = search.problem.source, search.problem.layout.special, search.store
    unmade = {name for name in getattr(source, "costly", ()) if name not in store}
    names = [name for name in source.names if special.get(name, True) and name not in unmade]
    alone, found = ColumnTests(fitted(search.design([]))), dict[str, Evidence]()
    for start in range(0, len(names), width := max(_CELLS // store.frame.n_rows, 1)):
        store.trim()
        store.borrow(some := names[start : start + width])
        found |= _evidence(search, alone, [name for name in some if store.kind(name)])
    return found


def _ranking(
    search: Search,
    terms: Sequence[Term],
    evidence: Mapping[str, Evidence],
    stand_ins: Mapping[str, Sequence[str]],
) -> pa.Table:
    from scipy.stats import false_discovery_control  # It is slow to import.

    importance, rows = dict(_eliminated(search, terms)), []
    for name in reversed(importance):
        own = [term for term in terms if name in term.columns and term.discovery is not None]
        p_value = min((term.p_value for term in own), default=None)
        like = stand_ins.get(name, ())
        verdict = "interchangeable" if like else "needed"
        rows.append((name, verdict, like, importance[name], p_value))
    others = {name: one for name, one in evidence.items() if name not in importance}
    # "Redundant" claims a relation to the target, so those claims have their own error bound.
    adjusted = false_discovery_control([one.p_value for one in others.values()] or [1.0])
    related = dict(zip(others, adjusted <= search.options.alpha, strict=False))
    for name, one in sorted(others.items(), key=lambda item: (-_promise(item[1]), item[0])):
        like = [selected for selected, alike in stand_ins.items() if name in alike]
        verdict = "interchangeable" if like else "no evidence"
        if not like and related[name] and one.nearest and one.beside < _COVERED * one.alone:
            verdict, like = "redundant", terms[one.nearest - 1].columns
        rows.append((name, verdict, like, 0.0, one.p_value))
    return pa.Table.from_pylist([dict(zip(_SCHEMA.names, r, strict=True)) for r in rows], _SCHEMA)


def _promise(evidence: Evidence) -> float:
    """A learner gains most from what the model lacks, and a little from another view of it."""
    return max(evidence.beside - 1, 0.0) + 2 * float(np.log1p(evidence.alone))


def _evidence(search: Search, alone: ColumnTests, names: Sequence[str]) -> dict[str, Evidence]:
    views = [_views(search, name) for name in names]
    if not (flat := [view for own in views for view in own]):
        return dict.fromkeys(names, Evidence())
    values, found = np.array(flat).T, {}
    beside, scores = ColumnTests(search.fit).classical(values), alone.classical(values)
    ends = np.cumsum([len(own) for own in views]).tolist()
    spans = {n: slice(e - len(v), e) for n, v, e in zip(names, views, ends, strict=True) if v}
    best = [span.start + int(scores[span].argmax()) for span in spans.values()]
    p_values = np.exp(alone.log_p(values[:, best], level=search.options.alpha))
    likeness = np.abs(standardise(values[:, best]).values @ search.fit.channels[0].vectors.T)
    for (name, span), at, p, like in zip(spans.items(), best, p_values, likeness, strict=True):
        corrected = min(float(p) * (span.stop - span.start), 1.0)
        found[name] = Evidence(beside[span].max(), scores[at], corrected, int(like.argmax()))
    return dict.fromkeys(names, Evidence()) | found


def _views(search: Search, name: str) -> list[Floats]:
    """A few bounded functions of the column alone. The first rises with a number."""
    frame, kind = search.store.frame, search.store.kind(name)
    if kind == "category":
        levels = sorted((rows for _, rows in levels_of(frame, name)), key=len)[-_LEVELS:]
        return [np.bincount(rows, minlength=frame.n_rows).astype(float) for rows in levels]
    if kind == "text":
        values = pc.utf8_length(frame.labels(name)).to_numpy(zero_copy_only=False).astype(float)
    else:
        values = frame.ordered(name)
    known = np.isfinite(values)
    some = np.sort(values[known][:: 1 + len(values) // 4096])
    if not len(some):
        return []
    low, middle, high = some[[len(some) // 10, len(some) // 2, -1 - len(some) // 10]]
    scale = (high - low) or (some[-1] - some[0]) or 1.0
    rising = np.tanh(np.where(known, values - middle, 0.0) / scale)
    return [rising, rising * rising, *([] if known.all() else [known.astype(float)])]


def _eliminated(search: Search, terms: Sequence[Term]) -> Iterator[tuple[str, float]]:
    """The selected columns, least missed first, each with the share of deviance that goes with it.

    A product goes with the first of its columns to leave, so plain views stand beside the terms.
    """
    fit, names = search.fit, list(dict.fromkeys(n for term in terms for n in term.columns))
    views = list(_plain_views(search, names))
    reads = [(), *(term.columns for term in terms), *(columns for columns, _ in views)]
    more = standardise(np.reshape([view for _, view in views], (-1, search.store.frame.n_rows)).T)
    values = more.values * search.store.frame.n_rows**0.5
    sums = [normal_equations(*p, values) for p in zip(fit.channels, fit.coefficients, strict=True)]
    grams, products = map(np.array, zip(*sums, strict=True))
    total = fit.response.null_deviance * search.store.frame.n_rows / fit.response.n_rows
    while names:
        inverse = np.linalg.inv(grams + 1e-6 * grams.max() * np.eye(len(reads)))
        slopes, losses = (inverse @ products[..., None])[..., 0], {}
        for name in names:
            own = np.flatnonzero([name in columns for columns in reads])
            steps = np.linalg.solve(inverse[:, own[:, None], own], slopes[:, own, None])
            losses[name] = float(np.vdot(slopes[:, own], steps))
        names.remove(weakest := min(names, key=losses.__getitem__))
        yield weakest, min(losses[weakest] / total, 1.0)
        kept = np.flatnonzero([weakest not in columns for columns in reads])
        grams, products = grams[:, kept[:, None], kept], products[:, kept]
        reads = [reads[at] for at in kept]


def _plain_views(search: Search, names: Sequence[str]) -> Iterator[tuple[tuple[str, ...], Floats]]:
    """Two views of each column, by its ranks if it has an order, and the products of pairs."""
    frame, firsts = search.store.frame, []
    for name in names:
        if search.store.kind(name) in ("number", "time"):
            rising = ranked(frame, name)[1] - 0.5
            views = [rising, rising * rising]
        else:
            views = _views(search, name)[:2]
        yield from (((name,), view) for view in views)
        firsts += [(name, view) for view in views[:1]]
    paired = min(_PAIRED, int((2 * _PAIRED_CELLS / frame.n_rows) ** 0.5))
    for (name, view), (other, its) in combinations(firsts[:paired], 2):
        yield (name, other), view * its

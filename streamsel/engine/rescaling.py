"""A smooth model whose shapes were estimated on a subset, with the size of each from all rows."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import compress

import numpy as np

from streamsel.data.frame import Floats, Frame
from streamsel.engine.search import Search
from streamsel.features.expressions.expression import Expression
from streamsel.inference.basis import covariances, whiteners
from streamsel.inference.fit import curvatures, fitted, independent_columns
from streamsel.model.recipe import Recipe
from streamsel.model.terms import Term, coefficient, unique_names

#: The subset shapes a term whose squared Wald statistic there reaches this.
_PLAIN = 25.0


@dataclass(frozen=True, eq=False)
class _Together(Expression):
    """The terms that read monotone columns. Only their sum is monotone, so they share a factor."""

    terms: tuple[Term, ...]

    @property
    def columns(self) -> tuple[str, ...]:
        return tuple(name for term in self.terms for name in term.columns)

    @property
    def name(self) -> str:
        return "the monotone terms"

    def evaluate(self, frame: Frame) -> Floats:
        parts = (np.multiply(term.expression.evaluate(frame), term.coef) for term in self.terms)
        return sum(parts, np.zeros(frame.n_rows))


def rescaled(search: Search, plain: Recipe, smooth: Callable[[Recipe], Recipe]) -> Recipe:
    """`smooth` works on the subset. Terms too rare or too faint to show there stay as they are."""
    search.journal.note("The shapes come from the subset, and the size of each from all the rows.")
    fit = search.fit
    roots = whiteners(curvatures(fit.coefficients, 0, fit.design.held()))
    shown = (np.square(fit.coefficients) / covariances(roots)).max(axis=0)[1:]
    shaped = (shown >= _PLAIN * fit.dispersion).tolist()
    model = smooth(replace(plain, terms=tuple(compress(plain.terms, shaped))))
    assert model.smoothing is not None
    monotone = model.smoothing.monotone.keys()
    bound = _Together(tuple(t for t in model.terms if not monotone.isdisjoint(t.columns)))
    faint = [term for term, early in zip(plain.terms, shaped, strict=True) if not early]
    every = sorted([*model.terms, *faint], key=lambda term: term.is_background)
    free = [term.expression for term in every if monotone.isdisjoint(term.columns)]
    design = search.rows.design([*dict.fromkeys(free), *[bound] * bool(bound.terms)]).sharpened()
    design = design.take(np.flatnonzero(independent_columns(design)).tolist())
    intercept, found = fitted(design).polished().slopes()
    slopes = dict(zip(design.expressions, found, strict=True))
    factor = max(float(slopes[bound][0]), 0.0) if bound in slopes else 0.0
    terms = [
        _resized(term, factor * np.atleast_1d(term.coef), 0.0)
        if term in bound.terms
        else _resized(term, slopes[term.expression], search.rows.values(term.expression).std())
        for term in every
        if term in bound.terms or term.expression in slopes
    ]
    names = unique_names([term.name for term in terms])
    named = tuple(replace(term, name=name) for term, name in zip(terms, names, strict=True))
    model = replace(model, terms=named, plain=plain.terms, intercept=coefficient(intercept))
    used = [name for term in (*named, *plain.terms) for name in term.columns]
    return replace(
        model, n_rows=plain.n_rows, schema=plain.schema.only([*used, *model.role_columns])
    )


def _resized(term: Term, slope: Floats, spread: float) -> Term:
    """`spread` is the standard deviation of its values, for a term that has no importance yet."""
    if term.importance is not None:
        spread = term.importance / (float(np.linalg.norm(term.coef)) or 1.0)
    return replace(term, coef=coefficient(slope), importance=spread * float(np.linalg.norm(slope)))

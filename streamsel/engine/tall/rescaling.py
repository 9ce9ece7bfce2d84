"""A smooth model whose shapes were estimated on a subset, with the size of each from all rows."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from streamsel.data.frame import Floats, Frame
from streamsel.engine.tall.driver import TallDriver
from streamsel.features.expressions.expression import Expression
from streamsel.model.recipe import Recipe
from streamsel.model.terms import Term, coefficient, unique_names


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


def rescaled(model: Recipe, late: Sequence[Term], driver: TallDriver) -> Recipe:
    """The `late` terms are too rare or too faint for the subset to shape, and stay as they are."""
    assert model.smoothing is not None
    monotone = model.smoothing.monotone.keys()
    bound = _Together(tuple(t for t in model.terms if not monotone.isdisjoint(t.columns)))
    every = sorted([*model.terms, *late], key=lambda term: term.is_background)
    free = [term for term in every if monotone.isdisjoint(term.columns)]
    start = [np.atleast_1d(value) for value in (model.intercept, *(term.coef for term in free))]
    expressions = [term.expression for term in free]
    if bound.terms:
        start, expressions = [*start, np.ones(1)], [*expressions, bound]
    sums = driver.refit(expressions, np.transpose(start)).centred()
    found = driver.coefficients
    found = found - found.mean(axis=0) if len(found) > 1 else found
    slopes = dict(zip(driver.selection.expressions, found.T[1:], strict=True))
    spreads = dict(
        zip(expressions, np.sqrt(sums.squares[0] / sums.squares[0, 0])[1:], strict=False)
    )
    factor = max(float(slopes[bound][0]), 0.0) if bound in slopes else 0.0
    terms = [
        _resized(term, factor * np.atleast_1d(term.coef), 0.0)
        if term in bound.terms
        else _resized(term, slopes[term.expression], spreads.get(term.expression, 0.0))
        for term in every
        if term in bound.terms or term.expression in slopes
    ]
    names = unique_names([term.name for term in terms])
    named = tuple(replace(term, name=name) for term, name in zip(terms, names, strict=True))
    return replace(model, terms=named, intercept=coefficient(found[:, 0]), n_rows=sums.n_rows)


def _resized(term: Term, slope: Floats, spread: float) -> Term:
    """`spread` is the standard deviation of its values, for a term that has no importance yet."""
    if term.importance is not None:
        spread = term.importance / (float(np.linalg.norm(term.coef)) or 1.0)
    return replace(term, coef=coefficient(slope), importance=spread * float(np.linalg.norm(slope)))

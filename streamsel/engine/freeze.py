"""A search's terms, frozen into a model: fitted in full, and with their limits."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import partial
from itertools import compress

import numpy as np

from streamsel.data.frame import Floats, Frame
from streamsel.data.schema import Schema
from streamsel.data.trail import Trail
from streamsel.engine.pools import StandIn
from streamsel.engine.rows import Rows
from streamsel.engine.search import Search
from streamsel.features.expressions.expression import Expression
from streamsel.features.generators.generator import Inputs
from streamsel.inference.fit import Fit, fitted, independent_columns
from streamsel.inference.sample import Sample
from streamsel.model.final import entered, with_coefficients
from streamsel.model.recipe import Recipe


def freeze(search: Search, trail: Trail, schema: Schema) -> tuple[Recipe, Fit]:
    """The model and its fit. `schema` covers the terms' columns."""
    problem, rows, terms = search.problem, search.rows, list(search.selection.terms)
    sample = problem.sample
    search.store.fetch([name for held in search.selection.held for name in held.expression.columns])
    # All the rows count, with the family's own weights.
    rows.use_all(sample, not sample.family.censored)
    # A pooled term learnt its column on entry. It learns again, from what all the rest leave.
    search.pools.keep_only([])
    search.pools.learn_missing([held.expression for held in terms])
    design = search.design().sharpened()
    if any(isinstance(expression, StandIn) for expression in design.expressions):
        new = independent_columns(design)
        terms, design = list(compress(terms, new[1:])), design.take(np.flatnonzero(new).tolist())
    earlier: Fit | None = getattr(search, "fit", None)
    if earlier is None or earlier.design.width > design.width:
        fit = fitted(design)
    else:
        fit = fitted(design, earlier.coefficients)
    fit = search.pools.fit_offsets(search.selection, fit).polished()
    kept = _bounded(rows, [e.pool if isinstance(e, StandIn) else e for e in design.expressions])
    found = [entered(e, held.discovery, trail) for e, held in zip(kept, terms, strict=True)]
    for held in search.selection.offsets:
        stand_in, multiple = search.pools.offsets[held.expression]
        term = entered(stand_in.pool, held.discovery, trail)
        place = sum((other.discovery or 0) < (held.discovery or 0) for other in found)
        found.insert(place, replace(term, coef=(multiple,) * len(sample.classes)))
    model = Recipe(
        terms=tuple(found),
        intercept=math.nan,
        distribution=sample.family,
        classes=sample.classes,
        n_rows=len(sample),
        schema=schema,
        trail=trail,
        as_is=problem.uses.as_is,
        array_roles=problem.roles.arrays,
        **problem.named,  # type: ignore[arg-type]
    )
    return with_coefficients(model, search.store.frame, fit), fit


def _bounded(rows: Rows, expressions: list[Expression]) -> list[Expression]:
    """Each in the form that a model keeps. Of values in batches, it is given the two extremes."""
    limited = [e for e in expressions if type(e).bounded is not Expression.bounded]
    if rows.batches is None or not limited:
        values: Iterable[Floats] = map(rows.values, limited)
    else:
        columns = [name for expression in limited for name in expression.columns]
        values = rows.batches.total(partial(_Ranges.of, limited), columns).ends
    bounded = {e: e.bounded(own) for e, own in zip(limited, values, strict=True)}
    return [bounded.get(expression, expression) for expression in expressions]


@dataclass(frozen=True, eq=False)
class _Ranges:
    ends: Floats

    @classmethod
    def of(cls, expressions: list[Expression], frame: Frame, sample: Sample) -> "_Ranges":
        values = map(Inputs(frame, factor_cells=0).values, expressions)
        return cls(np.array([(own.min(), own.max()) for own in values]))

    def __add__(self, other: "_Ranges") -> "_Ranges":
        return _Ranges(
            np.where([True, False], *(f(self.ends, other.ends) for f in (np.minimum, np.maximum)))
        )

"""What a model does with labelled rows: score itself, and fit its terms again."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from streamsel.blocks.block import Indices
from streamsel.errors import StreamselError, abridged, require, unknown, warn
from streamsel.frame import Floats, Frame
from streamsel.inference.family import family_named
from streamsel.inference.fit import WorkingFit
from streamsel.inference.target import recode_target
from streamsel.model.rows import cluster_codes, column_or_array, row_weights
from streamsel.model.scores import Assessment, assess
from streamsel.model.terms import Term, coefficient, unique_names

if TYPE_CHECKING:
    from streamsel.model.model import Model


@dataclass(frozen=True)
class _Labelled:
    frame: Frame
    y: Floats
    weights: Floats | None
    clusters: Indices | None

    def design(self, model: "Model") -> Floats:
        columns = np.empty((len(self.y), len(model.terms)), order="F")
        for position, term in enumerate(model.terms):
            columns[:, position] = term.expression.evaluate(self.frame)
        return columns


def assessment(model: "Model", data: Any, target: Any) -> Assessment:
    """Scores are weighted if the data has the model's column of weights."""
    rows = _labelled(model, data, target, model.weights, None, fitting=False)
    return assess(model, rows.frame, rows.y, rows.weights)


def refit(
    model: "Model",
    data: Any,
    without: str | Iterable[str | Term],
    target: Any,
    weights: Any,
    cluster: Any,
) -> "Model":
    model = replace(model, terms=_remaining(model, without))
    rows = _fitting_rows(model, data, target, weights, cluster)
    fit = WorkingFit(
        rows.y, family_named(model.family), weights=rows.weights, clusters=rows.clusters
    )
    added = fit.extend(rows.design(model))
    if not all(added):
        raise StreamselError(
            f"On these rows the term {model.terms[added.index(False)].name!r} is constant, or "
            "follows from the terms before it. Give more rows, or name it in `without`."
        )
    if fit.separated:
        warn("The terms separate the classes of these rows, so the standard errors mean little.")
    elif remark := unbounded_remark(fit, [term.name for term in model.terms]):
        warn(remark)
    intercept, slopes = fit.coefficients()
    terms = tuple(
        replace(term, coef=coefficient(slope), std_error=coefficient(error))
        for term, slope, error in zip(model.terms, slopes, fit.std_errors(), strict=True)
    )
    roles = filter(None, (model.target, model.key, model.weights, model.cluster))
    return replace(
        model,
        terms=terms,
        intercept=coefficient(intercept),
        n_rows=fit.n,
        schema=model.schema.only([*model.columns, *roles]),
        profiles=tuple(p for p in model.profiles if p.column in model.columns),
        holdout=None,
    )


def unbounded_remark(fit: WorkingFit, names: Sequence[str]) -> str | None:
    """A sentence on the coefficients whose size the rows do not determine, if there are any."""
    loose = [repr(name) for name, found in zip(names, fit.unbounded(), strict=True) if found]
    if not loose:
        return None
    return (
        f"Rows that all have one outcome are set apart by {abridged(loose, 3)}. The direction of "
        "such a term's coefficient is evidence, and its size is not."
    )


def statsmodels_fit(model: "Model", data: Any, target: Any, weights: Any, cluster: Any) -> Any:
    """With the sandwich errors that `refit` also uses; counts get an estimated dispersion."""
    sm, pandas = require("statsmodels.api", "statsmodels"), require("pandas", "statsmodels")
    rows = _fitting_rows(model, data, target, weights, cluster)
    names = unique_names(["const", *(term.name for term in model.terms)])
    design = pandas.DataFrame(
        np.column_stack([np.ones(len(rows.y)), rows.design(model)]), columns=names
    )
    y = pandas.Series(rows.y, name=model.target or "y")
    errors: dict[str, Any] = {"cov_type": "HC1"}
    if rows.clusters is not None:
        errors = {"cov_type": "cluster", "cov_kwds": {"groups": rows.clusters}}
    weights = np.ones(len(y)) if rows.weights is None else rows.weights / rows.weights.mean()
    if model.family == "gaussian":
        least = sm.OLS(y, design) if rows.weights is None else sm.WLS(y, design, weights=weights)
        return least.fit(**errors)
    if model.family in ("binomial", "poisson"):
        family = getattr(sm.families, model.family.title())()
        return sm.GLM(y, design, family=family, var_weights=weights).fit(**errors)
    if model.family == "multinomial" and rows.weights is None:
        return sm.MNLogit(y, design).fit(disp=False, maxiter=200, **errors)
    raise StreamselError(
        f"statsmodels has no {'weighted ' * (rows.weights is not None)}{model.family} model. "
        "Use model.refit for standard errors, or fit model.transform(data) yourself."
    )


def _remaining(model: "Model", without: str | Iterable[str | Term]) -> tuple[Term, ...]:
    """A term's name strikes that term; any other column's name strikes every term that reads it."""
    terms, names = model.terms, [term.name for term in model.terms]
    for item in [without] if isinstance(without, str | Term) else without:
        name = item.name if isinstance(item, Term) else item
        if name in names:
            terms = tuple(term for term in terms if term.name != name)
        elif name in model.columns:
            terms = tuple(term for term in terms if name not in term.columns)
        else:
            raise unknown("term or column", name, dict.fromkeys([*names, *model.columns]))
    return terms


def _fitting_rows(model: "Model", data: Any, target: Any, weights: Any, cluster: Any) -> _Labelled:
    """Fitting needs every role that selection had, or its standard errors would mislead."""
    for role, given in (("weights", weights), ("cluster", cluster)):
        if given is None and role in model.array_roles:
            raise StreamselError(
                f"This model was selected with {role}= as an array, so it does not know the "
                f"column. Give {role}= for these rows, as an array or a column's name."
            )
    weights = model.weights if weights is None else weights
    cluster = model.cluster if cluster is None else cluster
    return _labelled(model, data, target, weights, cluster, fitting=True)


def _labelled(
    model: "Model", data: Any, target: Any, weighted_by: Any, cluster: Any, *, fitting: bool
) -> _Labelled:
    target = model.target if target is None else target
    if target is None:
        raise StreamselError(
            "This model was selected on an array of targets, so it does not know their column. "
            "Give target=, as an array or a column's name."
        )
    name = target if isinstance(target, str) else "target"
    source = model._open(data, [r for r in (name, weighted_by, cluster) if isinstance(r, str)])
    values = column_or_array(source, target, "target")
    y, kept = recode_target(values, name=name, family=model.family, classes=model.classes)
    if not kept.all():
        warn(f"{np.count_nonzero(~kept):,} rows have a missing target {name!r} and are left out.")
    rows = np.flatnonzero(kept)
    weights = row_weights(
        source, weighted_by if fitting or weighted_by in source.names else None, rows
    )
    if weights is not None:
        rows, y, weights = rows[weights > 0], y[weights > 0], weights[weights > 0]
    if fitting:
        _check_fittable(model, y, name)
    clusters = cluster_codes(source, cluster, rows)
    return _Labelled(model._frame(source).take(rows), y, weights, clusters)


def _check_fittable(model: "Model", y: Floats, name: str) -> None:
    if len(y) < len(model.terms) + 3 or y.min() == y.max():
        raise StreamselError(
            f"{len(y):,} rows are too few to fit {len(model.terms)} terms, or {name!r} does not "
            "vary in them. Give more rows."
        )
    for code, label in enumerate(model.classes):
        if not (y == code).any():
            raise StreamselError(f"No row of {name!r} is in the class {label!r}. Give more rows.")

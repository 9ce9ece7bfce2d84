"""A model's terms, fitted by statsmodels."""

from typing import Any

import numpy as np

from streamsel.errors import StreamselError, require
from streamsel.inference.roles import Roles
from streamsel.model.labelled import fitting_rows
from streamsel.model.recipe import Recipe
from streamsel.model.terms import unique_names


def statsmodels_fit(model: Recipe, data: Any, given: Roles) -> Any:
    """With the sandwich errors that `refit` also uses; counts get an estimated dispersion."""
    sm, pandas = require("statsmodels.api", "statsmodels"), require("pandas", "statsmodels")
    rows = fitting_rows(model, data, given)
    names = unique_names(["const", *(term.name for term in model.terms)])
    design = pandas.DataFrame(
        np.column_stack([np.ones(len(rows.sample.y)), rows.design(model)]), columns=names
    )
    y = pandas.Series(rows.sample.y, name=model.target or "y")
    errors: dict[str, Any] = {"cov_type": "HC1"}
    if rows.sample.dependence.clusters is not None:
        errors = {"cov_type": "cluster", "cov_kwds": {"groups": rows.sample.dependence.clusters}}
    weights = (
        np.ones(len(y))
        if rows.sample.weights is None
        else rows.sample.weights / rows.sample.weights.mean()
    )
    if model.family == "gaussian":
        least = (
            sm.OLS(y, design) if rows.sample.weights is None else sm.WLS(y, design, weights=weights)
        )
        return least.fit(**errors)
    if model.family in ("binomial", "poisson"):
        family = getattr(sm.families, model.family.title())()
        return sm.GLM(y, design, family=family, var_weights=weights).fit(**errors)
    if model.family == "multinomial" and rows.sample.weights is None:
        return sm.MNLogit(y, design).fit(disp=False, maxiter=200, **errors)
    weighted = "weighted " * (rows.sample.weights is not None)
    raise StreamselError(
        f"statsmodels has no {weighted}{model.family} model. "
        "Use model.refit for standard errors, or fit model.transform(data) yourself."
    )

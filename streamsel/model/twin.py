"""A model's terms, fitted by statsmodels."""

from typing import Any

import numpy as np

from streamsel.errors import require
from streamsel.inference.roles import Roles
from streamsel.model.labelled import fitting_rows
from streamsel.model.recipe import Recipe
from streamsel.model.terms import unique_names


def statsmodels_fit(model: Recipe, data: Any, given: Roles) -> Any:
    """With the sandwich errors that `refit` also uses; counts get an estimated dispersion."""
    sm, pandas = require("statsmodels.api", "statsmodels"), require("pandas", "statsmodels")
    rows = fitting_rows(model, data, given)
    sample, names = rows.sample, unique_names(["const", *(term.name for term in model.terms)])
    design = pandas.DataFrame(np.c_[np.ones(len(sample)), rows.design(model)], columns=names)
    y = pandas.Series(sample.y, name=model.target or "y")
    errors: dict[str, Any] = {"cov_type": "HC1"}
    if sample.dependence.groups is not None:
        errors = {"cov_type": "cluster", "cov_kwds": {"groups": sample.dependence.groups}}
    return sample.family.twin(sm, y, design, sample.observed, errors)

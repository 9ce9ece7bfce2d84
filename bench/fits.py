"""A fit of arrays, for the workloads that measure one test apart from any selection."""

from typing import Any

import numpy as np

from streamsel.inference.dependence.column_tests import ColumnTests
from streamsel.inference.dependent_rows import Dependence
from streamsel.inference.family import Family, family_named
from streamsel.inference.fit import Fit, fit_columns
from streamsel.inference.overdispersion import evened
from streamsel.inference.sample import Sample


def fit_of(
    family: str | Family,
    y: Any,
    terms: Any = None,
    *,
    weights: Any = None,
    dependence: Dependence | None = None,
) -> Fit:
    """`terms` are rows × columns."""
    family = family_named(family) if isinstance(family, str) else family
    y = np.asarray(y, float)
    sample = Sample(np.arange(len(y)), y, family, (), weights, dependence or Dependence())
    return fit_columns(sample, () if terms is None else np.transpose(terms))[0]


def against(sample: Sample, terms: Any) -> ColumnTests:
    return ColumnTests(evened(fit_columns(sample, np.transpose(terms))[0]))

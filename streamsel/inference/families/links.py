"""The links whose means can be named in print, and computed in SQL."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.special import expit

from streamsel.data.dialect import Dialect
from streamsel.data.frame import Floats

#: exp(300) can still be squared.
LARGEST_EXPONENT = 300.0
#: PostgreSQL refuses an exponential that overflows or underflows, as exp(±746) does.
SQL_EXPONENT = 700.0


class Link(NamedTuple):
    """`notation` puts the link around the name of a mean."""

    mean: Callable[[Floats], Floats]
    sql: Callable[[str, Dialect], str]
    notation: str


def _logistic_sql(predictor: str, dialect: Dialect) -> str:
    one = dialect.literal(1)
    return f"{one} / ({one} + exp(-{dialect.clip(predictor, -SQL_EXPONENT, SQL_EXPONENT)}))"


IDENTITY = Link(lambda eta: np.nan_to_num(eta), lambda sql, _: sql, "{}")
LOG = Link(
    lambda eta: np.exp(np.clip(eta, -LARGEST_EXPONENT, LARGEST_EXPONENT)),
    lambda sql, dialect: f"exp({dialect.clip(sql, -LARGEST_EXPONENT, LARGEST_EXPONENT)})",
    "log({})",
)
LOGIT = Link(expit, _logistic_sql, "logit {}")


def link_of(mean: Callable[[Floats], Floats]) -> Link | None:
    """The link whose inverse this is, to rounding, for predictors from −30 to 30."""
    eta = np.linspace(-30, 30, 241)[:, None]
    with np.errstate(all="ignore"):
        alike = (k for k in (IDENTITY, LOG, LOGIT) if np.allclose(mean(eta), k.mean(eta), 1e-12, 0))
        return next(alike, None)

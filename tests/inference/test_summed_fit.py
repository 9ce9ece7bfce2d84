import numpy as np
import pytest

from streamsel.inference.family import family_named
from streamsel.inference.sample import Sample
from streamsel.inference.summed_fit import SummedFit
from streamsel.inference.sums import Sums, row_scores


def summed(sample, columns, coefficients, batches=3):
    """The fit at these coefficients of a constant and the first column, which is its one term."""
    start, parts = np.pad([coefficients], ((0, 0), (0, len(columns) - 1))), []
    for rows in np.array_split(np.arange(len(sample)), batches):
        inner = np.vstack([np.ones(len(rows)), columns[:, rows]])
        parts.append(Sums.of(row_scores(sample.take(rows), start @ inner), inner, (), testing=True))
    fit = SummedFit(sum(parts[1:], parts[0]), start, quadratic=sample.family.quadratic)
    assert fit.add(fit.unit(1))
    return fit


def with_first_term(y, family, columns):
    sample = Sample(np.arange(len(y)), y.astype(float), family_named(family))
    whole = sample.fit()
    whole.add(columns[0])
    return whole, summed(sample, columns, [part.item() for part in whole.coefficients()])


@pytest.mark.parametrize("family", ["gaussian", "binomial", "poisson"])
def test_sums_give_the_scores_that_the_rows_do(family):
    rng = np.random.default_rng(0)
    columns = np.cumsum(rng.normal(size=(4, 3000)), axis=0) + np.linspace(0, 3, 3000)
    y = rng.poisson(np.exp(columns[0] / 3 + columns[2] / 20))
    columns[3] += 1e9
    whole, fit = with_first_term(y > 1 if family == "binomial" else y, family, columns)
    expected = whole.tester.classical(columns[1:].T)
    assert fit.classical(np.eye(5)[:, 2:]) == pytest.approx(expected, rel=5e-3)


@pytest.mark.parametrize("null", ["lognormal", "wider in the flag", "rare events"])
def test_rare_flags_hold_their_size_where_the_classical_test_does_not(null):
    rng, n, width = np.random.default_rng(0), 4000, 400
    columns = np.vstack([rng.normal(size=n), np.arange(n) // 10 == np.arange(width)[:, None]])
    honest = classical = 0
    for _ in range(10):
        y = {
            "lognormal": columns[0] + rng.lognormal(size=n),
            "wider in the flag": columns[0] + rng.normal(size=n) * (1 + 4 * (np.arange(n) < 400)),
            "rare events": columns[0] - 5 > rng.logistic(size=n),
        }[null]
        _, fit = with_first_term(y, "binomial" if y.dtype == bool else "gaussian", columns)
        honest += (fit.log_p(np.eye(fit.n)[:, 2:]) < np.log(0.002)).sum()
        classical += (fit.classical(np.eye(fit.n)[:, 2:]) > 9.55).sum()
    assert honest <= 8 < classical / 3

"""Small seeded runs of the calibration workload."""

from functools import partial

import numpy as np
import pytest

from bench.workloads import calibration
from bench.workloads.calibration import ALTERNATIVES, NULLS, fitted, with_model
from streamsel.inference.dependence.column_tests import ColumnTests


@pytest.mark.parametrize("size", [0, 10])
@pytest.mark.parametrize("null", NULLS)
def test_the_level_holds(null, size):
    rng = np.random.default_rng(0)
    draws = (with_model(NULLS[null], size, rng) for _ in range(20))
    p = np.exp(np.concatenate([ColumnTests(fitted(d)).log_p(d.candidates(100).T) for d in draws]))
    # At the nominal rate, each of these counts is exceeded about once in 2,000 runs.
    assert (p <= 1e-2).sum() <= 36
    assert (p <= 1e-3).sum() <= 8
    assert p.min() > 2.5e-7


def test_the_textbook_tests_fail_where_ours_holds():
    make = partial(with_model, NULLS["2% events, z on 3%"], 0)
    ours, classical, sandwich = calibration.rejection_ratios(make, 25)[0][:, 1]
    assert ours < 2
    assert classical > 3
    assert sandwich > 100


@pytest.mark.parametrize(
    ("name", "least"), list(zip(ALTERNATIVES, [0.65, 0.70, 0.45, 0.85], strict=True))
)
def test_power(name, least):
    assert calibration.power(ALTERNATIVES[name], 500)[0] >= least

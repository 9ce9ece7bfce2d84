"""The tests for rates and hazards hold their level where classical ones fail, and keep power."""

import numpy as np
import pytest

import streamsel as ss
from bench.workloads.targets_size import NULLS, ratios

N = 1000


@pytest.mark.parametrize(
    "null",
    [
        "the same, in batches",
        "successes, 10%, beta-binomial (0.1)",
        "cox, 95% censored, 5 tied times",
        "cox, strong terms and frailty (2)",
    ],
)
def test_the_level_holds_at_one_in_a_thousand(null):
    honest, classical = ratios(NULLS[null], draws=20)[:, :, 0].mean(axis=1)
    assert honest < 1.2
    assert classical > 2.5


def test_a_few_vast_rows_do_not_drown_the_rest_when_counts_are_overdispersed():
    rng = np.random.default_rng(0)
    z, exposure = rng.normal(size=N), np.where(np.arange(N) < 3, 1e6, 20)
    counts = rng.poisson(exposure * np.exp(0.2 * z) * rng.gamma(3, 1 / 3, N))
    assert ss.p_values(z, counts, exposure=exposure)[0] < 1e-12


def test_brief_exposures_with_a_claim_do_not_drown_the_rest():
    rng = np.random.default_rng(0)
    z, exposure = rng.normal(size=5 * N), np.where(rng.random(5 * N) < 0.1, 0.02, 1)
    counts = rng.poisson(0.1 * exposure * np.exp(0.35 * z))
    counts[np.flatnonzero(exposure < 1)[:3]] = 1
    assert ss.p_values(z, counts, exposure=exposure)[0] < 1e-8


@pytest.mark.parametrize(("hazard", "followed"), [(40, 0.05), (15, 2), (0.02, 3)])
def test_a_dozen_rows_can_show_a_hazard_ratio(hazard, followed):
    z = np.arange(N) < 12
    ends = np.random.default_rng(0).exponential(np.where(z, 1 / hazard, 1))
    assert ss.p_values(z, np.minimum(ends, followed), event=ends < followed)[0] < 1e-5

"""Codes for missing are found, and ordinary extremes are not."""

import numpy as np
import pytest

from streamsel.data.codes import coded_columns, codes_in, written

RNG = np.random.default_rng(0)
AGES = RNG.integers(18, 91, 500).astype(float)
AMOUNTS = RNG.lognormal(6, 1, 500)
ANSWERS = RNG.integers(1, 6, 500).astype(float)


@pytest.mark.parametrize(
    ("values", "codes", "named"),
    [
        (AGES, [-999], "-999"),
        (AGES, [-1] * 5, "-1"),
        (AGES, [998, 999, -9, -9, -9], "-9 or 998 or 999"),
        (AMOUNTS, [-200] * 9, "-200"),
        (AMOUNTS, [999999999] * 600, "999999999"),
        (AMOUNTS, [9.97e36], "9.97e+36"),
        (ANSWERS, [99], "99"),
        (ANSWERS, [np.float32(999.9)], "999.9"),
    ],
)
def test_a_code_is_found(values, codes, named):
    assert " or ".join(map(written, codes_in(np.r_[values, codes, np.nan]))) == named
    matrix = np.c_[np.r_[values, codes], np.resize([-1, 0, 1], len(values) + len(codes))]
    assert coded_columns(matrix).tolist() == [0]


@pytest.mark.parametrize(
    "values",
    [
        np.r_[AGES, 99, 99, 99],
        np.r_[AMOUNTS, 9999],
        np.r_[AMOUNTS, -200],
        np.r_[ANSWERS, 100, 100, 100],
        np.clip(RNG.normal(size=500), -1, 1),
        RNG.choice([-1.0, 1.0], 500),
        RNG.integers(-2, 9, 500).astype(float),
        RNG.integers(-100, 100, 500).astype(float),
        np.r_[RNG.normal(0, 10, 500), -100, -100, -100],
        np.r_[np.floor(RNG.pareto(2, 500)), 30, 99],
        np.full(9, 999.0),
        np.full(9, np.nan),
    ],
)
def test_ordinary_ends_are_no_codes(values):
    assert not codes_in(values)
